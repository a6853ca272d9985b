//! Retries, races, time-outs and crashes never repeat a side effect. An outcome that can't be learned goes to a person.

mod limits;
mod payments;
mod sagas;
mod soak;

use std::time::Duration;

use futures_util::future::join_all;
use protocol::json::{At, Value, json};
use shop::{mcp, web};

use crate::{
    mocks::{Mock, Scene, example, held, ok, refund, shop, tools},
    support::{free_port, parse, until},
    wire::Peer,
};

fn ticket(details: &str) -> Value {
    json!({ "topic": "other", "details": details })
}

/// A write tool, `pay(to)`, whose step has these further settings.
fn paying(mock: &Mock, step: &str) -> String {
    format!(
        "upstreams: {{ api: {{ rest: '{}', trust: internal, operations: {{ pay: 'POST /pay/{{to}}', find: 'GET /find/{{key}}' }} }} }}
tools:
  pay: {{ description: Pays., effect: write, input: {{ to: {{ type: string }} }}, steps: [{{ call: api.pay, with: {{ to: args.to, body: {{ key: step.key }} }}, {step} }}] }}",
        mock.url()
    )
}

#[tokio::test]
async fn one_write_that_arrives_many_times_at_two_processes_has_one_effect() {
    let (scene, running) = shop().await;
    running.shop.faults.lock().delay = Duration::from_millis(200);
    let (other, token) = (scene.world.serve_on(free_port()).await, scene.world.token("alice").await);
    let call = async |number: usize| {
        Peer::legacy([&scene.node, &other][number % 2], &token, "2025-06-18", json!({}))
            .await
            .call("open_ticket", &ticket("Help"))
            .await
            .outcome()
    };
    let outcomes = join_all((0..12).map(call)).await;
    assert_eq!(held(&running, "tickets").len(), 1);
    assert!(
        outcomes.iter().all(
            |outcome| outcome.own("operation") == outcomes[0].own("operation") && outcome.text().contains("T-5001")
        ),
        "{outcomes:#?}"
    );
}

#[tokio::test]
async fn a_client_that_gave_up_gets_the_result_and_then_a_duplicate() {
    let (scene, running) = shop().await;
    running.shop.faults.lock().delay = Duration::from_secs(2);
    let impatient = Peer::modern(&scene.node, &scene.world.token("alice").await)
        .send("tools/call", json!({ "name": "open_ticket", "arguments": ticket("Help") }))
        .await;
    until("it is sent", async || !held(&running, "tickets").is_empty()).await;
    drop(impatient);
    until("it has ended", async || scene.world.json("ops list").await[0]["state"] == "succeeded").await;
    for code in ["ok", "duplicate"] {
        let outcome = scene.call("open_ticket", ticket("Help")).await;
        assert!(outcome.code() == code && outcome.text().contains("T-5001"), "{outcome:?}");
    }
    assert_eq!(held(&running, "tickets").len(), 1);
}

