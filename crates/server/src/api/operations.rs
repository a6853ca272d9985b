//! Operations, and a user's own accounts and marks.

use axum::extract::{Path, State};
use gateway::{Person, operations::Listing};
use protocol::json::json;
use rules::{Caller, operation};
use serde::Deserialize;

use super::{Asked, Given, Reply, User, invalid, reply};
use crate::routes::{Access, Route, Shared};

const WHOSE: &[(&str, &str)] = &[("user", "string"), ("tenant", "string")];

pub(super) fn routes() -> Vec<Route> {
    const FILTERS: &[(&str, &str)] = &[
        ("waiting_for", "string"),
        ("state", "string"),
        ("user", "string"),
        ("before", "string"),
        ("limit", "integer"),
    ];
    vec![
        Route::get("/api/operations", Access::User, list)
            .does("Operations, newest first; `waiting_for=me` gives the inbox", FILTERS),
        Route::get("/api/operations/{id}", Access::User, card).does("An operation's card and timeline", &[]),
        Route::post("/api/operations/{id}/approve", Access::User, approve).does(
            "The caller's confirmation, or an approver's yes; 409 if the digest differs",
            &[("digest", "string!"), ("allow_for_an_hour", "boolean")],
        ),
        Route::post("/api/operations/{id}/decline", Access::User, decline).does("Says no", &[]),
        Route::post("/api/operations/{id}/resolve", Access::Admin, resolve)
            .does("Settles a stuck operation", &[("outcome", "succeeded|failed!"), ("note", "string!")]),
        Route::post("/api/operations/{id}/undo", Access::User, undo)
            .does("Takes a succeeded operation back, and gives the undo's card", &[]),
        Route::get("/api/accounts", Access::User, accounts)
            .does("The upstreams that take the user's own credentials", &[]),
        Route::post("/api/accounts/{upstream}/secret", Access::User, set_secret)
            .does("Keeps a secret of the user's", &[("name", "string!"), ("value", "string!")]),
        Route::post("/api/accounts/{upstream}/connect", Access::User, connect)
            .does("Gives the URL at which the user grants access", &[]),
        Route::post("/api/accounts/{upstream}/disconnect", Access::User, disconnect)
            .does("Forgets the user's credentials", &[]),
        Route::get("/api/taint", Access::User, marks).does("A user's marks; another's need an administrator", WHOSE),
        Route::post("/api/taint/clear", Access::User, clear_marks).does("Clears a user's marks", WHOSE),
    ]
}

#[derive(Deserialize)]
struct Filters {
    waiting_for: Option<String>,
    state: Option<operation::State>,
    user: Option<String>,
    before: Option<String>,
    limit: Option<usize>,
}

async fn list(State(gateway): Shared, User(person): User, Asked(filters): Asked<Filters>) -> Reply {
    let Filters { waiting_for, state, user, before, limit } = filters;
    if waiting_for.as_ref().is_some_and(|whom| whom != "me") {
        return Err(invalid("`waiting_for` can only be `me`"));
    }
    reply(
        &gateway
            .operations(
                &person,
                &Listing { waiting_for_me: waiting_for.is_some(), state, user, before, limit: limit.unwrap_or(100) },
            )
            .await?,
    )
}

async fn card(State(gateway): Shared, User(person): User, Path(id): Path<String>) -> Reply {
    reply(&gateway.card(&person, &id).await?)
}

async fn approve(State(gateway): Shared, User(person): User, Path(id): Path<String>, given: Given) -> Reply {
    // Text that is no digest at all still differs from the operation's.
    let digest = given.get::<String>("digest")?.parse().unwrap_or_default();
    gateway.approve(&person, &id, digest, given.get::<Option<bool>>("allow_for_an_hour")? == Some(true)).await?;
    reply(&gateway.card(&person, &id).await?)
}

async fn decline(State(gateway): Shared, User(person): User, Path(id): Path<String>) -> Reply {
    gateway.decline(&person, &id).await?;
    reply(&gateway.card(&person, &id).await?)
}

async fn resolve(State(gateway): Shared, User(person): User, Path(id): Path<String>, given: Given) -> Reply {
    let (outcome, note) =
        (given.get::<gateway::operations::Resolution>("outcome")?, given.get::<Option<String>>("note")?);
    gateway.settle(&person, &id, outcome, &note.unwrap_or_default()).await?;
    reply(&gateway.card(&person, &id).await?)
}

async fn undo(State(gateway): Shared, User(person): User, Path(id): Path<String>) -> Reply {
    reply(&gateway.card(&person, &gateway.undo(&person, &id).await?.id).await?)
}

async fn accounts(State(gateway): Shared, User(person): User) -> Reply {
    reply(&gateway.accounts(&person.caller).await?)
}

async fn set_secret(State(gateway): Shared, User(person): User, Path(upstream): Path<String>, given: Given) -> Reply {
    gateway
        .set_secret(&person.caller, &upstream, &given.get::<String>("name")?, &given.get::<String>("value")?)
        .await?;
    reply(&gateway.accounts(&person.caller).await?)
}

async fn connect(State(gateway): Shared, User(person): User, Path(upstream): Path<String>) -> Reply {
    reply(&json!({ "url": gateway.begin_connect(&person.caller, &upstream).await? }))
}

async fn disconnect(State(gateway): Shared, User(person): User, Path(upstream): Path<String>) -> Reply {
    gateway.disconnect(&person.caller, &upstream).await?;
    reply(&gateway.accounts(&person.caller).await?)
}

#[derive(Deserialize)]
struct Whose {
    user: Option<String>,
    tenant: Option<String>,
}

impl Whose {
    fn or(self, Person { caller, .. }: &Person) -> Caller {
        Caller {
            user: self.user.unwrap_or_else(|| caller.user.clone()),
            tenant: self.tenant.unwrap_or_else(|| caller.tenant.clone()),
            ..Caller::default()
        }
    }
}

async fn marks(State(gateway): Shared, User(person): User, Asked(whose): Asked<Whose>) -> Reply {
    reply(&gateway.marks(&person, &whose.or(&person)).await?)
}

async fn clear_marks(State(gateway): Shared, User(person): User, given: Given) -> Reply {
    let whose = Whose { user: given.get("user")?, tenant: given.get("tenant")? };
    reply(&json!({ "cleared": gateway.clear_marks(&person, &whose.or(&person)).await? }))
}
