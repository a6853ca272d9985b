//! Everything that Vouchsafe keeps, in SQLite or PostgreSQL with one body of SQL. Store logic is plain functions of a
//! [`Tx`]; a [`Store`] runs them on its own threads and commits many at once.

pub mod alerts;
pub mod audit;
pub mod backup;
pub mod catalog;
pub mod counters;
mod driver;
pub mod id;
pub mod keys;
pub mod ledger;
pub mod marks;
mod migrations;
mod pool;
mod queue;
pub mod retention;
mod session;
mod tx;
pub mod vault;

pub use driver::Location;
pub use pool::Store;
pub use session::Session;
pub use tx::Tx;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// Nothing was changed.
    #[error("the store failed: {0}")]
    Failed(String),
    /// The transaction may or may not have been committed.
    #[error("the store did not confirm a commit: {0}")]
    Uncertain(String),
    /// Something for the operator to put right; the text says how.
    #[error("{0}")]
    Refused(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(format!("a record can't be read (line {}, column {})", error.line(), error.column()))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
