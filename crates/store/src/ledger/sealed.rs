//! An operation as it is stored: MessagePack with its fields by position, encrypted under its id. That is half the
//! size of JSON, and a result in it needs no escaping. Format 1 also has records in JSON, which are read as they are.

use rules::operation::Operation;

use crate::{Error, Result, Tx, driver::Cell};

pub(super) fn of(tx: &Tx<'_>, operation: &Operation) -> Result<Vec<u8>> {
    let mut plain = Vec::with_capacity(4096);
    rmp_serde::encode::write(&mut plain, operation).map_err(|error| Error::Failed(error.to_string()))?;
    tx.keys.seal(&operation.id, &plain)
}

/// The query gives each one's `id` and `sealed`.
pub(crate) fn read(tx: &mut Tx<'_>, sql: &str, parameters: &[Cell<'_>]) -> Result<Vec<Operation>> {
    // The decoder's own error may quote the record.
    let decode = |plain: &Vec<u8>| {
        let read = if plain.starts_with(b"{") {
            serde_json::from_slice(plain).ok()
        } else {
            rmp_serde::from_slice(plain).ok()
        };
        read.ok_or_else(|| Error::Failed("an operation's record can't be read".to_owned()))
    };
    tx.open_all(sql, parameters)?.iter().map(decode).collect()
}
