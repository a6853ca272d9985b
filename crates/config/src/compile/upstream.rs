//! What each upstream offers, and the targets that steps and tools reach in it.

use std::{collections::HashMap, sync::Arc};

use globset::{GlobBuilder, GlobSet};
use indexmap::IndexMap;
use protocol::{
    Digest,
    json::{At as _, Value, json},
    mcp::{Revision, header::Mirror},
};
use rules::catalog::{Definition, Kind, Pin, Target, Via, is_publishable, published_name};

use super::{Compiler, settings::is_loopback};
use crate::{
    Diagnostic,
    diagnostic::{At, suggest},
    file::{self, Auth, Either, OnChange},
    openapi::{Api, Operation},
    snapshot::Wanted,
};

pub(super) struct Catalog<'a> {
    pub(super) name: &'a str,
    pub(super) settings: &'a file::Upstream,
    pub(super) at: At,
    pub(super) origin: Digest,
    pub(super) wanted: Wanted,
    pub(super) accepted: IndexMap<(Kind, &'a str), &'a Definition>,
    pub(super) api: Option<Api>,
    /// The path in the `rest` URL, if it has one.
    base: Option<String>,
    /// Each target, with the digest of its definition.
    targets: HashMap<String, (Arc<Target>, Digest)>,
}

pub(super) fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
}

impl Catalog<'_> {
    /// Whether a review could yet bring a tool of this name.
    pub(super) fn may_publish(&self, published: &str) -> bool {
        let prefix = self.settings.prefix(self.name);
        let renames = |settings: &Either<_, Box<file::Tool>>| matches!(settings, Either::Full(tool) if tool.name.as_deref() == Some(published));
        let by_name = self
            .settings
            .expose
            .iter()
            .any(|(name, settings)| renames(settings) || published_name(&prefix, name) == published);
        let by_glob = published
            .strip_prefix(&prefix)
            .is_some_and(|name| self.wanted.exposed.is_match(name) || self.wanted.prompts.is_match(name));
        // A name that is respelled or shortened on its way out no longer matches its glob, but starts as that does.
        let is_hashed =
            published.rsplit_once('_').is_some_and(|(_, end)| end.len() == 8 && u32::from_str_radix(end, 16).is_ok());
        let by_start = self.settings.expose.keys().chain(&self.settings.prompts).any(|pattern| {
            let is_changed = is_hashed || !is_publishable(&[&prefix, pattern, "a"].concat().replace(['*', '?'], ""));
            let start = pattern.split(['*', '?']).next().unwrap_or_default();
            let is_alike = |(wanted, found): (char, char)| found == wanted || found == '_';
            is_changed && prefix.chars().chain(start.chars()).zip(published.chars().take(39)).all(is_alike)
        });
        self.api.is_none() && (by_name || by_glob || by_start)
    }

    /// Whether `never` matches an operation's name or path.
    pub(super) fn forbids(&self, operation: &Operation) -> bool {
        self.names_of(operation).iter().any(|name| self.wanted.never.is_match(name))
    }

    fn names_of(&self, operation: &Operation) -> [String; 3] {
        let whole = format!("{}{}", self.base.as_ref().unwrap_or(&operation.base), operation.path);
        [operation.name.clone(), operation.path.clone(), whole]
    }

    pub(super) fn mcp_target(&self, method: &'static str, kind: Option<Kind>, name: &str) -> Target {
        let definition = kind.and_then(|kind| self.accepted.get(&(kind, name)));
        let pin = kind.map(|kind| Pin {
            kind,
            accepted: definition.map(|definition| definition.pin),
            keep: self.settings.on_change == OnChange::Keep,
        });
        let mirrors =
            definition.and_then(|definition| Mirror::all(definition.body.0.at("inputSchema")).ok()).unwrap_or_default();
        self.reach(name, Via::Mcp { method, pin, mirrors })
    }

    fn reach(&self, name: &str, via: Via) -> Target {
        Target {
            upstream: self.name.to_owned(),
            name: name.to_owned(),
            origin: self.origin,
            third_party: self.settings.is_third_party(),
            via,
        }
    }

    pub(super) fn target(&mut self, name: &str) -> Result<Arc<Target>, String> {
        if let Some((target, _)) = self.targets.get(name) {
            return Ok(target.clone());
        }
        let forbidden = || format!("{}.{name} matches `never`, so nothing may reach it", self.name);
        let (target, definition) = match &self.api {
            Some(api) => {
                let unknown = || {
                    format!(
                        "{} has no operation `{name}`; {}",
                        self.name,
                        suggest(name, api.operations.keys().map(String::as_str))
                    )
                };
                let operation = api.operations.get(name).ok_or_else(unknown)?;
                if self.forbids(operation) {
                    return Err(forbidden());
                }
                let mut endpoint =
                    api.endpoint(operation).map_err(|why| format!("{}.{name} can't be served: {why}", self.name))?;
                (endpoint.base, endpoint.never) =
                    (self.base.clone().unwrap_or(endpoint.base), self.wanted.never.clone());
                let parameters: Vec<_> = endpoint
                    .parameters
                    .iter()
                    .map(|one| json!([one.name, one.place, one.style, one.explode]))
                    .collect();
                let definition = json!([
                    endpoint.method,
                    endpoint.base,
                    endpoint.path,
                    parameters,
                    endpoint.body.as_ref().map(|(media, _)| media)
                ]);
                (self.reach(name, Via::Rest(endpoint)), Digest::of("endpoint", &definition))
            }
            None if self.wanted.never.is_match(name) => return Err(forbidden()),
            None => {
                self.wanted.names.insert(name.to_owned());
                let target = self.mcp_target("tools/call", Some(Kind::Tool), name);
                let pin = target.pin().and_then(|pin| pin.accepted).unwrap_or_default();
                (target, pin)
            }
        };
        Ok(self.targets.entry(name.to_owned()).or_insert((Arc::new(target), definition)).0.clone())
    }

    /// What a tool's version takes from one of its targets.
    pub(super) fn fingerprint(&self, target: &Target) -> Value {
        let definition = self.targets.get(&target.name).map(|(_, digest)| *digest).filter(|_| target.pin().is_none());
        json!([self.origin, target.name, self.settings.trust, definition.or(target.pin().and_then(|pin| pin.accepted))])
    }
}

