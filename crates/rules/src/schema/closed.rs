//! Schemas that leave no room for prose.

use protocol::json::{At, Value};

/// Whether only a boolean or one of a fixed list of values fits.
pub fn is_choice(schema: &Value) -> bool {
    schema.get("enum").is_some() || schema.get("const").is_some() || schema.text("type") == Some("boolean")
}

/// Whether every value that fits is a number, a boolean, an enum, a date or a UUID, in bounded arrays and objects
/// with fixed keys. A patterned string counts only under a name that the operator lists as `opaque`.
pub fn is_closed(name: &str, schema: &Value, opaque: &[String]) -> bool {
    let kinds: Vec<_> = schema.text("type").into_iter().chain(schema.texts("type")).collect();
    let closed = |kind: &&str| match *kind {
        "null" | "boolean" | "integer" | "number" => true,
        "string" => {
            matches!(schema.text("format"), Some("date" | "date-time" | "time" | "uuid"))
                || (schema.get("pattern").is_some() && opaque.iter().any(|listed| listed == name))
        }
        "array" => {
            schema.get("maxItems").is_some()
                && schema.get("prefixItems").is_none()
                && is_closed(name, schema.at("items"), opaque)
        }
        "object" => {
            schema.at("additionalProperties") == &Value::Bool(false)
                && schema.get("patternProperties").is_none()
                && schema.entries("properties").all(|(name, inner)| is_closed(name, inner, opaque))
        }
        _ => false,
    };
    is_choice(schema) || (!kinds.is_empty() && kinds.iter().all(closed))
}
