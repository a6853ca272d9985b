//! The official conformance suite, with the gateway as the server and as the client.

use protocol::json::json;

use super::{Peers, fixture};
use crate::mocks::Scene;
use crate::support::{BINARY, Output, World, free_port};

const REVISIONS: [&str; 2] = ["2026-07-28", "2025-11-25"];

async fn conformance(world: &World, arguments: &[&str]) -> String {
    Output::of(world.program(&[&["conformance"], arguments].concat()), "").await.ok()
}

#[tokio::test]
async fn every_required_server_scenario_passes_through_the_gateway() {
    let (Some(peers), upstream, port) = (Peers::find(), fixture::start().await, free_port()) else { return };
    let settings = json!({
        "mcp": upstream.url(), "prefix": "", "refresh": "100ms", "relay": ["elicitation", "sampling", "roots"],
        "expose": { "*": "read" }, "prompts": ["*"], "resources": ["test://*"],
    });
    let scene = Scene::new(&format!("rate_limit: off\nupstreams:\n  fixture: {settings}")).await;
    let onward = [&scene.node.port.to_string(), &scene.world.token("alice").await].map(String::clone);
    let _proxy = peers.serve(&scene.world, "token-proxy.mjs", port, &[&onward[0], &onward[1]]).await;
    for revision in REVISIONS {
        let url = format!("http://127.0.0.1:{port}/mcp");
        let printed = conformance(&scene.world, &["server", "--url", &url, "--requirements", revision]).await;
        println!("{}", printed.rsplit("===").next().unwrap());
    }
}

#[tokio::test]
async fn every_required_client_scenario_passes_with_the_gateway_as_the_client() {
    let (Some(peers), mut world) = (Peers::find(), World::new("")) else { return };
    world.set_env("VOUCHSAFE", BINARY);
    let command = format!("node {}/as-client.mjs", peers.0);
    // One at a time: the suite's own runner starts them all at once, and some scenarios measure time.
    for (revision, count) in REVISIONS.into_iter().zip([32, 18]) {
        let listed = conformance(&world, &["list", "--requirements", revision]).await;
        let lines = listed.lines().skip_while(|line| !line.starts_with("Client scenarios")).skip(1);
        let scenarios = Vec::from_iter(lines.map_while(|line| line.strip_prefix("  - ")));
        assert_eq!(scenarios.len(), count);
        for scenario in scenarios {
            conformance(&world, &["client", "--command", &command, "--scenario", scenario, "--spec-version", revision])
                .await;
        }
    }
}
