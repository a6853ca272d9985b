//! The settings of tools, their steps and the resources that they name.

use indexmap::IndexMap;
use protocol::json::{Map, Value};
use rules::catalog::{Effect, Label, Level};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Forever, RateLimit, Span, SpanOr};

rules::words! {
    #[derive(JsonSchema)]
    WhenTainted { Confirm = "confirm", Run = "run" }
}

rules::words! {
    #[derive(JsonSchema)]
    Allow { Allow = "allow" }
}

/// A tool's settings, under `expose` or `tools`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["effect"]))]
pub struct Tool {
    /// What it does to the world. Required.
    pub effect: Option<Effect>,
    /// Keeps intents and limits across a rename. Default: its name.
    pub id: Option<String>,
    /// For the model.
    pub description: Option<String>,
    /// An expression for the card's heading.
    pub summary: Option<Value>,
    /// Who sees it. Default: everyone.
    pub roles: Option<Vec<String>>,
    /// How sensitive its data is. Default: `internal`.
    pub label: Label,
    /// Always asks the user first.
    pub confirm: bool,
    /// Its text taints the caller.
    pub untrusted: Option<bool>,
    /// `run` lets a harmless tool run for a tainted caller. Default: `confirm`.
    pub when_tainted: Option<WhenTainted>,
    /// For each kind of resource, an expression for its id or a list of ids.
    pub resources: IndexMap<String, Value>,
    /// For each kind of handle, an expression for the id or ids that the result mints.
    pub mints: IndexMap<String, Value>,
    /// Checks each record in the result.
    pub returns: Option<Returns>,
    /// JSON paths, and the kinds `email`, `phone`, `card`, `iban` and `ssn`, to take out of results.
    pub redact: Vec<String>,
    /// The arguments that make two calls the same operation. Default: all.
    pub intent: Option<Vec<String>>,
    /// How long a like call is a duplicate, or `allow`. Default: `24h`.
    pub repeat: Option<SpanOr<Allow>>,
    /// Business limits, shared by every node.
    pub limits: Vec<Limit>,
    /// Calls of this tool for each user on each node.
    pub rate_limit: Option<RateLimit>,
    /// What a wrong call would cost. `check` fails an effect too mild for it.
    pub risk: Option<Risk>,
    /// Lints to waive, each with a reason.
    pub waive: IndexMap<String, String>,
    /// Exposed tools: the name to publish.
    pub name: Option<String>,
    /// Exposed tools: the arguments to send. Default, for a third party: those in the reviewed schema.
    pub send: Option<Vec<String>>,
    /// Exposed tools: as on a step.
    pub timeout: Option<Span>,
    /// Exposed tools: as on a step.
    pub refused: Option<Value>,
    /// Exposed tools: as on a step.
    pub accepted: Option<Value>,
    /// Exposed tools: as on a step.
    pub recover: Option<Recover>,
    /// Exposed tools: as on a step.
    pub undo: Option<Box<Step>>,
    /// Task tools: a JSON Schema for each argument. Each is required unless it has a `default` or is `optional`.
    pub input: Option<Map<String, Value>>,
    /// Task tools: a JSON Schema for each member of the result.
    pub output: Option<Map<String, Value>>,
    /// Task tools: names in `input` or `output` that may be absent.
    pub optional: Vec<String>,
    /// Task tools: patterned strings in `output` that hold ids, not prose.
    pub opaque: Vec<String>,
    /// Task tools: the calls to make, in order.
    pub steps: Vec<Step>,
    /// Task tools: what to give back. Default: the last step's value.
    pub result: Option<Value>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// `UPSTREAM.NAME`.
    pub call: String,
    /// What to send. Every string is an expression.
    #[serde(default)]
    pub with: Map<String, Value>,
    /// The name under which later expressions read its value.
    pub id: Option<String>,
    /// It runs only if this holds.
    pub when: Option<Value>,
    /// Default: the upstream's.
    pub timeout: Option<Span>,
    /// A condition under which the reply means that nothing happened, whatever its status.
    pub refused: Option<Value>,
    /// A condition under which the reply means that the upstream will finish later. It needs a `lookup`.
    pub accepted: Option<Value>,
    /// How to learn an unknown outcome.
    pub recover: Option<Recover>,
    /// The step that takes this one back.
    pub undo: Option<Box<Step>>,
    /// Default: a write, unless it is a GET or HEAD or its tool is a `read`.
    pub effect: Option<Effect>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recover {
    /// Says that the upstream drops repeats of a key.
    pub resend: Option<Resend>,
    /// Asks the upstream what happened.
    pub lookup: Option<Lookup>,
    /// Default: the config's.
    pub reconcile_for: Option<Span>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resend {
    /// Where the key goes: `header.NAME`, `body.PATH` or `arg.NAME`.
    pub key: String,
    /// How long the upstream remembers a key; `forever` only where a unique constraint shares the write's transaction.
    pub within: SpanOr<Forever>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    /// `UPSTREAM.NAME` of a read.
    pub call: String,
    /// What to send. `sent` is the step's own reply, if it had one.
    #[serde(default)]
    pub with: Map<String, Value>,
    /// A condition that proves that it happened.
    pub done: Value,
    /// A condition that proves that it failed.
    pub failed: Option<Value>,
    /// A condition that proves that it did not and never will happen under this key. "Not found" is no such proof.
    pub not_applied: Option<Value>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Returns {
    /// The list of records, or the one record.
    pub each: Value,
    /// The tenant of `item`.
    pub tenant: Option<Value>,
    /// The owner of `item`.
    pub owner: Option<Value>,
    /// The label of `item`, which may not be above the tool's.
    pub label: Option<Value>,
    /// The most records.
    pub max: Option<usize>,
    /// A condition under which the reply means that there is no record. A stranger's record then answers the same.
    pub missing: Option<Value>,
    /// Roles that may see every record of their own tenant.
    #[serde(default)]
    pub roles: Vec<String>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    /// `user`, `tenant`, or one of the tool's resources.
    pub per: String,
    /// The most, as a number or an expression.
    pub max: Value,
    /// What to add up. Default: calls are counted.
    pub sum: Option<Value>,
    /// A rolling window. Default: for ever.
    pub window: Option<Span>,
    /// What has been spent outside the gateway.
    pub used: Option<Value>,
    /// Asks for approval instead of refusing.
    pub over: Option<Over>,
    /// Tools whose limits have the same name share them.
    pub name: Option<String>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Over {
    /// The role that may approve.
    pub approve: String,
}

/// Each factor is `low` unless it is given.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Risk {
    /// How hard it is to take back.
    pub irreversibility: Level,
    /// How many people or systems it touches.
    pub reach: Level,
    /// How sensitive its data is.
    pub sensitivity: Level,
    /// What doing it twice costs.
    pub repeat_cost: Level,
    /// How long a wrong call could go unnoticed.
    pub stealth: Level,
}

impl Risk {
    fn factors(self) -> [Level; 5] {
        [self.irreversibility, self.reach, self.sensitivity, self.repeat_cost, self.stealth]
    }

    pub fn level(self) -> Level {
        self.factors().into_iter().max().unwrap_or_default()
    }

    /// Sensitive data can be merely read; the other factors imply a change.
    pub fn mildest_effect(self) -> Effect {
        let of_change = Self { sensitivity: Level::Low, ..self }.level();
        match of_change {
            Level::High => Effect::Critical,
            Level::Medium if self.sensitivity == Level::High => Effect::Critical,
            Level::Medium => Effect::Write,
            Level::Low => Effect::Read,
        }
    }
}

/// A kind of record. It has an `owner`, or is a `handle`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resource {
    /// An expression for its owner, from `result` or `id`.
    pub owner: Option<Value>,
    /// An expression for its tenant. Required unless there is only one.
    pub tenant: Option<Value>,
    /// How to get it, unless the id itself tells the owner.
    pub fetch: Option<Call>,
    /// Roles that may reach every record of their own tenant.
    pub roles: Vec<String>,
    /// The fields that policy sees, each with its type: `string`, `boolean`, `integer`, `number`, or one of those with `[]`.
    pub facts: IndexMap<String, String>,
    /// It belongs to whoever a tool's `mints` gave it to.
    pub handle: bool,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Call {
    /// `UPSTREAM.NAME` of a read.
    pub call: String,
    /// What to send. `id` is the record's id.
    #[serde(default)]
    pub with: Map<String, Value>,
    /// A condition under which the reply means that there is no such record. Default: a 404.
    pub missing: Option<Value>,
}
