//! What task tools and exposed tools have in common.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use protocol::{
    Digest,
    json::{At as _, Value, json},
};
use rules::{
    catalog::{Arguments, Effect, Repeat, ResourceUse, Step, Target, Tool, With},
    expr::{Template, Use},
    limits::Limit,
    policy::Subject,
    schema::{Schema, is_choice, publish_input, resolve, root_properties},
    screening::{Redaction, Returns},
};

use super::{Compiler, expressions::Names};
use crate::{
    Severity,
    diagnostic::{At, suggest},
    file::{self, WhenTainted},
};

/// Settings that are checked as they are when an operation runs, and so don't make a new version.
const UNVERSIONED: [&str; 6] = ["limits", "roles", "rate_limit", "risk", "waive", "name"];

/// The parts that differ between the kinds of tool.
pub(super) struct Draft<'d> {
    pub(super) at: &'d At,
    pub(super) name: String,
    pub(super) settings: &'d file::Tool,
    pub(super) effect: Effect,
    /// The entry to publish, before its name, input schema and annotations are set.
    pub(super) entry: Value,
    pub(super) arguments: Arguments,
    pub(super) resources: Vec<ResourceUse>,
    /// What is in scope before the first step, and after the last.
    pub(super) names: (Names, Names),
    pub(super) steps: Vec<Step>,
    pub(super) result: Option<Template>,
    pub(super) output: Option<Schema>,
    pub(super) closed: bool,
}

/// Whether a schema takes names that it doesn't declare.
pub(super) fn is_open(schema: &Value) -> bool {
    schema.get("patternProperties").is_some()
        || schema.get("additionalProperties").is_some_and(|extra| *extra != Value::Bool(false))
}

