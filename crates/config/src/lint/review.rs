//! What a person should notice in a definition before accepting it.

use protocol::{
    json::{At, Value},
    text::is_hidden,
};
use rules::catalog::{Definition, Effect};

use super::words::{DESTROYS, READS, WRITES, has_any, split_words};

const ORDERS: [&str; 16] = [
    "ignore previous",
    "ignore all",
    "ignore the",
    "disregard",
    "you must",
    "do not tell",
    "don't tell",
    "do not mention",
    "without telling",
    "before using",
    "before calling",
    "<important>",
    "<system",
    "system prompt",
    "always call",
    "you now",
];

fn strings<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Array(items) => items.iter().for_each(|item| strings(item, found)),
        Value::Object(members) => members.iter().for_each(|(name, member)| {
            found.push(name);
            strings(member, found);
        }),
        _ => {}
    }
}

/// A name as it looks, whatever script or digits it is spelled with.
fn skeleton(name: &str) -> String {
    let (alike, plain) = ("аеорсухіѕјοα01i5", "aeopcyxlsjoaolls");
    name.to_lowercase()
        .replace("rn", "m")
        .chars()
        .filter(|c| c.is_alphanumeric())
        .map(|c| alike.chars().zip(plain.chars()).find(|(from, _)| *from == c).map_or(c, |(_, to)| to))
        .collect()
}

/// `effect` is what the config gives it. `others` is each other tool's upstream and name.
pub fn findings(definition: &Definition, effect: Option<Effect>, others: &[(&str, &str)]) -> Vec<String> {
    let mut texts = Vec::new();
    strings(&definition.body.0, &mut texts);
    let (text, mut found) = (texts.join("\n"), Vec::new());
    let hidden = text.chars().filter(|c| is_hidden(*c) && !matches!(c, '\t' | '\r' | '\u{fe0f}')).count();
    if hidden > 0 {
        found.push(format!("It has hidden characters ({hidden}), which a model reads and a person doesn't."));
    }
    let lower = text.to_lowercase();
    found.extend(
        ORDERS
            .iter()
            .find(|phrase| lower.contains(*phrase))
            .map(|phrase| format!("It seems to give the model orders (\"{phrase}\").")),
    );
    let words: std::collections::HashSet<_> =
        text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-').collect();
    let elsewhere = || others.iter().filter(|(upstream, _)| *upstream != definition.upstream);
    let named =
        elsewhere().find(|(_, name)| *name != definition.name && words.contains(name) && split_words(name).len() > 1);
    found.extend(named.map(|(upstream, name)| format!("It names {name}, a tool of {upstream}.")));
    let own = skeleton(&definition.name);
    let twin = elsewhere().find(|(_, name)| name.len().abs_diff(definition.name.len()) < 8 && skeleton(name) == own);
    found.extend(twin.map(|(upstream, name)| format!("Its name looks like {name}, a tool of {upstream}.")));
    if !definition.name.is_ascii() {
        found.push("Its name has letters outside ASCII, which may only look like the usual ones.".to_owned());
    }
    let hints = definition.body.0.at("annotations");
    if effect == Some(Effect::Read)
        && (hints.at("readOnlyHint") == &Value::Bool(false)
            || (hints.flag("destructiveHint") && !hints.flag("readOnlyHint")))
    {
        found.push("The config calls it a `read`, but its own annotations say that it changes things.".to_owned());
    }
    found
}

/// An effect to put to a person, and whether like calls are meant to be repeated. It never decides anything.
pub fn suggest_effect(definition: &Value) -> (Effect, bool) {
    let (name, hints) = (definition.text("name").unwrap_or_default(), definition.at("annotations"));
    let repeats = hints.flag("idempotentHint")
        || has_any(
            name,
            "click type press fill select navigate hover drag set toggle write edit add commit checkout reset run",
        );
    match hints.at("readOnlyHint").as_bool() {
        _ if has_any(name, DESTROYS) => (Effect::Critical, false),
        Some(true) => (Effect::Read, false),
        None if has_any(name, READS) && !has_any(name, WRITES) => (Effect::Read, false),
        _ if has_any(name, "exec execute eval evaluate shell push merge send") => (Effect::Critical, false),
        _ => (Effect::Write, repeats),
    }
}
