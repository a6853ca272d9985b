//! Values that the config writes as short text, or in one of two forms.

use std::{borrow::Cow, marker::PhantomData, str::FromStr, time::Duration};

use protocol::{
    json::{At, Value},
    time::parse_duration,
};
use rules::catalog::Rate;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor},
};

/// Implements reading from text, and the schema, for a type that has `FromStr`.
macro_rules! from_text {
    ($name:ident, $schema:tt) => {
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Value::deserialize(deserializer)?.plain().parse().map_err(D::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_duration(text).map(Self)
    }
}

from_text!(Span, { "title": "duration", "type": "string", "pattern": "^([0-9]+ ?(ms|s|m|h|d)|.*\\$\\{.*)$" });

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Size(pub usize);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (count, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let units = [
            ("", 1),
            ("B", 1),
            ("KB", 1000),
            ("MB", 1_000_000),
            ("GB", 1_000_000_000),
            ("KiB", 1 << 10),
            ("MiB", 1 << 20),
            ("GiB", 1 << 30),
        ];
        let unit = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
        let size = count
            .parse::<usize>()
            .ok()
            .zip(unit)
            .and_then(|(count, (_, unit))| count.checked_mul(*unit))
            .filter(|size| *size > 0);
        size.map(Self).ok_or_else(|| format!("{text:?} is not a size like 512KiB, 16MiB or 2GiB"))
    }
}

from_text!(Size, { "title": "size", "type": ["string", "integer"] });

/// `None` is `off`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RateLimit(pub Option<Rate>);

impl FromStr for RateLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |(calls, period): (&str, &str)| {
            let period =
                parse_duration(period.trim()).or_else(|_| parse_duration(&format!("1{}", period.trim()))).ok()?;
            Some(Rate { calls: calls.trim().parse().ok().filter(|calls| *calls > 0)?, period })
        };
        match text.split_once('/').and_then(read) {
            None if text != "off" => Err(format!("{text:?} is not a rate like 100/s, 600/m or 5/10s, or `off`")),
            rate => Ok(Self(rate)),
        }
    }
}

from_text!(RateLimit, { "title": "rate", "type": "string" });

/// A duration, or the word `W`, which is `None`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SpanOr<W>(pub Option<Duration>, PhantomData<W>);

impl<W> SpanOr<W> {
    pub(super) fn of(duration: Option<Duration>) -> Self {
        Self(duration, PhantomData)
    }
}

impl<'de, W: FromStr<Err = String>> Deserialize<'de> for SpanOr<W> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Value::deserialize(deserializer)?.plain();
        match text.parse::<W>() {
            Ok(_) => Ok(Self::of(None)),
            Err(word) => parse_duration(&text).map(Some).map(Self::of).map_err(|span| {
                D::Error::custom(format!("{span}, or {}", word.rsplit(": ").next().unwrap_or_default()))
            }),
        }
    }
}

impl<W: JsonSchema> JsonSchema for SpanOr<W> {
    fn schema_name() -> Cow<'static, str> {
        format!("SpanOr{}", W::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Either::<Span, W>::json_schema(generator)
    }
}

/// A short form written as text, or a full one. Unlike an untagged enum, it keeps the place and words of an error.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(untagged, inline)]
pub enum Either<Short, Full> {
    Short(Short),
    Full(Full),
}

struct EitherVisitor<Short, Full>(PhantomData<(Short, Full)>);

impl<'de, Short: Deserialize<'de>, Full: Deserialize<'de>> Visitor<'de> for EitherVisitor<Short, Full> {
    type Value = Either<Short, Full>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("text or a map")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Short::deserialize(text.into_deserializer()).map(Either::Short)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Self::Value, E> {
        let as_text = |error| self.visit_str::<E>(&number.to_string()).map_err(|_| error);
        Full::deserialize(number.into_deserializer()).map(Either::Full).or_else(as_text)
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Self::Value, A::Error> {
        Full::deserialize(de::value::MapAccessDeserializer::new(members)).map(Either::Full)
    }
}

impl<'de, Short: Deserialize<'de>, Full: Deserialize<'de>> Deserialize<'de> for Either<Short, Full> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherVisitor(PhantomData))
    }
}

/// One map, or a list of them.
#[derive(Debug, Clone)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMany<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a map or a list of maps")
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Self, A::Error> {
        T::deserialize(de::value::MapAccessDeserializer::new(members)).map(|one| Self(vec![one]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Self)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMany{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Either::<T, Vec<T>>::json_schema(generator)
    }
}
