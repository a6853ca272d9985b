//! Transports on which every call shares one channel: a child's standard streams, and the old HTTP+SSE.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue, Method, header};
use protocol::{
    json::Document,
    text::{clip, one_line},
    wire::Reply,
};
use tokio::{
    io::AsyncWriteExt,
    sync::mpsc,
    time::{Instant, timeout},
};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use url::Position;

use super::{
    Options, describe,
    router::Router,
    streamable::{events, message, unreadable},
};
use crate::{
    Sent,
    child::{Child, Launch},
    http::{Client, Request},
};

const QUEUE: usize = 1024;

struct Outgoing {
    /// The request to end if this can't be sent.
    id: Option<u64>,
    message: String,
    headers: HeaderMap,
    deadline: Instant,
}

#[derive(Clone)]
pub(super) struct Pipe(mpsc::Sender<Outgoing>);

impl Pipe {
    pub(super) fn send(&self, id: Option<u64>, message: String, headers: HeaderMap, deadline: Instant) -> Sent<()> {
        match self.0.try_send(Outgoing { id, message, headers, deadline }) {
            Ok(()) => Sent::Answered(()),
            Err(_) => Sent::NotSent("it has stopped, or is not reading its input".to_owned()),
        }
    }

    fn route(&self, router: &Router, document: Document, headers: &HeaderMap) {
        if let Some(answer) = router.route(document) {
            self.send(None, answer, headers.clone(), Instant::now() + Duration::from_secs(10));
        }
    }

