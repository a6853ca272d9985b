//! Every route but `/mcp`, in one table. The router, the API's document and the authorisation tests all read it.

use std::{sync::Arc, time::Instant};

use axum::{
    Extension, Router,
    extract::State,
    handler::Handler,
    routing::{self, MethodRouter},
};
use gateway::{Error, Gateway};
use http::StatusCode;

pub(crate) type Shared = State<Arc<Gateway>>;

/// Who a route is for. The gateway's own functions enforce it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Anyone,
    /// Whoever is signed in, for what is their own.
    User,
    Auditor,
    Admin,
}

pub struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub access: Access,
    pub(crate) summary: &'static str,
    /// Its query parameters or, for a POST, its body's members: each with its JSON type, and `!` if it is required.
    pub(crate) inputs: &'static [(&'static str, &'static str)],
    handler: MethodRouter<Arc<Gateway>>,
}

impl Route {
    pub(crate) fn get<T: 'static>(path: &'static str, access: Access, handler: impl Handler<T, Arc<Gateway>>) -> Self {
        Self { method: "GET", path, access, summary: "", inputs: &[], handler: routing::get(handler) }
    }

    pub(crate) fn post<T: 'static>(path: &'static str, access: Access, handler: impl Handler<T, Arc<Gateway>>) -> Self {
        Self { method: "POST", path, access, summary: "", inputs: &[], handler: routing::post(handler) }
    }

    pub(crate) fn does(self, summary: &'static str, inputs: &'static [(&'static str, &'static str)]) -> Self {
        Self { summary, inputs, ..self }
    }
}

pub fn routes() -> Vec<Route> {
    [crate::plain::routes(), crate::api::routes(), crate::console::routes()].into_iter().flatten().collect()
}

pub(crate) fn router(gateway: &Arc<Gateway>, started: Instant) -> Router {
    let router = routes().into_iter().fold(Router::new(), |router, route| router.route(route.path, route.handler));
    router.fallback(crate::console::no_such_page).layer(Extension(started)).with_state(gateway.clone())
}

/// The status and the words for an error. What the store said is for the log, not for whoever asked.
pub(crate) fn explain(error: &Error) -> (StatusCode, String) {
    let status = match error {
        Error::NotFound(_) => StatusCode::NOT_FOUND,
        Error::Forbidden(_) => StatusCode::FORBIDDEN,
        Error::Conflict(_) | Error::Config(_) | Error::Store(store::Error::Refused(_)) => StatusCode::CONFLICT,
        Error::Invalid(_) => StatusCode::BAD_REQUEST,
        Error::Store(_) => {
            tracing::error!("{error}");
            return (
                StatusCode::SERVICE_UNAVAILABLE,
                "The store did not answer. Look again in a moment to see whether this took effect.".to_owned(),
            );
        }
    };
    (status, error.to_string())
}
