//! The SQLite side of a [visit](crate::visit).

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::{
    BUSY_TIME, connect, migrations,
    workers::{Duties, Workers},
};
use crate::{Result, Tx, purpose::Purpose};

pub(crate) async fn run<T: Send + 'static, F: Future<Output = Result<T>>>(
    path: &Path,
    purpose: Purpose,
    work: impl FnOnce(Tx) -> F + Send + 'static,
) -> Result<T> {
    migrations::check(path)?;
    let (duties, connection) = if purpose == Purpose::Read {
        (Duties::READING, open_read_only(path)?)
    } else {
        (Duties::WRITING, connect(path)?)
    };
    let worker = Workers::start("store-visitor", duties, vec![connection])?;
    let result = worker.run(work).await;
    worker.close().await;
    result
}

pub(super) fn open_read_only(path: &Path) -> Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    connection.busy_timeout(BUSY_TIME)?;
    Ok(connection)
}
