//! The routes for machines: health, metrics and well-known documents.

use std::time::{Duration, Instant};

use axum::{
    Extension,
    extract::State,
    response::{IntoResponse, Response},
};
use config::file::MetricsAccess;
use gateway::{Audience, Gateway};
use http::{HeaderMap, StatusCode};
use protocol::json::{At, json};

use crate::{
    body,
    front::{bearer, problem},
    routes::{Access, Route, Shared},
};

const READY_ANYWAY_AFTER: Duration = Duration::from_secs(10);

pub(crate) fn routes() -> Vec<Route> {
    vec![
        Route::get("/healthz", Access::Anyone, async || "ok\n"),
        Route::get("/readyz", Access::Anyone, ready),
        Route::get("/metrics", Access::Auditor, metrics),
        Route::get("/.well-known/jwks.json", Access::Anyone, async |State(gateway): Shared| {
            body::json(StatusCode::OK, gateway.jwks().to_string())
        }),
        Route::get("/.well-known/oauth-protected-resource", Access::Anyone, resource),
        Route::get("/.well-known/oauth-protected-resource/mcp", Access::Anyone, resource),
        Route::get("/config.schema.json", Access::Anyone, async || {
            body::json(StatusCode::OK, config::file::schema().to_string())
        }),
    ]
}

async fn ready(State(gateway): Shared, Extension(started): Extension<Instant>) -> impl IntoResponse {
    match () {
        () if gateway.stopping.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        () if gateway.is_ready() || started.elapsed() > READY_ANYWAY_AFTER => (StatusCode::OK, "ready\n"),
        () => (StatusCode::SERVICE_UNAVAILABLE, "trying the upstreams\n"),
    }
}

async fn metrics(State(gateway): Shared, headers: HeaderMap) -> Response {
    if gateway.snapshot().config.file.telemetry.metrics == MetricsAccess::Staff {
        match bearer(&gateway, &headers, Audience::Api).await {
            Ok(principal) if gateway.person(&principal).is_ok_and(|person| person.is_auditor) => {}
            Ok(_) => {
                return problem(StatusCode::FORBIDDEN, "Only an auditor or an administrator can read the metrics.");
            }
            Err(challenge) => return *challenge,
        }
    }
    body::typed(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", gateway.metrics_text().await)
}

/// The scopes that clients should ask for.
pub(crate) fn scopes(gateway: &Gateway) -> Vec<String> {
    let snapshot = gateway.snapshot();
    let all: std::collections::BTreeSet<_> =
        snapshot.config.file.issuers.iter().flat_map(|issuer| &issuer.scopes).collect();
    all.into_iter().cloned().collect()
}

async fn resource(State(gateway): Shared) -> Response {
    let issuers: Vec<_> = gateway.snapshot().config.file.issuers.iter().map(|issuer| issuer.url.clone()).collect();
    let mut metadata = json!({ "resource": format!("{}/mcp", gateway.public_url()), "resource_name": "Vouchsafe", "bearer_methods_supported": ["header"] });
    for (name, list) in [("authorization_servers", issuers), ("scopes_supported", scopes(&gateway))] {
        (!list.is_empty()).then(|| metadata.set(name, list));
    }
    body::json(StatusCode::OK, metadata.to_string())
}
