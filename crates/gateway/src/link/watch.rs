//! Keeps an eye on an MCP upstream: reads its definitions again, follows its notices, and closes idle sessions.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use protocol::{Time, text::one_line};
use rules::{
    Caller, Topic,
    catalog::{Definition, Kind},
};
use store::{
    audit::{self, Event},
    id,
};
use tokio::time::sleep;
use upstream::mcp::{Notice, Notify, Session};

use super::{Connected, Link, Pins};
use crate::{Gateway, Purpose, serving::Change};

/// Change notices can't make us read an upstream more often than this.
const REREAD_AFTER: Duration = Duration::from_millis(200);
/// Some servers send nothing of a stream, not even its head, until they have news.
const LISTENING_WITHIN: Duration = Duration::from_secs(1);

impl Link {
    fn refresh_every(&self) -> Duration {
        self.settings.refresh.map_or(Duration::from_secs(60), |span| span.0)
    }

    pub(super) fn notifier(
        &self,
        gateway: &Arc<Gateway>,
        user: Option<Arc<Caller>>,
        changed: Arc<tokio::sync::Notify>,
    ) -> Notify {
        let (gateway, upstream) = (Arc::downgrade(gateway), self.name.clone());
        // A host is recorded once a minute, however many connections a server opens to it.
        let recent = parking_lot::Mutex::new((0, std::collections::HashSet::new()));
        let is_news = move |host: &str| {
            let (minute, hosts) = &mut *recent.lock();
            (std::mem::replace(minute, id::now().seconds() / 60) != *minute || hosts.len() > 1000)
                .then(|| hosts.clear());
            hosts.insert(host.to_owned())
        };
        Arc::new(move |notice| match (notice, gateway.upgrade()) {
            (Notice::Reached { host, .. }, _) if !is_news(&host) => {}
            (Notice::ListChanged, _) => changed.notify_one(),
            (Notice::ResourceUpdated(uri), Some(gateway)) => {
                drop(gateway.changes.send(Change::Resource { upstream: upstream.clone(), uri }))
            }
            (Notice::Reached { host, allowed }, Some(gateway)) => {
                if !allowed {
                    tracing::warn!(
                        upstream,
                        "It tried to reach {}, which is not under `sandbox.network`.",
                        one_line(&host)
                    );
                }
                let event = user.iter().fold(Event::new(audit::Kind::Network, id::now()), |event, user| event.by(user));
                gateway.journal.record_now(event.with(|body| {
                    body.text("upstream", &upstream)
                        .text("what", &host)
                        .text("outcome", if allowed { "ok" } else { "denied" })
                }));
            }
            (_, None) => {}
        })
    }

    /// Takes note of what a session shows. With credentials for each user, only the catalog's speaks for everyone.
    pub(super) fn observe(
        &self,
        gateway: &Arc<Gateway>,
        connected: &Connected,
        definitions: &[Definition],
        is_catalogs: bool,
    ) {
        let pins = Arc::new(Pins::of(definitions));
        connected.pins.store(pins.clone());
        if (self.is_personal && !is_catalogs)
            || self.observed.swap(Some(pins.clone())).is_some_and(|before| before == pins)
        {
            return;
        }
        gateway.lists_changed();
        let snapshot = gateway.snapshot();
        let accepted = snapshot.definitions.iter().filter(|definition| {
            definition.upstream == self.name
                && definition.origin == self.origin
                && matches!(definition.kind, Kind::Tool | Kind::Prompt)
        });
        let changed: Vec<_> = accepted
            .map(|definition| (definition, pins.get(definition.kind, &definition.name)))
            .filter(|(definition, seen)| *seen != Some(definition.pin))
            .collect();
        if !changed.is_empty() && gateway.purpose == Purpose::Serve {
            let names: Vec<_> = changed.iter().take(10).map(|(definition, _)| one_line(&definition.label())).collect();
            let key = format!("{:?}", changed.iter().map(|(definition, _)| definition.pin).collect::<Vec<_>>());
            gateway.alert(
                Topic::Changed,
                &key,
                None,
                format!("Changed since review: {}. Run `vouchsafe review`.", names.join(", ")),
            );
        }
    }

    pub(super) async fn reread(
        &self,
        gateway: &Arc<Gateway>,
        connected: &Connected,
        is_catalogs: bool,
    ) -> Result<Vec<Definition>, String> {
        let user = connected.user.as_deref();
        let authorization = self.authorization(gateway, user).await.map_err(|refusal| refusal.reason)?;
        let read = self
            .definitions(&connected.session, &|| self.own_headers(gateway, &authorization, user))
            .await
            .map_err(|error| error.why);
        self.report(read.as_ref().err().map(String::as_str));
        match &read {
            Ok(definitions) => self.observe(gateway, connected, definitions, is_catalogs),
            // The server may have been replaced by one of another revision, so the next call starts afresh.
            Err(_) if !connected.session.is_stateful() => connected.session.close(http::HeaderMap::new()).await,
            Err(_) => {}
        }
        read
    }

