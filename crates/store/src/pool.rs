//! Runs transactions off the async threads. On SQLite one writer commits all that is waiting in one transaction; on
//! PostgreSQL several connections work side by side, and jobs that name their locks beforehand share a transaction.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use protocol::Time;
use rules::operation::{Event, Operation};
use tokio::sync::oneshot;

use crate::{
    Error, Location, Result, Tx, audit,
    driver::{Driver, Mode},
    keys::{Keys, Masters},
    ledger::{self, Admission, Admitted, Applied},
    migrations,
    tx::Locks,
};

const QUEUE: usize = 4096;
const BATCH: usize = 256;
/// Each statement there is a round trip, during which the whole group's locks are held.
const POSTGRES_BATCH: usize = 32;
/// For each of reads, lone writes and grouped writes.
const POSTGRES_CONNECTIONS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(12);

/// One connection, for code that may block.
pub struct Session {
    location: Location,
    keys: Arc<ArcSwap<Keys>>,
    driver: Option<Box<dyn Driver>>,
    /// A simulator's clock, in place of the database's.
    pub fixed_time: Option<Time>,
}

impl Session {
    /// Connects, migrates, and unlocks the store's keys.
    pub fn open(location: Location, masters: Masters) -> Result<Self> {
        let mut session = Self {
            location,
            keys: Arc::new(ArcSwap::from_pointee(Keys::locked(masters))),
            driver: None,
            fixed_time: None,
        };
        let keys = session.write(|tx| {
            migrations::run(tx)?;
            tx.keys.clone().unlock(tx)
        })?;
        session.keys.store(Arc::new(keys));
        Ok(session)
    }

    fn another(&self) -> Self {
        Self { location: self.location.clone(), keys: self.keys.clone(), driver: None, fixed_time: None }
    }

    pub fn write<T>(&mut self, work: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        self.run(Mode::Write, work)
    }

    /// Reads from one consistent view, for as long as it takes.
    pub fn snapshot<T>(&mut self, work: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        self.run(Mode::Snapshot, work)
    }

    fn run<T>(&mut self, mode: Mode, work: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        // A kept connection may have died while idle. Nothing has been done on it yet, so a new one is safe.
        let kept = self.driver.take().and_then(|mut driver| driver.begin(mode).is_ok().then_some(driver));
        let mut driver = match kept {
            Some(driver) => driver,
            None => self.location.connect().and_then(|mut driver| driver.begin(mode).map(|()| driver))?,
        };
        let mut tx = Tx {
            driver: &mut *driver,
            keys: self.keys.load_full(),
            fixed_time: self.fixed_time,
            events: Vec::new(),
            changes: 0,
            held: None,
        };
        let done = work(&mut tx).and_then(|value| audit::append(&mut tx).map(|()| value));
        match (mode, &done) {
            (Mode::Read, Ok(_)) => {}
            (Mode::Read, Err(_)) => return done,
            (_, Ok(_)) => {
                driver.execute("COMMIT", &[]).map(drop).map_err(|error| Error::Uncertain(error.to_string()))?
            }
            (_, Err(_)) if driver.script("ROLLBACK").is_err() => return done,
            (_, Err(_)) => {}
        }
        self.driver = Some(driver);
        done
    }
}

