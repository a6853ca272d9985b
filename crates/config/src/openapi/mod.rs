//! Reads OpenAPI 3.0 and 3.1 and Swagger 2.0. A fault in one operation refuses that operation alone.

mod inputs;
mod schema;

use indexmap::IndexMap;
use protocol::{
    json::{At, Document, MAX_DEPTH, Map, Value, json},
    text::clip,
};
use rules::{
    catalog::rest::{BODY, Endpoint, Place},
    schema::Schema,
};

use crate::{Diagnostic, yaml::Yaml};

const METHODS: [&str; 7] = ["get", "put", "post", "delete", "patch", "head", "options"];

#[derive(Debug, Clone)]
pub struct Operation {
    /// Its `operationId`, or else its method and path as one word.
    pub name: String,
    pub method: String,
    pub base: String,
    pub path: String,
    /// Whether it comes from a document, rather than from `operations`.
    documented: bool,
}

#[derive(Debug, Default)]
pub struct Api {
    document: Value,
    pub operations: IndexMap<String, Operation>,
}

/// The path of the first server, with its variables at their defaults.
fn server(holder: &Value) -> Option<String> {
    let server = holder.list("servers").first()?;
    let fill = |url: String, (name, variable): (&String, &Value)| {
        url.replace(&format!("{{{name}}}"), &variable.at("default").plain())
    };
    Some(server.entries("variables").fold(server.text("url")?.to_owned(), fill))
}

fn path_of(url: &str) -> String {
    let path = url
        .split_once("//")
        .map_or(url, |(_, rest)| rest.split_once('/').map_or("", |(_, path)| path))
        .trim_start_matches("./")
        .trim_matches('/');
    if path.is_empty() || path == "." { String::new() } else { format!("/{path}") }
}

impl Api {
    pub fn read(file: &str, text: &str) -> Result<Self, Diagnostic> {
        let document = match Document::parse(text.to_owned(), MAX_DEPTH) {
            Ok(document) => document.root().to_value(),
            // JSON is YAML too, and the YAML reader gives lines with its errors.
            Err(_) => Yaml::parse(file.to_owned(), text.to_owned())?.value,
        };
        if !(document.at("openapi").plain().starts_with('3') || document.at("swagger").plain().starts_with('2')) {
            return Err(Diagnostic::error(
                file,
                1,
                "this is not an OpenAPI 3 or Swagger 2 document: it has no `openapi: 3.x` or `swagger: 2.0`",
            ));
        }
        let mut api = Self { document, operations: IndexMap::new() };
        let mut operations = IndexMap::new();
        for (path, item) in api.document.entries("paths").filter(|(path, _)| path.starts_with('/')) {
            let item = api.follow(item).unwrap_or(&Value::Null);
            for (method, operation) in METHODS.iter().filter_map(|method| Some((method, item.get(method)?))) {
                let words: Vec<_> =
                    path.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
                let made_up = format!("{method}_{}", words.join("_"));
                let name = operation
                    .text("operationId")
                    .filter(|name| !name.is_empty() && !operations.contains_key(*name))
                    .map_or(made_up, str::to_owned);
                let base = [operation, item, &api.document]
                    .into_iter()
                    .find_map(server)
                    .or(api.document.text("basePath").map(str::to_owned));
                let operation = Operation {
                    name: name.clone(),
                    method: method.to_uppercase(),
                    base: path_of(&base.unwrap_or_default()),
                    path: path.clone(),
                    documented: true,
                };
                operations.entry(name).or_insert(operation);
            }
        }
        api.operations = operations;
        Ok(api)
    }

    /// Where the document says that the API is, if it says.
    pub fn url(&self) -> Option<String> {
        let swagger = || {
            Some(format!(
                "{}://{}",
                self.document.texts("schemes").max().unwrap_or("https"),
                self.document.text("host")?
            ))
        };
        server(&self.document)
            .or_else(swagger)
            .and_then(|url| Some(url::Url::parse(&url).ok()?.origin().ascii_serialization()))
    }

