//! A real gateway on a store that is thrown away, with a stand-in for the people who say yes.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use config::{
    Config,
    file::{Either, Span, Step},
};
use gateway::{Audience, Gateway, Person, Purpose, call::Drill, operations::Listing};
use protocol::json::{Value, json};
use rules::{Caller, catalog::Definition, operation::State};
use tokio::runtime::Runtime;

use crate::{
    Result,
    client::{Host, Outcome},
};

/// A config, and how it is staged.
pub struct Setting {
    pub path: PathBuf,
    /// In place of every longer time-out of a write.
    pub(crate) timeout: Option<Duration>,
    accepted: Vec<Definition>,
    pub(crate) is_production: bool,
}

fn shorten(timeout: &mut Option<Span>, undo: &mut Option<Box<Step>>, most: Duration) {
    *timeout = Some(Span(timeout.map_or(most, |own| own.0.min(most))));
    undo.iter_mut().for_each(|step| shorten(&mut step.timeout, &mut step.undo, most));
}

impl Setting {
    /// The definitions that people have accepted count here too. With `accept_all`, so does whatever is offered now.
    pub async fn new(path: &Path, accept_all: bool) -> Result<Self> {
        let config = Config::load(path)?;
        let mut setting = Self {
            path: path.to_owned(),
            timeout: None,
            accepted: Vec::new(),
            is_production: config.file.environment == "production",
        };
        if config.file.database.is_some() || config.resolve(&config.file.data_dir).exists() {
            let acceptances = gateway::open_store(&config)
                .await?
                .read(store::catalog::acceptances)
                .await
                .map_err(gateway::Error::from)?;
            setting.accepted = acceptances.into_iter().map(|acceptance| acceptance.definition).collect();
        }
        if accept_all {
            let folder = tempfile::tempdir()?;
            let gateway = Gateway::open(setting.config(folder.path())?, Purpose::Command).await?;
            let review = gateway.review(&Person::operator()).await?;
            setting
                .accepted
                .extend(review.items.into_iter().filter(|item| item.awaits_review()).map(|item| item.definition));
            gateway.close().await;
        }
        Ok(setting)
    }

    /// Nothing of the real deployment is touched: not its store, its webhooks, its collector or its issuers.
    fn config(&self, folder: &Path) -> Result<Config> {
        let mut config = Config::load(&self.path)?;
        let file = &mut config.file;
        (file.data_dir, file.database, file.public_url, file.tls) = (folder.join("data"), None, None, None);
        (file.notify, file.issuers, file.rollout, file.telemetry.otlp) = (Vec::new(), Vec::new(), None, None);
        let Some(most) = self.timeout else { return Ok(config) };
        file.tools
            .values_mut()
            .flat_map(|tool| &mut tool.steps)
            .for_each(|step| shorten(&mut step.timeout, &mut step.undo, most));
        for exposed in file.upstreams.values_mut().flat_map(|upstream| upstream.expose.values_mut()) {
            let mut tool = match exposed.clone() {
                Either::Short(effect) => Box::new(config::file::Tool { effect: Some(effect), ..Default::default() }),
                Either::Full(tool) => tool,
            };
            shorten(&mut tool.timeout, &mut tool.undo, most);
            *exposed = Either::Full(tool);
        }
        Ok(config)
    }
}

/// It has threads of its own, so that dropping it stops all of its work at once, as a crash does.
pub(crate) struct Stage {
    runtime: Option<Runtime>,
    pub(crate) gateway: Arc<Gateway>,
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Stage {
    pub(crate) async fn open(setting: &Setting, folder: &Path, drill: &Arc<Drill>) -> Result<Self> {
        let (config, accepted, drill) = (setting.config(folder)?, setting.accepted.clone(), drill.clone());
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let opening = runtime.spawn(async move {
            let store = gateway::open_store(&config).await?;
            store.write(move |tx| store::catalog::accept(tx, &accepted, "eval")).await.map_err(gateway::Error::from)?;
            let gateway = Gateway::open(config, Purpose::Serve).await?;
            gateway.run_drill(drill)?;
            tokio::spawn(server::Server::bind(&gateway, true).await?.run());
            Ok(gateway)
        });
        match opening.await.unwrap_or_else(|error| Err(crate::Error::Failed(error.to_string()))) {
            Ok(gateway) => Ok(Self { runtime: Some(runtime), gateway }),
            Err(error) => {
                runtime.shutdown_background();
                Err(error)
            }
        }
    }

    pub(crate) async fn close(self) {
        let gateway = self.gateway.clone();
        if let Some(runtime) = &self.runtime {
            drop(runtime.spawn(async move { gateway.close().await }).await);
        }
    }

    pub(crate) fn host(&self, caller: &Caller, words: &str) -> Result<Host> {
        let token =
            Gateway::issue_token(&self.gateway.store.keys(), caller, Audience::Agent, Duration::from_secs(86_400))?;
        let mut host = Host::new(&self.gateway.public_url(), &token)?;
        host.input = Some(words.to_owned());
        Ok(host)
    }

    /// Makes a call, with the stand-in answering for the user and for each approver.
    pub(crate) async fn call(&self, host: &Host, tool: &str, arguments: &Value, says_yes: bool) -> Result<Outcome> {
        let outcome = host.call_with(tool, arguments, |_| json!({ "confirm": says_yes })).await?;
        let (id, Some(runtime), "pending") = (outcome.own("operation").to_owned(), &self.runtime, outcome.own("state"))
        else {
            return Ok(outcome);
        };
        let gateway = self.gateway.clone();
        let answering = runtime.spawn(async move {
            for number in 1..=20 {
                let stand_in = Person {
                    caller: Caller { user: format!("stand-in-{number}"), ..Person::operator().caller },
                    ..Person::operator()
                };
                let card = gateway.card(&stand_in, &id).await.ok().filter(|card| card.state == State::Pending)?;
                drop(if says_yes {
                    gateway.approve(&stand_in, &id, card.digest, false).await
                } else {
                    gateway.decline(&stand_in, &id).await
                });
            }
            Some(())
        });
        drop(answering.await);
        Ok(host.call("get_operation", &json!({ "operation_id": outcome.own("operation"), "wait_seconds": 10 })).await?)
    }

    /// Waits until nothing is under way, and gives the state of each operation.
    pub(crate) async fn settle(&self, within: Duration) -> Result<Vec<State>> {
        let began = std::time::Instant::now();
        loop {
            let cards =
                self.gateway.operations(&Person::operator(), &Listing { limit: 1000, ..Listing::default() }).await?;
            if began.elapsed() > within
                || !cards.iter().any(|card| matches!(card.state, State::Approved | State::Running | State::Unknown))
            {
                return Ok(cards.iter().map(|card| card.state).collect());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
