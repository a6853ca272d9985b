//! What an MCP upstream says about itself, which a person must accept before a model reads it.

use std::sync::Arc;

use protocol::{
    Digest,
    json::{At, Exact, Value, json},
    mcp::header::Mirror,
};
use serde::{Deserialize, Serialize};

use crate::schema::Schema;

crate::words! {
    Kind { Tool = "tool", Prompt = "prompt", Resource = "resource", Template = "template", Instructions = "instructions" }
}

impl Kind {
    /// The method that lists this kind, the result's member that holds the list, and the member that names each.
    pub fn listing(self) -> Option<(&'static str, &'static str, &'static str)> {
        match self {
            Self::Tool => Some(("tools/list", "tools", "name")),
            Self::Prompt => Some(("prompts/list", "prompts", "name")),
            Self::Resource => Some(("resources/list", "resources", "uri")),
            Self::Template => Some(("resources/templates/list", "resourceTemplates", "uriTemplate")),
            Self::Instructions => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub upstream: String,
    pub kind: Kind,
    pub name: String,
    /// The digest of the upstream's URL, or of its command and sandbox grants.
    pub origin: Digest,
    /// The version that a local server reports. Empty for a remote one, which may deploy at any time.
    pub reported: String,
    /// The whole definition, unknown fields included.
    pub body: Arc<Exact>,
    /// The digest of all the above.
    pub pin: Digest,
}

impl Definition {
    pub fn new(upstream: &str, kind: Kind, name: &str, origin: Digest, reported: &str, body: Value) -> Self {
        let pin = Digest::of("pin", &json!([kind, name, origin, reported, Digest::of("definition", &body)]));
        Self {
            upstream: upstream.to_owned(),
            kind,
            name: name.to_owned(),
            origin,
            reported: reported.to_owned(),
            body: Arc::new(Exact(body)),
            pin,
        }
    }

    /// How `review` names it: `UPSTREAM.NAME` for a tool, and `UPSTREAM.KIND:NAME` for the rest.
    pub fn label(&self) -> String {
        match self.kind {
            Kind::Tool => format!("{}.{}", self.upstream, self.name),
            Kind::Instructions => format!("{}.:instructions", self.upstream),
            kind => format!("{}.{kind}:{}", self.upstream, self.name),
        }
    }

    /// Why it can't be served, if it can't.
    pub fn fault(&self) -> Option<String> {
        let body = &self.body.0;
        if ["description", "title"].iter().any(|key| !(body.at(key).is_null() || body.at(key).is_string())) {
            return Some("its description or title is not text".to_owned());
        }
        if self.kind != Kind::Tool {
            return None;
        }
        if !body.at("inputSchema").is_object() {
            return Some("it has no inputSchema".to_owned());
        }
        let faulty =
            ["inputSchema", "outputSchema"].into_iter().filter(|key| !body.at(key).is_null()).find_map(|key| {
                Schema::new(body.at(key).clone()).fault().map(|fault| format!("its {key} is invalid: {fault}"))
            });
        faulty.or_else(|| Mirror::all(body.at("inputSchema")).err())
    }
}
