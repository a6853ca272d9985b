//! Finds one's way round a schema.

use std::collections::HashMap;

use protocol::json::{At, Value};

const COMBINATIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// Follows local references, a bounded number of times.
pub fn resolve<'a>(root: &'a Value, mut schema: &'a Value) -> &'a Value {
    for _ in 0..16 {
        match target(root, schema) {
            Some(next) => schema = next,
            None => break,
        }
    }
    schema
}

fn target<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(&percent_encoding::percent_decode_str(schema.text("$ref")?.strip_prefix('#')?).decode_utf8().ok()?)
}

/// The schema and those that it combines, nearest first.
pub(super) fn branches<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    let mut found = vec![schema];
    for at in 0..256 {
        let Some(next) = found.get(at).copied() else { break };
        found.extend(target(root, next).into_iter().chain(COMBINATIONS.iter().flat_map(|keyword| next.list(keyword))));
    }
    found
}

/// The types that a schema or its branches name.
pub fn types<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a str> {
    let mut names: Vec<_> = branches(root, schema)
        .into_iter()
        .flat_map(|branch| branch.text("type").into_iter().chain(branch.texts("type")))
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// The arguments that an input schema declares, in any of its branches.
pub fn root_properties(schema: &Value) -> Vec<(&String, &Value)> {
    branches(schema, schema).into_iter().flat_map(|branch| branch.entries("properties")).collect()
}

/// Calls `visit` on a schema and each schema inside it, but never on data such as a `default` or an `enum`.
pub fn for_each_subschema(schema: &mut Value, visit: &mut dyn FnMut(&mut Value)) {
    if schema.is_object() {
        visit(schema);
    }
    for (keyword, inner) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), inner) {
            (
                "properties" | "patternProperties" | "$defs" | "definitions" | "dependentSchemas" | "dependencies",
                Value::Object(named),
            ) => {
                named.values_mut().for_each(|inner| for_each_subschema(inner, visit));
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(list)) => {
                list.iter_mut().for_each(|inner| for_each_subschema(inner, visit));
            }
            (
                "items"
                | "additionalItems"
                | "additionalProperties"
                | "contains"
                | "not"
                | "if"
                | "then"
                | "else"
                | "propertyNames"
                | "unevaluatedItems"
                | "unevaluatedProperties",
                inner,
            ) => for_each_subschema(inner, visit),
            _ => {}
        }
    }
}

/// The most subschemas that apply to any one value.
pub(super) fn expansion(root: &Value) -> u64 {
    fn weigh(root: &Value, schema: &Value, known: &mut HashMap<*const Value, u64>, depth: usize) -> u64 {
        if let Some(weight) = known.get(&std::ptr::from_ref(schema)) {
            return *weight;
        }
        if depth > 200 {
            return u64::MAX;
        }
        known.insert(schema, 1);
        let conditions = ["not", "if", "then", "else"].into_iter().filter_map(|keyword| schema.get(keyword));
        let applied =
            COMBINATIONS.iter().flat_map(|keyword| schema.list(keyword)).chain(conditions).chain(target(root, schema));
        let weight = applied.fold(1u64, |sum, inner| sum.saturating_add(weigh(root, inner, known, depth + 1)));
        known.insert(schema, weight);
        weight
    }
    let (mut known, mut open, mut most) = (HashMap::new(), vec![root], 0);
    while let Some(value) = open.pop() {
        most = most.max(weigh(root, value, &mut known, 0));
        let inner = value
            .as_object()
            .into_iter()
            .flat_map(|members| members.values())
            .chain(value.as_array().into_iter().flatten());
        open.extend(inner.filter(|inner| inner.is_object() || inner.is_array()));
    }
    most
}
