//! Checks on real files that aren't in this repository. `VOUCHSAFE_CORPUS` names their folder.

use std::path::PathBuf;

use crate::support::skip;

/// `None`, with a note, where there is no corpus.
pub fn path(name: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("VOUCHSAFE_CORPUS");
    folder.is_none().then(|| skip("VOUCHSAFE_CORPUS is not set", true));
    Some(std::path::absolute(folder?).unwrap().join(name))
}
