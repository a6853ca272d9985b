//! Refunds on one order, as the ledger gets them.

use std::time::Duration;

use protocol::json::{Exact, json};
use protocol::{Digest, Time};
use rules::catalog::Effect;
use rules::limits::Demand;
use rules::operation::{Action, Operation, Prepared, Proposed, Recovery};

/// What the refunds of one order may add up to.
pub const LIMIT: u64 = 100;

pub fn refund(order: u64, number: usize, amount: u64, effect: Effect, now: Time) -> Operation {
    let (subject, exact) = (format!("order {order}"), |amount: u64| amount.to_string().parse().unwrap());
    let proposed = Proposed {
        request: String::new(),
        caller: rules::Caller::default(),
        conversation: String::new(),
        tool: "refund".to_owned(),
        tool_id: "refund".to_owned(),
        version: Digest::default(),
        snapshot: Digest::default(),
        effect,
        upstreams: Vec::new(),
        arguments: Exact(json!(amount)),
        fields: Vec::new(),
        summary: String::new(),
        undoable: false,
        taints: false,
        confidential: false,
        digest: Digest::default(),
        intent: format!("{subject} {amount}"),
        repeat: Some(Duration::from_secs(86_400)),
        subjects: vec![subject.clone()],
        actor: format!("owner of {subject}"),
        touches: Vec::new(),
        undoes: None,
        frees: Vec::new(),
    };
    let (amount, room) = (exact(amount), exact(LIMIT));
    Operation {
        demands: vec![Demand { bucket: subject, amount, room, window: None, over: None, limit: String::new() }],
        ..Operation::new(format!("op_{order:08}_{number:02}"), proposed, Vec::new(), Duration::from_secs(20), now)
    }
}

pub fn amount(operation: &Operation) -> u64 {
    operation.proposed.arguments.0.as_u64().unwrap()
}

pub fn prepare(operation: &Operation, recovery: Recovery) -> Prepared {
    let action = Action::new(0, "shop.refund".to_owned(), operation.next_key(), Default::default(), recovery);
    Prepared { action, reads: Vec::new() }
}
