//! `connect`: has a client launch Vouchsafe.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::{Args, ValueEnum};
use protocol::json::{At, json};

use super::{
    clients::{Client, ClientFile, upstream_name},
    draft,
};
use crate::{commands::Context, out::say};

#[derive(Args)]
pub struct Connect {
    /// The client
    client: Client,
    /// Its config file [default: the client's own for your user]
    #[arg(long)]
    file: Option<PathBuf>,
    /// Also remove the client's direct entries for the servers that Vouchsafe now guards
    #[arg(long)]
    replace: bool,
}

impl Connect {
    pub fn run(self, context: &Context) -> Result<()> {
        let (config, path, section) =
            (context.load()?, self.file.unwrap_or_else(|| self.client.file()), self.client.section());
        let (mut file, agent) =
            (ClientFile::read(&path, true)?, self.client.to_possible_value().map(|value| value.get_name().to_owned()));
        // Clients start servers with a short PATH and little else, so `npx` would find neither itself nor its registry.
        let inherited = upstream::child::INHERITED.iter().filter_map(|name| Some((*name, std::env::var(name).ok()?)));
        let mut entry = json!({
            "command": std::env::current_exe()?,
            "args": ["stdio", "--config", std::path::absolute(&context.path)?, "--agent", agent],
            "env": std::collections::BTreeMap::from_iter(inherited),
        });
        matches!(self.client, Client::Vscode | Client::ClaudeCode).then(|| entry.set("type", "stdio"));
        let direct: Vec<_> = file
            .servers()
            .into_iter()
            .map(|(name, _)| name)
            .filter(|name| config.file.upstreams.contains_key(&upstream_name(name)))
            .collect();
        let before = file.text();
        let edits = direct
            .iter()
            .filter(|_| self.replace)
            .map(|name| (name.as_str(), None))
            .chain([("vouchsafe", Some(&entry))]);
        edits
            .into_iter()
            .try_for_each(|(name, server)| file.set(section, name, server))
            .with_context(|| format!("`{section}` in {} is not a map, so it was left alone.", path.display()))?;
        if path.exists() && file.text() != before {
            let backup = path.with_added_extension(format!("{}.bak", store::id::now().0));
            std::fs::copy(&path, &backup).with_context(|| format!("{} can't be backed up", path.display()))?;
            say!("The old file is saved as {}.", backup.display());
        }
        draft::save(&path, &file.text())?;
        say!(
            "{} now launches Vouchsafe, which serves what `vouchsafe review` has accepted. Restart the client.",
            path.display()
        );
        if !direct.is_empty() && !self.replace {
            say!(
                "It also still reaches {} directly, with no guard. Run this again with --replace to remove those.",
                direct.join(", ")
            );
        }
        Ok(())
    }
}
