//! The stage that lets a read go, or finds or opens the operation of a write or a gated call. Permits come only from
//! here.

use std::{sync::Arc, time::Duration};

use protocol::{
    Digest,
    digest::canonical,
    json::{At, Exact, Value, json},
    wire::Request,
};
use rules::{
    Caller, Code, Refusal,
    catalog::{Invocation, Label, Repeat, Target, Tool},
    gates::{Cause, Gate},
    limits::{Demand, bucket},
    operation::{Operation, Outcome, Proposed},
};
use store::{
    id,
    ledger::{self, Admission},
};
use tokio::{sync::oneshot, time::Instant};

use super::{Call, Record, Relay, Run, Stop, authorize::Authorized};
use crate::{Gateway, operations::Next};

#[expect(clippy::large_enum_variant, reason = "a read is the common case, and a box would cost it an allocation")]
pub(super) enum Admitted {
    Read(Run),
    Operation(Box<Operation>),
}

/// The right to send one request, once.
pub(crate) struct Permit {
    pub(super) target: Arc<Target>,
    pub(super) request: Request,
    /// `None` for a probe.
    pub(super) on_behalf: Option<(Arc<Caller>, Arc<Tool>)>,
    /// The operation, if this is a write.
    pub(super) operation: Option<String>,
    /// Its step declares that the upstream drops repeats of it.
    pub(super) is_repeatable: bool,
    pub(super) deadline: Instant,
    pub(super) relay: Relay,
}

impl Permit {
    /// For read steps, ownership fetches, lookups and probes.
    pub(crate) fn read(
        call: &Invocation,
        request: Request,
        on_behalf: Option<(Arc<Caller>, Arc<Tool>)>,
        relay: Relay,
    ) -> Self {
        Self {
            target: call.target.clone(),
            request,
            on_behalf,
            operation: None,
            is_repeatable: false,
            deadline: Instant::now() + call.timeout,
            relay,
        }
    }

    /// For a send that is on record. `asked` is from before its transaction began, so this deadline is never later than the recorded one.
    pub(crate) fn recorded(
        run: &Run,
        call: &Invocation,
        operation: &Operation,
        number: u32,
        asked: Instant,
    ) -> Option<Self> {
        let (action, send) = operation.send(number).filter(|(_, send)| send.verdict.is_none())?;
        let request = send.continuation.as_ref().unwrap_or(&action.request).clone();
        let (on_behalf, deadline) = (Some((run.caller.clone(), run.tool.clone())), asked + action.recovery.timeout);
        Some(Self {
            target: call.target.clone(),
            request,
            on_behalf,
            operation: Some(operation.id.clone()),
            is_repeatable: action.recovery.resend_within.is_some(),
            deadline,
            relay: run.relay.clone(),
        })
    }

    pub(crate) fn deadline(&self) -> Instant {
        self.deadline
    }
}

/// The digest of all that a yes is bound to. It is keyed, because it is logged and arguments can be guessed.
pub(crate) fn freeze(run: &Run, undoes: Option<&str>) -> Digest {
    let fields: Vec<_> = run.tool.frozen_paths().into_iter().map(|path| run.scope.follow(path)).collect();
    let frozen = json!([run.caller.tenant, run.caller.user, run.tool.version, *run.arguments, fields, undoes]);
    Digest::of_bytes(run.gateway.store.keys().digest(&canonical("card", &frozen)).as_bytes())
}

impl Run {
    pub(crate) fn demands(&self) -> Result<Vec<Demand>, Refusal> {
        Ok(self
            .tool
            .limits
            .iter()
            .map(|limit| limit.demands(&self.caller, &self.held, &self.scope))
            .collect::<Result<Vec<_>, _>>()?
            .concat())
    }

