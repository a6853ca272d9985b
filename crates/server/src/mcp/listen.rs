//! Tells clients when their lists, or the resources that they watch, have changed.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream::FuturesUnordered};
use gateway::{
    Principal,
    catalog::{Change, View},
};
use protocol::{
    json::{Node, Object, json},
    mcp::{self, Fault, code, meta},
};
use tokio::sync::{mpsc, watch};

use super::{Mcp, Outcome, Request};

const MAX_URIS: usize = 100;

/// Each list: its name in a filter, its notification, and its part of a view.
type List = (&'static str, &'static str, fn(&View) -> [&str; 2]);

const LISTS: [List; 3] = [
    ("toolsListChanged", "notifications/tools/list_changed", |view| [&view.tools, ""]),
    ("promptsListChanged", "notifications/prompts/list_changed", |view| [&view.prompts, ""]),
    ("resourcesListChanged", "notifications/resources/list_changed", |view| [&view.resources, &view.templates]),
];

/// What one client is told of. It borrows nothing, so a stream that stays open for hours need not keep its request.
pub(super) struct Subscription {
    lists: Vec<List>,
    uris: watch::Sender<BTreeSet<String>>,
    /// Each notification's `_meta`.
    own: Option<String>,
}

impl Subscription {
    /// A legacy client hears of every list, and of the resources that its session watches.
    pub(super) fn of_session(uris: watch::Sender<BTreeSet<String>>) -> Self {
        Self { lists: LISTS.to_vec(), uris, own: None }
    }

    /// The result of the request that began it, for when it ends.
    pub(super) fn outcome(&self) -> Outcome {
        Outcome(Object::default(), self.own.clone().unwrap_or_else(|| "{}".to_owned()))
    }
}

impl Mcp {
    pub(super) fn subscribe(&self, request: &Request<'_>) -> Result<(), Fault> {
        let (caller, uri) = (&request.principal.caller, request.text("uri")?);
        let uris = self.sessions.uris(caller, request.client);
        if request.method == "resources/unsubscribe" {
            uris.send_if_modified(|uris| uris.remove(&*uri));
        } else if self.gateway.subscribe(caller, &uri).is_none() {
            return Err(Fault::new(code::RESOURCE_NOT_FOUND, "Resource not found"));
        } else if uris.borrow().len() >= MAX_URIS || uri.len() > 2048 {
            return Err(Fault::invalid_params(format!(
                "A client may watch {MAX_URIS} resources, with URIs of 2048 bytes."
            )));
        } else {
            uris.send_if_modified(|uris| uris.insert(uri.into_owned()));
        }
        Ok(())
    }

    pub(super) async fn listen(&self, request: &Request<'_>) -> Result<Outcome, Fault> {
        let out = request.out.ok_or_else(|| {
            Fault::invalid_params("subscriptions/listen needs a client that accepts text/event-stream.")
        })?;
        let (subscription, acknowledgement) = self.agree(request).await?;
        drop(out.send(acknowledgement).await);
        self.follow(request.principal, &subscription, out).await;
        Ok(subscription.outcome())
    }

    /// As much of a `subscriptions/listen` as the caller may have, and the notification that says so.
    pub(super) async fn agree(&self, request: &Request<'_>) -> Result<(Subscription, String), Fault> {
        let filter = request
            .get("notifications")
            .ok_or_else(|| Fault::invalid_params("subscriptions/listen needs `notifications`."))?;
        self.view(request).await?;
        let lists: Vec<_> =
            LISTS.into_iter().filter(|(name, ..)| filter.get(name).and_then(Node::as_bool) == Some(true)).collect();
        let asked = filter.list("resourceSubscriptions").take(MAX_URIS).filter_map(Node::as_str);
        let uris: BTreeSet<_> = asked
            .filter(|uri| self.gateway.subscribe(&request.principal.caller, uri).is_some())
            .map(String::from)
            .collect();
        let agreed = lists.iter().fold(Object::default(), |agreed, (name, ..)| agreed.raw(name, "true"));
        let agreed =
            agreed.maybe_raw("resourceSubscriptions", (!uris.is_empty()).then(|| json!(uris).to_string()).as_deref());
        let own = Object::default().raw(meta::SUBSCRIPTION, request.id).end();
        let acknowledgement = Object::default().raw("_meta", &own).raw("notifications", &agreed.end()).end();
        let subscription = Subscription { lists, uris: watch::Sender::new(uris), own: Some(own) };
        Ok((subscription, mcp::notification("notifications/subscriptions/acknowledged", &acknowledgement)))
    }

    /// Runs until the token expires or is revoked, or the gateway stops.
    pub(super) async fn follow(&self, principal: &Principal, subscription: &Subscription, out: &mpsc::Sender<String>) {
        let Subscription { lists, uris, own } = subscription;
        let (gateway, caller, mut wanted) = (&self.gateway, &principal.caller, uris.subscribe());
        let (mut changes, mut view) = (gateway.changes(), gateway.view(caller));
        let notify = |method, params: Object| {
            drop(out.try_send(mcp::notification(method, &params.maybe_raw("_meta", own.as_deref()).end())))
        };
        let following = async {
            while gateway.person(principal).is_ok() {
                let allowed = |uri: &String| {
                    gateway
                        .subscribe(caller, uri)
                        .map(|(upstream, watching)| ((upstream, uri.clone()), Box::pin(watching)))
                };
                let (watched, mut watching): (Vec<_>, FuturesUnordered<_>) =
                    wanted.borrow_and_update().iter().filter_map(allowed).unzip();
                loop {
                    tokio::select! {
                        _ = wanted.changed() => break,
                        Some(()) = watching.next() => break,
                        change = changes.recv() => match change {
                            Ok(Change::Resource { upstream, uri }) => {
                                let is_watched = watched.iter().any(|(from, own)| (from, own) == (&upstream, &uri));
                                is_watched.then(|| notify("notifications/resources/updated", Object::default().text("uri", &uri)));
                            }
                            Ok(Change::Lists) | Err(_) => break,
                        },
                    }
                }
                let before = std::mem::replace(&mut view, gateway.view(caller));
                lists
                    .iter()
                    .filter(|(.., part)| part(&before) != part(&view))
                    .for_each(|(_, method, _)| notify(method, Object::default()));
            }
        };
        let lasts = principal.expires.since(store::id::now()).min(std::time::Duration::from_secs(365 * 86_400));
        drop(tokio::time::timeout(lasts, gateway.stopping.run_until_cancelled(following)).await);
    }
}
