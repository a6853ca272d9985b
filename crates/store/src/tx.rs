//! One transaction, as store logic sees it.

use std::{collections::BTreeSet, sync::Arc};

use protocol::{Digest, Time};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Result,
    audit::Event,
    driver::{Cell, Driver, Row, Wait, cells},
    keys::Keys,
};

pub struct Tx<'a> {
    pub(crate) driver: &'a mut dyn Driver,
    pub(crate) keys: Arc<Keys>,
    /// A simulator's clock, in place of the database's.
    pub(crate) fixed_time: Option<Time>,
    /// Chained and written last, so the chain's lock is held briefly and after all others.
    pub(crate) events: Vec<Event>,
    /// Counts what can't be taken back alone. On PostgreSQL that includes any statement that failed.
    pub(crate) changes: u64,
    /// The locks that a group of jobs took before any of them ran, and the time after that.
    pub(crate) held: Option<(Locks, Time)>,
}

/// Locks by number, in the one order in which they are taken. Only PostgreSQL has any.
#[derive(Debug, Default)]
pub(crate) struct Locks(BTreeSet<i64>);

impl Locks {
    pub(crate) fn of(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let number = |name: &str| {
            Digest::of_bytes(name.as_bytes()).bytes().first_chunk().map_or(0, |bytes| i64::from_le_bytes(*bytes))
        };
        Self(names.into_iter().map(|name| number(name.as_ref())).collect())
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn add(&mut self, others: &Self) {
        self.0.extend(&others.0);
    }
}

impl Tx<'_> {
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// The database's clock.
    pub fn now(&mut self) -> Result<Time> {
        self.lock(std::iter::empty::<&str>())
    }

    /// Waits until no other transaction holds any of these names, and returns the time after that. Call it once.
    pub(crate) fn lock(&mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Time> {
        self.lock_afresh(names).map(|(now, _)| now)
    }

    /// The same, and whether others could have changed what these names guard since this transaction began.
    pub(crate) fn lock_afresh(&mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<(Time, bool)> {
        let is_shared = self.driver.chains() > 1;
        let locks = if is_shared { Locks::of(names) } else { Locks::default() };
        match &self.held {
            Some((held, since)) if locks.0.is_subset(&held.0) => Ok((*since, false)),
            _ => Ok((self.take(&locks, Wait::Fully)?, is_shared)),
        }
    }

    pub(crate) fn take(&mut self, locks: &Locks, wait: Wait) -> Result<Time> {
        let now =
            self.driver.lock(&Vec::from_iter(locks.0.iter().copied()), wait).inspect_err(|_| self.changes += 1)?;
        Ok(self.fixed_time.unwrap_or(now))
    }

    /// Adds an event that commits with this transaction or not at all.
    pub fn record(&mut self, event: Event) {
        self.changes += 1;
        self.events.push(event);
    }

    pub(crate) fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<u64> {
        self.changes += 1;
        self.driver.execute(sql, parameters)
    }

    pub(crate) fn all<T>(
        &mut self,
        sql: &str,
        parameters: &[Cell<'_>],
        mut read: impl FnMut(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.driver
            .each(sql, parameters, &mut |row| read(row).map(|value| found.push(value)))
            .inspect_err(|_| self.changes += 1)?;
        Ok(found)
    }

    pub(crate) fn first<T>(
        &mut self,
        sql: &str,
        parameters: &[Cell<'_>],
        read: impl FnMut(Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, parameters, read)?.into_iter().next())
    }

    /// The first column of each row.
    pub(crate) fn texts(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<Vec<String>> {
        self.all(sql, parameters, |row| Ok(row.string(0)))
    }

    /// Rows of (the name that a record was sealed under, the sealed record).
    pub(crate) fn unseal_all<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<Vec<T>> {
        self.open_all(sql, parameters)?.iter().map(|plain| Ok(serde_json::from_slice(plain)?)).collect()
    }

    /// The same, as bytes.
    pub(crate) fn open_all(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<Vec<Vec<u8>>> {
        let rows = self.all(sql, parameters, |row| Ok((row.string(0), row.bytes(1).to_vec())))?;
        rows.iter().map(|(name, sealed)| self.open(name, sealed)).collect()
    }

    /// Another node may have sealed it with a key that was added a moment ago.
    pub(crate) fn open(&mut self, name: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        self.keys.open(name, sealed).or_else(|_| {
            self.keys = Arc::new(self.keys.clone().reload(self)?);
            self.keys.open(name, sealed)
        })
    }

    pub(crate) fn seal(&self, name: &str, record: &impl Serialize) -> Result<Vec<u8>> {
        self.keys.seal(name, &serde_json::to_vec(record)?)
    }

    pub fn setting(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.texts("SELECT value FROM settings WHERE name = ?1", cells![name])?.pop())
    }

    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        match value {
            Some(value) => self.execute(
                "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2",
                cells![name, value],
            ),
            None => self.execute("DELETE FROM settings WHERE name = ?1", cells![name]),
        }
        .map(drop)
    }

    /// Changes whenever something that nodes keep in memory does: acceptances, revocations and keys.
    pub fn generation(&mut self) -> Result<String> {
        Ok(self.setting("generation")?.unwrap_or_default())
    }

    pub fn next_generation(&mut self) -> Result<()> {
        self.set("generation", Some(&crate::id::new("", crate::id::now())))
    }
}
