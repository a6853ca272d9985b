//! Some clients send an array or an object as JSON text. It is parsed where the schema allows no string. Others send
//! null for what they leave out, which is dropped where the member is optional and can't be null.

use protocol::json::{At, DEFAULT_DEPTH, Document, Value};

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
            members.retain(|name, member| {
                let Some(inner) = branches.iter().find_map(|branch| branch.at("properties").get(name)) else {
                    return true;
                };
                let is_optional =
                    || branches.iter().all(|branch| branch.texts("required").all(|required| required != name));
                let is_never_null =
                    || Some(types(root, inner)).is_some_and(|all| !all.is_empty() && !all.contains(&"null"));
                let is_absent = member.is_null() && is_optional() && is_never_null();
                changed |= is_absent || coerce(root, inner, member);
                !is_absent
            });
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
