//! What is being served right now: the live snapshot, perhaps a candidate, their upstreams, and what is revoked.

mod reload;

use std::{collections::HashMap, sync::Arc};

use config::{Config, Snapshot, yaml::Yaml};
use foldhash::HashSet;
use protocol::Digest;
pub(crate) use reload::Reloader;
use rules::{
    Caller, Code, Refusal,
    catalog::{Target, Tool},
};
use store::catalog::{Revocable, Revocation};

use crate::{Result, auth::Issuers, catalog::Views, link::Link};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// Some view's lists may differ now.
    Lists,
    Resource {
        upstream: String,
        uri: String,
    },
}

/// A snapshot, with the connections to its upstreams.
pub(crate) struct Edition {
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) links: HashMap<String, Arc<Link>, foldhash::fast::RandomState>,
    pub(crate) views: Views,
}

pub(crate) struct Serving {
    pub(crate) live: Arc<Edition>,
    pub(crate) candidate: Option<Arc<Edition>>,
    pub(crate) revoked: Revoked,
    pub(crate) issuers: Arc<Issuers>,
}

#[derive(Default)]
pub(crate) struct Revoked(HashMap<Revocable, HashSet<String>>);

impl Revoked {
    pub(crate) fn of(revocations: &[Revocation]) -> Self {
        let mut revoked = Self::default();
        revocations.iter().for_each(|one| revoked.0.entry(one.kind).or_default().extend([one.name.clone()]));
        revoked
    }

    fn has(&self, kind: Revocable, name: &str) -> bool {
        self.0.get(&kind).is_some_and(|names| names.contains(name))
    }

    /// `USER` alone is that name in every tenant.
    pub(crate) fn caller(&self, caller: &Caller) -> Option<&'static str> {
        match () {
            () if self.0.is_empty() => None,
            () if self.has(Revocable::User, &caller.user)
                || self.has(Revocable::User, &format!("{}/{}", caller.tenant, caller.user)) =>
            {
                Some("the user is revoked")
            }
            () => self.has(Revocable::Token, &caller.token).then_some("the token is revoked"),
        }
    }

    /// Why this caller, or with `None` anyone, may not reach an upstream.
    pub(crate) fn upstream(&self, name: &str, caller: Option<&Caller>) -> Option<&'static str> {
        let is_own =
            |caller: &Caller| self.has(Revocable::Credential, &format!("{name}:{}/{}", caller.tenant, caller.user));
        match () {
            () if self.0.is_empty() => None,
            () if self.has(Revocable::Upstream, name) => Some("its upstream is revoked"),
            () => (self.has(Revocable::Credential, name) || caller.is_some_and(is_own))
                .then_some("its credential is revoked"),
        }
    }

    pub(crate) fn tool(
        &self,
        names: [&str; 2],
        version: Digest,
        upstreams: &[String],
        caller: Option<&Caller>,
    ) -> Option<&'static str> {
        let is_version = |prefix: &String| version.with_text(|version| version.starts_with(prefix));
        match () {
            () if self.0.is_empty() => None,
            () if names.iter().any(|name| self.has(Revocable::Tool, name)) => Some("the tool is revoked"),
            () if self.0.get(&Revocable::Version).is_some_and(|versions| versions.iter().any(is_version)) => {
                Some("its version is revoked")
            }
            () => upstreams.iter().find_map(|name| self.upstream(name, caller)).or_else(|| self.caller(caller?)),
        }
    }
}

pub(crate) fn suspended(reason: impl Into<String>) -> Refusal {
    Refusal::new(Code::Suspended, "This tool is suspended.", reason)
}

impl Serving {
    /// Serves nothing. It stands in only while a gateway is being opened.
    pub(crate) fn empty(config: &Config) -> Result<Self> {
        let blank = Config::from_yaml(
            &config.path,
            Yaml::parse(String::new(), String::new()).map_err(config::Diagnostics::from)?,
        )?;
        let live = Edition {
            snapshot: Arc::new(config::compile(Arc::new(blank), &[])?),
            links: HashMap::default(),
            views: Views::default(),
        };
        Ok(Self { live: Arc::new(live), candidate: None, revoked: Revoked::default(), issuers: Arc::default() })
    }

    pub(crate) fn editions(&self) -> impl Iterator<Item = &Arc<Edition>> {
        [&self.live].into_iter().chain(&self.candidate)
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        let is_own = |link: &&Arc<Link>| self.live.links.get(&link.name).is_none_or(|live| !Arc::ptr_eq(live, link));
        self.live
            .links
            .values()
            .chain(self.candidate.iter().flat_map(|candidate| candidate.links.values()).filter(is_own))
    }

    /// The edition that serves a caller. A user's share doesn't change from call to call, or as `percent` grows.
    pub(crate) fn edition(&self, caller: &Caller) -> &Arc<Edition> {
        let Some((candidate, rollout)) = self.candidate.as_ref().zip(self.live.snapshot.config.file.rollout.as_ref())
        else {
            return &self.live;
        };
        let share = || {
            Digest::of_bytes(format!("rollout\n{}\n{}", caller.tenant, caller.user).as_bytes())
                .bytes()
                .first_chunk()
                .map_or(0, |bytes| u32::from_be_bytes(*bytes) % 100)
        };
        let is_chosen =
            rollout.tenants.contains(&caller.tenant) || rollout.percent.is_some_and(|percent| share() < percent.into());
        if is_chosen { candidate } else { &self.live }
    }

    pub(crate) fn shadow(&self) -> Option<&Arc<Edition>> {
        self.candidate
            .as_ref()
            .filter(|_| self.live.snapshot.config.file.rollout.as_ref().is_some_and(|rollout| rollout.shadow))
    }

    /// The connection to the very upstream that a target was compiled for, preferring the caller's edition's.
    pub(crate) fn link<'a>(&'a self, edition: &'a Edition, target: &Target) -> Option<&'a Arc<Link>> {
        [edition]
            .into_iter()
            .chain(self.editions().map(|edition| &**edition))
            .filter_map(|edition| edition.links.get(&target.upstream))
            .find(|link| link.origin == target.origin)
    }

    /// Why a tool can't be called now, by this caller or with `None` by anyone.
    pub(crate) fn suspension(&self, edition: &Edition, tool: &Tool, caller: Option<&Caller>) -> Option<String> {
        let revoked =
            self.revoked.tool([&tool.name, &tool.id], tool.version, &tool.upstreams, caller).map(str::to_owned);
        revoked.or_else(|| tool.targets.iter().find_map(|target| self.link(edition, target)?.suspension(target)))
    }
}
