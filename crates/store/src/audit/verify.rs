//! Exports the log, and verifies a store or an export in constant memory.
//!
//! An export is its checkpoints and then each chain's events in order. An event's line is its stored text with
//! `chain`, `seq` and `hash` added at the end.

use std::collections::BTreeMap;

use protocol::json::{Document, Object};
use serde::{Deserialize, Serialize};

use super::{
    Checkpoint, SEQ_BITS,
    checkpoint::{Heads, PRUNED, heads},
    link, place,
};
use crate::{Error, Result, Tx, id};

const SUFFIX: &str = ",\"chain\":";

/// Gives `line` each line of an export. It fails if a column that searches use disagrees with its event.
pub fn export(tx: &mut Tx<'_>, mut line: impl FnMut(&str, u64) -> Result<()>) -> Result<()> {
    let (pruned, latest, heads) = (Checkpoint::stored(tx, true)?, Checkpoint::stored(tx, false)?, heads(tx)?);
    let count = |heads: &Heads| heads.values().map(|head| head.0.unsigned_abs()).sum::<u64>();
    let total = count(&heads).saturating_sub(pruned.as_ref().map_or(0, |pruned| count(&pruned.heads)));
    for checkpoint in [pruned, latest, Some(Checkpoint::sign(tx, "checkpoint", heads)?)].into_iter().flatten() {
        line(&serde_json::to_string(&checkpoint)?, total)?;
    }
    tx.driver.each("SELECT place, body, hash, id, usr, operation FROM events ORDER BY place", &[], &mut |row| {
        let (chain, seq) = (row.int(0) >> SEQ_BITS, row.int(0) % (1 << SEQ_BITS));
        let event = Document::own(row.string(1)).unwrap_or_default();
        let member = |name| event.root().text(name).unwrap_or_default();
        if id::bare(&member("id")) != row.text(3) || member("user") != row.text(4) || member("operation") != row.text(5)
        {
            return Err(Error::Refused(format!(
                "Event {seq} of chain {chain} was edited: it no longer matches its index."
            )));
        }
        let text = Object::reopen(row.string(1)).raw("chain", &chain.to_string()).raw("seq", &seq.to_string());
        line(&text.text("hash", &hex::encode(row.bytes(2))).end(), total)
    })
}

#[derive(Deserialize)]
struct Link {
    chain: i64,
    seq: i64,
    hash: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Summary {
    pub events: u64,
    pub checkpoints: usize,
    /// The keys that signed the checkpoints.
    pub keys: Vec<String>,
}

/// Takes an export a line at a time. Each error says what was tampered with.
#[derive(Default)]
pub struct Verifier {
    /// Empty trusts whichever key a checkpoint names, which shows only that the log is whole.
    trusted: Vec<String>,
    heads: Heads,
    /// What checkpoints say, by place, until the events reach it.
    promised: BTreeMap<i64, Vec<String>>,
    /// The furthest that a checkpoint in the log itself vouches for, by chain.
    vouched: BTreeMap<i64, i64>,
    summary: Summary,
}

fn tampered(what: String) -> Error {
    Error::Refused(what)
}

impl Verifier {
    pub fn new(trusted: Vec<String>) -> Self {
        Self { trusted, ..Self::default() }
    }

    /// Requires the log to hold all that a checkpoint, exported earlier, vouches for.
    pub fn expect(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        if !checkpoint.is_signed() || !(self.trusted.is_empty() || self.trusted.contains(&checkpoint.key)) {
            return Err(tampered(format!("The checkpoint of {} is not signed by a trusted key.", checkpoint.at)));
        }
        for (chain, (seq, hash)) in &checkpoint.heads {
            self.promised.entry(place(*chain, *seq)).or_default().push(hash.clone());
        }
        self.summary.checkpoints += 1;
        if !self.summary.keys.contains(&checkpoint.key) {
            self.summary.keys.push(checkpoint.key.clone());
        }
        Ok(())
    }

    pub fn line(&mut self, line: &str) -> Result<()> {
        let unreadable =
            || tampered(format!("The line after event {} is not an event or a checkpoint.", self.summary.events));
        let Some((body, suffix)) = line.rsplit_once(SUFFIX) else {
            let checkpoint: Checkpoint =
                serde_json::from_str(line).ok().filter(|_| self.summary.events == 0).ok_or_else(unreadable)?;
            self.expect(&checkpoint)?;
            for (chain, (seq, _)) in &checkpoint.heads {
                self.vouched.entry(*chain).and_modify(|known| *known = *seq.max(known)).or_insert(*seq);
            }
            if checkpoint.kind == PRUNED {
                self.promised.retain(|at, _| {
                    checkpoint.heads.get(&(at >> SEQ_BITS)).is_none_or(|start| start.0 < at % (1 << SEQ_BITS))
                });
                self.heads = checkpoint.heads;
            }
            return Ok(());
        };
        let Link { chain, seq, hash } =
            serde_json::from_str(&format!("{{\"chain\":{suffix}")).map_err(|_| unreadable())?;
        let head = self.heads.entry(chain).or_insert_with(|| (0, "0".repeat(64)));
        if seq != head.0 + 1 {
            return Err(tampered(format!(
                "Chain {chain} has event {seq} where {} belongs: one was removed or moved.",
                head.0 + 1
            )));
        }
        let expected = link(&hex::decode(&head.1).unwrap_or_default(), place(chain, seq), &[body, "}"].concat()).hex();
        if suffix != format!("{chain},\"seq\":{seq},\"hash\":\"{expected}\"}}") {
            return Err(tampered(format!(
                "Event {seq} of chain {chain} was edited or moved: its hash does not match."
            )));
        }
        if self
            .promised
            .remove(&place(chain, seq))
            .is_some_and(|promised| promised.iter().any(|promise| *promise != hash))
        {
            return Err(tampered(format!(
                "Chain {chain} was rewritten at or before event {seq}: a checkpoint says otherwise."
            )));
        }
        *head = (seq, hash);
        self.summary.events += 1;
        Ok(())
    }

    pub fn finish(self) -> Result<Summary> {
        if self.summary.checkpoints == 0 {
            return Err(tampered("There is no checkpoint, so nothing vouches for these events.".to_owned()));
        }
        if (self.summary.checkpoints, self.summary.events) == (1, 0) && !self.promised.is_empty() {
            return Err(tampered(
                "This is a checkpoint with no events. To check a log against it, give it as --checkpoint.".to_owned(),
            ));
        }
        for (chain, seq) in self.promised.keys().map(|at| (at >> SEQ_BITS, at % (1 << SEQ_BITS))) {
            let reached = self.heads.get(&chain).map_or(0, |head| head.0);
            if reached < seq {
                return Err(tampered(format!(
                    "Chain {chain} ends at event {reached}, but a checkpoint vouches for {seq}: its tail was cut."
                )));
            }
        }
        match self.heads.iter().find(|(chain, head)| self.vouched.get(chain).is_none_or(|vouched| *vouched < head.0)) {
            Some((chain, _)) => Err(tampered(format!("Chain {chain} has events that no checkpoint vouches for."))),
            None => Ok(self.summary),
        }
    }
}
