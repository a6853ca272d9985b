//! The last stage: stores the marks, writes the audit event, and only then replies.

use std::{
    borrow::Cow,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use protocol::{
    Digest, Time,
    digest::canonical,
    json::{Object, Value, json},
    mcp::{Fault, code},
    text::clip,
};
use rules::{
    Caller, Code, Refusal,
    catalog::{Held, Tool},
    gates::{Mark, Marks},
    operation::{Operation, State},
};
use store::{
    audit::{Event, Kind},
    id,
};

use super::{Answer, Call, Screened, Stop, Subject};
use crate::{Gateway, serving::Edition};

/// How much of a tainting result is kept, encrypted, for tracing.
const KEPT_SIZE: usize = 16 << 10;
/// Above this many bytes in the journal, calls wait for the store, so a load that it can't keep up with slows down.
const SLOW_DOWN_AT: u64 = 24 << 20;

/// What the audit event will say. A call that its client abandons is recorded when this is dropped.
pub(crate) struct Record<'a> {
    gateway: &'a Gateway,
    caller: Arc<Caller>,
    pub(super) request: String,
    pub(super) at: Time,
    began: Instant,
    pub(super) conversation: String,
    subject: Subject,
    name: String,
    /// The encrypted part, so far: the arguments as given, and the user's words.
    payload: Object,
    pub(super) trace: Option<String>,
    edition: Option<Arc<Edition>>,
    pub(super) tool: Option<Arc<Tool>>,
    pub(super) arguments_digest: String,
    pub(super) decision: Option<Cow<'static, str>>,
    pub(super) ownership: Option<Code>,
    held: Vec<Held>,
    marks: Marks,
    pub(super) operation: Option<(String, State)>,
    /// Whether what is released taints the caller, and whether it is confidential.
    pub(super) releases: (bool, bool),
    pub(super) shadow_screening: Option<String>,
    /// Whether the user's rate limit has counted it.
    pub(super) is_counted: bool,
    is_written: bool,
}

impl<'a> Record<'a> {
    pub(super) fn begin(gateway: &'a Gateway, call: &Call<'_>) -> Self {
        let (caller, at) = (call.principal.caller.clone(), id::now());
        let conversation =
            match call.principal.conversation.as_deref().or(call.conversation).filter(|id| !id.is_empty()) {
                Some(id) => format!("{}\n{}", caller.agent, Digest::of_bytes(id.as_bytes()).short()),
                None => caller.agent.clone(),
            };
        Self {
            gateway,
            request: id::new("req_", at),
            began: Instant::now(),
            subject: call.subject,
            name: String::new(),
            payload: Object::with_capacity(0),
            trace: call.relay.traceparent.clone(),
            edition: None,
            tool: None,
            arguments_digest: String::new(),
            decision: None,
            ownership: None,
            held: Vec::new(),
            marks: Marks::default(),
            operation: None,
            releases: (false, false),
            shadow_screening: None,
            is_counted: false,
            is_written: false,
            caller,
            at,
            conversation,
        }
    }

    pub(super) fn resolved(&mut self, call: &Call<'_>, edition: &Arc<Edition>, tool: Option<&Arc<Tool>>) {
        // A resource's URI is an argument, and so is never logged in clear.
        let is_name =
            matches!(call.subject, Subject::Tool | Subject::Prompt) && rules::catalog::is_publishable(call.name);
        self.name = tool.map_or(if is_name { call.name } else { "" }, |tool| &tool.name).to_owned();
        (self.edition, self.tool) = (Some(edition.clone()), tool.cloned());
        let arguments = call.arguments.map_or("{}", |arguments| arguments.raw());
        self.payload =
            Object::with_capacity(arguments.len() + 128).raw("arguments", arguments).maybe_text("input", call.input);
    }

    pub(super) fn digest_arguments(&mut self, arguments: &Value) {
        self.arguments_digest = self.gateway.store.keys().digest(&canonical("arguments", arguments));
    }

    pub(super) fn decided(&mut self, held: &[Held], marks: Marks, decision: Cow<'static, str>) {
        (self.held, self.marks, self.decision) = (held.to_vec(), marks, Some(decision));
    }

    pub(super) fn about(&mut self, operation: &Operation) {
        self.operation = Some((operation.id.clone(), operation.state));
        self.releases = (operation.proposed.taints, operation.proposed.confidential);
    }

    /// Nothing was called, so there is nothing to record.
    pub(super) fn discard(mut self) {
        self.is_written = true;
    }

