//! The little that one node remembers between a client's messages. No approval, duplicate or mark depends on it.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use protocol::json::Document;
use rules::Caller;
use tokio::sync::{oneshot, watch};

use super::Client;

const MAX_SESSIONS: usize = 20_000;
const SESSION_IDLE: Duration = Duration::from_secs(3600);

/// What a legacy client has asked for.
struct Wishes {
    log_level: Option<&'static str>,
    uris: watch::Sender<BTreeSet<String>>,
    used: Instant,
}

type Senders<T> = Mutex<HashMap<String, oneshot::Sender<T>>>;

#[derive(Default)]
pub(super) struct Sessions {
    wishes: Mutex<HashMap<String, Wishes>>,
    running: Senders<()>,
    /// Our questions that wait for a legacy client's response. `None` is an error response.
    asked: Senders<Option<Document>>,
}

/// Waits for something that another message brings, and stops being listed when it is dropped.
pub(super) struct Waiting<'a, T> {
    list: &'a Senders<T>,
    key: String,
    receiver: oneshot::Receiver<T>,
}

impl<'a, T> Waiting<'a, T> {
    fn new(list: &'a Senders<T>, key: String) -> Self {
        let (sender, receiver) = oneshot::channel();
        list.lock().insert(key.clone(), sender);
        Self { list, key, receiver }
    }

    /// It never comes to one that a later request with the same id has displaced.
    pub(super) async fn arrival(&mut self) -> T {
        match (&mut self.receiver).await {
            Ok(value) => value,
            Err(_) => std::future::pending().await,
        }
    }
}

impl<T> Drop for Waiting<'_, T> {
    fn drop(&mut self) {
        self.receiver.close();
        let mut list = self.list.lock();
        list.get(&self.key).is_some_and(oneshot::Sender::is_closed).then(|| list.remove(&self.key));
    }
}

fn key(caller: &Caller, session: &str, id: &str) -> String {
    [&caller.tenant, &caller.user, session, id].join("\n")
}

impl Sessions {
    fn wishes<T>(&self, caller: &Caller, client: &Client, work: impl FnOnce(&mut Wishes) -> T) -> T {
        let (mut all, used) = (self.wishes.lock(), Instant::now());
        if all.len() >= MAX_SESSIONS {
            all.retain(|_, wishes| {
                wishes.uris.receiver_count() > 0
                    || (wishes.used.elapsed() < SESSION_IDLE && store::keys::random::<1>() < [128])
            });
        }
        let fresh = || Wishes { log_level: None, uris: watch::Sender::default(), used };
        let wishes = all.entry(key(caller, client.session.as_deref().unwrap_or_default(), "")).or_insert_with(fresh);
        wishes.used = used;
        work(wishes)
    }

    pub(super) fn set_log_level(&self, caller: &Caller, client: &Client, level: &'static str) {
        self.wishes(caller, client, |wishes| wishes.log_level = Some(level));
    }

    pub(super) fn log_level(&self, caller: &Caller, client: &Client) -> Option<&'static str> {
        let all = Some(self.wishes.lock()).filter(|all| !all.is_empty())?;
        all.get(&key(caller, client.session.as_deref().unwrap_or_default(), ""))?.log_level
    }

    /// The resources whose changes the client wants to hear of.
    pub(super) fn uris(&self, caller: &Caller, client: &Client) -> watch::Sender<BTreeSet<String>> {
        self.wishes(caller, client, |wishes| wishes.uris.clone())
    }

    pub(super) fn end(&self, caller: &Caller, client: &Client) {
        self.wishes.lock().remove(&key(caller, client.session.as_deref().unwrap_or_default(), ""));
    }

    /// With no session, a client cancels by closing the connection.
    pub(super) fn cancellable(&self, caller: &Caller, client: &Client, id: &str) -> Option<Waiting<'_, ()>> {
        let session = client.session.as_deref()?;
        Some(Waiting::new(&self.running, key(caller, session, id)))
    }

    pub(super) fn cancel(&self, caller: &Caller, client: &Client, id: &str) {
        let mut running = self.running.lock();
        let sessions = client.session.as_deref().into_iter().chain([""]);
        sessions
            .filter_map(|session| running.remove(&key(caller, session, id)))
            .for_each(|cancel| cancel.send(()).unwrap_or_default());
    }

    pub(super) fn ask(&self, caller: &Caller, id: &str) -> Waiting<'_, Option<Document>> {
        Waiting::new(&self.asked, key(caller, "", id))
    }

    /// Returns whether a call on this node was waiting for it.
    pub(super) fn answer(&self, caller: &Caller, id: &str, result: Option<Document>) -> bool {
        self.asked.lock().remove(&key(caller, "", id)).is_some_and(|waiting| waiting.send(result).is_ok())
    }
}
