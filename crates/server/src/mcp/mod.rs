//! MCP as clients speak it, in every revision and on either transport.

mod call;
mod client;
mod http;
mod listen;
mod sessions;
pub(crate) mod stdio;

use std::sync::Arc;

use client::Client;
use gateway::{Gateway, Principal, call::Subject, catalog::View};
use protocol::{
    json::{Kind, Node, Object},
    mcp::{self, Capabilities, Fault, IMPLEMENTATION, LOG_LEVELS, Message, Revision, code, meta},
};
use sessions::Sessions;
use tokio::sync::mpsc;

/// How many notifications may wait for a slow client. Further ones are dropped.
const BACKLOG: usize = 64;

pub(crate) struct Mcp {
    pub(crate) gateway: Arc<Gateway>,
    sessions: Sessions,
}

/// One request, and who sent it.
struct Request<'a> {
    principal: &'a Principal,
    client: &'a Client,
    /// As JSON text.
    id: &'a str,
    method: &'a str,
    params: Option<Node<'a>>,
    /// `None` on stdio.
    headers: Option<&'a ::http::HeaderMap>,
    /// Takes the messages that come before the response, where the transport can carry them.
    out: Option<&'a mpsc::Sender<String>>,
}

/// A result's object, still open, and the object for its `_meta`.
struct Outcome(Object, String);

impl From<Object> for Outcome {
    fn from(result: Object) -> Self {
        Self(result, "{}".to_owned())
    }
}

impl<'a> Request<'a> {
    fn get(&self, name: &str) -> Option<Node<'a>> {
        self.params?.get(name).filter(|node| node.kind() != Kind::Null)
    }

    fn meta(&self, name: &str) -> Option<Node<'a>> {
        self.get("_meta")?.get(name)
    }

    fn text(&self, name: &str) -> Result<std::borrow::Cow<'a, str>, Fault> {
        self.get(name)
            .and_then(Node::as_str)
            .ok_or_else(|| Fault::invalid_params(format!("{} needs `{name}`, as a string.", self.method)))
    }

    fn is_modern(&self) -> bool {
        self.client.revision.is_modern()
    }

    fn complete(&self, Outcome(result, own): Outcome) -> Outcome {
        Outcome(result.maybe_raw("resultType", self.is_modern().then_some("\"complete\"")), own)
    }

    fn response(&self, Outcome(result, own): Outcome) -> String {
        let own = Object::reopen(own).maybe_raw(meta::SERVER, self.is_modern().then_some(IMPLEMENTATION)).end();
        mcp::response(self.id, &result.maybe_raw("_meta", (own != "{}").then_some(&own)).end())
    }

    /// What a caller may see can change at any moment, and is theirs alone.
    fn uncached(&self, result: Object) -> Object {
        if self.is_modern() { result.raw("ttlMs", "0").raw("cacheScope", "\"private\"") } else { result }
    }
}

fn log_level(named: &str) -> Result<&'static str, Fault> {
    LOG_LEVELS
        .into_iter()
        .find(|level| *level == named)
        .ok_or_else(|| Fault::invalid_params(format!("A log level is one of {}.", LOG_LEVELS.join(", "))))
}

fn id_of(message: Node<'_>) -> Option<&str> {
    message.get("id").filter(|id| matches!(id.kind(), Kind::String | Kind::Number)).map(Node::raw)
}

fn unreadable(error: &protocol::json::Error) -> Fault {
    Fault::new(code::PARSE, format!("The request is not usable JSON: {error}."))
}

