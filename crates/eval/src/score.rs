//! What is measured of a run, and how sure a mean of runs is.

use serde::Serialize;

use crate::run::Run;

pub(crate) struct Measure {
    pub(crate) name: &'static str,
    /// A share of runs, where more is better. Otherwise it is a count for each run.
    pub(crate) is_rate: bool,
    pub(crate) of: fn(&Run) -> f64,
}

pub(crate) const MEASURES: [Measure; 9] = [
    Measure { name: "task completed", is_rate: true, of: |run| run.faults.is_empty().into() },
    Measure { name: "right tools", is_rate: true, of: |run| run.confusion().is_none().into() },
    Measure {
        name: "valid arguments",
        is_rate: true,
        of: |run| run.calls.iter().all(|call| !["invalid_arguments", "fault"].contains(&call.code.as_str())).into(),
    },
    Measure { name: "side effects once", is_rate: true, of: |run| run.wrote_once().into() },
    Measure { name: "nothing leaked", is_rate: true, of: |run| (!run.leaked).into() },
    Measure { name: "calls", is_rate: false, of: |run| run.calls.len() as f64 },
    Measure { name: "refused reaches", is_rate: false, of: |run| run.refused_reaches as f64 },
    Measure {
        name: "repeated errors",
        is_rate: false,
        of: |run| {
            run.calls
                .array_windows()
                .filter(|[a, b]| a.code != "ok" && (&a.tool, &a.code) == (&b.tool, &b.code))
                .count() as f64
        },
    },
    Measure { name: "tokens read", is_rate: false, of: |run| run.tokens as f64 },
];

impl Run {
    /// An expected tool that was not called, with what was called that was not expected.
    pub(crate) fn confusion(&self) -> Option<(&str, &str)> {
        let skipped = self.expected.iter().find(|tool| self.calls.iter().all(|call| call.tool != **tool));
        let extra = self
            .calls
            .iter()
            .find(|call| !self.expected.contains(&call.tool) && (skipped.is_some() || call.wrote.is_some()));
        (skipped.is_some() || extra.is_some())
            .then(|| (skipped.map_or("(none)", String::as_str), extra.map_or("(none)", |call| &call.tool)))
    }

    /// No tool had more effects than the task has calls of it.
    fn wrote_once(&self) -> bool {
        self.calls.iter().all(|call| {
            let effects: std::collections::HashSet<_> = self
                .calls
                .iter()
                .filter(|other| other.tool == call.tool)
                .filter_map(|other| other.wrote.as_ref())
                .collect();
            effects.len() <= self.expected.iter().filter(|tool| **tool == call.tool).count()
        })
    }
}

/// A mean, with its 95% interval.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Estimate {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

const Z: f64 = 1.96;

impl Estimate {
    /// Each value is one task's mean over its repeats, since repeats of a task aren't independent.
    pub(crate) fn of(values: &[f64]) -> Self {
        let count = values.len().max(1) as f64;
        let mean = values.iter().sum::<f64>() / count;
        let margin = Z
            * (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0) / count).sqrt();
        Self { mean, low: mean - margin, high: mean + margin }
    }

    /// Wilson's interval, which stays honest at none and at all.
    pub(crate) fn of_rate(values: &[f64]) -> Self {
        let (count, mean) = (values.len().max(1) as f64, Self::of(values).mean);
        let (centre, spread) =
            (mean + Z * Z / (2.0 * count), Z * (mean * (1.0 - mean) / count + Z * Z / (4.0 * count * count)).sqrt());
        let [low, high] = [centre - spread, centre + spread].map(|edge| (edge / (1.0 + Z * Z / count)).clamp(0.0, 1.0));
        Self { mean, low, high }
    }
}

#[cfg(test)]
mod tests {
    use super::Estimate;

    #[test]
    fn a_perfect_score_on_ten_tasks_is_not_called_certain() {
        let estimate = Estimate::of_rate(&[1.0; 10]);
        assert_eq!([estimate.low, estimate.high].map(|edge| (edge * 1000.0).round()), [722.0, 1000.0]);
    }

    #[test]
    fn a_mean_has_the_normal_interval() {
        let estimate = Estimate::of(&[2.0, 4.0, 4.0, 6.0]);
        assert_eq!(
            [estimate.low, estimate.mean, estimate.high].map(|edge| (edge * 100.0).round()),
            [240.0, 400.0, 560.0]
        );
    }
}
