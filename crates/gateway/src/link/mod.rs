//! The gateway's connection to one upstream. It outlives reloads for as long as its settings stay the same.

mod credentials;
pub(crate) mod discovery;
pub(crate) mod grants;
mod sessions;
mod watch;

use std::{
    collections::{HashMap, HashSet},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use arc_swap::ArcSwapOption;
use config::{
    Config,
    file::{self, Auth, Either, Relay},
};
use parking_lot::RwLock;
use protocol::{
    Digest,
    json::{At, json},
    mcp::Capabilities,
};
use rules::{
    Caller,
    catalog::{Definition, Kind, Target},
};
use serde::Serialize;
pub(crate) use sessions::Connected;
use tokio_util::sync::{CancellationToken, DropGuard};
use upstream::{Bounds, Breaker, child::Grants, http::Client};

use crate::{Error, Gateway, Purpose, Result, web::Web};

/// Settings that only shape the catalog. Changing them leaves processes and sessions running.
const OF_CATALOG: [&str; 10] =
    ["expose", "never", "prefix", "probes", "waive", "untrusted", "when_tainted", "on_change", "openapi", "operations"];

/// The pin of each definition that an upstream showed when it was last read.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Pins(HashMap<Kind, foldhash::HashMap<String, Digest>>);

impl Pins {
    fn of(definitions: &[Definition]) -> Self {
        let mut pins = Self::default();
        for definition in definitions {
            // Two definitions under one name can't both be the accepted one.
            let known = pins.0.entry(definition.kind).or_default().entry(definition.name.clone());
            known
                .and_modify(|pin| *pin = if *pin == definition.pin { *pin } else { Digest::default() })
                .or_insert(definition.pin);
        }
        pins
    }

    pub(crate) fn get(&self, kind: Kind, name: &str) -> Option<Digest> {
        self.0.get(&kind)?.get(name).copied()
    }

    /// Why a target may not be called while the upstream shows these.
    pub(crate) fn mismatch(&self, target: &Target) -> Option<String> {
        let pin = target.pin()?;
        let seen = self.get(pin.kind, &target.name);
        let what = if seen.is_some() { "has changed since it was reviewed" } else { "is no longer offered" };
        (!pin.allows(seen)).then(|| format!("{} {what}; run `vouchsafe review`", target.label()))
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Health {
    pub upstream: String,
    pub kind: &'static str,
    pub trust: &'static str,
    /// `up`, `down`, `revoked`, or `untried`.
    pub state: &'static str,
    pub problem: Option<String>,
    pub revision: Option<&'static str>,
    pub sessions: usize,
    pub in_flight: usize,
    pub calls: u64,
    pub bytes_out: u64,
    pub bytes_in: u64,
}

#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) calls: AtomicU64,
    pub(crate) bytes_out: AtomicU64,
    pub(crate) bytes_in: AtomicU64,
}

pub(crate) struct Link {
    pub(crate) name: String,
    pub(crate) origin: Digest,
    /// The origin, as the audit log has it.
    pub(crate) fingerprint: String,
    identity: Digest,
    pub(crate) settings: file::Upstream,
    pub(crate) bounds: Bounds,
    most_tools: usize,
    /// `None` for a command.
    pub(crate) client: Option<Arc<Client>>,
    pub(crate) web: Web,
    folder: PathBuf,
    grants: Option<Grants>,
    /// Whether each user has credentials of their own for it.
    pub(crate) is_personal: bool,
    pub(crate) breaker: Arc<Breaker>,
    pub(crate) traffic: Traffic,
    sessions: sessions::Sessions,
    pub(crate) observed: ArcSwapOption<Pins>,
    /// The targets whose probes fail.
    pub(crate) failing: RwLock<HashSet<String>>,
    problem: ArcSwapOption<String>,
    pub(crate) is_tried: AtomicBool,
    credentials: credentials::Cache,
    retired: CancellationToken,
    _retire: DropGuard,
}

impl Link {
    /// `own_files` is the config's files, which no sandbox may reach.
    pub(crate) fn reuse_or_open(
        gateway: &Arc<Gateway>,
        config: &Config,
        name: &str,
        own_files: &[PathBuf],
        known: &mut Vec<Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let settings = config.file.upstreams.get(name).cloned().unwrap_or_default();
        let resolve = |paths: &[PathBuf]| paths.iter().map(|path| config.resolve(path)).collect::<Vec<_>>();
        let grant = |sandbox: &file::Sandbox| Grants {
            read: resolve(&sandbox.read),
            write: resolve(&sandbox.write),
            network: sandbox.network.clone(),
            memory: sandbox.memory.map_or(2 << 30, |size| size.0 as u64),
            hidden: [std::slice::from_ref(&gateway.data_dir), own_files].concat(),
        };
        let grants = match &settings.sandbox {
            Some(Either::Short(_)) => None,
            Some(Either::Full(sandbox)) => Some(grant(sandbox)),
            None => Some(grant(&file::Sandbox::default())),
        };
        // A file that an editor replaces comes out from under the mount that hid it, so its sandboxes start afresh.
        let is_granted = |file: &&PathBuf| {
            grants.iter().flat_map(|grants| grants.read.iter().chain(&grants.write)).any(|path| file.starts_with(path))
        };
        let covered: Vec<_> =
            own_files.iter().filter(is_granted).map(|file| file.metadata().map(|about| about.ino()).ok()).collect();
        let mut own = config.tree.at("upstreams").at(name).clone();
        own.as_object_mut().into_iter().for_each(|own| own.retain(|key, _| !OF_CATALOG.contains(&key.as_str())));
        let identity = Digest::of("link", &json!([name, own, config.tree.at("limits"), config.folder, covered]));
        if let Some(link) = known.iter().find(|link| link.identity == identity) {
            return Ok(link.clone());
        }

        let (ca, limits, retired) =
            (settings.ca.as_ref().map(|ca| config.resolve(ca)), config.file.limits, CancellationToken::new());
        let url = settings.mcp.as_ref().or(settings.rest.as_ref()).and_then(|url| url::Url::parse(url).ok());
        let names_issuer = matches!(&settings.auth, Auth::Oauth(oauth) if oauth.issuer.is_some() || oauth.token_url.is_some())
            || matches!(&settings.auth, Auth::ClientCredentials(client) | Auth::Exchange(client) if client.token_url.is_some());
        let link = Arc::new(Self {
            name: name.to_owned(),
            origin: config.origin(name),
            fingerprint: config.origin(name).short(),
            identity,
            bounds: Bounds { bytes: limits.result.0, depth: limits.depth },
            most_tools: limits.tools,
            web: Web {
                ca: ca.clone(),
                public_except: url
                    .as_ref()
                    .filter(|_| settings.is_third_party() && !names_issuer)
                    .map(url::Url::origin),
            },
            client: url.map(|url| Client::new(url, ca, false)).transpose().map_err(Error::Invalid)?,
            folder: config.folder.clone(),
            grants,
            is_personal: settings.is_personal(),
            breaker: Arc::default(),
            traffic: Traffic::default(),
            sessions: sessions::Sessions::default(),
            observed: ArcSwapOption::empty(),
            failing: RwLock::default(),
            problem: ArcSwapOption::empty(),
            is_tried: AtomicBool::new(settings.rest.is_some()),
            credentials: credentials::Cache::default(),
            _retire: retired.clone().drop_guard(),
            retired,
            settings,
        });
        if gateway.purpose == Purpose::Serve {
            link.start_watching(gateway);
        }
        known.push(link.clone());
        Ok(link)
    }

    pub(crate) fn is_mcp(&self) -> bool {
        self.settings.rest.is_none()
    }

    pub(crate) fn has_secrets_outside_config(&self) -> bool {
        self.is_personal || matches!(self.settings.auth, Auth::ClientCredentials(_))
    }

    pub(crate) fn exchanges_tokens(&self) -> bool {
        matches!(self.settings.auth, Auth::Exchange(_))
    }

    /// The questions that it may put to users.
    pub(crate) fn relay(&self) -> Capabilities {
        let allows = |kind| self.settings.relay.contains(&kind);
        Capabilities {
            forms: allows(Relay::Elicitation),
            sampling: allows(Relay::Sampling),
            roots: allows(Relay::Roots),
        }
    }

    /// The name under which a caller's credential is logged and revoked, if it has one.
    pub(crate) fn credential_id(&self, caller: &Caller) -> Option<String> {
        match self.settings.auth {
            _ if self.is_personal => Some(format!("{}:{}/{}", self.name, caller.tenant, caller.user)),
            Auth::None if self.settings.env.is_empty() => None,
            _ => Some(self.name.clone()),
        }
    }

    /// Why a target can't be called, as far as is known without asking the upstream.
    pub(crate) fn suspension(&self, target: &Target) -> Option<String> {
        if target.pin().is_some_and(|pin| pin.accepted.is_none()) {
            return Some(format!("{} has not been reviewed; run `vouchsafe review`", target.label()));
        }
        let changed = self.observed.load().as_ref().and_then(|pins| pins.mismatch(target));
        changed.or_else(|| {
            self.failing.read().contains(&target.name).then(|| format!("a probe of {} fails", target.label()))
        })
    }

    /// Notes whether it can be reached, and logs each change.
    pub(crate) fn report(&self, problem: Option<&str>) {
        self.is_tried.store(true, Relaxed);
        match (self.problem.swap(problem.map(|why| Arc::new(why.to_owned()))), problem) {
            (Some(_), None) => tracing::info!(upstream = self.name, "The upstream is back."),
            (None, Some(why)) => tracing::warn!(upstream = self.name, "The upstream can't be reached: {why}"),
            _ => {}
        }
    }

    pub(crate) fn report_up(&self) {
        if self.problem.load().is_some() {
            self.report(None);
        }
    }

    pub(crate) fn health(&self, is_revoked: bool) -> Health {
        let (problem, calls, sessions) =
            (self.problem.load().as_deref().cloned(), self.traffic.calls.load(Relaxed), self.sessions.live());
        Health {
            upstream: self.name.clone(),
            kind: if self.client.is_none() {
                "command"
            } else if self.is_mcp() {
                "mcp"
            } else {
                "rest"
            },
            trust: self.settings.trust.as_str(),
            state: match () {
                () if is_revoked => "revoked",
                () if problem.is_some() || self.breaker.is_open() => "down",
                () if calls > 0 || self.observed.load().is_some() => "up",
                () => "untried",
            },
            revision: sessions.first().map(|connected| connected.session.revision.as_str()),
            sessions: sessions.len(),
            in_flight: self.breaker.in_flight(),
            bytes_out: self.traffic.bytes_out.load(Relaxed),
            bytes_in: self.traffic.bytes_in.load(Relaxed),
            problem,
            calls,
        }
    }
}
