//! Jobs that wait for a thread with a connection, which runs as many as it may in one transaction.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{
    Error, Result, Session, Tx,
    driver::{Mode, Wait},
    tx::Locks,
};

const QUEUE: usize = 4096;
/// A group takes no further job once it has this many locks. By default, all of PostgreSQL has room for 6,400.
const GROUP_LOCKS: usize = 128;
const PATIENCE: Duration = Duration::from_secs(12);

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

#[derive(Clone)]
pub(crate) struct Queue {
    jobs: mpsc::SyncSender<Box<dyn Job>>,
    mode: Mode,
}

/// What is waiting, up to `most` jobs, and all of their locks. `None` once the store has gone.
fn next_group(waiting: &mpsc::Receiver<Box<dyn Job>>, most: usize) -> Option<(Vec<Box<dyn Job>>, Locks)> {
    let (mut group, mut locks) = (Vec::new(), Locks::default());
    for job in std::iter::once(waiting.recv().ok()?).chain(waiting.try_iter()).take(most) {
        job.locks().into_iter().for_each(|own| locks.add(own));
        group.push(job);
        if locks.count() >= GROUP_LOCKS {
            break;
        }
    }
    Some((group, locks))
}

/// All of a group's locks are taken at once and in order, so groups can't deadlock. One that a paused node holds must
/// not fail the jobs that don't need it, so a group that would wait long breaks up, and its jobs go to `alone`.
fn run_group(session: &mut Session, mode: Mode, (mut group, locks): (Vec<Box<dyn Job>>, Locks), alone: Option<&Queue>) {
    let mut is_blocked = false;
    let committed = session.run(mode, |tx| {
        if locks.count() > 0 {
            let wait = if alone.is_some() { Wait::Briefly } else { Wait::Fully };
            let since = tx.take(&locks, wait).inspect_err(|_| is_blocked = true)?;
            tx.held = Some((locks, since));
        }
        group.iter_mut().try_for_each(|job| job.run(tx))
    });
    for job in group {
        match alone.filter(|_| is_blocked) {
            Some(alone) => alone.add(job),
            None => job.finish(committed.clone()),
        }
    }
}

impl Queue {
    pub(crate) fn start(
        template: &Session,
        mode: Mode,
        threads: usize,
        most: usize,
        alone: Option<&Self>,
    ) -> Result<Self> {
        let (jobs, waiting) = mpsc::sync_channel(QUEUE);
        let waiting = Arc::new(Mutex::new(waiting));
        for _ in 0..threads {
            let (waiting, mut session, alone) = (waiting.clone(), template.another(), alone.cloned());
            std::thread::Builder::new().name("store".to_owned()).spawn(move || {
                std::iter::from_fn(|| next_group(&waiting.lock(), most))
                    .for_each(|group| run_group(&mut session, mode, group, alone.as_ref()))
            })?;
        }
        Ok(Self { jobs, mode })
    }

    fn add(&self, job: Box<dyn Job>) {
        if let Err(mpsc::TrySendError::Full(job) | mpsc::TrySendError::Disconnected(job)) = self.jobs.try_send(job) {
            job.finish(Err(Error::Failed("too much is waiting for it".to_owned())));
        }
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        locks: Option<Locks>,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, done) = oneshot::channel();
        self.add(Box::new(Task { locks, work: Some(work), done: None, reply }));
        let late = if self.mode == Mode::Write { Error::Uncertain } else { Error::Failed };
        match tokio::time::timeout(PATIENCE, done).await {
            Ok(Ok(outcome)) => outcome,
            _ => Err(late("it did not answer in time".to_owned())),
        }
    }
}
