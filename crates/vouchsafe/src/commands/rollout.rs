//! `rollout`: the candidate, and past snapshots.

use anyhow::{Context as _, Result};
use gateway::{Gateway, Person};
use protocol::json::{At, json};

use super::Context;
use crate::{
    cli::Rollout,
    out::{self, say},
};

async fn status(context: &Context, gateway: &Gateway) -> Result<()> {
    gateway.catch_up().await?;
    context.print(&gateway.rollout(&Person::operator()).await?, |status| {
        say!("Live: {}", status.live.short());
        let Some(candidate) = status.candidate else {
            return say!("There is no candidate. `rollout` in the config names one.");
        };
        say!(
            "Candidate: {} ({})\nTools that differ: {}\n",
            candidate.short(),
            status.mode,
            Some(status.changed_tools.join(", ")).filter(|names| !names.is_empty()).unwrap_or("none".to_owned())
        );
        let rows = status.differences.iter().map(|event| {
            ["origin", "tool", "user", "live", "candidate", "screening"]
                .map(|name| event.text(name).unwrap_or_default())
        });
        out::table(
            &["id", "tool", "user", "live", "candidate", "screening"],
            rows,
            "The shadow has recorded no difference.",
        );
    });
    Ok(())
}

pub async fn run(context: &Context, rollout: Rollout) -> Result<()> {
    let showing = context.with_gateway(async |gateway| {
        match rollout {
            Rollout::Status => status(context, gateway).await?,
            Rollout::History => {
                let (snapshots, live) = (gateway.snapshots(&Person::operator()).await?, gateway.snapshot().digest);
                let listed: Vec<_> = snapshots
                    .iter()
                    .map(|(digest, at)| json!({ "snapshot": digest, "at": at, "live": *digest == live }))
                    .collect();
                let rows = snapshots.iter().map(|(digest, at)| {
                    [digest.short(), at.readable(), if *digest == live { "live" } else { "" }.to_owned()]
                });
                context.print(&listed, |_| {
                    out::table(&["snapshot", "first served", ""], rows, "Nothing has been served yet.")
                });
            }
            Rollout::Show { snapshot, file } => {
                let sources = gateway.snapshot_sources(&Person::operator(), &snapshot).await?;
                let names = sources.files.keys().map(|name| name.display().to_string()).collect::<Vec<_>>().join(", ");
                let text = match &file {
                    Some(name) => sources
                        .files
                        .get(name)
                        .with_context(|| format!("The snapshot has no such file. It has: {names}"))?
                        .replace("\r\n", "\n")
                        .replace('\t', "    "),
                    None => config::yaml::block(&sources.config.0, 0),
                };
                context.print(&json!({ "config": sources.config.0, "files": sources.files }), |_| {
                    say!("{}", text.trim_end())
                });
                (file.is_none() && !names.is_empty() && !context.json)
                    .then(|| out::hint(format!("It also has {names}; --file prints one.")));
            }
        }
        Ok(())
    });
    showing.await
}
