//! Turns files and accepted definitions into a [`Snapshot`]: `compile(files, accepted definitions) -> Snapshot`.

mod compile;
pub mod diagnostic;
pub mod file;
pub mod lint;
mod load;
pub mod openapi;
mod snapshot;
pub mod yaml;

pub use compile::compile;
pub use diagnostic::{Diagnostic, Diagnostics, Severity};
pub use load::{Config, Sources};
pub use snapshot::{Passage, Probe, RESERVED_NAMES, Snapshot};
