//! Real tool lists, OpenAPI documents and the MCP schemas.

use std::sync::Arc;

use protocol::json::{At, Document, Value, json};
use rules::schema::Schema;
use shop::mcp;

use super::{files, path, read};
use crate::mocks::{Mock, Scene, refund, shop};
use crate::support::World;
use crate::wire::Peer;

/// A gateway in front of every server's tools.
async fn real_tools(more: &str) -> Option<(Scene, Vec<Mock>)> {
    let (mut config, mut mocks) = (format!("rate_limit: off\n{more}\nupstreams:\n"), Vec::new());
    for file in files(path("tools")?) {
        let mock = Mock::mcp(&Arc::new(read(&file).list("tools").to_vec().into()), |_| mcp::text("")).await;
        config += &format!("  {}: {{ mcp: '{}', expose: {{ '*': read }} }}\n", file.file_stem()?.display(), mock.url());
        mocks.push(mock);
    }
    Some((Scene::new(&config).await, mocks))
}

#[track_caller]
fn assert_valid(revision: &str, kind: &str, value: &Value) {
    let mut schema = read(&path(&format!("mcp-schema/{revision}.json")).unwrap());
    schema.set("$ref", format!("#/{}/{kind}", if schema.get("$defs").is_some() { "$defs" } else { "definitions" }));
    let (schema, document) = (Schema::new(schema), Document::own(value.to_string()).unwrap());
    assert!(
        schema.fault().is_none() && schema.accepts(document.root()),
        "{revision} {kind}: {:?}",
        schema.explain(document.root())
    );
}

#[tokio::test]
async fn every_real_tool_is_served_and_what_we_send_fits_the_schemas() {
    let Some((real, mocks)) = real_tools("").await else { return };
    assert_eq!(real.names().await.len(), 318);
    assert_eq!(real.call("notion_API-get-self", json!({})).await.code(), "ok");
    mocks
        .iter()
        .flat_map(|mock| mock.got("POST"))
        .for_each(|sent| assert_valid("2026-07-28", "ClientRequest", &sent.json()));
    for revision in ["2026-07-28", "2025-11-25", "2025-06-18"] {
        let (scene, _running) = shop().await;
        let connect = async |scene: &Scene| match (scene.world.token("alice").await, json!({ "elicitation": {} })) {
            (token, capabilities) if revision == "2026-07-28" => {
                Peer { capabilities, ..Peer::modern(&scene.node, &token) }
            }
            (token, capabilities) => Peer::legacy(&scene.node, &token, revision, capabilities).await,
        };
        let peer = connect(&scene).await;
        assert_valid(
            revision,
            "ListToolsResult",
            &connect(&real).await.ask("tools/list", json!({})).await.json()["result"],
        );
        for order in ["A-1001", "A-9999", "wrong"] {
            assert_valid(
                revision,
                "CallToolResult",
                &peer.call("track_parcel", &json!({ "order_id": order })).await.json()["result"],
            );
        }
        assert_valid(revision, "JSONRPCMessage", &peer.call("unknown", &json!({})).await.json());
        let mut asking =
            peer.send("tools/call", json!({ "name": "request_refund", "arguments": refund("A-1001", 5) })).await;
        if peer.session.is_empty() {
            assert_valid(revision, "InputRequiredResult", &asking.reply().await.json()["result"]);
            assert_valid(revision, "DiscoverResult", &peer.ask("server/discover", json!({})).await.json()["result"]);
        } else {
            assert_valid(revision, "ElicitRequest", &asking.event("elicitation/create").await);
            assert_valid(
                revision,
                "InitializeResult",
                &peer.ask("initialize", json!({ "protocolVersion": revision })).await.json()["result"],
            );
        }
    }
}

#[tokio::test]
async fn search_finds_the_right_tool_in_the_top_five() {
    let Some((scene, _mocks)) = real_tools("tool_search: 50").await else { return };
    let published = scene.world.json("review").await;
    let name_of =
        |label: &str| published.list("items").iter().find(|item| item["name"] == label).unwrap()["published"].clone();
    let requests =
        Vec::from_iter(include_str!("requests.tsv").lines().skip(1).map(|line| line.split_once('\t').unwrap()));
    let mut hits = 0;
    for (right, query) in &requests {
        let found = scene.call("find_tools", json!({ "query": query })).await.0["structuredContent"].clone();
        hits += usize::from(
            right
                .split(' ')
                .map(name_of)
                .any(|name| found.list("tools").iter().take(5).any(|tool| tool["name"] == name)),
        );
    }
    let cost = async || scene.world.json("check").await["views"][0]["tokens"].as_u64().unwrap();
    let listed = cost().await;
    scene.world.edit("vouchsafe.yaml", "tool_search: 50", "");
    let whole = cost().await;
    println!("{hits} of {} requests; {listed} tokens in place of {whole}", requests.len());
    assert!(hits * 10 >= requests.len() * 9 && listed * 50 < whole);
}

#[tokio::test]
async fn nine_in_ten_real_operations_are_served() {
    let (Some(folder), mut served, mut all) = (path("openapi"), 0, 0) else { return };
    for file in files(folder) {
        let world = World::new(&format!(
            "upstreams:\n  api: {{ rest: 'http://127.0.0.1:1', openapi: {}, trust: internal, expose: {{ '*': write }} }}",
            json!(file)
        ));
        let listed = world.json(&format!("add api --openapi {}", file.display())).await.as_array().unwrap().clone();
        let (usable, refused): (Vec<_>, Vec<_>) = listed.iter().partition(|operation| operation["refused"].is_null());
        refused.iter().for_each(|one| println!("{}: {}", one["operation"], one["refused"]));
        assert_eq!(world.json("tools").await.as_array().unwrap().len(), usable.len());
        (served, all) = (served + usable.len(), all + listed.len());
    }
    println!("{served} of {all} operations");
    assert!(all == 556 && served * 10 >= all * 9);
}

#[test]
fn redaction_leaves_ordinary_ids_hashes_and_prose_alone() {
    let (Some(folder), mut lines, mut changed) = (path(""), 0, Vec::new()) else { return };
    let redaction = rules::screening::Redaction::default();
    for file in ["tools", "openapi", "tau-retail", "mcp-schema"].into_iter().flat_map(|name| files(folder.join(name))) {
        for line in std::fs::read_to_string(&file).unwrap().split([',', '\n']).filter(|line| !line.trim().is_empty()) {
            lines += 1;
            changed.extend(
                (redaction.text(line, &Default::default(), &[]) != line)
                    .then(|| protocol::text::clip(line.trim(), 100).into_owned()),
            );
        }
    }
    println!("{} of {lines} pieces changed: {changed:#?}", changed.len());
    assert!(changed.len() * 10_000 < lines);
}
