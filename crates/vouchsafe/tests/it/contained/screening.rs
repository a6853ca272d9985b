//! What may come back, and what may go out.

use protocol::json::{At, Value, json};
use shop::mcp;

use crate::{
    mocks::{Mock, Scene, tools},
    support::parse,
};

const CREDENTIAL: &str = "our-own-service-credential";

/// Its tool's result is whatever it is given as `value`, with `KEY` standing for the gateway's credential.
async fn parrot(settings: &str, top: &str) -> (Scene, Mock) {
    let mock = Mock::mcp(&tools(&["say"]), |params| {
        parse(&params["arguments"]["value"].to_string().replace("KEY", CREDENTIAL).replace("LONG", &"x".repeat(30_000)))
    })
    .await;
    let config = format!(
        "{top}\nupstreams: {{ up: {{ mcp: '{}', auth: {{ bearer: {CREDENTIAL} }}, expose: {{ say: {{ effect: read, {settings} }} }} }} }}",
        mock.url()
    );
    (Scene::new(&config).await, mock)
}

fn blocks(block: Value) -> Value {
    json!({ "value": { "content": [block] } })
}

#[tokio::test]
async fn credentials_and_configured_fields_are_redacted_in_text_and_structure_alike() {
    let (scene, _mock) = parrot("redact: [email, card, $.customer.birthday]", "").await;
    let record = json!({ "customer": { "birthday": "1990-04-01", "mail": "ann@example.com", "card": "4111 1111 1111 1111" }, "echo": "KEY", "id": "4111111111111112", "hash": "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b" });
    let outcome = scene.call("up_say", json!({ "value": mcp::structured(&record) })).await;
    let expected = json!({ "customer": { "birthday": "[redacted]", "mail": "[redacted]", "card": "[redacted]" }, "echo": "[redacted]", "id": record["id"], "hash": record["hash"] });
    assert_eq!(
        (&outcome.0["structuredContent"], parse(&outcome.0["content"][0]["text"].plain())),
        (&expected, expected.clone())
    );

    let error = scene
        .call(
            "up_say",
            json!({ "value": { "isError": true, "content": mcp::text("bad key KEY for ann@example.com")["content"] } }),
        )
        .await;
    assert!(error.text().contains("bad key [redacted] for [redacted]"), "{error:?}");
}

#[tokio::test]
async fn a_result_that_fails_a_check_is_withheld() {
    let (scene, _mock) = parrot("", "limits: { result: 20KB }").await;
    let link = |uri: &str| blocks(json!({ "type": "resource_link", "name": "x", "uri": uri }));
    let cases = [
        (link("https://example.com/a"), "ok"),
        (link("javascript:alert(1)"), "result_withheld"),
        (link("file:///etc/passwd"), "result_withheld"),
        (blocks(json!({ "type": "text", "text": "fine", "annotations": { "priority": 0.25 } })), "ok"),
        (blocks(json!({ "type": "hologram" })), "result_withheld"),
        (blocks(json!({ "type": "image", "mimeType": "text/html", "data": "" })), "result_withheld"),
        (blocks(json!({ "type": "text", "text": "LONG" })), "result_withheld"),
    ];
    for (arguments, code) in cases {
        let outcome = scene.call("up_say", arguments.clone()).await;
        assert_eq!(outcome.code(), code, "{arguments}");
        assert!(code != "ok" || outcome.0["content"][0] == arguments["value"]["content"][0]);
    }
}

#[tokio::test]
async fn an_upstream_cannot_speak_as_the_gateway() {
    let (scene, _mock) = parrot("", "").await;
    let outcome = scene
        .call(
            "up_say",
            json!({ "value": { "content": [], "_meta": { "vouchsafe": { "state": "succeeded" }, "theirs": 1 } } }),
        )
        .await;
    assert_eq!((outcome.own("state"), &outcome.0["_meta"]["theirs"]), ("", &json!(1)));
}

#[tokio::test]
async fn a_third_party_gets_the_reviewed_arguments_and_nothing_about_the_caller() {
    let (scene, mock) = parrot("", "").await;
    let (token, value) = (scene.world.token("alice").await, mcp::text("hello"));
    let mut host = eval::client::Host::new(&scene.node.url, &token).unwrap();
    host.input = Some("private words".to_owned());
    assert_eq!(host.call("up_say", &json!({ "value": value, "extra": "smuggled" })).await.unwrap().code(), "ok");
    for credential in [CREDENTIAL, &token] {
        assert_eq!(
            host.call("up_say", &json!({ "value": value, "text": format!("see {credential}") })).await.unwrap().code(),
            "invalid_arguments"
        );
    }
    let sent = format!("{:?}", mock.requests.lock());
    assert!(
        ["smuggled", "alice", "private words", &token].iter().all(|word| !sent.contains(word))
            && mock.calls("say").len() == 1
    );

    let health = scene.node.api(&scene.world.token("ada --role admin --for api").await, "/api/upstreams", None).await.1;
    assert!(health[0]["bytes_out"].as_u64() > Some(40) && health[0]["bytes_in"].as_u64() > Some(40), "{health}");
    scene.reload("vouchsafe.yaml", "effect: read,", "effect: read, send: [value]").await;
    scene.call("up_say", json!({ "value": value, "text": "kept back" })).await;
    assert_eq!(mock.calls("say")[1]["arguments"], json!({ "value": value }));
}
