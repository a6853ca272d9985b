//! Writes a changed operation, with all that must change in the same transaction.

use protocol::{Time, json::json};
use rules::operation::{Effects, Event, Operation, State};

use super::{charges, holds};
use crate::{
    Result, Tx,
    alerts::{self, Alert, Topic},
    audit::{self, Kind},
    driver::cells,
};

/// What an operation was before an event, as far as other records depend on it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Before {
    state: State,
    holds_share: bool,
    hold: holds::Hold,
    moves: u32,
    entries: usize,
}

impl Before {
    pub(super) fn of(operation: &Operation) -> Self {
        Self {
            state: operation.state,
            holds_share: operation.holds_share(),
            hold: holds::Hold::of(operation),
            moves: operation.moves,
            entries: operation.history.len(),
        }
    }
}

pub(super) fn save(
    tx: &mut Tx<'_>,
    before: Option<Before>,
    operation: &Operation,
    effects: &Effects,
    now: Time,
) -> Result<()> {
    let (proposed, state) = (&operation.proposed, operation.state);
    let sealed = super::sealed::of(tx, operation)?;
    let claim = operation.claims_intent().then_some(&proposed.intent);
    let due = state.is_open().then(|| operation.due.unwrap_or(Time::NEVER));
    match before {
        None => tx.execute(
            "INSERT INTO operations VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
            cells![
                &operation.id,
                &proposed.caller.tenant,
                &proposed.caller.user,
                &proposed.tool_id,
                state.as_str(),
                claim,
                due,
                &sealed
            ],
        )?,
        // Naming `claim` rewrites its index entry, which is the dearest part.
        Some(before) if before.state.is_open() && claim.is_some() => tx.execute(
            "UPDATE operations SET state = ?2, due = ?3, sealed = ?4 WHERE id = ?1",
            cells![&operation.id, state.as_str(), due, &sealed],
        )?,
        Some(_) => tx.execute(
            "UPDATE operations SET state = ?2, due = ?3, sealed = ?4, claim = ?5 WHERE id = ?1",
            cells![&operation.id, state.as_str(), due, &sealed, claim],
        )?,
    };
    holds::update(tx, operation, before.map(|before| before.hold).unwrap_or_default(), now)?;
    match (before.is_some_and(|before| before.holds_share), operation.holds_share()) {
        (false, true) => charges::reserve(tx, operation)?,
        (true, false) => charges::free(tx, operation)?,
        _ => {}
    }
    let (moves, entries) = before.map_or((0, 0), |before| (before.moves, before.entries));
    let added = ((operation.moves - moves) as usize).max(operation.history.len().saturating_sub(entries));
    if added > 0 {
        tx.record(event(operation, added, now));
    }
    let was = before.map(|before| before.state);
    if let Some(text) = &effects.alert {
        alerts::raise(tx, &alert(Topic::Stuck, operation, text, now))?;
    } else if state == State::Pending && was != Some(State::Pending) {
        alerts::raise(tx, &alert(Topic::Approval, operation, "It waits for a yes.", now))?;
    }
    if let Some(original) = proposed.undoes.as_ref().filter(|_| state == State::Succeeded && was != Some(state)) {
        // An undo shares the original's subjects and names its buckets, so its locks are already held.
        if let Some(mut original) = super::get(tx, original)? {
            super::step(tx, &mut original, Event::Undone { by: operation.id.clone() }, now)?.ok();
        }
    }
    Ok(())
}

fn alert(topic: Topic, operation: &Operation, text: &str, at: Time) -> Alert {
    let caller = &operation.proposed.caller;
    let text = format!("{} for {}, {}: {text}", operation.proposed.tool, caller.user, operation.id);
    Alert {
        id: format!("{}.{}", operation.id, operation.moves),
        at,
        topic,
        text,
        tenant: Some(caller.tenant.clone()),
        operation: Some(operation.id.clone()),
    }
}

fn event(operation: &Operation, added: usize, now: Time) -> audit::Event {
    let proposed = &operation.proposed;
    let entries = operation.history.iter().skip(operation.history.len().saturating_sub(added));
    let what = entries.map(|entry| entry.what.as_str()).collect::<Vec<_>>().join(" ");
    audit::Event::new(Kind::Operation, now).by(&proposed.caller).about(&operation.id).with(|body| {
        let body = body
            .text("tool", &proposed.tool)
            .text("state", operation.state.as_str())
            .text("what", &what)
            .text("origin", &proposed.request);
        if operation.yeses.is_empty() {
            return body;
        }
        let approvers: Vec<_> = operation.yeses.iter().map(|yes| &yes.by).collect();
        body.value("approvers", &json!(approvers)).value("card", &json!(proposed.digest))
    })
}
