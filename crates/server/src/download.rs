//! Streams the audit log to a browser or a program, no faster than it is read.

use std::{io, sync::Arc};

use axum::{body::Body, response::Response};
use futures_util::stream;
use gateway::{Gateway, Person, audit::Format};
use http::{HeaderValue, StatusCode, header::CONTENT_DISPOSITION};
use tokio::sync::mpsc;

pub(crate) async fn audit_log(gateway: Arc<Gateway>, person: Person, format: Format) -> gateway::Result<Response> {
    person.require_auditor()?;
    let (sender, mut lines) = mpsc::channel(256);
    let ending = sender.clone();
    let write = move |line: &str, _| {
        sender.blocking_send(Ok(format!("{line}\n"))).map_err(|_| io::ErrorKind::BrokenPipe.into())
    };
    // A failure breaks the connection, so that a short file is not taken for the whole log.
    tokio::spawn(async move {
        ending
            .send(gateway.export(&person, format, write).await.map(|()| String::new()).map_err(io::Error::other))
            .await
    });
    let (media, name) = match format {
        Format::Jsonl => ("application/jsonl", "attachment; filename=audit.jsonl"),
        Format::Csv => ("text/csv; charset=utf-8", "attachment; filename=audit.csv"),
    };
    let mut response = crate::body::typed(
        StatusCode::OK,
        media,
        Body::from_stream(stream::poll_fn(move |context| lines.poll_recv(context))),
    );
    response.headers_mut().insert(CONTENT_DISPOSITION, HeaderValue::from_static(name));
    Ok(response)
}
