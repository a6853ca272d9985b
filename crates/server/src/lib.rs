//! The gateway's faces on a network and on stdio: `/mcp`, `/api` and the console.

mod api;
mod body;
mod console;
mod download;
mod front;
mod listener;
mod mcp;
mod plain;
mod routes;
mod stall;

pub use listener::Server;
pub use mcp::stdio::serve as serve_stdio;
pub use routes::{Access, Route, routes};
