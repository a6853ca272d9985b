//! Turns validation errors into sentences that let a model correct its call.

use jsonschema::{ValidationError, error::ValidationErrorKind as Kind};
use protocol::{
    json::{At, Value},
    text::clip,
};

use super::walk::{branches, resolve, types};

const MAX_FAULTS: usize = 10;

pub(super) fn faults<'a>(root: &Value, errors: impl Iterator<Item = ValidationError<'a>>) -> Vec<String> {
    let mut sentences: Vec<String> = Vec::new();
    for error in errors.take(MAX_FAULTS) {
        let pointer = error.instance_path().as_str();
        let mut path: Vec<_> =
            pointer.split('/').skip(1).map(|part| part.replace("~1", "/").replace("~0", "~")).collect();
        let sentence = match error.kind() {
            Kind::Required { property } => {
                path.push(property.plain());
                format!("{} is missing. It must be {}", name(&path), describe(root, locate(root, &path)))
            }
            Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
                let known: Vec<_> = locate(root, &path).entries("properties").map(|(name, _)| name.as_str()).collect();
                let valid = if known.is_empty() {
                    "It takes none.".to_owned()
                } else {
                    format!("The valid names are: {}.", known.join(", "))
                };
                format!("{} has no {}. {valid}", name(&path), clip(&unexpected.join(", "), 200))
            }
            Kind::Type { .. }
            | Kind::Enum { .. }
            | Kind::Pattern { .. }
            | Kind::Format { .. }
            | Kind::MultipleOf { .. }
            | Kind::Minimum { .. }
            | Kind::Maximum { .. }
            | Kind::ExclusiveMinimum { .. }
            | Kind::ExclusiveMaximum { .. }
            | Kind::MinLength { .. }
            | Kind::MaxLength { .. }
                if locate(root, &path).get(error.kind().keyword()).is_some() =>
            {
                format!("{} must be {}", name(&path), describe(root, locate(root, &path)))
            }
            Kind::AnyOf { .. } | Kind::OneOfNotValid { .. } => {
                let schema = locate(root, &path);
                let forms: Vec<_> = [schema.list("anyOf"), schema.list("oneOf")]
                    .concat()
                    .iter()
                    .map(|form| describe(root, form))
                    .collect();
                format!("{} must be one of these: {}", name(&path), clip(&forms.join(" Or "), 600))
            }
            _ => format!("{}: {}.", name(&path), clip(&error.masked().to_string(), 300)),
        };
        if !sentences.contains(&sentence) {
            sentences.push(sentence);
        }
    }
    sentences
}

fn name(path: &[String]) -> String {
    if path.is_empty() { "The input".to_owned() } else { format!("`{}`", clip(&path.join("."), 120)) }
}

fn locate<'a>(root: &'a Value, path: &[String]) -> &'a Value {
    let found = path.iter().try_fold(root, |schema, part| {
        branches(root, schema)
            .into_iter()
            .find_map(|branch| branch.at("properties").get(part).or_else(|| branch.get("items")))
    });
    found.map_or(&Value::Null, |schema| resolve(root, schema))
}

/// Like "a number, greater than 0, a multiple of 0.01. In US dollars."
fn describe(root: &Value, schema: &Value) -> String {
    let schema = resolve(root, schema);
    let options: Vec<_> = schema.list("enum").iter().chain(schema.get("const")).map(Value::to_string).collect();
    let kinds: Vec<_> = (types(root, schema).into_iter())
        .map(|kind| format!("{} {kind}", if kind.starts_with(['a', 'i', 'o']) { "an" } else { "a" }))
        .collect();
    let mut parts = vec![match (options.is_empty(), kinds.is_empty()) {
        (false, _) => format!("one of {}", clip(&options.join(", "), 1000)),
        (true, false) => kinds.join(" or "),
        (true, true) => "a value".to_owned(),
    }];
    let bounds = [
        ("exclusiveMinimum", "greater than", ""),
        ("minimum", "at least", ""),
        ("exclusiveMaximum", "less than", ""),
        ("maximum", "at most", ""),
        ("multipleOf", "a multiple of", ""),
        ("minLength", "at least", " characters long"),
        ("maxLength", "at most", " characters long"),
        ("pattern", "matching", ""),
        ("format", "in the format", ""),
        ("required", "with", ""),
    ];
    parts.extend(
        bounds
            .iter()
            .filter_map(|(keyword, before, after)| Some(format!("{before} {}{after}", schema.get(keyword)?.plain()))),
    );
    let hint = schema.text("description").map(|text| format!(" {}", clip(text, 200)));
    format!("{}.{}", parts.join(", "), hint.unwrap_or_default())
}
