//! An agent host's side of MCP over HTTP, for evals and the demo.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, Method};
use protocol::{
    json::{At, Value, json},
    mcp::{self, Revision, header, meta},
};
use tokio::time::{Instant, timeout};
use upstream::http::{Client, Request, extend_headers};

/// One URL that takes and gives JSON.
#[derive(Clone)]
pub struct Endpoint(Arc<Client>);

impl Endpoint {
    pub fn new(url: &str) -> Result<Self, String> {
        Client::new(url.parse().map_err(|error| format!("{url} is not a URL: {error}"))?, None, false).map(Self)
    }

    /// The status, and the body: as JSON if it is JSON, and otherwise as a string.
    pub async fn ask(
        &self,
        method: Method,
        pairs: &[(&str, &str)],
        body: String,
        within: Duration,
    ) -> Result<(u16, Value), String> {
        let (mut headers, pairs) = (HeaderMap::new(), pairs.iter().chain(&[("content-type", "application/json")]));
        extend_headers(
            &mut headers,
            &pairs.map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect::<Vec<_>>(),
        )?;
        let exchange = async {
            #[expect(clippy::disallowed_methods, reason = "this is a client of the gateway, or of a model")]
            let mut response = self
                .0
                .send(Request { method, target: self.0.target(), headers, body: body.into() }, Instant::now() + within)
                .await
                .answered()?;
            let text =
                String::from_utf8_lossy(&response.bytes(256 << 20).await.map_err(|_| "its answer was cut short")?)
                    .into_owned();
            Ok((response.status, protocol::json::parse(&text).unwrap_or(Value::String(text))))
        };
        timeout(within, exchange)
            .await
            .unwrap_or_else(|_| Err("no answer in time".to_owned()))
            .map_err(|why: String| format!("{}: {why}", self.0.url))
    }
}

/// A tool's result.
#[derive(Debug, Clone, Default)]
pub struct Outcome(pub Value);

impl Outcome {
    /// A member of `_meta.vouchsafe`; empty if it is absent.
    pub fn own(&self, name: &str) -> &str {
        self.0.at("_meta").at("vouchsafe").text(name).unwrap_or_default()
    }

    /// The result's code, or `ok`.
    pub fn code(&self) -> &str {
        Some(self.own("code")).filter(|code| !code.is_empty()).unwrap_or("ok")
    }

    pub fn text(&self) -> String {
        self.0.list("content").iter().filter_map(|block| block.text("text")).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Clone)]
pub struct Host {
    endpoint: Endpoint,
    authorization: String,
    /// The user's words, for the audit log.
    pub input: Option<String>,
}

impl Host {
    pub fn new(gateway_url: &str, token: &str) -> Result<Self, String> {
        Ok(Self {
            endpoint: Endpoint::new(&format!("{gateway_url}/mcp"))?,
            authorization: format!("Bearer {token}"),
            input: None,
        })
    }

    /// Gives the whole JSON-RPC response.
    pub async fn request(&self, method: &str, mut params: Value, shows_forms: bool) -> Result<Value, String> {
        let (version, capabilities) =
            (Revision::MODERN.as_str(), if shows_forms { json!({ "elicitation": {} }) } else { json!({}) });
        params.set(
            "_meta",
            json!({ meta::VERSION: version, meta::CAPABILITIES: capabilities, "vouchsafe/input": self.input }),
        );
        let name = header::encode(header::named_by(method).and_then(|member| params.text(member)).unwrap_or_default());
        let headers = [
            ("authorization", self.authorization.as_str()),
            ("accept", "application/json"),
            (header::VERSION, version),
            (header::METHOD, method),
            (header::NAME, &name),
        ];
        let (status, response) = self
            .endpoint
            .ask(Method::POST, &headers, mcp::request("1", method, &params.to_string()), Duration::from_secs(120))
            .await?;
        if response.get("jsonrpc").is_some() {
            Ok(response)
        } else {
            Err(format!("the gateway answered HTTP {status}: {response}"))
        }
    }

    pub async fn tools(&self) -> Result<Vec<Value>, String> {
        Ok(self.request("tools/list", json!({}), false).await?.at("result").list("tools").to_vec())
    }

    /// A call from a client that can show no form.
    pub async fn call(&self, tool: &str, arguments: &Value) -> Result<Outcome, String> {
        Ok(outcome(&self.request("tools/call", json!({ "name": tool, "arguments": arguments }), false).await?))
    }

    /// `confirm` gets the gateway's form, if there is one, and gives what the user filled in.
    pub async fn call_with(
        &self,
        tool: &str,
        arguments: &Value,
        confirm: impl FnOnce(&Value) -> Value,
    ) -> Result<Outcome, String> {
        let mut params = json!({ "name": tool, "arguments": arguments });
        let first = self.request("tools/call", params.clone(), true).await?;
        let Some(form) = first.pointer("/result/inputRequests/confirm/params") else { return Ok(outcome(&first)) };
        params.set("requestState", first.at("result").at("requestState").clone());
        params.set("inputResponses", json!({ "confirm": { "action": "accept", "content": confirm(form) } }));
        Ok(outcome(&self.request("tools/call", params, true).await?))
    }
}

/// A protocol fault reads as a result whose code is `fault`.
fn outcome(response: &Value) -> Outcome {
    let fault = || json!({ "content": [{ "type": "text", "text": response.at("error").at("message") }], "_meta": { "vouchsafe": { "code": "fault" } } });
    Outcome(response.get("result").cloned().unwrap_or_else(fault))
}
