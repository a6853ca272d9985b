//! What an upstream is given to know who is calling. The caller's own token is never among it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use config::file::{Auth, Secret, TokenClient};
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use parking_lot::Mutex;
use protocol::{
    Time,
    json::{At, Value, json},
};
use rules::{Caller, Code, Refusal, caller::DEFAULT_TENANT};
use store::{id, vault};
use upstream::http::extend_headers;

use super::Link;
use crate::{
    Gateway,
    auth::{CallClaims, local_caller},
    web::ClientIdentity,
};

/// How long a credential from the vault is used before the vault is asked again.
const TRUST_VAULT_FOR: Duration = Duration::from_secs(30);
const MAX_CACHED: usize = 20_000;

#[derive(Debug, Default)]
pub(crate) struct Authorization {
    pub(crate) headers: HeaderMap,
    pub(crate) env: Vec<(String, String)>,
    /// The values to redact that the config doesn't hold.
    pub(crate) secrets: Vec<String>,
}

type Entry = Arc<tokio::sync::Mutex<Option<(Arc<Authorization>, Time)>>>;

/// By user. While one call gets a credential, the others wait for it.
#[derive(Default)]
pub(super) struct Cache(Mutex<HashMap<String, Entry>>);

/// When a token endpoint's token should be replaced: a little before it expires.
pub(super) fn renew_at(answer: &Value) -> Time {
    let lasts = answer.get("expires_in").and_then(|seconds| seconds.plain().parse().ok()).map(Duration::from_secs);
    lasts.map_or(Time::NEVER, |lasts| id::now() + (lasts - (lasts / 10).min(Duration::from_secs(30))))
}

impl Link {
    pub(crate) fn catalog_user(&self) -> Caller {
        let of_oauth = if let Auth::Oauth(oauth) = &self.settings.auth { oauth.catalog_user.as_ref() } else { None };
        let local = local_caller("vouchsafe");
        let Some(name) = self.settings.catalog_user.as_ref().or(of_oauth) else { return local };
        let (tenant, user) = name.split_once('/').unwrap_or((DEFAULT_TENANT, name));
        Caller { tenant: tenant.to_owned(), user: user.to_owned(), ..local }
    }

    /// Where the vault keeps something of a user's for this upstream. A remote one's is tied to its URL, so that a
    /// changed URL is never sent what was meant for the old one.
    pub(crate) fn vault_name(&self, what: &str, user: Option<&Caller>) -> String {
        let place = self.client.as_ref().map(|client| client.url.origin().ascii_serialization());
        json!([self.name, place, what, user.map(|user| [&user.tenant, &user.user])]).to_string()
    }

    pub(crate) fn sign_in_required(&self, gateway: &Gateway, reason: &str) -> Refusal {
        let text =
            format!("The user must connect their {} account first, at {}/accounts", self.name, gateway.public_url());
        Refusal::new(Code::SignInRequired, text, format!("{}: {reason}", self.name))
    }

    pub(crate) fn forget_credentials(&self) {
        self.credentials.0.lock().clear();
    }

    fn entry(&self, user: Option<&Caller>) -> Entry {
        // An exchanged token carries what the caller's own did, so it serves only calls made with that one.
        let key = user.filter(|_| self.is_personal).map(|user| {
            format!(
                "{}\n{}\n{}",
                user.tenant,
                user.user,
                if self.exchanges_tokens() { user.agent.as_str() } else { "" }
            )
        });
        let mut entries = self.credentials.0.lock();
        if entries.len() >= MAX_CACHED {
            entries.clear();
        }
        entries.entry(key.unwrap_or_default()).or_default().clone()
    }

    pub(crate) fn needs_authorization(&self) -> bool {
        !matches!(self.settings.auth, Auth::None | Auth::CallToken)
    }

    pub(crate) async fn authorization(
        &self,
        gateway: &Gateway,
        user: Option<&Caller>,
    ) -> Result<Arc<Authorization>, Refusal> {
        let entry = self.entry(user);
        let mut cached = entry.lock().await;
        if let Some((authorization, _)) = cached.as_ref().filter(|(_, until)| id::now() < *until) {
            return Ok(authorization.clone());
        }
        let (authorization, until) = Box::pin(self.obtain(gateway, user)).await?;
        Ok(cached.insert((Arc::new(authorization), until)).0.clone())
    }

