//! The first stage of the call path: from a token to a [`Caller`].

mod issuer;
mod signin;
mod tokens;

use std::{hash::BuildHasher, sync::Arc, time::Duration};

use config::{
    Config,
    file::{Conversation, Staff},
};
use foldhash::{HashMap, fast::RandomState};
use issuer::Issuer;
use parking_lot::RwLock;
use protocol::{Time, json::At};
use rules::{Caller, caller::DEFAULT_TENANT};
use serde::{Deserialize, Serialize};
pub use signin::SESSION_LASTS;
pub(crate) use signin::pkce;
pub(crate) use tokens::CallClaims;
pub use tokens::token_id;

use crate::{Error, Gateway, Result, call::User};

const SHARDS: usize = 32;
const TOKENS_PER_SHARD: usize = 2048;
/// A token is verified again after this, so that a key which its issuer has withdrawn stops working.
const REMEMBER_FOR: Duration = Duration::from_secs(300);
const MAX_TOKEN_LENGTH: usize = 16 << 10;

/// Tokens for `/mcp` and for `/api` differ, so an agent can't approve anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Agent,
    Api,
}

/// A verified caller.
pub struct Principal {
    pub caller: Arc<Caller>,
    pub expires: Time,
    pub(crate) user: Arc<User>,
    /// The conversation that the token names.
    pub(crate) conversation: Option<String>,
    /// The token's signature, which no argument may hold.
    pub(crate) secret: Vec<String>,
    is_built_in: bool,
}

/// Someone at the console, the API or the command line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Person {
    pub caller: Caller,
    pub is_admin: bool,
    pub is_auditor: bool,
    /// They can read the data folder, and so may confirm for any user.
    pub is_operator: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Denial {
    /// The text is safe to send back.
    Invalid(String),
    /// The scopes that it must have.
    Scope(String),
    /// Its issuer's keys can't be had.
    Unavailable(String),
}

type Remembered = (Arc<Principal>, Audience, Time);

#[derive(Default)]
pub(crate) struct Issuers {
    external: Vec<Arc<Issuer>>,
    hasher: RandomState,
    verified: [RwLock<HashMap<Box<str>, Remembered>>; SHARDS],
}

impl Issuers {
    /// An issuer whose settings are unchanged keeps the keys that it has fetched.
    pub(crate) fn new(config: &Config, old: &Self) -> Result<Self> {
        let kept = |settings: &config::file::Issuer| {
            old.external.iter().find(|issuer| issuer.settings == *settings && issuer.fetches_keys()).cloned()
        };
        let external = config
            .file
            .issuers
            .iter()
            .map(|settings| kept(settings).map_or_else(|| Issuer::new(config, settings).map(Arc::new), Ok));
        Ok(Self { external: external.collect::<Result<_>>()?, ..Self::default() })
    }

    pub(crate) fn forget_tokens(&self) {
        self.verified.iter().for_each(|shard| shard.write().clear());
    }

    pub(crate) fn trim(&self, now: Time) {
        self.verified.iter().for_each(|shard| shard.write().retain(|_, (.., until)| *until > now));
    }
}

/// The name of the system user who runs this process.
pub fn system_user() -> String {
    let by_id = || {
        let id = rustix::process::getuid().as_raw().to_string();
        let entries = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
        entries
            .lines()
            .find(|entry| entry.split(':').nth(2) == Some(&id))
            .and_then(|entry| entry.split(':').next())
            .map(str::to_owned)
    };
    by_id().or_else(|| std::env::var("USER").ok()).unwrap_or_else(|| "local".to_owned())
}

/// The one user of `stdio`, and the default for commands.
pub fn local_caller(agent: &str) -> Caller {
    Caller {
        tenant: DEFAULT_TENANT.to_owned(),
        user: system_user(),
        agent: agent.to_owned(),
        token: "local".to_owned(),
        ..Caller::default()
    }
}

impl Person {
    /// Whoever can read the data folder.
    pub fn operator() -> Self {
        Self { caller: local_caller("cli"), is_admin: true, is_auditor: true, is_operator: true }
    }

    /// How the audit log names them.
    pub fn name(&self) -> String {
        if self.caller.tenant == DEFAULT_TENANT {
            self.caller.user.clone()
        } else {
            format!("{}/{}", self.caller.tenant, self.caller.user)
        }
    }

    /// Themselves or, for an auditor who names a role, someone who has only that one.
    pub fn with_role(&self, role: Option<&str>) -> Result<Caller> {
        let Some(role) = role else { return Ok(self.caller.clone()) };
        self.require_auditor().map(|()| Caller {
            roles: vec![role.to_owned()],
            as_value: Default::default(),
            ..self.caller.clone()
        })
    }

    pub(crate) fn require_admin(&self) -> Result<()> {
        self.is_admin.then_some(()).ok_or_else(|| Error::Forbidden("Only an administrator can do that.".to_owned()))
    }

