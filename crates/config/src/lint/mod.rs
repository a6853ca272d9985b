//! Advice on tool design, and findings for a reviewer. These are guesses, so they only ever warn.

mod design;
mod review;
mod safety;
mod words;

pub use review::{findings, suggest_effect};
use rules::catalog::Tool;
pub use words::{looks_secret, split_words};

use crate::{
    Diagnostic, Severity, Snapshot,
    diagnostic::{At, suggest},
    file::Either,
};

pub const RULES: [&str; 12] = [
    "name",
    "description",
    "free-text",
    "units",
    "confusable",
    "mixed-action",
    "admin",
    "unchecked-id",
    "no-recovery",
    "third-party-write",
    "long-lived-secret",
    "outside-text",
];

/// A rule's name, and its finding with the fix.
type Finding = (&'static str, String);

/// Where a tool is set up.
fn place(snapshot: &Snapshot, tool: &Tool) -> At {
    let Some(target) = tool.steps.first().map(|step| &step.call.target).filter(|_| tool.passes_through) else {
        return At::of(&["tools", &tool.name]);
    };
    let keys =
        || snapshot.config.file.upstreams.get(&target.upstream).into_iter().flat_map(|upstream| upstream.expose.keys());
    let matches =
        |glob: &&String| globset::Glob::new(glob).is_ok_and(|glob| glob.compile_matcher().is_match(&target.name));
    let key = keys().find(|key| **key == target.name).or_else(|| keys().find(matches));
    At::of(&["upstreams", &target.upstream, "expose", key.map_or("", String::as_str)])
}

pub fn lint(snapshot: &Snapshot) -> Vec<Diagnostic> {
    let (config, file) = (&snapshot.config, &snapshot.config.file);
    let mut found: Vec<(At, Finding)> = Vec::new();
    let confusable = design::confusable(snapshot);
    for tool in snapshot.tools.values() {
        let twins = confusable.iter().filter(|(name, _)| *name == tool.name).map(|(_, finding)| finding.clone());
        let findings: Vec<_> = design::check(tool).into_iter().chain(safety::check(tool)).chain(twins).collect();
        let at = if findings.is_empty() { At::default() } else { place(snapshot, tool) };
        found.extend(findings.into_iter().map(|(rule, text)| (at.clone(), (rule, format!("{}: {text}", tool.name)))));
    }
    found.extend(file.upstreams.iter().flat_map(|(name, upstream)| safety::check_upstream(name, upstream)));

    let exposed = file.upstreams.iter().flat_map(|(name, upstream)| {
        let full = upstream.expose.iter().filter_map(|(key, settings)| {
            if let Either::Full(tool) = settings { Some((key, &tool.waive)) } else { None }
        });
        full.map(move |(key, waive)| (At::of(&["upstreams", name, "expose", key]), waive))
            .chain([(At::of(&["upstreams", name]), &upstream.waive)])
    });
    let waivers: Vec<_> = file
        .tools
        .iter()
        .map(|(name, tool)| (At::of(&["tools", name]), &tool.waive))
        .chain(exposed)
        .filter(|(_, waive)| !waive.is_empty())
        .collect();
    let faulty = waivers
        .iter()
        .flat_map(|(at, waive)| waive.iter().map(move |(rule, reason)| (at.key("waive").key(rule), rule, reason)))
        .filter_map(|(at, rule, reason)| match () {
            () if !RULES.contains(&rule.as_str()) => {
                Some(config.error(&at, format!("there is no lint `{rule}`; {}", suggest(rule, RULES))))
            }
            () => reason.trim().is_empty().then(|| config.error(&at, "a waiver needs a reason")),
        });
    let is_waived = |at: &At, rule: &str| {
        waivers.iter().any(|(scope, waive)| at.0.starts_with(&scope.0) && waive.contains_key(rule))
    };
    let warnings = found.iter().filter(|(at, (rule, _))| !is_waived(at, rule));
    faulty
        .chain(warnings.map(|(at, (rule, text))| Diagnostic {
            severity: Severity::Warning,
            rule: Some(rule),
            message: text.clone(),
            ..config.error(at, "")
        }))
        .collect()
}
