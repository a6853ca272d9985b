//! `doctor`: tries all that the gateway depends on, and says how to fix each fault.

use std::sync::Arc;

use anyhow::Result;
use config::file::Either;
use gateway::{Gateway, Person, catalog::Standing};
use serde::Serialize;

use super::Context;
use crate::out;

#[derive(Serialize)]
struct Finding {
    what: String,
    ok: bool,
    detail: String,
    fix: Option<String>,
}

fn finding(what: impl Into<String>, outcome: Result<String, String>, fix: &str) -> Finding {
    Finding {
        what: what.into(),
        ok: outcome.is_ok(),
        fix: outcome.is_err().then(|| fix.to_owned()),
        detail: outcome.unwrap_or_else(|why| why),
    }
}

async fn upstreams(gateway: &Arc<Gateway>) -> Result<Vec<Finding>> {
    let (snapshot, review, mut found) = (gateway.snapshot(), gateway.review(&Person::operator()).await?, Vec::new());
    let health = gateway.health(&Person::operator())?;
    for (name, settings) in &snapshot.config.file.upstreams {
        let what = format!("upstream {name}");
        if health.iter().any(|one| one.upstream == *name && one.state == "revoked") {
            found.push(finding(
                what,
                Err("it, or its credential, is revoked".to_owned()),
                "`vouchsafe restore` lifts that.",
            ));
            continue;
        }
        if let Some(url) = &settings.rest {
            let (ca, fix) = (
                settings.ca.as_ref().map(|ca| snapshot.config.resolve(ca)),
                "Start it, or correct `rest`. For a private certificate authority, set `ca`.",
            );
            found.push(finding(
                what,
                upstream::http::try_connecting(url, ca).await.map(|()| "it takes connections".to_owned()),
                fix,
            ));
            continue;
        }
        let own = || review.items.iter().filter(|item| item.upstream == *name);
        let (waiting, faulty) = (
            own().filter(|item| item.awaits_review()).count(),
            own().find(|item| matches!(item.standing, Standing::Unusable | Standing::Removed)),
        );
        found.push(match (review.unreachable.iter().find(|(upstream, _)| upstream == name), &settings.sandbox) {
            (Some((_, why)), _) if why.contains("; run `vouchsafe") => {
                finding(what, Err(why.clone()), "Then run this again.")
            }
            (Some((_, why)), _) if settings.mcp.is_some() => {
                finding(what, Err(why.clone()), "Start it, or correct `mcp` and `auth`.")
            }
            (Some((_, why)), Some(Either::Short(_))) => {
                finding(what, Err(why.clone()), "Run its command by hand, and see what it prints.")
            }
            (Some((_, why)), _) => finding(
                what,
                Err(why.clone()),
                "Check its command, and grant the paths and hosts that it needs under `sandbox`.",
            ),
            _ if waiting > 0 => finding(
                what,
                Err(format!("{} to review", out::count(waiting, "definition"))),
                "Run `vouchsafe review`.",
            ),
            _ => finding(
                what,
                faulty.map_or_else(
                    || Ok(format!("{} accepted", out::count(own().count(), "definition"))),
                    |item| Err(format!("{} is {}", item.name, item.standing)),
                ),
                "`vouchsafe review` says why.",
            ),
        });
    }
    Ok(found)
}

async fn examine(gateway: &Arc<Gateway>) -> Result<Vec<Finding>> {
    let snapshot = gateway.snapshot();
    // It is read in a write transaction, which shows that the store takes one.
    let restored = gateway.store.write(|tx| tx.setting(store::ledger::RESTORED)).await?;
    let held = |taken| Err(format!("writes are held back, since it was restored from a backup of {taken}"));
    let kind = if snapshot.config.file.database.is_some() { "PostgreSQL" } else { "SQLite" };
    let mut found = vec![finding(
        "store",
        restored.map_or_else(|| Ok(format!("{kind} takes writes")), held),
        "Check what was sent since then, and run `vouchsafe store reconciled`.",
    )];
    if snapshot
        .config
        .file
        .upstreams
        .values()
        .any(|upstream| upstream.command.is_some() && !matches!(upstream.sandbox, Some(Either::Short(_))))
    {
        let fix = "It needs Linux 6.2 with Landlock and unprivileged user namespaces. To do without, set `sandbox: off` on the upstream.";
        found.push(finding(
            "sandbox",
            upstream::child::try_sandbox().await.map(|()| "the kernel enforces it".to_owned()),
            fix,
        ));
    }
    for (url, keys) in gateway.try_issuers().await {
        found.push(finding(
            format!("issuer {url}"),
            keys.map(|keys| out::count(keys, "signing key")),
            "`url` must be the tokens' `iss` exactly. If it has no discovery document, set `jwks`.",
        ));
    }
    Ok(found.into_iter().chain(upstreams(gateway).await?).collect())
}

pub async fn run(context: &Context) -> Result<bool> {
    let (config, spinner) = (context.load()?, out::progress("Trying everything", None));
    let examined = super::open_for(config, gateway::Purpose::Command, async |gateway| {
        super::serve::lend_keys(gateway).await;
        examine(gateway).await
    });
    let found = examined.await.or_else(|error| match error.downcast_ref() {
        Some(gateway::Error::Store(why)) => {
            Ok(vec![finding("store", Err(why.to_string()), "Check `database`, `data_dir` and VOUCHSAFE_KEY.")])
        }
        _ => Err(error),
    })?;
    drop(spinner);
    context.print(&found, |found| {
        for Finding { what, ok, detail, fix } in found {
            let mark = if *ok { (out::GOOD, "ok    ") } else { (out::BAD, "FAULT ") };
            out::styled(&[mark, (out::BOLD, what), (out::PLAIN, &format!(": {}", protocol::text::one_line(detail)))]);
            fix.iter().for_each(|fix| out::say!("      {fix}"));
        }
    });
    Ok(found.iter().all(|finding| finding.ok))
}
