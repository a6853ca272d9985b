//! Guards that a tool or an upstream seems to need and lacks.

use rules::{
    catalog::{Effect, Step, Tool, Via},
    schema::root_properties,
};

use super::{
    Finding,
    words::{has_any, looks_secret, split_words},
};
use crate::{
    diagnostic::At,
    file::{Secret, Upstream},
};

pub(super) fn check(tool: &Tool) -> Vec<Finding> {
    let mut found = Vec::new();
    let path = |step: &Step| {
        if let Via::Rest(endpoint) = &step.call.target.via { endpoint.path.clone() } else { String::new() }
    };
    let reached =
        tool.steps.iter().map(|step| format!("{} {}", step.call.target.name, path(step))).collect::<Vec<_>>().join(" ");
    if tool.roles.is_empty()
        && has_any(&format!("{} {reached}", tool.name), "admin impersonate sudo purge truncate wipe superuser")
    {
        found.push((
            "admin",
            "it looks like an administrator's operation; give it `roles`, or put it under `never`".to_owned(),
        ));
    }
    let is_checked =
        |name: &String| tool.resources.iter().flat_map(|used| used.ids.paths()).any(|path| path.get(1) == Some(name));
    for (name, _) in root_properties(tool.arguments.schema.source()) {
        let is_id = split_words(name).last().is_some_and(|word| word == "id" || word == "ids");
        if is_id
            && !is_checked(name)
            && tool.returns.as_ref().is_none_or(|returns| returns.owner.is_none() || tool.writes())
        {
            found.push(("unchecked-id", format!("nothing checks whose record `{name}` is; name it under `resources`")));
        }
    }
    let is_bare =
        |step: &&Step| step.writes && step.resend.is_none() && step.lookup.is_none() && step.refused.is_none();
    if let Some(step) = tool.steps.iter().find(is_bare).filter(|_| tool.effect == Effect::Critical) {
        found.push((
            "no-recovery",
            format!(
                "a lost reply from {} will need an operator; declare `recover`, or `refused` for its errors",
                step.call.target.label()
            ),
        ));
    }
    if let Some(step) = tool
        .steps
        .iter()
        .find(|step| step.writes && step.call.target.third_party)
        .filter(|_| tool.effect == Effect::Write && !tool.confirm)
    {
        found.push((
            "third-party-write",
            format!(
                "it writes to the third party {} with nobody asked; make it `critical`, or set `confirm`",
                step.call.target.upstream
            ),
        ));
    }
    let outsiders =
        "ticket tickets comment comments review reviews email emails mail message messages issue issues inbox feedback";
    if !tool.untrusted && !tool.closed && !tool.writes() && has_any(&format!("{} {reached}", tool.name), outsiders) {
        found.push((
            "outside-text",
            "it may return text that outsiders wrote; set `untrusted: true`, or give it a closed `output`".to_owned(),
        ));
    }
    found
}

pub(super) fn check_upstream(name: &str, upstream: &Upstream) -> Option<(At, Finding)> {
    upstream.secrets().iter().find(|(name, secret)| matches!(secret, Secret::Fixed(_)) && looks_secret(name))?;
    let text = format!(
        "{name} has one long-lived secret for every user; prefer `call-token`, `exchange`, `oauth` or a `user_secret`"
    );
    Some((
        At::of(&["upstreams", name, if upstream.command.is_some() { "env" } else { "auth" }]),
        ("long-lived-secret", text),
    ))
}
