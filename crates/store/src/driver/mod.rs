//! The little that differs between SQLite and PostgreSQL. SQL is written with `?1` parameters.

mod postgres;
mod sqlite;

use std::path::{Path, PathBuf};

use protocol::Time;

use crate::{Error, Result};

/// Makes a TLS configuration that trusts the system's roots, and those in the file.
pub type Trust = fn(Option<&Path>) -> std::result::Result<rustls::ClientConfig, String>;

#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres { url: String, trust: Trust },
}

impl Location {
    pub(crate) fn connect(&self) -> Result<Box<dyn Driver>> {
        Ok(match self {
            Self::Sqlite(path) => Box::new(sqlite::open(path)?),
            Self::Postgres { url, trust } => Box::new(postgres::Postgres::connect(url, *trust)?),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Each statement stands alone.
    Read,
    /// One consistent view, for as long as it takes.
    Snapshot,
    Write,
}

/// How long to wait for each lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    Briefly,
    Fully,
}

/// A parameter or a column.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Cell<'a> {
    Null,
    Int(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

pub(crate) trait Driver: Send {
    fn begin(&mut self, mode: Mode) -> Result<()>;
    fn script(&mut self, sql: &str) -> Result<()>;
    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<u64>;
    fn each(&mut self, sql: &str, parameters: &[Cell<'_>], visit: &mut dyn FnMut(Row<'_>) -> Result<()>) -> Result<()>;
    /// Takes these locks, in order, until the transaction ends, and then reads the database's clock.
    fn lock(&mut self, names: &[i64], wait: Wait) -> Result<Time>;
    /// How many audit chains are written side by side.
    fn chains(&self) -> i64;
}

#[derive(Clone, Copy)]
pub(crate) struct Row<'a>(pub(crate) &'a [Cell<'a>]);

impl<'a> Row<'a> {
    pub(crate) fn int(self, column: usize) -> i64 {
        if let Some(Cell::Int(number)) = self.0.get(column) { *number } else { 0 }
    }

    pub(crate) fn time(self, column: usize) -> Time {
        Time(self.int(column))
    }

    pub(crate) fn text(self, column: usize) -> &'a str {
        if let Some(Cell::Text(text)) = self.0.get(column) { text } else { "" }
    }

    pub(crate) fn string(self, column: usize) -> String {
        self.text(column).to_owned()
    }

    pub(crate) fn bytes(self, column: usize) -> &'a [u8] {
        if let Some(Cell::Bytes(bytes)) = self.0.get(column) { bytes } else { &[] }
    }

    pub(crate) fn parse<T: std::str::FromStr>(self, column: usize) -> Result<T> {
        self.text(column).parse().map_err(|_| Error::Failed(format!("column {column} of a record can't be read")))
    }
}

macro_rules! cell_from {
    ($($from:ty => |$value:ident| $cell:expr),+ $(,)?) => {
        $(impl<'a> From<$from> for Cell<'a> {
            fn from($value: $from) -> Self {
                $cell
            }
        })+
    };
}

cell_from! {
    i64 => |number| Self::Int(number),
    bool => |flag| Self::Int(flag.into()),
    Time => |time| Self::Int(time.0),
    &'a str => |text| Self::Text(text),
    &'a String => |text| Self::Text(text),
    &'a [u8] => |bytes| Self::Bytes(bytes),
    &'a Vec<u8> => |bytes| Self::Bytes(bytes),
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

macro_rules! cells {
    ($($value:expr),* $(,)?) => { &[$($crate::driver::Cell::from($value)),*] };
}
pub(crate) use cells;