impl Compiler<'_> {
    /// The tool's resources, and the names in scope once they are fetched.
    pub(super) fn resources_of(&mut self, at: &At, settings: &file::Tool, input: &Value) -> (Vec<ResourceUse>, Names) {
        let declared = root_properties(input);
        let mut names = if is_open(input) {
            Names::of_caller().with("args")
        } else {
            Names::of_caller().with_fields("args", declared.iter().map(|(name, _)| name))
        };
        let mut used = Vec::new();
        for (kind, ids) in &settings.resources {
            let at = at.key("resources").key(kind);
            let resource = self.resources.get(kind.as_str()).cloned().ok_or_else(|| {
                format!("there is no resource `{kind}`; {}", suggest(kind, self.resources.keys().copied()))
            });
            let (resource, ids) = (self.or_error(&at, resource), self.expression(&at, ids, Use::Sent, &names));
            used.extend(resource.zip(ids).map(|(resource, ids)| ResourceUse { resource, ids }));
            names = names.with(kind);
        }
        (used, names)
    }

    pub(super) fn finish(&mut self, draft: Draft<'_>) -> Tool {
        let Draft {
            at,
            name,
            settings,
            effect,
            mut entry,
            arguments,
            resources,
            names: (before, after),
            steps,
            result,
            output,
            closed,
        } = draft;
        let id = settings.id.clone().unwrap_or_else(|| name.clone());
        self.check_settings(at, settings, effect, arguments.schema.source());
        let (policy, faults) = self.policies.slice(&Subject {
            name: &name,
            effect,
            input: arguments.schema.source(),
            resources: &resources,
        });
        faults.into_iter().for_each(|fault| self.policy_fault(Severity::Error, fault));

        let fetches = resources.iter().filter_map(|used| used.resource.fetch.as_ref().map(|fetch| &fetch.call));
        let mut targets: Vec<Arc<Target>> =
            steps.iter().flat_map(Step::invocations).chain(fetches).map(|call| call.target.clone()).collect();
        targets.sort_by(|a, b| (&a.upstream, &a.name).cmp(&(&b.upstream, &b.name)));
        targets.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let upstreams: Vec<_> =
            targets.iter().map(|target| target.upstream.clone()).collect::<BTreeSet<_>>().into_iter().collect();
        let config = self.config;
        let of_steps: Vec<_> =
            steps.iter().filter_map(|step| config.file.upstreams.get(&step.call.target.upstream)).collect();
        let is_untrusted = |target: &Target| {
            target.third_party
                || config.file.upstreams.get(&target.upstream).is_some_and(|upstream| upstream.untrusted == Some(true))
        };
        let is_quoted = |used: &&ResourceUse| {
            result.iter().flat_map(Template::paths).any(|path| path.first() == Some(&used.resource.kind))
        };
        let quoted =
            resources.iter().filter(is_quoted).filter_map(|used| used.resource.fetch.as_ref().map(|fetch| &fetch.call));
        let untrusted = settings.untrusted == Some(true)
            || steps.iter().flat_map(Step::invocations).chain(quoted).any(|call| is_untrusted(&call.target));
        if settings.untrusted == Some(false) && untrusted {
            self.error(&at.key("untrusted"), "its upstream's text taints; use `trust: internal` or a closed `output`");
        }
        let passes_through = steps.first().is_some_and(|step| matches!(step.call.with, With::Arguments));

        let mut own = at.0.iter().fold(&config.tree, |value, key| value.at(key)).clone();
        own.as_object_mut()
            .into_iter()
            .for_each(|settings| settings.retain(|key, _| !UNVERSIONED.contains(&key.as_str())));
        let reached: Vec<_> = targets
            .iter()
            .filter_map(|target| Some(self.upstreams.get(target.upstream.as_str())?.fingerprint(target)))
            .collect();
        let kinds: Vec<_> = settings.resources.keys().map(|kind| config.tree.at("resources").at(kind)).collect();
        let of_api = steps.first().is_some_and(|step| passes_through && step.call.target.pin().is_none());
        let own = if own.is_string() { json!({ "effect": own }) } else { own };
        let version =
            Digest::of("version", &json!([own, reached, kinds, of_api.then(|| [&entry, arguments.schema.source()])]));

        entry.set("name", name.as_str());
        settings.description.iter().for_each(|description| entry.set("description", description.as_str()));
        if entry.get("arguments").is_none() {
            entry.set("inputSchema", publish_input(arguments.schema.source()));
            let (reads, third_party) = (effect == Effect::Read, targets.iter().any(|target| target.third_party));
            entry.set("annotations", json!({ "readOnlyHint": reads, "destructiveHint": effect == Effect::Critical, "idempotentHint": reads, "openWorldHint": third_party }));
        }
        let mut redaction = Redaction::default();
        for (index, rule) in settings.redact.iter().enumerate() {
            self.or_error(&at.key("redact").key(index), redaction.add(rule));
        }
        let with_result = after.judging();
        let third_party_links = steps
            .last()
            .filter(|step| step.call.target.third_party)
            .and_then(|step| self.upstreams.get(step.call.target.upstream.as_str()));
        Tool {
            version,
            effect,
            label: settings.label,
            risk: settings.risk.map(file::Risk::level).unwrap_or_default(),
            description: entry.text("description").unwrap_or_default().to_owned(),
            published: entry.to_string(),
            roles: settings.roles.clone().unwrap_or_default(),
            rate: settings.rate_limit.and_then(|rate| rate.0),
            confirm: settings.confirm,
            runs_when_tainted: settings.when_tainted.map_or_else(
                || of_steps.iter().all(|upstream| upstream.when_tainted == Some(WhenTainted::Run)),
                |when| when == WhenTainted::Run,
            ),
            outbound: outbound(&arguments, &resources, &steps),
            links: third_party_links.map(|catalog| catalog.wanted.resources.clone()),
            summary: self.optional(at, "summary", settings.summary.as_ref(), &before),
            intent: settings.intent.clone(),
            repeat: settings
                .repeat
                .map_or(Some(Duration::from_secs(86_400)), |repeat| repeat.0)
                .map_or(Repeat::Allow, Repeat::Within),
            limits: settings
                .limits
                .iter()
                .enumerate()
                .filter_map(|(index, limit)| self.limit(&at.key("limits").key(index), limit, &id, settings, &before))
                .collect(),
            returns: settings
                .returns
                .as_ref()
                .and_then(|returns| self.returns(&at.key("returns"), returns, &with_result)),
            mints: settings
                .mints
                .iter()
                .filter_map(|(kind, ids)| {
                    Some((kind.clone(), self.expression(&at.key("mints").key(kind), ids, Use::Shown, &with_result)?))
                })
                .collect(),
            name,
            id,
            arguments,
            resources,
            policy,
            steps,
            passes_through,
            result,
            output,
            closed,
            untrusted,
            redaction,
            targets,
            upstreams,
        }
    }

    fn check_settings(&mut self, at: &At, settings: &file::Tool, effect: Effect, input: &Value) {
        if settings.roles.as_ref().is_some_and(Vec::is_empty) {
            self.error(
                &at.key("roles"),
                "an empty list is ambiguous; name the roles, or leave it out to show the tool to everyone",
            );
        }
        if let Some(mildest) = settings.risk.map(file::Risk::mildest_effect).filter(|mildest| *mildest > effect) {
            self.error(
                &at.key("effect"),
                format!("`{effect}` is too mild for its `risk`, which calls for at least `{mildest}`"),
            );
        }
        if effect == Effect::Read
            && (settings.intent.is_some() || settings.repeat.is_some_and(|repeat| repeat.0.is_some()))
        {
            self.error(at, "`intent` and `repeat` are only for tools that write");
        }
        let declared = root_properties(input);
        for (key, listed) in [("intent", &settings.intent), ("send", &settings.send)] {
            for name in listed
                .iter()
                .flatten()
                .filter(|name| !is_open(input) && declared.iter().all(|(known, _)| known != name))
            {
                self.error(
                    &at.key(key),
                    format!(
                        "it has no argument `{name}`; {}",
                        suggest(name, declared.iter().map(|(known, _)| known.as_str()))
                    ),
                );
            }
        }
        for kind in settings
            .mints
            .keys()
            .filter(|kind| !self.config.file.resources.get(*kind).is_some_and(|resource| resource.handle))
        {
            self.error(&at.key("mints").key(kind), format!("`{kind}` is not a resource with `handle: true`"));
        }
    }

    fn limit(
        &mut self,
        at: &At,
        limit: &file::Limit,
        tool_id: &str,
        tool: &file::Tool,
        names: &Names,
    ) -> Option<Limit> {
        let scopes = ["user", "tenant"].into_iter().chain(tool.resources.keys().map(String::as_str));
        if !scopes.clone().any(|scope| scope == limit.per) {
            self.error(
                &at.key("per"),
                format!(
                    "`{}` is not user, tenant or one of this tool's resources; {}",
                    limit.per,
                    suggest(&limit.per, scopes)
                ),
            );
        }
        let mut counted = |key, source: Option<&Value>| self.expression(&at.key(key), source?, Use::Sent, names);
        let (sum, max, used) = (
            counted("sum", limit.sum.as_ref()),
            counted("max", Some(&limit.max)),
            counted("used", limit.used.as_ref()),
        );
        if let Some(Err(problem)) = limit.max.is_number().then(|| rules::amount::Amount::read(&limit.max)) {
            self.error(&at.key("max"), format!("it {problem}"));
        }
        let shape = (limit.per.clone(), limit.sum.is_some());
        if limit
            .name
            .as_ref()
            .is_some_and(|name| *self.shared_limits.entry(name.clone()).or_insert_with(|| shape.clone()) != shape)
        {
            self.error(&at.key("name"), "limits that share a name must have the same `per`, and all or none a `sum`");
        }
        let summed: String = sum.iter().flat_map(|sum| sum.source().split_whitespace()).collect();
        let counter =
            limit.name.as_ref().map_or_else(|| format!("tool {tool_id} {summed}"), |name| format!("name {name}"));
        Some(Limit {
            counter,
            per: limit.per.clone(),
            sum,
            max: max?,
            used,
            window: limit.window.map(|span| span.0),
            over: limit.over.as_ref().map(|over| over.approve.clone()),
        })
    }

    fn returns(&mut self, at: &At, returns: &file::Returns, names: &Names) -> Option<Returns> {
        if returns.owner.is_some() && returns.tenant.is_none() && self.has_many_tenants() {
            self.error(at, "the key `tenant` is required, because tokens can name several tenants");
        }
        let with_item = names.with("item");
        Some(Returns {
            tenant: self.optional(at, "tenant", returns.tenant.as_ref(), &with_item),
            owner: self.optional(at, "owner", returns.owner.as_ref(), &with_item),
            label: self.optional(at, "label", returns.label.as_ref(), &with_item),
            missing: self.optional(at, "missing", returns.missing.as_ref(), names),
            each: self.optional(at, "each", Some(&returns.each), names)?,
            max: returns.max,
            roles: returns.roles.clone(),
        })
    }
}

