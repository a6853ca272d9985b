//! What evidence about a send does to an operation. An outcome is learned or called unknown, never guessed.

use std::time::Duration;

use protocol::Time;

use super::{Effects, Evidence, Finding, Operation, Rejected, State, Status, Verdict, Work};
use crate::{Code, Refusal};

/// How many times a step is sent again under a fresh key, after proof that it was not applied.
const MAX_RENEWALS: usize = 3;
/// How long the user has to answer an upstream's question.
const PARKING: Duration = Duration::from_secs(600);

fn refused() -> Refusal {
    Refusal::new(Code::UpstreamError, "The upstream did not carry it out.", "the upstream did not carry it out")
}

impl Operation {
    pub(super) fn take_reply(
        &mut self,
        number: u32,
        verdict: Verdict,
        evidence: Evidence,
        now: Time,
    ) -> Result<Effects, Rejected> {
        let index = self
            .actions
            .iter()
            .position(|action| action.sends.iter().any(|send| send.number == number))
            .ok_or(Rejected::Stale)?;
        let action = self.actions.get_mut(index).ok_or(Rejected::Stale)?;
        let is_latest = action.last_send() == number;
        // Only silence can be improved on: a doubled reply changes nothing.
        let unanswered = |send: &&mut super::Send| {
            send.verdict.is_none() || (send.verdict == Some(Verdict::Lost) && verdict != Verdict::Lost)
        };
        action.sends.iter_mut().filter(unanswered).find(|send| send.number == number).ok_or(Rejected::Stale)?.verdict =
            Some(verdict);
        let what = format!("Send {number}: {}.", evidence.note);
        if !action.is_open() || self.settle_whole {
            return Ok(self.correct(index, verdict, evidence, what, now));
        }
        let (never_ran, status) = (action.never_ran(), action.status);
        let is_only_answer =
            action.sends.iter().all(|send| send.number == number || send.verdict == Some(Verdict::Parked));
        if evidence.reply.is_some() && (status != Status::Accepted || verdict == Verdict::Done) {
            action.reply.clone_from(&evidence.reply);
        }
        self.enter(self.state, what, now);
        Ok(match verdict {
            Verdict::Done => self.complete_action(evidence, now),
            Verdict::Refused | Verdict::NotSent if never_ran => {
                self.fail_action(evidence.failure.unwrap_or_else(refused), now)
            }
            Verdict::InDoubt if is_only_answer => {
                self.failed_in_doubt = true;
                self.fail_action(evidence.failure.unwrap_or_else(refused), now)
            }
            Verdict::Accepted if status != Status::Accepted => {
                self.await_upstream(Status::Accepted, Duration::from_millis(250), now)
            }
            Verdict::Parked if status == Status::Sent => self.await_upstream(Status::Parked, PARKING, now),
            _ if status == Status::Sent => self.doubt(now),
            _ if status == Status::Unknown && is_latest && self.state != State::Stuck => self.back_off(now),
            _ => Effects::default(),
        })
    }

    pub(super) fn take_finding(
        &mut self,
        last_send: u32,
        finding: Finding,
        evidence: Evidence,
        now: Time,
    ) -> Result<Effects, Rejected> {
        let trusted = !self.settle_whole;
        let action = self.actions.last_mut().filter(|action| trusted && action.is_open()).ok_or(Rejected::Stale)?;
        // A send that the lookup could not have seen may yet succeed, so only "done" outlives it.
        let saw_every_send = action.last_send() == last_send && !action.is_in_flight(now);
        if !action.sends.iter().any(|send| send.number == last_send) || (finding != Finding::Done && !saw_every_send) {
            return Err(Rejected::Stale);
        }
        action.lookups += 1;
        if finding != Finding::Nothing {
            action.reply.clone_from(&evidence.reply);
        }
        let (step, unwinds, may_resend) = (action.step, action.unwinds, action.may_resend(now));
        let what = format!("Lookup: {}.", evidence.note);
        if self.history.last().is_none_or(|entry| entry.what != what) || finding != Finding::Nothing {
            self.enter(self.state, what, now);
        }
        let renewals = self
            .actions
            .iter()
            .filter(|other| (other.step, other.unwinds, other.status) == (step, unwinds, Status::NotApplied))
            .count();
        Ok(match finding {
            Finding::Done => self.complete_action(evidence, now),
            Finding::NotApplied if renewals < MAX_RENEWALS => {
                self.set_status(Status::NotApplied);
                self.proceed(now)
            }
            Finding::Failed | Finding::NotApplied => self.fail_action(evidence.failure.unwrap_or_else(refused), now),
            Finding::Nothing if self.state == State::Stuck => Effects::default(),
            Finding::Nothing if may_resend => self.resend(now),
            Finding::Nothing => self.back_off(now),
        })
    }

