//! An MCP client for every revision. Whatever the upstream speaks, a [`Session`] answers as the newest does: a legacy
//! server's question in mid-call comes back as an `input_required` result, and is answered by a continuation.

mod connect;
mod exchange;
mod pipe;
mod router;
mod streamable;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

pub use connect::{Address, ConnectError};
use exchange::Exchange;
use http::HeaderMap;
use parking_lot::Mutex;
use protocol::{
    json::{self, At, Node, Object, Value, json},
    mcp::{self, Capabilities, Revision, meta},
    wire::{Reply, Request},
};
use router::Router;
use tokio::time::{Instant, timeout};

use crate::{Bounds, Sent};

const MAX_PAGES: usize = 10_000;

/// Something that an upstream says or does outside any call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    ListChanged,
    ResourceUpdated(String),
    /// A sandboxed server asked our proxy for a host.
    Reached {
        host: String,
        allowed: bool,
    },
}

pub type Notify = Arc<dyn Fn(Notice) + Send + Sync>;
/// Is given each progress or log notification of one call.
pub type Listener<'a> = &'a (dyn Fn(Node<'_>) + Sync);

#[derive(Clone)]
pub struct Options {
    pub name: String,
    /// `None` detects it.
    pub revision: Option<Revision>,
    /// The questions that may be passed on to users.
    pub relay: Capabilities,
    pub timeout: Duration,
    pub bounds: Bounds,
    pub notify: Notify,
}

/// One request, with what surrounds it.
pub struct Call<'a> {
    pub request: &'a Request,
    /// Credentials.
    pub headers: HeaderMap,
    /// No byte leaves after this.
    pub deadline: Instant,
    /// The questions that this caller can answer.
    pub capabilities: Capabilities,
    pub listener: Option<Listener<'a>>,
    pub log_level: Option<&'a str>,
    pub traceparent: Option<&'a str>,
    /// What is asked on nobody's behalf must not make it unclear which call a question is for.
    pub is_users: bool,
}

impl<'a> Call<'a> {
    fn own(request: &'a Request, headers: HeaderMap, deadline: Instant) -> Self {
        Self {
            request,
            headers,
            deadline,
            capabilities: Capabilities::default(),
            listener: None,
            log_level: None,
            traceparent: None,
            is_users: false,
        }
    }
}

#[derive(Clone)]
enum Transport {
    Streamable(Arc<streamable::Endpoint>),
    /// A child's standard streams, or the old HTTP+SSE transport.
    Pipe(pipe::Pipe),
}

/// It ends when it is dropped.
pub struct Session(Arc<Peer>);

impl std::ops::Deref for Session {
    type Target = Peer;

    fn deref(&self) -> &Peer {
        &self.0
    }
}

impl Session {
    /// A handle for following its notices, which doesn't keep it open.
    pub fn watcher(&self) -> Arc<Peer> {
        self.0.clone()
    }
}

/// The server at the other end of a session.
pub struct Peer {
    options: Options,
    transport: Transport,
    router: Arc<Router>,
    pub revision: Revision,
    /// What the server said of itself: `capabilities`, `instructions` and `version`.
    pub server: Value,
    next_id: AtomicU64,
    /// Legacy calls that wait for the user's answer, by the state that names them.
    parked: Mutex<HashMap<String, (Exchange, String, Instant)>>,
}

/// Says why JSON was refused, without quoting it.
pub(crate) fn describe(error: &json::Error) -> String {
    match error {
        json::Error::DuplicateKey(_) => "its JSON has the same key twice in one object".to_owned(),
        other => format!("its JSON is unusable: {other}"),
    }
}

impl Peer {
    /// False once the process has gone, or the server has forgotten the session.
    pub fn is_alive(&self) -> bool {
        self.router.is_open()
    }

    /// Whether the server keeps state for this session, so that users must not share it.
    pub fn is_stateful(&self) -> bool {
        match &self.transport {
            Transport::Streamable(endpoint) => endpoint.session.get().is_some(),
            Transport::Pipe(_) => true,
        }
    }

    pub fn offers(&self, capability: &str) -> bool {
        self.server.at("capabilities").get(capability).is_some_and(|offered| !offered.is_null())
    }

    pub async fn call(&self, call: Call<'_>) -> Sent<Reply> {
        let (listener, capabilities) = (call.listener, call.capabilities.shared_with(self.options.relay));
        let exchange = match self.resume(&call).await {
            Some(Ok(exchange)) => exchange,
            Some(Err(why)) => return Sent::NotSent(why),
            None => self.begin(call),
        };
        self.follow(exchange, listener, capabilities).await
    }

    fn begin(&self, call: Call<'_>) -> Exchange {
        let id = self.next_id.fetch_add(1, Relaxed);
        let id_text = id.to_string();
        let mut extra = Object::with_capacity(320)
            .maybe_raw("progressToken", call.listener.map(|_| id_text.as_str()))
            .maybe_text("traceparent", call.traceparent);
        if self.revision.is_modern() {
            let capabilities = call.capabilities.shared_with(self.options.relay).to_json();
            extra = extra.text(meta::VERSION, self.revision.as_str()).raw(meta::CAPABILITIES, &capabilities);
            extra = extra.raw(meta::CLIENT, mcp::IMPLEMENTATION).maybe_text(meta::LOG_LEVEL, call.log_level);
        }
        let extra = Some(extra.end()).filter(|extra| extra != "{}");
        let params = Object::reopen(call.request.body.clone()).maybe_raw("_meta", extra.as_deref()).end();
        self.exchange(id, mcp::request(&id_text, &call.request.method, &params), call)
    }

    /// A request of our own, such as a listing.
    async fn ask(&self, method: &str, params: &Value, headers: &HeaderMap, within: Duration) -> Sent<Reply> {
        let request = Request { method: method.to_owned(), body: params.to_string(), ..Request::default() };
        let call = self.call(Call::own(&request, headers.clone(), Instant::now() + within));
        timeout(within, call).await.unwrap_or_else(|_| Sent::Lost(format!("it did not answer {method} in time")))
    }

    /// Every page of a list. `headers` gives the credentials for each request.
    pub async fn list(
        &self,
        method: &str,
        member: &str,
        most: usize,
        headers: &(dyn Fn() -> HeaderMap + Sync),
    ) -> Result<Vec<Value>, ConnectError> {
        let (mut items, mut params, mut size) = (Vec::new(), json!({}), 0);
        for _ in 0..MAX_PAGES {
            let reply = self.ask(method, &params, &headers(), self.options.timeout).await.answered()?;
            if reply.error_code() == Some(mcp::code::METHOD_NOT_FOUND) {
                return Ok(items);
            }
            let result = reply.result().ok_or_else(|| ConnectError::of(method, &reply))?;
            size += reply.size();
            if size > self.options.bounds.bytes {
                return Err(format!("{method} can't be taken: {}", self.options.bounds.too_large()).into());
            }
            items.extend(result.list(member).map(Node::to_value));
            match result
                .text("nextCursor")
                .filter(|cursor| Some(&**cursor) != params.text("cursor") && !cursor.is_empty())
            {
                _ if items.len() > most => {
                    return Err(format!("it lists more than the limit of {most} {member} (limits.tools)").into());
                }
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(items),
            }
        }
        Err(format!("its {method} has more than {MAX_PAGES} pages").into())
    }

    /// Passes the server's change notices to `notify` until it stops sending them: those of its lists, or with `uri`,
    /// those of one resource. `begun` is called once they would be heard.
    pub async fn watch(&self, uri: Option<&str>, headers: HeaderMap, begun: impl FnOnce()) {
        if self.revision.is_modern() {
            let filter = match uri {
                Some(uri) => json!({ "resourceSubscriptions": [uri] }),
                None => json!({ "toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true }),
            };
            let request = Request {
                method: "subscriptions/listen".to_owned(),
                body: json!({ "notifications": filter }).to_string(),
                ..Request::default()
            };
            let mut exchange = self.begin(Call::own(&request, headers, Instant::now() + self.options.timeout));
            exchange.begun().await;
            begun();
            self.follow(exchange, None, Capabilities::default()).await;
        } else if let Some(uri) = uri {
            self.ask("resources/subscribe", &json!({ "uri": uri }), &headers, self.options.timeout).await;
            begun();
            self.router.closed().await;
        } else if let Transport::Streamable(endpoint) = &self.transport {
            endpoint.listen(self, headers, begun).await;
        }
    }

    /// Resolves when the session ends.
    pub async fn closed(&self) {
        self.router.closed().await;
    }

    /// Ends the process or the server's session. Calls in flight are lost.
    pub async fn close(&self, headers: HeaderMap) {
        self.router.close();
        if let Transport::Streamable(endpoint) = &self.transport {
            endpoint.delete(self.revision, headers).await;
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.router.close();
    }
}
