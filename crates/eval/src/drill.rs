//! Runs each task once for each fault at each of its writes, and judges it by what the backend then holds.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use gateway::call::{Drill, Mishap};
use protocol::json::Value;
use rules::operation::State;
use serde::Serialize;

use crate::{Result, Setting, TaskSet, stage::Stage, tasks::Task};

rules::words! {
    Verdict {
        /// The backend ended as it should.
        Recovered = "recovered",
        /// Nothing happened twice, but the outcome waits for a person.
        Queued = "queued",
        Wrong = "wrong",
    }
}

#[derive(Debug, Serialize)]
pub struct Drilled {
    pub task: String,
    /// Which of the task's writes, from 1.
    pub write: usize,
    pub fault: Option<Mishap>,
    pub verdict: Verdict,
    pub detail: String,
}

struct End {
    state: Value,
    unmet: Vec<String>,
    operations: Vec<State>,
    writes: usize,
}

/// Where `state` has more records than the run with no fault left. Ids and times differ between runs, but counts don't.
fn surplus(state: &Value, clean: &Value, path: &str) -> Option<String> {
    let has_more = |now: usize, before: usize| {
        (now > before).then(|| format!("{path} has {now} entries, not {before}: a write happened twice"))
    };
    match (state, clean) {
        (Value::Array(now), Value::Array(before)) => has_more(now.len(), before.len())
            .or_else(|| now.iter().zip(before).find_map(|(now, before)| surplus(now, before, &format!("{path}[]")))),
        (Value::Object(now), Value::Object(before)) => has_more(now.len(), before.len())
            .or_else(|| now.iter().find_map(|(name, now)| surplus(now, before.get(name)?, &format!("{path}.{name}")))),
        _ => None,
    }
}

/// The agent is an impatient one: it makes the call that met the fault a second time.
async fn run(set: &TaskSet, task: &Task, setting: &Setting, plan: Option<(Mishap, usize)>) -> Result<End> {
    let (folder, before, drill) =
        (tempfile::tempdir()?, set.backend.reset().await?, Arc::new(Drill { plan, ..Drill::default() }));
    let mut stage = Stage::open(setting, folder.path(), &drill).await?;
    let (known, patience) =
        (stage.gateway.tools(&task.caller()), setting.timeout.unwrap_or_default() * 2 + Duration::from_secs(8));
    for call in task.plan(|name| known.iter().any(|tool| tool.name == name)) {
        let (host, arguments, sent) = (
            stage.host(&task.caller(), &task.request)?,
            Value::from(call.arguments.clone()),
            drill.writes.load(Relaxed),
        );
        let outcome = tokio::select! {
            outcome = stage.call(&host, &call.tool, &arguments, !task.decline) => Some(outcome?),
            () = drill.crash.notified() => None,
        };
        if outcome.is_none() {
            drop(stage);
            stage = Stage::open(setting, folder.path(), &drill).await?;
        }
        let is_hit = plan.is_some_and(|(_, at)| (sent..drill.writes.load(Relaxed)).contains(&at));
        let may_repeat = stage
            .gateway
            .snapshot()
            .tools
            .get(&call.tool)
            .is_some_and(|tool| tool.repeat == rules::catalog::Repeat::Allow);
        if is_hit && !may_repeat {
            stage.call(&stage.host(&task.caller(), &task.request)?, &call.tool, &arguments, !task.decline).await?;
        }
        stage.settle(patience).await?;
    }
    let operations = stage.settle(Duration::ZERO).await?;
    stage.close().await;
    let state = set.backend.read().await?;
    Ok(End { unmet: task.unmet(&before, &state), state, operations, writes: drill.writes.load(Relaxed) })
}

fn judge(end: &End, clean: &End) -> (Verdict, String) {
    match (surplus(&end.state, &clean.state, "state"), end.unmet.first()) {
        (Some(surplus), _) => (
            Verdict::Wrong,
            format!("{surplus}. If its step declares `resend`, the backend does not drop repeats of that key."),
        ),
        _ if end.operations.iter().any(|state| state.is_open()) => {
            (Verdict::Queued, "Its outcome could not be learned. `recover` would spare a person this.".to_owned())
        }
        (None, Some(condition)) => (Verdict::Wrong, format!("Does not hold: {condition}")),
        (None, None) => (Verdict::Recovered, String::new()),
    }
}

/// `timeout` replaces each step's longer one, since the drill waits for it. `progress` hears of each run.
pub async fn drill(
    set: &TaskSet,
    mut setting: Setting,
    timeout: Duration,
    progress: impl Fn(&Drilled),
) -> Result<Vec<Drilled>> {
    if setting.is_production {
        return Err(format!("{} has `environment: production`, the default. A drill sends writes twice on purpose: point a copy at a sandbox backend, and give it `environment: sandbox`.", setting.path.display()).into());
    }
    if set.backend.state.is_none() {
        return Err("A drill is scored by what the backend holds, so the task file needs `backend.state`."
            .to_owned()
            .into());
    }
    setting.timeout = Some(timeout);
    let mut results = Vec::new();
    let mut note = |task: &Task, write, fault, (verdict, detail)| {
        progress(results.push_mut(Drilled { task: task.name.clone(), write, fault, verdict, detail }))
    };
    for task in &set.tasks {
        let clean = run(set, task, &setting, None).await?;
        if !clean.unmet.is_empty() {
            note(task, 0, None, judge(&clean, &clean));
            continue;
        }
        for (write, mishap) in
            (0..clean.writes).flat_map(|write| Mishap::ALL.iter().map(move |mishap| (write, *mishap)))
        {
            note(task, write + 1, Some(mishap), judge(&run(set, task, &setting, Some((mishap, write))).await?, &clean));
        }
    }
    Ok(results)
}
