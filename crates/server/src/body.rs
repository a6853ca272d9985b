//! Bodies in and out, each within its bound.

use std::{
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;

const BODY_WITHIN: Duration = Duration::from_secs(20);
/// Smaller replies fit in the kernel's buffers, and aren't counted.
const LARGE: usize = 256 << 10;
const MAX_UNREAD: usize = 256 << 20;

/// The bytes of large replies that clients have yet to read.
static UNREAD: AtomicUsize = AtomicUsize::new(0);

struct Counted(String);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        UNREAD.fetch_sub(self.0.len(), Relaxed);
    }
}

pub(crate) fn is_congested() -> bool {
    UNREAD.load(Relaxed) > MAX_UNREAD
}

pub(crate) fn counted(text: String) -> Bytes {
    if text.len() < LARGE {
        return text.into();
    }
    UNREAD.fetch_add(text.len(), Relaxed);
    Bytes::from_owner(Counted(text))
}

pub(crate) fn typed(status: StatusCode, media: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media));
    response
}

pub(crate) fn json(status: StatusCode, text: String) -> Response {
    typed(status, "application/json", counted(text))
}

pub(crate) fn too_large(limit: usize) -> String {
    format!("The request is larger than the limit of {limit} bytes (limits.request).")
}

pub(crate) async fn read(
    body: impl hyper::body::Body<Data = Bytes>,
    limit: usize,
) -> Result<Vec<u8>, (StatusCode, String)> {
    let reading = async {
        let (mut body, mut bytes) = (pin!(body), Vec::new());
        loop {
            if bytes.len() as u64 + body.size_hint().lower() > limit as u64 {
                return Err((StatusCode::PAYLOAD_TOO_LARGE, too_large(limit)));
            }
            if body.is_end_stream() {
                return Ok(bytes);
            }
            let Some(frame) = body.frame().await else { return Ok(bytes) };
            let frame = frame.map_err(|_| (StatusCode::BAD_REQUEST, "The request was cut short.".to_owned()))?;
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
    };
    let late = |_| Err((StatusCode::REQUEST_TIMEOUT, format!("The request did not arrive within {BODY_WITHIN:?}.")));
    tokio::time::timeout(BODY_WITHIN, reading).await.unwrap_or_else(late)
}
