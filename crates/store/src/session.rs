//! One connection, and the transactions that run on it.

use std::sync::Arc;

use arc_swap::ArcSwap;
use protocol::Time;

use crate::{
    Error, Location, Result, Tx, audit,
    driver::{Driver, Mode},
    keys::{Keys, Masters},
    migrations,
};

/// One connection, for code that may block.
pub struct Session {
    location: Location,
    pub(crate) keys: Arc<ArcSwap<Keys>>,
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

    pub(crate) fn another(&self) -> Self {
        Self { location: self.location.clone(), keys: self.keys.clone(), driver: None, fixed_time: None }
    }

    pub fn write<T>(&mut self, work: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        self.run(Mode::Write, work)
    }

    /// Reads from one consistent view, for as long as it takes.
    pub fn snapshot<T>(&mut self, work: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
        self.run(Mode::Snapshot, work)
    }

    pub(crate) fn run<T>(&mut self, mode: Mode, work: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Result<T> {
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
