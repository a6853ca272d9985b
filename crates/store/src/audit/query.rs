//! Finds events. Ids sort by time, so one index serves a request, a period and the tail.

use protocol::{
    Time,
    json::{Value, quote},
};

use crate::{
    Result, Tx,
    driver::{Cell, cells},
    id,
};

#[derive(Debug, Clone, Default)]
pub struct Query {
    /// An event's or a request's id.
    pub id: Option<String>,
    pub user: Option<String>,
    pub operation: Option<String>,
    /// Members that must have these texts, such as `tool` or `outcome`.
    pub members: Vec<(&'static str, String)>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// Only events past this id, in the direction of the search.
    pub cursor: Option<String>,
    pub oldest_first: bool,
    pub limit: i64,
}

pub fn search(tx: &mut Tx<'_>, query: &Query) -> Result<Vec<Value>> {
    let pattern = |(name, text): &(&str, String)| {
        let mut quoted = String::new();
        quote(&mut quoted, text);
        let escaped = quoted.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        // An event's upstreams are the keys of an object.
        if *name == "upstream" { format!("%\"upstreams\":{{%{escaped}:\"%") } else { format!("%\"{name}\":{escaped}%") }
    };
    let patterns: Vec<_> = query.members.iter().map(pattern).collect();
    let (since, until) = (query.since.map(id::floor), query.until.map(id::floor));
    let conditions = [
        ("id = ?", query.id.as_deref().map(id::bare)),
        ("usr = ?", query.user.as_deref()),
        ("operation = ?", query.operation.as_deref()),
        ("id >= ?", since.as_deref()),
        ("id < ?", until.as_deref()),
        (if query.oldest_first { "id > ?" } else { "id < ?" }, query.cursor.as_deref().map(id::bare)),
    ];
    let conditions =
        conditions.into_iter().chain(patterns.iter().map(|pattern| ("body LIKE ? ESCAPE '!'", Some(pattern.as_str()))));
    let (mut sql, mut parameters) = ("SELECT body FROM events WHERE 1 = 1".to_owned(), vec![Cell::Int(query.limit)]);
    for (condition, value) in conditions.filter(|(_, value)| value.is_some()) {
        parameters.push(value.into());
        sql += &format!(" AND {}", condition.replace('?', &format!("?{}", parameters.len())));
    }
    // For one operation, sorting its few events beats walking the index of all ids.
    let order = if query.operation.is_some() { "id || ''" } else { "id" };
    sql += &format!(" ORDER BY {order} {} LIMIT ?1", if query.oldest_first { "ASC" } else { "DESC" });
    tx.all(&sql, &parameters, |row| Ok(protocol::json::parse(row.text(0)).unwrap_or_default()))
}

/// `count` of the matching events, each as likely as any other.
pub fn sample(tx: &mut Tx<'_>, query: &Query, count: usize) -> Result<Vec<Value>> {
    let (mut query, mut chosen, mut seen) = (Query { limit: 2000, ..query.clone() }, Vec::new(), 0);
    loop {
        let page = search(tx, &query)?;
        let Some(last) = page.last() else { return Ok(chosen) };
        query.cursor = last.get("id").and_then(Value::as_str).map(str::to_owned);
        for event in page {
            seen += 1;
            match chosen.get_mut(fastrand::usize(..seen)) {
                _ if seen <= count => chosen.push(event),
                Some(slot) => *slot = event,
                None => {}
            }
        }
    }
}

/// What was kept encrypted with an event, unless retention has removed it. The caller records the look.
pub fn payload(tx: &mut Tx<'_>, event: &str) -> Result<Option<Value>> {
    let sealed =
        tx.first("SELECT sealed FROM events WHERE id = ?1 AND sealed IS NOT NULL", cells![id::bare(event)], |row| {
            Ok(row.bytes(0).to_vec())
        })?;
    let plain = sealed.map(|sealed| tx.open(id::bare(event), &sealed)).transpose()?;
    Ok(plain.and_then(|plain| protocol::json::parse(str::from_utf8(&plain).ok()?).ok()))
}
