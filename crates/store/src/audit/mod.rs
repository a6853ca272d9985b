//! The audit log. Events are hash-chained as they reach the database, and signed checkpoints vouch for the chains.

mod checkpoint;
mod journal;
mod query;
mod verify;

use std::sync::LazyLock;

pub use checkpoint::{Checkpoint, checkpoint};
pub(crate) use checkpoint::{forget_events, forget_payloads};
pub use journal::Journal;
use protocol::{Digest, Time, json::Object};
pub use query::{Query, payload, sample, search};
use rules::Caller;
pub use verify::{Summary, Verifier, export};

use crate::{Result, Tx, driver::cells, id};

/// On PostgreSQL, transactions write to one of this many chains, so that they rarely wait for each other.
pub(crate) const CHAINS: i64 = 16;
const SEQ_BITS: u32 = 48;
/// Statements that insert 1, 2, 4 and up to 32 events, since on PostgreSQL each statement is a round trip.
static INSERTS: LazyLock<[(usize, String); 6]> = LazyLock::new(|| {
    let row =
        |row: usize| format!("({})", [1, 2, 3, 4, 5, 6, 7].map(|column| format!("?{}", row * 7 + column)).join(", "));
    [1, 2, 4, 8, 16, 32]
        .map(|count| (count, format!("INSERT INTO events VALUES {}", Vec::from_iter((0..count).map(row)).join(", "))))
});

rules::words! {
    Kind {
        Call = "call", Operation = "operation", Config = "config", Review = "review", Revoke = "revoke", Restore = "restore",
        Taint = "taint", Account = "account", Store = "store", Look = "look", Checked = "checked", Shadow = "shadow",
        List = "list", Withheld = "withheld", Network = "network", Probe = "probe",
    }
}

#[derive(Debug)]
#[must_use]
pub struct Event {
    id: String,
    user: Option<String>,
    operation: Option<String>,
    body: Object,
    sealed: Option<Vec<u8>>,
}

impl Event {
    pub fn new(kind: Kind, at: Time) -> Self {
        Self::with_id(id::new("ev_", at), kind, at)
    }

    /// A call's event has the id of its request.
    pub fn with_id(id: String, kind: Kind, at: Time) -> Self {
        let body = Object::with_capacity(768)
            .text("id", &id)
            .with("at", |out| at.write_quoted(out))
            .text("kind", kind.as_str());
        Self { id, user: None, operation: None, body, sealed: None }
    }

    /// Something that an administrator did.
    pub fn note(kind: Kind, at: Time, by: &str, what: &str) -> Self {
        Self::new(kind, at).with(|body| body.text("by", by).text("what", what))
    }

    pub fn by(self, caller: &Caller) -> Self {
        let event = Self { user: Some(caller.user.clone()), ..self };
        event.with(|body| body.text("tenant", &caller.tenant).text("user", &caller.user).text("agent", &caller.agent))
    }

    pub fn about(self, operation: &str) -> Self {
        Self { operation: Some(operation.to_owned()), ..self }.with(|body| body.text("operation", operation))
    }

    /// Adds members in clear. They must hold no argument, result or token.
    pub fn with(self, add: impl FnOnce(Object) -> Object) -> Self {
        Self { body: add(self.body), ..self }
    }

    /// Adds what may be kept only encrypted.
    pub fn sealing(self, keys: &crate::keys::Keys, payload: &str) -> Result<Self> {
        Ok(Self { sealed: Some(keys.seal(id::bare(&self.id), payload.as_bytes())?), ..self })
    }
}

fn place(chain: i64, seq: i64) -> i64 {
    chain << SEQ_BITS | seq
}

/// Each hash covers the one before, the event's place and its exact text.
fn link(previous: &[u8], place: i64, body: &str) -> Digest {
    Digest::of_bytes(&[previous, &place.to_be_bytes(), body.as_bytes()].concat())
}

/// The row of one event, before it has a place.
struct Row<'a> {
    id: &'a str,
    user: Option<&'a str>,
    operation: Option<&'a str>,
    body: &'a str,
    sealed: Option<&'a [u8]>,
}

/// Chains and writes the transaction's events.
pub(crate) fn append(tx: &mut Tx<'_>) -> Result<()> {
    let events: Vec<_> = std::mem::take(&mut tx.events)
        .into_iter()
        .map(|event| (event.id, event.user, event.operation, event.body.end(), event.sealed))
        .collect();
    let rows = events.iter().map(|(id, user, operation, body, sealed)| Row {
        id: id::bare(id),
        user: user.as_deref(),
        operation: operation.as_deref(),
        body,
        sealed: sealed.as_deref(),
    });
    append_rows(tx, &rows.collect::<Vec<_>>())
}

fn append_rows(tx: &mut Tx<'_>, rows: &[Row<'_>]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let chain = fastrand::i64(0..tx.driver.chains());
    // The update takes the chain's row lock.
    let sql =
        "INSERT INTO chains VALUES (?1, 0, ?2) ON CONFLICT (chain) DO UPDATE SET seq = chains.seq RETURNING seq, hash";
    let (mut seq, mut hash) = tx
        .first(sql, cells![chain, [0u8; 32].as_slice()], |row| Ok((row.int(0), row.bytes(1).to_vec())))?
        .unwrap_or_default();
    let mut rest = rows;
    while let Some((rows, insert)) =
        INSERTS.iter().rev().find_map(|(count, sql)| Some((rest.split_off(..*count)?, sql)))
    {
        let mut links = Vec::with_capacity(rows.len());
        for row in rows {
            seq += 1;
            hash = link(&hash, place(chain, seq), row.body).bytes().to_vec();
            links.push((place(chain, seq), hash.clone()));
        }
        let cells = rows.iter().zip(&links).flat_map(|(row, (place, hash))| {
            *cells![*place, row.id, row.user, row.operation, row.body, hash, row.sealed]
        });
        tx.execute(insert, &cells.collect::<Vec<_>>())?;
    }
    tx.execute("UPDATE chains SET seq = ?2, hash = ?3 WHERE chain = ?1", cells![chain, seq, &hash]).map(drop)
}
