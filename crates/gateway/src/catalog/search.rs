//! Finds tools by a request in the user's own words, with BM25 over names, descriptions and arguments.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use protocol::json::{At, Value};
use rules::catalog::Tool;
use rules::schema::root_properties;

use super::words::{terms, understand};

const RESULTS: usize = 8;
const SATURATION: f32 = 2.0;
const LENGTH_WEIGHT: f32 = 0.6;
/// How much a term that the request only stands for counts, beside its own.
const IMPLIED: f32 = 0.85;
/// The terms of one group are mostly alternatives, so after the best each counts this much.
const ALTERNATIVE: f32 = 0.3;
/// How much a tool gains when the other good matches are of its upstream.
const COMPANY: f32 = 1.2;

struct Postings {
    /// For each term, the tools that have it and how strongly.
    tools: HashMap<String, Vec<(usize, f32)>>,
    /// The terms of each tool's name.
    names: Vec<Vec<String>>,
}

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
    [(2.0, tool.name.clone()), (3.0, opening.to_owned()), (0.6, rest.to_owned()), (0.4, arguments.join(" "))]
}

impl Postings {
    fn of(tools: &[Arc<Tool>]) -> Self {
        let documents: Vec<_> =
            tools.iter().map(|tool| fields(tool).map(|(weight, text)| (weight, terms(&text)))).collect();
        let mean = |field: usize| {
            documents.iter().filter_map(|fields| fields.get(field)).map(|(_, terms)| terms.len() as f32).sum::<f32>()
                / tools.len() as f32
        };
        let (means, mut postings) = ([0, 1, 2, 3].map(mean), HashMap::<_, Vec<_>>::new());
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
        Self { tools: postings, names: tools.iter().map(|tool| terms(&tool.name)).collect() }
    }

    fn rarity(&self, term: &str) -> f32 {
        let count = self.tools.get(term).map_or(0, Vec::len) as f32;
        (1.0 + (self.names.len() as f32 - count + 0.5) / (count + 0.5)).ln()
    }

    fn scores(&self, request: &str) -> BTreeMap<usize, f32> {
        let ((own, implied), mut scores, mut asked) = (understand(request), BTreeMap::new(), Vec::new());
        // The more that a request seems to stand for, the less each guess is worth.
        let guess = IMPLIED * (4.0 / implied.len().max(4) as f32).sqrt();
        for (group, weight) in
            own.chunks(1).map(|term| (term, 1.0)).chain(implied.into_iter().map(|group| (group, guess)))
        {
            let mut matched = HashMap::<usize, (f32, f32)>::new();
            for term in group.iter().filter(|term| !asked.contains(term)) {
                // Rare words are often a request's incidental ones, so rarity counts for less than is usual.
                let weight = weight * self.rarity(term).sqrt();
                for (index, strength) in self.tools.get(term).into_iter().flatten() {
                    let (best, total) = matched.entry(*index).or_default();
                    (*best, *total) = (best.max(weight * strength), *total + weight * strength);
                }
            }
            asked.extend(group);
            matched.into_iter().for_each(|(index, (best, total))| {
                *scores.entry(index).or_insert(0.0) += best + ALTERNATIVE * (total - best)
            });
        }
        // A name that the request accounts for in full beats a longer one that only contains it.
        for (name, score) in scores.iter_mut().filter_map(|(index, score)| Some((self.names.get(*index)?, score))) {
            let covered: f32 = name.iter().filter(|term| asked.contains(term)).map(|term| self.rarity(term)).sum();
            *score *=
                1.0 + (covered / name.iter().map(|term| self.rarity(term)).sum::<f32>().max(f32::EPSILON)).powi(2);
        }
        scores
    }
}

impl Index {
    pub(super) fn new(tools: Vec<Arc<Tool>>) -> Self {
        Self { tools, postings: OnceLock::new() }
    }

    /// Best first.
    pub(super) fn search(&self, request: &str) -> Vec<&Arc<Tool>> {
        let scores = self.postings.get_or_init(|| Postings::of(&self.tools)).scores(request);
        let mut ranked: Vec<_> =
            scores.into_iter().filter_map(|(index, score)| Some((self.tools.get(index)?, score))).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let leaders: Vec<_> = ranked.iter().take(10).copied().collect();
        let total: f32 = leaders.iter().map(|(_, score)| score).sum();
        for (tool, score) in &mut ranked {
            let alike: f32 =
                leaders.iter().filter(|(other, _)| other.upstreams == tool.upstreams).map(|(_, score)| score).sum();
            *score *= 1.0 + COMPANY * alike / total;
        }
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.into_iter().take(RESULTS).map(|(tool, _)| tool).collect()
    }
}