    /// The operation that this call would open.
    fn operation(&self) -> Operation {
        let (tool, caller) = (&self.tool, &self.caller);
        let chosen = tool.intent.as_ref().map(|names| {
            Value::Object(names.iter().map(|name| (name.clone(), self.arguments.at(name).clone())).collect())
        });
        let intent = canonical(
            "intent",
            &json!([caller.tenant, caller.user, tool.id, chosen.as_ref().unwrap_or(&self.arguments)]),
        );
        let (keys, actor): (Vec<_>, _) = (
            self.held.iter().flat_map(|held| held.keys()).collect(),
            bucket(&caller.tenant, &tool.id, &format!("user:{}", caller.user)),
        );
        let subjects = match tool.writes() {
            false => Vec::new(),
            true if keys.is_empty() => vec![actor.clone()],
            true => keys.iter().map(|key| bucket(&caller.tenant, &tool.id, key)).collect(),
        };
        let summary = tool.summary.as_ref().and_then(|summary| summary.value(&self.scope).ok());
        let mut writes = tool.steps.iter().filter(|step| step.writes).peekable();
        let proposed = Proposed {
            request: self.request.clone(),
            caller: (**caller).clone(),
            conversation: self.conversation.clone(),
            tool: tool.name.clone(),
            tool_id: tool.id.clone(),
            version: tool.version,
            snapshot: self.edition.snapshot.digest,
            effect: tool.effect,
            upstreams: tool.upstreams.clone(),
            arguments: Exact((*self.arguments).clone()),
            summary: summary.map_or_else(|| format!("Run {}", tool.name), |summary| summary.plain()),
            undoable: writes.peek().is_some() && writes.all(|step| step.undo.is_some()),
            taints: tool.taints(),
            confidential: tool.label == Label::Confidential,
            digest: freeze(self, None),
            intent: self.gateway.store.keys().digest(&intent),
            repeat: if let (Repeat::Within(window), true) = (tool.repeat, tool.writes()) { Some(window) } else { None },
            touches: keys.iter().filter(|_| tool.writes()).map(|key| bucket(&caller.tenant, "", key)).collect(),
            fields: tool
                .frozen_paths()
                .into_iter()
                .filter_map(|path| Some((path.join("."), Exact(self.scope.follow(path)?.clone()))))
                .collect(),
            undoes: None,
            frees: Vec::new(),
            subjects,
            actor,
        };
        let now = id::now();
        Operation::new(
            id::new("op_", now),
            proposed,
            self.held.clone(),
            self.edition.snapshot.config.file.confirm.expires.0,
            now,
        )
    }
}

/// What a call would ask of the ledger, with nothing made ready.
pub(crate) fn admission(run: &Run, gates: Vec<Gate>) -> Result<Admission, Refusal> {
    Ok(Admission {
        operation: Operation { demands: run.demands()?, ..run.operation() },
        gates,
        on_purpose: false,
        first: None,
    })
}

fn blocked(sibling: &str, record: &mut Record<'_>) -> Refusal {
    record.operation = Some((sibling.to_owned(), rules::operation::State::Unknown));
    let text = format!(
        "This call was not made, because an earlier one like it, operation {sibling}, may or may not have happened."
    );
    Refusal::new(Code::OutcomeUnknown, text, format!("its sibling {sibling} is unknown"))
}

fn duplicate(done: &Operation, record: &mut Record<'_>) -> Refusal {
    record.about(done);
    let earlier = match &done.outcome {
        Some(Outcome::Result(checked)) => protocol::json::Document::own(checked.result.clone())
            .map(|result| protocol::wire::content_text(result.root()))
            .unwrap_or_default(),
        _ => "(not available)".to_owned(),
    };
    let text = format!(
        "This was already done at {}, as operation {}. Its result was: {earlier}",
        done.ended.unwrap_or_default().readable(),
        done.id
    );
    Refusal { quotes: true, ..Refusal::new(Code::Duplicate, text, "it has already succeeded") }
}

