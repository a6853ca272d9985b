//! The console in Chromium.

use protocol::json::{At, json};

use super::Peers;
use crate::mocks::{Mock, Scene, example, held, refund};
use crate::support::free_port;

#[tokio::test]
async fn people_sign_in_at_a_real_provider_and_approve_a_refund_that_runs_once() {
    let (Some(peers), (world, running), port) = (Peers::find(), example().await, free_port()) else { return };
    let _provider = peers.serve(&world, "provider.mjs", port, &[&format!("http://127.0.0.1:{}", world.port)]).await;
    let client = "client: { id: console, secret: \"the console's secret\" }";
    world.add(&format!(
        "issuers: [{{ url: 'http://127.0.0.1:{port}', scopes: [tools], claims: {{ tenant: org }}, {client} }}]"
    ));
    crate::mocks::change_order(&running, "A-1001", "tenant", "acme");
    crate::mocks::change_order(&running, "A-1001", "total", 500);
    let scene = Scene::of(world).await;
    let result = peers.run(&scene.world, "sign-in.mjs", &[&scene.node.url, &refund("A-1001", 250).to_string()]).await;
    assert_eq!((&result["structuredContent"]["status"], held(&running, "refunds").len()), (&json!("paid"), 1));
}

#[tokio::test]
async fn every_page_fits_a_phone_and_shows_markup_as_text() {
    const MARKUP: &str = "<img src=x onerror=alert(1)>\u{202e}txt.exe";
    let (Some(peers), (world, running), notes) = (Peers::find(), example().await, Mock::echo(&["note"]).await) else {
        return;
    };
    let upstream = format!("{{ mcp: '{}', timeout: 1s, auth: {{ bearer: {{ user_secret: TOKEN }} }} }}", notes.url());
    world.edit("vouchsafe.yaml", "upstreams:\n", &format!("upstreams:\n  notes: {upstream}\n"));
    crate::mocks::change_order(&running, "A-1001", "total", 1500);
    let scene = Scene::of(world).await;
    scene.call("list_orders", json!({})).await;
    scene.call("track_parcel", json!({ "order_id": "A-2001" })).await;
    let done = scene.confirm("request_refund", refund("A-1001", 19.9)).await;
    let waiting = scene.confirm("request_refund", refund("A-1001", 1200)).await;
    let hostile = scene.call("change_address", json!({ "order_id": "A-1002", "address": MARKUP })).await;
    running.shop.faults.lock().lose_replies = 1;
    let stuck = scene.call("open_ticket", json!({ "topic": "other", "details": "The box was open." })).await;
    scene.reaches(&stuck, "stuck").await;
    running.shop.description.send_replace(format!("{} {MARKUP}", shop::TRACK));

    let cards = [&waiting, &done, &stuck, &hostile].map(|outcome| format!("/operations/{}", outcome.own("operation")));
    let (link, trace) = (scene.world.run("console").await.ok(), format!("/audit/{}", done.own("operation")));
    let fixed = "/ /operations /overview /tools /tools/request_refund /review /upstreams /accounts /audit /audit/sample \
                 /audit/effects?source=shop /signin /nowhere";
    let paths = cards.iter().chain([&trace]).map(String::as_str).chain(fixed.split_whitespace());
    let report = peers.run(&scene.world, "pages.mjs", &Vec::from_iter([link.trim()].into_iter().chain(paths))).await;
    assert_eq!(report["complaints"], json!([]));
    for path in [&cards[3], "/review"] {
        let shown = report["shown"][path].plain();
        assert!(shown.contains("<img src=x onerror=alert(1)>\\u{202e}txt.exe"), "{shown}");
    }
}
