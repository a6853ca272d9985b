//! An outside identity provider: its keys, and what its tokens say.

use std::time::{Duration, Instant};

use config::{Config, file};
use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind, jwk::Jwk};
use protocol::{
    json::{At, Value},
    text::clip,
};
use rules::{Caller, caller::DEFAULT_TENANT};

use super::{Audience, Denial};
use crate::{Error, web::Web};

const KEYS_LAST: Duration = Duration::from_secs(300);
/// Tokens that name unknown keys can't make us ask more often than this.
const REFETCH_AFTER: Duration = Duration::from_secs(1);
/// Keys that can't be fetched again are still used for this long.
const KEYS_OUTLAST_OUTAGE: Duration = Duration::from_secs(86_400);
const CLOCK_SKEW: u64 = 5;

#[derive(Default)]
struct KeySet {
    keys: Vec<(Option<String>, DecodingKey)>,
    fetched: Option<Instant>,
}

pub(super) struct Issuer {
    pub(super) settings: file::Issuer,
    pub(super) web: Web,
    keys: parking_lot::RwLock<KeySet>,
    /// The last try to fetch them, and how it went. One fetch runs at a time.
    fetching: tokio::sync::Mutex<Option<(Instant, Result<(), String>)>>,
}

/// A claim's value, short and plain enough for a header and a log.
pub(super) fn shown(value: &Value) -> String {
    let text = if value.is_null() { "missing".to_owned() } else { value.plain() };
    clip(&text, 120).replace(|c: char| !c.is_ascii_graphic() || c == '"' || c == '\\', "")
}

/// A claim by its whole name, which may be a URL with dots in it, or else by a path.
pub(super) fn claim<'a>(claims: &'a Value, path: &str) -> Option<&'a Value> {
    claims
        .get(path)
        .or_else(|| path.split('.').try_fold(claims, |value, name| value.get(name)))
        .filter(|value| !value.is_null())
}

pub(super) fn check_names(caller: &Caller) -> Result<(), String> {
    for (what, name) in [("user", &caller.user), ("tenant", &caller.tenant), ("agent", &caller.agent)] {
        if name.is_empty() || name.len() > 256 || name.chars().any(char::is_control) {
            return Err(format!("the {what} must be 1 to 256 bytes of text with no control characters"));
        }
    }
    Ok(())
}

/// Only public keys for signatures: a shared secret in a key set would let anyone who reads it sign.
fn usable_keys(set: &Value) -> Result<Vec<(Option<String>, DecodingKey)>, String> {
    let is_for_signing =
        |key: &&Value| key.text("kty") != Some("oct") && key.text("use").is_none_or(|purpose| purpose == "sig");
    let read = |key: &Value| {
        Some((
            key.text("kid").map(str::to_owned),
            DecodingKey::from_jwk(&serde_json::from_str::<Jwk>(&key.to_string()).ok()?).ok()?,
        ))
    };
    Some(set.list("keys").iter().filter(is_for_signing).filter_map(read).collect::<Vec<_>>())
        .filter(|keys| !keys.is_empty())
        .ok_or_else(|| "its key set has no usable signing key".to_owned())
}

impl Issuer {
    pub(super) fn new(config: &Config, settings: &file::Issuer) -> crate::Result<Self> {
        let web = Web { ca: settings.ca.as_ref().map(|ca| config.resolve(ca)), public_except: None };
        let issuer = Self { settings: settings.clone(), web, keys: Default::default(), fetching: Default::default() };
        if let Some(name) = settings.jwks.as_ref().filter(|_| !issuer.fetches_keys()) {
            let text = config::yaml::read_text(&config.resolve(name.as_ref()), 1 << 20, "")
                .map_err(config::Diagnostics::from)?;
            let keys =
                protocol::json::parse(&text).map_err(|error| error.to_string()).and_then(|set| usable_keys(&set));
            issuer.keys.write().keys =
                keys.map_err(|why| Error::Invalid(format!("{name} is not a usable JWKS: {why}")))?;
        }
        Ok(issuer)
    }

    pub(super) fn fetches_keys(&self) -> bool {
        self.settings.jwks.as_ref().is_none_or(|jwks| jwks.contains("://"))
    }

    async fn fetch(&self) -> Result<(), String> {
        let mut last = self.fetching.lock().await;
        match &*last {
            Some((at, Err(why))) if at.elapsed() < REFETCH_AFTER * 5 => return Err(why.clone()),
            Some((at, Ok(()))) if at.elapsed() < REFETCH_AFTER => return Ok(()),
            _ => {}
        }
        let fetched = async {
            let url = match &self.settings.jwks {
                Some(url) => url.clone(),
                None => self
                    .web
                    .server_metadata(&self.settings.url)
                    .await?
                    .text("jwks_uri")
                    .ok_or("its metadata has no jwks_uri")?
                    .to_owned(),
            };
            *self.keys.write() =
                KeySet { keys: usable_keys(&self.web.first_json(&[url]).await?)?, fetched: Some(Instant::now()) };
            Ok(())
        };
        last.insert((Instant::now(), fetched.await)).0 = Instant::now();
        last.as_ref().map_or(Ok(()), |(_, outcome)| outcome.clone())
    }

    pub(super) async fn key_count(&self) -> Result<usize, String> {
        if self.fetches_keys() {
            self.fetch().await?;
        }
        Ok(self.keys.read().keys.len())
    }

