//! Signing in and out.

use askama::Template;
use axum::{extract::State, response::IntoResponse};
use gateway::{Error, Gateway, auth::SESSION_LASTS};
use http::HeaderMap;

use super::{
    page::{Page, go_to, show},
    visitor::{Fields, Posted, cookie, set_cookie},
};
use crate::routes::{Access, Route, Shared};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/signin", Access::Anyone, choices),
        Route::get("/signin/link", Access::Anyone, by_link),
        Route::get("/signin/start", Access::Anyone, start),
        Route::get("/signin/callback", Access::Anyone, callback),
        Route::post("/signout", Access::User, sign_out),
    ]
}

#[derive(Template)]
#[template(path = "signin.html")]
struct SignIn<'a> {
    issuers: Vec<String>,
    next: &'a str,
}

/// Only a page of ours can be gone on to.
fn next(fields: &Fields) -> &str {
    let is_ours = |next: &&str| {
        next.starts_with('/')
            && !next.starts_with("//")
            && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
    };
    fields.given("next").filter(is_ours).unwrap_or("/")
}

fn enter(gateway: &Gateway, session: &str, next: &str) -> Page {
    Ok((set_cookie(gateway, "session", session, SESSION_LASTS.as_secs()), go_to(next)?).into_response())
}

async fn choices(State(gateway): Shared, fields: Fields) -> Page {
    show(&SignIn { issuers: gateway.sign_in_choices(), next: next(&fields) })
}

async fn by_link(State(gateway): Shared, fields: Fields) -> Page {
    enter(&gateway, &gateway.sign_in_by_link(fields.text("code")).await?, next(&fields))
}

async fn start(State(gateway): Shared, fields: Fields) -> Page {
    let (destination, away) = gateway.begin_sign_in(fields.text("issuer"), next(&fields)).await?;
    Ok((set_cookie(&gateway, "away", &away, 600), go_to(&destination)?).into_response())
}

/// What an authorization server said instead of giving a code.
pub(super) fn code(fields: &Fields) -> Result<&str, Error> {
    let error =
        || protocol::text::clip(fields.text("error"), 40).replace(|c: char| !c.is_ascii_alphabetic() && c != '_', "");
    fields.given("code").ok_or_else(|| Error::Forbidden(format!("Access was not granted ({}).", error())))
}

async fn callback(State(gateway): Shared, headers: HeaderMap, fields: Fields) -> Page {
    let (session, next) = gateway
        .finish_sign_in(cookie(&gateway, &headers, "away"), fields.text("state"), code(&fields)?, fields.given("iss"))
        .await?;
    enter(&gateway, &session, &next)
}

async fn sign_out(State(gateway): Shared, form: Posted) -> Page {
    gateway.sign_out(form.person()).await?;
    Ok((set_cookie(&gateway, "session", "", 0), go_to("/signin")?).into_response())
}
