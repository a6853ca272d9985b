//! What a person waits for: each command, each page of the console, and a call over stdio.

use std::{process::Stdio, time::Instant};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::{
    cases::{Case, Prepared, READ, WRITE},
    rig::{Load, Rig, median},
    support::{BINARY, World},
};

const COMMANDS: [&str; 12] = [
    "--help",
    "check",
    "token --user alice",
    "tools",
    "explain small {\"id\":\"a\",\"limit\":1}",
    "call small {\"id\":\"a\",\"limit\":1}",
    "review --check",
    "doctor",
    "ops list",
    "audit tail",
    "taint show",
    "rollout status",
];
const PAGES: [&str; 8] = ["/", "/operations", "/overview", "/tools", "/review", "/upstreams", "/audit", "/accounts"];

/// The median of five, in milliseconds.
pub async fn time(mut work: impl AsyncFnMut()) -> f64 {
    let mut took = Vec::new();
    for _ in 0..5 {
        let began = Instant::now();
        work().await;
        took.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    median(took)
}

async fn curl(world: &World, url: &str) {
    let fetching = world
        .program(&[
            "curl",
            "--silent",
            "--fail",
            "--cookie",
            "jar",
            "--cookie-jar",
            "jar",
            "--output",
            "/dev/null",
            url,
        ])
        .status();
    assert!(fetching.await.unwrap().success(), "{url}");
}

async fn over_stdio(world: &World, load: &Load) -> f64 {
    let mut child = world
        .program(&[BINARY, "stdio"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (mut input, mut lines, request) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines(), load.message().1 + "\n");
    let mut took = Vec::new();
    for _ in 0..500 {
        let began = Instant::now();
        input.write_all(request.as_bytes()).await.unwrap();
        assert!(lines.next_line().await.unwrap().unwrap().contains("structuredContent"));
        took.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    median(took)
}

pub async fn run(rig: &Rig) {
    let mut columns = Vec::new();
    for case in [READ, Case { tools: 10_000, policies: 1000, ..WRITE }] {
        let (Prepared { world, load, .. }, mut column) = (case.prepare(rig).await, Vec::new());
        let node = world.serve().await;
        rig.measure(&load, &node.child, if case.tools > 10 { 15 } else { 1 }).await;
        for command in COMMANDS {
            column.push((
                format!("`{}`", command.split(" {").next().unwrap()),
                time(async || drop(world.run(command).await.ok())).await,
            ));
        }
        curl(&world, world.run("console").await.ok().trim()).await;
        for page in PAGES {
            column.push((
                format!("console `{page}`"),
                time(async || curl(&world, &format!("{}{page}", node.url)).await).await,
            ));
        }
        for tool in ["small", "large"] {
            column.push((
                format!("a {tool} read over `stdio`"),
                over_stdio(&world, &Load { tool: tool.to_owned(), ..load.clone() }).await,
            ));
        }
        columns.push(column);
    }
    println!("| | 10 tools | 10,000 tools, 1,000 policies, a busy store |\n|---|---|---|");
    columns[0]
        .iter()
        .zip(&columns[1])
        .for_each(|((name, small), (_, large))| println!("| {name} | {small:.2} ms | {large:.2} ms |"));
}
