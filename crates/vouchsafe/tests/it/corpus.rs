//! Checks on real files that aren't in this repository. `VOUCHSAFE_CORPUS` names their folder.

mod catalogs;
mod retail;
mod retailer;

use std::path::PathBuf;

use crate::support::skip;

/// `None`, with a note, where there is no corpus.
pub fn path(name: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("VOUCHSAFE_CORPUS");
    folder.is_none().then(|| skip("VOUCHSAFE_CORPUS is not set", true));
    Some(std::path::absolute(folder?).unwrap().join(name))
}

pub fn read(path: &std::path::Path) -> protocol::json::Value {
    crate::support::parse(&std::fs::read_to_string(path).unwrap())
}

/// The files of a folder, in order.
pub fn files(folder: PathBuf) -> Vec<PathBuf> {
    let all = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    Vec::from_iter(std::collections::BTreeSet::from_iter(all))
}
