//! How real clients and MCP servers behave, and faults that other gateways have shipped.

mod rest;
mod streams;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use protocol::json::{At, Value, json};
use protocol::mcp::{Fault, response};
use shop::{mcp, web};

use crate::mocks::{Mock, Scene, tool, tools};
use crate::support::{parse, until};
use crate::wire::Peer;

fn exposing(mock: &Mock, more: &str) -> String {
    format!(
        "upstreams:\n  up: {{ mcp: '{}', trust: internal, expose: {{ save: write, '*': read }}, {more} }}",
        mock.url()
    )
}

/// What a server of the handshake era answers, apart from calls.
fn legacy(message: &Value) -> Option<String> {
    let result = match message.text("method")? {
        "initialize" => {
            json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "old", "version": "1" } })
        }
        "tools/list" => json!({ "tools": [tool("look"), tool("save")] }),
        "tools/call" => mcp::text("Done."),
        _ => return Some(mcp::unknown_method().respond(Some(&message.get("id")?.to_string()))),
    };
    Some(response(&message["id"].to_string(), &result.to_string()))
}

/// A gateway in front of one tool with this input schema, which gives back its arguments.
async fn taking(schema: Value) -> (Scene, Mock) {
    let offered = tools(&["look"]);
    offered.lock()[0].set("inputSchema", schema);
    let mock = Mock::mcp(&offered, |params| mcp::structured(params.at("arguments"))).await;
    (Scene::new(&exposing(&mock, "")).await, mock)
}

#[tokio::test]
async fn a_forgotten_session_is_opened_again_and_a_write_is_resent_only_after_a_404() {
    for (status, code, saves) in [(404, "ok", 1), (400, "upstream_error", 0)] {
        let (era, saved) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let (current, count) = (era.clone(), saved.clone());
        let mock = Mock::start(move |request| {
            let (message, session) = (request.json(), format!("session-{}", current.load(Relaxed)));
            if message["method"] != "initialize" && request.header("mcp-session-id") != session {
                return Some(web::respond(status, "text/plain", "No such session."));
            }
            count.fetch_add(usize::from(message["params"]["name"] == "save"), Relaxed);
            // Its stream opens with an empty event.
            let events = legacy(&message).map(|reply| format!("id: 1\ndata:\n\ndata: {reply}\n\n"));
            let mut reply =
                web::respond(if events.is_some() { 200 } else { 202 }, "text/event-stream", events.unwrap_or_default());
            reply.headers_mut().insert("mcp-session-id", session.try_into().unwrap());
            Some(reply)
        })
        .await;
        let scene = Scene::new(&exposing(&mock, "")).await;
        for (tool, code) in [("up_look", "ok"), ("up_look", "ok"), ("up_save", code)] {
            era.fetch_add(1, Relaxed);
            assert_eq!(scene.call(tool, json!({})).await.code(), code, "{status} {tool}");
        }
        assert_eq!(saved.load(Relaxed), saves);
    }
}

#[tokio::test]
async fn pages_are_served_as_one_with_stable_short_names_and_without_the_broken_tool() {
    let long = "a_name_that_goes_on.and_on_for_much_longer_than_any_client_takes";
    let mock = Mock::start(move |request| {
        let broken =
            json!({ "name": "broken", "inputSchema": { "type": "object", "properties": { "n": { "type": "int" } } } });
        Some(mcp::answer(request, |method, params| match (method, params.text("cursor")) {
            ("tools/list", None) => Ok(json!({ "tools": [tool(&format!("{long}_1")), broken], "nextCursor": "more" })),
            ("tools/list", _) => Ok(json!({ "tools": [tool(&format!("{long}_2")), tool("orders.get")] })),
            _ => Err(mcp::unknown_method()),
        }))
    })
    .await;
    let scene = Scene::new(&exposing(&mock, "").replace("save: write, ", "")).await;
    let (listed, names) = (scene.alice.request("tools/list", json!({}), false).await.unwrap(), scene.names().await);
    assert!(listed["result"].get("nextCursor").is_none() && listed["result"]["cacheScope"] == "private");
    assert_eq!((names[0].len(), names[1].len(), &names[2..]), (48, 48, &["up_orders_get".to_owned()][..]));
    scene.world.run("review --check").await.fails_with("up.broken is unusable");
    scene
        .reload(
            "vouchsafe.yaml",
            "upstreams:\n",
            "upstreams:\n  another: { rest: 'http://127.0.0.1:1', operations: { get: GET /a } }\n",
        )
        .await;
    assert_eq!(scene.names().await, names);

    let twins = Mock::echo(&["orders.get", "orders_get"]).await;
    scene.world.configure(&exposing(&twins, ""));
    scene.world.run("review --accept-all").await.fails_with("up_orders_get");
}

