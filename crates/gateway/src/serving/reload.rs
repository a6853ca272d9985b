//! Takes up changes to the files and to the store. A reload swaps all that is served at once; a bad file leaves the
//! old config serving.

use std::{
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use config::{Config, Snapshot};
use parking_lot::Mutex;
use protocol::{Digest, Time};
use rules::catalog::Definition;
use store::{catalog, id, ledger};

use super::{Change, Edition, Revoked, Serving};
use crate::{Error, Gateway, Purpose, Result, auth::Issuers, catalog::Views, link::Link};

/// A refused reload is tried again, because its cause may pass: operations end, and variables don't.
const RETRY: Duration = Duration::from_secs(5);
const MAX_FROZEN: usize = 16;

type Stamp = Option<(i64, i64, u64, u64)>;

#[derive(Default)]
struct Seen {
    generation: String,
    credentials: Option<String>,
    files: Vec<PathBuf>,
    loaded: Vec<Stamp>,
    /// The stamps at the last look. A file is read only once it has stopped changing, so half a policy is never served.
    previous: Vec<Stamp>,
    refused_at: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Reloader {
    seen: tokio::sync::Mutex<Seen>,
    /// Why the files on disk are not the ones being served.
    pub(crate) refusal: Mutex<Option<String>>,
    /// When the store last answered.
    pub(crate) store_seen: AtomicI64,
}

fn stamps(files: &[PathBuf]) -> Vec<Stamp> {
    files
        .iter()
        .map(|file| file.metadata().ok().map(|about| (about.mtime(), about.mtime_nsec(), about.size(), about.ino())))
        .collect()
}

fn candidate_of(config: &Config) -> Result<Option<Arc<Config>>> {
    Ok(config
        .file
        .rollout
        .as_ref()
        .map(|rollout| Config::load(&config.resolve(&rollout.config)))
        .transpose()?
        .map(Arc::new))
}

async fn compile(config: Arc<Config>, accepted: Arc<[Definition]>) -> Result<Arc<Snapshot>> {
    let compiled = tokio::task::spawn_blocking(move || config::compile(config, &accepted)).await;
    Ok(Arc::new(compiled.map_err(|error| Error::Invalid(error.to_string()))??))
}

impl Gateway {
    pub(crate) async fn load(self: &Arc<Self>, config: Arc<Config>) -> Result<()> {
        let mut seen = self.reloader.seen.lock().await;
        let candidate = candidate_of(&config)?;
        self.install(&mut seen, config, candidate, true).await
    }

    /// Looks for changes once. A command calls it after it has changed the store itself.
    pub async fn refresh(self: &Arc<Self>) {
        let mut seen = self.reloader.seen.lock().await;
        let Ok((generation, credentials)) =
            self.store.peek(|tx| Ok((tx.generation()?, tx.setting(store::vault::CHANGED)?))).await
        else {
            return;
        };
        if std::mem::replace(&mut seen.credentials, credentials) != seen.credentials {
            self.serving.load().links().for_each(|link| link.forget_credentials());
        }
        self.reloader.store_seen.store(id::now().0, Relaxed);
        let now = stamps(&seen.files);
        let is_edited = now != seen.loaded && now == std::mem::replace(&mut seen.previous, now.clone());
        let is_stale = generation != seen.generation;
        if is_edited || (now == seen.loaded && seen.refused_at.is_some_and(|at| is_stale || at.elapsed() > RETRY)) {
            seen.loaded = now;
            let refusal = self.reload(&mut seen).await.err().map(|error| error.to_string());
            seen.refused_at = refusal.is_some().then(Instant::now);
            match (&refusal, std::mem::replace(&mut *self.reloader.refusal.lock(), refusal.clone())) {
                (None, _) => tracing::info!("Reloaded the config."),
                (Some(why), before) if before.as_ref() != Some(why) => {
                    tracing::error!("The config was not reloaded, and the last good one is still served:\n{why}")
                }
                _ => {}
            }
        }
        if generation != seen.generation && is_stale {
            let serving = self.serving.load_full();
            let (live, candidate) = (
                serving.live.snapshot.config.clone(),
                serving.candidate.as_ref().map(|edition| edition.snapshot.config.clone()),
            );
            if let Err(error) = self.install(&mut seen, live, candidate, false).await {
                tracing::error!("Changes in the store were not taken up: {error}");
            }
        }
    }

    async fn reload(self: &Arc<Self>, seen: &mut Seen) -> Result<()> {
        let old = self.snapshot().config.clone();
        let path = old.path.clone();
        let read = move || {
            Ok::<_, Error>(Arc::new(Config::load(&path)?)).and_then(|config| Ok((candidate_of(&config)?, config)))
        };
        let (candidate, config) =
            tokio::task::spawn_blocking(read).await.map_err(|error| Error::Invalid(error.to_string()))??;
        if (&config.file.data_dir, &config.file.database) != (&old.file.data_dir, &old.file.database) {
            return Err(Error::Invalid("`data_dir` and `database` can change only with a restart.".to_owned()));
        }
        self.install(seen, config, candidate, true).await
    }

    async fn install(
        self: &Arc<Self>,
        seen: &mut Seen,
        live: Arc<Config>,
        candidate: Option<Arc<Config>>,
        from_files: bool,
    ) -> Result<()> {
        let (generation, revocations) = self.store.read(|tx| Ok((tx.generation()?, catalog::revocations(tx)?))).await?;
        self.reloader.store_seen.store(id::now().0, Relaxed);
        self.store.reload_keys().await?;
        // The kill switch takes effect first, and whether or not what follows succeeds.
        let old = self.serving.load_full();
        self.swap(Serving {
            live: old.live.clone(),
            candidate: old.candidate.clone(),
            revoked: Revoked::of(&revocations),
            issuers: old.issuers.clone(),
        });
        old.issuers.forget_tokens();

        let accepted: Arc<[_]> =
            self.store.read(catalog::acceptances).await?.into_iter().map(|acceptance| acceptance.definition).collect();
        seen.generation = generation;

        let snapshot = compile(live.clone(), accepted.clone()).await?;
        let next = match candidate.clone() {
            Some(config) => Some(compile(config, accepted).await?),
            None => None,
        };
        if from_files && self.purpose == Purpose::Serve {
            self.refuse_orphans(&old, &snapshot, next.as_deref()).await?;
        }
        if self.purpose == Purpose::Serve {
            self.keep(&snapshot, next.as_ref(), true).await?;
        }
        let files = [Some(&live), candidate.as_ref()]
            .into_iter()
            .flatten()
            .flat_map(|config| config.files())
            .collect::<Vec<_>>();
        let issuers = if from_files { Arc::new(Issuers::new(&live, &old.issuers)?) } else { old.issuers.clone() };
        let mut known: Vec<_> = old.links().cloned().collect();
        let mut edition = |snapshot: Arc<Snapshot>| -> Result<Arc<Edition>> {
            let links =
                snapshot.config.file.upstreams.keys().map(|name| {
                    Ok((name.clone(), Link::reuse_or_open(self, &snapshot.config, name, &files, &mut known)?))
                });
            Ok(Arc::new(Edition { links: links.collect::<Result<_>>()?, snapshot, views: Views::default() }))
        };
        self.swap(Serving {
            live: edition(snapshot)?,
            candidate: next.map(&mut edition).transpose()?,
            revoked: Revoked::of(&revocations),
            issuers,
        });
        if from_files && seen.files != files {
            (seen.loaded, seen.files) = (stamps(&files), files);
        }
        self.users.forget_loops();
        self.spans.is_on.store(live.file.telemetry.otlp.is_some(), Relaxed);
        Ok(())
    }

    fn swap(&self, serving: Serving) {
        self.serving.store(Arc::new(serving));
        self.lists_changed();
    }

    pub(crate) fn lists_changed(&self) {
        self.serving.load().editions().for_each(|edition| edition.views.clear());
        drop(self.changes.send(Change::Lists));
    }

    /// Stores snapshots by digest, so that operations and replays can be run under them later.
    pub(crate) async fn keep(
        &self,
        live: &Arc<Snapshot>,
        candidate: Option<&Arc<Snapshot>>,
        is_served: bool,
    ) -> Result<()> {
        let snapshots = [("live", Some(live.clone())), ("candidate", candidate.cloned())];
        let keep = move |tx: &mut store::Tx<'_>| {
            for (role, snapshot) in &snapshots {
                if let Some(snapshot) = snapshot
                    && !catalog::has_snapshot(tx, snapshot.digest)?
                {
                    catalog::keep_snapshot(tx, snapshot.digest, &snapshot.sources())?;
                }
                if is_served {
                    catalog::note_served(tx, role, snapshot.as_ref().map(|snapshot| snapshot.digest))?;
                }
            }
            Ok(())
        };
        Ok(self.store.write(keep).await?)
    }

    /// Makes a command ready to call tools, as a server is once it has started.
    pub async fn prepare_to_call(&self) -> Result<()> {
        let serving = self.serving.load_full();
        let candidate = serving.candidate.as_ref().map(|edition| &edition.snapshot);
        self.refuse_orphans(&serving, &serving.live.snapshot, candidate.map(|snapshot| &**snapshot)).await?;
        self.keep(&serving.live.snapshot, candidate, false).await
    }

    async fn refuse_orphans(&self, old: &Serving, live: &Snapshot, candidate: Option<&Snapshot>) -> Result<()> {
        let (open, limited) = self.store.read(|tx| Ok((ledger::open_tools(tx)?, ledger::live_limits(tx)?))).await?;
        let find = |id: &str| live.tool_by_id(id).or_else(|| candidate?.tool_by_id(id));
        let kept = open
            .iter()
            .map(|id| (id, "open operations"))
            .chain(limited.iter().map(|id| (id, "limits that are still in use")));
        for (id, what) in kept.filter(|(id, _)| !live.config.file.retired.contains(id)) {
            let before = old.editions().find_map(|edition| edition.snapshot.tool_by_id(id));
            let problem = match (find(id), before) {
                (None, _) => format!(
                    "If it was renamed, give the new tool `id: {id}`. If its upstream changed, run `vouchsafe review`. To drop it on purpose, add `retired: [{id}]`."
                ),
                (Some(new), Some(before)) if new.intent != before.intent && open.contains(id) => {
                    "Its `intent` can change once they have ended.".to_owned()
                }
                _ => continue,
            };
            return Err(Error::Conflict(format!(
                "This config would orphan the tool {id}, which has {what}. {problem}"
            )));
        }
        Ok(())
    }

    /// The snapshot with this digest, compiled again from the store if it is no longer served.
    pub(crate) async fn frozen(&self, digest: Digest) -> Result<Arc<Snapshot>> {
        let served = self
            .serving
            .load()
            .editions()
            .find(|edition| edition.snapshot.digest == digest)
            .map(|edition| edition.snapshot.clone());
        if let Some(snapshot) = served.or_else(|| self.frozen.lock().get(&digest).cloned()) {
            return Ok(snapshot);
        }
        let sources = self.sources(digest).await?;
        let snapshot = compile(
            Arc::new(Config::from_sources(&self.snapshot().config.path, &sources)?),
            sources.definitions.into(),
        )
        .await?;
        let mut frozen = self.frozen.lock();
        if frozen.len() >= MAX_FROZEN {
            frozen.clear();
        }
        Ok(frozen.entry(digest).or_insert(snapshot).clone())
    }

    pub(crate) async fn sources(&self, digest: Digest) -> Result<config::Sources> {
        let sources = self.store.read(move |tx| catalog::snapshot(tx, digest)).await?;
        sources.ok_or_else(|| Error::NotFound(format!("The store has no snapshot {}.", digest.short())))
    }

    /// How long ago the store last answered.
    pub(crate) fn store_silence(&self, now: Time) -> Duration {
        now.since(Time(self.reloader.store_seen.load(Relaxed)))
    }

    /// Why the files on disk are not the ones being served, if they aren't.
    pub fn reload_refusal(&self) -> Option<String> {
        self.reloader.refusal.lock().clone()
    }
}
