//! The config file as users write it. The published JSON Schema and the reference page come from these types.

mod scalar;
mod tool;
mod upstream;

use std::{path::PathBuf, time::Duration};

use indexmap::IndexMap;
use rules::Topic;
pub use scalar::{Either, OneOrMany, RateLimit, Size, Span, SpanOr};
use schemars::JsonSchema;
use serde::Deserialize;
pub use tool::{Call, Limit, Lookup, Recover, Resource, Returns, Risk, Step, Tool, WhenTainted};
pub use upstream::{Auth, OAuth, OnChange, Probe, Relay, Sandbox, Secret, TokenClient, Trust, Upstream};

/// Vouchsafe's configuration.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    /// The address to serve on. Default: `127.0.0.1:7700`.
    pub listen: String,
    /// The URL at which users reach the gateway. Default: the `listen` address.
    pub public_url: Option<String>,
    /// Serves HTTPS with this certificate.
    pub tls: Option<Tls>,
    /// Web origins, besides `public_url`, whose pages may call `/mcp`.
    pub origins: Vec<String>,
    /// Holds the key, the SQLite file and the journal. Default: `.vouchsafe`.
    pub data_dir: PathBuf,
    /// A PostgreSQL URL. Nodes then share the key in `VOUCHSAFE_KEY`. Default: SQLite.
    pub database: Option<String>,
    /// What policy sees as `context.environment`. Default: `production`.
    pub environment: String,
    /// A Cedar file. Default: permit all that is exposed.
    pub policy: Option<PathBuf>,
    /// Identity providers whose tokens are taken, besides the built-in issuer.
    pub issuers: Vec<Issuer>,
    /// Who administers the gateway, besides built-in tokens with the role `admin`.
    pub admins: OneOrMany<Staff>,
    /// Who may read the audit log, besides built-in tokens with the role `auditor`.
    pub auditors: OneOrMany<Staff>,
    /// Calls for each user on each node, like `100/s` (the default), or `off`.
    pub rate_limit: RateLimit,
    /// How users are asked to confirm.
    pub confirm: Confirm,
    /// How long an unknown outcome is looked into before it goes to the operators. Default: `15m`.
    pub reconcile_for: Span,
    /// Where the agent's host puts a conversation id, to which marks are then narrowed.
    pub conversation: Option<Conversation>,
    /// Webhooks for alerts.
    pub notify: Vec<Webhook>,
    /// A candidate config, and who gets it.
    pub rollout: Option<Rollout>,
    /// Above this many tools, a view lists `find_tools` and `call_tool` instead. Default: `off`.
    pub tool_search: Option<Either<Off, usize>>,
    /// How long records are kept.
    pub retention: Retention,
    /// Logs, metrics and traces.
    pub telemetry: Telemetry,
    /// Raises the stated limits.
    pub limits: Limits,
    /// Ids of tools that were removed on purpose, though they have open operations or live limits.
    pub retired: Vec<String>,
    /// The systems behind the gateway, by name.
    pub upstreams: IndexMap<String, Upstream>,
    /// The kinds of record that arguments can point at.
    pub resources: IndexMap<String, Resource>,
    /// Task tools, by name.
    pub tools: IndexMap<String, Tool>,
}

impl Default for File {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:7700".to_owned(),
            public_url: None,
            tls: None,
            origins: Vec::new(),
            data_dir: ".vouchsafe".into(),
            database: None,
            environment: "production".to_owned(),
            policy: None,
            issuers: Vec::new(),
            admins: OneOrMany::default(),
            auditors: OneOrMany::default(),
            rate_limit: RateLimit(Some(rules::catalog::Rate { calls: 100, period: Duration::from_secs(1) })),
            confirm: Confirm::default(),
            reconcile_for: Span(Duration::from_secs(900)),
            conversation: None,
            notify: Vec::new(),
            rollout: None,
            tool_search: None,
            retention: Retention::default(),
            telemetry: Telemetry::default(),
            limits: Limits::default(),
            retired: Vec::new(),
            upstreams: IndexMap::new(),
            resources: IndexMap::new(),
            tools: IndexMap::new(),
        }
    }
}

