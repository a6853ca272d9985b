//! Who may use each route, and what a browser from elsewhere may do.

use std::collections::BTreeSet;

use protocol::json::json;
use server::Access;

use crate::mocks::{Scene, held, refund, shop};
use crate::support::World;
use crate::wire::{Peer, Reply, fetch};

/// Written apart from the server's own table, so that a new route fails here until someone says who it is for.
const EXPECTED: [(Access, &str); 4] = [
    (
        Access::Anyone,
        "/healthz /readyz /.well-known/jwks.json /.well-known/oauth-protected-resource /config.schema.json
         /.well-known/oauth-protected-resource/mcp /api/openapi.json /console.css /icon.svg
         /signin /signin/link /signin/start /signin/callback",
    ),
    (
        Access::User,
        "/api/me /api/operations /api/operations/{id} +/api/operations/{id}/approve +/api/operations/{id}/decline
         +/api/operations/{id}/undo /api/accounts +/api/accounts/{upstream}/secret +/api/accounts/{upstream}/connect
         +/api/accounts/{upstream}/disconnect /api/taint +/api/taint/clear /api/tools +/api/tools/{name}/call
         / /operations /operations/{id} +/operations/{id}/approve +/operations/{id}/decline +/operations/{id}/undo
         /tools /tools/{name} +/tools/{name} /accounts /accounts/callback +/accounts/{upstream}/secret
         +/accounts/{upstream}/connect +/accounts/{upstream}/disconnect +/taint/clear +/signout",
    ),
    (
        Access::Auditor,
        "/metrics /api/upstreams /api/revocations /api/rollout /api/audit /api/audit/sample /api/audit/export
         /api/audit/effects /api/audit/{id} +/api/audit/{id}/checked /api/alerts /api/activity
         /upstreams /overview /audit /audit/sample /audit/effects /audit/export /audit/{id} +/audit/{id}/checked",
    ),
    (
        Access::Admin,
        "+/api/operations/{id}/resolve /api/review +/api/review/accept +/api/revoke +/api/restore
         +/operations/{id}/resolve /review +/review +/revoke +/restore",
    ),
];

/// A `+` marks a POST.
fn expected() -> impl Iterator<Item = (usize, Access, &'static str, &'static str)> {
    EXPECTED.into_iter().enumerate().flat_map(|(rank, (access, paths))| {
        paths.split_whitespace().map(move |path| {
            path.strip_prefix('+').map_or((rank, access, "GET", path), |path| (rank, access, "POST", path))
        })
    })
}

/// Someone who is signed in to the console.
pub struct Visitor {
    port: u16,
    cookie: String,
    token: String,
}

impl Visitor {
    pub async fn sign_in(world: &World, who: &str) -> Self {
        let link = world.run(&format!("console --user {who}")).await.ok();
        let open = async || {
            fetch(world.port, &format!("GET {}", &link[link.find("/signin").unwrap()..].trim()), &[], "").await
        };
        let cookie = open().await.header("set-cookie").split(';').next().unwrap().to_owned();
        assert_eq!(open().await.status, 403, "a link works once");
        let mut visitor = Self { port: world.port, cookie, token: String::new() };
        let page = visitor.ask("GET /", "").await.body;
        visitor.token = page.split("name=\"token\" value=\"").nth(1).unwrap().split('"').next().unwrap().to_owned();
        visitor
    }

    pub async fn ask(&self, line: &str, form: &str) -> Reply {
        fetch(self.port, line, &[("cookie", &self.cookie)], &format!("token={}&{form}", self.token)).await
    }
}

fn is_refused(reply: &Reply) -> bool {
    matches!(reply.status, 401 | 403) || reply.header("location").starts_with("/signin?next=")
}

#[test]
fn every_route_is_in_the_table() {
    let served =
        server::routes().into_iter().map(|route| format!("{:?} {} {}", route.access, route.method, route.path));
    let listed = expected().map(|(_, access, method, path)| format!("{access:?} {method} {path}"));
    assert_eq!(BTreeSet::from_iter(served), BTreeSet::from_iter(listed));
}

