//! The kinds of personal data that `redact` can name.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use super::secrets::stands_alone;

crate::words! {
    Personal { Email = "email", Phone = "phone", Card = "card", Iban = "iban", Ssn = "ssn" }
}

static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let pattern = |kind: &Personal| match kind {
        Personal::Email => r"[\p{L}\p{N}._%+'-]{1,64}@(?:[\p{L}\p{N}-]+\.)+\p{L}{2,}",
        // Bare runs of digits are far more often ids, so a number needs a country code or a usual grouping.
        Personal::Phone => {
            r"\+[1-9][0-9]{0,2}(?:[ .-]?\(?[0-9]\)?){7,12}|(?:\([0-9]{3}\) ?|[0-9]{3}[.-])[0-9]{3}[.-][0-9]{4}|0[0-9]{2,4} [0-9]{3,4} ?[0-9]{3,4}"
        }
        Personal::Card => {
            r"(?:4[0-9]{3}|5[1-5][0-9]{2}|2[2-7][0-9]{2}|6[025][0-9]{2}|35[0-9]{2})(?:[ -]?[0-9]{4}){3}|3[47][0-9]{2}[ -]?[0-9]{6}[ -]?[0-9]{5}"
        }
        Personal::Iban => r"[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?",
        Personal::Ssn => r"[0-9]{3}-[0-9]{2}-[0-9]{4}",
    };
    Personal::ALL.iter().filter_map(|kind| Regex::new(pattern(kind)).ok()).collect()
});

impl Personal {
    pub(super) fn find(self, text: &str, found: &mut Vec<Range<usize>>) {
        let matches = PATTERNS.get(self as usize).into_iter().flat_map(|pattern| pattern.find_iter(text));
        let is_whole = |range: &Range<usize>| {
            let joined = |side: Option<&str>, at_end: bool| {
                let mut next = side.unwrap_or_default().chars();
                let (near, far) =
                    if at_end { (next.next_back(), next.next_back()) } else { (next.next(), next.next()) };
                matches!(near, Some('-' | '_' | '.')) && far.is_some_and(|c| c.is_ascii_alphanumeric())
            };
            self == Self::Email
                || (stands_alone(text, range)
                    && !joined(text.get(..range.start), true)
                    && !joined(text.get(range.end..), false))
        };
        found.extend(matches.filter(|at| self.checks_out(at.as_str())).map(|at| at.range()).filter(is_whole));
    }

    /// Card and account numbers carry check digits, which tell them from other numbers.
    fn checks_out(self, text: &str) -> bool {
        let digits: Vec<_> = text.chars().filter_map(|c| c.to_digit(36)).collect();
        match self {
            Self::Card => {
                let luhn = |(at, digit): (usize, &u32)| if at % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit };
                digits.iter().rev().enumerate().map(luhn).sum::<u32>() % 10 == 0
            }
            Self::Iban => {
                let rotated = digits.iter().skip(4).chain(digits.iter().take(4));
                rotated.fold(0, |rest, digit| (rest * if *digit < 10 { 10 } else { 100 } + digit) % 97) == 1
            }
            Self::Email | Self::Phone | Self::Ssn => true,
        }
    }
}
