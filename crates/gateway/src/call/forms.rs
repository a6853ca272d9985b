//! Questions put to the user through their client: our confirmation, and those that an upstream may relay.

use std::{sync::Arc, time::Duration};

use protocol::{
    Digest, Time,
    json::{At, Document, Node, Object, Value, json},
    mcp::{Capabilities, Fault, code},
    wire::Reply,
};
use rules::{
    Caller, Code, Refusal,
    operation::{Event, Operation},
    screening::check_question,
};
use serde::{Deserialize, Serialize};
use store::id;

use super::{Ask, Call, Record, Relay, Run, Stop, store_down};
use crate::{Gateway, Principal, operations::Card};

const PURPOSE: &str = "request state";
const QUESTION_LASTS: Duration = Duration::from_secs(600);
/// The key of our form among `inputRequests`, and its one required field.
const CONFIRM: &str = "confirm";
const ALLOW: &str = "allow_for_an_hour";

#[derive(Serialize, Deserialize)]
enum About {
    /// `expires` below is the operation's own, which changes whenever its yeses are asked for afresh.
    Confirm { operation: String, digest: Digest },
    /// The upstream's own state, and for a write the operation and the send that asked.
    Upstream { state: Option<String>, send: Option<(String, u32)> },
}

#[derive(Serialize, Deserialize)]
struct Sealed {
    who: (String, String),
    /// The digest of the tool and the arguments.
    call: String,
    expires: Time,
    about: About,
}

fn stale() -> Stop {
    Stop::Fault(Fault::invalid_params(
        "The requestState is not valid for this call, or has expired. Call again without it.",
    ))
}

impl Gateway {
    fn call_digest(&self, tool_id: &str, arguments: &Value) -> String {
        self.store.keys().digest(&protocol::digest::canonical("call", &json!([tool_id, arguments])))
    }

    fn seal(&self, caller: &Caller, call: String, expires: Time, about: About) -> Result<String, Refusal> {
        self.store
            .keys()
            .seal_text(PURPOSE, &Sealed { who: (caller.tenant.clone(), caller.user.clone()), call, expires, about })
            .map_err(store_down)
    }

    fn unseal(&self, caller: &Caller, state: &str) -> Option<Sealed> {
        self.store
            .keys()
            .open_text::<Sealed>(PURPOSE, state)
            .filter(|sealed| (&sealed.who.0, &sealed.who.1) == (&caller.tenant, &caller.user))
    }

    pub(super) fn continues_operation(&self, state: &str) -> bool {
        self.store
            .keys()
            .open_text::<Sealed>(PURPOSE, state)
            .is_some_and(|sealed| !matches!(sealed.about, About::Upstream { send: None, .. }))
    }

    /// One required boolean with no default, so a client that fills forms in by itself confirms nothing.
    pub(super) fn confirmation(&self, operation: &Operation, card: &Card) -> Result<Ask, Refusal> {
        let mut properties = json!({ CONFIRM: { "type": "boolean", "title": "Yes, do this" } });
        if card.may_allow_for_an_hour {
            properties.set(ALLOW, json!({ "type": "boolean", "title": "Allow this tool for an hour" }));
        }
        let params = json!({ "message": card.text(), "requestedSchema": { "type": "object", "properties": properties, "required": [CONFIRM] } });
        let (proposed, requests) =
            (&operation.proposed, json!({ CONFIRM: { "method": "elicitation/create", "params": params } }).to_string());
        let about = About::Confirm { operation: operation.id.clone(), digest: proposed.digest };
        let state = self.seal(
            &proposed.caller,
            self.call_digest(&proposed.tool_id, &proposed.arguments.0),
            operation.expires,
            about,
        )?;
        Ok(Ask { requests, state, confirms: Some(operation.id.clone()) })
    }

    /// Applies the answer to our form, on whichever node it arrives. Only `true` confirms and only `false` declines.
    pub async fn answer_form(
        self: &Arc<Self>,
        principal: &Principal,
        state: &str,
        answer: Option<Node<'_>>,
    ) -> Option<Operation> {
        let Sealed { about: About::Confirm { operation, digest }, expires, .. } =
            self.unseal(&principal.caller, state)?
        else {
            return None;
        };
        let content = answer
            .filter(|answer| answer.text("action").is_some_and(|action| action == "accept"))
            .and_then(|answer| answer.get("content"));
        let field = |name| content.and_then(|content| content.get(name)?.as_bool());
        let current = self.operation(&operation).await.ok()?;
        let person = crate::Person {
            caller: (*principal.caller).clone(),
            is_admin: false,
            is_auditor: false,
            is_operator: false,
        };
        let decided = match field(CONFIRM).filter(|_| current.expires == expires && current.needs_confirming()) {
            Some(true) => self.approve(&person, &operation, digest, field(ALLOW) == Some(true)).await,
            Some(false) => self.decline(&person, &operation).await,
            None => return Some(current),
        };
        decided.or(self.operation(&operation).await).ok()
    }

