//! Turns a request into a [`Call`], and its answer into what the client's revision expects.

use std::{borrow::Cow, time::Duration};

use config::file::Conversation;
use gateway::{
    Principal,
    call::{Answer, Ask, Call, Notes, Relay, Subject},
};
use protocol::{
    json::{At, Document, Kind, Node, Object, Value, json},
    mcp::{self, Capabilities, Fault, Revision, code, meta},
};
use tokio::time::{Instant, timeout_at};

use super::{Mcp, Outcome, Request, log_level};
use crate::front::text;

/// Clients give up after a minute.
const ANSWER_WITHIN: Duration = Duration::from_secs(45);
const MAX_ROUNDS: usize = 10;

fn is_traceparent(text: &str) -> bool {
    let is_id = |part: &str| part.bytes().any(|digit| digit != b'0');
    let is_hexadecimal = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'));
    is_hexadecimal && text.split('-').map(str::len).eq([2, 32, 16, 2]) && text.split('-').skip(1).take(2).all(is_id)
}

/// A result without what its client's revision doesn't have yet.
fn downgrade(result: String, revision: Revision) -> String {
    const STRUCTURED: &str = "\"structuredContent\":";
    let has_bare_value =
        result.match_indices(STRUCTURED).any(|(at, _)| result.as_bytes().get(at + STRUCTURED.len()) != Some(&b'{'));
    let lacks_links = revision < Revision::V2025_06_18;
    if !(has_bare_value || (lacks_links && result.contains("\"resource_link\""))) {
        return result;
    }
    let mut result = protocol::json::parse(&result).unwrap_or_default();
    let bare = result
        .get("structuredContent")
        .is_some_and(|value| !value.is_object())
        .then(|| result.as_object_mut()?.shift_remove("structuredContent"));
    if let Some(Value::Array(blocks)) = result.get_mut("content") {
        blocks.extend(
            bare.flatten()
                .filter(|_| blocks.is_empty())
                .map(|value| json!({ "type": "text", "text": value.to_string() })),
        );
        for block in blocks.iter_mut().filter(|block| lacks_links && block.text("type") == Some("resource_link")) {
            *block =
                json!({ "type": "text", "text": format!("{}: {}", block.at("name").plain(), block.at("uri").plain()) });
        }
    }
    result.to_string()
}

impl<'a> Request<'a> {
    /// The name that a call gives, and what goes for its arguments where those aren't simply `arguments`.
    fn target(&self, subject: Subject) -> Result<(Cow<'a, str>, Option<Document>), Fault> {
        let copy = |names: &[&str]| {
            let members = names
                .iter()
                .fold(Object::default(), |members, name| members.maybe_raw(name, self.get(name).map(Node::raw)));
            Document::own(members.end()).ok()
        };
        Ok(match subject {
            Subject::Tool | Subject::Prompt => (self.text("name")?, None),
            Subject::Resource => (self.text("uri")?, copy(&["uri"])),
            Subject::Completion => {
                let named = self
                    .get("ref")
                    .and_then(|about| about.text(if about.text("type")? == "ref/prompt" { "name" } else { "uri" }));
                (
                    named.ok_or_else(|| {
                        Fault::invalid_params("`ref` needs a type, and a prompt's name or a resource's URI.")
                    })?,
                    copy(&["ref", "argument", "context"]),
                )
            }
        })
    }

    fn header(&self, name: &str) -> Option<Cow<'a, str>> {
        text(self.headers?, name).map(Cow::Borrowed)
    }
}

impl Mcp {
    fn relay(&self, request: &Request<'_>) -> Result<Relay, Fault> {
        let traceparent = request.meta("traceparent").and_then(Node::as_str).or_else(|| request.header("traceparent"));
        let traceparent = traceparent.filter(|parent| is_traceparent(parent)).map(Cow::into_owned);
        let log_level = match request.meta(meta::LOG_LEVEL) {
            Some(level) => Some(log_level(&level.as_str().unwrap_or_default())?),
            None if request.is_modern() => None,
            None => self.sessions.log_level(&request.principal.caller, request.client),
        };
        let progress_token = request
            .meta("progressToken")
            .filter(|token| matches!(token.kind(), Kind::String | Kind::Number))
            .map(|token| token.raw().to_owned());
        let sender = request.out.filter(|_| log_level.is_some() || progress_token.is_some());
        let capabilities = if request.is_modern() || request.out.is_some() {
            request.client.capabilities
        } else {
            Capabilities::default()
        };
        Ok(Relay {
            capabilities,
            notes: sender.map(|sender| Notes { sender: sender.clone(), progress_token, log_level }),
            traceparent,
        })
    }

