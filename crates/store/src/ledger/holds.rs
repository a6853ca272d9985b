//! What operations of one tool on one resource must know of each other.

use std::time::Duration;

use protocol::Time;
use rules::{
    catalog::Effect,
    operation::{Operation, State},
};

use crate::{Result, Tx, driver::cells};

/// How soon an operation that waits for a sibling looks again.
pub(super) const RETRY: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Hold {
    running: bool,
    in_doubt: bool,
}

impl Hold {
    pub(super) fn of(operation: &Operation) -> Self {
        Self {
            running: operation.state == State::Running && operation.proposed.effect == Effect::Critical,
            in_doubt: operation.state.is_in_doubt(),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Siblings {
    pub(super) in_doubt: Option<String>,
    pub(super) running: bool,
    /// The last moment at which one was in doubt. A yes from before then was given without knowing its outcome.
    pub(super) doubted: Option<Time>,
}

pub(super) fn siblings(tx: &mut Tx<'_>, operation: &Operation) -> Result<Siblings> {
    let mut found = Siblings::default();
    for subject in &operation.proposed.subjects {
        let sql = "SELECT operation, running, in_doubt, doubted FROM holds WHERE subject = ?1 AND operation <> ?2";
        tx.all(sql, cells![subject, &operation.id], |row| {
            found.running |= row.int(1) != 0;
            found.in_doubt = found.in_doubt.take().or_else(|| (row.int(2) != 0).then(|| row.string(0)));
            found.doubted = found.doubted.max((row.int(3) != 0).then(|| row.time(3)));
            Ok(())
        })?;
    }
    Ok(found)
}

pub(super) fn update(tx: &mut Tx<'_>, operation: &Operation, before: Hold, now: Time) -> Result<()> {
    let hold = Hold::of(operation);
    let doubted = if hold.in_doubt || before.in_doubt { now } else { Time(0) };
    for subject in operation.proposed.subjects.iter().filter(|_| hold != before) {
        let is_over = hold == Hold::default() && !before.in_doubt;
        if !is_over
            || tx.execute(
                "DELETE FROM holds WHERE subject = ?1 AND operation = ?2 AND doubted = 0",
                cells![subject, &operation.id],
            )? == 0
        {
            let sql = "INSERT INTO holds VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (subject, operation) DO UPDATE
                SET running = ?3, in_doubt = ?4, doubted = CASE WHEN excluded.doubted > 0 THEN excluded.doubted ELSE holds.doubted END";
            tx.execute(sql, cells![subject, &operation.id, hold.running, hold.in_doubt, doubted])?;
        }
    }
    Ok(())
}
