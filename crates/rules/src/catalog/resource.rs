//! The records that arguments point at, and whose they are.

use std::sync::Arc;

use protocol::json::{At, Exact, Value};
use serde::{Deserialize, Serialize};

use super::Invocation;
use crate::{
    Caller, Code, Refusal,
    amount::decimal,
    expr::{Expression, Scope},
    policy::Shape,
};

/// The most records of one kind that a call may name.
const MAX_IDS: usize = 100;

#[derive(Debug)]
pub struct Resource {
    pub kind: String,
    /// `None` for a handle, which belongs to whoever the gateway saw it minted for.
    pub owner: Option<Expression>,
    pub tenant: Option<Expression>,
    pub fetch: Option<Fetch>,
    /// Roles that may reach every record of their own tenant.
    pub roles: Vec<String>,
    pub facts: Vec<(String, Shape)>,
}

#[derive(Debug)]
pub struct Fetch {
    pub call: Invocation,
    pub missing: Option<Expression>,
}

#[derive(Debug)]
pub struct ResourceUse {
    pub resource: Arc<Resource>,
    pub ids: Expression,
}

/// The records of one kind that passed the ownership check.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub kind: String,
    pub ids: Vec<String>,
    /// The record, or the list of them where the argument was a list.
    pub value: Arc<Exact>,
    pub is_list: bool,
}

impl Held {
    /// The ids as limits and siblings know them. Backends often read `A-1`, `a-1 `, or `7` and `007`, as one id, so
    /// a respelling must not find a fresh allowance.
    pub fn keys(&self) -> impl Iterator<Item = String> {
        self.ids.iter().map(|id| {
            let id = id.trim().trim_start_matches('0');
            format!("{}:{}", self.kind, decimal(id).map_or_else(|| id.to_lowercase(), |number| number.to_string()))
        })
    }

    pub fn records(&self) -> &[Value] {
        match &self.value.0 {
            Value::Array(records) if self.is_list => records,
            record => std::slice::from_ref(record),
        }
    }
}

/// Whether an owner or tenant that a backend gave is `expected`. A missing or null one never is.
pub fn matches_id(found: Option<&Value>, expected: &str) -> bool {
    match found {
        Some(Value::String(id)) => !id.is_empty() && id == expected,
        Some(Value::Number(id)) => id.as_str() == expected,
        _ => false,
    }
}

impl ResourceUse {
    /// The ids that this call names, and whether they came as a list. `None` if the argument was left out.
    pub fn named(&self, scope: &Scope) -> Result<Option<(Vec<Value>, bool)>, Refusal> {
        let (ids, is_list) = match self.ids.unless_omitted(scope)? {
            None => return Ok(None),
            Some(Value::Array(ids)) => (ids, true),
            Some(id) => (vec![id], false),
        };
        let kind = &self.resource.kind;
        if ids.len() > MAX_IDS {
            return Err(Refusal::plain(
                Code::InvalidArguments,
                format!("One call may name at most {MAX_IDS} of {kind}."),
            ));
        }
        if ids.iter().any(|id| !(id.is_string() || id.is_number()) || id.plain().is_empty()) {
            return Err(Refusal::not_found(kind, format!("the id of the {kind} is not a string or a number")));
        }
        Ok(Some((ids, is_list)))
    }
}

impl Resource {
    /// Why the record in `scope` is not this caller's, if it isn't.
    pub fn mismatch(&self, caller: &Caller, scope: &Scope) -> Option<&'static str> {
        let read = |expression: &Expression| expression.optional(scope).ok().flatten();
        let is = |expression: &Expression, expected| matches_id(read(expression).as_ref(), expected);
        if self.tenant.as_ref().is_some_and(|tenant| !is(tenant, &caller.tenant)) {
            return Some("tenant");
        }
        let owned = self.owner.as_ref().is_some_and(|owner| is(owner, &caller.user));
        let is_found = || self.owner.as_ref().and_then(read).is_some();
        (!owned && !caller.has_any_role(&self.roles))
            .then(|| if is_found() { "owner" } else { "owner, or none where `owner` looks" })
    }
}
