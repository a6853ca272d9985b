//! Who is at the console, and what they sent.

use std::sync::Arc;

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    response::{IntoResponse, Redirect},
};
use gateway::{Gateway, Person};
use http::{HeaderMap, StatusCode, header::COOKIE, request::Parts};

use super::page::{Failure, Frame};

/// Browsers share cookies between the ports of a host, so each store names its own.
fn cookie_name(gateway: &Gateway, purpose: &str) -> String {
    let prefix = if gateway.public_url().starts_with("https:") { "__Host-" } else { "" };
    format!(
        "{prefix}vouchsafe-{purpose}-{}",
        gateway
            .store
            .keys()
            .digest("cookie")
            .chars()
            .rev()
            .take(8)
            .filter(char::is_ascii_alphanumeric)
            .collect::<String>()
    )
}

pub(super) fn cookie<'a>(gateway: &Gateway, headers: &'a HeaderMap, purpose: &str) -> &'a str {
    let (name, all) =
        (cookie_name(gateway, purpose), headers.get_all(COOKIE).iter().filter_map(|header| header.to_str().ok()));
    all.flat_map(|header| header.split(';'))
        .filter_map(|pair| pair.trim().split_once('='))
        .find(|(own, _)| *own == name)
        .map_or("", |(_, value)| value)
}

pub(super) fn set_cookie(gateway: &Gateway, purpose: &str, value: &str, seconds: u64) -> [(&'static str, String); 1] {
    let secure = if gateway.public_url().starts_with("https:") { "; Secure" } else { "" };
    [(
        "set-cookie",
        format!("{}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}", cookie_name(gateway, purpose)),
    )]
}

/// The pairs of a query or a form. What is absent reads as empty.
#[derive(Default)]
pub(super) struct Fields(Vec<(String, String)>);

impl Fields {
    fn parse(text: &[u8]) -> Self {
        Self(form_urlencoded::parse(text).into_owned().collect())
    }

    pub(super) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn given(&self, name: &str) -> Option<&str> {
        self.all(name).find(|value| !value.is_empty())
    }

    pub(super) fn text(&self, name: &str) -> &str {
        self.given(name).unwrap_or_default()
    }
}

impl<State: Sync> FromRequestParts<State> for Fields {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &State) -> Result<Self, Failure> {
        Ok(Self::parse(parts.uri.query().unwrap_or_default().as_bytes()))
    }
}

impl FromRequestParts<Arc<Gateway>> for Frame {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Failure> {
        let Some(person) = gateway.session(cookie(gateway, &parts.headers, "session")).await else {
            let next = parts
                .uri
                .path_and_query()
                .filter(|_| parts.method == http::Method::GET)
                .map_or("/", |next| next.as_str());
            let next: String = form_urlencoded::byte_serialize(next.as_bytes()).collect();
            return Err(Failure(Redirect::to(&format!("/signin?next={next}")).into_response().into()));
        };
        let environment = gateway.snapshot().config.file.environment.clone();
        Ok(Self { token: gateway.form_token(&person), path: parts.uri.path().to_owned(), person, environment })
    }
}

/// A form from one of this session's own pages.
pub(super) struct Posted(pub(super) Frame, pub(super) Fields);

impl Posted {
    pub(super) fn person(&self) -> &Person {
        &self.0.person
    }
}

impl FromRequest<Arc<Gateway>> for Posted {
    type Rejection = Failure;

    async fn from_request(request: Request, gateway: &Arc<Gateway>) -> Result<Self, Failure> {
        let (mut parts, body) = request.into_parts();
        let frame = Frame::from_request_parts(&mut parts, gateway).await?;
        let bytes = crate::body::read(body, gateway.snapshot().config.file.limits.request.0)
            .await
            .map_err(|(status, why)| Failure::new(status, &why))?;
        let fields = Fields::parse(&bytes);
        // Digests are compared, so that the time taken tells nothing of the token.
        if protocol::Digest::of_bytes(fields.text("token").as_bytes())
            != protocol::Digest::of_bytes(frame.token.as_bytes())
        {
            return Err(Failure::new(
                StatusCode::FORBIDDEN,
                "The form did not come from this session. Open its page again.",
            ));
        }
        Ok(Self(frame, fields))
    }
}
