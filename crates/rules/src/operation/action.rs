//! One write under one key, and each time that it was sent.

use std::time::Duration;

use protocol::{
    Time,
    wire::{Reply, Request},
};
use serde::{Deserialize, Serialize};

use super::Verdict;

const MAX_SENDS: usize = 20;

crate::words! {
    Status {
        Sent = "sent",
        /// The upstream took it and will finish later.
        Accepted = "accepted",
        /// The upstream has a question for the user.
        Parked = "parked",
        Unknown = "unknown",
        Done = "done",
        Failed = "failed",
        /// Proven never to have been applied.
        NotApplied = "not_applied",
    }
}

/// What a step declares about learning its outcome.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Recovery {
    pub timeout: Duration,
    pub resend_within: Option<Duration>,
    pub lookup: bool,
    pub reconcile_for: Duration,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Send {
    /// Unique within the operation. Evidence names it.
    pub number: u32,
    pub at: Time,
    /// No byte of it leaves after this.
    pub deadline: Time,
    pub verdict: Option<Verdict>,
    /// Sent in place of the action's request, to answer the upstream's question.
    pub continuation: Option<Request>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Action {
    pub step: usize,
    /// Whether it is that step's undo, run because a later step failed.
    pub unwinds: bool,
    /// Like `shop.createRefund`.
    pub target: String,
    pub key: String,
    pub request: Request,
    pub recovery: Recovery,
    pub undoable: bool,
    pub status: Status,
    pub sends: Vec<Send>,
    /// The upstream's latest word on it.
    pub reply: Option<Reply>,
    /// When it became unknown or was accepted.
    pub since: Option<Time>,
    pub lookups: u32,
    /// An operator settled it, so late evidence may still correct it.
    pub by_hand: bool,
}

impl Action {
    pub fn new(step: usize, target: String, key: String, request: Request, recovery: Recovery) -> Self {
        Self {
            step,
            unwinds: false,
            target,
            key,
            request,
            recovery,
            undoable: false,
            status: Status::Sent,
            sends: Vec::new(),
            reply: None,
            since: None,
            lookups: 0,
            by_hand: false,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.status, Status::Sent | Status::Accepted | Status::Parked | Status::Unknown)
    }

    pub fn last_send(&self) -> u32 {
        self.sends.last().map_or(0, |send| send.number)
    }

    /// A refusal speaks only for the send that it answers, so every send must have had one.
    pub(super) fn never_ran(&self) -> bool {
        self.sends.iter().all(|send| matches!(send.verdict, Some(Verdict::Refused | Verdict::NotSent)))
    }

    /// Until when a send may still leave.
    pub(super) fn leaves_until(&self) -> Time {
        self.sends.iter().map(|send| send.deadline).max().unwrap_or_default()
    }

    pub(super) fn is_in_flight(&self, now: Time) -> bool {
        self.sends.iter().any(|send| send.verdict.is_none() && now <= send.deadline)
    }

    /// Whether a resend, even one that leaves at its deadline and travels slowly, is sure to be dropped as a repeat.
    pub(super) fn may_resend(&self, now: Time) -> bool {
        let (Some(window), Some(first)) = (self.recovery.resend_within, self.sends.first()) else { return false };
        let arrives_by =
            now + self.recovery.timeout + self.recovery.timeout.max(window.min(Duration::from_secs(86_400)) / 20);
        self.status == Status::Unknown && self.sends.len() < MAX_SENDS && arrives_by <= first.at + window
    }

    /// Grows with the time spent in doubt.
    pub(super) fn back_off(&self, now: Time) -> Duration {
        (now.since(self.since.unwrap_or(now)) / 2)
            .clamp(Duration::from_millis(250), (self.recovery.reconcile_for / 30).max(Duration::from_secs(1)))
    }
}
