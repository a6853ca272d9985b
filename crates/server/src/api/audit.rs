//! The audit log, alerts and activity.

use axum::extract::{Path, State};
use gateway::audit::{Format, Search, moment};
use protocol::json::json;
use serde::Deserialize;

use super::{Asked, Given, Reply, User, reply};
use crate::routes::{Access, Route, Shared};

pub(super) fn routes() -> Vec<Route> {
    const SEARCH: &[(&str, &str)] = &[
        ("request", "string"),
        ("user", "string"),
        ("operation", "string"),
        ("tenant", "string"),
        ("tool", "string"),
        ("upstream", "string"),
        ("kind", "string"),
        ("outcome", "string"),
        ("since", "string"),
        ("until", "string"),
        ("before", "string"),
        ("limit", "integer"),
    ];
    vec![
        Route::get("/api/audit", Access::Auditor, search).does("Events, newest first", SEARCH),
        Route::get("/api/audit/sample", Access::Auditor, sample)
            .does("A random set of reads that ran with nobody asked", SEARCH),
        Route::get("/api/audit/export", Access::Auditor, export)
            .does("The whole log, as JSON Lines or CSV", &[("format", "jsonl|csv")]),
        Route::get("/api/audit/effects", Access::Auditor, effects).does(
            "The side effects that followed from an upstream, tool or version",
            &[("source", "string!"), ("since", "string")],
        ),
        Route::get("/api/audit/{id}", Access::Auditor, trace)
            .does("One timeline for a request or an operation; the look is recorded", &[]),
        Route::post("/api/audit/{id}/checked", Access::Auditor, checked)
            .does("Marks a sampled call as checked", &[("note", "string")]),
        Route::get("/api/alerts", Access::Auditor, async |State(gateway): Shared, User(person): User| {
            reply(&gateway.alerts(&person).await?)
        })
        .does("The latest alerts", &[]),
        Route::get("/api/activity", Access::Auditor, async |State(gateway): Shared, User(person): User| {
            reply(&gateway.activity(&person, 48, 30).await?)
        })
        .does("Calls, outcomes and time taken over the last day, on all nodes", &[]),
    ]
}

async fn search(State(gateway): Shared, User(person): User, Asked(search): Asked<Search>) -> Reply {
    reply(&gateway.search(&person, &search).await?)
}

async fn sample(State(gateway): Shared, User(person): User, Asked(search): Asked<Search>) -> Reply {
    reply(&gateway.sample(&person, &search).await?)
}

#[derive(Deserialize)]
struct Export {
    format: Option<Format>,
}

async fn export(State(gateway): Shared, User(person): User, Asked(export): Asked<Export>) -> Reply {
    Ok(crate::download::audit_log(gateway, person, export.format.unwrap_or(Format::Jsonl)).await?)
}

#[derive(Deserialize)]
struct Source {
    source: String,
    #[serde(default)]
    since: String,
}

async fn effects(State(gateway): Shared, User(person): User, Asked(asked): Asked<Source>) -> Reply {
    reply(&gateway.side_effects(&person, &asked.source, moment(&asked.since)?).await?)
}

async fn trace(State(gateway): Shared, User(person): User, Path(id): Path<String>) -> Reply {
    reply(&gateway.trace(&person, &id).await?)
}

async fn checked(State(gateway): Shared, User(person): User, Path(id): Path<String>, given: Given) -> Reply {
    gateway.mark_checked(&person, &id, &given.get::<Option<String>>("note")?.unwrap_or_default()).await?;
    reply(&json!({ "checked": id }))
}
