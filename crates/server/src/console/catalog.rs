//! Tools with a form to try one, review, upstream health and the kill switch.

use std::{collections::BTreeSet, sync::Arc};

use askama::Template;
use axum::extract::{Path, State};
use gateway::{
    Error, Gateway, Health,
    catalog::{Item, Review, Standing, ToolInfo},
};
use protocol::json::{At, Document, Map, Value};
use store::catalog::{Revocable, Revocation};

use super::{
    page::{Failure, Frame, Page, go_to, parse, show},
    visitor::{Fields, Posted},
};
use crate::routes::{Access, Route, Shared};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/tools", Access::User, tools),
        Route::get("/tools/{name}", Access::User, tool),
        Route::post("/tools/{name}", Access::User, try_tool),
        Route::get("/review", Access::Admin, review),
        Route::post("/review", Access::Admin, accept),
        Route::get("/upstreams", Access::Auditor, upstreams),
        Route::post("/revoke", Access::Admin, async |State(gateway): Shared, form: Posted| {
            switch(&gateway, form, true).await
        }),
        Route::post("/restore", Access::Admin, async |State(gateway): Shared, form: Posted| {
            switch(&gateway, form, false).await
        }),
    ]
}

#[derive(Template)]
#[template(path = "tools.html")]
struct Tools<'a> {
    frame: Frame,
    tools: Vec<ToolInfo>,
    roles: BTreeSet<String>,
    role: &'a str,
    words: &'a str,
    total: usize,
}

async fn tools(State(gateway): Shared, frame: Frame, fields: Fields) -> Page {
    let (mut tools, words) = (gateway.tools(&frame.person.with_role(fields.given("role"))?), fields.text("q"));
    tools.retain(|tool| {
        [&tool.name, &tool.description].iter().any(|text| text.to_lowercase().contains(&words.to_lowercase()))
    });
    let roles = gateway
        .snapshot()
        .tools
        .values()
        .filter(|_| frame.person.is_auditor)
        .flat_map(|tool| tool.roles.clone())
        .collect();
    show(&Tools {
        total: tools.len(),
        tools: tools.into_iter().take(200).collect(),
        role: fields.text("role"),
        frame,
        roles,
        words,
    })
}

/// One argument in the form that tries a tool.
struct Input {
    name: String,
    schema: Value,
    is_required: bool,
    choices: Vec<String>,
    value: String,
}

impl Input {
    fn all(tool: &ToolInfo, fields: &Fields) -> Vec<Self> {
        let input = |(name, schema): (&String, &Value)| Self {
            is_required: tool.input_schema.texts("required").any(|required| required == name),
            choices: if schema.text("type") == Some("boolean") {
                vec!["true".into(), "false".into()]
            } else {
                schema.list("enum").iter().map(At::plain).collect()
            },
            value: fields.text(&format!("arg.{name}")).replace("\r\n", "\n"),
            name: name.clone(),
            schema: schema.clone(),
        };
        tool.input_schema.entries("properties").map(input).collect()
    }

    /// Text stays text where the schema takes a string, and is read as JSON elsewhere.
    fn argument(&self) -> Option<(String, Value)> {
        let is_text =
            self.schema.text("type") == Some("string") || self.schema.texts("enum").any(|choice| choice == self.value);
        let value =
            protocol::json::parse(&self.value).ok().filter(|_| !is_text).unwrap_or_else(|| self.value.as_str().into());
        (!self.value.is_empty()).then(|| (self.name.clone(), value))
    }
}

#[derive(Template)]
#[template(path = "tool.html")]
struct ToolPage<'a> {
    frame: Frame,
    tool: ToolInfo,
    inputs: Vec<Input>,
    role: &'a str,
    result: Option<Value>,
}

impl<'a> ToolPage<'a> {
    fn new(gateway: &Gateway, frame: Frame, name: &str, fields: &'a Fields) -> Result<Self, Failure> {
        let tool =
            gateway.tools(&frame.person.with_role(fields.given("role"))?).into_iter().find(|tool| tool.name == name);
        let tool = tool.ok_or_else(|| Error::NotFound("There is no such tool.".to_owned()))?;
        Ok(Self { inputs: Input::all(&tool, fields), role: fields.text("role"), result: None, frame, tool })
    }
}

async fn tool(State(gateway): Shared, frame: Frame, Path(name): Path<String>, fields: Fields) -> Page {
    show(&ToolPage::new(&gateway, frame, &name, &fields)?)
}

/// Looking at a role's tools doesn't lend the role, except to an operator, who could make a token for it anyway.
async fn try_tool(State(gateway): Shared, Path(name): Path<String>, Posted(frame, fields): Posted) -> Page {
    let caller = frame.person.with_role(fields.given("role").filter(|_| frame.person.is_operator))?;
    let page = ToolPage::new(&gateway, frame, &name, &fields)?;
    let arguments =
        Document::own(Value::Object(page.inputs.iter().filter_map(Input::argument).collect::<Map<_, _>>()).to_string())
            .unwrap_or_default();
    show(&ToolPage { result: Some(gateway.call_as(caller, &name, Some(arguments.root())).await?), ..page })
}

#[derive(Template)]
#[template(path = "review.html")]
struct ReviewPage {
    frame: Frame,
    open: Vec<Item>,
    accepted: Vec<Item>,
    unreachable: Vec<(String, String)>,
}

async fn review(State(gateway): Shared, frame: Frame) -> Page {
    let Review { items, unreachable } = gateway.review(&frame.person).await?;
    let (accepted, open) = items.into_iter().partition(|item| item.standing == Standing::Accepted);
    show(&ReviewPage { frame, open, accepted, unreachable })
}

async fn accept(State(gateway): Shared, Posted(frame, fields): Posted) -> Page {
    gateway.accept_pins(&frame.person, &fields.all("pin").map(parse).collect::<Result<Vec<_>, _>>()?).await?;
    go_to("/review")
}

#[derive(Template)]
#[template(path = "upstreams.html")]
struct Upstreams {
    frame: Frame,
    health: Vec<Health>,
    revocations: Vec<Revocation>,
}

async fn upstreams(State(gateway): Shared, frame: Frame) -> Page {
    show(&Upstreams {
        health: gateway.health(&frame.person)?,
        revocations: gateway.revocations(&frame.person).await?,
        frame,
    })
}

async fn switch(gateway: &Arc<Gateway>, Posted(frame, fields): Posted, revoked: bool) -> Page {
    gateway.revoke(&frame.person, parse::<Revocable>(fields.text("kind"))?, fields.text("name"), revoked).await?;
    go_to("/upstreams")
}
