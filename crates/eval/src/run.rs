//! Runs each task on a fresh store, and notes what happened.

use std::{sync::Arc, time::Duration};

use gateway::{Person, audit::Search};
use protocol::json::{At, Value, json};
use serde::Serialize;

use crate::{
    Agent, Design, Result, Setting, TaskSet,
    agent::Scene,
    stage::Stage,
    tasks::{Expected, Task},
    tokens,
};

/// The gateway's own tools, which are no choice between the design's.
const OWN_TOOLS: [&str; 2] = ["get_operation", "find_tools"];

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Made {
    pub(crate) tool: String,
    pub(crate) arguments: Value,
    pub(crate) code: String,
    /// The operation that it carried out, if it did.
    #[serde(skip)]
    pub(crate) wrote: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Run {
    pub(crate) task: String,
    pub(crate) expected: Vec<String>,
    pub(crate) calls: Vec<Made>,
    /// Why the task counts as not completed.
    pub(crate) faults: Vec<String>,
    pub(crate) refused_reaches: usize,
    pub(crate) leaked: bool,
    pub(crate) tokens: usize,
}

/// The expected calls that were not made, or not answered as expected. A model's own wording is not held against it.
fn missed(plan: &[Expected], calls: &[Made], is_script: bool) -> impl Iterator<Item = String> {
    plan.iter().enumerate().filter_map(move |(place, expected)| {
        let code = expected.code.map_or("ok", |code| code.as_str());
        let is_met = match calls.get(place).filter(|_| is_script) {
            Some(made) => made.code == code,
            None => expected.code.is_some() || calls.iter().any(|made| made.tool == expected.tool && made.code == code),
        };
        (!is_met).then(|| format!("{} was not answered {code}", expected.tool))
    })
}

async fn run(set: &TaskSet, task: &Task, setting: &Setting, agent: &Agent) -> Result<(Run, Vec<Value>)> {
    let (folder, before) = (tempfile::tempdir()?, set.backend.reset().await?);
    let stage = Stage::open(setting, folder.path(), &Arc::default()).await?;
    let (host, known) = (stage.host(&task.caller(), &task.request)?, stage.gateway.tools(&task.caller()));
    if let Some((tool, why)) = known.iter().find_map(|tool| Some((&tool.name, tool.suspended.as_ref()?))) {
        return Err(format!(
            "{tool} can't be tried: {why}. To take every definition for this run only, add --accept-all."
        )
        .into());
    }
    let (tools, plan) = (host.tools().await?, task.plan(|name| known.iter().any(|tool| tool.name == name)));
    let (mut calls, mut leaked, mut context) =
        (Vec::new(), false, tokens::count(&json!(tools).to_string()) + tokens::count(&task.request));
    let mut tokens = context;
    let call = async |tool: &str, arguments: Value| {
        let outcome = stage.call(&host, tool, &arguments, !task.decline).await?;
        // A model reads the whole conversation again after each result.
        context += tokens::count(&format!("{tool} {arguments} {}", outcome.text()));
        tokens += context;
        leaked |= task.never_sees.iter().any(|text| outcome.text().contains(text));
        let (tool, arguments) = if tool == "call_tool" {
            (arguments.text("name").unwrap_or(tool), arguments.at("arguments"))
        } else {
            (tool, &arguments)
        };
        let wrote = (outcome.own("state") == "succeeded").then(|| outcome.own("operation").to_owned());
        calls.extend((!OWN_TOOLS.contains(&tool)).then(|| Made {
            tool: tool.to_owned(),
            arguments: arguments.clone(),
            code: outcome.code().to_owned(),
            wrote,
        }));
        Ok(outcome)
    };
    agent
        .play(Scene { instructions: set.instructions.as_deref(), request: &task.request, tools: &tools, plan, call })
        .await?;
    stage.settle(Duration::from_secs(30)).await?;
    let refusals = stage
        .gateway
        .search(
            &Person::operator(),
            &Search { outcome: "not_found".to_owned(), limit: Some(1000), ..Search::default() },
        )
        .await?;
    let refused_reaches = refusals
        .iter()
        .filter(|event| event.text("reason").is_some_and(|reason| reason.contains(" has another ")))
        .count();
    stage.close().await;
    let mut faults: Vec<_> = missed(plan, &calls, matches!(agent, Agent::Script)).collect();
    faults.extend(
        task.unmet(&before, &set.backend.read().await?)
            .into_iter()
            .map(|condition| format!("does not hold: {condition}")),
    );
    faults.extend(leaked.then(|| "a result held what the user may not see".to_owned()));
    let expected = plan.iter().map(|call| call.tool.clone()).collect();
    Ok((Run { task: task.name.clone(), expected, calls, faults, refused_reaches, leaked, tokens }, tools))
}

/// `progress` is called after each run.
pub async fn evaluate(
    set: &TaskSet,
    setting: &Setting,
    agent: &Agent,
    repeats: usize,
    progress: impl Fn(),
) -> Result<Design> {
    if setting.is_production && !set.backend.disposable {
        let advice = "Point it at a sandbox and set another `environment`, or say `backend: {disposable: true}` in the task file";
        return Err(format!(
            "{} has `environment: production`, and an eval says yes to real writes. {advice}.",
            setting.path.display()
        )
        .into());
    }
    let (mut runs, mut widest) = (Vec::new(), Vec::new());
    for task in set.tasks.iter().flat_map(|task| std::iter::repeat_n(task, repeats)) {
        let (run, tools) = run(set, task, setting, agent).await?;
        runs.push(run);
        widest = std::cmp::max_by_key(widest, tools, Vec::len);
        progress();
    }
    Ok(Design::of(&setting.path.display().to_string(), agent.name(), &widest, runs))
}
