//! Compiles what upstreams expose as it is: tools, REST operations, prompts and resources.

use std::{borrow::Cow, sync::Arc};

use protocol::{
    json::{At as _, Map, Value, json},
    mcp::header::Mirror,
};
use rules::{
    catalog::{Arguments, Effect, KeyPlace, Kind, Target, Tool, Via, With, published_name, rest::Place},
    schema::{Schema, modernise, root_properties},
};

use super::{
    Compiler,
    tool::{Draft, is_open},
    upstream::{Catalog, is_glob},
};
use crate::{
    Passage,
    diagnostic::At,
    file::{self, Either},
};

/// Takes an argument out of a schema, following local references on the way to it.
fn remove_argument(root: &mut Value, path: &[String]) {
    let Some((name, above)) = path.split_last() else { return };
    let follow = |pointer: String| {
        root.pointer(&pointer).and_then(|schema| schema.text("$ref")?.strip_prefix('#')).map_or(pointer, str::to_owned)
    };
    let pointer =
        above.iter().fold(follow(String::new()), |pointer, name| follow(format!("{pointer}/properties/{name}")));
    let Some(holder) = root.pointer_mut(&pointer) else { return };
    holder.get_mut("properties").and_then(Value::as_object_mut).map(|properties| properties.shift_remove(name));
    holder
        .get_mut("required")
        .and_then(Value::as_array_mut)
        .into_iter()
        .for_each(|required| required.retain(|other| other != name));
}

/// The members of an upstream's definition that are published as they were reviewed.
fn reviewed_entry(definition: &Value) -> Value {
    let is_kept = |(key, value): &(&String, &Value)| {
        !value.is_null()
            && ["name", "title", "description", "inputSchema", "outputSchema", "arguments"].contains(&key.as_str())
    };
    let mut entry = Value::Object(
        definition
            .as_object()
            .into_iter()
            .flatten()
            .filter(is_kept)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
    );
    match entry.get_mut("outputSchema") {
        Some(schema) if schema.text("type") == Some("object") => modernise(schema),
        // Clients of the handshake revisions refuse a whole list over one such schema. It is still enforced.
        _ => drop(entry.as_object_mut().map(|entry| entry.shift_remove("outputSchema"))),
    }
    entry
}

