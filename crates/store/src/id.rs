//! Ids that sort by the time at which they were made. They are unique, not secret.

use std::{cell::RefCell, time::SystemTime};

use protocol::Time;

const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

thread_local! {
    static RANDOM: RefCell<fastrand::Rng> = RefCell::new(fastrand::Rng::with_seed(u64::from_le_bytes(crate::keys::random())));
}

/// This machine's clock. Operations use the database's instead.
pub fn now() -> Time {
    SystemTime::now().into()
}

fn spell(prefix: &str, at: Time, tail: u128) -> String {
    let number = u128::from(at.0.max(0).unsigned_abs()) << 80 | tail >> 48;
    let mut id = String::with_capacity(prefix.len() + 26);
    id.push_str(prefix);
    id.extend(
        (0..26)
            .rev()
            .filter_map(|place| DIGITS.get((number >> (5 * place)) as usize % 32))
            .map(|digit| char::from(*digit)),
    );
    id
}

pub fn new(prefix: &str, at: Time) -> String {
    spell(prefix, at, RANDOM.with_borrow_mut(|random| random.u128(..)))
}

/// Sorts before every unprefixed id made at or after `at`.
pub fn floor(at: Time) -> String {
    spell("", at, 0)
}

/// The id without its prefix.
pub fn bare(id: &str) -> &str {
    id.split_once('_').map_or(id, |(_, bare)| bare)
}
