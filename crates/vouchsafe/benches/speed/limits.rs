//! How it behaves when things are many, slow or long.

use std::time::{Duration, Instant};

use protocol::json::At;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};

use crate::{
    cases::{Case, LARGE, Prepared, READ, WRITE},
    commands::time,
    rig::{Load, Rig, median, megabytes},
    support::{BINARY, Node, World},
};

async fn cost_ratio(rig: &Rig, runs: [(&Load, &tokio::process::Child); 2]) -> String {
    let [few, many] = rig.interleave(runs).await.map(|runs| median(runs.iter().map(|run| run.cost)));
    format!("{many:.1} µs against {few:.1} µs ({:+.0}%)", (many / few - 1.0) * 100.0)
}

async fn many_tools(rig: &Rig) {
    let (few, many) = (READ.prepare(rig).await, Case { tools: 10_000, policies: 1000, ..READ }.prepare(rig).await);
    let started = time(async || many.world.serve().await.kill().await).await;
    let (small, large) = (few.world.serve().await, many.world.serve().await);
    println!(
        "| A read with 10,000 tools and 1,000 policies, against ten of each | {} |",
        cost_ratio(rig, [(&few.load, &small.child), (&many.load, &large.child)]).await
    );
    println!("| From start to ready with 10,000 tools | {started:.0} ms, in {:.0} MB |", megabytes(&large.child));
    let editing = async {
        for edit in 0..5 {
            sleep(Duration::from_secs(3)).await;
            many.world.add(&format!("# edit {edit}"));
        }
    };
    let (run, ()) = tokio::join!(rig.run(&many.load, &large.child, 18), editing);
    println!(
        "| Calls dropped in {} reloads of those, under load | {} of {} |",
        large.log().matches("Reloaded").count(),
        run.wrong + run.broken,
        run.calls
    );
}

