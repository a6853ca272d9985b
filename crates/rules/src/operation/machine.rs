//! The transitions up to and between sends. What follows a send is in [`super::recovery`].

use std::time::Duration;

use protocol::{Digest, Time, wire::Request};

use super::{Action, Effects, Entry, Event, Operation, Outcome, Prepared, Rejected, Send, State, Status, Work};
use crate::{
    Code, Refusal,
    gates::{Gate, Yes},
};

/// How long other nodes leave an operation alone while one works on it. Safety never depends on it.
pub(super) const LEASE: Duration = Duration::from_secs(10);
/// How long after its deadline a send's reply may take to be recorded.
const GRACE: Duration = Duration::from_secs(2);
const MAX_HISTORY: usize = 200;

type Applied = Result<Effects, Rejected>;

impl Operation {
    /// A rejected event leaves the operation as it was.
    pub fn apply(&mut self, event: Event, now: Time) -> Applied {
        match event {
            Event::Yes { yes, digest } => self.say_yes(yes, digest, now),
            Event::No { by } => {
                self.require(State::Pending).map(|()| self.end(State::Declined, format!("Declined by {by}."), now))
            }
            Event::Expire { why } if self.state.is_waiting() => Ok(self.end(State::Expired, why, now)),
            Event::Gate { gates, stale_until } => {
                self.require(State::Approved).map(|()| self.gate(gates, stale_until, now))
            }
            Event::Defer { until } => self.require(State::Approved).map(|()| self.rest_until(until.min(self.expires))),
            Event::Send { after, prepared } => self.expect(after).map(|()| self.begin_action(*prepared, now)),
            Event::Run { after } => self.expect(after).map(|()| {
                self.started.get_or_insert(now);
                self.enter(State::Running, "It is running.", now);
                self.proceed(now)
            }),
            Event::Finish { after, outcome } => self.expect(after).map(|()| self.succeed(outcome, now)),
            Event::Abort { after, failure } => self.expect(after).map(|()| self.abort(failure, now)),
            Event::Reply { send, verdict, evidence } => self.take_reply(send, verdict, evidence, now),
            Event::Found { last_send, finding, evidence } => self.take_finding(last_send, finding, evidence, now),
            Event::Continue { send, request } => match self.open_action() {
                Some(action) if action.status == Status::Parked && action.last_send() == send => {
                    self.set_status(Status::Sent);
                    Ok(self.dispatch(Some(request), State::Running, "The user's answer is being sent", now))
                }
                _ => Err(Rejected::Stale),
            },
            Event::Wake => self.wake(now),
            Event::Resolve { succeeded, by, note } => {
                self.require(State::Stuck).and_then(|()| self.resolve(succeeded, &by, &note, now))
            }
            Event::Undone { by } => {
                self.require(State::Succeeded).map(|()| self.end(State::Undone, format!("Undone by {by}."), now))
            }
            Event::Delivered if self.state == State::Succeeded && !self.delivered => {
                self.delivered = true;
                Ok(Effects::default())
            }
            Event::Restored if self.state.is_open() => {
                self.settle_whole = true;
                self.started.get_or_insert(now);
                Ok(self.stick("The store was restored from a backup, so what was sent for this is not known.", now))
            }
            Event::Abandon { why } if matches!(self.state, State::Running | State::Unknown) => {
                self.settle_whole = true;
                Ok(self.stick(&why, now))
            }
            Event::Expire { .. } | Event::Delivered | Event::Restored | Event::Abandon { .. } => {
                Err(Rejected::State(self.state))
            }
        }
    }

    fn require(&self, state: State) -> Result<(), Rejected> {
        if self.state == state { Ok(()) } else { Err(Rejected::State(self.state)) }
    }

    /// The compare-and-set for work that was prepared outside the transaction.
    fn expect(&self, after: u32) -> Result<(), Rejected> {
        let between_steps = matches!(self.state, State::Approved | State::Running) && self.open_action().is_none();
        if self.moves == after && between_steps { Ok(()) } else { Err(Rejected::Stale) }
    }

