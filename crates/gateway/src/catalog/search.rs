//! Finds tools by a request in the user's own words, with BM25 over names, descriptions and arguments.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, OnceLock},
};

use config::lint::split_words;
use protocol::json::{At, Value};
use rules::{catalog::Tool, schema::root_properties};
use rust_stemmers::{Algorithm, Stemmer};

const RESULTS: usize = 8;
const SATURATION: f32 = 2.0;
const LENGTH_WEIGHT: f32 = 0.5;
/// How much a word of like meaning counts, beside the word itself.
const SYNONYM_WEIGHT: f32 = 0.7;

const FILLERS: &str = "a an the of to in on at for from by with and or is are was be been it its this that these those i me my we our you your \
    can could would should please want need like do does did there some any as so just into about has have had s t m";

/// Each line is words that people use for one thing.
static SYNONYMS: LazyLock<Vec<Vec<String>>> =
    LazyLock::new(|| include_str!("synonyms.txt").lines().map(terms).collect());

fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{0e00}'..='\u{0e7f}')
}

/// Stemmed words. Scripts that use no spaces give each pair of characters, and each ideograph alone.
fn terms(text: &str) -> Vec<String> {
    let (stemmer, mut found) = (Stemmer::create(Algorithm::English), Vec::new());
    for word in split_words(text) {
        for run in word.chars().collect::<Vec<_>>().chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b)) {
            let plain = String::from_iter(run);
            if plain.starts_with(is_unspaced) {
                found.extend(
                    run.windows(2)
                        .map(String::from_iter)
                        .chain(run.iter().filter(|c| ('\u{3400}'..='\u{9fff}').contains(*c)).map(char::to_string)),
                );
            } else if FILLERS.split(' ').all(|filler| filler != plain) {
                found.push(stemmer.stem(&plain).into_owned());
            }
        }
    }
    found
}

/// For each term, the tools that have it and how strongly.
type Postings = HashMap<String, Vec<(usize, f32)>>;

pub(crate) struct Index {
    tools: Vec<Arc<Tool>>,
    postings: OnceLock<Postings>,
}

/// A tool's texts, each with how much a word in it says about the tool.
fn fields(tool: &Tool) -> [(f32, String); 4] {
    let (opening, rest) = tool.description.trim().split_once(['\n', '.', '。']).unwrap_or((&tool.description, ""));
    let describe = |(name, schema): (&String, &Value)| {
        format!("{name} {} {}", schema.at("enum"), schema.text("description").unwrap_or_default()).replace("null", "")
    };
    let arguments: Vec<_> = root_properties(tool.arguments.schema.source()).into_iter().map(describe).collect();
    [(3.0, tool.name.clone()), (1.5, opening.to_owned()), (0.6, rest.to_owned()), (0.4, arguments.join(" "))]
}

impl Index {
    pub(super) fn new(tools: Vec<Arc<Tool>>) -> Self {
        Self { tools, postings: OnceLock::new() }
    }

    fn build(&self) -> Postings {
        let documents: Vec<_> =
            self.tools.iter().map(|tool| fields(tool).map(|(weight, text)| (weight, terms(&text)))).collect();
        let mean = |field: usize| {
            documents.iter().filter_map(|fields| fields.get(field)).map(|(_, terms)| terms.len() as f32).sum::<f32>()
                / documents.len() as f32
        };
        let (means, mut postings) = ([0, 1, 2, 3].map(mean), Postings::new());
        for (index, fields) in documents.into_iter().enumerate() {
            let mut counts = HashMap::<String, f32>::new();
            for ((weight, terms), mean) in fields.into_iter().zip(means) {
                let share = weight / (1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * terms.len() as f32 / mean.max(1.0));
                terms.into_iter().for_each(|term| *counts.entry(term).or_default() += share);
            }
            counts.into_iter().for_each(|(term, count)| {
                postings.entry(term).or_default().push((index, count / (count + SATURATION)))
            });
        }
        postings
    }

    /// Best first.
    pub(super) fn search(&self, query: &str) -> Vec<&Arc<Tool>> {
        let (postings, mut asked, mut scores) =
            (self.postings.get_or_init(|| self.build()), terms(query), HashMap::<usize, f32>::new());
        asked.sort();
        asked.dedup();
        for term in &asked {
            // A tool scores once for each of the user's words, by the best way in which it matches.
            let mut best = HashMap::<usize, f32>::new();
            let alike =
                SYNONYMS.iter().filter(|group| group.contains(term)).flatten().map(|other| (other, SYNONYM_WEIGHT));
            for (tools, weight) in
                alike.chain([(term, 1.0)]).filter_map(|(term, weight)| Some((postings.get(term)?, weight)))
            {
                let rarity =
                    (1.0 + (self.tools.len() as f32 - tools.len() as f32 + 0.5) / (tools.len() as f32 + 0.5)).ln();
                for (index, strength) in tools {
                    best.entry(*index)
                        .and_modify(|score| *score = score.max(weight * rarity * strength))
                        .or_insert(weight * rarity * strength);
                }
            }
            best.into_iter().for_each(|(index, score)| *scores.entry(index).or_default() += score);
        }
        let mut ranked: Vec<_> = scores.into_iter().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        ranked.into_iter().take(RESULTS).filter_map(|(index, _)| self.tools.get(index)).collect()
    }
}
