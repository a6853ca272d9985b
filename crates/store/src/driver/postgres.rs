//! PostgreSQL, at READ COMMITTED: whatever is read after a lock is current.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use postgres::{
    Client, Config, NoTls, Statement,
    config::{Host, SslMode},
    fallible_iterator::FallibleIterator,
    types::{IsNull, ToSql, Type, private::BytesMut, to_sql_checked},
};
use protocol::Time;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Cell, Driver, Mode, Row, Trust, Wait};
use crate::{Error, Result};

/// A paused node must not keep its locks, and a commit must be on disk whatever the server's default.
const SETTINGS: &str =
    "SET lock_timeout = '8s'; SET idle_in_transaction_session_timeout = '10s'; SET client_min_messages = error;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// `?2` is how long to wait for these. The usual time-out is back for the statements that follow.
const LOCK: &str =
    "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint, set_config('lock_timeout', '8s', true)
    FROM (SELECT count(pg_advisory_xact_lock(name)) FROM unnest(?1::bigint[]) name
        WHERE set_config('lock_timeout', ?2, true) <> '') locked";

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Self {
        // A server error's detail may quote a row.
        let cause = error.as_db_error().map(|error| error.message().to_owned());
        Self::Failed(cause.unwrap_or_else(|| {
            std::error::Error::source(&error).map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
        }))
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(number) => number.to_sql_checked(kind, out),
            // PostgreSQL's text can't hold NUL, and no key of ours does.
            Self::Text(text) if text.contains('\0') => text.replace('\0', "\u{fffd}").to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

pub(super) struct Postgres {
    client: Client,
    statements: HashMap<String, Statement>,
}

impl Postgres {
    /// TLS always verifies the server, and is required unless the server is on this machine or `sslmode=disable`.
    pub(super) fn connect(url: &str, trust: Trust) -> Result<Self> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (ours, theirs): (Vec<_>, Vec<_>) =
            query.split('&').filter(|pair| !pair.is_empty()).partition(|pair| pair.starts_with("ssl"));
        let ours: HashMap<_, _> = url::form_urlencoded::parse(ours.join("&").as_bytes()).into_owned().collect();
        let invalid = |problem: String| Error::Refused(format!("`database` is not a usable PostgreSQL URL: {problem}"));
        if let Some(other) = ours.keys().find(|name| !["sslmode", "sslrootcert"].contains(&name.as_str())) {
            return Err(invalid(format!("{other} is not supported")));
        }
        let mut config: Config = format!("{address}?{}", theirs.join("&"))
            .parse()
            .map_err(|error| invalid(Error::from(error).to_string()))?;
        config
            .application_name("vouchsafe")
            .connect_timeout(Duration::from_secs(3))
            .tcp_user_timeout(Duration::from_secs(15));
        let is_remote = |host: &Host| matches!(host, Host::Tcp(name) if name != "localhost" && !name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback()));
        let secure =
            ours.get("sslmode").map_or_else(|| config.get_hosts().iter().any(is_remote), |mode| mode != "disable");
        let mut client = if secure {
            let tls = trust(ours.get("sslrootcert").map(PathBuf::from).as_deref()).map_err(invalid)?;
            config.ssl_mode(SslMode::Require).connect(MakeRustlsConnect::new(tls))?
        } else {
            config.ssl_mode(SslMode::Disable).connect(NoTls)?
        };
        client.batch_execute(SETTINGS)?;
        Ok(Self { client, statements: HashMap::new() })
    }

    fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(&sql.replace('?', "$"))?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl Driver for Postgres {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        match mode {
            Mode::Read if self.client.is_closed() => Err(Error::Failed("the connection is closed".to_owned())),
            Mode::Read => Ok(()),
            Mode::Snapshot => self.script(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0",
            ),
            Mode::Write => self.script("BEGIN ISOLATION LEVEL READ COMMITTED"),
        }
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        Ok(self.client.batch_execute(sql)?)
    }

    fn execute(&mut self, sql: &str, parameters: &[Cell<'_>]) -> Result<u64> {
        let statement = self.prepare(sql)?;
        Ok(self.client.execute(&statement, &parameters.iter().map(|cell| cell as _).collect::<Vec<_>>())?)
    }

    fn each(&mut self, sql: &str, parameters: &[Cell<'_>], visit: &mut dyn FnMut(Row<'_>) -> Result<()>) -> Result<()> {
        let statement = self.prepare(sql)?;
        let mut rows = self.client.query_raw(&statement, parameters)?;
        while let Some(row) = rows.next()? {
            let cell = |(column, kind): (usize, &postgres::Column)| match *kind.type_() {
                Type::INT8 => row.try_get::<_, Option<i64>>(column).map(Cell::from),
                Type::BYTEA => row.try_get::<_, Option<&[u8]>>(column).map(Cell::from),
                _ => row.try_get::<_, Option<&str>>(column).map(Cell::from),
            };
            visit(Row(&row.columns().iter().enumerate().map(cell).collect::<std::result::Result<Vec<_>, _>>()?))?;
        }
        Ok(())
    }

    fn lock(&mut self, names: &[i64], wait: Wait) -> Result<Time> {
        let (statement, wait) = (self.prepare(LOCK)?, if wait == Wait::Briefly { "500ms" } else { "8s" });
        Ok(Time(self.client.query_one(&statement, &[&names, &wait])?.try_get(0)?))
    }

    fn chains(&self) -> i64 {
        crate::audit::CHAINS
    }
}
