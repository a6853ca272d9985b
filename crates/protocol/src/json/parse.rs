//! Checks JSON text and builds its index in one pass.

use super::{Error, Kind, Token, node::unescape};

/// Bounds on a number keep exact arithmetic on it cheap.
const MAX_NUMBER_LENGTH: usize = 400;
const MAX_EXPONENT: u32 = 400;

struct Parser<'a> {
    text: &'a str,
    at: usize,
    tokens: Vec<Token>,
    /// The keys of the objects that are open, as (fingerprint, token index).
    keys: Vec<(u64, usize)>,
    depth: usize,
    disguised: bool,
}

pub(super) fn index(text: &str, depth: usize) -> Result<(Vec<Token>, bool), Error> {
    if u32::try_from(text.len()).is_err() {
        return Err(Error::Syntax { expected: "the end", at: u32::MAX as usize });
    }
    let tokens = Vec::with_capacity((text.len() / 7).min(1 << 16) + 4);
    let at = if text.starts_with('\u{feff}') { 3 } else { 0 };
    let mut parser = Parser { text, at, tokens, keys: Vec::with_capacity(32), depth, disguised: false };
    parser.value(0)?;
    match parser.skip_space() {
        None => Ok((parser.tokens, parser.disguised)),
        Some(_) => Err(parser.expected("the end")),
    }
}

