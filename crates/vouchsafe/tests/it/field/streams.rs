//! What comes before a result or outside any call, and the transports that carry it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream;
use parking_lot::Mutex;
use protocol::json::{At, Value, json};
use protocol::mcp::{notification, request};
use shop::{mcp, web};
use tokio::sync::mpsc;

use super::{exposing, legacy};
use crate::mocks::{Mock, Scene, refund, shop, tool};
use crate::support::tls::Certificates;
use crate::support::{World, free_port, parse, until};
use crate::wire::Peer;

/// Event streams that a mock keeps open.
#[derive(Clone, Default)]
struct Streams(Arc<Mutex<Vec<mpsc::UnboundedSender<String>>>>);

impl Streams {
    fn open(&self, first: String) -> web::Response {
        let (sender, mut events) = mpsc::unbounded_channel();
        sender.send(first).unwrap();
        self.0.lock().push(sender);
        let events =
            stream::poll_fn(move |context| events.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>)));
        web::respond(200, "text/event-stream", axum::body::Body::from_stream(events))
    }

    fn send(&self, message: &str) {
        self.0.lock().retain(|sender| sender.send(format!("data: {message}\n\n")).is_ok());
    }
}

/// A server on the old HTTP+SSE transport. `save` never answers. `look` asks its user a question first, at a moment
/// when the gateway is reading the tools again.
async fn on_old_sse() -> Mock {
    let (streams, asking, question) = (Streams::default(), Mutex::new(Value::Null), Mutex::new(None));
    Mock::start(move |got| {
        let message = got.json();
        match (got.method.as_str(), got.path(), message["params"].text("name")) {
            ("GET", ..) => return Some(streams.open("event: endpoint\ndata: /messages\n\n".to_owned())),
            (_, "/", _) => return Some(web::respond(405, "text/plain", "")),
            (.., Some("save")) => {}
            (.., Some("look")) => {
                *asking.lock() = message["id"].clone();
                let form =
                    json!({ "message": "Which one?", "requestedSchema": { "type": "object", "properties": {} } });
                *question.lock() = Some(request("\"q\"", "elicitation/create", &form.to_string()));
                streams.send(&notification("notifications/tools/list_changed", "{}"));
            }
            _ if message["id"] == "q" => {
                let said = message["result"].text("action").unwrap_or("nobody was asked");
                streams.send(&protocol::mcp::response(&asking.lock().to_string(), &mcp::text(said).to_string()));
            }
            _ => question.lock().take().into_iter().chain(legacy(&message)).for_each(|said| streams.send(&said)),
        }
        Some(web::respond(202, "text/plain", ""))
    })
    .await
}

#[tokio::test]
async fn an_old_servers_question_reaches_a_client_of_either_era_only_where_relay_allows() {
    let mock = on_old_sse().await;
    let scene = Scene::new(&exposing(&mock, "shared: true, relay: [elicitation]")).await;
    let (token, forms) = (scene.world.token("alice").await, json!({ "elicitation": {} }));
    let new = Peer { capabilities: forms.clone(), ..Peer::modern(&scene.node, &token) };
    let asked = new.call("up_look", &json!({})).await.json()["result"].clone();
    assert_eq!(asked["inputRequests"]["question"]["params"]["message"], "up asks: Which one?");
    let again = json!({ "name": "up_look", "requestState": asked["requestState"], "inputResponses": { "question": { "action": "decline" } } });
    assert_eq!(new.ask("tools/call", again).await.outcome().text(), "decline");

    let old = Peer::legacy(&scene.node, &token, "2025-06-18", forms).await;
    let mut calling = old.send("tools/call", json!({ "name": "up_look" })).await;
    old.answer(&calling.event("elicitation/create").await, json!({ "action": "cancel" })).await;
    assert_eq!(calling.reply().await.outcome().text(), "cancel");

    scene.reload("vouchsafe.yaml", "[elicitation]", "[]").await;
    assert_eq!(new.call("up_look", &json!({})).await.outcome().text(), "nobody was asked");
}