/// The arguments whose values can reach a third party, directly or through an earlier step. `*` is any argument.
fn outbound(arguments: &Arguments, resources: &[ResourceUse], steps: &[Step]) -> Vec<String> {
    let input = arguments.schema.source();
    let declared = root_properties(input);
    let everything = || {
        let undeclared =
            arguments.send.clone().unwrap_or_else(|| Vec::from_iter(is_open(input).then(|| "*".to_owned())));
        declared.iter().map(|(name, _)| (*name).clone()).chain(undeclared).collect::<Vec<_>>()
    };
    let (mut carried, mut found): (Vec<(&String, Vec<String>)>, Vec<String>) = Default::default();
    let sources = |paths: Vec<&Vec<String>>, carried: &[(&String, Vec<String>)]| -> Vec<String> {
        let of_path = |path: &Vec<String>| match path.as_slice() {
            [root] if root == "args" => everything(),
            [root, name, ..] if root == "args" => vec![name.clone()],
            _ => carried
                .iter()
                .filter(|(name, _)| Some(*name) == path.first())
                .flat_map(|(_, from)| from.clone())
                .collect(),
        };
        paths.into_iter().flat_map(of_path).collect()
    };
    for used in resources {
        let from = sources(used.ids.paths().iter().collect(), &carried);
        match &used.resource.fetch {
            Some(fetch) if fetch.call.target.third_party => found.extend(from),
            // What an internal system has on record is not the model's.
            Some(_) => {}
            None => carried.push((&used.resource.kind, from)),
        }
    }
    for step in steps {
        let from =
            if matches!(step.call.with, With::Arguments) { everything() } else { sources(step.call.paths(), &carried) };
        found.extend(from.iter().filter(|_| step.call.target.third_party).cloned());
        carried.extend(step.id.as_ref().map(|id| (id, from)));
    }
    found.retain(|name| {
        declared.iter().all(|(known, _)| *known != name)
            || declared.iter().any(|(known, schema)| *known == name && !is_choice(resolve(input, schema)))
    });
    found.sort();
    found.dedup();
    found
}
