//! An operation: one write, or one gated call, from its proposal to its end. [`Operation::apply`] is the whole state
//! machine: `(operation, event, now)` gives the changed operation and the work to do next.

mod action;
mod event;
mod intent;
mod machine;
mod recovery;

use std::time::Duration;

pub use action::{Action, Recovery, Send, Status};
pub use event::{Effects, Event, Evidence, Finding, Prepared, Rejected, Verdict, Work};
pub use intent::{Match, find_match};
use protocol::{Digest, Time, json::Exact, wire::Reply};
use serde::{Deserialize, Serialize};

use crate::{
    Caller, Refusal,
    catalog::{Effect, Held},
    gates::{Gate, Need, Yes},
    limits::Demand,
};

crate::words! {
    State {
        Pending = "pending", Approved = "approved", Running = "running", Unknown = "unknown", Stuck = "stuck",
        Succeeded = "succeeded", Failed = "failed", Declined = "declined", Expired = "expired", Undone = "undone",
    }
}

impl State {
    pub const OPEN: [Self; 5] = [Self::Pending, Self::Approved, Self::Running, Self::Unknown, Self::Stuck];

    pub fn is_open(self) -> bool {
        Self::OPEN.contains(&self)
    }

    /// Nothing has been sent, and something still may be.
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Pending | Self::Approved)
    }

    pub fn is_in_doubt(self) -> bool {
        matches!(self, Self::Unknown | Self::Stuck)
    }
}

/// What was proposed. It never changes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Proposed {
    pub request: String,
    pub caller: Caller,
    /// Whose marks it sees and sets.
    pub conversation: String,
    pub tool: String,
    pub tool_id: String,
    pub version: Digest,
    pub snapshot: Digest,
    pub effect: Effect,
    pub upstreams: Vec<String>,
    pub arguments: Exact,
    /// The fields of its resources that its steps read, by path.
    pub fields: Vec<(String, Exact)>,
    pub summary: String,
    /// Whether each of its writes has an `undo`.
    pub undoable: bool,
    /// Whether its result, or an error that it quotes, taints the caller.
    pub taints: bool,
    pub confidential: bool,
    /// What a yes names: the caller, the tool version, the arguments and the resource fields that its steps read.
    pub digest: Digest,
    pub intent: String,
    /// How long a success answers for its intent; `None` under `repeat: allow`.
    pub repeat: Option<Duration>,
    /// Its siblings are the operations that share one of these.
    pub subjects: Vec<String>,
    /// The bucket of this user's writes with this tool.
    pub actor: String,
    /// The buckets of all writes to its resources.
    pub touches: Vec<String>,
    /// The operation that this one undoes.
    pub undoes: Option<String>,
    /// The buckets of that operation's limits, whose share goes back when this one succeeds.
    #[serde(default)]
    pub frees: Vec<String>,
}

/// What a succeeded operation gives back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Result(crate::screening::Checked),
    Withheld(Refusal),
}

/// A line of the timeline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Time,
    pub state: State,
    pub what: String,
}

/// It is stored by position, with every type in it: a new field goes last, with a default, and none is ever skipped.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Operation {
    pub id: String,
    pub state: State,
    pub proposed: Proposed,
    /// As fetched for the proposal, and again just before it ran.
    pub resources: Vec<Held>,
    pub demands: Vec<Demand>,
    pub gates: Vec<Gate>,
    pub yeses: Vec<Yes>,
    pub created: Time,
    /// How long people have to answer, unless a gate says otherwise.
    pub patience: Duration,
    pub expires: Time,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    /// When a worker should next wake it. While work is under way, this is that work's lease.
    pub due: Option<Time>,
    /// Counts its changes. Work that was prepared before the latest one is stale.
    pub moves: u32,
    /// Each write under each key, in order.
    pub actions: Vec<Action>,
    /// The replies to its read steps, by step.
    pub reads: Vec<(usize, Reply)>,
    /// For an undo: the steps that it takes back, latest first, each with the reply that it had.
    pub taking_back: Vec<(usize, Option<Reply>)>,
    pub outcome: Option<Outcome>,
    /// Why it failed, or is being unwound.
    pub failure: Option<Refusal>,
    /// It failed, but the upstream may have acted.
    pub failed_in_doubt: bool,
    /// Whether its result was handed to a live caller.
    pub delivered: bool,
    /// The record can't be trusted step by step, so resolving settles all of it.
    pub settle_whole: bool,
    pub history: Vec<Entry>,
}

