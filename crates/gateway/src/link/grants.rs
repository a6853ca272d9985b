//! Each user's own OAuth grant, in the vault. One node at a time refreshes it, because a refresh token may be good
//! for only one use.

use std::time::Duration;

use protocol::{
    Time,
    json::{At, Value},
};
use rules::{Caller, Refusal};
use serde::{Deserialize, Serialize};
use store::{id, vault};

use super::{Link, credentials::renew_at, discovery::challenge_parameter};
use crate::{Gateway, web::ClientIdentity};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) token_url: String,
    pub(crate) client: ClientIdentity,
    pub(crate) resource: String,
    /// What was asked for, and what the upstream has since said that it wants.
    pub(crate) scopes: Vec<String>,
    pub(crate) access: String,
    pub(crate) refresh: Option<String>,
    pub(crate) renew_at: Time,
}

impl Grant {
    pub(crate) fn with_tokens(self, answer: &Value) -> Self {
        let refresh = answer.text("refresh_token").map(str::to_owned).or(self.refresh.clone());
        Self {
            access: answer.text("access_token").unwrap_or_default().to_owned(),
            refresh,
            renew_at: renew_at(answer),
            ..self
        }
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.refresh.is_some() || id::now() < self.renew_at
    }
}

impl Link {
    pub(crate) async fn grant(&self, gateway: &Gateway, user: &Caller) -> store::Result<Option<Grant>> {
        let name = self.vault_name("grant", Some(user));
        gateway.store.peek(move |tx| vault::get(tx, &name)).await
    }

    pub(super) async fn granted_token(&self, gateway: &Gateway, user: &Caller) -> Result<(String, Time), Refusal> {
        let unavailable = |error: store::Error| Refusal::unavailable(error.to_string());
        let name = self.vault_name("grant", Some(user));
        for _ in 0..250 {
            let grant = self.grant(gateway, user).await.map_err(unavailable)?.filter(Grant::is_usable);
            let grant = grant.ok_or_else(|| {
                self.sign_in_required(
                    gateway,
                    &format!("{} has not connected an account; run `vouchsafe console`", user.user),
                )
            })?;
            if id::now() < grant.renew_at {
                return Ok((grant.access, grant.renew_at));
            }
            let leased = name.clone();
            let Some(grant) =
                gateway.store.write(move |tx| vault::lease::<Grant>(tx, &leased)).await.map_err(unavailable)?
            else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            // A refresh whose caller gives up must still be stored, or its new refresh token would be lost.
            let (web, store, name) = (self.web.clone(), gateway.store.clone(), name.clone());
            let refreshing = gateway.tasks.spawn(async move {
                let form = [
                    ("grant_type", "refresh_token"),
                    ("refresh_token", grant.refresh.as_deref().unwrap_or_default()),
                    ("resource", &grant.resource),
                ];
                let answer = if id::now() < grant.renew_at {
                    None
                } else {
                    Some(web.token(&grant.token_url, &grant.client, &form).await)
                };
                let (grant, failure) = match answer {
                    None => (grant, None),
                    Some(Ok(answer)) => (grant.with_tokens(&answer), None),
                    Some(Err(error)) if error.is_refused => (Grant { refresh: None, ..grant }, None),
                    Some(Err(error)) => (grant, Some(error.why)),
                };
                let fresh = Some((grant.access.clone(), grant.renew_at))
                    .filter(|_| failure.is_none() && grant.refresh.is_some());
                store.write(move |tx| vault::replace(tx, &name, &grant)).await.map_err(|error| error.to_string())?;
                failure.map_or(Ok(fresh), Err)
            });
            let refreshed = refreshing.await.unwrap_or_else(|error| Err(error.to_string()));
            if let Some(fresh) = refreshed.map_err(|why| {
                Refusal::unavailable(format!("{}: the user's grant can't be refreshed: {why}", self.name))
            })? {
                return Ok(fresh);
            }
        }
        Err(Refusal::unavailable("another node's refresh of the user's grant did not finish"))
    }

    /// The upstream refused `token`. After a 401 the next call refreshes it; after a 403 that names more scopes, the
    /// user is asked for those too.
    pub(super) async fn doubt_grant(
        &self,
        gateway: &Gateway,
        user: &Caller,
        token: String,
        status: u16,
        challenge: &str,
    ) {
        let (name, wanted) =
            (self.vault_name("grant", Some(user)), challenge_parameter(challenge, "scope").unwrap_or_default());
        let doubt = move |tx: &mut store::Tx<'_>| {
            let Some(mut grant) = vault::lease::<Grant>(tx, &name)? else { return Ok(()) };
            let missing: Vec<_> = wanted
                .split_whitespace()
                .filter(|scope| grant.scopes.iter().all(|held| held != scope))
                .map(str::to_owned)
                .collect();
            if grant.access == token && (status == 401 || !missing.is_empty()) {
                (grant.renew_at, grant.refresh) = (Time(0), grant.refresh.filter(|_| missing.is_empty()));
                grant.scopes.extend(missing);
            }
            vault::replace(tx, &name, &grant)
        };
        drop(gateway.store.write(doubt).await);
    }
}
