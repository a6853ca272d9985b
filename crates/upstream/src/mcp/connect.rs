//! Finds out which revision an upstream speaks, and opens a session in it.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use http::HeaderMap;
use protocol::{
    json::{self, At, Node, Value, json},
    mcp::{self, Revision, code, meta},
    text::{clip, one_line},
    wire::Reply,
};

use super::{Options, Peer, Session, Transport, pipe::Pipe, router::Router, streamable::Endpoint};
use crate::{Sent, child::Launch, http::Client};

/// An old server may stay silent on `server/discover`.
const PROBE: Duration = Duration::from_secs(3);
/// A package runner may have to download the server first.
const FIRST_START: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub enum Address {
    Url(Arc<Client>),
    Command(Box<Launch>),
}

#[derive(Debug, Clone)]
pub struct ConnectError {
    pub why: String,
    /// The status and the `WWW-Authenticate` header, if it answered 401 or 403.
    pub challenge: Option<(u16, String)>,
}

impl From<String> for ConnectError {
    fn from(why: String) -> Self {
        Self { why, challenge: None }
    }
}

impl ConnectError {
    pub(super) fn of(method: &str, reply: &Reply) -> Self {
        let said = one_line(&clip(&reply.error_text(), 200));
        match reply.status() {
            status @ (401 | 403) => Self {
                why: format!("it answered HTTP {status}: it wants a sign-in, or refuses the credential under `auth`"),
                challenge: Some((status, reply.error_text())),
            },
            0 | 200 => format!("{method} failed: {said}").into(),
            status => format!("{method} got HTTP {status} {said}").into(),
        }
    }
}

type Headers<'a> = &'a (dyn Fn() -> HeaderMap + Sync);

impl Session {
    pub async fn connect(address: &Address, options: Options, headers: Headers<'_>) -> Result<Self, ConnectError> {
        Peer::connect(address, options, headers).await.map(|peer| Self(Arc::new(peer)))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.router.close();
    }
}

impl Peer {
    async fn connect(address: &Address, options: Options, headers: Headers<'_>) -> Result<Self, ConnectError> {
        let mut session = Self::open(address, &options, false, headers).await?;
        let (is_local, began) = (matches!(address, Address::Command(_)), std::time::Instant::now());
        if options.revision.is_none_or(Revision::is_modern) {
            let within = match (options.revision, is_local) {
                (Some(_), true) => FIRST_START.max(options.timeout),
                (Some(_), false) => options.timeout,
                (None, _) => PROBE.min(options.timeout),
            };
            match session.discover(headers, within).await {
                Ok(()) => return Ok(session),
                Err(error) if error.challenge.is_some() || options.revision.is_some() => return Err(error),
                Err(_) if session.is_alive() => {}
                Err(_) => session = Self::open(address, &options, false, headers).await?,
            }
        }
        let within = if is_local { FIRST_START.max(options.timeout) } else { options.timeout };
        let is_silent = options.revision.is_none() && began.elapsed() >= PROBE.min(options.timeout);
        match session.initialize(headers, within).await {
            Ok(()) => Ok(session),
            Err((error, _)) if error.challenge.is_some() => Err(error),
            // A modern server that was only slow to start refuses the handshake, and is ready by now.
            Err((_, Some(200 | 400 | 404)))
                if is_silent && session.discover(headers, options.timeout).await.is_ok() =>
            {
                Ok(session)
            }
            Err((error, Some(400 | 404 | 405))) if !is_local => {
                let mut session = Self::open(address, &options, true, headers).await.map_err(|_| error)?;
                session.initialize(headers, within).await.map(|()| session).map_err(|(error, _)| error)
            }

            // An old one that was slow to start may have died of the probe only now.
            Err(_) if is_local && options.revision.is_none() && !session.is_alive() => {
                let mut session = Self::open(address, &options, false, headers).await?;
                session.initialize(headers, within).await.map(|()| session).map_err(|(error, _)| error)
            }
            Err((error, _)) => Err(error),
        }
    }

