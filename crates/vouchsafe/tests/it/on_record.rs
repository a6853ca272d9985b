//! No write leaves before its record is on disk. No answered call is missing from the audit log.

use std::{cell::RefCell, collections::HashMap, path::Path};

use futures_util::future::join_all;
use protocol::json::{At, Value, json};

use crate::{
    mocks::{Mock, Scene, example, held, ok, refund, shop},
    support::{BINARY, Output, World, parse, postgres::Postgres, skip, until},
};

fn ticket(number: usize) -> Value {
    json!({ "topic": "other", "details": format!("Ticket {number}") })
}

/// Each of these requests is in the log exactly once, and the log verifies.
async fn assert_recorded(world: &World, requests: &[String]) {
    let mut counts = HashMap::<String, usize>::new();
    world
        .run("audit export")
        .await
        .ok()
        .lines()
        .filter_map(|line| parse(line).text("request").map(str::to_owned))
        .for_each(|request| *counts.entry(request).or_default() += 1);
    assert_eq!(requests.iter().filter(|request| counts.get(*request) != Some(&1)).count(), 0, "of {}", requests.len());
    world.run("audit verify").await.ok();
}

#[tokio::test]
async fn after_kill_9_under_load_every_answered_call_is_in_the_log_once() {
    let (world, _running) = example().await;
    world.add("rate_limit: off");
    let (mut scene, answered) = (Scene::of(world).await, RefCell::new(Vec::new()));
    for round in 1..=3 {
        let calls = [
            ("list_orders", json!({})),
            ("track_parcel", json!({})),
            ("track_parcel", json!({ "order_id": "A-1001" })),
        ];
        let client = async |number: usize| {
            while let Ok(outcome) = match calls.get(number % 4) {
                Some((tool, arguments)) => scene.alice.call(tool, arguments).await,
                None => scene.alice.call("open_ticket", &ticket(fastrand::usize(..))).await,
            } {
                answered.borrow_mut().push(outcome.own("request").to_owned());
            }
        };
        let killer = async {
            (
                until("there is load", async || answered.borrow().len() > 200 * round).await,
                scene.node.child.start_kill().unwrap(),
            )
                .1
        };
        tokio::join!(join_all((0..16).map(client)), killer);
        scene = scene.restart().await;
    }
    assert_recorded(&scene.world, &answered.take()).await;
}

