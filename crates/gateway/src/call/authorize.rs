//! The stage that checks each resource's owner, and then policy.

use std::{borrow::Cow, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use protocol::json::{At, Exact, Value, json};
use rules::{
    Caller, Code, Refusal, Topic,
    catalog::{Held, Resource, Tool},
    gates::{self, Gate, Marks, Need},
    policy::{Facts, Question},
};
use store::marks::{self, Holder};

use super::{Record, Run, Stop, resolve::Validated, store_down};
use crate::Gateway;

/// How many records of a list are fetched at once.
const FETCHES: usize = 8;

/// A call whose resources are the caller's and that policy allows, with the gates that it must still pass.
pub(crate) struct Authorized {
    pub(super) run: Run,
    pub(super) gates: Vec<Gate>,
}

pub(crate) type Decision = Result<Vec<Gate>, Refusal>;

/// What policy and the tool's own settings say. It is pure, so a replay or a shadow decides as the call did.
pub(crate) fn decide(
    tool: &Tool,
    environment: &str,
    caller: &Caller,
    arguments: &Value,
    held: &[Held],
    marks: &Marks,
) -> Decision {
    let facts_of = |held: &Held| {
        let declared = &tool.resources.iter().find(|used| used.resource.kind == held.kind)?.resource.facts;
        let facts = |record: &Value| {
            Exact(Value::Object(declared.iter().map(|(name, _)| (name.clone(), record.at(name).clone())).collect()))
        };
        Some((held.kind.clone(), held.records().iter().map(facts).collect()))
    };
    let facts = Facts(held.iter().filter_map(facts_of).collect());
    let of_policy = tool
        .policy
        .decide(tool, &Question { caller, arguments, environment, tainted: marks.tainted.is_some(), facts: &facts })?;
    Ok([gates::of_tool(tool, marks, arguments), of_policy].concat())
}

/// A decision in a word or two: `run`, the gates, or the refusal's code.
pub(crate) fn summarise(decision: &Decision) -> Cow<'static, str> {
    let need = |gate: &Gate| match &gate.need {
        Need::Confirm => "confirm".to_owned(),
        Need::Approve { role, quorum } => format!("approve:{role}:{quorum}"),
    };
    match decision {
        Ok(gates) if gates.is_empty() => "run".into(),
        Ok(gates) => Vec::from_iter(gates.iter().map(need).collect::<std::collections::BTreeSet<_>>()).join(" ").into(),
        Err(refusal) => refusal.code.as_str().into(),
    }
}

impl Gateway {
    pub(super) async fn authorize(
        self: &Arc<Self>,
        validated: Validated,
        record: &mut Record<'_>,
    ) -> Result<Authorized, Stop> {
        let Validated { proposal, arguments } = validated;
        let mut run = Run::new(self, proposal, arguments, &record.request, &record.conversation);
        run.relay.traceparent = self.spans.context(record.trace.as_deref(), &record.request);
        let checked = if run.tool.resources.is_empty() { Ok(()) } else { Box::pin(run.check_proposed_ids()).await };
        let marks = match &checked {
            Ok(()) if run.tool.needs_marks() => run.marks().await?,
            _ => Marks::default(),
        };
        record.ownership = checked.as_ref().err().map(|refusal| refusal.code);
        let decision = checked.and_then(|()| run.decide(&marks));
        record.decided(&run.held, marks, summarise(&decision));
        match decision {
            Ok(gates) => Ok(Authorized { run, gates }),
            Err(refusal) if run.tool.writes() => Err(Box::pin(self.unless_answered(&run, refusal, record)).await),
            Err(refusal) => Err(refusal.into()),
        }
    }
}

impl Run {
    pub(crate) fn decide(&self, marks: &Marks) -> Decision {
        decide(
            &self.tool,
            &self.edition.snapshot.config.file.environment,
            &self.caller,
            &self.arguments,
            &self.held,
            marks,
        )
    }

    pub(crate) async fn marks(&self) -> Result<Marks, Refusal> {
        let (holder, tool) = (Holder::new(&self.caller, &self.conversation), self.tool.id.clone());
        self.gateway.store.peek(move |tx| marks::read(tx, &holder, &tool)).await.map_err(store_down)
    }

