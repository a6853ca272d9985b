//! Tests through the real binary. The first six modules are named after the promises.

#![allow(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, reason = "a test's helpers may fail as it does")]

mod as_approved;
mod contained;
mod on_record;
mod once;
mod reviewed;
mod yours_only;

mod access;
mod bad_input;
mod commands;
mod corpus;
mod design;
mod field;
mod identity;
mod manual;
mod mocks;
mod operating;
mod peers;
mod support;
mod wire;
