//! A JSON value whose strings are expressions, as under `with` and `result`.

use protocol::json::{Map, Value};

use super::{Error, Expression, Scope, Use};

#[derive(Debug, Clone)]
pub enum Template {
    Literal(Value),
    Expression(Expression),
    List(Vec<Template>),
    Map(Vec<(String, Template)>),
}

impl Template {
    /// `None` when the whole value is left out.
    pub fn fill(&self, scope: &Scope) -> Result<Option<Value>, Error> {
        Ok(Some(match self {
            Self::Literal(value) => value.clone(),
            Self::Expression(expression) if expression.purpose == Use::Sent => return expression.unless_omitted(scope),
            Self::Expression(expression) => return expression.optional(scope),
            Self::List(items) => {
                Value::Array(items.iter().filter_map(|item| item.fill(scope).transpose()).collect::<Result<_, _>>()?)
            }
            Self::Map(members) => {
                let mut object = Map::with_capacity(members.len());
                for (name, member) in members {
                    object.extend(member.fill(scope)?.map(|value| (name.clone(), value)));
                }
                Value::Object(object)
            }
        }))
    }

    pub fn paths(&self) -> Vec<&Vec<String>> {
        match self {
            Self::Literal(_) => Vec::new(),
            Self::Expression(expression) => expression.paths().iter().collect(),
            Self::List(items) => items.iter().flat_map(Self::paths).collect(),
            Self::Map(members) => members.iter().flat_map(|(_, member)| member.paths()).collect(),
        }
    }
}
