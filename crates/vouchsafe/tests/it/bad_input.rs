//! Files as people save them, and input on either side of each limit.

use protocol::json::{At, Value, json};
use shop::mcp;

use crate::mocks::{Mock, Scene, example, tools};
use crate::support::World;
use crate::wire::{Peer, Wire};

/// From here on, each command dies if it takes more memory or CPU time than a refusal should.
fn cap(world: &mut World) {
    let capped = |limits: &str| ["sh", "-c", &format!("{limits} && exec \"$@\""), "sh"].map(str::to_owned).to_vec();
    (world.launcher, world.prefix) = (capped("ulimit -d 2000000"), capped("ulimit -d 2000000 && ulimit -t 20"));
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[tokio::test]
async fn a_byte_order_mark_and_windows_line_ends_change_nothing() {
    let (world, _running) = example().await;
    world.edit("vouchsafe.yaml", "Not for refunds.", "Nicht für Rückerstattungen, 退款除外.");
    let clean = world.json("tools").await;
    for (name, _) in shop::EXAMPLE {
        world.write(name, &format!("\u{feff}{}", world.read(name).replace('\n', "\r\n")));
    }
    assert!(clean.to_string().contains("退款除外") && world.json("tools").await == clean);
    assert_eq!(eval::TaskSet::load(&world.path("tasks.yaml")).unwrap().count(), 32);
}

#[tokio::test]
async fn each_mistake_is_named_with_its_file_and_line() {
    let (world, _running) = example().await;
    for (file, from, to, words) in [
        ("vouchsafe.yaml", "    label:", "    lable:", "did you mean `label`?"),
        ("vouchsafe.yaml", "    label: confidential", "    effect: write", "effect"),
        ("vouchsafe.yaml", "    label:", "\tlabel:", "not tabs"),
        ("vouchsafe.yaml", "timeout: 10s", "timeout: 10", "not a duration"),
        ("vouchsafe.yaml", "auth: call-token", "auth: { bearer: '${NOT_SET}' }", "NOT_SET is not set"),
        ("vouchsafe.yaml", "call: shop.createTicket", "call: shop.createTiket", "createTicket"),
        ("vouchsafe.yaml", "details: args.details", "details: args.detail", "details"),
        ("vouchsafe.yaml", "done: \"result.status == 'paid'\"", "done: !result.open", "in quotes"),
        ("policy.cedar", "context.args.amount", "context.args.amont", "amont"),
        ("policy.cedar", "@quorum", "@quorom", "quorum"),
    ] {
        let before = world.read(file);
        world.edit(file, from, to);
        let (line, said) =
            (before[..before.find(from).unwrap()].matches('\n').count() as u64 + 1, world.json("check").await);
        let is_it = |one: &&Value| one["file"].plain().ends_with(file) && one["message"].plain().contains(words);
        let found = said.list("diagnostics").iter().find(is_it).unwrap_or_else(|| panic!("{to}: {said}"));
        assert!(
            !said.flag("ok")
                && found["line"].as_u64().unwrap().abs_diff(line)
                    <= if file == "policy.cedar" { 4 } else { to.starts_with('\t').into() },
            "{to}: {found}"
        );
        world.write(file, &before);
    }
    std::fs::write(world.path("vouchsafe.yaml"), b"\xff\xfel\0i\0s\0").unwrap();
    world.run("check").await.fails_with("save it as UTF-8");
}

#[tokio::test]
async fn a_clients_file_keeps_its_comments_and_is_left_alone_if_it_does_not_parse() {
    let (mock, world) = (Mock::echo(&["get_note"]).await, World::new("# Mine.\r\n"));
    let server = format!(
        "{{ \"url\": \"{}\", \"headers\": {{ \"Authorization\": \"Bearer very-secret-value\" }}, }}",
        mock.url()
    );
    world.write(
        "mcp.json",
        &format!("\u{feff}{{\r\n  // Mine too.\r\n  \"servers\": {{ \"notes\": {server}, }},\r\n}}\r\n"),
    );
    world.run("import mcp.json").await.ok();
    let config = world.read("vouchsafe.yaml");
    assert!(
        config.contains("# Mine.\r\n")
            && config.contains("get_note: critical # suggested: read")
            && !config.contains("very-secret"),
        "{config}"
    );
    assert_eq!(mock.got("POST")[0].header("authorization"), "Bearer very-secret-value");

    world.write("config.toml", "# Mine too.\nmodel = \"m\"\n");
    for (client, file) in [("vscode", "mcp.json"), ("codex", "config.toml")] {
        world.run(&format!("connect {client} --file {file}")).await.ok();
        assert!(world.read(file).contains("Mine too.") && world.read(file).contains("--agent"));
        world.write(file, "{ \"half");
        world.run(&format!("connect {client} --file {file}")).await.fails_with("left alone");
        assert_eq!(world.read(file), "{ \"half");
    }
}

#[tokio::test]
async fn requests_and_results_work_up_to_their_limits_and_are_refused_beyond() {
    let answer =
        |params: &Value| mcp::text(&"x ".repeat(params["arguments"]["value"].as_u64().unwrap_or(0) as usize / 2));
    let mock = Mock::mcp(&tools(&["look"]), answer).await;
    let mut world = World::new(&format!(
        "upstreams:\n  up: {{ mcp: '{}', trust: internal, expose: {{ look: read }} }}",
        mock.url()
    ));
    cap(&mut world);
    let scene = Scene::of(world).await;
    let peer = Peer::legacy(&scene.node, &scene.world.token("alice").await, "2025-11-25", json!({})).await;
    let call = async |value: &str, headers: &[(&str, &str)]| {
        let params = format!(r#"{{"name":"up_look","arguments":{{"value":{value}}}}}"#);
        peer.post(headers, &protocol::mcp::request("1", "tools/call", &params)).await.reply().await
    };
    let _slow_senders = futures_util::future::join_all(
        (0..200).map(|_| Wire::open(peer.port, "POST /mcp", &[("content-length", "99")], "{")),
    )
    .await;
    for (under, over, headers, limit) in [
        (
            format!("\"{}\"", "x".repeat((4 << 20) - 200)),
            "1".to_owned(),
            &[("content-length", "9000000000")][..],
            "limits.request",
        ),
        (nested(61), nested(1_000_000), &[], "limits.depth"),
        (((16 << 20) - 200).to_string(), (64 << 20).to_string(), &[], "limits.result"),
    ] {
        assert!(call(&over, headers).await.body.contains(limit), "{limit}");
        assert_eq!(call(&under, &[]).await.outcome().code(), "ok", "{limit}");
    }
}

#[tokio::test]
async fn a_config_that_would_multiply_is_refused_within_a_cap() {
    let mut world = World::new("");
    cap(&mut world);
    let aliases = String::from_iter(
        (1..30).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9))),
    );
    let api = "upstreams: { api: { rest: 'http://127.0.0.1:1', operations: { get: GET /a } } }";
    let tool = |more: &str| {
        format!("{api}\ntools: {{ get: {{ description: Gets., effect: read, steps: [{{ call: api.get }}], {more} }} }}")
    };
    world.write(
        "deep.cedar",
        &format!("permit (principal, action, resource) when {{ {}true{} }};", "(".repeat(100_000), ")".repeat(100_000)),
    );
    world.write(
        "chain.cedar",
        &format!("permit (principal, action, resource) when {{ true{} }};", " && true".repeat(100_000)),
    );
    world.write("large.json", &" ".repeat(40 << 20));
    for (config, words) in [
        (format!("a0: &a0 [x]\n{aliases}"), "alias"),
        (format!("tools: {}", nested(100_000)), "vouchsafe.yaml"),
        (tool(&format!("result: '{}1{}'", "(".repeat(100_000), ")".repeat(100_000))), "expression"),
        (tool(&format!("result: '1{}'", " + 1".repeat(100_000))), "expression"),
        (tool("input: { a: { type: string, pattern: '((a{1000}){1000}){1000}' } }"), "regex"),
        ("policy: deep.cedar".to_owned(), "deep.cedar"),
        ("policy: chain.cedar".to_owned(), "chain.cedar"),
        (api.replace("operations:", "openapi: large.json, operations:"), "limits.openapi"),
        (format!("limits: {{ tools: 0 }}\n{}", tool("")), "limits.tools"),
    ] {
        world.configure(&config);
        world.run("check").await.fails_with(words);
    }
}

