//! The `Mcp-*` headers, which mirror parts of a request's body.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::json::{At, Value, canonical_number};

pub const VERSION: &str = "mcp-protocol-version";
pub const METHOD: &str = "mcp-method";
pub const NAME: &str = "mcp-name";
pub const SESSION: &str = "mcp-session-id";

const ANNOTATION: &str = "x-mcp-header";

fn wrapped(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

pub fn encode(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| (0x20..0x7f).contains(&byte)) && text.trim() == text && wrapped(text).is_none() {
        return Cow::Borrowed(text);
    }
    Cow::Owned(format!("=?base64?{}?=", BASE64_STANDARD.encode(text)))
}

pub fn decode(header: &str) -> Option<Cow<'_, str>> {
    match wrapped(header) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned),
        None => Some(Cow::Borrowed(header)),
    }
}

/// The member of `params` that `Mcp-Name` mirrors for a method.
pub fn named_by(method: &str) -> Option<&'static str> {
    match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        _ => None,
    }
}

pub fn is_token(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

/// An argument that an input schema asks to have mirrored in a header.
#[derive(Debug, Clone)]
pub struct Mirror {
    pub header: String,
    pointer: String,
}

impl Mirror {
    /// The mirrors of an input schema, or why its annotations are invalid.
    pub fn all(schema: &Value) -> Result<Vec<Self>, String> {
        let mut found = Vec::new();
        Self::collect(schema, Some(""), &mut found)?;
        Ok(found)
    }

    /// `pointer` is `None` once the way from the root has left `properties`.
    fn collect(schema: &Value, pointer: Option<&str>, found: &mut Vec<Self>) -> Result<(), String> {
        if let Some(annotation) = schema.get(ANNOTATION) {
            let name = annotation.as_str().filter(|name| is_token(name));
            let header =
                format!("mcp-param-{}", name.ok_or("x-mcp-header must be a valid header name")?.to_ascii_lowercase());
            let primitive = |kind: &str| matches!(kind, "string" | "integer" | "boolean");
            let typed = schema.text("type").is_some_and(primitive) || schema.texts("type").any(primitive);
            let pointer = pointer.filter(|pointer| typed && !pointer.is_empty());
            let pointer =
                pointer.ok_or("x-mcp-header may only be on a string, integer or boolean property")?.to_owned();
            if found.iter().any(|mirror| mirror.header == header) {
                return Err(format!("two arguments are mirrored in {header}"));
            }
            found.push(Self { header, pointer });
        }
        for (keyword, inner) in schema.as_object().into_iter().flatten() {
            match (keyword.as_str(), inner) {
                ("properties", Value::Object(properties)) => {
                    for (name, property) in properties {
                        let below =
                            pointer.map(|above| format!("{above}/{}", name.replace('~', "~0").replace('/', "~1")));
                        Self::collect(property, below.as_deref(), found)?;
                    }
                }
                ("default" | "const" | "enum" | "examples", _) => {}
                (_, Value::Array(items)) => items.iter().try_for_each(|item| Self::collect(item, None, found))?,
                _ => Self::collect(inner, None, found)?,
            }
        }
        Ok(())
    }

    fn argument<'a>(&self, arguments: &'a Value) -> Option<&'a Value> {
        arguments.pointer(&self.pointer).filter(|value| !value.is_null())
    }

    /// The header's value for these arguments, if there should be one.
    pub fn value(&self, arguments: &Value) -> Option<String> {
        self.argument(arguments).map(|value| encode(&value.plain()).into_owned())
    }

    pub fn agrees(&self, header: Option<&str>, arguments: &Value) -> bool {
        match (header.map(decode), self.argument(arguments)) {
            (None, None) => true,
            (Some(Some(sent)), Some(Value::Number(number))) => {
                crate::json::parse(&sent).is_ok_and(|n| n.is_number())
                    && canonical_number(&sent) == canonical_number(number.as_str())
            }
            (Some(Some(sent)), Some(value)) => sent == value.plain(),
            _ => false,
        }
    }
}
