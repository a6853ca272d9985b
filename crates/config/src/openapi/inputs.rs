//! An operation's parameters and body, the same for every version of the format.

use protocol::{
    json::{At, Map, Value, json},
    mcp::header::is_token,
};
use rules::catalog::rest::{BODY, Encoding, Parameter, Place, Style};

use super::{Api, Operation};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";

/// Headers that the gateway or HTTP itself sets, or that could change what a request means.
const OUR_HEADERS: [&str; 12] = [
    "accept",
    "accept-encoding",
    "authorization",
    "connection",
    "content-length",
    "content-type",
    "cookie",
    "host",
    "te",
    "transfer-encoding",
    "upgrade",
    "x-http-method-override",
];

pub(super) struct Input {
    pub(super) parameter: Parameter,
    pub(super) schema: Value,
    pub(super) required: bool,
}

pub(super) struct Body {
    pub(super) media: String,
    pub(super) encoding: Encoding,
    pub(super) schema: Value,
    pub(super) required: bool,
}

pub(super) struct Inputs {
    pub(super) parameters: Vec<Input>,
    pub(super) body: Option<Body>,
}

/// How a list or an object is written, from OpenAPI 3's `style` or Swagger's `collectionFormat`.
fn styled(name: &str, place: Place, described: &Value) -> Parameter {
    let default = if matches!(place, Place::Path | Place::Header) { Style::Simple } else { Style::Form };
    let (style, explode) =
        match described.text("collectionFormat").or((described.text("type") == Some("array")).then_some("csv")) {
            _ if described.get("content").is_some() => (Style::Json, false),
            Some("ssv") => (Style::Space, false),
            Some("tsv") => (Style::Tab, false),
            Some("pipes") => (Style::Pipe, false),
            Some(format) => (default, format == "multi"),
            None => {
                let style = described.text("style").and_then(|style| style.parse().ok()).unwrap_or(default);
                (style, described.at("explode").as_bool().unwrap_or(style == Style::Form))
            }
        };
    Parameter { name: name.to_owned(), argument: name.to_owned(), place, style, explode }
}

/// Swagger puts a parameter's schema keywords on the parameter itself.
fn schema_of(parameter: &Value) -> Value {
    let of_content = || parameter.entries("content").next().map(|(_, media)| media.at("schema"));
    let mut schema =
        parameter.get("schema").or_else(of_content).filter(|schema| schema.is_object()).cloned().unwrap_or_else(|| {
            let is_keyword = |(key, _): &(&String, &Value)| {
                ![
                    "name",
                    "in",
                    "required",
                    "collectionFormat",
                    "allowEmptyValue",
                    "style",
                    "explode",
                    "content",
                    "schema",
                ]
                .contains(&key.as_str())
            };
            Value::Object(
                parameter
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(is_keyword)
                    .map(|(key, value)| (key.clone(), value.clone()))
                    .collect(),
            )
        });
    parameter.text("description").into_iter().for_each(|description| schema.set("description", description));
    schema
}

