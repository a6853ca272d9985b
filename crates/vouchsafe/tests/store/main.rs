//! The store's logic on both databases, and the simulator.
#![allow(clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, reason = "a test's helpers may fail as it does")]

mod auditor;
mod backend;
mod proposal;
mod simulator;
mod stored;
#[path = "../it/support/mod.rs"]
#[allow(dead_code, reason = "the other tests use the rest")]
mod support;

use simulator::Flaw;
use store::keys::Masters;
use store::{Location, Session};
use support::postgres::Postgres;

fn open(location: &Location) -> store::Result<Session> {
    Session::open(location.clone(), Masters::Given(support::KEY.to_owned()))
}

fn in_memory() -> Session {
    open(&Location::Sqlite(":memory:".into())).unwrap()
}

fn on_both(test: impl Fn(&Location)) {
    let folder = tempfile::tempdir().unwrap();
    test(&Location::Sqlite(folder.path().join("store.db")));
    if let Some(database) = Postgres::start() {
        test(&Location::Postgres { url: database.url.clone(), trust: upstream::tls::trust });
    }
}

/// `VOUCHSAFE_SCHEDULES` sets how many.
#[test]
fn no_schedule_breaks_a_promise() {
    let count: u64 = std::env::var("VOUCHSAFE_SCHEDULES").map_or(1000, |count| count.parse().unwrap());
    let mut ends = std::collections::BTreeMap::<&str, u64>::new();
    for first in (0..count).step_by(250) {
        let mut session = in_memory();
        for seed in first..count.min(first + 250) {
            let states = simulator::run(&mut session, seed, None).unwrap_or_else(|why| panic!("seed {seed}: {why}"));
            states.iter().for_each(|state| *ends.entry(state.as_str()).or_default() += 1);
        }
    }
    println!("{count} schedules, whose operations ended as {ends:?}");
    assert_eq!(Vec::from_iter(ends.into_keys()), ["declined", "expired", "failed", "stuck", "succeeded"]);
}

#[test]
fn both_databases_end_each_schedule_alike() {
    let ends = |mut session| Vec::from_iter((0..60).map(|seed| simulator::run(&mut session, seed, None).unwrap()));
    let expected = ends(in_memory());
    on_both(|location| assert_eq!(ends(open(location).unwrap()), expected));
}

#[test]
fn the_auditor_catches_each_planted_flaw() {
    for (flaw, finding) in [
        (Flaw::NotFoundIsNotApplied, "happened twice"),
        (Flaw::RefusedResendFails, "is said to be failed"),
        (Flaw::LimitsOutsideTransaction, "passes the limit"),
    ] {
        let caught = (0..5000).filter_map(|seed| simulator::run(&mut in_memory(), seed, Some(flaw)).err());
        assert!(caught.into_iter().any(|why| why.contains(finding)), "{flaw:?} went unnoticed");
    }
}
