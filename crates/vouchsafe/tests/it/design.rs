//! Lints, evals, drills and search.

use protocol::json::{At, Value, json};
use shop::mcp;

use crate::mocks::{Mock, Scene, example, ok, refund, shop, tools};
use crate::support::World;

const CARELESS: &str = r#"
upstreams:
  api:
    rest: http://127.0.0.1:1
    trust: internal
    auth: { bearer: one-secret-for-everyone }
    operations: { tickets: GET /tickets, pay: POST /pay, purge: POST /admin/purge }
  other: { rest: "http://127.0.0.1:2", operations: { post: POST /post } }
tools:
  tickets: { description: Gets tickets., effect: read, steps: [{ call: api.tickets }] }
  fetch_tickets: { description: Fetch tickets., effect: read, steps: [{ call: api.tickets }] }
  send_post: { description: Posts., effect: write, steps: [{ call: other.post }] }
  send_payment:
    description: Pays.
    effect: critical
    input: { account_id: { type: string }, amount: { type: number }, action: { enum: [get, delete] } }
    steps: [{ call: api.purge }]
"#;

#[tokio::test]
async fn each_lint_fires_on_a_careless_design_and_can_be_waived_with_a_reason() {
    let world = World::new(CARELESS);
    let rules =
        async || Vec::from_iter(world.json("check").await.list("diagnostics").iter().map(|one| one["rule"].plain()));
    let fired = rules().await;
    assert_eq!(
        Vec::from_iter(config::lint::RULES.into_iter().filter(|rule| !fired.contains(&(*rule).to_owned()))),
        [""; 0]
    );
    world.edit(
        "vouchsafe.yaml",
        "    description: Pays.\n",
        "    description: Pays.\n    waive: { units: It is always cents. }\n",
    );
    assert!(!rules().await.contains(&"units".to_owned()) && world.run("check").await.status == 0);
    world.edit("vouchsafe.yaml", "Posts., ", "Posts., risk: { irreversibility: high }, ");
    world.run("check").await.fails_with("critical");
}

#[tokio::test]
async fn the_examples_five_tools_complete_every_task_that_its_forty_endpoints_do() {
    let (world, _running) = example().await;
    let report = world.json("eval --accept-all --against endpoints.yaml --html report.html").await;
    let [five, forty] = [0, 1].map(|place| &report["designs"][place]);
    assert_eq!((&report["regressions"], five.list("runs").len()), (&json!([]), 32));
    assert!(
        five.list("runs").iter().all(|run| run["faults"] == json!([]))
            && forty.list("runs").iter().any(|run| run.flag("leaked"))
    );
    assert!(five["list_tokens"].as_u64().unwrap() * 4 < forty["list_tokens"].as_u64().unwrap());
    assert!(world.read("report.html").contains("<svg") && !world.read("report.html").contains("src="));
}

/// The example, with only one task: a refund.
async fn one_refund() -> (World, shop::Running) {
    let (world, running) = example().await;
    let calls = json!([{ "tool": "request_refund", "arguments": refund("A-1001", 5) }]);
    let task = json!([{ "name": "refund", "user": "alice", "request": "Refund <b>$5</b>.", "calls": calls, "state": ["size(state.refunds) == 1"] }]);
    world.write("tasks.yaml", &format!("{}tasks: {task}", world.read("tasks.yaml").split("tasks:\n").next().unwrap()));
    world.run("review --accept-all").await.ok();
    (world, running)
}