    pub(super) async fn call(&self, request: &Request<'_>, subject: Subject) -> Result<Outcome, Fault> {
        let ((name, made), relay) = (request.target(subject)?, self.relay(request)?);
        let arguments = made.as_ref().map(Document::root).or_else(|| request.get("arguments"));
        let conversation = match &self.gateway.snapshot().config.file.conversation {
            Some(Conversation::Header(name)) => request.header(name),
            Some(Conversation::Meta(key)) => request.meta(key).map(|id| id.as_str().unwrap_or(id.raw().into())),
            Some(Conversation::Claim(_)) | None => None,
        };
        let input = request.meta("vouchsafe/input").and_then(Node::as_str);
        let read_header =
            |name: &str| Some(String::from_utf8_lossy(request.headers?.get(name)?.as_bytes()).into_owned());
        let state = request
            .get("requestState")
            .filter(|_| request.is_modern())
            .map(|_| request.text("requestState"))
            .transpose()?;
        let mut answered: Option<(String, Document)> = None;
        for _ in 0..MAX_ROUNDS {
            let continuation = match &answered {
                Some((state, answers)) => Some((state.as_str(), Some(answers.root()))),
                None => state.as_deref().map(|state| (state, request.get("inputResponses"))),
            };
            let headers = (request.is_modern() && request.headers.is_some()).then_some(&read_header as _);
            let (principal, conversation, input, relay) =
                (request.principal, conversation.as_deref(), input.as_deref(), relay.clone());
            let answer = self
                .gateway
                .call(Call {
                    principal,
                    subject,
                    name: &name,
                    arguments,
                    continuation,
                    relay,
                    conversation,
                    input,
                    headers,
                })
                .await;
            match (answer, request.is_modern()) {
                (Answer::Result { result, meta }, true) => {
                    let result = Object::reopen(result).raw("resultType", "\"complete\"");
                    return Ok(Outcome(
                        if subject == Subject::Resource { request.uncached(result) } else { result },
                        meta,
                    ));
                }
                (Answer::Result { result, meta }, false) => {
                    return Ok(Outcome(Object::reopen(downgrade(result, request.client.revision)), meta));
                }
                (Answer::Ask { ask, meta }, true) => {
                    let result =
                        Object::default().text("resultType", "input_required").text("requestState", &ask.state);
                    return Ok(Outcome(
                        result.maybe_raw("inputRequests", (ask.requests != "{}").then_some(&ask.requests)),
                        meta,
                    ));
                }
                (Answer::Ask { ask, .. }, false) => {
                    answered = Some((ask.state.clone(), Box::pin(self.put_questions(request, ask)).await?))
                }
                (Answer::Fault(fault), true) if fault.code == code::RESOURCE_NOT_FOUND => {
                    return Err(Fault { code: code::INVALID_PARAMS, ..fault });
                }
                (Answer::Fault(fault), _) => return Err(fault),
            }
        }
        Err(Fault::new(code::INTERNAL, format!("The upstream still had questions after {MAX_ROUNDS} rounds.")))
    }

    /// Asks a legacy client on its stream, and gives its `inputResponses`. Our own form may go unanswered.
    async fn put_questions(&self, request: &Request<'_>, ask: Ask) -> Result<Document, Fault> {
        let (questions, until) = (Document::own(ask.requests).unwrap_or_default(), Instant::now() + ANSWER_WITHIN);
        let (unanswered, mut answers) =
            (|| Fault::new(code::INTERNAL, "The client did not answer the upstream's question."), Object::default());
        for (key, question) in questions.root().members() {
            // Our form's id is its sealed state, so its answer is good on any node, and after this stream has ended.
            let id = if ask.confirms.is_some() { ask.state.clone() } else { store::id::new("ask_", store::id::now()) };
            let (mut waiting, out) =
                (self.sessions.ask(&request.principal.caller, &id), request.out.ok_or_else(unanswered)?);
            let (id, params) = (Value::from(id).to_string(), question.get("params").map_or("{}", Node::raw));
            let asking = async {
                out.send(mcp::request(&id, &question.text("method").unwrap_or_default(), params)).await.ok()?;
                tokio::select! {
                    answer = waiting.arrival() => answer,
                    () = self.gateway.stopping.cancelled() => None,
                    () = self.gateway.confirmed_elsewhere(ask.confirms.as_deref().unwrap_or_default()), if ask.confirms.is_some() => {
                        drop(out.try_send(mcp::notification("notifications/cancelled", &Object::default().raw("requestId", &id).end())));
                        None
                    }
                }
            };
            match timeout_at(until, asking).await.ok().flatten() {
                Some(answer) => answers = answers.raw(&key, answer.text()),
                None if ask.confirms.is_some() => {}
                None => return Err(unanswered()),
            }
        }
        Ok(Document::own(answers.end()).unwrap_or_default())
    }

    /// A legacy client's response to a question of ours.
    pub(super) async fn take_answer(&self, principal: &Principal, id: &str, result: Option<Node<'_>>) {
        if !self.sessions.answer(
            &principal.caller,
            id,
            result.and_then(|result| Document::own(result.raw().to_owned()).ok()),
        ) {
            self.gateway.answer_form(principal, id, result).await;
        }
    }
}
