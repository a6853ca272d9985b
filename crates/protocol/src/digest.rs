//! Digests of JSON values: the same for any key order and any spelling of a number.

use std::{fmt, str::FromStr};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use crate::json::{Value, canonical_number, quote};

/// Stored pins depend on the canonical form. A change to it needs a new version, with this one still readable.
const VERSION: &str = "v1-";

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest([u8; 32]);

impl Digest {
    /// `purpose` keeps digests of different things apart, even when their values are alike.
    pub fn of(purpose: &str, value: &Value) -> Self {
        Self::of_bytes(canonical(purpose, value).as_bytes())
    }

    /// The plain SHA-256 of `bytes`.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(digest(&SHA256, bytes).as_ref().try_into().unwrap_or_default())
    }

    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub fn hex(&self) -> String {
        self.with_text(|text| text.trim_start_matches(VERSION).to_owned())
    }

    /// Enough of it for a person to tell two apart.
    pub fn short(&self) -> String {
        self.with_text(|text| text.chars().take(VERSION.len() + 12).collect())
    }

    /// Lends its text, without allocating.
    pub fn with_text<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        let mut text = [0; VERSION.len() + 64];
        let (version, digits) = text.split_at_mut(VERSION.len());
        version.copy_from_slice(VERSION.as_bytes());
        let _ = hex::encode_to_slice(self.0, digits);
        read(str::from_utf8(&text).unwrap_or_default())
    }
}

/// The text that [`Digest::of`] hashes, for callers that key the hash.
pub fn canonical(purpose: &str, value: &Value) -> String {
    let mut out = String::with_capacity(256);
    out.extend([VERSION, purpose, ":"]);
    write_canonical(&mut out, value);
    out
}

fn write_canonical(out: &mut String, value: &Value) {
    match value {
        Value::Null => out.push_str("null"),
        Value::Bool(flag) => out.push_str(if *flag { "true" } else { "false" }),
        Value::Number(number) => out.push_str(&canonical_number(number.as_str())),
        Value::String(text) => quote(out, text),
        Value::Array(items) => {
            out.push('[');
            for item in items {
                write_canonical(out, item);
                out.push(',');
            }
            out.push(']');
        }
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_unstable_by_key(|(name, _)| *name);
            out.push('{');
            for (name, member) in members {
                quote(out, name);
                out.push(':');
                write_canonical(out, member);
                out.push(',');
            }
            out.push('}');
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| f.write_str(text))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.short())
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; 32];
        let digits = text.strip_prefix(VERSION).ok_or("a digest starts with v1-")?;
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| "a digest has 64 hexadecimal digits")?;
        Ok(Self(bytes))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_text(|text| serializer.serialize_str(text))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}
