//! The operator's CEL expressions, with numbers kept exact.

mod analyse;
mod convert;
mod functions;
mod template;

use std::{borrow::Cow, sync::Arc};

use protocol::json::Value;
pub use template::Template;

const MAX_SOURCE_LENGTH: usize = 4096;

/// The names that an expression can read.
#[derive(Debug, Clone, Default)]
pub struct Scope(Vec<(Cow<'static, str>, Arc<Value>)>);

impl Scope {
    pub fn set(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Arc<Value>>) {
        self.0.push((name.into(), value.into()));
    }

    #[must_use]
    pub fn with(&self, name: &'static str, value: impl Into<Arc<Value>>) -> Self {
        let mut wider = self.clone();
        wider.set(name, value);
        wider
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().rev().find(|(known, _)| known == name).map(|(_, value)| &**value)
    }

    pub fn follow(&self, path: &[String]) -> Option<&Value> {
        let (root, fields) = path.split_first()?;
        fields.iter().try_fold(self.get(root)?, |value, field| value.get(field))
    }
}

/// What becomes of an expression's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// Sent to an upstream or counted in a limit, so it can't be a computed double.
    Sent,
    /// Shown, or tested.
    Shown,
}

/// Never holds a value of the call's, because it is logged in clear.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{expression}` {problem}")]
pub struct Error {
    pub expression: String,
    pub problem: String,
    /// The value can't be sent without rounding, which the model can correct.
    pub rounds: bool,
}

#[derive(Debug, Clone)]
pub struct Expression {
    source: String,
    /// `None` for a bare path, which needs no interpreter.
    program: Option<Arc<cel::Program>>,
    paths: Vec<Vec<String>>,
    purpose: Use,
    computes: bool,
}

impl Expression {
    pub fn compile(source: &str, purpose: Use) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_LENGTH {
            return Err(format!("an expression may be at most {MAX_SOURCE_LENGTH} bytes long"));
        }
        let program = functions::compile(source)?;
        let ast = program.expression();
        if purpose == Use::Sent && analyse::multiplies_doubles(ast) {
            return Err(format!("`{source}` computes with doubles, which lose cents; use minor(x, 2) or fixed(x, 2)"));
        }
        let (paths, computes, bare) = (analyse::paths(ast), analyse::computes(ast), analyse::path(ast).is_some());
        Ok(Self { source: source.to_owned(), program: (!bare).then(|| Arc::new(program)), paths, purpose, computes })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// The longest chains of names that it reads, such as `order.address`.
    pub fn paths(&self) -> &[Vec<String>] {
        &self.paths
    }

    pub fn fault(&self, problem: impl Into<String>) -> Error {
        Error { expression: self.source.clone(), problem: problem.into(), rounds: false }
    }

    /// `None` when a bare path leads nowhere.
    pub fn optional(&self, scope: &Scope) -> Result<Option<Value>, Error> {
        let Some(program) = &self.program else {
            return Ok(self.paths.first().and_then(|path| scope.follow(path)).cloned());
        };
        let value = functions::run(program, convert::variables(&self.paths, scope))
            .map_err(|(problem, rounds)| Error { rounds, ..self.fault(problem) })?;
        convert::to_json(&value, self.purpose == Use::Sent && self.computes)
            .map(Some)
            .map_err(|problem| self.fault(problem))
    }

    pub fn value(&self, scope: &Scope) -> Result<Value, Error> {
        self.optional(scope)?.ok_or_else(|| self.fault("has no value"))
    }

    /// Like [`Self::value`], but a bare path to an optional argument may lead nowhere.
    pub fn unless_omitted(&self, scope: &Scope) -> Result<Option<Value>, Error> {
        let of_arguments = self.paths.first().and_then(|path| path.first()).is_some_and(|root| root == "args");
        if of_arguments { self.optional(scope) } else { self.value(scope).map(Some) }
    }

    pub fn test(&self, scope: &Scope) -> Result<bool, Error> {
        self.value(scope)?.as_bool().ok_or_else(|| self.fault("is not true or false"))
    }

    /// For conditions on a reply, whose shape varies: one that can't be evaluated proves nothing.
    pub fn holds(&self, scope: &Scope) -> bool {
        self.test(scope) == Ok(true)
    }
}

impl From<Error> for crate::Refusal {
    fn from(error: Error) -> Self {
        if error.rounds {
            let text = "An amount has more decimal places than this tool can send.";
            return Self::new(crate::Code::InvalidArguments, text, error.to_string());
        }
        Self::misconfigured(error)
    }
}
