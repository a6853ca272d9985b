//! What must hold of either database when several connections use it at once.

use std::thread;

use futures_util::{StreamExt, stream::FuturesUnordered};
use rules::catalog::Effect;
use store::keys::Masters;
use store::ledger::{self, Admission, Admitted};
use store::{Location, Session, Store, backup, vault};

use crate::backend::Backend;
use crate::proposal::{prepare, refund};
use crate::support::{KEY, postgres::Postgres};
use crate::{in_memory, on_both, open, simulator};

/// Eight connections, which are all opened at once and then each do `work`.
fn race<T: Send>(location: &Location, work: impl Fn(&mut Session, usize) -> T + Sync) -> Vec<T> {
    let (ready, work) = (&std::sync::Barrier::new(8), &work);
    let racer = move |number| {
        let session = open(location);
        ready.wait();
        work(&mut session.unwrap(), number)
    };
    thread::scope(|scope| {
        let racers = Vec::from_iter((0..8).map(|number| scope.spawn(move || racer(number))));
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

fn admission(order: u64, number: usize, amount: u64) -> Admission {
    let operation = refund(order, number, amount, Effect::Write, store::id::now());
    let first = Some(prepare(&operation, Backend::new(&mut fastrand::Rng::with_seed(0)).recovery));
    Admission { operation, gates: Vec::new(), on_purpose: false, first }
}

fn opens(session: &mut Session, order: u64, number: usize, amount: u64) -> bool {
    matches!(session.write(|tx| ledger::admit(tx, admission(order, number, amount))).unwrap(), Admitted::Opened(..))
}

fn count(outcomes: Vec<bool>) -> usize {
    outcomes.into_iter().filter(|won| *won).count()
}

#[test]
fn nodes_that_start_at_once_migrate_once_and_share_one_key() {
    on_both(|location| {
        let keys = race(location, |session, _| session.write(|tx| Ok(tx.keys().signer()?.0.to_owned())).unwrap());
        assert!(keys.iter().all(|key| *key == keys[0]));
    });
}

#[test]
fn racers_open_one_operation_for_an_intent_and_stay_within_a_limit() {
    on_both(|location| {
        assert_eq!(count(race(location, |session, number| opens(session, 1, number, 10))), 1);
        assert_eq!(count(race(location, |session, number| opens(session, 2, number, 26 + number as u64))), 3);
    });
}

#[test]
fn a_lock_that_a_paused_node_holds_fails_no_write_that_was_grouped_with_one_that_needs_it() {
    let Some(database) = Postgres::start() else { return };
    let location = Location::Postgres { url: database.url.clone(), trust: upstream::tls::trust };
    let (runtime, mut paused) = (tokio::runtime::Runtime::new().unwrap(), open(&location).unwrap());
    let store = runtime.block_on(Store::open(location, Masters::Given(KEY.to_owned()))).unwrap();
    let mut writes = FuturesUnordered::from_iter((0..40).map(|order| store.admit(admission(order, 0, 10))));
    let mut opened = |count| {
        let ended: Vec<_> = runtime.block_on(writes.by_ref().take(count).collect());
        assert!(ended.iter().all(|ended| matches!(ended, Ok(Admitted::Opened(..)))), "{ended:?}");
    };
    paused.write(|tx| ledger::weigh_now(tx, &admission(20, 1, 10).operation).map(|_| opened(39))).unwrap();
    opened(1);
}

#[test]
fn one_racer_gets_a_lease_or_a_nonce() {
    on_both(|location| {
        open(location).unwrap().write(|tx| vault::put(tx, "grant", &"secret")).unwrap();
        let lease =
            |session: &mut Session, _| session.write(|tx| vault::lease::<String>(tx, "grant")).unwrap().is_some();
        let spend = |session: &mut Session, _| session.write(|tx| vault::spend(tx, "once", store::id::now())).unwrap();
        assert_eq!([race(location, lease), race(location, spend)].map(count), [1, 1]);
    });
}

#[test]
fn a_newer_format_and_a_wrong_key_are_refused() {
    on_both(|location| {
        let mut session = open(location).unwrap();
        let wrong = Session::open(location.clone(), Masters::Given("A".repeat(43) + "="));
        assert!(wrong.err().unwrap().to_string().contains("does not hold the key"));
        session.write(|tx| tx.set("format", Some("999"))).unwrap();
        assert!(open(location).err().unwrap().to_string().contains("from a newer Vouchsafe"));
    });
}

#[test]
fn a_backup_restores_into_either_database_and_a_short_one_changes_nothing() {
    let (mut source, mut file) = (in_memory(), Vec::new());
    (0..10).for_each(|seed| drop(simulator::run(&mut source, seed, None).unwrap()));
    source.snapshot(|tx| backup::write(tx, &mut file)).unwrap();
    let ended = |session: &mut Session| {
        let all = session.write(|tx| ledger::list(tx, &ledger::Filter { limit: 1000, ..Default::default() })).unwrap();
        Vec::from_iter(all.into_iter().filter(|one| !one.state.is_open()).map(|one| (one.id, one.history)))
    };
    let expected = ended(&mut source);
    on_both(|location| {
        let mut session = open(location).unwrap();
        assert!(session.write(|tx| backup::restore(tx, &mut &file[..file.len() / 2], "test")).is_err());
        assert_eq!(ended(&mut session), []);
        session.write(|tx| backup::restore(tx, &mut &file[..], "test")).unwrap();
        assert!(expected.len() > 5 && ended(&mut open(location).unwrap()) == expected);
    });
}
