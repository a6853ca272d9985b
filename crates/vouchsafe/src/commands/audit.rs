//! `audit`: reading the log.

mod proof;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Args, Subcommand};
use gateway::{
    Gateway, Person, Purpose,
    audit::{Format, Search, Trace, gist, moment},
};
use protocol::{
    json::{At, Value},
    text::{clip, one_line},
};

use super::Context;
use crate::out::{self, say};

#[derive(Args)]
pub struct Filter {
    /// Only this request's
    #[arg(long, value_name = "ID")]
    request: Option<String>,
    /// Only this user's
    #[arg(long)]
    user: Option<String>,
    /// Only this operation's
    #[arg(long, value_name = "ID")]
    operation: Option<String>,
    /// Only this tenant's
    #[arg(long)]
    tenant: Option<String>,
    /// Only this tool's
    #[arg(long)]
    tool: Option<String>,
    /// Only calls that reach this upstream
    #[arg(long)]
    upstream: Option<String>,
    /// Only events of this kind, such as call, operation, review or look
    #[arg(long)]
    kind: Option<store::audit::Kind>,
    /// Only calls that ended so: ok, or a result code
    #[arg(long)]
    outcome: Option<String>,
    /// From this time, or this long ago
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Up to this time, or this long ago
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// The most events
    #[arg(long, short = 'n')]
    limit: Option<u32>,
}

impl From<Filter> for Search {
    fn from(
        Filter { request, user, operation, tenant, tool, upstream, kind, outcome, since, until, limit }: Filter,
    ) -> Self {
        let [request, user, operation, tenant, tool, upstream, kind, outcome, since, until] = [
            request,
            user,
            operation,
            tenant,
            tool,
            upstream,
            kind.map(|kind| kind.to_string()),
            outcome,
            since,
            until,
        ]
        .map(Option::unwrap_or_default);
        Self {
            request,
            user,
            operation,
            tenant,
            tool,
            upstream,
            kind,
            outcome,
            since,
            until,
            limit,
            before: String::new(),
        }
    }
}

#[derive(Subcommand)]
pub enum Audit {
    /// Show the latest events, oldest first
    #[command(after_help = "Example:\n  vouchsafe audit tail -n 20 --follow")]
    Tail {
        #[command(flatten)]
        filter: Filter,
        /// Go on showing new events; with --json, one on each line
        #[arg(long, short)]
        follow: bool,
    },
    /// Find events, newest first
    #[command(after_help = "Example:\n  vouchsafe audit search --user alice --outcome denied --since 7d")]
    Search(Filter),
    /// Show one call's whole timeline, or the side effects that followed from an upstream, tool or version
    #[command(after_help = "Examples:\n  vouchsafe audit trace req_01k…\n  vouchsafe audit trace carrier --since 2h")]
    Trace {
        /// A request or an operation; or an upstream, a tool or a tool's version
        id: String,
        /// For side effects: from this time, or this long ago
        #[arg(long, value_name = "WHEN")]
        since: Option<String>,
    },
    /// Draw a random set of reads that ran with nobody asked
    #[command(
        after_help = "Examples:\n  vouchsafe audit sample -n 5 --since 7d\n  vouchsafe audit sample --checked req_01k… --note 'As expected'"
    )]
    Sample {
        #[command(flatten)]
        filter: Filter,
        /// Instead, mark these requests as checked
        #[arg(long, value_name = "ID", num_args = 1..)]
        checked: Vec<String>,
        /// What you found
        #[arg(long, requires = "checked")]
        note: Option<String>,
    },
    /// Decide past calls again, sending nothing, and list those that differ
    #[command(after_help = "Example:\n  vouchsafe audit replay --candidate next.yaml --since 7d")]
    Replay {
        #[command(flatten)]
        filter: Filter,
        /// Decide under this config [default: each call's own snapshot]
        #[arg(long, value_name = "FILE")]
        candidate: Option<PathBuf>,
    },
    /// Print the whole log, with signed checkpoints
    #[command(after_help = "Example:\n  vouchsafe audit export > audit.jsonl")]
    Export {
        /// jsonl, or csv for a spreadsheet
        #[arg(long, default_value = "jsonl")]
        format: Format,
        /// Print only a signed checkpoint, to keep elsewhere
        #[arg(long, conflicts_with = "format")]
        checkpoint: bool,
    },
    /// Check that no event has been edited, removed or moved
    #[command(
        after_help = "Examples:\n  vouchsafe audit verify --checkpoint monday.json\n  vouchsafe audit verify audit.jsonl --key jwks.json"
    )]
    Verify(proof::Verify),
}

fn show_events(events: &[Value], empty: &str) {
    let row = |event| {
        let gist = gist(event);
        [
            gist.at.as_str(),
            gist.trace.or(event.text("id")).unwrap_or_default(),
            gist.kind,
            gist.who,
            gist.outcome,
            format!("{} {}", gist.subject, clip(gist.detail, 160)).trim(),
        ]
        .map(str::to_owned)
    };
    out::table(&["time (utc)", "id", "kind", "who", "outcome", "what"], events.iter().map(row), empty);
}

