//! The stage that holds a result until it has passed every check, and sets the caller's marks before it is released.

use std::sync::Arc;

use protocol::{
    json::{At, Document, Value},
    wire::Reply,
};
use rules::{
    Caller, Code, Refusal, Topic,
    catalog::Label,
    gates::Mark,
    screening::{self, Checked, Stray},
};
use store::{
    audit::{Event, Kind},
    id,
    marks::{self, Holder},
};

use super::{Record, Run, Stop, store_down};
use crate::Gateway;

/// How much of a withheld result is kept for an administrator.
const KEPT_SIZE: usize = 1 << 20;

/// A result that may go to the model once its marks are stored.
pub(crate) struct Screened {
    pub(super) checked: Checked,
}

impl Screened {
    /// A result that holds nothing from an upstream.
    pub(super) fn own(value: &Value) -> Self {
        Self { checked: Checked::own(value) }
    }

    /// An operation's result, which its driver screened before storing it.
    pub(super) fn stored(checked: Checked) -> Self {
        Self { checked }
    }
}

impl Gateway {
    pub(super) async fn screen(
        self: &Arc<Self>,
        run: &mut Run,
        read: Result<(), Stop>,
        record: &mut Record<'_>,
    ) -> Result<Screened, Stop> {
        record.releases = (run.tool.taints(), run.tool.label == Label::Confidential);
        read?;
        let checked = run.finish().await;
        if let Some(candidate) = self.serving.load().shadow() {
            record.shadow_screening = crate::audit::shadow_screening(candidate, run, &checked);
        }
        Ok(Screened { checked: checked? })
    }

    /// Stores marks, unless they were stored a moment ago.
    pub(crate) async fn mark(
        &self,
        caller: &Caller,
        conversation: &str,
        (taints, is_confidential): (bool, bool),
        mark: Mark,
    ) -> Result<(), Refusal> {
        let holder = Holder::new(caller, conversation);
        let (kinds, asked, since) = (
            [(marks::TAINTED, taints), (marks::CONFIDENTIAL, is_confidential)],
            holder.clone(),
            mark.at - marks::FRESH,
        );
        let stale = move |tx: &mut store::Tx<'_>| {
            let wanted = kinds.into_iter().filter(|(_, is_wanted)| *is_wanted);
            wanted
                .filter_map(|(kind, _)| {
                    marks::is_set(tx, &asked, kind, since).map(|is_set| (!is_set).then_some(kind)).transpose()
                })
                .collect::<store::Result<Vec<_>>>()
        };
        let stale = self.store.peek(stale).await.map_err(store_down)?;
        if stale.is_empty() {
            return Ok(());
        }
        self.store
            .write(move |tx| stale.iter().try_for_each(|kind| marks::set(tx, &holder, kind, &mark)))
            .await
            .map_err(store_down)
    }
}

impl Run {
    /// Progress and log text leaves while the call is still running, so its marks can't wait for the result.
    pub(crate) async fn mark_before_notes(&self) -> Result<(), Refusal> {
        let releases = (self.tool.taints(), self.tool.label == Label::Confidential);
        if self.relay.notes.is_none() || releases == (false, false) {
            return Ok(());
        }
        Box::pin(self.gateway.mark(
            &self.caller,
            &self.conversation,
            releases,
            Mark { request: self.request.clone(), tool: self.tool.name.clone(), at: id::now() },
        ))
        .await
    }

    /// Makes the tool's result from its steps, and screens it.
    pub(crate) async fn finish(&mut self) -> Result<Checked, Refusal> {
        // A result may quote a fetch, a lookup, or a step that another node ran, so each credential in use is looked for.
        let links = self.tool.upstreams.iter().filter_map(|name| self.edition.links.get(name));
        for link in links.filter(|link| link.has_secrets_outside_config()) {
            let held = Box::pin(link.authorization(&self.gateway, Some(&self.caller))).await;
            self.secrets.extend(held.iter().flat_map(|held| held.secrets.clone()));
        }
        let checked = match self.check(&self.tool) {
            Ok(checked) => checked,
            Err(Stray::Foreign(what))
                if self.tool.returns.as_ref().is_some_and(|returns| returns.missing.is_some()) =>
            {
                return Err(self.mismatch("record", what));
            }
            Err(Stray::Foreign(what)) => {
                return Err(self.withhold(format!("a record in it has another {what}"), self.last.as_ref()));
            }
            Err(Stray::Other(why)) => return Err(self.withhold(why, self.last.as_ref())),
        };
        if !self.tool.mints.is_empty() {
            Box::pin(self.mint()).await?;
        }
        Ok(checked)
    }

