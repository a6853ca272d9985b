//! Metrics, the console's counts, and traces.

mod metrics;
mod spans;

use std::{collections::BTreeMap, time::Duration};

pub use metrics::Metrics;
pub(crate) use metrics::outcomes;
use protocol::Time;
use serde::Serialize;
pub(crate) use spans::Spans;
use store::{counters, id};

use crate::{Gateway, Person, Result};

/// What every node did in one stretch of time.
#[derive(Debug, Default, Serialize)]
pub struct Period {
    pub from: Time,
    /// Calls by outcome.
    pub outcomes: BTreeMap<String, i64>,
    pub calls: i64,
    pub micros: i64,
}

impl Gateway {
    pub(crate) async fn flush_telemetry(&self) {
        let counts = self.metrics.take_news();
        if !counts.is_empty() {
            drop(self.store.write(move |tx| counters::add(tx, id::now(), &counts)).await);
        }
        self.export_spans().await;
    }

    /// The last `count` periods of `minutes` each, oldest first.
    pub async fn activity(&self, person: &Person, count: i64, minutes: i64) -> Result<Vec<Period>> {
        person.require_auditor()?;
        self.flush_telemetry().await;
        let first = (counters::minute(id::now()) / minutes + 1 - count) * minutes;
        let start = Time(0) + Duration::from_secs(first.unsigned_abs() * 60);
        let mut periods: Vec<_> = (0..count)
            .map(|index| Period {
                from: start + Duration::from_secs((index * minutes).unsigned_abs() * 60),
                ..Period::default()
            })
            .collect();
        for (minute, name, value) in self.store.read(move |tx| counters::since(tx, start)).await? {
            match periods.get_mut(((minute - first) / minutes) as usize) {
                Some(period) if name == metrics::MICROS => period.micros += value,
                Some(period) => {
                    period.calls += value;
                    *period.outcomes.entry(name).or_default() += value;
                }
                None => {}
            }
        }
        Ok(periods)
    }
}
