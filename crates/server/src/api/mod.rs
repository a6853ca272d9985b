//! `/api`: all that the console does, as JSON, for a person's own token.

mod audit;
mod catalog;
mod document;
mod operations;

use std::sync::Arc;

use axum::{
    extract::{FromRequest, FromRequestParts, Query, Request},
    response::{IntoResponse, Response},
};
use gateway::{Audience, Error, Gateway, Person};
use http::{StatusCode, request::Parts};
use protocol::json::{Document, Value};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    body,
    front::{bearer, problem},
    routes::{Access, Route, explain},
};

pub(crate) fn routes() -> Vec<Route> {
    let own = vec![
        Route::get("/api/openapi.json", Access::Anyone, async || reply(&document::openapi(&routes())))
            .does("This document", &[]),
        Route::get("/api/me", Access::User, async |User(person): User| reply(&person))
            .does("Who the token is for", &[]),
    ];
    [own, operations::routes(), catalog::routes(), audit::routes()].into_iter().flatten().collect()
}

struct Failure(Box<Response>);

type Reply = Result<Response, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (status, text) = explain(&error);
        Self(problem(status, &text).into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        *self.0
    }
}

fn invalid(why: impl std::fmt::Display) -> Failure {
    Error::Invalid(format!("The request is not valid: {why}.")).into()
}

fn reply(value: &impl Serialize) -> Reply {
    Ok(body::json(StatusCode::OK, serde_json::to_string(value).map_err(invalid)?))
}

/// The holder of a token for `/api`.
struct User(Person);

impl FromRequestParts<Arc<Gateway>> for User {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Failure> {
        Ok(Self(gateway.person(&*bearer(gateway, &parts.headers, Audience::Api).await.map_err(Failure)?)?))
    }
}

struct Asked<T>(T);

impl<T: DeserializeOwned> FromRequestParts<Arc<Gateway>> for Asked<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<Gateway>) -> Result<Self, Failure> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(asked)| Self(asked))
            .map_err(|rejection| invalid(rejection.body_text()))
    }
}

/// A body of strict JSON. An empty one is an empty object.
struct Given(Document);

impl FromRequest<Arc<Gateway>> for Given {
    type Rejection = Failure;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Result<Self, Failure> {
        let limits = gateway.snapshot().config.file.limits;
        let bytes = body::read(request.into_body(), limits.request.0)
            .await
            .map_err(|(status, why)| Failure(problem(status, &why).into()))?;
        Document::from_bytes(if bytes.is_empty() { b"{}".to_vec() } else { bytes }, limits.depth)
            .map(Self)
            .map_err(invalid)
    }
}

impl Given {
    /// A member, read as `T`. An absent one is read as null.
    fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T, Failure> {
        let member = self.0.root().get(name).map_or(Value::Null, |member| member.to_value());
        T::deserialize(&member).map_err(|error| {
            if member.is_null() { invalid(format!("it needs `{name}`")) } else { invalid(format!("`{name}`: {error}")) }
        })
    }
}
