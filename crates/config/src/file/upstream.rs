//! The settings of an upstream.

use std::{path::PathBuf, time::Duration};

use indexmap::IndexMap;
use protocol::json::{Map, Value};
use rules::catalog::Effect;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Either, Off, Size, Span, Tool, WhenTainted};

rules::words! {
    #[derive(Default, JsonSchema)]
    Trust { #[default] ThirdParty = "third-party", Internal = "internal" }
}

rules::words! {
    #[derive(Default, JsonSchema)]
    OnChange { #[default] Suspend = "suspend", Keep = "keep" }
}

rules::words! {
    #[derive(JsonSchema)]
    Relay { Elicitation = "elicitation", Sampling = "sampling", Roots = "roots" }
}

/// A system behind the gateway. It has one of `mcp`, `command` and `rest`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Upstream {
    /// The URL of an MCP server.
    pub mcp: Option<String>,
    /// A local MCP server: the program and its arguments.
    pub command: Option<Vec<Value>>,
    /// The URL of a REST API. With no path of its own, it takes the document's base path.
    pub rest: Option<String>,
    /// Default: `third-party`, whose text taints the caller.
    pub trust: Trust,
    /// How the gateway proves itself, or the user, to the upstream. Default: `none`.
    pub auth: Auth,
    /// Whose credentials are used to read definitions, as `USER` or `TENANT/USER`. Default: the local user.
    pub catalog_user: Option<String>,
    /// Further root certificates to trust for it, as a PEM file.
    pub ca: Option<PathBuf>,
    /// How long a call may take. Default: `30s`.
    pub timeout: Option<Span>,
    /// How often its definitions are read again. Default: `60s`.
    pub refresh: Option<Span>,
    /// The most calls that one node has open to it. Default: 512.
    pub max_in_flight: Option<usize>,
    /// The upstream's names or globs to publish, each with an effect or tool settings. An exact name wins, then the first glob.
    pub expose: IndexMap<String, Either<Effect, Box<Tool>>>,
    /// Globs over names and paths that no tool or step may reach.
    pub never: Vec<String>,
    /// What comes before each published name; may be empty. Default: `NAME_`.
    pub prefix: Option<String>,
    /// A fixed MCP revision. Default: detected.
    pub protocol: Option<String>,
    /// The kinds of question that it may put to users.
    pub relay: Vec<Relay>,
    /// Globs of resource URIs to pass through.
    pub resources: Vec<String>,
    /// Globs of prompt names to pass through.
    pub prompts: Vec<String>,
    /// `suspend` (the default) stops a changed tool until it is reviewed; `keep` serves the accepted text meanwhile.
    pub on_change: OnChange,
    /// For `rest`: an OpenAPI 3 or Swagger 2 document, in JSON or YAML.
    pub openapi: Option<PathBuf>,
    /// For `rest`: operations by name, like `getOrder: "GET /orders/{id}"`.
    pub operations: IndexMap<String, String>,
    /// For `command`: its variables. A value may be `{user_secret: NAME}`.
    pub env: IndexMap<String, Secret>,
    /// For `command`: what it may reach, or `off`.
    pub sandbox: Option<Either<Off, Sandbox>>,
    /// Lets users share one process or legacy session.
    pub shared: bool,
    /// How long an unused process or session is kept. Default: `10m`.
    pub idle: Option<Span>,
    /// The most processes or sessions that one node keeps for it. Default: 32 processes, or 1024 sessions.
    pub max_sessions: Option<usize>,
    /// Reads that are run on a schedule, and suspend the tool when their expectation fails.
    pub probes: Vec<Probe>,
    /// Its text taints the caller even though it is internal.
    pub untrusted: Option<bool>,
    /// The default for its tools.
    pub when_tainted: Option<WhenTainted>,
    /// Lints to waive for it and its tools, each with a reason.
    pub waive: IndexMap<String, String>,
}

impl Upstream {
    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(30), |span| span.0)
    }

    /// Whether each user has credentials of their own for it.
    pub fn is_personal(&self) -> bool {
        !self.user_secrets().is_empty() || matches!(self.auth, Auth::Oauth(_) | Auth::Exchange(_))
    }

    pub fn is_third_party(&self) -> bool {
        self.trust == Trust::ThirdParty
    }

    pub fn prefix(&self, name: &str) -> String {
        self.prefix.clone().unwrap_or_else(|| format!("{name}_"))
    }

    /// Every value that is, or stands for, a fixed credential, with the header or variable that it goes in.
    pub fn secrets(&self) -> Vec<(&str, &Secret)> {
        let mut found: Vec<_> = self.env.iter().map(|(name, value)| (name.as_str(), value)).collect();
        match &self.auth {
            Auth::Bearer(token) => found.push(("authorization", token)),
            Auth::Headers(headers) => found.extend(headers.iter().map(|(name, value)| (name.as_str(), value))),
            _ => {}
        }
        found
    }

    /// The names of the secrets that each user keeps for it.
    pub fn user_secrets(&self) -> Vec<&str> {
        self.secrets().into_iter().filter_map(|(_, secret)| secret.user_secret()).collect()
    }
}

