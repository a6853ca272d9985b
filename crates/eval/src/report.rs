//! Scores for one design or two, the regressions between them, and the page that shows it all.

use std::collections::BTreeMap;

use askama::Template;
use protocol::json::{At, Value, json};
use serde::Serialize;

use crate::{
    run::Run,
    score::{Estimate, MEASURES, Measure},
    tokens,
};

#[derive(Debug, Serialize)]
pub struct Score {
    pub name: &'static str,
    is_rate: bool,
    #[serde(flatten)]
    pub estimate: Estimate,
}

impl std::fmt::Display for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Estimate { mean, low, high } = self.estimate;
        let digits = if mean < 100.0 { 2 } else { 0 };
        match self.is_rate {
            true => write!(f, "{:.0}% ({:.0}–{:.0})", mean * 100.0, low * 100.0, high * 100.0),
            false => write!(f, "{mean:.digits$} ({:.digits$}–{high:.digits$})", low.max(0.0)),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Confusion {
    pub expected: String,
    pub chosen: String,
    pub times: usize,
}

/// One config's results.
#[derive(Debug, Serialize)]
pub struct Design {
    pub config: String,
    pub agent: String,
    /// Of the widest view, without the gateway's own.
    pub tools: usize,
    pub tools_that_write: usize,
    pub list_tokens: usize,
    pub scores: Vec<Score>,
    pub confusions: Vec<Confusion>,
    runs: Vec<Run>,
}

fn by_task(runs: &[Run], measure: &Measure) -> Vec<f64> {
    runs.chunk_by(|a, b| a.task == b.task)
        .map(|repeats| repeats.iter().map(measure.of).sum::<f64>() / repeats.len() as f64)
        .collect()
}

impl Design {
    pub(crate) fn of(config: &str, agent: &str, listed: &[Value], runs: Vec<Run>) -> Self {
        let score = |measure: &Measure| {
            let estimate = if measure.is_rate { Estimate::of_rate } else { Estimate::of }(&by_task(&runs, measure));
            Score { name: measure.name, is_rate: measure.is_rate, estimate }
        };
        let mut pairs = BTreeMap::<_, usize>::new();
        runs.iter().filter_map(Run::confusion).for_each(|pair| *pairs.entry(pair).or_default() += 1);
        let mut confusions: Vec<_> = pairs
            .into_iter()
            .map(|((expected, chosen), times)| Confusion {
                expected: expected.to_owned(),
                chosen: chosen.to_owned(),
                times,
            })
            .collect();
        confusions.sort_by_key(|confusion| std::cmp::Reverse(confusion.times));
        let own = listed.iter().filter(|tool| !config::RESERVED_NAMES.contains(&tool.text("name").unwrap_or_default()));
        let (tools, tools_that_write) =
            (own.clone().count(), own.filter(|tool| !tool.at("annotations").flag("readOnlyHint")).count());
        let (list_tokens, scores) = (tokens::count(&json!(listed).to_string()), MEASURES.iter().map(score).collect());
        Self {
            config: config.to_owned(),
            agent: agent.to_owned(),
            tools,
            tools_that_write,
            list_tokens,
            scores,
            confusions,
            runs,
        }
    }

    /// Each task that some run did not complete, and why.
    pub fn failures(&self) -> Vec<(&str, String)> {
        let failed = self
            .runs
            .chunk_by(|a, b| a.task == b.task)
            .filter_map(|repeats| repeats.iter().find(|run| !run.faults.is_empty()));
        failed.map(|run| (run.task.as_str(), run.faults.join("; "))).collect()
    }
}

#[derive(Debug, Serialize, Template)]
#[template(path = "report.html")]
pub struct Report {
    /// The config under test, and then the baseline if there is one.
    pub designs: Vec<Design>,
    pub regressions: Vec<String>,
}

impl Report {
    /// A rate has regressed if its paired differences are below zero beyond doubt, or a task fell from always to
    /// never. With no baseline, each task that isn't completed counts.
    pub fn new(design: Design, baseline: Option<Design>) -> Self {
        let Some(baseline) = baseline else {
            return Self {
                regressions: design.failures().iter().map(|(task, _)| format!("{task} is not completed")).collect(),
                designs: vec![design],
            };
        };
        let mut regressions = Vec::new();
        for measure in MEASURES.iter().filter(|measure| measure.is_rate) {
            let changes: Vec<_> = by_task(&design.runs, measure)
                .iter()
                .zip(by_task(&baseline.runs, measure))
                .map(|(now, before)| now - before)
                .collect();
            let (change, tasks) =
                (Estimate::of(&changes), design.runs.chunk_by(|a, b| a.task == b.task).filter_map(<[Run]>::first));
            regressions.extend(
                (change.high < 0.0).then(|| format!("\"{}\" fell by {:.0} points", measure.name, -change.mean * 100.0)),
            );
            let is_repeatable = design.agent == "script" || design.runs.len() >= 3 * changes.len();
            regressions.extend(
                tasks
                    .zip(&changes)
                    .filter(|(_, change)| is_repeatable && **change <= -1.0)
                    .map(|(run, _)| format!("{} lost \"{}\"", run.task, measure.name)),
            );
        }
        Self { designs: vec![design, baseline], regressions }
    }

    /// Each measure, with every design's score and the value at the end of its axis.
    pub fn rows(&self) -> Vec<(&'static str, Vec<&Score>, f64)> {
        let row = |(place, measure): (usize, &Measure)| {
            let scores: Vec<_> = self.designs.iter().filter_map(|design| design.scores.get(place)).collect();
            let top = if measure.is_rate {
                1.0
            } else {
                scores.iter().map(|score| score.estimate.high).fold(f64::EPSILON, f64::max)
            };
            (measure.name, scores, top)
        };
        MEASURES.iter().enumerate().map(row).collect()
    }

    pub fn html(&self) -> String {
        self.render().unwrap_or_default()
    }
}
