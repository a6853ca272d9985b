//! What the shop holds: lists of JSON records, by kind.

use std::collections::{BTreeMap, HashMap};

use protocol::json::{At, Value, json};

pub struct Records {
    pub(crate) lists: BTreeMap<String, Vec<Value>>,
    /// The reply that each idempotency key has had.
    pub(crate) keys: HashMap<String, Value>,
}

impl Records {
    pub(crate) fn seeded() -> Self {
        let seed = protocol::json::parse(include_str!("seed.json")).unwrap_or_default();
        let lists = seed.as_object().into_iter().flatten().map(|(kind, _)| (kind.clone(), seed.list(kind).to_vec()));
        Self { lists: lists.collect(), keys: HashMap::new() }
    }

    pub fn all(&self, kind: &str) -> &[Value] {
        self.lists.get(kind).map_or(&[], Vec::as_slice)
    }

    /// The latest record whose `field` has this text.
    pub fn find(&mut self, kind: &str, field: &str, text: &str) -> Option<&mut Value> {
        self.lists.get_mut(kind)?.iter_mut().rev().find(|record| record.text(field) == Some(text))
    }

    /// Gives the record an id, unless it has one.
    pub fn add(&mut self, kind: &str, mut record: Value) -> Value {
        let list = self.lists.entry(kind.to_owned()).or_default();
        record.get("id").is_none().then(|| {
            record.set("id", format!("{}-{}", kind.get(..1).unwrap_or_default().to_uppercase(), 5001 + list.len()))
        });
        list.push(record.clone());
        record
    }

    pub(crate) fn remove(&mut self, kind: &str, id: &str) -> Option<Value> {
        let list = self.lists.get_mut(kind)?;
        Some(list.remove(list.iter().position(|record| record.text("id") == Some(id))?))
    }

    pub(crate) fn change(&mut self, kind: &str, id: &str, changes: &Value) -> Option<Value> {
        let record = self.find(kind, "id", id)?;
        changes
            .as_object()?
            .iter()
            .filter(|(name, _)| *name != "id")
            .for_each(|(name, value)| record.set(name, value.clone()));
        Some(record.clone())
    }

    pub(crate) fn list(&self, kind: &str, mut filter: HashMap<String, String>) -> Value {
        let limit = filter.remove("limit").and_then(|limit| limit.parse().ok()).unwrap_or(100);
        let matches = |record: &&Value| filter.iter().all(|(field, text)| record.text(field) == Some(text));
        json!({ kind: self.all(kind).iter().rev().filter(matches).take(limit).collect::<Vec<_>>() })
    }
}
