//! Side ways by which a value could get out, or a secret or a stranger's record could show.

use protocol::json::json;
use shop::web;

use crate::mocks::{Mock, Scene, ok};

#[tokio::test]
async fn with_both_marks_neither_send_nor_an_ownership_fetch_carries_a_value_out() {
    let outside = Mock::start(|_| ok(json!({ "owner": "alice" }))).await;
    let scene = Scene::new(&format!(
        "upstreams:
  out:
    rest: {}
    operations: {{ news: GET /news, find: GET /find, parcel: 'GET /parcels/{{id}}' }}
    expose: {{ news: {{ effect: read, label: confidential }}, find: {{ effect: read, send: [q] }} }}
resources: {{ parcel: {{ fetch: {{ call: out.parcel, with: {{ id: id }} }}, owner: result.owner }} }}
tools:
  track: {{ description: Tracks., effect: read, input: {{ id: {{ type: string }} }}, resources: {{ parcel: args.id }}, steps: [{{ call: out.news }}] }}",
        outside.url()
    ))
    .await;
    let calls = async |value| {
        [scene.call("out_find", json!({ "q": value })).await, scene.call("track", json!({ "id": value })).await]
            .map(|one| one.code().to_owned())
    };
    assert_eq!(calls("harmless").await, ["ok", "ok"]);
    scene.call("out_news", json!({})).await;
    assert_eq!(calls("SECRET").await, ["pending", "denied"]);
    assert!(outside.got("").iter().all(|got| !got.target.contains("SECRET")));
}

#[tokio::test]
async fn a_secret_is_redacted_in_a_lookups_reply_and_behind_escapes() {
    let api = Mock::start(|got| match got.path() {
        "/token" => ok(json!({ "access_token": "the+services+token" })),
        "/pay" => None,
        _ => {
            let body = format!(
                r#"{{"done":true,"card":4111111111111111,"seen":"{}"}}"#,
                got.header("authorization").replace('+', "\\u002B")
            );
            Some(web::respond(200, "application/json", body))
        }
    })
    .await;
    let scene = Scene::new(&format!(
        "upstreams:
  api:
    rest: {0}
    trust: internal
    auth: {{ client_credentials: {{ token_url: '{0}/token', client_id: us }} }}
    operations: {{ pay: POST /pay, find: GET /find }}
    expose: {{ find: read, pay: {{ effect: write, redact: [card], recover: {{ lookup: {{ call: api.find, done: result.done }} }} }} }}",
        api.url()
    ))
    .await;
    let [found, paid] = [scene.call("api_find", json!({})).await, scene.call("api_pay", json!({})).await];
    assert_eq!([&found, &paid].map(|one| (one.code(), one.0.to_string().contains("services"))), [("ok", false); 2]);
    assert!(!paid.0.to_string().contains("4111111111111111"), "{paid:?}");
}

#[tokio::test]
async fn a_backends_403_answers_like_its_404() {
    let api = Mock::start(|got| Some(web::json(got.path()[1..].parse().unwrap(), &json!({})))).await;
    let returns = "returns: { each: result, owner: item.owner, missing: 'status == 404' }";
    let upstream = format!("rest: '{}', trust: internal, operations: {{ get: 'GET /{{id}}' }}", api.url());
    let scene = Scene::new(&format!(
        "upstreams: {{ api: {{ {upstream}, expose: {{ get: {{ effect: read, {returns} }} }} }} }}"
    ))
    .await;
    assert_eq!(
        scene.call("api_get", json!({ "id": "403" })).await.text(),
        scene.call("api_get", json!({ "id": "404" })).await.text()
    );
}
