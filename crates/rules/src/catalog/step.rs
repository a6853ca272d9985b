//! One call to an upstream: how its request is made and how its reply is judged.

use std::{sync::Arc, time::Duration};

use protocol::{
    Digest,
    json::{At, Map, Object, Value},
    mcp::{
        code,
        header::{self, Mirror},
    },
    wire::{Reply, Request},
};

use super::{Effect, Kind, rest::Endpoint};
use crate::{
    Code, Refusal,
    expr::{Expression, Scope, Template},
    operation::{Finding, Recovery, Verdict},
};

/// Something at an upstream that can be called.
#[derive(Debug)]
pub struct Target {
    pub upstream: String,
    pub name: String,
    /// The upstream's fingerprint when this was compiled. A request goes to that upstream or to none.
    pub origin: Digest,
    pub third_party: bool,
    pub via: Via,
}

#[derive(Debug)]
pub enum Via {
    Rest(Endpoint),
    Mcp { method: &'static str, pin: Option<Pin>, mirrors: Vec<Mirror> },
}

/// The accepted definition that a target stands on.
#[derive(Debug, Clone)]
pub struct Pin {
    pub kind: Kind,
    /// `None` until a person has accepted one.
    pub accepted: Option<Digest>,
    /// `on_change: keep`.
    pub keep: bool,
}

impl Pin {
    /// Whether the target may be called while the upstream shows `seen`.
    pub fn allows(&self, seen: Option<Digest>) -> bool {
        self.accepted.is_some() && (seen == self.accepted || (self.keep && seen.is_some()))
    }
}

impl Target {
    pub fn label(&self) -> String {
        format!("{}.{}", self.upstream, self.name)
    }

    pub fn pin(&self) -> Option<&Pin> {
        match &self.via {
            Via::Mcp { pin, .. } => pin.as_ref(),
            Via::Rest(_) => None,
        }
    }

    fn request(&self, arguments: &Value) -> Result<Request, Refusal> {
        let (method, mirrors) = match &self.via {
            Via::Rest(endpoint) => return endpoint.request(arguments),
            Via::Mcp { method, mirrors, .. } => (*method, mirrors),
        };
        let (target, body) = match header::named_by(method) {
            Some("name") => {
                (self.name.clone(), Object::default().text("name", &self.name).value("arguments", arguments).end())
            }
            _ => (arguments.text("uri").unwrap_or_default().to_owned(), arguments.to_string()),
        };
        let headers =
            mirrors.iter().filter_map(|mirror| Some((mirror.header.clone(), mirror.value(arguments)?))).collect();
        Ok(Request { method: method.to_owned(), target, headers, body })
    }
}

#[derive(Debug)]
pub enum With {
    /// The tool's own arguments.
    Arguments,
    Template(Template),
}

/// A target, with what to send it.
#[derive(Debug)]
pub struct Invocation {
    pub target: Arc<Target>,
    pub with: With,
    pub timeout: Duration,
}

impl Invocation {
    fn arguments(&self, scope: &Scope) -> Result<Value, Refusal> {
        let filled = match &self.with {
            With::Arguments => scope.get("args").cloned(),
            With::Template(template) => template.fill(scope)?,
        };
        Ok(filled.unwrap_or_else(|| Value::Object(Map::new())))
    }

    pub fn request(&self, scope: &Scope) -> Result<Request, Refusal> {
        match (&self.with, scope.get("args")) {
            (With::Arguments, Some(arguments)) => self.target.request(arguments),
            _ => self.target.request(&self.arguments(scope)?),
        }
    }

    pub fn paths(&self) -> Vec<&Vec<String>> {
        match &self.with {
            With::Arguments => Vec::new(),
            With::Template(template) => template.paths(),
        }
    }
}

/// Where an upstream expects the key by which it drops repeats.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KeyPlace {
    Header(String),
    /// A path into the arguments.
    Argument(Vec<String>),
}

#[derive(Debug)]
pub struct Resend {
    pub key: KeyPlace,
    /// `None` is for ever.
    pub within: Option<Duration>,
}

#[derive(Debug)]
pub struct Lookup {
    pub call: Invocation,
    pub done: Expression,
    pub failed: Option<Expression>,
    pub not_applied: Option<Expression>,
}

#[derive(Debug)]
pub struct Step {
    pub id: Option<String>,
    pub call: Invocation,
    pub writes: bool,
    pub when: Option<Expression>,
    pub refused: Option<Expression>,
    pub accepted: Option<Expression>,
    pub resend: Option<Resend>,
    pub lookup: Option<Lookup>,
    pub reconcile_for: Duration,
    pub undo: Option<Box<Step>>,
}

