//! Signed statements of where each chain stood, and pruning that leaves one behind to verify from.

use std::collections::BTreeMap;

use protocol::{
    Time,
    json::{Document, json},
};
use serde::{Deserialize, Serialize};

use super::{CHAINS, place};
use crate::{Result, Tx, driver::cells, id, keys};

/// The id of the checkpoint that says where the chains begin.
pub(super) const PRUNED: &str = "pruned";

/// For each chain, a place in it and that event's hash in hexadecimal.
pub(super) type Heads = BTreeMap<i64, (i64, String)>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    /// `checkpoint`, or `pruned` for the one that stands in for the events before it.
    pub kind: String,
    pub at: Time,
    pub(super) heads: Heads,
    /// The Ed25519 public key, in base64url.
    pub key: String,
    signature: String,
}

impl Checkpoint {
    fn message(&self) -> String {
        format!("vouchsafe checkpoint\n{}", json!([self.kind, self.at, self.heads, self.key]))
    }

    pub(super) fn is_signed(&self) -> bool {
        keys::verify(&self.key, self.message().as_bytes(), &self.signature)
    }

    pub(super) fn sign(tx: &mut Tx<'_>, kind: &str, heads: Heads) -> Result<Self> {
        let (at, (key, sign)) = (tx.now()?, tx.keys.signer()?);
        let mut checkpoint = Self { kind: kind.to_owned(), at, heads, key: key.to_owned(), signature: String::new() };
        checkpoint.signature = sign(checkpoint.message().as_bytes());
        Ok(checkpoint)
    }

    fn keep(&self, tx: &mut Tx<'_>, id: &str) -> Result<()> {
        let sql = "INSERT INTO checkpoints VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET body = ?2";
        tx.execute(sql, cells![id, &serde_json::to_string(self)?]).map(drop)
    }

    /// The stored checkpoint that says where the chains begin, or else the latest of the others.
    pub(super) fn stored(tx: &mut Tx<'_>, pruned: bool) -> Result<Option<Self>> {
        let sql = format!(
            "SELECT body FROM checkpoints WHERE id {} ?1 ORDER BY id DESC LIMIT 1",
            if pruned { "=" } else { "<>" }
        );
        tx.first(&sql, cells![PRUNED], |row| Ok(serde_json::from_str(row.text(0))?))
    }
}

pub(super) fn heads(tx: &mut Tx<'_>) -> Result<Heads> {
    Ok(tx
        .all("SELECT chain, seq, hash FROM chains", &[], |row| {
            Ok((row.int(0), (row.int(1), hex::encode(row.bytes(2)))))
        })?
        .into_iter()
        .collect())
}

/// Signs where the chains stand now, and keeps that if they have moved.
pub fn checkpoint(tx: &mut Tx<'_>) -> Result<Checkpoint> {
    let now = tx.lock(["checkpoints"])?;
    let (heads, latest) = (heads(tx)?, Checkpoint::stored(tx, false)?);
    // Signing a chain that was rewritten since the last checkpoint would vouch for the rewrite.
    let floor = Checkpoint::stored(tx, true)?.map(|pruned| pruned.heads).unwrap_or_default();
    for (chain, (seq, hash)) in latest
        .iter()
        .flat_map(|latest| &latest.heads)
        .filter(|(chain, (seq, _))| floor.get(chain).is_none_or(|from| from.0 < *seq))
    {
        if tx
            .first("SELECT hash FROM events WHERE place = ?1", cells![place(*chain, *seq)], |row| {
                Ok(hex::encode(row.bytes(0)))
            })?
            .as_ref()
            != Some(hash)
        {
            return Err(crate::Error::Refused(
                "The audit log no longer matches its last checkpoint. Run `vouchsafe audit verify`.".to_owned(),
            ));
        }
    }
    let checkpoint = Checkpoint::sign(tx, "checkpoint", heads)?;
    if latest.is_none_or(|latest| latest.heads != checkpoint.heads) {
        // Each covers all before it, so only the latest is kept.
        tx.execute("DELETE FROM checkpoints WHERE id <> ?1", cells![PRUNED])?;
        checkpoint.keep(tx, &id::new("", now))?;
    }
    Ok(checkpoint)
}

/// The last of the next `batch` events after `from` that is, with all before it, older than `before`.
fn last_older(tx: &mut Tx<'_>, chain: i64, from: i64, before: Time, batch: i64) -> Result<Option<(i64, String)>> {
    let sql = "SELECT place, hash, body FROM events WHERE place > ?1 AND place < ?2 ORDER BY place LIMIT ?3";
    let rows = tx.all(sql, cells![place(chain, from), place(chain + 1, 0), batch], |row| {
        let at = Document::own(row.string(2)).ok().and_then(|event| event.root().text("at")?.parse::<Time>().ok());
        Ok((at.is_some_and(|at| at < before), row.int(0) - place(chain, 0), hex::encode(row.bytes(1))))
    })?;
    Ok(rows.into_iter().take_while(|(is_old, ..)| *is_old).last().map(|(_, seq, hash)| (seq, hash)))
}

/// Returns whether more may be left.
pub(crate) fn forget_payloads(tx: &mut Tx<'_>, before: Time, batch: i64) -> Result<bool> {
    let mut more = false;
    for chain in 0..CHAINS {
        let setting = format!("pruned.payloads.{chain}");
        let from = tx.setting(&setting)?.and_then(|seq| seq.parse().ok()).unwrap_or(0);
        if let Some((seq, _)) = last_older(tx, chain, from, before, batch)? {
            tx.execute(
                "UPDATE events SET sealed = NULL WHERE place > ?1 AND place <= ?2",
                cells![place(chain, from), place(chain, seq)],
            )?;
            tx.set(&setting, Some(&seq.to_string()))?;
            more |= seq - from >= batch;
        }
    }
    Ok(more)
}

/// Returns whether more may be left.
pub(crate) fn forget_events(tx: &mut Tx<'_>, before: Time, batch: i64) -> Result<bool> {
    let known = Checkpoint::stored(tx, true)?.map(|pruned| pruned.heads).unwrap_or_default();
    let (mut starts, mut more) = (known.clone(), false);
    for chain in 0..CHAINS {
        let from = starts.get(&chain).map_or(0, |start| start.0);
        if let Some(last) = last_older(tx, chain, from, before, batch)? {
            tx.execute(
                "DELETE FROM events WHERE place > ?1 AND place <= ?2",
                cells![place(chain, 0), place(chain, last.0)],
            )?;
            more |= last.0 - from >= batch;
            starts.insert(chain, last);
        }
    }
    if starts != known {
        Checkpoint::sign(tx, PRUNED, starts)?.keep(tx, PRUNED)?;
    }
    Ok(more)
}
