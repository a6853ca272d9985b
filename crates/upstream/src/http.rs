//! HTTP/1.1 to one origin, over kept connections.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, stream};
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Body as _, Incoming},
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use protocol::{json::Document, wire};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, timeout},
};
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use crate::{Bounds, Sent, net, tls};

/// Under the 5 s at which common servers close idle connections. A write that races such a close would be in doubt.
const KEEP_IDLE: Duration = Duration::from_secs(4);
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const MAX_IDLE: usize = 256;

type Sender = SendRequest<Full<Bytes>>;

pub struct Client {
    pub url: Url,
    host: HeaderValue,
    /// Further roots to trust, as a PEM file.
    ca: Option<PathBuf>,
    public_only: bool,
    tls: OnceLock<Result<Arc<rustls::ClientConfig>, String>>,
    idle: Mutex<Vec<(Sender, Instant)>>,
}

pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    body: Incoming,
    connection: Option<(Arc<Client>, Sender)>,
}

pub struct Request<'a> {
    pub method: Method,
    /// The path and query.
    pub target: &'a str,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// Adds headers that are held as text. An error names the one that HTTP can't carry.
pub fn extend_headers<'a>(
    headers: &mut HeaderMap,
    pairs: impl IntoIterator<Item = &'a (String, String)>,
) -> Result<(), String> {
    for (name, value) in pairs {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, value) =
            header.ok_or_else(|| format!("the header {name:?} has a name or value that HTTP can't carry"))?;
        // What is there already is ours, such as a credential, and an argument never replaces it.
        headers.entry(name).or_insert(value);
    }
    Ok(())
}

/// Connects, with TLS if the URL has it, and sends nothing.
pub async fn try_connecting(url: &str, ca: Option<PathBuf>) -> Result<(), String> {
    let client = Client::new(url.parse().map_err(|error| format!("its URL is invalid: {error}"))?, ca, false)?;
    timeout(CONNECT_WITHIN, client.connect()).await.map_err(|_| "no connection in time")?.map(drop)
}

impl Client {
    pub fn new(url: Url, ca: Option<PathBuf>, public_only: bool) -> Result<Arc<Self>, String> {
        let host = HeaderValue::try_from(&url[Position::BeforeHost..Position::AfterPort])
            .ok()
            .filter(|_| matches!(url.scheme(), "http" | "https"));
        let host = host.ok_or("the URL must start with http:// or https://")?;
        Ok(Arc::new(Self { url, host, ca, public_only, tls: OnceLock::new(), idle: Mutex::default() }))
    }

    /// The path and query of the URL that it was made with.
    pub fn target(&self) -> &str {
        &self.url[Position::BeforePath..Position::AfterQuery]
    }

    async fn connect(&self) -> Result<Sender, String> {
        let host = self.url.host_str().unwrap_or_default();
        let stream = net::connect(host, self.url.port_or_known_default().unwrap_or(80), self.public_only)
            .await
            .map_err(|error| error.to_string())?;
        if self.url.scheme() == "http" {
            return handshake(stream).await;
        }
        let config = self.tls.get_or_init(|| tls::trust(self.ca.as_deref()).map(Arc::new)).clone()?;
        let name = host.trim_matches(['[', ']']).to_owned().try_into().map_err(|_| "its host is not a valid name")?;
        handshake(
            TlsConnector::from(config).connect(name, stream).await.map_err(|error| format!("TLS failed: {error}"))?,
        )
        .await
    }

    async fn kept(&self) -> Option<Sender> {
        loop {
            let (mut sender, since) = self.idle.lock().pop()?;
            if since.elapsed() < KEEP_IDLE && sender.ready().await.is_ok() {
                return Some(sender);
            }
        }
    }

    /// Closes connections that are too old to be used again.
    pub fn trim(&self) {
        self.idle.lock().retain(|(_, since)| since.elapsed() < KEEP_IDLE);
    }

