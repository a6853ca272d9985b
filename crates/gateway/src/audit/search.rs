//! A search of the audit log, as a person words it.

use protocol::{
    Time,
    json::{At, Value},
    time::parse_duration,
};
use serde::Deserialize;
use store::audit::Query;

use crate::{Error, Result};

/// What is empty matches everything.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Search {
    pub request: String,
    pub user: String,
    pub operation: String,
    pub tenant: String,
    pub tool: String,
    pub upstream: String,
    pub kind: String,
    pub outcome: String,
    pub since: String,
    pub until: String,
    /// Only events older than this one, for paging.
    pub before: String,
    pub limit: Option<u32>,
}

/// A time, or a duration that is counted back from now. Empty text is no time at all.
pub fn moment(text: &str) -> Result<Option<Time>> {
    let read = || parse_duration(text).map(|ago| store::id::now() - ago).or_else(|_| text.parse());
    (!text.is_empty())
        .then(read)
        .transpose()
        .map_err(|why: String| Error::Invalid(format!("{why}, nor a duration like 2h.")))
}

impl Search {
    pub fn query(&self) -> Result<Query> {
        let given = |text: &String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let outcomes = || crate::telemetry::outcomes().chain(["abandoned"]);
        if let Some(outcome) = given(&self.outcome).filter(|given| outcomes().all(|known| known != given)) {
            return Err(Error::Invalid(format!(
                "`{outcome}` is not an outcome; {}",
                config::diagnostic::suggest(&outcome, outcomes())
            )));
        }
        let members = [
            ("tenant", &self.tenant),
            ("tool", &self.tool),
            ("upstream", &self.upstream),
            ("kind", &self.kind),
            ("outcome", &self.outcome),
        ];
        Ok(Query {
            id: given(&self.request),
            user: given(&self.user),
            operation: given(&self.operation),
            members: members.into_iter().filter_map(|(name, text)| Some((name, given(text)?))).collect(),
            since: moment(self.since.trim())?,
            until: moment(self.until.trim())?,
            cursor: given(&self.before),
            oldest_first: false,
            limit: self.limit.unwrap_or(50).clamp(1, 100_000).into(),
        })
    }
}

/// An event in a line of a table.
pub struct Gist<'a> {
    pub at: String,
    pub kind: &'a str,
    pub who: &'a str,
    pub subject: &'a str,
    pub detail: &'a str,
    pub outcome: &'a str,
    /// The request or operation whose trace tells more.
    pub trace: Option<&'a str>,
}

pub fn gist(event: &Value) -> Gist<'_> {
    let first = |names: &[&str]| names.iter().find_map(|name| event.text(name));
    let [at, kind, who, subject, detail, outcome] = [
        &["at"][..],
        &["kind"],
        &["by", "user"],
        &["tool", "upstream"],
        &["reason", "what", "candidate", "definition"],
        &["outcome", "state"],
    ]
    .map(|names| first(names).unwrap_or_default());
    let trace = first(&["request", "operation", "origin"]);
    let subject = if subject.is_empty() { trace.unwrap_or_default() } else { subject };
    Gist { at: at.get(..19).unwrap_or(at).replace('T', " "), kind, who, subject, detail, outcome, trace }
}