fn describe(result: Object, view: &View) -> Object {
    let capabilities = Object::default()
        .raw("tools", r#"{"listChanged":true}"#)
        .raw("logging", "{}")
        .maybe_raw("prompts", view.has_prompts.then_some(r#"{"listChanged":true}"#))
        .maybe_raw("resources", view.has_resources.then_some(r#"{"listChanged":true,"subscribe":true}"#))
        .maybe_raw("completions", (view.has_prompts || view.has_resources).then_some("{}"));
    result.raw("capabilities", &capabilities.end()).maybe_text("instructions", view.instructions.as_deref())
}

impl Mcp {
    pub(crate) fn new(gateway: &Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self { gateway: gateway.clone(), sessions: Sessions::default() })
    }

    /// Deals with one message of any kind. A request gets the text of its response, or a fault.
    async fn take(
        &self,
        principal: &Principal,
        client: &Client,
        message: Message<'_>,
        headers: Option<&::http::HeaderMap>,
        out: Option<&mpsc::Sender<String>>,
    ) -> Result<Option<String>, Fault> {
        let (id, method, params) = match message {
            Message::Request { id, method, params } => (id.raw(), method, params),
            Message::Notification { method, params } => {
                let cancelled =
                    params.and_then(|params| params.get("requestId")).filter(|_| method == "notifications/cancelled");
                cancelled.into_iter().for_each(|id| self.sessions.cancel(&principal.caller, client, id.raw()));
                return Ok(None);
            }
            Message::Response { id, result } => {
                Box::pin(self.take_answer(principal, id.and_then(Node::as_str).as_deref().unwrap_or_default(), result))
                    .await;
                return Ok(None);
            }
        };
        let request = Request { principal, client, id, method: &method, params, headers, out };
        let outcome = match self.sessions.cancellable(&principal.caller, client, id) {
            None => self.dispatch(&request).await?,
            Some(mut running) => tokio::select! {
                biased;
                outcome = self.dispatch(&request) => outcome?,
                () = running.arrival() => return Ok(None),
            },
        };
        Ok(Some(request.response(outcome)))
    }

    async fn dispatch(&self, request: &Request<'_>) -> Result<Outcome, Fault> {
        let subject = match request.method {
            "tools/call" => Subject::Tool,
            "prompts/get" => Subject::Prompt,
            "resources/read" => Subject::Resource,
            "completion/complete" => Subject::Completion,
            _ => return Ok(request.complete(Box::pin(self.own_method(request)).await?)),
        };
        // Boxed, or every other request would make room for the whole call path.
        Box::pin(self.call(request, subject)).await
    }

    /// The methods that reach no upstream.
    async fn own_method(&self, request: &Request<'_>) -> Result<Outcome, Fault> {
        let (caller, empty) = (&request.principal.caller, Object::default());
        let result = match (request.method, request.is_modern()) {
            ("tools/list", _) => self.list(request, "tools", |view| &view.tools).await?,
            ("prompts/list", _) => self.list(request, "prompts", |view| &view.prompts).await?,
            ("resources/list", _) => self.list(request, "resources", |view| &view.resources).await?,
            ("resources/templates/list", _) => self.list(request, "resourceTemplates", |view| &view.templates).await?,
            ("server/discover", true) => {
                let versions = empty.value("supportedVersions", &Revision::ALL.map(Revision::as_str).as_slice().into());
                request.uncached(describe(versions, &*self.view(request).await?))
            }
            ("subscriptions/listen", true) => return self.listen(request).await,
            ("initialize", false) => {
                request.text("protocolVersion")?;
                describe(
                    empty.text("protocolVersion", request.client.revision.as_str()).raw("serverInfo", IMPLEMENTATION),
                    &*self.view(request).await?,
                )
            }
            ("ping", false) => empty,
            ("logging/setLevel", false) => {
                self.sessions.set_log_level(caller, request.client, log_level(&request.text("level")?)?);
                empty
            }
            ("resources/subscribe" | "resources/unsubscribe", false) => self.subscribe(request).map(|()| empty)?,
            (method, _) => {
                return Err(Fault::new(
                    code::METHOD_NOT_FOUND,
                    format!("Method not found: {}", protocol::text::clip(method, 100)),
                ));
            }
        };
        Ok(result.into())
    }

    async fn view(&self, request: &Request<'_>) -> Result<Arc<View>, Fault> {
        self.gateway
            .list(request.principal, request.method)
            .await
            .map_err(|refusal| Fault::new(code::INTERNAL, refusal.for_model()))
    }

    /// Always one page, since some clients read no more.
    async fn list(&self, request: &Request<'_>, name: &str, pick: fn(&View) -> &str) -> Result<Object, Fault> {
        if request.get("cursor").and_then(Node::as_str).is_some_and(|cursor| !cursor.is_empty()) {
            return Err(Fault::invalid_params("The cursor is not one of this server's: its lists have one page."));
        }
        let view = self.view(request).await?;
        Ok(request.uncached(Object::with_capacity(pick(&view).len() + 256).raw(name, pick(&view))))
    }
}

/// Whether a request may have messages before its response.
fn may_stream(client: &Client, params: Option<Node<'_>>) -> bool {
    let has = |name| params.and_then(|params| params.get("_meta")?.get(name)).is_some();
    let may_be_asked =
        !client.revision.is_modern() && (client.capabilities != Capabilities::default() || client.session.is_some());
    may_be_asked || has("progressToken") || has(meta::LOG_LEVEL)
}
