//! SQLite: one thread that writes, a few that read, one that moves the log into the file, and one
//! for the search index.

pub mod backup;
mod checkpoints;
mod flush_failure;
mod migrations;
mod search_file;
pub(crate) mod visit;
mod workers;

use std::{path::Path, sync::Arc, time::Duration};

use checkpoints::Checkpoints;
use parking_lot::{Mutex, MutexGuard};
use rusqlite::{ErrorCode, params_from_iter, types::ValueRef};
use workers::{Duties, Workers};

use crate::{
    Result, Store, StoreError,
    sql::{Param, Row, Value},
};

/// How long another program may hold a lock.
const BUSY_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Database {
    pub writer: Workers,
    /// These also see the search index.
    pub readers: Workers,
    pub indexer: Workers,
    pub checkpoints: Checkpoints,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        migrations::check(path)?;
        flush_failure::recover(path)?;
        match flush_failure::recover(&path.with_extension("search")) {
            // A damaged search index is made again when it is opened.
            Ok(()) | Err(StoreError::Statement(_)) => {}
            Err(error) => return Err(error),
        }

        let mut writer = connect(path)?;
        writer.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 67108864;",
        )?;
        migrations::apply(&mut writer, migrations::ALL)?;

        let indexer = search_file::open(path)?;
        let reader = |_| {
            let reader = connect(path)?;
            search_file::attach(&reader, path)?;
            reader.execute_batch("PRAGMA query_only = ON; PRAGMA cache_size = -384;")?;
            Ok(reader)
        };
        let readers = (0..Store::READERS).map(reader).collect::<Result<_>>()?;
        let indexing = Duties {
            after_job: checkpoints::move_if_long,
            ..Duties::WRITING
        };
        let writer = Workers::start("store-writer", Duties::WRITING, vec![writer])?;
        Ok(Self {
            checkpoints: Checkpoints::start(connect(path)?, path, writer.errands())?,
            writer,
            readers: Workers::start("store-reader", Duties::READING, readers)?,
            indexer: Workers::start("store-indexer", indexing, vec![indexer])?,
        })
    }
}

fn connect(path: &Path) -> Result<rusqlite::Connection> {
    // SQLite would let every user read it. Its logs get the same mode.
    #[cfg(unix)]
    if !path.exists() {
        std::os::unix::fs::OpenOptionsExt::mode(
            std::fs::File::options().write(true).create_new(true),
            0o600,
        )
        .open(path)?;
    }
    let connection = rusqlite::Connection::open(path)?;
    connection.busy_timeout(BUSY_TIME)?;
    // FULL flushes the log at every commit, which is what a 2xx promises. `fullfsync` makes that
    // true on macOS.
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;")?;
    // SQLite's own checkpoints would hide a failed flush, so `checkpoints` makes them all.
    connection.execute_batch("PRAGMA wal_autocheckpoint = 0")?;
    connection.set_prepared_statement_cache_capacity(128);
    // Without this, a statement whose plan could depend on a bound value is compiled again for each
    // use.
    connection.set_db_config(
        rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG,
        true,
    )?;
    Ok(connection)
}

/// A worker's connection, as its transactions hold it. Only that worker's thread takes the lock.
#[derive(Clone)]
pub(crate) struct Connection(Arc<Mutex<rusqlite::Connection>>);

impl Connection {
    fn lock(&self) -> MutexGuard<'_, rusqlite::Connection> {
        self.0.lock()
    }

    pub fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<usize> {
        tracing::trace!(sql);
        Ok(self
            .lock()
            .prepare_cached(sql)?
            .execute(params_from_iter(params.iter().map(bind)))?)
    }

    /// Hands over each row, until `take` returns false. Returns whether it took all.
    pub fn scan(
        &self,
        sql: &str,
        params: &[Param<'_>],
        mut take: impl FnMut(Row) -> Result<bool>,
    ) -> Result<bool> {
        tracing::trace!(sql);
        let connection = self.lock();
        let mut statement = connection.prepare_cached(sql)?;
        let columns = statement.column_count();
        let mut rows = statement.query(params_from_iter(params.iter().map(bind)))?;
        while let Some(row) = rows.next()? {
            let values = (0..columns).map(|column| value(row.get_ref(column)?));
            if !take(Row::new(values.collect::<Result<_>>()?))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn bind<'a>(param: &'a Param<'_>) -> ValueRef<'a> {
    match param {
        Param::Null => ValueRef::Null,
        Param::Bool(flag) => ValueRef::Integer((*flag).into()),
        Param::Integer(number) => ValueRef::Integer(*number),
        Param::Text(text) => ValueRef::Text(text.as_bytes()),
        Param::Blob(bytes) => ValueRef::Blob(bytes),
    }
}

fn value(value: ValueRef<'_>) -> Result<Value> {
    match value {
        ValueRef::Null => Ok(Value::Null),
        ValueRef::Integer(number) => Ok(Value::Integer(number)),
        ValueRef::Text(text) => String::from_utf8(text.into())
            .map(Value::Text)
            .or(Err(StoreError::Unreadable("text"))),
        ValueRef::Blob(bytes) => Ok(Value::Blob(bytes.into())),
        ValueRef::Real(_) => Err(StoreError::Unreadable("a whole number")),
    }
}

/// Every error of SQLite's passes through here, so this is also where a failed flush ends the
/// process.
impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        if flush_failure::is_flush_failure(&error) {
            flush_failure::exit(error);
        }
        match error.sqlite_error_code() {
            Some(SystemIoFailure) => Self::Unavailable(format!("{error}; its disk may be full")),
            Some(CannotOpen) => {
                Self::Unavailable(format!("{error}; this user may lack the permission"))
            }
            Some(DatabaseBusy | DatabaseLocked | OutOfMemory | ReadOnly | DiskFull) => {
                Self::Unavailable(error.to_string())
            }
            _ => Self::Statement(error.to_string()),
        }
    }
}
