//! Stops calls to an upstream that keeps failing, and caps those in flight.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const FAILURES_TO_OPEN: u32 = 8;
const OPEN_FOR: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Breaker {
    in_flight: AtomicUsize,
    failures: AtomicU32,
    last_try: Mutex<Option<Instant>>,
}

/// One call's place among those in flight.
#[derive(Debug)]
pub struct Slot(Arc<Breaker>);

impl Breaker {
    /// While it is open, one call in each period is let through to try the upstream.
    pub fn enter(self: &Arc<Self>, cap: usize) -> Result<Slot, &'static str> {
        if self.is_open() {
            let mut last_try = self.last_try.lock();
            if last_try.is_some_and(|at| at.elapsed() < OPEN_FOR) {
                return Err("its circuit breaker is open");
            }
            *last_try = Some(Instant::now());
        }
        let (before, slot) = (self.in_flight.fetch_add(1, Relaxed), Slot(self.clone()));
        if before < cap { Ok(slot) } else { Err("it has too many calls in flight (max_in_flight)") }
    }

    pub fn report(&self, healthy: bool) {
        if !healthy {
            self.failures.fetch_add(1, Relaxed);
            *self.last_try.lock() = Some(Instant::now());
        } else if self.failures.load(Relaxed) > 0 {
            self.failures.store(0, Relaxed);
        }
    }

    pub fn is_open(&self) -> bool {
        self.failures.load(Relaxed) >= FAILURES_TO_OPEN
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.load(Relaxed)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}
