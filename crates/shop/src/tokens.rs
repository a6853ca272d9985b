//! Checks Vouchsafe's call tokens, as any backend can: with its JWKS and a JWT library.

use std::{collections::HashMap, time::Duration};

use jsonwebtoken::{Algorithm, DecodingKey, Validation, jwk::JwkSet};
use parking_lot::Mutex;
use protocol::{
    json::{At, Value},
    wire,
};
use upstream::http::{Client, Request};

#[derive(Default)]
pub(crate) struct Keys(Mutex<HashMap<String, DecodingKey>>);

/// A real backend names the one gateway that it trusts. The demo's takes any on this machine.
async fn fetch(issuer: &str) -> Option<JwkSet> {
    let url = url::Url::parse(&format!("{issuer}/.well-known/jwks.json"))
        .ok()
        .filter(|url| matches!(url.host_str(), Some("127.0.0.1" | "localhost")))?;
    let client = Client::new(url, None, false).ok()?;
    let request = Request {
        method: http::Method::GET,
        target: client.target(),
        headers: Default::default(),
        body: Default::default(),
    };
    #[expect(clippy::disallowed_methods, reason = "this is the backend asking the gateway")]
    let mut response =
        client.send(request, tokio::time::Instant::now() + Duration::from_secs(5)).await.answered().ok()?;
    serde_json::from_slice(&response.bytes(1 << 20).await.ok()?).ok()
}

impl Keys {
    /// The token's claims, if it is good for this very request.
    pub(crate) async fn check(&self, request: &crate::web::Request) -> Option<Value> {
        let token = request.header("authorization").strip_prefix("Bearer ")?;
        let name = jsonwebtoken::decode_header(token)
            .ok()
            .filter(|header| header.typ.as_deref() == Some("vouchsafe-call+jwt"))?
            .kid?;
        if !self.0.lock().contains_key(&name) {
            let claims: Value = jsonwebtoken::dangerous::insecure_decode(token).ok()?.claims;
            let key = DecodingKey::from_jwk(fetch(claims.text("iss")?).await?.find(&name)?).ok()?;
            self.0.lock().insert(name.clone(), key);
        }
        let mut validation = Validation::new(Algorithm::EdDSA);
        validation.set_audience(&["shop"]);
        validation.set_required_spec_claims(&["exp", "aud"]);
        validation.leeway = 0;
        let claims: Value = jsonwebtoken::decode(token, self.0.lock().get(&name)?, &validation).ok()?.claims;
        let sent = wire::Request {
            method: request.method.clone(),
            target: request.target.clone(),
            body: request.body.clone(),
            headers: Vec::new(),
        };
        (claims.text("digest") == Some(&sent.digest().hex())).then_some(claims)
    }
}
