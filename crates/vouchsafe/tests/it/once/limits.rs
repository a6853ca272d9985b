//! Business limits, and the rate limit.

use futures_util::future::join_all;
use protocol::json::{Value, json};

use crate::{
    mocks::{Mock, Scene, held, ok, refund, shop},
    support::{World, parse, postgres::Postgres, until},
};

/// Two tools, `pay` and `tip`, each with these limits.
async fn limited(limits: &str) -> (Scene, Mock) {
    let mock = Mock::start(|request| match request.json()["note"].as_str() {
        Some("lose") => None,
        Some("refuse") => Some(shop::web::json(400, &json!({}))),
        _ => ok(json!({})),
    })
    .await;
    let tool = format!(
        "{{ description: Pays., effect: write, input: {{ amount: {{}}, note: {{ type: string }} }}, limits: {limits}, steps: [{{ call: api.pay, with: {{ body: args }} }}] }}"
    );
    let upstreams = format!(
        "upstreams: {{ api: {{ rest: '{}', trust: internal, operations: {{ pay: POST /pay }} }} }}",
        mock.url()
    );
    (Scene::new(&format!("{upstreams}\ntools: {{ pay: {tool}, tip: {tool} }}")).await, mock)
}

fn payment(amount: &str, note: &str) -> Value {
    json!({ "amount": parse(amount), "note": note })
}

#[tokio::test]
async fn sums_are_exact_shared_by_name_and_count_what_was_spent_elsewhere() {
    let (scene, _mock) = limited("[{ per: tenant, name: budget, sum: args.amount, max: '1', used: '0.7' }]").await;
    let steps = [
        ("pay", "0.1", "ok"),
        ("tip", "-5", "invalid_arguments"),
        ("tip", "0.21", "limit_exceeded"),
        ("tip", "\"0.20\"", "ok"),
        ("pay", "0.01", "limit_exceeded"),
    ];
    for (tool, amount, code) in steps {
        let outcome = scene.call(tool, payment(amount, "")).await;
        assert!(
            outcome.code() == code && (amount != "0.21" || outcome.text().contains("What is left: 0.2")),
            "{amount}: {outcome:?}"
        );
    }
}

#[tokio::test]
async fn racing_calls_cannot_pass_a_limit() {
    let (scene, mock) = limited("[{ per: user, sum: args.amount, max: 100 }]").await;
    join_all((0..30).map(async |number| scene.call("pay", payment("30", &number.to_string())).await)).await;
    assert_eq!(mock.got("POST").len(), 3);
}

#[tokio::test]
async fn a_failure_frees_its_share_and_an_unknown_outcome_keeps_it() {
    let (scene, _mock) = limited("[{ per: user, name: both, max: 1 }]").await;
    for (tool, note, code) in
        [("pay", "refuse", "upstream_error"), ("pay", "lose", "outcome_unknown"), ("tip", "fine", "limit_exceeded")]
    {
        assert_eq!(scene.call(tool, payment("1", note)).await.code(), code);
    }
}

#[tokio::test]
async fn a_window_rolls() {
    let (scene, mock) = limited("[{ per: user, max: 1, window: 4s }]").await;
    assert_eq!(
        (scene.call("pay", payment("1", "")).await.code(), scene.call("pay", payment("2", "")).await.code()),
        ("ok", "limit_exceeded")
    );
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    assert_eq!((scene.call("pay", payment("2", "")).await.code(), mock.got("POST").len()), ("ok", 2));
}

