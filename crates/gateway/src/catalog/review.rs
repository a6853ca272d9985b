//! What upstreams say now, set beside what a person has accepted.

use std::{collections::HashMap, sync::Arc};

use config::lint;
use protocol::{
    Digest, Time,
    json::{At, Value},
    text::visible,
};
use rules::catalog::{Definition, Effect, Kind};
use serde::Serialize;
use similar::{ChangeTag, TextDiff};
use store::catalog;

use crate::{Error, Gateway, Person, Result};

rules::words! {
    Standing { New = "new", Changed = "changed", Accepted = "accepted", Removed = "removed", Unusable = "unusable" }
}

/// A line of a difference, in pieces that say whether they are what changed.
#[derive(Debug, Serialize)]
pub struct DiffLine {
    /// `+`, `-` or a space.
    pub sign: char,
    pub pieces: Vec<(bool, String)>,
}

#[derive(Debug, Serialize)]
pub struct Item {
    pub name: String,
    pub upstream: String,
    pub kind: Kind,
    /// The name that the model would see.
    pub published: String,
    #[serde(rename = "status")]
    pub standing: Standing,
    /// What an acceptance must name.
    pub pin: Digest,
    pub effect: Option<Effect>,
    /// These only warn.
    pub findings: Vec<String>,
    pub accepted_by: Option<String>,
    pub accepted_at: Option<Time>,
    pub diff: Vec<DiffLine>,
    #[serde(skip)]
    pub definition: Definition,
}

#[derive(Debug, Default, Serialize)]
pub struct Review {
    pub items: Vec<Item>,
    /// Each upstream that could not be read, and why.
    pub unreachable: Vec<(String, String)>,
}

impl Item {
    pub fn awaits_review(&self) -> bool {
        matches!(self.standing, Standing::New | Standing::Changed)
    }
}

impl Review {
    /// An upstream can choose what is published, so that name counts only where no definition or upstream has it.
    pub fn named(&self, name: &str) -> Vec<&Item> {
        let exact: Vec<_> = self.items.iter().filter(|item| item.name == name || item.upstream == name).collect();
        let published = || self.items.iter().filter(|item| item.effect.is_some() && item.published == name).collect();
        if exact.is_empty() { published() } else { exact }
    }
}

/// A definition as indented lines with sorted keys, so that a difference shows only what changed.
fn outline(key: &str, value: &Value, depth: usize, out: &mut String) {
    let indent = "  ".repeat(depth);
    let is_flat = |items: &[Value]| items.iter().all(|item| !item.is_object() && !item.is_array());
    match value {
        Value::Object(members) if !members.is_empty() => {
            out.push_str(&format!("{indent}{key}:\n"));
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(name, _)| (*name != "name", *name != "description", *name));
            members
                .into_iter()
                .for_each(|(name, member)| outline(&protocol::text::one_line(name), member, depth + 1, out));
        }
        Value::Array(items) if !is_flat(items) => {
            items.iter().enumerate().for_each(|(index, item)| outline(&format!("{key}[{index}]"), item, depth, out))
        }
        Value::String(text) => {
            out.push_str(&format!("{indent}{key}: {}\n", visible(text).replace('\n', &format!("\n{indent}  | "))))
        }
        other => out.push_str(&format!("{indent}{key}: {}\n", visible(&other.to_string()))),
    }
}

fn diff(before: Option<&Definition>, after: &Definition) -> Vec<DiffLine> {
    let show = |definition: &Definition| {
        let mut text = if definition.reported.is_empty() {
            String::new()
        } else {
            format!("server version: {}\n", protocol::text::one_line(&definition.reported))
        };
        outline(definition.kind.as_str(), &definition.body.0, 0, &mut text);
        text
    };
    let (before, after) = (before.map(show).unwrap_or_default(), show(after));
    let lines = TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(&before, &after);
    let line = |change: similar::InlineChange<'_, str>| DiffLine {
        sign: match change.tag() {
            ChangeTag::Delete => '-',
            ChangeTag::Insert => '+',
            ChangeTag::Equal => ' ',
        },
        pieces: change
            .iter_strings_lossy()
            .map(|(changed, piece)| (changed, piece.trim_end_matches('\n').to_owned()))
            .collect(),
    };
    lines.grouped_ops(4).iter().flatten().flat_map(|operation| lines.iter_inline_changes(operation)).map(line).collect()
}

impl Gateway {
    /// Every definition that each MCP upstream shows now, whether or not the config reaches it.
    pub async fn read_upstreams(self: &Arc<Self>) -> Vec<(String, std::result::Result<Vec<Definition>, String>)> {
        let serving = self.serving.load_full();
        let links =
            serving.links().filter(|link| link.is_mcp() && serving.revoked.upstream(&link.name, None).is_none());
        let reads: Vec<_> =
            links.cloned().map(|link| async move { (link.name.clone(), link.read(self).await) }).collect();
        let mut read = futures_util::future::join_all(reads).await;
        read.sort_by(|a, b| a.0.cmp(&b.0));
        read
    }

