//! Reads users' YAML into JSON values, and finds the line of any value again.

use std::{fmt, fs, io::Read, path::Path, sync::OnceLock};

use protocol::json::{Map, Value};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{Options, Spanned};

use crate::diagnostic::{At, Diagnostic, suggest};

/// The most that a config, policy or task file may hold.
pub const MAX_FILE_SIZE: usize = 32 << 20;

/// Reads a text file without its byte order mark. `limit_name` says which setting raises the limit, if one does.
pub fn read_text(path: &Path, limit: usize, limit_name: &str) -> Result<String, Diagnostic> {
    let fault = |message: String| Diagnostic::error(path.display(), 0, message);
    let mut bytes = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| fault(format!("it can't be read: {error}")))? > limit {
        return Err(fault(format!("it is larger than the limit of {limit} bytes{limit_name}")));
    }
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| fault("it is not UTF-8 text; save it as UTF-8".to_owned()))?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// A YAML value, with children that carry their lines when `T` is [`Placed`].
enum Node<T> {
    Scalar(Value),
    List(Vec<T>),
    Map(Vec<(T, T)>),
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Plain(Node<Plain>);

#[derive(Deserialize)]
#[serde(transparent)]
struct Placed(Spanned<Node<Placed>>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Node<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor(std::marker::PhantomData))
    }
}

struct NodeVisitor<T>(std::marker::PhantomData<T>);

macro_rules! scalars {
    ($($method:ident: $kind:ty),+) => {
        $(fn $method<E>(self, value: $kind) -> Result<Node<T>, E> {
            Ok(Node::Scalar(value.into()))
        })+
    };
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for NodeVisitor<T> {
    type Value = Node<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node<T>, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node<T>, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node<T>, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Node<T>, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}

impl Plain {
    fn into_value(self) -> Value {
        match self.0 {
            Node::Scalar(value) => value,
            Node::List(items) => items.into_iter().map(Self::into_value).collect(),
            Node::Map(members) => {
                let named =
                    |(key, value): (Self, Self)| (protocol::json::At::plain(&key.into_value()), value.into_value());
                Value::Object(members.into_iter().map(named).collect::<Map<_, _>>())
            }
        }
    }
}

/// Aliases may repeat a file's content, but not multiply it.
fn options(size: usize) -> Options {
    let mut options = Options::default();
    let room = 100_000 + 2 * size;
    // `off` and `no` are words, and a leading `!` is never dropped silently.
    (options.strict_booleans, options.reject_unsupported_tags, options.with_snippet) = (true, true, false);
    options.alias_limits.max_total_replayed_events = room;
    if let Some(budget) = &mut options.budget {
        (budget.max_events, budget.max_nodes, budget.max_aliases, budget.max_merge_keys) =
            (4 * room, 2 * room, room, room);
        (budget.max_depth, budget.enforce_alias_anchor_ratio) = (128, false);
    }
    options
}

pub struct Yaml {
    pub name: String,
    pub value: Value,
    text: String,
    /// Made only when a fault needs a line.
    places: OnceLock<Option<Placed>>,
}

impl Yaml {
    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        Self::parse(path.display().to_string(), read_text(path, MAX_FILE_SIZE, "")?)
    }

    pub fn parse(name: String, text: String) -> Result<Self, Diagnostic> {
        let is_empty = text.lines().all(|line| line.trim().is_empty() || line.trim_start().starts_with('#'));
        let parsed = if is_empty {
            Ok(Plain(Node::Scalar(Value::Null)))
        } else {
            serde_saphyr::from_str_with_options(&text, options(text.len()))
        };
        let value = parsed.map(Plain::into_value).map_err(|error| {
            let line = error.location().map_or(0, |place| place.line() as usize);
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
            if message.contains("replayed") {
                return Diagnostic::error(
                    &name,
                    line,
                    "its aliases multiply its content; use fewer aliases inside anchors",
                );
            }
            let hint = match text.lines().nth(line.saturating_sub(1)).unwrap_or_default() {
                _ if text.lines().any(|line| line.trim_start_matches(' ').starts_with('\u{a0}')) => {
                    "; some lines are indented with non-breaking spaces"
                }
                _ if message.contains("a tab") => "; indent with spaces, not tabs",
                source if source.trim_start_matches(' ').starts_with('\t') => "; indent with spaces, not tabs",
                _ if message.contains("tag") => "; put an expression that starts with ! in quotes",
                source if source.contains("${") => "; inside { } or [ ], put ${NAME} in quotes",
                _ => "",
            };
            Diagnostic::error(&name, line, format!("{message}{hint}"))
        })?;
        Ok(Self { name, value, text, places: OnceLock::new() })
    }

    /// A value that did not come from a file.
    pub(crate) fn of(name: &str, value: Value) -> Self {
        Self { name: name.to_owned(), value, text: String::new(), places: OnceLock::new() }
    }

    /// The line of the value at `at`, or of the nearest one above it that exists.
    pub fn line(&self, at: &At) -> usize {
        let Some(mut node) = self
            .places
            .get_or_init(|| serde_saphyr::from_str_with_options(&self.text, options(self.text.len())).ok())
            .as_ref()
        else {
            return 0;
        };
        let mut line = 1;
        for key in &at.0 {
            let found = match &node.0.value {
                Node::Map(members) => members.iter().find(|(name, _)| matches!(&name.0.value, Node::Scalar(name) if protocol::json::At::plain(name) == *key)).map(|(name, value)| (name, value)),
                Node::List(items) => key.parse().ok().and_then(|index: usize| items.get(index)).map(|item| (item, item)),
                Node::Scalar(_) => None,
            };
            let Some((start, value)) = found else { break };
            (line, node) = (start.0.referenced.line() as usize, value);
        }
        line
    }

    pub fn error(&self, at: &At, message: impl fmt::Display) -> Diagnostic {
        let message = if at.0.is_empty() { message.to_string() } else { format!("{at}: {message}") };
        Diagnostic::error(&self.name, self.line(at), message)
    }

    /// Reads `value`, which has this file's structure, as `T`.
    pub fn read_as<T: DeserializeOwned>(&self, value: &Value) -> Result<T, Diagnostic> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let key = |segment: &serde_path_to_error::Segment| segment.to_string().trim_matches(['[', ']']).to_owned();
            let at = At(error.path().iter().map(key).collect());
            let message = error.into_inner().to_string();
            let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
            match (quoted.split_first(), message.split(' ').take(2).collect::<Vec<_>>().as_slice()) {
                (Some((name, valid)), ["unknown", kind]) => {
                    let kind = if *kind == "field" { "key" } else { "value" };
                    self.error(&at, format!("unknown {kind} `{name}`; {}", suggest(name, valid.iter().copied())))
                }
                (Some((name, _)), ["missing", _]) => self.error(&at, format!("the key `{name}` is required")),
                // serde quotes the value, which may be a secret, and names Rust's types.
                (_, ["invalid", "type:"]) => {
                    let expected = message.rsplit_once("expected ").map_or("another type", |(_, expected)| expected);
                    self.error(
                        &at,
                        format!(
                            "expected {}",
                            if expected.starts_with("struct") {
                                "a map".to_owned()
                            } else {
                                expected.replace("a sequence", "a list")
                            }
                        ),
                    )
                }
                _ => self.error(&at, message),
            }
        })
    }
}

