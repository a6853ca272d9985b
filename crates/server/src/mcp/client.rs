//! Which revision a client speaks and what it can answer. A modern one says so in each request. A legacy one says it
//! once, and its session id carries that to every node.

use http::HeaderMap;
use protocol::{
    json::{Kind, Node},
    mcp::{Capabilities, Fault, Message, Revision, code, header, meta},
};

use crate::front::text;

#[derive(Debug, Clone)]
pub(super) struct Client {
    pub(super) revision: Revision,
    pub(super) capabilities: Capabilities,
    /// It proves nothing: whatever is kept under it is kept for one caller.
    pub(super) session: Option<String>,
}

fn mismatch(name: &str) -> Fault {
    Fault::new(code::HEADER_MISMATCH, format!("Header mismatch: {name} is missing, or does not match the body"))
}

impl Client {
    /// What is assumed of a client that says nothing.
    pub(super) const SILENT: Self = Self {
        revision: Revision::V2025_03_26,
        capabilities: Capabilities { forms: false, sampling: false, roots: false },
        session: None,
    };

    fn initialize(params: Option<Node<'_>>) -> Self {
        let asked = params.and_then(|params| Revision::parse(&params.text("protocolVersion")?));
        let revision = asked.filter(|revision| !revision.is_modern()).unwrap_or(Revision::LEGACY);
        let capabilities =
            params.and_then(|params| params.get("capabilities")).map(Capabilities::read).unwrap_or_default();
        let kinds = [("e", capabilities.forms), ("s", capabilities.sampling), ("r", capabilities.roots)];
        let kinds: String = kinds.into_iter().filter(|(_, has)| *has).map(|(letter, _)| letter).collect();
        let random = u128::from_le_bytes(store::keys::random());
        Self { revision, capabilities, session: Some(format!("{revision}.{kinds}.{random:032x}")) }
    }

    /// A legacy client, from its headers.
    pub(super) fn resume(headers: &HeaderMap) -> Result<Self, Fault> {
        let session = text(headers, header::SESSION).filter(|session| session.len() <= 64);
        let mut parts = session.unwrap_or_default().split('.');
        let (agreed, kinds) = (
            parts.next().and_then(Revision::parse).filter(|revision| !revision.is_modern()),
            parts.next().unwrap_or_default(),
        );
        let named = text(headers, header::VERSION)
            .map(|named| Revision::parse(named).ok_or_else(|| Fault::unsupported_version(named)));
        Ok(Self {
            revision: named.transpose()?.or(agreed).unwrap_or(Self::SILENT.revision),
            capabilities: Capabilities {
                forms: kinds.contains('e'),
                sampling: kinds.contains('s'),
                roots: kinds.contains('r'),
            },
            session: session.map(str::to_owned),
        })
    }

    /// The client of one message. `known` gives what a handshake has settled.
    pub(super) fn of(
        message: &Message<'_>,
        headers: Option<&HeaderMap>,
        known: impl FnOnce() -> Result<Self, Fault>,
    ) -> Result<Self, Fault> {
        let Message::Request { method, params, .. } = message else { return known() };
        let own = params.and_then(|params| params.get("_meta"));
        let Some(named) = own.and_then(|own| own.text(meta::VERSION)) else {
            let is_modern =
                headers.is_some_and(|headers| text(headers, header::VERSION) == Some(Revision::MODERN.as_str()));
            return match &**method {
                "initialize" if !is_modern || params.is_some_and(|params| params.get("protocolVersion").is_some()) => {
                    Ok(Self::initialize(*params))
                }
                _ if is_modern || method == "server/discover" => {
                    Err(Fault::invalid_params(format!("`_meta` needs {} and {}.", meta::VERSION, meta::CAPABILITIES)))
                }
                _ => known(),
            };
        };
        if headers.is_some_and(|headers| text(headers, header::VERSION) != Some(&named)) {
            return Err(mismatch("MCP-Protocol-Version"));
        }
        let revision = Revision::parse(&named).ok_or_else(|| Fault::unsupported_version(&named))?;
        if !revision.is_modern() {
            return known();
        }
        let declared =
            own.and_then(|own| own.get(meta::CAPABILITIES)).filter(|declared| declared.kind() == Kind::Object);
        let declared = declared
            .ok_or_else(|| Fault::invalid_params(format!("`_meta` needs {}, as an object.", meta::CAPABILITIES)))?;
        headers.map_or(Ok(()), |headers| check_mirrors(headers, method, *params))?;
        // On stdio one channel carries every request, so a cancellation names its request there.
        Ok(Self { revision, capabilities: Capabilities::read(declared), session: headers.is_none().then(String::new) })
    }
}

fn check_mirrors(headers: &HeaderMap, method: &str, params: Option<Node<'_>>) -> Result<(), Fault> {
    if text(headers, header::METHOD) != Some(method) {
        return Err(mismatch("Mcp-Method"));
    }
    match header::named_by(method).and_then(|member| params?.text(member)) {
        Some(name) if text(headers, header::NAME).and_then(header::decode).is_none_or(|sent| sent != name) => {
            Err(mismatch("Mcp-Name"))
        }
        _ => Ok(()),
    }
}
