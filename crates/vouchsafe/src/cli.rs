//! The commands and their options. The reference page is made from these.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use protocol::time::parse_duration;
use rules::{Caller, caller::DEFAULT_TENANT};
use store::catalog::Revocable;

use crate::{
    commands::{audit::Audit, eval, operations::Ops, review::Review, store::Store},
    demo::Demo,
    setup::{Add, Connect, Import},
};

/// The gateway between AI agents and a company's systems. The model only proposes a call.
#[derive(Parser)]
#[command(name = "vouchsafe", version, max_term_width = 110, after_help = "Example:\n  vouchsafe demo")]
pub struct Cli {
    /// The config [default: vouchsafe.yaml, or else your personal one]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    pub config: Option<PathBuf>,
    /// Print data as JSON
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a shop, a carrier and the gateway, and play a support agent's story
    #[command(after_help = "Example:\n  vouchsafe demo --once")]
    Demo(Demo),
    /// Write a starter config
    #[command(after_help = "Example:\n  vouchsafe init")]
    Init {
        /// Put it in your config folder, where every command finds it
        #[arg(long)]
        personal: bool,
    },
    /// Add an upstream to the config, and scaffold tools from an OpenAPI document
    #[command(
        after_help = "Examples:\n  vouchsafe add docs --mcp https://mcp.example.com/mcp\n  vouchsafe add shop --openapi shop.yaml --operation getOrder\n  vouchsafe add git -- uvx mcp-server-git --repository ."
    )]
    Add(Add),
    /// Add the servers in a client's MCP file to the config
    #[command(after_help = "Example:\n  vouchsafe import ~/.cursor/mcp.json")]
    Import(Import),
    /// Add Vouchsafe to a client's config, after a backup
    #[command(after_help = "Example:\n  vouchsafe connect cursor --replace")]
    Connect(Connect),
    /// Check the config and policy and lint the tools, contacting nothing
    #[command(after_help = "Example:\n  vouchsafe check --config staging.yaml")]
    Check {
        /// Print the config's JSON Schema instead
        #[arg(long)]
        schema: bool,
    },
    /// Try every upstream and issuer, the store and the sandbox
    #[command(after_help = "Example:\n  vouchsafe doctor")]
    Doctor,
    /// Read the upstreams, and accept new or changed definitions
    #[command(after_help = "Example:\n  vouchsafe review --accept carrier.track")]
    Review(Review),
    /// Serve /mcp, the API and the console over HTTP
    #[command(after_help = "Example:\n  vouchsafe serve --config /etc/vouchsafe/vouchsafe.yaml")]
    Serve,
    /// Serve one local user over standard input and output
    #[command(after_help = "Example:\n  vouchsafe stdio --agent cursor")]
    Stdio(Who),
    /// Print a token of the built-in issuer
    #[command(after_help = "Example:\n  vouchsafe token --user alice --role support --ttl 8h", mut_arg("user", |user| user.required(true).help("The user")))]
    Token {
        #[command(flatten)]
        who: Who,
        /// What the token is good for: /mcp, or /api
        #[arg(long = "for", value_name = "AUDIENCE", default_value = "agent")]
        audience: Audience,
        /// How long it lasts
        #[arg(long, value_name = "DURATION", default_value = "12h", value_parser = parse_duration)]
        ttl: Duration,
    },
    /// Open the console, signed in by a one-time link
    #[command(after_help = "Example:\n  vouchsafe console --user fay --role finance")]
    Console(Who),
    /// List the tools that a user sees
    #[command(after_help = "Example:\n  vouchsafe tools --user sam --role support")]
    Tools(Who),
    /// Call a tool as a user, through every check
    #[command(after_help = "Example:\n  vouchsafe call track_parcel '{\"order_id\": \"A-1001\"}' --user alice")]
    Call(Proposal),
    /// Show the decision on a call without making it
    #[command(
        after_help = "Example:\n  vouchsafe explain open_ticket '{\"topic\": \"other\", \"details\": \"Hello\"}' --user alice"
    )]
    Explain(Proposal),
    /// List, answer, resolve and undo operations
    #[command(subcommand, after_help = "Example:\n  vouchsafe ops list --state stuck")]
    Ops(Ops),
    /// Stop new calls on every node
    #[command(after_help = "Example:\n  vouchsafe revoke upstream carrier")]
    Revoke(Switch),
    /// Lift a revocation
    #[command(after_help = "Example:\n  vouchsafe restore upstream carrier")]
    Restore(Switch),
    /// Show or clear a user's marks
    #[command(subcommand, after_help = "Example:\n  vouchsafe taint show --user alice")]
    Taint(Taint),
    /// Keep or forget a user's own credential for an upstream
    #[command(subcommand, after_help = "Example:\n  vouchsafe secret set github GITHUB_TOKEN < token.txt")]
    Secret(Secret),
    /// Search, trace, replay, export and verify the audit log
    #[command(subcommand, after_help = "Example:\n  vouchsafe audit search --user alice --since 2h")]
    Audit(Audit),
    /// Score a tool design on a task set
    #[command(after_help = "Example:\n  vouchsafe eval tasks.yaml --against old.yaml --html report.html")]
    Eval(eval::Eval),
    /// Inject faults at each write of a task set, and score the backend's final state
    #[command(after_help = "Example:\n  vouchsafe drill tasks.yaml --config sandbox.yaml")]
    Drill(eval::Drill),
    /// Show the candidate config and past snapshots
    #[command(subcommand, after_help = "Example:\n  vouchsafe rollout status")]
    Rollout(Rollout),
    /// Back up and restore the store, and rotate its key
    #[command(subcommand, after_help = "Example:\n  vouchsafe store backup today.jsonl")]
    Store(Store),
    /// Print a shell's completion script
    #[command(
        after_help = "Example:\n  vouchsafe completions bash > ~/.local/share/bash-completion/completions/vouchsafe"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Audience {
    Agent,
    Api,
}

