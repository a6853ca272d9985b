//! What one node remembers of each user: rate limits, the loop breaker, and tokens that wait to be exchanged.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use protocol::Time;
use rules::{
    Caller, Code, Refusal,
    catalog::{Rate, Tool},
};

const LIKE_ERRORS: usize = 5;
const STOPPED_FOR: Duration = Duration::from_secs(60);

/// The errors in a row from one tool that have the same code.
struct Streak {
    code: Code,
    /// The digests of the latest arguments.
    arguments: Vec<String>,
    last: Time,
}

#[derive(Default)]
pub(crate) struct User {
    /// When the user's calls so far will have been paid for at the allowed rate, in nanoseconds.
    paid_until: AtomicI64,
    tools: Mutex<HashMap<String, i64>>,
    streaks: Mutex<HashMap<String, Streak>>,
    /// Spares calls the lock while there is no streak.
    has_streaks: AtomicBool,
    /// By agent. Kept only where an upstream takes exchanged tokens, and never stored.
    tokens: Mutex<HashMap<String, (String, Time)>>,
    /// Tries at others' records, by conversation, with the time of the latest.
    mismatches: Mutex<HashMap<String, (u32, Time)>>,
}

#[derive(Default)]
pub(crate) struct Users(Mutex<HashMap<(String, String), Arc<User>>>);

fn nanos(time: Time) -> i64 {
    time.0.saturating_mul(1_000_000)
}

/// The generic cell rate algorithm: a whole period's calls may come at once.
fn pay(paid_until: i64, rate: Rate, now: Time) -> Option<i64> {
    let period = i64::try_from(rate.period.as_nanos()).unwrap_or(i64::MAX / 4);
    Some(paid_until.max(nanos(now)).saturating_add(period / i64::from(rate.calls)))
        .filter(|until| until - nanos(now) <= period)
}

fn too_fast(rate: Rate) -> Refusal {
    Refusal::plain(
        Code::RateLimited,
        format!("Too many calls: the limit is {} in {}.", rate.calls, protocol::time::show_duration(rate.period)),
    )
}

impl Users {
    pub(crate) fn of(&self, caller: &Caller) -> Arc<User> {
        self.0.lock().entry((caller.tenant.clone(), caller.user.clone())).or_default().clone()
    }

    /// After a reload, a call that kept failing may work.
    pub(crate) fn forget_loops(&self) {
        self.0
            .lock()
            .values()
            .filter(|user| user.has_streaks.swap(false, Relaxed))
            .for_each(|user| user.streaks.lock().clear());
    }

    pub(crate) fn trim(&self, now: Time) {
        self.0.lock().retain(|_, user| {
            user.tools.lock().retain(|_, paid_until| *paid_until > nanos(now));
            user.streaks.lock().retain(|_, streak| now < streak.last + STOPPED_FOR);
            user.tokens.lock().retain(|_, (_, expires)| now < *expires);
            user.mismatches.lock().retain(|_, (_, last)| now < *last + Duration::from_secs(3600));
            let is_blank = user.tools.lock().is_empty()
                && user.streaks.lock().is_empty()
                && user.tokens.lock().is_empty()
                && user.mismatches.lock().is_empty();
            Arc::strong_count(user) > 1 || user.paid_until.load(Relaxed) > nanos(now) || !is_blank
        });
    }
}

impl User {
    pub(crate) fn take_turn(&self, rate: Option<Rate>, now: Time) -> Result<(), Refusal> {
        rate.map_or(Ok(()), |rate| {
            self.paid_until
                .fetch_update(Relaxed, Relaxed, |paid| pay(paid, rate, now))
                .map(drop)
                .map_err(|_| too_fast(rate))
        })
    }

    pub(super) fn take_tool_turn(&self, tool: &Tool, now: Time) -> Result<(), Refusal> {
        let Some(rate) = tool.rate else { return Ok(()) };
        let mut tools = self.tools.lock();
        let paid_until = tools.entry(tool.id.clone()).or_default();
        pay(*paid_until, rate, now).map(|until| *paid_until = until).ok_or_else(|| too_fast(rate))
    }

    pub(super) fn stop_loop(&self, tool: &Tool, arguments: &str, now: Time) -> Result<(), Refusal> {
        let is_stopped = |streak: &Streak| {
            let is_probing = matches!(streak.code, Code::NotFound | Code::Denied);
            streak.arguments.len() >= LIKE_ERRORS
                && now < streak.last + STOPPED_FOR
                && (is_probing || streak.arguments.iter().any(|failed| failed == arguments))
        };
        match self
            .has_streaks
            .load(Relaxed)
            .then(|| self.streaks.lock().get(&tool.id).filter(|streak| is_stopped(streak)).map(|streak| streak.code))
            .flatten()
        {
            Some(code) => Err(Refusal::plain(
                Code::LoopStopped,
                format!("This tool has answered {code} {LIKE_ERRORS} times in a row, so the call was not made."),
            )),
            None => Ok(()),
        }
    }

    /// Answers about an operation, and those that only say "later", are no errors of the caller's.
    pub(super) fn note_outcome(&self, tool: &Tool, arguments: &str, code: Option<Code>, now: Time) {
        match code {
            None if self.has_streaks.load(Relaxed) => drop(self.streaks.lock().remove(&tool.id)),
            Some(
                code @ (Code::InvalidArguments
                | Code::NotFound
                | Code::Denied
                | Code::Declined
                | Code::LimitExceeded
                | Code::UpstreamError
                | Code::ResultWithheld),
            ) => {
                let (mut streaks, fresh) = (self.streaks.lock(), || Streak { code, arguments: Vec::new(), last: now });
                let streak = streaks.entry(tool.id.clone()).or_insert_with(fresh);
                let both_probe = [streak.code, code].iter().all(|code| matches!(code, Code::NotFound | Code::Denied));
                if (streak.code != code && !both_probe) || streak.last + STOPPED_FOR <= now {
                    *streak = fresh();
                }
                streak.arguments.drain(..streak.arguments.len().saturating_sub(4 * LIKE_ERRORS));
                streak.arguments.push(arguments.to_owned());
                streak.last = now;
                self.has_streaks.store(true, Relaxed);
            }
            _ => {}
        }
    }

    pub(crate) fn hold_token(&self, agent: &str, token: &str, expires: Time) {
        let mut tokens = self.tokens.lock();
        if tokens.get(agent).is_none_or(|(_, held)| *held <= expires) {
            tokens.insert(agent.to_owned(), (token.to_owned(), expires));
        }
    }

    pub(crate) fn held_token(&self, agent: &str) -> Option<(String, Time)> {
        self.tokens.lock().get(agent).filter(|(_, expires)| store::id::now() < *expires).cloned()
    }

    /// Returns how many there have been in this conversation.
    pub(super) fn note_mismatch(&self, conversation: &str, now: Time) -> u32 {
        let mut mismatches = self.mismatches.lock();
        let (count, last) = mismatches.entry(conversation.to_owned()).or_default();
        (*count, *last) = (*count + 1, now);
        *count
    }
}
