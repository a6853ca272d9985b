//! `eval` and `drill`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context as _, Result};
use clap::Args;
use eval::{Agent, Chat, Drilled, Report, Setting, TaskSet, Verdict};
use gateway::Person;

use super::Context;
use crate::out::{self, say};

#[derive(Args)]
pub struct Eval {
    /// The task file
    #[arg(default_value = "tasks.yaml")]
    tasks: PathBuf,
    /// A baseline config. Only a regression from it then exits 1
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// An OpenAI-compatible endpoint, such as http://127.0.0.1:8080/v1. Its key is read from VOUCHSAFE_CHAT_KEY [default: a script]
    #[arg(long, value_name = "URL", requires = "model")]
    chat: Option<String>,
    /// The model to ask for
    #[arg(long, requires = "chat")]
    model: Option<String>,
    /// How many times to run each task
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// Write a self-contained report to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Take every definition as accepted, for this run only
    #[arg(long)]
    accept_all: bool,
    /// Instead, print the calls that were refused since then as a task file
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_missing_value = "7d")]
    from_audit: Option<String>,
}

fn show(report: &Report) {
    let designs = &report.designs;
    let fact = |name: &str, of: fn(&eval::Design) -> usize| {
        [name.to_owned()].into_iter().chain(designs.iter().map(|design| of(design).to_string())).collect::<Vec<_>>()
    };
    let facts = [
        fact("tools", |design| design.tools),
        fact("tools that write", |design| design.tools_that_write),
        fact("tokens in the list", |design| design.list_tokens),
    ];
    let scores = report
        .rows()
        .into_iter()
        .map(|(name, scores, _)| [name.to_owned()].into_iter().chain(scores.iter().map(ToString::to_string)).collect());
    let header: Vec<_> = ["mean (95% interval)"]
        .into_iter()
        .chain(designs.iter().map(|design| design.config.rsplit('/').next().unwrap_or_default()))
        .collect();
    out::table(&header, facts.into_iter().chain(scores), "");
    say!("");
    for design in designs.iter().take(1) {
        design.confusions.iter().for_each(|one| {
            say!(
                "Expected {} but got {}, {}.",
                one.expected,
                protocol::text::one_line(&one.chosen),
                out::count(one.times, "time")
            )
        });
        design.failures().iter().for_each(|(task, why)| say!("{task}: {why}"));
    }
    report.regressions.iter().for_each(|regression| out::styled(&[(out::BAD, regression)]));
    report.regressions.is_empty().then(|| {
        out::styled(&[(out::GOOD, if designs.len() > 1 { "No regression." } else { "Every task is completed." })])
    });
}

impl Eval {
    pub async fn run(self, context: &Context) -> Result<bool> {
        if let Some(since) = &self.from_audit {
            say!(
                "{}",
                context
                    .with_gateway(async |gateway| Ok(eval::from_refusals(gateway, &Person::operator(), since).await?))
                    .await?
                    .trim_end()
            );
            return Ok(true);
        }
        let (set, repeats) = (TaskSet::load(&self.tasks)?, usize::from(self.repeats));
        let agent = self.chat.zip(self.model).map_or(Agent::Script, |(url, model)| {
            Agent::Chat(Chat { url, model, key: std::env::var("VOUCHSAFE_CHAT_KEY").ok() })
        });
        let score = async |path: &PathBuf| {
            let bar = out::progress(&path.display().to_string(), Some((set.count() * repeats) as u64));
            eval::evaluate(&set, &Setting::new(path, self.accept_all).await?, &agent, repeats, || bar.inc(1)).await
        };
        let design = score(&context.path).await?;
        let baseline = if let Some(path) = &self.against { Some(score(path).await?) } else { None };
        let report = Report::new(design, baseline);
        context.print(&report, show);
        self.html.iter().try_for_each(|path| {
            std::fs::write(path, report.html()).with_context(|| format!("{} can't be written", path.display()))
        })?;
        Ok(report.regressions.is_empty())
    }
}

#[derive(Args)]
pub struct Drill {
    /// The task file
    #[arg(default_value = "tasks.yaml")]
    tasks: PathBuf,
    /// Stands in for each step's longer time-out, since the drill waits for it
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = protocol::time::parse_duration)]
    timeout: Duration,
    /// Take every definition as accepted, for this run only
    #[arg(long)]
    accept_all: bool,
}

impl Drill {
    pub async fn run(self, context: &Context) -> Result<bool> {
        let (set, setting, spinner) = (
            TaskSet::load(&self.tasks)?,
            Setting::new(&context.path, self.accept_all).await?,
            out::progress("Drilling", None),
        );
        let fault = |one: &Drilled| one.fault.map_or("none", |fault| fault.as_str());
        let results = eval::drill(&set, setting, self.timeout, |one| {
            spinner.set_message(protocol::text::one_line(&format!("{}, {}: {}", one.task, fault(one), one.verdict)))
        })
        .await?;
        drop(spinner);
        let count = |verdict| results.iter().filter(|one| one.verdict == verdict).count();
        context.print(&results, |results| {
            let rows = results.iter().map(|one| {
                [&one.task, &one.write.to_string(), fault(one), one.verdict.as_str(), &one.detail].map(str::to_owned)
            });
            out::table(&["task", "write", "fault", "verdict", ""], rows, "No task makes a write.");
            say!(
                "\n{} recovered, {} went to a person, {} wrong.",
                count(Verdict::Recovered),
                count(Verdict::Queued),
                count(Verdict::Wrong)
            );
        });
        Ok(count(Verdict::Wrong) == 0)
    }
}
