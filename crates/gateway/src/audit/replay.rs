//! Decides calls again from their recorded inputs, sending nothing: past ones in a replay, and live ones in shadow.

use std::{borrow::Cow, sync::Arc};

use config::{Config, Snapshot};
use protocol::json::{At, Document, Value};
use rules::{Caller, Refusal, catalog::Held, screening::Checked};
use serde::{Deserialize, Serialize};
use store::{
    audit::{self, Event, Kind},
    id,
};

use super::Query;
use crate::{
    Gateway, Person, Result,
    call::{Run, Subject, decide, summarise},
    serving::Edition,
};

/// The decision needs a record that the original call didn't fetch.
const UNDECIDABLE: &str = "needs_a_fetch";

#[derive(Debug, Serialize)]
pub struct Difference {
    pub request: String,
    pub at: String,
    pub tool: String,
    pub user: String,
    pub was: String,
    pub now: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Replay {
    pub replayed: u64,
    /// Calls that were refused before any decision, or whose payload is no longer kept.
    pub skipped: u64,
    pub differences: Vec<Difference>,
}

fn decide_again(snapshot: &Snapshot, caller: &Caller, name: &str, payload: &Value) -> Cow<'static, str> {
    let Some(tool) =
        snapshot.tools.get(name).or_else(|| snapshot.tool_by_id(name)).filter(|tool| tool.is_visible_to(&caller.roles))
    else {
        return "unknown_tool".into();
    };
    let given = Document::own(payload.at("arguments").to_string()).unwrap_or_default();
    let arguments = match tool.arguments.check(given.root()) {
        Ok(arguments) => arguments,
        Err(refusal) => return refusal.code.as_str().into(),
    };
    if let Some(verdict) = payload.text("ownership").filter(|_| !tool.resources.is_empty()) {
        return verdict.to_owned().into();
    }
    let (held, marks) = (
        Vec::<Held>::deserialize(payload.at("resources")).unwrap_or_default(),
        Deserialize::deserialize(payload.at("marks")).unwrap_or_default(),
    );
    let mut scope = rules::catalog::Tool::scope(caller, Arc::new(arguments.clone()));
    held.iter().for_each(|held| scope.set(held.kind.clone(), held.value.0.clone()));
    for used in &tool.resources {
        let Ok(Some((ids, _))) = used.named(&scope) else { continue };
        let Some(held) = held
            .iter()
            .find(|held| held.kind == used.resource.kind && held.ids.iter().cloned().eq(ids.iter().map(At::plain)))
        else {
            return UNDECIDABLE.into();
        };
        let is_foreign = |(id, record): (&Value, &Value)| {
            used.resource.mismatch(caller, &scope.with("id", id.clone()).with("result", record.clone())).is_some()
        };
        if used.resource.owner.is_some() && ids.iter().zip(held.records()).any(is_foreign) {
            return "not_found".into();
        }
    }
    summarise(&decide(tool, &snapshot.config.file.environment, caller, &arguments, &held, &marks))
}

/// How a candidate would screen the same replies, if that differs.
pub(crate) fn shadow_screening(
    candidate: &Edition,
    run: &Run,
    live: &std::result::Result<Checked, Refusal>,
) -> Option<String> {
    let targets = |tool: &rules::catalog::Tool| {
        tool.steps.iter().map(|step| (step.id.clone(), step.call.target.label())).collect::<Vec<_>>()
    };
    let tool = candidate
        .snapshot
        .tools
        .get(&run.tool.name)
        .filter(|tool| tool.version != run.tool.version && targets(tool) == targets(&run.tool))?;
    match (live, run.check(tool)) {
        (Ok(live), Ok(next)) => (*live != next).then(|| "the result would differ".to_owned()),
        (Ok(_), Err(_)) => Some("the result would be withheld".to_owned()),
        (Err(_), Ok(_)) => Some("the result would be released".to_owned()),
        (Err(_), Err(_)) => None,
    }
}

impl Gateway {
    /// Records where the candidate would have treated a call otherwise.
    pub(crate) fn shadow(
        &self,
        candidate: &Edition,
        caller: &Caller,
        (request, tool, subject): (&str, &str, Subject),
        live: Option<&str>,
        payload: &str,
        screening: Option<String>,
    ) {
        let Some((live, payload)) = live.filter(|_| subject == Subject::Tool).zip(protocol::json::parse(payload).ok())
        else {
            return;
        };
        let next = decide_again(&candidate.snapshot, caller, tool, &payload);
        if next != live || screening.is_some() {
            let event = Event::new(Kind::Shadow, id::now()).by(caller).with(|body| {
                let body = body
                    .text("origin", request)
                    .text("tool", tool)
                    .text("live", live)
                    .text("candidate", &next)
                    .maybe_text("screening", screening.as_deref());
                body.text("snapshot", &candidate.snapshot.digest.to_string())
            });
            self.journal.record_now(event);
        }
    }

    /// Each call under its own snapshot, or with `candidate` under that config.
    pub async fn replay(&self, person: &Person, query: Query, candidate: Option<Config>) -> Result<Replay> {
        person.require_auditor()?;
        let accepted: Vec<_> = self
            .store
            .read(store::catalog::acceptances)
            .await?
            .into_iter()
            .map(|acceptance| acceptance.definition)
            .collect();
        let candidate = candidate.map(|config| config::compile(Arc::new(config), &accepted)).transpose()?.map(Arc::new);
        self.record(|| Ok(Event::note(Kind::Look, id::now(), &person.name(), "the payloads of a replay"))).await;
        let members = [query.members.as_slice(), &[("kind", "call".to_owned())]].concat();
        let (mut query, mut replay) = (Query { members, oldest_first: true, limit: 500, ..query }, Replay::default());
        loop {
            let asked = query.clone();
            let with_payload = move |tx: &mut store::Tx<'_>| {
                audit::search(tx, &asked)?
                    .into_iter()
                    .map(|event| Ok((audit::payload(tx, event.text("id").unwrap_or_default())?, event)))
                    .collect()
            };
            let page: Vec<(Option<Value>, Value)> = self.store.read(with_payload).await?;
            let Some((_, last)) = page.last() else { return Ok(replay) };
            query.cursor = last.text("id").map(str::to_owned);
            for (payload, event) in &page {
                let (field, own) = (
                    |name| event.text(name).unwrap_or_default().to_owned(),
                    event.text("snapshot").and_then(|digest| digest.parse().ok()),
                );
                let (Some(payload), Some(was), Some(own), None) =
                    (payload, event.text("decision"), own, event.get("subject"))
                else {
                    replay.skipped += 1;
                    continue;
                };
                let snapshot = match &candidate {
                    Some(candidate) => candidate.clone(),
                    None => self.frozen(own).await?,
                };
                let (roles, workspace) = (
                    payload.texts("roles").map(str::to_owned).collect(),
                    payload.text("workspace").unwrap_or_default().to_owned(),
                );
                let caller = Caller {
                    tenant: field("tenant"),
                    user: field("user"),
                    agent: field("agent"),
                    roles,
                    workspace,
                    ..Caller::default()
                };
                let now = decide_again(&snapshot, &caller, &field("tool"), payload);
                replay.replayed += 1;
                if now != was {
                    replay.differences.push(Difference {
                        request: field("id"),
                        at: field("at"),
                        tool: field("tool"),
                        user: field("user"),
                        was: was.to_owned(),
                        now: now.into_owned(),
                    });
                }
            }
        }
    }
}