    fn judged(&self) -> rules::expr::Scope {
        self.last.as_ref().map_or_else(|| self.scope.clone(), |reply| self.scope.judging(reply))
    }

    /// The checks alone, as `tool` has them: this run's own tool, or a candidate's in shadow.
    pub(crate) fn check(&self, tool: &rules::catalog::Tool) -> Result<Checked, Stray> {
        if let Some(Reply::Unreadable { why, .. }) = &self.last {
            return Err(Stray::Other(format!("the reply can't be taken: {why}")));
        }
        tool.returns.iter().try_for_each(|returns| returns.check(&self.caller, tool.label, &self.judged()))?;
        let passed = self.last.as_ref().and_then(Reply::result).filter(|_| tool.passes_through);
        let of_value = |value: &_| Document::own(screening::result_of(value)).ok();
        let made = match (&tool.result, &self.last) {
            _ if passed.is_some() => None,
            (None, Some(Reply::Json { body, .. })) => screening::result_of_json(body),
            (None, last) => of_value(
                &Some(last.as_ref().map(Reply::value).unwrap_or_default())
                    .filter(|value| !value.is_null())
                    .unwrap_or_else(|| "Done.".into()),
            ),
            (Some(template), _) => {
                let mut value =
                    template.fill(&self.scope).map_err(|error| Stray::Other(error.to_string()))?.unwrap_or_default();
                // Backends say null for what they don't have, which for an optional member is the same as absent.
                let is_optional = |name: &str| {
                    tool.output
                        .as_ref()
                        .is_some_and(|output| output.source().texts("required").all(|required| required != name))
                };
                value
                    .as_object_mut()
                    .into_iter()
                    .for_each(|members| members.retain(|name, member| !member.is_null() || !is_optional(name)));
                of_value(&value)
            }
        };
        let result = passed
            .or(made.as_ref().map(Document::root))
            .ok_or_else(|| Stray::Other("the result is too deep or too long".to_owned()))?;
        screening::screen(tool, result, &self.edition.snapshot.secrets, &self.secrets).map_err(Stray::Other)
    }

    /// Records whose the result's handles are, before the caller can learn them.
    async fn mint(&self) -> Result<(), Refusal> {
        let (scope, mut handles) = (self.judged(), Vec::new());
        for (kind, ids) in &self.tool.mints {
            let ids = ids.value(&scope).map_err(|error| self.withhold(error.to_string(), self.last.as_ref()))?;
            handles.extend(
                ids.as_array()
                    .map_or(std::slice::from_ref(&ids), Vec::as_slice)
                    .iter()
                    .map(|id| (kind.clone(), id.plain())),
            );
        }
        let owner = self.caller.clone();
        let mint = move |tx: &mut store::Tx<'_>| {
            handles.iter().try_fold(true, |all, (kind, id)| Ok(marks::mint(tx, &owner, kind, id)? && all))
        };
        match self.gateway.store.write(mint).await.map_err(store_down)? {
            true => Ok(()),
            false => {
                Err(self.withhold("it mints a handle that is already someone else's".to_owned(), self.last.as_ref()))
            }
        }
    }

    /// Keeps a result encrypted for an administrator, raises an alert, and gives what the model is told.
    pub(crate) fn withhold(&self, reason: String, reply: Option<&Reply>) -> Refusal {
        let (gateway, tool) = (&self.gateway, &self.tool.name);
        let kept = reply
            .map(|reply| reply.result().map_or_else(|| reply.value().plain(), |result| result.raw().to_owned()))
            .unwrap_or_default();
        let event = Event::new(Kind::Withheld, id::now())
            .by(&self.caller)
            .with(|body| body.text("tool", tool).text("origin", &self.request).text("reason", &reason));
        let payload = protocol::json::json!({ "result": protocol::text::clip(&kept, KEPT_SIZE) }).to_string();
        event.sealing(&gateway.store.keys(), &payload).into_iter().for_each(|event| gateway.journal.record_now(event));
        let text = format!("A result of {tool} was withheld: {reason}. See `vouchsafe audit trace {}`.", self.request);
        gateway.alert(Topic::Withheld, &format!("{tool} {}", id::now().0 / 60_000), Some(&self.caller.tenant), text);
        let limit = reason.rsplit_once(": ").map(|(_, why)| why).filter(|why| why.contains("(limits."));
        limit.map_or_else(
            || Refusal::withheld(&reason),
            |why| Refusal::new(Code::ResultWithheld, format!("The result was withheld: {why}. Ask for less."), &reason),
        )
    }
}
