//! What can happen to an operation, and what its driver must do next.

use protocol::{
    Digest, Time,
    wire::{Reply, Request},
};

use super::{Action, Outcome, State};
use crate::{
    Refusal,
    gates::{Gate, Yes},
};

crate::words! {
    /// What became of one send.
    Verdict {
        Done = "done", Accepted = "accepted", Refused = "refused", NotSent = "not_sent",
        /// An MCP `isError`, which may be the server's own time-out.
        InDoubt = "in_doubt",
        Parked = "parked", Lost = "lost",
    }
}

crate::words! {
    /// What a lookup proved.
    Finding { Done = "done", Failed = "failed", NotApplied = "not_applied", Nothing = "nothing" }
}

#[derive(Debug, Clone, Default)]
pub struct Evidence {
    pub reply: Option<Reply>,
    /// For the timeline. It quotes no reply.
    pub note: String,
    /// What the model is told if this ends the operation as failed.
    pub failure: Option<Refusal>,
    /// What the operation gives back if this was its last step and it is done.
    pub outcome: Option<Outcome>,
}

/// The next write, made ready outside a transaction.
#[derive(Debug, Clone)]
pub struct Prepared {
    pub action: Action,
    /// The replies to the read steps that led up to it.
    pub reads: Vec<(usize, Reply)>,
}

#[derive(Debug, Clone)]
pub enum Event {
    Yes {
        yes: Yes,
        digest: Digest,
    },
    No {
        by: String,
    },
    /// It may no longer run: something frozen changed, or was revoked.
    Expire {
        why: String,
    },
    /// The gates as they are now, and the time up to which yeses no longer count.
    Gate {
        gates: Vec<Gate>,
        stale_until: Option<Time>,
    },
    /// It can't start yet, and should be tried again then.
    Defer {
        until: Time,
    },
    /// `after` is the operation's `moves` when the work began, here and below.
    Send {
        after: u32,
        prepared: Box<Prepared>,
    },
    /// It starts with no write made ready, as a gated read does.
    Run {
        after: u32,
    },
    /// No write is left to send.
    Finish {
        after: u32,
        outcome: Outcome,
    },
    /// The next write can't be made.
    Abort {
        after: u32,
        failure: Refusal,
    },
    Reply {
        send: u32,
        verdict: Verdict,
        evidence: Evidence,
    },
    /// `last_send` is the latest send that had been made when the lookup began.
    Found {
        last_send: u32,
        finding: Finding,
        evidence: Evidence,
    },
    /// The user answered the question that the upstream asked in reply to `send`.
    Continue {
        send: u32,
        request: Request,
    },
    /// Its `due` time has come.
    Wake,
    Resolve {
        succeeded: bool,
        by: String,
        note: String,
    },
    Undone {
        by: String,
    },
    Delivered,
    /// Nothing more can be done for it by machine.
    Abandon {
        why: String,
    },
    /// The store was restored from a backup, and may have forgotten sends.
    Restored,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// Check ownership, policy and limits again, then make the first write ready.
    Start,
    /// Run steps from the cursor, up to the next write or the end.
    Advance,
    /// Make this step's undo ready.
    Unwind {
        step: usize,
    },
    /// The send with this number is on record: let it leave.
    Send {
        number: u32,
    },
    Lookup,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Effects {
    pub work: Option<Work>,
    /// Something that a person must hear about.
    pub alert: Option<String>,
}

impl From<Work> for Effects {
    fn from(work: Work) -> Self {
        Self { work: Some(work), alert: None }
    }
}

/// Why an event changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Rejected {
    #[error("the operation has moved on")]
    Stale,
    #[error("the operation is {0}")]
    State(State),
    #[error("the digest is not this operation's: look at its card again")]
    Digest,
    #[error("this person has already said yes, or is not one whom the operation waits for")]
    NotAsked,
    #[error("a send may still leave until {0}; try again after that")]
    MayStillLeave(Time),
}