/// Connections that have each sent one request.
async fn hold(node: &Node, load: &Load, count: usize, change: impl Fn(String) -> String) -> Vec<TcpStream> {
    let ((headers, body), mut held) = (load.message(), Vec::new());
    let (headers, body) = (change(headers.join("\r\n").replace("TOKEN", &load.tokens[0])), change(body));
    for _ in 0..count {
        let mut stream = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
        stream
            .write_all(
                format!(
                    "POST /mcp HTTP/1.1\r\nHost: localhost\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                )
                .as_bytes(),
            )
            .await
            .unwrap();
        held.push(stream);
    }
    held
}

async fn many_connections(rig: &Rig) {
    let Prepared { world, load, .. } = READ.prepare(rig).await;
    let node = world.serve().await;
    let listen = |text: String| {
        text.replace("tools/call", "subscriptions/listen")
            .replace("\"name\":\"small\"", "\"notifications\":{\"toolsListChanged\":true}")
    };
    let mut streams = hold(&node, &load, 10_000, listen).await;
    for stream in &mut streams {
        let mut start = [0; 600];
        let read = stream.read(&mut start).await.unwrap();
        assert!(String::from_utf8_lossy(&start[..read]).contains("text/event-stream"));
    }
    println!("| Memory with 10,000 idle streams | {:.0} MB |", megabytes(&node.child));
    drop(streams);
    node.kill().await;
    for (what, tool, count) in [
        ("clients that never read a 1 MB result", "string", 4000),
        ("calls to an upstream that never answers", "slow", 4000),
    ] {
        let node = world.serve().await;
        let _held = hold(&node, &Load { tool: tool.to_owned(), ..load.clone() }, count, |text| text).await;
        sleep(Duration::from_secs(10)).await;
        println!("| Memory with {count} {what} | {:.0} MB |", megabytes(&node.child));
        node.kill().await;
    }
}

async fn overload(rig: &Rig) {
    for case in [READ, WRITE, LARGE] {
        let Prepared { world, load, .. } = case.prepare(rig).await;
        let node = world.serve().await;
        let (over, after) = (
            rig.run(&Load { connections: 1024, ..load.clone() }, &node.child, 10).await,
            rig.measure(&load, &node.child, 3).await,
        );
        assert!(
            over.wrong == 0.0 || over.sample.contains("\"unavailable\"") || over.sample.contains("503"),
            "{over:?}"
        );
        let served = over.rate * (1.0 - over.wrong / over.calls);
        println!(
            "| {}, twice `max_in_flight` | {served:.0}/s served, {} refused, {} broken, {:.0} MB; then {:.0}/s, none refused |",
            case.name, over.wrong, over.broken, over.megabytes, after.rate
        );
    }
}

pub async fn large(rig: &Rig) {
    let is_wanted = |name: &str| name.contains(&rig.options.only);
    println!("| | |\n|---|---|");
    if is_wanted("tools") {
        many_tools(rig).await;
    }
    if is_wanted("connections") {
        many_connections(rig).await;
    }
    if is_wanted("overload") {
        overload(rig).await;
    }
}

/// Seconds taken, and the most memory.
async fn watch(world: &World, arguments: &[&str]) -> (f64, f64) {
    let (began, mut most) = (Instant::now(), 0.0_f64);
    let mut child =
        world.program(&[&[BINARY], arguments].concat()).stdout(std::process::Stdio::null()).spawn().unwrap();
    loop {
        tokio::select! {
            status = child.wait() => break assert!(status.unwrap().success()),
            () = sleep(Duration::from_millis(500)) => most = most.max(megabytes(&child)),
        }
    }
    (began.elapsed().as_secs_f64(), most)
}

pub async fn history(rig: &Rig) {
    let (empty, full) = (WRITE.prepare(rig).await, WRITE.prepare(rig).await);
    let (fresh, node, mut written) = (empty.world.serve().await, full.world.serve().await, 0.0);
    let early = full
        .world
        .host(&node, "early")
        .await
        .call("save", &crate::support::parse(r#"{"id":"first","limit":1}"#))
        .await
        .unwrap();
    while written < 1e6 {
        written += rig.measure(&full.load, &node.child, 10).await.calls;
    }
    println!(
        "| | |\n|---|---|\n| A write with {written} operations stored, against none | {} |",
        cost_ratio(rig, [(&empty.load, &fresh.child), (&full.load, &node.child)]).await
    );
    let mut events = written * 3.0;
    while events < 1e7 {
        events += rig.measure(&Load { tool: "small".to_owned(), ..full.load.clone() }, &node.child, 20).await.calls;
    }
    for (by, value) in
        [("request", early.own("request")), ("user", "early"), ("user", "alice"), ("operation", early.own("operation"))]
    {
        let search =
            async || assert!(full.world.json(&format!("audit search --{by} {value}")).await[0].text("id").is_some());
        println!(
            "| `audit search --{by}`{}, among {events} events | {:.0} ms |",
            if value == "alice" { " for the busiest" } else { "" },
            time(search).await
        );
    }
    for command in ["export", "verify"] {
        let (seconds, most) = watch(&full.world, &["audit", command]).await;
        println!("| `audit {command}` of those | {seconds:.0} s, in {most:.0} MB |");
    }
}

pub async fn soak(rig: &Rig) {
    let Prepared { world, load, .. } = READ.prepare(rig).await;
    world.add("retention: { events: 2m, payloads: 2m }");
    let (node, token) = (world.serve().await, world.token("operator --role admin --for api").await);
    println!("| Minute | Calls/s | Refused | Memory | Most audit backlog |\n|---|---|---|---|---|");
    for minute in (5..=30).step_by(5) {
        let mut most = 0.0_f64;
        let watching = async {
            loop {
                let metrics = node.api(&token, "/metrics", None).await.1.plain();
                most = most.max(
                    metrics
                        .lines()
                        .find_map(|line| line.strip_prefix("vouchsafe_audit_backlog_bytes ")?.parse().ok())
                        .unwrap(),
                );
                sleep(Duration::from_secs(1)).await;
            }
        };
        let run = tokio::select! { run = rig.run(&load, &node.child, 300) => run, never = watching => never };
        println!(
            "| {minute} | {:.0} | {} | {:.0} MB | {:.1} MB |",
            run.rate,
            run.wrong + run.broken,
            run.megabytes,
            most / 1e6
        );
    }
}