    /// Adds an operation written like `GET /orders/{id}`.
    pub(crate) fn declare(&mut self, name: &str, line: &str) -> Result<(), String> {
        let (method, path) = line.trim().split_once(' ').map_or(("", ""), |(method, path)| (method, path.trim()));
        if !METHODS.contains(&method.to_lowercase().as_str())
            || !path.starts_with('/')
            || path.contains(char::is_whitespace)
        {
            return Err("expected a method and a path, like \"GET /orders/{id}\"".to_owned());
        }
        let operation = Operation {
            name: name.to_owned(),
            method: method.to_uppercase(),
            base: String::new(),
            path: path.to_owned(),
            documented: false,
        };
        self.operations
            .insert(name.to_owned(), operation)
            .map_or(Ok(()), |_| Err("the document already has an operation of this name".to_owned()))
    }

    /// The value that a `$ref` leads to, or the value itself.
    fn follow<'a>(&'a self, mut value: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..32 {
            let Some(reference) = value.text("$ref") else { return Ok(value) };
            value = self.referenced(reference)?;
        }
        Err("its references go round in a circle".to_owned())
    }

    fn referenced(&self, reference: &str) -> Result<&Value, String> {
        let shown = clip(reference, 120);
        let pointer = reference.strip_prefix('#').ok_or_else(|| format!("it refers to another document, {shown}"))?;
        let pointer = percent_encoding::percent_decode_str(pointer).decode_utf8_lossy();
        self.document.pointer(&pointer).ok_or_else(|| format!("it refers to {shown}, which is not in the document"))
    }

    /// The path item, and the operation in it.
    fn described(&self, operation: &Operation) -> (&Value, &Value) {
        let item = self
            .follow(self.document.at("paths").at(&operation.path))
            .ok()
            .filter(|_| operation.documented)
            .unwrap_or(&Value::Null);
        (item, item.at(&operation.method.to_lowercase()))
    }

    pub fn endpoint(&self, operation: &Operation) -> Result<Endpoint, String> {
        let inputs = self.inputs(operation)?;
        let path = operation.path.split('#').next().unwrap_or_default();
        if path.split('/').any(|segment| segment == "..")
            || !(path.chars().chain(operation.base.chars())).all(|c| c.is_ascii_graphic())
        {
            return Err("its path is not a plain URL path".to_owned());
        }
        Ok(Endpoint {
            method: operation.method.clone(),
            base: operation.base.clone(),
            path: path.to_owned(),
            parameters: inputs.parameters.into_iter().map(|input| input.parameter).collect(),
            body: inputs.body.map(|body| (body.media, body.encoding)),
            open: !operation.documented,
            never: Default::default(),
        })
    }

    pub fn summary(&self, operation: &Operation) -> String {
        let (_, described) = self.described(operation);
        described.text("summary").or(described.text("description")).unwrap_or_default().trim().to_owned()
    }

    /// The operation as a tool: its `description` and `inputSchema`.
    pub fn definition(&self, name: &str) -> Result<Value, String> {
        let operation = self.operations.get(name).ok_or("it is not in the document")?;
        let (inputs, mut converter) = (self.inputs(operation)?, schema::Converter::new(self));
        let (mut properties, mut required) = (Map::new(), Vec::new());
        let parameters = inputs.parameters.into_iter().map(|input| {
            (input.parameter.argument, input.schema, input.required || input.parameter.place == Place::Path)
        });
        for (name, schema, is_required) in
            parameters.chain(inputs.body.map(|body| (BODY.to_owned(), body.schema, body.required)))
        {
            required.extend(is_required.then(|| name.clone()));
            properties.insert(name, converter.convert(schema));
        }
        let mut input = json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": !operation.documented });
        Some(converter.finish()?)
            .filter(|definitions| !definitions.is_empty())
            .into_iter()
            .for_each(|definitions| input.set("$defs", definitions));
        let schema = Schema::new(input);
        if let Some(fault) = schema.fault() {
            return Err(format!("its schema is invalid: {}", clip(fault, 300)));
        }
        let (_, described) = self.described(operation);
        let mut texts: Vec<_> = ["summary", "description"]
            .iter()
            .filter_map(|key| described.text(key))
            .map(str::trim)
            .filter(|text| !text.is_empty())
            .collect();
        texts.dedup();
        let description = if texts.is_empty() {
            format!("{} {}", operation.method, operation.path)
        } else {
            clip(&texts.join("\n\n"), 2000).into_owned()
        };
        Ok(json!({ "name": name, "description": description, "inputSchema": schema.source() }))
    }
}
