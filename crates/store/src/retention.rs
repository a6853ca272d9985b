//! Forgets what is older than the config keeps, a bounded batch at a time.

use std::time::Duration;

use rules::operation::Operation;

use crate::{Result, Tx, audit, counters, driver::cells, id};

const BATCH: i64 = 1000;
const MONTH: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// `None` keeps them for ever.
    pub events: Option<Duration>,
    /// Arguments, results, the user's words, and ended operations.
    pub payloads: Option<Duration>,
}

/// Returns whether more is left to do.
pub fn prune(tx: &mut Tx<'_>, retention: Retention) -> Result<bool> {
    let now = tx.lock(["retention"])?;
    tx.execute("DELETE FROM marks WHERE expires < ?1", cells![now])?;
    tx.execute("DELETE FROM spent WHERE expires < ?1", cells![now - Duration::from_secs(3600)])?;
    tx.execute("DELETE FROM alerts WHERE at < ?1 AND due IS NULL", cells![now - MONTH])?;
    tx.execute("DELETE FROM counters WHERE minute < ?1", cells![counters::minute(now - MONTH)])?;
    let mut more = false;
    if let Some(kept) = retention.payloads {
        more |= audit::forget_payloads(tx, now - kept, BATCH)?;
        let from = tx.setting("pruned.operations")?.unwrap_or_default();
        let sql = "SELECT id, sealed FROM operations WHERE id > ?1 AND id < ?2 ORDER BY id LIMIT ?3";
        let old = crate::ledger::sealed::read(tx, sql, cells![&from, &format!("op_{}", id::floor(now - kept)), BATCH])?;
        for operation in &old {
            // One that can still answer for a repeat stays, or the repeat would run.
            let needed = kept.max(operation.proposed.repeat.unwrap_or_default());
            if operation.ended.is_some_and(|ended| ended + needed < now) {
                forget(tx, operation)?;
            }
        }
        let next = old.last().filter(|_| old.len() as i64 == BATCH);
        more |= next.is_some();
        tx.set("pruned.operations", next.map(|operation| operation.id.as_str()))?;
    }
    if let Some(kept) = retention.events {
        more |= audit::forget_events(tx, now - kept, BATCH)?;
    }
    Ok(more)
}

/// Its charges to limits stay: they hold nothing but amounts.
fn forget(tx: &mut Tx<'_>, operation: &Operation) -> Result<()> {
    let proposed = &operation.proposed;
    for subject in &proposed.subjects {
        tx.execute("DELETE FROM holds WHERE subject = ?1 AND operation = ?2", cells![subject, &operation.id])?;
    }
    for bucket in proposed.touches.iter().chain([&proposed.actor]) {
        tx.execute(
            "DELETE FROM charges WHERE bucket = ?1 AND at = ?2 AND operation = ?3",
            cells![bucket, operation.started, &operation.id],
        )?;
    }
    tx.execute("DELETE FROM operations WHERE id = ?1", cells![&operation.id]).map(drop)
}