#[tokio::test]
async fn a_cancelled_read_is_cancelled_upstream_under_its_own_id_and_is_on_record() {
    let mock = on_old_sse().await;
    let scene = Scene::new(&exposing(&mock, "shared: true").replace("save: write, ", "")).await;
    let old = Peer::legacy(&scene.node, &scene.world.token("alice").await, "2025-11-25", json!({})).await;
    let _calling = old.send("tools/call", json!({ "name": "up_save" })).await;
    let find = |what: &str| mock.got("POST").iter().rev().find(|got| got.body.contains(what)).map(web::Request::json);
    until("it is sent", async || find("\"save\"").is_some()).await;
    old.post(&[], &notification("notifications/cancelled", r#"{"requestId":1}"#)).await.reply().await;
    until("it is cancelled", async || find("cancelled").is_some()).await;
    assert_eq!(find("cancelled").unwrap()["params"]["requestId"], find("\"save\"").unwrap()["id"]);
    assert_eq!(scene.world.json("audit search --kind call").await[0]["outcome"], "abandoned");
}

#[tokio::test]
async fn an_old_server_is_listened_to_before_it_is_read_and_no_answered_request_is_cancelled() {
    let (streams, listened) = (Streams::default(), Mutex::new(Vec::new()));
    let mock = Mock::slow(move |got| {
        let (message, now, late) = (got.json(), Instant::now(), Duration::from_millis(150));
        let mut listened = listened.lock();
        let reply = match (got.method.as_str(), message.text("method"), legacy(&message)) {
            ("GET", ..) => {
                listened.push(now + late);
                return (Some(streams.open(":\n\n".to_owned())), late);
            }
            (_, Some("initialize"), reply) => (listened.clear(), reply).1,
            (_, Some("tools/list"), _) if !listened.iter().any(|since| *since <= now) => None,
            (.., reply) => reply,
        };
        let status = if reply.is_some() { 200 } else { 202 };
        (Some(web::respond(status, "application/json", reply.unwrap_or_default())), Duration::ZERO)
    })
    .await;
    let scene = Scene::new(&exposing(&mock, "")).await;
    for _ in 0..3 {
        assert_eq!(scene.call("up_look", json!({})).await.text(), "Done.");
    }
    assert!(mock.got("POST").iter().all(|got| !got.body.contains("cancelled")));
}

#[tokio::test]
async fn listeners_of_either_era_hear_of_a_changed_resource_and_a_changed_list() {
    let streams = Streams::default();
    let listening = streams.clone();
    let mock = Mock::start(move |got| match got.json().text("method") {
        Some("subscriptions/listen") => Some(listening.open(":\n\n".to_owned())),
        _ => Some(mcp::answer(got, |method, _| {
            (method == "tools/list").then(|| json!({ "tools": [tool("look")] })).ok_or_else(mcp::unknown_method)
        })),
    })
    .await;
    let scene = Scene::new(&exposing(&mock, "resources: ['note://*']")).await;
    let token = scene.world.token("alice").await;
    let filter = json!({ "toolsListChanged": true, "resourceSubscriptions": ["note://1", "file:///etc/passwd"] });
    let mut new =
        Peer::modern(&scene.node, &token).send("subscriptions/listen", json!({ "notifications": filter })).await;
    let agreed = new.event("notifications/subscriptions/acknowledged").await;
    assert_eq!(agreed["params"]["notifications"]["resourceSubscriptions"], json!(["note://1"]));
    let peer = Peer::legacy(&scene.node, &token, "2025-11-25", json!({})).await;
    peer.ask("resources/subscribe", json!({ "uri": "note://1" })).await;
    let mut old = peer.open("GET /mcp", &[], "").await;
    assert!(old.has_begun().await);

    until("both are watched", async || {
        mock.got("POST").iter().filter(|got| got.body.contains("note://1")).count() >= 2
    })
    .await;
    ["note://2", "note://1"].iter().for_each(|uri| {
        streams.send(&notification("notifications/resources/updated", &json!({ "uri": uri }).to_string()))
    });
    for wire in [&mut new, &mut old] {
        assert_eq!(wire.event("notifications/resources/updated").await["params"]["uri"], "note://1");
    }
    scene.world.run("revoke tool up_look").await.ok();
    new.event("notifications/tools/list_changed").await;
    old.event("notifications/tools/list_changed").await;
}

#[tokio::test]
async fn stdio_serves_beside_a_server_and_links_to_a_page_of_its_own() {
    let (scene, _running) = shop().await;
    let start = request("1", "initialize", r#"{"protocolVersion":"2025-06-18","capabilities":{}}"#);
    let call =
        request("2", "tools/call", &json!({ "name": "request_refund", "arguments": refund("A-1001", 5) }).to_string());
    let printed =
        scene.world.run_with(&["stdio", "--user", "alice"], &format!("{start}\r\n\nnot JSON\n{call}\n")).await.ok();
    let replies = Vec::from_iter(printed.lines().map(parse));
    let pending = replies.iter().find(|reply| reply["id"] == 2).unwrap()["result"]["content"][0]["text"].plain();
    assert!(replies.len() == 3 && replies.iter().any(|reply| reply["error"]["code"] == -32700), "{printed}");
    assert!(pending.contains("http://127.0.0.1:") && !pending.contains(&scene.node.url), "{pending}");
    assert_eq!(scene.world.json("ops list").await[0]["state"], "pending");
}

#[tokio::test]
async fn one_gateway_reaches_another_over_tls_only_if_it_trusts_its_certificate() {
    let (certificates, mock) = (Certificates::new(), Mock::echo(&["look"]).await);
    let inner = World::new(&format!("tls: {{ cert: cert.pem, key: key.pem }}\n{}", exposing(&mock, "")));
    [("cert.pem", &certificates.cert), ("key.pem", &certificates.key)]
        .iter()
        .for_each(|(name, text)| inner.write(name, text));
    inner.run("review --accept-all").await.ok();
    let (port, token) = (free_port(), inner.token("outer").await);
    let _node = inner.spawn(port);
    let outer = World::new(&format!(
        "upstreams:\n  in: {{ mcp: 'https://localhost:{port}/mcp', auth: {{ bearer: {token} }}, expose: {{ 'up*': read }} }}"
    ));
    until("it is refused", async || outer.run("doctor").await.out.contains("UnknownIssuer")).await;
    outer.write("ca.pem", &certificates.authority);
    outer.edit("vouchsafe.yaml", "expose:", "ca: ca.pem, expose:");
    assert_eq!(
        Scene::of(outer).await.call("in_up_look", json!({ "text": "hello" })).await.0["structuredContent"]["text"],
        "hello"
    );
}
