//! What every HTTP request passes first: Host and Origin, and for those that need one, a bearer token.

use std::{net::IpAddr, sync::Arc, time::Instant};

use axum::{Router, response::Response};
use gateway::{Audience, Gateway, Principal, auth::Denial};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use hyper::{body::Incoming, service::Service};
use hyper_util::service::TowerToHyperService;
use protocol::json::json;

use crate::{body, mcp::Mcp, routes};

/// They tell nothing to a page that has rebound its own name, and are asked for under a node's internal one.
const ANY_HOST: [&str; 4] = ["/healthz", "/readyz", "/metrics", "/.well-known/jwks.json"];

const PAGE_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(crate) struct Front {
    mcp: Arc<Mcp>,
    rest: TowerToHyperService<Router>,
}

pub(crate) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) fn problem(status: StatusCode, error: &str) -> Response {
    body::json(status, json!({ "error": error }).to_string())
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(host, |(name, _)| name)
}

/// The scheme, host and port of a URL.
fn origin_of(url: &str) -> &str {
    url.match_indices('/').nth(2).and_then(|(end, _)| url.get(..end)).unwrap_or(url)
}

/// An address can't be rebound, so only names are checked.
fn is_our_host(gateway: &Gateway, host: &str) -> bool {
    let name = without_port(host);
    let is_public = || {
        origin_of(&gateway.public_url())
            .split("://")
            .nth(1)
            .is_some_and(|own| without_port(own).eq_ignore_ascii_case(name))
    };
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || name.eq_ignore_ascii_case("localhost") || is_public()
}

/// Verifies the request's bearer token, or gives the response that tells a client where to get one.
pub(crate) async fn bearer(
    gateway: &Gateway,
    headers: &HeaderMap,
    audience: Audience,
) -> Result<Arc<Principal>, Box<Response>> {
    let given = text(headers, "authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let denial = match given {
        Some((_, token)) => match gateway.authenticate(token.trim(), audience).await {
            Ok(principal) => return Ok(principal),
            Err(denial) => Some(denial),
        },
        None => None,
    };
    let scopes = crate::plain::scopes(gateway).join(" ");
    let (status, error, why, scopes) = match denial {
        Some(Denial::Unavailable(_)) => {
            return Err(problem(
                StatusCode::SERVICE_UNAVAILABLE,
                "The token's issuer can't be reached. Try again later.",
            )
            .into());
        }
        Some(Denial::Scope(scopes)) => {
            (StatusCode::FORBIDDEN, "insufficient_scope", format!("the token needs the scopes {scopes}"), scopes)
        }
        Some(Denial::Invalid(why)) => (StatusCode::UNAUTHORIZED, "invalid_token", why, scopes),
        None => (
            StatusCode::UNAUTHORIZED,
            "",
            "send a token as `Authorization: Bearer TOKEN`; `vouchsafe token` makes one".to_owned(),
            scopes,
        ),
    };
    let metadata = format!("{}/.well-known/oauth-protected-resource", gateway.public_url());
    let parameters = [
        ("resource_metadata", metadata.as_str()),
        ("scope", &scopes),
        ("error", error),
        ("error_description", if error.is_empty() { "" } else { &why }),
    ];
    let parameters: Vec<_> = parameters
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name}=\"{value}\""))
        .collect();
    let mut response = body::json(
        status,
        json!({ "error": if error.is_empty() { "unauthorized" } else { error }, "error_description": why }).to_string(),
    );
    let challenge = HeaderValue::try_from(format!("Bearer {}", parameters.join(", ")))
        .unwrap_or(HeaderValue::from_static("Bearer"));
    response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    Err(response.into())
}

impl Front {
    pub(crate) fn new(gateway: &Arc<Gateway>, started: Instant) -> Self {
        Self { mcp: Mcp::new(gateway), rest: TowerToHyperService::new(routes::router(gateway, started)) }
    }

    pub(crate) async fn respond(&self, request: Request<Incoming>) -> Response {
        let (gateway, path) = (&self.mcp.gateway, request.uri().path());
        let host = text(request.headers(), "host").unwrap_or_default();
        if !is_our_host(gateway, host) && !ANY_HOST.contains(&path) {
            return problem(
                StatusCode::FORBIDDEN,
                "The Host header names another server. If this is the gateway's name, set it as `public_url`.",
            );
        }
        if !gateway.is_serving() && path != "/.well-known/jwks.json" {
            return problem(
                StatusCode::SERVICE_UNAVAILABLE,
                "No server is running: a command only lends its keys here.",
            );
        }
        let is_own =
            |origin: &str| origin.split("://").nth(1) == Some(host) || origin == origin_of(&gateway.public_url());
        let foreign = request.headers().get(header::ORIGIN).filter(|origin| !origin.to_str().is_ok_and(is_own));
        match foreign.cloned() {
            None => self.route(request).await,
            Some(origin) => Box::pin(self.cross_origin(origin, request)).await,
        }
    }

    async fn route(&self, request: Request<Incoming>) -> Response {
        if matches!(request.uri().path(), "/mcp" | "/mcp/") {
            return self.mcp.over_http(request).await;
        }
        let Ok(mut response) = Box::pin(self.rest.call(request)).await;
        for (name, value) in PAGE_HEADERS {
            response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
        }
        response
    }

    /// The pages under `origins` may call `/mcp` and read the metadata, and nothing else.
    async fn cross_origin(&self, origin: HeaderValue, request: Request<Incoming>) -> Response {
        let is_listed =
            self.mcp.gateway.snapshot().config.file.origins.iter().any(|listed| origin == listed.trim_end_matches('/'));
        if !is_listed || !["/mcp", "/.well-known/"].iter().any(|start| request.uri().path().starts_with(start)) {
            return problem(
                StatusCode::FORBIDDEN,
                "Pages of that origin may not call this. To let them call /mcp, list it under `origins`.",
            );
        }
        let asked = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS).cloned();
        let mut response =
            if request.method() == Method::OPTIONS { Response::default() } else { self.route(request).await };
        let headers = response.headers_mut();
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.extend(asked.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked)));
        headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
        headers.insert(
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            HeaderValue::from_static("mcp-session-id, www-authenticate"),
        );
        headers.insert(header::VARY, HeaderValue::from_static("origin"));
        response
    }
}
