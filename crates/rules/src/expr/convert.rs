//! Carries JSON into CEL and back without changing a number.

use std::{collections::HashMap, sync::Arc};

use cel::{
    Value as Cel,
    objects::{Key, Map, Opaque},
};
use protocol::json::{Value, canonical_number};
use serde_json::Number;

use super::Scope;

/// A number that no CEL type can hold. It can be copied, but not computed with.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Wide(pub(super) Number);

impl Opaque for Wide {
    fn runtime_type_name(&self) -> &str {
        "exact number"
    }
}

fn map<'a>(members: impl Iterator<Item = (&'a String, &'a Value)>) -> Cel {
    let members: HashMap<_, _> =
        members.map(|(name, value)| (Key::String(Arc::new(name.clone())), to_cel(value))).collect();
    Cel::Map(Map { map: Arc::new(members) })
}

/// The variables that `paths` read, without the fields that they don't.
pub(super) fn variables<'a>(paths: &'a [Vec<String>], scope: &'a Scope) -> impl Iterator<Item = (&'a str, Cel)> {
    paths.chunk_by(|a, b| a.first() == b.first()).filter_map(|alike| {
        let name = alike.first()?.first()?;
        let fields: Option<Vec<_>> = alike.iter().map(|path| path.get(1)).collect();
        let value = match (scope.get(name)?, fields) {
            (Value::Object(members), Some(fields)) => map(members.iter().filter(|(field, _)| fields.contains(field))),
            (whole, _) => to_cel(whole),
        };
        Some((name.as_str(), value))
    })
}

pub(super) fn to_cel(value: &Value) -> Cel {
    match value {
        Value::Null => Cel::Null,
        Value::Bool(flag) => Cel::Bool(*flag),
        Value::Number(number) => {
            let text = number.as_str();
            let survives =
                |double: &f64| text.len() <= 15 || canonical_number(&format!("{double:e}")) == canonical_number(text);
            (number.as_i64().map(Cel::Int))
                .or_else(|| number.as_u64().map(Cel::UInt))
                .or_else(|| number.as_f64().filter(survives).map(Cel::Float))
                .unwrap_or_else(|| Cel::Opaque(Arc::new(Wide(number.clone()))))
        }
        Value::String(text) => Cel::String(Arc::new(text.clone())),
        Value::Array(items) => Cel::List(Arc::new(items.iter().map(to_cel).collect())),
        Value::Object(members) => map(members.iter()),
    }
}

pub(super) fn to_json(value: &Cel, refuse_doubles: bool) -> Result<Value, &'static str> {
    Ok(match value {
        Cel::Null => Value::Null,
        Cel::Bool(flag) => Value::Bool(*flag),
        Cel::Int(number) => Value::from(*number),
        Cel::UInt(number) => Value::from(*number),
        Cel::Float(_) if refuse_doubles => {
            return Err("gives a computed double, which may be inexact; use minor(x, 2) or fixed(x, 2)");
        }
        Cel::Float(double) => Value::Number(Number::from_f64(*double).ok_or("gives a number that is not finite")?),
        Cel::String(text) => Value::from(text.as_str()),
        Cel::List(items) => {
            Value::Array(items.iter().map(|item| to_json(item, refuse_doubles)).collect::<Result<_, _>>()?)
        }
        Cel::Map(members) => {
            let mut object = protocol::json::Map::with_capacity(members.map.len());
            for (key, member) in members.map.iter() {
                let Key::String(name) = key else { return Err("gives a map whose keys are not strings") };
                object.insert(name.to_string(), to_json(member, refuse_doubles)?);
            }
            // CEL's maps have no order, and what is sent must be the same each time.
            object.sort_keys();
            Value::Object(object)
        }
        Cel::Opaque(other) => {
            Value::Number(other.downcast_ref::<Wide>().ok_or("gives a value that JSON can't hold")?.0.clone())
        }
        _ => return Err("gives a value that JSON can't hold"),
    })
}
