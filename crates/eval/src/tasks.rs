//! The task file.

use std::{path::Path, time::Duration};

use config::{Diagnostics, diagnostic::At as Place, yaml::Yaml};
use gateway::{Gateway, Person, audit::Search};
use protocol::json::{At, Map, Value, json};
use rules::{
    Caller, Code,
    caller::DEFAULT_TENANT,
    expr::{Expression, Scope},
};
use serde::Deserialize;

use crate::{Result, client::Endpoint};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskSet {
    #[serde(default)]
    pub(crate) backend: Backend,
    /// The system prompt, for a model.
    pub(crate) instructions: Option<String>,
    pub(crate) tasks: Vec<Task>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Backend {
    /// Says that the config's upstreams hold nothing real, whatever its `environment`.
    pub(crate) disposable: bool,
    /// A URL that is posted to before each task.
    reset: Option<String>,
    /// A URL that gives the backend's records as JSON.
    pub(crate) state: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Task {
    pub(crate) name: String,
    user: String,
    tenant: Option<String>,
    #[serde(default)]
    roles: Vec<String>,
    pub(crate) request: String,
    #[serde(default)]
    calls: Vec<Expected>,
    /// The calls for a config that lacks a tool of the first list.
    otherwise: Option<Vec<Expected>>,
    /// The stand-in says no.
    #[serde(default)]
    pub(crate) decline: bool,
    /// Conditions on `state` and `before`.
    #[serde(default)]
    state: Vec<String>,
    /// Text that no result may hold.
    #[serde(default)]
    pub(crate) never_sees: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expected {
    pub(crate) tool: String,
    #[serde(default)]
    pub(crate) arguments: Map<String, Value>,
    /// The code that it should get. Default: none.
    pub(crate) code: Option<Code>,
}

fn condition(source: &str) -> std::result::Result<Expression, String> {
    let expression = Expression::compile(source, rules::expr::Use::Shown)?;
    let unknown = expression
        .paths()
        .iter()
        .filter_map(|path| path.first())
        .find(|name| !["state", "before"].contains(&name.as_str()))
        .cloned();
    unknown.map_or(Ok(expression), |name| {
        Err(format!("`{name}` is not known here; a condition reads `state` and `before`"))
    })
}

impl TaskSet {
    pub fn load(path: &Path) -> std::result::Result<Self, Diagnostics> {
        let yaml = Yaml::read(path)?;
        let (set, mut faults) = (yaml.read_as::<Self>(&yaml.value)?, Vec::new());
        faults.extend(set.tasks.is_empty().then(|| yaml.error(&Place::of(&["tasks"]), "there are no tasks")));
        for (index, task) in set.tasks.iter().enumerate() {
            let at = Place::of(&["tasks"]).key(index);
            faults.extend(
                set.tasks
                    .iter()
                    .take(index)
                    .any(|other| other.name == task.name)
                    .then(|| yaml.error(&at.key("name"), "another task has this name")),
            );
            faults.extend((!task.state.is_empty() && set.backend.state.is_none()).then(|| {
                yaml.error(&at.key("state"), "conditions need `backend.state`, a URL that gives the records")
            }));
            faults.extend(
                task.state.iter().enumerate().filter_map(|(index, source)| {
                    Some(yaml.error(&at.key("state").key(index), condition(source).err()?))
                }),
            );
        }
        if faults.is_empty() { Ok(set) } else { Err(Diagnostics(faults)) }
    }

    pub fn count(&self) -> usize {
        self.tasks.len()
    }
}

impl Backend {
    async fn ask(method: http::Method, url: Option<&String>) -> Result<Value> {
        let Some(url) = url else { return Ok(Value::Null) };
        match Endpoint::new(url)?.ask(method, &[], String::new(), Duration::from_secs(60)).await {
            Ok((200..300, body)) => Ok(body),
            Ok((status, _)) => Err(format!("The backend answered HTTP {status} at {url}.").into()),
            Err(why) => Err(format!("The backend can't be reached at {why}. Start it first.").into()),
        }
    }

    /// Gives the state that a task starts from.
    pub(crate) async fn reset(&self) -> Result<Value> {
        Self::ask(http::Method::POST, self.reset.as_ref()).await?;
        self.read().await
    }

    pub(crate) async fn read(&self) -> Result<Value> {
        Self::ask(http::Method::GET, self.state.as_ref()).await
    }
}

impl Task {
    pub(crate) fn caller(&self) -> Caller {
        let tenant = self.tenant.clone().unwrap_or_else(|| DEFAULT_TENANT.to_owned());
        Caller {
            tenant,
            user: self.user.clone(),
            roles: self.roles.clone(),
            agent: "eval".to_owned(),
            ..Caller::default()
        }
    }

    /// The calls that are expected where these are the tools.
    pub(crate) fn plan(&self, has_tool: impl Fn(&str) -> bool) -> &[Expected] {
        self.otherwise.as_ref().filter(|_| !self.calls.iter().all(|call| has_tool(&call.tool))).unwrap_or(&self.calls)
    }

    /// The conditions that don't hold.
    pub(crate) fn unmet(&self, before: &Value, state: &Value) -> Vec<String> {
        let scope = Scope::default().with("before", before.clone()).with("state", state.clone());
        self.state
            .iter()
            .filter(|source| !condition(source).is_ok_and(|condition| condition.holds(&scope)))
            .cloned()
            .collect()
    }
}

/// A task file of the refused calls in the audit log, each expecting the refusal that it got.
pub async fn from_refusals(gateway: &Gateway, person: &Person, since: &str) -> Result<String> {
    let mut text =
        "# Each task expects the refusal that its call got. Change `calls` to what should have happened.\ntasks:\n"
            .to_owned();
    for code in [Code::InvalidArguments, Code::NotFound, Code::Denied, Code::LimitExceeded] {
        let search = Search {
            kind: "call".to_owned(),
            outcome: code.to_string(),
            since: since.to_owned(),
            limit: Some(250),
            ..Search::default()
        };
        for event in gateway.search(person, &search).await?.iter().filter(|event| event.get("subject").is_none()) {
            let Some(payload) = gateway
                .payload(person, &event.at("id").plain())
                .await?
                .filter(|payload| payload.at("arguments").is_object())
            else {
                continue;
            };
            let call = json!([{ "tool": event.at("tool"), "arguments": payload.at("arguments"), "code": code }]);
            let request =
                payload.get("input").cloned().unwrap_or_else(|| "(the host did not send the user's words)".into());
            let members = [
                ("name", event.at("id")),
                ("user", event.at("user")),
                ("tenant", event.at("tenant")),
                ("roles", payload.at("roles")),
                ("request", &request),
                ("calls", &call),
            ];
            text += &format!(
                "  - {}\n",
                members.map(|(name, value)| format!("{name}: {}", config::yaml::flow(value))).join("\n    ")
            );
        }
    }
    Ok(text)
}
