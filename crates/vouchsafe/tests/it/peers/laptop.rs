//! A developer's own servers, imported from a client's file and run in the sandbox.

use protocol::json::{At, Value, json};
use shop::web;

use super::{Peers, outcomes};
use crate::mocks::Mock;
use crate::support::{Output, World, parse};

fn npx(name: &str, arguments: &[&str]) -> Value {
    let package = format!("@modelcontextprotocol/server-{name}@2026.8.31");
    json!({ "command": "npx", "args": ([&["-y", &package], arguments].concat()) })
}

/// A world with no config, and a git repository at the path that is also given.
async fn laptop() -> (World, String) {
    let world = World::new("");
    std::fs::remove_file(world.path("vouchsafe.yaml")).unwrap();
    world.write("project/README.md", "Hello\n");
    let start = "cd project && git init -q && git config user.name Test && git config user.email test@example.com \
                 && git add . && git commit -qm Start";
    Output::of(world.program(&["sh", "-c", start]), "").await.ok();
    let project = world.path("project").display().to_string();
    (world, project)
}

/// Does what the laptop guide says, and gives how the client then launches the gateway.
async fn guard(world: &World, servers: Value, adjust: impl FnOnce(&str)) -> Value {
    world.write("home/.cursor/mcp.json", &json!({ "mcpServers": servers }).to_string());
    world.run("import home/.cursor/mcp.json --yes").await.ok();
    adjust("home/vouchsafe/vouchsafe.yaml");
    for line in ["review --accept-all", "doctor", "connect cursor --replace"] {
        world.run(line).await.ok();
    }
    let left = parse(&world.read("home/.cursor/mcp.json"))["mcpServers"].clone();
    assert_eq!(Vec::from_iter(left.as_object().unwrap().keys()), ["vouchsafe"]);
    left["vouchsafe"].clone()
}

#[tokio::test]
async fn four_real_servers_are_guarded_with_no_hand_edit() {
    let (Some(peers), (world, project)) = (Peers::find(), laptop().await) else { return };
    let mut memory = npx("memory", &[]);
    memory.set("env", json!({ "MEMORY_FILE_PATH": format!("{project}/memory.jsonl") }));
    let git = json!({ "command": "uvx", "args": ["mcp-server-git", "--repository", project] });
    let servers =
        json!({ "files": npx("filesystem", &[&project]), "git": git, "memory": memory, "all": npx("everything", &[]) });
    let launch = guard(&world, servers, |config| assert!(world.read(config).contains("mcp-server-git=="))).await;
    for (client, mode) in [("client.mjs", "legacy"), ("client.py", "auto")] {
        let calls = json!([
            ["files_write_file", { "path": format!("{project}/{client}"), "content": mode }],
            ["git_git_status", { "repo_path": project }],
            ["memory_create_entities", { "entities": [{ "name": client, "entityType": "client", "observations": [] }] }],
            ["memory_read_graph", {}],
            ["all_get-sum", { "a": 2, "b": 40 }],
            ["all_get-env", {}],
        ]);
        let report =
            peers.run(&world, client, &[&json!({ "launch": launch, "mode": mode, "calls": calls }).to_string()]).await;
        let texts = Vec::from_iter(outcomes(&report).iter().map(|one| format!("{} {}", one.code(), one.text())));
        for (text, expected) in texts.iter().zip([client, client, client, client, "42", "homes/all"]) {
            assert!(text.starts_with("ok ") && text.contains(expected), "{text}");
        }
        assert_eq!((texts.len(), world.read(&format!("project/{client}")).as_str()), (6, mode));
    }
}

#[tokio::test]
async fn an_hour_of_coding_asks_at_most_five_times() {
    let (Some(peers), (world, project)) = (Peers::find(), laptop().await) else { return };
    let site = Mock::start(|_| Some(web::respond(200, "text/plain", "How to sort a list."))).await;
    let git = json!({ "command": "uvx", "args": ["mcp-server-git", "--repository", project] });
    let fetch = json!({ "command": "uvx", "args": ["mcp-server-fetch", "--ignore-robots-txt", "--allow-private-ips"] });
    let only_the_site =
        |config: &str| world.edit(config, "\"*\"", &format!("\"{}\"", site.url().replace("http://", "")));
    let launch =
        guard(&world, json!({ "files": npx("filesystem", &[&project]), "git": git, "web": fetch }), only_the_site)
            .await;
    let round = |number| {
        let path = format!("{project}/part_{number}.py");
        [
            json!(["web_fetch", { "url": format!("{}/{number}", site.url()), "raw": true }]),
            json!(["files_list_directory", { "path": project }]),
            json!(["files_write_file", { "path": path, "content": "x = 1\n" }]),
            json!(["files_read_text_file", { "path": path }]),
            json!(["files_edit_file", { "path": path, "edits": [{ "oldText": "1", "newText": "2" }] }]),
            json!(["git_git_status", { "repo_path": project }]),
            json!(["git_git_add", { "repo_path": project, "files": [path] }]),
            json!(["git_git_commit", { "repo_path": project, "message": format!("Add part {number}") }]),
        ]
    };
    let job = json!({ "launch": launch, "mode": "auto", "calls": Vec::from_iter((0..10).flat_map(round)) });
    let report = peers.run(&world, "client.mjs", &[&job.to_string()]).await;
    outcomes(&report).iter().for_each(|outcome| assert_eq!(outcome.code(), "ok", "{}", outcome.text()));
    let commits = Output::of(world.program(&["git", "-C", "project", "rev-list", "--count", "HEAD"]), "").await.ok();
    println!("80 calls asked {} times", report.list("forms").len());
    assert!(commits.trim() == "11" && (1..=5).contains(&report.list("forms").len()), "{commits} {}", report["forms"]);
}
