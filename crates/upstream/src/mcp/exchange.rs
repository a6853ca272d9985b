//! One request and all that comes back for it.

use std::{sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::HeaderMap;
use protocol::{
    json::{Document, Object, json},
    mcp::{self, Capabilities, Fault, Message, Revision, code},
    wire::Reply,
};
use tokio::time::Instant;

use super::{Call, Listener, Peer, Transport};
use crate::Sent;

const MAX_PARKED: usize = 64;
const PARKED_FOR: Duration = Duration::from_secs(600);
/// The key under which a legacy server's question is put.
const QUESTION: &str = "question";

pub(super) enum Incoming {
    Message(Arc<Document>),
    /// It ended without a response message.
    End(Sent<Reply>),
}

pub(super) struct Exchange {
    id: u64,
    incoming: BoxStream<'static, Incoming>,
    /// Where to say that the request was given up, unless closing its stream says so.
    cancel: Option<(Transport, Revision)>,
    /// For answers and cancellations.
    headers: HeaderMap,
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(((transport, revision), runtime)) =
            self.cancel.take().zip(tokio::runtime::Handle::try_current().ok())
        {
            let (message, headers) = (
                mcp::notification("notifications/cancelled", &json!({ "requestId": self.id }).to_string()),
                self.headers.clone(),
            );
            runtime.spawn(async move { transport.tell(message, revision, headers).await });
        }
    }
}

impl Transport {
    /// Sends a notification or a response.
    pub(super) async fn tell(&self, message: String, revision: Revision, headers: HeaderMap) -> Sent<()> {
        match self {
            Self::Streamable(endpoint) => endpoint.tell(message, revision, headers).await,
            Self::Pipe(pipe) => pipe.send(None, message, headers, Instant::now() + Duration::from_secs(10)),
        }
    }
}

impl Peer {
    pub(super) fn exchange(&self, id: u64, message: String, call: Call<'_>) -> Exchange {
        let is_routed = !self.revision.is_modern() || matches!(self.transport, Transport::Pipe(_));
        let headers = if is_routed { call.headers.clone() } else { HeaderMap::new() };
        let is_opening = matches!(call.request.method.as_str(), "initialize" | "server/discover");
        let routed = is_routed.then(|| self.router.expect(id, call.is_users));
        let direct = match &self.transport {
            Transport::Streamable(endpoint) => endpoint.request(message, self.revision, call),
            Transport::Pipe(pipe) => {
                stream::iter(pipe.send(Some(id), message, call.headers, call.deadline).split().err().map(Incoming::End))
                    .boxed()
            }
        };
        let incoming = match routed {
            Some(routed) => stream::select(direct, routed).boxed(),
            None => direct,
        };
        Exchange {
            id,
            incoming,
            cancel: (is_routed && !is_opening).then(|| (self.transport.clone(), self.revision)),
            headers,
        }
    }

    pub(super) async fn follow(
        &self,
        mut exchange: Exchange,
        listener: Option<Listener<'_>>,
        capabilities: Capabilities,
    ) -> Sent<Reply> {
        while let Some(incoming) = exchange.incoming.next().await {
            let document = match incoming {
                Incoming::Message(document) => document,
                Incoming::End(sent) => {
                    // Only a request that may still be running is worth cancelling, as after a proxy's time-out.
                    let may_run = matches!(
                        sent,
                        Sent::Lost(_)
                            | Sent::Answered(Reply::Unreadable { .. } | Reply::Text { status: 408 | 500.., .. })
                    );
                    exchange.cancel.take_if(|_| !may_run);
                    return sent;
                }
            };
            match Message::read(document.root()) {
                // An error may lack an id when the request could not be read.
                Ok(Message::Response { id, result })
                    if id.map_or(result.is_none(), |id| super::router::id_of(id) == Some(exchange.id)) =>
                {
                    exchange.cancel.take().into_iter().for_each(|_| self.router.forget(exchange.id));
                    exchange.finish();
                    return Sent::Answered(Reply::Rpc(document));
                }
                Ok(Message::Notification { method, .. })
                    if matches!(&*method, "notifications/progress" | "notifications/message") =>
                {
                    listener.into_iter().for_each(|listener| listener(document.root()));
                }
                Ok(Message::Notification { method, params }) => self.router.notice(&method, params),
                Ok(Message::Request { id, method, params }) if capabilities.answers(&method) => {
                    let question = Object::default()
                        .text("method", &method)
                        .raw("params", params.map_or("{}", |params| params.raw()))
                        .end();
                    return self.park(exchange, id.raw(), &question);
                }
                Ok(Message::Request { id, method, .. }) => {
                    drop(self.transport.tell(unasked(id.raw(), &method), self.revision, exchange.headers.clone()).await)
                }
                Ok(Message::Response { .. }) | Err(_) => {}
            }
        }
        Sent::Lost("it closed without a reply".to_owned())
    }