impl Api {
    pub(super) fn inputs(&self, operation: &Operation) -> Result<Inputs, String> {
        let (item, described) = self.described(operation);
        let mut declared: Vec<&Value> = Vec::new();
        for parameter in item.list("parameters").iter().chain(described.list("parameters")) {
            let parameter = self.follow(parameter)?;
            declared
                .retain(|earlier| (earlier.at("name"), earlier.at("in")) != (parameter.at("name"), parameter.at("in")));
            declared.push(parameter);
        }
        let mut parameters = Vec::new();
        for name in operation.path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)) {
            let found = declared
                .iter()
                .find(|parameter| parameter.text("in") == Some("path") && parameter.text("name") == Some(name));
            let schema =
                found.map_or_else(|| json!({ "type": ["string", "integer"] }), |parameter| schema_of(parameter));
            if parameters.iter().all(|input: &Input| input.parameter.name != name) {
                parameters.push(Input {
                    parameter: styled(name, Place::Path, found.unwrap_or(&&Value::Null)),
                    schema,
                    required: true,
                });
            }
        }
        for parameter in &declared {
            let (Some(name), Some(Ok(place))) = (parameter.text("name"), parameter.text("in").map(str::parse::<Place>))
            else {
                continue;
            };
            let is_ours = place == Place::Header
                && (!is_token(name) || OUR_HEADERS.contains(&name.to_ascii_lowercase().as_str()));
            if place != Place::Path && !is_ours && !self.is_credential(name, place) {
                parameters.push(Input {
                    parameter: styled(name, place, parameter),
                    schema: schema_of(parameter),
                    required: parameter.flag("required"),
                });
            }
        }
        let mut taken = vec![BODY.to_owned()];
        for Input { parameter, .. } in &mut parameters {
            if taken.contains(&parameter.argument) {
                parameter.argument = format!("{}_{}", parameter.place, parameter.name);
            }
            taken.push(parameter.argument.clone());
        }
        let body = match described.get("requestBody") {
            Some(body) => self.body(self.follow(body)?)?,
            None if operation.documented => self.swagger_body(described, &declared)?,
            None if matches!(operation.method.as_str(), "GET" | "HEAD") => None,
            None => Some(Body {
                media: JSON.to_owned(),
                encoding: Encoding::Json,
                schema: json!({ "description": "The request's JSON body." }),
                required: false,
            }),
        };
        Ok(Inputs { parameters, body })
    }

    fn is_credential(&self, name: &str, place: Place) -> bool {
        let mut schemes = self
            .document
            .at("components")
            .entries("securitySchemes")
            .chain(self.document.entries("securityDefinitions"));
        schemes.any(|(_, scheme)| {
            scheme.text("in") == Some(place.as_str())
                && scheme.text("name").is_some_and(|known| known.eq_ignore_ascii_case(name))
        })
    }

    fn body(&self, described: &Value) -> Result<Option<Body>, String> {
        let rank = |media: &str| match media.split(';').next().unwrap_or_default().trim() {
            JSON => Some(0),
            other if other.ends_with("+json") || other.ends_with("/json") || other.ends_with("/*") => Some(1),
            FORM => Some(2),
            MULTIPART => Some(3),
            other if other.starts_with("text/") => Some(4),
            _ => None,
        };
        let best = described
            .entries("content")
            .filter_map(|(media, content)| Some((rank(media)?, media, content)))
            .min_by_key(|(rank, ..)| *rank);
        let Some((rank, media, content)) = best else {
            let offered: Vec<_> = described.entries("content").map(|(media, _)| media.as_str()).collect();
            return if offered.is_empty() {
                Ok(None)
            } else {
                Err(format!(
                    "its body is {}, which a model can't write; JSON, forms and text are supported",
                    offered.join(" or ")
                ))
            };
        };
        let mut schema =
            content.get("schema").filter(|schema| schema.is_object()).cloned().unwrap_or_else(|| json!({}));
        let encoding = match rank {
            0 | 1 => Encoding::Json,
            2 => Encoding::Form(
                content.entries("encoding").map(|(name, encoding)| styled(name, Place::Query, encoding)).collect(),
            ),
            3 => {
                let is_file = |field: &Value| {
                    field.text("format") == Some("binary")
                        || field.text("type") == Some("file")
                        || field.get("contentMediaType").is_some()
                };
                let files = self
                    .follow(&schema)?
                    .entries("properties")
                    .filter(|(_, field)| is_file(field) || is_file(field.at("items")));
                Encoding::Multipart(files.map(|(name, _)| name.clone()).collect())
            }
            _ => Encoding::Text,
        };
        described.text("description").into_iter().for_each(|description| schema.set("description", description));
        Ok(Some(Body {
            media: if media.contains('*') { JSON.to_owned() } else { media.clone() },
            encoding,
            schema,
            required: described.flag("required"),
        }))
    }

    /// Says a Swagger body as OpenAPI 3 would.
    fn swagger_body(&self, described: &Value, declared: &[&Value]) -> Result<Option<Body>, String> {
        let consumes: Vec<_> = if described.get("consumes").is_some() {
            described.texts("consumes").collect()
        } else {
            self.document.texts("consumes").collect()
        };
        if let Some(body) = declared.iter().find(|parameter| parameter.text("in") == Some("body")) {
            let media = consumes.iter().copied().chain(consumes.is_empty().then_some(JSON));
            let content: Map<_, _> =
                media.map(|media| (media.to_owned(), json!({ "schema": body.at("schema") }))).collect();
            return self.body(&json!({ "content": content, "required": body.flag("required"), "description": body.at("description") }));
        }
        let fields: Vec<_> = declared
            .iter()
            .filter(|parameter| parameter.text("in") == Some("formData"))
            .filter_map(|field| Some((field.text("name")?, *field)))
            .collect();
        if fields.is_empty() {
            return Ok(None);
        }
        let properties: Map<_, _> = fields.iter().map(|(name, field)| (name.to_string(), schema_of(field))).collect();
        let encoding: Map<_, _> = fields.iter().map(|(name, field)| (name.to_string(), (*field).clone())).collect();
        let required: Vec<_> =
            fields.iter().filter(|(_, field)| field.flag("required")).map(|(name, _)| name).collect();
        let media =
            if consumes.contains(&MULTIPART) || fields.iter().any(|(_, field)| field.text("type") == Some("file")) {
                MULTIPART
            } else {
                FORM
            };
        let content = json!({ "schema": { "type": "object", "properties": properties, "required": required }, "encoding": encoding });
        self.body(&json!({ "content": { media: content }, "required": !required.is_empty() }))
    }
}
