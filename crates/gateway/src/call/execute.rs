//! The stage that sends. Nothing else calls an upstream's tools, and each send uses up a [`Permit`].

use std::sync::{Arc, atomic::Ordering::Relaxed};

use protocol::{
    json::{Node, Object},
    mcp::{self, LOG_LEVELS},
    wire::Reply,
};
use rules::{Code, Refusal, catalog::Tool, screening::Secrets};
use tokio::time::{Instant, timeout_at};
use upstream::{Sent, mcp::Call};

use super::{Notes, Permit};
use crate::{
    Gateway,
    auth::CallClaims,
    link::Link,
    serving::{Edition, suspended},
};

const MAX_NOTE_SIZE: usize = 64 << 10;

/// What came of a send. None of it has been shown to anyone.
#[derive(Debug)]
pub(crate) enum Unscreened {
    /// With the credentials of this send that the config doesn't hold, for redaction.
    Answered(Reply, Vec<String>),
    NotSent(Refusal),
    Lost(String),
}

impl Gateway {
    /// A read ends at its deadline. A write is waited for as long as its caller likes, since a late reply is evidence.
    pub(crate) async fn execute(self: Arc<Self>, edition: Arc<Edition>, permit: Permit) -> Unscreened {
        // Revocations are read afresh, so one that came while the call waited still stops it.
        let serving = self.serving.load_full();
        let revoked = match &permit.on_behalf {
            Some((caller, tool)) => {
                serving.revoked.tool([&tool.name, &tool.id], tool.version, &tool.upstreams, Some(caller))
            }
            None => serving.revoked.upstream(&permit.target.upstream, None),
        };
        let link = match (revoked, serving.link(&edition, &permit.target)) {
            (Some(why), _) => return Unscreened::NotSent(suspended(why)),
            (None, None) => {
                return Unscreened::NotSent(suspended(format!(
                    "{} is no longer the upstream that was called",
                    permit.target.upstream
                )));
            }
            (None, Some(link)) => link.clone(),
        };
        drop(serving);
        let _slot = match link.breaker.enter(link.settings.max_in_flight.unwrap_or(512)) {
            Ok(slot) => slot,
            Err(why) => return Unscreened::NotSent(Refusal::unavailable(format!("{}: {why}", link.name))),
        };
        let sending = async {
            match self.send(&link, &permit, &edition.snapshot.secrets).await {
                // The first try provably did nothing, or was a read, and what stopped it has been put right.
                (_, true) => Box::pin(self.send(&link, &permit, &edition.snapshot.secrets)).await.0,
                (sent, false) => sent,
            }
        };
        let sent = match permit.operation {
            Some(_) => match self.drill.get() {
                None => sending.await,
                Some(drill) => {
                    Box::pin(drill.upset(&permit, sending, self.send(&link, &permit, &edition.snapshot.secrets))).await
                }
            },
            None => timeout_at(permit.deadline, sending)
                .await
                .unwrap_or_else(|_| Unscreened::Lost("it did not answer in time".to_owned())),
        };
        match &sent {
            Unscreened::Answered(reply, _) => link.breaker.report(!matches!(reply.status(), 502..=504)),
            Unscreened::NotSent(refusal) if refusal.code != Code::Unavailable => {}
            Unscreened::NotSent(_) | Unscreened::Lost(_) => link.breaker.report(false),
        }
        sent
    }