#[tokio::test]
async fn a_dead_or_silent_upstream_harms_no_other() {
    let is_silent = Arc::new(AtomicUsize::new(0));
    let (healthy, flag) = (Mock::echo(&["look"]).await, is_silent.clone());
    let handle = |method: &str, _: &Value| {
        (method == "tools/list").then(|| json!({ "tools": [tool("look")] })).ok_or_else(mcp::unknown_method)
    };
    let silent =
        Mock::slow(move |request| (Some(mcp::answer(request, handle)), Duration::from_secs(flag.load(Relaxed) as u64)))
            .await;
    let entry = |name: &str, source: String| format!("  {name}: {{ {source}, expose: {{ '*': read }} }}\n");
    let upstreams = [
        entry("healthy", format!("mcp: '{}'", healthy.url())),
        entry("missing", "command: [no-such-program]".to_owned()),
        entry("silent", format!("mcp: '{}', timeout: 2s", silent.url())),
    ];
    let scene = Scene::new(&format!("upstreams:\n{}", upstreams.concat())).await;
    is_silent.store(3600, Relaxed);
    let scene = scene.restart().await;
    assert_eq!(scene.names().await, ["healthy_look", "silent_look"]);
    assert_eq!(
        [scene.call("healthy_look", json!({})).await.code(), scene.call("silent_look", json!({})).await.code()],
        ["ok", "unavailable"]
    );
    scene.world.run("doctor").await.fails_with("no-such-program was not found");
}

#[tokio::test]
async fn awkward_schemas_are_published_plainly_and_checked_as_written() {
    let either =
        |name: &str| json!({ "type": "object", "properties": { name: { "type": "string" } }, "required": [name] });
    let (scene, _mock) = taking(json!({ "anyOf": [either("id"), either("title")] })).await;
    let published = scene.alice.tools().await.unwrap()[0]["inputSchema"].clone();
    assert!(
        published["type"] == "object"
            && published.get("anyOf").is_none()
            && published["properties"].get("title").is_some()
    );
    assert_eq!(
        [scene.call("up_look", json!({})).await.code(), scene.call("up_look", json!({ "id": "a" })).await.code()],
        ["invalid_arguments", "ok"]
    );

    let pair = json!({ "type": "array", "items": [{ "type": "string" }, { "type": "integer" }] });
    let (scene, _mock) = taking(json!({ "$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": { "pair": pair } })).await;
    assert_eq!(
        scene.alice.tools().await.unwrap()[0]["inputSchema"]["properties"]["pair"]["prefixItems"],
        pair["items"]
    );
    assert_eq!(scene.call("up_look", json!({ "pair": [1, "a"] })).await.code(), "invalid_arguments");
}

#[tokio::test]
async fn arguments_arrive_exactly_and_clients_habits_are_put_right() {
    let [array, string] = ["array", "string"].map(|kind| json!({ "type": kind }));
    let region = json!({ "type": "string", "x-mcp-header": "Region" });
    let (scene, mock) = taking(json!({ "type": "object", "properties": { "lines": array, "note": string, "unused": string, "region": region } })).await;
    let given = r#"{"id":9007199254740995,"amount":19.90,"lines":"[{\"sku\":\"A\"}]","note":"[1]","unused":null,"region":"Zürich"}"#;
    let mut peer = Peer::modern(&scene.node, &scene.world.token("alice").await);
    assert_eq!(peer.call("up_look", &parse(given)).await.status, 400, "the header that mirrors an argument is missing");
    peer.extra.push(("mcp-param-region", "=?base64?WsO8cmljaA==?=".to_owned()));
    let sent = r#"{"id":9007199254740995,"amount":19.90,"lines":[{"sku":"A"}],"note":"[1]","region":"Zürich"}"#;
    assert_eq!(peer.call("up_look", &parse(given)).await.outcome().text(), sent);
    assert_eq!(mock.requests.lock().last().unwrap().header("mcp-param-region"), peer.extra[0].1);
}

