//! MCP clients' own config files: where they are, and reading and editing them with their comments kept.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstRootNode},
};
use protocol::json::{At, Map, Value};
use toml_edit::{DocumentMut, Item, Table};

use super::{config_folder, draft, home};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Client {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    #[value(alias = "vs-code")]
    Vscode,
    Codex,
}

impl Client {
    pub fn file(self) -> PathBuf {
        match self {
            Self::ClaudeCode => home().join(".claude.json"),
            Self::ClaudeDesktop => config_folder().join("Claude/claude_desktop_config.json"),
            Self::Cursor => home().join(".cursor/mcp.json"),
            Self::Vscode => config_folder().join("Code/User/mcp.json"),
            Self::Codex => {
                std::env::var_os("CODEX_HOME").map_or_else(|| home().join(".codex"), PathBuf::from).join("config.toml")
            }
        }
    }

    /// The key that holds its servers.
    pub fn section(self) -> &'static str {
        match self {
            Self::Vscode => "servers",
            Self::Codex => "mcp_servers",
            _ => "mcpServers",
        }
    }
}

pub enum ClientFile {
    Json(CstRootNode),
    Toml(DocumentMut),
}

fn from_toml(item: &Item) -> Value {
    match (item.as_table_like(), item.as_array()) {
        (Some(table), _) => {
            Value::Object(table.iter().map(|(name, member)| (name.to_owned(), from_toml(member))).collect())
        }
        (_, Some(items)) => items.iter().map(|item| from_toml(&Item::Value(item.clone()))).collect(),
        _ => item
            .as_str()
            .map(Value::from)
            .or(item.as_bool().map(Value::from))
            .or(item.as_integer().map(Value::from))
            .unwrap_or_default(),
    }
}

fn to_toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(items) => items.iter().map(to_toml).collect(),
        Value::Object(members) => members.iter().map(|(name, member)| (name, to_toml(member))).collect(),
        other => other.plain().into(),
    }
}

fn to_json(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_json).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(name, member)| (name.clone(), to_json(member))).collect())
        }
        other => CstInputValue::String(other.plain()),
    }
}

impl ClientFile {
    /// With `may_be_new`, a file that doesn't exist reads as an empty one.
    pub fn read(path: &Path, may_be_new: bool) -> Result<Self> {
        let text = if may_be_new && !path.exists() { String::new() } else { draft::read(path)? };
        let parsed = match path.extension().is_some_and(|kind| kind == "toml") {
            true => text.parse().map(Self::Toml).map_err(|error: toml_edit::TomlError| {
                anyhow!(
                    "{}, at line {}",
                    error.message(),
                    text.get(..error.span().unwrap_or_default().start).unwrap_or_default().split('\n').count()
                )
            }),
            false => {
                CstRootNode::parse(&text, &ParseOptions::default()).map(Self::Json).map_err(|error| anyhow!("{error}"))
            }
        };
        parsed.with_context(|| format!("{} does not parse, so it was left alone. Correct it first", path.display()))
    }

    /// Its servers by name, under whichever key its client uses.
    pub fn servers(&self) -> Map<String, Value> {
        let whole = match self {
            Self::Json(root) => root.to_serde_value().unwrap_or_default(),
            Self::Toml(document) => from_toml(document.as_item()),
        };
        let sections = ["mcpServers", "servers", "mcp_servers"]
            .into_iter()
            .flat_map(|section| whole.entries(section))
            .chain(whole.at("mcp").entries("servers"));
        sections.map(|(name, server)| (name.clone(), server.clone())).collect()
    }

    /// Sets a server, or with `None` removes it.
    pub fn set(&mut self, section: &str, name: &str, server: Option<&Value>) -> Option<()> {
        match self {
            Self::Json(root) => {
                let servers = root.object_value_or_create()?.object_value_or_create(section)?;
                match (servers.get(name), server) {
                    (Some(old), Some(server)) => old.set_value(to_json(server)),
                    (None, Some(server)) => drop(servers.append(name, to_json(server))),
                    (old, None) => old.into_iter().for_each(|old| old.remove()),
                }
            }
            Self::Toml(document) => {
                let mut implicit = Table::new();
                implicit.set_implicit(true);
                let servers = document.entry(section).or_insert(implicit.into()).as_table_like_mut()?;
                match server.and_then(Value::as_object) {
                    Some(server) => servers.insert(
                        name,
                        Item::Table(server.iter().map(|(name, member)| (name, to_toml(member))).collect()),
                    ),
                    None => servers.remove(name),
                };
            }
        }
        Some(())
    }

    pub fn text(&self) -> String {
        match self {
            Self::Json(root) => root.to_string(),
            Self::Toml(document) => document.to_string(),
        }
    }
}

/// A client's name for a server, as an upstream's.
pub fn upstream_name(name: &str) -> String {
    let plain = name.rsplit('/').next().unwrap_or(name).replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    match plain.trim_matches(['_', '-']) {
        "" => format!("server_{}", protocol::Digest::of_bytes(name.as_bytes()).hex().get(..6).unwrap_or_default()),
        plain if plain.starts_with(|c: char| c.is_ascii_digit()) => format!("server_{plain}"),
        plain => plain.to_owned(),
    }
}
