//! What a call gets when earlier operations have its intent.

use protocol::Time;

use super::{Operation, Proposed, State};
use crate::catalog::Effect;

#[derive(Debug)]
pub enum Match<'a> {
    /// Nothing more is sent: the call gets this operation's result, or its state.
    Open(&'a Operation),
    /// It succeeded within `repeat`.
    Succeeded(&'a Operation),
    New {
        /// A pending operation with other values, which expires with its approvals.
        replaces: Option<&'a Operation>,
        /// An operation that failed in doubt, so this one needs confirming.
        doubt: Option<&'a Operation>,
    },
}

/// `earlier` is newest first. `on_purpose` is for `repeat_operation`, which only an open operation holds back.
pub fn find_match<'a>(earlier: &'a [Operation], proposed: &Proposed, on_purpose: bool, now: Time) -> Match<'a> {
    let is_outdated = |other: &Operation| {
        other.state == State::Pending && (other.proposed.digest != proposed.digest || other.expires <= now)
    };
    if let Some(open) = earlier.iter().find(|other| other.state.is_open() && !is_outdated(other)) {
        return Match::Open(open);
    }
    let is_recent = |other: &&Operation| {
        let window = if proposed.effect == Effect::Read { Some(other.patience) } else { proposed.repeat };
        window.zip(other.ended).is_some_and(|(window, ended)| now < ended + window)
    };
    match earlier.iter().filter(is_recent).find(|other| other.state == State::Succeeded) {
        Some(succeeded) if !on_purpose => Match::Succeeded(succeeded),
        _ => Match::New {
            replaces: earlier.iter().find(|other| is_outdated(other)),
            doubt: earlier.iter().filter(is_recent).find(|other| other.failed_in_doubt),
        },
    }
}
