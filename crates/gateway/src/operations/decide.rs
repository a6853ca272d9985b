//! What people do to operations: say yes or no, resolve, and undo.

use std::sync::Arc;

use protocol::Digest;
use rules::{
    gates::{self, Mark, Need, Yes},
    operation::{Event, Operation, Proposed, Rejected, State},
};
use store::{
    id,
    ledger::{self, Admission, Admitted, Filter},
    marks::{self, Holder},
};
use tokio::time::Instant;

use crate::{
    Error, Gateway, Person, Result,
    call::{Relay, freeze},
};

rules::words! {
    /// What an operator found.
    Resolution { Succeeded = "succeeded", Failed = "failed" }
}

impl Gateway {
    async fn act(self: &Arc<Self>, id: &str, event: Event) -> Result<Operation> {
        match self.apply_and_drive(id, event, Relay::default()).await? {
            (operation, None) => Ok(operation),
            (_, Some(rejected @ Rejected::NotAsked)) => {
                Err(Error::Forbidden(format!("That was not taken: {rejected}.")))
            }
            (_, Some(rejected)) => Err(Error::Conflict(format!("That was not taken: {rejected}."))),
        }
    }

    /// The caller's confirmation, or an approver's yes. After the last one the operation runs.
    pub async fn approve(
        self: &Arc<Self>,
        person: &Person,
        id: &str,
        digest: Digest,
        allow_for_an_hour: bool,
    ) -> Result<Operation> {
        let operation = self.operation_for(person, id).await?;
        let (me, proposed) = (&person.caller, &operation.proposed);
        if !person.is_operator && !operation.concerns(me) {
            return Err(Error::Forbidden(
                "This operation waits for other people; an administrator can't answer for them.".to_owned(),
            ));
        }
        // An operator's one yes counts once: for the user if they are still to confirm, and otherwise as an approver's.
        let confirms = me.is(&proposed.caller) || (person.is_operator && operation.needs_confirming());
        let asked = operation
            .gates
            .iter()
            .filter_map(|gate| if let Need::Approve { role, .. } = &gate.need { Some(role.clone()) } else { None });
        let roles = asked.filter(|role| !confirms && (person.is_operator || me.has_role(role))).collect();
        // The allowance is stored first, so that the call that follows this one is sure to find it.
        let is_sure = operation.needs_confirming() && digest == proposed.digest && id::now() < operation.expires;
        if allow_for_an_hour && confirms && is_sure && gates::only_taint(proposed.effect, &operation.gates) {
            let (holder, kind) =
                (Holder::new(&proposed.caller, &proposed.conversation), format!("allow:{}", proposed.tool_id));
            let mark = Mark { request: proposed.request.clone(), tool: proposed.tool.clone(), at: id::now() };
            let event = store::audit::Event::note(
                store::audit::Kind::Taint,
                mark.at,
                &person.name(),
                &format!("allowed {} for an hour", proposed.tool),
            )
            .by(&proposed.caller);
            self.store.write(move |tx| marks::set(tx, &holder, &kind, &mark).map(|()| tx.record(event))).await?;
        }
        if operation.state == State::Pending && operation.yeses.iter().any(|yes| yes.by == me.user) {
            let advice =
                "Others answer in the console, which `vouchsafe console --user NAME --role ROLE` opens for them";
            return Err(Error::Forbidden(format!("{} has already said yes, and counts once. {advice}.", me.user)));
        }
        self.act(id, Event::Yes { yes: Yes { by: me.user.clone(), confirms, roles, at: id::now() }, digest }).await
    }

    /// The caller may always withdraw, and anyone who is asked, or an administrator, may refuse.
    pub async fn decline(self: &Arc<Self>, person: &Person, id: &str) -> Result<Operation> {
        if !self.operation_for(person, id).await?.concerns(&person.caller) {
            person.require_admin()?;
        }
        self.act(id, Event::No { by: person.caller.user.clone() }).await
    }

