//! From text to the terms that search compares, and from a user's words to those that tools' authors use.

use std::sync::LazyLock;

use config::lint::split_words;
use regex::Regex;
use rust_stemmers::{Algorithm, Stemmer};

const FILLERS: &str = "a an the of to in on at for from by with and or is are was be been it its this that these those i me my we our you your \
    can could would should please want need like do does did there some any as so just into about has have had s t m";

/// Each entry's phrases, as [`phrase`] gives them, and the terms that any of them stands for.
static LEXICON: LazyLock<Vec<(Vec<String>, Vec<String>)>> = LazyLock::new(|| {
    let entries = include_str!("lexicon.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(|line| line.split_once(':'));
    entries.map(|(said, meant)| (said.split(',').map(phrase).collect(), terms(meant))).collect()
});

/// A value in a request says what kind of thing is meant, and its own words only mislead.
static VALUES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let shapes = [
        (r"\b[A-Z]{2,}-\d+\b", "jira issue key"),
        (r"#\d+", "issue number"),
        (r"\b[a-f]*\d+[a-f][0-9a-f]{4,38}\b", "commit sha"),
        (r"\b(?:feature|fix|hotfix|bugfix|release)/\S+", "branch"),
        (r"\.(?:png|jpe?g|gif|webp|mp3|wav)\b", "file image media"),
        (r"\b\w+\.\w+\(\S*", "evaluate javascript code"),
        (r"\S+@\w+\.\S+", "email"),
        (r"(?:^|\s)[\w-]+/[\w-]+(?:[\s?,:]|\.?$)", "repository owner"),
        (r"https?://\S+|\b[\w.-]+\.(?:com|org|io|net|dev)\b\S*", "url"),
        (r"\S*\w\.[a-z]{2,4}\b|~?/\S+/\S+", "file path"),
        (r#" "[^"]*""#, ""),
    ];
    let compile = |pattern: &str| Regex::new(&pattern.replace(r"\w", "[[:word:]]").replace(r"\S", "[[:graph:]]")).ok();
    shapes.into_iter().filter_map(|(pattern, kind)| Some((compile(pattern)?, kind))).collect()
});

fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{0e00}'..='\u{0e7f}')
}

/// Stemmed words. Scripts that use no spaces give each pair of characters, and each ideograph alone.
pub(super) fn terms(text: &str) -> Vec<String> {
    let (stemmer, mut found) = (Stemmer::create(Algorithm::English), Vec::new());
    for word in split_words(text) {
        for run in word.chars().collect::<Vec<_>>().chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b)) {
            let plain = String::from_iter(run);
            if plain.starts_with(is_unspaced) {
                let ideographs = run.iter().filter(|c| ('\u{3400}'..='\u{9fff}').contains(*c));
                found.extend(run.windows(2).map(String::from_iter).chain(ideographs.map(char::to_string)));
            } else if FILLERS.split(' ').all(|filler| filler != plain) {
                found.push(stemmer.stem(&plain).into_owned());
            }
        }
    }
    found
}

/// Every word stemmed, with a space on each side, so that one phrase can be looked for in another.
fn phrase(text: &str) -> String {
    let stemmer = Stemmer::create(Algorithm::English);
    split_words(text).iter().fold(" ".to_owned(), |all, word| all + &stemmer.stem(word) + " ")
}

/// A request's own terms, and each group of terms that something in it stands for.
pub(super) fn understand(request: &str) -> (Vec<String>, Vec<&'static [String]>) {
    let (mut rest, mut own) = (request.to_owned(), Vec::new());
    for (shape, kind) in VALUES.iter() {
        own.extend(shape.is_match(&rest).then(|| terms(kind)).into_iter().flatten());
        rest = shape.replace_all(&rest, " ").into_owned();
    }
    own.extend(terms(&rest));
    let said = phrase(&rest);
    let entries = LEXICON.iter().filter(|(phrases, _)| phrases.iter().any(|phrase| said.contains(phrase)));
    (own, entries.map(|(_, meant)| meant.as_slice()).collect())
}
