//! The store's format. A released migration never changes: add another.

use crate::{Error, Result, Tx};

const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];

pub(crate) const FORMAT: usize = MIGRATIONS.len();

pub(crate) fn too_new(what: &str, format: usize) -> Error {
    Error::Refused(format!(
        "{what} has format {format}, from a newer Vouchsafe; this one reads up to {FORMAT}. Upgrade Vouchsafe."
    ))
}

/// Safe when several nodes start at once: each waits for the lock, then sees what the others did.
pub(crate) fn run(tx: &mut Tx<'_>) -> Result<()> {
    tx.lock(["migrations"])?;
    tx.driver.script("CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)")?;
    let format = tx
        .setting("format")?
        .map_or(Ok(0), |format| format.parse())
        .map_err(|_| Error::Failed("its format is unreadable".to_owned()))?;
    let missing = MIGRATIONS.get(format..).ok_or_else(|| too_new("The store", format))?;
    for migration in missing {
        tx.driver.script(migration)?;
    }
    if missing.is_empty() { Ok(()) } else { tx.set("format", Some(&FORMAT.to_string())) }
}
