//! `check`: what is wrong with a config, what could be better, and what each view costs.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use config::{Config, Diagnostic, Diagnostics, Severity, Snapshot};
use protocol::json::{At, Value};
use rules::catalog::{Definition, Via};
use serde::Serialize;

use super::Context;
use crate::out::{self, say};

#[derive(Serialize)]
struct ViewCost {
    role: Option<String>,
    tools: usize,
    tokens: usize,
}

#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    diagnostics: Vec<Diagnostic>,
    views: Vec<ViewCost>,
    /// Each REST operation that a tool reaches, with its whole URL.
    endpoints: BTreeSet<(String, String)>,
}

/// What a local store has accepted. A database would have to be contacted.
async fn accepted(config: &Config) -> Vec<Definition> {
    let is_local =
        config.file.database.is_none() && config.resolve(&config.file.data_dir).join("vouchsafe.db").exists();
    let read = async {
        gateway::open_store(is_local.then_some(config)?).await.ok()?.read(store::catalog::acceptances).await.ok()
    };
    read.await.into_iter().flatten().map(|acceptance| acceptance.definition).collect()
}

fn describe(snapshot: &Snapshot) -> Report {
    let roles: BTreeSet<_> = snapshot.tools.values().flat_map(|tool| &tool.roles).collect();
    let cost = |role: Option<&String>| {
        let listed = gateway::catalog::View::unsuspended(snapshot, &Vec::from_iter(role.cloned())).tools;
        let tools = protocol::json::parse(&listed).ok().as_ref().and_then(Value::as_array).map_or(0, Vec::len);
        ViewCost { role: role.cloned(), tools, tokens: if tools == 0 { 0 } else { eval::tokens::count(&listed) } }
    };
    let endpoints = snapshot.tools.values().flat_map(|tool| &tool.targets).filter_map(|target| {
        let (Via::Rest(endpoint), Ok(url)) = (
            &target.via,
            snapshot.config.tree.at("upstreams").at(&target.upstream).at("rest").plain().parse::<url::Url>(),
        ) else {
            return None;
        };
        Some((
            target.label(),
            format!("{} {}{}{}", endpoint.method, url.origin().ascii_serialization(), endpoint.base, endpoint.path),
        ))
    });
    let diagnostics = [snapshot.warnings.clone(), config::lint::lint(snapshot)].concat();
    Report {
        ok: false,
        diagnostics,
        views: [None].into_iter().chain(roles.into_iter().map(Some)).map(cost).collect(),
        endpoints: endpoints.collect(),
    }
}

async fn check(context: &Context) -> Result<Report, Diagnostics> {
    let config = Arc::new(Config::load(&context.path)?);
    let accepted = accepted(&config).await;
    if let Some(rollout) = &config.file.rollout {
        config::compile(Arc::new(Config::load(&config.resolve(&rollout.config))?), &accepted)?;
    }
    Ok(describe(&config::compile(config, &accepted)?))
}

pub async fn run(context: &Context) -> Result<bool> {
    let mut report =
        check(context).await.unwrap_or_else(|Diagnostics(diagnostics)| Report { diagnostics, ..Report::default() });
    let errors = report.diagnostics.iter().filter(|one| one.severity == Severity::Error).count();
    report.ok = errors == 0;
    context.print(&report, |report| {
        for one in &report.diagnostics {
            out::styled(&[(if one.severity == Severity::Error { out::BAD } else { out::WARN }, &one.to_string())]);
        }
        if !report.endpoints.is_empty() {
            say!("");
            out::table(&["operation", "url"], report.endpoints.iter().map(|(name, url)| [name, url]), "");
        }
        if !report.views.is_empty() {
            say!("");
            let name = |view: &ViewCost| {
                view.role.as_ref().map_or_else(|| "everyone".to_owned(), |role| format!("role {role}"))
            };
            out::table(
                &["view", "tools", "tokens"],
                report.views.iter().map(|view| [name(view), view.tools.to_string(), view.tokens.to_string()]),
                "",
            );
        }
        say!(
            "\n{}: {}, {}.",
            context.path.display(),
            out::count(errors, "error"),
            out::count(report.diagnostics.len() - errors, "warning")
        );
    });
    Ok(report.ok)
}
