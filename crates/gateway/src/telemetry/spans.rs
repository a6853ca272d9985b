//! OpenTelemetry spans for calls, named by the MCP conventions and sent as OTLP JSON. They hold no argument or result.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use protocol::{
    Digest, Time,
    json::{Value, json},
};

use crate::{Gateway, call::Subject, web::Web};

const MAX_WAITING: usize = 20_000;

#[derive(Default)]
pub(crate) struct Spans {
    pub(crate) is_on: AtomicBool,
    waiting: Mutex<Vec<String>>,
}

impl Spans {
    /// The trace context that upstreams get: the client's trace, with our span as the parent.
    pub(crate) fn context(&self, traceparent: Option<&str>, request: &str) -> Option<String> {
        if !self.is_on.load(Relaxed) {
            return traceparent.map(str::to_owned);
        }
        let own = Digest::of_bytes(request.as_bytes()).hex();
        let (trace, flags) =
            traceparent.and_then(|parent| parent.get(3..35).zip(parent.get(53..))).unwrap_or((own.get(..32)?, "01"));
        Some(format!("00-{trace}-{}-{flags}", own.get(48..)?))
    }

    #[expect(
        clippy::too_many_arguments,
        reason = "they are the parts of one span, taken from a record that is private to the call path"
    )]
    pub(crate) fn note_call(
        &self,
        name: &str,
        subject: Subject,
        traceparent: Option<&str>,
        at: Time,
        took: Duration,
        outcome: &str,
        request: &str,
    ) {
        let Some(context) = self
            .is_on
            .load(Relaxed)
            .then(|| self.context(traceparent, request))
            .flatten()
            .filter(|context| !context.ends_with("00"))
        else {
            return;
        };
        let (method, name_key) = match subject {
            Subject::Tool => ("tools/call", "gen_ai.tool.name"),
            Subject::Prompt => ("prompts/get", "gen_ai.prompt.name"),
            Subject::Resource => ("resources/read", "vouchsafe.tool"),
            Subject::Completion => ("completion/complete", "vouchsafe.tool"),
        };
        let is_error = !matches!(outcome, "ok" | "asked" | "pending");
        let attributes = [
            ("mcp.method.name", method),
            (name_key, name),
            ("vouchsafe.request", request),
            ("vouchsafe.outcome", outcome),
        ]
        .into_iter();
        let attributes = attributes
            .chain((subject == Subject::Tool).then_some(("gen_ai.operation.name", "execute_tool")))
            .chain(is_error.then_some(("error.type", outcome)));
        let start = u128::from(at.0.unsigned_abs()) * 1_000_000;
        let span = json!({
            "traceId": context.get(3..35), "spanId": context.get(36..52), "parentSpanId": traceparent.and_then(|parent| parent.get(36..52)).unwrap_or_default(),
            "name": format!("{method} {name}"), "kind": 2, "startTimeUnixNano": start.to_string(), "endTimeUnixNano": (start + took.as_nanos()).to_string(),
            "attributes": attributes.map(attribute).collect::<Vec<_>>(), "status": { "code": if is_error { 2 } else { 0 } },
        });
        let mut waiting = self.waiting.lock();
        if waiting.len() < MAX_WAITING {
            waiting.push(span.to_string());
        }
    }
}

fn attribute((key, value): (&str, &str)) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

impl Gateway {
    /// Spans that the collector doesn't take are dropped: the audit log is the record.
    pub(super) async fn export_spans(&self) {
        let (snapshot, spans) = (self.snapshot(), std::mem::take(&mut *self.spans.waiting.lock()));
        let telemetry = &snapshot.config.file.telemetry;
        let Some(url) = &telemetry.otlp else { return };
        let url = format!("{}/v1/traces", url.trim_end_matches('/').trim_end_matches("/v1/traces"));
        let (resource, headers) = (
            json!({ "attributes": [attribute(("service.name", "vouchsafe"))] }),
            telemetry.headers.clone().into_iter().collect::<Vec<_>>(),
        );
        for batch in spans.chunks(2000) {
            let body = format!(
                r#"{{"resourceSpans":[{{"resource":{resource},"scopeSpans":[{{"scope":{{"name":"vouchsafe"}},"spans":[{}]}}]}}]}}"#,
                batch.join(",")
            );
            if let Err(why) = Web::default().post_json(&url, &headers, body).await {
                return tracing::warn!("Traces could not be sent: {why}");
            }
        }
    }
}
