//! The commands that stay up.

use std::{
    io::IsTerminal,
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Error, Result};
use config::{
    Config,
    file::{Auth, LogFormat},
};
use gateway::{Gateway, Person, Purpose};
use protocol::json::json;
use rules::Caller;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use server::Server;
use tokio::signal::unix::{SignalKind, signal};

use super::Context;
use crate::{cli::Who, out};

fn start_logs(format: LogFormat) {
    let is_terminal = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    if format == LogFormat::Json || (format == LogFormat::Auto && !is_terminal) {
        logs.json().flatten_event(true).init()
    } else {
        logs.init()
    }
}

/// Resolves at the first interrupt or termination. A second ends the process at once.
pub fn interrupted() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        let mut next = async move || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
        next().await;
        tokio::spawn(async move {
            next().await;
            std::process::exit(130)
        });
    })
}

/// Opens a gateway that stops at a signal, and binds its address.
pub async fn start(config: Config, or_any_port: bool) -> Result<(Arc<Gateway>, Server)> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum.map(|most| most.min(1 << 20)), ..files }).ok();
    let (interrupted, gateway) = (interrupted()?, Gateway::open(config, Purpose::Serve).await?);
    let (server, stopping) = (Server::bind(&gateway, or_any_port).await.map_err(Error::msg)?, gateway.stopping.clone());
    tokio::spawn(async move {
        interrupted.await;
        stopping.cancel();
    });
    Ok((gateway, server))
}

async fn start_logged(context: &Context, or_any_port: bool) -> Result<(Arc<Gateway>, Server)> {
    let config = context.load()?;
    start_logs(config.file.telemetry.logs);
    let (gateway, server) = start(config, or_any_port).await?;
    gateway.snapshot().warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok((gateway, server))
}

pub async fn http(context: &Context) -> Result<()> {
    let (gateway, server) = start_logged(context, false).await?;
    let url = gateway.public_url();
    tracing::info!(
        url,
        "Serving {} at {url}/mcp, and the console at {url}/",
        out::count(gateway.snapshot().tools.len(), "tool")
    );
    tokio::spawn(server.run()).await?;
    gateway.close().await;
    tracing::info!("Stopped.");
    Ok(())
}

/// Several may run at once, so the confirmation page takes another port when its own is in use.
pub async fn stdio(context: &Context, caller: Caller) -> Result<()> {
    let (gateway, server) = start_logged(context, true).await?;
    tokio::spawn(server.run());
    server::serve_stdio(&gateway, gateway.principal(caller)).await;
    gateway.close().await;
    Ok(())
}

/// A backend checks call tokens against our JWKS, so a command that sends serves that while no server does.
pub async fn lend_keys(gateway: &Arc<Gateway>) {
    let signs =
        gateway.snapshot().config.file.upstreams.values().any(|upstream| matches!(upstream.auth, Auth::CallToken));
    if signs
        && !gateway.has_server()
        && let Ok(server) = Server::bind(gateway, false).await
    {
        tokio::spawn(server.run());
    }
}

/// With no server at the config's address, it serves the console itself.
pub async fn console(context: &Context, who: Who) -> Result<()> {
    let person = if who.user.is_none() {
        Person::operator()
    } else {
        Person { caller: who.caller(), is_admin: false, is_auditor: false, is_operator: false }
    };
    let offer = |gateway: &Gateway| {
        let link = gateway.console_link(&person)?;
        context.print(&json!({ "link": link }), |_| out::say!("{link}"));
        let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
        std::io::stdout().is_terminal().then(|| {
            Command::new(opener).arg(&link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        });
        Ok(())
    };
    let config = context.load()?;
    if config.file.public_url.is_some()
        || !std::io::stdout().is_terminal()
        || std::net::TcpListener::bind(&config.file.listen).is_err()
    {
        return super::open_for(config, Purpose::Command, async |gateway| offer(gateway)).await;
    }
    let (gateway, server) = start(config, false).await?;
    offer(&gateway)?;
    out::hint("No server was running, so this serves the console until you press Ctrl-C.");
    server.run().await;
    gateway.close().await;
    Ok(())
}
