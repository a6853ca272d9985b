//! Real clients and servers. `.ci/install` puts them in the folder that `VOUCHSAFE_PEERS` names.

mod browser;
mod conformance;
mod fixture;
mod laptop;

use std::net::TcpStream;

use eval::client::Outcome;
use protocol::json::{At, Value, json};
use tokio::process::{Child, Command};

use crate::mocks::{held, refund, shop};
use crate::support::{Output, World, parse, skip, until};

struct Peers(String);

impl Peers {
    fn find() -> Option<Self> {
        let folder = std::env::var("VOUCHSAFE_PEERS").ok();
        folder.is_none().then(|| skip("it needs the peers; see .ci/install", false));
        folder.map(Self)
    }

    fn script(&self, world: &World, name: &str, arguments: &[&str]) -> Command {
        let program = if name.ends_with(".py") { "python" } else { "node" };
        world.program(&[&[program, &format!("{}/{name}", self.0)], arguments].concat())
    }

    /// What the script printed, as JSON.
    async fn run(&self, world: &World, name: &str, arguments: &[&str]) -> Value {
        parse(&Output::of(self.script(world, name, arguments), "").await.ok())
    }

    /// Starts a server whose first argument is its port.
    async fn serve(&self, world: &World, name: &str, port: u16, arguments: &[&str]) -> Child {
        let child = self.script(world, name, &[&[port.to_string().as_str()], arguments].concat()).spawn().unwrap();
        until(name, async || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        child
    }
}

fn outcomes(report: &Value) -> Vec<Outcome> {
    report.list("results").iter().cloned().map(Outcome).collect()
}

#[tokio::test]
async fn each_official_client_completes_a_confirmed_refund_in_each_era() {
    let Some(peers) = Peers::find() else { return };
    for client in ["client.mjs", "client.py"] {
        for (mode, revision) in [("auto", "2026-07-28"), ("legacy", "2025-11-25")] {
            let ((scene, running), refund) = (shop().await, json!(["request_refund", refund("A-1001", 19.9)]));
            let calls = json!([["track_parcel", { "order_id": "A-1001" }], refund, refund]);
            let (url, token) = (format!("{}/mcp", scene.node.url), scene.world.token("alice").await);
            let job = json!({ "url": url, "token": token, "mode": mode, "calls": calls });
            let report = peers.run(&scene.world, client, &[&job.to_string()]).await;
            assert_eq!((report.text("revision"), report.list("tools").len()), (Some(revision), 7));
            assert_eq!(Vec::from_iter(outcomes(&report).iter().map(Outcome::code)), ["ok", "ok", "duplicate"]);
            assert!(report["forms"][0].plain().contains("Refund $19.90 on order A-1001"));
            assert_eq!((report.list("forms").len(), held(&running, "refunds").len()), (1, 1));
        }
    }
}