    /// A fetch leaves before anyone can be asked, so one that could carry confidential data out is refused.
    async fn check_proposed_ids(&mut self) -> Result<(), Refusal> {
        let mut fetches = self.tool.resources.iter().filter_map(|used| used.resource.fetch.as_ref());
        if fetches.any(|fetch| fetch.call.target.third_party) && !self.tool.runs_when_tainted {
            let marks = self.marks().await?;
            if marks.tainted.is_some() && marks.confidential.is_some() {
                let text = "After reading untrusted text and confidential data, the agent may not look ids up at a third party. \
                            The user can start afresh, and clear their marks in the console.";
                return Err(Refusal::plain(Code::Denied, text));
            }
        }
        self.check_ownership().await
    }

    /// Fetches each resource that the arguments name, and keeps it in scope if it is the caller's.
    pub(crate) async fn check_ownership(&mut self) -> Result<(), Refusal> {
        for used in &self.tool.clone().resources {
            let Some((ids, is_list)) = used.named(&self.scope)? else { continue };
            let fetches: Vec<_> = ids.iter().map(|id| self.own_record(&used.resource, id)).collect();
            let mut records: Vec<_> = stream::iter(fetches).buffered(FETCHES).try_collect().await?;
            let value = if is_list { Value::Array(records) } else { records.pop().unwrap_or_default() };
            self.hold(Held {
                kind: used.resource.kind.clone(),
                ids: ids.iter().map(At::plain).collect(),
                value: Arc::new(Exact(value)),
                is_list,
            });
        }
        Ok(())
    }

    async fn own_record(&self, resource: &Resource, id: &Value) -> Result<Value, Refusal> {
        let (kind, mut scope) = (&resource.kind, self.scope.with("id", id.clone()));
        let missing = || Refusal::not_found(kind, format!("the {kind} is missing"));
        let mismatch = match (&resource.owner, &resource.fetch) {
            (None, _) => {
                let (tenant, kind, id) = (self.caller.tenant.clone(), kind.clone(), id.plain());
                let owner = self
                    .gateway
                    .store
                    .peek(move |tx| marks::handle_owner(tx, &tenant, &kind, &id))
                    .await
                    .map_err(store_down)?;
                (owner.ok_or_else(missing)? != self.caller.user && !self.caller.has_any_role(&resource.roles))
                    .then_some("owner")
            }
            (Some(_), None) => resource.mismatch(&self.caller, &scope),
            (Some(_), Some(fetch)) => {
                let reply = self
                    .fetch(&fetch.call, &scope)
                    .await
                    .map_err(|refusal| if refusal.code == Code::InvalidArguments { missing() } else { refusal })?;
                scope = scope.judging(&reply);
                if fetch.missing.as_ref().map_or(reply.status() == 404, |missing| missing.holds(&scope)) {
                    return Err(missing());
                }
                // A backend that checks call tokens itself says 403 for another's record, and that must not show.
                match reply.status() {
                    403 => Some("owner"),
                    _ if reply.is_success() && !matches!(reply, protocol::wire::Reply::Unreadable { .. }) => {
                        resource.mismatch(&self.caller, &scope)
                    }
                    status => {
                        return Err(Refusal::unavailable(format!(
                            "the {kind} could not be fetched: {} failed (HTTP {status})",
                            fetch.call.target.label()
                        )));
                    }
                }
            }
        };
        match mismatch {
            None => Ok(scope
                .get("result")
                .filter(|_| resource.fetch.is_some())
                .cloned()
                .unwrap_or_else(|| json!({ "id": id }))),
            Some(what) => Err(self.mismatch(kind, what)),
        }
    }

    /// Counts a reach for someone else's record, and gives the answer that a missing one gets.
    pub(super) fn mismatch(&self, kind: &str, what: &str) -> Refusal {
        let (caller, now) = (&self.caller, store::id::now());
        let count = self.gateway.users.of(caller).note_mismatch(&self.conversation, now);
        if count == 5u32.pow(count.ilog(5)) {
            let text = format!(
                "{} asked {} for someone else's {kind} (try {count} in this conversation, {}).",
                caller.user, self.tool.name, self.request
            );
            self.gateway.alert(Topic::Ownership, &self.request, Some(&caller.tenant), text);
        }
        Refusal::not_found(kind, format!("the {kind} has another {what}"))
    }
}
