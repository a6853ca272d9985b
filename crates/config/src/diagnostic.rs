//! Faults in users' files, each with its place and what to do about it.

use std::fmt;

use protocol::text::{clip, one_line};
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: String,
    /// From 1; 0 when the fault is with the file as a whole.
    pub line: usize,
    pub message: String,
    /// The lint's name, by which it can be waived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<&'static str>,
}

impl Diagnostic {
    pub fn error(file: impl fmt::Display, line: usize, message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, file: file.to_string(), line, message: message.into(), rule: None }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = if self.line == 0 { String::new() } else { format!(":{}", self.line) };
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        let rule = self.rule.map(|rule| format!("[{rule}]")).unwrap_or_default();
        write!(f, "{}{line}: {severity}{rule}: {}", self.file, one_line(&clip(&self.message, 1000)))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Diagnostics {}

/// The way from the top of a file to one of its values.
#[derive(Debug, Clone, Default)]
pub struct At(pub(crate) Vec<String>);

impl At {
    pub fn of(keys: &[&str]) -> Self {
        Self(keys.iter().map(ToString::to_string).collect())
    }

    #[must_use]
    pub fn key(&self, key: impl ToString) -> Self {
        Self([self.0.as_slice(), &[key.to_string()]].concat())
    }
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

/// Ends a message about an unknown name: the nearest valid one, or else the valid ones.
pub fn suggest<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let valid: Vec<_> = valid.into_iter().collect();
    let distance = |other: &&&str| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
    match valid.iter().filter(|_| name.len() < 200).min_by_key(distance) {
        Some(nearest) if distance(&nearest) <= 1 + name.len() / 3 => format!("did you mean `{nearest}`?"),
        Some(_) if valid.len() <= 24 => format!("the valid names are {}", valid.join(", ")),
        Some(nearest) => format!("the nearest valid name is `{nearest}`"),
        None => "there are none".to_owned(),
    }
}
