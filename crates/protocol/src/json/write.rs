//! Writes JSON around parts that are already JSON text.

use std::fmt::Write as _;

use super::{Value, parse::plain_length};

pub(super) fn to_text(value: &Value) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Appends `text` as a JSON string.
pub fn quote(out: &mut String, mut text: &str) {
    out.push('"');
    loop {
        let (plain, rest) = text.split_at(plain_length(text.as_bytes()));
        out.push_str(plain);
        let mut rest = rest.chars();
        match rest.next() {
            None => break,
            Some('"') => out.push_str("\\\""),
            Some('\\') => out.push_str("\\\\"),
            Some('\n') => out.push_str("\\n"),
            Some(control) => drop(write!(out, "\\u{:04x}", u32::from(control))),
        }
        text = rest.as_str();
    }
    out.push('"');
}

/// An object under construction. Callers keep its keys distinct.
#[derive(Debug, Clone)]
#[must_use]
pub struct Object(String);

impl Default for Object {
    fn default() -> Self {
        Self::with_capacity(128)
    }
}

impl Object {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut text = String::with_capacity(bytes);
        text.push('{');
        Self(text)
    }

    /// Goes on with an object that [`Object::end`] closed.
    pub fn reopen(mut object: String) -> Self {
        object.pop();
        Self(object)
    }

    /// Adds a member whose value `write` appends.
    #[inline]
    pub fn with(mut self, key: &str, write: impl FnOnce(&mut String)) -> Self {
        if self.0.len() > 1 {
            self.0.push(',');
        }
        quote(&mut self.0, key);
        self.0.push(':');
        write(&mut self.0);
        self
    }

    #[inline]
    pub fn raw(self, key: &str, json: &str) -> Self {
        self.with(key, |out| out.push_str(json))
    }

    #[inline]
    pub fn text(self, key: &str, text: &str) -> Self {
        self.with(key, |out| quote(out, text))
    }

    pub fn value(self, key: &str, value: &Value) -> Self {
        self.raw(key, &to_text(value))
    }

    pub fn maybe_text(self, key: &str, text: Option<&str>) -> Self {
        text.into_iter().fold(self, |object, text| object.text(key, text))
    }

    pub fn maybe_raw(self, key: &str, json: Option<&str>) -> Self {
        json.into_iter().fold(self, |object, json| object.raw(key, json))
    }

    pub fn end(mut self) -> String {
        self.0.push('}');
        self.0
    }
}
