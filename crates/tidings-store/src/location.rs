//! Runs a single transaction on a store that a server may be using. Unlike opening a
//! [`Store`](crate::Store), this creates and migrates nothing.

use std::path::PathBuf;

use crate::{PostgresUrl, Result, Tx, postgres, purpose::Purpose, sqlite};

/// The file or PostgreSQL database in which to look for a store. There may be no store in it yet.
pub enum Location {
    File(PathBuf),
    Postgres(Box<PostgresUrl>),
}

impl Location {
    /// Runs `work` on one snapshot, or returns `None` if no store is there. The store may be of any
    /// format version, so `work` may use only the tables that every version has.
    pub async fn read<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<Option<T>>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run_once(Purpose::Read, work).await
    }

    /// Like [`Location::read`], but `work` may write. The store must already have been migrated to
    /// the current format version.
    pub async fn write<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<Option<T>>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run_once(Purpose::Write, work).await
    }

    async fn run_once<T: Send + 'static, F>(
        &self,
        purpose: Purpose,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<Option<T>>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let work_if_store_exists = async move |tx: Tx| {
            if store_exists(&tx).await? {
                work(tx).await.map(Some)
            } else {
                Ok(None)
            }
        };

        match self {
            Self::File(path) if !path.try_exists()? => Ok(None),
            Self::File(path) => {
                let work = move |connection| work_if_store_exists(Tx::on_sqlite(connection));
                sqlite::run_once(path, purpose, work).await
            }
            Self::Postgres(url) => {
                let database = postgres::Database::new(url, None);
                let work = move |connection| work_if_store_exists(Tx::on_postgres(connection));
                database.run(purpose, work).await
            }
        }
    }
}

async fn store_exists(tx: &Tx) -> Result<bool> {
    let sql = if tx.is_shared() {
        "SELECT 1 FROM pg_tables WHERE schemaname = 'tidings' AND tablename = 'installation'"
    } else {
        "SELECT 1 FROM sqlite_schema WHERE name = 'installation'"
    };
    let row: Option<i64> = tx.query_optional(sql, &[]).await?;
    Ok(row.is_some())
}
