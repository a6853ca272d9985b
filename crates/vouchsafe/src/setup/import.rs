//! `import`: the servers in a client's file become upstreams.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use config::lint::looks_secret;
use protocol::json::{At, Map, Value, json};

use super::{
    clients::{ClientFile, upstream_name},
    draft::{Draft, literal},
    effects::{NewServer, add_servers},
    home, local,
};
use crate::{commands::Context, out};

#[derive(Args)]
pub struct Import {
    /// A client's file of MCP servers: JSON with `mcpServers` or `servers`, or Codex's TOML
    file: PathBuf,
    /// Take the suggested effects without asking
    #[arg(long, short)]
    yes: bool,
}

/// Fills in the client's own variables. `None` if one has no value here.
fn expand(text: &str, project: &Path) -> Option<String> {
    let Some((before, (name, after))) =
        text.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    else {
        return Some(text.to_owned());
    };
    let (name, default) =
        name.split_once(":-").map_or((name, None), |(name, default)| (name, Some(default.to_owned())));
    let value = match name {
        "workspaceFolder" | "workspaceRoot" => project.display().to_string(),
        "userHome" => home().display().to_string(),
        name => std::env::var(name.trim_start_matches("env:")).ok().or(default)?,
    };
    Some([before, &value, &expand(after, project)?].concat())
}

/// Whether text is, or holds, a credential by its own look.
fn holds_secret(text: &str) -> bool {
    let in_url = text
        .parse::<url::Url>()
        .is_ok_and(|url| url.password().is_some() || url.query_pairs().any(|(name, _)| looks_secret(&name)));
    in_url || rules::screening::Redaction::default().text(text, &Default::default(), &[]) != text
}

impl NewServer {
    /// Variables or headers, with each secret among them moved to the vault.
    fn without_secrets<'a>(
        &mut self,
        pairs: impl Iterator<Item = (&'a String, &'a Value)>,
        project: &Path,
    ) -> Map<String, Value> {
        let convert = |(name, given): (&String, &Value)| {
            let value = expand(&given.plain(), project);
            if let Some(plain) =
                value.as_ref().filter(|value| value.is_empty() || !(looks_secret(name) || holds_secret(value)))
            {
                return (name.clone(), literal(plain).into());
            }
            match value {
                Some(value) => self.secrets.push((name.clone(), value)),
                None => self.notes.push(format!(
                    "It needs a value that was not in the file: run `vouchsafe secret set {} {name}`.",
                    self.name
                )),
            }
            (name.clone(), json!({ "user_secret": name }))
        };
        pairs.map(convert).collect()
    }

    fn import(name: String, given: &Value, project: &Path) -> Result<Self> {
        let mut server = Self { name, settings: json!({}), secrets: Vec::new(), notes: Vec::new() };
        let filled = |text: &str| {
            expand(text, project).with_context(|| format!("{text} names a variable that has no value here"))
        };
        if let Some(url) =
            ["url", "serverUrl", "httpUrl"].iter().find_map(|key| given.text(key)).map(filled).transpose()?
        {
            ensure!(
                !holds_secret(&url),
                "its URL holds a secret; add it by hand, with ${{NAME}} in the secret's place"
            );
            let bearer = given
                .text("bearer_token_env_var")
                .map(|variable| ("Authorization".to_owned(), Value::from(format!("Bearer ${{{variable}}}"))));
            let headers = server.without_secrets(
                given
                    .entries("headers")
                    .chain(given.entries("http_headers"))
                    .chain(bearer.iter().map(|(name, value)| (name, value))),
                project,
            );
            server.settings.set("mcp", literal(&url));
            (!headers.is_empty()).then(|| server.settings.set("auth", json!({ "headers": headers })));
            return Ok(server);
        }
        let command = given.text("command").context("it has neither a command nor a URL")?;
        let words = if given.get("args").is_none() && !Path::new(command).exists() {
            command.split_whitespace().collect()
        } else {
            vec![command]
        };
        let argv = words
            .into_iter()
            .map(str::to_owned)
            .chain(given.list("args").iter().map(At::plain))
            .map(|word| filled(&word))
            .collect::<Result<Vec<_>>>()?;
        let is_secret_option = |word: &str| {
            word.split_once('=').is_some_and(|(name, value)| looks_secret(name) && !value.is_empty())
                || (word.starts_with("--") && looks_secret(word))
        };
        ensure!(
            !argv.iter().any(|word| holds_secret(word) || is_secret_option(word)),
            "an argument seems to be a secret; move it to `env` there, and import again"
        );
        let (env, folder) = (
            server.without_secrets(given.entries("env"), project),
            project.join(given.text("cwd").map(filled).transpose()?.unwrap_or_default()),
        );
        local::prepare(&mut server, argv.iter().map(|word| literal(word)).collect(), env, &folder).map(|()| server)
    }
}

impl Import {
    pub async fn run(self, context: &Context) -> Result<bool> {
        let (listed, draft, file) = (
            ClientFile::read(&self.file, false)?.servers(),
            Draft::open(&context.path)?,
            std::path::absolute(&self.file)?,
        );
        ensure!(!listed.is_empty(), "{} has no servers under `mcpServers` or `servers`.", self.file.display());
        // A file in a folder such as .vscode belongs to the project above it.
        let project = file
            .ancestors()
            .skip(1)
            .find(|folder| !folder.ends_with(".vscode") && !folder.ends_with(".cursor"))
            .unwrap_or(&file);
        let (mut servers, mut is_complete) = (Vec::<NewServer>::new(), true);
        for (name, given) in listed
            .iter()
            .filter(|(name, given)| *name != "vouchsafe" && !given.flag("disabled") && given.at("enabled") != false)
        {
            let own = upstream_name(name);
            if draft.has("upstreams", &own)? || servers.iter().any(|server| server.name == own) {
                out::hint(format!("{name} is left out: the config already has an upstream named {own}."));
                continue;
            }
            let imported = NewServer::import(own, given, project)
                .inspect_err(|why| out::hint(format!("{name} is left out: {why:#}.")));
            is_complete &= imported.is_ok();
            servers.extend(imported);
        }
        Ok((servers.is_empty() || add_servers(draft, servers, self.yes).await?) && is_complete)
    }
}
