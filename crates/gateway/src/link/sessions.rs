//! MCP sessions: one for everybody where the server keeps no state, and otherwise one for each user.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use arc_swap::{ArcSwap, ArcSwapOption};
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use protocol::{
    json::{At, json},
    mcp::Revision,
};
use rules::{
    Caller, Refusal,
    catalog::{Definition, Kind},
};
use upstream::{
    child::Launch,
    mcp::{Address, ConnectError, Options, Session},
};

use super::{Link, Pins};
use crate::Gateway;

/// A session that ends sooner than this after it began counts as a failure to start.
const STABLE_AFTER: Duration = Duration::from_secs(10);

pub(crate) struct Connected {
    pub(crate) session: Session,
    /// What this very session shows. Each send is checked against it.
    pub(crate) pins: ArcSwap<Pins>,
    /// Whose credentials it runs with; `None` for the gateway's own.
    pub(super) user: Option<Arc<Caller>>,
    /// That user's secrets in its environment.
    pub(crate) secrets: Vec<String>,
    pub(super) last_used: AtomicI64,
    /// Wakes the task that reads its definitions again.
    pub(super) changed: Arc<tokio::sync::Notify>,
}

type Opening = Shared<BoxFuture<'static, Result<Arc<Connected>, Refusal>>>;

struct Slot {
    opening: Opening,
    began: Instant,
    /// How many tries in a row have failed before this one.
    failures: u32,
}

impl Slot {
    fn live(&self) -> Option<Arc<Connected>> {
        self.opening.peek()?.as_ref().ok().filter(|connected| connected.session.is_alive()).cloned()
    }
}

#[derive(Default)]
pub(super) struct Sessions {
    everyones: ArcSwapOption<Connected>,
    /// By user. The gateway's own is under "".
    slots: Mutex<HashMap<String, Slot>>,
    is_stateful: AtomicBool,
}

impl Sessions {
    pub(super) fn live(&self) -> Vec<Arc<Connected>> {
        self.slots.lock().values().filter_map(Slot::live).collect()
    }

    pub(super) fn has_own(&self) -> bool {
        self.slots.lock().get("").and_then(Slot::live).is_some()
    }

    /// Forgets, and gives back, the sessions that `is_over` picks and no call is using.
    pub(super) fn take(&self, is_over: impl Fn(&str, &Connected) -> bool) -> Vec<Arc<Connected>> {
        let mut taken = Vec::new();
        self.slots.lock().retain(|key, slot| match slot.opening.peek() {
            Some(Ok(connected)) if connected.session.is_alive() => {
                let is_everyones = self.everyones.load().as_ref().is_some_and(|shared| Arc::ptr_eq(shared, connected));
                let is_done = Arc::strong_count(connected) <= 1 + usize::from(is_everyones) && is_over(key, connected);
                taken.extend(is_done.then(|| connected.clone()));
                (is_done && is_everyones).then(|| self.everyones.store(None));
                !is_done
            }
            Some(_) => slot.began.elapsed() < Duration::from_secs(60),
            None => true,
        });
        taken
    }
}

impl Link {
    /// The caller's session, opened if need be. `None` is the gateway's own, in which it reads definitions.
    pub(crate) async fn session(
        self: &Arc<Self>,
        gateway: &Arc<Gateway>,
        caller: Option<&Arc<Caller>>,
        within: Duration,
    ) -> Result<Arc<Connected>, Refusal> {
        let connected = match self.sessions.everyones.load_full().filter(|connected| connected.session.is_alive()) {
            Some(connected) => connected,
            None => Box::pin(self.open_session(gateway, caller, within)).await?,
        };
        if caller.is_some() && connected.session.is_stateful() {
            connected.last_used.store(store::id::now().0, Relaxed);
        }
        Ok(connected)
    }

    async fn open_session(
        self: &Arc<Self>,
        gateway: &Arc<Gateway>,
        caller: Option<&Arc<Caller>>,
        within: Duration,
    ) -> Result<Arc<Connected>, Refusal> {
        let is_per_user = || {
            !self.settings.shared
                && (self.is_personal || self.client.is_none() || self.sessions.is_stateful.load(Relaxed))
        };
        if caller.is_none() || !is_per_user() {
            let own = self.slot(gateway, None, within).await?;
            if !is_per_user() {
                self.sessions.everyones.store(Some(own.clone()));
            }
            if caller.is_none() || !is_per_user() {
                return Ok(own);
            }
        }
        self.slot(gateway, caller, within).await
    }

