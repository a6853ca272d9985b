//! Searching, sampling, tracing and exporting the audit log.

use askama::Template;
use axum::extract::{Path, Query, RawQuery, State};
use gateway::audit::{Search, SideEffect, Trace, gist, moment};
use protocol::json::{At, Value};

use super::{
    page::{Frame, Page, go_to, parse, show},
    visitor::{Fields, Posted},
};
use crate::routes::{Access, Route, Shared};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/audit", Access::Auditor, search),
        Route::get("/audit/sample", Access::Auditor, sample),
        Route::get("/audit/effects", Access::Auditor, effects),
        Route::get("/audit/export", Access::Auditor, export),
        Route::get("/audit/{id}", Access::Auditor, trace),
        Route::post("/audit/{id}/checked", Access::Auditor, checked),
    ]
}

#[derive(Template)]
#[template(path = "audit.html")]
struct Events {
    frame: Frame,
    search: Search,
    events: Vec<Value>,
    is_sample: bool,
    /// The query of the next page.
    older: Option<String>,
}

async fn search(State(gateway): Shared, frame: Frame, Query(search): Query<Search>, RawQuery(query): RawQuery) -> Page {
    let (events, query) = (
        gateway.search(&frame.person, &Search { limit: Some(50), ..search.clone() }).await?,
        query.unwrap_or_default(),
    );
    let kept: Vec<_> = query.split('&').filter(|pair| !pair.starts_with("before=")).collect();
    let older = events.get(49).map(|last| format!("{}&before={}", kept.join("&"), last.at("id").plain()));
    show(&Events { frame, search, events, is_sample: false, older })
}

async fn sample(State(gateway): Shared, frame: Frame) -> Page {
    let search = Search { since: "7d".to_owned(), limit: Some(10), ..Search::default() };
    show(&Events { events: gateway.sample(&frame.person, &search).await?, frame, search, is_sample: true, older: None })
}

async fn export(State(gateway): Shared, frame: Frame, fields: Fields) -> Page {
    Ok(crate::download::audit_log(gateway, frame.person, parse(fields.given("format").unwrap_or("jsonl"))?).await?)
}

#[derive(Template)]
#[template(path = "effects.html")]
struct Effects<'a> {
    frame: Frame,
    source: &'a str,
    since: &'a str,
    effects: Vec<SideEffect>,
}

async fn effects(State(gateway): Shared, frame: Frame, fields: Fields) -> Page {
    frame.person.require_auditor()?;
    let (source, since) = (fields.text("source").trim(), fields.given("since").unwrap_or("24h"));
    let effects = if source.is_empty() {
        Vec::new()
    } else {
        gateway.side_effects(&frame.person, source, moment(since)?).await?
    };
    show(&Effects { frame, source, since, effects })
}

#[derive(Template)]
#[template(path = "trace.html")]
struct TracePage {
    frame: Frame,
    trace: Trace,
}

async fn trace(State(gateway): Shared, frame: Frame, Path(id): Path<String>) -> Page {
    show(&TracePage { trace: gateway.trace(&frame.person, &id).await?, frame })
}

async fn checked(State(gateway): Shared, Path(id): Path<String>, Posted(frame, fields): Posted) -> Page {
    gateway.mark_checked(&frame.person, &id, fields.text("note")).await?;
    go_to("/audit?kind=checked")
}
