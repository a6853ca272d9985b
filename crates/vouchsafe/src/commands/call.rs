//! `tools`, `call` and `explain`.

use std::io::Read;

use anyhow::{Context as _, Result, ensure};
use eval::client::Outcome;
use gateway::{Gateway, call::Call, catalog::ToolInfo};
use protocol::{json::Document, text::clip};
use rules::{Caller, gates::Need};

use super::Context;
use crate::{
    cli::Proposal,
    out::{self, say},
};

pub async fn tools(context: &Context, caller: &Caller) -> Result<()> {
    let tools = context.with_gateway(async |gateway| Ok(gateway.tools(caller))).await?;
    let row = |tool: &ToolInfo| {
        let about = tool.suspended.as_ref().map_or_else(
            || clip(tool.description.trim().lines().next().unwrap_or_default(), 90).into_owned(),
            |why| format!("SUSPENDED: {why}"),
        );
        [tool.name.clone(), tool.effect.to_string(), tool.version.short(), about]
    };
    let empty = &format!(
        "No tools. Name some under `expose` or `tools` in {}, and run `vouchsafe review`.",
        context.path.display()
    );
    context
        .print(&tools, |tools| out::table(&["tool", "effect", "version", "description"], tools.iter().map(row), empty));
    Ok(())
}

fn arguments(gateway: &Gateway, given: &str) -> Result<Document> {
    let (limits, mut bytes) = (gateway.snapshot().config.file.limits, Vec::new());
    let source: &mut dyn Read = if given == "-" { &mut std::io::stdin() } else { &mut given.as_bytes() };
    source.take(limits.request.0 as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= limits.request.0,
        "The arguments are larger than the limit of {} bytes (limits.request).",
        limits.request.0
    );
    Document::from_bytes(bytes, limits.depth)
        .context("The arguments must be a JSON object, like '{\"order_id\": \"A-1001\"}'")
}

pub async fn call(context: &Context, Proposal { tool, arguments: given, who }: Proposal) -> Result<bool> {
    let calling = context.with_gateway(async |gateway| {
        let arguments = arguments(gateway, &given)?;
        gateway.prepare_to_call().await?;
        super::serve::lend_keys(gateway).await;
        let (called, snapshot) =
            (gateway.call_as(who.caller(), &tool, Some(arguments.root())).await, gateway.snapshot());
        called.map_err(|error| match (&error, snapshot.tools.get(&tool)) {
            (gateway::Error::NotFound(_), Some(hidden)) => {
                anyhow::anyhow!("{tool} is only for {}. Give one as --role.", hidden.roles.join(", "))
            }
            (gateway::Error::NotFound(_), None) => {
                anyhow::anyhow!(
                    "There is no tool {tool}; {}",
                    config::diagnostic::suggest(&tool, snapshot.tools.keys().map(String::as_str))
                )
            }
            _ => error.into(),
        })
    });
    let outcome = Outcome(calling.await?);
    context.print(&outcome.0, |result| {
        say!("{}", Some(outcome.text()).filter(|text| !text.is_empty()).unwrap_or_else(|| result.to_string()))
    });
    match (outcome.code(), outcome.own("state")) {
        _ if context.json => {}
        (_, "pending") => out::hint(format!("\nTo say yes: vouchsafe ops approve {}", outcome.own("operation"))),
        ("denied" | "not_found" | "unavailable" | "suspended" | "result_withheld" | "upstream_error", _) => {
            out::hint(format!("\nFor the cause: vouchsafe audit trace {}", outcome.own("request")))
        }
        _ => {}
    }
    Ok(outcome.code() == "ok")
}

pub async fn explain(context: &Context, Proposal { tool, arguments: given, who }: Proposal) -> Result<bool> {
    let explaining = context.with_gateway(async |gateway| {
        let (arguments, principal) = (arguments(gateway, &given)?, gateway.principal(who.caller()));
        super::serve::lend_keys(gateway).await;
        Ok(gateway.explain(Call::plain(&principal, &tool, Some(arguments.root()))).await)
    });
    let explanation = explaining.await?;
    context.print(&explanation, |explanation| {
        let style = if explanation.decision == "allow" {
            out::GOOD
        } else if explanation.decision == "deny" {
            out::BAD
        } else {
            out::WARN
        };
        let about = explanation
            .effect
            .zip(explanation.version)
            .map(|(effect, version)| format!(" ({effect}, {})", version.short()))
            .unwrap_or_default();
        out::styled(&[(style.bold(), explanation.decision), (out::PLAIN, &format!(": {tool}{about}"))]);
        for gate in &explanation.gates {
            match &gate.need {
                Need::Confirm => say!("  The user confirms: {}", gate.why),
                Need::Approve { role, quorum } => say!("  {quorum} with the role {role} must approve: {}", gate.why),
            }
        }
        explanation.reason.iter().for_each(|reason| say!("  Cause: {reason}"));
        explanation.text.iter().for_each(|text| say!("  The model reads: {}", text.replace('\n', "\n    ")));
    });
    Ok(explanation.decision != "deny")
}
