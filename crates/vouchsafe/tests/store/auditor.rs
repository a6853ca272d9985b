//! Judges a schedule from outside: by what the backend did, and what the gateway said.

use std::collections::BTreeMap;

use rules::operation::State;

use crate::proposal::LIMIT;

#[derive(Default)]
pub struct Auditor {
    /// Each operation that had an effect, with its amount.
    effects: Vec<(String, u64)>,
    reported: BTreeMap<String, State>,
    violation: Option<String>,
}

impl Auditor {
    pub fn has_effect(&self, operation: &str) -> bool {
        self.effects.iter().any(|(other, _)| other == operation)
    }

    fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        self.violation = self.violation.take().or_else(|| (!holds).then(violation));
    }

    pub fn effect(&mut self, operation: &str, amount: u64) {
        // Calls with the same amount have the same intent, whichever operation carried them.
        let is_first = self.effects.iter().all(|(other, paid)| other != operation && *paid != amount);
        self.require(is_first, || format!("the refund of {amount} ({operation}) happened twice"));
        self.effects.push((operation.to_owned(), amount));
        let total: u64 = self.effects.iter().map(|(_, paid)| paid).sum();
        self.require(total <= LIMIT, || format!("a total of {total} passes the limit"));
        match self.reported.get(operation) {
            Some(state) => self.report(operation, *state),
            None => self.require(false, || format!("{operation} was sent before it was on record")),
        }
    }

    pub fn report(&mut self, operation: &str, state: State) {
        let happened = self.has_effect(operation);
        let is_true = match state {
            State::Succeeded => happened,
            State::Running | State::Unknown | State::Stuck => true,
            _ => !happened,
        };
        self.require(is_true, || format!("{operation} is said to be {state}, which is not so"));
        self.reported.insert(operation.to_owned(), state);
    }

    /// The state that each operation was left in, or the first violation.
    pub fn verdict(mut self) -> Result<Vec<State>, String> {
        let left = self.reported.iter().find(|(_, state)| state.is_open() && **state != State::Stuck);
        let left = left.map(|(operation, state)| format!("{operation} was left {state}"));
        self.violation.take().or(left).map_or(Ok(self.reported.into_values().collect()), Err)
    }
}