    async fn slot(
        self: &Arc<Self>,
        gateway: &Arc<Gateway>,
        caller: Option<&Arc<Caller>>,
        within: Duration,
    ) -> Result<Arc<Connected>, Refusal> {
        let key = caller.map(|caller| format!("{}\n{}", caller.tenant, caller.user)).unwrap_or_default();
        if let Some(connected) = self.sessions.slots.lock().get(&key).and_then(Slot::live) {
            return Ok(connected);
        }
        self.make_room(gateway, &key)?;
        let (opening, failures) = {
            let mut slots = self.sessions.slots.lock();
            let failures = slots.get(&key).map_or(Some(0), |slot| match slot.opening.peek() {
                None => None,
                Some(Ok(connected)) if connected.session.is_alive() => None,
                // A remote server that forgot a session, or a user who has yet to sign in, is no reason to hold off.
                Some(Ok(_)) if self.client.is_some() || slot.began.elapsed() > STABLE_AFTER => Some(0),
                Some(Err(refusal)) if refusal.code == rules::Code::SignInRequired => Some(0),
                Some(_) => (slot.failures == 0
                    || slot.began.elapsed() > Duration::from_millis(125 << slot.failures.min(5)))
                .then_some(slot.failures + 1),
            });
            if let Some(failures) = failures {
                // It goes on when its first caller gives up, because a first start can take a download.
                let task = tokio::spawn(self.clone().connect(gateway.clone(), caller.cloned()));
                let opening = task
                    .map(|joined| joined.unwrap_or_else(|error| Err(Refusal::unavailable(error.to_string()))))
                    .boxed()
                    .shared();
                tokio::spawn(opening.clone().map(drop));
                slots.insert(key.clone(), Slot { opening, began: Instant::now(), failures });
            }
            slots
                .get(&key)
                .map(|slot| (slot.opening.clone(), slot.failures))
                .ok_or_else(|| Refusal::unavailable("its session was lost"))?
        };
        let within = if failures > 1 && caller.is_some() { within.min(Duration::from_secs(3)) } else { within };
        match tokio::time::timeout(within, opening).await {
            Ok(Ok(connected)) if !connected.session.is_alive() => {
                Err(Refusal::unavailable(format!("{} keeps stopping, and is started again with back-off", self.name)))
            }
            Ok(opened) => opened,
            Err(_) => Err(Refusal::unavailable(format!("{} has not finished starting", self.name))),
        }
    }

    /// At the cap, the session that has been unused longest gives way.
    fn make_room(self: &Arc<Self>, gateway: &Arc<Gateway>, key: &str) -> Result<(), Refusal> {
        let most = self.settings.max_sessions.unwrap_or(if self.client.is_none() { 32 } else { 1024 });
        let is_full = || {
            let slots = self.sessions.slots.lock();
            slots.len() >= most
                && slots
                    .iter()
                    .filter(|(other, slot)| *other != key && (slot.opening.peek().is_none() || slot.live().is_some()))
                    .count()
                    >= most
        };
        if is_full() {
            let unused = self.sessions.live().into_iter().filter(|connected| Arc::strong_count(connected) <= 2);
            let oldest = unused.map(|connected| connected.last_used.load(Relaxed)).min();
            self.end(gateway, self.sessions.take(|_, connected| Some(connected.last_used.load(Relaxed)) == oldest));
        }
        if is_full() {
            Err(Refusal::unavailable(format!("all {most} of {}'s sessions are in use (max_sessions)", self.name)))
        } else {
            Ok(())
        }
    }

    pub(super) fn end(self: &Arc<Self>, gateway: &Arc<Gateway>, sessions: Vec<Arc<Connected>>) {
        for connected in sessions {
            let (link, gateway) = (self.clone(), gateway.clone());
            tokio::spawn(async move { link.close_one(&gateway, &connected).await });
        }
    }

    async fn close_one(&self, gateway: &Gateway, connected: &Connected) {
        let authorization = self.authorization(gateway, connected.user.as_deref()).await.unwrap_or_default();
        connected.session.close(self.own_headers(gateway, &authorization, connected.user.as_deref())).await;
    }

    /// Ends one user's session, so that the next starts with their credentials as they are now.
    pub(crate) fn end_session_of(self: &Arc<Self>, gateway: &Arc<Gateway>, user: &Caller) {
        self.end(
            gateway,
            self.sessions
                .live()
                .into_iter()
                .filter(|connected| connected.user.as_ref().is_some_and(|own| own.is(user)))
                .collect(),
        );
    }

    pub(crate) async fn close(&self, gateway: &Gateway) {
        self.retired.cancel();
        let sessions = self.sessions.live();
        let closing =
            futures_util::future::join_all(sessions.iter().map(|connected| self.close_one(gateway, connected)));
        drop(tokio::time::timeout(Duration::from_secs(1), closing).await);
    }