    /// All that the decision was made from, so that it can be made again.
    fn payload(&self, result: Option<&str>) -> String {
        let mut payload = self
            .payload
            .clone()
            .with("roles", |out| out.push_str(&serde_json::to_string(&self.caller.roles).unwrap_or_default()));
        payload = payload
            .maybe_text("workspace", Some(self.caller.workspace.as_str()).filter(|workspace| !workspace.is_empty()));
        payload = payload
            .maybe_text("ownership", self.ownership.map(Code::as_str))
            .maybe_text("result", result.map(|result| clip(result, KEPT_SIZE)).as_deref());
        if !self.held.is_empty() {
            payload = payload.raw("resources", &serde_json::to_string(&self.held).unwrap_or_default());
        }
        if self.marks != Marks::default() {
            payload = payload.value("marks", &json!(self.marks));
        }
        payload.end()
    }

    fn event(&self, outcome: &str, reason: Option<&str>, tainting: Option<&str>) -> store::Result<Event> {
        let event = Event::with_id(self.request.clone(), Kind::Call, self.at).by(&self.caller).with(|body| {
            let subject = ["", "prompt", "resource", "completion"]
                .get(self.subject as usize)
                .filter(|subject| !subject.is_empty());
            let body = body
                .text("request", &self.request)
                .text("token", &self.caller.token)
                .text("tool", &self.name)
                .maybe_text("subject", subject.copied());
            let body = self
                .edition
                .iter()
                .fold(body, |body, edition| edition.snapshot.digest.with_text(|digest| body.text("snapshot", digest)));
            let body = self
                .tool
                .iter()
                .zip(&self.edition)
                .fold(body, |body, (tool, edition)| self.describe(body, tool, edition));
            let body = body
                .maybe_text("decision", self.decision.as_deref())
                .text("outcome", outcome)
                .maybe_text("reason", reason);
            let body = body
                .maybe_text("tainted_by", self.marks.tainted.as_ref().map(|mark| mark.request.as_str()))
                .maybe_raw("taints", tainting.map(|_| "true"));
            let body = body
                .maybe_text("state", self.operation.as_ref().map(|(_, state)| state.as_str()))
                .maybe_text("trace", self.trace.as_ref().and_then(|parent| parent.get(3..35)));
            body.raw("micros", &self.began.elapsed().as_micros().to_string())
        });
        self.operation
            .iter()
            .fold(event, |event, (id, _)| event.about(id))
            .sealing(&self.gateway.store.keys(), &self.payload(tainting))
    }

    fn describe(&self, body: Object, tool: &Tool, edition: &Edition) -> Object {
        let links = || tool.upstreams.iter().filter_map(|name| edition.links.get(name));
        let body = tool.version.with_text(|version| body.text("effect", tool.effect.as_str()).text("version", version));
        let body = body.raw(
            "upstreams",
            &links().fold(Object::default(), |all, link| all.text(&link.name, &link.fingerprint)).end(),
        );
        let credentials: Vec<_> = links().filter_map(|link| link.credential_id(&self.caller)).collect();
        let body = if credentials.is_empty() { body } else { body.value("credentials", &json!(credentials)) };
        body.maybe_text("arguments", Some(self.arguments_digest.as_str()).filter(|digest| !digest.is_empty()))
    }

    fn meta(&self, theirs: String, code: Option<Code>, is_untrusted: bool) -> String {
        let ours = Object::default().text("request", &self.request);
        let ours = self
            .operation
            .iter()
            .fold(ours, |ours, (id, state)| ours.text("operation", id).text("state", state.as_str()));
        let ours = code.iter().fold(ours, |ours, code| {
            ours.text("code", code.as_str()).raw("retryable", if code.is_retryable() { "true" } else { "false" })
        });
        Object::reopen(theirs)
            .raw("vouchsafe", &ours.maybe_raw("untrusted", is_untrusted.then_some("true")).end())
            .end()
    }

    /// The one place where a refusal becomes what the model reads.
    fn refuse(&self, refusal: &Refusal, is_untrusted: bool) -> Answer {
        let meta = self.meta("{}".to_owned(), Some(refusal.code), is_untrusted);
        if self.subject == Subject::Tool {
            return Answer::Result {
                result: Object::reopen(rules::screening::result_of(&refusal.for_model().into()))
                    .raw("isError", "true")
                    .end(),
                meta,
            };
        }
        // Prompts and resources have no error results.
        let code = if matches!(refusal.code, Code::InvalidArguments | Code::NotFound | Code::UpstreamError) {
            code::INVALID_PARAMS
        } else {
            code::INTERNAL
        };
        Answer::Fault(Fault::new(code, refusal.for_model()).with_data(protocol::json::parse(&meta).unwrap_or_default()))
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        if !self.is_written {
            self.event("abandoned", Some("the client went away"), None)
                .into_iter()
                .for_each(|event| self.gateway.journal.record_now(event));
        }
    }
}