pub fn show_trace(indent: &str, trace: &Trace) {
    for moment in &trace.moments {
        let text = if moment.stage == "card" {
            moment.text.replace('\n', &format!("\n{indent}{:25}", ""))
        } else {
            one_line(&clip(&moment.text, 4000))
        };
        let link = moment
            .link
            .as_ref()
            .filter(|link| link.starts_with("req_"))
            .map(|link| format!(" ({link})"))
            .unwrap_or_default();
        let time = format!("{indent}{}  ", moment.at.to_string().get(11..23).unwrap_or_default());
        out::styled(&[
            (out::DIM, &time),
            (out::NOTE, &format!("{:11}", moment.stage)),
            (out::PLAIN, &text),
            (out::DIM, &link),
        ]);
    }
}

/// Events reach the store a little out of order, so each look goes back a few seconds.
async fn follow(context: &Context, gateway: &Gateway, mut search: Search) -> Result<()> {
    let (mut seen, mut floor) = (std::collections::HashSet::new(), None);
    while !out::is_closed() {
        let events = gateway.search(&Person::operator(), &search).await?;
        let floor =
            floor.get_or_insert_with(|| events.last().map(|oldest| oldest.at("at").plain()).unwrap_or_default());
        for event in events
            .iter()
            .rev()
            .filter(|event| !seen.contains(&event.at("id").plain()) && event.at("at").plain() >= *floor)
        {
            let gist = gist(event);
            if context.json {
                out::json_line(event)
            } else {
                say!(
                    "{}",
                    one_line(&[&gist.at, gist.kind, gist.who, gist.outcome, gist.subject, gist.detail].join("  "))
                )
            }
        }
        seen = events.iter().map(|event| event.at("id").plain()).collect();
        (search.since, search.limit) = ("60s".to_owned(), Some(100_000));
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

impl Audit {
    pub async fn run(self, context: &Context) -> Result<bool> {
        let purpose = match self {
            Self::Verify(verify) => return verify.run(context).await,
            Self::Trace { .. } | Self::Replay { .. } => Purpose::Command,
            _ => Purpose::Records,
        };
        context.open_for(purpose, async |gateway| self.read(context, gateway).await).await
    }

    async fn read(self, context: &Context, gateway: &Gateway) -> Result<bool> {
        let person = &Person::operator();
        match self {
            Self::Tail { filter, follow: true } => follow(context, gateway, filter.into()).await?,
            Self::Tail { filter, .. } => context
                .print(&Vec::from_iter(gateway.search(person, &filter.into()).await?.into_iter().rev()), |events| {
                    show_events(events, "No events.")
                }),
            Self::Search(filter) => context.print(&gateway.search(person, &filter.into()).await?, |events| {
                show_events(events, "No event matches.")
            }),
            Self::Trace { id, .. } if id.starts_with("req_") || id.starts_with("op_") => {
                context.print(&gateway.trace(person, &id).await?, |trace| show_trace("", trace))
            }
            Self::Trace { id, since } => {
                let effects = gateway.side_effects(person, &id, moment(&since.unwrap_or_default())?).await?;
                let rows = effects.iter().map(|one| {
                    let (undo, route) = (
                        if one.undoable { "yes" } else { "no" },
                        one.tainted_by
                            .as_ref()
                            .map_or_else(|| "directly".to_owned(), |read| format!("tainted by {read}")),
                    );
                    [one.operation.as_str(), &one.at.readable(), &one.tool, &one.user, one.state.as_str(), undo, &route]
                        .map(str::to_owned)
                });
                context.print(&effects, |_| {
                    out::table(
                        &["id", "time", "tool", "user", "state", "undo", "how"],
                        rows,
                        &format!("No side effect followed from {id}."),
                    )
                });
            }
            Self::Sample { filter, checked, .. } if checked.is_empty() => {
                context.print(&gateway.sample(person, &filter.into()).await?, |events| {
                    show_events(events, "No read matches.");
                    out::hint("`vouchsafe audit trace ID` shows one, and `audit sample --checked ID` marks it.");
                })
            }
            Self::Sample { checked, note, .. } => {
                for request in &checked {
                    gateway.mark_checked(person, request, note.as_deref().unwrap_or_default()).await?;
                }
                context.print(&checked, |checked| say!("Marked {} as checked.", out::count(checked.len(), "call")));
            }
            Self::Replay { filter, candidate } => {
                let (candidate, spinner) = (
                    candidate.map(|path| config::Config::load(&path)).transpose()?,
                    out::progress("Deciding again", None),
                );
                gateway.catch_up().await?;
                let replay = gateway.replay(person, Search::from(filter).query()?, candidate).await?;
                drop(spinner);
                context.print(&replay, |replay| {
                    let rows =
                        replay.differences.iter().map(|one| [&one.request, &one.tool, &one.user, &one.was, &one.now]);
                    out::table(&["id", "tool", "user", "was", "now"], rows, "Every decision is the same.");
                    say!(
                        "{} decided again, {} differently; {} had no decision or no payload.",
                        out::count(replay.replayed, "call"),
                        replay.differences.len(),
                        replay.skipped
                    );
                });
                return Ok(replay.differences.is_empty());
            }
            Self::Export { format, checkpoint } => proof::export(gateway, format, checkpoint).await?,
            Self::Verify(_) => {}
        }
        Ok(true)
    }
}
