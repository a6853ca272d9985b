//! Where the master keys come from. The first wraps; the others only open what was wrapped before.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{Error, Result};

#[derive(Clone)]
pub enum Masters {
    /// The data folder's key file, a key on each line.
    File(PathBuf),
    /// The value of `VOUCHSAFE_KEY`: keys with commas between them.
    Given(String),
}

impl Masters {
    fn name(&self) -> String {
        match self {
            Self::File(path) => path.display().to_string(),
            Self::Given(_) => "VOUCHSAFE_KEY".to_owned(),
        }
    }

    pub(super) fn wrong(&self) -> Error {
        Error::Refused(format!(
            "{} does not hold the key that this store was made with. Put the right key back.",
            self.name()
        ))
    }

    pub(super) fn read(&self) -> Result<Vec<Vec<u8>>> {
        let text = match self {
            Self::File(path) => fs::read_to_string(path).map_err(|error| {
                Error::Refused(format!("The store's key, {}, can't be read: {error}.", self.name()))
            })?,
            Self::Given(text) => text.clone(),
        };
        let invalid = || {
            Error::Refused(format!(
                "{} must be 32 bytes in base64. `openssl rand -base64 32` makes such a key.",
                self.name()
            ))
        };
        let decode = |key: &str| BASE64_STANDARD.decode(key).ok().filter(|key| key.len() == 32).ok_or_else(invalid);
        text.split([',', '\n']).map(str::trim).filter(|key| !key.is_empty()).map(decode).collect()
    }

    pub(super) fn create_if_missing(&self) -> Result<()> {
        match self {
            Self::File(path) if !path.exists() => prepend(path, ""),
            _ => Ok(()),
        }
    }

    /// Puts a new key first in the key file. The old ones stay, because older backups need them.
    pub(super) fn renew(&self) -> Result<()> {
        match self {
            Self::File(path) => prepend(path, &fs::read_to_string(path)?),
            Self::Given(_) => Ok(()),
        }
    }
}

/// The file is on disk, whole, before anything is wrapped under its new key.
fn prepend(path: &Path, older: &str) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    write!(file, "{}\n{older}", BASE64_STANDARD.encode(super::random::<32>()))?;
    file.as_file().sync_all()?;
    file.persist(path).map_err(|error| error.error)?;
    Ok(fs::File::open(folder)?.sync_all()?)
}
