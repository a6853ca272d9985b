//! Compiles the tools under `tools`.

use protocol::{
    json::{Map, Value, json},
    mcp::header::Mirror,
};
use rules::{
    catalog::{Arguments, Effect, Tool},
    expr::Use,
    schema::{Schema, for_each_subschema, is_closed},
};

use super::{Compiler, tool::Draft};
use crate::{
    diagnostic::{At, suggest},
    file,
};

/// A validator ignores a keyword that it doesn't know, so a misspelt bound would quietly bound nothing.
const KEYWORDS: &str = "type enum const default description title examples format pattern minLength maxLength minimum maximum \
    exclusiveMinimum exclusiveMaximum multipleOf items prefixItems minItems maxItems uniqueItems contains minContains maxContains \
    properties required additionalProperties patternProperties propertyNames minProperties maxProperties dependentRequired \
    dependentSchemas allOf anyOf oneOf not if then else unevaluatedItems unevaluatedProperties deprecated readOnly writeOnly \
    contentEncoding contentMediaType $ref $defs $comment";

impl Compiler<'_> {
    pub(super) fn task_tools(&mut self) -> Vec<(At, Tool)> {
        let config = self.config;
        let compile = |(name, settings): (&String, _)| {
            let at = At::of(&["tools", name]);
            self.task_tool(&at, name, settings).map(|tool| (at, tool))
        };
        config.file.tools.iter().filter_map(compile).collect()
    }

    /// Refuses the keys that belong to the other kind of tool.
    pub(super) fn refuse_keys(&mut self, at: &At, keys: &[&str], why: &str) {
        let given = at.0.iter().fold(&self.config.tree, |value, key| protocol::json::At::at(value, key));
        keys.iter().filter(|key| given.get(key).is_some()).for_each(|key| self.error(&at.key(key), why));
    }

    fn task_tool(&mut self, at: &At, name: &str, settings: &file::Tool) -> Option<Tool> {
        self.refuse_keys(
            at,
            &["timeout", "refused", "accepted", "recover", "undo"],
            "in a task tool this belongs on a step",
        );
        self.refuse_keys(at, &["name", "send"], "this is only for tools under `expose`");
        let effect =
            self.or_error(at, settings.effect.ok_or("the key `effect` is required: read, write or critical"))?;
        if settings.steps.is_empty() {
            self.error(at, "a task tool needs at least one entry under `steps`");
        }
        let (none, declared) = (Map::new(), || settings.input.iter().chain(&settings.output).flat_map(Map::keys));
        for name in settings.optional.iter().filter(|name| declared().all(|known| known != *name)) {
            self.error(
                &at.key("optional"),
                format!("`{name}` is not in `input` or `output`; {}", suggest(name, declared().map(String::as_str))),
            );
        }
        let properties = settings.input.as_ref().unwrap_or(&none);
        let input = self.object_schema(&at.key("input"), properties, settings);
        let output =
            settings.output.as_ref().map(|properties| self.object_schema(&at.key("output"), properties, settings));
        let defaults = properties
            .iter()
            .filter_map(|(name, schema)| Some((name.clone(), schema.get("default")?.clone())))
            .collect();
        let mirrors = self.or_error(&at.key("input"), Mirror::all(input.source())).unwrap_or_default();

        let (resources, before) = self.resources_of(at, settings, input.source());
        let mut names = if effect == Effect::Read { before.clone() } else { before.with_fields("operation", ["id"]) };
        let mut steps = Vec::new();
        for (index, step) in settings.steps.iter().enumerate() {
            let at = at.key("steps").key(index);
            steps.extend(self.task_step(&at, step, effect, &names));
            if let Some(id) = &step.id {
                self.check_name(&at.key("id"), id, &names);
                names = names.with(id);
            }
        }
        let result =
            settings.result.as_ref().map(|result| self.template(&at.key("result"), result, Use::Shown, &names));
        if let (Some(Value::Object(given)), Some(declared)) = (&settings.result, &settings.output) {
            given
                .keys()
                .filter(|name| !declared.contains_key(*name))
                .for_each(|name| self.error(&at.key("result").key(name), "this is not in `output`"));
            let missing =
                declared.keys().filter(|name| !given.contains_key(*name) && !settings.optional.contains(name));
            missing.for_each(|name| {
                self.error(
                    &at.key("output").key(name),
                    "`result` never gives this; add it there, or list it under `optional`",
                )
            });
        }
        let mut entry = json!({ "name": name, "description": settings.description.as_deref().unwrap_or_default(), "inputSchema": null });
        output.iter().for_each(|output| protocol::json::At::set(&mut entry, "outputSchema", output.source().clone()));
        let closed = settings
            .output
            .as_ref()
            .is_some_and(|output| output.iter().all(|(name, schema)| is_closed(name, schema, &settings.opaque)));
        let arguments = Arguments { schema: input, defaults, send: None, minted: Vec::new(), mirrors };
        Some(self.finish(Draft {
            at,
            name: name.to_owned(),
            settings,
            effect,
            entry,
            arguments,
            resources,
            names: (before, names),
            steps,
            result,
            output,
            closed,
        }))
    }

    fn object_schema(&mut self, at: &At, properties: &Map<String, Value>, settings: &file::Tool) -> Schema {
        for (name, schema) in properties {
            let mut unknown = Vec::new();
            for_each_subschema(&mut schema.clone(), &mut |schema| {
                let keywords = schema.as_object().into_iter().flat_map(Map::keys);
                unknown.extend(
                    keywords
                        .filter(|keyword| {
                            !keyword.starts_with("x-") && KEYWORDS.split(' ').all(|known| known != *keyword)
                        })
                        .cloned(),
                );
            });
            unknown.iter().for_each(|keyword| {
                self.error(
                    &at.key(name).key(keyword),
                    format!("unknown keyword `{keyword}`; {}", suggest(keyword, KEYWORDS.split(' '))),
                )
            });
            let default =
                schema.get("default").and_then(|default| protocol::json::Document::own(default.to_string()).ok());
            if default.is_some_and(|default| !Schema::new(schema.clone()).accepts(default.root())) {
                self.error(&at.key(name).key("default"), "the default does not fit its own schema");
            }
        }
        let required: Vec<_> = properties
            .iter()
            .filter(|(name, schema)| schema.get("default").is_none() && !settings.optional.contains(name))
            .map(|(name, _)| name)
            .collect();
        let schema = Schema::new(
            json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false }),
        );
        if self.checked_schemas.insert(schema.source().to_string())
            && let Some(fault) = schema.fault()
        {
            let name = fault.rsplit_once("(at #/properties/").and_then(|(_, rest)| rest.split(['/', ')']).next());
            self.error(
                &name.map_or_else(|| at.clone(), |name| at.key(name)),
                format!("this is not a valid JSON Schema: {fault}"),
            );
        }
        schema
    }
}
