//! Streamable HTTP. A reply is plain JSON unless something comes before it.

use std::{convert::Infallible, pin::Pin, sync::Arc, time::Duration};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, StreamExt, stream};
use gateway::{Audience, Principal};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header::ALLOW};
use hyper::body::Incoming;
use protocol::{
    json::{Document, Kind, Node},
    mcp::{Fault, Message, Revision, code, header},
};
use tokio::sync::mpsc;

use super::{BACKLOG, Client, Mcp, listen::Subscription, may_stream};
use crate::{body, front};

const KEEP_ALIVE: Duration = Duration::from_secs(20);
const MAX_BATCH: usize = 100;
const STREAM_HEADERS: [(&str, &str); 3] =
    [("content-type", "text/event-stream"), ("cache-control", "no-store"), ("x-accel-buffering", "no")];

/// An HTTP status, and a JSON-RPC response unless there is none to give.
type Reply = (StatusCode, Option<String>);

fn refuse(status: StatusCode, fault: &Fault, id: Option<&str>) -> Response {
    body::json(status, fault.respond(id))
}

fn whole((status, response): Reply) -> Response {
    response.map_or_else(|| status.into_response(), |response| body::json(status, response))
}

/// Clients resend after a 400 or a 404, so these are only for faults that come before anything is run.
fn status_of(fault: &Fault, revision: Revision) -> StatusCode {
    match fault.code {
        code::HEADER_MISMATCH | code::MISSING_CAPABILITY if revision.is_modern() => StatusCode::BAD_REQUEST,
        code::METHOD_NOT_FOUND if revision.is_modern() => StatusCode::NOT_FOUND,
        _ => StatusCode::OK,
    }
}

