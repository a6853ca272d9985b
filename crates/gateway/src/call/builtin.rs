//! The gateway's own tools, and how an operation is reported to the model.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use config::file::Via;
use protocol::json::{At, Document, Map, Value, json};
use rules::{
    Code, Refusal,
    catalog::{Arguments, Effect},
    operation::{Event, Operation, Outcome, State, Status},
    schema::Schema,
};
use store::ledger;

use super::{Call, Record, Screened, Stop, Subject, resolve::NO_ARGUMENTS, store_down};
use crate::Gateway;

pub(crate) const GET_OPERATION: &str = "get_operation";
pub(crate) const REPEAT_OPERATION: &str = "repeat_operation";
pub(crate) const FIND_TOOLS: &str = "find_tools";
pub(crate) const CALL_TOOL: &str = "call_tool";

pub(crate) struct Builtin {
    name: &'static str,
    entry: String,
    arguments: Arguments,
}

static BUILTINS: LazyLock<[Builtin; 4]> = LazyLock::new(|| {
    let define = |name, reads: bool, description: &str, properties: Value, required: &[&str]| {
        let schema =
            json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
        let entry = json!({ "name": name, "description": description, "inputSchema": schema, "annotations": { "readOnlyHint": reads, "destructiveHint": !reads } });
        Builtin {
            name,
            entry: entry.to_string(),
            arguments: Arguments {
                schema: Schema::new(schema),
                defaults: Map::new(),
                send: None,
                minted: Vec::new(),
                mirrors: Vec::new(),
            },
        }
    };
    let id = json!({ "type": "string", "maxLength": 64 });
    let wait = json!({ "type": "number", "minimum": 0, "description": "How long to wait for it to end, up to 45." });
    [
        define(
            GET_OPERATION,
            true,
            "Tells what became of an operation, and gives its result. Use it after `pending` or `outcome_unknown`, instead of calling the tool again.",
            json!({ "operation_id": id, "wait_seconds": wait }),
            &["operation_id"],
        ),
        define(
            REPEAT_OPERATION,
            false,
            "Does an operation a second time, after the user confirms. Use it only when the user wants the same thing again. Not for retries.",
            json!({ "operation_id": id }),
            &["operation_id"],
        ),
        define(
            FIND_TOOLS,
            true,
            "Finds the tools for a task, best first. Use it before call_tool. Describe the task in a few words.",
            json!({ "query": { "type": "string", "maxLength": 1000 } }),
            &["query"],
        ),
        define(
            CALL_TOOL,
            false,
            "Calls a tool that find_tools gave, with arguments that fit its inputSchema.",
            json!({ "name": { "type": "string" }, "arguments": { "type": "object" } }),
            &["name"],
        ),
    ]
});

fn is_offered(name: &str, has_operations: bool, is_searched: bool) -> bool {
    if [FIND_TOOLS, CALL_TOOL].contains(&name) { is_searched } else { has_operations }
}

/// The list entries of those that a view has.
pub(crate) fn entries(has_operations: bool, is_searched: bool) -> impl Iterator<Item = &'static str> {
    BUILTINS
        .iter()
        .filter(move |tool| is_offered(tool.name, has_operations, is_searched))
        .map(|tool| tool.entry.as_str())
}

