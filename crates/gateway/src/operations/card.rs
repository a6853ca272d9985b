//! The card: all that a person is shown before they say yes, and what became of the operation after.

use protocol::{
    Digest, Time,
    json::{At, Document, Value},
    text::{clip, one_line},
    wire::{Reply, Request, content_text},
};
use rules::{
    catalog::Effect,
    gates::{self, Need, Yes},
    operation::{Entry, Operation, Outcome, State, Status, Verdict},
};
use serde::Serialize;
use store::{
    audit::{Event, Kind},
    ledger,
};

use crate::{Gateway, Person, Result};

#[derive(Debug, Serialize)]
pub struct CardGate {
    /// `confirm` or `approve`.
    pub need: &'static str,
    pub role: Option<String>,
    /// How many more yeses it needs.
    pub missing: usize,
    pub why: String,
}

#[derive(Debug, Serialize)]
pub struct CardResource {
    pub kind: String,
    pub ids: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Earlier {
    pub id: String,
    pub state: State,
    pub summary: String,
    pub created: Time,
}

#[derive(Debug, Serialize)]
pub struct CardSend {
    pub number: u32,
    pub at: Time,
    pub deadline: Time,
    pub verdict: Option<Verdict>,
}

/// A write under one key, with what was sent and what came back.
#[derive(Debug, Serialize)]
pub struct Write {
    pub target: String,
    pub unwinds: bool,
    pub key: String,
    pub status: Status,
    pub request: Request,
    pub sends: Vec<CardSend>,
    pub reply: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Card {
    pub id: String,
    pub state: State,
    /// What a yes must name.
    pub digest: Digest,
    pub summary: String,
    pub tool: String,
    pub version: Digest,
    pub effect: Effect,
    pub upstreams: Vec<String>,
    pub tenant: String,
    pub user: String,
    pub name: String,
    pub agent: String,
    pub request: String,
    pub arguments: Value,
    pub resources: Vec<CardResource>,
    /// The fields of those resources that its steps read, by path.
    pub fields: Vec<(String, Value)>,
    pub gates: Vec<CardGate>,
    pub yeses: Vec<Yes>,
    pub earlier: Vec<Earlier>,
    pub created: Time,
    pub expires: Option<Time>,
    pub undoable: bool,
    pub undoes: Option<String>,
    pub may_allow_for_an_hour: bool,
    /// What the person who looks at it can do now: `approve`, `decline`, `resolve` and `undo`.
    pub actions: Vec<&'static str>,
    pub history: Vec<Entry>,
    /// For the caller and for staff.
    pub result: Option<String>,
    pub error: Option<String>,
    /// For staff.
    pub writes: Vec<Write>,
}

impl Card {
    pub(crate) fn of(operation: &Operation, earlier: &[Operation], person: Option<&Person>) -> Self {
        let (proposed, state) = (&operation.proposed, operation.state);
        let (is_admin, is_caller) = (
            person.is_some_and(|person| person.is_admin),
            person.is_none_or(|person| person.caller.is(&proposed.caller)),
        );
        let (is_staff, is_operator) =
            (person.is_some_and(|person| person.is_auditor), person.is_some_and(|person| person.is_operator));
        let actions = [
            (
                "approve",
                state == State::Pending
                    && (is_operator || person.is_some_and(|person| operation.waits_for(&person.caller))),
            ),
            (
                "decline",
                state == State::Pending
                    && (is_admin || person.is_some_and(|person| operation.concerns(&person.caller))),
            ),
            ("resolve", state == State::Stuck && is_admin),
            ("undo", state == State::Succeeded && proposed.undoable && (is_admin || is_caller)),
        ];
        let gate = |gate: &gates::Gate| {
            let role = if let Need::Approve { role, .. } = &gate.need { Some(role.clone()) } else { None };
            CardGate {
                need: if role.is_some() { "approve" } else { "confirm" },
                role,
                missing: gate.missing(&operation.yeses),
                why: gate.why.clone(),
            }
        };
        let result = |outcome: &Outcome| match outcome {
            Outcome::Result(checked) => {
                Document::own(checked.result.clone()).map(|result| content_text(result.root())).unwrap_or_default()
            }
            Outcome::Withheld(refusal) => format!("(withheld: {})", refusal.reason),
        };
        let may_see = |other: &&Operation| is_staff || other.proposed.caller.is(&proposed.caller) || !is_caller;
        let earlier = earlier.iter().map(|other| Earlier {
            id: other.id.clone(),
            state: other.state,
            summary: if may_see(&other) {
                other.proposed.summary.clone()
            } else {
                format!("{} by someone else", other.proposed.tool)
            },
            created: other.created,
        });
        Self {
            id: operation.id.clone(),
            state,
            digest: proposed.digest,
            summary: proposed.summary.clone(),
            tool: proposed.tool.clone(),
            version: proposed.version,
            effect: proposed.effect,
            upstreams: proposed.upstreams.clone(),
            tenant: proposed.caller.tenant.clone(),
            user: proposed.caller.user.clone(),
            name: proposed.caller.name.clone(),
            agent: proposed.caller.agent.clone(),
            request: proposed.request.clone(),
            arguments: proposed.arguments.0.clone(),
            resources: operation
                .resources
                .iter()
                .map(|held| CardResource { kind: held.kind.clone(), ids: held.ids.clone() })
                .collect(),
            fields: proposed.fields.iter().map(|(path, value)| (path.clone(), value.0.clone())).collect(),
            gates: operation.gates.iter().map(gate).collect(),
            yeses: operation.yeses.clone(),
            earlier: earlier.collect(),
            created: operation.created,
            expires: state.is_waiting().then_some(operation.expires),
            undoable: proposed.undoable,
            undoes: proposed.undoes.clone(),
            may_allow_for_an_hour: operation.needs_confirming()
                && (is_caller || is_operator)
                && gates::only_taint(proposed.effect, &operation.gates),
            actions: actions.into_iter().filter(|(_, may)| *may).map(|(action, _)| action).collect(),
            history: operation.history.clone(),
            result: operation.outcome.as_ref().filter(|_| is_caller || is_staff).map(result),
            error: operation.failure.as_ref().map(|failure| failure.text.clone()),
            writes: Vec::new(),
        }
    }

