//! One policy, with its annotations and the values that it reads.

use std::{collections::BTreeMap, time::Duration};

use cedar_policy::{ActionConstraint, Effect, Policy, PrincipalConstraint, ResourceConstraint};
use protocol::{
    json::{At, Value},
    time::parse_duration,
};

use crate::gates::Need;

const ANNOTATIONS: [&str; 6] = ["id", "message", "confirm", "approve", "quorum", "expires"];

/// The attributes that policies read, as a tree. Only these are handed to Cedar.
#[derive(Debug, Clone, Default)]
pub(super) struct Reads {
    /// The value is used as it is, with all that is below it.
    whole: bool,
    fields: BTreeMap<String, Reads>,
}

impl Reads {
    pub(super) const ALL: Self = Self { whole: true, fields: BTreeMap::new() };

    pub(super) fn below(&self, name: &str) -> Option<&Self> {
        if self.whole { Some(self) } else { self.fields.get(name) }
    }

    pub(super) fn has_fields(&self) -> bool {
        self.whole || !self.fields.is_empty()
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.whole |= other.whole;
        other.fields.iter().for_each(|(name, inner)| self.fields.entry(name.clone()).or_default().merge(inner));
    }

    /// The place of `a.b.c` in the tree, if the expression is such a chain.
    fn chain(&mut self, expression: &Value) -> Option<&mut Self> {
        if let Some(variable) = expression.text("Var") {
            return Some(self.fields.entry(variable.to_owned()).or_default());
        }
        let access = expression.get(".").or_else(|| expression.get("has"))?;
        let names = access.text("attr").into_iter().chain(access.texts("attr"));
        Some(names.fold(self.chain(access.at("left"))?, |reads, name| reads.fields.entry(name.to_owned()).or_default()))
    }

    /// Walks an expression in Cedar's JSON form.
    fn collect(&mut self, expression: &Value) {
        match self.chain(expression) {
            Some(reads) => reads.whole |= expression.get("has").is_none(),
            None => children(expression).for_each(|inner| self.collect(inner)),
        }
    }
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_object().into_iter().flat_map(|members| members.values()).chain(value.as_array().into_iter().flatten())
}

fn actions(value: &Value, found: &mut Vec<String>) {
    match (value.text("type"), value.text("id")) {
        (Some("Action"), Some(id)) => found.push(id.to_owned()),
        _ => children(value).for_each(|inner| actions(inner, found)),
    }
}

#[derive(Debug)]
pub(super) struct Rule {
    pub(super) policy: Policy,
    pub(super) name: String,
    pub(super) line: usize,
    pub(super) message: Option<String>,
    /// Empty unless this is a gate.
    pub(super) needs: Vec<Need>,
    pub(super) lasts: Option<Duration>,
    pub(super) reads: Reads,
    /// The actions and groups that its scope is limited to; `None` for all.
    pub(super) scope: Option<Vec<String>>,
    /// Every action that it names anywhere.
    pub(super) actions: Vec<String>,
    pub(super) always_permits: bool,
}

impl Rule {
    pub(super) fn read(policy: &Policy, line: usize) -> Result<Self, String> {
        if let Some((name, _)) = policy.annotations().find(|(name, _)| !ANNOTATIONS.contains(name)) {
            return Err(format!("@{name} is not an annotation; the valid ones are @{}", ANNOTATIONS.join(", @")));
        }
        // Cedar's own lookup runs its parser on the name each time.
        let annotation = |wanted| policy.annotations().find(|(name, _)| *name == wanted).map(|(_, value)| value);
        let quorum = annotation("quorum").map(|count| {
            count.parse().ok().filter(|count| *count > 0).ok_or("@quorum takes a count, like @quorum(\"2\")")
        });
        let approve = match (annotation("approve"), quorum.transpose()?) {
            (Some(""), _) => return Err("@approve takes a role, like @approve(\"finance\")".to_owned()),
            (Some(role), quorum) => Some(Need::Approve { role: role.to_owned(), quorum: quorum.unwrap_or(1) }),
            (None, Some(_)) => return Err("@quorum needs @approve".to_owned()),
            (None, None) => None,
        };
        let needs: Vec<_> = annotation("confirm").map(|_| Need::Confirm).into_iter().chain(approve).collect();
        let lasts = annotation("expires").map(parse_duration).transpose()?;
        let permits = policy.effect() == Effect::Permit;
        if permits && !needs.is_empty() {
            return Err("@confirm and @approve belong on a forbid; on a permit they would ask nobody".to_owned());
        }
        if needs.is_empty() && lasts.is_some() {
            return Err("@expires needs @confirm or @approve".to_owned());
        }
        let tree = policy.to_json().map_err(|error| error.to_string())?;
        let (mut reads, mut named) = (Reads::default(), Vec::new());
        reads.collect(tree.at("conditions"));
        actions(&tree, &mut named);
        let scope = match policy.action_constraint() {
            ActionConstraint::Any => None,
            ActionConstraint::Eq(action) => Some(vec![action]),
            ActionConstraint::In(listed) => Some(listed),
        };
        let is_group = |name: &str| name.parse::<crate::catalog::Effect>().is_ok();
        if let ActionConstraint::Eq(action) = policy.action_constraint()
            && is_group(action.id().unescaped())
        {
            return Err(format!("{action} is a group, so `==` would never match; write `action in {action}`"));
        }
        let unconditional = tree.list("conditions").is_empty()
            && policy.principal_constraint() == PrincipalConstraint::Any
            && policy.resource_constraint() == ResourceConstraint::Any;
        Ok(Self {
            policy: policy.clone(),
            name: annotation("id").map_or_else(|| format!("at line {line}"), |id| format!("\"{id}\"")),
            line,
            message: annotation("message").map(str::to_owned),
            needs,
            lasts,
            reads,
            scope: scope.map(|listed| listed.iter().map(|action| action.id().unescaped().to_owned()).collect()),
            actions: named,
            always_permits: permits && unconditional,
        })
    }
}
