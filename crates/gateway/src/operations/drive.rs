//! Does the work that the state machine asks for, and feeds back what came of it. Every decision is the machine's.

use std::{sync::Arc, time::Duration};

use protocol::wire::Reply;
use rules::{
    Code, Refusal,
    catalog::Step,
    operation::{Action, Effects, Event, Evidence, Finding, Operation, Outcome, Prepared, Rejected, Verdict, Work},
};
use store::ledger::{self, Admission, Admitted};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::Next;
use crate::{
    Gateway, Result,
    call::{Permit, Relay, Run, Unscreened},
};

/// How long after its deadline a reply is still listened for.
const LATE_REPLIES: Duration = Duration::from_secs(120);
/// How long evidence is held for a store that is away. After that, recovery finds it out again.
const STORE_PATIENCE: Duration = Duration::from_secs(120);

type Opened = oneshot::Sender<store::Result<Admitted>>;

pub(super) struct Driver {
    pub(super) run: Run,
    pub(super) operation: Operation,
    /// When the latest transaction was asked for.
    pub(super) asked: Instant,
    /// The call that opened the operation, for as long as it waits.
    caller: Option<Opened>,
}

impl Gateway {
    /// Runs as a task of its own, so that a client that goes away can't leave a write recorded but unsent.
    pub(crate) async fn open_and_drive(self: Arc<Self>, run: Run, admission: Admission, caller: Opened) {
        let asked = Instant::now();
        let (mut driver, work) = match self.store.admit(admission).await {
            Ok(Admitted::Opened(operation, effects)) => {
                (Driver { run, operation, asked, caller: Some(caller) }, effects.work)
            }
            other => return drop(caller.send(other)),
        };
        driver.drive(work).await;
        if let Driver { caller: Some(caller), operation, .. } = driver {
            let operation = self.await_operation(operation, Duration::from_secs(10), false).await;
            drop(caller.send(Ok(Admitted::Opened(operation, Effects::default()))));
        }
    }

    /// Applies an event, and does all the work that follows from it. Returns the operation once it comes to rest.
    pub(crate) async fn apply_and_drive(
        self: &Arc<Self>,
        id: &str,
        event: Event,
        relay: Relay,
    ) -> Result<(Operation, Option<Rejected>)> {
        let (gateway, id) = (self.clone(), id.to_owned());
        let driving = self.tasks.spawn(async move {
            let asked = Instant::now();
            let (operation, applied) = gateway.store.write(move |tx| ledger::apply(tx, &id, event, false)).await?;
            match applied {
                Ok(effects) => Ok((gateway.take_up(operation, effects, asked, relay).await, None)),
                Err(rejected) => Ok((operation, Some(rejected))),
            }
        });
        driving.await.map_err(|error| crate::Error::Invalid(error.to_string()))?
    }

    pub(super) async fn take_up(
        self: &Arc<Self>,
        operation: Operation,
        effects: Effects,
        asked: Instant,
        relay: Relay,
    ) -> Operation {
        if effects.work.is_none() {
            return operation;
        }
        // A running server holds the sessions and tokens that the steps may need, so a command leaves the work to it.
        if self.has_server() && effects.work == Some(Work::Start) {
            let id = operation.id.clone();
            drop(
                self.store
                    .write(move |tx| tx.now().and_then(|until| ledger::apply(tx, &id, Event::Defer { until }, false)))
                    .await,
            );
            return self.await_operation(operation, Duration::from_secs(40), false).await;
        }
        match self.resume(&operation).await {
            Ok(mut run) => {
                run.relay = relay;
                let mut driver = Driver { run, operation, asked, caller: None };
                driver.drive(effects.work).await;
                driver.operation
            }
            Err(error) => {
                tracing::error!(operation = operation.id, "The operation can't be taken up: {error}");
                let (id, why) = (operation.id.clone(), "Its tool can no longer be loaded.".to_owned());
                let event = if operation.state.is_waiting() { Event::Expire { why } } else { Event::Abandon { why } };
                let is_lasting = !matches!(error, crate::Error::Store(_));
                let applied = self
                    .store
                    .write(move |tx| is_lasting.then(|| ledger::apply(tx, &id, event, false)).transpose())
                    .await;
                applied.ok().flatten().map_or(operation, |(operation, _)| operation)
            }
        }
    }
}