#[tokio::test]
async fn a_result_passes_unchanged_and_an_error_keeps_its_message() {
    let offered = tools(&["look"]);
    offered.lock()[0].set("outputSchema", json!({ "type": "object", "required": ["sum"] }));
    let mock = Mock::mcp(&offered, |params| params["arguments"]["value"].clone()).await;
    let scene = Scene::new(&exposing(&mock, "")).await;
    let content = json!([{ "type": "text", "text": "No such shelf.", "annotations": { "priority": 0.25 } }]);
    let passed =
        scene.call("up_look", json!({ "value": { "content": content, "structuredContent": { "sum": 1 } } })).await;
    let failed = scene.call("up_look", json!({ "value": { "content": content, "isError": true } })).await;
    assert_eq!(
        (&passed.0["content"], failed.code(), failed.text().contains("No such shelf.")),
        (&content, "upstream_error", true)
    );
}

#[tokio::test]
async fn protocol_faults_have_the_codes_and_statuses_of_the_clients_revision() {
    let scene = Scene::new("").await;
    let token = scene.world.token("alice").await;
    let (new, old) =
        (Peer::modern(&scene.node, &token), Peer::legacy(&scene.node, &token, "2025-03-26", json!({})).await);
    let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
    for (reply, status, code) in [
        (new.ask("no/such", json!({})).await, 404, -32601),
        (old.ask("no/such", json!({})).await, 200, -32601),
        (new.ask("resources/read", json!({ "uri": "file:///a" })).await, 200, -32602),
        (old.ask("resources/read", json!({ "uri": "file:///a" })).await, 200, -32002),
        (old.post(&[], "{").await.reply().await, 400, -32700),
        (old.post(&[], &ping.replace("\"id\":1", "\"id\":1,\"id\":2")).await.reply().await, 400, -32700),
        (
            old.post(&[("mcp-protocol-version", "1999-01-01")], ping).await.reply().await,
            400,
            Fault::unsupported_version("").code,
        ),
    ] {
        assert_eq!((reply.status, reply.json()["error"]["code"].as_i64()), (status, Some(code)), "{reply:?}");
    }
    assert_eq!(old.post(&[], &format!("[{ping},{ping}]")).await.reply().await.json().as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_bad_edit_leaves_the_old_config_serving() {
    let mock = Mock::echo(&["look"]).await;
    let scene = Scene::new(&exposing(&mock, "")).await;
    scene.reload("vouchsafe.yaml", "trust:", "turst:").await;
    assert!(
        scene.node.log().contains("did you mean `trust`?") && scene.call("up_look", json!({})).await.code() == "ok"
    );
    scene.world.edit("vouchsafe.yaml", "turst:", "prefix: my_, trust:");
    until("the good edit applies", async || scene.call("my_look", json!({})).await.code() == "ok").await;
}

#[tokio::test]
async fn a_policy_may_name_a_respelled_tool_before_it_is_reviewed_but_no_other() {
    let long = format!("{}_all", "list".repeat(15));
    let mock = Mock::echo(&["issues.list", &long]).await;
    let world = crate::support::World::new(&format!(
        "policy: policy.cedar\nupstreams:\n  up: {{ mcp: '{}', trust: internal, expose: {{ 'issues.*': read, '*_all': read }} }}",
        mock.url()
    ));
    let forbid = |name: &str| format!("forbid (principal, action == Action::\"{name}\", resource);\n");
    let names = ["up_issues_list".to_owned(), rules::catalog::published_name("up_", &long)];
    world.write("policy.cedar", &forbid("up_pulls_list"));
    world.run("review --accept-all").await.fails_with("there is no tool named up_pulls_list");
    world.write(
        "policy.cedar",
        &format!("permit (principal, action, resource);{}{}", forbid(&names[0]), forbid(&names[1])),
    );
    let scene = Scene::of(world).await;
    for name in names {
        assert_eq!(scene.call(&name, json!({})).await.code(), "denied");
    }
}
