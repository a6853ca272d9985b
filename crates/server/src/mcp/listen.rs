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

pub(super) const LISTS: [List; 3] = [
    ("toolsListChanged", "notifications/tools/list_changed", |view| [&view.tools, ""]),
    ("promptsListChanged", "notifications/prompts/list_changed", |view| [&view.prompts, ""]),
    ("resourcesListChanged", "notifications/resources/list_changed", |view| [&view.resources, &view.templates]),
];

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
        let (filter, out) = request
            .get("notifications")
            .zip(request.out)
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
        drop(out.send(mcp::notification("notifications/subscriptions/acknowledged", &acknowledgement)).await);
        self.follow(request.principal, &lists, watch::Sender::new(uris), Some(&own), out).await;
        Ok(Outcome(Object::default(), own))
    }

    /// Runs until the token expires or is revoked, or the gateway stops. `own` is each notification's `_meta`.
    pub(super) async fn follow(
        &self,
        principal: &Principal,
        lists: &[List],
        uris: watch::Sender<BTreeSet<String>>,
        own: Option<&str>,
        out: &mpsc::Sender<String>,
    ) {
        let (gateway, caller, mut wanted) = (&self.gateway, &principal.caller, uris.subscribe());
        let (mut changes, mut view) = (gateway.changes(), gateway.view(caller));
        let notify = |method, params: Object| {
            drop(out.try_send(mcp::notification(method, &params.maybe_raw("_meta", own).end())))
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
