//! Tests through the real binary. The first six modules are named after the promises.

#![allow(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, reason = "a test's helpers may fail as it does")]

mod as_approved;
mod contained;
mod on_record;
mod once;
mod reviewed;
mod yours_only;

mod corpus;
mod mocks;
mod peers;
mod support;
mod wire;
