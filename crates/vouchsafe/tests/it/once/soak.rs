//! Real processes under clients that retry, while nodes are killed, the database restarts and replies are lost.
//! `VOUCHSAFE_SOAK=10000` runs it with that many refunds, and a kill for each hundred.

use std::{
    cell::Cell,
    collections::{HashMap, HashSet},
    time::Duration,
};

use eval::client::Host;
use futures_util::{StreamExt, stream};
use protocol::json::{At, Value, json};
use tokio::time::sleep;

use crate::{
    mocks::{example, held, refund, yes},
    support::{World, free_port, postgres::Postgres, until},
};

/// Four refunds of distinct amounts are asked of each order, and only three fit in its total.
const AMOUNTS: [u32; 4] = [28, 29, 30, 31];

/// Tries, at any node and in changing words, until the answer is a final one.
async fn insist(hosts: &[Host], mut arguments: Value) {
    loop {
        arguments.set("reason", ["damaged", "late"][fastrand::usize(..2)]);
        let outcome = tokio::time::timeout(
            Duration::from_secs(5),
            hosts[fastrand::usize(..hosts.len())].call_with("request_refund", &arguments, yes),
        )
        .await;
        if outcome.is_ok_and(|outcome| {
            outcome.is_ok_and(|outcome| ["ok", "duplicate", "limit_exceeded"].contains(&outcome.code()))
        }) {
            return;
        }
        sleep(Duration::from_millis(fastrand::u64(50..300))).await;
    }
}

async fn operations(world: &World) -> Vec<Value> {
    let mut all: Vec<Value> = Vec::new();
    loop {
        let page = world
            .json(&format!(
                "ops list --limit 1000 --before {}",
                all.last().map_or("z".to_owned(), |last| last["id"].plain())
            ))
            .await;
        let Some(page) = page.as_array().filter(|page| !page.is_empty()) else { return all };
        all.extend(page.iter().cloned());
    }
}

async fn soak(database: Option<&Postgres>, ports: &[u16]) {
    let total = std::env::var("VOUCHSAFE_SOAK").map_or(200, |count| count.parse::<usize>().unwrap());
    let (mut world, running) = example().await;
    database.iter().for_each(|database| world.use_database(&database.url));
    world.edit("vouchsafe.yaml", "timeout: 10s", "timeout: 2s");
    world.edit("vouchsafe.yaml", "      - { per: user", "      # { per: user");
    world.add("rate_limit: off");
    let mut nodes = futures_util::future::join_all(ports.iter().map(|port| world.serve_on(*port))).await;
    let token = world.token("alice").await;
    let hosts: Vec<_> = nodes.iter().map(|node| Host::new(&node.url, &token).unwrap()).collect();
    let orders: Vec<_> = (0..total / AMOUNTS.len()).map(|number| format!("A-{}", 4000 + number)).collect();
    orders.iter().for_each(|id| {
        drop(running.shop.records.lock().add(
            "orders",
            json!({ "id": id, "tenant": "default", "customer_id": "alice", "status": "delivered", "total": 100 }),
        ))
    });
    running.shop.faults.lock().lose_percent = 10;

    let (finished, kills) = (Cell::new(0), (total / 100).max(4));
    let refunds = orders.iter().flat_map(|order| AMOUNTS.map(|amount| refund(order, amount)));
    let clients = stream::iter(refunds).for_each_concurrent(64, async |arguments| {
        (insist(&hosts, arguments).await, finished.set(finished.get() + 1)).1
    });
    let chaos = async {
        for kill in 1..=kills {
            until("the clients get on", async || finished.get() >= kill * total / (kills + 1)).await;
            let victim = nodes.swap_remove(fastrand::usize(..nodes.len()));
            let port = (victim.port, victim.kill().await).0;
            database
                .filter(|_| kill == kills / 2)
                .into_iter()
                .for_each(|database| (database.halt(), database.resume()).1);
            nodes.push(world.serve_on(port).await);
        }
    };
    tokio::join!(clients, chaos);
    until("every operation has ended", async || {
        operations(&world)
            .await
            .iter()
            .all(|card| !["approved", "running", "unknown"].contains(&card.text("state").unwrap()))
    })
    .await;

    let (paid, cards) = (held(&running, "refunds"), operations(&world).await);
    let named = |refund: &Value| (refund["order_id"].plain(), refund["amount"].as_u64().unwrap());
    let (distinct, mut sums) = (paid.iter().map(named).collect::<HashSet<_>>(), HashMap::<String, u64>::new());
    assert_eq!(distinct.len(), paid.len(), "a refund was paid twice");
    paid.iter().map(named).for_each(|(order, amount)| *sums.entry(order).or_default() += amount);
    assert!(sums.values().all(|sum| *sum <= 100), "an order is overdrawn");
    let succeeded: Vec<_> =
        cards.iter().filter(|card| card["state"] == "succeeded").map(|card| named(&card["arguments"])).collect();
    assert_eq!((succeeded.len(), paid.len()), (orders.len() * 3, orders.len() * 3));
    assert!(
        succeeded.into_iter().collect::<HashSet<_>>() == distinct && cards.iter().all(|card| card["state"] != "stuck")
    );
    world.run("audit verify").await.ok();
    let recovered =
        cards.iter().filter(|card| card.list("history").iter().any(|entry| entry["state"] == "unknown")).count();
    println!(
        "{total} refunds asked, {} paid, {kills} kills, {} operations, {recovered} recovered from unknown",
        paid.len(),
        cards.len()
    );
}

#[tokio::test]
async fn one_node_on_sqlite_never_pays_twice() {
    soak(None, &[free_port()]).await;
}

#[tokio::test]
async fn three_nodes_on_postgresql_never_pay_twice() {
    let Some(database) = Postgres::start() else { return };
    soak(Some(&database), &[0; 3].map(|_| free_port())).await;
}
