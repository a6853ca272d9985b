//! A small HTTP server whose handler can also hang up without a reply.

use std::{collections::HashMap, io, net::SocketAddr, sync::Arc};

use axum::body::Body;
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use protocol::json::Value;
use tokio::{
    net::TcpListener,
    task::{AbortHandle, JoinSet},
};

pub type Response = http::Response<Body>;

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    /// The path and query, as they were sent.
    pub target: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub fn query(&self) -> HashMap<String, String> {
        form_urlencoded::parse(self.target.split_once('?').unwrap_or_default().1.as_bytes()).into_owned().collect()
    }

    /// Null unless the body is JSON.
    pub fn json(&self) -> Value {
        protocol::json::parse(&self.body).unwrap_or_default()
    }
}

pub fn respond(status: u16, media: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or_default();
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(media));
    response
}

pub fn json(status: u16, body: &Value) -> Response {
    respond(status, "application/json", body.to_string())
}

/// It stops, and closes its connections, when it is dropped.
pub struct Server {
    pub address: SocketAddr,
    task: AbortHandle,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Server {
    /// As in a real backend, a request that has arrived is handled to its end even if its sender goes away.
    pub async fn start<Reply>(
        address: &str,
        handle: impl Fn(Request) -> Reply + Send + Sync + 'static,
    ) -> io::Result<Self>
    where
        Reply: Future<Output = Option<Response>> + Send + 'static,
    {
        let (listener, handle) = (TcpListener::bind(address).await?, Arc::new(handle));
        let service = service_fn(move |request: http::Request<Incoming>| {
            let (handle, (head, body)) = (handle.clone(), request.into_parts());
            async move {
                let body =
                    String::from_utf8_lossy(&body.collect().await.map_err(io::Error::other)?.to_bytes()).into_owned();
                let request = Request {
                    method: head.method.to_string(),
                    target: head.uri.to_string(),
                    headers: head.headers,
                    body,
                };
                tokio::spawn(handle(request)).await?.ok_or(io::Error::from(io::ErrorKind::ConnectionAborted))
            }
        });
        let address = listener.local_addr()?;
        let accepting = async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                drop(stream.set_nodelay(true));
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
            }
        };
        Ok(Self { address, task: tokio::spawn(accepting).abort_handle() })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
