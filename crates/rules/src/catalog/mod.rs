//! Tools as the gateway runs them: compiled from the config and the accepted definitions.

pub mod definition;
mod resource;
pub mod rest;
mod step;
mod tool;

pub use definition::{Definition, Kind};
pub use resource::{Fetch, Held, Resource, ResourceUse, matches_id};
pub use step::{Invocation, KeyPlace, Lookup, Pin, Resend, Step, Target, Via, With};
pub use tool::{Arguments, Repeat, Tool};

crate::words! {
    /// What a tool does to the world. It comes from the config alone.
    #[derive(schemars::JsonSchema)]
    Effect { Read = "read", Write = "write", Critical = "critical" }
}

crate::words! {
    /// How sensitive a tool's data is.
    #[derive(Default, schemars::JsonSchema)]
    Label { Public = "public", #[default] Internal = "internal", Confidential = "confidential" }
}

crate::words! {
    #[derive(Default, schemars::JsonSchema)]
    Level { #[default] Low = "low", Medium = "medium", High = "high" }
}

/// A number of calls in a period.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    pub calls: u32,
    pub period: std::time::Duration,
}

const MAX_NAME_LENGTH: usize = 48;

/// Whether every client and model API takes this as a tool's name.
pub fn is_publishable(name: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.len()) && name.chars().all(is_name_character)
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// The name under which an upstream's tool is published. It depends on nothing else in the catalog.
pub fn published_name(prefix: &str, name: &str) -> String {
    let whole = [prefix, name].concat();
    let clean: String = whole.chars().map(|c| if is_name_character(c) { c } else { '_' }).collect();
    if is_publishable(&clean) && whole.is_ascii() {
        return clean;
    }
    let suffix: String = protocol::Digest::of_bytes(whole.as_bytes()).hex().chars().take(8).collect();
    format!("{}_{suffix}", clean.chars().take(MAX_NAME_LENGTH - 9).collect::<String>())
}
