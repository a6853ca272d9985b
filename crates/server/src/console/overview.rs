//! Calls, refusals and latency over all nodes, with the latest alerts.

use std::collections::BTreeMap;

use askama::Template;
use axum::extract::State;
use gateway::{audit::RolloutStatus, telemetry::Period};
use store::alerts::Alert;

use super::{
    page::{Frame, Page, show},
    visitor::Fields,
};
use crate::routes::{Access, Route, Shared};

/// Each range's name, with its number of bars and the minutes in each.
const RANGES: [(&str, i64, i64); 3] = [("hour", 60, 1), ("day", 48, 30), ("week", 42, 240)];
/// The outcomes in which the gateway turned nothing down.
const TAKEN: [&str; 3] = ["ok", "asked", "pending"];

pub(super) fn routes() -> Vec<Route> {
    vec![Route::get("/overview", Access::Auditor, overview)]
}

struct Chart {
    title: &'static str,
    tone: &'static str,
    headline: String,
    peak: String,
    /// Each bar's height out of 100, and its label.
    bars: Vec<(f64, String)>,
}

fn refusals(period: &Period) -> impl Iterator<Item = (&String, &i64)> {
    period.outcomes.iter().filter(|(outcome, _)| !TAKEN.contains(&outcome.as_str()))
}

fn chart(
    title: &'static str,
    tone: &'static str,
    periods: &[Period],
    value: fn(&[Period]) -> f64,
    spell: fn(f64) -> String,
) -> Chart {
    let values: Vec<_> = periods.chunks(1).map(value).collect();
    let peak = values.iter().copied().fold(0.0, f64::max);
    let bar = |(value, period): (&f64, &Period)| {
        (
            if *value > 0.0 { (value / peak * 100.0).max(2.0) } else { 0.0 },
            format!("{}: {}", period.from.readable(), spell(*value)),
        )
    };
    Chart {
        title,
        tone,
        headline: spell(value(periods)),
        peak: spell(peak),
        bars: values.iter().zip(periods).map(bar).collect(),
    }
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    range: &'static str,
    charts: [Chart; 3],
    refusals: Vec<(String, i64)>,
    alerts: Vec<Alert>,
    rollout: RolloutStatus,
    reload_refusal: Option<String>,
}

async fn overview(State(gateway): Shared, frame: Frame, fields: Fields) -> Page {
    let [hour, ..] = RANGES;
    let (range, count, minutes) = RANGES.into_iter().find(|(name, ..)| *name == fields.text("range")).unwrap_or(hour);
    let periods = gateway.activity(&frame.person, count, minutes).await?;
    let calls = |periods: &[Period]| periods.iter().map(|period| period.calls as f64).sum::<f64>();
    let mean = |periods: &[Period]| {
        periods.iter().map(|period| period.micros as f64 / 1000.0).sum::<f64>()
            / periods.iter().map(|period| period.calls).sum::<i64>().max(1) as f64
    };
    let charts = [
        chart("Calls", "wait", &periods, calls, |count| count.to_string()),
        chart(
            "Refusals",
            "warn",
            &periods,
            |periods| periods.iter().flat_map(refusals).map(|(_, count)| *count).sum::<i64>() as f64,
            |count| count.to_string(),
        ),
        chart("Mean time, upstream included", "good", &periods, mean, |millis| format!("{millis:.1} ms")),
    ];
    let mut by_code = BTreeMap::<String, i64>::new();
    periods.iter().flat_map(refusals).for_each(|(code, count)| *by_code.entry(code.clone()).or_default() += count);
    let mut refusals = Vec::from_iter(by_code);
    refusals.sort_by_key(|(_, count)| -count);
    let alerts = gateway.alerts(&frame.person).await?.into_iter().take(12).collect();
    show(&Overview {
        rollout: gateway.rollout(&frame.person).await?,
        reload_refusal: gateway.reload_refusal(),
        frame,
        range,
        charts,
        refusals,
        alerts,
    })
}
