//! Each kind of credential that an upstream can be given.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::future::join_all;
use protocol::json::{At, json};
use shop::web::{self, Request};

use crate::access::Visitor;
use crate::mocks::{Mock, Scene, ok};
use crate::support::{free_port, parse};
use crate::wire::Peer;

async fn guarded(auth: &str) -> (Scene, Mock) {
    let api = Mock::start(|_| ok(json!({}))).await;
    let operations = "operations: { look: 'GET /look' }, expose: { look: read }";
    (
        Scene::new(&format!(
            "upstreams:\n  api: {{ rest: '{}', trust: internal, auth: {auth}, {operations} }}",
            api.url()
        ))
        .await,
        api,
    )
}

fn tokens_seen(api: &Mock) -> Vec<String> {
    api.got("GET").iter().map(|request| request.header("authorization").replace("Bearer ", "")).collect()
}

fn fields(text: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}

/// Each token that it gives is numbered. The first lapses at once if `is_brief`, and a refresh token works once.
async fn token_endpoint(is_brief: bool) -> Mock {
    let given = AtomicUsize::new(0);
    let handle = move |request: &Request| {
        let number = given.fetch_add(1, Relaxed) + 1;
        if fields(&request.body).get("refresh_token").is_some_and(|token| *token != format!("refresh-{}", number - 1)) {
            return Some(web::json(400, &json!({ "error": "invalid_grant" })));
        }
        let lasts = if is_brief && number == 1 { 0 } else { 3600 };
        ok(
            json!({ "access_token": format!("access-{number}"), "refresh_token": format!("refresh-{number}"), "expires_in": lasts }),
        )
    };
    Mock::slow(move |request| (handle(request), Duration::from_millis(200))).await
}

#[tokio::test]
async fn a_call_token_vouches_for_one_send_and_opens_nothing_of_ours() {
    let (scene, api) = guarded("call-token").await;
    scene.call("api_look", json!({ "q": "a b" })).await;
    let (token, keys) = (tokens_seen(&api).remove(0), scene.node.api("", "/.well-known/jwks.json", None).await.1);
    let (signed, signature) = token.rsplit_once('.').unwrap();
    assert!(store::keys::verify(&keys["keys"][0]["x"].plain(), signed.as_bytes(), signature));
    let claims =
        parse(str::from_utf8(&BASE64_URL_SAFE_NO_PAD.decode(signed.split('.').nth(1).unwrap()).unwrap()).unwrap());
    let digest = protocol::Digest::of_bytes(format!("GET\n{}\n", api.got("GET")[0].target).as_bytes()).hex();
    assert_eq!(
        ["sub", "tenant", "aud", "tool", "digest"].map(|name| claims[name].plain()),
        ["alice", "default", "api", "api_look", &digest]
    );
    assert_eq!(Peer::modern(&scene.node, &token).ask("tools/list", json!({})).await.status, 401);
    assert_eq!(scene.node.api(&token, "/api/me", None).await.0, 401);
}

#[tokio::test]
async fn the_services_token_is_shared_and_an_exchanged_one_is_each_users_own() {
    for (kind, expected) in
        [("client_credentials", ["access-1"; 3]), ("exchange", ["access-1", "access-2", "access-1"])]
    {
        let endpoint = token_endpoint(false).await;
        let (scene, api) = guarded(&format!(
            "{{ {kind}: {{ token_url: '{}', client_id: us, client_secret: hush-hush }} }}",
            endpoint.url()
        ))
        .await;
        let bobs = scene.world.token("bob").await;
        for host in [&scene.alice, &eval::client::Host::new(&scene.node.url, &bobs).unwrap(), &scene.alice] {
            assert_eq!(host.call("api_look", &json!({})).await.unwrap().code(), "ok");
        }
        assert_eq!(tokens_seen(&api), expected);
        let asked = endpoint.got("POST").pop().unwrap();
        assert_eq!(asked.header("authorization"), "Basic dXM6aHVzaC1odXNo");
        assert_eq!(fields(&asked.body).get("subject_token"), (kind == "exchange").then_some(&bobs));
    }
}

#[tokio::test]
async fn a_users_grant_is_refreshed_once_for_ten_calls_on_two_nodes() {
    let endpoint = token_endpoint(true).await;
    let urls = format!("authorization_url: '{0}/authorize', token_url: '{0}/token'", endpoint.url());
    let (scene, api) = guarded(&format!("{{ oauth: {{ client_id: us, {urls} }} }}")).await;
    let refused = scene.call("api_look", json!({})).await;
    assert!(refused.code() == "sign_in_required" && refused.text().contains(&format!("{}/accounts", scene.node.url)));

    let begun = scene
        .node
        .api(&scene.world.token("alice --for api").await, "/api/accounts/api/connect", Some(json!({})))
        .await
        .1;
    let asked = fields(begun["url"].plain().split_once('?').unwrap().1);
    for (who, status) in [("bob", 400), ("alice", 303)] {
        let callback = format!("GET /accounts/callback?code=granted&state={}", asked["state"]);
        assert_eq!(Visitor::sign_in(&scene.world, who).await.ask(&callback, "").await.status, status);
    }
    let verifier = protocol::Digest::of_bytes(fields(&endpoint.got("POST")[0].body)["code_verifier"].as_bytes());
    assert_eq!(BASE64_URL_SAFE_NO_PAD.encode(verifier.bytes()), asked["code_challenge"]);

    let other = scene.world.serve_on(free_port()).await;
    let (hosts, nothing) = ([scene.alice.clone(), scene.world.host(&other, "alice").await], json!({}));
    join_all(hosts.iter().cycle().take(10).map(|host| host.call("api_look", &nothing))).await;
    assert_eq!((tokens_seen(&api), endpoint.got("POST").len()), (vec!["access-2".to_owned(); 10], 2));
    assert_eq!(scene.host("bob").await.call("api_look", &nothing).await.unwrap().code(), "sign_in_required");
}

#[tokio::test]
async fn a_new_key_loses_nothing_and_retiring_the_old_one_ends_its_tokens() {
    let (scene, api) = guarded("{ bearer: { user_secret: KEY } }").await;
    scene.world.run_with(&["secret", "set", "api", "KEY", "--user", "alice"], "alices-own-secret\n").await.ok();
    let before = scene.call("api_look", json!({ "q": "before" })).await;
    let signer = async |world: &crate::support::World| world.token("alice").await.split('.').next().unwrap().to_owned();
    let old = signer(&scene.world).await;
    scene.world.run("store rotate-key").await.ok();
    assert_eq!(signer(&scene.world).await, old, "a key is published before it signs");
    let scene = scene.restart().await;
    assert_eq!(scene.call("api_look", json!({})).await.code(), "ok");

    scene.world.run("store rotate-key --retire").await.ok();
    let scene = scene.restart().await;
    assert!(scene.alice.tools().await.unwrap_err().contains("401"));
    assert_eq!(scene.host("alice").await.call("api_look", &json!({})).await.unwrap().code(), "ok");
    assert_eq!(tokens_seen(&api), ["alices-own-secret"; 3]);
    assert!(scene.world.run(&format!("audit trace {}", before.own("request"))).await.ok().contains("before"));
    scene.world.run("audit verify").await.ok();
}
