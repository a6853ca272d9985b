//! Plain transport to upstreams. It decides nothing, retries nothing that may have left, and follows no redirect.

#![expect(clippy::disallowed_methods, reason = "the rule is for the crates that use this one")]

mod breaker;
pub mod child;
pub mod http;
pub mod mcp;
pub mod net;
pub mod tls;

pub use breaker::Breaker;

/// What became of a request. The difference between the first and the last decides whether a write is in doubt.
#[derive(Debug)]
pub enum Sent<T> {
    /// Provably, no byte of it left.
    NotSent(String),
    Answered(T),
    /// It may have arrived.
    Lost(String),
}

impl<T> Sent<T> {
    pub fn answered(self) -> Result<T, String> {
        self.split().map_err(|other: Sent<()>| match other {
            Sent::NotSent(why) | Sent::Lost(why) => why,
            Sent::Answered(()) => String::new(),
        })
    }

    /// The answer, or else the same outcome for another type of answer.
    pub(crate) fn split<U>(self) -> Result<T, Sent<U>> {
        match self {
            Self::Answered(answer) => Ok(answer),
            Self::NotSent(why) => Err(Sent::NotSent(why)),
            Self::Lost(why) => Err(Sent::Lost(why)),
        }
    }
}

/// Bounds on what an upstream may send back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub bytes: usize,
    pub depth: usize,
}

impl Bounds {
    pub(crate) fn too_large(self) -> String {
        format!("it is larger than the limit of {} bytes (limits.result)", self.bytes)
    }
}
