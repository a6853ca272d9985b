//! Tokens of outside issuers, and what upstreams get in their place.

mod credentials;

use std::sync::Arc;

use parking_lot::Mutex;
use protocol::json::{At, Value, json};

use crate::mocks::{Mock, Scene, ok};
use crate::support::issuer::Signer;
use crate::support::until;
use crate::wire::{Peer, fetch};

/// An issuer that is found by discovery, and serves the key set that it is given.
async fn issuer(keys: Arc<Mutex<Value>>) -> Mock {
    Mock::start(move |request| {
        let url = format!("http://{}", request.header("host"));
        ok(if request.path() == "/keys" {
            keys.lock().clone()
        } else {
            json!({ "issuer": url, "jwks_uri": format!("{url}/keys") })
        })
    })
    .await
}

async fn challenge(scene: &Scene, token: &str) -> (u16, String) {
    let reply = Peer::modern(&scene.node, token).ask("tools/list", json!({})).await;
    (reply.status, reply.header("www-authenticate").to_owned())
}

#[tokio::test]
async fn a_refused_token_is_told_what_was_seen() {
    let signer = Signer::new("one");
    let provider = issuer(Arc::new(signer.jwks().into())).await;
    let (url, guid) = (provider.url(), "6e74172b-be56-4843-9ff4-e66a39bb12e3");
    let scene = Scene::new(&format!("issuers: [{{ url: '{url}', audience: {guid}, scopes: [tools] }}]")).await;
    for (claim, value, status, words) in [
        ("aud", json!(guid), 200, ""),
        ("aud", json!(["account", guid]), 200, ""),
        ("aud", json!("account"), 401, "audience is account"),
        ("aud", Value::Null, 401, "audience is missing"),
        ("iss", json!("https://elsewhere.example"), 401, "is not under `issuers`"),
        ("exp", json!(1), 401, "has expired"),
        ("nbf", json!(4_000_000_000_u64), 401, "not valid yet"),
        ("sub", Value::Null, 401, "no sub claim"),
        ("scope", json!("openid"), 403, "scope=\"tools\", error=\"insufficient_scope\""),
    ] {
        let mut claims = json!({ "iss": url, "aud": guid, "sub": "alice", "scope": "openid tools" });
        claims.set(claim, value);
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let answer = challenge(&scene, &signer.sign(claims)).await;
        assert!(answer.0 == status && answer.1.contains(words), "{claim}: {answer:?}");
    }
    let forged = Signer::new("one").sign(json!({ "iss": url, "aud": guid, "sub": "alice", "scope": "tools" }));
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", forged.split('.').nth(1).unwrap());
    assert_eq!([challenge(&scene, &forged).await.0, challenge(&scene, &unsigned).await.0], [401; 2]);
    let metadata = fetch(scene.node.port, "GET /.well-known/oauth-protected-resource", &[], "").await.json();
    assert_eq!((&metadata["authorization_servers"], &metadata["scopes_supported"]), (&json!([url]), &json!(["tools"])));
}

#[tokio::test]
async fn keys_are_cached_and_a_new_one_is_fetched() {
    let (old, new) = (Signer::new("old"), Signer::new("new"));
    let keys = Arc::new(Mutex::new(old.jwks()));
    let provider = issuer(keys.clone()).await;
    let scene = Scene::new(&format!("issuers: [{{ url: '{}', audience: gateway }}]", provider.url())).await;
    let status = async |signer: &Signer, user: &str| {
        challenge(&scene, &signer.sign(json!({ "iss": provider.url(), "aud": "gateway", "sub": user }))).await.0
    };
    assert_eq!(
        (status(&old, "alice").await, status(&old, "bob").await, provider.got("GET /keys").len()),
        (200, 200, 1)
    );
    *keys.lock() = new.jwks();
    until("the new key works", async || status(&new, "alice").await == 200).await;
    assert_eq!(status(&old, "carol").await, 401);
}

#[tokio::test]
async fn an_issuer_speaks_only_for_its_own_tenants_and_cannot_name_an_administrator() {
    let (signer, world) = (Signer::new("one"), crate::support::World::new("admins: { tenant: ours, role: platform }"));
    world.write("keys.json", &signer.jwks().to_string());
    let claims = "claims: { user: email, tenant: 'https://id.example/org', roles: realm_access.roles }";
    let issuer = |tenant| {
        format!(
            "  - {{ url: 'https://{tenant}.example', api_audience: api, jwks: keys.json, tenants: [{tenant}], {claims} }}\n"
        )
    };
    world.add(&format!("issuers:\n{}{}", issuer("ours"), issuer("theirs")));
    let scene = Scene::of(world).await;
    let me = async |from: &str, tenant: &str| {
        let (iss, roles) = (format!("https://{from}.example"), json!({ "roles": ["platform", "admin"] }));
        let token = signer.sign(json!({ "iss": iss, "aud": "api", "email": "a@b.example", "https://id.example/org": tenant, "realm_access": roles }));
        let (status, me) = scene.node.api(&token, "/api/me", None).await;
        (status, me.at("caller").at("user").plain(), me.flag("is_admin"))
    };
    assert_eq!(me("ours", "ours").await, (200, "a@b.example".to_owned(), true));
    assert_eq!(me("theirs", "theirs").await, (200, "a@b.example".to_owned(), false));
    assert_eq!(me("theirs", "ours").await.0, 401);
}
