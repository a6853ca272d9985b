//! The parts of MCP that both sides of the gateway share.

pub mod header;
mod message;

use std::fmt;

pub use message::{Fault, Message, notification, request, response};

use crate::json::{Node, Object};

/// Keys of `_meta`.
pub mod meta {
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
    pub const SERVER: &str = "io.modelcontextprotocol/serverInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
}

/// JSON-RPC error codes.
pub mod code {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    /// Only in the handshake revisions.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
}

/// How we name ourselves to clients and to upstreams.
pub const IMPLEMENTATION: &str = concat!(r#"{"name":"vouchsafe","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

/// Log levels, mildest first.
pub const LOG_LEVELS: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Revision {
    V2024_11_05,
    V2025_03_26,
    V2025_06_18,
    V2025_11_25,
    V2026_07_28,
}

impl Revision {
    /// Newest first.
    pub const ALL: [Self; 5] =
        [Self::V2026_07_28, Self::V2025_11_25, Self::V2025_06_18, Self::V2025_03_26, Self::V2024_11_05];
    pub const MODERN: Self = Self::V2026_07_28;
    /// The newest revision with an `initialize` handshake.
    pub const LEGACY: Self = Self::V2025_11_25;

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|revision| revision.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    pub fn is_modern(self) -> bool {
        self >= Self::MODERN
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The kinds of question that a client can answer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Capabilities {
    pub forms: bool,
    pub sampling: bool,
    pub roots: bool,
}

impl Capabilities {
    pub fn read(declared: Node<'_>) -> Self {
        // An empty `elicitation` means forms; one that lists only `url` does not.
        let forms =
            declared.get("elicitation").is_some_and(|modes| modes.get("form").is_some() || modes.get("url").is_none());
        Self { forms, sampling: declared.get("sampling").is_some(), roots: declared.get("roots").is_some() }
    }

    pub fn to_json(self) -> String {
        let kinds = [("elicitation", self.forms), ("sampling", self.sampling), ("roots", self.roots)];
        kinds.into_iter().fold(Object::default(), |object, (name, on)| object.maybe_raw(name, on.then_some("{}"))).end()
    }

    pub fn shared_with(self, other: Self) -> Self {
        Self {
            forms: self.forms && other.forms,
            sampling: self.sampling && other.sampling,
            roots: self.roots && other.roots,
        }
    }

    pub fn answers(self, method: &str) -> bool {
        match method {
            "elicitation/create" => self.forms,
            "sampling/createMessage" => self.sampling,
            "roots/list" => self.roots,
            _ => false,
        }
    }
}
