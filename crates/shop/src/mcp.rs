//! The least of an MCP server that speaks 2026-07-28.

use protocol::{
    json::{At, Value, json},
    mcp::{self, Fault, Revision, code},
};

use crate::web::{Request, Response, respond};

pub fn unknown_method() -> Fault {
    Fault::new(code::METHOD_NOT_FOUND, "Method not found")
}

pub fn text(text: &str) -> Value {
    json!({ "content": [{ "type": "text", "text": text }] })
}

pub fn structured(value: &Value) -> Value {
    json!({ "content": [{ "type": "text", "text": value.to_string() }], "structuredContent": value })
}

/// The JSON-RPC response to a request. `handle` gets its method and its params.
pub fn response(message: &Value, handle: impl FnOnce(&str, &Value) -> Result<Value, Fault>) -> String {
    let (id, method) = (message.at("id").to_string(), message.text("method").unwrap_or_default());
    let capabilities = json!({ "tools": { "listChanged": true }, "prompts": {}, "resources": {} });
    let handled = match handle(method, message.at("params")) {
        Err(_) if method == "server/discover" => {
            Ok(json!({ "supportedVersions": [Revision::MODERN.as_str()], "capabilities": capabilities }))
        }
        handled => handled,
    };
    handled.map_or_else(
        |fault| fault.respond(Some(&id)),
        |mut result| {
            result.get("resultType").is_none().then(|| result.set("resultType", "complete"));
            mcp::response(&id, &result.to_string())
        },
    )
}

pub fn answer(request: &Request, handle: impl FnOnce(&str, &Value) -> Result<Value, Fault>) -> Response {
    respond(200, "application/json", response(&request.json(), handle))
}
