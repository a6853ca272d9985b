//! The form of a schema that clients and model APIs take. Validation always uses the original.

use protocol::json::{At, Map, Value, json};

use super::walk::{for_each_subschema, resolve, root_properties};

/// Rewrites the keywords of older drafts as 2020-12 has them.
pub fn modernise(schema: &mut Value) {
    for_each_subschema(schema, &mut |schema| {
        let Some(keywords) = schema.as_object_mut() else { return };
        if keywords.get("$schema").and_then(Value::as_str).is_some_and(|dialect| !dialect.contains("2020-12")) {
            keywords.shift_remove("$schema");
        }
        if keywords.get("items").is_some_and(Value::is_array) {
            let (tuple, rest) = (keywords.shift_remove("items"), keywords.shift_remove("additionalItems"));
            keywords.extend(tuple.map(|tuple| ("prefixItems".to_owned(), tuple)));
            keywords.extend(rest.map(|rest| ("items".to_owned(), rest)));
        }
        for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if let Some(exclusive) = keywords.get(flag).and_then(Value::as_bool) {
                keywords.shift_remove(flag);
                let moved = exclusive.then(|| keywords.shift_remove(bound)).flatten();
                keywords.extend(moved.map(|limit| (flag.to_owned(), limit)));
            }
        }
    });
}

/// An object schema with no combination at its root.
pub fn publish_input(original: &Value) -> Value {
    let mut schema = original.clone();
    let combinations = ["anyOf", "oneOf", "allOf", "$ref"];
    if combinations.iter().any(|keyword| original.get(keyword).is_some()) {
        let mut properties = Map::new();
        for (name, property) in root_properties(original) {
            match properties.get_mut(name) {
                Some(known) if known != property => *known = json!({ "anyOf": [known, property] }),
                Some(_) => {}
                None => drop(properties.insert(name.clone(), property.clone())),
            }
        }
        let requires =
            |branch: &Value, name: &str| resolve(original, branch).texts("required").any(|known| known == name);
        let in_every = |keyword, name: &str| {
            !original.list(keyword).is_empty() && original.list(keyword).iter().all(|branch| requires(branch, name))
        };
        let always = |name: &&String| {
            original.list("allOf").iter().chain([original]).any(|branch| requires(branch, name))
                || in_every("anyOf", name)
                || in_every("oneOf", name)
        };
        schema.set("required", json!(properties.keys().filter(always).collect::<Vec<_>>()));
        schema.set("properties", properties);
        schema
            .as_object_mut()
            .into_iter()
            .for_each(|keywords| keywords.retain(|keyword, _| !combinations.contains(&keyword.as_str())));
    }
    schema.set("type", "object");
    if schema.get("properties").is_none() {
        schema.set("properties", Map::new());
    }
    modernise(&mut schema);
    schema
}
