//! The stages that find the tool and check the arguments.

use std::{
    sync::{Arc, LazyLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use protocol::{
    json::{Document, Node, Value},
    mcp::{Fault, code},
    text::clip,
};
use rules::{Caller, Code, Refusal, catalog::Tool};

use super::{Call, Record, Stop, Subject};
use crate::{
    Gateway,
    serving::{Edition, Serving, suspended},
};

/// After this long without the store, a revocation could have been missed.
const OUTAGE: Duration = Duration::from_secs(300);
/// The most that may wait in the journal for the store.
const MAX_BACKLOG: u64 = 2 << 30;

pub(super) static NO_ARGUMENTS: LazyLock<Document> =
    LazyLock::new(|| Document::own("{}".to_owned()).unwrap_or_default());

/// A tool in the caller's view, under a snapshot that is frozen for this call.
#[derive(Clone)]
pub(crate) struct Proposal {
    pub(crate) edition: Arc<Edition>,
    pub(crate) tool: Arc<Tool>,
    pub(crate) caller: Arc<Caller>,
}

pub(crate) struct Validated {
    pub(super) proposal: Proposal,
    pub(super) arguments: Arc<Value>,
}

/// The same whether it doesn't exist or is outside the caller's view.
pub(super) fn unknown(call: &Call<'_>) -> Fault {
    let name = clip(call.name, 200);
    match call.subject {
        Subject::Tool => Fault::invalid_params(format!("Unknown tool: {name}")),
        Subject::Prompt | Subject::Completion => Fault::invalid_params(format!("Unknown prompt or resource: {name}")),
        Subject::Resource => {
            Fault::new(code::RESOURCE_NOT_FOUND, "Resource not found").with_data(protocol::json::json!({ "uri": name }))
        }
    }
}

impl Edition {
    pub(crate) fn find(&self, subject: Subject, name: &str, caller: &Caller) -> Option<&Arc<Tool>> {
        let snapshot = &self.snapshot;
        let found = match subject {
            Subject::Tool => snapshot.tools.get(name),
            Subject::Prompt => snapshot.prompts.get(name),
            Subject::Resource => snapshot.passage(name).map(|passage| &passage.read),
            Subject::Completion => {
                let of_prompt = |prompt: &Arc<Tool>| {
                    snapshot.passages.iter().find(|passage| prompt.upstreams.contains(&passage.upstream))
                };
                snapshot
                    .prompts
                    .get(name)
                    .map_or_else(|| snapshot.passage(name), of_prompt)
                    .map(|passage| &passage.complete)
            }
        };
        found.filter(|tool| tool.is_visible_to(&caller.roles))
    }
}

impl Gateway {
    /// What every call must pass, the gateway's own tools too.
    pub(super) fn open_for(
        &self,
        serving: &Serving,
        edition: &Edition,
        call: &Call<'_>,
        record: &mut Record<'_>,
    ) -> Result<(), Refusal> {
        if !std::mem::replace(&mut record.is_counted, true) {
            call.principal.user.take_turn(edition.snapshot.config.file.rate_limit.0, record.at)?;
        }
        if self.unrecordable.load(Relaxed) || self.journal.backlog() > MAX_BACKLOG {
            return Err(Refusal::unavailable("the audit log can't be written"));
        }
        if self.store_silence(record.at) > OUTAGE && self.purpose == crate::Purpose::Serve {
            return Err(Refusal::unavailable("the store has not answered for five minutes"));
        }
        serving
            .revoked
            .caller(&call.principal.caller)
            .map_or(Ok(()), |why| Err(Refusal::new(Code::Suspended, "The user's access is suspended.", why)))
    }

    pub(super) fn resolve(&self, call: &Call<'_>, record: &mut Record<'_>) -> Result<Proposal, Stop> {
        let (serving, caller) = (self.serving.load_full(), call.principal.caller.clone());
        let edition = serving.edition(&caller).clone();
        record.resolved(call, &edition, edition.find(call.subject, call.name, &caller));
        self.open_for(&serving, &edition, call, record)?;
        let tool = record.tool.clone().ok_or_else(|| {
            record.decision = Some("unknown_tool".into());
            Stop::Fault(unknown(call))
        })?;
        if let Some(why) = serving.suspension(&edition, &tool, Some(&caller)) {
            return Err(suspended(why).into());
        }
        call.principal.user.take_tool_turn(&tool, record.at)?;
        Ok(Proposal { edition, tool, caller })
    }
}

impl Proposal {
    pub(super) fn validate(self, call: &Call<'_>, record: &mut Record<'_>) -> Result<Validated, Stop> {
        let given: Node<'_> = call.arguments.unwrap_or_else(|| NO_ARGUMENTS.root());
        let checked = self.tool.arguments.check(given);
        match &checked {
            Ok(arguments) => record.digest_arguments(arguments),
            Err(_) => record.digest_arguments(&given.to_value()),
        }
        call.principal.user.stop_loop(&self.tool, &record.arguments_digest, record.at)?;
        if self.edition.snapshot.secrets.are_in(given, &call.principal.secret) {
            return Err(Refusal::plain(
                Code::InvalidArguments,
                "An argument holds a credential. Leave it out: the gateway adds credentials itself.",
            )
            .into());
        }
        if let Some(header) = call.headers.filter(|_| !self.tool.arguments.mirrors.is_empty()) {
            let given = given.to_value();
            if let Some(mirror) = self
                .tool
                .arguments
                .mirrors
                .iter()
                .find(|mirror| !mirror.agrees(header(&mirror.header).as_deref(), &given))
            {
                return Err(Stop::Fault(Fault::new(
                    code::HEADER_MISMATCH,
                    format!("Header mismatch: {} does not match the arguments", mirror.header),
                )));
            }
        }
        let mut arguments = checked.inspect_err(|refusal| record.decision = Some(refusal.code.as_str().into()))?;
        // A prompt is known to its upstream by another name.
        let prompt = self
            .edition
            .snapshot
            .prompts
            .get(call.name)
            .filter(|_| call.subject == Subject::Completion)
            .and_then(|prompt| prompt.targets.first());
        prompt
            .zip(arguments.pointer_mut("/ref/name"))
            .into_iter()
            .for_each(|(target, name)| *name = target.name.as_str().into());
        Ok(Validated { proposal: self, arguments: Arc::new(arguments) })
    }
}