#[tokio::test]
async fn each_route_takes_its_people_and_nobody_below_them() {
    let (scene, _running) = shop().await;
    let (world, done) = (&scene.world, scene.confirm("request_refund", refund("A-1001", 5)).await);
    let digest = scene.card(&done).await["digest"].as_str().unwrap().to_owned();
    let fields = [
        ("digest", digest.as_str()),
        ("outcome", "failed"),
        ("note", "n"),
        ("kind", "user"),
        ("name", "nobody"),
        ("value", "v"),
    ];
    let (form, mut body) = (fields.map(|(name, value)| format!("{name}={value}")).join("&"), json!({ "pins": [] }));
    fields.iter().for_each(|(name, value)| body[name] = json!(value));
    for (rank, who) in ["", "alice", "alice --role auditor", "alice --role admin"].into_iter().enumerate() {
        // With no rank, the caller has all that an agent has, even an administrator's.
        let token =
            world.token(&if rank == 0 { "alice --role admin".to_owned() } else { format!("{who} --for api") }).await;
        let nobody = Visitor { port: world.port, cookie: String::new(), token: String::new() };
        let visitor = if rank == 0 { nobody } else { Visitor::sign_in(world, who).await };
        let mut routes = Vec::from_iter(expected());
        routes.sort_by_key(|(.., path)| *path == "/signout");
        for (needed, _, method, path) in routes {
            let id = done.own(if path.contains("/audit") { "request" } else { "operation" });
            let target = path.replace("{id}", id).replace("{name}", "list_orders").replace("{upstream}", "shop");
            let line = format!("{method} {target}?source=shop&code=c");
            let reply = match path.starts_with("/api") || path == "/metrics" {
                true => {
                    fetch(world.port, &line, &[("authorization", &format!("Bearer {token}"))], &body.to_string()).await
                }
                false => visitor.ask(&line, &form).await,
            };
            let is_failed_sign_in = path.starts_with("/signin/") && reply.body.contains("Signing in failed");
            assert_eq!(is_refused(&reply) && !is_failed_sign_in, rank < needed, "{who}: {line}: {reply:?}");
            assert!(reply.status < 500, "{line}: {reply:?}");
        }
        assert!(is_refused(&visitor.ask("GET /", "").await), "signing out ends the session");
    }
}

#[tokio::test]
async fn a_form_from_another_site_or_person_approves_nothing() {
    let (scene, running) = shop().await;
    let pending = scene.call("request_refund", refund("A-1001", 5)).await;
    let (page, form) = (
        format!("/operations/{}", pending.own("operation")),
        format!("digest={}", scene.card(&pending).await["digest"].as_str().unwrap()),
    );
    let (approve, alice) = (format!("POST {page}/approve"), Visitor::sign_in(&scene.world, "alice").await);
    for stranger in ["bob", "alice --tenant other"] {
        let stranger = Visitor::sign_in(&scene.world, stranger).await;
        assert_eq!(
            [stranger.ask(&format!("GET {page}"), "").await.status, stranger.ask(&approve, &form).await.status],
            [404; 2]
        );
        assert_eq!(
            Visitor { token: stranger.token, cookie: alice.cookie.clone(), ..alice }.ask(&approve, &form).await.status,
            403
        );
    }
    let from_elsewhere = [("cookie", alice.cookie.as_str()), ("origin", "https://elsewhere.example")];
    assert_eq!(
        fetch(alice.port, &approve, &from_elsewhere, &format!("token={}&{form}", alice.token)).await.status,
        403
    );
    assert!(held(&running, "refunds").is_empty());
    let policy = alice.ask(&format!("GET {page}"), "").await.header("content-security-policy").to_owned();
    assert!(policy.starts_with("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
    assert_eq!([alice.ask(&approve, &form).await.status, alice.ask(&approve, &form).await.status], [303, 409]);
    assert_eq!(held(&running, "refunds").len(), 1);
}

#[tokio::test]
async fn mcp_checks_the_token_the_host_and_the_origin() {
    let scene = Scene::new("origins: [https://app.example]").await;
    let (token, for_api) = (scene.world.token("alice").await, scene.world.token("alice --for api").await);
    for (token, header, status) in [
        (token.as_str(), ("origin", "https://app.example"), 200),
        (&token, ("origin", "https://elsewhere.example"), 403),
        (&token, ("origin", "null"), 403),
        (&token, ("host", "elsewhere.example"), 403),
        (&for_api, ("host", "localhost"), 401),
        (&token[..token.len() - 2], ("host", "localhost"), 401),
        ("", ("host", "localhost"), 401),
    ] {
        let peer = Peer { extra: vec![(header.0, header.1.to_owned())], ..Peer::modern(&scene.node, token) };
        let reply = peer.ask("tools/list", json!({})).await;
        assert_eq!(
            (reply.status, reply.header("www-authenticate").contains("resource_metadata=")),
            (status, status == 401),
            "{header:?}"
        );
    }
}
