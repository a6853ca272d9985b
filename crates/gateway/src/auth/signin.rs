//! Signing in to the console: by a one-time link, or by OpenID Connect. A session is a sealed cookie.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use protocol::{Digest, Time, json::At};
use rules::Caller;
use serde::{Deserialize, Serialize};
use store::{id, keys::random, vault};

use super::{Denial, Person, tokens::unverified_claims};
use crate::{
    Error, Gateway, Result,
    web::{ClientIdentity, with_query},
};

pub const SESSION_LASTS: Duration = Duration::from_secs(8 * 3600);
const STEP_LASTS: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct Session {
    caller: Caller,
    /// The issuer that vouched for it; `None` for a one-time link.
    issuer: Option<String>,
    is_operator: bool,
    expires: Time,
}

/// What the browser holds while it is away at the identity provider.
#[derive(Serialize, Deserialize)]
struct Away {
    issuer: String,
    state: String,
    verifier: String,
    next: String,
    expires: Time,
}

/// A PKCE verifier and its S256 challenge.
pub(crate) fn pkce() -> (String, String) {
    let verifier = BASE64.encode(random::<32>());
    let challenge = BASE64.encode(Digest::of_bytes(verifier.as_bytes()).bytes());
    (verifier, challenge)
}

fn failed(why: impl std::fmt::Display) -> Error {
    Error::Forbidden(format!("Signing in failed: {why}."))
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        let (Denial::Invalid(why) | Denial::Scope(why) | Denial::Unavailable(why)) = denial;
        failed(why)
    }
}

impl Gateway {
    /// A link that signs a person in once, within ten minutes.
    pub fn console_link(&self, person: &Person) -> Result<String> {
        let caller = Caller { token: id::new("ses_", id::now()), agent: "console".to_owned(), ..person.caller.clone() };
        let session =
            Session { caller, issuer: None, is_operator: person.is_operator, expires: id::now() + STEP_LASTS };
        Ok(format!("{}/signin/link?code={}", self.public_url(), self.store.keys().seal_text("link", &session)?))
    }

    /// Gives the session's cookie.
    pub async fn sign_in_by_link(&self, code: &str) -> Result<String> {
        let spent = || failed("this link has expired or has been used. Run `vouchsafe console` for another");
        let session = self
            .store
            .keys()
            .open_text::<Session>("link", code)
            .filter(|session| session.expires > id::now())
            .ok_or_else(spent)?;
        let (nonce, expires) = (session.caller.token.clone(), session.expires);
        self.store.write(move |tx| vault::spend(tx, &nonce, expires)).await?.then_some(()).ok_or_else(spent)?;
        Ok(self.store.keys().seal_text("session", &Session { expires: id::now() + SESSION_LASTS, ..session })?)
    }

    /// Who holds this cookie. What they may do is decided by the config as it is now.
    pub async fn session(&self, cookie: &str) -> Option<Person> {
        let session =
            self.store.keys().open_text::<Session>("session", cookie).filter(|session| session.expires > id::now())?;
        let is_trusted = session
            .issuer
            .as_ref()
            .is_none_or(|url| self.serving.load().issuers.external.iter().any(|issuer| issuer.settings.url == *url));
        let ended = format!("ended.{}", session.caller.token);
        let is_live = is_trusted && !self.store.peek(move |tx| vault::is_spent(tx, &ended)).await.ok()?;
        let person = self.person_of(session.caller, session.issuer.is_none()).ok().filter(|_| is_live)?;
        Some(if session.is_operator { Person { caller: person.caller, ..Person::operator() } } else { person })
    }

    pub async fn sign_out(&self, person: &Person) -> Result<()> {
        let ended = format!("ended.{}", person.caller.token);
        Ok(self.store.write(move |tx| vault::spend(tx, &ended, id::now() + SESSION_LASTS).map(drop)).await?)
    }

    /// What a form must send back to show that it came from this session's own page.
    pub fn form_token(&self, person: &Person) -> String {
        self.store.keys().digest(&format!("form\n{}", person.caller.token))
    }

    /// The issuers at which people can sign in.
    pub fn sign_in_choices(&self) -> Vec<String> {
        self.serving
            .load()
            .issuers
            .external
            .iter()
            .filter(|issuer| issuer.settings.client.is_some())
            .map(|issuer| issuer.settings.url.clone())
            .collect()
    }

    fn sign_in_client(&self, url: &str) -> Result<(std::sync::Arc<super::Issuer>, config::file::Client)> {
        let issuer = self.serving.load().issuers.external.iter().find(|issuer| issuer.settings.url == url).cloned();
        issuer
            .and_then(|issuer| Some((issuer.clone(), issuer.settings.client.clone()?)))
            .ok_or_else(|| failed("that issuer has no `client`"))
    }

    /// Gives the provider's URL, and a cookie for the browser to bring back.
    pub async fn begin_sign_in(&self, url: &str, next: &str) -> Result<(String, String)> {
        let (issuer, client) = self.sign_in_client(url)?;
        let metadata = issuer.web.server_metadata(url).await.map_err(failed)?;
        let ((verifier, challenge), state) = (pkce(), BASE64.encode(random::<16>()));
        let scope = format!("openid {}", client.scopes.map_or_else(|| "profile".to_owned(), |scopes| scopes.join(" ")));
        let query = [
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", &format!("{}/signin/callback", self.public_url())),
            ("scope", scope.trim()),
            ("state", &state),
            ("nonce", &state),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        let destination = with_query(
            metadata
                .text("authorization_endpoint")
                .ok_or_else(|| failed("the issuer has no authorization endpoint"))?,
            &query,
        );
        let away =
            Away { issuer: url.to_owned(), state, verifier, next: next.to_owned(), expires: id::now() + STEP_LASTS };
        Ok((destination, self.store.keys().seal_text("away", &away)?))
    }

    /// Gives the session's cookie, and the page to go on to.
    pub async fn finish_sign_in(
        &self,
        cookie: &str,
        state: &str,
        code: &str,
        named_issuer: Option<&str>,
    ) -> Result<(String, String)> {
        let away = self
            .store
            .keys()
            .open_text::<Away>("away", cookie)
            .filter(|away| away.state == state && away.expires > id::now());
        let away = away
            .filter(|away| named_issuer.is_none_or(|named| named == away.issuer))
            .ok_or_else(|| failed("it was not begun in this browser, or took too long"))?;
        let (issuer, client) = self.sign_in_client(&away.issuer)?;
        let metadata = issuer.web.server_metadata(&away.issuer).await.map_err(failed)?;
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &format!("{}/signin/callback", self.public_url())),
            ("code_verifier", &away.verifier),
        ];
        let identity = ClientIdentity::new(&client.id, client.secret.as_deref(), &metadata);
        let tokens = issuer
            .web
            .token(metadata.text("token_endpoint").unwrap_or_default(), &identity, &form)
            .await
            .map_err(|error| failed(error.why))?;
        let token = tokens.text("id_token").unwrap_or_default();
        let claims = unverified_claims(token)
            .filter(|claims| claims.text("nonce") == Some(state))
            .ok_or_else(|| failed("the ID token is missing, or is for another sign-in"))?;
        issuer.verify(token, &claims, &client.id).await?;
        let caller =
            Caller { token: id::new("ses_", id::now()), agent: "console".to_owned(), ..issuer.caller(&claims)? };
        let session =
            Session { caller, issuer: Some(away.issuer), is_operator: false, expires: id::now() + SESSION_LASTS };
        Ok((self.store.keys().seal_text("session", &session)?, away.next))
    }
}
