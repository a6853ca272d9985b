//! Opens and closes a gateway.

use std::{
    collections::HashMap,
    fs::{self, File},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use arc_swap::ArcSwap;
use config::{Config, Snapshot};
use parking_lot::Mutex;
use protocol::Digest;
use store::{Location, Store, audit::Journal, keys::Masters};
use tokio::sync::broadcast;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Error, Result,
    call::Users,
    serving::{Change, Reloader, Serving},
    telemetry::{Metrics, Spans},
};

/// How long a stop waits for running operations. What is left is taken over when its lease lapses.
const FINISH_WITHIN: Duration = Duration::from_secs(25);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Serves calls for a long time, with every worker running.
    Serve,
    /// Does one thing and exits. It contacts an upstream only when that needs it.
    Command,
    /// Reads or changes the store's records and exits. Its snapshot is empty, since many tools take a while to compile.
    Records,
}

pub struct Gateway {
    pub store: Arc<Store>,
    pub metrics: Metrics,
    /// Cancelled when the gateway begins to stop.
    pub stopping: CancellationToken,
    pub(crate) purpose: Purpose,
    pub(crate) data_dir: PathBuf,
    pub(crate) journal: Journal,
    pub(crate) serving: ArcSwap<Serving>,
    pub(crate) reloader: Reloader,
    /// Past snapshots that open operations still run under.
    pub(crate) frozen: Mutex<HashMap<Digest, Arc<Snapshot>>>,
    pub(crate) users: Users,
    pub(crate) spans: Spans,
    pub(crate) changes: broadcast::Sender<Change>,
    /// Work that a stop waits for.
    pub(crate) tasks: TaskTracker,
    /// The last try to record an event failed.
    pub(crate) unrecordable: AtomicBool,
    pub(crate) drill: std::sync::OnceLock<Arc<crate::call::Drill>>,
    /// Where this process listens, when that is not where the config says.
    bound: ArcSwap<Option<String>>,
    /// Held shared by every process that serves from this data folder.
    presence: File,
}

fn io_error(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| {
        Error::Invalid(format!(
            "The data folder {} can't be used: {error}. Set `data_dir` to one that this user owns.",
            path.display()
        ))
    }
}

/// Opens the store that a config names, making its data folder if need be.
pub async fn open_store(config: &Config) -> Result<Store> {
    let folder = config.resolve(&config.file.data_dir);
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(io_error(&folder))?;
    let folder = folder.canonicalize().map_err(io_error(&folder))?;
    if config.folder.canonicalize().is_ok_and(|own| own.starts_with(&folder)) {
        return Err(Error::Invalid(
            "`data_dir` must be a folder of its own, not one that holds the config.".to_owned(),
        ));
    }
    if !folder.join(".gitignore").exists() {
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))
            .and_then(|()| fs::write(folder.join(".gitignore"), "*\n"))
            .map_err(io_error(&folder))?;
    }
    let masters =
        match (std::env::var("VOUCHSAFE_KEY").ok().filter(|key| !key.is_empty()), &config.file.database) {
            (Some(key), _) => Masters::Given(key),
            (None, None) => Masters::File(folder.join("key")),
            (None, Some(_)) => return Err(Error::Invalid(
                "With `database`, every node needs the same key in VOUCHSAFE_KEY. `openssl rand -base64 32` makes one."
                    .to_owned(),
            )),
        };
    let location = match &config.file.database {
        Some(url) => Location::Postgres { url: url.clone(), trust: upstream::tls::trust },
        None => Location::Sqlite(folder.join("vouchsafe.db")),
    };
    Ok(Store::open(location, masters).await?)
}

impl Gateway {
    pub async fn open(config: Config, purpose: Purpose) -> Result<Arc<Self>> {
        // A config that can't be compiled is refused before a data folder is made for it.
        let config = Arc::new(config);
        let data_dir = config.resolve(&config.file.data_dir);
        if !data_dir.exists() {
            config::compile(config.clone(), &[])?;
        }
        let store = Arc::new(open_store(&config).await?);
        let presence = File::create(data_dir.join("serving.lock")).map_err(io_error(&data_dir))?;
        if purpose == Purpose::Serve {
            presence.lock_shared().map_err(io_error(&data_dir))?;
        }
        let gateway = Arc::new(Self {
            journal: Journal::new(data_dir.join("journal"))?,
            serving: ArcSwap::from_pointee(Serving::empty(&config)?),
            changes: broadcast::channel(256).0,
            store,
            purpose,
            data_dir,
            presence,
            metrics: Metrics::default(),
            stopping: CancellationToken::new(),
            reloader: Reloader::default(),
            frozen: Mutex::default(),
            users: Users::default(),
            spans: Spans::default(),
            tasks: TaskTracker::new(),
            unrecordable: AtomicBool::new(false),
            drill: Default::default(),
            bound: ArcSwap::default(),
        });
        if purpose != Purpose::Records {
            gateway.load(config).await?;
        }
        if purpose == Purpose::Serve {
            gateway.start_workers();
        }
        Ok(gateway)
    }

    /// Lets running operations finish, ends local servers, and moves the last events into the store.
    pub async fn close(&self) {
        self.stopping.cancel();
        self.tasks.close();
        if tokio::time::timeout(FINISH_WITHIN, self.tasks.wait()).await.is_err() {
            tracing::warn!("Stopping with operations still running; they are recovered once their deadlines pass.");
        }
        let serving = self.serving.load_full();
        futures_util::future::join_all(serving.links().map(|link| link.close(self))).await;
        self.flush_telemetry().await;
        if let Err(error) = self.journal.drain(&self.store, true).await {
            tracing::warn!("Some audit events stay in the journal until the next start: {error}");
        } else if self.purpose == Purpose::Serve {
            drop(self.store.write(store::audit::checkpoint).await);
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.serving.load().live.snapshot.clone()
    }

    /// Where people and clients reach this gateway, with no slash at the end.
    pub fn public_url(&self) -> String {
        let serving = self.serving.load();
        let file = &serving.live.snapshot.config.file;
        let address = || {
            (**self.bound.load())
                .clone()
                .unwrap_or_else(|| file.listen.clone())
                .replace("0.0.0.0", "127.0.0.1")
                .replace("[::]", "[::1]")
        };
        let scheme = if file.tls.is_some() { "https" } else { "http" };
        file.public_url
            .as_ref()
            .map_or_else(|| format!("{scheme}://{}", address()), |url| url.trim_end_matches('/').to_owned())
    }

    pub fn set_bound_address(&self, address: String) {
        self.bound.store(Arc::new(Some(address)));
    }

    pub fn is_serving(&self) -> bool {
        self.purpose == Purpose::Serve
    }

    /// Whether another process is serving from this data folder.
    pub fn has_server(&self) -> bool {
        !self.is_serving() && self.presence.try_lock().map(|()| self.presence.unlock()).is_err()
    }

    /// Tells of changes to lists and to resources, for as long as the receiver is kept.
    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }
}