    pub(super) fn enter(&mut self, state: State, what: impl Into<String>, now: Time) {
        self.state = state;
        self.moves += 1;
        if self.history.len() >= MAX_HISTORY {
            self.history.remove(MAX_HISTORY / 2);
        }
        self.history.push(Entry { at: now, state, what: what.into() });
    }

    pub(super) fn end(&mut self, state: State, what: impl Into<String>, now: Time) -> Effects {
        self.enter(state, what, now);
        (self.ended, self.due) = (Some(now), None);
        Effects::default()
    }

    pub(super) fn stick(&mut self, why: &str, now: Time) -> Effects {
        let done: Vec<_> = self.done_actions().map(|action| action.target.as_str()).collect();
        let what =
            if done.is_empty() { why.to_owned() } else { format!("{why} Done and not undone: {}.", done.join(", ")) };
        self.enter(State::Stuck, what.clone(), now);
        (self.ended, self.due) = (None, None);
        Effects { work: None, alert: Some(what) }
    }

    pub(super) fn rest_until(&mut self, due: Time) -> Effects {
        self.due = Some(due);
        Effects::default()
    }

    pub(super) fn lease(&mut self, work: Work, now: Time) -> Effects {
        self.due = Some(now + LEASE);
        work.into()
    }

    pub(super) fn set_status(&mut self, status: Status) {
        self.actions.last_mut().into_iter().for_each(|action| action.status = status);
    }

    fn gate(&mut self, gates: Vec<Gate>, stale_until: Option<Time>, now: Time) -> Effects {
        let given = self.yeses.len();
        self.yeses.retain(|yes| stale_until.is_none_or(|until| yes.at > until));
        // Gates are never removed: one that was shown and then lapsed has still been asked for.
        let added: Vec<_> = gates
            .into_iter()
            .filter(|gate| !self.gates.iter().any(|known| (&known.need, known.cause) == (&gate.need, gate.cause)))
            .collect();
        self.gates.extend(added);
        let Some(lasts) = self.open_gates().map(|gate| gate.lasts.unwrap_or(self.patience)).max() else {
            return Effects::default();
        };
        let what = match (self.history.is_empty(), self.yeses.len() < given) {
            (true, _) => "Proposed. It waits for a yes.",
            (false, true) => {
                "A like operation had an unknown outcome after the yes was given, so it is asked for again."
            }
            (false, false) => "It has gained a gate, and waits for another yes.",
        };
        self.expires = now + self.open_gates().filter_map(|gate| gate.lasts).min().unwrap_or(lasts);
        self.enter(State::Pending, what, now);
        self.rest_until(self.expires)
    }

    fn say_yes(&mut self, yes: Yes, digest: Digest, now: Time) -> Applied {
        self.require(State::Pending)?;
        if self.expires <= now {
            return Err(Rejected::State(State::Expired));
        }
        if digest != self.proposed.digest {
            return Err(Rejected::Digest);
        }
        let with = [self.yeses.as_slice(), std::slice::from_ref(&yes)].concat();
        let is_repeat = self.yeses.iter().any(|given| given.by == yes.by);
        let approves_own = !yes.confirms && yes.by == self.proposed.caller.user;
        if is_repeat || approves_own || self.gates.iter().all(|gate| gate.missing(&with) == gate.missing(&self.yeses)) {
            return Err(Rejected::NotAsked);
        }
        let what = format!("{} by {}.", if yes.confirms { "Confirmed" } else { "Approved" }, yes.by);
        self.yeses.push(Yes { at: now, ..yes });
        if self.open_gates().next().is_some() {
            self.enter(State::Pending, what, now);
            return Ok(Effects::default());
        }
        self.enter(State::Approved, what, now);
        Ok(self.lease(Work::Start, now))
    }

    fn wake(&mut self, now: Time) -> Applied {
        match self.state {
            _ if self.due.is_none_or(|due| now < due) => Err(Rejected::Stale),
            State::Pending => Ok(self.end(State::Expired, "Nobody answered in time.", now)),
            State::Approved if self.expires <= now => Ok(self.end(State::Expired, "It could not start in time.", now)),
            State::Approved => Ok(self.lease(Work::Start, now)),
            _ if self.open_action().is_some() => Ok(self.wake_action(now)),
            _ => Ok(self.proceed(now)),
        }
    }

