//! What decides which tools are served: accepted definitions, revocations and past snapshots.

use protocol::{Digest, Time};
use rules::catalog::Definition;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Result, Tx,
    audit::{Event, Kind},
    driver::cells,
};

#[derive(Debug, Clone)]
pub struct Acceptance {
    pub definition: Definition,
    pub reviewer: String,
    pub at: Time,
}

fn signed_text(label: &str, body: &str, reviewer: &str, at: Time) -> String {
    format!("acceptance\n{}\n{label}\n{}\n{reviewer}\n{body}", at.0, reviewer.len())
}

pub fn accept(tx: &mut Tx<'_>, definitions: &[Definition], reviewer: &str) -> Result<()> {
    let now = tx.lock(["definitions"])?;
    for definition in definitions {
        let (label, body) = (definition.label(), serde_json::to_string(definition)?);
        let key = Digest::of(
            "definition",
            &protocol::json::json!([definition.upstream, definition.kind, definition.name, definition.origin]),
        )
        .hex();
        let signature = tx.keys.stamp(&signed_text(&key, &body, reviewer, now))?;
        let sql = "INSERT INTO definitions VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (label) DO UPDATE SET body = ?2, reviewer = ?3, at = ?4, signature = ?5";
        tx.execute(sql, cells![&key, &body, reviewer, now, &signature])?;
        tx.record(Event::new(Kind::Review, now).with(|event| {
            event.text("by", reviewer).text("definition", &label).text("pin", &definition.pin.to_string())
        }));
    }
    tx.next_generation()
}

/// Every acceptance whose signature holds, oldest first.
pub fn acceptances(tx: &mut Tx<'_>) -> Result<Vec<Acceptance>> {
    let keys = tx.keys.clone();
    let found = tx.all("SELECT label, body, reviewer, at, signature FROM definitions", &[], |row| {
        if !keys.is_stamped(&signed_text(row.text(0), row.text(1), row.text(2), row.time(3)), row.text(4)) {
            tracing::warn!("An accepted definition fails its signature, and is not served. Run `vouchsafe review`.");
            return Ok(None);
        }
        Ok(Some(Acceptance {
            definition: serde_json::from_str(row.text(1))?,
            reviewer: row.string(2),
            at: row.time(3),
        }))
    })?;
    let mut found: Vec<_> = found.into_iter().flatten().collect();
    found.sort_by_key(|acceptance| acceptance.at);
    Ok(found)
}

rules::words! {
    /// What the kill switch can stop.
    Revocable { Tool = "tool", Version = "version", Upstream = "upstream", User = "user", Token = "token", Credential = "credential" }
}

#[derive(Debug, Clone, Serialize)]
pub struct Revocation {
    pub kind: Revocable,
    pub name: String,
    pub by: String,
    pub at: Time,
}

/// Revokes or restores. Returns whether that changed anything.
pub fn set_revoked(tx: &mut Tx<'_>, kind: Revocable, name: &str, by: &str, revoked: bool) -> Result<bool> {
    let now = tx.now()?;
    let changed = if revoked {
        tx.execute(
            "INSERT INTO revocations VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
            cells![kind.as_str(), name, by, now],
        )?
    } else {
        tx.execute("DELETE FROM revocations WHERE kind = ?1 AND name = ?2", cells![kind.as_str(), name])?
    };
    if changed > 0 {
        let event = Event::new(if revoked { Kind::Revoke } else { Kind::Restore }, now);
        tx.record(event.with(|event| event.text("by", by).text("what", &format!("{kind} {name}"))));
        tx.next_generation()?;
    }
    Ok(changed > 0)
}

pub fn revocations(tx: &mut Tx<'_>) -> Result<Vec<Revocation>> {
    tx.all("SELECT kind, name, who, at FROM revocations ORDER BY at", &[], |row| {
        Ok(Revocation { kind: row.parse(0)?, name: row.string(1), by: row.string(2), at: row.time(3) })
    })
}

pub fn has_snapshot(tx: &mut Tx<'_>, digest: Digest) -> Result<bool> {
    Ok(tx.first("SELECT at FROM snapshots WHERE digest = ?1", cells![&digest.to_string()], |_| Ok(()))?.is_some())
}

pub fn keep_snapshot(tx: &mut Tx<'_>, digest: Digest, sources: &impl Serialize) -> Result<()> {
    let (name, now) = (digest.to_string(), tx.now()?);
    let sealed = tx.seal(&name, sources)?;
    tx.execute("INSERT INTO snapshots VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING", cells![&name, now, &sealed])
        .map(drop)
}

pub fn snapshot<T: DeserializeOwned>(tx: &mut Tx<'_>, digest: Digest) -> Result<Option<T>> {
    Ok(tx.unseal_all("SELECT digest, sealed FROM snapshots WHERE digest = ?1", cells![&digest.to_string()])?.pop())
}

/// Each snapshot with the time at which it was first served, newest first.
pub fn snapshots(tx: &mut Tx<'_>) -> Result<Vec<(Digest, Time)>> {
    tx.all("SELECT digest, at FROM snapshots ORDER BY at DESC", &[], |row| Ok((row.parse(0)?, row.time(1))))
}

/// Records that `digest` is now served as `role` (live or candidate), if that is a change.
pub fn note_served(tx: &mut Tx<'_>, role: &str, digest: Option<Digest>) -> Result<()> {
    let (name, digest, now) = (format!("served.{role}"), digest.map(|digest| digest.to_string()), tx.lock(["served"])?);
    if tx.setting(&name)? != digest {
        tx.set(&name, digest.as_deref())?;
        tx.record(
            Event::new(Kind::Config, now)
                .with(|event| event.text("what", role).maybe_text("snapshot", digest.as_deref())),
        );
    }
    Ok(())
}
