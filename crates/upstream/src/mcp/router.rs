//! Hands the messages of a channel that many calls share to the call that each belongs to.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::Stream;
use parking_lot::Mutex;
use protocol::{
    json::{Document, Node},
    mcp::Message,
    wire::Reply,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    Notice, Notify,
    exchange::{Incoming, unasked},
};
use crate::Sent;

/// How many notifications may wait for one call before more are dropped.
const BACKLOG: usize = 64;

pub(super) struct Router {
    pub(super) name: u64,
    /// Each open request, and whether it is a call that could be asked a question.
    waiting: Mutex<HashMap<u64, (mpsc::Sender<Incoming>, bool)>>,
    notify: Notify,
    closed: CancellationToken,
}

/// Some servers send a numeric id back as a string.
pub(super) fn id_of(id: Node<'_>) -> Option<u64> {
    id.raw().trim_matches('"').parse().ok()
}

impl Router {
    pub(super) fn new(notify: Notify) -> Self {
        Self {
            name: RandomState::new().hash_one(0),
            waiting: Mutex::default(),
            notify,
            closed: CancellationToken::new(),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.closed.is_cancelled()
    }

    pub(super) fn close(&self) {
        self.closed.cancel();
    }

    pub(super) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub(super) fn expect(self: &Arc<Self>, id: u64, is_call: bool) -> Routed {
        let (sender, receiver) = mpsc::channel(BACKLOG + 2);
        self.waiting.lock().insert(id, (sender, is_call));
        Routed { id, receiver, router: self.clone() }
    }

    pub(super) fn forget(&self, id: u64) {
        self.waiting.lock().remove(&id);
    }

    /// Ends one request, or with `None` every one.
    pub(super) fn end(&self, id: Option<u64>, outcome: impl Fn() -> Sent<Reply>) {
        for (_, (sender, _)) in self.waiting.lock().extract_if(|open, _| id.is_none_or(|id| id == *open)) {
            drop(sender.try_send(Incoming::End(outcome())));
        }
    }

    pub(super) fn notice(&self, method: &str, params: Option<Node<'_>>) {
        if method.ends_with("/list_changed") {
            (self.notify)(Notice::ListChanged);
        } else if let Some(uri) =
            params.filter(|_| method == "notifications/resources/updated").and_then(|params| params.text("uri"))
        {
            (self.notify)(Notice::ResourceUpdated(uri.into_owned()));
        }
    }

    /// Returns a message to send back, where the server asked something that no call can take.
    pub(super) fn route(&self, document: Document) -> Option<String> {
        let waiting = self.waiting.lock();
        // A log line or a question names no request. With several open it could reach the wrong caller.
        let only_call = || {
            let mut calls = waiting.values().filter(|(_, is_call)| *is_call);
            calls.next().filter(|_| calls.next().is_none())
        };
        let (owner, is_droppable) = match Message::read(document.root()).ok()? {
            Message::Response { id, .. } => (waiting.get(&id_of(id?)?), false),
            Message::Notification { method, params } => match &*method {
                "notifications/progress" => (waiting.get(&id_of(params?.get("progressToken")?)?), true),
                "notifications/message" => (only_call(), true),
                _ => {
                    self.notice(&method, params);
                    return None;
                }
            },
            Message::Request { id, method, .. } => match only_call().filter(|(sender, _)| sender.capacity() > 1) {
                None => return Some(unasked(id.raw(), &method)),
                call => (call, false),
            },
        };
        let (sender, _) = owner.filter(|(sender, _)| !is_droppable || sender.capacity() > 2)?;
        drop(sender.try_send(Incoming::Message(Arc::new(document))));
        None
    }
}

pub(super) struct Routed {
    id: u64,
    receiver: mpsc::Receiver<Incoming>,
    router: Arc<Router>,
}

impl Stream for Routed {
    type Item = Incoming;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Incoming>> {
        self.receiver.poll_recv(context)
    }
}

impl Drop for Routed {
    fn drop(&mut self) {
        self.router.forget(self.id);
    }
}
