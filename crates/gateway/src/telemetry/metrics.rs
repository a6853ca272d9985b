//! Prometheus metrics. Labels are outcomes and upstreams' names, so callers can't make them grow.

use std::{
    fmt::Write,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use rules::Code;

use crate::{Gateway, auth::Denial};

pub(super) const MICROS: &str = "micros";
const OTHER_OUTCOMES: [&str; 3] = ["ok", "asked", "protocol_error"];
const OUTCOMES: usize = OTHER_OUTCOMES.len() + Code::ALL.len();
/// In microseconds.
const BUCKETS: [u64; 10] = [250, 1000, 5000, 25_000, 100_000, 250_000, 1_000_000, 5_000_000, 30_000_000, u64::MAX];

/// A count, with how much of it the store already has.
#[derive(Default)]
struct Count(AtomicU64, AtomicU64);

#[derive(Default)]
pub struct Metrics {
    calls: [Count; OUTCOMES],
    micros: Count,
    buckets: [AtomicU64; BUCKETS.len()],
    denials: AtomicU64,
    /// The second in which a denial was last logged.
    logged: AtomicU64,
}

pub(crate) fn outcomes() -> impl Iterator<Item = &'static str> {
    OTHER_OUTCOMES.into_iter().chain(Code::ALL.iter().map(|code| code.as_str()))
}

impl Metrics {
    pub(crate) fn note_call(&self, outcome: &str, took: Duration) {
        let micros = took.as_micros() as u64;
        outcomes().zip(&self.calls).find(|(name, _)| *name == outcome).map(|(_, count)| count.0.fetch_add(1, Relaxed));
        BUCKETS
            .iter()
            .zip(&self.buckets)
            .find(|(most, _)| micros <= **most)
            .map(|(_, count)| count.fetch_add(1, Relaxed));
        self.micros.0.fetch_add(micros, Relaxed);
    }

    /// Logs at most one a second, since anyone can cause them.
    pub(crate) fn note_denial(&self, denial: &Denial) {
        self.denials.fetch_add(1, Relaxed);
        let second = store::id::now().seconds().unsigned_abs();
        match denial {
            _ if self.logged.swap(second, Relaxed) == second => {}
            Denial::Scope(scopes) => tracing::warn!("A token was refused: it lacks one of the scopes {scopes}."),
            Denial::Invalid(why) | Denial::Unavailable(why) => tracing::warn!("A token was refused: {why}."),
        }
    }

    /// What has been counted since the last time, in a fixed order.
    pub(super) fn take_news(&self) -> Vec<(String, i64)> {
        let news = |(name, Count(total, stored)): (&str, &Count)| {
            let now = total.load(Relaxed);
            Some((name.to_owned(), now.saturating_sub(stored.fetch_max(now, Relaxed)).cast_signed()))
                .filter(|(_, added)| *added > 0)
        };
        outcomes().zip(&self.calls).chain([(MICROS, &self.micros)]).filter_map(news).collect()
    }
}

impl Gateway {
    /// This node's metrics, in Prometheus's text format.
    pub async fn metrics_text(&self) -> String {
        let (metrics, mut out) = (&self.metrics, String::new());
        let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, String)>| {
            let _ = writeln!(out, "# HELP vouchsafe_{name} {help}\n# TYPE vouchsafe_{name} {kind}");
            out.extend(samples.iter().map(|(labels, value)| format!("vouchsafe_{name}{labels} {value}\n")));
        };
        let alone = |value: u64| vec![(String::new(), value.to_string())];
        let calls = outcomes()
            .zip(&metrics.calls)
            .map(|(name, count)| (format!("{{outcome=\"{name}\"}}"), count.0.load(Relaxed).to_string()));
        family("calls_total", "counter", "Calls answered.", calls.collect());
        let (mut samples, mut total) = (Vec::new(), 0);
        for (most, count) in BUCKETS.iter().zip(&metrics.buckets) {
            total += count.load(Relaxed);
            samples.push((
                format!(
                    "_bucket{{le=\"{}\"}}",
                    if *most == u64::MAX { "+Inf".to_owned() } else { (*most as f64 / 1e6).to_string() }
                ),
                total.to_string(),
            ));
        }
        samples.extend([
            ("_sum".to_owned(), (metrics.micros.0.load(Relaxed) as f64 / 1e6).to_string()),
            ("_count".to_owned(), total.to_string()),
        ]);
        family("call_seconds", "histogram", "How long calls took, upstream included.", samples);
        family(
            "tokens_refused_total",
            "counter",
            "Requests whose token was refused.",
            alone(metrics.denials.load(Relaxed)),
        );
        family(
            "audit_backlog_bytes",
            "gauge",
            "Audit events that the store doesn't have yet.",
            alone(self.journal.backlog()),
        );
        family(
            "store_silence_seconds",
            "gauge",
            "How long ago the store last answered.",
            alone(self.store_silence(store::id::now()).as_secs()),
        );
        family(
            "config_refused",
            "gauge",
            "1 while the config on disk is not the one being served.",
            alone(self.reload_refusal().is_some().into()),
        );
        let open = self.store.read(store::ledger::count_open).await.unwrap_or_default();
        family(
            "operations_open",
            "gauge",
            "Open operations, over all nodes.",
            open.iter().map(|(state, count)| (format!("{{state=\"{state}\"}}"), count.to_string())).collect(),
        );

        let health: Vec<_> = self.serving.load().live.links.values().map(|link| link.health(false)).collect();
        let each = |value: fn(&crate::Health) -> u64| {
            health.iter().map(|one| (format!("{{upstream=\"{}\"}}", one.upstream), value(one).to_string())).collect()
        };
        family(
            "upstream_up",
            "gauge",
            "0 while an upstream can't be reached.",
            each(|one| (one.state != "down").into()),
        );
        family("upstream_in_flight", "gauge", "Calls open to an upstream.", each(|one| one.in_flight as u64));
        family("upstream_calls_total", "counter", "Requests sent to an upstream.", each(|one| one.calls));
        family(
            "upstream_sent_bytes_total",
            "counter",
            "Bytes of arguments sent to an upstream.",
            each(|one| one.bytes_out),
        );
        family(
            "upstream_received_bytes_total",
            "counter",
            "Bytes of replies from an upstream.",
            each(|one| one.bytes_in),
        );
        out
    }
}
