//! What the gateway has seen a caller do: the marks that reads leave, and the handles minted for them.

use std::time::Duration;

use protocol::{Time, json::json};
use rules::{
    Caller,
    gates::{Mark, Marks},
};
use serde::Serialize;

use crate::{
    Result, Tx,
    audit::{Event, Kind},
    driver::cells,
};

pub const TAINTED: &str = "tainted";
pub const CONFIDENTIAL: &str = "confidential";
/// A mark this fresh is not written again, so marks last this much more than a day.
pub const FRESH: Duration = Duration::from_secs(60);
const LASTS: Duration = Duration::from_secs(86_400 + FRESH.as_secs());
const ALLOWANCE: Duration = Duration::from_secs(3600);

/// Whose marks a call sees and sets.
#[derive(Debug, Clone)]
pub struct Holder {
    pub tenant: String,
    pub user: String,
    /// The agent, then a line break and a digest of the conversation's id if the host sent one.
    pub conversation: String,
}

impl Holder {
    pub fn new(caller: &Caller, conversation: &str) -> Self {
        Self { tenant: caller.tenant.clone(), user: caller.user.clone(), conversation: conversation.to_owned() }
    }

    /// A call with no conversation id could belong to any conversation, and so could its marks.
    fn sees(&self, other: &str) -> bool {
        let (mine, theirs) = (self.conversation.split_once('\n'), other.split_once('\n'));
        self.conversation == other
            || mine.is_some_and(|(agent, _)| agent == other)
            || theirs.is_some_and(|(agent, _)| agent == self.conversation)
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Stored {
    pub conversation: String,
    /// `tainted`, `confidential`, or `allow:` and a tool's id.
    pub kind: String,
    #[serde(flatten)]
    pub mark: Mark,
    pub expires: Time,
}

/// A user's marks that are in force.
pub fn of_user(tx: &mut Tx<'_>, tenant: &str, user: &str) -> Result<Vec<Stored>> {
    let sql = "SELECT conversation, kind, request, tool, at, expires FROM marks WHERE tenant = ?1 AND usr = ?2 AND expires > ?3";
    tx.all(sql, cells![tenant, user, crate::id::now()], |row| {
        let mark = Mark { request: row.string(2), tool: row.string(3), at: row.time(4) };
        Ok(Stored { conversation: row.string(0), kind: row.string(1), mark, expires: row.time(5) })
    })
}

pub fn read(tx: &mut Tx<'_>, holder: &Holder, tool_id: &str) -> Result<Marks> {
    let stored = of_user(tx, &holder.tenant, &holder.user)?;
    let latest = |kind| {
        stored
            .iter()
            .filter(|one| one.kind == kind && holder.sees(&one.conversation))
            .map(|one| &one.mark)
            .max_by_key(|mark| mark.at)
            .cloned()
    };
    let allowed = stored
        .iter()
        .any(|one| one.conversation == holder.conversation && one.kind.strip_prefix("allow:") == Some(tool_id));
    Ok(Marks { tainted: latest(TAINTED), confidential: latest(CONFIDENTIAL), allowed })
}

/// Whether this very holder has had a mark of this kind since `since`.
pub fn is_set(tx: &mut Tx<'_>, holder: &Holder, kind: &str, since: Time) -> Result<bool> {
    let sql = "SELECT at FROM marks WHERE tenant = ?1 AND usr = ?2 AND conversation = ?3 AND kind = ?4 AND at > ?5";
    Ok(tx.first(sql, cells![&holder.tenant, &holder.user, &holder.conversation, kind, since], |_| Ok(()))?.is_some())
}

pub fn set(tx: &mut Tx<'_>, holder: &Holder, kind: &str, mark: &Mark) -> Result<()> {
    let expires = mark.at + if kind.starts_with("allow:") { ALLOWANCE } else { LASTS };
    let sql = "INSERT INTO marks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
        ON CONFLICT (tenant, usr, conversation, kind) DO UPDATE SET request = ?5, tool = ?6, at = ?7, expires = ?8";
    tx.execute(
        sql,
        cells![&holder.tenant, &holder.user, &holder.conversation, kind, &mark.request, &mark.tool, mark.at, expires],
    )
    .map(drop)
}

/// Removes a user's marks and allowances, and returns how many there were.
pub fn clear(tx: &mut Tx<'_>, user: &Caller, by: &str) -> Result<u64> {
    let now = tx.now()?;
    tx.record(Event::new(Kind::Taint, now).by(user).with(|event| event.text("by", by).text("what", "cleared")));
    tx.execute("DELETE FROM marks WHERE tenant = ?1 AND usr = ?2", cells![&user.tenant, &user.user])
}

fn handle(tx: &Tx<'_>, tenant: &str, kind: &str, id: &str) -> String {
    tx.keys.digest(&json!(["handle", tenant, kind, id]).to_string())
}

/// The first to be given a handle keeps it. Returns whether that is this user.
pub fn mint(tx: &mut Tx<'_>, owner: &Caller, kind: &str, id: &str) -> Result<bool> {
    tx.execute(
        "INSERT INTO handles VALUES (?1, ?2) ON CONFLICT DO NOTHING",
        cells![&handle(tx, &owner.tenant, kind, id), &owner.user],
    )?;
    Ok(handle_owner(tx, &owner.tenant, kind, id)?.as_ref() == Some(&owner.user))
}

pub fn handle_owner(tx: &mut Tx<'_>, tenant: &str, kind: &str, id: &str) -> Result<Option<String>> {
    Ok(tx.texts("SELECT usr FROM handles WHERE handle = ?1", cells![&handle(tx, tenant, kind, id)])?.pop())
}
