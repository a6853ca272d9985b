//! One timeline for a call, and the side effects that followed from a tool version or an upstream.

use std::time::Duration;

use protocol::{
    Time,
    json::{At, Value},
};
use rules::operation::State;
use serde::Serialize;
use store::ledger;

use super::Query;
use crate::{Error, Gateway, Person, Result};

const PAGE: i64 = 1000;
/// Marks last a day, so no later call can have been tainted by a read.
const TAINT_LASTS: Duration = Duration::from_secs(25 * 3600);

#[derive(Debug, Serialize)]
pub struct Moment {
    pub at: Time,
    /// `input`, `definition`, `proposal`, `decision`, `card`, `operation`, `result`, `withheld`, `call` or `tainted`.
    pub stage: &'static str,
    pub text: String,
    /// A request or an operation that can be traced in turn.
    pub link: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Trace {
    pub request: String,
    pub operation: Option<String>,
    pub moments: Vec<Moment>,
    pub event: Value,
}

#[derive(Debug, Serialize)]
pub struct SideEffect {
    pub operation: String,
    pub at: Time,
    pub tool: String,
    pub tenant: String,
    pub user: String,
    pub state: State,
    /// The read that had tainted the caller, where the write didn't itself go to the source.
    pub tainted_by: Option<String>,
    pub undoable: bool,
}

fn time(event: &Value) -> Time {
    event.text("at").and_then(|at| at.parse().ok()).unwrap_or_default()
}

impl Gateway {
    /// Visits every matching event, oldest first.
    pub(super) async fn each_event(&self, person: &Person, query: Query, mut visit: impl FnMut(Value)) -> Result<()> {
        let mut query = Query { oldest_first: true, limit: PAGE, ..query };
        loop {
            let page = self.events(person, query.clone()).await?;
            let Some(last) = page.last() else { return Ok(()) };
            query.cursor = last.text("id").map(str::to_owned);
            page.into_iter().for_each(&mut visit);
        }
    }

    /// `id` is a request's or an operation's.
    pub async fn trace(&self, person: &Person, id: &str) -> Result<Trace> {
        person.require_auditor()?;
        self.catch_up().await?;
        let request = if id.starts_with("op_") { self.operation(id).await?.proposed.request } else { id.to_owned() };
        let found = self.events(person, Query { id: Some(request.clone()), limit: 1, ..Query::default() }).await?.pop();
        let event = found
            .filter(|event| event.get("request").is_some())
            .ok_or_else(|| Error::NotFound(format!("The audit log has no call {request}.")))?;
        let (payload, at, field) = (self.payload(person, &request).await?.unwrap_or_default(), time(&event), |name| {
            event.text(name).unwrap_or("none")
        });
        let short = |name| {
            field(name).parse::<protocol::Digest>().map_or_else(|_| "(none)".to_owned(), |digest| digest.short())
        };
        let upstreams = event.entries("upstreams").map(|(name, fingerprint)| format!("{name} {}", fingerprint.plain()));
        let (upstreams, mut moments) = (upstreams.collect::<Vec<_>>().join(", "), Vec::new());
        let mut add = |at, stage, text: String, link: Option<&str>| {
            moments.push(Moment { at, stage, text, link: link.map(str::to_owned) })
        };

        payload.text("input").into_iter().for_each(|words| add(at, "input", format!("The user said: {words}"), None));
        add(
            at,
            "definition",
            format!("{} {}, in snapshot {}, on {upstreams}.", field("tool"), short("version"), short("snapshot")),
            None,
        );
        let arguments =
            payload.get("arguments").map_or_else(|| "arguments that are no longer kept".to_owned(), Value::to_string);
        add(
            at,
            "proposal",
            format!(
                "The agent \"{}\" proposed it for {} ({}) with {arguments}",
                field("agent"),
                field("user"),
                field("tenant")
            ),
            None,
        );
        let tainted =
            event.text("tainted_by").map(|source| format!(" The caller was tainted by {source}.")).unwrap_or_default();
        add(at, "decision", format!("The decision was {}.{tainted}", field("decision")), event.text("tainted_by"));
        let operation = Some(id).filter(|id| id.starts_with("op_")).or(event.text("operation"));
        if let Some(operation) = operation {
            if let Ok(stored) = self.operation(operation).await.as_ref().map(|stored| {
                (stored.created, crate::operations::Card::of(stored, &[], None), !stored.gates.is_empty())
            }) {
                stored.2.then(|| add(stored.0, "card", stored.1.text(), Some(operation)));
            }
            self.each_event(person, Query { operation: Some(operation.to_owned()), ..Query::default() }, |later| {
                match later.text("kind") {
                    Some("operation") => add(
                        time(&later),
                        "operation",
                        format!("{}: {}", later.at("state").plain(), later.at("what").plain()),
                        Some(operation),
                    ),
                    Some("call") if later.text("id") != Some(&request) => add(
                        time(&later),
                        "call",
                        format!(
                            "{} was called, and answered {}.",
                            later.at("tool").plain(),
                            later.at("outcome").plain()
                        ),
                        later.text("id"),
                    ),
                    _ => {}
                }
            })
            .await?;
        }
        let answered = at + Duration::from_micros(event.at("micros").as_u64().unwrap_or(0)) + Duration::from_millis(1);
        let detail =
            event.text("reason").or(payload.text("result")).map(|detail| format!(": {detail}")).unwrap_or_default();
        add(answered, "result", format!("Its outcome was \"{}\"{detail}", field("outcome")), None);

        let of_user = |until, members| Query {
            user: event.text("user").map(str::to_owned),
            since: Some(at),
            until: Some(until),
            members,
            limit: PAGE,
            ..Query::default()
        };
        for withheld in self
            .events(
                person,
                of_user(at + TAINT_LASTS, vec![("kind", "withheld".to_owned()), ("origin", request.clone())]),
            )
            .await?
        {
            let kept = self.payload(person, withheld.text("id").unwrap_or_default()).await?.unwrap_or_default();
            add(
                time(&withheld),
                "withheld",
                format!("Withheld, because {}: {}", withheld.at("reason").plain(), kept.at("result").plain()),
                None,
            );
        }
        if event.flag("taints") {
            // A mark names only one of the reads that set it, so every later tainted call of this caller may be this one's doing.
            self.each_event(
                person,
                of_user(
                    at + TAINT_LASTS,
                    vec![("agent", field("agent").to_owned()), ("tenant", field("tenant").to_owned())],
                ),
                |later| {
                    if later.get("tainted_by").is_some() && later.text("id") != Some(&request) {
                        add(
                            time(&later),
                            "tainted",
                            format!(
                                "{} was proposed while tainted, and answered {}.",
                                later.at("tool").plain(),
                                later.at("outcome").plain()
                            ),
                            later.text("id"),
                        );
                    }
                },
            )
            .await?;
        }
        moments.sort_by_key(|moment| moment.at);
        Ok(Trace { operation: operation.map(str::to_owned), request, moments, event })
    }