#[tokio::test]
async fn a_write_is_in_the_store_before_it_reaches_the_upstream() {
    let world = World::new("");
    let store = world.path(".vouchsafe/vouchsafe.db");
    let sql = "SELECT count(*) FROM operations JOIN events ON events.operation = operations.id WHERE state = 'running'";
    let mock = Mock::start(move |_| ok(json!({ "recorded": rusqlite::Connection::open(&store).unwrap().query_row(sql, (), |row| row.get::<_, i64>(0)).unwrap() }))).await;
    world.configure(&format!("upstreams: {{ api: {{ rest: '{}', trust: internal, operations: {{ pay: POST /pay }}, expose: {{ pay: write }} }} }}", mock.url()));
    assert_eq!(Scene::of(world).await.call("api_pay", json!({})).await.text(), r#"{"recorded":1}"#);
}

async fn busy_shop() -> (Scene, shop::Running) {
    let (mut scene, running) = shop().await;
    scene.alice.input = Some("words-of-the-user".to_owned());
    scene.call("list_orders", json!({})).await;
    scene.call("open_ticket", json!({ "topic": "other", "details": "words-in-an-argument" })).await;
    scene.call("open_ticket", json!({ "topic": "words-in-a-bad-argument" })).await;
    scene.call("track_parcel", json!({ "order_id": "A-2001" })).await;
    scene.confirm("request_refund", refund("A-1001", 5)).await;
    (scene, running)
}

#[tokio::test]
async fn an_outside_auditor_finds_each_kind_of_tampering_with_the_public_key_alone() {
    let ((scene, _running), auditor) = (busy_shop().await, World::new(""));
    let export = scene.world.run("audit export").await.ok();
    auditor.write("jwks.json", &scene.node.api("", "/.well-known/jwks.json", None).await.1.to_string());
    let verify = async |lines: &[&str]| {
        (auditor.write("log.jsonl", &lines.join("\r\n")), auditor.run("audit verify log.jsonl --key jwks.json").await).1
    };
    let (lines, edited) =
        (export.lines().collect::<Vec<_>>(), export.replace("\"outcome\":\"not_found\"", "\"outcome\":\"ok\""));
    let last = lines.len() - 1;
    verify(&lines).await.ok();
    verify(&edited.lines().collect::<Vec<_>>()).await.fails_with("was edited");
    verify(&[&lines[..last - 2], &lines[last - 1..]].concat()).await.fails_with("removed or moved");
    verify(&[&lines[..last - 1], &[lines[last], lines[last - 1]]].concat()).await.fails_with("removed or moved");
    verify(&lines[..last]).await.fails_with("its tail was cut");
    verify(&auditor.run("audit export").await.ok().lines().collect::<Vec<_>>())
        .await
        .fails_with("not signed by a trusted key");
}

#[tokio::test]
async fn tampering_with_the_store_fails_verify() {
    let last = "(SELECT max(place) FROM events)";
    let cut = format!(
        "DELETE FROM events WHERE place = {last}; DELETE FROM checkpoints; UPDATE chains SET seq = {last}, hash = (SELECT hash FROM events WHERE place = {last})"
    );
    let changes = [
        "UPDATE events SET body = replace(body, 'not_found', 'ok')",
        "UPDATE events SET usr = 'bob' WHERE usr = 'alice'",
        "DELETE FROM events WHERE place = 3",
        &cut,
    ];
    let (Scene { node, world, .. }, _running) = busy_shop().await;
    node.stop().await;
    world.write("checkpoint.json", &world.run("audit export --checkpoint").await.ok());
    let open = || rusqlite::Connection::open(world.path(".vouchsafe/vouchsafe.db")).unwrap();
    open().execute_batch("CREATE TABLE kept AS SELECT * FROM events").unwrap();
    for change in changes {
        world.run("audit verify --checkpoint checkpoint.json").await.ok();
        open().execute_batch(change).unwrap();
        world.run("audit verify --checkpoint checkpoint.json").await.fails_with("hain 0");
        open().execute_batch("DELETE FROM events; INSERT INTO events SELECT * FROM kept").unwrap();
    }
}

fn every_byte(folder: &Path) -> Vec<u8> {
    let read = |entry: std::fs::DirEntry| {
        if entry.path().is_dir() { every_byte(&entry.path()) } else { std::fs::read(entry.path()).unwrap_or_default() }
    };
    std::fs::read_dir(folder).unwrap().flatten().flat_map(read).collect()
}

#[tokio::test]
async fn no_argument_result_or_token_lies_in_clear() {
    let (collector, (mut scene, _running)) = (Mock::start(|_| ok(json!({}))).await, busy_shop().await);
    scene
        .reload("vouchsafe.yaml", "upstreams:", &format!("telemetry: {{ otlp: '{}' }}\nupstreams:", collector.url()))
        .await;
    let token = scene.world.token("alice").await;
    scene.alice = eval::client::Host::new(&scene.node.url, &token).unwrap();
    let changed =
        scene.confirm("change_address", json!({ "order_id": "A-1002", "address": "words-in-an-address" })).await;
    scene.node.api(&format!("{token}x"), "/api/me", None).await;
    until("spans are sent", async || !collector.got("POST /v1/traces").is_empty()).await;
    let printed = scene.world.run("audit export").await.ok()
        + &scene.world.run("store backup .vouchsafe/copy").await.ok()
        + &scene.node.log();
    let all = format!(
        "{}{printed}{:?}",
        String::from_utf8_lossy(&every_byte(&scene.world.path(".vouchsafe"))),
        collector.requests.lock()
    );
    for text in ["words-", "Elm Street", "A-1001", "damaged", token.rsplit('.').next().unwrap()] {
        assert!(!all.contains(text), "{text}");
    }
    assert!(
        all.contains("change_address")
            && scene
                .world
                .run(&format!("audit trace {}", changed.own("operation")))
                .await
                .ok()
                .contains("words-in-an-address")
    );
}

#[tokio::test]
async fn a_trace_tells_the_whole_story_and_each_look_and_change_is_an_event() {
    let (scene, _running) = busy_shop().await;
    let large = scene.confirm("request_refund", refund("A-1003", 300)).await;
    scene.act("fay --role finance", &large, "approve").await;
    let trace = scene.world.json(&format!("audit trace {}", large.own("operation"))).await;
    let told: String = trace
        .list("moments")
        .iter()
        .map(|moment| format!("{}: {}\n", moment["stage"].plain(), moment["text"].plain()))
        .collect();
    for part in [
        "input: The user said: words-of-the-user",
        "definition: request_refund v1-",
        "\"amount\":300",
        "limit of 200",
        "card: Refund $300.00",
        "Approved by fay",
        "send 1",
        "It succeeded",
    ] {
        assert!(told.contains(part), "{part}: {told}");
    }
    scene.confirm("change_address", json!({ "order_id": "A-1002", "address": "Elsewhere" })).await;
    let effects = scene.world.json("audit trace shop --since 1h").await;
    assert_eq!(
        effects.as_array().unwrap().iter().map(|effect| effect["undoable"] == true).collect::<Vec<_>>(),
        [false, false, false, true]
    );

    let sample = scene.world.json("audit sample -n 1").await;
    scene.world.run(&format!("audit sample --checked {}", sample[0]["request"].plain())).await.ok();
    scene.world.run("revoke user bob").await.ok();
    for kind in ["config", "review", "look", "checked", "revoke"] {
        assert_eq!(scene.world.json(&format!("audit search --kind {kind}")).await[0]["kind"], kind);
    }
}

#[tokio::test]
async fn a_csv_export_runs_no_formula() {
    let (scene, _running) = shop().await;
    scene.host("=HYPERLINK(\"x\")").await.call("list_orders", &json!({})).await.unwrap();
    assert!(scene.world.run("audit export --format csv").await.ok().contains(r#","'=HYPERLINK(""x"")","#));
}

#[tokio::test]
async fn a_replay_agrees_with_its_own_snapshot_and_lists_what_a_candidate_would_change() {
    let (scene, running) = busy_shop().await;
    scene.reload("policy.cedar", "1000.0", "1.0").await;
    drop(running);
    let own = scene.world.json("audit replay").await;
    assert_eq!((&own["replayed"], own.list("differences").len()), (&json!(6), 0));
    let changed = scene.world.json("audit replay --candidate vouchsafe.yaml").await;
    assert!(
        changed
            .list("differences")
            .iter()
            .all(|one| one["was"] == "confirm" && one["now"] == "approve:finance:2 confirm")
            && changed.list("differences").len() == 2,
        "{changed}"
    );
}

#[tokio::test]
async fn retention_prunes_and_the_rest_still_verifies() {
    let (scene, _running) = busy_shop().await;
    scene.reload("vouchsafe.yaml", "upstreams:", "retention: { events: 2s, payloads: 1s }\nupstreams:").await;
    until("the calls are pruned", async || scene.world.json("audit search --kind call").await == json!([])).await;
    assert_eq!(scene.confirm("request_refund", refund("A-1001", 5)).await.code(), "duplicate");
    scene.world.write("log.jsonl", &scene.world.run("audit export").await.ok());
    for command in ["audit verify", "audit verify log.jsonl"] {
        scene.world.run(command).await.ok();
    }
}

/// While the store is away no write leaves, and only reads that need no marks go on. Then all recovers by itself.
async fn rides_out(
    scene: &Scene,
    running: &shop::Running,
    away: impl AsyncFnOnce(),
    back: impl AsyncFnOnce(),
    plain_read: &str,
) {
    let mut answered = Vec::new();
    let mut code = async |tool: &str, arguments: Value| {
        let outcome = scene.call(tool, arguments).await;
        answered.extend((outcome.code() == "ok").then(|| outcome.own("request").to_owned()));
        outcome.code().to_owned()
    };
    assert_eq!(code("open_ticket", ticket(0)).await, "ok");
    away().await;
    until("reads settle", async || code("track_parcel", json!({ "order_id": "A-1001" })).await == plain_read).await;
    assert_ne!(code("open_ticket", ticket(1)).await, "ok");
    assert_eq!((code("list_orders", json!({})).await.as_str(), held(running, "tickets").len()), ("unavailable", 1));
    back().await;
    until("writes run again", async || code("open_ticket", ticket(2)).await == "ok").await;
    assert_eq!((code("list_orders", json!({})).await.as_str(), held(running, "tickets").len()), ("ok", 2));
    assert_recorded(&scene.world, &answered).await;
}

#[tokio::test]
async fn with_the_database_stopped_no_write_leaves_and_no_event_is_lost() {
    let (Some(database), (mut world, running)) = (Postgres::start(), example().await) else { return };
    world.use_database(&database.url);
    // The order's tracking number is the shop's own value, so this read needs no marks.
    world.edit("vouchsafe.yaml", "  track_parcel:\n", "  track_parcel:\n    when_tainted: run\n");
    rides_out(&Scene::of(world).await, &running, async || database.halt(), async || database.resume(), "ok").await;
}

#[tokio::test]
async fn with_the_disk_full_everything_is_refused_until_there_is_room() {
    let (mut world, running) = example().await;
    let mount = "mkdir -p .vouchsafe && mount -t tmpfs -o size=12m none .vouchsafe";
    if Output::of(world.program(&["unshare", "-Urm", "sh", "-c", mount]), "").await.status != 0 {
        return skip("a small file system can't be mounted", false);
    }
    let script = format!("{mount} && {BINARY} review --accept-all >/dev/null && exec \"$@\"");
    world.launcher = ["unshare", "-Urm", "sh", "-c", &script, "sh"].map(str::to_owned).to_vec();
    world.add("rate_limit: off");
    let node = world.serve().await;
    // From here on, commands reach the server's own small disk.
    let inside = format!("/proc/{}/cwd/.vouchsafe", node.child.id().unwrap());
    world.prefix = ["nsenter", "-U", "-m", "--preserve-credentials", "-w", "-t", &node.child.id().unwrap().to_string()]
        .map(str::to_owned)
        .to_vec();
    let (scene, filler) =
        (Scene { alice: world.host(&node, "alice").await, node, world }, Path::new(&inside).join("filler"));
    let fill = async || assert!(std::fs::write(&filler, vec![1; 16 << 20]).is_err());
    rides_out(&scene, &running, fill, async || std::fs::remove_file(&filler).unwrap(), "unavailable").await;
}
