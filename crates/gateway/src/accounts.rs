//! A user's own credentials for upstreams: OAuth grants and secrets.

use std::{sync::Arc, time::Duration};

use config::file::Auth;
use protocol::{
    Time,
    json::{At, Value, json},
};
use rules::Caller;
use serde::{Deserialize, Serialize};
use store::{
    audit::{Event, Kind},
    id, vault,
};

use crate::{
    Error, Gateway, Person, Result,
    auth::pkce,
    link::{Link, grants::Grant},
    web::{ClientIdentity, with_query},
};

#[derive(Debug, Serialize)]
pub struct Account {
    pub upstream: String,
    /// The secret's name; `None` for an OAuth grant.
    pub secret: Option<String>,
    pub connected: bool,
}

/// Travels, sealed, as the `state` of an authorization request.
#[derive(Serialize, Deserialize)]
struct Connecting {
    tenant: String,
    user: String,
    upstream: String,
    issuer: Option<String>,
    /// The server says that its responses name it, so one that doesn't is refused.
    names_itself: bool,
    verifier: String,
    grant: Grant,
    expires: Time,
}

fn failed(why: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("The account could not be connected: {why}."))
}

impl Gateway {
    fn personal_link(&self, upstream: &str) -> Result<Arc<Link>> {
        let link = self.serving.load().links().find(|link| link.name == upstream && link.is_personal).cloned();
        link.ok_or_else(|| {
            Error::NotFound(format!("There is no upstream {upstream} that takes a user's own credentials."))
        })
    }

    fn callback_url(&self) -> String {
        format!("{}/accounts/callback", self.public_url())
    }

    pub async fn accounts(&self, user: &Caller) -> Result<Vec<Account>> {
        let mut accounts = Vec::new();
        for link in self.serving.load_full().links() {
            if matches!(link.settings.auth, Auth::Oauth(_)) {
                let connected = link.grant(self, user).await?.is_some_and(|grant| grant.is_usable());
                accounts.push(Account { upstream: link.name.clone(), secret: None, connected });
            }
            for secret in link.settings.user_secrets() {
                let name = link.vault_name(&format!("secret {secret}"), Some(user));
                let connected = self.store.peek(move |tx| vault::get::<String>(tx, &name)).await?.is_some();
                accounts.push(Account { upstream: link.name.clone(), secret: Some(secret.to_owned()), connected });
            }
        }
        accounts.sort_by(|a, b| (&a.upstream, &a.secret).cmp(&(&b.upstream, &b.secret)));
        Ok(accounts)
    }

