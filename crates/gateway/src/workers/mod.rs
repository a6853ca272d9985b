//! What a serving node does in the background. There is no leader: shared work is claimed by lease.

mod notify;
mod probes;

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rules::operation::Event;
use store::{audit, id, ledger, retention};

use crate::{Gateway, call::Relay};

/// The most operations that one node recovers at once.
const MAX_WOKEN: usize = 256;

impl Gateway {
    /// Runs `work` again and again, with a pause between, until the gateway stops.
    fn every<Done: Future<Output = ()> + Send>(
        self: &Arc<Self>,
        pause: Duration,
        work: impl Fn(Arc<Self>) -> Done + Send + 'static,
    ) {
        let gateway = self.clone();
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            loop {
                work(gateway.clone()).await;
                tokio::time::sleep(pause).await;
            }
        }));
    }

    pub(crate) fn start_workers(self: &Arc<Self>) {
        let (millis, seconds) = (Duration::from_millis, Duration::from_secs);
        self.every(millis(150), async |gateway| gateway.refresh().await);
        self.every(millis(100), async |gateway| drop(gateway.journal.drain(&gateway.store, false).await));
        self.every(seconds(5), async |gateway| drop(gateway.journal.drain_others(&gateway.store).await));
        let woken = Arc::new(Mutex::default());
        self.every(millis(100), move |gateway| gateway.wake_due(woken.clone()));
        self.every(millis(500), async |gateway| gateway.deliver_alerts().await);
        let schedule = Arc::new(Mutex::default());
        self.every(millis(100), move |gateway| gateway.run_probes(schedule.clone()));
        self.every(seconds(2), async |gateway| gateway.flush_telemetry().await);
        self.every(seconds(30), async |gateway| {
            gateway.serving.load().issuers.trim(id::now());
            gateway.users.trim(id::now());
            if let Err(error @ store::Error::Refused(_)) = gateway.store.write(audit::checkpoint).await {
                tracing::error!("{error}");
            }
        });
        let last_pruned = Arc::new(Mutex::new(protocol::Time(0)));
        self.every(seconds(1), move |gateway| gateway.prune(last_pruned.clone()));
    }

    /// Expires, starts and recovers the operations whose time has come, whichever node left them.
    async fn wake_due(self: Arc<Self>, woken: Arc<Mutex<HashSet<String>>>) {
        for id in self.store.peek(|tx| ledger::due(tx, MAX_WOKEN as i64)).await.unwrap_or_default() {
            if woken.lock().len() < MAX_WOKEN && woken.lock().insert(id.clone()) {
                let (gateway, woken) = (self.clone(), woken.clone());
                tokio::spawn(async move {
                    if let Err(error) = gateway.apply_and_drive(&id, Event::Wake, Relay::default()).await {
                        tracing::warn!(operation = id, "The operation could not be woken: {error}");
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                    woken.lock().remove(&id);
                });
            }
        }
    }

    async fn prune(self: Arc<Self>, last: Arc<Mutex<protocol::Time>>) {
        let kept = self.snapshot().config.file.retention.clone();
        let kept = retention::Retention { events: kept.events.0, payloads: kept.payloads.0 };
        let pause = [kept.events, kept.payloads]
            .into_iter()
            .flatten()
            .fold(Duration::from_secs(600), |pause, kept| pause.min(kept / 4));
        if *last.lock() + pause <= id::now() {
            while self.store.write(move |tx| retention::prune(tx, kept)).await.unwrap_or(false) {}
            *last.lock() = id::now();
        }
    }
}
