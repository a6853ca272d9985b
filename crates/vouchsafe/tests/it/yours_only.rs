//! An id from the model is a candidate. Someone else's record answers exactly like a missing one.

use protocol::json::{At, Value, json};
use shop::{mcp, web};

use crate::{
    mocks::{Mock, Scene, change_order, held, ok, refund, shop, tools},
    support::until,
};

fn without_ids(mut result: Value) -> Value {
    result["_meta"]["vouchsafe"]["request"] = Value::Null;
    result
}

#[tokio::test]
async fn a_strangers_order_answers_exactly_like_a_missing_one() {
    let (scene, running) = shop().await;
    change_order(&running, "A-1004", "customer_id", Value::Null);
    change_order(&running, "A-3001", "customer_id", "alice");
    let missing = without_ids(scene.confirm("request_refund", refund("A-9999", 5)).await.0);
    assert_eq!(missing["_meta"]["vouchsafe"]["code"], "not_found");
    for order in ["A-2001", "A-3001", "A-1004"] {
        assert_eq!(without_ids(scene.confirm("request_refund", refund(order, 5)).await.0), missing, "{order}");
    }
    assert!(held(&running, "refunds").is_empty());
    assert_eq!(scene.world.json("ops list").await, json!([]));
}

#[tokio::test]
async fn a_role_reaches_its_own_tenant_and_no_other() {
    let (scene, _running) = shop().await;
    let sam = scene.host("sam --role support").await;
    for (order, code) in [("A-2001", "ok"), ("A-3001", "not_found")] {
        assert_eq!(sam.call("track_parcel", &json!({ "order_id": order })).await.unwrap().code(), code);
    }
}

#[tokio::test]
async fn a_failed_fetch_is_unavailable_and_never_a_pass() {
    let (scene, running) = shop().await;
    running.shop.faults.lock().is_down = true;
    let outcome = scene.confirm("request_refund", refund("A-1001", 5)).await;
    assert_eq!((outcome.code(), &outcome.0["_meta"]["vouchsafe"]["retryable"]), ("unavailable", &json!(true)));
    assert!(!outcome.text().contains("127.0.0.1") && outcome.0.get("structuredContent").is_none());
}

#[tokio::test]
async fn guessing_ids_stops_the_tool_and_raises_an_alert() {
    let (scene, _running) = shop().await;
    for order in ["A-2001", "A-2002", "A-2003", "A-9998", "A-9999"] {
        assert_eq!(scene.call("track_parcel", json!({ "order_id": order })).await.code(), "not_found");
    }
    assert_eq!(scene.call("track_parcel", json!({ "order_id": "A-1001" })).await.code(), "loop_stopped");
    assert_eq!(scene.call("list_orders", json!({})).await.code(), "ok");
    let token = scene.world.token("ada --role admin --for api").await;
    until("an alert", async || scene.node.api(&token, "/api/alerts", None).await.1[0]["event"] == "ownership").await;
}

#[tokio::test]
async fn each_id_in_a_list_is_checked_and_stays_inside_its_path() {
    let mock = Mock::start(|request| match request.path().strip_prefix("/docs/") {
        Some(id) if id.starts_with("mine") || id == "theirs" => {
            ok(json!({ "owner": if id == "theirs" { "bob" } else { "alice" } }))
        }
        Some(_) => Some(web::json(404, &json!({}))),
        None => ok(json!({ "merged": true })),
    })
    .await;
    let scene = Scene::new(&format!(
        "upstreams: {{ api: {{ rest: '{}', trust: internal, operations: {{ get: 'GET /docs/{{id}}', merge: 'POST /merge' }} }} }}
resources: {{ doc: {{ fetch: {{ call: api.get, with: {{ id: id }} }}, owner: result.owner }} }}
tools:
  merge: {{ description: Merges., effect: write, input: {{ ids: {{ type: array, items: {{ type: string }} }} }}, resources: {{ doc: args.ids }}, steps: [{{ call: api.merge, with: {{ body: args.ids }} }}] }}",
        mock.url()
    ))
    .await;
    for (ids, code) in [
        (json!(["mine1", "theirs"]), "not_found"),
        (json!(["a/b?x=#"]), "not_found"),
        (json!([".."]), "not_found"),
        (json!(["mine1", "mine2"]), "ok"),
    ] {
        assert_eq!(scene.call("merge", json!({ "ids": ids })).await.code(), code, "{ids}");
    }
    assert_eq!(
        mock.got("POST /merge").iter().map(|request| request.json()).collect::<Vec<_>>(),
        [json!(["mine1", "mine2"])]
    );
    assert_eq!((mock.got("GET /docs/a%2Fb%3Fx%3D%23").len(), mock.got("GET").len()), (1, mock.got("GET /docs/").len()));
}

#[tokio::test]
async fn a_handle_belongs_to_whoever_it_was_minted_for() {
    let mock = Mock::mcp(&tools(&["open", "view"]), |_| mcp::structured(&json!({ "cart": "c-1" }))).await;
    let expose =
        "open: { effect: write, mints: { cart: result.cart } }, view: { effect: read, resources: { cart: args.text } }";
    let scene = Scene::new(&format!("upstreams: {{ up: {{ mcp: '{}', trust: internal, expose: {{ {expose} }} }} }}\nresources: {{ cart: {{ handle: true }} }}", mock.url())).await;
    let (bob, cart) = (scene.host("bob").await, json!({ "text": "c-1" }));
    assert_eq!(scene.call("up_view", cart.clone()).await.code(), "not_found");
    assert_eq!(scene.call("up_open", json!({})).await.code(), "ok");
    let scene = scene.restart().await;
    assert_eq!(scene.call("up_view", cart.clone()).await.code(), "ok");
    assert_eq!(bob.call("up_open", &json!({})).await.unwrap().code(), "result_withheld");
    assert_eq!(bob.call("up_view", &cart).await.unwrap().code(), "not_found");
}

#[tokio::test]
async fn a_result_with_a_strangers_record_is_withheld_whole_and_kept_for_an_administrator() {
    let (scene, running) = shop().await;
    assert_eq!(scene.call("list_orders", json!({})).await.0["structuredContent"].list("orders").len(), 5);
    change_order(&running, "A-3001", "customer_id", "alice");
    let outcome = scene.call("list_orders", json!({})).await;
    assert_eq!(outcome.code(), "result_withheld");
    assert!(!outcome.0.to_string().contains("A-1001") && !outcome.0.to_string().contains("A-3001"));
    assert!(scene.world.run(&format!("audit trace {}", outcome.own("request"))).await.ok().contains("Mill Lane"));
}

#[tokio::test]
async fn another_users_operation_answers_like_a_missing_one() {
    let (scene, _running) = shop().await;
    let done = scene.confirm("request_refund", refund("A-1001", 5)).await;
    for who in ["bob", "alice --tenant globex"] {
        for tool in ["get_operation", "repeat_operation"] {
            let ask = async |id: &str| {
                without_ids(scene.host(who).await.call(tool, &json!({ "operation_id": id })).await.unwrap().0)
            };
            assert_eq!(ask(done.own("operation")).await, ask("op_missing").await);
        }
    }
    assert_eq!(scene.call("get_operation", json!({ "operation_id": done.own("operation") })).await.text(), done.text());
}