impl Gateway {
    pub(super) async fn admit(
        self: &Arc<Self>,
        authorized: Authorized,
        call: &Call<'_>,
        repeats: Option<&str>,
        record: &mut Record<'_>,
    ) -> Result<Admitted, Stop> {
        let Authorized { mut run, gates } = authorized;
        if run.tool.passes_through {
            (run.relay.capabilities, run.relay.notes) = (call.relay.capabilities, call.relay.notes.clone());
        }
        let answers_form = call.continuation.is_some_and(|(state, _)| self.continues_operation(state));
        if !run.tool.writes() && gates.is_empty() && run.tool.limits.is_empty() && !answers_form {
            return Ok(Admitted::Read(run));
        }
        Box::pin(self.admit_operation(run, gates, call, repeats, record)).await.map(Admitted::Operation)
    }

    async fn admit_operation(
        self: &Arc<Self>,
        mut run: Run,
        mut gates: Vec<Gate>,
        call: &Call<'_>,
        repeats: Option<&str>,
        record: &mut Record<'_>,
    ) -> Result<Box<Operation>, Stop> {
        if call.continuation.is_some() {
            return self.continue_operation(run, call, record).await;
        }
        gates.extend(repeats.map(|earlier| Gate::confirm(Cause::Repeat, format!("It repeats {earlier} on purpose."))));
        let mut admission = Admission { on_purpose: repeats.is_some(), ..admission(&run, gates)? };
        run.scope.set("operation", json!({ "id": admission.operation.id }));
        let is_direct = admission.gates.is_empty() && run.tool.writes();
        let ready = async {
            run.check_credentials().await?;
            match is_direct {
                true => {
                    run.mark_before_notes().await?;
                    run.next_write(&admission.operation).await.map(Next::into_write)
                }
                // Nobody is asked to confirm a call that could not be sent.
                false => run.try_first_write(&admission.operation).map(|()| None),
            }
        };
        admission.first = match ready.await {
            Ok(first) => first,
            Err(refusal) => return Err(self.unless_answered(&run, refusal, record).await),
        };
        run.relay.notes.take_if(|_| !is_direct);
        let id = admission.operation.id.clone();
        let (settled, waiting) = oneshot::channel();
        self.tasks.spawn(self.clone().open_and_drive(run, admission, settled));
        let unknown = |why: String| {
            Refusal::new(Code::OutcomeUnknown, format!("It is not known whether operation {id} was started."), why)
        };
        match waiting.await.map_err(|_| unknown("its driver stopped".to_owned()))? {
            Ok(ledger::Admitted::Opened(operation, _)) => Ok(Box::new(operation)),
            Ok(ledger::Admitted::Joined(operation)) => {
                Ok(Box::new(self.await_operation(operation, Duration::from_secs(40), false).await))
            }
            Ok(ledger::Admitted::Duplicate(done)) => Err(duplicate(&done, record).into()),
            Ok(ledger::Admitted::Blocked(sibling)) => Err(blocked(&sibling, record).into()),
            Ok(ledger::Admitted::Refused(refusal)) => Err(refusal.into()),
            Err(store::Error::Uncertain(why)) => {
                record.operation = Some((id.clone(), rules::operation::State::Unknown));
                Err(unknown(why).into())
            }
            Err(error) => Err(super::store_down(error).into()),
        }
    }

    /// A write that is refused now may be the retry of one that already ran, perhaps removing the very record.
    /// "Nothing was done" would then be false, so the earlier operation answers instead.
    pub(super) async fn unless_answered(
        self: &Arc<Self>,
        run: &Run,
        refusal: Refusal,
        record: &mut Record<'_>,
    ) -> Stop {
        let operation = run.operation();
        match self.store.read(move |tx| ledger::recall(tx, &operation)).await {
            Ok(Some(ledger::Admitted::Duplicate(done))) => duplicate(&done, record).into(),
            Ok(Some(ledger::Admitted::Joined(earlier))) if earlier.state == rules::operation::State::Succeeded => {
                duplicate(&earlier, record).into()
            }
            Ok(Some(ledger::Admitted::Joined(earlier))) if !earlier.state.is_waiting() => {
                record.about(&earlier);
                self.standing(&earlier).await.into()
            }
            _ => refusal.into(),
        }
    }
}