impl Compiler<'_> {
    pub(super) fn exposed_tools(&mut self) -> Vec<(At, Tool)> {
        let mut tools = Vec::new();
        for (upstream, settings) in &self.config.file.upstreams {
            let Some(catalog) = self.upstreams.get(upstream.as_str()) else { continue };
            let at = catalog.at.key("expose");
            let offered: Vec<String> = match &catalog.api {
                Some(api) => api
                    .operations
                    .values()
                    .filter(|operation| !catalog.forbids(operation))
                    .map(|operation| operation.name.clone())
                    .collect(),
                None => catalog
                    .accepted
                    .keys()
                    .filter(|(kind, name)| *kind == Kind::Tool && !catalog.wanted.never.is_match(name))
                    .map(|(_, name)| name.to_string())
                    .collect(),
            };
            let chosen: Vec<_> =
                offered.iter().filter_map(|name| Some((name, catalog.wanted.exposure(settings, name)?))).collect();
            for (key, entry) in &settings.expose {
                let at = at.key(key);
                self.refuse_keys(
                    &at,
                    &["input", "output", "optional", "opaque", "steps", "result"],
                    "this is only for task tools, under `tools`",
                );
                if matches!(entry, Either::Full(tool) if tool.effect.is_none()) {
                    self.error(&at, "the key `effect` is required: read, write or critical");
                }
                if is_glob(key) {
                    self.refuse_keys(
                        &at,
                        &["name", "id"],
                        "a glob can match many tools, so it can't have one name or id",
                    );
                } else if chosen.iter().all(|(name, _)| *name != key) {
                    self.target(&at, &format!("{upstream}.{key}"));
                }
            }
            for (name, (key, settings)) in chosen {
                tools.extend(
                    self.exposed_tool(&at.key(key), upstream, name, &settings, is_glob(key))
                        .map(|tool| (at.key(key), tool)),
                );
            }
        }
        tools
    }

    fn exposed_tool(
        &mut self,
        at: &At,
        upstream: &str,
        name: &str,
        settings: &file::Tool,
        by_glob: bool,
    ) -> Option<Tool> {
        let catalog = self.upstreams.get_mut(upstream)?;
        let published =
            settings.name.clone().unwrap_or_else(|| published_name(&catalog.settings.prefix(upstream), name));
        let made = catalog.target(name).and_then(|target| {
            let definition = match (&target.via, &catalog.api) {
                (Via::Rest(endpoint), _)
                    if by_glob && settings.effect == Some(Effect::Read) && !endpoint.only_reads() =>
                {
                    return Err(format!(
                        "{upstream}.{name} is a {}, so a glob can't call it a `read`; name it, if it changes nothing",
                        endpoint.method
                    ));
                }
                (_, Some(api)) => {
                    Cow::Owned(api.definition(name).map_err(|why| format!("{upstream}.{name} can't be served: {why}"))?)
                }
                (_, None) => Cow::Borrowed(
                    catalog.accepted.get(&(Kind::Tool, name)).map_or(&Value::Null, |definition| &definition.body.0),
                ),
            };
            Ok((target, definition))
        });
        match made {
            Ok((target, definition)) => {
                let output =
                    definition.get("outputSchema").filter(|schema| schema.is_object()).cloned().map(Schema::new);
                self.pass_through(at, published, settings, target, reviewed_entry(&definition), output)
            }
            // One operation that can't be served leaves the others under its glob alone.
            Err(why) if by_glob => {
                self.warn(at, why);
                None
            }
            Err(why) => self.or_error(at, Err(why)),
        }
    }

    fn pass_through(
        &mut self,
        at: &At,
        name: String,
        settings: &file::Tool,
        target: Arc<Target>,
        mut entry: Value,
        output: Option<Schema>,
    ) -> Option<Tool> {
        let effect = settings.effect?;
        let mut input = entry.get_mut("inputSchema").map(Value::take).unwrap_or_default();
        entry.get("arguments").is_some().then(|| entry.as_object_mut().map(|entry| entry.shift_remove("inputSchema")));
        let (resources, before) = self.resources_of(at, settings, &input);
        let names = if effect == Effect::Read { before.clone() } else { before.with_fields("operation", ["id"]) };
        let file::Tool { timeout, refused, accepted, recover, undo, .. } = settings.clone();
        let call = self.invoke(target.clone(), With::Arguments, timeout);
        let step = self.step(
            at,
            &file::Step { refused, accepted, recover, undo, ..file::Step::default() },
            call,
            effect != Effect::Read,
            &names,
        );

        let minted = match (step.resend.as_ref().map(|resend| &resend.key), &target.via) {
            (Some(KeyPlace::Argument(path)), _) => path.clone(),
            (Some(KeyPlace::Header(header)), Via::Rest(endpoint)) => {
                let parameter = endpoint
                    .parameters
                    .iter()
                    .find(|parameter| parameter.place == Place::Header && parameter.name.eq_ignore_ascii_case(header));
                parameter.map(|parameter| parameter.argument.clone()).into_iter().collect()
            }
            _ => Vec::new(),
        };
        remove_argument(&mut input, &minted);
        let declared: Vec<_> = root_properties(&input).into_iter().map(|(name, _)| name.clone()).collect();
        if let Some(send) = &settings.send {
            for name in declared.iter().filter(|name| !send.contains(name)) {
                if input.texts("required").any(|required| required == name) {
                    self.error(
                        &at.key("send"),
                        format!("{} requires `{name}`, which `send` leaves out", target.label()),
                    );
                }
                remove_argument(&mut input, std::slice::from_ref(name));
            }
        }
        let send = settings.send.clone().or_else(|| (target.third_party && !is_open(&input)).then_some(declared));
        let arguments = Arguments {
            mirrors: Mirror::all(&input).unwrap_or_default(),
            schema: Schema::new(input),
            defaults: Map::new(),
            send,
            minted,
        };
        Some(self.finish(Draft {
            at,
            name,
            settings,
            effect,
            entry,
            arguments,
            resources,
            names: (before, names),
            steps: vec![step],
            result: None,
            output,
            closed: false,
        }))
    }

    /// A `read` tool that stands for something other than a tool.
    fn reader(&mut self, upstream: &str, key: &str, name: &str, target: Target, entry: Value) -> Option<(At, Tool)> {
        let (at, prefix) =
            (At::of(&["upstreams", upstream, key]), self.config.file.upstreams.get(upstream)?.prefix(upstream));
        let name = published_name(if key == "prompts" { &prefix } else { "" }, name);
        let settings =
            file::Tool { effect: Some(Effect::Read), id: Some(format!("{key}:{name}")), ..file::Tool::default() };
        Some((at.clone(), self.pass_through(&at, name, &settings, Arc::new(target), entry, None)?))
    }

    pub(super) fn prompts(&mut self) -> Vec<(At, Tool)> {
        let of_catalog = |catalog: &Catalog<'_>| {
            let wanted = catalog.accepted.values().filter(|definition| {
                definition.kind == Kind::Prompt && catalog.wanted.covers(Kind::Prompt, &definition.name)
            });
            wanted
                .map(|definition| {
                    (
                        catalog.mcp_target("prompts/get", Some(Kind::Prompt), &definition.name),
                        reviewed_entry(&definition.body.0),
                    )
                })
                .collect::<Vec<_>>()
        };
        let found: Vec<_> = self.upstreams.values().flat_map(of_catalog).collect();
        let compile = |(target, mut entry): (Target, Value)| {
            let arguments = entry.list("arguments").to_vec();
            let properties: Map<_, _> = arguments
                .iter()
                .filter_map(|argument| Some((argument.text("name")?.to_owned(), json!({ "type": "string" }))))
                .collect();
            let required: Vec<_> = arguments
                .iter()
                .filter(|argument| argument.flag("required"))
                .filter_map(|argument| argument.text("name"))
                .collect();
            entry.set("inputSchema", json!({ "type": "object", "properties": properties, "required": required }));
            entry.set("arguments", arguments);
            self.reader(&target.upstream.clone(), "prompts", &target.name.clone(), target, entry)
        };
        found.into_iter().filter_map(compile).collect()
    }

    pub(super) fn passages(&mut self) -> Vec<Passage> {
        let object = |properties: Value, required: &[&str]| json!({ "inputSchema": { "type": "object", "properties": properties, "required": required } });
        let mut passages = Vec::new();
        for (upstream, _) in self
            .config
            .file
            .upstreams
            .iter()
            .filter(|(_, settings)| !settings.resources.is_empty() || !settings.prompts.is_empty())
        {
            let Some(catalog) = self.upstreams.get(upstream.as_str()) else { continue };
            let (uris, never) = (catalog.wanted.resources.clone(), catalog.wanted.never.clone());
            let [read, complete] =
                ["resources/read", "completion/complete"].map(|method| catalog.mcp_target(method, None, method));
            let read = self.reader(
                upstream,
                "resources",
                &format!("{upstream}_resources"),
                read,
                object(json!({ "uri": { "type": "string" } }), &["uri"]),
            );
            let asked = json!({ "ref": { "type": "object" }, "argument": { "type": "object" }, "context": { "type": "object" } });
            let complete = self.reader(
                upstream,
                "resources",
                &format!("{upstream}_completions"),
                complete,
                object(asked, &["ref", "argument"]),
            );
            passages.extend(read.zip(complete).map(|((_, read), (_, complete))| Passage {
                upstream: upstream.clone(),
                uris,
                never,
                read: Arc::new(read),
                complete: Arc::new(complete),
            }));
        }
        passages
    }
}
