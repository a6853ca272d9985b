//! Puts a large document inside a small one without reading it again.

use super::{Document, Kind, Token, quote};

impl Document {
    /// Its first `null` becomes the other's value. `None` if it has no `null`, or would be too long to index.
    pub fn holding(self, other: &Self) -> Option<Self> {
        let start = other.tokens.first()?.start;
        let tokens =
            other.tokens.iter().map(|token| Token { start: token.start - start, end: token.end - start, ..*token });
        self.fill(other.root().raw(), tokens, other.disguised)
    }

    /// The same, with the other's text as a string.
    pub fn quoting(self, other: &Self) -> Option<Self> {
        let raw = other.root().raw();
        let mut quoted = String::with_capacity(raw.len() * 5 / 4 + 2);
        quote(&mut quoted, raw);
        let (end, escaped) = (quoted.len().try_into().ok()?, quoted.len() > raw.len() + 2);
        let token = Token { start: 0, end, next: 1, kind: Kind::String, escaped };
        self.fill(&quoted, [token].into_iter(), raw.contains("\\u") || raw.contains("\\/"))
    }

    fn fill(mut self, text: &str, tokens: impl ExactSizeIterator<Item = Token>, disguised: bool) -> Option<Self> {
        let (place, hole) = self.tokens.iter().copied().enumerate().find(|(_, token)| token.kind == Kind::Null)?;
        u32::try_from(self.text.len() + text.len()).ok()?;
        let (first, count) = (place as u32, tokens.len() as u32);
        let moved = |at: u32| if at >= hole.end { at - hole.end + hole.start + text.len() as u32 } else { at };
        for token in &mut self.tokens {
            let next = if token.next > first { token.next + count - 1 } else { token.next };
            *token = Token { start: moved(token.start), end: moved(token.end), next, ..*token };
        }
        let placed = |token: Token| Token {
            start: token.start + hole.start,
            end: token.end + hole.start,
            next: token.next + first,
            ..token
        };
        self.tokens.splice(place..=place, tokens.map(placed));
        self.text = [self.text.get(..hole.start as usize)?, text, self.text.get(hole.end as usize..)?].concat();
        self.disguised |= disguised;
        Some(self)
    }
}
