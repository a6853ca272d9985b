//! The Cedar types of arguments and facts, and values built directly in them, so no key has a special meaning.

use cedar_policy::RestrictedExpression as Cedar;
use protocol::json::{At, Map, Value, json};
use rust_decimal::prelude::ToPrimitive;

use super::rule::Reads;
use crate::{
    amount::decimal,
    schema::{resolve, root_properties, types},
};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Shape {
    Bool,
    Long,
    Decimal,
    String,
    Set(Box<Shape>),
    /// Each field's name, type and whether it is always there.
    Record(Vec<(String, Shape, bool)>),
    /// Not declared, or not one type: the value's own type is used.
    Any,
}

impl Shape {
    /// The type of a fact, by its name in the config.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "string" => Self::String,
            "boolean" => Self::Bool,
            "integer" => Self::Long,
            "number" => Self::Decimal,
            _ => Self::Set(Box::new(Self::named(name.strip_suffix("[]")?)?)),
        })
    }

    /// The type of a tool's arguments, as far as `reads` goes into them.
    pub(super) fn of_arguments(schema: &Value, reads: &Reads) -> Self {
        Self::record(schema, schema, root_properties(schema), reads, 0)
    }

    fn record(root: &Value, schema: &Value, properties: Vec<(&String, &Value)>, reads: &Reads, depth: usize) -> Self {
        let field = |(name, inner): (&String, &Value)| {
            let shape = Self::of(root, inner, reads.below(name)?, depth + 1);
            let present = schema.texts("required").any(|required| required == name) || inner.get("default").is_some();
            Some((name.clone(), shape, present && !types(root, inner).contains(&"null")))
        };
        Self::Record(properties.into_iter().filter_map(field).collect())
    }

    fn of(root: &Value, schema: &Value, reads: &Reads, depth: usize) -> Self {
        let kinds: Vec<_> = types(root, schema).into_iter().filter(|kind| *kind != "null").collect();
        let schema = resolve(root, schema);
        let options: Vec<_> = schema.list("enum").iter().chain(schema.get("const")).collect();
        match kinds.as_slice() {
            _ if depth > 6 => Self::Any,
            ["array"] => Self::Set(Box::new(Self::of(root, schema.at("items"), reads, depth + 1))),
            ["object"] => Self::record(root, schema, schema.entries("properties").collect(), reads, depth),
            ["integer", "number"] => Self::Decimal,
            [kind] => Self::named(kind).unwrap_or(Self::Any),
            [] if options.is_empty() => Self::Any,
            [] if options.iter().all(|option| option.is_string()) => Self::String,
            [] if options.iter().all(|option| option.is_i64()) => Self::Long,
            _ => Self::Any,
        }
    }

    pub(super) fn field(&self, name: &str) -> &Self {
        let fields = if let Self::Record(fields) = self { fields.as_slice() } else { &[] };
        fields.iter().find(|(known, ..)| known == name).map_or(&Self::Any, |(_, shape, _)| shape)
    }

    /// The type in Cedar's JSON schema format, if it has one.
    pub(super) fn declaration(&self) -> Option<Value> {
        Some(match self {
            Self::Bool => json!({ "type": "Boolean" }),
            Self::Long => json!({ "type": "Long" }),
            Self::Decimal => json!({ "type": "Extension", "name": "decimal" }),
            Self::String => json!({ "type": "String" }),
            Self::Set(element) => json!({ "type": "Set", "element": element.declaration()? }),
            Self::Record(fields) => {
                let declare = |(name, shape, required): &(String, Self, bool)| {
                    let mut declared = shape.declaration()?;
                    declared.set("required", *required);
                    Some((name.clone(), declared))
                };
                json!({ "type": "Record", "attributes": fields.iter().filter_map(declare).collect::<Map<_, _>>() })
            }
            Self::Any => return None,
        })
    }

    pub(super) fn fields(&self, value: &Value, reads: &Reads, path: &str) -> Result<Vec<(String, Cedar)>, String> {
        let members = value.as_object().into_iter().flatten().filter(|(_, member)| !member.is_null());
        let convert = |(name, member): (&String, &Value)| {
            let converted = self.field(name).convert(member, reads.below(name)?, name);
            Some(converted.map(|converted| (name.clone(), converted)).map_err(|inner| format!("{path}.{inner}")))
        };
        members.filter_map(convert).collect()
    }

    /// An error is the path of the value that Cedar can't hold exactly.
    pub(super) fn convert(&self, value: &Value, reads: &Reads, path: &str) -> Result<Cedar, String> {
        let number = || decimal(&value.plain());
        let long = || number().filter(|number| number.is_integer())?.to_i64().map(Cedar::new_long);
        let fraction = || {
            let mut number = number().filter(|number| number.scale() <= 4)?;
            number.rescale(4);
            number.mantissa().to_i64().filter(|_| number.scale() == 4).map(|_| Cedar::new_decimal(number.to_string()))
        };
        let converted = match (self, value) {
            (Self::Bool | Self::Any, Value::Bool(flag)) => Some(Cedar::new_bool(*flag)),
            (Self::String | Self::Any, Value::String(text)) => Some(Cedar::new_string(text.clone())),
            (Self::Long, Value::Number(_)) => long(),
            (Self::Decimal, Value::Number(_) | Value::String(_)) => fraction(),
            (Self::Any, Value::Number(_)) => long().or_else(fraction),
            (Self::Set(_) | Self::Any, Value::Array(items)) => {
                let element = if let Self::Set(element) = self { element } else { self };
                Some(Cedar::new_set(
                    items.iter().map(|item| element.convert(item, reads, path)).collect::<Result<Vec<_>, _>>()?,
                ))
            }
            (Self::Record(_) | Self::Any, Value::Object(_)) => Cedar::new_record(self.fields(value, reads, path)?).ok(),
            _ => None,
        };
        converted.ok_or_else(|| path.to_owned())
    }
}
