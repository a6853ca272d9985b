//! The call path. Each stage takes the type that the one before returns, so none can be skipped.

mod admit;
mod answer;
mod authorize;
mod builtin;
mod execute;
mod explain;
mod forms;
mod mishap;
mod resolve;
mod run;
mod screen;
mod throttle;

use std::sync::Arc;

use admit::Admitted;
pub(crate) use admit::{Permit, freeze};
use answer::Record;
pub(crate) use authorize::{decide, summarise};
pub(crate) use builtin::entries as builtin_entries;
pub(crate) use execute::Unscreened;
pub use explain::Explanation;
pub use mishap::{Drill, Mishap};
use protocol::{
    json::{Node, Object, Value},
    mcp::{Capabilities, Fault},
};
use rules::Refusal;
pub(crate) use run::Run;
use screen::Screened;
pub(crate) use throttle::{User, Users};
use tokio::sync::mpsc;

use crate::{Gateway, Principal};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Tool,
    Prompt,
    Resource,
    Completion,
}

/// Where a call's progress and log notifications go.
#[derive(Clone)]
pub struct Notes {
    pub sender: mpsc::Sender<String>,
    /// The client's progress token, as JSON text.
    pub progress_token: Option<String>,
    /// The mildest level that the client wants.
    pub log_level: Option<&'static str>,
}

/// What a client can take from an upstream during a call.
#[derive(Clone, Default)]
pub struct Relay {
    pub capabilities: Capabilities,
    pub notes: Option<Notes>,
    pub traceparent: Option<String>,
}

pub type ReadHeader<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

/// What the model proposes, as the client put it.
pub struct Call<'a> {
    pub principal: &'a Principal,
    pub subject: Subject,
    /// A tool's or prompt's name, or a resource's URI.
    pub name: &'a str,
    pub arguments: Option<Node<'a>>,
    /// The `requestState` and `inputResponses` of a client that answers a question.
    pub continuation: Option<(&'a str, Option<Node<'a>>)>,
    pub relay: Relay,
    /// The conversation id that the host sent in a header or in `_meta`.
    pub conversation: Option<&'a str>,
    /// The user's own words, for the audit log.
    pub input: Option<&'a str>,
    /// Reads an HTTP header, where the client's revision mirrors arguments in them.
    pub headers: Option<ReadHeader<'a>>,
}

impl<'a> Call<'a> {
    /// A call from a client that can take no question or notification.
    pub fn plain(principal: &'a Principal, name: &'a str, arguments: Option<Node<'a>>) -> Self {
        Self {
            principal,
            subject: Subject::Tool,
            name,
            arguments,
            continuation: None,
            relay: Relay::default(),
            conversation: None,
            input: None,
            headers: None,
        }
    }
}

/// Questions for the user: our confirmation, or an upstream's own.
#[derive(Debug)]
pub struct Ask {
    /// `inputRequests`, as JSON text.
    pub requests: String,
    /// Sealed, bound to the caller and the call, and good on any node.
    pub state: String,
    /// The operation, if this is our confirmation.
    pub confirms: Option<String>,
}

#[derive(Debug)]
pub enum Answer {
    /// A result object, and the object for its `_meta`, as JSON text.
    Result {
        result: String,
        meta: String,
    },
    Ask {
        ask: Ask,
        meta: String,
    },
    Fault(Fault),
}

/// Why a call ends without an ordinary result.
#[derive(Debug)]
pub(crate) enum Stop {
    Refused(Refusal),
    Ask(Ask),
    Fault(Fault),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub(crate) fn store_down(error: store::Error) -> Refusal {
    Refusal::unavailable(error.to_string())
}

impl Gateway {
    /// Every call from a model comes through here. The first stage, `authenticate`, gave its `principal`.
    pub async fn call(self: &Arc<Self>, call: Call<'_>) -> Answer {
        let mut record = Record::begin(self, &call);
        let outcome = match builtin::find(self, &call) {
            None => self.path(&call, None, &mut record).await,
            Some(tool) => Box::pin(self.builtin(tool, &call, &mut record)).await,
        };
        self.answer(outcome, &call, record).await
    }

    /// A call that a person makes themselves, as the whole result that a model would get.
    pub async fn call_as(
        self: &Arc<Self>,
        caller: rules::Caller,
        name: &str,
        arguments: Option<Node<'_>>,
    ) -> crate::Result<Value> {
        match self.call(Call::plain(&self.principal(caller), name, arguments)).await {
            Answer::Result { result, meta } => {
                Ok(protocol::json::parse(&Object::reopen(result).raw("_meta", &meta).end()).unwrap_or_default())
            }
            Answer::Fault(fault) => Err(crate::Error::NotFound(format!("{}.", fault.message))),
            Answer::Ask { .. } => Err(crate::Error::Invalid(
                "The upstream asks for another round, which only an MCP client can give.".to_owned(),
            )),
        }
    }

    /// `repeats` is the operation that `repeat_operation` names.
    async fn path(
        self: &Arc<Self>,
        call: &Call<'_>,
        repeats: Option<&str>,
        record: &mut Record<'_>,
    ) -> Result<Screened, Stop> {
        let proposal = self.resolve(call, record)?;
        let validated = proposal.validate(call, record)?;
        let authorized = self.authorize(validated, record).await?;
        match self.admit(authorized, call, repeats, record).await? {
            Admitted::Read(mut run) => {
                let unscreened = run.read(call).await;
                self.screen(&mut run, unscreened, record).await
            }
            // Its driver sends and screens each step in the same way, and outlives the client's connection.
            Admitted::Operation(operation) => Box::pin(self.report(*operation, call, true, record)).await,
        }
    }
}