impl Scope {
    /// This scope with a reply to judge: `result`, `status` and `error`.
    #[must_use]
    pub fn judging(&self, reply: &Reply) -> Self {
        let mut scope = self.with("result", reply.value());
        scope.set("status", Value::from(reply.status()));
        scope.set("error", Value::from(reply.error_text()));
        scope
    }
}

impl Step {
    /// The request of a write under `key`, which `scope` also holds as `step.key`.
    pub fn request(&self, scope: &Scope, key: &str) -> Result<Request, Refusal> {
        match self.resend.as_ref().map(|resend| &resend.key) {
            None => self.call.request(scope),
            Some(KeyPlace::Header(name)) => {
                let mut request = self.call.request(scope)?;
                request.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
                request.headers.push((name.clone(), key.to_owned()));
                Ok(request)
            }
            Some(KeyPlace::Argument(path)) => {
                let mut arguments = self.call.arguments(scope)?;
                let place = path.iter().try_fold(&mut arguments, |value, name| {
                    Some(value.as_object_mut()?.entry(name).or_insert_with(|| Value::Object(Map::new())))
                });
                let misplaced = || {
                    Refusal::plain(
                        Code::InvalidArguments,
                        format!("What holds `{}` must be an object.", path.join(".")),
                    )
                };
                *place.ok_or_else(misplaced)? = Value::from(key);
                self.call.target.request(&arguments)
            }
        }
    }

    pub fn recovery(&self) -> Recovery {
        Recovery {
            timeout: self.call.timeout,
            resend_within: self.resend.as_ref().map(|resend| resend.within.unwrap_or(Duration::MAX)),
            lookup: self.lookup.is_some(),
            reconcile_for: self.reconcile_for,
        }
    }

    /// What a reply says about the send that it answers.
    pub fn judge(&self, reply: &Reply, scope: &Scope, effect: Effect) -> Verdict {
        if self.refused.is_some() || self.accepted.is_some() {
            if matches!(reply, Reply::Unreadable { .. }) && reply.is_success() {
                return Verdict::Lost;
            }
            let scope = scope.judging(reply);
            // A success that is only text, such as a maintenance page, says nothing that the conditions can read.
            let is_text = scope.get("result").is_some_and(Value::is_string) && reply.is_success();
            if is_text && self.refused.iter().chain(&self.accepted).any(|condition| condition.test(&scope).is_err()) {
                return Verdict::Lost;
            }
            if self.refused.as_ref().is_some_and(|refused| refused.holds(&scope)) {
                return Verdict::Refused;
            }
            if self.accepted.as_ref().is_some_and(|accepted| accepted.holds(&scope)) {
                return Verdict::Accepted;
            }
        }
        let never_ran = [
            code::PARSE,
            code::INVALID_REQUEST,
            code::METHOD_NOT_FOUND,
            code::INVALID_PARAMS,
            code::HEADER_MISMATCH,
            code::MISSING_CAPABILITY,
            code::UNSUPPORTED_VERSION,
        ];
        match reply.status() {
            202 if self.lookup.is_some() => Verdict::Accepted,
            _ if reply.is_success() => Verdict::Done,
            _ if reply.needs_input() => Verdict::Parked,
            _ if reply.is_tool_error() && effect != Effect::Critical => Verdict::InDoubt,
            _ if reply.error_code().is_some_and(|code| never_ran.contains(&code)) => Verdict::Refused,
            400..=407 | 409..=499 => Verdict::Refused,
            _ => Verdict::Lost,
        }
    }

    /// Every call that this step may make, its undo's included.
    pub fn invocations(&self) -> Vec<&Invocation> {
        let own = [Some(&self.call), self.lookup.as_ref().map(|lookup| &lookup.call)].into_iter().flatten();
        own.chain(self.undo.iter().flat_map(|undo| undo.invocations())).collect()
    }
}

impl Lookup {
    /// Only one condition holding is proof. None, or two that contradict each other, prove nothing.
    pub fn judge(&self, reply: &Reply, scope: &Scope) -> Finding {
        let scope = scope.judging(reply);
        let holds = |condition: Option<&Expression>| condition.is_some_and(|condition| condition.holds(&scope));
        match (holds(Some(&self.done)), holds(self.failed.as_ref()), holds(self.not_applied.as_ref())) {
            (true, false, false) => Finding::Done,
            (false, true, false) => Finding::Failed,
            (false, false, true) => Finding::NotApplied,
            _ => Finding::Nothing,
        }
    }
}
