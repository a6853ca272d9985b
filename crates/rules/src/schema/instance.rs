//! Lets the validator read a [`Document`] in place.

use std::borrow::Cow;

use jsonschema::{
    JsonType,
    json::{self, Json, JsonNumber, NodeIdentity},
};
use protocol::json::{Document, Elements, Kind, Members, Node, Value, quote};
use serde_json::Number;

#[derive(Debug)]
pub(super) struct Indexed;

#[derive(Clone, Copy)]
pub(super) struct Instance<'a>(pub(super) Node<'a>);

impl Json for Indexed {
    type Node<'a> = Instance<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    // A lookup scans the members, so one pass over them is nearly always cheaper.
    const KEYS_PER_LOOKUP: usize = 16;
    const MEMBERS_PER_PROPERTY: usize = 1 << 16;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), string: &str, read: impl FnOnce(Instance<'_>) -> T) -> T {
        let mut text = String::new();
        quote(&mut text, string);
        read(Instance(Document::own(text).unwrap_or_default().root()))
    }
}

impl Instance<'_> {
    #[inline]
    fn only(self, kind: Kind) -> Option<Self> {
        (self.0.kind() == kind).then_some(self)
    }
}

impl<'a> json::Node<'a, Indexed> for Instance<'a> {
    type Object = Self;
    type Array = Self;
    type Number = Self;

    fn as_object(&self) -> Option<Self> {
        self.only(Kind::Object)
    }

    fn as_array(&self) -> Option<Self> {
        self.only(Kind::Array)
    }

    fn as_number(&self) -> Option<Self> {
        self.only(Kind::Number)
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.0.as_str()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.0.as_bool()
    }

    fn is_null(&self) -> bool {
        self.0.kind() == Kind::Null
    }

    fn json_type(&self) -> JsonType {
        match self.0.kind() {
            Kind::Null => JsonType::Null,
            Kind::Bool => JsonType::Boolean,
            Kind::Number => JsonType::Number,
            Kind::String => JsonType::String,
            Kind::Array => JsonType::Array,
            Kind::Object => JsonType::Object,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match expected {
            Value::String(text) => self.0.as_str().is_some_and(|own| own == *text),
            _ => json::cmp::equal(&self.0.to_value(), expected),
        }
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(self.0.to_value())
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(self.0.raw().as_ptr().addr()))
    }
}

pub(super) struct Wrapped<I>(I);

impl<'a> Iterator for Wrapped<Members<'a>> {
    type Item = (Cow<'a, str>, Instance<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(|(name, value)| (name, Instance(value)))
    }
}

impl<'a> Iterator for Wrapped<Elements<'a>> {
    type Item = Instance<'a>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(Instance)
    }
}

impl<'a> json::Object<'a, Indexed> for Instance<'a> {
    type Node = Self;
    type MemberName = Cow<'a, str>;
    type MembersIter = Wrapped<Members<'a>>;

    fn len(&self) -> usize {
        self.0.size()
    }

    fn get(&self, key: &String) -> Option<Self> {
        self.0.get(key).map(Instance)
    }

    fn members(&self) -> Self::MembersIter {
        Wrapped(self.0.members())
    }
}

impl<'a> json::Array<'a, Indexed> for Instance<'a> {
    type Node = Self;
    type ElementsIter = Wrapped<Elements<'a>>;

    fn len(&self) -> usize {
        self.0.size()
    }

    fn elements(&self) -> Self::ElementsIter {
        Wrapped(self.0.elements())
    }
}

impl JsonNumber for Instance<'_> {
    fn as_u64(&self) -> Option<u64> {
        self.0.raw().parse().ok()
    }

    fn as_i64(&self) -> Option<i64> {
        self.0.as_i64()
    }

    fn as_f64(&self) -> Option<f64> {
        self.0.raw().parse().ok().filter(|double: &f64| double.is_finite())
    }

    fn as_str(&self) -> Cow<'_, str> {
        Cow::Borrowed(self.0.raw())
    }

    fn to_number(&self) -> Cow<'_, Number> {
        Cow::Owned(self.0.raw().parse().unwrap_or_else(|_| Number::from(0)))
    }

    fn is_integer(&self) -> bool {
        let text = self.0.raw();
        !text.contains(['.', 'e', 'E']) || !protocol::json::canonical_number(text).contains("e-")
    }
}