    pub fn expected_effect(&self) -> &'static str {
        match self.effect {
            Effect::Read => "It reads data, and changes nothing.",
            Effect::Write => "It changes data, once.",
            Effect::Critical => "It makes a critical change, once.",
        }
    }

    pub fn how_to_undo(&self) -> &'static str {
        match (self.effect, self.undoable) {
            (Effect::Read, _) => "There is nothing to undo.",
            (_, true) => "It can be undone from its page, until the record changes again.",
            (_, false) => "It can't be undone through Vouchsafe.",
        }
    }

    /// Each argument as JSON, so that its type and its edges show.
    pub fn argument_lines(&self) -> Vec<(String, String)> {
        let given = self
            .arguments
            .as_object()
            .into_iter()
            .flatten()
            .chain(self.fields.iter().map(|(path, value)| (path, value)));
        given.map(|(name, value)| (one_line(name), one_line(&value.to_string()))).collect()
    }

    /// The card as plain text. No value can start a line of its own, or hide a character.
    pub fn text(&self) -> String {
        let mut lines = vec![one_line(&self.summary), String::new()];
        lines.extend(self.argument_lines().into_iter().map(|(name, value)| format!("  {name}: {value}")));
        let resources: Vec<_> =
            self.resources.iter().map(|resource| format!("{} {}", resource.kind, resource.ids.join(", "))).collect();
        let earlier = self
            .earlier
            .iter()
            .map(|other| format!("Earlier: {} ({}, {})", other.summary, other.state, other.created.readable()));
        let facts = [
            format!("For {} ({}), proposed by the agent \"{}\"", self.user, self.tenant, self.agent),
            format!("Tool {} {} on {}", self.tool, self.version.short(), self.upstreams.join(", ")),
            format!("{} {}", self.expected_effect(), self.how_to_undo()),
        ];
        let records = (!resources.is_empty()).then(|| format!("Records: {}", resources.join("; ")));
        let rest = facts
            .into_iter()
            .chain(records)
            .chain(self.gates.iter().map(|gate| format!("Why: {}", gate.why)))
            .chain(earlier);
        lines.push(String::new());
        lines.extend(
            rest.chain(self.expires.map(|expires| format!("Expires {}", expires.readable())))
                .map(|line| one_line(&line)),
        );
        lines.join("\n")
    }
}

impl Gateway {
    pub(crate) async fn card_of(&self, operation: &Operation, person: Option<&Person>) -> Result<Card> {
        let asked = operation.clone();
        Ok(Card::of(operation, &self.store.peek(move |tx| ledger::like(tx, &asked)).await?, person))
    }

    /// Staff also see what was sent and what came back, and that look is recorded.
    pub async fn card(&self, person: &Person, id: &str) -> Result<Card> {
        let operation = self.operation_for(person, id).await?;
        let mut card = self.card_of(&operation, Some(person)).await?;
        if person.is_auditor {
            if !operation.concerns(&person.caller) {
                self.record(|| {
                    Ok(Event::note(
                        Kind::Look,
                        store::id::now(),
                        &person.name(),
                        "the operation's arguments and replies",
                    )
                    .about(id))
                })
                .await;
            }
            let snapshot = self.snapshot();
            let shown = |reply: &Reply| {
                let text = if reply.is_success() { reply.value().plain() } else { reply.error_text() };
                format!(
                    "HTTP {}: {}",
                    reply.status(),
                    rules::screening::Redaction::default().text(&clip(&text, 4000), &snapshot.secrets, &[])
                )
            };
            let write = |action: &rules::operation::Action| Write {
                target: action.target.clone(),
                unwinds: action.unwinds,
                key: action.key.clone(),
                status: action.status,
                request: action.request.clone(),
                sends: action
                    .sends
                    .iter()
                    .map(|send| CardSend {
                        number: send.number,
                        at: send.at,
                        deadline: send.deadline,
                        verdict: send.verdict,
                    })
                    .collect(),
                reply: action.reply.as_ref().map(shown),
            };
            card.writes = operation.actions.iter().map(write).collect();
        }
        Ok(card)
    }
}