    async fn open(
        address: &Address,
        options: &Options,
        old_sse: bool,
        headers: Headers<'_>,
    ) -> Result<Self, ConnectError> {
        let router = Arc::new(Router::new(options.notify.clone()));
        let transport = match address {
            Address::Url(client) if old_sse => {
                Transport::Pipe(Pipe::over_sse(client, &router, options, headers()).await?)
            }
            Address::Url(client) => {
                Transport::Streamable(Arc::new(Endpoint::new(client.clone(), router.clone(), options.bounds)))
            }
            Address::Command(launch) => Transport::Pipe(Pipe::to_child(launch, &router, options)?),
        };
        Ok(Self {
            options: options.clone(),
            transport,
            router,
            revision: Revision::MODERN,
            server: Value::Null,
            next_id: AtomicU64::new(1),
            parked: Default::default(),
        })
    }

    fn remember(&mut self, result: Node<'_>, info: Option<Node<'_>>) {
        let capabilities = result.get("capabilities").map(Node::to_value);
        self.server = json!({ "capabilities": capabilities, "instructions": result.text("instructions"), "version": info.and_then(|info| info.text("version")) });
    }

    async fn discover(&mut self, headers: Headers<'_>, within: Duration) -> Result<(), ConnectError> {
        self.revision = Revision::MODERN;
        let speaks_ours = |list: Option<Node<'_>>| {
            list.into_iter()
                .flat_map(Node::elements)
                .any(|version| version.as_str().is_some_and(|version| version == Revision::MODERN.as_str()))
        };
        let mut reply = self.ask("server/discover", &json!({}), &headers(), within).await.answered()?;
        if reply.error_code() == Some(code::UNSUPPORTED_VERSION)
            && speaks_ours(reply.rpc("error").and_then(|error| error.get("data")?.get("supported")))
        {
            reply = self.ask("server/discover", &json!({}), &headers(), within).await.answered()?;
        }
        let result = reply
            .result()
            .filter(|result| speaks_ours(result.get("supportedVersions")))
            .ok_or_else(|| ConnectError::of("server/discover", &reply))?;
        self.remember(result, result.get("_meta").and_then(|extra| extra.get(meta::SERVER)));
        Ok(())
    }

    /// An error comes with the status of the reply, if there was one.
    async fn initialize(&mut self, headers: Headers<'_>, within: Duration) -> Result<(), (ConnectError, Option<u16>)> {
        self.revision = self.options.revision.unwrap_or(Revision::LEGACY);
        let parse = |text: &str| json::parse(text).unwrap_or_default();
        let params = json!({ "protocolVersion": self.revision.as_str(), "capabilities": parse(&self.options.relay.to_json()), "clientInfo": parse(mcp::IMPLEMENTATION) });
        let reply =
            self.ask("initialize", &params, &headers(), within).await.answered().map_err(|why| (why.into(), None))?;
        let result = reply.result().ok_or_else(|| (ConnectError::of("initialize", &reply), Some(reply.status())))?;
        let offered = result.text("protocolVersion").unwrap_or_default();
        let revision = Revision::parse(&offered).filter(|revision| !revision.is_modern());
        self.revision = revision.ok_or_else(|| {
            (format!("it speaks only MCP {}, which is not supported", one_line(&clip(&offered, 20))).into(), None)
        })?;
        self.remember(result, result.get("serverInfo"));
        if let Sent::NotSent(why) | Sent::Lost(why) =
            self.transport.tell(mcp::notification("notifications/initialized", "{}"), self.revision, headers()).await
        {
            return Err((why.into(), None));
        }
        // Each caller's own level is applied as messages come back.
        if self.server.at("capabilities").get("logging").is_some() {
            self.ask("logging/setLevel", &json!({ "level": "debug" }), &headers(), PROBE).await;
        }
        Ok(())
    }
}
