//! Runs transactions off the async threads. On SQLite one writer commits all that is waiting in one transaction; on
//! PostgreSQL several connections work side by side, and jobs that name their locks beforehand share a transaction.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use rules::operation::{Event, Operation};

use crate::{
    Error, Location, Result, Session, Tx,
    driver::Mode,
    keys::{Keys, Masters},
    ledger::{self, Admission, Admitted, Applied},
    queue::Queue,
    tx::Locks,
};

const BATCH: usize = 256;
/// Each statement there is a round trip, during which the whole group's locks are held.
const POSTGRES_BATCH: usize = 32;
/// For each of reads, lone writes and grouped writes.
const POSTGRES_CONNECTIONS: usize = 4;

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
        let writes = Queue::start(&template, Mode::Write, writers, batch, None)?;
        let grouped = (!is_local)
            .then(|| Queue::start(&template, Mode::Write, writers, POSTGRES_BATCH, Some(&writes)))
            .transpose()?;
        Ok(Self {
            keys: template.keys.clone(),
            writes,
            grouped,
            reads: Queue::start(&template, Mode::Read, readers, 1, None)?,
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
        self.writes.run(None, work).await
    }

    /// [`ledger::admit`], in a transaction that it may share with others.
    pub async fn admit(&self, admission: Admission) -> Result<Admitted> {
        let (queue, locks) = self.queue_for(&admission.operation);
        queue.run(locks, move |tx| ledger::admit(tx, admission)).await
    }

    /// [`ledger::apply`], likewise. `known` is the operation as it was last seen, and only tells which locks to take.
    pub async fn apply(&self, known: &Operation, event: Event, delivered: bool) -> Result<Applied> {
        let ((queue, locks), id) = (self.queue_for(known), known.id.clone());
        queue.run(locks, move |tx| ledger::apply(tx, &id, event, delivered)).await
    }

    fn queue_for(&self, operation: &Operation) -> (&Queue, Option<Locks>) {
        self.grouped.as_ref().map_or((&self.writes, None), |queue| (queue, Some(Locks::of(ledger::locks(operation)))))
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.reads.run(None, work).await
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