    pub async fn review(self: &Arc<Self>, person: &Person) -> Result<Review> {
        person.require_admin()?;
        let (serving, acceptances, mut review, mut seen) =
            (self.serving.load_full(), self.store.read(catalog::acceptances).await?, Review::default(), Vec::new());
        for link in serving.links().filter(|link| link.is_mcp() && serving.revoked.upstream(&link.name, None).is_some())
        {
            review.unreachable.push((link.name.clone(), "it, or its credential, is revoked".to_owned()));
        }
        for (upstream, read) in self.read_upstreams().await {
            read.map(|definitions| seen.extend(definitions))
                .unwrap_or_else(|why| review.unreachable.push((upstream, why)));
        }
        let snapshots = || serving.editions().map(|edition| &edition.snapshot);
        seen.retain(|one| {
            snapshots().any(|snapshot| {
                snapshot.config.origin(&one.upstream) == one.origin
                    && snapshot.wants(&one.upstream, one.kind, &one.name)
            })
        });
        let others: Vec<_> = seen
            .iter()
            .filter(|one| one.kind == Kind::Tool)
            .map(|one| (one.upstream.as_str(), one.name.as_str()))
            .collect();
        // An acceptance made for another URL or command doesn't count, but is the best thing to compare with.
        let latest: HashMap<_, _> =
            acceptances.iter().map(|acceptance| (acceptance.definition.label(), acceptance)).collect();
        let in_force: HashMap<_, _> = acceptances
            .iter()
            .map(|acceptance| ((acceptance.definition.label(), acceptance.definition.origin), acceptance))
            .collect();
        let shown: std::collections::HashSet<_> = seen.iter().map(Definition::label).collect();
        let is_read = |upstream: &String| review.unreachable.iter().all(|(name, _)| name != upstream);
        let removed = serving
            .live
            .snapshot
            .definitions
            .iter()
            .filter(|one| is_read(&one.upstream) && !shown.contains(&one.label()));
        let item = |(definition, is_removed): (&Definition, bool)| {
            let (name, own) = (definition.label(), in_force.get(&(definition.label(), definition.origin)));
            let before = own.or_else(|| latest.get(&name));
            let is_accepted = own.is_some_and(|own| own.definition.pin == definition.pin);
            let fault = (!is_accepted).then(|| definition.fault()).flatten();
            let standing = match before {
                _ if is_removed => Standing::Removed,
                _ if is_accepted => Standing::Accepted,
                _ if fault.is_some() => Standing::Unusable,
                Some(_) => Standing::Changed,
                None => Standing::New,
            };
            let (published, effect) = snapshots().find_map(|snapshot| snapshot.exposure(definition)).unzip();
            let mut findings: Vec<_> = fault.map(|fault| format!("It is withheld: {fault}.")).into_iter().collect();
            findings.extend(
                (standing == Standing::Changed && own.is_none())
                    .then(|| "The upstream's URL, command or sandbox has changed.".to_owned()),
            );
            findings.extend(if is_accepted { Vec::new() } else { lint::findings(definition, effect, &others) });
            let diff = if is_accepted { Vec::new() } else { diff(before.map(|before| &before.definition), definition) };
            let (accepted_by, accepted_at) = before.map(|before| (before.reviewer.clone(), before.at)).unzip();
            let (upstream, kind, pin, published) = (
                definition.upstream.clone(),
                definition.kind,
                definition.pin,
                published.unwrap_or_else(|| definition.body.0.at("name").plain()),
            );
            Item {
                name,
                upstream,
                kind,
                published,
                standing,
                pin,
                effect,
                findings,
                accepted_by,
                accepted_at,
                diff,
                definition: definition.clone(),
            }
        };
        let items = seen.iter().map(|one| (one, false)).chain(removed.map(|one| (one, true))).map(item).collect();
        Ok(Review { items, ..review })
    }

    /// Accepts exactly the definitions that the person was shown.
    pub async fn accept(self: &Arc<Self>, person: &Person, items: &[&Item]) -> Result<()> {
        person.require_admin()?;
        let definitions: Vec<_> =
            items.iter().filter(|item| item.awaits_review()).map(|item| item.definition.clone()).collect();
        // Accepting what the config can't be compiled with would stop every node from starting.
        let mut all: Vec<_> =
            self.store.read(catalog::acceptances).await?.into_iter().map(|acceptance| acceptance.definition).collect();
        all.extend(definitions.iter().cloned());
        self.serving
            .load()
            .editions()
            .try_for_each(|edition| config::compile(edition.snapshot.config.clone(), &all).map(drop))?;
        let reviewer = person.name();
        self.store.write(move |tx| catalog::accept(tx, &definitions, &reviewer)).await?;
        self.refresh().await;
        Ok(())
    }

    /// Accepts by pin, for a person who saw the definitions on an earlier page.
    pub async fn accept_pins(self: &Arc<Self>, person: &Person, pins: &[Digest]) -> Result<usize> {
        let review = self.review(person).await?;
        if !pins.iter().all(|pin| {
            review
                .items
                .iter()
                .any(|item| item.pin == *pin && (item.awaits_review() || item.standing == Standing::Accepted))
        }) {
            return Err(Error::Conflict(
                "A definition has changed again since it was shown. Look at it once more.".to_owned(),
            ));
        }
        let chosen: Vec<_> =
            review.items.iter().filter(|item| pins.contains(&item.pin) && item.awaits_review()).collect();
        self.accept(person, &chosen).await.map(|()| chosen.len())
    }
}
