//! A request to an upstream and its reply, in the form in which an operation stores them.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Digest,
    json::{Document, Node, Value},
};

/// Everything that is sent, apart from credentials and transport framing. A resend repeats it exactly.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// An HTTP method for REST; a JSON-RPC method for MCP.
    pub method: String,
    /// The path and query for REST; the tool's or prompt's name, or the resource's URI, for MCP.
    pub target: String,
    pub headers: Vec<(String, String)>,
    /// The body for REST; the `params` object, without `_meta`, for MCP.
    pub body: String,
}

impl Request {
    /// What a call token vouches for: the SHA-256 of the method, the target and the body, a line each.
    pub fn digest(&self) -> Digest {
        Digest::of_bytes([self.method.as_str(), &self.target, &self.body].join("\n").as_bytes())
    }
}

/// What an upstream answered.
#[derive(Debug, Clone)]
pub enum Reply {
    /// An HTTP response whose body is JSON.
    Json { status: u16, body: Arc<Document> },
    /// Any other HTTP response.
    Text { status: u16, body: String },
    /// A JSON-RPC response, whole.
    Rpc(Arc<Document>),
    /// An HTTP response whose body could not be taken. The text says why.
    Unreadable { status: u16, why: String },
}

impl Reply {
    pub fn status(&self) -> u16 {
        match self {
            Self::Json { status, .. } | Self::Text { status, .. } | Self::Unreadable { status, .. } => *status,
            Self::Rpc(_) => 200,
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Json { body, .. } | Self::Rpc(body) => body.text().len(),
            Self::Text { body, .. } => body.len(),
            Self::Unreadable { .. } => 0,
        }
    }

    /// An MCP reply's `result`.
    pub fn result(&self) -> Option<Node<'_>> {
        self.rpc("result")
    }

    /// An MCP reply's JSON-RPC error code.
    pub fn error_code(&self) -> Option<i64> {
        self.rpc("error")?.get("code")?.as_i64()
    }

    /// A member of a JSON-RPC response.
    pub fn rpc(&self, member: &str) -> Option<Node<'_>> {
        match self {
            Self::Rpc(message) => message.root().get(member),
            _ => None,
        }
    }

    pub fn is_tool_error(&self) -> bool {
        self.result().and_then(|result| result.get("isError")?.as_bool()) == Some(true)
    }

    pub fn needs_input(&self) -> bool {
        self.result().and_then(|result| result.text("resultType")).is_some_and(|kind| kind == "input_required")
    }

    pub fn is_success(&self) -> bool {
        match self.result() {
            Some(result) => !self.is_tool_error() && result.text("resultType").is_none_or(|kind| kind == "complete"),
            None => !matches!(self, Self::Rpc(_)) && (200..300).contains(&self.status()),
        }
    }

    /// What expressions see: the JSON body, or an MCP result's structured content, else its text.
    pub fn value(&self) -> Value {
        match self {
            Self::Json { body, .. } => body.root().to_value(),
            Self::Text { body, .. } if !body.is_empty() => Value::from(body.as_str()),
            _ => self.result().map_or(Value::Null, |result| {
                result.get("structuredContent").map_or_else(|| Value::from(content_text(result)), Node::to_value)
            }),
        }
    }

    /// The upstream's account of what went wrong; empty for a success.
    pub fn error_text(&self) -> String {
        match self {
            _ if self.is_success() => String::new(),
            Self::Json { body, .. } => body.text().to_owned(),
            Self::Text { body, .. } => body.clone(),
            Self::Unreadable { why, .. } => why.clone(),
            Self::Rpc(_) => match self.result() {
                Some(result) => content_text(result),
                None => self.rpc("error").and_then(|error| error.text("message")).unwrap_or_default().into_owned(),
            },
        }
    }
}

/// The text blocks of a tool result, a line each.
pub fn content_text(result: Node<'_>) -> String {
    result.list("content").filter_map(|block| block.text("text")).collect::<Vec<_>>().join("\n")
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stored<'a> {
    Json(u16, Cow<'a, str>),
    Text(u16, Cow<'a, str>),
    Rpc(Cow<'a, str>),
    Unreadable(u16, Cow<'a, str>),
}

impl Serialize for Reply {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Json { status, body } => Stored::Json(*status, body.text().into()),
            Self::Text { status, body } => Stored::Text(*status, body.into()),
            Self::Rpc(message) => Stored::Rpc(message.text().into()),
            Self::Unreadable { status, why } => Stored::Unreadable(*status, why.into()),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Reply {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let index =
            |text: Cow<'_, str>| Document::own(text.into_owned()).map(Arc::new).map_err(serde::de::Error::custom);
        Ok(match Stored::deserialize(deserializer)? {
            Stored::Json(status, body) => Self::Json { status, body: index(body)? },
            Stored::Text(status, body) => Self::Text { status, body: body.into_owned() },
            Stored::Rpc(message) => Self::Rpc(index(message)?),
            Stored::Unreadable(status, why) => Self::Unreadable { status, why: why.into_owned() },
        })
    }
}