    pub(super) fn wake_action(&mut self, now: Time) -> Effects {
        let Some(action) = self.actions.last_mut() else { return Effects::default() };
        action.sends.iter_mut().for_each(|send| send.verdict = send.verdict.or(Some(Verdict::Lost)));
        match action.status {
            Status::Sent | Status::Parked => {
                let what = if action.status == Status::Sent {
                    "No reply was recorded by the deadline."
                } else {
                    "The upstream's question was not answered."
                };
                self.enter(self.state, what, now);
                self.doubt(now)
            }
            _ if action.since.is_some_and(|since| since + action.recovery.reconcile_for <= now) => {
                self.stick("Its outcome could not be learned within `reconcile_for`.", now)
            }
            _ => self.recover(now),
        }
    }

    fn await_upstream(&mut self, status: Status, wait: Duration, now: Time) -> Effects {
        self.actions.last_mut().into_iter().for_each(|action| (action.status, action.since) = (status, Some(now)));
        self.enter(
            State::Running,
            if status == Status::Parked {
                "It waits for the user's answer."
            } else {
                "The upstream is still working on it."
            },
            now,
        );
        self.rest_until(now + wait)
    }

    fn doubt(&mut self, now: Time) -> Effects {
        self.actions
            .last_mut()
            .into_iter()
            .for_each(|action| (action.status, action.since) = (Status::Unknown, Some(now)));
        self.enter(State::Unknown, "It may or may not have happened.", now);
        self.recover(now)
    }

    /// Uses only what the step declares.
    fn recover(&mut self, now: Time) -> Effects {
        match self.actions.last() {
            Some(action) if action.recovery.lookup => self.lease(Work::Lookup, now),
            Some(action) if action.may_resend(now) => self.resend(now),
            Some(action) if action.recovery.resend_within.is_some() => {
                self.stick("It can't safely be sent again, and has no lookup.", now)
            }
            // The caller hears "unknown" first; the next wake puts it in the operators' queue.
            Some(action) if action.since == Some(now) => self.rest_until(now + Duration::from_secs(1)),
            _ => self.stick("Its outcome is unknown, and its step declares no way to recover.", now),
        }
    }

    /// It stays unknown meanwhile, so its siblings go on waiting.
    fn resend(&mut self, now: Time) -> Effects {
        self.dispatch(None, State::Unknown, "The same bytes are being sent again under the same key", now)
    }

    fn back_off(&mut self, now: Time) -> Effects {
        let wait = self.actions.last().map(|action| action.back_off(now)).unwrap_or_default();
        self.rest_until(now + wait)
    }

    fn complete_action(&mut self, evidence: Evidence, now: Time) -> Effects {
        self.set_status(Status::Done);
        match evidence.outcome {
            Some(outcome) if self.failure.is_none() => self.succeed(outcome, now),
            _ => self.proceed(now),
        }
    }

    pub(super) fn fail_action(&mut self, failure: Refusal, now: Time) -> Effects {
        self.set_status(Status::Failed);
        if self.failure.is_some() {
            return self.stick("An undo failed.", now);
        }
        self.failure = Some(failure);
        self.proceed(now)
    }

    /// A reply for a write that was already settled. If it contradicts the record, the record gives way.
    fn correct(&mut self, index: usize, verdict: Verdict, evidence: Evidence, what: String, now: Time) -> Effects {
        let is_alone =
            self.actions.iter().enumerate().all(|(at, other)| at == index || other.status == Status::NotApplied)
                && !self.settle_whole;
        let Some(action) = self.actions.get_mut(index) else { return Effects::default() };
        let happened = verdict == Verdict::Done && matches!(action.status, Status::Failed | Status::NotApplied);
        let did_not_happen = action.status == Status::Done && action.by_hand && action.never_ran();
        if !happened && !did_not_happen {
            // Not a move: work that is under way stays good.
            self.history.push(super::Entry { at: now, state: self.state, what });
            return Effects::default();
        }
        let was_renewed = action.status == Status::NotApplied;
        (action.status, action.by_hand) = (if happened { Status::Done } else { Status::Failed }, false);
        action.reply = evidence.reply;
        let alert = format!("A late reply contradicts the record, which said {}. {what}", self.state);
        self.enter(self.state, alert.clone(), now);
        match evidence.outcome {
            Some(outcome) if happened && is_alone && !was_renewed => drop(self.succeed(outcome, now)),
            _ if did_not_happen && is_alone && self.state != State::Undone => {
                (self.outcome, self.failure) = (None, Some(evidence.failure.unwrap_or_else(refused)));
                self.proceed(now);
            }
            _ => {
                self.settle_whole = true;
                self.stick("Its steps must be checked by hand.", now);
            }
        }
        Effects { work: None, alert: Some(alert) }
    }
}
