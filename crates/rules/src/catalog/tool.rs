//! A tool, and the check of its arguments.

use std::{sync::Arc, time::Duration};

use globset::GlobSet;
use protocol::{
    Digest,
    json::{Document, Map, Node, Value},
    mcp::header::Mirror,
};

use super::{Effect, Invocation, Label, Level, Rate, ResourceUse, Step, Target};
use crate::{
    Caller, Code, Refusal,
    expr::{Expression, Scope, Template},
    limits::Limit,
    policy::Slice,
    schema::Schema,
    screening::{Redaction, Returns},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repeat {
    /// A like call within this time of a success is a duplicate.
    Within(Duration),
    Allow,
}

/// How a call's arguments are checked and trimmed.
#[derive(Debug)]
pub struct Arguments {
    pub schema: Schema,
    pub defaults: Map<String, Value>,
    /// The names that are kept; `None` keeps all.
    pub send: Option<Vec<String>>,
    /// Where the gateway puts its own key. A value that the model puts there would make each retry a new intent.
    pub minted: Vec<String>,
    pub mirrors: Vec<Mirror>,
}

#[derive(Debug)]
pub struct Tool {
    pub name: String,
    /// Keeps intents and limits across a rename.
    pub id: String,
    pub version: Digest,
    pub effect: Effect,
    pub label: Label,
    pub risk: Level,
    pub description: String,
    /// Its entry in a list, as JSON text.
    pub published: String,
    /// Who sees it; everyone if empty.
    pub roles: Vec<String>,
    pub rate: Option<Rate>,
    pub arguments: Arguments,
    pub resources: Vec<ResourceUse>,
    pub policy: Slice,
    pub confirm: bool,
    pub runs_when_tainted: bool,
    /// The arguments in which the model's own words can reach a third party.
    pub outbound: Vec<String>,
    pub summary: Option<Expression>,
    pub intent: Option<Vec<String>>,
    pub repeat: Repeat,
    pub limits: Vec<Limit>,
    pub steps: Vec<Step>,
    /// Whether the last reply is passed on as it came, rather than as its value.
    pub passes_through: bool,
    pub result: Option<Template>,
    pub output: Option<Schema>,
    /// Whether its output has no room for prose.
    pub closed: bool,
    /// Whether text that it quotes comes from an untrusted source.
    pub untrusted: bool,
    pub returns: Option<Returns>,
    pub redaction: Redaction,
    /// The links that a result may hold besides `http` and `https`; `None` for an internal upstream.
    pub links: Option<Arc<GlobSet>>,
    pub mints: Vec<(String, Expression)>,
    /// Every target that a call can reach, ownership fetches included.
    pub targets: Vec<Arc<Target>>,
    pub upstreams: Vec<String>,
}

impl Arguments {
    /// The arguments as policy, digests and the upstream will see them.
    pub fn check(&self, given: Node<'_>) -> Result<Value, Refusal> {
        let mut value = given.to_value();
        let mut valid = self.schema.accepts(given);
        let mut changed = !valid && self.schema.coerce(&mut value);
        if let Some((name, above)) = self.minted.split_last() {
            let holder =
                above.iter().try_fold(&mut value, |value, name| value.get_mut(name)).and_then(Value::as_object_mut);
            changed |= holder.and_then(|holder| holder.shift_remove(name)).is_some();
        }
        let Value::Object(members) = &mut value else {
            return Err(Refusal::plain(Code::InvalidArguments, "The arguments must be an object."));
        };
        for (name, default) in &self.defaults {
            members.entry(name).or_insert_with(|| default.clone());
        }
        if let Some(send) = &self.send {
            let before = members.len();
            members.retain(|name, _| send.contains(name));
            // A name that the schema itself forbids is still reported, so the model learns the right one.
            changed |= valid && members.len() < before;
        }
        let rewritten = changed.then(|| Document::own(value.to_string()).unwrap_or_default());
        let checked = rewritten.as_ref().map_or(given, Document::root);
        valid = if changed { self.schema.accepts(checked) } else { valid };
        if valid {
            return Ok(value);
        }
        let reason = format!("the arguments fail the schema at {}", self.schema.failed_keywords(checked));
        Err(Refusal::new(Code::InvalidArguments, self.schema.explain(checked).join("\n"), reason))
    }
}

impl Tool {
    pub fn is_visible_to(&self, roles: &[String]) -> bool {
        self.roles.is_empty() || self.roles.iter().any(|role| roles.contains(role))
    }

    pub fn writes(&self) -> bool {
        self.effect != Effect::Read
    }

    /// Whether a call can become an operation. A read can leak only where some tool is confidential.
    pub fn may_open_operations(&self, has_confidential: bool) -> bool {
        self.writes()
            || self.confirm
            || self.policy.has_gates()
            || !self.limits.is_empty()
            || (has_confidential && self.may_leak())
    }

    /// Whether a read could carry the model's own values to a third party.
    pub fn may_leak(&self) -> bool {
        !self.outbound.is_empty() && !self.runs_when_tainted
    }

    /// Whether its decision depends on the caller's marks.
    pub fn needs_marks(&self) -> bool {
        self.writes() || self.may_leak() || self.policy.reads_taint()
    }

    /// Whether its result taints the caller.
    pub fn taints(&self) -> bool {
        self.untrusted && !self.closed
    }

    pub fn scope(caller: &Caller, arguments: Arc<Value>) -> Scope {
        let mut scope = Scope::default();
        scope.set("args", arguments);
        scope.set("caller", caller.value());
        scope
    }

    /// The fields of resources that decide what its writes send. A yes is bound to their values.
    pub fn frozen_paths(&self) -> Vec<&Vec<String>> {
        let conditions = self.steps.iter().flat_map(|step| step.when.iter().flat_map(Expression::paths));
        let sent = self.steps.iter().map(|step| &step.call).flat_map(Invocation::paths);
        let of_resource =
            |path: &&Vec<String>| self.resources.iter().any(|used| Some(&used.resource.kind) == path.first());
        sent.chain(conditions).filter(of_resource).collect()
    }
}
