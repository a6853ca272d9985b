//! The Streamable HTTP transport.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    FutureExt, Stream, StreamExt,
    future::Either,
    stream::{self, BoxStream},
};
use http::{HeaderMap, HeaderValue, Method};
use protocol::{
    json::Document,
    mcp::{Revision, code, header},
    wire::Reply,
};
use sse_stream::{Sse, SseByteStream};
use tokio::time::{Instant, timeout};

use super::{Call, Peer, describe, exchange::Incoming, router::Router};
use crate::{
    Bounds, Sent,
    http::{Client, Request, Response, Unread, extend_headers},
};

const BRIEFLY: Duration = Duration::from_secs(5);

pub(super) struct Endpoint {
    client: Arc<Client>,
    router: Arc<Router>,
    bounds: Bounds,
    /// A legacy server's session id.
    pub(super) session: OnceLock<HeaderValue>,
}

/// A reply that we could not take. Its status says nothing of whether the call ran.
pub(super) fn unreadable(why: String) -> Sent<Reply> {
    Sent::Answered(Reply::Unreadable { status: 0, why })
}

/// The events of a stream, without the empty ones. No event may be larger than the limit.
pub(super) fn events(response: Response, limit: usize) -> impl Stream<Item = Result<Sse, Unread>> + Send {
    let held = Arc::new(AtomicUsize::new(0));
    let counted = held.clone();
    let chunks = response.chunks().map(move |chunk| match chunk {
        Ok(chunk) if counted.fetch_add(chunk.len(), Relaxed) > limit => Err(std::io::Error::other("too large")),
        Ok(chunk) => Ok(chunk),
        Err(error) => Err(std::io::Error::other(error)),
    });
    SseByteStream::new(chunks).filter_map(move |event| {
        std::future::ready(match (event, held.swap(0, Relaxed)) {
            (Ok(event), _) if event.data.as_ref().is_some_and(|data| data.len() > limit) => Some(Err(Unread::TooLarge)),
            (Ok(event), _) => Some(Ok(event)),
            (Err(_), held) if held > limit => Some(Err(Unread::TooLarge)),
            (Err(error), _) => Some(Err(Unread::Broken(error.to_string()))),
        })
    })
}

/// The message in an event, if it has one.
pub(super) fn message(event: Result<Sse, Unread>, bounds: Bounds) -> Option<Result<Document, Sent<Reply>>> {
    match event {
        Ok(event) if event.event.as_deref().is_some_and(|name| !name.is_empty() && name != "message") => None,
        Ok(event) => Some(
            Document::parse(event.data.filter(|data| !data.trim().is_empty())?, bounds.depth)
                .map_err(|error| unreadable(describe(&error))),
        ),
        Err(Unread::TooLarge) => Some(Err(unreadable(bounds.too_large()))),
        Err(Unread::Broken(why)) => Some(Err(Sent::Lost(why))),
    }
}

impl Endpoint {
    pub(super) fn new(client: Arc<Client>, router: Arc<Router>, bounds: Bounds) -> Self {
        Self { client, router, bounds, session: OnceLock::new() }
    }

    async fn send(
        &self,
        method: Method,
        body: String,
        revision: Revision,
        mut headers: HeaderMap,
        deadline: Instant,
    ) -> Sent<Response> {
        headers.insert(http::header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(http::header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(
            const { http::HeaderName::from_static(header::VERSION) },
            HeaderValue::from_static(revision.as_str()),
        );
        if let Some(session) = self.session.get() {
            headers.insert(const { http::HeaderName::from_static(header::SESSION) }, session.clone());
        }
        self.client
            .send(Request { method, target: self.client.target(), headers, body: Bytes::from(body) }, deadline)
            .await
    }

    pub(super) fn request(
        self: &Arc<Self>,
        message: String,
        revision: Revision,
        call: Call<'_>,
    ) -> BoxStream<'static, Incoming> {
        let Call { request, mut headers, deadline, .. } = call;
        let mut built = Ok(());
        if revision.is_modern() {
            let mirror = |text| HeaderValue::try_from(&*header::encode(text)).ok();
            headers.extend(
                mirror(&request.method).map(|method| (const { http::HeaderName::from_static(header::METHOD) }, method)),
            );
            headers.extend(
                header::named_by(&request.method)
                    .and_then(|_| mirror(&request.target))
                    .map(|name| (const { http::HeaderName::from_static(header::NAME) }, name)),
            );
            built = extend_headers(&mut headers, &request.headers);
        }
        let (endpoint, is_handshake) = (self.clone(), request.method == "initialize");
        let exchange = async move {
            let sent = match built {
                Ok(()) => endpoint.send(Method::POST, message, revision, headers.clone(), deadline).await,
                Err(why) => Sent::NotSent(why),
            };
            let response = match sent.split() {
                Ok(response) => response,
                Err(unanswered) => return Either::Left(stream::iter([Incoming::End(unanswered)])),
            };
            if let Some(session) =
                response.headers.get(header::SESSION).filter(|_| is_handshake && response.status == 200)
            {
                drop(endpoint.session.set(session.clone()));
            }
            if response.is_event_stream() {
                return Either::Right(endpoint.stream(response, revision, headers));
            }
            Either::Left(stream::iter([Incoming::End(endpoint.reply(response).await)]))
        };
        exchange.flatten_stream().boxed()
    }

    /// The messages of a response's stream. A legacy server may close it early and have it taken up again, which
    /// asks only for the rest and so repeats nothing.
    fn stream(
        self: Arc<Self>,
        response: Response,
        revision: Revision,
        headers: HeaderMap,
    ) -> BoxStream<'static, Incoming> {
        let start = (
            self.clone(),
            events(response, self.bounds.bytes).boxed(),
            None::<String>,
            Duration::from_secs(1),
            headers,
        );
        let messages = stream::unfold(Some(start), move |state| async move {
            let (endpoint, mut open, mut last_id, mut retry, headers) = state?;
            loop {
                let Some(event) = open.next().await else {
                    let resumed = match last_id.take().filter(|_| !revision.is_modern()) {
                        Some(last_id) => endpoint.reopen(revision, headers.clone(), Some((last_id, retry))).await,
                        None => None,
                    };
                    let Some(response) = resumed else {
                        return Some((Incoming::End(Sent::Lost("its stream ended without a reply".to_owned())), None));
                    };
                    open = events(response, endpoint.bounds.bytes).boxed();
                    continue;
                };
                if let Ok(event) = &event {
                    (last_id, retry) = (event.id.clone().or(last_id), event.retry.map_or(retry, Duration::from_millis));
                }
                match message(event, endpoint.bounds) {
                    None => {}
                    Some(Err(outcome)) => return Some((Incoming::End(outcome), None)),
                    Some(Ok(document)) => {
                        let last_id = last_id.filter(|_| document.root().get("method").is_some());
                        return Some((
                            Incoming::Message(Arc::new(document)),
                            Some((endpoint, open, last_id, retry, headers)),
                        ));
                    }
                }
            }
        });
        messages.boxed()
    }

