//! Operations on record. Each function is one transaction that takes the operation's locks, applies events to it, and
//! keeps its limits, its siblings' holds and the audit log in step.

mod charges;
mod holds;
mod query;
mod save;
pub(crate) mod sealed;

pub use charges::live_limits;
use charges::weigh;
use protocol::Time;
use query::has_later_write;
pub use query::{Filter, count_open, due, get, is_overtaken, like, list, open_tools};
use rules::{
    Code, Refusal,
    catalog::{Effect, Held},
    gates::{Cause, Gate},
    limits::Demand,
    operation::{Effects, Event, Match, Operation, Prepared, Rejected, State, find_match},
};
use save::{Before, save};

use crate::{Error, Result, Tx};

/// The setting that holds writes back after a restore.
pub const RESTORED: &str = "restored";

/// A call that is to become an operation, unless one already answers for it.
#[derive(Debug, Clone)]
pub struct Admission {
    pub operation: Operation,
    pub gates: Vec<Gate>,
    /// It comes from `repeat_operation`.
    pub on_purpose: bool,
    /// Its first write, so that an ungated one opens and runs in a single transaction.
    pub first: Option<Prepared>,
}

#[derive(Debug)]
pub enum Admitted {
    Opened(Operation, Effects),
    /// An open operation, or a success whose result nobody has had yet.
    Joined(Operation),
    Duplicate(Operation),
    /// The id of a sibling whose outcome is unknown.
    Blocked(String),
    Refused(Refusal),
}

/// What is true now, for an approved operation that is about to run.
#[derive(Debug, Clone)]
pub struct Start {
    pub after: u32,
    pub resources: Vec<Held>,
    pub demands: Vec<Demand>,
    pub gates: Vec<Gate>,
    pub first: Option<Prepared>,
}

/// The operation as it now stands, and what the event did.
pub type Applied = (Operation, std::result::Result<Effects, Rejected>);

/// The names of the locks that guard an operation.
pub(crate) fn locks(operation: &Operation) -> impl Iterator<Item = &String> {
    let (proposed, buckets) = (&operation.proposed, operation.demands.iter().map(|demand| &demand.bucket));
    [&proposed.intent]
        .into_iter()
        .chain(&proposed.subjects)
        .chain(&proposed.touches)
        .chain(&proposed.frees)
        .chain(buckets)
}

fn missing(id: &str) -> Error {
    Error::Refused(format!("There is no operation {id}."))
}

/// Which locks it needs is known only from the operation itself, so unless they were held already it is read twice.
fn load_locked(tx: &mut Tx<'_>, id: &str, also: &[Demand]) -> Result<(Operation, Time)> {
    let operation = get(tx, id)?.ok_or_else(|| missing(id))?;
    let (now, may_be_stale) = tx.lock_afresh(locks(&operation).chain(also.iter().map(|demand| &demand.bucket)))?;
    Ok((if may_be_stale { get(tx, id)?.ok_or_else(|| missing(id))? } else { operation }, now))
}

fn answer(tx: &mut Tx<'_>, found: &Match<'_>) -> Result<Option<Admitted>> {
    Ok(match found {
        Match::Open(open) => Some(Admitted::Joined((*open).clone())),
        Match::Succeeded(done)
            if done.delivered
                || done.was_resolved()
                || has_later_write(tx, done, std::slice::from_ref(&done.proposed.actor))? =>
        {
            Some(Admitted::Duplicate((*done).clone()))
        }
        Match::Succeeded(done) => Some(Admitted::Joined((*done).clone())),
        Match::New { .. } => None,
    })
}

/// What an earlier operation says for this one, changing nothing.
pub fn recall(tx: &mut Tx<'_>, operation: &Operation) -> Result<Option<Admitted>> {
    let (earlier, now) = (query::by_intent(tx, &operation.proposed.intent)?, tx.now()?);
    match answer(tx, &find_match(&earlier, &operation.proposed, false, now))? {
        None => Ok(holds::siblings(tx, operation)?.in_doubt.map(Admitted::Blocked)),
        answered => Ok(answered),
    }
}

/// What its limits would say to an operation now. Nothing is reserved.
pub fn weigh_now(tx: &mut Tx<'_>, operation: &Operation) -> Result<std::result::Result<Vec<Gate>, Refusal>> {
    let now = tx.lock(locks(operation))?;
    weigh(tx, &operation.proposed.tool_id, &operation.demands, now)
}

