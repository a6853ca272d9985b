//! Adds MCP servers to a config: reads their tools, and suggests an effect for each. Only a person's yes makes a
//! tool anything milder than `critical`.

use anyhow::Result;
use config::yaml::{block, flow};
use protocol::json::{Value, json};
use rules::catalog::{Definition, Effect, Kind};

use super::draft::{Draft, literal};
use crate::{
    commands::open_for,
    out::{self, say},
};

pub struct NewServer {
    pub name: String,
    pub settings: Value,
    /// Each `user_secret` whose value is known. They go to the vault.
    pub secrets: Vec<(String, String)>,
    /// What the person should know about it. These are printed, and kept as comments.
    pub notes: Vec<String>,
}

struct Suggestion {
    tool: String,
    effect: Effect,
    repeats: bool,
}

impl Suggestion {
    fn of(definition: &Definition) -> Self {
        let (effect, repeats) = config::lint::suggest_effect(&definition.body.0);
        Self { tool: definition.name.clone(), effect, repeats }
    }

    fn setting(&self) -> String {
        flow(&if self.repeats { json!({ "effect": self.effect, "repeat": "allow" }) } else { json!(self.effect) })
    }

    fn line(&self, is_accepted: bool) -> String {
        // A name is the server's text, and must not act as a glob or a variable.
        let name: String =
            self.tool.chars().map(|c| if "*?[]{}".contains(c) { format!("[{c}]") } else { c.to_string() }).collect();
        let setting = if is_accepted || self.effect == Effect::Critical {
            self.setting()
        } else {
            format!("critical # suggested: {}", self.setting())
        };
        format!("  {}: {setting}\n", flow(&literal(&name).into()))
    }
}

/// `accepts` stands for the person's yes to the suggestions. Returns whether every server could be read.
pub async fn add_servers(mut draft: Draft, servers: Vec<NewServer>, accepts: bool) -> Result<bool> {
    let mut trial = draft.clone();
    servers.iter().try_for_each(|server| trial.add("upstreams", &server.name, &block(&server.settings, 0)))?;
    let mut config = trial.config()?;
    std::fs::create_dir_all(&config.folder)?;
    config.file.rollout = None;
    let spinner = out::progress("Starting each server to read its tools", None);
    let reading = open_for(config, gateway::Purpose::Command, async |gateway| {
        for (server, (name, value)) in
            servers.iter().flat_map(|server| server.secrets.iter().map(move |secret| (server, secret)))
        {
            gateway.set_secret(&gateway::auth::local_caller("cli"), &server.name, name, value).await?;
        }
        Ok(gateway.read_upstreams().await)
    });
    let read = reading.await?;
    drop(spinner);
    let offered = |server: &NewServer| {
        read.iter().find(|(name, _)| *name == server.name).map_or(Ok(&[][..]), |(_, read)| read.as_deref())
    };
    let suggestions = |server| {
        offered(server)
            .unwrap_or_default()
            .iter()
            .filter(|one| one.kind == Kind::Tool)
            .map(Suggestion::of)
            .collect::<Vec<_>>()
    };
    let rows: Vec<_> = servers
        .iter()
        .flat_map(|server| suggestions(server).into_iter().map(|one| [server.name.clone(), one.setting(), one.tool]))
        .collect();
    out::table(&["server", "suggested", "tool"], &rows, "No tools were read.");
    let accepts = accepts
        || (!rows.is_empty()
            && out::can_ask()
            && out::agrees("These are guesses from each tool's name and its server's hints. Take them?"));
    for server in &servers {
        let mut tools = suggestions(server);
        tools.sort_by(|a, b| a.tool.cmp(&b.tool));
        tools.dedup_by(|a, b| a.tool == b.tool);
        let notes: String = server.notes.iter().map(|note| format!("# {}\n", protocol::text::one_line(note))).collect();
        let exposed = if tools.is_empty() {
            "  \"*\": critical\n".to_owned()
        } else {
            tools.iter().map(|one| one.line(accepts)).collect()
        };
        draft.add("upstreams", &server.name, &format!("{notes}{}expose:\n{exposed}", block(&server.settings, 0)))?;
        server.notes.iter().for_each(|note| out::hint(format!("{}: {note}", server.name)));
        offered(server)
            .err()
            .into_iter()
            .for_each(|why| out::hint(format!("{} was added, but can't be read yet: {why}", server.name)));
    }
    draft.save()?;
    say!("\nAdded {} to {}.", out::count(servers.len(), "server"), draft.path.display());
    (!accepts && !rows.is_empty()).then(|| {
        say!(
            "Nobody took the suggestions, so each tool is `critical`, with its suggestion beside it. --yes takes them."
        )
    });
    say!("Next: `vouchsafe review`, and then `vouchsafe connect CLIENT`.");
    Ok(servers.iter().all(|server| offered(server).is_ok()))
}