trait Job: Send {
    fn locks(&self) -> Option<&Locks>;
    fn run(&mut self, tx: &mut Tx<'_>) -> Result<()>;
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Task<F, T> {
    locks: Option<Locks>,
    work: Option<F>,
    done: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: FnOnce(&mut Tx<'_>) -> Result<T> + Send> Job for Task<F, T> {
    fn locks(&self) -> Option<&Locks> {
        self.locks.as_ref()
    }

    fn run(&mut self, tx: &mut Tx<'_>) -> Result<()> {
        let changes = tx.changes;
        self.done = self.work.take().filter(|_| !self.reply.is_closed()).map(|work| work(tx));
        match &self.done {
            // One that failed before it changed anything need not fail the others in its transaction.
            Some(Err(error)) if tx.changes != changes => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { done, reply, .. } = *self;
        let outcome = committed.and_then(|()| done.unwrap_or_else(|| Err(Error::Failed("it was given up".to_owned()))));
        drop(reply.send(outcome));
    }
}

type Queue = mpsc::SyncSender<Box<dyn Job>>;

/// Taking all of a group's locks at once keeps their order, so groups can't deadlock.
fn run_group(tx: &mut Tx<'_>, group: &mut [Box<dyn Job>]) -> Result<()> {
    let mut all = None::<Locks>;
    group.iter().filter_map(|job| job.locks()).for_each(|locks| all.get_or_insert_default().add(locks));
    if let Some(locks) = all {
        let since = tx.take(&locks)?;
        tx.held = Some((locks, since));
    }
    group.iter_mut().try_for_each(|job| job.run(tx))
}

fn start(template: &Session, mode: Mode, threads: usize, batch: usize) -> Result<Queue> {
    let (queue, jobs) = mpsc::sync_channel::<Box<dyn Job>>(QUEUE);
    let jobs = Arc::new(Mutex::new(jobs));
    for _ in 0..threads {
        let (jobs, mut session) = (jobs.clone(), template.another());
        std::thread::Builder::new().name("store".to_owned()).spawn(move || {
            loop {
                let waiting = jobs.lock();
                let Ok(first) = waiting.recv() else { return };
                let mut group: Vec<_> = std::iter::once(first).chain(waiting.try_iter()).take(batch).collect();
                drop(waiting);
                let committed = session.run(mode, |tx| run_group(tx, &mut group));
                group.into_iter().for_each(|job| job.finish(committed.clone()));
            }
        })?;
    }
    Ok(queue)
}

pub struct Store {
    template: Mutex<Session>,
    keys: Arc<ArcSwap<Keys>>,
    writes: Queue,
    /// `None` where all writes are grouped anyway.
    grouped: Option<Queue>,
    reads: Queue,
    /// Connections for [`Store::peek`]; `None` where a read has to wait for a network.
    local: Option<Mutex<Vec<Session>>>,
}

impl Store {
    pub async fn open(location: Location, masters: Masters) -> Result<Self> {
        let is_local = matches!(location, Location::Sqlite(_));
        let template = blocking(move || Ok(Session::open(location, masters)?.another())).await?;
        let (writers, batch, readers) =
            if is_local { (1, BATCH, 2) } else { (POSTGRES_CONNECTIONS, 1, POSTGRES_CONNECTIONS) };
        let grouped = (!is_local).then(|| start(&template, Mode::Write, writers, POSTGRES_BATCH)).transpose()?;
        Ok(Self {
            keys: template.keys.clone(),
            writes: start(&template, Mode::Write, writers, batch)?,
            grouped,
            reads: start(&template, Mode::Read, readers, 1)?,
            template: Mutex::new(template),
            local: is_local.then(Mutex::default),
        })
    }

    pub fn keys(&self) -> arc_swap::Guard<Arc<Keys>> {
        self.keys.load()
    }

    /// Takes up keys that another process has added.
    pub async fn reload_keys(&self) -> Result<()> {
        let keys = self.read(|tx| tx.keys.clone().reload(tx)).await?;
        self.keys.store(Arc::new(keys));
        Ok(())
    }

    /// Returns once the transaction is on disk.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        submit(&self.writes, None, work, Error::Uncertain).await
    }

    /// [`ledger::admit`], in a transaction that it may share with others.
    pub async fn admit(&self, admission: Admission) -> Result<Admitted> {
        let (queue, locks) = self.queue_for(&admission.operation);
        submit(queue, locks, move |tx| ledger::admit(tx, admission), Error::Uncertain).await
    }

    /// [`ledger::apply`], likewise. `known` is the operation as it was last seen, and only tells which locks to take.
    pub async fn apply(&self, known: &Operation, event: Event, delivered: bool) -> Result<Applied> {
        let ((queue, locks), id) = (self.queue_for(known), known.id.clone());
        submit(queue, locks, move |tx| ledger::apply(tx, &id, event, delivered), Error::Uncertain).await
    }

    fn queue_for(&self, operation: &Operation) -> (&Queue, Option<Locks>) {
        self.grouped.as_ref().map_or((&self.writes, None), |queue| (queue, Some(Locks::of(ledger::locks(operation)))))
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        submit(&self.reads, None, work, Error::Failed).await
    }

    /// A read of a few rows by key. SQLite's readers never wait, so there it runs on the spot.
    pub async fn peek<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Some(local) = &self.local else { return self.read(work).await };
        let kept = local.lock().pop();
        let mut session = kept.unwrap_or_else(|| self.template.lock().another());
        let done = session.run(Mode::Read, work);
        local.lock().push(session);
        done
    }

    /// Long work, such as a backup, on a connection of its own.
    pub async fn session<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut session = self.template.lock().another();
        blocking(move || work(&mut session)).await
    }
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Failed(error.to_string()))?
}

async fn submit<T: Send + 'static>(
    queue: &Queue,
    locks: Option<Locks>,
    work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    late: fn(String) -> Error,
) -> Result<T> {
    let (reply, done) = oneshot::channel();
    let task = Box::new(Task { locks, work: Some(work), done: None, reply });
    queue.try_send(task).map_err(|_| Error::Failed("too much is waiting for it".to_owned()))?;
    match tokio::time::timeout(PATIENCE, done).await {
        Ok(Ok(outcome)) => outcome,
        _ => Err(late("it did not answer in time".to_owned())),
    }
}