#[derive(Args)]
pub struct Who {
    /// The user [default: your system user]
    #[arg(long)]
    pub user: Option<String>,
    /// Their tenant
    #[arg(long, default_value = DEFAULT_TENANT)]
    pub tenant: String,
    /// A role of theirs; repeat it for more
    #[arg(long = "role", value_name = "ROLE")]
    pub roles: Vec<String>,
    /// The agent that acts for them. Marks are kept for each agent
    #[arg(long, default_value = "agent")]
    pub agent: String,
}

impl Who {
    pub fn caller(self) -> Caller {
        let local = gateway::auth::local_caller(&self.agent);
        Caller {
            user: self.user.unwrap_or_else(|| local.user.clone()),
            tenant: self.tenant,
            roles: self.roles,
            ..local
        }
    }
}

#[derive(Args)]
pub struct Proposal {
    /// The tool's name
    pub tool: String,
    /// Its arguments; `-` reads them from standard input
    #[arg(value_name = "JSON", default_value = "{}")]
    pub arguments: String,
    #[command(flatten)]
    pub who: Who,
}

#[derive(Args)]
pub struct Switch {
    /// tool, version, upstream, user, token or credential
    pub kind: Revocable,
    /// Its name. A user may be TENANT/USER, and a credential UPSTREAM or UPSTREAM:TENANT/USER
    pub name: String,
}

#[derive(Subcommand)]
pub enum Taint {
    /// Show what has marked a user
    #[command(after_help = "Example:\n  vouchsafe taint show --user alice")]
    Show(Who),
    /// Clear the marks of a user who has started afresh
    #[command(after_help = "Example:\n  vouchsafe taint clear --user alice")]
    Clear(Who),
}

#[derive(Subcommand)]
pub enum Secret {
    /// Keep a `user_secret`, read from standard input
    #[command(after_help = "Example:\n  vouchsafe secret set github GITHUB_TOKEN < token.txt")]
    Set {
        /// The upstream that takes it
        upstream: String,
        /// Its name in the config
        name: String,
        #[command(flatten)]
        who: Who,
    },
    /// Forget a user's secrets and grant for an upstream
    #[command(after_help = "Example:\n  vouchsafe secret forget github")]
    Forget {
        /// The upstream
        upstream: String,
        #[command(flatten)]
        who: Who,
    },
}

#[derive(Subcommand)]
pub enum Rollout {
    /// Show the live snapshot, the candidate, and where they differ
    #[command(after_help = "Example:\n  vouchsafe rollout status")]
    Status,
    /// List the snapshots that have been served
    #[command(after_help = "Example:\n  vouchsafe rollout history")]
    History,
    /// Print a snapshot's config, to roll back to it
    #[command(after_help = "Example:\n  vouchsafe rollout show v1-3fa9c1 --file policy.cedar")]
    Show {
        /// The start of its digest
        snapshot: String,
        /// Print this file of it instead, such as its policy
        #[arg(long, value_name = "NAME")]
        file: Option<PathBuf>,
    },
}
