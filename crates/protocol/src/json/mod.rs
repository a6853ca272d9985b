//! Strict JSON. A [`Document`] is text that was checked once, with an index over it, so any part can be read or
//! forwarded without being rebuilt. Duplicate keys are refused and numbers keep their digits.

mod fill;
mod node;
mod number;
mod parse;
mod value;
mod write;

pub use node::{Elements, Members, Node};
pub use number::canonical_number;
pub use serde_json::{Map, Value, json};
pub use value::{At, Exact};
pub use write::{Object, quote};

/// How deeply JSON may nest unless the config says otherwise.
pub const DEFAULT_DEPTH: usize = 64;
/// The most that the config may raise it to: readers of a document recurse.
pub const MAX_DEPTH: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

/// One key or value. An object's tokens alternate between keys and values.
#[derive(Debug, Clone, Copy)]
struct Token {
    start: u32,
    end: u32,
    /// The index of the token after this one's descendants.
    next: u32,
    kind: Kind,
    escaped: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Document {
    text: String,
    tokens: Vec<Token>,
    disguised: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the text is not UTF-8")]
    Encoding,
    #[error("expected {expected} at byte {at}")]
    Syntax { expected: &'static str, at: usize },
    #[error("the key {0:?} appears twice in one object")]
    DuplicateKey(String),
    #[error("it nests deeper than the limit of {0} levels (limits.depth)")]
    TooDeep(usize),
    #[error("the number at byte {0} has too many digits or too large an exponent to keep exact")]
    Number(usize),
}

impl Document {
    pub fn from_bytes(bytes: Vec<u8>, depth: usize) -> Result<Self, Error> {
        Self::parse(String::from_utf8(bytes).map_err(|_| Error::Encoding)?, depth)
    }

    pub fn parse(text: String, depth: usize) -> Result<Self, Error> {
        let (tokens, disguised) = parse::index(&text, depth)?;
        Ok(Self { text, tokens, disguised })
    }

    /// Indexes text that we wrote ourselves, whose parts already passed the configured depth limit.
    pub fn own(text: String) -> Result<Self, Error> {
        Self::parse(text, 2 * MAX_DEPTH)
    }

    pub fn root(&self) -> Node<'_> {
        Node::root(self)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether a string escapes a printable ASCII character, so that a search of the raw text could miss it.
    pub fn is_disguised(&self) -> bool {
        self.disguised
    }
}

/// Reads text into a [`Value`]. Unlike `serde_json::from_str`, it gives no key a special meaning.
pub fn parse(text: &str) -> Result<Value, Error> {
    Ok(Document::own(text.to_owned())?.root().to_value())
}
