//! The gateway itself: the call path, credentials and background workers. The command line, the API and the console
//! are thin faces of the functions here.

pub mod accounts;
pub mod audit;
pub mod auth;
pub mod call;
pub mod catalog;
mod gateway;
mod link;
pub mod operations;
mod serving;
pub mod telemetry;
mod web;
mod workers;

pub use auth::{Audience, Person, Principal};
pub use gateway::{Gateway, Purpose, open_store};
pub use link::Health;

/// Why something that a person asked for was not done.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Also what belongs to someone else.
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Config(#[from] config::Diagnostics),
}

pub type Result<T> = std::result::Result<T, Error>;
