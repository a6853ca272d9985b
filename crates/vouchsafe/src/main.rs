//! The `vouchsafe` command.

mod cli;
mod commands;
mod demo;
mod out;
mod setup;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn run(cli: cli::Cli) -> anyhow::Result<bool> {
    let is_busy = matches!(cli.command, cli::Command::Serve | cli::Command::Demo(_));
    // On one core, handing work between threads only costs time.
    let mut builder = match std::thread::available_parallelism() {
        Ok(cores) if is_busy && cores.get() > 1 => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(Box::pin(commands::run(cli)));
    // A read of standard input can't be interrupted, so it isn't waited for.
    runtime.shutdown_background();
    outcome
}

fn main() -> ExitCode {
    if let Some(ended) = upstream::child::run_if_asked() {
        return ended;
    }
    match run(cli::Cli::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            out::complain(&error);
            ExitCode::FAILURE
        }
    }
}
