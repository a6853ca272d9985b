//! The command line as a person meets it, and what it stored in the past.

use std::path::Path;

use protocol::json::{At, json};

use crate::mocks::{Mock, Scene, example, held, refund, tools};
use crate::support::{BINARY, Output, World};

#[tokio::test]
async fn the_demo_tells_its_story() {
    let printed = World::new("").run("demo --once").await.ok();
    for words in ["not_found", "invalid_arguments", "duplicate", "suspended"] {
        assert!(printed.contains(words), "{words}: {printed}");
    }
}

#[tokio::test]
async fn a_starter_config_works_and_is_never_overwritten() {
    let world = World::new("");
    world.run("init").await.fails_with("already exists");
    for line in ["init", "check", "doctor", "tools", "ops list", "audit tail", "audit verify", "completions bash"] {
        world.run(&format!("{line} --config new/vouchsafe.yaml")).await.ok();
    }
    assert_eq!((world.run("token").await.status, world.read("new/.vouchsafe/.gitignore").as_str()), (2, "*\n"));
}

#[tokio::test]
async fn explain_sends_no_write_and_call_and_ops_carry_one_out_with_no_server() {
    let (world, running) = example().await;
    let proposal = format!("request_refund {} --user alice", refund("A-1001", 5));
    assert_eq!(
        (world.json(&format!("explain {proposal}")).await.text("decision"), world.json("ops list").await),
        (Some("confirm"), json!([]))
    );
    let pending = eval::client::Outcome(world.json(&format!("call {proposal}")).await);
    assert!(held(&running, "refunds").is_empty());
    world.run(&format!("ops approve {}", pending.own("operation"))).await.ok();
    assert_eq!(held(&running, "refunds").len(), 1);
}

#[tokio::test]
async fn a_misspelt_name_never_reads_as_all_clear() {
    let (world, _running) = example().await;
    world.run("audit trace carier").await.fails_with("did you mean `carrier`?");
    world.run("audit search --outcome denyed").await.fails_with("did you mean `denied`?");
    world.run("call list_ordrs").await.fails_with("did you mean `list_orders`?");
    assert!(world.run("revoke user alce").await.err.contains("never seen alce"));
    world.run("revoke upstream shop").await.ok();
    world.run("doctor").await.fails_with("is revoked");
    world.edit("vouchsafe.yaml", "\"/admin/*\"", "\"admin/*\"");
    assert!(world.run("check").await.ok().contains("`admin/*` matches no operation"));
}

#[tokio::test]
async fn an_upstream_cannot_send_escape_codes_and_a_closed_pipe_is_quiet() {
    let offered = tools(&["look"]);
    offered.lock()[0].set("description", "Looks.\u{1b}]0;title\u{7}\u{9b}2J");
    let mock = Mock::mcp(&offered, |_| shop::mcp::text(&"\u{1b}[2J\r\n".repeat(100_000))).await;
    let scene = Scene::new(&format!("upstreams:\n  up: {{ mcp: '{}', expose: {{ look: read }} }}", mock.url())).await;
    for line in ["tools", "tools --json", "call up_look", "call up_look --json"] {
        assert!(scene.world.run(line).await.ok().chars().all(|c| !c.is_control() || c == '\n'), "{line}");
    }
    let piped = Output::of(scene.world.program(&["sh", "-c", "\"$0\" call up_look | head -c 1", BINARY]), "").await;
    assert_eq!((piped.out.len(), piped.err.as_str()), (1, ""));
}

/// Each folder under `tests/formats` holds a config and the data folder that a release made with it.
#[tokio::test]
async fn a_store_of_each_released_format_opens_whole() {
    let (world, stored) = (World::new(""), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/1/."));
    Output::of(world.program(&["cp", "-R", stored.to_str().unwrap(), "."]), "").await.ok();
    let expected = crate::support::parse(&world.read("expected.json"));
    assert_eq!(world.json("audit verify").await["events"], expected["events"]);
    for (id, card) in expected.entries("operations") {
        let now = world.json(&format!("ops show {id}")).await;
        card.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&now[name], value, "{id}"));
    }
    assert_eq!(world.json("tools").await, expected["tools"]);
    assert_eq!(world.json("audit replay").await, expected["replay"]);
    assert!(world.run(&format!("audit trace {}", expected["request"].plain())).await.ok().contains("19.9"));
    assert_eq!(
        world.json("explain open_ticket {\"topic\":\"other\",\"details\":\"a\"} --user mallory").await["code"],
        "suspended"
    );
    world.run("store restore backup.jsonl").await.ok();
    assert_eq!(world.json("ops list").await.as_array().unwrap().len(), expected.entries("operations").count());
}
