//! Replays the ground-truth actions of tau2-bench's retail tasks (Sierra Research, MIT) through the gateway.

use std::sync::Arc;

use parking_lot::Mutex;
use protocol::json::{At, Value, json};
use shop::web;

use super::retailer::Retailer;
use super::{path, read};
use crate::mocks::{Mock, Scene, yes};

/// In these, the benchmark's own tool gives every changed item the last one's price and options.
const FLAWED: [&str; 5] = ["20", "21", "36", "37", "100"];

#[derive(Clone, Copy, PartialEq)]
enum Replay {
    Plainly,
    Roughly,
    AsAStranger,
}

fn is_write(name: &str) -> bool {
    !["find", "get", "list", "calculate"].iter().any(|verb| name.starts_with(verb))
}

fn config(tools: &Value, url: &str) -> String {
    let (mut operations, mut tasks) = (json!({}), json!({}));
    for tool in tools.as_array().unwrap() {
        let (name, input) = (tool["name"].plain(), &tool["parameters"]["properties"]);
        let mut task = json!({ "description": tool["description"], "effect": if is_write(&name) { "critical" } else { "read" }, "input": input });
        let mut step = json!({ "call": format!("retail.{name}"), "with": { "body": "args" }, "timeout": "5s" });
        if is_write(&name) {
            step.set("recover", json!({ "resend": { "key": "header.Idempotency-Key", "within": "24h" } }));
        } else {
            step.set("effect", "read");
        }
        for kind in ["order", "user"].into_iter().filter(|kind| input.get(format!("{kind}_id")).is_some()) {
            task.set("resources", json!({ kind.replace("user", "customer"): format!("args.{kind}_id") }));
        }
        if name.starts_with("find") {
            task.set("returns", json!({ "each": "result", "owner": "item.user_id", "missing": "status == 404" }));
        }
        task.set("steps", json!([step]));
        operations.set(&name, format!("POST /{name}"));
        tasks.set(&name, task);
    }
    operations.set("order", "GET /get_order_details");
    let order = json!({ "fetch": { "call": "retail.order", "with": { "order_id": "id" } }, "owner": "result.user_id", "tenant": "caller.tenant" });
    let resources = json!({ "order": order, "customer": { "owner": "id", "tenant": "caller.tenant" } });
    format!(
        "rate_limit: off\nupstreams: {{ retail: {{ rest: '{url}', trust: internal, operations: {operations} }} }}\nresources: {resources}\ntools: {tasks}"
    )
}

/// Without nulls, and with amounts in whole cents.
fn comparable(value: &Value) -> Value {
    match value {
        Value::Object(members) => members
            .iter()
            .filter(|(_, member)| !member.is_null())
            .map(|(name, member)| (name.clone(), comparable(member)))
            .collect(),
        Value::Array(items) => items.iter().map(comparable).collect(),
        Value::Number(number) => json!((number.as_f64().unwrap() * 100.0).round() as i64),
        other => other.clone(),
    }
}

async fn replay(how: Replay) {
    let Some(folder) = path("tau-retail") else { return };
    let [start, tools, tasks] = ["db", "tools", "expected"].map(|name| read(&folder.join(format!("{name}.json"))));
    let (backend, random) =
        (Arc::new(Mutex::new(Retailer::new(start.clone()))), Mutex::new(fastrand::Rng::with_seed(1)));
    let shared = backend.clone();
    let mock = Mock::start(move |got| {
        let (mut backend, name, given) =
            (shared.lock(), &got.path()[1..], if got.method == "GET" { json!(got.query()) } else { got.json() });
        let answer =
            backend.read(name, &given).unwrap_or_else(|| backend.write(name, &given, got.header("idempotency-key")));
        let reply = answer.map_or_else(
            |why| web::json(if is_write(name) { 409 } else { 404 }, &why.into()),
            |value| web::json(200, &value),
        );
        (how != Replay::Roughly || !is_write(name) || random.lock().u8(..5) > 0).then_some(reply)
    })
    .await;
    let (scene, mut replayed, mut calls) = (Scene::new(&config(&tools, &mock.url())).await, 0, 0);
    for task in tasks.as_array().unwrap().iter().filter(|task| task["user_id"].is_string()) {
        // A tenant for each task keeps one task's operations from answering for the next one's.
        let (id, user) = (
            task["id"].plain(),
            if how == Replay::AsAStranger { "a_stranger".to_owned() } else { task["user_id"].plain() },
        );
        let (host, mut writes) = (scene.host(&format!("{user} --tenant task-{id}")).await, 0);
        *backend.lock() = Retailer::new(start.clone());
        for step in task.list("steps") {
            let name = step["name"].plain();
            let call = async || host.call_with(&name, &step["arguments"], yes).await.unwrap();
            let mut outcome = call().await;
            while outcome.code() == "outcome_unknown" {
                outcome = host
                    .call("get_operation", &json!({ "operation_id": outcome.own("operation"), "wait_seconds": 30 }))
                    .await
                    .unwrap();
            }
            let is_personal = name.starts_with("find")
                || ["order_id", "user_id"].iter().any(|id| step["arguments"].get(id).is_some());
            let expected = match step["error"].is_null() {
                _ if how == Replay::AsAStranger && is_personal => ["not_found", "loop_stopped"],
                true => ["ok"; 2],
                false => ["not_found", "upstream_error"],
            };
            assert!(expected.contains(&outcome.code()), "task {id}, {name}: {}", outcome.text());
            assert!(how != Replay::AsAStranger || !outcome.text().contains(&task["user_id"].plain()));
            if how == Replay::Roughly && is_write(&name) && step["error"].is_null() {
                assert_eq!(call().await.code(), "duplicate");
            }
            writes += usize::from(is_write(&name) && !(how == Replay::AsAStranger && is_personal));
            calls += 1;
        }
        let backend = backend.lock();
        assert_eq!(backend.writes, writes, "task {id}");
        for kind in
            ["users", "orders"].into_iter().filter(|_| how == Replay::AsAStranger || !FLAWED.contains(&id.as_str()))
        {
            for (name, record) in backend.records.entries(kind) {
                let expected = task["changed"][kind]
                    .get(name)
                    .filter(|_| how != Replay::AsAStranger)
                    .unwrap_or(&start[kind][name]);
                assert!(
                    record == expected || comparable(record) == comparable(expected),
                    "task {id}: {record} is not {expected}"
                );
            }
        }
        replayed += 1;
    }
    println!("{replayed} tasks, {calls} calls");
    assert_eq!(replayed, 111);
}

#[tokio::test]
async fn every_task_reaches_its_records_with_no_rightful_call_blocked() {
    replay(Replay::Plainly).await;
}

#[tokio::test]
async fn no_write_is_carried_out_twice_when_each_is_doubled_and_replies_are_lost() {
    replay(Replay::Roughly).await;
}

#[tokio::test]
async fn another_customer_reads_and_changes_nothing() {
    replay(Replay::AsAStranger).await;
}
