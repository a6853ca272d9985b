//! From an operation's record to its next write: its tool as it was frozen, and its steps from the cursor on.

use std::sync::Arc;

use protocol::json::json;
use rules::{
    Code, Refusal,
    catalog::Step,
    expr::Scope,
    operation::{Action, Operation, Outcome, Prepared, Status},
    screening::Checked,
};

use crate::{Gateway, Result, call::Run};

pub(crate) enum Next {
    Write(Box<Prepared>),
    /// Every step has been run.
    End,
}

impl Next {
    pub(crate) fn into_write(self) -> Option<Prepared> {
        if let Self::Write(prepared) = self { Some(*prepared) } else { None }
    }
}

impl Gateway {
    /// A run of the operation's frozen tool, with all that its steps have learned so far in scope.
    pub(crate) async fn resume(self: &Arc<Self>, operation: &Operation) -> Result<Run> {
        let proposed = &operation.proposed;
        let edition = self.serving.load().edition(&proposed.caller).clone();
        let tool = match edition.snapshot.tool_by_id(&proposed.tool_id).filter(|tool| tool.version == proposed.version)
        {
            Some(tool) => tool.clone(),
            None => self
                .frozen(proposed.snapshot)
                .await?
                .tool_by_id(&proposed.tool_id)
                .cloned()
                .ok_or_else(|| crate::Error::NotFound("Its tool is not in its snapshot.".to_owned()))?,
        };
        let mut run = Run::of(
            self,
            edition,
            tool.clone(),
            Arc::new(proposed.caller.clone()),
            Arc::new(proposed.arguments.0.clone()),
            &proposed.request,
            &proposed.conversation,
        );
        operation.resources.iter().for_each(|held| run.hold(held.clone()));
        run.scope.set("operation", json!({ "id": proposed.undoes.as_ref().unwrap_or(&operation.id) }));
        let reads = operation.reads.iter().map(|(step, reply)| (*step, Some(reply.clone())));
        let writes = operation
            .actions
            .iter()
            .filter(|action| action.status == Status::Done && !action.unwinds && proposed.undoes.is_none());
        let mut known: Vec<_> = reads
            .chain(writes.map(|action| (action.step, action.reply.clone())))
            .chain(operation.taking_back.iter().cloned())
            .collect();
        known.sort_by_key(|(step, _)| *step);
        for (index, reply) in known {
            tool.steps.get(index).into_iter().for_each(|step| run.take(step, reply.clone()));
        }
        Ok(run)
    }
}

impl Run {
    /// The step that has this place in an operation: an undo's are the undos of the original's, latest first.
    pub(super) fn step_at<'t>(
        tool: &'t rules::catalog::Tool,
        operation: &Operation,
        place: usize,
        unwinds: bool,
    ) -> Option<&'t Step> {
        match operation.proposed.undoes {
            Some(_) => tool.steps.get(operation.taking_back.get(place)?.0)?.undo.as_deref(),
            None if unwinds => tool.steps.get(place)?.undo.as_deref(),
            None => tool.steps.get(place),
        }
    }

    /// What a write's expressions see: its key, and for an undo the `result` of the step that it takes back.
    pub(super) fn scope_of(&self, operation: &Operation, place: usize, unwinds: bool, key: &str) -> Scope {
        let taken_back = match operation.taking_back.get(place) {
            Some((_, reply)) => reply.as_ref(),
            None => operation
                .done_actions()
                .find(|action| unwinds && action.step == place)
                .and_then(|action| action.reply.as_ref()),
        };
        let scope = self.scope.with("step", json!({ "key": key }));
        taken_back.map_or_else(|| scope.clone(), |reply| scope.with("result", reply.value()))
    }

    pub(super) fn prepare(
        &self,
        operation: &Operation,
        place: usize,
        unwinds: bool,
    ) -> std::result::Result<Action, Refusal> {
        let step = Self::step_at(&self.tool, operation, place, unwinds)
            .ok_or_else(|| Refusal::misconfigured("the step is not in its tool"))?;
        let key = operation.next_key();
        let request = step.request(&self.scope_of(operation, place, unwinds, &key), &key)?;
        Ok(Action {
            unwinds,
            undoable: step.undo.is_some(),
            ..Action::new(place, step.call.target.label(), key, request, step.recovery())
        })
    }

    /// Makes the first write ready and throws it away, where that needs no step to be run.
    pub(crate) fn try_first_write(&self, operation: &Operation) -> std::result::Result<(), Refusal> {
        match self.tool.steps.first().filter(|step| step.writes) {
            Some(step) if self.is_due(step)? => self.prepare(operation, 0, false).map(drop),
            _ => Ok(()),
        }
    }

    /// Runs read steps from the cursor up to the next write, and makes that ready.
    pub(crate) async fn next_write(&mut self, operation: &Operation) -> std::result::Result<Next, Refusal> {
        let (tool, mut reads) = (self.tool.clone(), Vec::new());
        for (place, step) in
            (operation.cursor()..).map_while(|place| Some((place, Self::step_at(&tool, operation, place, false)?)))
        {
            if !self.is_due(step)? {
                continue;
            }
            if step.writes {
                return Ok(Next::Write(Box::new(Prepared { action: self.prepare(operation, place, false)?, reads })));
            }
            let reply = Box::pin(self.read_step(step, step.call.request(&self.scope)?)).await?;
            if !reply.is_success() {
                return Err(Refusal::new(
                    Code::UpstreamError,
                    "The upstream needs to ask the user something, which can't be passed on.",
                    "a read step asked a question",
                ));
            }
            reads.push((place, reply.clone()));
            self.take(step, Some(reply));
        }
        Ok(Next::End)
    }

    /// What an operation gives back once every step is done. Whatever screening says, it has succeeded.
    pub(super) async fn outcome(&mut self, operation: &Operation) -> Outcome {
        let has_no_reply =
            operation.done_actions().next_back().is_some_and(|action| action.by_hand) && self.last.is_none();
        match &operation.proposed.undoes {
            Some(original) => Outcome::Result(Checked::own(&format!("Operation {original} was undone.").into())),
            None if has_no_reply => {
                Outcome::Withheld(Refusal::withheld("an operator resolved it, so there is no reply"))
            }
            None => self.finish().await.map_or_else(Outcome::Withheld, Outcome::Result),
        }
    }
}
