//! Everything that calls are decided by, compiled once and never changed.

use std::{borrow::Cow, collections::HashMap, sync::Arc, time::Duration};

use globset::GlobSet;
use indexmap::IndexMap;
use protocol::Digest;
use rules::{
    catalog::{Definition, Effect, Invocation, Kind, Tool, published_name},
    expr::Expression,
    screening::Secrets,
};

use crate::{
    Config, Diagnostic, Sources,
    file::{self, Either},
};

/// The gateway's own tools, and policy's groups.
pub const RESERVED_NAMES: [&str; 7] =
    ["get_operation", "repeat_operation", "find_tools", "call_tool", "read", "write", "critical"];

/// An upstream's resources and completions, which take the path of `read` tools.
#[derive(Debug)]
pub struct Passage {
    pub upstream: String,
    pub uris: Arc<GlobSet>,
    pub never: Arc<GlobSet>,
    pub read: Arc<Tool>,
    pub complete: Arc<Tool>,
}

#[derive(Debug)]
pub struct Probe {
    pub call: Invocation,
    pub expect: Expression,
    pub every: Duration,
}

/// Which of one upstream's definitions the config reaches.
#[derive(Debug, Default)]
pub(crate) struct Wanted {
    pub(crate) exposed: GlobSet,
    pub(crate) names: std::collections::HashSet<String>,
    pub(crate) prompts: GlobSet,
    pub(crate) resources: Arc<GlobSet>,
    pub(crate) never: Arc<GlobSet>,
}

impl Wanted {
    /// The `expose` entry for a name: its own, or else the first glob that matches.
    pub(crate) fn exposure<'a>(
        &self,
        settings: &'a file::Upstream,
        name: &str,
    ) -> Option<(&'a String, Cow<'a, file::Tool>)> {
        let by_glob = || settings.expose.get_index(self.exposed.matches(name).into_iter().min()?);
        settings.expose.get_key_value(name).or_else(by_glob).map(|(key, settings)| match settings {
            Either::Short(effect) => (key, Cow::Owned(file::Tool { effect: Some(*effect), ..file::Tool::default() })),
            Either::Full(settings) => (key, Cow::Borrowed(&**settings)),
        })
    }

    pub(crate) fn covers(&self, kind: Kind, name: &str) -> bool {
        let is_reached = match kind {
            Kind::Tool => self.names.contains(name) || self.exposed.is_match(name),
            Kind::Prompt => self.prompts.is_match(name),
            Kind::Resource | Kind::Template => self.resources.is_match(name),
            Kind::Instructions => {
                return !self.exposed.is_empty() || !self.prompts.is_empty() || !self.resources.is_empty();
            }
        };
        is_reached && !self.never.is_match(name)
    }
}

pub struct Snapshot {
    pub digest: Digest,
    pub config: Arc<Config>,
    /// In the order in which they are listed.
    pub tools: IndexMap<String, Arc<Tool>>,
    pub prompts: IndexMap<String, Arc<Tool>>,
    pub passages: Vec<Passage>,
    pub probes: Vec<Arc<Probe>>,
    /// The accepted definitions that the config reaches.
    pub definitions: Vec<Definition>,
    pub secrets: Secrets,
    pub warnings: Vec<Diagnostic>,
    pub(crate) wanted: HashMap<String, Wanted>,
}

impl Snapshot {
    /// Whether a definition needs a person's review: the config exposes it or calls it.
    pub fn wants(&self, upstream: &str, kind: Kind, name: &str) -> bool {
        self.wanted.get(upstream).is_some_and(|wanted| wanted.covers(kind, name))
    }

    /// The name and effect that a tool would be published with, if it is exposed.
    pub fn exposure(&self, definition: &Definition) -> Option<(String, Effect)> {
        let settings =
            self.config.file.upstreams.get(&definition.upstream).filter(|_| definition.kind == Kind::Tool)?;
        let (_, tool) = self.wanted.get(&definition.upstream)?.exposure(settings, &definition.name)?;
        Some((
            tool.name
                .clone()
                .unwrap_or_else(|| published_name(&settings.prefix(&definition.upstream), &definition.name)),
            tool.effect?,
        ))
    }

    pub fn tool_by_id(&self, id: &str) -> Option<&Arc<Tool>> {
        let all = || {
            self.tools
                .values()
                .chain(self.prompts.values())
                .chain(self.passages.iter().flat_map(|passage| [&passage.read, &passage.complete]))
        };
        self.tools.get(id).filter(|tool| tool.id == id).or_else(|| all().find(|tool| tool.id == id))
    }

    /// The upstream that serves a resource's URI, or a template's.
    pub fn passage(&self, uri: &str) -> Option<&Passage> {
        // A glob is matched against text, which dot segments could lead out of.
        let decoded = percent_encoding::percent_decode_str(uri).decode_utf8_lossy();
        let stays = !decoded.split(['/', '\\']).any(|segment| segment == "..");
        let mut matching = self
            .passages
            .iter()
            .filter(|passage| stays && passage.uris.is_match(uri) && !passage.never.is_match(&*decoded));
        let lists_it = |passage: &&Passage| {
            let own = self.definitions.iter().filter(|definition| {
                definition.upstream == passage.upstream && matches!(definition.kind, Kind::Resource | Kind::Template)
            });
            own.map(|definition| definition.name.split('{').next().unwrap_or_default())
                .any(|start| uri.starts_with(start))
        };
        matching.clone().find(lists_it).or_else(|| matching.next())
    }

    pub fn sources(&self) -> Sources {
        Sources { definitions: self.definitions.clone(), ..self.config.sources.clone() }
    }
}
