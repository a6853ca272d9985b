//! Exports and verifies the whole log, a line at a time.

use std::io;

use protocol::{json::Document, text::one_line};
use store::audit::{self, Checkpoint, Summary, Verifier};

use crate::{Gateway, Person, Result};

rules::words! { Format { Jsonl = "jsonl", Csv = "csv" } }

const COLUMNS: [&str; 17] = [
    "at",
    "id",
    "kind",
    "tenant",
    "user",
    "agent",
    "tool",
    "version",
    "effect",
    "decision",
    "outcome",
    "reason",
    "operation",
    "state",
    "by",
    "what",
    "hash",
];

/// A spreadsheet runs a cell that starts like a formula, so such a cell gets an apostrophe first.
fn cell(text: &str) -> String {
    let text = one_line(text);
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) { "'" } else { "" };
    format!("\"{guard}{}\"", text.replace('"', "\"\""))
}

/// `None` for a checkpoint.
fn row(line: &str) -> Option<String> {
    let event = Document::own(line.to_owned()).ok().filter(|event| event.root().get("id").is_some())?;
    Some(COLUMNS.map(|name| cell(&event.root().text(name).unwrap_or_default())).join(","))
}

impl Gateway {
    /// Gives `write` each line, without its line break, and the number of events. It may block.
    pub async fn export(
        &self,
        person: &Person,
        format: Format,
        mut write: impl FnMut(&str, u64) -> io::Result<()> + Send + 'static,
    ) -> Result<()> {
        person.require_auditor()?;
        self.catch_up().await?;
        let export = move |tx: &mut store::Tx<'_>| {
            (format == Format::Csv).then(|| write(&COLUMNS.join(","), 0)).transpose()?;
            audit::export(tx, |line, total| match format {
                Format::Jsonl => Ok(write(line, total)?),
                Format::Csv => Ok(row(line).map_or(Ok(()), |row| write(&row, total))?),
            })
        };
        Ok(self.store.session(move |session| session.snapshot(export)).await?)
    }

    /// Checks the store's own log, and that it still holds all that `earlier` checkpoints vouch for.
    pub async fn verify_log(
        &self,
        earlier: Vec<Checkpoint>,
        mut progress: impl FnMut(u64) + Send + 'static,
    ) -> Result<Summary> {
        self.catch_up().await?;
        let mut verifier = Verifier::new(self.store.keys().public().map(|key| key.key.clone()).collect());
        let verify = move |tx: &mut store::Tx<'_>| {
            earlier.iter().try_for_each(|checkpoint| verifier.expect(checkpoint))?;
            audit::export(tx, |line, total| verifier.line(line).map(|()| progress(total)))?;
            verifier.finish()
        };
        Ok(self.store.session(move |session| session.snapshot(verify)).await?)
    }
}
