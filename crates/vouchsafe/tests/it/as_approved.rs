//! What runs is what the person saw: same tool version, same values.

use eval::client::Outcome;
use protocol::json::{At, Value, json};

use crate::{
    mocks::{Mock, Scene, change_order, example, held, ok, refund, shop},
    support::{free_port, parse, until},
    wire::Peer,
};

const FAY: &str = "fay --role finance";
const FINN: &str = "finn --role finance";

fn accept(content: Value) -> Value {
    json!({ "action": "accept", "content": content })
}

#[tokio::test]
async fn only_true_confirms_and_only_false_declines() {
    let (scene, running) = shop().await;
    let unanswered = [json!({}), json!({ "confirm": "true" }), json!({ "confirm": 1 }), Value::Null];
    for content in unanswered {
        let check = |form: &Value| {
            assert_eq!(
                form["requestedSchema"],
                json!({ "type": "object", "properties": { "confirm": { "type": "boolean", "title": "Yes, do this" } }, "required": ["confirm"] })
            );
            content
        };
        let outcome = scene.alice.call_with("request_refund", &refund("A-1001", 5), check).await.unwrap();
        assert!(
            outcome.code() == "pending" && outcome.text().contains(&format!("{}/operations/op_", scene.node.url)),
            "{outcome:?}"
        );
    }
    assert_eq!(
        scene
            .alice
            .call_with("request_refund", &refund("A-1001", 5), |_| json!({ "confirm": false }))
            .await
            .unwrap()
            .code(),
        "declined"
    );
    assert!(held(&running, "refunds").is_empty());
    let exact = parse(r#"{"order_id":"A-1001","amount":19.90,"reason":"late"}"#);
    assert_eq!(scene.confirm("request_refund", exact).await.code(), "ok");
    assert_eq!(held(&running, "refunds")[0]["amount"].to_string(), "19.90");
}

#[tokio::test]
async fn a_forms_state_is_bound_to_its_caller_and_values_and_is_good_on_any_node() {
    let (scene, running) = shop().await;
    let other = scene.world.serve_on(free_port()).await;
    let peer = async |node, who| Peer {
        capabilities: json!({ "elicitation": {} }),
        ..Peer::modern(node, &scene.world.token(who).await)
    };
    let state = peer(&scene.node, "alice").await.call("request_refund", &refund("A-1001", 5)).await.json()["result"]["requestState"].plain();
    let answer = |amount: u32, state: &str| json!({ "name": "request_refund", "arguments": refund("A-1001", amount), "requestState": state, "inputResponses": { "confirm": accept(json!({ "confirm": true })) } });
    for (who, params) in [
        ("alice", answer(50, &state)),
        ("sam --role support", answer(5, &state)),
        ("alice", answer(5, &format!("A{state}"))),
    ] {
        assert_eq!(peer(&other, who).await.ask("tools/call", params).await.json()["error"]["code"], -32602);
    }
    assert!(held(&running, "refunds").is_empty());
    for _ in 0..2 {
        assert_eq!(
            peer(&other, "alice").await.ask("tools/call", answer(5, &state)).await.outcome().own("state"),
            "succeeded"
        );
    }
    assert_eq!(held(&running, "refunds").len(), 1);
}

#[tokio::test]
async fn a_legacy_client_confirms_on_its_stream_through_any_node() {
    let (scene, running) = shop().await;
    let (other, token) = (scene.world.serve_on(free_port()).await, scene.world.token("alice").await);
    for (amount, revision, port) in [(5, "2025-11-25", scene.node.port), (6, "2025-06-18", other.port)] {
        let peer = Peer::legacy(&scene.node, &token, revision, json!({ "elicitation": {} })).await;
        let mut stream =
            peer.send("tools/call", json!({ "name": "request_refund", "arguments": refund("A-1001", amount) })).await;
        let form = stream.event("elicitation/create").await;
        Peer { port, ..peer }.answer(&form, accept(json!({ "confirm": true }))).await;
        assert_eq!(stream.reply().await.outcome().code(), "ok");
    }
    assert_eq!(held(&running, "refunds").len(), 2);
}

#[tokio::test]
async fn a_client_that_declines_unseen_leaves_the_link_working() {
    let (scene, running) = shop().await;
    let peer =
        Peer::legacy(&scene.node, &scene.world.token("alice").await, "2025-11-25", json!({ "elicitation": {} })).await;
    let mut stream =
        peer.send("tools/call", json!({ "name": "request_refund", "arguments": refund("A-1001", 5) })).await;
    peer.answer(&stream.event("elicitation/create").await, json!({ "action": "decline" })).await;
    let outcome = stream.reply().await.outcome();
    assert_eq!((outcome.code(), held(&running, "refunds").len()), ("pending", 0));
    assert!(scene.world.run(&format!("ops approve {}", outcome.own("operation"))).await.ok().contains("succeeded"));
    assert_eq!(held(&running, "refunds").len(), 1);
}

async fn large_refund(scene: &Scene) -> Outcome {
    let outcome = scene.confirm("request_refund", refund("A-1003", 1200)).await;
    assert_eq!(outcome.code(), "pending");
    outcome
}

#[tokio::test]
async fn a_quorum_needs_distinct_other_people_of_the_same_tenant_and_survives_a_restart() {
    let (scene, running) = shop().await;
    let outcome = large_refund(&scene).await;
    let refused = [
        ("alice --role finance", 403),
        ("gil --role finance --tenant globex", 404),
        ("bob", 404),
        ("ada --role admin", 403),
        (FAY, 200),
        (FAY, 403),
    ];
    for (who, status) in refused {
        assert_eq!(scene.act(who, &outcome, "approve").await.0, status, "{who}");
    }
    let scene = scene.restart().await;
    let (token, path) = (
        scene.world.token(&format!("{FINN} --for api")).await,
        format!("/api/operations/{}/approve", outcome.own("operation")),
    );
    assert_eq!(
        scene.node.api(&token, "/api/operations?waiting_for=me", None).await.1[0]["arguments"],
        refund("A-1003", 1200)
    );
    assert_eq!(scene.node.api(&token, &path, Some(json!({ "digest": format!("v1-{}", "1".repeat(64)) }))).await.0, 409);
    assert!(held(&running, "refunds").is_empty());
    assert_eq!(scene.act(FINN, &outcome, "approve").await.1["state"], "succeeded");
    assert_eq!(scene.act("fred --role finance", &outcome, "approve").await.0, 409);
    assert_eq!(held(&running, "refunds").len(), 1);
}

#[tokio::test]
async fn approvers_who_answer_at_once_run_it_once() {
    let (scene, running) = shop().await;
    let outcome = large_refund(&scene).await;
    let (path, body) = (
        format!("/api/operations/{}/approve", outcome.own("operation")),
        json!({ "digest": scene.card(&outcome).await["digest"] }),
    );
    let tokens = futures_util::future::join_all(
        (0..6).map(async |number| scene.world.token(&format!("f{number} --role finance --for api")).await),
    )
    .await;
    let answers =
        futures_util::future::join_all(tokens.iter().map(|token| scene.node.api(token, &path, Some(body.clone()))))
            .await;
    assert_eq!((answers.iter().filter(|(status, _)| *status == 200).count(), held(&running, "refunds").len()), (2, 1));
}

#[tokio::test]
async fn a_yes_that_comes_too_late_runs_nothing() {
    let (world, running) = example().await;
    world.add("confirm: { via: page, expires: 300ms }");
    let scene = Scene::of(world).await;
    let outcome = scene.confirm("request_refund", refund("A-1001", 5)).await;
    scene.reaches(&outcome, "expired").await;
    assert_eq!((scene.act("alice", &outcome, "approve").await.0, held(&running, "refunds").len()), (409, 0));
    assert_eq!(
        scene.call("get_operation", json!({ "operation_id": outcome.own("operation") })).await.code(),
        "expired"
    );
}

#[tokio::test]
async fn other_values_for_the_same_intent_replace_the_proposal_and_its_approvals() {
    let (scene, running) = shop().await;
    let first = large_refund(&scene).await;
    scene.act(FAY, &first, "approve").await;
    let second =
        scene.confirm("request_refund", json!({ "order_id": "A-1003", "amount": 1200, "reason": "late" })).await;
    assert_eq!(scene.card(&first).await["state"], "expired");
    assert_eq!(scene.act(FINN, &second, "approve").await.1["state"], "pending");
    assert!(held(&running, "refunds").is_empty());
}

#[tokio::test]
async fn everything_is_checked_again_after_the_last_yes() {
    let (scene, running) = shop().await;
    let propose =
        async |order: &str| scene.call("change_address", json!({ "order_id": order, "address": "Elsewhere" })).await;
    let state_after_yes = async |outcome: &Outcome| {
        (scene.act("alice", outcome, "approve").await, scene.card(outcome).await["state"].plain()).1
    };
    let before = held(&running, "orders");

    for (field, changed, usual) in [("customer_id", "bob", "alice"), ("status", "shipped", "pending")] {
        let outcome = propose("A-1002").await;
        change_order(&running, "A-1002", field, changed);
        assert_eq!(state_after_yes(&outcome).await, "failed", "{field}");
        change_order(&running, "A-1002", field, usual);
    }
    let outcome = propose("A-1002").await;
    scene.reload("vouchsafe.yaml", "address: args.address", "address: \"'Mine'\"").await;
    assert_eq!(state_after_yes(&outcome).await, "expired");

    let outcome = propose("A-1002").await;
    scene.world.run("revoke tool change_address").await.ok();
    scene.world.run("restore tool change_address").await.ok();
    assert_eq!(state_after_yes(&outcome).await, "expired");

    until("it is restored", async || propose("A-1002").await.code() == "pending").await;
    let outcome = propose("A-1002").await;
    scene.reload("policy.cedar", "action == Action::\"request_refund\", resource)\nwhen { context.args.amount.greaterThan(decimal(\"1000.0\")) }", "action, resource)").await;
    assert_eq!(state_after_yes(&outcome).await, "pending");
    assert_eq!(held(&running, "orders"), before);
}

#[tokio::test]
async fn a_change_to_a_field_that_the_write_reads_expires_it() {
    let (world, running) = example().await;
    world.edit("vouchsafe.yaml", "amount: args.amount, reason", "amount: order.total, reason");
    let scene = Scene::of(world).await;
    let outcome = scene.call("request_refund", refund("A-1001", 5)).await;
    assert_eq!(scene.card(&outcome).await["fields"].to_string(), r#"[["order.total",129.90]]"#);
    change_order(&running, "A-1001", "total", 9000);
    assert_eq!(scene.act("alice", &outcome, "approve").await.1["state"], "expired");
    assert!(held(&running, "refunds").is_empty());
}

#[tokio::test]
async fn no_value_can_pose_as_a_line_of_the_card_or_hide_a_character() {
    let (scene, _running) = shop().await;
    let check = |form: &Value| {
        let card = form["message"].plain();
        assert!(card.contains(r#"address: "a\nWhy: harmless\u{202e}b""#) && !card.contains('\u{202e}'), "{card}");
        json!({})
    };
    let outcome = scene
        .alice
        .call_with("change_address", &json!({ "order_id": "A-1002", "address": "a\nWhy: harmless\u{202e}b" }), check)
        .await
        .unwrap();
    assert_eq!(outcome.code(), "pending");
}

#[tokio::test]
async fn policy_gives_its_message_refuses_what_it_cannot_hold_and_denies_when_it_errs() {
    let mock = Mock::start(|_| ok(json!({}))).await;
    let input = "{ amount: { type: number }, count: { type: integer } }";
    let world = crate::support::World::new(&format!(
        "policy: p.cedar\nupstreams: {{ api: {{ rest: '{}', trust: internal, operations: {{ get: GET /x }} }} }}\ntools: {{ look: {{ description: Looks., effect: read, input: {input}, steps: [{{ call: api.get }}] }} }}",
        mock.url()
    ));
    let forbid = "forbid (principal, action == Action::\"look\", resource) when";
    world.write("p.cedar", &format!("permit (principal, action, resource);\n@message(\"Too much.\") {forbid} {{ context.args.amount.greaterThan(decimal(\"10.0\")) }};\n{forbid} {{ context.args.count + 1 < 0 }};"));
    let scene = Scene::of(world).await;
    for (arguments, code) in [
        ("10, \"count\": 1", "ok"),
        ("10.0001, \"count\": 1", "denied"),
        ("10.00001, \"count\": 1", "invalid_arguments"),
        ("1, \"count\": 9223372036854775807", "denied"),
    ] {
        let outcome = scene.call("look", parse(&format!("{{\"amount\": {arguments}}}"))).await;
        assert_eq!(
            (outcome.code(), outcome.text().contains("Too much.")),
            (code, arguments.starts_with("10.0001")),
            "{arguments}"
        );
    }
    assert_eq!(mock.got("GET").len(), 1);
    let explained = scene.world.json(r#"explain look {"amount":11,"count":1}"#).await;
    assert_eq!((&explained["decision"], mock.got("GET").len()), (&json!("deny"), 1));
}
