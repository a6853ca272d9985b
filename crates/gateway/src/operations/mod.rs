//! Operations once they are open: driving them, and what people do to them.

mod card;
mod decide;
mod drive;
mod plan;
mod recheck;

use std::time::Duration;

pub use card::Card;
pub use decide::Resolution;
pub(crate) use plan::Next;
use rules::operation::{Operation, State, Status};
use store::ledger::{self, Filter};
use tokio::time::{Instant, sleep};

use crate::{Error, Gateway, Person, Result};

/// Which operations to list.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    /// Only those that the person could say yes to now.
    pub waiting_for_me: bool,
    pub state: Option<State>,
    pub user: Option<String>,
    /// Only ids below this one, for paging.
    pub before: Option<String>,
    pub limit: usize,
}

fn missing(id: &str) -> Error {
    Error::NotFound(format!("There is no operation {}.", protocol::text::clip(id, 64)))
}

impl Gateway {
    pub(crate) async fn operation(&self, id: &str) -> Result<Operation> {
        let wanted = id.to_owned();
        self.store.peek(move |tx| ledger::get(tx, &wanted)).await?.ok_or_else(|| missing(id))
    }

    /// One that is none of this person's business answers like a missing one.
    async fn operation_for(&self, person: &Person, id: &str) -> Result<Operation> {
        Some(self.operation(id).await?)
            .filter(|operation| person.is_auditor || operation.concerns(&person.caller))
            .ok_or_else(|| missing(id))
    }

    /// Newest first.
    pub async fn operations(&self, person: &Person, listing: &Listing) -> Result<Vec<Card>> {
        let (me, limit) = (person.caller.clone(), listing.limit.clamp(1, 1000));
        let (sees_all, is_inbox) =
            (person.is_auditor && (person.is_operator || !listing.waiting_for_me), listing.waiting_for_me);
        let state = if is_inbox { Some(State::Pending) } else { listing.state };
        // Approvers see others' operations only while those are pending, which keeps the search small.
        let user =
            listing.user.clone().or_else(|| (!sees_all && state != Some(State::Pending)).then(|| me.user.clone()));
        let mut filter = Filter {
            tenant: (!sees_all).then(|| me.tenant.clone()),
            user,
            state,
            before: listing.before.clone(),
            limit: limit as i64,
            ..Filter::default()
        };
        let find = move |tx: &mut store::Tx<'_>| {
            let mut found = Vec::new();
            loop {
                let page = ledger::list(tx, &filter)?;
                let is_last = page.len() < limit;
                filter.before = page.last().map(|operation| operation.id.clone());
                found.extend(page.into_iter().filter(|operation| {
                    sees_all || if is_inbox { operation.waits_for(&me) } else { operation.concerns(&me) }
                }));
                if is_last || found.len() >= limit {
                    return Ok(found);
                }
            }
        };
        Ok(self
            .store
            .read(find)
            .await?
            .iter()
            .take(limit)
            .map(|operation| Card::of(operation, &[], Some(person)))
            .collect())
    }

    /// Waits while an operation is on its way to an outcome, on whichever node. With `patiently`, also while it waits
    /// for people or for evidence.
    pub(crate) async fn await_operation(
        &self,
        mut operation: Operation,
        within: Duration,
        patiently: bool,
    ) -> Operation {
        let (until, mut pause) = (Instant::now() + within, Duration::from_millis(5));
        let is_moving = |operation: &Operation| match operation.state {
            State::Approved => {
                operation.due.is_some_and(|due| due <= store::id::now() + Duration::from_millis(300))
                    || operation.yeses.last().is_some_and(|yes| store::id::now().since(yes.at).as_secs() < 2)
            }
            State::Running => operation.open_action().is_none_or(|action| action.status == Status::Sent),
            _ => false,
        };
        while (is_moving(&operation) || (patiently && operation.state.is_open()))
            && Instant::now() < until
            && !self.stopping.is_cancelled()
        {
            sleep(pause.min(until - Instant::now())).await;
            pause = (pause * 2).min(Duration::from_millis(200));
            operation = self.operation(&operation.id).await.unwrap_or(operation);
        }
        operation
    }

    /// Resolves once an operation no longer needs its user's confirmation, which may come on another node or page.
    pub async fn confirmed_elsewhere(&self, id: &str) {
        while self.operation(id).await.map_or(true, |operation| operation.needs_confirming()) {
            sleep(Duration::from_millis(200)).await;
        }
    }
}
