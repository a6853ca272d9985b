//! The JSON-RPC envelope.

use std::borrow::Cow;

use super::{Revision, code};
use crate::json::{Kind, Node, Object, Value, json};

#[derive(Debug, Clone)]
pub enum Message<'a> {
    Request {
        id: Node<'a>,
        method: Cow<'a, str>,
        params: Option<Node<'a>>,
    },
    Notification {
        method: Cow<'a, str>,
        params: Option<Node<'a>>,
    },
    /// `result` is `None` for an error response.
    Response {
        id: Option<Node<'a>>,
        result: Option<Node<'a>>,
    },
}

impl<'a> Message<'a> {
    pub fn read(message: Node<'a>) -> Result<Self, Fault> {
        let invalid = |why| Err(Fault::new(code::INVALID_REQUEST, why));
        if message.text("jsonrpc").is_none_or(|version| version != "2.0") {
            return invalid("A message is one JSON object with \"jsonrpc\": \"2.0\".");
        }
        let present = |key| message.get(key).filter(|node| node.kind() != Kind::Null);
        let Some(method) = message.get("method") else {
            return match (present("result"), present("error")) {
                (Some(result), None) if result.kind() == Kind::Object => {
                    Ok(Self::Response { id: present("id"), result: Some(result) })
                }
                (None, Some(_)) => Ok(Self::Response { id: present("id"), result: None }),
                _ => invalid("A message needs a method, or else either a result object or an error."),
            };
        };
        let (Some(method), params) = (method.as_str(), present("params")) else {
            return invalid("The method must be a string.");
        };
        if params.is_some_and(|params| params.kind() != Kind::Object) {
            return invalid("The params must be an object.");
        }
        match message.get("id") {
            None => Ok(Self::Notification { method, params }),
            Some(id) if matches!(id.kind(), Kind::String | Kind::Number) => Ok(Self::Request { id, method, params }),
            Some(_) => invalid("The id must be a string or a number."),
        }
    }
}

fn envelope(size: usize) -> Object {
    Object::with_capacity(size + 96).raw("jsonrpc", "\"2.0\"")
}

/// `id` and `params` are JSON text, as are the like arguments below.
pub fn request(id: &str, method: &str, params: &str) -> String {
    envelope(params.len()).raw("id", id).text("method", method).raw("params", params).end()
}

pub fn notification(method: &str, params: &str) -> String {
    envelope(params.len()).text("method", method).raw("params", params).end()
}

pub fn response(id: &str, result: &str) -> String {
    envelope(result.len()).raw("id", id).raw("result", result).end()
}

/// A JSON-RPC error.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub code: i64,
    pub message: String,
    pub data: Option<Box<Value>>,
}

impl Fault {
    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(code::INVALID_PARAMS, message)
    }

    pub fn unsupported_version(requested: &str) -> Self {
        let data = json!({ "supported": Revision::ALL.map(Revision::as_str), "requested": requested });
        Self::new(code::UNSUPPORTED_VERSION, "Unsupported protocol version").with_data(data)
    }

    #[must_use]
    pub fn with_data(self, data: Value) -> Self {
        Self { data: Some(Box::new(data)), ..self }
    }

    /// The response, to the request with this `id` if it could be read.
    pub fn respond(&self, id: Option<&str>) -> String {
        let error = Object::default().raw("code", &self.code.to_string()).text("message", &self.message);
        let error = self.data.iter().fold(error, |error, data| error.value("data", data));
        envelope(0).maybe_raw("id", id).raw("error", &error.end()).end()
    }
}
