//! Whether a model can pick a tool and fill it in.

use std::collections::{BTreeSet, HashMap};

use protocol::json::{At, Value};
use rules::{
    catalog::Tool,
    schema::{is_choice, resolve, root_properties, types},
};

use super::{
    Finding,
    words::{DESTROYS, READS, WRITES, has_any, is_one_of, split_words},
};
use crate::Snapshot;

const UNITS: &str = "dollars dollar usd eur euros gbp cents cent currency yen seconds second milliseconds ms minutes hours days weeks months \
    bytes kb mb kib mib kg grams km meters metres miles percent pixels px units";

pub(super) fn check(tool: &Tool) -> Vec<Finding> {
    let mut found = Vec::new();
    let words = split_words(&tool.name);
    if !words.iter().rev().skip(1).any(|word| [READS, WRITES, DESTROYS].iter().any(|verbs| is_one_of(word, verbs))) {
        found.push((
            "name",
            "its name is not a verb and an object; name it for what the user wants, like list_orders".to_owned(),
        ));
    }
    let (says_when, says_when_not) = (
        has_any(&tool.description, "use when whenever once before after"),
        has_any(&tool.description, "not never instead don avoid only unless"),
    );
    if !says_when || !says_when_not {
        found.push((
            "description",
            "its description should say when to use it and when not, like \"Use it to … Not for …\"".to_owned(),
        ));
    }
    let input = tool.arguments.schema.source();
    for (name, schema) in root_properties(input) {
        let (kinds, hint) =
            (types(input, schema), format!("{name} {}", schema.text("description").unwrap_or_default()));
        let schema = resolve(input, schema);
        let is_bounded =
            |keywords: &[&str]| is_choice(schema) || keywords.iter().any(|keyword| schema.get(keyword).is_some());
        let last = split_words(name).pop().unwrap_or_default();
        let is_number = kinds.contains(&"number") || kinds.contains(&"integer");
        if kinds == ["string"]
            && !is_bounded(&["pattern", "format"])
            && is_one_of(&last, "id status state type kind mode category priority currency date amount")
        {
            found.push(("free-text", format!("`{name}` takes any text; give it a `pattern`, a `format` or an `enum`")));
        } else if is_number
            && last != "id"
            && !is_bounded(&["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"])
        {
            found.push(("free-text", format!("`{name}` takes any number; give it a `minimum` or a `maximum`")));
        }
        if is_number
            && has_any(name, "amount price cost total fee duration timeout delay ttl interval size weight distance")
            && !has_any(&hint, UNITS)
        {
            found.push(("units", format!("`{name}` has no unit; say it in the description, like \"In US dollars.\"")));
        }
        let options: Vec<_> = schema.list("enum").iter().filter_map(Value::as_str).collect();
        let offers = |verbs| options.iter().any(|option| has_any(option, verbs));
        if is_one_of(&last, "action operation method command op")
            && offers(READS)
            && (offers(WRITES) || offers(DESTROYS))
        {
            found.push((
                "mixed-action",
                format!("`{name}` chooses between reads and writes, so one effect can't fit; split it into two tools"),
            ));
        }
    }
    found
}

/// Each tool that shares most of its words with an earlier one that the same role sees.
pub(super) fn confusable(snapshot: &Snapshot) -> Vec<(String, Finding)> {
    let same_meaning = |word: String| {
        let word = word.trim_end_matches('s');
        if is_one_of(word, "get fetch fetche read retrieve show view find lookup") { "get" } else { word }.to_owned()
    };
    let key = |text: &str| split_words(text).into_iter().map(same_meaning).collect::<BTreeSet<_>>();
    let (mut seen, mut found) = (HashMap::<BTreeSet<String>, &Tool>::new(), Vec::new());
    for tool in snapshot.tools.values() {
        let first_sentence = tool.description.split(['.', '\n']).next().unwrap_or_default();
        let keys = [key(&tool.name), key(first_sentence)].into_iter().filter(|words| words.len() > 1);
        let is_seen_with =
            |other: &&Tool| other.name != tool.name && (tool.roles.is_empty() || other.is_visible_to(&tool.roles));
        if let Some(other) =
            keys.map(|words| *seen.entry(words).or_insert(tool)).collect::<Vec<_>>().into_iter().find(is_seen_with)
        {
            found.push((
                tool.name.clone(),
                (
                    "confusable",
                    format!("it is easily confused with {}; merge them, or say in each how they differ", other.name),
                ),
            ));
        }
    }
    found
}
