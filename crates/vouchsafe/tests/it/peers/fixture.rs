//! The server that the conformance suite's scenarios describe. It speaks only 2026-07-28.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use protocol::json::{At, Value, json};
use protocol::mcp::{Fault, code, meta, notification};
use shop::{mcp, web};

use crate::mocks::Mock;

const TOOLS: &str = "simple_text image_content audio_content embedded_resource multiple_content_types error_handling \
    tool_with_progress tool_with_logging logging_tool sampling elicitation elicitation_sep1034_defaults \
    elicitation_sep1330_enums missing_capability streaming_elicitation trigger_tool_change trigger_prompt_change changing";
const ROUND_TRIPS: &str =
    "elicitation sampling list_roots request_state multiple_inputs multi_round tampered_state capabilities";
const PROMPTS: &str = "simple_prompt prompt_with_arguments prompt_with_embedded_resource prompt_with_image input_required_result_prompt changing";
const BYTES: &str = "AAECAw==";

/// Whether the definitions named `test_changing` have changed: the tool's, and the prompt's.
type Changed = [AtomicBool; 2];

fn text(text: impl Into<Value>) -> Value {
    json!({ "type": "text", "text": text.into() })
}

fn media(kind: &str, format: &str) -> Value {
    json!({ "type": kind, "data": BYTES, "mimeType": format!("{kind}/{format}") })
}

fn embedded(uri: &str) -> Value {
    json!({ "type": "resource", "resource": { "uri": uri, "mimeType": "text/plain", "text": "An embedded resource." } })
}

fn form(properties: Value) -> Value {
    let schema = json!({ "type": "object", "properties": properties });
    json!({ "method": "elicitation/create", "params": { "message": "Please fill this in.", "requestedSchema": schema } })
}

fn choices() -> Value {
    let (plain, titled) = (json!(["a", "b"]), json!([{ "const": "a", "title": "A" }, { "const": "b", "title": "B" }]));
    json!({
        "untitledSingle": { "type": "string", "enum": plain },
        "titledSingle": { "type": "string", "oneOf": titled },
        "legacyEnum": { "type": "string", "enum": plain, "enumNames": ["A", "B"] },
        "untitledMulti": { "type": "array", "items": { "type": "string", "enum": plain } },
        "titledMulti": { "type": "array", "items": { "anyOf": titled } },
    })
}

/// What a tool or a prompt needs answered in this round.
fn questions(name: &str, params: &Value) -> Value {
    let ask_for = |field: &str| form(json!({ field: { "type": "string" } }));
    let messages = json!([{ "role": "user", "content": text("Say something.") }]);
    let sampling = json!({ "method": "sampling/createMessage", "params": { "messages": messages, "maxTokens": 100 } });
    let roots = json!({ "method": "roots/list", "params": {} });
    match name.trim_start_matches("input_required_result_") {
        "elicitation" | "streaming_elicitation" => json!({ "user_name": ask_for("name") }),
        "sampling" | "capabilities" => json!({ "capital_question": sampling }),
        "list_roots" => json!({ "client_roots": roots }),
        "request_state" | "tampered_state" => json!({ "confirm": form(json!({ "ok": { "type": "boolean" } })) }),
        "multiple_inputs" => json!({ "user_name": ask_for("name"), "greeting": sampling, "client_roots": roots }),
        "multi_round"
            if params.text("requestState") == Some("step2") || params.at("inputResponses").get("step1").is_some() =>
        {
            json!({ "step2": ask_for("color") })
        }
        "multi_round" => json!({ "step1": ask_for("name") }),
        "prompt" => json!({ "user_context": ask_for("context") }),
        "elicitation_sep1330_enums" => json!({ "form": form(choices()) }),
        "elicitation_sep1034_defaults" => json!({ "form": form(json!({
            "name": { "type": "string", "default": "John Doe" },
            "age": { "type": "integer", "default": 30 },
            "score": { "type": "number", "default": 95.5 },
            "status": { "type": "string", "enum": ["active", "inactive", "pending"], "default": "active" },
            "verified": { "type": "boolean", "default": true },
        })) }),
        _ => json!({}),
    }
}