    async fn connect(
        self: Arc<Self>,
        gateway: Arc<Gateway>,
        caller: Option<Arc<Caller>>,
    ) -> Result<Arc<Connected>, Refusal> {
        let user = caller.clone().or_else(|| self.is_personal.then(|| Arc::new(self.catalog_user())));
        let authorization =
            self.authorization(&gateway, user.as_deref()).await.inspect_err(|_| self.is_tried.store(true, Relaxed))?;
        let address = match &self.client {
            Some(client) => Address::Url(client.clone()),
            None => {
                // The catalog is read in its user's home, so on a laptop a package is downloaded only once.
                let owner = caller.as_deref().cloned().unwrap_or_else(|| self.catalog_user());
                let whose = if self.settings.shared {
                    "shared".to_owned()
                } else {
                    rules::limits::bucket(&owner.tenant, "home", &owner.user)
                };
                Address::Command(Box::new(Launch {
                    argv: self.settings.command.iter().flatten().map(At::plain).collect(),
                    env: authorization.env.clone(),
                    secrets: authorization
                        .env
                        .iter()
                        .map(|(_, value)| value.clone())
                        .filter(|value| value.len() >= 8)
                        .collect(),
                    folder: self.folder.clone(),
                    home: gateway.data_dir.join("homes").join(&self.name).join(whose),
                    sandbox: self.grants.clone(),
                }))
            }
        };
        let changed = Arc::new(tokio::sync::Notify::new());
        let options = Options {
            name: self.name.clone(),
            revision: self.settings.protocol.as_deref().and_then(Revision::parse),
            relay: self.relay(),
            timeout: self.settings.timeout(),
            bounds: self.bounds,
            notify: self.notifier(&gateway, user.clone(), changed.clone()),
        };
        let headers = || self.own_headers(&gateway, &authorization, user.as_deref());
        let opened = async {
            let session = Session::connect(&address, options, &headers).await?;
            if caller.is_none() || session.is_stateful() {
                self.listen(&gateway, &session, user.clone()).await;
            }
            Ok((self.definitions(&session, &headers).await?, session))
        };
        let (definitions, session) = match opened.await {
            Ok(opened) => opened,
            Err(ConnectError { challenge: Some((status, challenge)), .. }) if self.is_personal => {
                self.is_tried.store(true, Relaxed);
                return Err(self.challenged(&gateway, user.as_deref(), &authorization, status, &challenge).await);
            }
            Err(ConnectError { why, .. }) => {
                self.forget_credentials();
                self.report(Some(&why));
                return Err(Refusal::unavailable(format!("{}: {why}", self.name)));
            }
        };
        self.report(None);
        self.sessions.is_stateful.store(session.is_stateful(), Relaxed);
        let last_used = AtomicI64::new(store::id::now().0 - i64::from(caller.is_none()));
        let connected = Arc::new(Connected {
            session,
            pins: ArcSwap::default(),
            user,
            secrets: authorization.secrets.clone(),
            last_used,
            changed,
        });
        self.observe(&gateway, &connected, &definitions, caller.is_none());
        self.follow(&gateway, &connected, caller.is_none());
        Ok(connected)
    }

    /// Reads all that the upstream says about itself.
    pub(super) async fn definitions(
        &self,
        session: &Session,
        headers: &(dyn Fn() -> http::HeaderMap + Sync),
    ) -> Result<Vec<Definition>, ConnectError> {
        let reported = session.server.text("version").filter(|_| self.client.is_none()).unwrap_or_default();
        let define = |kind, name: &str, body| Definition::new(&self.name, kind, name, self.origin, reported, body);
        let instructions = session.server.text("instructions").filter(|text| !text.is_empty());
        let mut found: Vec<_> = instructions
            .map(|text| define(Kind::Instructions, "", json!({ "instructions": text })))
            .into_iter()
            .collect();
        for kind in Kind::ALL {
            let is_wanted = match kind {
                Kind::Prompt => !self.settings.prompts.is_empty() && session.offers("prompts"),
                Kind::Resource | Kind::Template => !self.settings.resources.is_empty() && session.offers("resources"),
                Kind::Tool | Kind::Instructions => true,
            };
            let Some((method, member, key)) = kind.listing().filter(|_| is_wanted) else { continue };
            let items = session.list(method, member, self.most_tools, headers).await?;
            found.extend(
                items
                    .into_iter()
                    .filter_map(|item| item.text(key).map(str::to_owned).map(|name| define(*kind, &name, item))),
            );
        }
        Ok(found)
    }

    /// The upstream's definitions as they are now.
    pub(crate) async fn read(self: &Arc<Self>, gateway: &Arc<Gateway>) -> Result<Vec<Definition>, String> {
        let within = self.settings.timeout() + Duration::from_secs(if self.client.is_none() { 150 } else { 5 });
        let connected = self
            .session(gateway, None, within)
            .await
            .map_err(|refusal| refusal.reason.trim_start_matches(&format!("{}: ", self.name)).to_owned())?;
        self.reread(gateway, &connected, true).await
    }
}
