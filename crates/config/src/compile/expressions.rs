//! Compiles expressions, and finds the names in them that won't be there.

use std::collections::HashMap;

use protocol::json::{At as _, Map, Value};
use rules::expr::{Expression, Template, Use};

use super::Compiler;
use crate::diagnostic::{At, suggest};

/// Names that the gateway gives a meaning, and so can't be a step's or a resource's.
pub(super) const BUILT_IN: [&str; 12] = [
    "args",
    "caller",
    "operation",
    "step",
    "id",
    "item",
    "result",
    "status",
    "error",
    "sent",
    "environment",
    "tainted",
];

pub(super) type Cache = HashMap<(String, bool), Result<Expression, String>>;

/// What is in scope: each name, with its fields if they are known.
#[derive(Debug, Clone, Default)]
pub(super) struct Names(Vec<(String, Option<Vec<String>>)>);

impl Names {
    pub(super) fn of_caller() -> Self {
        Self::default().with_fields("caller", ["user", "tenant", "roles", "agent"])
    }

    pub(super) fn with(&self, name: &str) -> Self {
        Self([self.0.as_slice(), &[(name.to_owned(), None)]].concat())
    }

    pub(super) fn with_fields(&self, name: &str, fields: impl IntoIterator<Item = impl ToString>) -> Self {
        Self(
            [
                self.0.as_slice(),
                &[(name.to_owned(), Some(fields.into_iter().map(|field| field.to_string()).collect()))],
            ]
            .concat(),
        )
    }

    pub(super) fn judging(&self) -> Self {
        self.with("result").with("status").with("error")
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(known, _)| known == name)
    }

    fn check(&self, path: &[String]) -> Result<(), String> {
        let types = ["int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"];
        let Some(name) = path.first().filter(|name| !types.contains(&name.as_str())) else { return Ok(()) };
        match (self.0.iter().find(|(known, _)| known == name), path.get(1)) {
            (None, field) => {
                let literal =
                    if field.is_none() { format!(" (for the text itself, write \"'{name}'\")") } else { String::new() };
                Err(format!(
                    "`{name}` is not a name here{literal}; {}",
                    suggest(name, self.0.iter().map(|(known, _)| known.as_str()))
                ))
            }
            (Some((_, Some(fields))), Some(field)) if !fields.contains(field) => {
                Err(format!("`{name}` has no `{field}`; {}", suggest(field, fields.iter().map(String::as_str))))
            }
            _ => Ok(()),
        }
    }
}

impl Compiler<'_> {
    /// A number or a boolean stands for itself.
    pub(super) fn expression(&mut self, at: &At, source: &Value, purpose: Use, names: &Names) -> Option<Expression> {
        if source.is_object() || source.is_array() {
            return self.or_error(at, Err("expected an expression; put it in quotes if it starts with { or ["));
        }
        let compile = |(text, _): &(String, bool)| Expression::compile(text, purpose);
        let compiled =
            self.expressions.entry((source.plain(), purpose == Use::Sent)).or_insert_with_key(compile).clone();
        let checked = compiled.and_then(|expression| {
            expression.paths().iter().try_for_each(|path| names.check(path)).map(|()| expression)
        });
        self.or_error(at, checked)
    }

    pub(super) fn optional(&mut self, at: &At, key: &str, source: Option<&Value>, names: &Names) -> Option<Expression> {
        self.expression(&at.key(key), source?, Use::Shown, names)
    }

    pub(super) fn template(&mut self, at: &At, source: &Value, purpose: Use, names: &Names) -> Template {
        match source {
            Value::String(_) => {
                self.expression(at, source, purpose, names).map_or(Template::Literal(Value::Null), Template::Expression)
            }
            Value::Array(items) => Template::List(
                items
                    .iter()
                    .enumerate()
                    .map(|(index, item)| self.template(&at.key(index), item, purpose, names))
                    .collect(),
            ),
            Value::Object(members) => self.members(at, members, purpose, names),
            literal => Template::Literal(literal.clone()),
        }
    }

    pub(super) fn members(&mut self, at: &At, members: &Map<String, Value>, purpose: Use, names: &Names) -> Template {
        Template::Map(
            members
                .iter()
                .map(|(name, member)| (name.clone(), self.template(&at.key(name), member, purpose, names)))
                .collect(),
        )
    }
}
