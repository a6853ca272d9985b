//! `ops`: operations, and the operators' queue.

use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Subcommand;
use gateway::{
    Gateway, Person, Purpose,
    operations::{Card, Listing, Resolution},
};
use protocol::{
    Digest,
    text::{clip, one_line},
};
use rules::operation::State;

use super::Context;
use crate::out::{self, say};

#[derive(Subcommand)]
pub enum Ops {
    /// List operations, newest first
    #[command(after_help = "Example:\n  vouchsafe ops list --state stuck")]
    List {
        /// Only those in this state, such as pending or stuck
        #[arg(long)]
        state: Option<State>,
        /// Only this user's
        #[arg(long)]
        user: Option<String>,
        /// Only those older than this one
        #[arg(long, value_name = "ID")]
        before: Option<String>,
        /// The most to list
        #[arg(long, default_value = "100")]
        limit: usize,
    },
    /// Show an operation's card, what was sent, and each piece of evidence
    #[command(after_help = "Example:\n  vouchsafe ops show op_01k…")]
    Show {
        /// The operation
        id: String,
    },
    /// Say yes: for its user if they have yet to confirm, and otherwise as one approver
    #[command(after_help = "Example:\n  vouchsafe ops approve op_01k…")]
    Approve {
        /// The operation
        id: String,
        /// The digest that you were shown. Without it, a terminal shows the card and asks
        #[arg(long)]
        digest: Option<Digest>,
        /// Where taint is the only gate, also allow its tool for an hour
        #[arg(long)]
        allow_for_an_hour: bool,
    },
    /// Say no
    #[command(after_help = "Example:\n  vouchsafe ops decline op_01k…")]
    Decline {
        /// The operation
        id: String,
    },
    /// Settle a stuck operation, once you have checked the upstream
    #[command(
        after_help = "Example:\n  vouchsafe ops resolve op_01k… --outcome succeeded --note 'It is refund R-5001'"
    )]
    Resolve {
        /// The operation
        id: String,
        /// succeeded or failed
        #[arg(long)]
        outcome: Resolution,
        /// How you checked
        #[arg(long)]
        note: String,
    },
    /// Take a succeeded operation back
    #[command(after_help = "Example:\n  vouchsafe ops undo op_01k…")]
    Undo {
        /// The operation
        id: String,
    },
}

fn show(card: &Card) {
    out::styled(&[(out::BOLD, &format!("{}: {}", card.id, card.state))]);
    say!("{}\nDigest {}\n", card.text(), card.digest);
    card.history.iter().for_each(|entry| {
        out::styled(&[(out::DIM, &format!("{}  ", entry.at.readable())), (out::PLAIN, &one_line(&entry.what))])
    });
    for write in &card.writes {
        say!("\n{} under the key {}: {}", write.target, write.key, write.status);
        say!(
            "  Sent {}: {} {} {}",
            out::count(write.sends.len(), "time"),
            write.request.method,
            one_line(&write.request.target),
            one_line(&clip(&write.request.body, 4000))
        );
        write.reply.iter().for_each(|reply| say!("  Reply: {}", one_line(reply)));
    }
    card.result.iter().for_each(|result| say!("\nResult: {result}"));
    card.error.iter().for_each(|error| say!("\nError: {error}"));
    if card.state == State::Stuck {
        say!("\nCheck the upstream, then: vouchsafe ops resolve {} --outcome succeeded|failed --note TEXT", card.id);
    }
}

fn summarise(card: &Card) {
    say!("{} ({}): {}", one_line(&card.summary), card.id, card.state);
    card.history
        .last()
        .filter(|_| card.state == State::Failed)
        .iter()
        .for_each(|entry| say!("{}", one_line(&entry.what)));
    card.gates.iter().filter(|gate| gate.missing > 0 && card.state == State::Pending).for_each(|gate| {
        say!("It waits for {} more from {}.", gate.missing, gate.role.as_deref().unwrap_or("its user"))
    });
    card.result.iter().chain(&card.error).for_each(|text| say!("{text}"));
}

impl Ops {
    pub async fn run(self, context: &Context) -> Result<bool> {
        let purpose = if matches!(self, Self::List { .. }) { Purpose::Records } else { Purpose::Command };
        context.open_for(purpose, async |gateway| self.act(context, gateway).await).await
    }

    async fn act(self, context: &Context, gateway: &Arc<Gateway>) -> Result<bool> {
        let (person, is_deliberate) = (Person::operator(), matches!(self, Self::Decline { .. } | Self::Resolve { .. }));
        if !matches!(self, Self::List { .. } | Self::Show { .. }) {
            super::serve::lend_keys(gateway).await;
        }
        let operation = match self {
            Self::List { state, user, before, limit } => {
                let cards =
                    gateway.operations(&person, &Listing { state, user, before, limit, waiting_for_me: false }).await?;
                let row = |card: &Card| {
                    [
                        card.id.clone(),
                        card.state.to_string(),
                        card.user.clone(),
                        card.created.readable(),
                        clip(&card.summary, 80).into_owned(),
                    ]
                };
                context.print(&cards, |cards| {
                    out::table(&["id", "state", "user", "proposed", "summary"], cards.iter().map(row), "No operations.")
                });
                return Ok(true);
            }
            Self::Show { id } => {
                return Ok(gateway.card(&person, &id).await.map(|card| context.print(&card, show)).map(|()| true)?);
            }
            Self::Approve { id, digest, allow_for_an_hour } => {
                let card = gateway.card(&person, &id).await?;
                if digest.is_none() && card.state == State::Pending && out::can_ask() {
                    out::hint(format!("{}\n", card.text()));
                    ensure!(
                        out::agrees("Say yes to exactly this?"),
                        "Nothing was approved. `vouchsafe ops decline {id}` says no."
                    );
                }
                gateway.approve(&person, &id, digest.unwrap_or(card.digest), allow_for_an_hour).await?
            }
            Self::Decline { id } => gateway.decline(&person, &id).await?,
            Self::Resolve { id, outcome, note } => gateway.settle(&person, &id, outcome, &note).await?,
            Self::Undo { id } => gateway.undo(&person, &id).await?,
        };
        context.print(&gateway.card(&person, &operation.id).await?, summarise);
        Ok(is_deliberate || !matches!(operation.state, State::Failed | State::Expired))
    }
}
