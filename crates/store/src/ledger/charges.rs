//! Limits' counts and sums. A running total for each window keeps a check quick however many charges there are.

use std::time::Duration;

use protocol::Time;
use rules::{Refusal, amount::Amount, gates::Gate, limits::Demand, operation::Operation};

use crate::{Result, Tx, driver::cells};

fn sum(tx: &mut Tx<'_>, bucket: &str, after: Time, until: Time) -> Result<Amount> {
    let mut total = Amount::default();
    let sql = "SELECT amount FROM charges WHERE bucket = ?1 AND at > ?2 AND at <= ?3";
    tx.all(sql, cells![bucket, after, until], |row| row.parse(0).map(|amount| total = total + amount))?;
    Ok(total)
}

fn span(window: Option<Duration>) -> i64 {
    window.map_or(0, |window| (Time(0) + window).0)
}

/// What the bucket holds within the window, with its running total brought up to date.
fn spent(tx: &mut Tx<'_>, tool: &str, demand: &Demand, now: Time) -> Result<Amount> {
    let (bucket, span) = (&demand.bucket, span(demand.window));
    let since = demand.window.map_or(Time(-1), |window| now - window);
    let known =
        tx.first("SELECT since, total FROM totals WHERE bucket = ?1 AND span = ?2", cells![bucket, span], |row| {
            Ok((row.time(0), row.parse::<Amount>(1)?))
        })?;
    let total = match known {
        Some((from, total)) if from >= since => return Ok(total),
        Some((from, total)) => total - sum(tx, bucket, from, since)?,
        None => sum(tx, bucket, since, Time::NEVER)?,
    };
    let sql = "INSERT INTO totals VALUES (?1, ?2, ?3, ?4, ?5, 0) ON CONFLICT (bucket, span) DO UPDATE SET since = ?3, total = ?4";
    tx.execute(sql, cells![bucket, span, since, &total.to_string(), tool])?;
    Ok(total)
}

/// The gates of the limits that these demands would pass, or the refusal of one that may not be passed.
pub(super) fn weigh(
    tx: &mut Tx<'_>,
    tool: &str,
    demands: &[Demand],
    now: Time,
) -> Result<std::result::Result<Vec<Gate>, Refusal>> {
    let mut gates = Vec::new();
    for demand in demands {
        match demand.weigh(spent(tx, tool, demand, now)?) {
            Ok(gate) => gates.extend(gate),
            Err(refusal) => return Ok(Err(refusal)),
        }
    }
    Ok(Ok(gates))
}

/// Each bucket once: limits that differ only in their window share one. The buckets that only record that a write
/// happened have no amount. An undo leaves no trace in those, so earlier writes can be undone in turn.
fn entries(operation: &Operation) -> Vec<(&String, Option<Amount>)> {
    let proposed = &operation.proposed;
    let trail = [&proposed.actor]
        .into_iter()
        .chain(&proposed.touches)
        .filter(|_| proposed.undoes.is_none() && !proposed.subjects.is_empty());
    let mut entries: Vec<_> = operation
        .demands
        .iter()
        .map(|demand| (&demand.bucket, Some(demand.amount)))
        .chain(trail.map(|bucket| (bucket, None)))
        .collect();
    entries.sort();
    entries.dedup_by_key(|(bucket, _)| *bucket);
    entries
}

fn adjust(
    tx: &mut Tx<'_>,
    operation: &Operation,
    bucket: &str,
    at: Time,
    change: impl Fn(Amount) -> Amount,
) -> Result<()> {
    let totals =
        tx.all("SELECT span, total FROM totals WHERE bucket = ?1 AND since < ?2", cells![bucket, at], |row| {
            Ok((row.int(0), row.parse(1)?))
        })?;
    for (span, total) in totals {
        let live_until = if span == 0 { Time::NEVER } else { Time(at.0.saturating_add(span)) };
        let sql = "UPDATE totals SET total = ?3, tool = ?4, live_until = CASE WHEN live_until > ?5 THEN live_until ELSE ?5 END WHERE bucket = ?1 AND span = ?2";
        tx.execute(sql, cells![bucket, span, &change(total).to_string(), &operation.proposed.tool_id, live_until])?;
    }
    Ok(())
}

pub(super) fn reserve(tx: &mut Tx<'_>, operation: &Operation) -> Result<()> {
    let at = operation.started.unwrap_or(operation.created);
    for (bucket, amount) in entries(operation) {
        let text = amount.map(|amount| amount.to_string()).unwrap_or_default();
        tx.execute("INSERT INTO charges VALUES (?1, ?2, ?3, ?4)", cells![bucket, at, &operation.id, &text])?;
        amount.into_iter().try_for_each(|amount| adjust(tx, operation, bucket, at, |total| total + amount))?;
    }
    Ok(())
}

pub(super) fn free(tx: &mut Tx<'_>, operation: &Operation) -> Result<()> {
    let at = operation.started.unwrap_or(operation.created);
    for (bucket, amount) in entries(operation) {
        let removed = tx.execute(
            "DELETE FROM charges WHERE bucket = ?1 AND at = ?2 AND operation = ?3",
            cells![bucket, at, &operation.id],
        )?;
        amount
            .into_iter()
            .filter(|_| removed > 0)
            .try_for_each(|amount| adjust(tx, operation, bucket, at, |total| total - amount))?;
    }
    Ok(())
}

/// The ids of the tools whose limits still hold something.
pub fn live_limits(tx: &mut Tx<'_>) -> Result<Vec<String>> {
    let now = tx.now()?;
    tx.texts("SELECT DISTINCT tool FROM totals WHERE live_until > ?1 AND total <> '0'", cells![now])
}