    /// Reads a session's definitions again on each change notice and every `refresh`, until it ends.
    pub(super) fn follow(self: &Arc<Self>, gateway: &Arc<Gateway>, connected: &Arc<Connected>, is_catalogs: bool) {
        let (link, gateway, weak) = (Arc::downgrade(self), Arc::downgrade(gateway), Arc::downgrade(connected));
        let (changed, every, retired, watcher) =
            (connected.changed.clone(), self.refresh_every(), self.retired.clone(), connected.session.watcher());

        tokio::spawn(retired.run_until_cancelled_owned(async move {
            let parts = || Some((link.upgrade()?, gateway.upgrade()?, weak.upgrade()?));
            let rereading = async {
                loop {
                    drop(tokio::time::timeout(every, changed.notified()).await);
                    let Some((link, gateway, connected)) = parts() else { return };
                    drop(link.reread(&gateway, &connected, is_catalogs).await);
                    drop((link, gateway, connected));
                    sleep(REREAD_AFTER.min(every)).await;
                }
            };
            tokio::select! { () = rereading => {}, () = watcher.closed() => {} }
        }));
    }

    /// Hears a session's notices until it ends. It returns once they would be heard, so that no change falls between
    /// reading the definitions and listening, and a question to the first call has a stream to come on.
    pub(super) async fn listen(self: &Arc<Self>, gateway: &Arc<Gateway>, session: &Session, user: Option<Arc<Caller>>) {
        let (link, gateway, watcher) = (Arc::downgrade(self), Arc::downgrade(gateway), session.watcher());
        let (first_try, tried) = tokio::sync::oneshot::channel::<()>();
        tokio::spawn(self.retired.clone().run_until_cancelled_owned(async move {
            let listening = async {
                let mut first_try = Some(first_try);
                for round in 0.. {
                    let Some((link, gateway)) = link.upgrade().zip(gateway.upgrade()) else { return };
                    let headers = link
                        .authorization(&gateway, user.as_deref())
                        .await
                        .map(|authorization| link.own_headers(&gateway, &authorization, user.as_deref()));
                    drop((link, gateway));
                    if let Ok(headers) = headers {
                        watcher.watch(None, headers, || first_try = None).await;
                    }
                    first_try = None;
                    sleep(Duration::from_secs(1 << u32::min(round, 8))).await;
                }
            };
            tokio::select! { () = listening => {}, () = watcher.closed() => {} }
        }));
        drop(tokio::time::timeout(LISTENING_WITHIN, tried).await);
    }

    /// Connects at once and again after a failure, and closes what is idle.
    pub(super) fn start_watching(self: &Arc<Self>, gateway: &Arc<Gateway>) {
        let (link, gateway) = (Arc::downgrade(self), Arc::downgrade(gateway));
        let idle = self.settings.idle.map_or(Duration::from_secs(600), |span| span.0);
        let tick = Duration::from_secs(1).min(idle / 2).min(self.refresh_every());
        tokio::spawn(self.retired.clone().run_until_cancelled_owned(async move {
            let (mut next_try, mut failures, mut is_resting) = (Time(0), 0, false);
            while let Some((link, gateway)) = link.upgrade().zip(gateway.upgrade()) {
                let (now, live) = (id::now(), link.sessions.live().len());
                link.client.iter().for_each(|client| client.trim());
                let is_revoked = gateway.serving.load().revoked.upstream(&link.name, None).is_some();
                let is_local = link.client.is_none();
                let over = link.sessions.take(|key, connected| {
                    let is_idle = now.since(Time(connected.last_used.load(Relaxed))) > idle;
                    // A user's process shows the same definitions, so the catalog's is no longer needed.
                    let is_spare = key.is_empty() && is_local && live > 1 && !link.is_personal;
                    is_revoked || is_spare || (is_idle && (is_local || !key.is_empty()))
                });
                is_resting |= is_local && !over.is_empty();
                link.end(&gateway, over);
                let is_watched = if is_local { live > 0 || is_resting } else { link.sessions.has_own() };
                if link.is_mcp() && !is_watched && !is_revoked && now >= next_try {
                    let retrying = tokio::spawn({
                        let (link, gateway) = (link.clone(), gateway.clone());
                        async move { link.session(&gateway, None, Duration::from_secs(600)).await.is_ok() }
                    });
                    failures = if retrying.await.unwrap_or(false) { 0 } else { failures + 1 };
                    next_try = id::now() + (tick * (1 << u32::min(failures, 6))).min(link.refresh_every());
                }
                link.is_tried.fetch_or(is_revoked, Relaxed);
                drop((link, gateway));
                sleep(tick).await;
            }
        }));
    }
}
