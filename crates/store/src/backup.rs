//! Backups: every row as a line of JSON, so a backup of either database restores into both.

use std::{
    io::{BufRead, Write},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use protocol::json::{At, Value, json};
use rules::operation::Event;

use crate::keys::Keys;
use crate::{
    Error, Result, Tx, audit,
    driver::Cell,
    ledger::{self, RESTORED},
    migrations::{self, FORMAT},
};

const TABLES: [&str; 19] = [
    "settings",
    "keys",
    "operations",
    "holds",
    "charges",
    "totals",
    "definitions",
    "snapshots",
    "revocations",
    "marks",
    "handles",
    "vault",
    "spent",
    "alerts",
    "counters",
    "events",
    "chains",
    "checkpoints",
    "journals",
];

/// Returns the number of rows. Sealed columns stay sealed.
pub fn write(tx: &mut Tx<'_>, out: &mut dyn Write) -> Result<u64> {
    writeln!(out, "{}", json!({ "vouchsafe_backup": FORMAT, "at": tx.now()? }))?;
    let mut rows = 0;
    for table in TABLES {
        tx.driver.each(&format!("SELECT * FROM {table}"), &[], &mut |row| {
            let cells = row.0.iter().map(|cell| match *cell {
                Cell::Null => Value::Null,
                Cell::Int(number) => json!(number),
                Cell::Text(text) => json!(text),
                Cell::Bytes(bytes) => json!([BASE64_STANDARD.encode(bytes)]),
            });
            rows += 1;
            Ok(writeln!(out, "{}", json!({ "table": table, "row": cells.collect::<Vec<_>>() }))?)
        })?;
    }
    writeln!(out, "{}", json!({ "rows": rows }))?;
    Ok(rows)
}

/// Whether a restore would overwrite a record of anything.
pub fn has_records(tx: &mut Tx<'_>) -> Result<bool> {
    Ok(tx.first("SELECT place FROM events LIMIT 1", &[], |_| Ok(()))?.is_some())
}

/// Replaces all that the store holds. Open operations become stuck, and their number is returned.
pub fn restore(tx: &mut Tx<'_>, backup: &mut dyn BufRead, by: &str) -> Result<usize> {
    let damaged = |what: &str| Error::Refused(format!("The backup {what}. Nothing was changed."));
    let mut lines = backup.lines().map(|line| {
        protocol::json::parse(&line?).map_err(|_| damaged("is not one that `store backup` wrote, or is damaged"))
    });
    let header = lines.next().ok_or_else(|| damaged("is empty"))??;
    match header.at("vouchsafe_backup").as_u64().ok_or_else(|| damaged("is not one that `store backup` wrote"))?
        as usize
    {
        format if format > FORMAT => return Err(migrations::too_new("The backup", format)),
        _ => TABLES.iter().try_for_each(|table| tx.execute(&format!("DELETE FROM {table}"), &[]).map(drop))?,
    }
    let mut rows = 0;
    loop {
        let line = lines.next().ok_or_else(|| damaged("is cut short"))??;
        if let Some(expected) = line.at("rows").as_u64() {
            (expected == rows).then_some(()).ok_or_else(|| damaged("has lost rows"))?;
            break;
        }
        let table = TABLES
            .iter()
            .find(|table| Some(**table) == line.text("table"))
            .ok_or_else(|| damaged("names an unknown table"))?;
        let decoded: Vec<_> =
            line.list("row").iter().map(|cell| BASE64_STANDARD.decode(cell.get(0)?.as_str()?).ok()).collect();
        let cells = line.list("row").iter().zip(&decoded).map(|(cell, bytes)| match (cell, bytes) {
            (_, Some(bytes)) => Cell::Bytes(bytes),
            (Value::String(text), _) => Cell::Text(text),
            _ => cell.as_i64().into(),
        });
        let places: Vec<_> = (1..=decoded.len()).map(|place| format!("?{place}")).collect();
        rows +=
            tx.execute(&format!("INSERT INTO {table} VALUES ({})", places.join(", ")), &cells.collect::<Vec<_>>())?;
    }
    let locked =
        |_| damaged("was made under another key: give that one too, as VOUCHSAFE_KEY=CURRENT,OLD or in the key file");
    tx.keys = Arc::new(tx.keys.clone().reload(tx).map_err(locked)?);
    Keys::rewrap(tx)?;
    let open = tx.texts("SELECT id FROM operations WHERE due >= 0", &[])?;
    for id in &open {
        ledger::apply(tx, id, Event::Restored, false)?.1.ok();
    }
    let (taken, now) = (header.text("at").unwrap_or_default(), tx.now()?);
    tx.set(RESTORED, Some(taken))?;
    tx.record(audit::Event::note(audit::Kind::Store, now, by, &format!("restored from a backup of {taken}")));
    tx.next_generation().map(|()| open.len())
}

/// Lets writes run again. Returns when the restored backup was taken, or `None` if they weren't held back.
pub fn reconciled(tx: &mut Tx<'_>, by: &str) -> Result<Option<String>> {
    let (taken, now) = (tx.setting(RESTORED)?, tx.now()?);
    if taken.is_some() {
        tx.set(RESTORED, None)?;
        tx.record(audit::Event::note(audit::Kind::Store, now, by, "the gap after the restore is reconciled"));
    }
    Ok(taken)
}