    async fn keys_named(&self, id: Option<&str>) -> Result<Vec<DecodingKey>, Denial> {
        let find = |within: Duration| {
            let set = self.keys.read();
            let is_fresh = set.fetched.is_none_or(|at| at.elapsed() < within);
            set.keys
                .iter()
                .filter(|(own, _)| is_fresh && (id.is_none() || own.is_none() || own.as_deref() == id))
                .map(|(_, key)| key.clone())
                .collect::<Vec<_>>()
        };
        let known = find(KEYS_LAST);
        if !known.is_empty() || !self.fetches_keys() {
            return Ok(known);
        }
        match (self.fetch().await, find(KEYS_OUTLAST_OUTAGE)) {
            (Err(why), keys) if keys.is_empty() => {
                Err(Denial::Unavailable(format!("the keys of {} can't be fetched: {why}", self.settings.url)))
            }
            (_, keys) => Ok(keys),
        }
    }

    /// Checks the signature, the issuer, the audience and the times.
    pub(super) async fn verify(&self, token: &str, claims: &Value, audience: &str) -> Result<(), Denial> {
        let header = jsonwebtoken::decode_header(token)
            .ok()
            .filter(|header| !matches!(header.alg, Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512));
        let header =
            header.ok_or_else(|| Denial::Invalid("the token is not signed with a public-key algorithm".to_owned()))?;
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&self.settings.url]);
        validation.set_audience(&[audience]);
        (validation.validate_nbf, validation.leeway) = (true, CLOCK_SKEW);
        let mut why = "the token was not signed by a key of its issuer".to_owned();
        for key in self.keys_named(header.kid.as_deref()).await? {
            let wrong_audience =
                || format!("the token's audience is {}, but {audience} is expected", shown(claims.at("aud")));
            why = match jsonwebtoken::decode::<serde::de::IgnoredAny>(token, &key, &validation)
                .map_err(jsonwebtoken::errors::Error::into_kind)
            {
                Ok(_)
                    if claims.at("exp").as_f64().is_some_and(|expires| expires > store::id::now().seconds() as f64) =>
                {
                    return Ok(());
                }
                Ok(_) | Err(ErrorKind::ExpiredSignature) => "the token has expired".to_owned(),
                Err(ErrorKind::ImmatureSignature) => "the token is not valid yet".to_owned(),
                Err(ErrorKind::InvalidAudience) => wrong_audience(),
                Err(ErrorKind::MissingRequiredClaim(name)) if name == "aud" => wrong_audience(),
                Err(ErrorKind::MissingRequiredClaim(name)) => format!("the token has no {name} claim"),
                Err(_) => why,
            };
        }
        Err(Denial::Invalid(why))
    }

    pub(super) async fn verify_access(
        &self,
        token: &str,
        claims: &Value,
        audience: Audience,
        public_url: &str,
    ) -> Result<Caller, Denial> {
        let for_agents = self.settings.audience.clone().unwrap_or_else(|| format!("{public_url}/mcp"));
        if audience == Audience::Api {
            self.verify(
                token,
                claims,
                &self.settings.api_audience.clone().unwrap_or_else(|| format!("{public_url}/api")),
            )
            .await?;
            if claims.texts("aud").any(|named| named == for_agents) {
                return Err(Denial::Invalid(
                    "a token that is also good for /mcp is an agent's, and is not taken here".to_owned(),
                ));
            }
        } else {
            self.verify(token, claims, &for_agents).await?;
            let held: Vec<_> = ["scope", "scp"]
                .iter()
                .flat_map(|name| {
                    claims.text(name).into_iter().flat_map(str::split_whitespace).chain(claims.texts(name))
                })
                .collect();
            // Entra names a scope by its URI in requests, and by its last part in tokens.
            if !self.settings.scopes.iter().all(|scope| {
                held.contains(&scope.as_str())
                    || scope
                        .strip_prefix("api://")
                        .and_then(|uri| uri.rsplit('/').next())
                        .is_some_and(|name| held.contains(&name))
            }) {
                return Err(Denial::Scope(self.settings.scopes.join(" ")));
            }
        }
        self.caller(claims)
    }

    pub(super) fn caller(&self, claims: &Value) -> Result<Caller, Denial> {
        let (paths, tenants) = (&self.settings.claims, &self.settings.tenants);
        let text =
            |path: &str| claim(claims, path).filter(|value| value.is_string() || value.is_number()).map(At::plain);
        let required = |path: &str| {
            text(path).ok_or_else(|| Denial::Invalid(format!("the token has no {} claim", shown(&path.into()))))
        };
        // A token that lacks a configured tenant claim must not fall into some other tenant.
        let tenant = paths
            .tenant
            .as_deref()
            .map(required)
            .transpose()?
            .or_else(|| tenants.first().cloned())
            .unwrap_or_else(|| DEFAULT_TENANT.to_owned());
        if !tenants.is_empty() && !tenants.contains(&tenant) {
            return Err(Denial::Invalid(format!("its issuer does not speak for the tenant {}", shown(&tenant.into()))));
        }
        let roles = match claim(claims, paths.roles.as_deref().unwrap_or("roles")) {
            Some(Value::Array(roles)) => roles.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
            Some(Value::String(role)) => vec![role.clone()],
            _ => Vec::new(),
        };
        let agent = paths
            .agent
            .as_deref()
            .into_iter()
            .chain(["client_id", "azp", "cid", "appid"])
            .find_map(text)
            .unwrap_or_else(|| "unknown".to_owned());
        let (name, workspace) =
            (text(paths.name.as_deref().unwrap_or("name")), paths.workspace.as_deref().and_then(text));
        let user = required(paths.user.as_deref().unwrap_or("sub"))?;
        let caller = Caller {
            tenant,
            user,
            name: name.unwrap_or_default(),
            workspace: workspace.unwrap_or_default(),
            roles,
            agent,
            ..Caller::default()
        };
        check_names(&caller).map(|()| caller).map_err(Denial::Invalid)
    }
}
