//! `demo`: the shop, the carrier and a gateway in front of them, in one process.

mod story;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Args;
use config::Config;
use gateway::{Audience, Gateway, Person};
use shop::Running;

use crate::{
    commands::serve,
    out::{self, say},
};

#[derive(Args)]
pub struct Demo {
    /// Exit after the story
    #[arg(long)]
    once: bool,
    /// Start only the shop and the carrier, to try a config of your own on them
    #[arg(long, conflicts_with = "once")]
    backend: bool,
    /// With --backend, also write the example's files to this new folder
    #[arg(long, value_name = "FOLDER", requires = "backend")]
    files: Option<PathBuf>,
}

async fn backend(files: Option<PathBuf>) -> Result<()> {
    let (interrupted, [rest, carrier]) = (serve::interrupted()?, shop::ADDRESSES);
    let running =
        Running::start(shop::ADDRESSES).await.with_context(|| format!("{rest} and {carrier} must be free"))?;
    if let Some(folder) = files {
        ensure!(
            shop::EXAMPLE.iter().all(|(name, _)| !folder.join(name).exists()),
            "{} already has one of the example's files. Name another folder.",
            folder.display()
        );
        std::fs::create_dir_all(&folder).and_then(|()| running.write_example(&folder))?;
    }
    say!("The shop is at http://{rest}, and the carrier at http://{carrier}/mcp. Ctrl-C stops them.");
    interrupted.await;
    Ok(())
}

fn invite(gateway: &Gateway, config: &std::path::Path) -> Result<()> {
    let (url, token) = (
        gateway.public_url(),
        Gateway::issue_token(
            &gateway.store.keys(),
            &story::customer("alice"),
            Audience::Agent,
            Duration::from_secs(86_400),
        )?,
    );
    out::styled(&[(out::BOLD, "\nIt is still running. Ctrl-C stops it.")]);
    say!(
        "\nThe console, where the large refund is waiting (the link works once):\n  {}",
        gateway.console_link(&Person::operator())?
    );
    say!(
        "\nConnect any MCP client to {url}/mcp as alice. For Claude Code:\n  claude mcp add --transport http shop {url}/mcp --header \"Authorization: Bearer {token}\""
    );
    say!(
        "\nOr use the command line. Edits to this config apply at once:\n  vouchsafe --config {} audit tail",
        config.display()
    );
    Ok(())
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        if self.backend {
            return backend(self.files).await;
        }
        let running = match Running::start(shop::ADDRESSES).await {
            Ok(running) => running,
            Err(_) => Running::start(["127.0.0.1:0"; 2]).await?,
        };
        let folder = tempfile::Builder::new().prefix("vouchsafe-demo-").tempdir()?;
        running.write_example(folder.path())?;
        let path = folder.path().join(crate::setup::FILE_NAME);
        let (gateway, server) = serve::start(Config::load(&path)?, true).await?;
        let serving = tokio::spawn(server.run());
        let played = story::play(&gateway, &running, folder.path()).await;
        if played.is_ok() && !self.once {
            invite(&gateway, &path)?;
            serving.await?;
        }
        gateway.close().await;
        played
    }
}