#[tokio::test]
async fn an_intent_ignores_spelling_and_only_a_confirmed_repeat_runs_it_again() {
    let (scene, running) = shop().await;
    let first = scene.confirm("request_refund", refund("A-1001", 20)).await;
    for amount in ["20.0", "2e1"] {
        assert_eq!(
            scene
                .confirm(
                    "request_refund",
                    parse(&format!(r#"{{"reason":"late","amount":{amount},"order_id":"A-1001"}}"#))
                )
                .await
                .code(),
            "duplicate"
        );
    }
    let again = json!({ "operation_id": first.own("operation") });
    assert_eq!(
        (scene.call("repeat_operation", again.clone()).await.code(), held(&running, "refunds").len()),
        ("pending", 1)
    );
    assert_eq!((scene.confirm("repeat_operation", again).await.code(), held(&running, "refunds").len()), ("ok", 2));
}

#[tokio::test]
async fn a_lost_reply_with_no_recovery_blocks_rewording_until_a_person_resolves_it() {
    let (scene, running) = shop().await;
    running.shop.faults.lock().lose_replies = 1;
    let lost = scene.call("open_ticket", ticket("Help")).await;
    for details in ["Help", "Please help"] {
        let outcome = scene.call("open_ticket", ticket(details)).await;
        assert_eq!(
            (lost.code(), outcome.code(), outcome.own("operation")),
            ("outcome_unknown", "outcome_unknown", lost.own("operation"))
        );
    }
    scene.reaches(&lost, "stuck").await;
    let shown = scene.world.run(&format!("ops show {}", lost.own("operation"))).await.ok();
    assert!(shown.contains("POST /tickets") && shown.contains("it was lost"), "{shown}");
    scene.world.run(&format!("ops resolve {} --outcome succeeded --note Seen", lost.own("operation"))).await.ok();
    assert_eq!(
        (scene.call("open_ticket", ticket("Help")).await.code(), held(&running, "tickets").len()),
        ("duplicate", 1)
    );
    assert_eq!(scene.call("open_ticket", ticket("Something else")).await.code(), "ok");
}

#[tokio::test]
async fn each_kind_of_reply_has_its_outcome() {
    let mock = Mock::start(|request| {
        let status = request.path().rsplit('/').next()?.parse().ok()?;
        Some(web::json(status, &json!({ "declined": status == 299 || status == 599 })))
    })
    .await;
    let scene = Scene::new(&paying(&mock, "refused: 'result.declined == true'")).await;
    let table = [
        ("200", "succeeded"),
        ("202", "succeeded"),
        ("299", "failed"),
        ("599", "failed"),
        ("400", "failed"),
        ("404", "failed"),
        ("429", "failed"),
        ("302", "unknown"),
        ("408", "unknown"),
        ("500", "unknown"),
        ("hang-up", "unknown"),
    ];
    for (reply, state) in table {
        let outcome = scene.host(&format!("user{reply}")).await.call("pay", &json!({ "to": reply })).await.unwrap();
        assert_eq!((outcome.own("state"), mock.got(&format!("POST /pay/{reply}")).len()), (state, 1), "{reply}");
    }
    drop(mock);
    until("nothing listens", async || {
        let outcome =
            scene.host(&format!("user{}", fastrand::u32(..))).await.call("pay", &json!({ "to": "200" })).await.unwrap();
        (outcome.code(), outcome.own("state")) == ("unavailable", "failed")
    })
    .await;
}

#[tokio::test]
async fn an_mcp_error_result_leaves_doubt() {
    let mock = Mock::mcp(
        &tools(&["save", "wire"]),
        |_| json!({ "isError": true, "content": mcp::text("timed out")["content"] }),
    )
    .await;
    let scene = Scene::new(&format!(
        "upstreams: {{ up: {{ mcp: '{}', trust: internal, expose: {{ save: write, wire: critical }} }} }}",
        mock.url()
    ))
    .await;
    assert_eq!(scene.confirm("up_wire", json!({})).await.code(), "outcome_unknown");
    assert_eq!(scene.call("up_save", json!({})).await.code(), "upstream_error");
    let retry = scene.call("up_save", json!({})).await;
    assert_eq!((retry.code(), mock.calls("save").len()), ("pending", 1));
    assert!(scene.card(&retry).await["gates"][0]["why"].plain().contains("timed out"));
}

#[tokio::test]
async fn a_void_refund_is_sent_again_under_a_fresh_key_three_times_at_most() {
    let (scene, running) = shop().await;
    for (voids, amount, state, paid) in [(2, 5, "succeeded", 1), (9, 6, "failed", 1)] {
        running.shop.faults.lock().void_refunds = voids;
        scene.reaches(&scene.confirm("request_refund", refund("A-1001", amount)).await, state).await;
        assert_eq!(held(&running, "refunds").iter().filter(|refund| refund["status"] == "paid").count(), paid);
    }
    let keys: std::collections::HashSet<_> =
        held(&running, "refunds").iter().map(|refund| refund["reference"].plain()).collect();
    assert_eq!(keys.len(), 3 + 4);
}

#[tokio::test]
async fn not_found_proves_nothing_and_a_refused_resend_says_nothing_of_the_first() {
    let sends = std::sync::atomic::AtomicU32::new(0);
    let mock = Mock::start(move |request| match request.method.as_str() {
        "GET" => Some(web::json(404, &json!({}))),
        _ => (sends.fetch_add(1, std::sync::atomic::Ordering::Relaxed) > 0).then(|| web::json(409, &json!({}))),
    })
    .await;
    let lookup = "lookup: { call: api.find, with: { key: step.key }, done: 'status == 200' }";
    let scene = Scene::new(&paying(
        &mock,
        &format!("timeout: 2s, recover: {{ resend: {{ key: header.Key, within: 1h }}, {lookup}, reconcile_for: 4s }}"),
    ))
    .await;
    scene.reaches(&scene.call("pay", json!({ "to": "bob" })).await, "stuck").await;
    let sent = mock.got("POST");
    assert!(
        sent.len() > 1
            && sent.iter().all(|again| (&again.body, again.header("key")) == (&sent[0].body, sent[0].header("key"))),
        "{sent:?}"
    );
}

#[tokio::test]
async fn a_late_reply_settles_a_stuck_operation() {
    let mock = Mock::slow(|_| (ok(json!({ "paid": true })), Duration::from_secs(6))).await;
    let scene = Scene::new(&paying(&mock, "timeout: 2s")).await;
    let outcome = scene.call("pay", json!({ "to": "bob" })).await;
    assert_eq!(outcome.code(), "outcome_unknown");
    scene.reaches(&outcome, "succeeded").await;
    assert_eq!(
        (scene.call("pay", json!({ "to": "bob" })).await.text(), mock.got("POST").len()),
        (r#"{"paid":true}"#.to_owned(), 1)
    );
}

#[tokio::test]
async fn a_crash_in_the_middle_of_a_send_is_recovered_by_the_next_start() {
    let (world, running) = example().await;
    world.edit("vouchsafe.yaml", "timeout: 10s", "timeout: 2s");
    running.shop.faults.lock().delay = Duration::from_secs(60);
    let scene = Scene::of(world).await;
    tokio::select! {
        outcome = scene.confirm("request_refund", refund("A-1001", 5)) => panic!("{outcome:?}"),
        () = until("it is sent", async || !held(&running, "refunds").is_empty()) => {}
    }
    let scene = scene.restart().await;
    let retry = scene.confirm("request_refund", refund("A-1001", 5)).await;
    scene.reaches(&retry, "succeeded").await;
    assert_eq!(held(&running, "refunds").len(), 1);
}

#[tokio::test]
async fn a_graceful_stop_finishes_what_is_running() {
    let (Scene { node, alice, world }, running) = shop().await;
    running.shop.faults.lock().delay = Duration::from_millis(700);
    let stopping =
        async { (until("it is sent", async || !held(&running, "tickets").is_empty()).await, node.stop().await).1 };
    let (outcome, is_clean) =
        tokio::join!(async { alice.call("open_ticket", &ticket("Help")).await.unwrap() }, stopping);
    assert_eq!(
        (outcome.code(), is_clean, world.json("ops list").await[0]["state"].plain().as_str()),
        ("ok", true, "succeeded")
    );
}

#[tokio::test]
async fn a_restored_store_holds_writes_back_until_it_is_reconciled() {
    let (scene, running) = shop().await;
    let forgotten = scene.call("request_refund", refund("A-1001", 5)).await;
    scene.world.run("store backup copy.jsonl").await.ok();
    scene.act("alice", &forgotten, "approve").await;
    scene.world.run("store restore copy.jsonl").await.fails_with("Stop every node");
    let Scene { node, alice, world } = scene;
    node.stop().await;
    world.write("short.jsonl", &world.read("copy.jsonl").lines().take(4).collect::<Vec<_>>().join("\n"));
    world.run("store restore short.jsonl").await.fails_with("cut short");
    world.run("store restore copy.jsonl").await.ok();

    let scene = Scene { node: world.serve().await, alice, world };
    assert_eq!(scene.confirm("request_refund", refund("A-1001", 5)).await.own("state"), "stuck");
    assert_eq!(
        (scene.call("open_ticket", ticket("Help")).await.code(), scene.call("list_orders", json!({})).await.code()),
        ("unavailable", "ok")
    );
    scene.world.run("store reconciled").await.ok();
    assert_eq!((scene.call("open_ticket", ticket("Help")).await.code(), held(&running, "refunds").len()), ("ok", 1));
    scene.world.run("audit verify").await.ok();
}

#[tokio::test]
async fn a_rename_keeps_intents_by_id_and_is_refused_without_one() {
    let (scene, running) = shop().await;
    running.shop.faults.lock().lose_replies = 1;
    let lost = scene.call("open_ticket", ticket("Help")).await;
    scene.reload("vouchsafe.yaml", "  open_ticket:\n", "  raise_ticket:\n").await;
    assert!(
        scene.node.log().contains("would orphan the tool open_ticket")
            && scene.names().await.contains(&"open_ticket".to_owned())
    );
    scene.reload("vouchsafe.yaml", "  raise_ticket:\n", "  raise_ticket:\n    id: open_ticket\n").await;
    assert_eq!(scene.call("raise_ticket", ticket("Help")).await.own("operation"), lost.own("operation"));
    assert_eq!(held(&running, "tickets").len(), 1);
}

#[tokio::test]
async fn repeat_allow_runs_like_calls_again() {
    let mock = Mock::echo(&["click"]).await;
    let scene = Scene::new(&format!("upstreams: {{ up: {{ mcp: '{}', trust: internal, expose: {{ click: {{ effect: write, repeat: allow }} }} }} }}", mock.url())).await;
    for _ in 0..3 {
        assert_eq!(scene.call("up_click", json!({})).await.code(), "ok");
    }
    assert_eq!(mock.calls("click").len(), 3);
}

#[tokio::test]
async fn a_failing_or_full_upstream_is_spared_further_calls() {
    let mock = Mock::slow(|request| {
        if request.path().ends_with("slow") {
            (ok(json!({})), Duration::from_secs(3))
        } else {
            (Some(web::json(503, &json!({}))), Duration::ZERO)
        }
    })
    .await;
    let operations = "operations: { slow: GET /slow, sick: GET /sick }, expose: { '*': read }";
    let scene = Scene::new(&format!(
        "upstreams: {{ api: {{ rest: '{}', trust: internal, max_in_flight: 2, {operations} }} }}",
        mock.url()
    ))
    .await;
    let outcomes = join_all((0..6).map(|_| scene.call("api_slow", json!({})))).await;
    assert_eq!(
        (outcomes.iter().filter(|outcome| outcome.code() == "unavailable").count(), mock.got("GET /slow").len()),
        (4, 2)
    );
    for _ in 0..40 {
        assert_eq!(scene.call("api_sick", json!({})).await.code(), "unavailable");
    }
    assert!(mock.got("GET /sick").len() < 20);
}
