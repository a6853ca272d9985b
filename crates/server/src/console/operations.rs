//! The inbox, the list of operations, and the card.

use askama::Template;
use axum::extract::{Path, State};
use gateway::operations::{Card, Listing};
use rules::operation;

use super::{
    page::{Frame, Page, go_to, parse, show},
    visitor::{Fields, Posted},
};
use crate::routes::{Access, Route, Shared};

const PAGE: usize = 50;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/", Access::User, inbox),
        Route::get("/operations", Access::User, list),
        Route::get("/operations/{id}", Access::User, card),
        Route::post("/operations/{id}/approve", Access::User, approve),
        Route::post("/operations/{id}/decline", Access::User, decline),
        Route::post("/operations/{id}/resolve", Access::Admin, resolve),
        Route::post("/operations/{id}/undo", Access::User, undo),
    ]
}

#[derive(Template)]
#[template(path = "inbox.html")]
struct Inbox {
    frame: Frame,
    waiting: Vec<Card>,
    stuck: Vec<Card>,
}

async fn inbox(State(gateway): Shared, frame: Frame) -> Page {
    let all = Listing { limit: 200, ..Listing::default() };
    let waiting = gateway.operations(&frame.person, &Listing { waiting_for_me: true, ..all.clone() }).await?;
    let stuck = if frame.person.is_admin {
        gateway.operations(&frame.person, &Listing { state: Some(operation::State::Stuck), ..all }).await?
    } else {
        Vec::new()
    };
    show(&Inbox { frame, waiting, stuck })
}

#[derive(Template)]
#[template(path = "operations.html")]
struct List<'a> {
    frame: Frame,
    cards: Vec<Card>,
    state: &'a str,
    older: Option<String>,
}

async fn list(State(gateway): Shared, frame: Frame, fields: Fields) -> Page {
    let listing = Listing {
        state: fields.given("state").map(parse).transpose()?,
        before: fields.given("before").map(str::to_owned),
        limit: PAGE,
        ..Listing::default()
    };
    let cards = gateway.operations(&frame.person, &listing).await?;
    show(&List { older: cards.get(PAGE - 1).map(|last| last.id.clone()), state: fields.text("state"), frame, cards })
}

#[derive(Template)]
#[template(path = "card.html")]
struct CardPage {
    frame: Frame,
    card: Card,
}

impl CardPage {
    fn may(&self, action: &str) -> bool {
        self.card.actions.contains(&action)
    }

    fn confirms(&self) -> bool {
        let is_theirs = self.frame.person.is_operator || self.frame.person.caller.user == self.card.user;
        is_theirs && self.card.gates.iter().any(|gate| gate.role.is_none() && gate.missing > 0)
    }

    fn is_moving(&self) -> bool {
        matches!(self.card.state, operation::State::Approved | operation::State::Running | operation::State::Unknown)
    }
}

async fn card(State(gateway): Shared, frame: Frame, Path(id): Path<String>) -> Page {
    show(&CardPage { card: gateway.card(&frame.person, &id).await?, frame })
}

fn go_to_card(operation: &operation::Operation) -> Page {
    go_to(&format!("/operations/{}", operation.id))
}

async fn approve(State(gateway): Shared, Path(id): Path<String>, Posted(frame, fields): Posted) -> Page {
    go_to_card(
        &gateway.approve(&frame.person, &id, parse(fields.text("digest"))?, fields.given("allow").is_some()).await?,
    )
}

async fn decline(State(gateway): Shared, Path(id): Path<String>, form: Posted) -> Page {
    go_to_card(&gateway.decline(form.person(), &id).await?)
}

async fn resolve(State(gateway): Shared, Path(id): Path<String>, Posted(frame, fields): Posted) -> Page {
    go_to_card(&gateway.settle(&frame.person, &id, parse(fields.text("outcome"))?, fields.text("note")).await?)
}

async fn undo(State(gateway): Shared, Path(id): Path<String>, form: Posted) -> Page {
    go_to_card(&gateway.undo(form.person(), &id).await?)
}