impl Parser<'_> {
    #[cold]
    fn expected(&self, expected: &'static str) -> Error {
        Error::Syntax { expected, at: self.at }
    }

    #[inline(always)]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    #[inline(always)]
    fn rest(&self) -> &[u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    #[inline(always)]
    fn skip_space(&mut self) -> Option<u8> {
        loop {
            match self.peek() {
                Some(byte) if byte > b' ' => return Some(byte),
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                other => return other,
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, kind: Kind, start: usize, escaped: bool) {
        let next = self.tokens.len() as u32 + 1;
        self.tokens.push(Token { start: start as u32, end: self.at as u32, next, kind, escaped });
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Result<(), Error> {
        match self.skip_space() {
            Some(b'"') => self.string().map(drop),
            Some(b'-' | b'0'..=b'9') => self.number(),
            Some(b'{') => self.container(Kind::Object, b'}', depth),
            Some(b'[') => self.container(Kind::Array, b']', depth),
            Some(b't') => self.word(b"true", Kind::Bool),
            Some(b'f') => self.word(b"false", Kind::Bool),
            Some(b'n') => self.word(b"null", Kind::Null),
            _ => Err(self.expected("a value")),
        }
    }

    #[inline(always)]
    fn word(&mut self, word: &[u8], kind: Kind) -> Result<(), Error> {
        if !self.rest().starts_with(word) {
            return Err(self.expected("a value"));
        }
        self.at += word.len();
        self.push(kind, self.at - word.len(), false);
        Ok(())
    }

    fn container(&mut self, kind: Kind, close: u8, depth: usize) -> Result<(), Error> {
        if depth >= self.depth {
            return Err(Error::TooDeep(self.depth));
        }
        let (index, first_key) = (self.tokens.len(), self.keys.len());
        self.push(kind, self.at, false);
        self.at += 1;
        // One bit for each key: while no two keys share a bit, none can be a duplicate.
        let (mut seen, mut shared) = (0u128, false);
        if self.skip_space() != Some(close) {
            loop {
                if kind == Kind::Object {
                    let bit = 1u128 << (self.key()? >> 57);
                    shared |= seen & bit != 0;
                    seen |= bit;
                }
                self.value(depth + 1)?;
                match self.skip_space() {
                    Some(b',') => self.at += 1,
                    Some(byte) if byte == close => break,
                    _ => return Err(self.expected("a comma or a closing bracket")),
                }
            }
        }
        if shared {
            self.refuse_duplicates(first_key)?;
        }
        self.keys.truncate(first_key);
        self.at += 1;
        let next = self.tokens.len() as u32;
        if let Some(token) = self.tokens.get_mut(index) {
            (token.end, token.next) = (self.at as u32, next);
        }
        Ok(())
    }

    #[inline(always)]
    fn key(&mut self) -> Result<u64, Error> {
        if self.skip_space() != Some(b'"') {
            return Err(self.expected("a key in double quotes"));
        }
        let start = self.at + 1;
        let escaped = self.string()?;
        let print = if escaped {
            fingerprint(unescape(self.text.get(start..self.at - 1).unwrap_or_default()).as_bytes())
        } else {
            fingerprint(self.text.as_bytes().get(start..self.at - 1).unwrap_or_default())
        };
        self.keys.push((print, self.tokens.len() - 1));
        if self.skip_space() != Some(b':') {
            return Err(self.expected("a colon"));
        }
        self.at += 1;
        Ok(print)
    }

    fn refuse_duplicates(&mut self, first_key: usize) -> Result<(), Error> {
        let keys = self.keys.get_mut(first_key..).unwrap_or_default();
        keys.sort_unstable_by_key(|key| key.0);
        for alike in keys.chunk_by(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1) {
            let tokens = alike.iter().filter_map(|key| self.tokens.get(key.1));
            let mut names: Vec<_> = tokens.map(|token| token.string(self.text)).collect();
            names.sort_unstable();
            if let Some([name, _]) = names.array_windows().find(|[a, b]| a == b) {
                return Err(Error::DuplicateKey(name.chars().take(64).collect()));
            }
        }
        Ok(())
    }

    /// Returns whether the string holds an escape.
    #[inline(always)]
    fn string(&mut self) -> Result<bool, Error> {
        let (start, mut escaped) = (self.at, false);
        self.at += 1;
        loop {
            self.at += plain_length(self.rest());
            match self.peek() {
                Some(b'"') => break,
                Some(b'\\') => {
                    escaped = true;
                    self.escape()?;
                }
                _ => return Err(self.expected("a closing quote")),
            }
        }
        self.at += 1;
        self.push(Kind::String, start, escaped);
        Ok(escaped)
    }

    #[inline]
    fn escape(&mut self) -> Result<(), Error> {
        match self.rest().get(1) {
            // The string may itself be JSON, with an escape of its own.
            Some(b'\\') if matches!(self.rest().get(2), Some(b'u' | b'/')) => {
                (self.at, self.disguised) = (self.at + 2, true)
            }
            Some(b'"' | b'\\' | b'b' | b'f' | b'n' | b'r' | b't') => self.at += 2,
            Some(b'/') => (self.at, self.disguised) = (self.at + 2, true),
            _ => match self.code_unit()? {
                0x20..0x7f => self.disguised = true,
                0xd800..0xdc00 if matches!(self.code_unit(), Ok(0xdc00..0xe000)) => {}
                0xd800..0xe000 => return Err(self.expected("a whole surrogate pair")),
                _ => {}
            },
        }
        Ok(())
    }

    fn code_unit(&mut self) -> Result<u32, Error> {
        let digits = self.rest().strip_prefix(b"\\u").and_then(<[u8]>::first_chunk::<4>);
        let unit = digits.and_then(|hex| hex.iter().try_fold(0, |n, &d| Some(n * 16 + char::from(d).to_digit(16)?)));
        let unit = unit.ok_or_else(|| self.expected("a valid escape"))?;
        self.at += 6;
        Ok(unit)
    }

    #[inline(always)]
    fn number(&mut self) -> Result<(), Error> {
        let start = self.at;
        self.at += usize::from(self.peek() == Some(b'-'));
        if self.peek() == Some(b'0') {
            self.at += 1;
        } else {
            self.digits()?;
        }
        if self.peek() == Some(b'.') {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.peek(), Some(b'e' | b'E')) {
            self.at += 1;
            self.at += usize::from(matches!(self.peek(), Some(b'+' | b'-')));
            let from = self.at;
            self.digits()?;
            let exponent = self.text.get(from..self.at).and_then(|digits| digits.parse::<u32>().ok());
            if exponent.is_none_or(|exponent| exponent > MAX_EXPONENT) {
                return Err(Error::Number(start));
            }
        }
        if self.at - start > MAX_NUMBER_LENGTH {
            return Err(Error::Number(start));
        }
        self.push(Kind::Number, start, false);
        Ok(())
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), Error> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count == 0 { Err(self.expected("a digit")) } else { Ok(()) }
    }
}

/// The length of the run before the first quote, backslash or control character, found eight bytes at a time.
#[inline(always)]
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word;
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let stops = (below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1)) & (ONES << 7);
        if stops != 0 {
            return index * 8 + stops.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|&&byte| byte >= 0x20 && byte != b'"' && byte != b'\\').count()
}

/// Equal keys get equal fingerprints. A collision only costs a sort of the keys that share it.
#[inline(always)]
fn fingerprint(key: &[u8]) -> u64 {
    let byte = |at: usize| u64::from(key.get(at).copied().unwrap_or(0));
    let ends = match (key.first_chunk::<4>(), key.last_chunk::<4>()) {
        (Some(first), Some(last)) => u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last)),
        _ => byte(0) << 24 | byte(1) << 16 | byte(2) << 8,
    };
    ends.wrapping_add(key.len() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