pub fn admit(tx: &mut Tx<'_>, admission: Admission) -> Result<Admitted> {
    let Admission { mut operation, mut gates, on_purpose, first } = admission;
    let now = tx.lock(locks(&operation))?;
    let earlier = query::by_intent(tx, &operation.proposed.intent)?;
    let found = find_match(&earlier, &operation.proposed, on_purpose, now);
    if let Some(answered) = answer(tx, &found)? {
        return Ok(answered);
    }
    let siblings = holds::siblings(tx, &operation)?;
    if let Some(sibling) = siblings.in_doubt {
        return Ok(Admitted::Blocked(sibling));
    }
    if is_held_back(tx, &operation)? {
        return Ok(Admitted::Refused(Refusal::new(
            Code::Unavailable,
            "Changes are paused while an operator checks the records.",
            "the store was restored; run `vouchsafe store reconciled`",
        )));
    }
    match weigh(tx, &operation.proposed.tool_id, &operation.demands, now)? {
        Ok(over) => gates.extend(over),
        Err(refusal) => return Ok(Admitted::Refused(refusal)),
    }
    if let Match::New { replaces, doubt } = found {
        if let Some(old) = replaces {
            step(
                tx,
                &mut old.clone(),
                Event::Expire { why: format!("Replaced by {}, which has other values.", operation.id) },
                now,
            )?
            .ok();
        }
        gates.extend(doubt.map(|failed| {
            let error = failed.failure.as_ref().map_or("", |failure| &failure.text);
            Gate::confirm(
                Cause::Repeat,
                format!("{} failed, but may have had its effect. Its error: {error}", failed.id),
            )
        }));
    }
    (operation.created, operation.expires) = (now, now + operation.patience);
    operation.yeses.iter_mut().for_each(|yes| yes.at = now);
    operation.due = Some(now);
    let effects = match operation.proposed.undoes {
        // An undo is opened by a person, and has yet to go through the checks that a call has passed.
        Some(_) => operation.apply(Event::Wake, now).unwrap_or_default(),
        None => enter(&mut operation, gates, first, &siblings, now),
    };
    save(tx, None, &operation, &effects, now)?;
    Ok(Admitted::Opened(operation, effects))
}

/// Moves an approved operation to `running`, unless a gate, a limit or a sibling now stands in its way.
pub fn start(tx: &mut Tx<'_>, id: &str, start: Start) -> Result<Applied> {
    let (mut operation, now) = load_locked(tx, id, &start.demands)?;
    if operation.state != State::Approved || operation.moves != start.after {
        return Ok((operation, Err(Rejected::Stale)));
    }
    let is_too_late =
        match operation.proposed.undoes.as_deref().map(|original| get(tx, original)).transpose()?.flatten() {
            Some(original) => original.state != State::Succeeded || is_overtaken(tx, &original)?,
            None => false,
        };
    let event = match weigh(tx, &operation.proposed.tool_id, &start.demands, now)? {
        _ if operation.expires <= now => Event::Expire { why: "It could not start in time.".to_owned() },
        _ if is_held_back(tx, &operation)? => Event::Defer { until: now + holds::RETRY * 4 },
        _ if is_too_late => Event::Abort {
            after: start.after,
            failure: Refusal::plain(Code::Denied, "The record has been changed since, so this can't be undone."),
        },
        Err(failure) => Event::Abort { after: start.after, failure },
        Ok(over) => {
            let before = Before::of(&operation);
            (operation.resources, operation.demands) = (start.resources, start.demands);
            let siblings = holds::siblings(tx, &operation)?;
            let effects = enter(&mut operation, [start.gates, over].concat(), start.first, &siblings, now);
            save(tx, Some(before), &operation, &effects, now)?;
            return Ok((operation, Ok(effects)));
        }
    };
    let applied = step(tx, &mut operation, event, now)?;
    Ok((operation, applied))
}

fn is_held_back(tx: &mut Tx<'_>, operation: &Operation) -> Result<bool> {
    Ok(operation.proposed.effect != Effect::Read && tx.setting(RESTORED)?.is_some())
}

/// From `approved`: back to `pending`, or a wait for a sibling, or on to `running`.
fn enter(
    operation: &mut Operation,
    gates: Vec<Gate>,
    first: Option<Prepared>,
    siblings: &holds::Siblings,
    now: Time,
) -> Effects {
    let stale_until = if siblings.in_doubt.is_some() { Some(now) } else { siblings.doubted };
    let gated = operation.apply(Event::Gate { gates, stale_until }, now);
    let must_wait = siblings.in_doubt.is_some() || (siblings.running && operation.proposed.effect == Effect::Critical);
    let next = match first {
        _ if operation.state != State::Approved => return gated.unwrap_or_default(),
        _ if must_wait => Event::Defer { until: now + holds::RETRY },
        Some(prepared) => Event::Send { after: operation.moves, prepared: Box::new(prepared) },
        None => Event::Run { after: operation.moves },
    };
    operation.apply(next, now).unwrap_or_default()
}

/// With `delivered`, a live caller is waiting for the result that this event may bring.
pub fn apply(tx: &mut Tx<'_>, id: &str, event: Event, delivered: bool) -> Result<Applied> {
    let (mut operation, now) = load_locked(tx, id, &[])?;
    let before = Before::of(&operation);
    let applied = match event {
        // Only `start` checks siblings and reserves limits.
        Event::Send { .. } | Event::Run { .. } | Event::Finish { .. } if operation.state != State::Running => {
            Err(Rejected::Stale)
        }
        event => operation.apply(event, now),
    };
    if let Ok(effects) = &applied {
        operation.delivered |= delivered && operation.state == State::Succeeded;
        save(tx, Some(before), &operation, effects, now)?;
    }
    Ok((operation, applied))
}

fn step(
    tx: &mut Tx<'_>,
    operation: &mut Operation,
    event: Event,
    now: Time,
) -> Result<std::result::Result<Effects, Rejected>> {
    let before = Before::of(operation);
    let applied = operation.apply(event, now);
    applied.iter().try_for_each(|effects| save(tx, Some(before), operation, effects, now))?;
    Ok(applied)
}

/// The id of a sibling whose outcome is unknown, if there is one.
pub fn blocker(tx: &mut Tx<'_>, operation: &Operation) -> Result<Option<String>> {
    Ok(holds::siblings(tx, operation)?.in_doubt)
}
