//! Checks a config as a whole and compiles it. Every fault is reported, not only the first.

mod exposed;
mod expressions;
mod resource;
mod settings;
mod step;
mod task;
mod tool;
mod upstream;

use std::{collections::HashMap, fmt::Display, sync::Arc};

use indexmap::IndexMap;
use rules::{
    catalog::{Definition, Resource, Tool, is_publishable},
    policy::{Fault, Policies},
    screening::Secrets,
};

use crate::{
    Config, Diagnostic, Diagnostics, RESERVED_NAMES, Severity, Snapshot,
    diagnostic::{At, suggest},
};

const MAX_DIAGNOSTICS: usize = 200;

struct Compiler<'a> {
    config: &'a Config,
    upstreams: IndexMap<&'a str, upstream::Catalog<'a>>,
    resources: HashMap<&'a str, Arc<Resource>>,
    policies: Policies,
    /// The shape of each named limit, which tools that share it must agree on.
    shared_limits: HashMap<String, (String, bool)>,
    expressions: expressions::Cache,
    /// The text of each schema that is known to compile, or already reported.
    checked_schemas: std::collections::HashSet<String>,
    found: Vec<Diagnostic>,
}

pub fn compile(config: Arc<Config>, accepted: &[Definition]) -> Result<Snapshot, Diagnostics> {
    let mut compiler = Compiler {
        config: &config,
        upstreams: IndexMap::new(),
        resources: HashMap::new(),
        policies: Policies::default(),
        shared_limits: HashMap::new(),
        expressions: HashMap::new(),
        checked_schemas: Default::default(),
        found: Vec::new(),
    };
    compiler.settings();
    let has_policy = compiler.read_policy();
    compiler.read_upstreams(accepted);
    compiler.read_resources();
    let mut tools = compiler.task_tools();
    tools.extend(compiler.exposed_tools());
    let (prompts, passages, probes) = (compiler.prompts(), compiler.passages(), compiler.probes());
    let (tools, prompts) = (compiler.by_name(tools), compiler.by_name(prompts));
    if has_policy && compiler.found.iter().all(|found| found.severity != Severity::Error) {
        let passed = passages.iter().flat_map(|passage| [&passage.read.name, &passage.complete.name]);
        compiler.check_policy_names(&tools.keys().chain(prompts.keys()).chain(passed).map(String::as_str).collect());
    }

    let Compiler { upstreams, found, .. } = compiler;
    let (errors, warnings): (Vec<_>, Vec<_>) = found.into_iter().partition(|found| found.severity == Severity::Error);
    if !errors.is_empty() {
        return Err(Diagnostics(errors));
    }
    let reached = |catalog: &upstream::Catalog<'_>| {
        catalog
            .accepted
            .values()
            .filter(|one| catalog.wanted.covers(one.kind, &one.name))
            .map(|one| (*one).clone())
            .collect::<Vec<_>>()
    };
    let mut sources = config.sources.clone();
    sources.definitions = upstreams.values().flat_map(reached).collect();
    let wanted = upstreams.into_iter().map(|(name, catalog)| (name.to_owned(), catalog.wanted)).collect();
    let secrets = Secrets::new(config.credentials());
    Ok(Snapshot {
        digest: sources.digest(),
        tools,
        prompts,
        passages,
        probes,
        definitions: sources.definitions,
        secrets,
        warnings,
        wanted,
        config,
    })
}

impl Compiler<'_> {
    fn report(&mut self, diagnostic: Diagnostic) {
        let alike = self.found.iter().filter(|found| found.severity == diagnostic.severity).count();
        if alike < MAX_DIAGNOSTICS && !self.found.contains(&diagnostic) {
            self.found.push(diagnostic);
        }
    }

    fn error(&mut self, at: &At, message: impl Display) {
        self.report(self.config.error(at, message));
    }

    fn warn(&mut self, at: &At, message: impl Display) {
        self.report(Diagnostic { severity: Severity::Warning, ..self.config.error(at, message) });
    }

    /// Reports an error, and gives `None` in place of what could not be made.
    fn or_error<T>(&mut self, at: &At, made: Result<T, impl Display>) -> Option<T> {
        made.map_err(|message| self.error(at, message)).ok()
    }

    fn policy_fault(&mut self, severity: Severity, fault: Fault) {
        let file =
            self.config.file.policy.as_ref().map(|name| self.config.path.with_file_name(name)).unwrap_or_default();
        self.report(Diagnostic { severity, ..Diagnostic::error(file.display(), fault.line, fault.message) });
    }

    fn read_policy(&mut self) -> bool {
        let text = self.config.file.policy.as_ref().and_then(|name| self.config.sources.files.get(name));
        match Policies::parse(text.map_or(Policies::PERMIT_ALL, |text| text)) {
            Ok(policies) => self.policies = policies,
            Err(fault) => self.policy_fault(Severity::Error, fault),
        }
        text.is_some()
    }

    /// A forbid that names no tool would quietly forbid nothing.
    fn check_policy_names(&mut self, known: &std::collections::HashSet<&str>) {
        let unknown: Vec<_> = self
            .policies
            .named_tools()
            .filter(|(name, _)| !known.contains(name))
            .map(|(name, line)| (name.to_owned(), line))
            .collect();
        for (name, line) in unknown.into_iter().take(MAX_DIAGNOSTICS) {
            let (severity, message) = if self.upstreams.values().any(|catalog| catalog.may_publish(&name)) {
                (Severity::Warning, format!("no tool named {name} has been reviewed yet"))
            } else {
                (Severity::Error, format!("there is no tool named {name}; {}", suggest(&name, known.iter().copied())))
            };
            self.policy_fault(severity, Fault { line, message });
        }
    }

    /// Sorts by name, and finds names and ids that clash.
    fn by_name(&mut self, mut tools: Vec<(At, Tool)>) -> IndexMap<String, Arc<Tool>> {
        let most = self.config.file.limits.tools;
        if tools.len() > most {
            self.error(
                &At::of(&["limits", "tools"]),
                format!("there are {} tools, and the limit is {most}", tools.len()),
            );
        }
        tools.sort_by(|(_, a), (_, b)| a.name.cmp(&b.name));
        let (mut named, mut ids) = (IndexMap::<String, Arc<Tool>>::with_capacity(tools.len()), HashMap::new());
        let source = |tool: &Tool| {
            tool.steps
                .first()
                .filter(|_| tool.passes_through)
                .map_or_else(|| format!("tools.{}", tool.name), |step| step.call.target.label())
        };
        for (at, tool) in tools {
            if !is_publishable(&tool.name) || RESERVED_NAMES.contains(&tool.name.as_str()) {
                self.error(
                    &at,
                    format!(
                        "`{}` can't be a tool's name: use up to 48 of A-Z, a-z, 0-9, _ and -, and none of {}",
                        tool.name,
                        RESERVED_NAMES.join(", ")
                    ),
                );
            } else if let Some(other) = named.get(&tool.name) {
                self.error(
                    &at,
                    format!(
                        "{} and {} would both be published as `{}`; give one a `name`, or its upstream a `prefix`",
                        source(other),
                        source(&tool),
                        tool.name
                    ),
                );
            } else if let Some(other) = ids.insert(tool.id.clone(), tool.name.clone()) {
                self.error(&at, format!("{other} and {} have the same id, `{}`", tool.name, tool.id));
            }
            named.insert(tool.name.clone(), Arc::new(tool));
        }
        named
    }
}