    fn begin_action(&mut self, prepared: Prepared, now: Time) -> Effects {
        let what = format!(
            "{}{} is being sent",
            if prepared.action.unwinds { "The undo " } else { "" },
            prepared.action.target
        );
        self.started.get_or_insert(now);
        self.reads.extend(prepared.reads);
        self.actions.push(prepared.action);
        self.dispatch(None, State::Running, &what, now)
    }

    /// Records one more send of the latest action.
    pub(super) fn dispatch(&mut self, continuation: Option<Request>, state: State, what: &str, now: Time) -> Effects {
        let number = self.actions.iter().map(Action::last_send).max().unwrap_or(0) + 1;
        let Some(action) = self.actions.last_mut() else { return Effects::default() };
        let deadline = now + action.recovery.timeout;
        action.sends.push(Send { number, at: now, deadline, verdict: None, continuation });
        self.enter(state, format!("{what} (send {number})."), now);
        self.due = Some(deadline + GRACE);
        Work::Send { number }.into()
    }

    pub(super) fn succeed(&mut self, outcome: Outcome, now: Time) -> Effects {
        self.started.get_or_insert(now);
        (self.outcome, self.failure, self.failed_in_doubt) = (Some(outcome), None, false);
        self.end(State::Succeeded, "It succeeded.", now)
    }

    fn abort(&mut self, failure: Refusal, now: Time) -> Effects {
        if self.failure.is_some() {
            return self.stick(&format!("An undo could not be made ready: {}.", failure.reason), now);
        }
        self.failure = Some(failure);
        self.proceed(now)
    }

    /// Goes on once no write is open: forwards, or backwards after a failure.
    pub(super) fn proceed(&mut self, now: Time) -> Effects {
        let Some(failure) = &self.failure else {
            self.state = State::Running;
            return self.lease(Work::Advance, now);
        };
        let last_done = self.done_actions().next_back().map(|action| (action.step, action.undoable));
        match last_done {
            None => self.end(State::Failed, format!("It failed: {}.", failure.reason.trim_end_matches('.')), now),
            Some((_, false)) => self.stick("A step failed, and an earlier one has no undo.", now),
            Some((step, true)) => {
                self.state = State::Running;
                self.lease(Work::Unwind { step }, now)
            }
        }
    }

    fn resolve(&mut self, succeeded: bool, by: &str, note: &str, now: Time) -> Applied {
        let leaves_until = self.open_action().map(Action::leaves_until);
        if let Some(until) = leaves_until.filter(|until| !succeeded && now <= *until) {
            return Err(Rejected::MayStillLeave(until));
        }
        self.enter(
            State::Stuck,
            format!("Resolved as {} by {by}: {note}", if succeeded { "succeeded" } else { "failed" }),
            now,
        );
        let failure = Refusal::new(
            Code::UpstreamError,
            "An operator checked, and it did not happen.",
            "an operator found that it did not happen",
        );
        if let Some(action) = self.actions.last_mut().filter(|action| action.is_open()) {
            (action.by_hand, action.reply) = (true, None);
            action.status = if succeeded { Status::Done } else { Status::Failed };
            if !self.settle_whole {
                return Ok(if succeeded { self.proceed(now) } else { self.fail_action(failure, now) });
            }
        }
        if succeeded {
            let text = "An operator checked, and it did happen. Its result is not available.";
            return Ok(self
                .succeed(Outcome::Withheld(Refusal::new(Code::ResultWithheld, text, "resolved by an operator")), now));
        }
        self.failure.get_or_insert(failure);
        if self.settle_whole {
            return Ok(self.end(State::Failed, "It failed.", now));
        }
        // The operator has taken back by hand the step at which unwinding stopped.
        let taken_back = self.done_actions().next_back().map(|done| Action {
            unwinds: true,
            by_hand: true,
            sends: Vec::new(),
            reply: None,
            ..done.clone()
        });
        self.actions.extend(taken_back);
        Ok(self.proceed(now))
    }
}
