//! Tools, review, upstreams and the kill switch.

use axum::extract::{Path, State};
use gateway::{Gateway, Person};
use protocol::{Digest, json::json};
use serde::Deserialize;

use super::{Asked, Given, Reply, User, reply};
use crate::routes::{Access, Route, Shared};

pub(super) fn routes() -> Vec<Route> {
    const SWITCH: &[(&str, &str)] = &[("kind", "tool|version|upstream|user|token|credential!"), ("name", "string!")];
    vec![
        Route::get("/api/tools", Access::User, tools)
            .does("The user's tools; an auditor may ask for a role's", &[("role", "string")]),
        Route::post("/api/tools/{name}/call", Access::User, call)
            .does("Calls a tool as the user, through every check", &[("arguments", "object")]),
        Route::get("/api/review", Access::Admin, review)
            .does("Reads the upstreams, and gives each definition with its differences", &[]),
        Route::post("/api/review/accept", Access::Admin, accept)
            .does("Accepts the definitions with these pins", &[("pins", "array!")]),
        Route::get("/api/upstreams", Access::Auditor, async |State(gateway): Shared, User(person): User| {
            reply(&gateway.health(&person)?)
        })
        .does("Each upstream's health and traffic on this node", &[]),
        Route::get("/api/revocations", Access::Auditor, async |State(gateway): Shared, User(person): User| {
            reply(&gateway.revocations(&person).await?)
        })
        .does("What is revoked", &[]),
        Route::post("/api/revoke", Access::Admin, async |State(gateway): Shared, User(person): User, given: Given| {
            switch(&gateway, &person, &given, true).await
        })
        .does("Stops new calls on every node", SWITCH),
        Route::post("/api/restore", Access::Admin, async |State(gateway): Shared, User(person): User, given: Given| {
            switch(&gateway, &person, &given, false).await
        })
        .does("Lifts a revocation", SWITCH),
        Route::get("/api/rollout", Access::Auditor, async |State(gateway): Shared, User(person): User| {
            reply(&gateway.rollout(&person).await?)
        })
        .does("The live snapshot, the candidate and their differences", &[]),
    ]
}

#[derive(Deserialize)]
struct Viewer {
    role: Option<String>,
}

async fn tools(State(gateway): Shared, User(person): User, Asked(viewer): Asked<Viewer>) -> Reply {
    reply(&gateway.tools(&person.with_role(viewer.role.as_deref())?))
}

async fn call(State(gateway): Shared, User(person): User, Path(name): Path<String>, given: Given) -> Reply {
    reply(&gateway.call_as(person.caller, &name, given.0.root().get("arguments")).await?)
}

async fn review(State(gateway): Shared, User(person): User) -> Reply {
    reply(&gateway.review(&person).await?)
}

async fn accept(State(gateway): Shared, User(person): User, given: Given) -> Reply {
    reply(&json!({ "accepted": gateway.accept_pins(&person, &given.get::<Vec<Digest>>("pins")?).await? }))
}

async fn switch(gateway: &std::sync::Arc<Gateway>, person: &Person, given: &Given, revoked: bool) -> Reply {
    let (name, expired) = gateway.revoke(person, given.get("kind")?, &given.get::<String>("name")?, revoked).await?;
    reply(&json!({ "name": name, "revoked": revoked, "expired": expired }))
}