impl Gateway {
    pub(super) async fn answer(
        self: &Arc<Self>,
        mut outcome: Result<Screened, Stop>,
        call: &Call<'_>,
        mut record: Record<'_>,
    ) -> Answer {
        let releases = match &outcome {
            Ok(_) | Err(Stop::Ask(super::Ask { confirms: None, .. }) | Stop::Refused(Refusal { quotes: true, .. })) => {
                record.releases
            }
            Err(_) => (false, false),
        };
        let mut taints = releases.0;
        if releases != (false, false) {
            let mark = Mark { request: record.request.clone(), tool: record.name.clone(), at: record.at };
            if let Err(refusal) = Box::pin(self.mark(&record.caller, &record.conversation, releases, mark)).await {
                (outcome, taints) = (Err(record.unless_done(refusal).into()), false);
            }
        }
        let (word, code, reason, released) = match &outcome {
            Ok(screened) => ("ok", None, None, screened.checked.result.as_str()),
            Err(Stop::Refused(refusal)) => {
                (refusal.code.as_str(), Some(refusal.code), Some(refusal.reason.as_str()), refusal.text.as_str())
            }
            Err(Stop::Ask(ask)) => ("asked", Some(Code::Pending), None, ask.requests.as_str()),
            Err(Stop::Fault(_)) => ("protocol_error", Some(Code::Pending), None, ""),
        };
        record
            .tool
            .iter()
            .for_each(|tool| call.principal.user.note_outcome(tool, &record.arguments_digest, code, record.at));
        self.metrics.note_call(word, record.began.elapsed());
        self.spans.note_call(
            &record.name,
            record.subject,
            record.trace.as_deref(),
            record.at,
            record.began.elapsed(),
            word,
            &record.request,
        );
        if let Some(candidate) = self.serving.load().shadow() {
            let (payload, screening) = (record.payload(None), record.shadow_screening.take());
            self.shadow(
                candidate,
                &record.caller,
                (&record.request, &record.name, record.subject),
                record.decision.as_deref(),
                &payload,
                screening,
            );
        }
        record.is_written = true;
        if !self.record(|| record.event(word, reason, taints.then_some(released))).await {
            return record.refuse(&record.unless_done(Refusal::unavailable("the audit log can't be written")), false);
        }
        match outcome {
            Ok(Screened { checked }) => {
                Answer::Result { meta: record.meta(checked.meta, None, taints), result: checked.result }
            }
            Err(Stop::Refused(refusal)) => record.refuse(&refusal, taints),
            Err(Stop::Ask(ask)) => Answer::Ask { meta: record.meta("{}".to_owned(), None, taints), ask },
            Err(Stop::Fault(fault)) => Answer::Fault(fault),
        }
    }

    /// Hands an event to the journal, or failing that to the store. Returns whether either took it.
    pub(crate) async fn record(&self, event: impl Fn() -> store::Result<Event>) -> bool {
        let Ok(first) = event() else { return false };
        let mut written = self.journal.record(first).await;
        if let (Err(error), Ok(again)) = (&written, written.as_ref().err().map_or(Err(()), |_| event().map_err(drop))) {
            tracing::error!("{error}");
            let put = move |tx: &mut store::Tx<'_>| {
                tx.record(again);
                Ok(())
            };
            written = Box::pin(self.store.write(put)).await;
        }
        if written.is_err() != self.unrecordable.load(Relaxed) {
            self.unrecordable.store(written.is_err(), Relaxed);
        }
        if self.journal.backlog() > SLOW_DOWN_AT && self.store_silence(id::now()).as_secs() < 2 {
            drop(Box::pin(self.journal.drain(&self.store, false)).await);
        }
        written.is_ok()
    }
}

impl Record<'_> {
    /// "Nothing was done" may not be said of an operation that may have run.
    fn unless_done(&self, refusal: Refusal) -> Refusal {
        match &self.operation {
            Some((id, state)) => Refusal::new(
                Code::Pending,
                format!("Operation {id} is {state}, but more can't be shown right now."),
                refusal.reason,
            ),
            None => refusal,
        }
    }
}
