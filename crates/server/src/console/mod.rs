//! The console: pages made on the server, with no script.

mod accounts;
mod audit;
mod catalog;
mod operations;
mod overview;
pub(crate) mod page;
mod signin;
mod visitor;

use axum::response::{IntoResponse, Response};
use gateway::Error;
use http::{StatusCode, Uri, header::CACHE_CONTROL};

use crate::{
    body,
    routes::{Access, Route},
};

pub(crate) fn routes() -> Vec<Route> {
    let asset = |media, text: &'static str| {
        async move || ([(CACHE_CONTROL, "max-age=300")], body::typed(StatusCode::OK, media, text))
    };
    let assets = vec![
        Route::get(
            "/console.css",
            Access::Anyone,
            asset("text/css; charset=utf-8", include_str!("../../assets/console.css")),
        ),
        Route::get("/icon.svg", Access::Anyone, asset("image/svg+xml", include_str!("../../assets/icon.svg"))),
    ];
    [
        assets,
        signin::routes(),
        operations::routes(),
        catalog::routes(),
        accounts::routes(),
        overview::routes(),
        audit::routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub(crate) async fn no_such_page(uri: Uri) -> Response {
    if ["/api", "/.well-known"].iter().any(|start| uri.path().starts_with(start)) {
        return crate::front::problem(StatusCode::NOT_FOUND, "There is no such route. /api/openapi.json lists them.");
    }
    page::Failure::from(Error::NotFound("There is no such page.".to_owned())).into_response()
}
