//! A simulated upstream, which may drop repeats of a key, answer lookups, both or neither.

use std::collections::HashMap;
use std::time::Duration;

use protocol::Time;
use rules::operation::{Finding, Recovery, Verdict};

#[derive(Clone, Copy, PartialEq)]
enum Record {
    Paid(Time),
    /// It was accepted, and is still being worked on.
    Working,
    Failed,
    /// A lookup closed the key, so nothing will ever be paid under it.
    Void,
}

pub struct Backend {
    /// What it truly does, and so what its step declares.
    pub recovery: Recovery,
    keys: HashMap<String, Record>,
}

impl Backend {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        let seconds = Duration::from_secs;
        let resend_within = random.bool().then(|| seconds(random.u64(3..40)));
        let recovery =
            Recovery { timeout: seconds(2), resend_within, lookup: random.bool(), reconcile_for: seconds(20) };
        Self { recovery, keys: HashMap::new() }
    }

    /// Its answer, and whether it paid just now.
    pub fn write(&mut self, key: &str, may_defer: bool, now: Time) -> (Verdict, bool) {
        let is_remembered = |at: &Time| self.recovery.resend_within.is_some_and(|window| now <= *at + window);
        match self.keys.get(key) {
            Some(Record::Paid(at)) if is_remembered(at) => (Verdict::Done, false),
            Some(Record::Working) => (Verdict::Accepted, false),
            Some(Record::Void | Record::Failed) => (Verdict::Refused, false),
            None if may_defer && self.recovery.lookup => {
                self.keys.insert(key.to_owned(), Record::Working);
                (Verdict::Accepted, false)
            }
            _ => {
                self.keys.insert(key.to_owned(), Record::Paid(now));
                (Verdict::Done, true)
            }
        }
    }

    /// Ends work that was accepted. Returns whether it paid just now.
    pub fn settle(&mut self, key: &str, pays: bool, now: Time) -> bool {
        let record = self.keys.get_mut(key).filter(|record| **record == Record::Working);
        record.map(|record| *record = if pays { Record::Paid(now) } else { Record::Failed }).is_some() && pays
    }

    /// `None` is "not found".
    pub fn look_up(&mut self, key: &str, voids: bool) -> Option<Finding> {
        if voids {
            self.keys.entry(key.to_owned()).or_insert(Record::Void);
        }
        self.keys.get(key).map(|record| match record {
            Record::Paid(_) => Finding::Done,
            Record::Working => Finding::Nothing,
            Record::Failed => Finding::Failed,
            Record::Void => Finding::NotApplied,
        })
    }
}
