//! Reading the audit log: searches, traces, samples and replays.

mod export;
mod replay;
mod search;
mod trace;

pub use export::Format;
use protocol::{
    Digest, Time,
    json::{At, Value},
};
pub(crate) use replay::shadow_screening;
pub use replay::{Difference, Replay};
pub use search::{Gist, Search, gist, moment};
use serde::Serialize;
pub use store::audit::Query;
use store::{
    audit::{self, Event, Kind},
    id,
};
pub use trace::{Moment, SideEffect, Trace};

use crate::{Error, Gateway, Person, Result};

#[derive(Debug, Serialize)]
pub struct RolloutStatus {
    pub live: Digest,
    pub candidate: Option<Digest>,
    /// Like `shadow`, or `tenants acme; 10% of users`.
    pub mode: String,
    /// The tools whose version differs in the candidate, or that only one of the two has.
    pub changed_tools: Vec<String>,
    /// The latest differences that the shadow recorded.
    pub differences: Vec<Value>,
}

impl Gateway {
    /// Moves in what this machine's processes have journalled, so that a search sees calls made a moment ago.
    pub async fn catch_up(&self) -> Result<()> {
        self.journal.drain(&self.store, false).await?;
        Ok(self.journal.drain_others(&self.store).await?)
    }

    pub async fn events(&self, person: &Person, query: Query) -> Result<Vec<Value>> {
        person.require_auditor()?;
        Ok(self.store.read(move |tx| audit::search(tx, &query)).await?)
    }

    /// Newest first.
    pub async fn search(&self, person: &Person, search: &Search) -> Result<Vec<Value>> {
        person.require_auditor()?;
        self.catch_up().await?;
        self.events(person, search.query()?).await
    }

    /// What an event keeps encrypted. The look goes on record first.
    pub async fn payload(&self, person: &Person, event: &str) -> Result<Option<Value>> {
        person.require_auditor()?;
        let (id, look) =
            (event.to_owned(), Event::note(Kind::Look, id::now(), &person.name(), &format!("the payload of {event}")));
        Ok(self
            .store
            .write(move |tx| {
                audit::payload(tx, &id).inspect(|found| found.iter().zip([look]).for_each(|(_, look)| tx.record(look)))
            })
            .await?)
    }

    /// A random set of reads that ran with nobody asked, for a person to look over.
    pub async fn sample(&self, person: &Person, search: &Search) -> Result<Vec<Value>> {
        person.require_auditor()?;
        self.catch_up().await?;
        let (query, count) = (search.query()?, search.limit.unwrap_or(10) as usize);
        let automatic =
            [("kind", "call"), ("effect", "read"), ("decision", "run")].map(|(name, text)| (name, text.to_owned()));
        let query = Query { members: [query.members.as_slice(), &automatic].concat(), ..query };
        Ok(self.store.session(move |session| session.snapshot(|tx| audit::sample(tx, &query, count.min(1000)))).await?)
    }

    pub async fn mark_checked(&self, person: &Person, request: &str, note: &str) -> Result<()> {
        let found = self.search(person, &Search { request: request.to_owned(), ..Search::default() }).await?;
        let request = found
            .first()
            .and_then(|event| event.text("request"))
            .filter(|own| *own == request)
            .ok_or_else(|| Error::NotFound(format!("There is no call {request}.")))?;
        let event = Event::note(Kind::Checked, id::now(), &person.name(), &protocol::text::clip(note, 2000))
            .with(|body| body.text("origin", request));
        let put = move |tx: &mut store::Tx<'_>| {
            tx.record(event);
            Ok(())
        };
        Ok(self.store.write(put).await?)
    }

    pub async fn alerts(&self, person: &Person) -> Result<Vec<store::alerts::Alert>> {
        person.require_auditor()?;
        Ok(self.store.read(|tx| store::alerts::recent(tx, 100)).await?)
    }

    pub async fn rollout(&self, person: &Person) -> Result<RolloutStatus> {
        let serving = self.serving.load_full();
        let (live, candidate) = (&serving.live.snapshot, serving.candidate.as_ref().map(|edition| &edition.snapshot));
        let mode = live.config.file.rollout.as_ref().map_or_else(
            || "none".to_owned(),
            |rollout| {
                let parts = [
                    rollout.shadow.then(|| "shadow".to_owned()),
                    (!rollout.tenants.is_empty()).then(|| format!("tenants {}", rollout.tenants.join(", "))),
                    rollout.percent.map(|percent| format!("{percent}% of users")),
                ];
                parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
            },
        );
        let version = |snapshot: &config::Snapshot, name: &String| snapshot.tools.get(name).map(|tool| tool.version);
        let differs = |next: &config::Snapshot| {
            live.tools
                .keys()
                .chain(next.tools.keys())
                .filter(|name| version(live, name) != version(next, name))
                .cloned()
                .collect::<std::collections::BTreeSet<_>>()
        };
        let began = self
            .snapshots(person)
            .await?
            .into_iter()
            .find(|(digest, _)| candidate.is_some_and(|next| next.digest == *digest))
            .map(|(_, at)| at);
        let differences = match began {
            Some(_) => {
                self.events(
                    person,
                    Query { members: vec![("kind", "shadow".to_owned())], since: began, limit: 50, ..Query::default() },
                )
                .await?
            }
            None => Vec::new(),
        };
        let changed_tools = candidate.map(|next| differs(next)).unwrap_or_default().into_iter().collect();
        Ok(RolloutStatus {
            live: live.digest,
            candidate: candidate.map(|next| next.digest),
            mode,
            changed_tools,
            differences,
        })
    }

    /// Each kept snapshot with the time at which it was first served, newest first.
    pub async fn snapshots(&self, person: &Person) -> Result<Vec<(Digest, Time)>> {
        person.require_auditor()?;
        Ok(self.store.read(store::catalog::snapshots).await?)
    }

    /// The files of the snapshot whose digest starts with `prefix`, without secrets.
    pub async fn snapshot_sources(&self, person: &Person, prefix: &str) -> Result<config::Sources> {
        let is_named = |(digest, _): &(Digest, Time)| digest.hex().starts_with(prefix.trim_start_matches("v1-"));
        match self.snapshots(person).await?.into_iter().filter(is_named).collect::<Vec<_>>().as_slice() {
            [(digest, _)] => self.sources(*digest).await,
            _ => Err(Error::NotFound(format!(
                "{prefix} does not name exactly one snapshot. `vouchsafe rollout history` lists them."
            ))),
        }
    }
}