    async fn obtain(&self, gateway: &Gateway, user: Option<&Caller>) -> Result<(Authorization, Time), Refusal> {
        let (mut made, mut pairs, mut until) = (Authorization::default(), Vec::new(), Time::NEVER);
        for (name, secret) in self.settings.secrets() {
            let value = match secret {
                Secret::Fixed(value) => value.clone(),
                Secret::User(secret) => {
                    let place = self.vault_name(&format!("secret {secret}"), user);
                    let found = gateway
                        .store
                        .peek(move |tx| vault::get::<String>(tx, &place))
                        .await
                        .map_err(|error| Refusal::unavailable(error.to_string()))?;
                    let whose = user.map_or("", |user| &user.user);
                    let value = found.ok_or_else(|| {
                        self.sign_in_required(
                            gateway,
                            &format!(
                                "{whose} has not set the secret {secret}; run `vouchsafe secret set {} {secret}`",
                                self.name
                            ),
                        )
                    })?;
                    until = id::now() + TRUST_VAULT_FOR;
                    made.secrets
                        .extend([value.clone(), value.split_once(' ').map_or("", |(_, token)| token).to_owned()]);
                    value
                }
            };
            pairs.push((
                name.to_owned(),
                if matches!(self.settings.auth, Auth::Bearer(_)) { format!("Bearer {value}") } else { value },
            ));
        }
        let token = match (&self.settings.auth, user) {
            (Auth::ClientCredentials(client), _) => {
                Some(self.ask_for_token(client, &[("grant_type", "client_credentials")]).await?)
            }
            (Auth::Exchange(client), Some(user)) => Some(self.exchange(gateway, client, user).await?),
            (Auth::Oauth(_), Some(user)) => Some(
                self.granted_token(gateway, user)
                    .await
                    .map(|(token, until)| (token, until.min(id::now() + TRUST_VAULT_FOR)))?,
            ),
            _ => None,
        };
        if let Some((token, renew_at)) = token {
            pairs.push(("authorization".to_owned(), format!("Bearer {token}")));
            made.secrets.push(token);
            until = renew_at;
        }
        match self.client {
            Some(_) => extend_headers(&mut made.headers, &pairs).map_err(Refusal::unavailable)?,
            None => made.env = pairs,
        }
        Ok((made, until))
    }

    async fn exchange(
        &self,
        gateway: &Gateway,
        client: &TokenClient,
        user: &Caller,
    ) -> Result<(String, Time), Refusal> {
        match gateway.users.of(user).held_token(&user.agent) {
            Some((token, expires)) => {
                let kind = "urn:ietf:params:oauth:token-type:access_token";
                let form = [
                    ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
                    ("subject_token", &token),
                    ("subject_token_type", kind),
                ];
                self.ask_for_token(client, &form).await.map(|(token, until)| (token, until.min(expires)))
            }
            // Definitions are read as the service itself, since no user is calling.
            None if user.token == "local" && user.agent == "vouchsafe" => {
                self.ask_for_token(client, &[("grant_type", "client_credentials")]).await
            }
            None => Err(Refusal::new(
                Code::SignInRequired,
                "The user's own token has lapsed. They must sign in to their agent again.",
                "there is no live token of the user's to exchange",
            )),
        }
    }

    async fn ask_for_token(&self, client: &TokenClient, form: &[(&str, &str)]) -> Result<(String, Time), Refusal> {
        let failed = |why: String| Refusal::unavailable(format!("{}: no credential: {why}", self.name));
        let found = match &client.token_url {
            Some(_) => None,
            None => Some(self.discover().await.map_err(failed)?),
        };
        let metadata = found.as_ref().map_or(&Value::Null, |found| &found.metadata);
        let (url, scope) = (
            client.token_url.as_deref().or(metadata.text("token_endpoint")).unwrap_or_default(),
            client.scopes.join(" "),
        );
        let extra = [
            ("scope", scope.as_str()),
            ("audience", client.audience.as_deref().unwrap_or_default()),
            ("resource", found.as_ref().map_or("", |found| &found.resource)),
        ];
        let identity = ClientIdentity::new(&client.client_id, client.client_secret.as_deref(), metadata);
        let answer =
            self.web.token(url, &identity, &[form, &extra].concat()).await.map_err(|error| failed(error.why))?;
        Ok((
            answer.text("access_token").unwrap_or_default().to_owned(),
            renew_at(&answer).min(id::now() + Duration::from_secs(3600)),
        ))
    }

    /// The upstream answered 401 or 403 to `used`. Returns what the caller is told if a fresh credential doesn't help.
    pub(crate) async fn challenged(
        &self,
        gateway: &Gateway,
        user: Option<&Caller>,
        used: &Authorization,
        status: u16,
        challenge: &str,
    ) -> Refusal {
        self.entry(user).lock().await.take_if(|(cached, _)| cached.secrets == used.secrets);
        if let (Auth::Oauth(_), Some(user)) = (&self.settings.auth, user) {
            self.doubt_grant(gateway, user, used.secrets.last().cloned().unwrap_or_default(), status, challenge).await;
        }
        self.sign_in_required(gateway, &format!("it answered HTTP {status} to the user's credential"))
    }

    /// Headers for one request, with a call token if the upstream takes them.
    pub(crate) fn headers(
        &self,
        gateway: &Gateway,
        authorization: Option<&Authorization>,
        claims: &CallClaims<'_>,
    ) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(10);
        headers.extend(
            authorization
                .iter()
                .flat_map(|authorization| &authorization.headers)
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        if matches!(self.settings.auth, Auth::CallToken) {
            let token =
                gateway.call_token(claims).ok().and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
            headers.extend(token.map(|token| (AUTHORIZATION, token)));
        }
        headers
    }

    /// Headers for a request that is no tool's, such as a listing.
    pub(crate) fn own_headers(
        &self,
        gateway: &Gateway,
        authorization: &Authorization,
        user: Option<&Caller>,
    ) -> HeaderMap {
        let claims = CallClaims {
            upstream: &self.name,
            caller: user,
            tool: None,
            operation: None,
            request: None,
            lasts: self.settings.timeout(),
        };
        self.headers(gateway, Some(authorization), &claims)
    }
}
