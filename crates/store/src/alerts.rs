//! Things that a person should hear about, kept until every webhook has had them.

use std::time::Duration;

use protocol::Time;
use serde::{Deserialize, Serialize};

use crate::{Result, Tx, driver::cells};

pub use rules::Topic;

const LEASE: Duration = Duration::from_secs(30);
const GIVE_UP_AFTER: Duration = Duration::from_secs(3 * 86_400);

/// It holds no argument or result: webhooks and logs see it in clear.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Alert {
    /// Raising the same id twice, as two nodes may, gives one alert.
    pub id: String,
    pub at: Time,
    #[serde(rename = "event")]
    pub topic: Topic,
    pub text: String,
    pub tenant: Option<String>,
    pub operation: Option<String>,
}

pub fn raise(tx: &mut Tx<'_>, alert: &Alert) -> Result<()> {
    let sql = "INSERT INTO alerts VALUES (?1, ?2, ?3, ?2, 0, '') ON CONFLICT DO NOTHING";
    if tx.execute(sql, cells![&alert.id, alert.at, &serde_json::to_string(alert)?])? > 0
        && alert.topic != Topic::Approval
    {
        tracing::warn!(event = alert.topic.as_str(), "{}", alert.text);
    }
    Ok(())
}

/// An alert that this node has leased, with the webhooks that have already had it.
pub struct Delivery {
    pub alert: Alert,
    pub delivered: Vec<String>,
    attempts: i64,
}

pub fn any_due(tx: &mut Tx<'_>) -> Result<bool> {
    let now = tx.now()?;
    Ok(tx.first("SELECT at FROM alerts WHERE due <= ?1 LIMIT 1", cells![now], |_| Ok(()))?.is_some())
}

pub fn lease(tx: &mut Tx<'_>) -> Result<Vec<Delivery>> {
    let now = tx.lock(["alerts"])?;
    let due = tx.all(
        "SELECT body, delivered, attempts FROM alerts WHERE due <= ?1 ORDER BY due LIMIT 100",
        cells![now],
        |row| {
            Ok(Delivery {
                alert: serde_json::from_str(row.text(0))?,
                delivered: row.text(1).split_whitespace().map(str::to_owned).collect(),
                attempts: row.int(2),
            })
        },
    )?;
    for delivery in &due {
        tx.execute("UPDATE alerts SET due = ?2 WHERE id = ?1", cells![&delivery.alert.id, now + LEASE])?;
    }
    Ok(due)
}

/// Records an attempt. Unless it was `complete`, the rest are tried again with back-off.
pub fn attempted(tx: &mut Tx<'_>, delivery: &Delivery, complete: bool) -> Result<()> {
    let now = tx.now()?;
    let again = (!complete && now < delivery.alert.at + GIVE_UP_AFTER)
        .then(|| now + Duration::from_secs(1 << delivery.attempts.clamp(0, 10)));
    let sql = "UPDATE alerts SET due = ?2, attempts = attempts + 1, delivered = ?3 WHERE id = ?1";
    tx.execute(sql, cells![&delivery.alert.id, again, &delivery.delivered.join(" ")]).map(drop)
}

/// Newest first.
pub fn recent(tx: &mut Tx<'_>, limit: i64) -> Result<Vec<Alert>> {
    tx.all("SELECT body FROM alerts ORDER BY at DESC LIMIT ?1", cells![limit], |row| {
        Ok(serde_json::from_str(row.text(0))?)
    })
}
