//! JSON Schemas: checked on the indexed text, with exact numbers and no network.

mod closed;
mod coerce;
mod explain;
mod instance;
mod publish;
mod walk;

use std::sync::OnceLock;

pub use closed::{is_choice, is_closed};
use instance::{Indexed, Instance};
use jsonschema::{PatternOptions, Validator};
use protocol::json::{Node, Value};
pub use publish::{modernise, publish_input};
pub use walk::{for_each_subschema, resolve, root_properties, types};

/// How many subschemas may apply to one value once references are followed.
const MAX_EXPANSION: u64 = 10_000;

#[derive(Debug)]
pub struct Schema {
    source: Value,
    /// Compiled on first use, so that a start with thousands of accepted tools is quick.
    validator: OnceLock<Result<Validator<Indexed>, String>>,
}

impl Schema {
    pub fn new(source: Value) -> Self {
        Self { source, validator: OnceLock::new() }
    }

    pub fn source(&self) -> &Value {
        &self.source
    }

    /// Why this is not a usable schema, if it isn't.
    pub fn fault(&self) -> Option<&str> {
        self.validator().err()
    }

    fn validator(&self) -> Result<&Validator<Indexed>, &str> {
        let build = || {
            if walk::expansion(&self.source) > MAX_EXPANSION {
                return Err(format!("its references expand to more than {MAX_EXPANSION} subschemas for one value"));
            }
            let patterns = PatternOptions::fancy_regex().backtrack_limit(100_000).size_limit(4 << 20);
            let options =
                jsonschema::options_for::<Indexed>().should_validate_formats(true).with_pattern_options(patterns);
            options.build(&self.source).map_err(|error| format!("{error} (at #{})", error.instance_path()))
        };
        self.validator.get_or_init(build).as_ref().map_err(String::as_str)
    }

    pub fn accepts(&self, value: Node<'_>) -> bool {
        self.validator().is_ok_and(|validator| validator.is_valid(Instance(value)))
    }

    /// Every error is built before the first is given, so a large value gets only one.
    fn errors<'a>(&'a self, value: Node<'a>) -> Vec<jsonschema::ValidationError<'a>> {
        match self.validator() {
            Ok(validator) if value.raw().len() <= 16 << 10 => validator.iter_errors(Instance(value)).collect(),
            Ok(validator) => validator.validate(Instance(value)).err().into_iter().collect(),
            Err(_) => Vec::new(),
        }
    }

    /// What is wrong with `value` and what would be valid, a sentence for each fault. It repeats no value.
    pub fn explain(&self, value: Node<'_>) -> Vec<String> {
        match self.validator() {
            Ok(_) => explain::faults(&self.source, self.errors(value).into_iter()),
            Err(_) => vec!["The tool's own schema is unusable.".to_owned()],
        }
    }

    /// The keywords that `value` fails, for a log that may hold no part of it.
    pub fn failed_keywords(&self, value: Node<'_>) -> String {
        self.errors(value)
            .iter()
            .take(5)
            .map(|error| format!("#{}", error.schema_path()))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Parses arrays and objects that a client sent as JSON text. Returns whether it changed anything.
    pub fn coerce(&self, value: &mut Value) -> bool {
        coerce::coerce(&self.source, &self.source, value)
    }
}