impl<'a> Compiler<'a> {
    /// Only `*` and `?` are special: names, paths and URIs are full of braces.
    fn globs<'p>(&mut self, at: &At, patterns: impl IntoIterator<Item = &'p String>, any_case: bool) -> GlobSet {
        let glob = |pattern: &String| {
            let mut escaped = pattern
                .replace('\\', "\\\\")
                .replace('{', "\\{")
                .replace('}', "\\}")
                .replace('[', "\\[")
                .replace(']', "\\]");
            while escaped.contains("**") {
                escaped = escaped.replace("**", "*");
            }
            GlobBuilder::new(&escaped).backslash_escape(true).case_insensitive(any_case).build()
        };
        let set = patterns.into_iter().map(glob).collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
        self.or_error(at, set).unwrap_or_default()
    }

    pub(super) fn read_upstreams(&mut self, accepted: &'a [Definition]) {
        for (name, settings) in &self.config.file.upstreams {
            let (at, origin) = (At::of(&["upstreams", name]), self.config.origin(name));
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
                self.error(&at, "an upstream's name may hold only A-Z, a-z, 0-9, _ and -");
            }
            let url = self.check_transport(&at, settings);
            let wanted = Wanted {
                exposed: self.globs(&at.key("expose"), settings.expose.keys(), false),
                prompts: self.globs(&at.key("prompts"), &settings.prompts, false),
                resources: Arc::new(self.globs(&at.key("resources"), &settings.resources, false)),
                never: Arc::new(self.globs(&at.key("never"), &settings.never, true)),
                ..Wanted::default()
            };
            let own = accepted.iter().filter(|definition| definition.upstream == *name && definition.origin == origin);
            let mut accepted: IndexMap<_, _> =
                own.map(|definition| ((definition.kind, definition.name.as_str()), definition)).collect();
            accepted.sort_keys();
            let api = settings.rest.as_ref().map(|_| self.read_api(&at, settings));
            let base = url.map(|url| url.path().trim_end_matches('/').to_owned()).filter(|path| !path.is_empty());
            let catalog = Catalog { name, settings, at, origin, wanted, accepted, api, base, targets: HashMap::new() };
            self.check_never(&catalog);
            self.upstreams.insert(name, catalog);
        }
    }

    /// A mistyped glob would guard nothing.
    fn check_never(&mut self, catalog: &Catalog<'_>) {
        let Some(api) = catalog.api.as_ref().filter(|_| catalog.settings.openapi.is_some()) else { return };
        let names = api.operations.values().flat_map(|operation| catalog.names_of(operation));
        let used: std::collections::HashSet<_> = names.flat_map(|name| catalog.wanted.never.matches(name)).collect();
        for (index, glob) in catalog.settings.never.iter().enumerate().filter(|(index, _)| !used.contains(index)) {
            let advice = "it is compared with each operation's id, and with its path, which starts with /";
            self.warn(&catalog.at.key("never").key(index), format!("`{glob}` matches no operation; {advice}"));
        }
    }

    fn check_transport(&mut self, at: &At, settings: &file::Upstream) -> Option<url::Url> {
        let (is_rest, is_command) = (settings.rest.is_some(), settings.command.is_some());
        if [settings.mcp.is_some(), is_command, is_rest].iter().filter(|given| **given).count() != 1 {
            self.error(at, "give exactly one of `mcp`, `command` and `rest`");
        }
        let given = self.config.tree.at("upstreams").at(at.0.last()?);
        let only_for = [
            (is_rest, "`rest`", ["openapi", "operations"].as_slice()),
            (is_command, "`command`", &["env", "sandbox"]),
            (!is_command, "`mcp` and `rest`", &["auth", "ca"]),
            (
                !is_rest,
                "`mcp` and `command`",
                &[
                    "protocol",
                    "relay",
                    "resources",
                    "prompts",
                    "on_change",
                    "shared",
                    "idle",
                    "refresh",
                    "max_sessions",
                ],
            ),
        ];
        for (_, kind, keys) in only_for.iter().filter(|(applies, ..)| !applies) {
            keys.iter()
                .filter(|key| given.get(key).is_some())
                .for_each(|key| self.error(&at.key(key), format!("this is only for {kind} upstreams")));
        }
        if settings.command.as_ref().is_some_and(|argv| {
            argv.is_empty() || argv.iter().any(|part| part.is_object() || part.is_array() || part.is_null())
        }) {
            self.error(&at.key("command"), "expected the program and its arguments, as a list of text");
        }
        if let Some(revision) = settings.protocol.as_ref().filter(|revision| Revision::parse(revision).is_none()) {
            self.error(
                &at.key("protocol"),
                format!("`{revision}` is not an MCP revision; {}", suggest("", Revision::ALL.map(Revision::as_str))),
            );
        }
        if settings.shared && settings.is_personal() {
            self.error(&at.key("shared"), "users can't share what runs with one user's credentials");
        }
        if settings.untrusted == Some(false) && settings.is_third_party() {
            self.error(
                &at.key("untrusted"),
                "a third party's text always taints; use `trust: internal` or a closed `output`",
            );
        }
        if let Auth::ClientCredentials(client) | Auth::Exchange(client) = &settings.auth {
            match &client.token_url {
                Some(url) => self.secure_url(&at.key("auth"), url),
                None if is_rest || matches!(settings.auth, Auth::Exchange(_)) => {
                    self.error(&at.key("auth"), "the key `token_url` is required")
                }
                None => {}
            }
        }
        let (key, url) =
            settings.mcp.as_ref().map(|url| ("mcp", url)).or(settings.rest.as_ref().map(|url| ("rest", url)))?;
        let url = self.url(&at.key(key), url)?;
        if is_rest && url.query().is_some() {
            self.error(&at.key(key), "a REST URL may not have a query; put credentials under `auth`");
        }
        if url.scheme() == "http" && !is_loopback(&url) && !matches!(settings.auth, Auth::None) {
            self.warn(&at.key(key), "its credentials will cross the network in clear; use https");
        }
        Some(url)
    }

    fn read_api(&mut self, at: &At, settings: &file::Upstream) -> Api {
        let document = settings
            .openapi
            .as_ref()
            .and_then(|name| Some((self.config.path.with_file_name(name), self.config.sources.files.get(name)?)));
        let read = document.map(|(path, text)| Api::read(&path.display().to_string(), text)).transpose();
        let mut api = read.map_err(|fault: Diagnostic| self.report(fault)).ok().flatten().unwrap_or_default();
        if settings.openapi.is_none() && settings.operations.is_empty() {
            self.error(at, "a `rest` upstream needs `openapi` or `operations`");
        }
        for (name, line) in &settings.operations {
            let declared = api.declare(name, line);
            self.or_error(&at.key("operations").key(name), declared);
        }
        api
    }

    /// The target that `UPSTREAM.NAME` names.
    pub(super) fn target(&mut self, at: &At, call: &str) -> Option<Arc<Target>> {
        let (upstream, name) = call.split_once('.').unwrap_or((call, ""));
        let found = match self.upstreams.get_mut(upstream) {
            _ if name.is_empty() => Err("expected UPSTREAM.NAME, like shop.getOrder".to_owned()),
            Some(catalog) => catalog.target(name),
            None => {
                Err(format!("there is no upstream `{upstream}`; {}", suggest(upstream, self.upstreams.keys().copied())))
            }
        };
        let target = self.or_error(at, found)?;
        if target.pin().is_some_and(|pin| pin.accepted.is_none()) {
            self.warn(
                at,
                format!("{call} has not been reviewed, so what calls it is suspended; run `vouchsafe review`"),
            );
        }
        Some(target)
    }
}