    /// Settles the step at which an operation is stuck. It then goes on, or unwinds.
    pub async fn settle(
        self: &Arc<Self>,
        person: &Person,
        id: &str,
        outcome: Resolution,
        note: &str,
    ) -> Result<Operation> {
        self.operation_for(person, id).await?;
        person.require_admin()?;
        if note.trim().is_empty() || note.len() > 2000 {
            return Err(Error::Invalid("A note of up to 2,000 bytes must say how the outcome was checked.".to_owned()));
        }
        self.act(
            id,
            Event::Resolve { succeeded: outcome == Resolution::Succeeded, by: person.name(), note: note.to_owned() },
        )
        .await
    }

    /// Opens the operation that takes a succeeded one back, and runs it unless policy wants approvers.
    pub async fn undo(self: &Arc<Self>, person: &Person, id: &str) -> Result<Operation> {
        let original = self.operation_for(person, id).await?;
        if !person.caller.is(&original.proposed.caller) {
            person.require_admin()?;
        }
        let checked = original.clone();
        let refusal = match () {
            () if original.state != State::Succeeded => Some(format!("it is {}", original.state)),
            () if !original.proposed.undoable || original.settle_whole => Some("its tool declares no undo".to_owned()),
            () => self
                .store
                .read(move |tx| ledger::is_overtaken(tx, &checked))
                .await?
                .then(|| "there has been a later write to the same record".to_owned()),
        };
        refusal.map_or(Ok(()), |why| Err(Error::Conflict(format!("Operation {id} can't be undone: {why}."))))?;
        let (run, now) = (self.resume(&original).await?, id::now());
        let proposed = Proposed {
            summary: format!("Undo, at the request of {}: {}", person.name(), original.proposed.summary),
            undoable: false,
            digest: freeze(&run, Some(id)),
            intent: format!("undo {id}"),
            repeat: None,
            undoes: Some(id.to_owned()),
            frees: original.demands.iter().map(|demand| demand.bucket.clone()).collect(),
            ..original.proposed.clone()
        };
        let operation = Operation {
            reads: original.reads.clone(),
            taking_back: original.done_actions().rev().map(|action| (action.step, action.reply.clone())).collect(),
            yeses: vec![Yes { by: person.caller.user.clone(), confirms: true, roles: Vec::new(), at: now }],
            ..Operation::new(id::new("op_", now), proposed, original.resources.clone(), original.patience, now)
        };
        let admission = Admission { operation, gates: Vec::new(), on_purpose: false, first: None };
        let gateway = self.clone();
        let opening = self.tasks.spawn(async move {
            match gateway.store.admit(admission).await? {
                Admitted::Opened(operation, effects) => {
                    Ok(gateway.take_up(operation, effects, Instant::now(), Relay::default()).await)
                }
                Admitted::Joined(operation) | Admitted::Duplicate(operation) => Ok(operation),
                Admitted::Blocked(sibling) => {
                    Err(Error::Conflict(format!("It can't be undone while the outcome of {sibling} is unknown.")))
                }
                Admitted::Refused(refusal) => {
                    Err(Error::Conflict(format!("It can't be undone now: {}.", refusal.reason)))
                }
            }
        });
        opening.await.map_err(|error| Error::Invalid(error.to_string()))?
    }

    /// Expires the operations that wait on something that is revoked. Restoring it doesn't bring them back.
    pub(crate) async fn expire_revoked(&self) -> Result<usize> {
        let (serving, mut expired) = (self.serving.load_full(), 0);
        let mut filter = Filter { only_open: true, limit: 500, ..Filter::default() };
        loop {
            let asked = filter.clone();
            let page = self.store.read(move |tx| ledger::list(tx, &asked)).await?;
            for Operation { id, proposed, .. } in page.iter().filter(|operation| operation.state.is_waiting()) {
                if let Some(why) = serving.revoked.tool(
                    [&proposed.tool, &proposed.tool_id],
                    proposed.version,
                    &proposed.upstreams,
                    Some(&proposed.caller),
                ) {
                    let (id, event) = (id.clone(), Event::Expire { why: format!("It may no longer run: {why}.") });
                    expired +=
                        usize::from(self.store.write(move |tx| ledger::apply(tx, &id, event, false)).await?.1.is_ok());
                }
            }
            let Some(last) = page.last() else { return Ok(expired) };
            filter.before = Some(last.id.clone());
        }
    }
}