/// A value as one line of YAML. Text is quoted unless it can only be read as that same text.
pub fn flow(value: &Value) -> String {
    let text = |text: &str| {
        let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
        if is_word
            && !["true", "false", "null", "yes", "no", "on", "off", "y", "n", "inf", "nan", "infinity"]
                .contains(&text.to_lowercase().as_str())
        {
            return text.to_owned();
        }
        let escape =
            |c: char| if protocol::text::is_hidden(c) { format!("\\U{:08x}", u32::from(c)) } else { c.to_string() };
        Value::from(text).to_string().chars().map(escape).collect()
    };
    match value {
        Value::String(own) => text(own),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(members) if !members.is_empty() => {
            format!(
                "{{ {} }}",
                members
                    .iter()
                    .map(|(name, member)| format!("{}: {}", text(name), flow(member)))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        other => other.to_string(),
    }
}

/// A map or a list as lines of YAML at this indent. What fits on one line is put on one.
pub fn block(value: &Value, indent: usize) -> String {
    let (margin, is_short) = (" ".repeat(indent), |value: &Value| {
        !(value.is_object() || value.is_array()) || flow(value).len() + indent <= 96
    });
    let member = |(name, value): (&String, &Value)| match is_short(value) && indent > 0
        || flow(value).len() <= 2
        || !(value.is_object() || value.is_array())
    {
        true => format!("{margin}{}: {}\n", flow(&name.as_str().into()), flow(value)),
        false => format!("{margin}{}:\n{}", flow(&name.as_str().into()), block(value, indent + 2)),
    };
    match value {
        Value::Object(members) => members.iter().map(member).collect(),
        Value::Array(items) => items
            .iter()
            .map(|item| {
                format!(
                    "{margin}- {}\n",
                    if is_short(item) { flow(item) } else { block(item, indent + 2).trim().to_owned() }
                )
            })
            .collect(),
        other => flow(other),
    }
}
