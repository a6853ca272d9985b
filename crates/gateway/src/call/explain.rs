//! Shows the decision on a call without making it. Ownership is fetched; nothing else is sent, and nothing is changed.

use std::sync::Arc;

use protocol::Digest;
use rules::{
    Code, Refusal,
    catalog::Effect,
    gates::{Gate, Need},
};
use serde::Serialize;
use store::ledger::{self, Admitted};

use super::{Call, Record, Stop, admit::admission, store_down};
use crate::Gateway;

#[derive(Debug, Default, Serialize)]
pub struct Explanation {
    pub tool: String,
    pub effect: Option<Effect>,
    pub version: Option<Digest>,
    /// `allow`, `confirm`, `approve` or `deny`.
    pub decision: &'static str,
    pub gates: Vec<Gate>,
    pub code: Option<Code>,
    /// What the model would read.
    pub text: Option<String>,
    /// What the audit log would say.
    pub reason: Option<String>,
}

impl Gateway {
    pub async fn explain(self: &Arc<Self>, call: Call<'_>) -> Explanation {
        let mut record = Record::begin(self, &call);
        let decided = self.dry_run(&call, &mut record).await;
        let (effect, version) = record.tool.as_ref().map(|tool| (tool.effect, tool.version)).unzip();
        record.discard();
        let known =
            Explanation { tool: call.name.to_owned(), effect, version, decision: "deny", ..Explanation::default() };
        match decided {
            Ok(gates) if gates.is_empty() => Explanation { decision: "allow", ..known },
            Ok(gates) => Explanation {
                decision: if gates.iter().all(|gate| gate.need == Need::Confirm) { "confirm" } else { "approve" },
                gates,
                ..known
            },
            Err(Stop::Refused(refusal)) => Explanation {
                code: Some(refusal.code),
                text: Some(refusal.for_model()),
                reason: Some(refusal.reason),
                ..known
            },
            Err(Stop::Fault(fault)) => Explanation {
                text: Some(fault.message),
                reason: Some("it is not in this caller's view".to_owned()),
                ..known
            },
            Err(Stop::Ask(_)) => known,
        }
    }

    async fn dry_run(self: &Arc<Self>, call: &Call<'_>, record: &mut Record<'_>) -> Result<Vec<Gate>, Stop> {
        let validated = self.resolve(call, record)?.validate(call, record)?;
        let authorized = self.authorize(validated, record).await?;
        let ledger::Admission { operation, gates, .. } = admission(&authorized.run, authorized.gates)?;
        let look = move |tx: &mut store::Tx<'_>| {
            let earlier = |code, id: &str, state: &str| {
                Ok(Err(Refusal::plain(code, format!("Operation {id} answers for it, and is {state}."))))
            };
            match ledger::recall(tx, &operation)? {
                Some(Admitted::Joined(open)) if open.state.is_open() => earlier(
                    if open.state.is_in_doubt() { Code::OutcomeUnknown } else { Code::Pending },
                    &open.id,
                    open.state.as_str(),
                ),
                Some(Admitted::Joined(done) | Admitted::Duplicate(done)) => earlier(Code::Duplicate, &done.id, "done"),
                Some(Admitted::Blocked(sibling)) => earlier(Code::OutcomeUnknown, &sibling, "unknown"),
                _ => ledger::weigh_now(tx, &operation),
            }
        };
        Ok([gates, self.store.write(look).await.map_err(store_down)??].concat())
    }
}
