//! Reads the values of a [`Document`] in place.

use std::borrow::Cow;

use super::{Document, Kind, Map, Token, Value, quote};

const NULL: Token = Token { start: 0, end: 0, next: 0, kind: Kind::Null, escaped: false };

#[derive(Debug, Clone, Copy)]
pub struct Node<'a> {
    document: &'a Document,
    token: &'a Token,
    index: u32,
}

impl Token {
    #[inline]
    pub(super) fn string<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let inner = text.get(self.start as usize + 1..self.end as usize - 1).unwrap_or_default();
        if self.escaped { Cow::Owned(unescape(inner)) } else { Cow::Borrowed(inner) }
    }
}

/// Decodes the inside of a string whose escapes the parser has checked.
pub(super) fn unescape(inner: &str) -> String {
    serde_json::from_str(&["\"", inner, "\""].concat()).unwrap_or_default()
}

impl<'a> Node<'a> {
    pub(super) fn root(document: &'a Document) -> Self {
        Self::at(document, 0)
    }

    #[inline]
    fn at(document: &'a Document, index: u32) -> Self {
        Self { document, token: document.tokens.get(index as usize).unwrap_or(&NULL), index }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        self.token.kind
    }

    pub fn document(self) -> &'a Document {
        self.document
    }

    /// The value exactly as it was written.
    #[inline]
    pub fn raw(self) -> &'a str {
        self.document.text.get(self.token.start as usize..self.token.end as usize).unwrap_or("null")
    }

    #[inline]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        (self.kind() == Kind::String).then(|| self.token.string(&self.document.text))
    }

    #[inline]
    pub fn as_bool(self) -> Option<bool> {
        (self.kind() == Kind::Bool).then(|| self.token.end - self.token.start == 4)
    }

    pub fn as_i64(self) -> Option<i64> {
        self.raw().parse().ok()
    }

    /// How many elements or members it has.
    #[inline]
    pub fn size(self) -> usize {
        match self.kind() {
            Kind::Object => self.children(Kind::Object).count() / 2,
            _ => self.elements().count(),
        }
    }

    /// An array's elements; nothing for any other value.
    #[inline]
    pub fn elements(self) -> Elements<'a> {
        self.children(Kind::Array)
    }

    /// An object's members; nothing for any other value.
    #[inline]
    pub fn members(self) -> Members<'a> {
        Members(self.children(Kind::Object))
    }

    #[inline]
    fn children(self, kind: Kind) -> Elements<'a> {
        let end = if self.kind() == kind { self.token.next } else { 0 };
        Elements { document: self.document, next: self.index + 1, end }
    }

    #[inline]
    pub fn get(self, key: &str) -> Option<Self> {
        let mut children = self.children(Kind::Object);
        loop {
            let (name, value) = (children.next()?.token, children.next()?);
            let may_match = name.escaped || (name.end - name.start) as usize == key.len() + 2;
            if may_match && name.string(&self.document.text) == key {
                return Some(value);
            }
        }
    }

    /// The string under `key`.
    pub fn text(self, key: &str) -> Option<Cow<'a, str>> {
        self.get(key)?.as_str()
    }

    /// The elements of the array under `key`.
    pub fn list(self, key: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.get(key).into_iter().flat_map(Self::elements)
    }

    pub fn to_value(self) -> Value {
        match self.kind() {
            Kind::Null => Value::Null,
            Kind::Bool => Value::Bool(self.as_bool() == Some(true)),
            Kind::Number => self.raw().parse().map_or(Value::Null, Value::Number),
            Kind::String => Value::String(self.token.string(&self.document.text).into_owned()),
            // Most are small, so room to grow would be most of a tree's memory.
            Kind::Array => {
                let mut items = Vec::with_capacity(self.size());
                items.extend(self.elements().map(Self::to_value));
                Value::Array(items)
            }
            Kind::Object => {
                let mut members = Map::with_capacity(self.size());
                members.extend(self.members().map(|(name, value)| (name.into_owned(), value.to_value())));
                Value::Object(members)
            }
        }
    }

    /// Every string in this value, keys included.
    pub fn strings(self) -> impl Iterator<Item = Self> + use<'a> {
        (self.index..self.token.next).map(move |at| Self::at(self.document, at)).filter(|n| n.kind() == Kind::String)
    }

    /// This value's text with each string or number for which `change` returns a string replaced, or `None` if there is none.
    pub fn rewrite(self, mut change: impl FnMut(&str) -> Option<String>) -> Option<String> {
        let text = &self.document.text;
        let (mut out, mut copied) = (String::new(), self.token.start as usize);
        for node in (self.index..self.token.next).map(|at| Self::at(self.document, at)) {
            let own = if node.kind() == Kind::Number { Some(node.raw().into()) } else { node.as_str() };
            if let Some(changed) = own.and_then(|own| change(&own)) {
                out.push_str(text.get(copied..node.token.start as usize)?);
                quote(&mut out, &changed);
                copied = node.token.end as usize;
            }
        }
        (!out.is_empty()).then(|| out + text.get(copied..self.token.end as usize).unwrap_or_default())
    }
}

pub struct Elements<'a> {
    document: &'a Document,
    next: u32,
    end: u32,
}

impl<'a> Iterator for Elements<'a> {
    type Item = Node<'a>;

    #[inline]
    fn next(&mut self) -> Option<Node<'a>> {
        let node = (self.next < self.end).then(|| Node::at(self.document, self.next))?;
        self.next = node.token.next;
        Some(node)
    }
}

pub struct Members<'a>(Elements<'a>);

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Node<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.next()?.token.string(&self.0.document.text), self.0.next()?))
    }
}