    /// A client's answer to our form, or to the question of a write that is parked.
    pub(super) async fn continue_operation(
        self: &Arc<Self>,
        run: Run,
        call: &Call<'_>,
        record: &mut Record<'_>,
    ) -> Result<Box<Operation>, Stop> {
        let (state, answers) = call.continuation.ok_or_else(stale)?;
        let sealed = self
            .unseal(&run.caller, state)
            .filter(|sealed| sealed.call == self.call_digest(&run.tool.id, &run.arguments))
            .ok_or_else(stale)?;
        let operation = match sealed.about {
            About::Confirm { .. } => {
                self.answer_form(call.principal, state, answers.and_then(|answers| answers.get(CONFIRM))).await
            }
            About::Upstream { state, send: Some((id, send)) } => {
                let asked = self
                    .operation(&id)
                    .await
                    .ok()
                    .and_then(|operation| Some(operation.send(send)?.0.request.clone()))
                    .ok_or_else(stale)?;
                let request = run.continued(asked, &state, answers);
                self.apply_and_drive(&id, Event::Continue { send, request }, Relay { notes: None, ..run.relay.clone() })
                    .await
                    .ok()
                    .map(|(operation, _)| operation)
            }
            About::Upstream { send: None, .. } => return Err(stale()),
        };
        let operation = operation.ok_or_else(|| record.unsure("the store failed while an answer was being applied"))?;
        Ok(Box::new(self.await_operation(operation, Duration::from_secs(40), false).await))
    }
}

impl Record<'_> {
    fn unsure(&self, reason: &str) -> Refusal {
        Refusal::new(Code::OutcomeUnknown, "It is not known whether the user's answer was taken.", reason)
    }
}

impl Run {
    /// The upstream's own state, from the one that we gave the client.
    pub(super) fn open_question(&self, (state, _): (&str, Option<Node<'_>>)) -> Result<Option<String>, Stop> {
        let is_this_call = |sealed: &Sealed| {
            sealed.expires > id::now() && sealed.call == self.gateway.call_digest(&self.tool.id, &self.arguments)
        };
        match self.gateway.unseal(&self.caller, state).filter(is_this_call) {
            Some(Sealed { about: About::Upstream { state, send: None }, .. }) => Ok(state),
            _ => Err(stale()),
        }
    }

    /// Screens an upstream's questions and marks them with who asks. `send` is the write that is parked on them.
    pub(crate) async fn relay_question(&self, reply: &Reply, send: Option<(String, u32)>) -> Stop {
        let link = self.tool.steps.first().and_then(|step| self.edition.links.get(&step.call.target.upstream));
        let allowed = link.map(|link| link.relay()).unwrap_or_default();
        let cannot = |reason: &str| {
            Refusal::new(
                Code::UpstreamError,
                "The upstream needs to ask the user something, which can't be passed on.",
                reason,
            )
        };
        let Some(result) = reply.result() else {
            let needed = reply
                .rpc("error")
                .and_then(|error| error.get("data")?.get("requiredCapabilities"))
                .map(Capabilities::read)
                .unwrap_or_default();
            let data = json!({ "requiredCapabilities": protocol::json::parse(&needed.to_json()).unwrap_or_default() });
            let fault =
                Fault::new(code::MISSING_CAPABILITY, "This tool needs a capability that the client did not declare")
                    .with_data(data);
            return if needed.shared_with(allowed) == needed && self.tool.passes_through {
                Stop::Fault(fault)
            } else {
                cannot("it needs a capability that `relay` does not allow").into()
            };
        };
        let (answerable, mut requests) = (allowed.shared_with(self.relay.capabilities), Object::default());
        for (key, question) in result.get("inputRequests").into_iter().flat_map(Node::members) {
            if !answerable.answers(&question.text("method").unwrap_or_default()) {
                return cannot("it asks a kind of question that `relay` does not allow, or the client can't answer")
                    .into();
            }
            if let Err(why) = check_question(question) {
                return self.withhold(why, Some(reply)).into();
            }
            let redacted = self
                .tool
                .redaction
                .apply(question, &self.edition.snapshot.secrets, &self.secrets)
                .and_then(|text| Document::own(text).ok());
            let (mut question, asker) = (
                redacted.map_or_else(|| question.to_value(), |redacted| redacted.root().to_value()),
                link.map_or("", |link| &link.name),
            );
            if let Some(message) = question.pointer_mut("/params/message") {
                *message = format!("{asker} asks: {}", protocol::text::visible(&message.plain())).into();
            }
            question
                .get_mut("params")
                .into_iter()
                .for_each(|params| params.set("_meta", json!({ "vouchsafe/asker": asker })));
            requests = requests.value(&key, &question);
        }
        let about = About::Upstream { state: result.text("requestState").map(Into::into), send };
        match self.gateway.seal(
            &self.caller,
            self.gateway.call_digest(&self.tool.id, &self.arguments),
            id::now() + QUESTION_LASTS,
            about,
        ) {
            Ok(state) => Stop::Ask(Ask { requests: requests.end(), state, confirms: None }),
            Err(refusal) => refusal.into(),
        }
    }
}
