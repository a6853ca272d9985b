//! Compiles steps, with their recovery and their undo.

use std::sync::Arc;

use protocol::{
    json::{At as _, Map, Value},
    mcp::header::is_token,
};
use rules::{
    catalog::{
        Effect, Invocation, KeyPlace, Kind, Lookup, Resend, Step, Target, Via, With,
        rest::{BODY, Place},
    },
    expr::Use,
    schema::root_properties,
};

use super::{Compiler, expressions::Names};
use crate::{
    diagnostic::{At, suggest},
    file::{self, Span},
};

impl Compiler<'_> {
    pub(super) fn invocation(
        &mut self,
        at: &At,
        call: &str,
        with: &Map<String, Value>,
        timeout: Option<Span>,
        names: &Names,
    ) -> Option<Invocation> {
        let template = self.members(&at.key("with"), with, Use::Sent, names);
        let target = self.target(&at.key("call"), call)?;
        self.check_with(&at.key("with"), &target, with);
        Some(self.invoke(target, With::Template(template), timeout))
    }

    pub(super) fn invoke(&self, target: Arc<Target>, with: With, timeout: Option<Span>) -> Invocation {
        let default = self.config.file.upstreams.get(&target.upstream).map(file::Upstream::timeout).unwrap_or_default();
        Invocation { target, with, timeout: timeout.map_or(default, |span| span.0) }
    }

    /// A name that the upstream doesn't take would be dropped, and with it perhaps the filter that keeps a user to their own records.
    fn check_with(&mut self, at: &At, target: &Target, with: &Map<String, Value>) {
        let unknown = |name: &str, known: &[&str]| {
            format!("{} takes no `{name}`; {}", target.label(), suggest(name, known.iter().copied()))
        };
        match &target.via {
            Via::Rest(endpoint) => {
                let known: Vec<_> = endpoint
                    .parameters
                    .iter()
                    .map(|parameter| parameter.argument.as_str())
                    .chain(endpoint.body.as_ref().map(|_| BODY))
                    .collect();
                for name in
                    with.keys().filter(|name| !known.contains(&name.as_str()) && (!endpoint.open || *name == BODY))
                {
                    self.error(&at.key(name), unknown(name, &known));
                }
                for parameter in endpoint
                    .parameters
                    .iter()
                    .filter(|parameter| parameter.place == Place::Path && !with.contains_key(&parameter.argument))
                {
                    self.error(at, format!("{} needs `{}` for its path", target.label(), parameter.argument));
                }
            }
            Via::Mcp { .. } => {
                let definition = self
                    .upstreams
                    .get(target.upstream.as_str())
                    .and_then(|catalog| catalog.accepted.get(&(Kind::Tool, target.name.as_str())).copied());
                let declared = definition
                    .map(|definition| root_properties(definition.body.0.at("inputSchema")))
                    .unwrap_or_default();
                let known: Vec<_> = declared.iter().map(|(name, _)| name.as_str()).collect();
                with.keys()
                    .filter(|name| !known.is_empty() && !known.contains(&name.as_str()))
                    .for_each(|name| self.warn(&at.key(name), unknown(name, &known)));
            }
        }
    }

    pub(super) fn task_step(&mut self, at: &At, settings: &file::Step, effect: Effect, names: &Names) -> Option<Step> {
        let keyed = if effect == Effect::Read { names.clone() } else { names.with_fields("step", ["key"]) };
        let call = self.invocation(at, &settings.call, &settings.with, settings.timeout, &keyed)?;
        let is_safe = matches!(&call.target.via, Via::Rest(endpoint) if endpoint.only_reads());
        let writes = match (settings.effect, effect) {
            (Some(own), Effect::Read) if own != Effect::Read => {
                return self.or_error(&at.key("effect"), Err("a `read` tool can't have a step that writes"));
            }
            (None, Effect::Read) if !is_safe && matches!(call.target.via, Via::Rest(_)) => {
                return self.or_error(&at.key("call"), Err("this is not a GET, and its tool is a `read`; if it changes nothing, give the step `effect: read`"));
            }
            (Some(own), _) => own != Effect::Read,
            (None, _) => effect != Effect::Read && !is_safe,
        };
        if !writes && call.paths().iter().any(|path| path.first().is_some_and(|name| name == "step")) {
            self.error(&at.key("with"), "only a step that writes has a `step.key`");
        }
        Some(self.step(at, settings, call, writes, names))
    }

    pub(super) fn step(
        &mut self,
        at: &At,
        settings: &file::Step,
        call: Invocation,
        writes: bool,
        names: &Names,
    ) -> Step {
        for (key, given) in [
            ("recover", settings.recover.is_some()),
            ("accepted", settings.accepted.is_some()),
            ("undo", settings.undo.is_some()),
        ] {
            if given && !writes {
                self.error(&at.key(key), "this is only for a step that writes");
            }
        }
        let (keyed, recover) = (names.with_fields("step", ["key"]), settings.recover.as_ref());
        let resend = recover.and_then(|recover| recover.resend.as_ref()).and_then(|resend| {
            let at = at.key("recover").key("resend");
            if resend.within.0.is_some_and(|window| window <= call.timeout * 2) {
                self.warn(&at.key("within"), "a resend must arrive well inside the window, so none is sent unless it is over twice the step's `timeout`");
            }
            Some(Resend { key: self.or_error(&at.key("key"), key_place(&resend.key, &call.target))?, within: resend.within.0 })
        });
        let lookup = recover
            .and_then(|recover| recover.lookup.as_ref())
            .and_then(|lookup| self.lookup(&at.key("recover").key("lookup"), lookup, &call, &keyed.with("sent")));
        if settings.accepted.is_some() && recover.is_none_or(|recover| recover.lookup.is_none()) {
            self.error(&at.key("accepted"), "an accepted write is settled by `recover.lookup`, which this step lacks");
        }
        let undo = settings.undo.as_ref().and_then(|undo| {
            let at = at.key("undo");
            if undo.undo.is_some() || undo.when.is_some() || undo.effect == Some(Effect::Read) {
                self.error(&at, "an undo always runs and always writes, and has no undo of its own");
            }
            let names = settings.id.iter().fold(names.with("result"), |names, id| names.with(id));
            let call =
                self.invocation(&at, &undo.call, &undo.with, undo.timeout, &names.with_fields("step", ["key"]))?;
            Some(Box::new(self.step(&at, undo, call, true, &names)))
        });
        Step {
            id: settings.id.clone(),
            when: self.optional(at, "when", settings.when.as_ref(), names),
            refused: self.optional(at, "refused", settings.refused.as_ref(), &keyed.judging()),
            accepted: self.optional(at, "accepted", settings.accepted.as_ref(), &keyed.judging()),
            reconcile_for: recover
                .and_then(|recover| recover.reconcile_for)
                .unwrap_or(self.config.file.reconcile_for)
                .0,
            call,
            writes,
            resend,
            lookup,
            undo,
        }
    }

    fn lookup(&mut self, at: &At, settings: &file::Lookup, write: &Invocation, names: &Names) -> Option<Lookup> {
        let call = self.invocation(at, &settings.call, &settings.with, None, names)?;
        if Arc::ptr_eq(&call.target, &write.target) {
            self.error(
                &at.key("call"),
                "a lookup is repeated freely, so it can't be the write itself; use `resend` for that",
            );
        }
        let judging = names.judging();
        let (failed, not_applied) = (
            self.optional(at, "failed", settings.failed.as_ref(), &judging),
            self.optional(at, "not_applied", settings.not_applied.as_ref(), &judging),
        );
        for (key, _) in [("failed", &failed), ("not_applied", &not_applied)]
            .iter()
            .filter(|(_, condition)| condition.as_ref().is_some_and(|condition| condition.source().contains("404")))
        {
            self.warn(&at.key(key), "\"not found\" proves nothing, because the write may still be on its way; this could make it happen twice");
        }
        Some(Lookup { call, done: self.optional(at, "done", Some(&settings.done), &judging)?, failed, not_applied })
    }
}

fn key_place(key: &str, target: &Target) -> Result<KeyPlace, String> {
    let path = |text: &str| KeyPlace::Argument(text.split('.').map(str::to_owned).collect());
    match (key.split_once('.').filter(|(_, rest)| !rest.is_empty()), &target.via) {
        (Some(("header", name)), Via::Rest(_)) if is_token(name) => Ok(KeyPlace::Header(name.to_owned())),
        (Some(("body", _)), Via::Rest(endpoint)) if endpoint.body.is_some() => Ok(path(key)),
        (Some(("arg", name)), Via::Rest(endpoint))
            if endpoint.open || endpoint.parameters.iter().any(|parameter| parameter.argument == name) =>
        {
            Ok(KeyPlace::Argument(vec![name.to_owned()]))
        }
        (Some(("arg", name)), Via::Mcp { .. }) => Ok(path(name)),
        (_, Via::Mcp { .. }) => Err("an MCP tool takes its key as `arg.NAME`".to_owned()),
        _ => Err(format!("expected `header.NAME`, or a `body.PATH` or `arg.NAME` that {} takes", target.label())),
    }
}
