//! Some clients send an array or an object as JSON text. It is parsed where the schema allows no string.

use protocol::json::{self, DEFAULT_DEPTH, Document, Value};

use super::walk::{branches, types};

pub(super) fn coerce(root: &Value, schema: &Value, value: &mut Value) -> bool {
    let mut changed = false;
    if let Value::String(text) = value {
        let allowed = types(root, schema);
        let wanted = match text.trim_start().chars().next() {
            Some('[') => "array",
            Some('{') => "object",
            _ => return false,
        };
        if !allowed.contains(&wanted) || allowed.contains(&"string") {
            return false;
        }
        let Ok(parsed) = Document::parse(text.clone(), DEFAULT_DEPTH) else { return false };
        (*value, changed) = (parsed.root().to_value(), true);
    }
    let branches = branches(root, schema);
    match value {
        Value::Object(members) => {
            for (name, member) in members {
                if let Some(inner) = branches.iter().find_map(|branch| json::At::at(*branch, "properties").get(name)) {
                    changed |= coerce(root, inner, member);
                }
            }
        }
        Value::Array(items) => {
            if let Some(inner) = branches.iter().find_map(|branch| branch.get("items")) {
                items.iter_mut().for_each(|item| changed |= coerce(root, inner, item));
            }
        }
        _ => {}
    }
    changed
}