rules::words! {
    #[derive(JsonSchema)]
    Off { Off = "off" }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate chain, as a PEM file.
    pub cert: PathBuf,
    /// Its private key, as a PEM file.
    pub key: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    /// The `iss` of its tokens, exactly.
    pub url: String,
    /// The `aud` of tokens for `/mcp`. Default: `public_url` and `/mcp`.
    pub audience: Option<String>,
    /// The `aud` of tokens for `/api`. Default: `public_url` and `/api`.
    pub api_audience: Option<String>,
    /// Scopes that a token for `/mcp` must have.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// Its keys, as a file or a URL. Default: found by discovery.
    pub jwks: Option<String>,
    /// The tenants that it speaks for. Required when there are several issuers.
    #[serde(default)]
    pub tenants: Vec<String>,
    /// The OAuth client with which people sign in to the console.
    pub client: Option<Client>,
    /// Where its tokens say who is calling.
    #[serde(default)]
    pub claims: Claims,
    /// Further root certificates to trust for it, as a PEM file.
    pub ca: Option<PathBuf>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// The client's id. Its redirect URI is `public_url` and `/signin/callback`.
    pub id: String,
    /// Its secret, unless it is a public client.
    pub secret: Option<String>,
    /// Scopes to ask for besides `openid`. Default: `profile`.
    pub scopes: Option<Vec<String>>,
}

/// Each is a claim's name, or a path of names with dots between them.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Claims {
    /// Default: `sub`.
    pub user: Option<String>,
    /// Default: `name`.
    pub name: Option<String>,
    /// Default: none, so the tenant is the issuer's only one, or `default`.
    pub tenant: Option<String>,
    /// Default: none.
    pub workspace: Option<String>,
    /// Default: `roles`.
    pub roles: Option<String>,
    /// Default: `client_id`, `azp`, `cid` or `appid`.
    pub agent: Option<String>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Staff {
    /// Their tenant. Default: `default`.
    pub tenant: Option<String>,
    /// The role that they hold in it.
    pub role: String,
}

rules::words! {
    #[derive(JsonSchema)]
    Via { Client = "client", Page = "page" }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Confirm {
    /// `client` (the default) asks in a form where the client can show one; `page` always gives a link.
    pub via: Via,
    /// How long people have to answer. Default: `1h`.
    pub expires: Span,
}

impl Default for Confirm {
    fn default() -> Self {
        Self { via: Via::Client, expires: Span(Duration::from_secs(3600)) }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Conversation {
    /// In this HTTP header.
    Header(String),
    /// Under this key of `_meta`.
    Meta(String),
    /// In this claim of the token.
    Claim(String),
}

rules::words! {
    #[derive(Default, JsonSchema)]
    WebhookFormat { #[default] Json = "json", Slack = "slack" }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// Where to post.
    pub url: String,
    /// Which alerts to post. Default: all.
    pub events: Option<Vec<Topic>>,
    /// `json` (the default) is signed with the gateway's key.
    #[serde(default)]
    pub format: WebhookFormat,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollout {
    /// The candidate's file.
    pub config: PathBuf,
    /// Decides and screens beside the live config, records the differences, and serves nobody.
    #[serde(default)]
    pub shadow: bool,
    /// Serves these tenants.
    #[serde(default)]
    pub tenants: Vec<String>,
    /// Serves this stable share of users, from 0 to 100.
    pub percent: Option<u8>,
}

rules::words! {
    #[derive(JsonSchema)]
    Forever { Forever = "forever" }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// Audit events. Default: `forever`.
    pub events: SpanOr<Forever>,
    /// Arguments, results, the user's words and ended operations. Default: `90d`.
    pub payloads: SpanOr<Forever>,
}

impl Default for Retention {
    fn default() -> Self {
        Self { events: SpanOr::of(None), payloads: SpanOr::of(Some(Duration::from_secs(90 * 86_400))) }
    }
}

rules::words! {
    #[derive(Default, JsonSchema)]
    LogFormat { #[default] Auto = "auto", Text = "text", Json = "json" }
}

rules::words! {
    #[derive(Default, JsonSchema)]
    MetricsAccess { #[default] Staff = "staff", Public = "public" }
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    /// `auto` (the default) is text on a terminal and JSON elsewhere.
    pub logs: LogFormat,
    /// Who may read `/metrics`: `staff` (the default) needs an administrator's or auditor's API token.
    pub metrics: MetricsAccess,
    /// An OTLP/HTTP collector for traces, such as `http://127.0.0.1:4318`.
    pub otlp: Option<String>,
    /// Headers for that collector.
    pub headers: IndexMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The size of a request. Default: `4MiB`.
    pub request: Size,
    /// The size of an upstream's result. Default: `16MiB`.
    pub result: Size,
    /// How deeply JSON may nest, up to 256. Default: 64.
    pub depth: usize,
    /// The number of tools. Default: 10000.
    pub tools: usize,
    /// The size of an OpenAPI document. Default: `32MiB`.
    pub openapi: Size,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request: Size(4 << 20),
            result: Size(16 << 20),
            depth: protocol::json::DEFAULT_DEPTH,
            tools: 10_000,
            openapi: Size(32 << 20),
        }
    }
}

/// The config's JSON Schema.
pub fn schema() -> protocol::json::Value {
    schemars::schema_for!(File).to_value()
}