    /// No byte leaves after `deadline`. How long to wait for the response is up to the caller.
    pub async fn send(self: &Arc<Self>, request: Request<'_>, deadline: Instant) -> Sent<Response> {
        let Ok(mut outgoing) =
            http::Request::builder().method(request.method).uri(request.target).body(Full::new(request.body))
        else {
            return Sent::NotSent("its path is not a valid URL".to_owned());
        };
        *outgoing.headers_mut() = request.headers;
        outgoing.headers_mut().insert(header::HOST, self.host.clone());
        outgoing
            .headers_mut()
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(concat!("vouchsafe/", env!("CARGO_PKG_VERSION"))));
        if matches!(*outgoing.method(), Method::POST | Method::PUT | Method::PATCH) && outgoing.body().is_end_stream() {
            outgoing.headers_mut().insert(header::CONTENT_LENGTH, HeaderValue::from(0));
        }
        loop {
            let (mut sender, is_kept) = match self.kept().await {
                Some(sender) => (sender, true),
                // It gives up ahead of the deadline, so that the caller learns that nothing was sent.
                None => match timeout(
                    CONNECT_WITHIN.min(deadline.duration_since(Instant::now()) * 4 / 5),
                    Box::pin(self.connect()),
                )
                .await
                {
                    Ok(Ok(sender)) => (sender, false),
                    Ok(Err(why)) => return Sent::NotSent(format!("no connection: {why}")),
                    Err(_) => return Sent::NotSent("no connection in time".to_owned()),
                },
            };
            if Instant::now() >= deadline {
                return Sent::NotSent("its deadline had passed".to_owned());
            }
            match sender.try_send_request(outgoing).await {
                Ok(response) => {
                    let (head, body) = response.into_parts();
                    return Sent::Answered(Response {
                        status: head.status.as_u16(),
                        headers: head.headers,
                        body,
                        connection: Some((self.clone(), sender)),
                    });
                }
                // hyper gives a request back only if it wrote none of it.
                Err(mut error) => match error.take_message() {
                    Some(unsent) if is_kept => outgoing = unsent,
                    Some(_) => return Sent::NotSent("the connection closed at once".to_owned()),
                    None => return Sent::Lost(error.into_error().to_string()),
                },
            }
        }
    }

    /// Sends a stored REST request.
    pub async fn rest(
        self: &Arc<Self>,
        request: &wire::Request,
        mut headers: HeaderMap,
        bounds: Bounds,
        deadline: Instant,
    ) -> Sent<wire::Reply> {
        let method = extend_headers(&mut headers, &request.headers)
            .and_then(|()| request.method.parse().map_err(|_| "its method is invalid".to_owned()));
        let method = match method {
            Ok(method) => method,
            Err(why) => return Sent::NotSent(why),
        };
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("application/json, */*;q=0.5"));
        let request =
            Request { method, target: &request.target, headers, body: Bytes::copy_from_slice(request.body.as_bytes()) };
        match self.send(request, deadline).await.split() {
            Ok(response) => Sent::Answered(response.into_reply(bounds).await),
            Err(unanswered) => unanswered,
        }
    }
}

async fn handshake(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Sender, String> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(|error| error.to_string())?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Why a body could not be read.
#[derive(Debug)]
pub enum Unread {
    TooLarge,
    Broken(String),
}

impl Response {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn is_event_stream(&self) -> bool {
        self.status == 200 && self.header("content-type").starts_with("text/event-stream")
    }

    /// The connection is kept once its body has ended.
    async fn chunk(&mut self) -> Option<Result<Bytes, hyper::Error>> {
        let chunk = self.body.frame().await.map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default()));
        if (chunk.is_none() || self.body.is_end_stream())
            && let Some((client, sender)) = self.connection.take()
        {
            let mut idle = client.idle.lock();
            if idle.len() < MAX_IDLE {
                idle.push((sender, Instant::now()));
            }
        }
        chunk
    }

    pub(crate) fn chunks(self) -> impl Stream<Item = Result<Bytes, hyper::Error>> + Send {
        stream::unfold(self, async |mut response| Some((response.chunk().await?, response)))
    }

    /// Counts as it reads, and stops as soon as `limit` is passed.
    pub async fn bytes(&mut self, limit: usize) -> Result<Vec<u8>, Unread> {
        let announced = usize::try_from(self.body.size_hint().lower())
            .ok()
            .filter(|size| *size <= limit)
            .ok_or(Unread::TooLarge)?;
        let mut bytes = Vec::with_capacity(announced.min(1 << 20));
        while let Some(chunk) = self.chunk().await {
            let chunk = chunk.map_err(|error| Unread::Broken(error.to_string()))?;
            if bytes.len() + chunk.len() > limit {
                return Err(Unread::TooLarge);
            }
            bytes.extend_from_slice(&chunk);
            if self.body.is_end_stream() {
                break;
            }
        }
        Ok(bytes)
    }

    pub async fn into_reply(mut self, bounds: Bounds) -> wire::Reply {
        let (status, is_json) = (self.status, self.header("content-type").contains("json"));
        let unreadable = |why| wire::Reply::Unreadable { status, why };
        let body = match self.bytes(bounds.bytes).await.map(String::from_utf8) {
            Ok(Ok(body)) => body,
            Ok(Err(_)) => return unreadable("it is not UTF-8 text".to_owned()),
            Err(Unread::TooLarge) => return unreadable(bounds.too_large()),
            Err(Unread::Broken(why)) => return unreadable(format!("it was cut short: {why}")),
        };
        if !is_json || body.trim().is_empty() {
            return wire::Reply::Text { status, body };
        }
        match Document::parse(body, bounds.depth) {
            Ok(body) => wire::Reply::Json { status, body: Arc::new(body) },
            Err(error) => unreadable(crate::mcp::describe(&error)),
        }
    }
}
