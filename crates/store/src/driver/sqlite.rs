//! SQLite. A writer holds the whole file, so there are no locks to take.

use std::{path::Path, time::Duration};

use protocol::Time;
use rusqlite::{
    Connection, ErrorCode, ToSql, params_from_iter,
    types::{Assign, ValueRef},
};

use super::{Cell, Driver, Mode, Row, Wait};
use crate::{Error, Result};

const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
    PRAGMA wal_autocheckpoint = 12000; PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -1280;";

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        let value = match *self {
            Self::Null => ValueRef::Null,
            Self::Int(number) => ValueRef::Integer(number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Bytes(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(assign)
    }
}

pub(super) fn open(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(8))?;
    connection.set_prepared_statement_cache_capacity(128);
    // Switching a new file to WAL ignores the busy timeout, and two processes may do it at once.
    for _ in 0..200 {
        match connection.execute_batch(SETTINGS) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                std::thread::sleep(Duration::from_millis(20))
            }
            settled => return Ok(settled.map(|()| connection)?),
        }
    }
    Err(Error::Failed("another process keeps the database locked".to_owned()))
}

impl Driver for Connection {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        match mode {
            Mode::Read => Ok(()),
            Mode::Snapshot => self.script("BEGIN"),
            Mode::Write => Driver::execute(self, "BEGIN IMMEDIATE", &[]).map(drop),
        }
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        // Only a key of exactly this type becomes the row's own id, which saves an index.
        let sql = sql.replace("BIGINT PRIMARY KEY", "INTEGER PRIMARY KEY");
        Ok(self.execute_batch(&sql.replace("/* WITHOUT ROWID */", "WITHOUT ROWID"))?)
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<u64> {
        Ok(self.prepare_cached(sql)?.execute(params_from_iter(parameters))? as u64)
    }

    fn each(&mut self, sql: &str, parameters: &[Cell<'_>], visit: &mut dyn FnMut(Row<'_>) -> Result<()>) -> Result<()> {
        let mut statement = self.prepare_cached(sql)?;
        let columns = statement.column_count();
        let mut rows = statement.query(params_from_iter(parameters))?;
        while let Some(row) = rows.next()? {
            let cell = |column| match row.get_ref(column) {
                Ok(ValueRef::Integer(number)) => Cell::Int(number),
                Ok(ValueRef::Text(text)) => str::from_utf8(text).map_or(Cell::Null, Cell::Text),
                Ok(ValueRef::Blob(bytes)) => Cell::Bytes(bytes),
                _ => Cell::Null,
            };
            visit(Row(&(0..columns).map(cell).collect::<Vec<_>>()))?;
        }
        Ok(())
    }

    fn lock(&mut self, _: &[i64], _: Wait) -> Result<Time> {
        Ok(crate::id::now())
    }

    fn chains(&self) -> i64 {
        1
    }
}