    pub fn require_auditor(&self) -> Result<()> {
        self.is_auditor
            .then_some(())
            .ok_or_else(|| Error::Forbidden("Only an auditor or an administrator can do that.".to_owned()))
    }
}

impl Gateway {
    pub async fn authenticate(&self, token: &str, audience: Audience) -> std::result::Result<Arc<Principal>, Denial> {
        let (now, serving) = (store::id::now(), self.serving.load_full());
        let shard = serving
            .issuers
            .verified
            .get(serving.issuers.hasher.hash_one(token.get(token.len().saturating_sub(24)..)) as usize % SHARDS);
        let known = shard.and_then(|shard| {
            shard
                .read()
                .get(token)
                .filter(|(_, of, until)| *of == audience && *until > now)
                .map(|(principal, ..)| principal.clone())
        });
        if let Some(principal) = known {
            return Ok(principal);
        }
        let verified = Box::pin(self.verify(token, audience, &serving.issuers)).await;
        let principal = Arc::new(verified.inspect_err(|denial| self.metrics.note_denial(denial))?);
        if let Some(mut shard) = shard.map(RwLock::write) {
            if shard.len() >= TOKENS_PER_SHARD {
                shard.clear();
            }
            shard.insert(token.into(), (principal.clone(), audience, principal.expires.min(now + REMEMBER_FOR)));
        }
        Ok(principal)
    }

    async fn verify(
        &self,
        token: &str,
        audience: Audience,
        issuers: &Issuers,
    ) -> std::result::Result<Principal, Denial> {
        let claims = Some(token).filter(|token| token.len() <= MAX_TOKEN_LENGTH).and_then(tokens::unverified_claims);
        let claims = claims.ok_or_else(|| Denial::Invalid("the token is not a JWT".to_owned()))?;
        let is_built_in = claims.text("iss") == Some(tokens::BUILT_IN);
        let mut caller =
            match issuers.external.iter().find(|issuer| Some(issuer.settings.url.as_str()) == claims.text("iss")) {
                _ if is_built_in => self.verify_built_in(token, &claims, audience)?,
                Some(issuer) => issuer.verify_access(token, &claims, audience, &self.public_url()).await?,
                None => {
                    return Err(Denial::Invalid(format!(
                        "the token's issuer, {}, is not under `issuers`",
                        issuer::shown(claims.at("iss"))
                    )));
                }
            };
        caller.token = token_id(token);
        let expires = Time(claims.at("exp").as_f64().map_or(0, |seconds| (seconds * 1000.0) as i64)).min(Time::NEVER);
        let conversation = match &self.snapshot().config.file.conversation {
            Some(Conversation::Claim(path)) => issuer::claim(&claims, path).map(At::plain),
            _ => None,
        };
        let principal = Principal {
            expires,
            conversation,
            is_built_in,
            secret: token.rsplit('.').take(1).map(str::to_owned).collect(),
            ..self.principal(caller)
        };
        if audience == Audience::Agent && self.serving.load().links().any(|link| link.exchanges_tokens()) {
            principal.user.hold_token(&principal.caller.agent, token, expires);
        }
        Ok(principal)
    }

    /// A caller whom the process itself vouches for: the user of `stdio`, or of a command.
    pub fn principal(&self, caller: Caller) -> Principal {
        Principal {
            user: self.users.of(&caller),
            caller: Arc::new(caller),
            expires: Time::NEVER,
            conversation: None,
            secret: Vec::new(),
            is_built_in: true,
        }
    }

    /// A tenant can hand out any role name, so only the tenant and role under `admins` count, or our own tokens.
    pub fn person(&self, principal: &Principal) -> Result<Person> {
        self.person_of((*principal.caller).clone(), principal.is_built_in)
    }

    fn person_of(&self, caller: Caller, is_built_in: bool) -> Result<Person> {
        if let Some(why) = self.serving.load().revoked.caller(&caller) {
            return Err(Error::Forbidden(format!("Access is refused: {why}.")));
        }
        let snapshot = self.snapshot();
        let holds = |staff: &[Staff], role: &str| {
            (is_built_in && caller.has_role(role))
                || staff.iter().any(|one| {
                    one.tenant.as_deref().unwrap_or(DEFAULT_TENANT) == caller.tenant && caller.has_role(&one.role)
                })
        };
        let is_admin = holds(&snapshot.config.file.admins.0, "admin");
        Ok(Person {
            is_admin,
            is_auditor: is_admin || holds(&snapshot.config.file.auditors.0, "auditor"),
            is_operator: false,
            caller,
        })
    }

    /// Each issuer's URL, with the number of its keys or why they can't be had.
    pub async fn try_issuers(&self) -> Vec<(String, std::result::Result<usize, String>)> {
        let issuers = self.serving.load().issuers.clone();
        futures_util::future::join_all(
            issuers.external.iter().map(async |issuer| (issuer.settings.url.clone(), issuer.key_count().await)),
        )
        .await
    }
}
