//! Takes credentials, configured fields and personal data out of text and structured content alike.

use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use protocol::json::{self, At, Document, Node, Value};
use serde_json_path::JsonPath;

use super::{REDACTED, Secrets, personal::Personal};

/// A shorter value of a redacted field is not looked for in prose, where it would match by chance.
const MIN_ECHO_LENGTH: usize = 4;
/// How many levels of JSON inside strings are read.
const MAX_INNER: usize = 3;

#[derive(Debug, Default)]
pub struct Redaction {
    kinds: Vec<Personal>,
    paths: Vec<JsonPath>,
}

impl Redaction {
    /// Adds a kind of personal data, or a JSON path.
    pub fn add(&mut self, rule: &str) -> Result<(), String> {
        if rule.starts_with('$') {
            self.paths.push(JsonPath::parse(rule).map_err(|error| format!("`{rule}` is not a JSON path: {error}"))?);
        } else {
            self.kinds.push(
                rule.parse()
                    .map_err(|problem| format!("{problem}; a JSON path starts with $, like $.customer.{rule}"))?,
            );
        }
        Ok(())
    }

    /// The redacted text of an MCP result or notification, or `None` if there was nothing to take out.
    pub fn apply(&self, message: Node<'_>, secrets: &Secrets, also: &[String]) -> Option<String> {
        if self.paths.is_empty() {
            let may_match = !self.kinds.is_empty() || secrets.may_be_in(message, also);
            return may_match.then(|| message.rewrite(|text| self.in_string(text, secrets, also, MAX_INNER))).flatten();
        }
        let (mut value, mut taken) = (message.to_value(), Vec::new());
        value.get_mut("structuredContent").into_iter().for_each(|structured| self.take_fields(structured, &mut taken));
        self.take_from_texts(&mut value, &mut taken);
        let echoes = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&taken).ok();
        // Only prose is searched for what the fields held: keys and block types stay as they are.
        for_each_text(&mut value, &mut |text| {
            *text = self.in_text(text, secrets, also, echoes.as_ref()).unwrap_or_else(|| text.clone())
        });
        let document = Document::own(value.to_string()).unwrap_or_default();
        Some(
            document
                .root()
                .rewrite(|text| self.in_string(text, secrets, also, MAX_INNER))
                .unwrap_or_else(|| document.text().to_owned()),
        )
    }

    /// Redacts loose text, such as an upstream's error, which may itself be JSON.
    pub fn text(&self, text: &str, secrets: &Secrets, also: &[String]) -> String {
        let mut holder = json::json!({ "text": text });
        self.take_from_texts(&mut holder, &mut Vec::new());
        let text = holder.text("text").unwrap_or_default();
        self.in_string(text, secrets, also, MAX_INNER).unwrap_or_else(|| text.to_owned())
    }

    /// Text that is JSON is redacted value by value first, since its escapes would hide things from a search.
    fn in_string(&self, text: &str, secrets: &Secrets, also: &[String], levels: usize) -> Option<String> {
        let inner =
            (levels > 0 && text.trim_start().starts_with(['{', '[', '"'])).then(|| Document::own(text.to_owned()).ok());
        let decoded = inner
            .flatten()
            .and_then(|json| json.root().rewrite(|inner| self.in_string(inner, secrets, also, levels - 1)));
        self.in_text(decoded.as_deref().unwrap_or(text), secrets, also, None).or(decoded)
    }

    fn take_from_texts(&self, message: &mut Value, taken: &mut Vec<String>) {
        for_each_text(message, &mut |text| {
            let before = taken.len();
            if let Some(mut value) = text.trim_start().starts_with(['{', '[']).then(|| json::parse(text).ok()).flatten()
            {
                let original = value.clone();
                self.take_fields(&mut value, taken);
                if taken.len() > before || value != original {
                    *text = value.to_string();
                }
            }
        });
    }

    fn take_fields(&self, value: &mut Value, taken: &mut Vec<String>) {
        let pointers: Vec<_> = self
            .paths
            .iter()
            .flat_map(|path| path.query_located(value))
            .map(|node| node.location().to_json_pointer())
            .collect();
        for pointer in pointers {
            if let Some(field) = value.pointer_mut(&pointer).filter(|field| !field.is_null()) {
                leaves(&std::mem::replace(field, Value::from(REDACTED)), taken);
            }
        }
    }

    fn in_text(&self, text: &str, secrets: &Secrets, also: &[String], echoes: Option<&AhoCorasick>) -> Option<String> {
        let mut found: Vec<Range<usize>> =
            echoes.iter().flat_map(|echoes| echoes.find_iter(text)).map(|at| at.range()).collect();
        secrets.find(text, also, &mut found);
        self.kinds.iter().for_each(|kind| kind.find(text, &mut found));
        if found.is_empty() {
            return None;
        }
        found.sort_by_key(|range| range.start);
        let (mut out, mut copied) = (String::with_capacity(text.len()), 0);
        for range in found {
            if range.start >= copied {
                out.extend([text.get(copied..range.start)?, REDACTED]);
            }
            copied = copied.max(range.end);
        }
        Some(out + text.get(copied..)?)
    }
}

fn leaves(value: &Value, out: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| leaves(item, out)),
        Value::Object(members) => members.values().for_each(|member| leaves(member, out)),
        Value::String(_) | Value::Number(_) => {
            out.extend(Some(value.plain()).filter(|text| text.len() >= MIN_ECHO_LENGTH && text != REDACTED))
        }
        Value::Null | Value::Bool(_) => {}
    }
}

/// Visits the `text` of every block, outside structured content.
fn for_each_text(value: &mut Value, visit: &mut dyn FnMut(&mut String)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_text(item, visit)),
        Value::Object(members) => {
            for (name, member) in members {
                match (name.as_str(), member) {
                    ("text", Value::String(text)) => visit(text),
                    ("structuredContent", _) => {}
                    (_, member) => for_each_text(member, visit),
                }
            }
        }
        _ => {}
    }
}