#[tokio::test]
async fn undos_that_race_with_writes_to_other_records_leave_a_limit_exact() {
    let (Some(database), mock) = (Postgres::start(), Mock::start(|_| ok(json!({}))).await) else { return };
    let mut world = World::new(&format!(
        "upstreams: {{ api: {{ rest: '{}', trust: internal, operations: {{ pay: POST /pay, back: POST /back }} }} }}
rate_limit: off
resources: {{ bill: {{ owner: \"'alice'\" }} }}
tools:
  pay:
    description: Pays.
    effect: write
    input: {{ bill: {{ type: integer }} }}
    resources: {{ bill: args.bill }}
    limits: [{{ per: user, max: 70 }}]
    steps: [{{ call: api.pay, with: {{ body: args }}, undo: {{ call: api.back }} }}]",
        mock.url()
    ));
    world.use_database(&database.url);
    let scene = Scene::of(world).await;
    let (token, pay) = (scene.world.token("alice --for api").await, async |bill: usize| {
        scene.call("pay", json!({ "bill": bill })).await
    });
    let undo = async |paid: &eval::client::Outcome| {
        scene.node.api(&token, &format!("/api/operations/{}/undo", paid.own("operation")), Some(json!({}))).await
    };
    let mut paid = join_all((0..30).map(&pay)).await;
    for round in 1..5 {
        paid = tokio::join!(join_all(paid.iter().map(&undo)), join_all((0..30).map(|bill| pay(round * 30 + bill)))).1;
    }
    join_all((1000..1100).map(&pay)).await;
    assert_eq!([mock.got("POST /pay").len(), mock.got("POST /back").len()], [120 + 70, 120]);
}

#[tokio::test]
async fn splitting_a_refund_does_not_dodge_approval_or_pass_the_orders_total() {
    let (scene, running) = shop().await;
    assert_eq!(scene.confirm("request_refund", refund("A-1003", 150)).await.code(), "ok");
    let second = scene.confirm("request_refund", refund("A-1003", 60)).await;
    assert_eq!((second.code(), &scene.card(&second).await["gates"][1]["role"]), ("pending", &json!("finance")));

    let bob = scene.host("bob").await;
    let proposals = [
        bob.call("request_refund", &refund("A-2002", 30)).await.unwrap(),
        bob.call("request_refund", &refund("A-2002", 31)).await.unwrap(),
    ];
    for (proposal, state) in proposals.iter().zip(["succeeded", "failed"]) {
        assert_eq!(scene.act("bob", proposal, "approve").await.1["state"], state);
    }
    assert_eq!(held(&running, "refunds").len(), 2);
}

#[tokio::test]
async fn the_rate_limit_is_each_users_own_and_like_errors_stop_a_loop() {
    let (scene, mock) = limited("[]").await;
    for code in ["upstream_error"; 5].into_iter().chain(["loop_stopped"]) {
        assert_eq!(scene.call("pay", payment("1", "refuse")).await.code(), code);
    }
    assert_eq!((mock.got("POST").len(), scene.call("pay", payment("1", "")).await.code()), (5, "ok"));
    scene.reload("vouchsafe.yaml", "upstreams:", "rate_limit: 3/1h\nupstreams:").await;
    until("it is limited", async || scene.call("tip", payment("1", "")).await.code() == "rate_limited").await;
    assert_eq!(scene.host("bob").await.call("tip", &payment("1", "")).await.unwrap().code(), "ok");
}

#[tokio::test]
async fn a_record_that_is_named_twice_is_charged_twice() {
    let api = crate::mocks::Mock::start(|_| crate::mocks::ok(json!({}))).await;
    let scene = crate::mocks::Scene::new(&format!(
        "upstreams: {{ api: {{ rest: '{}', trust: internal, operations: {{ pay: POST /pay }} }} }}
resources: {{ order: {{ owner: caller.user }} }}
tools:
  pay:
    description: Pays.
    effect: write
    input: {{ ids: {{ type: array }} }}
    resources: {{ order: args.ids }}
    limits: [{{ per: order, sum: 60, max: 100 }}]
    steps: [{{ call: api.pay }}]",
        api.url()
    ))
    .await;
    assert_eq!(scene.call("pay", json!({ "ids": ["a", "A "] })).await.code(), "limit_exceeded");
    assert_eq!(scene.call("pay", json!({ "ids": ["a", "b"] })).await.code(), "ok");
}
