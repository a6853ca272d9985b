//! The benchmark. docs/performance.md gives its method. It needs Linux, two cores, nginx and wrk.

#![allow(
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a benchmark that can't go on should stop"
)]

mod canned;
mod cases;
mod commands;
mod layout;
mod limits;
mod rig;
#[path = "../../tests/it/support/mod.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod support;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// The cases that have targets, with latency and memory
    Core,
    /// Other transports, upstreams and stores
    Wide,
    /// Each command's start-up, stdio, and the console's pages
    Commands,
    /// Many tools, policies and streams, and overload
    Large,
    /// A million operations, and ten million events
    History,
    /// Half an hour at full load
    Soak,
    /// Measure nothing, but write the list of functions that the linker keeps together. It needs valgrind
    Layout,
    /// Only be the canned upstream, on standard input and output
    #[value(hide = true)]
    Upstream,
}

#[derive(Parser)]
pub struct Options {
    #[arg(default_value = "core")]
    suite: Suite,
    /// Only the cases whose names hold this
    #[arg(default_value = "")]
    only: String,
    #[arg(long, default_value = "3")]
    seconds: u64,
    #[arg(long, default_value = "5")]
    rounds: usize,
    /// Another gateway to measure, as a shell command. It gets PORT and UPSTREAM, and must serve the upstream's tools at /mcp
    #[arg(long, value_name = "COMMAND")]
    peer: Option<String>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let options = Options::parse();
    if options.suite == Suite::Upstream {
        return canned::on_stdio();
    }
    let rig = rig::Rig::start(options).await;
    match rig.options.suite {
        Suite::Core => cases::compare(&rig, &cases::CORE).await,
        Suite::Wide => cases::compare(&rig, &cases::WIDE).await,
        Suite::Commands => commands::run(&rig).await,
        Suite::Large => limits::large(&rig).await,
        Suite::History => limits::history(&rig).await,
        Suite::Layout => layout::write(&rig).await,
        Suite::Soak | Suite::Upstream => limits::soak(&rig).await,
    }
}