    /// Also returns whether one more try is both safe and worth it.
    #[expect(clippy::disallowed_methods, reason = "this is the one place that sends")]
    async fn send(self: &Arc<Self>, link: &Arc<Link>, permit: &Permit, secrets: &Secrets) -> (Unscreened, bool) {
        let (caller, tool) = permit.on_behalf.as_ref().map(|(caller, tool)| (caller, &**tool)).unzip();
        let (request, lasts, is_read) =
            (&permit.request, permit.deadline.duration_since(Instant::now()), permit.operation.is_none());
        let connected = match link.is_mcp() {
            true => link.session(self, caller, lasts * 9 / 10).await.map(Some),
            false => Ok(None),
        };
        let user = caller.map(|caller| &**caller);
        let (connected, authorization) = match connected {
            Ok(connected) if link.needs_authorization() => {
                match link.authorization(self, user.or(link.is_personal.then(|| link.catalog_user()).as_ref())).await {
                    Ok(authorization) => (connected, Some(authorization)),
                    Err(refusal) => return (Unscreened::NotSent(refusal), false),
                }
            }
            Ok(connected) => (connected, None),
            Err(refusal) => return (Unscreened::NotSent(refusal), false),
        };
        if let Some(why) = connected.as_ref().and_then(|connected| connected.pins.load().mismatch(&permit.target)) {
            return (Unscreened::NotSent(suspended(why)), false);
        }
        let also: Vec<_> = authorization
            .iter()
            .flat_map(|used| &used.secrets)
            .chain(connected.iter().flat_map(|connected| &connected.secrets))
            .cloned()
            .collect();
        let claims = CallClaims {
            upstream: &link.name,
            caller: user,
            tool,
            operation: permit.operation.as_deref(),
            request: Some(request),
            lasts,
        };
        let mut headers = link.headers(self, authorization.as_deref(), &claims);
        // A trace id could tie one user's calls together, so a third party doesn't get it.
        let traceparent = permit.relay.traceparent.as_deref().filter(|_| !permit.target.third_party);
        let sent = match (&connected, &link.client) {
            (Some(connected), _) => {
                let notes = permit.relay.notes.as_ref().zip(tool);
                let listener = notes.map(|(notes, tool)| |note: Node<'_>| pass_on(note, notes, tool, secrets, &also));
                let (capabilities, log_level) =
                    (permit.relay.capabilities, notes.and_then(|(notes, _)| notes.log_level));
                let listener = listener.as_ref().map(|listener| listener as _);
                connected
                    .session
                    .call(Call {
                        request,
                        headers,
                        deadline: permit.deadline,
                        capabilities,
                        listener,
                        log_level,
                        traceparent,
                        is_users: true,
                    })
                    .await
            }
            (None, Some(client)) => {
                headers.extend(
                    traceparent
                        .and_then(|parent| parent.try_into().ok())
                        .map(|parent| (http::HeaderName::from_static("traceparent"), parent)),
                );
                client.rest(request, headers, link.bounds, permit.deadline).await
            }
            (None, None) => Sent::NotSent("it has no address".to_owned()),
        };

        link.traffic.count(request, &sent);
        let has_ended = connected.is_some_and(|connected| !connected.session.is_alive());
        match sent {
            Sent::NotSent(why) => {
                (!has_ended).then(|| link.report(Some(&why)));
                (Unscreened::NotSent(Refusal::unavailable(format!("{}: {why}", link.name))), has_ended)
            }
            // A server's last words may quote what it was sent.
            Sent::Lost(why) => {
                (Unscreened::Lost(why.split(upstream::child::LAST_WORDS).next().unwrap_or_default().to_owned()), false)
            }
            Sent::Answered(reply) => {
                link.report_up();
                let (status, challenge) =
                    (reply.status(), || if link.is_mcp() { reply.error_text() } else { String::new() });
                let wants_scope = status == 403 && challenge().contains("insufficient_scope");
                match authorization.filter(|_| status == 401 || wants_scope) {
                    Some(used) => {
                        let refusal = Box::pin(link.challenged(self, user, &used, status, &challenge())).await;
                        (
                            if link.is_personal {
                                Unscreened::NotSent(refusal)
                            } else {
                                Unscreened::Answered(reply, also)
                            },
                            is_read,
                        )
                    }
                    None => (Unscreened::Answered(reply, also), is_read && has_ended && status == 400),
                }
            }
        }
    }
}

impl crate::link::Traffic {
    fn count(&self, request: &protocol::wire::Request, sent: &Sent<Reply>) {
        if !matches!(sent, Sent::NotSent(_)) {
            self.calls.fetch_add(1, Relaxed);
            self.bytes_out.fetch_add((request.target.len() + request.body.len()) as u64, Relaxed);
        }
        if let Sent::Answered(reply) = sent {
            self.bytes_in.fetch_add(reply.size() as u64, Relaxed);
        }
    }
}

/// Screens a progress or log notification, and hands it to the client unless that is too slow to take it.
fn pass_on(note: Node<'_>, notes: &Notes, tool: &Tool, secrets: &Secrets, also: &[String]) {
    let rank = |level: &str| LOG_LEVELS.iter().position(|known| *known == level);
    let screened = || {
        let params =
            note.get("params").filter(|params| params.raw().len() <= MAX_NOTE_SIZE && tool.returns.is_none())?;
        let redacted =
            tool.redaction.apply(params, secrets, also).map(protocol::json::Document::own).transpose().ok()?;
        let params = redacted.as_ref().map_or(params, |redacted| redacted.root());
        let copy = |object: Object, names: [&str; 3]| {
            names.into_iter().fold(object, |object, name| object.maybe_raw(name, params.get(name).map(Node::raw))).end()
        };
        let method = note.text("method")?;
        let params = match &*method {
            "notifications/progress" => copy(
                Object::default().raw("progressToken", notes.progress_token.as_ref()?),
                ["progress", "total", "message"],
            ),
            _ => (rank(&params.text("level")?)? >= rank(notes.log_level?)?)
                .then(|| copy(Object::default(), ["level", "logger", "data"]))?,
        };
        Some(mcp::notification(&method, &params))
    };
    screened().into_iter().for_each(|note| drop(notes.sender.try_send(note)));
}
