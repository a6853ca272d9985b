//! Finds operations.

use rules::operation::{Operation, State};

use super::sealed;
use crate::{Result, Tx, driver::cells};

pub fn get(tx: &mut Tx<'_>, id: &str) -> Result<Option<Operation>> {
    Ok(sealed::read(tx, "SELECT id, sealed FROM operations WHERE id = ?1", cells![id])?.pop())
}

/// Every open one, and the latest that ended, newest first.
pub(super) fn by_intent(tx: &mut Tx<'_>, intent: &str) -> Result<Vec<Operation>> {
    let mut ids = tx.all("SELECT id, state FROM operations WHERE claim = ?1", cells![intent], |row| {
        Ok((row.string(0), row.parse::<State>(1)?))
    })?;
    ids.sort_unstable_by(|a, b| b.cmp(a));
    let mut seen = Vec::new();
    ids.retain(|(_, state)| {
        seen.push(*state);
        state.is_open() || seen.iter().filter(|other| *other == state).count() <= 2
    });
    ids.iter().filter_map(|(id, _)| get(tx, id).transpose()).collect()
}

/// The ids of the operations that a worker should wake, longest overdue first.
pub fn due(tx: &mut Tx<'_>, limit: i64) -> Result<Vec<String>> {
    let now = tx.now()?;
    tx.texts("SELECT id FROM operations WHERE due <= ?1 ORDER BY due LIMIT ?2", cells![now, limit])
}

/// Whether another write that may have had its effect began in one of these buckets since this operation did.
pub(super) fn has_later_write(tx: &mut Tx<'_>, operation: &Operation, buckets: &[String]) -> Result<bool> {
    for bucket in buckets {
        let sql = "SELECT at FROM charges WHERE bucket = ?1 AND at >= ?2 AND operation <> ?3 LIMIT 1";
        if tx.first(sql, cells![bucket, operation.started, &operation.id], |_| Ok(()))?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether its resources, or with none its user through the same tool, have been written since.
pub fn is_overtaken(tx: &mut Tx<'_>, operation: &Operation) -> Result<bool> {
    let proposed = &operation.proposed;
    has_later_write(
        tx,
        operation,
        if proposed.touches.is_empty() { std::slice::from_ref(&proposed.actor) } else { &proposed.touches },
    )
}

/// The latest other operations of the same tool on its resources, or by the same user where it names none.
pub fn like(tx: &mut Tx<'_>, operation: &Operation) -> Result<Vec<Operation>> {
    let proposed = &operation.proposed;
    let mut ids = Vec::new();
    for bucket in proposed.touches.iter().chain(proposed.touches.is_empty().then_some(&proposed.actor)).take(5) {
        ids.extend(tx.texts(
            "SELECT operation FROM charges WHERE bucket = ?1 AND operation <> ?2 ORDER BY at DESC LIMIT 5",
            cells![bucket, &operation.id],
        )?);
    }
    ids.sort_unstable_by(|a, b| b.cmp(a));
    ids.dedup();
    let found = ids.iter().filter_map(|id| get(tx, id).transpose()).collect::<Result<Vec<_>>>()?;
    Ok(found.into_iter().filter(|other| other.proposed.tool_id == proposed.tool_id).take(5).collect())
}

#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub tenant: Option<String>,
    pub user: Option<String>,
    pub state: Option<State>,
    pub only_open: bool,
    /// Only ids below this one, for paging.
    pub before: Option<String>,
    pub limit: i64,
}

/// Newest first.
pub fn list(tx: &mut Tx<'_>, filter: &Filter) -> Result<Vec<Operation>> {
    // `id || ''` keeps the planner on the small index of open operations.
    let (open, order) = if filter.only_open || filter.state.is_some_and(State::is_open) {
        ("due >= 0 AND id || ''", "id || ''")
    } else {
        ("id", "id")
    };
    let sql = format!(
        "SELECT id, sealed FROM operations WHERE {open} < ?1 AND tenant = COALESCE(?2, tenant) AND usr = COALESCE(?3, usr)
        AND state = COALESCE(?4, state) ORDER BY {order} DESC LIMIT ?5"
    );
    let before = filter.before.as_deref().unwrap_or("z");
    sealed::read(
        tx,
        &sql,
        cells![before, filter.tenant.as_ref(), filter.user.as_ref(), filter.state.map(State::as_str), filter.limit],
    )
}

/// The ids of the tools that have open operations.
pub fn open_tools(tx: &mut Tx<'_>) -> Result<Vec<String>> {
    tx.texts("SELECT DISTINCT tool FROM operations WHERE due >= 0", &[])
}

/// How many operations are in each open state.
pub fn count_open(tx: &mut Tx<'_>) -> Result<Vec<(State, i64)>> {
    let counted = tx.all("SELECT state, count(*) FROM operations WHERE due >= 0 GROUP BY state", &[], |row| {
        Ok((row.parse::<State>(0)?, row.int(1)))
    })?;
    Ok(State::OPEN
        .into_iter()
        .map(|state| (state, counted.iter().find(|(other, _)| *other == state).map_or(0, |(_, count)| *count)))
        .collect())
}