/// The work is driven by the response's body, so it ends when the client goes away.
fn event_stream(
    first: Option<String>,
    work: Pin<Box<dyn Future<Output = Reply> + Send>>,
    notes: mpsc::Receiver<String>,
) -> Response {
    // JSON has line breaks only between its tokens.
    let event = |message: String| format!("event: message\ndata: {}\n\n", message.replace(['\n', '\r'], " "));
    let rest = stream::unfold(Some((work, notes)), move |state| async move {
        let (mut work, mut notes) = state?;
        tokio::select! {
            biased;
            Some(note) = notes.recv() => Some((event(note), Some((work, notes)))),
            (_, response) = &mut work => Some((std::iter::from_fn(|| notes.try_recv().ok()).chain(response).map(event).collect(), None)),
            () = tokio::time::sleep(KEEP_ALIVE) => Some((":\n\n".to_owned(), Some((work, notes)))),
        }
    });
    let events = stream::iter([first.map_or_else(|| ":\n\n".to_owned(), event)])
        .chain(rest)
        .map(|text| Ok::<_, Infallible>(body::counted(text)));
    let mut response = Response::new(Body::from_stream(events));
    // The connection keeps this map for as long as the stream lasts, so it gets no room to spare.
    *response.headers_mut() = HeaderMap::with_capacity(STREAM_HEADERS.len());
    for (name, value) in STREAM_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl Mcp {
    pub(crate) async fn over_http(self: &Arc<Self>, request: Request<Incoming>) -> Response {
        let (head, incoming) = request.into_parts();
        let principal = match front::bearer(&self.gateway, &head.headers, Audience::Agent).await {
            Ok(principal) => principal,
            Err(challenge) => return *challenge,
        };
        if head.method != Method::POST {
            return self.legacy_method(&head.method, principal, &head.headers);
        }
        if body::is_congested() {
            return refuse(
                StatusCode::SERVICE_UNAVAILABLE,
                &Fault::new(code::INTERNAL, "The gateway is too busy. Nothing was done; retry later."),
                None,
            );
        }
        let limits = self.gateway.snapshot().config.file.limits;
        let document =
            match body::read(incoming, limits.request.0).await.map(|bytes| Document::from_bytes(bytes, limits.depth)) {
                Ok(Ok(document)) => document,
                Ok(Err(error)) => return refuse(StatusCode::BAD_REQUEST, &super::unreadable(&error), None),
                Err((status, why)) => return refuse(status, &Fault::new(code::INVALID_REQUEST, why), None),
            };
        if document.root().kind() == Kind::Array {
            return Box::pin(self.batch(&principal, &head.headers, document.root())).await;
        }
        let read = Message::read(document.root()).and_then(|message| {
            Ok((Client::of(&message, Some(&head.headers), || Client::resume(&head.headers))?, message))
        });
        let (client, message) = match read {
            Ok(read) => read,
            Err(fault) => return refuse(StatusCode::BAD_REQUEST, &fault, super::id_of(document.root())),
        };
        let takes_events = || {
            front::text(&head.headers, "accept")
                .is_none_or(|accept| accept.contains("text/event-stream") || accept.contains("*/*"))
        };
        match &message {
            Message::Request { method, .. } if method == "initialize" && !client.revision.is_modern() => {
                let mut response =
                    whole(Box::pin(self.reply(&principal, &client, document.root(), &head.headers, None)).await);
                response.headers_mut().extend(
                    client
                        .session
                        .and_then(|session| session.try_into().ok())
                        .map(|session| (http::HeaderName::from_static(header::SESSION), session)),
                );
                response
            }
            &Message::Request { id, ref method, params }
                if method == "subscriptions/listen" && client.revision.is_modern() && takes_events() =>
            {
                let (id, headers) = (id.raw(), Some(&head.headers));
                let request =
                    super::Request { principal: &principal, client: &client, id, method, params, headers, out: None };
                match Box::pin(self.agree(&request)).await {
                    Ok((subscription, first)) => {
                        let last = request.response(request.complete(subscription.outcome()));
                        self.notices(principal, subscription, Some(first), Some(last))
                    }
                    Err(fault) => refuse(status_of(&fault, client.revision), &fault, Some(id)),
                }
            }
            Message::Request { params, .. } if may_stream(&client, *params) && takes_events() => {
                self.clone().perhaps_stream(principal, client, document, head.headers).await
            }
            _ => whole(self.reply(&principal, &client, document.root(), &head.headers, None).await),
        }
    }

    async fn reply(
        &self,
        principal: &Principal,
        client: &Client,
        message: Node<'_>,
        headers: &HeaderMap,
        out: Option<&mpsc::Sender<String>>,
    ) -> Reply {
        match async { self.take(principal, client, Message::read(message)?, Some(headers), out).await }.await {
            Ok(None) => (StatusCode::ACCEPTED, None),
            Ok(response) => (StatusCode::OK, response),
            Err(fault) => (status_of(&fault, client.revision), Some(fault.respond(super::id_of(message)))),
        }
    }

    async fn perhaps_stream(
        self: Arc<Self>,
        principal: Arc<Principal>,
        client: Client,
        message: Document,
        headers: HeaderMap,
    ) -> Response {
        let (out, mut notes) = mpsc::channel(BACKLOG);
        let mut work =
            async move { self.reply(&principal, &client, message.root(), &headers, Some(&out)).await }.boxed();
        tokio::select! {
            biased;
            reply = &mut work => match notes.try_recv() {
                Ok(first) => event_stream(Some(first), std::future::ready(reply).boxed(), notes),
                Err(_) => whole(reply),
            },
            Some(first) = notes.recv() => event_stream(Some(first), work, notes),
        }
    }

    fn notices(
        self: &Arc<Self>,
        principal: Arc<Principal>,
        subscription: Subscription,
        first: Option<String>,
        last: Option<String>,
    ) -> Response {
        let ((out, notes), mcp) = (mpsc::channel(BACKLOG), self.clone());
        let following = async move {
            mcp.follow(&principal, &subscription, &out).await;
            (StatusCode::OK, last)
        };
        event_stream(first, following.boxed(), notes)
    }

    /// Only 2025-03-26 has batches.
    async fn batch(&self, principal: &Principal, headers: &HeaderMap, messages: Node<'_>) -> Response {
        let Some(client) = Client::resume(headers)
            .ok()
            .filter(|client| client.revision <= Revision::V2025_03_26 && (1..=MAX_BATCH).contains(&messages.size()))
        else {
            let fault = Fault::new(
                code::INVALID_REQUEST,
                format!("Send one message at a time. Only 2025-03-26 has batches, here of up to {MAX_BATCH}."),
            );
            return refuse(StatusCode::BAD_REQUEST, &fault, None);
        };
        let mut responses = Vec::new();
        for message in messages.elements() {
            responses.extend(self.reply(principal, &client, message, headers, None).await.1);
        }
        whole(if responses.is_empty() {
            (StatusCode::ACCEPTED, None)
        } else {
            (StatusCode::OK, Some(format!("[{}]", responses.join(","))))
        })
    }

    /// A session's stream of notices, and its end.
    fn legacy_method(self: &Arc<Self>, method: &Method, principal: Arc<Principal>, headers: &HeaderMap) -> Response {
        let client =
            Client::resume(headers).ok().filter(|client| !client.revision.is_modern() && client.session.is_some());
        match (method, client) {
            (&Method::GET, Some(client)) => {
                let subscription = Subscription::of_session(self.sessions.uris(&principal.caller, &client));
                self.notices(principal, subscription, None, None)
            }
            (&Method::DELETE, Some(client)) => {
                self.sessions.end(&principal.caller, &client);
                StatusCode::OK.into_response()
            }
            _ => (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response(),
        }
    }
}
