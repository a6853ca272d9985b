//! `review`: shows what upstreams now say, and takes a person's acceptance.

use std::sync::Arc;

use anyhow::{Result, bail};
use clap::Args;
use gateway::{
    Gateway, Person,
    catalog::{DiffLine, Item, Standing},
};

use super::Context;
use crate::out::{self, say};

#[derive(Args)]
pub struct Review {
    /// Accept these: each is UPSTREAM.NAME, a published name, or an upstream
    #[arg(long, value_name = "NAME", num_args = 1.., group = "mode")]
    accept: Vec<String>,
    /// Accept every new and changed definition
    #[arg(long, group = "mode")]
    accept_all: bool,
    /// Only show, and exit 1 if anything is to be reviewed
    #[arg(long, group = "mode")]
    check: bool,
}

pub fn show_line(indent: &str, line: &DiffLine) {
    let (style, sign) = (
        if line.sign == '+' {
            out::GOOD
        } else if line.sign == '-' {
            out::BAD
        } else {
            out::DIM
        },
        format!("{indent}{} ", line.sign),
    );
    let pieces = line
        .pieces
        .iter()
        .map(|(is_changed, piece)| (if *is_changed { style.bold().underline() } else { style }, piece.as_str()));
    out::styled(&[(style, sign.as_str())].into_iter().chain(pieces).collect::<Vec<_>>());
}

fn show(item: &Item) {
    let exposure =
        item.effect.map(|effect| format!(", published as {} ({effect})", item.published)).unwrap_or_default();
    out::styled(&[
        (out::BOLD, &protocol::text::one_line(&item.name)),
        (out::PLAIN, &protocol::text::one_line(&format!(" is {}{exposure}", item.standing))),
    ]);
    item.diff.iter().for_each(|line| show_line("  ", line));
    item.findings
        .iter()
        .for_each(|finding| out::styled(&[(out::WARN, &format!("  ! {}", protocol::text::one_line(finding)))]));
    if item.standing == Standing::Changed {
        out::styled(&[(
            out::DIM,
            "  If its text differs at every start, `on_change: keep` on the upstream serves the accepted text meanwhile.",
        )]);
    }
    say!("");
}

/// The first letter of the answer.
fn ask(upstream: &str) -> char {
    loop {
        let answer = out::ask(&format!("Accept it? [y]es, [N]o, [a]ll of {upstream}, [q]uit:")).to_lowercase();
        if let Some(word) = ["no", "yes", "all", "quit"].iter().find(|word| word.starts_with(&answer)) {
            return word.chars().next().unwrap_or('n');
        }
    }
}

async fn save(gateway: &Arc<Gateway>, chosen: &[&Item], saved: &mut usize) -> Result<()> {
    match chosen.split_at(std::mem::replace(saved, chosen.len())).1 {
        [] => Ok(()),
        fresh => Ok(gateway.accept(&Person::operator(), fresh).await?),
    }
}

impl Review {
    pub async fn run(self, context: &Context) -> Result<bool> {
        context.with_gateway(async |gateway| self.review(context, gateway).await).await
    }

    async fn review(&self, context: &Context, gateway: &Arc<Gateway>) -> Result<bool> {
        super::serve::lend_keys(gateway).await;
        let (person, spinner) = (Person::operator(), out::progress("Reading the upstreams", None));
        let mut review = gateway.review(&person).await?;
        drop(spinner);
        review.unreachable.iter().for_each(|(upstream, why)| {
            out::hint(format!(
                "{upstream} can't be read: {}. `vouchsafe doctor` may say more.",
                protocol::text::one_line(why)
            ))
        });
        if let Some(name) = self.accept.iter().find(|name| review.named(name).is_empty()) {
            bail!(
                "There is no definition `{name}` to accept; {}",
                config::diagnostic::suggest(name, review.items.iter().map(|item| item.name.as_str()))
            );
        }
        let asks = self.accept.is_empty() && !self.accept_all && !self.check && !context.json && out::can_ask();
        let named: std::collections::HashSet<_> =
            self.accept.iter().flat_map(|name| review.named(name)).map(|item| &item.name).collect();
        let (mut chosen, mut saved, mut all_of) = (Vec::new(), 0, None);
        for item in review.items.iter().filter(|item| item.standing != Standing::Accepted) {
            (!context.json).then(|| show(item));
            let is_named = self.accept_all || named.contains(&item.name);
            let answer = match () {
                () if !item.awaits_review() => continue,
                () if is_named || all_of == Some(&item.upstream) => 'y',
                () if asks => {
                    // Earlier answers are kept, whatever becomes of this question.
                    save(gateway, &chosen, &mut saved).await?;
                    ask(&item.upstream)
                }
                () => continue,
            };
            if answer == 'q' {
                break;
            }
            all_of = (answer == 'a').then_some(&item.upstream).or(all_of);
            chosen.extend((answer != 'n').then_some(item));
        }
        save(gateway, &chosen, &mut saved).await?;
        let pins: std::collections::HashSet<_> = chosen.iter().map(|item| item.pin).collect();
        review
            .items
            .iter_mut()
            .filter(|item| pins.contains(&item.pin))
            .for_each(|item| item.standing = Standing::Accepted);
        let left = review.items.iter().filter(|item| item.awaits_review()).count();
        context.print(&review, |review| match (pins.len(), left) {
            (0, 0) => say!(
                "Nothing to review: {} accepted.",
                out::count(
                    review.items.iter().filter(|item| item.standing == Standing::Accepted).count(),
                    "definition"
                )
            ),
            (accepted, 0) => say!("Accepted {}.", out::count(accepted, "definition")),
            (accepted, _) => say!(
                "Accepted {accepted}; {left} to go. Accept with `vouchsafe review --accept NAME` or `--accept-all`."
            ),
        });
        let is_faulty = self.check && review.items.iter().any(|item| item.standing != Standing::Accepted);
        Ok(!is_faulty && (!self.accept.is_empty() || (left == 0 && review.unreachable.is_empty())))
    }
}
