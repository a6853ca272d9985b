//! What each command does. It returns false for a finding that it has already printed.

pub mod audit;
mod call;
mod check;
mod doctor;
pub mod eval;
pub mod operations;
mod people;
pub mod review;
mod rollout;
pub mod serve;
pub mod store;

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;
use clap::CommandFactory;
use config::Config;
use gateway::{Gateway, Purpose};
use serde::Serialize;

use crate::{
    cli::{Cli, Command},
    out, setup,
};

pub struct Context {
    pub path: PathBuf,
    pub json: bool,
}

impl Context {
    pub fn load(&self) -> Result<Config> {
        Ok(Config::load(&self.path)?)
    }

    /// Prints `value` with `--json`, and otherwise has `show` print it for people.
    pub fn print<T: Serialize>(&self, value: &T, show: impl FnOnce(&T)) {
        if self.json { out::json(value) } else { show(value) }
    }

    pub async fn with_gateway<T>(&self, work: impl AsyncFnOnce(&Arc<Gateway>) -> Result<T>) -> Result<T> {
        self.open_for(Purpose::Command, work).await
    }

    pub async fn open_for<T>(&self, purpose: Purpose, work: impl AsyncFnOnce(&Arc<Gateway>) -> Result<T>) -> Result<T> {
        open_for(self.load()?, purpose, work).await
    }
}

/// The gateway is closed whatever comes of the work, so that its events reach the store.
pub async fn open_for<T>(
    config: Config,
    purpose: Purpose,
    work: impl AsyncFnOnce(&Arc<Gateway>) -> Result<T>,
) -> Result<T> {
    let gateway = Gateway::open(config, purpose).await?;
    let done = Box::pin(work(&gateway)).await;
    gateway.close().await;
    done
}

pub async fn run(Cli { config, json, command }: Cli) -> Result<bool> {
    let (here, personal) = (PathBuf::from(setup::FILE_NAME), setup::personal_config());
    let path = config.unwrap_or_else(|| match command {
        Command::Init { personal: false } => here,
        Command::Init { personal: true } => personal,
        _ if here.exists() => here,
        _ if here.with_extension("yml").exists() => here.with_extension("yml"),
        Command::Import(_) => personal,
        _ => Some(personal).filter(|personal| personal.exists()).unwrap_or(here),
    });
    let context = &Context { path, json };
    match command {
        Command::Demo(demo) => demo.run().await?,
        Command::Init { .. } => setup::init(context)?,
        Command::Add(add) => return add.run(context).await,
        Command::Import(import) => return import.run(context).await,
        Command::Connect(connect) => connect.run(context)?,
        Command::Check { schema: true } => out::json(&config::file::schema()),
        Command::Check { schema: false } => return check::run(context).await,
        Command::Doctor => return doctor::run(context).await,
        Command::Review(review) => return review.run(context).await,
        Command::Serve => serve::http(context).await?,
        Command::Stdio(who) => serve::stdio(context, who.caller()).await?,
        Command::Token { who, audience, ttl } => people::token(context, &who.caller(), audience, ttl).await?,
        Command::Console(who) => serve::console(context, who).await?,
        Command::Tools(who) => call::tools(context, &who.caller()).await?,
        Command::Call(proposal) => return call::call(context, proposal).await,
        Command::Explain(proposal) => return call::explain(context, proposal).await,
        Command::Ops(ops) => return ops.run(context).await,
        Command::Revoke(switch) => people::switch(context, switch, true).await?,
        Command::Restore(switch) => people::switch(context, switch, false).await?,
        Command::Taint(taint) => people::taint(context, taint).await?,
        Command::Secret(secret) => people::secret(context, secret).await?,
        Command::Audit(audit) => return audit.run(context).await,
        Command::Eval(eval) => return eval.run(context).await,
        Command::Drill(drill) => return drill.run(context).await,
        Command::Rollout(rollout) => rollout::run(context, rollout).await?,
        Command::Store(store) => store.run(context).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "vouchsafe", &mut script);
            out::unless_closed(std::io::Write::write_all(&mut std::io::stdout(), &script))?;
        }
    }
    Ok(true)
}
