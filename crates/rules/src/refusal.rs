//! Why a call has no ordinary result: once in words for the model, and once in full for the audit log.

use serde::{Deserialize, Serialize};

crate::words! {
    Code {
        InvalidArguments = "invalid_arguments",
        NotFound = "not_found",
        Denied = "denied",
        Pending = "pending",
        SignInRequired = "sign_in_required",
        Declined = "declined",
        Expired = "expired",
        Duplicate = "duplicate",
        OutcomeUnknown = "outcome_unknown",
        LimitExceeded = "limit_exceeded",
        RateLimited = "rate_limited",
        Unavailable = "unavailable",
        UpstreamError = "upstream_error",
        ResultWithheld = "result_withheld",
        Suspended = "suspended",
        LoopStopped = "loop_stopped",
    }
}

impl Code {
    /// What the model should do next. Every refusal's text ends with it.
    pub fn advice(self) -> &'static str {
        match self {
            Self::InvalidArguments => "Nothing was done. Correct the arguments and call again.",
            Self::NotFound => "Do not retry with the same id. Check it with the user, or list their records.",
            Self::Denied => "Nothing was done. Do not retry; tell the user that this is not allowed.",
            Self::Pending => {
                "Do not call this tool again for it. Call get_operation with the operation id to learn the outcome."
            }
            Self::SignInRequired => "Give the user the link, and call again once they have connected their account.",
            Self::Declined => "Nothing was done. Do not retry unless the user asks again.",
            Self::Expired => "Nothing was done. Ask the user whether they still want it before proposing it again.",
            Self::Duplicate => {
                "Nothing more was done. Only if the user wants it done a second time, call repeat_operation with the operation id."
            }
            Self::OutcomeUnknown => {
                "Do not retry or reword it. Tell the user that it is being checked, and call get_operation later."
            }
            Self::LimitExceeded => {
                "Nothing was done. Do not retry or split the request; tell the user about the limit."
            }
            Self::RateLimited => "Nothing was done. Wait a moment, then retry.",
            Self::Unavailable => "Nothing was done. You may retry later.",
            Self::UpstreamError => "Retry only if that message says how to correct the call; otherwise tell the user.",
            Self::ResultWithheld => "Do not retry. Tell the user that an administrator can see what came back.",
            Self::Suspended => "Nothing was done. Do not retry; tell the user that an operator has to look at it.",
            Self::LoopStopped => "Stop retrying, and hand this over to a person.",
        }
    }

    pub fn is_retryable(self) -> bool {
        matches!(self, Self::InvalidArguments | Self::SignInRequired | Self::RateLimited | Self::Unavailable)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub code: Code,
    /// What is wrong, for the model. It holds nothing internal.
    pub text: String,
    /// The whole cause, for operators. It holds no argument or result.
    pub reason: String,
    /// The text quotes an upstream, so releasing it marks the caller as a result would.
    #[serde(default)]
    pub quotes: bool,
}

impl Refusal {
    pub fn new(code: Code, text: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { code, text: text.into(), reason: reason.into(), quotes: false }
    }

    /// A refusal whose text holds no value of the call's, and so can serve as its reason.
    pub fn plain(code: Code, text: impl Into<String>) -> Self {
        let text = text.into();
        Self::new(code, text.clone(), text)
    }

    pub fn unavailable(reason: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, "A system that this tool needs can't be reached right now.", reason)
    }

    /// The same words whether the record is missing or someone else's.
    pub fn not_found(kind: &str, reason: impl Into<String>) -> Self {
        Self::new(Code::NotFound, format!("The user has no such {kind}."), reason)
    }

    /// One of the operator's expressions could not be evaluated for this call.
    pub fn misconfigured(reason: impl ToString) -> Self {
        Self::new(Code::Denied, "This tool can't handle this case; its operator can see why.", reason.to_string())
    }

    pub fn withheld(reason: impl Into<String>) -> Self {
        Self::new(Code::ResultWithheld, "The result failed a safety check and was withheld.", reason)
    }

    /// All that the model reads.
    pub fn for_model(&self) -> String {
        format!("{}: {}\n{}", self.code, self.text, self.code.advice())
    }
}
