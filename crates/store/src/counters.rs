//! Counts by minute, summed over every node, for the console's charts.

use protocol::Time;

use crate::{Result, Tx, driver::cells};

pub fn minute(at: Time) -> i64 {
    at.0 / 60_000
}

/// `counts` is in a fixed order, so that two nodes never wait for each other's rows.
pub fn add(tx: &mut Tx<'_>, at: Time, counts: &[(String, i64)]) -> Result<()> {
    let sql =
        "INSERT INTO counters VALUES (?1, ?2, ?3) ON CONFLICT (minute, name) DO UPDATE SET value = counters.value + ?3";
    counts.iter().try_for_each(|(name, value)| tx.execute(sql, cells![minute(at), name, *value]).map(drop))
}

/// Each (minute, name, value) from `from` on.
pub fn since(tx: &mut Tx<'_>, from: Time) -> Result<Vec<(i64, String, i64)>> {
    tx.all("SELECT minute, name, value FROM counters WHERE minute >= ?1", cells![minute(from)], |row| {
        Ok((row.int(0), row.string(1), row.int(2)))
    })
}