pub(super) fn find(gateway: &Gateway, call: &Call<'_>) -> Option<&'static Builtin> {
    let tool = BUILTINS.iter().find(|tool| call.subject == Subject::Tool && tool.name == call.name)?;
    let view = gateway.view(&call.principal.caller);
    is_offered(tool.name, view.has_operations, view.index.is_some()).then_some(tool)
}

impl Gateway {
    pub(super) async fn builtin(
        self: &Arc<Self>,
        tool: &Builtin,
        call: &Call<'_>,
        record: &mut Record<'_>,
    ) -> Result<Screened, Stop> {
        let (serving, caller) = (self.serving.load_full(), &call.principal.caller);
        record.resolved(call, serving.edition(caller), None);
        self.open_for(&serving, serving.edition(caller), call, record)?;
        let arguments = tool.arguments.check(call.arguments.unwrap_or_else(|| NO_ARGUMENTS.root()))?;
        let inner = |name, arguments| Call { name, arguments, headers: None, relay: call.relay.clone(), ..*call };
        if tool.name == FIND_TOOLS {
            return Ok(Screened::own(
                &json!({ "tools": self.view(caller).search(arguments.text("query").unwrap_or_default()) }),
            ));
        }
        if tool.name == CALL_TOOL {
            let given = arguments.get("arguments").and_then(|given| Document::own(given.to_string()).ok());
            let inner = inner(arguments.text("name").unwrap_or_default(), given.as_ref().map(Document::root));
            let unknown = || {
                Refusal::plain(Code::InvalidArguments, "There is no tool of that name. Use find_tools to get one.")
                    .into()
            };
            return self.path(&inner, None, record).await.map_err(|stop| {
                if record.tool.is_none() && matches!(stop, Stop::Fault(_)) { unknown() } else { stop }
            });
        }
        let id = arguments.text("operation_id").unwrap_or_default().to_owned();
        let found = self.store.peek(move |tx| ledger::get(tx, &id)).await.map_err(store_down)?;
        let operation = found
            .filter(|operation| operation.proposed.caller.is(caller))
            .ok_or_else(|| Refusal::not_found("operation", "the operation is missing, or another's"))?;
        if tool.name == GET_OPERATION {
            let wait = Duration::from_secs_f64(arguments.at("wait_seconds").as_f64().unwrap_or(0.0).clamp(0.0, 45.0));
            return self.report(self.await_operation(operation, wait, true).await, call, false, record).await;
        }
        let proposed = &operation.proposed;
        let repeated = serving
            .edition(caller)
            .snapshot
            .tool_by_id(&proposed.tool_id)
            .filter(|tool| tool.is_visible_to(&caller.roles) && proposed.undoes.is_none());
        let repeated = repeated
            .ok_or_else(|| Refusal::plain(Code::Denied, "That operation's tool is no longer there to be called."))?;
        let given = Document::own(proposed.arguments.0.to_string()).unwrap_or_default();
        self.path(&inner(&repeated.name, Some(given.root())), Some(&operation.id), record).await
    }

    /// An operation's result, or else where it stands. With `may_ask`, a client that can is given its questions.
    pub(super) async fn report(
        self: &Arc<Self>,
        operation: Operation,
        call: &Call<'_>,
        may_ask: bool,
        record: &mut Record<'_>,
    ) -> Result<Screened, Stop> {
        record.about(&operation);
        let (id, capabilities) = (operation.id.clone(), call.relay.capabilities);
        // A client that has just left our form unanswered is not asked again: it gets the link.
        let may_confirm = may_ask
            && capabilities.forms
            && call.continuation.is_none()
            && self.snapshot().config.file.confirm.via == Via::Client;
        if may_confirm && operation.needs_confirming() && self.blocker(&operation).await.is_none() {
            let card = self.card_of(&operation, None).await.map_err(|error| Refusal::unavailable(error.to_string()))?;
            return Err(Stop::Ask(self.confirmation(&operation, &card)?));
        }
        if let Some(action) = operation.open_action().filter(|action| may_ask && action.status == Status::Parked)
            && let (Some(question), Ok(mut run)) = (&action.reply, self.resume(&operation).await)
        {
            run.relay = call.relay.clone();
            if let asking @ Stop::Ask(_) = run.relay_question(question, Some((id.clone(), action.last_send()))).await {
                return Err(asking);
            }
        }
        if operation.state == State::Succeeded && !operation.delivered {
            drop(self.store.write(move |tx| ledger::apply(tx, &id, Event::Delivered, true)).await);
        }
        match (operation.state, &operation.outcome) {
            (State::Succeeded, Some(Outcome::Result(checked))) => Ok(Screened::stored(checked.clone())),
            (State::Succeeded, _) if !may_ask && operation.was_resolved() => Ok(Screened::own(
                &format!("Operation {} succeeded: an operator checked. Its result is not available.", operation.id)
                    .into(),
            )),
            (State::Undone, _) => {
                Ok(Screened::own(&format!("Operation {} succeeded, and has since been undone.", operation.id).into()))
            }
            _ => Err(self.standing(&operation).await.into()),
        }
    }

    async fn blocker(&self, operation: &Operation) -> Option<String> {
        let waiting = Some(operation.clone()).filter(|operation| operation.state.is_waiting())?;
        self.store.peek(move |tx| ledger::blocker(tx, &waiting)).await.ok()?
    }

    /// Where an operation with no result to give stands, in words for the model.
    pub(super) async fn standing(&self, operation: &Operation) -> Refusal {
        let (id, state) = (&operation.id, operation.state);
        let says = |code, text: String| Refusal::new(code, text, format!("the operation is {state}"));
        let last_words = operation.history.last().map_or("", |entry| &entry.what);
        if let Some(sibling) = self.blocker(operation).await {
            return says(
                Code::OutcomeUnknown,
                format!(
                    "Operation {id} is held back, because an earlier one like it, operation {sibling}, may or may not have happened."
                ),
            );
        }
        match (state, &operation.failure, &operation.outcome) {
            (State::Pending, ..) => {
                let link = format!("{}/operations/{id}", self.public_url());
                let who = if operation.needs_confirming() {
                    "the user's confirmation. Give them this link"
                } else {
                    "approval by other people. The user can follow it at"
                };
                says(
                    Code::Pending,
                    format!(
                        "Nothing has been done yet. Operation {id} waits for {who}: {link}\nIt expires at {}.",
                        operation.expires.readable()
                    ),
                )
            }
            (State::Approved | State::Running, ..) => {
                says(Code::Pending, format!("Operation {id} is {state}, and has not finished."))
            }
            (State::Unknown | State::Stuck, ..) => {
                says(Code::OutcomeUnknown, format!("Operation {id} may or may not have happened."))
            }
            (State::Declined, ..) => says(Code::Declined, format!("A person declined operation {id}.")),
            (State::Expired, ..) => says(Code::Expired, format!("Operation {id} expired. {last_words}")),
            (_, Some(failure), _) if operation.failed_in_doubt => Refusal {
                text: format!(
                    "{}\nIt may have had its effect all the same, so a retry needs the user's confirmation.",
                    failure.text
                ),
                ..failure.clone()
            },
            (_, Some(failure), _) => failure.clone(),
            (_, None, Some(Outcome::Withheld(refusal))) if operation.proposed.effect == Effect::Read => refusal.clone(),
            (_, None, outcome) => {
                let reason = if let Some(Outcome::Withheld(refusal)) = outcome { refusal.reason.as_str() } else { "" };
                Refusal::new(
                    Code::ResultWithheld,
                    format!("Operation {id} succeeded: the change was made. Its result can't be shown."),
                    reason,
                )
            }
        }
    }
}
