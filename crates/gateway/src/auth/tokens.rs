//! The JWTs that the gateway signs itself: the built-in issuer's tokens, and call tokens.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use protocol::{
    Digest, Time,
    json::{At, Object, Value, json},
    wire::Request,
};
use rules::{Caller, catalog::Tool};
use store::{id, keys::Keys};

use super::{Audience, Denial, issuer::check_names};
use crate::{Error, Gateway, Result};

pub(super) const BUILT_IN: &str = "vouchsafe";

impl Audience {
    fn built_in(self) -> &'static str {
        if self == Self::Agent { "vouchsafe:mcp" } else { "vouchsafe:api" }
    }
}

fn part(encoded: &str) -> Option<Value> {
    protocol::json::parse(str::from_utf8(&BASE64.decode(encoded).ok()?).ok()?).ok().filter(Value::is_object)
}

pub(super) fn unverified_claims(token: &str) -> Option<Value> {
    part(token.split('.').nth(1)?)
}

/// The name by which a token is revoked and logged: its `jti`, or else a digest of what was signed. The signature is
/// left out, because some algorithms let anyone turn a valid one into another.
pub fn token_id(token: &str) -> String {
    let by_digest = || {
        Digest::of_bytes(token.rsplit_once('.').map_or(token, |(signed, _)| signed).as_bytes())
            .hex()
            .chars()
            .take(24)
            .collect()
    };
    unverified_claims(token)
        .and_then(|claims| claims.text("jti").filter(|jti| !jti.is_empty() && jti.len() <= 128).map(str::to_owned))
        .unwrap_or_else(by_digest)
}

pub(crate) fn sign(keys: &Keys, kind: &str, claims: &str) -> store::Result<String> {
    let (key, sign) = keys.signer()?;
    let header = Object::default().text("alg", "EdDSA").text("typ", kind).text("kid", key).end();
    let signed = [BASE64.encode(header), BASE64.encode(claims)].join(".");
    Ok([signed.as_str(), &sign(signed.as_bytes())].join("."))
}

/// What a call token says about one send.
pub(crate) struct CallClaims<'a> {
    pub(crate) upstream: &'a str,
    /// `None` when the gateway asks for itself, as it does for definitions.
    pub(crate) caller: Option<&'a Caller>,
    pub(crate) tool: Option<&'a Tool>,
    pub(crate) operation: Option<&'a str>,
    pub(crate) request: Option<&'a Request>,
    pub(crate) lasts: Duration,
}

impl Gateway {
    /// A token of the built-in issuer.
    pub fn issue_token(keys: &Keys, caller: &Caller, audience: Audience, lasts: Duration) -> Result<String> {
        check_names(caller).map_err(Error::Invalid)?;
        let now = id::now();
        let claims = json!({
            "iss": BUILT_IN, "aud": audience.built_in(), "sub": caller.user, "tenant": caller.tenant, "roles": caller.roles,
            "client_id": caller.agent, "jti": id::new("tok_", now), "iat": now.seconds(), "exp": (now + lasts + Duration::from_millis(999)).seconds(),
        });
        Ok(sign(keys, "at+jwt", &claims.to_string())?)
    }

    pub(super) fn verify_built_in(
        &self,
        token: &str,
        claims: &Value,
        audience: Audience,
    ) -> std::result::Result<Caller, Denial> {
        let invalid = |why: &str| Err(Denial::Invalid(why.to_owned()));
        let (header, keys) = (token.split('.').next().and_then(part).unwrap_or_default(), self.store.keys());
        let key = keys.public().find(|key| !key.retired && Some(key.key.as_str()) == header.text("kid"));
        let is_signed = key
            .zip(token.rsplit_once('.'))
            .is_some_and(|(key, (signed, signature))| store::keys::verify(&key.key, signed.as_bytes(), signature));
        if !is_signed || header.text("typ") != Some("at+jwt") {
            return invalid("the token was not signed by this gateway's key");
        }
        if claims.text("aud") != Some(audience.built_in()) {
            return invalid(if audience == Audience::Api {
                "this is an agent's token; /api takes one made with --for api"
            } else {
                "this token is for /api, not for /mcp"
            });
        }
        if claims.at("exp").as_i64().is_none_or(|expires| Time(expires.saturating_mul(1000)) <= id::now()) {
            return invalid("the token has expired");
        }
        let text = |name| claims.text(name).unwrap_or_default().to_owned();
        Ok(Caller {
            tenant: text("tenant"),
            user: text("sub"),
            agent: text("client_id"),
            roles: claims.texts("roles").map(str::to_owned).collect(),
            ..Caller::default()
        })
    }

    pub(crate) fn call_token(&self, call: &CallClaims<'_>) -> store::Result<String> {
        let now = id::now();
        let deadline = now + call.lasts;
        let claims = Object::with_capacity(512)
            .text("iss", &self.public_url())
            .text("aud", call.upstream)
            .text("jti", &id::new("", now));
        let claims = claims
            .raw("iat", &now.seconds().to_string())
            .raw("exp", &(deadline.seconds() + 1).to_string())
            .with("deadline", |out| deadline.write_quoted(out));
        let claims = call.caller.iter().fold(claims, |claims, caller| {
            claims.text("sub", &caller.user).text("tenant", &caller.tenant).text("agent", &caller.agent)
        });
        let claims = call.tool.iter().fold(claims, |claims, tool| {
            tool.version.with_text(|version| claims.text("tool", &tool.name).text("version", version))
        });
        let claims = claims
            .maybe_text("operation", call.operation)
            .maybe_text("digest", call.request.map(|request| request.digest().hex()).as_deref());
        sign(&self.store.keys(), "vouchsafe-call+jwt", &claims.end())
    }

    /// The public keys with which backends check call tokens and webhooks.
    pub fn jwks(&self) -> Value {
        json!({ "keys": self.store.keys().public().filter(|key| !key.retired).map(store::keys::Public::jwk).collect::<Vec<_>>() })
    }

    /// A signature over a webhook's body, as a JWT whose `digest` is the body's SHA-256.
    pub(crate) fn sign_webhook(&self, body: &str) -> store::Result<String> {
        let claims = json!({ "iss": self.public_url(), "iat": id::now().seconds(), "digest": Digest::of_bytes(body.as_bytes()).hex() });
        sign(&self.store.keys(), "vouchsafe-webhook+jwt", &claims.to_string())
    }
}