    pub(super) fn to_child(launch: &Launch, router: &Arc<Router>, options: &Options) -> Result<Self, String> {
        let (child, mut input, output, errors) = Child::spawn(launch, options.notify.clone())?;
        let (sender, mut queue) = mpsc::channel::<Outgoing>(QUEUE);
        let (pipe, router, Options { name, bounds, .. }) = (Self(sender), router.clone(), options.clone());
        let (answers, secrets) = (pipe.clone(), launch.secrets.clone());
        let shown = move |line: &str| {
            one_line(&clip(
                &secrets.iter().fold(line.to_owned(), |line, secret| line.replace(secret, "[redacted]")),
                300,
            ))
        };
        tokio::spawn(async move {
            let mut last_words = VecDeque::new();
            let writing = async {
                while let Some(Outgoing { id, mut message, deadline, .. }) = queue.recv().await {
                    if Instant::now() >= deadline {
                        id.into_iter().for_each(|id| {
                            router.end(Some(id), || Sent::NotSent("its deadline had passed".to_owned()))
                        });
                        continue;
                    }
                    // In JSON text, a line break can only be white space.
                    message = if message.contains(['\n', '\r']) { message.replace(['\n', '\r'], " ") } else { message }
                        + "\n";
                    if input.write_all(message.as_bytes()).await.is_err() {
                        break;
                    }
                }
                // Its replies and last words may still be on their way.
                tokio::time::sleep(Duration::from_millis(500)).await;
            };
            let reading = async {
                let mut lines =
                    FramedRead::with_capacity(output, LinesCodec::new_with_max_length(bounds.bytes), 64 << 10);
                while let Some(line) = lines.next().await {
                    match line {
                        Ok(line) if !line.trim_start().starts_with('{') => {
                            tracing::debug!(upstream = name, "it printed a line that is not a message")
                        }
                        Ok(line) => {
                            let is_reply = line.contains("\"jsonrpc\"");
                            match Document::parse(line, bounds.depth) {
                                Ok(document) => answers.route(&router, document, &HeaderMap::new()),
                                // Whose reply it was can't be known.
                                Err(error) if is_reply => router.end(None, || unreadable(describe(&error))),
                                Err(_) => {}
                            }
                        }
                        Err(LinesCodecError::MaxLineLengthExceeded) => {
                            return router.end(None, || unreadable(bounds.too_large()));
                        }
                        Err(LinesCodecError::Io(_)) => break,
                    }
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            };
            let noting = async {
                let mut lines = FramedRead::new(
                    errors,
                    tokio_util::codec::AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), 1 << 20),
                );
                for _ in 0..100 {
                    while let Some(Ok(line)) = lines.next().await {
                        last_words.push_back(shown(&String::from_utf8_lossy(&line)));
                        last_words.drain(..last_words.len().saturating_sub(8));
                    }
                }
                std::future::pending::<()>().await;
            };
            tokio::select! { () = writing => {}, () = reading => {}, () = noting => {}, () = router.closed() => {} }
            router.close();
            queue.close();
            while let Ok(Outgoing { id: unsent, .. }) = queue.try_recv() {
                unsent.into_iter().for_each(|id| router.end(Some(id), || Sent::NotSent("it has stopped".to_owned())));
            }
            let said = if last_words.is_empty() {
                String::new()
            } else {
                format!("{}{}", crate::child::LAST_WORDS, Vec::from(last_words).join(" | "))
            };
            router.end(None, || Sent::Lost(format!("its process stopped{said}")));
            drop(input);
            child.stop().await;
        });
        Ok(pipe)
    }

    pub(super) async fn over_sse(
        client: &Arc<Client>,
        router: &Arc<Router>,
        options: &Options,
        headers: HeaderMap,
    ) -> Result<Self, String> {
        let (client, router, bounds) = (client.clone(), router.clone(), options.bounds);
        let opening = async {
            let mut headers = headers.clone();
            headers.insert(header::ACCEPT, HeaderValue::from_static("text/event-stream"));
            let request = Request { method: Method::GET, target: client.target(), headers, body: Bytes::new() };
            let response = client
                .send(request, Instant::now() + options.timeout)
                .await
                .answered()
                .ok()
                .filter(|response| response.is_event_stream())?;
            let mut events = events(response, bounds.bytes).boxed();
            while let Ok(event) = events.next().await? {
                if event.event.as_deref() == Some("endpoint") {
                    // The server names where to post, and may name only its own origin.
                    return client
                        .url
                        .join(event.data?.trim())
                        .ok()
                        .filter(|url| url.origin() == client.url.origin())
                        .map(|url| (url, events));
                }
            }
            None
        };
        let (url, mut events) = timeout(options.timeout, opening)
            .await
            .ok()
            .flatten()
            .ok_or("it names no endpoint of its own on an event stream")?;
        let (sender, mut queue) = mpsc::channel::<Outgoing>(QUEUE);
        let (pipe, patience) = (Self(sender), options.timeout);
        let answers = pipe.clone();
        tokio::spawn(async move {
            let post = async |Outgoing { id, message, mut headers, deadline }| {
                headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
                let request = Request {
                    method: Method::POST,
                    target: &url[Position::BeforePath..Position::AfterQuery],
                    headers,
                    body: message.into(),
                };
                let outcome = match timeout(patience, client.send(request, deadline)).await.map(Sent::split) {
                    Ok(Ok(mut response)) if response.status < 300 => return drop(response.bytes(bounds.bytes).await),
                    Ok(Ok(response)) => Sent::Answered(Reply::Text { status: response.status, body: String::new() }),
                    Ok(Err(unanswered)) => unanswered,
                    Err(_) => return,
                };
                let outcome = std::cell::Cell::new(Some(outcome));
                id.into_iter()
                    .for_each(|id| router.end(Some(id), || outcome.take().unwrap_or(Sent::Lost(String::new()))));
            };
            let writing = async {
                while let Some(outgoing) = queue.recv().await {
                    post(outgoing).await;
                }
            };
            let reading = async {
                while let Some(Ok(found)) = events.next().await.map(|event| message(event, bounds).transpose()) {
                    found.into_iter().for_each(|document| answers.route(&router, document, &headers));
                }
            };
            tokio::select! { () = writing => {}, () = reading => {}, () = router.closed() => {} }
            router.close();
            queue.close();
            router.end(None, || Sent::Lost("its event stream ended".to_owned()));
        });
        Ok(pipe)
    }
}
