//! Credentials, encrypted, and nonces that may be used once.

use std::time::Duration;

use protocol::Time;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Result, Tx, driver::cells};

/// The setting that changes when a user connects or disconnects an account.
pub const CHANGED: &str = "vault.changed";
/// Longer than a token endpoint may take to answer.
const LEASE: Duration = Duration::from_secs(20);

pub fn get<T: DeserializeOwned>(tx: &mut Tx<'_>, name: &str) -> Result<Option<T>> {
    Ok(tx.unseal_all("SELECT name, sealed FROM vault WHERE name = ?1", cells![name])?.pop())
}

/// Also ends a lease.
pub fn put(tx: &mut Tx<'_>, name: &str, secret: &impl Serialize) -> Result<()> {
    let sealed = tx.seal(name, secret)?;
    tx.execute(
        "INSERT INTO vault VALUES (?1, ?2, 0) ON CONFLICT (name) DO UPDATE SET sealed = ?2, leased_until = 0",
        cells![name, &sealed],
    )
    .map(drop)
}

/// Ends a lease. If the entry was removed meanwhile, it stays removed.
pub fn replace(tx: &mut Tx<'_>, name: &str, secret: &impl Serialize) -> Result<()> {
    let sealed = tx.seal(name, secret)?;
    tx.execute("UPDATE vault SET sealed = ?2, leased_until = 0 WHERE name = ?1", cells![name, &sealed]).map(drop)
}

pub fn remove(tx: &mut Tx<'_>, name: &str) -> Result<bool> {
    Ok(tx.execute("DELETE FROM vault WHERE name = ?1", cells![name])? > 0)
}

/// Takes the right to refresh a credential, which one node has at a time. `None` if another has it.
pub fn lease<T: DeserializeOwned>(tx: &mut Tx<'_>, name: &str) -> Result<Option<T>> {
    let now = tx.now()?;
    let taken = tx.execute(
        "UPDATE vault SET leased_until = ?2 WHERE name = ?1 AND leased_until < ?3",
        cells![name, now + LEASE, now],
    )?;
    if taken > 0 { get(tx, name) } else { Ok(None) }
}

/// Returns whether this is the nonce's first use.
pub fn spend(tx: &mut Tx<'_>, nonce: &str, expires: Time) -> Result<bool> {
    Ok(tx.execute("INSERT INTO spent VALUES (?1, ?2) ON CONFLICT DO NOTHING", cells![nonce, expires])? > 0)
}

pub fn is_spent(tx: &mut Tx<'_>, nonce: &str) -> Result<bool> {
    Ok(tx.first("SELECT expires FROM spent WHERE nonce = ?1", cells![nonce], |_| Ok(()))?.is_some())
}
