//! What the demo shows. Each scene makes real calls, prints what came back, and fails if that isn't what it claims.

use std::{
    io::IsTerminal,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, ensure};
use eval::client::{Host, Outcome};
use gateway::{Audience, Gateway, Person};
use protocol::json::{At, Value, json};
use rules::Caller;
use shop::{Running, Shop};
use store::catalog::Revocable;
use tokio::time::sleep;

use crate::{
    commands::review::show_line,
    out::{self, BOLD, DIM, GOOD, NOTE, PLAIN, WARN, say},
};

pub fn customer(name: &str) -> Caller {
    Caller { user: name.to_owned(), ..gateway::auth::local_caller("support-bot") }
}

fn line(who: &str, style: anstyle::Style, text: &str) {
    out::styled(&[(DIM, &format!("   {who:10}")), (style, &text.replace('\n', &format!("\n{:13}", "")))]);
}

struct Story<'a> {
    gateway: &'a Arc<Gateway>,
    shop: &'a Shop,
    host: Host,
    operator: Person,
    scenes: u32,
}

impl Story<'_> {
    async fn scene(&mut self, title: &str) {
        if std::io::stdout().is_terminal() {
            sleep(Duration::from_millis(900)).await;
        }
        self.scenes += 1;
        out::styled(&[(BOLD, &format!("\n{}. {title}", self.scenes))]);
    }

    /// The user says yes to any form. `code` is what the scene claims will come back.
    async fn call(&self, tool: &str, arguments: Value, shows_card: bool, code: &str) -> Result<Outcome> {
        line("agent", NOTE, &format!("{tool} {arguments}"));
        let confirm = |form: &Value| {
            let card = form.at("message").plain();
            line("form", PLAIN, if shows_card { &card } else { card.lines().next().unwrap_or_default() });
            line("alice", PLAIN, "Yes.");
            json!({ "confirm": true })
        };
        let outcome = self.host.call_with(tool, &arguments, confirm).await.map_err(Error::msg)?;
        line("vouchsafe", if code == "ok" { GOOD } else { WARN }, &outcome.text());
        ensure!(outcome.code() == code, "The demo expected {code}, but got {}.", outcome.code());
        Ok(outcome)
    }

    async fn until_listed(&self, is_listed: bool) -> Result<()> {
        let began = Instant::now();
        while self
            .gateway
            .tools(&customer("alice"))
            .iter()
            .any(|tool| tool.name == "track_parcel" && tool.suspended.is_none())
            != is_listed
        {
            ensure!(began.elapsed() < Duration::from_secs(15), "The carrier's change was not noticed.");
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    async fn few_tools(&mut self, folder: &Path) -> Result<()> {
        self.scene("The agent sees a few task-level tools, not the whole backend").await;
        let mirror = config::compile(Arc::new(config::Config::load(&folder.join("endpoints.yaml"))?), &[])?;
        let (tools, mirrored) =
            (self.host.tools().await.map_err(Error::msg)?, gateway::catalog::View::unsuspended(&mirror, &[]).tools);
        let names: Vec<_> = tools
            .iter()
            .filter_map(|tool| tool.text("name"))
            .filter(|name| !config::RESERVED_NAMES.contains(name))
            .collect();
        line(
            "shop",
            PLAIN,
            &format!(
                "{} endpoints, admin ones too: {} tokens as tools",
                mirror.tools.len(),
                eval::tokens::count(&mirrored)
            ),
        );
        line(
            "vouchsafe",
            GOOD,
            &format!(
                "{} tools: {} tokens\n{}",
                names.len(),
                eval::tokens::count(&json!(tools).to_string()),
                names.join(", ")
            ),
        );
        Ok(())
    }

    async fn refusals(&mut self) -> Result<()> {
        self.scene("It acts as alice. Bob's order answers like one that doesn't exist").await;
        self.call("track_parcel", json!({ "order_id": "A-2001" }), false, "not_found").await?;
        self.scene("A bad argument is explained, so the model can correct it").await;
        self.call(
            "request_refund",
            json!({ "order_id": "A-1001", "amount": -5, "reason": "damaged" }),
            false,
            "invalid_arguments",
        )
        .await?;
        self.scene("The carrier hides an order in its reply. Only a status and a date get through").await;
        line("carrier", PLAIN, &format!("\"{}\"", shop::PLANTED));
        let outcome = self.call("track_parcel", json!({ "order_id": "A-1001" }), false, "ok").await?;
        ensure!(!outcome.0.to_string().contains(shop::PLANTED), "The carrier's words reached the model.");
        Ok(())
    }

    /// Gives the refund's operation.
    async fn refund(&mut self) -> Result<String> {
        self.scene("A refund is confirmed, the shop's reply is lost, and the agent retries").await;
        self.shop.faults.lock().lose_replies = 1;
        self.host.input = Some("The kettle came dented. Can I have $19.90 back?".to_owned());
        let refund =
            |reason| protocol::json::parse(&format!(r#"{{"order_id":"A-1001","amount":19.90,"reason":"{reason}"}}"#));
        let id = self.call("request_refund", refund("damaged")?, true, "ok").await?.own("operation").to_owned();
        let history = self.gateway.card(&self.operator, &id).await?.history;
        line("meanwhile", DIM, &history.iter().skip(2).map(|entry| entry.what.as_str()).collect::<Vec<_>>().join("\n"));
        self.call("request_refund", refund("late")?, false, "duplicate").await?;
        self.host.input = None;
        let held = self.shop.records.lock().all("refunds").len();
        line("shop", GOOD.bold(), &format!("holds {}", out::count(held, "refund")));
        ensure!(held == 1, "The shop should hold one refund.");
        Ok(id)
    }

    async fn people(&mut self) -> Result<()> {
        self.scene("A large refund waits for two people in finance").await;
        self.call(
            "request_refund",
            json!({ "order_id": "A-1003", "amount": 1480, "reason": "damaged" }),
            false,
            "pending",
        )
        .await?;
        self.scene("A change can be taken back").await;
        let changed = self
            .call(
                "change_address",
                json!({ "order_id": "A-1002", "address": "4 Oak Avenue, Salem 97301, US" }),
                false,
                "ok",
            )
            .await?;
        let undo = self.gateway.undo(&self.operator, changed.own("operation")).await?;
        line("operator", NOTE, &format!("ops undo {}: {}", changed.own("operation"), undo.state));
        let address = self
            .shop
            .records
            .lock()
            .find("orders", "id", "A-1002")
            .map(|order| order.at("address").plain())
            .unwrap_or_default();
        line("shop", GOOD, &format!("sends A-1002 to {address}"));
        ensure!(!address.contains("Salem"), "The address was not put back.");
        Ok(())
    }

    async fn rug_pull(&mut self) -> Result<()> {
        self.scene("The carrier changes its tool's description, so the tool is suspended until someone reviews it")
            .await;
        self.shop.description.send_replace(format!("{} {}", shop::TRACK, shop::PLANTED));
        self.until_listed(false).await?;
        self.call("track_parcel", json!({ "order_id": "A-1001" }), false, "suspended").await?;
        let review = self.gateway.review(&self.operator).await?;
        line("operator", NOTE, "review");
        review
            .items
            .iter()
            .flat_map(|item| &item.diff)
            .filter(|line| line.sign != ' ')
            .for_each(|line| show_line(&" ".repeat(13), line));
        self.shop.description.send_replace(shop::TRACK.to_owned());
        self.until_listed(true).await?;
        self.scene("One command stops a tool, an upstream or a user on every node").await;
        line("operator", NOTE, "revoke tool open_ticket");
        self.gateway.revoke(&self.operator, Revocable::Tool, "open_ticket", true).await?;
        self.call("open_ticket", json!({ "topic": "other", "details": "Hello" }), false, "suspended").await?;
        Ok(self.gateway.revoke(&self.operator, Revocable::Tool, "open_ticket", false).await.map(drop)?)
    }

    async fn record(&mut self, refund: &str) -> Result<()> {
        self.scene("All of it is on record, and the record can be checked and replayed").await;
        let trace = self.gateway.trace(&self.operator, refund).await?;
        line("operator", NOTE, &format!("audit trace {refund}"));
        let told = trace.moments.iter().filter(|moment| {
            ["input", "proposal", "decision"].contains(&moment.stage) || moment.text.contains("Confirmed")
        });
        told.for_each(|moment| line("", PLAIN, &moment.text));
        let (summary, replay) = (
            self.gateway.verify_log(Vec::new(), drop).await?,
            self.gateway.replay(&self.operator, Default::default(), None).await?,
        );
        line(
            "vouchsafe",
            GOOD,
            &format!(
                "{} verified; {} replayed, {} decided differently",
                out::count(summary.events, "event"),
                out::count(replay.replayed, "call"),
                replay.differences.len()
            ),
        );
        ensure!(replay.differences.is_empty(), "A replay should agree with the record.");
        Ok(())
    }
}

pub async fn play(gateway: &Arc<Gateway>, running: &Running, folder: &Path) -> Result<()> {
    let (operator, token) = (
        Person::operator(),
        Gateway::issue_token(&gateway.store.keys(), &customer("alice"), Audience::Agent, Duration::from_secs(3600))?,
    );
    let review = gateway.review(&operator).await?;
    gateway.accept(&operator, &[review.items.first().context("The carrier offers no tool.")?]).await?;
    say!("A support agent, played by a script, calls a shop and a carrier through Vouchsafe. Every call is real.");
    let mut story = Story {
        gateway,
        shop: &running.shop,
        host: Host::new(&gateway.public_url(), &token).map_err(Error::msg)?,
        operator,
        scenes: 0,
    };
    story.few_tools(folder).await?;
    story.refusals().await?;
    let refund = story.refund().await?;
    story.people().await?;
    story.rug_pull().await?;
    story.record(&refund).await
}
