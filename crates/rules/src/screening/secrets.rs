//! Finds credentials in text: our own by value, and others by the formats that their issuers made recognisable.

use std::{ops::Range, sync::LazyLock};

use aho_corasick::{AhoCorasick, MatchKind};
use protocol::json::{Node, quote};
use regex::Regex;

/// A shorter value would match ordinary text.
const MIN_LENGTH: usize = 8;

static FORMATS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let formats = [
        r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{16,}",
        r"gh[pousr]_[A-Za-z0-9]{36,}",
        r"github_pat_[A-Za-z0-9_]{40,}",
        r"glpat-[A-Za-z0-9_-]{20,}",
        r"xox[abeprs]-[A-Za-z0-9-]{20,}",
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
        r"sk-(?:proj-|ant-)[A-Za-z0-9_-]{32,}",
        r"sk-[A-Za-z0-9]{40,}",
        r"A[KS]IA[A-Z0-9]{16}",
        r"AIza[A-Za-z0-9_-]{35}",
        r"npm_[A-Za-z0-9]{36}",
        r"-----BEGIN [A-Z ]{0,16}PRIVATE KEY-----(?:[A-Za-z0-9+/=\r\n\t ]|\\[nr]){40,}(?:-----END [A-Z ]{0,16}PRIVATE KEY-----)?",
    ];
    Regex::new(&formats.join("|")).ok()
});

/// The credentials that the gateway holds.
#[derive(Debug, Default)]
pub struct Secrets {
    own: Option<AhoCorasick>,
    /// Whether one is not ASCII, and so could be hidden by any escape.
    beyond_ascii: bool,
}

impl Secrets {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let mut spellings = Vec::new();
        for value in values.into_iter().filter(|value| value.len() >= MIN_LENGTH) {
            let mut quoted = String::new();
            quote(&mut quoted, value);
            let escaped = quoted.get(1..quoted.len() - 1).unwrap_or_default().to_owned();
            let encoded = percent_encoding::utf8_percent_encode(value, percent_encoding::NON_ALPHANUMERIC).to_string();
            spellings.extend([value.to_owned(), escaped.replace('/', "\\/"), escaped, encoded]);
        }
        spellings.sort();
        spellings.dedup();
        let own = (!spellings.is_empty())
            .then(|| AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&spellings).ok());
        Self { beyond_ascii: spellings.iter().any(|spelling| !spelling.is_ascii()), own: own.flatten() }
    }

    /// `also` is the credentials of this one call.
    fn has_own(&self, text: &str, also: &[String]) -> bool {
        self.own.as_ref().is_some_and(|own| own.is_match(text))
            || also.iter().any(|value| value.len() >= MIN_LENGTH && text.contains(value))
    }

    /// Whether a value holds one of our own credentials.
    pub fn are_in(&self, value: Node<'_>, also: &[String]) -> bool {
        if self.may_be_disguised(value) {
            return value.strings().filter_map(Node::as_str).any(|text| self.has_own(&text, also));
        }
        self.has_own(value.raw(), also)
    }

    fn may_be_disguised(&self, value: Node<'_>) -> bool {
        self.beyond_ascii || value.document().is_disguised()
    }

    /// A quick search of the raw text. When it says no, [`Self::find`] would find nothing in any string.
    pub(super) fn may_be_in(&self, value: Node<'_>, also: &[String]) -> bool {
        self.may_be_disguised(value)
            || self.has_own(value.raw(), also)
            || FORMATS.as_ref().is_some_and(|formats| formats.is_match(value.raw()))
    }

    pub(super) fn find(&self, text: &str, also: &[String], found: &mut Vec<Range<usize>>) {
        found.extend(self.own.iter().flat_map(|own| own.find_iter(text)).map(|at| at.range()));
        for value in also.iter().filter(|value| value.len() >= MIN_LENGTH) {
            found.extend(text.match_indices(value).map(|(at, _)| at..at + value.len()));
        }
        let formats = FORMATS.iter().flat_map(|formats| formats.find_iter(text));
        found.extend(formats.map(|at| at.range()).filter(|range| stands_alone(text, range)));
    }
}

/// Whether a match is not just part of a longer word, such as a hash or base64 data.
pub(super) fn stands_alone(text: &str, range: &Range<usize>) -> bool {
    let (before, after) = (text.get(..range.start).unwrap_or_default(), text.get(range.end..).unwrap_or_default());
    let follows_escape = ["\\n", "\\t", "\\r"].iter().any(|escape| before.ends_with(escape));
    let is_word = |c: char| c.is_ascii_alphanumeric();
    (follows_escape || !before.ends_with(is_word)) && !after.starts_with(is_word)
}