    /// Puts, or with `None` removes, entries of a user's, and has every node forget what it had cached.
    async fn change_account(
        self: &Arc<Self>,
        link: &Arc<Link>,
        user: &Caller,
        entries: Vec<(String, Option<Value>)>,
    ) -> Result<()> {
        let what = format!(
            "{} {}",
            link.name,
            if entries.iter().any(|(_, value)| value.is_some()) { "connected" } else { "disconnected" }
        );
        let event = Event::new(Kind::Account, id::now()).by(user).with(|body| body.text("what", &what));
        let entries: Vec<_> =
            entries.into_iter().map(|(what, value)| (link.vault_name(&what, Some(user)), value)).collect();
        let change = move |tx: &mut store::Tx<'_>| {
            for (name, value) in &entries {
                value.as_ref().map_or(Ok(()), |value| vault::put(tx, name, value))?;
                value.is_none().then(|| vault::remove(tx, name)).transpose()?;
            }
            tx.record(event);
            tx.set(vault::CHANGED, Some(&id::new("", id::now())))
        };
        self.store.write(change).await?;
        link.forget_credentials();
        link.end_session_of(self, user);
        Ok(())
    }

    pub async fn set_secret(self: &Arc<Self>, user: &Caller, upstream: &str, secret: &str, value: &str) -> Result<()> {
        let link = self.personal_link(upstream)?;
        if !link.settings.user_secrets().contains(&secret) {
            return Err(Error::NotFound(format!("{upstream} has no user_secret named {secret}.")));
        }
        if value.is_empty() || value.len() > 16 << 10 || value.contains('\0') {
            return Err(Error::Invalid("A secret is 1 byte to 16 KiB of text.".to_owned()));
        }
        self.change_account(&link, user, vec![(format!("secret {secret}"), Some(value.into()))]).await
    }

    pub async fn disconnect(self: &Arc<Self>, user: &Caller, upstream: &str) -> Result<()> {
        let link = self.personal_link(upstream)?;
        let entries = link
            .settings
            .user_secrets()
            .into_iter()
            .map(|secret| format!("secret {secret}"))
            .chain(["grant".to_owned()]);
        self.change_account(&link, user, entries.map(|what| (what, None)).collect()).await
    }

    /// The configured client, or the one registered with this very issuer, or a newly registered one.
    async fn oauth_client(&self, link: &Link, metadata: &Value) -> Result<ClientIdentity> {
        let oauth = link.oauth();
        if let Some(id) = &oauth.client_id {
            return Ok(ClientIdentity::new(id, oauth.client_secret.as_deref(), metadata));
        }
        let name = link.vault_name(&format!("client {} {}", metadata.at("issuer").plain(), self.callback_url()), None);
        let known = name.clone();
        if let Some(client) = self.store.read(move |tx| vault::get(tx, &known)).await? {
            return Ok(client);
        }
        let endpoint = metadata
            .text("registration_endpoint")
            .ok_or_else(|| failed("its authorization server registers no clients; set `auth.oauth.client_id`"))?;
        let offered: Vec<_> = metadata.texts("token_endpoint_auth_methods_supported").collect();
        let method = ["none", "client_secret_basic", "client_secret_post"]
            .into_iter()
            .find(|method| offered.contains(method))
            .unwrap_or("client_secret_basic");
        let request = json!({
            "client_name": "Vouchsafe", "redirect_uris": [self.callback_url()], "grant_types": ["authorization_code", "refresh_token"], "response_types": ["code"],
            "token_endpoint_auth_method": method, "application_type": if self.public_url().starts_with("https") { "web" } else { "native" },
        });
        let answer = link.web.post_json(endpoint, &[], request.to_string()).await.map_err(failed)?;
        let id = answer
            .body
            .text("client_id")
            .ok_or_else(|| failed(format!("registering a client got HTTP {}", answer.status)))?;
        let method = answer.body.text("token_endpoint_auth_method").unwrap_or(method);
        let client = ClientIdentity {
            id: id.to_owned(),
            secret: answer.body.text("client_secret").filter(|_| method != "none").map(str::to_owned),
            in_form: method == "client_secret_post",
        };
        let kept = client.clone();
        Ok(self.store.write(move |tx| vault::put(tx, &name, &kept)).await.map(|()| client)?)
    }

    /// The URL at which a user grants access to their account.
    pub async fn begin_connect(&self, user: &Caller, upstream: &str) -> Result<String> {
        let link = self.personal_link(upstream)?;
        let found = link.discover().await.map_err(failed)?;
        let (metadata, (verifier, challenge)) = (&found.metadata, pkce());
        let endpoint = metadata
            .text("authorization_endpoint")
            .filter(|url| url.starts_with("https://") || url.starts_with("http://"));
        let endpoint = endpoint.ok_or_else(|| failed("its authorization server has no authorization endpoint"))?;
        if metadata.get("code_challenge_methods_supported").is_some()
            && metadata.texts("code_challenge_methods_supported").all(|method| method != "S256")
        {
            return Err(failed("its authorization server does not support PKCE with S256"));
        }
        let mut scopes = link.oauth().scopes.unwrap_or(found.scopes);
        let earlier = link.grant(self, user).await?.map(|grant| grant.scopes).unwrap_or_default();
        let offline = metadata
            .texts("scopes_supported")
            .filter(|scope| *scope == "offline_access" && !scopes.is_empty())
            .map(str::to_owned)
            .collect::<Vec<_>>();
        for scope in earlier.into_iter().chain(offline) {
            scopes.extend((!scopes.contains(&scope)).then_some(scope));
        }
        let (client, scope) = (self.oauth_client(&link, metadata).await?, scopes.join(" "));
        let grant = Grant {
            token_url: metadata.text("token_endpoint").unwrap_or_default().to_owned(),
            client: client.clone(),
            resource: found.resource.clone(),
            scopes,
            ..Grant::default()
        };
        let connecting = Connecting {
            tenant: user.tenant.clone(),
            user: user.user.clone(),
            upstream: upstream.to_owned(),
            issuer: metadata.text("issuer").map(str::to_owned),
            names_itself: metadata.flag("authorization_response_iss_parameter_supported"),
            expires: id::now() + Duration::from_secs(600),
            verifier,
            grant,
        };
        let query = [
            ("response_type", "code"),
            ("client_id", &client.id),
            ("redirect_uri", &self.callback_url()),
            ("scope", &scope),
            ("resource", &found.resource),
            ("state", &self.store.keys().seal_text("connecting", &connecting)?),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ];
        Ok(with_query(endpoint, &query))
    }

    /// Only the user who began it can finish it, so nobody can be led to connect their account for someone else.
    pub async fn finish_connect(
        self: &Arc<Self>,
        person: &Person,
        state: &str,
        code: &str,
        named_issuer: Option<&str>,
    ) -> Result<String> {
        let user = &person.caller;
        let is_theirs = |connecting: &Connecting| {
            (&connecting.tenant, &connecting.user) == (&user.tenant, &user.user) && connecting.expires > id::now()
        };
        let connecting = self
            .store
            .keys()
            .open_text("connecting", state)
            .filter(is_theirs)
            .ok_or_else(|| failed("it was begun by someone else, or took too long"))?;
        if named_issuer
            .map_or(connecting.names_itself, |named| connecting.issuer.as_deref().is_some_and(|issuer| issuer != named))
        {
            return Err(failed("the answer does not come from the authorization server that was asked"));
        }
        let (link, grant) = (self.personal_link(&connecting.upstream)?, connecting.grant);
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.callback_url()),
            ("code_verifier", &connecting.verifier),
            ("resource", &grant.resource),
        ];
        let answer = link.web.token(&grant.token_url, &grant.client, &form).await.map_err(|error| failed(error.why))?;
        self.change_account(&link, user, vec![("grant".to_owned(), Some(json!(grant.with_tokens(&answer))))])
            .await
            .map(|()| connecting.upstream)
    }
}
