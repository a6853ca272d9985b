//! Business limits: counts and exact sums, per user, tenant or resource.

use std::time::Duration;

use protocol::{Digest, json::json, time::show_duration};
use serde::{Deserialize, Serialize};

use crate::{
    Caller, Code, Refusal,
    amount::Amount,
    catalog::Held,
    expr::{Expression, Scope},
    gates::{Cause, Gate, Need},
};

#[derive(Debug)]
pub struct Limit {
    /// What is counted: the shared name, or else the tool's id and the `sum`. Windows and maximums aren't part of
    /// it, so changing them forgets nothing.
    pub counter: String,
    /// `user`, `tenant` or a resource's kind.
    pub per: String,
    pub sum: Option<Expression>,
    pub max: Expression,
    pub used: Option<Expression>,
    pub window: Option<Duration>,
    /// The role whose approval lets a call pass the limit.
    pub over: Option<String>,
}

/// What one call asks of one limit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub bucket: String,
    pub amount: Amount,
    /// The maximum, less what was spent outside the gateway.
    pub room: Amount,
    pub window: Option<Duration>,
    pub over: Option<String>,
    /// Like "3 calls per user in 24h".
    pub limit: String,
}

/// A short, fixed-length name for something that is counted or locked within a tenant.
pub fn bucket(tenant: &str, what: &str, whose: &str) -> String {
    Digest::of("bucket", &json!([tenant, what, whose])).hex().chars().take(24).collect()
}

impl Limit {
    pub fn demands(&self, caller: &Caller, held: &[Held], scope: &Scope) -> Result<Vec<Demand>, Refusal> {
        let resource = held.iter().find(|held| held.kind == self.per);
        match (self.per.as_str(), resource) {
            ("user", _) => Ok(vec![self.demand(caller, &format!("user:{}", caller.user), scope)?]),
            ("tenant", _) => Ok(vec![self.demand(caller, "tenant", scope)?]),
            (_, None) => Ok(Vec::new()),
            (_, Some(held)) => {
                let mut demands = Vec::<Demand>::new();
                for (key, record) in held.keys().zip(held.records()) {
                    let mut scope = scope.clone();
                    scope.set(held.kind.clone(), record.clone());
                    let demand = self.demand(caller, &key, &scope)?;
                    // A record that is named twice is charged twice.
                    match demands.iter_mut().find(|earlier| earlier.bucket == demand.bucket) {
                        Some(earlier) => earlier.amount = earlier.amount + demand.amount,
                        None => demands.push(demand),
                    }
                }
                Ok(demands)
            }
        }
    }

    fn demand(&self, caller: &Caller, whose: &str, scope: &Scope) -> Result<Demand, Refusal> {
        let read = |expression: &Expression| {
            Amount::read(&expression.value(scope)?).map_err(|problem| Refusal::from(expression.fault(problem)))
        };
        let amount = match &self.sum {
            None => Amount::ONE,
            Some(sum) => Amount::read(&sum.value(scope)?)
                .map_err(|problem| Refusal::plain(Code::InvalidArguments, format!("The amount {problem}.")))?,
        };
        let (max, used) = (read(&self.max)?, self.used.as_ref().map(read).transpose()?.unwrap_or_default());
        let unit = if self.sum.is_some() { "in total" } else { "calls" };
        let window = self.window.map(|window| format!(" in {}", show_duration(window))).unwrap_or_default();
        let limit = format!("{max} {unit} per {}{window}", self.per);
        Ok(Demand {
            bucket: bucket(&caller.tenant, &self.counter, whose),
            amount,
            room: max - used,
            window: self.window,
            over: self.over.clone(),
            limit,
        })
    }
}

impl Demand {
    /// Given what the bucket already holds: passes, passes with a gate, or is refused.
    pub fn weigh(&self, spent: Amount) -> Result<Option<Gate>, Refusal> {
        if spent + self.amount <= self.room {
            return Ok(None);
        }
        let text = format!("This would pass the limit of {}. What is left: {}.", self.limit, self.room - spent);
        match &self.over {
            Some(role) => Ok(Some(Gate {
                need: Need::Approve { role: role.clone(), quorum: 1 },
                cause: Cause::Limit,
                why: text,
                lasts: None,
            })),
            None => Err(Refusal::new(Code::LimitExceeded, text, "a limit would be passed")),
        }
    }
}
