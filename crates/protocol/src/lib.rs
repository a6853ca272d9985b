//! What crosses a wire: strict JSON, digests, and the MCP messages of every revision. No I/O, clock or randomness.

pub mod digest;
pub mod json;
pub mod mcp;
pub mod text;
pub mod time;
pub mod wire;

pub use digest::Digest;
pub use time::Time;
