//! Who must say yes before a call runs.

use std::time::Duration;

use protocol::{Time, json::Value};
use serde::{Deserialize, Serialize};

use crate::{
    Caller,
    catalog::{Effect, Label, Tool},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    /// The calling user says yes.
    Confirm,
    /// Other, distinct people of the same tenant say yes.
    Approve { role: String, quorum: usize },
}

crate::words! {
    Cause { Tool = "tool", Taint = "taint", Policy = "policy", Limit = "limit", Repeat = "repeat" }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gate {
    pub need: Need,
    pub cause: Cause,
    /// For the card.
    pub why: String,
    pub lasts: Option<Duration>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Yes {
    pub by: String,
    /// Whether it stands for the calling user, and so can't count as an approver's.
    pub confirms: bool,
    pub roles: Vec<String>,
    pub at: Time,
}

impl Gate {
    pub fn confirm(cause: Cause, why: impl Into<String>) -> Self {
        Self { need: Need::Confirm, cause, why: why.into(), lasts: None }
    }

    /// How many more yeses it needs.
    pub fn missing(&self, yeses: &[Yes]) -> usize {
        match &self.need {
            Need::Confirm => usize::from(!yeses.iter().any(|yes| yes.confirms)),
            Need::Approve { role, quorum } => {
                quorum.saturating_sub(yeses.iter().filter(|yes| !yes.confirms && yes.roles.contains(role)).count())
            }
        }
    }

    /// Whether `person` is among those whose answer this gate asks for.
    pub fn asks(&self, person: &Caller, caller: &Caller) -> bool {
        match &self.need {
            Need::Confirm => person.is(caller),
            Need::Approve { role, .. } => person.tenant == caller.tenant && !person.is(caller) && person.has_role(role),
        }
    }
}

/// The read that marked a caller.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub request: String,
    pub tool: String,
    pub at: Time,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub tainted: Option<Mark>,
    pub confidential: Option<Mark>,
    /// The user chose "allow this tool for an hour".
    pub allowed: bool,
}

/// The gates that a tool has by itself. Policy and limits add to them.
pub fn of_tool(tool: &Tool, marks: &Marks, arguments: &Value) -> Vec<Gate> {
    let mut gates = Vec::new();
    let own = match tool.effect {
        Effect::Critical => Some("This tool is critical, so every call is confirmed."),
        Effect::Write if tool.label == Label::Confidential => Some("This tool changes confidential data."),
        _ => tool.confirm.then_some("This tool always asks first."),
    };
    gates.extend(own.map(|why| Gate::confirm(Cause::Tool, why)));
    let Some(taint) = marks.tainted.as_ref().filter(|_| !tool.runs_when_tainted) else { return gates };
    let read =
        format!("The agent read untrusted text from {} at {} ({})", taint.tool, taint.at.readable(), taint.request);
    if tool.writes() && !marks.allowed {
        gates.push(Gate::confirm(Cause::Taint, format!("{read}, which may have steered this call.")));
    } else if let Some(secret) = marks.confidential.as_ref().filter(|_| !tool.writes())
        && tool.outbound.iter().any(|name| name == "*" || arguments.get(name).is_some())
    {
        let why =
            format!("{read} and confidential data from {}. This call sends its words to a third party.", secret.tool);
        gates.push(Gate::confirm(Cause::Taint, why));
    }
    gates
}

/// Whether the card may offer "allow this tool for an hour".
pub fn only_taint(effect: Effect, gates: &[Gate]) -> bool {
    effect == Effect::Write && !gates.is_empty() && gates.iter().all(|gate| gate.cause == Cause::Taint)
}
