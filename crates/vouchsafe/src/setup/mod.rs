//! The commands that write config: `init`, `add`, `import` and `connect`.

mod add;
mod clients;
mod connect;
mod draft;
mod effects;
mod import;
mod local;
mod scaffold;

use std::path::PathBuf;

pub use add::Add;
use anyhow::{Result, ensure};
pub use connect::Connect;
pub use import::Import;

use crate::{commands::Context, out::say};

pub const FILE_NAME: &str = "vouchsafe.yaml";
const STARTER: &str = include_str!("starter.yaml");

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

/// Where this system keeps a user's settings.
fn config_folder() -> PathBuf {
    let usual = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    std::env::var_os("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
        .unwrap_or_else(|| home().join(usual))
}

pub fn personal_config() -> PathBuf {
    config_folder().join("vouchsafe").join(FILE_NAME)
}

pub fn init(context: &Context) -> Result<()> {
    ensure!(
        !context.path.exists(),
        "{} already exists. `vouchsafe add` and `vouchsafe import` add to it.",
        context.path.display()
    );
    draft::save(&context.path, STARTER)?;
    say!(
        "Wrote {}. Next: `vouchsafe add` for an upstream, or `vouchsafe import` for a client's MCP servers.",
        context.path.display()
    );
    Ok(())
}