#[tokio::test]
async fn no_schema_or_pattern_of_an_upstreams_can_hold_a_call_up() {
    let level = |level: usize| {
        (format!("d{level}"), json!({ "anyOf": vec![json!({ "$ref": format!("#/$defs/d{}", level + 1) }); 4] }))
    };
    let mut doubling = Value::from_iter((0..40).map(level));
    doubling.set("d40", json!({ "type": "integer" }));
    let offered = tools(&["plain", "doubling", "circle", "backtracking", "lookahead"]);
    let schemas = [
        json!({ "$ref": "#/$defs/d0" }),
        json!({ "$ref": "#/properties/text" }),
        json!({ "pattern": "^(a+)+$" }),
        json!({ "pattern": "^(?=a)(a*)*\\1$" }),
    ];
    for (tool, schema) in offered.lock().iter_mut().skip(1).zip(schemas) {
        tool["inputSchema"]["properties"]["text"] = schema;
    }
    offered.lock()[1]["inputSchema"].set("$defs", doubling);
    let mock = Mock::mcp(&offered, |_| mcp::text("")).await;
    let mut world = World::new(&format!("upstreams:\n  up: {{ mcp: '{}', expose: {{ '*': read }} }}", mock.url()));
    cap(&mut world);
    world.run("review --accept-all").await.ok();
    let arguments = json!({ "text": "a".repeat(5000) + "!" }).to_string();
    for tool in ["up_doubling", "up_circle", "up_backtracking", "up_lookahead", "up_plain"] {
        let called = world.run_with(&["call", tool, &arguments], "").await;
        assert!(
            called.status == i32::from(tool != "up_plain") || (tool == "up_circle" && called.status == 0),
            "{tool}: {called:?}"
        );
    }
}