fn call(name: &str, params: &Value, changed: &Changed) -> Result<Value, Fault> {
    let content = match name {
        "image_content" => json!([media("image", "png")]),
        "audio_content" => json!([media("audio", "wav")]),
        "embedded_resource" => json!([embedded("test://embedded-resource")]),
        "multiple_content_types" => json!([text("Several."), media("image", "png"), embedded("test://mixed")]),
        "error_handling" => return Ok(json!({ "isError": true, "content": [text("It fails on purpose.")] })),
        "missing_capability" if params.at("_meta").at(meta::CAPABILITIES).get("sampling").is_none() => {
            let data = json!({ "requiredCapabilities": { "sampling": {} } });
            return Err(Fault::new(code::MISSING_CAPABILITY, "It needs sampling.").with_data(data));
        }
        "trigger_tool_change" | "trigger_prompt_change" => {
            json!([text(changed[usize::from(name.contains("prompt"))].fetch_not(Relaxed).to_string())])
        }
        _ if params.text("requestState") == Some("confirm") => json!([text("state-ok")]),
        _ => json!([text(format!("Done. {}", params.at("inputResponses")))]),
    };
    Ok(json!({ "content": content }))
}

fn list(names: &str, prefix: &str, has_changed: &AtomicBool, more: Value) -> Vec<Value> {
    let define = |name| {
        let (mut definition, is_changed) = (more.clone(), name == "changing" && has_changed.load(Relaxed));
        definition.set("name", format!("test_{prefix}{name}"));
        definition.set("description", if is_changed { "Changed." } else { "For a scenario." });
        definition
    };
    names.split(' ').map(define).collect()
}

fn handle(method: &str, params: &Value, changed: &Changed) -> Result<Value, Fault> {
    let (name, uri) = (params.text("name").unwrap_or_default().trim_start_matches("test_"), params.at("uri").plain());
    let (asked, arguments) = (questions(name, params), params.at("arguments"));
    let mut keys = asked.as_object().unwrap().keys();
    if let Some(open) = keys.find(|key| !params.at("inputResponses").at(key).is_object()) {
        return Ok(json!({ "resultType": "input_required", "inputRequests": asked, "requestState": open }));
    }
    let words = json!({ "type": "string" });
    let takes = json!({ "inputSchema": { "type": "object", "properties": { "prompt": words, "message": words } } });
    let resource =
        |name: &str| json!({ "uri": format!("test://{name}"), "name": name, "description": "For a scenario." });
    Ok(match method {
        "tools/list" => {
            let round_trips = list(ROUND_TRIPS, "input_required_result_", &changed[0], takes.clone());
            json!({ "tools": ([list(TOOLS, "", &changed[0], takes), round_trips].concat()) })
        }
        "tools/call" => call(name, params, changed)?,
        "prompts/list" => {
            let takes = ["arg1", "arg2", "resourceUri"].map(|name| json!({ "name": name }));
            json!({ "prompts": list(PROMPTS, "", &changed[1], json!({ "arguments": takes })) })
        }
        "prompts/get" => json!({ "messages": [{ "role": "user", "content": match name {
            "prompt_with_embedded_resource" => embedded(&arguments.at("resourceUri").plain()),
            "prompt_with_image" => media("image", "png"),
            _ => text(format!("A prompt with {arguments}.")),
        } }] }),
        "resources/list" => {
            json!({ "resources": (["static-text", "static-binary", "watched-resource"].map(resource)) })
        }
        "resources/templates/list" => {
            json!({ "resourceTemplates": [{ "uriTemplate": "test://template/{id}/data", "name": "data" }] })
        }
        "resources/read" if uri.ends_with("binary") => {
            json!({ "contents": [{ "uri": uri, "mimeType": "image/png", "blob": BYTES }] })
        }
        "resources/read" if uri.ends_with("text") || uri.ends_with("/data") => {
            json!({ "contents": [{ "uri": uri, "mimeType": "text/plain", "text": format!("The text of {uri}.") }] })
        }
        "resources/read" => return Err(Fault::invalid_params("Resource not found").with_data(json!({ "uri": uri }))),
        "completion/complete" => json!({ "completion": { "values": ["paris", "park"] } }),
        _ => return Err(mcp::unknown_method()),
    })
}

pub async fn start() -> Mock {
    let changed = Changed::default();
    let serve = move |request: &web::Request| {
        let (message, mut events) = (request.json(), Vec::new());
        let (name, token) = (message["params"].at("name").plain(), message["params"].at("_meta").at("progressToken"));
        for progress in [0, 50, 100] {
            let step = json!({ "progressToken": token, "progress": progress, "total": 100 }).to_string();
            events.extend(name.contains("progress").then(|| notification("notifications/progress", &step)));
            let line = json!({ "level": "info", "data": format!("{progress}% done") }).to_string();
            events.extend(name.contains("logging").then(|| notification("notifications/message", &line)));
        }
        events.push(mcp::response(&message, |method, params| handle(method, params, &changed)));
        Some(web::respond(
            200,
            "text/event-stream",
            String::from_iter(events.iter().map(|event| format!("data: {event}\n\n"))),
        ))
    };
    Mock::start(serve).await
}
