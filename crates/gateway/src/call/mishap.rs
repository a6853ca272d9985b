//! The faults that a drill puts between a write and its upstream.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{sync::Notify, time::sleep_until};

use super::{Permit, Unscreened};
use crate::{Error, Gateway, Result};

rules::words! {
    Mishap {
        /// The reply comes after the step's deadline.
        Timeout = "timeout",
        LostReply = "lost_reply",
        LostRequest = "lost_request",
        /// Where the step declares `resend`, the request arrives twice and is answered twice.
        Doubled = "doubled",
        /// The gateway dies once the upstream has acted.
        Restart = "restart",
    }
}

#[derive(Default)]
pub struct Drill {
    /// What is to befall which write, counted from 0.
    pub plan: Option<(Mishap, usize)>,
    /// How many writes have been sent.
    pub writes: AtomicUsize,
    /// Tells the drill to kill the gateway.
    pub crash: Notify,
}

impl Drill {
    pub(super) async fn upset<T>(
        &self,
        permit: &Permit,
        send: impl Future<Output = Unscreened>,
        again: impl Future<Output = (Unscreened, T)>,
    ) -> Unscreened {
        let (place, lost) = (self.writes.fetch_add(1, Relaxed), || Unscreened::Lost("a drill lost it".to_owned()));
        let mishap = self.plan.filter(|(_, at)| *at == place).map(|(mishap, _)| mishap);
        if mishap == Some(Mishap::LostRequest) {
            return lost();
        }
        let sent = send.await;
        match mishap {
            Some(Mishap::Timeout) => sleep_until(permit.deadline + Duration::from_millis(300)).await,
            Some(Mishap::LostReply) => return lost(),
            Some(Mishap::Doubled) if permit.is_repeatable => drop(again.await),
            Some(Mishap::Restart) => {
                self.crash.notify_one();
                std::future::pending::<()>().await;
            }
            _ => {}
        }
        sent
    }
}

impl Gateway {
    pub fn run_drill(&self, drill: Arc<Drill>) -> Result<()> {
        if drill.plan.is_some() && self.snapshot().config.file.environment == "production" {
            return Err(Error::Invalid("A drill is never run with `environment: production`.".to_owned()));
        }
        self.drill.set(drill).map_err(|_| Error::Conflict("A drill is already running.".to_owned()))
    }
}