impl Operation {
    pub fn new(id: String, proposed: Proposed, resources: Vec<Held>, patience: Duration, now: Time) -> Self {
        Self {
            id,
            state: State::Approved,
            proposed,
            resources,
            demands: Vec::new(),
            gates: Vec::new(),
            yeses: Vec::new(),
            created: now,
            patience,
            expires: now + patience,
            started: None,
            ended: None,
            due: Some(now),
            moves: 0,
            actions: Vec::new(),
            reads: Vec::new(),
            taking_back: Vec::new(),
            outcome: None,
            failure: None,
            failed_in_doubt: false,
            delivered: false,
            settle_whole: false,
            history: Vec::new(),
        }
    }

    pub fn open_gates(&self) -> impl Iterator<Item = &Gate> {
        self.gates.iter().filter(|gate| gate.missing(&self.yeses) > 0)
    }

    pub fn needs_confirming(&self) -> bool {
        self.state == State::Pending && self.open_gates().any(|gate| gate.need == Need::Confirm)
    }

    /// Whether `person` could say yes now.
    pub fn waits_for(&self, person: &Caller) -> bool {
        let has_answered = self.yeses.iter().any(|yes| yes.by == person.user);
        self.state == State::Pending
            && !has_answered
            && self.open_gates().any(|gate| gate.asks(person, &self.proposed.caller))
    }

    /// Whether it is the caller's, or one that `person` is or was asked about.
    pub fn concerns(&self, person: &Caller) -> bool {
        person.is(&self.proposed.caller) || self.gates.iter().any(|gate| gate.asks(person, &self.proposed.caller))
    }

    /// Whether it may have had its effect, and so keeps its share of limits.
    pub fn holds_share(&self) -> bool {
        matches!(self.state, State::Running | State::Unknown | State::Stuck | State::Succeeded) || self.failed_in_doubt
    }

    /// Whether a later call with the same intent must take it into account.
    pub fn claims_intent(&self) -> bool {
        let unclaimed_read = self.proposed.effect == Effect::Read && self.state == State::Succeeded && !self.delivered;
        self.state.is_open() || unclaimed_read || (self.holds_share() && self.proposed.repeat.is_some())
    }

    /// Whether an operator's word stands in for its result.
    pub fn was_resolved(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Withheld(_)))
            && (self.settle_whole || self.actions.iter().any(|action| action.by_hand))
    }

    /// The write that has not been settled yet.
    pub fn open_action(&self) -> Option<&Action> {
        self.actions.last().filter(|action| action.is_open())
    }

    /// The writes that are done and have not been unwound, oldest first.
    pub fn done_actions(&self) -> impl DoubleEndedIterator<Item = &Action> {
        let is_unwound =
            |step| self.actions.iter().any(|other| other.unwinds && other.step == step && other.status == Status::Done);
        self.actions
            .iter()
            .filter(move |action| !action.unwinds && action.status == Status::Done && !is_unwound(action.step))
    }

    /// The first step that has not been done.
    pub fn cursor(&self) -> usize {
        self.actions.last().map_or(0, |action| action.step + usize::from(action.status == Status::Done))
    }

    /// The key of the next write. It has the form of a UUID, which every idempotency field takes.
    pub fn next_key(&self) -> String {
        let digits = Digest::of_bytes(format!("{}/{}", self.id, self.actions.len()).as_bytes()).hex();
        let part = |from: usize, length: usize| digits.get(from..from + length).unwrap_or_default();
        format!("{}-{}-4{}-8{}-{}", part(0, 8), part(8, 4), part(12, 3), part(15, 3), part(18, 12))
    }

    /// The action and the send that have this number.
    pub fn send(&self, number: u32) -> Option<(&Action, &Send)> {
        self.actions.iter().find_map(|action| Some((action, action.sends.iter().find(|send| send.number == number)?)))
    }
}
