//! Turns a document's schemas into JSON Schema 2020-12. What they refer to is copied once into `$defs`, so cycles
//! and shared parts stay as small as they are in the document.

use indexmap::IndexMap;
use protocol::json::{At, Map, Value, json};
use rules::schema::{for_each_subschema, modernise};

use super::Api;

/// Keywords that say nothing to a validator or a model, or that would change how references resolve.
const DROPPED: [&str; 12] = [
    "example",
    "examples",
    "xml",
    "externalDocs",
    "discriminator",
    "nullable",
    "id",
    "$id",
    "$schema",
    "$anchor",
    "collectionFormat",
    "readOnly",
];

pub(super) struct Converter<'a> {
    api: &'a Api,
    /// Each reference met so far, with its name under `$defs`.
    names: IndexMap<String, String>,
}

impl<'a> Converter<'a> {
    pub(super) fn new(api: &'a Api) -> Self {
        Self { api, names: IndexMap::new() }
    }

    pub(super) fn convert(&mut self, mut schema: Value) -> Value {
        for_each_subschema(&mut schema, &mut |schema| self.adapt(schema));
        modernise(&mut schema);
        schema
    }

    /// The `$defs` that the converted schemas need.
    pub(super) fn finish(mut self) -> Result<Map<String, Value>, String> {
        let mut definitions = Map::new();
        while let Some((reference, name)) =
            self.names.get_index(definitions.len()).map(|(reference, name)| (reference.clone(), name.clone()))
        {
            let schema = self.api.referenced(&reference)?;
            self.api.follow(schema)?;
            definitions.insert(name, self.convert(schema.clone()));
        }
        Ok(definitions)
    }

    fn name(&mut self, reference: &str) -> String {
        let last = reference.rsplit('/').next().unwrap_or_default().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let is_taken = !self.names.contains_key(reference) && self.names.values().any(|name| *name == last);
        let fresh = if is_taken { format!("{last}.{}", self.names.len()) } else { last };
        self.names.entry(reference.to_owned()).or_insert(fresh).clone()
    }

    fn adapt(&mut self, schema: &mut Value) {
        if let Some(reference) = schema.text("$ref").map(|reference| format!("#/$defs/{}", self.name(reference))) {
            schema.set("$ref", reference);
        }
        // The server sets these, so a request neither needs nor may have them.
        let is_read_only = |property: &Value| {
            property.flag("readOnly") || self.api.follow(property).is_ok_and(|target| target.flag("readOnly"))
        };
        let read_only: Vec<_> = schema
            .entries("properties")
            .filter(|(_, property)| is_read_only(property))
            .map(|(name, _)| name.clone())
            .collect();
        schema
            .get_mut("properties")
            .and_then(Value::as_object_mut)
            .into_iter()
            .for_each(|properties| properties.retain(|name, _| !read_only.contains(name)));
        let mut required: Vec<_> = schema
            .texts("required")
            .filter(|name| read_only.iter().all(|other| other != name))
            .map(str::to_owned)
            .collect();
        required.dedup();
        if schema.text("type") == Some("file") || schema.text("format") == Some("binary") {
            schema.set("type", "string");
            schema.set("contentEncoding", "base64");
        }
        let is_nullable = schema.flag("nullable") || schema.flag("x-nullable");
        let Some(keywords) = schema.as_object_mut() else { return };
        keywords.retain(|keyword, value| {
            !keyword.starts_with("x-")
                && !DROPPED.contains(&keyword.as_str())
                && keyword != "required"
                && (!value.is_null() || keyword == "const")
        });
        keywords.extend((!required.is_empty()).then(|| ("required".to_owned(), json!(required))));
        if is_nullable {
            keywords
                .get_mut("enum")
                .and_then(Value::as_array_mut)
                .filter(|options| !options.contains(&Value::Null))
                .into_iter()
                .for_each(|options| options.push(Value::Null));
            keywords
                .get_mut("type")
                .filter(|kind| kind.is_string())
                .into_iter()
                .for_each(|kind| *kind = json!([kind, "null"]));
        }
    }
}