    /// Every write since a time that went to an upstream or through a tool version, or was proposed by a caller who
    /// had read untrusted text from it.
    pub async fn side_effects(&self, person: &Person, source: &str, since: Option<Time>) -> Result<Vec<SideEffect>> {
        person.require_auditor()?;
        self.catch_up().await?;
        let is_source = |event: &Value| {
            event.at("upstreams").get(source).is_some()
                || event.text("tool") == Some(source)
                || (source.len() >= 12 && event.text("version").is_some_and(|version| version.starts_with(source)))
        };
        let (mut exposed, mut found) =
            (std::collections::HashMap::<String, Value>::new(), std::collections::BTreeMap::new());
        let snapshot = self.snapshot();
        let names = || snapshot.config.file.upstreams.keys().chain(snapshot.tools.keys()).map(String::as_str);
        let mut is_known = names().any(|name| name == source);
        self.each_event(
            person,
            Query { since, members: vec![("kind", "call".to_owned())], ..Query::default() },
            |event| {
                is_known |= is_source(&event);
                let who = format!("{} {} {}", event.at("tenant"), event.at("user"), event.at("agent"));
                let read = exposed
                    .get(&who)
                    .filter(|read| event.get("tainted_by").is_some() && time(&event) < time(read) + TAINT_LASTS);
                if let Some(operation) = event.text("operation").filter(|_| {
                    event.text("effect").is_some_and(|effect| effect != "read") && (is_source(&event) || read.is_some())
                }) {
                    found
                        .entry(operation.to_owned())
                        .or_insert(read.filter(|_| !is_source(&event)).map(|read| read.at("id").plain()));
                }
                if event.flag("taints") && is_source(&event) {
                    exposed.insert(who, event);
                }
            },
        )
        .await?;
        // A misspelt name must not read as an all-clear.
        if !is_known {
            let advice = config::diagnostic::suggest(source, names());
            return Err(Error::NotFound(format!(
                "No upstream or tool is named `{source}`, and no call in that time names it; {advice}"
            )));
        }
        let describe = move |tx: &mut store::Tx<'_>| {
            let mut effects = Vec::new();
            for (id, tainted_by) in found {
                let Some(operation) = ledger::get(tx, &id)?.filter(|operation| {
                    operation.holds_share() || operation.state == State::Undone || operation.state.is_open()
                }) else {
                    continue;
                };
                let undoable = operation.state == State::Succeeded
                    && operation.proposed.undoable
                    && !ledger::is_overtaken(tx, &operation)?;
                let (proposed, at, state) = (operation.proposed, operation.created, operation.state);
                effects.push(SideEffect {
                    operation: id,
                    at,
                    tool: proposed.tool,
                    tenant: proposed.caller.tenant,
                    user: proposed.caller.user,
                    state,
                    tainted_by,
                    undoable,
                });
            }
            Ok(effects)
        };
        Ok(self.store.session(move |session| session.snapshot(describe)).await?)
    }
}
