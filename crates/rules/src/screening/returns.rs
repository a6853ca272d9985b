//! The check that every record in a result is one that the caller may see.

use protocol::json::Value;

use crate::{
    Caller,
    catalog::{Label, matches_id},
    expr::{Expression, Scope},
};

#[derive(Debug)]
pub struct Returns {
    pub each: Expression,
    pub tenant: Option<Expression>,
    pub owner: Option<Expression>,
    pub label: Option<Expression>,
    pub max: Option<usize>,
    /// Holds when the reply says that there is no such record.
    pub missing: Option<Expression>,
    /// Roles that may see every record of their own tenant.
    pub roles: Vec<String>,
}

/// Why a result can't be released.
#[derive(Debug, PartialEq, Eq)]
pub enum Stray {
    /// A record has another tenant or owner.
    Foreign(&'static str),
    Other(String),
}

impl Returns {
    pub fn check(&self, caller: &Caller, allowed: Label, scope: &Scope) -> Result<(), Stray> {
        let records = match self.each.value(scope).map_err(|error| Stray::Other(error.to_string()))? {
            Value::Array(records) => records,
            record => vec![record],
        };
        if let Some(max) = self.max.filter(|max| records.len() > *max) {
            return Err(Stray::Other(format!("it has {} records, and `returns.max` is {max}", records.len())));
        }
        let owner = self.owner.as_ref().filter(|_| !caller.has_any_role(&self.roles));
        for record in records {
            let scope = scope.with("item", record);
            let read = |expression: &Expression| expression.optional(&scope).ok().flatten();
            for (what, expression, expected) in
                [("tenant", self.tenant.as_ref(), &caller.tenant), ("owner", owner, &caller.user)]
            {
                if expression.is_some_and(|expression| !matches_id(read(expression).as_ref(), expected)) {
                    return Err(Stray::Foreign(what));
                }
            }
            let label = |expression| read(expression)?.as_str()?.parse::<Label>().ok();
            if self.label.as_ref().is_some_and(|expression| label(expression).is_none_or(|label| label > allowed)) {
                return Err(Stray::Other(format!(
                    "a record's label is missing or above the tool's, which is {allowed}"
                )));
            }
        }
        Ok(())
    }
}
