//! After the last yes: checks everything again as it is now, and only then lets the operation run.

use std::time::Duration;

use rules::{
    Code, Refusal,
    gates::Need,
    operation::{Event, Work},
};
use store::ledger::{self, Start};
use tokio::time::Instant;

use super::{Next, drive::Driver};
use crate::{
    call::{Run, freeze},
    serving::suspended,
};

/// How soon an operation that lacks a token, or whose backend is away, is tried again.
const RETRY: Duration = Duration::from_secs(1);

enum Halt {
    Expire(String),
    Refused(Refusal),
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Driver {
    pub(super) async fn start(&mut self) -> Option<Work> {
        let (after, waited) = (
            self.operation.moves,
            store::id::now().since(self.operation.yeses.last().map_or(self.operation.created, |yes| yes.at)),
        );
        let event = match self.recheck().await {
            Ok(start) => {
                let id = self.operation.id.clone();
                self.asked = Instant::now();
                let (operation, applied) =
                    self.run.gateway.store.write(move |tx| ledger::start(tx, &id, start)).await.ok()?;
                self.operation = operation;
                return applied.ok()?.work;
            }
            Err(Halt::Expire(why)) => Event::Expire { why },
            // People's yeses are not thrown away over something that may pass.
            Err(Halt::Refused(refusal)) if matches!(refusal.code, Code::SignInRequired | Code::Unavailable) => {
                Event::Defer { until: store::id::now() + (waited / 60).clamp(RETRY, RETRY * 5) }
            }
            Err(Halt::Refused(failure)) => Event::Abort { after, failure },
        };
        self.apply(event).await
    }

    async fn recheck(&mut self) -> Result<Start, Halt> {
        let (gateway, operation) = (self.run.gateway.clone(), &self.operation);
        let (serving, proposed, caller) = (gateway.serving.load_full(), &operation.proposed, self.run.caller.clone());
        if let Some(why) = serving.revoked.tool(
            [&proposed.tool, &proposed.tool_id],
            proposed.version,
            &proposed.upstreams,
            Some(&caller),
        ) {
            return Err(Halt::Expire(format!("It may no longer run: {why}.")));
        }
        let edition = serving.edition(&caller).clone();
        // An undo takes back what the frozen steps did, whatever version the tool has now.
        let is_undo = proposed.undoes.is_some();
        let tool = edition
            .snapshot
            .tool_by_id(&proposed.tool_id)
            .filter(|tool| is_undo || tool.version == proposed.version)
            .or(is_undo.then_some(&self.run.tool));
        let tool =
            tool.cloned().ok_or_else(|| Halt::Expire("Its tool has changed since it was proposed.".to_owned()))?;
        if !tool.is_visible_to(&caller.roles) {
            return Err(Refusal::new(
                Code::Denied,
                "The user may no longer use this tool.",
                "the tool is no longer in the caller's view",
            )
            .into());
        }
        if let Some(why) = serving.suspension(&edition, &tool, Some(&caller)) {
            return Err(suspended(why).into());
        }
        let mut now = Run::of(
            &gateway,
            edition,
            tool,
            caller,
            self.run.arguments.clone(),
            &proposed.request,
            &proposed.conversation,
        );
        now.check_credentials().await?;
        match now.check_ownership().await {
            // What is being undone may be the record's very removal.
            Err(refusal) if is_undo && refusal.code == Code::NotFound && refusal.reason.ends_with("is missing") => {
                now.held.clone_from(&operation.resources)
            }
            checked => checked?,
        }
        if !is_undo && freeze(&now, None) != proposed.digest {
            return Err(Halt::Expire("A record that it depends on has changed since it was proposed.".to_owned()));
        }
        let mut gates = now.decide(&now.marks().await?)?;
        let (resources, demands) = if is_undo {
            // A person asked for it, so there is no model's proposal to confirm.
            gates.retain(|gate| gate.need != Need::Confirm);
            (operation.resources.clone(), Vec::new())
        } else {
            let known = (now.held.clone(), now.demands()?);
            now.scope.set("operation", protocol::json::json!({ "id": operation.id }));
            self.run = now;
            known
        };
        let first =
            if self.run.tool.writes() { self.run.next_write(operation).await.map(Next::into_write)? } else { None };
        Ok(Start { after: operation.moves, resources, demands, gates, first })
    }
}