impl Driver {
    async fn drive(&mut self, mut work: Option<Work>) {
        while let Some(next) = work {
            let event = match next {
                Work::Start => {
                    work = Box::pin(self.start()).await;
                    continue;
                }
                Work::Advance => Box::pin(self.advance()).await,
                Work::Unwind { step } => match self.run.prepare(&self.operation, step, true) {
                    Ok(action) => Event::Send {
                        after: self.operation.moves,
                        prepared: Box::new(Prepared { action, reads: Vec::new() }),
                    },
                    Err(failure) => Event::Abort { after: self.operation.moves, failure },
                },
                Work::Send { number } => self.send(number).await,
                Work::Lookup => Box::pin(self.look_up()).await,
            };
            work = self.apply(event).await;
        }
    }

    pub(super) async fn apply(&mut self, event: Event) -> Option<Work> {
        // Evidence exists only here, so it is worth waiting for the store. Other work is redone when its lease lapses.
        let (gateway, began, is_evidence) =
            (self.run.gateway.clone(), Instant::now(), matches!(event, Event::Reply { .. }));
        loop {
            let is_live = self.caller.as_ref().is_some_and(|caller| !caller.is_closed());
            self.asked = Instant::now();
            match gateway.store.apply(&self.operation, event.clone(), is_live).await {
                Ok((operation, applied)) => {
                    self.operation = operation;
                    return applied.ok()?.work;
                }
                Err(error) => {
                    self.caller
                        .take()
                        .into_iter()
                        .for_each(|caller| drop(caller.send(Err(store::Error::Uncertain(error.to_string())))));
                    if !is_evidence || began.elapsed() > STORE_PATIENCE || gateway.stopping.is_cancelled() {
                        tracing::warn!(operation = self.operation.id, "The operation is left to recovery: {error}");
                        return None;
                    }
                    sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }

    async fn advance(&mut self) -> Event {
        let (operation, after) = (&self.operation, self.operation.moves);
        let has_writes_left = self.run.tool.steps.iter().skip(operation.cursor()).any(|step| step.writes)
            || operation.proposed.undoes.is_some();
        match self.run.next_write(operation).await {
            Ok(Next::Write(prepared)) => Event::Send { after, prepared },
            Ok(Next::End) => Event::Finish { after, outcome: self.run.outcome(operation).await },
            // Only a read after the last write failed, so the change stands.
            Err(refusal) if !has_writes_left && operation.done_actions().next().is_some() => {
                Event::Finish { after, outcome: Outcome::Withheld(refusal) }
            }
            Err(failure) => Event::Abort { after, failure },
        }
    }

    async fn send(&mut self, number: u32) -> Event {
        let (tool, gateway) = (self.run.tool.clone(), self.run.gateway.clone());
        let step = self
            .operation
            .send(number)
            .and_then(|(action, _)| Run::step_at(&tool, &self.operation, action.step, action.unwinds));
        let Some(permit) =
            step.and_then(|step| Permit::recorded(&self.run, &step.call, &self.operation, number, self.asked))
        else {
            return self
                .judge(number, Unscreened::NotSent(Refusal::misconfigured("the step is not in its tool")))
                .await;
        };
        let (deadline, mut sending) =
            (permit.deadline(), Box::pin(gateway.clone().execute(self.run.edition.clone(), permit)));
        if let Ok(sent) = timeout_at(deadline, &mut sending).await {
            return self.judge(number, sent).await;
        }
        listen_late(gateway, self.operation.clone(), number, sending);
        self.judge(number, Unscreened::Lost("no reply came by its deadline".to_owned())).await
    }

    async fn judge(&mut self, number: u32, sent: Unscreened) -> Event {
        let (tool, action) = (self.run.tool.clone(), self.operation.send(number).map(|(action, _)| action));
        let step = action.and_then(|action| Run::step_at(&tool, &self.operation, action.step, action.unwinds));
        let (verdict, evidence) = match (sent, action.zip(step)) {
            (Unscreened::NotSent(refusal), _) => (
                Verdict::NotSent,
                Evidence {
                    note: format!("it was not sent ({})", refusal.reason),
                    failure: Some(refusal),
                    ..Evidence::default()
                },
            ),
            (Unscreened::Lost(why), _) => {
                (Verdict::Lost, Evidence { note: format!("it was lost ({why})"), ..Evidence::default() })
            }
            (Unscreened::Answered(..), None) => (Verdict::Lost, Evidence::default()),
            (Unscreened::Answered(reply, secrets), Some((action, step))) => {
                self.run.secrets.extend(secrets);
                let judges = step.refused.is_some() || step.accepted.is_some();
                let scope = if judges {
                    self.run.scope_of(&self.operation, action.step, action.unwinds, &action.key)
                } else {
                    Default::default()
                };
                let verdict = step.judge(&reply, &scope, tool.effect);
                let note = format!("{}, which means {}", describe(&reply), meaning(verdict));
                let failure =
                    matches!(verdict, Verdict::Refused | Verdict::InDoubt).then(|| self.run.refusal_for(step, &reply));
                let outcome = if verdict == Verdict::Done {
                    Self::conclude(&mut self.run, &self.operation, action, step, &reply).await
                } else {
                    None
                };
                // A result that passed through is the reply, so it is stored once unless an undo will read it.
                let is_result =
                    tool.passes_through && step.undo.is_none() && matches!(outcome, Some(Outcome::Result(_)));
                (verdict, Evidence { reply: (!is_result).then_some(reply), note, failure, outcome })
            }
        };
        Event::Reply { send: number, verdict, evidence }
    }

    /// Takes a done write's value into scope, and makes the result if it was the last step.
    async fn conclude(
        run: &mut Run,
        operation: &Operation,
        action: &Action,
        step: &Step,
        reply: &Reply,
    ) -> Option<Outcome> {
        if action.unwinds {
            return None;
        }
        if operation.proposed.undoes.is_none() {
            run.take(step, Some(reply.clone()));
        }
        match Run::step_at(&run.tool, operation, action.step + 1, false) {
            None => Some(run.outcome(operation).await),
            Some(_) => None,
        }
    }

    async fn look_up(&mut self) -> Event {
        let (tool, operation) = (self.run.tool.clone(), &self.operation);
        let nothing = |last_send, note: String| Event::Found {
            last_send,
            finding: Finding::Nothing,
            evidence: Evidence { note, ..Evidence::default() },
        };
        let action = operation.open_action();
        let step = action.and_then(|action| Run::step_at(&tool, operation, action.step, action.unwinds));
        let Some(((action, step), lookup)) = action.zip(step).zip(step.and_then(|step| step.lookup.as_ref())) else {
            return nothing(0, String::new());
        };
        let scope = self.run.scope_of(operation, action.step, action.unwinds, &action.key);
        let scope = scope.with(
            "sent",
            action.reply.as_ref().filter(|reply| reply.is_success()).map(Reply::value).unwrap_or_default(),
        );
        let reply = match self.run.fetch(&lookup.call, &scope).await {
            Ok(reply) => reply,
            Err(refusal) => return nothing(action.last_send(), format!("it could not be made ({})", refusal.reason)),
        };
        let finding = lookup.judge(&reply, &scope);
        let proves = match finding {
            Finding::Done => "that it happened",
            Finding::Failed => "that it failed",
            Finding::NotApplied => "that it was not applied",
            Finding::Nothing => "nothing",
        };
        let note = format!("{} answered {}, which proves {proves}", lookup.call.target.label(), describe(&reply));
        let failure = Some(Refusal::new(
            Code::UpstreamError,
            "The upstream reports that it did not go through.",
            format!("a lookup proved {proves}"),
        ));
        let outcome = if finding == Finding::Done {
            Self::conclude(&mut self.run, operation, action, step, &reply).await
        } else {
            None
        };
        Event::Found {
            last_send: action.last_send(),
            finding,
            evidence: Evidence { reply: Some(reply), note, failure, outcome },
        }
    }
}

/// Goes on waiting for a send that has passed its deadline, because its reply would settle the operation.
fn listen_late(
    gateway: Arc<Gateway>,
    operation: Operation,
    number: u32,
    sending: impl Future<Output = Unscreened> + Send + 'static,
) {
    tokio::spawn(async move {
        let sent = timeout(LATE_REPLIES, sending).await.ok()?;
        let mut driver =
            Driver { run: gateway.resume(&operation).await.ok()?, operation, asked: Instant::now(), caller: None };
        let event = driver.judge(number, sent).await;
        let work = driver.apply(event).await;
        gateway.tasks.track_future(driver.drive(work)).await;
        Some(())
    });
}

fn describe(reply: &Reply) -> String {
    match (reply, reply.error_code()) {
        (Reply::Unreadable { why, .. }, _) => format!("a reply that can't be taken ({why})"),
        (_, Some(code)) => format!("the error {code}"),
        (Reply::Rpc(_), None) => if reply.is_tool_error() { "an error result" } else { "the tool's result" }.to_owned(),
        _ => format!("HTTP {}", reply.status()),
    }
}

fn meaning(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Done => "that it is done",
        Verdict::Accepted => "that it was accepted",
        Verdict::Refused | Verdict::NotSent => "that this send was refused",
        Verdict::InDoubt => "that it failed, though perhaps not wholly",
        Verdict::Parked => "that the upstream has a question",
        Verdict::Lost => "nothing certain",
    }
}
