//! A first draft of a task tool, from one operation of an OpenAPI document.

use config::{
    lint::split_words,
    openapi::{Api, Operation},
    yaml::block,
};
use protocol::{
    json::{At, Map, Value, json},
    text::clip,
};
use rules::catalog::rest::{BODY, Place};

use super::draft::literal;

/// How deeply a schema is written out. Below that, any object is taken.
const DEPTH: usize = 3;
/// The most optional inputs that are drafted.
const OPTIONAL: usize = 8;

fn is_key(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '_'], "");
    name.contains("idempoten") || name.ends_with("paypalrequestid")
}

fn snake(name: &str) -> String {
    let words = split_words(name).join("_").replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if words.starts_with(|c: char| c.is_ascii_alphabetic())
        && !["in", "true", "false", "null"].contains(&words.as_str())
    {
        words
    } else {
        format!("the_{words}")
    }
}

/// A schema with its references followed and its `allOf` merged, and only the keywords that a model needs.
fn inline(schema: &Value, root: &Value, depth: usize, hops: usize) -> Value {
    let referenced = schema.text("$ref").and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    let mut own = json!({});
    for part in referenced
        .into_iter()
        .chain(schema.list("allOf"))
        .filter(|_| hops < 8)
        .map(|part| inline(part, root, depth, hops + 1))
        .chain([shallow(schema, root, depth)])
    {
        for (keyword, value) in part.as_object().into_iter().flatten() {
            match (own.get_mut(keyword), value) {
                (Some(Value::Object(known)), Value::Object(more)) => known.extend(more.clone()),
                (Some(Value::Array(known)), Value::Array(more)) if keyword == "required" => {
                    known.extend(more.iter().filter(|name| !known.contains(name)).cloned().collect::<Vec<_>>())
                }
                _ => own.set(keyword, value.clone()),
            }
        }
    }
    own
}

fn shallow(schema: &Value, root: &Value, depth: usize) -> Value {
    let keyword = |(name, value): (&String, &Value)| {
        let kept = match name.as_str() {
            "type" | "format" | "minimum" | "maximum" | "minLength" | "maxLength" | "minItems" | "maxItems"
            | "required" => value.clone(),
            "enum" if schema.list("enum").len() <= 30 && !value.to_string().contains("${") => value.clone(),
            "pattern" => literal(value.as_str()?).into(),
            "description" => {
                literal(&clip(value.as_str()?.split_whitespace().collect::<Vec<_>>().join(" ").as_str(), 160)).into()
            }
            "items" if depth < DEPTH => inline(value, root, depth + 1, 0),
            "properties" if depth < DEPTH => Value::Object(
                value
                    .as_object()?
                    .iter()
                    .map(|(name, member)| (name.clone(), inline(member, root, depth + 1, 0)))
                    .collect(),
            ),
            _ => return None,
        };
        Some((name.clone(), kept))
    };
    Value::Object(schema.as_object().into_iter().flatten().filter_map(keyword).collect())
}

#[derive(Default)]
struct Inputs {
    schemas: Map<String, Value>,
    optional: Vec<String>,
}

impl Inputs {
    /// Makes inputs of an object's members, and gives the `with` that passes them on.
    fn take(&mut self, object: &Value, is_wanted: impl Fn(&str) -> bool) -> Value {
        let mut with = json!({});
        for (name, schema) in object.entries("properties").filter(|(name, _)| is_wanted(name)) {
            let (is_required, mut own) = (object.texts("required").any(|required| required == name), snake(name));
            while self.schemas.contains_key(&own) {
                own += "_2";
            }
            if is_required || self.optional.len() < OPTIONAL {
                with.set(name, format!("args.{own}"));
                self.optional.extend((!is_required).then(|| own.clone()));
                self.schemas.insert(own, schema.clone());
            }
        }
        with
    }
}

/// The tool's name, and its settings as lines of YAML.
pub fn tool(upstream: &str, api: &Api, operation: &Operation) -> Result<(String, String), String> {
    let (endpoint, definition) = (api.endpoint(operation)?, api.definition(&operation.name)?);
    let (schema, mut inputs) =
        (inline(definition.at("inputSchema"), definition.at("inputSchema"), 0, 0), Inputs::default());
    let (body, headers) = (schema.at("properties").at(BODY), || {
        endpoint.parameters.iter().filter(|parameter| parameter.place == Place::Header)
    });
    let in_header = headers().find(|header| is_key(&header.name)).map(|header| format!("header.{}", header.name));
    let key = in_header
        .or_else(|| body.entries("properties").find(|(name, _)| is_key(name)).map(|(name, _)| format!("body.{name}")))
        .filter(|_| !endpoint.only_reads());
    let (is_spread, is_required) = (body.entries("properties").next().is_some(), |name: &str| {
        schema.texts("required").any(|required| required == name)
    });
    let is_parameter = |name: &str| {
        !(is_key(name) || (name == BODY && is_spread))
            && (is_required(name) || headers().all(|header| header.argument != name))
    };
    let mut with = inputs.take(&schema, is_parameter);
    is_spread.then(|| with.set(BODY, inputs.take(body, |name| !is_key(name))));
    let mut step = json!({ "call": format!("{upstream}.{}", operation.name), "with": with });
    key.iter().for_each(|key| step.set("recover", json!({ "resend": { "key": key, "within": "1h" } })));
    let summary = api.summary(operation);
    let description =
        literal(&clip(summary.lines().next().filter(|line| !line.is_empty()).unwrap_or(&operation.name), 200));
    let mut tool =
        json!({ "description": description, "effect": if endpoint.only_reads() { "read" } else { "critical" } });
    (!inputs.schemas.is_empty()).then(|| tool.set("input", inputs.schemas));
    (!inputs.optional.is_empty()).then(|| tool.set("optional", inputs.optional));
    tool.set("steps", json!([step]));
    let caution = if key.is_some() {
        "# `within` is a guess: set it to how long the API remembers a key, and prove it with `vouchsafe drill`.\n"
    } else {
        ""
    };
    Ok((clip(&snake(&operation.name), 47).replace('…', ""), format!("{caution}{}", block(&tool, 0))))
}
