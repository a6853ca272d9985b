//! Scores a tool design on a task set, and drills it with faults. Every call goes through a real gateway.

mod agent;
pub mod client;
mod drill;
mod report;
mod run;
mod score;
mod stage;
mod tasks;
pub mod tokens;

pub use agent::{Agent, Chat};
pub use drill::{Drilled, Verdict, drill};
pub use report::{Design, Report};
pub use run::evaluate;
pub use stage::Setting;
pub use tasks::{TaskSet, from_refusals};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Gateway(#[from] gateway::Error),
    #[error(transparent)]
    Config(#[from] config::Diagnostics),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<String> for Error {
    fn from(why: String) -> Self {
        Self::Failed(why)
    }
}

pub type Result<T> = std::result::Result<T, Error>;
