//! Compiles resources and probes.

use std::{sync::Arc, time::Duration};

use rules::{
    catalog::{Effect, Fetch, Resource, Via},
    expr::Use,
    policy::Shape,
};

use super::{
    Compiler,
    expressions::{BUILT_IN, Names},
};
use crate::{Probe, diagnostic::At};

impl Compiler<'_> {
    /// Whether `name` can stand for a step or a resource in expressions.
    pub(super) fn check_name(&mut self, at: &At, name: &str, taken: &Names) {
        let is_identifier = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_identifier {
            self.error(at, format!("`{name}` can't be a name in expressions: use letters, digits and _"));
        } else if BUILT_IN.contains(&name) || taken.has(name) {
            self.error(at, format!("`{name}` already means something in this tool's expressions; choose another name"));
        }
    }

    pub(super) fn read_resources(&mut self) {
        for (kind, settings) in &self.config.file.resources {
            let at = At::of(&["resources", kind]);
            self.check_name(&at, kind, &Names::default());
            if settings.handle == settings.owner.is_some()
                || (settings.handle && (settings.fetch.is_some() || settings.tenant.is_some()))
            {
                self.error(&at, "give either an `owner` (with `fetch` and `tenant`), or `handle: true` alone");
            } else if !settings.handle && settings.tenant.is_none() && self.has_many_tenants() {
                self.error(&at, "the key `tenant` is required, because tokens can name several tenants");
            }
            let names = Names::of_caller().with("id");
            let fetch = settings.fetch.as_ref().and_then(|fetch| {
                let at = at.key("fetch");
                let missing = self.optional(&at, "missing", fetch.missing.as_ref(), &names.judging());
                Some(Fetch { call: self.invocation(&at, &fetch.call, &fetch.with, None, &names)?, missing })
            });
            let names = if settings.fetch.is_some() { names.judging() } else { names };
            let (owner, tenant) = (
                self.optional(&at, "owner", settings.owner.as_ref(), &names),
                self.optional(&at, "tenant", settings.tenant.as_ref(), &names),
            );
            let fact = |(name, kind): (&String, &String)| {
                let shape = Shape::named(kind)
                    .ok_or("expected string, boolean, integer or number, or one of those followed by []");
                Some((name.clone(), self.or_error(&at.key("facts").key(name), shape)?))
            };
            let facts = settings.facts.iter().filter_map(fact).collect();
            self.resources.insert(
                kind,
                Arc::new(Resource { kind: kind.clone(), owner, tenant, fetch, roles: settings.roles.clone(), facts }),
            );
        }
    }

    pub(super) fn probes(&mut self) -> Vec<Arc<Probe>> {
        let mut probes = Vec::new();
        for (upstream, settings) in &self.config.file.upstreams {
            for (index, probe) in settings.probes.iter().enumerate() {
                let at = At::of(&["upstreams", upstream, "probes"]).key(index);
                let name = probe.call.strip_prefix(&format!("{upstream}.")).unwrap_or(&probe.call);
                let call = self.invocation(&at, &format!("{upstream}.{name}"), &probe.with, None, &Names::default());
                let expect = self.expression(&at.key("expect"), &probe.expect, Use::Shown, &Names::default().judging());
                let Some((call, expect)) = call.zip(expect) else { continue };
                let exposed = self
                    .upstreams
                    .get(upstream.as_str())
                    .and_then(|catalog| catalog.wanted.exposure(settings, name))
                    .and_then(|(_, tool)| tool.effect);
                let may_write = exposed.map_or_else(
                    || matches!(&call.target.via, Via::Rest(endpoint) if !endpoint.only_reads()),
                    |effect| effect != Effect::Read,
                );
                if may_write {
                    self.error(
                        &at.key("call"),
                        "a probe runs with no approval and no record of sends, so it may only call a read",
                    );
                }
                probes.push(Arc::new(Probe {
                    call,
                    expect,
                    every: probe.every.map_or(Duration::from_secs(300), |span| span.0),
                }));
            }
        }
        probes
    }
}