/// A value, or the name of one that each user keeps in the vault.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "Either<String, UserSecret>")]
pub enum Secret {
    Fixed(String),
    User(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UserSecret {
    /// The secret's name. Each user sets their own value, in the console or with `vouchsafe secret set`.
    user_secret: String,
}

impl TryFrom<Value> for Secret {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(_) | Value::Number(_) | Value::Bool(_) => Ok(Self::Fixed(protocol::json::At::plain(&value))),
            _ => UserSecret::deserialize(value)
                .map(|secret| Self::User(secret.user_secret))
                .map_err(|_| "expected text or {user_secret: NAME}"),
        }
    }
}

impl Secret {
    pub fn user_secret(&self) -> Option<&str> {
        if let Self::User(name) = self { Some(name) } else { None }
    }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Auth {
    /// No credential.
    #[default]
    None,
    /// A JWT that the gateway signs for each send.
    #[serde(rename = "call-token")]
    CallToken,
    /// A fixed bearer token.
    Bearer(Secret),
    /// Fixed headers.
    Headers(IndexMap<String, Secret>),
    /// The service's own OAuth token.
    ClientCredentials(TokenClient),
    /// The caller's token, exchanged by RFC 8693.
    Exchange(TokenClient),
    /// Each user's own OAuth grant.
    Oauth(OAuth),
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenClient {
    /// The token endpoint. Default, for an MCP server: found by discovery.
    pub token_url: Option<String>,
    /// The gateway's client id.
    pub client_id: String,
    /// Its secret.
    pub client_secret: Option<String>,
    /// The scopes to ask for.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The `audience` to ask for.
    pub audience: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OAuth {
    /// A registered client's id, or the URL of a client metadata document. Default: registered dynamically.
    pub client_id: Option<String>,
    /// That client's secret.
    pub client_secret: Option<String>,
    /// The scopes to ask for. Default: those that the upstream names.
    pub scopes: Option<Vec<String>>,
    /// The authorization server's issuer. Default: found by discovery, at a public address or the upstream's own origin.
    pub issuer: Option<String>,
    /// The authorization endpoint, for a server with no metadata.
    pub authorization_url: Option<String>,
    /// The token endpoint, for a server with no metadata.
    pub token_url: Option<String>,
    /// The same as the upstream's `catalog_user`.
    pub catalog_user: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    /// Paths that it may read.
    pub read: Vec<PathBuf>,
    /// Paths that it may read and write.
    pub write: Vec<PathBuf>,
    /// Hosts that it may reach through the gateway's proxy, as `HOST` (ports 80 and 443) or `HOST:PORT`. Hosts may be globs.
    pub network: Vec<String>,
    /// The most memory for each of its processes. Default: `2GiB`.
    pub memory: Option<Size>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    /// The upstream's tool or operation to call.
    pub call: String,
    /// What to send it.
    #[serde(default)]
    pub with: Map<String, Value>,
    /// A condition on `result`, `status` and `error`.
    pub expect: Value,
    /// How often. Default: `5m`.
    pub every: Option<Span>,
}