    async fn reopen(
        &self,
        revision: Revision,
        mut headers: HeaderMap,
        from: Option<(String, Duration)>,
    ) -> Option<Response> {
        if let Some((last_id, retry)) = from {
            tokio::time::sleep(retry.min(Duration::from_secs(30))).await;
            headers.insert("last-event-id", last_id.try_into().ok()?);
        }
        self.send(Method::GET, String::new(), revision, headers, Instant::now() + BRIEFLY)
            .await
            .answered()
            .ok()
            .filter(Response::is_event_stream)
    }

    async fn reply(&self, mut response: Response) -> Sent<Reply> {
        let status = response.status;
        if status == 404 && self.session.get().is_some() {
            self.router.close();
            return Sent::NotSent("it has forgotten the session".to_owned());
        }
        if matches!(status, 401 | 403) {
            return Sent::Answered(Reply::Text { status, body: response.header("www-authenticate").to_owned() });
        }
        let body = match response.bytes(self.bounds.bytes).await {
            Ok(body) => body,
            Err(Unread::TooLarge) => return unreadable(self.bounds.too_large()),
            Err(Unread::Broken(why)) => return Sent::Lost(why),
        };
        let rpc = |body| Document::from_bytes(body, self.bounds.depth).map(|message| Reply::Rpc(Arc::new(message)));
        if (200..300).contains(&status) {
            return match rpc(body) {
                Ok(reply)
                    if reply.result().is_some_and(|result| result.kind() == protocol::json::Kind::Object)
                        != reply.error_code().is_some() =>
                {
                    Sent::Answered(reply)
                }
                Ok(_) => unreadable("it is not a JSON-RPC response".to_owned()),
                Err(error) => unreadable(describe(&error)),
            };
        }
        let text = String::from_utf8_lossy(&body).into_owned();
        let error = rpc(body).ok().filter(|reply| reply.error_code().is_some());
        let is_protocols = |reply: &Reply| {
            reply.error_code().is_some_and(|code| {
                matches!(
                    code,
                    code::METHOD_NOT_FOUND | code::INVALID_PARAMS | code::UNSUPPORTED_VERSION..=code::HEADER_MISMATCH
                )
            })
        };
        match error {
            Some(reply) if matches!(status, 400 | 404) && is_protocols(&reply) => Sent::Answered(reply),
            error => {
                // Some servers answer 400 for a session that they have forgotten.
                if status == 400 && self.session.get().is_some() {
                    self.router.close();
                }
                Sent::Answered(Reply::Text { status, body: error.map_or(text, |reply| reply.error_text()) })
            }
        }
    }

    pub(super) async fn tell(&self, message: String, revision: Revision, headers: HeaderMap) -> Sent<()> {
        let told = async {
            match self.send(Method::POST, message, revision, headers, Instant::now() + BRIEFLY).await.split() {
                Ok(mut response) => {
                    drop(response.bytes(self.bounds.bytes).await);
                    Sent::Answered(())
                }
                Err(unanswered) => unanswered,
            }
        };
        timeout(BRIEFLY, told).await.unwrap_or_else(|_| Sent::Lost("it did not take a message in time".to_owned()))
    }

    /// Reads a legacy server's standing stream until it ends.
    pub(super) async fn listen(&self, session: &Peer, headers: HeaderMap, begun: impl FnOnce()) {
        let Some(response) = self.reopen(session.revision, headers.clone(), None).await else { return };
        begun();
        let mut events = events(response, self.bounds.bytes).boxed();
        while let Some(event) = events.next().await {
            let Ok(message) = message(event, self.bounds).transpose() else { return };
            if let Some(answer) = message.and_then(|document| self.router.route(document)) {
                self.tell(answer, session.revision, headers.clone()).await;
            }
        }
    }

    pub(super) async fn delete(&self, revision: Revision, headers: HeaderMap) {
        if self.session.get().is_some() {
            drop(
                timeout(BRIEFLY, self.send(Method::DELETE, String::new(), revision, headers, Instant::now() + BRIEFLY))
                    .await,
            );
        }
    }
}
