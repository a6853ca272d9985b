//! Edits users' files as text, so that their comments and layout stay.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use config::{
    Config, Diagnostics,
    yaml::{Yaml, flow, read_text},
};
use protocol::json::At;

const MAX_SIZE: usize = 64 << 20;

pub fn read(path: &Path) -> Result<String> {
    Ok(read_text(path, MAX_SIZE, "").map_err(Diagnostics::from)?)
}

/// Replaces a file all at once, keeping its permissions and any link that leads to it.
pub fn save(path: &Path, text: &str) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let mut fresh = tempfile::NamedTempFile::new_in(folder)?;
        path.metadata().iter().try_for_each(|old| fresh.as_file().set_permissions(old.permissions()))?;
        fresh.write_all(text.as_bytes()).and_then(|()| fresh.as_file().sync_all())?;
        fresh.persist(path).map(drop).map_err(|error| error.error)
    };
    write().with_context(|| format!("{} can't be written", path.display()))
}

/// A config with additions that have yet to be saved.
#[derive(Clone)]
pub struct Draft {
    pub path: PathBuf,
    text: String,
    has_crlf: bool,
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

fn is_content(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

impl Draft {
    /// A config that doesn't exist yet starts as the starter.
    pub fn open(path: &Path) -> Result<Self> {
        let text = if path.exists() { read(path)? } else { super::STARTER.to_owned() };
        Ok(Self { path: path.to_owned(), has_crlf: text.contains("\r\n"), text: text.replace("\r\n", "\n") })
    }

    fn yaml(&self) -> Result<Yaml, Diagnostics> {
        Ok(Yaml::parse(self.path.display().to_string(), self.text.clone())?)
    }

    pub fn has(&self, section: &str, name: &str) -> Result<bool> {
        Ok(self.yaml()?.value.at(section).get(name).is_some())
    }

    pub fn config(&self) -> Result<Config> {
        Ok(Config::from_yaml(&self.path, self.yaml()?)?)
    }

    /// Adds `name` at the end of a top-level map. `body` is its value, as lines with no indent.
    pub fn add(&mut self, section: &str, name: &str, body: &str) -> Result<()> {
        let mut lines: Vec<String> = self.text.lines().map(str::to_owned).collect();
        let rest_of = |line: &str| {
            line.split_once(':')
                .filter(|(key, _)| key.trim_end().trim_matches(['"', '\'']) == section)
                .map(|(_, rest)| rest.to_owned())
        };
        let start = lines.iter().position(|line| rest_of(line).is_some()).unwrap_or_else(|| {
            lines.extend([String::new(), format!("{section}:")]);
            lines.len() - 1
        });
        if let Some(head) = lines.get_mut(start) {
            *head = head.replacen(" {}", "", 1);
        }
        let inside: Vec<_> =
            lines.iter().skip(start + 1).take_while(|line| !is_content(line) || indent_of(line) > 0).collect();
        let indent = inside.iter().find(|line| is_content(line)).map_or(2, |line| indent_of(line));
        let end = start
            + 1
            + inside.iter().rposition(|line| indent_of(line) > 0 && !line.trim().is_empty()).map_or(0, |last| last + 1);
        let entry =
            [format!("{}:", flow(&name.into()))].into_iter().chain(body.lines().map(|line| format!("  {line}")));
        let entry: Vec<_> = entry.map(|line| format!("{:indent$}{line}", "")).collect();
        lines.splice(end..end, entry.iter().cloned());
        self.text = lines.join("\n") + "\n";
        if !self.has(section, name).unwrap_or(false) {
            bail!(
                "`{section}` in {} is laid out in a way that can't be added to. Add this to it by hand:\n{}",
                self.path.display(),
                entry.join("\n")
            );
        }
        Ok(())
    }

    /// A config that would not load is not saved.
    pub fn save(&self) -> Result<()> {
        config::compile(Arc::new(self.config()?), &[])?;
        save(&self.path, &if self.has_crlf { self.text.replace('\n', "\r\n") } else { self.text.clone() })
    }
}

/// Text that is to reach the config as it is, and not be read as a variable.
pub fn literal(text: &str) -> String {
    text.replace("${", "$${")
}
