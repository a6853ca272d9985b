//! Helpers for JSON held as a tree.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use super::Value;

/// Lenient reads: what is absent, or of another type, reads as empty.
pub trait At {
    fn at(&self, key: &str) -> &Value;

    fn text(&self, key: &str) -> Option<&str> {
        self.at(key).as_str()
    }

    fn flag(&self, key: &str) -> bool {
        self.at(key).as_bool() == Some(true)
    }

    fn list(&self, key: &str) -> &[Value] {
        self.at(key).as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self, key: &str) -> impl Iterator<Item = &str> {
        self.list(key).iter().filter_map(Value::as_str)
    }

    fn entries(&self, key: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.at(key).as_object().into_iter().flatten()
    }

    /// Sets a member. Anything but an object is left alone.
    fn set(&mut self, key: &str, value: impl Into<Value>);

    /// A string's own text; any other value as JSON.
    fn plain(&self) -> String;
}

impl At for Value {
    fn at(&self, key: &str) -> &Value {
        self.get(key).unwrap_or(&Value::Null)
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        if let Value::Object(members) = self {
            members.insert(key.to_owned(), value.into());
        }
    }

    fn plain(&self) -> String {
        self.as_str().map_or_else(|| self.to_string(), str::to_owned)
    }
}

/// JSON from outside, inside a stored record. It is kept as text and read back by the strict reader, because
/// `serde_json` would turn an object with its private number key into a number.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Exact(pub Value);

impl Serialize for Exact {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&super::write::to_text(&self.0))
    }
}

impl<'de> Deserialize<'de> for Exact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::parse(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}
