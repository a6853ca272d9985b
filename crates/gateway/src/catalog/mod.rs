//! What callers see of the catalog, and what people do to it: review, revoke and restore.

mod review;
mod search;
mod view;
mod words;

use std::{collections::BTreeMap, sync::Arc};

use protocol::{Digest, json::Value};
pub use review::{DiffLine, Item, Review, Standing};
use rules::{
    Caller,
    catalog::{Effect, Label},
};
use serde::Serialize;
use store::{
    catalog::{self, Revocable, Revocation},
    marks,
};
pub use view::View;
pub(crate) use view::Views;

pub use crate::serving::Change;
use crate::{Error, Gateway, Health, Person, Result, auth::token_id};

#[derive(Debug, Serialize)]
pub struct ToolInfo {
    pub name: String,
    pub description: String,
    pub effect: Effect,
    pub label: Label,
    pub version: Digest,
    pub upstreams: Vec<String>,
    pub roles: Vec<String>,
    /// Why it can't be called now, if it can't.
    pub suspended: Option<String>,
    #[serde(rename = "inputSchema")]
    pub input_schema: Value,
}

impl Gateway {
    /// The tools in a caller's view, the suspended ones too.
    pub fn tools(&self, caller: &Caller) -> Vec<ToolInfo> {
        let serving = self.serving.load();
        let edition = serving.edition(caller);
        let describe = |tool: &Arc<rules::catalog::Tool>| ToolInfo {
            name: tool.name.clone(),
            description: tool.description.clone(),
            effect: tool.effect,
            label: tool.label,
            version: tool.version,
            upstreams: tool.upstreams.clone(),
            roles: tool.roles.clone(),
            suspended: serving.suspension(edition, tool, None),
            input_schema: rules::schema::publish_input(tool.arguments.schema.source()),
        };
        edition.snapshot.tools.values().filter(|tool| tool.is_visible_to(&caller.roles)).map(describe).collect()
    }

    pub fn health(&self, person: &Person) -> Result<Vec<Health>> {
        person.require_auditor()?;
        let serving = self.serving.load();
        let by_name: BTreeMap<_, _> = serving
            .links()
            .map(|link| {
                ((link.name.clone(), link.origin), link.health(serving.revoked.upstream(&link.name, None).is_some()))
            })
            .collect();
        Ok(by_name.into_values().collect())
    }

    /// Whether every upstream has been tried.
    pub fn is_ready(&self) -> bool {
        self.serving.load().links().all(|link| link.is_tried.load(std::sync::atomic::Ordering::Relaxed))
    }

    pub async fn revocations(&self, person: &Person) -> Result<Vec<Revocation>> {
        person.require_auditor()?;
        Ok(self.store.read(catalog::revocations).await?)
    }

    /// The kill switch. Returns the name as it is kept, and how many waiting operations expired.
    pub async fn revoke(
        self: &Arc<Self>,
        person: &Person,
        kind: Revocable,
        name: &str,
        revoked: bool,
    ) -> Result<(String, usize)> {
        person.require_admin()?;
        let name = self.revocable_name(kind, name.trim(), revoked)?;
        let (kept, by) = (name.clone(), person.name());
        let changed = self.store.write(move |tx| catalog::set_revoked(tx, kind, &kept, &by, revoked)).await?;
        if !changed && !revoked {
            return Err(Error::NotFound(format!("The {kind} {name} is not revoked.")));
        }
        self.refresh().await;
        Ok((name, self.expire_revoked().await?))
    }

    /// A misspelt name would stop nothing, and say that it had.
    fn revocable_name(&self, kind: Revocable, name: &str, must_exist: bool) -> Result<String> {
        let serving = self.serving.load();
        let snapshots = || serving.editions().map(|edition| &edition.snapshot);
        let known: Vec<&str> = match kind {
            Revocable::Tool => snapshots()
                .flat_map(|snapshot| snapshot.tools.values().chain(snapshot.prompts.values()))
                .flat_map(|tool| [tool.name.as_str(), &tool.id])
                .collect(),
            Revocable::Upstream | Revocable::Credential => serving.links().map(|link| link.name.as_str()).collect(),
            Revocable::Token if name.matches('.').count() == 2 && name.starts_with("eyJ") => return Ok(token_id(name)),
            Revocable::Version => {
                let digits = name.trim_start_matches("v1-");
                let is_version =
                    (12..=64).contains(&digits.len()) && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
                return is_version.then(|| format!("v1-{digits}")).ok_or_else(|| {
                    Error::Invalid(
                        "A version is the digest that `vouchsafe tools` shows, or at least its first 12 digits."
                            .to_owned(),
                    )
                });
            }
            Revocable::User | Revocable::Token => vec![name],
        };
        let looked_for = if kind == Revocable::Credential { name.split(':').next().unwrap_or_default() } else { name };
        if name.is_empty() || (must_exist && !known.contains(&looked_for)) {
            return Err(Error::NotFound(format!(
                "There is no {kind} `{name}`; {}",
                config::diagnostic::suggest(looked_for, known)
            )));
        }
        Ok(name.to_owned())
    }

    fn require_self_or_admin(person: &Person, user: &Caller) -> Result<()> {
        if person.caller.is(user) { Ok(()) } else { person.require_admin() }
    }

    pub async fn marks(&self, person: &Person, user: &Caller) -> Result<Vec<marks::Stored>> {
        Self::require_self_or_admin(person, user)?;
        let user = user.clone();
        Ok(self.store.read(move |tx| marks::of_user(tx, &user.tenant, &user.user)).await?)
    }

    /// For a user who starts afresh. Returns how many marks there were.
    pub async fn clear_marks(&self, person: &Person, user: &Caller) -> Result<u64> {
        Self::require_self_or_admin(person, user)?;
        let (user, by) = (user.clone(), person.name());
        Ok(self.store.write(move |tx| marks::clear(tx, &user, &by)).await?)
    }
}
