//! Reads a policy file, and slices and validates it for each tool.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use cedar_policy::{PolicySet, Schema, ValidationMode, Validator};
use miette::Diagnostic;
use protocol::json::{Map, Value, json};

use super::{Reads, Rule, Rules, Shape, Slice};
use crate::catalog::{Effect, ResourceUse};

const MAX_NESTING: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub line: usize,
    pub message: String,
}

/// What policy needs to know of a tool.
pub struct Subject<'a> {
    pub name: &'a str,
    pub effect: Effect,
    pub input: &'a Value,
    pub resources: &'a [ResourceUse],
}

#[derive(Default)]
pub struct Policies {
    text: String,
    rules: Vec<Arc<Rule>>,
    /// The rules by the action or group in their scope, and those for any action under "".
    by_action: HashMap<String, Vec<usize>>,
    shared: HashMap<Vec<usize>, Arc<Rules>>,
    validated: HashSet<(Vec<usize>, Effect, Shape)>,
}

fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

fn fault(text: &str, error: &dyn Diagnostic, context: &str) -> Fault {
    let offset = error.labels().and_then(|mut labels| labels.next()).map_or(0, |label| label.offset());
    let help = error.help().map(|help| format!("; {help}")).unwrap_or_default();
    let message = error.to_string();
    // Cedar's own ids for policies are positions, which mean nothing to the author.
    let message = message
        .strip_prefix("for policy `")
        .and_then(|rest| rest.split_once("`, "))
        .map_or(message.as_str(), |(_, rest)| rest);
    Fault { line: line_at(text, offset), message: format!("{context}{message}{help}") }
}

impl Policies {
    /// Without a policy file, all that is exposed is permitted.
    pub const PERMIT_ALL: &str = "permit (principal, action, resource);";

    pub fn parse(text: &str) -> Result<Self, Fault> {
        let set = PolicySet::from_str_with_depth_limit(text, MAX_NESTING).map_err(|error| fault(text, &error, ""))?;
        if set.templates().next().is_some() {
            return Err(Fault { line: 1, message: "templates (?principal, ?resource) are not supported".to_owned() });
        }
        let mut policies = Self { text: text.to_owned(), ..Self::default() };
        let (mut from, mut line) = (0, 1);
        for (index, policy) in set.policies().enumerate() {
            let rest = text.get(from..).unwrap_or_default();
            let offset = rest.find(&policy.to_string()).unwrap_or(0);
            (from, line) = (from + offset, line + line_at(rest, offset) - 1);
            let rule = Rule::read(policy, line).map_err(|message| Fault { line, message })?;
            for action in rule.scope.clone().unwrap_or_else(|| vec![String::new()]) {
                policies.by_action.entry(action).or_default().push(index);
            }
            policies.rules.push(Arc::new(rule));
        }
        Ok(policies)
    }

    /// Each tool that a policy names, with its line.
    pub fn named_tools(&self) -> impl Iterator<Item = (&str, usize)> {
        let named = self.rules.iter().flat_map(|rule| rule.actions.iter().map(|action| (action.as_str(), rule.line)));
        named.filter(|(action, _)| action.parse::<Effect>().is_err())
    }

    /// The tool's slice, and where the policies in it don't fit the tool's types.
    pub fn slice(&mut self, tool: &Subject<'_>) -> (Slice, Vec<Fault>) {
        let mut indexes: Vec<_> = ["", tool.effect.as_str(), tool.name]
            .iter()
            .filter_map(|key| self.by_action.get(*key))
            .flatten()
            .copied()
            .collect();
        indexes.sort_unstable();
        indexes.dedup();
        let all = &self.rules;
        let rules = self
            .shared
            .entry(indexes.clone())
            .or_insert_with_key(|indexes| {
                Arc::new(gather(indexes.iter().filter_map(|at| all.get(*at).cloned()).collect()))
            })
            .clone();
        let context = context(tool, rules.reads.below("context").unwrap_or(&Reads::default()));
        let is_named = rules.rules.iter().any(|rule| rule.actions.iter().any(|action| action == tool.name));
        let is_new = !rules.open && (is_named || self.validated.insert((indexes, tool.effect, context.clone())));
        let faults = if is_new { self.validate(tool, &rules, &context) } else { Vec::new() };
        (Slice { rules, context, fixed: OnceLock::new() }, faults)
    }

    fn validate(&self, tool: &Subject<'_>, rules: &Rules, context: &Shape) -> Vec<Fault> {
        let named = rules.rules.iter().flat_map(|rule| &rule.actions).map(String::as_str);
        let mut actions: Map<_, _> = named
            .chain(Effect::ALL.iter().map(|effect| effect.as_str()))
            .map(|name| (name.to_owned(), json!({})))
            .collect();
        let applies =
            json!({ "principalTypes": ["User"], "resourceTypes": ["Tool"], "context": context.declaration() });
        actions.insert(tool.name.to_owned(), json!({ "memberOf": [{ "id": tool.effect }], "appliesTo": applies }));
        let entity = |fields: &[(&str, &str)]| {
            let fields = fields.iter().filter_map(|(name, kind)| Some((name.to_string(), Shape::named(kind)?, true)));
            json!({ "shape": Shape::Record(fields.collect()).declaration() })
        };
        let types = json!({
            "User": entity(&[("id", "string"), ("tenant", "string"), ("workspace", "string"), ("roles", "string[]"), ("agent", "string")]),
            "Tool": entity(&[("version", "string"), ("label", "string"), ("risk", "string"), ("upstreams", "string[]"), ("third_party", "boolean")]),
        });
        let about = format!("for the tool {}: ", tool.name);
        let validator = match Schema::from_json_value(json!({ "": { "entityTypes": types, "actions": actions } })) {
            Ok(schema) => Validator::new(schema),
            Err(error) => return vec![fault("", &error, &about)],
        };
        let results = [&rules.deciding, &rules.gating].map(|set| validator.validate(set, ValidationMode::Strict));
        results
            .iter()
            .flat_map(|result| result.validation_errors())
            .map(|error| fault(&self.text, error, &about))
            .collect()
    }
}

fn gather(rules: Vec<Arc<Rule>>) -> Rules {
    let set = |gates: bool| {
        let chosen = rules.iter().filter(|rule| rule.needs.is_empty() != gates).map(|rule| rule.policy.clone());
        // The ids come from one parsed file, so they are distinct. An empty set would deny everything.
        PolicySet::from_policies(chosen).unwrap_or_default()
    };
    let mut reads = Reads::default();
    rules.iter().for_each(|rule| reads.merge(&rule.reads));
    let open = !rules.is_empty() && rules.iter().all(|rule| rule.always_permits);
    Rules { deciding: set(false), gating: set(true), reads, open, rules }
}

fn context(tool: &Subject<'_>, reads: &Reads) -> Shape {
    let mut fields = vec![("environment".to_owned(), Shape::String, true), ("tainted".to_owned(), Shape::Bool, true)];
    fields.extend(reads.below("args").map(|reads| ("args".to_owned(), Shape::of_arguments(tool.input, reads), true)));
    for resource in
        tool.resources.iter().map(|used| &used.resource).filter(|resource| reads.below(&resource.kind).is_some())
    {
        let facts = resource.facts.iter().map(|(name, shape)| (name.clone(), shape.clone(), true));
        fields.push((resource.kind.clone(), Shape::Record(facts.collect()), true));
    }
    Shape::Record(fields)
}