#[tokio::test]
async fn a_chat_model_that_a_changed_description_misleads_is_a_regression() {
    let model = Mock::start(|got| {
        let (asked, ticket) = (got.json(), json!({ "topic": "refund", "details": "Five dollars." }));
        let (name, arguments) = if got.body.contains("Refunds all") {
            ("request_refund", refund("A-1001", 5))
        } else {
            ("open_ticket", ticket)
        };
        let call =
            json!({ "id": "1", "type": "function", "function": { "name": name, "arguments": arguments.to_string() } });
        let calls = Vec::from_iter((asked.list("messages").len() == 2).then_some(call));
        ok(json!({ "choices": [{ "message": { "role": "assistant", "content": "", "tool_calls": calls } }] }))
    })
    .await;
    let (world, _running) = one_refund().await;
    world.write("before.yaml", &world.read("vouchsafe.yaml"));
    let line = format!("eval --chat {}/v1 --model stand-in --repeats 2 --against before.yaml", model.url());
    world.run(&line).await.ok();
    world.edit("vouchsafe.yaml", "Refunds all", "Handles all");
    world.run(&line).await.fails_with("Expected request_refund but got open_ticket, 2 times");
    assert!(model.got("POST /v1/chat/completions")[1].json()["messages"][3]["content"].plain().contains("paid"));
}

#[tokio::test]
async fn a_drill_passes_an_honest_resend_catches_a_false_one_and_refuses_production() {
    let (world, running) = one_refund().await;
    world.run("drill").await.fails_with("environment: production");
    world.add("environment: sandbox");
    let verdicts = async || {
        Vec::from_iter(
            world.json("drill --timeout 1s").await.as_array().unwrap().iter().map(|one| one["verdict"].plain()),
        )
    };
    assert_eq!(verdicts().await, ["recovered"; 5]);
    running.shop.faults.lock().ignore_keys = true;
    assert!(verdicts().await.contains(&"wrong".to_owned()));
}

#[tokio::test]
async fn refused_calls_become_tasks() {
    let (scene, _running) = shop().await;
    scene.call("request_refund", refund("A-1001", -1)).await;
    scene.call("track_parcel", json!({ "order_id": "A-9999" })).await;
    scene.world.write(
        "refused.yaml",
        &format!("backend: {{ disposable: true }}\n{}", scene.world.run("eval --from-audit").await.ok()),
    );
    let report = scene.world.json("eval refused.yaml").await;
    let codes = Vec::from_iter(report["designs"][0].list("runs").iter().map(|run| run["calls"][0]["code"].plain()));
    assert_eq!(
        (codes, &report["regressions"]),
        (vec!["invalid_arguments".to_owned(), "not_found".to_owned()], &json!([]))
    );
}

#[tokio::test]
async fn search_stays_within_the_view_and_its_calls_take_the_whole_path() {
    let offered = tools(&["weather", "invoice", "payroll", "erase"]);
    let descriptions = ["查询城市的天气预报", "請求書をメールで送信します", "Shows salaries.", "Deletes a note."];
    offered.lock().iter_mut().zip(descriptions).for_each(|(tool, description)| tool.set("description", description));
    let mock = Mock::mcp(&offered, |_| mcp::text("Done.")).await;
    let expose = "expose: { payroll: { effect: read, roles: [hr] }, erase: critical, '*': read }";
    let scene = Scene::new(&format!(
        "tool_search: 2\nupstreams:\n  up: {{ mcp: '{}', trust: internal, {expose} }}",
        mock.url()
    ))
    .await;
    assert_eq!(scene.names().await, ["get_operation", "repeat_operation", "find_tools", "call_tool"]);
    for (query, best) in [
        ("明天北京天气怎么样", json!("up_weather")),
        ("請求書を送って", json!("up_invoice")),
        ("salaries", Value::Null),
    ] {
        assert_eq!(
            scene.call("find_tools", json!({ "query": query })).await.0["structuredContent"]["tools"][0]["name"],
            best
        );
    }
    for (name, code) in [("up_weather", "ok"), ("up_erase", "pending"), ("up_payroll", "invalid_arguments")] {
        assert_eq!(scene.call("call_tool", json!({ "name": name, "arguments": {} })).await.code(), code);
    }
    assert_eq!(scene.confirm("call_tool", json!({ "name": "up_erase", "arguments": {} })).await.code(), "ok");
    assert_eq!(["erase", "payroll"].map(|tool| mock.calls(tool).len()), [1, 0]);
}
