//! Undo, and tools with several writes.

use protocol::json::{At, json};

use crate::mocks::{Mock, Scene, held, ok, shop};
use crate::support::until;

#[tokio::test]
async fn undo_puts_back_the_captured_value_once_and_not_after_a_later_write() {
    let (scene, running) = shop().await;
    let address = || held(&running, "orders")[1]["address"].plain();
    let (original, change) = (address(), async |to: &str| {
        scene.confirm("change_address", json!({ "order_id": "A-1002", "address": to })).await
    });
    let (first, second) = (change("First").await, change("Second").await);
    scene.world.run(&format!("ops undo {}", first.own("operation"))).await.fails_with("later write");
    assert_eq!(scene.act("bob", &second, "undo").await.0, 404);
    assert_eq!((scene.act("alice", &second, "undo").await.0, address().as_str()), (200, "First"));
    assert_eq!(scene.act("alice", &second, "undo").await.0, 409);
    scene.world.run(&format!("ops undo {}", first.own("operation"))).await.ok();
    assert_eq!((address(), &scene.card(&first).await["state"]), (original, &json!("undone")));
}

/// `book` reserves a flight, a hotel and a car. `refuse` and `lose` name the requests that fail.
async fn trip(hotel_undo: &str) -> (Scene, Mock) {
    let mock = Mock::start(|request| match request.json() {
        body if body.texts("refuse").any(|what| request.path().ends_with(what)) => {
            Some(shop::web::json(422, &json!({})))
        }
        body if body.texts("lose").any(|what| request.path().ends_with(what)) => None,
        _ => ok(json!({ "id": request.path()[4..] })),
    })
    .await;
    let step = |what: &str| format!("call: api.post, with: {{ what: \"'{what}'\", body: args }}");
    let config = format!(
        "upstreams: {{ api: {{ rest: '{}', trust: internal, operations: {{ post: 'POST /do/{{what}}' }} }} }}
tools:
  book:
    description: Books.
    effect: write
    input: {{ refuse: {{ type: array, default: [] }}, lose: {{ type: array, default: [] }} }}
    steps:
      - {{ id: flight, {}, undo: {{ call: api.post, with: {{ what: \"'cancel-' + flight.id\", body: args }} }} }}
      - {{ {}, {} }}
      - {{ {} }}",
        mock.url(),
        step("flight"),
        step("hotel"),
        hotel_undo.replace("STEP", &step("cancel-hotel")),
        step("car")
    );
    (Scene::new(&config).await, mock)
}

fn done(mock: &Mock) -> String {
    mock.requests.lock().drain(..).map(|request| request.path()[4..].to_owned()).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_failed_step_unwinds_the_earlier_ones_in_reverse() {
    let (scene, mock) = trip("undo: { STEP }").await;
    assert_eq!((scene.call("book", json!({})).await.code(), done(&mock).as_str()), ("ok", "flight hotel car"));
    assert_eq!(scene.call("book", json!({ "refuse": ["/car"] })).await.own("state"), "failed");
    assert_eq!(done(&mock), "flight hotel car cancel-hotel cancel-flight");
    let outcome = scene.call("book", json!({ "refuse": ["/car", "cancel-hotel"] })).await;
    assert_eq!((outcome.own("state"), done(&mock).as_str()), ("stuck", "flight hotel car cancel-hotel"));
}

#[tokio::test]
async fn a_step_with_no_undo_leaves_it_stuck_and_says_what_was_done() {
    let (scene, mock) = trip("").await;
    let outcome = scene.call("book", json!({ "refuse": ["/car"] })).await;
    assert_eq!((outcome.own("state"), done(&mock).as_str()), ("stuck", "flight hotel car"));
    assert!(scene.card(&outcome).await["history"].to_string().contains("Done and not undone: api.post, api.post"));
}

#[tokio::test]
async fn resolving_one_step_lets_the_saga_go_on_or_unwind() {
    let (scene, mock) = trip("timeout: 2s").await;
    for (who, found, rest) in [("ann", "succeeded", "car"), ("ben", "failed", "cancel-flight")] {
        let outcome = scene.host(who).await.call("book", &json!({ "lose": ["/hotel"] })).await.unwrap();
        scene.reaches(&outcome, "stuck").await;
        assert_eq!(done(&mock), "flight hotel");
        let resolve = format!("ops resolve {} --outcome {found} --note Checked", outcome.own("operation"));
        until("no send can still leave", async || scene.world.run(&resolve).await.status == 0).await;
        scene.reaches(&outcome, found).await;
        assert_eq!(done(&mock), rest);
    }
}

#[tokio::test]
async fn an_undo_names_the_operation_that_it_takes_back_and_a_text_page_is_no_success() {
    let page = || shop::web::respond(200, "text/html", "Down for maintenance.");
    let api = crate::mocks::Mock::start(move |got| {
        if got.body.contains("page") { Some(page()) } else { crate::mocks::ok(json!({ "ok": true })) }
    })
    .await;
    let scene = crate::mocks::Scene::new(&format!(
        "upstreams: {{ api: {{ rest: '{}', trust: internal, operations: {{ hold: POST /holds, lift: 'DELETE /holds/{{id}}' }} }} }}
tools:
  hold:
    description: Holds.
    effect: write
    input: {{ what: {{ type: string }} }}
    steps:
      - call: api.hold
        with: {{ body: {{ id: operation.id, what: args.what }} }}
        refused: result.ok == false
        undo: {{ call: api.lift, with: {{ id: operation.id }} }}",
        api.url()
    ))
    .await;
    let held = scene.call("hold", json!({ "what": "room" })).await;
    scene.world.run(&format!("ops undo {}", held.own("operation"))).await.ok();
    assert_eq!(api.got("DELETE")[0].target, format!("/holds/{}", held.own("operation")));
    assert_eq!(scene.call("hold", json!({ "what": "page" })).await.code(), "outcome_unknown");
}
