//! A user's connected accounts, and their marks.

use askama::Template;
use axum::extract::{Path, State};
use gateway::accounts::Account;

use super::{
    page::{Frame, Page, go_to, leave_for, show},
    visitor::{Fields, Posted},
};
use crate::routes::{Access, Route, Shared};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/accounts", Access::User, accounts),
        Route::get("/accounts/callback", Access::User, callback),
        Route::post("/accounts/{upstream}/secret", Access::User, set_secret),
        Route::post("/accounts/{upstream}/connect", Access::User, connect),
        Route::post("/accounts/{upstream}/disconnect", Access::User, disconnect),
        Route::post("/taint/clear", Access::User, clear_marks),
    ]
}

#[derive(Template)]
#[template(path = "accounts.html")]
struct Accounts {
    frame: Frame,
    accounts: Vec<Account>,
    marks: Vec<store::marks::Stored>,
}

async fn accounts(State(gateway): Shared, frame: Frame) -> Page {
    show(&Accounts {
        accounts: gateway.accounts(&frame.person.caller).await?,
        marks: gateway.marks(&frame.person, &frame.person.caller).await?,
        frame,
    })
}

async fn callback(State(gateway): Shared, frame: Frame, fields: Fields) -> Page {
    gateway
        .finish_connect(&frame.person, fields.text("state"), super::signin::code(&fields)?, fields.given("iss"))
        .await?;
    go_to("/accounts")
}

async fn set_secret(State(gateway): Shared, Path(upstream): Path<String>, Posted(frame, fields): Posted) -> Page {
    gateway.set_secret(&frame.person.caller, &upstream, fields.text("name"), fields.text("value").trim()).await?;
    go_to("/accounts")
}

async fn connect(State(gateway): Shared, Path(upstream): Path<String>, form: Posted) -> Page {
    leave_for(&gateway.begin_connect(&form.person().caller, &upstream).await?)
}

async fn disconnect(State(gateway): Shared, Path(upstream): Path<String>, form: Posted) -> Page {
    gateway.disconnect(&form.person().caller, &upstream).await?;
    go_to("/accounts")
}

async fn clear_marks(State(gateway): Shared, form: Posted) -> Page {
    gateway.clear_marks(form.person(), &form.person().caller).await?;
    go_to("/accounts")
}
