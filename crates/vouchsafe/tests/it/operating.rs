//! Webhooks, rollout and telemetry.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use protocol::json::{At, json};
use shop::web;

use crate::mocks::{Mock, Scene, example, held, ok, refund};
use crate::support::until;
use crate::wire::Peer;

#[tokio::test]
async fn alerts_are_signed_and_are_retried_after_a_restart() {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let hooks = Mock::start(|got| {
        Some(web::respond(if IS_UP.load(Relaxed) || got.path() == "/slack" { 200 } else { 500 }, "text/plain", ""))
    })
    .await;
    let (world, _running) = example().await;
    world.add(&format!(
        "notify: [{{ url: '{0}/json', events: [approval] }}, {{ url: '{0}/slack', format: slack }}]",
        hooks.url()
    ));
    let scene = Scene::of(world).await;
    let pending = scene.call("request_refund", refund("A-1001", 17.25)).await;
    scene.host("<!channel>").await.call("track_parcel", &json!({ "order_id": "A-1001" })).await.unwrap();
    until("it is tried twice", async || hooks.got("POST /json").len() >= 2 && hooks.got("POST /slack").len() == 2)
        .await;
    let (scene, failed) = (scene.restart().await, hooks.got("POST /json").len());
    IS_UP.store(true, Relaxed);
    until("it is tried again", async || hooks.got("POST /json").len() > failed).await;

    let (posted, keys) =
        (hooks.got("POST /json").pop().unwrap(), scene.node.api("", "/.well-known/jwks.json", None).await.1);
    let (signed, signature) = posted.header("vouchsafe-signature").rsplit_once('.').unwrap();
    assert!(store::keys::verify(&keys["keys"][0]["x"].plain(), signed.as_bytes(), signature));
    assert!(posted.json()["link"].plain().ends_with(pending.own("operation")) && !posted.body.contains("\"amount\""));
    let in_slack = Vec::from_iter(hooks.got("POST /slack").iter().map(|got| got.json()["text"].plain()));
    assert!(in_slack.len() == 2 && in_slack.concat().contains("&lt;!channel&gt; asked track_parcel"), "{in_slack:?}");
}

#[tokio::test]
async fn a_candidate_runs_in_shadow_then_for_a_tenant_then_for_a_stable_share() {
    let (world, running) = example().await;
    world.write("next.yaml", &world.read("vouchsafe.yaml").replace("    effect: write\n", "    effect: critical\n"));
    world.add("rollout: { config: next.yaml, shadow: true }");
    let (scene, ticket) = (Scene::of(world).await, |details: &str| json!({ "topic": "other", "details": details }));
    assert_eq!((scene.call("open_ticket", ticket("a")).await.code(), held(&running, "tickets").len()), ("ok", 1));
    let status = scene.world.json("rollout status").await;
    assert_eq!(
        (&status["changed_tools"], status["differences"][0].text("candidate")),
        (&json!(["open_ticket"]), Some("confirm"))
    );

    scene.reload("vouchsafe.yaml", "shadow: true", "tenants: [acme]").await;
    for (who, code) in [("bob", "ok"), ("bob --tenant acme", "pending")] {
        assert_eq!(scene.host(who).await.call("open_ticket", &ticket("b")).await.unwrap().code(), code);
    }

    let (hosts, mut shares) = (
        futures_util::future::join_all((0..20).map(async |user| scene.host(&format!("user-{user}")).await)).await,
        Vec::new(),
    );
    for (from, to) in [("tenants: [acme]", "percent: 30"), ("percent: 30", "percent: 70")] {
        scene.reload("vouchsafe.yaml", from, to).await;
        let is_chosen =
            async |host: &eval::client::Host| host.call("open_ticket", &ticket(to)).await.unwrap().code() == "pending";
        shares.push(futures_util::future::join_all(hosts.iter().map(is_chosen)).await);
    }
    assert!(shares[0].contains(&true) && shares[1].contains(&false) && shares[0] != shares[1]);
    assert!(shares[0].iter().zip(&shares[1]).all(|(before, after)| before <= after));

    let first = scene
        .world
        .json("rollout history")
        .await
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["snapshot"].plain())
        .find(|one| *one == status["live"]);
    scene.world.write("old.yaml", &scene.world.run(&format!("rollout show {}", first.unwrap())).await.ok());
    scene.world.run("check --config old.yaml").await.ok();
}

#[tokio::test]
async fn a_call_is_counted_and_traced_with_no_value_of_its_own() {
    let (collector, mock) = (Mock::start(|_| ok(json!({}))).await, Mock::echo(&["look"]).await);
    let upstream = format!("up: {{ mcp: '{}', trust: internal, expose: {{ look: read }} }}", mock.url());
    let scene = Scene::new(&format!("telemetry: {{ otlp: '{}' }}\nupstreams: {{ {upstream} }}", collector.url())).await;
    let (trace, parent) = ("4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7");
    let params = json!({ "name": "up_look", "arguments": { "text": "private words" }, "_meta": { "traceparent": format!("00-{trace}-{parent}-01") } });
    Peer::modern(&scene.node, &scene.world.token("alice").await).ask("tools/call", params).await;
    scene.call("made_up_name", json!({})).await;

    until("spans are sent", async || !collector.got("POST /v1/traces").is_empty()).await;
    let sent = collector.got("POST").remove(0);
    let span = &sent.json()["resourceSpans"][0]["scopeSpans"][0]["spans"][0];
    assert_eq!(
        ["name", "traceId", "parentSpanId"].map(|name| span[name].plain()),
        ["tools/call up_look", trace, parent]
    );
    assert_eq!(mock.calls("look")[0]["_meta"]["traceparent"], format!("00-{trace}-{}-01", span["spanId"].plain()));

    let metrics =
        scene.node.api(&scene.world.token("sam --role auditor --for api").await, "/metrics", None).await.1.plain();
    assert!(
        metrics.contains("vouchsafe_calls_total{outcome=\"ok\"} 1\n")
            && metrics.contains("vouchsafe_upstream_calls_total{upstream=\"up\"} 1\n")
    );
    assert!(!metrics.contains("made_up_name") && !(sent.body + &scene.node.log()).contains("private words"));
}
