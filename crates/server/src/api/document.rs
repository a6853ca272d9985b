//! The API's OpenAPI document, made from its routes.

use protocol::json::{At, Map, Value, json};

use crate::routes::{Access, Route};

fn operation(route: &Route) -> Value {
    let in_path = route.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<_> = in_path
        .map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }))
        .collect();
    let inputs = route.inputs.iter().map(|(name, kind)| {
        let schema = match kind.trim_end_matches('!') {
            "array" => json!({ "type": "array", "items": { "type": "string" } }),
            words if words.contains('|') => json!({ "type": "string", "enum": words.split('|').collect::<Vec<_>>() }),
            kind => json!({ "type": kind }),
        };
        (*name, schema, kind.ends_with('!'))
    });
    let words: Vec<_> =
        route.path.split(|c: char| !c.is_alphanumeric()).filter(|word| !["", "api"].contains(word)).collect();
    let content = |schema: Value| json!({ "application/json": { "schema": schema } });
    let mut operation = json!({
        "operationId": format!("{}_{}", route.method.to_lowercase(), words.join("_")),
        "summary": route.summary,
        "description": match route.access {
            Access::Anyone => "For anyone.",
            Access::User => "For any user, and what concerns them.",
            Access::Auditor => "For auditors and administrators.",
            Access::Admin => "For administrators.",
        },
        "responses": {
            "200": { "description": "Done.", "content": content(json!({})) },
            "default": { "description": "Why it was not done.", "content": content(json!({ "type": "object", "properties": { "error": { "type": "string" } }, "required": ["error"] })) },
        },
    });
    if route.method == "GET" {
        parameters.extend(inputs.map(
            |(name, schema, required)| json!({ "name": name, "in": "query", "required": required, "schema": schema }),
        ));
    } else if !route.inputs.is_empty() {
        let required: Vec<_> = inputs.clone().filter(|(.., required)| *required).map(|(name, ..)| name).collect();
        let properties: Map<_, _> = inputs.map(|(name, schema, _)| (name.to_owned(), schema)).collect();
        operation.set("requestBody", json!({ "required": !required.is_empty(), "content": content(json!({ "type": "object", "properties": properties, "required": required })) }));
    }
    (route.access == Access::Anyone).then(|| operation.set("security", json!([])));
    operation.set("parameters", parameters);
    operation
}

pub(super) fn openapi(routes: &[Route]) -> Value {
    let mut paths = Map::new();
    for route in routes {
        paths.entry(route.path).or_insert_with(|| json!({})).set(&route.method.to_lowercase(), operation(route));
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Vouchsafe", "version": env!("CARGO_PKG_VERSION"), "description": "Takes a token for /api, such as `vouchsafe token --for api` makes. An agent's token is refused." },
        "security": [{ "token": [] }],
        "components": { "securitySchemes": { "token": { "type": "http", "scheme": "bearer", "bearerFormat": "JWT" } } },
        "paths": paths,
    })
}