    fn park(&self, exchange: Exchange, question_id: &str, question: &str) -> Sent<Reply> {
        let mut parked = self.parked.lock();
        parked.retain(|_, (.., since)| since.elapsed() < PARKED_FOR);
        if parked.len() >= MAX_PARKED {
            return Sent::Lost("too many of its questions wait for answers".to_owned());
        }
        // Other nodes and later sessions count from 1 too, so the state also names this session.
        let state = format!("{}/{}/{question_id}", self.router.name, exchange.id);
        let result = Object::default()
            .text("resultType", "input_required")
            .raw("inputRequests", &Object::default().raw(QUESTION, question).end())
            .text("requestState", &state);
        parked.insert(state, (exchange, question_id.to_owned(), Instant::now()));
        Sent::Answered(Reply::Rpc(Arc::new(Document::own(mcp::response("0", &result.end())).unwrap_or_default())))
    }

    /// If this call continues one that a legacy server has open, sends the user's answer and takes that call up again.
    pub(super) async fn resume(&self, call: &Call<'_>) -> Option<Result<Exchange, String>> {
        let params = (!self.revision.is_modern() && call.request.body.contains("\"requestState\""))
            .then(|| Document::own(call.request.body.clone()))?
            .ok()?;
        let state = params.root().text("requestState")?;
        let Some((exchange, question_id, _)) = self.parked.lock().remove(&*state) else {
            return Some(Err("the call that asked is no longer open on this node".to_owned()));
        };
        let answer = match params.root().get("inputResponses").and_then(|answers| answers.get(QUESTION)) {
            Some(answer) => mcp::response(&question_id, answer.raw()),
            None => Fault::new(code::INTERNAL, "The user gave no answer").respond(Some(&question_id)),
        };
        Some(self.transport.tell(answer, self.revision, call.headers.clone()).await.answered().map(|()| exchange))
    }
}

impl Exchange {
    /// Waits until something has come back, and leaves it to be read.
    pub(super) async fn begun(&mut self) {
        let first = self.incoming.next().await;
        self.incoming =
            stream::iter(first).chain(std::mem::replace(&mut self.incoming, stream::empty().boxed())).boxed();
    }

    /// Reads a stream to its end, so that its connection can be kept. Nearly always the end is already there.
    fn finish(&mut self) {
        let mut rest = std::mem::replace(&mut self.incoming, stream::empty().boxed());
        if rest.size_hint().1.is_none()
            && !matches!(futures_util::FutureExt::now_or_never(rest.next()), Some(None | Some(Incoming::End(_))))
        {
            tokio::spawn(tokio::time::timeout(
                Duration::from_millis(200),
                rest.take_while(|next| std::future::ready(matches!(next, Incoming::Message(_)))).count(),
            ));
        }
    }
}

/// The answer to a server's request that no user is asked about.
pub(super) fn unasked(id: &str, method: &str) -> String {
    match method {
        "ping" => mcp::response(id, "{}"),
        _ => Fault::new(code::METHOD_NOT_FOUND, "This client can't answer that").respond(Some(id)),
    }
}
