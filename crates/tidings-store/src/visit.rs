//! One transaction on a store that a server may be using. Unlike opening it, this creates and
//! migrates nothing.

use std::path::PathBuf;

use crate::{PostgresUrl, Result, Tx, postgres, purpose::Purpose, sqlite};

/// Where a store is, if there is one.
pub enum Location {
    File(PathBuf),
    Postgres(Box<PostgresUrl>),
}

impl Location {
    /// Runs `work`, which may use only the tables that every format version has. `None` if no store
    /// is there.
    pub async fn read<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<Option<T>>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.visit(Purpose::Read, work).await
    }

    /// As [`Location::read`], for a store that has been opened in the present format.
    pub async fn write<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<Option<T>>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.visit(Purpose::Write, work).await
    }

    async fn visit<T: Send + 'static, F>(
        &self,
        purpose: Purpose,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<Option<T>>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let if_made = async move |tx: Tx| {
            if is_made(&tx).await? {
                work(tx).await.map(Some)
            } else {
                Ok(None)
            }
        };
        match self {
            Self::File(path) if !path.try_exists()? => Ok(None),
            Self::File(path) => sqlite::visit::run(path, purpose, if_made).await,
            Self::Postgres(url) => {
                postgres::Database::new(url, None)
                    .run(purpose, if_made)
                    .await
            }
        }
    }
}

async fn is_made(tx: &Tx) -> Result<bool> {
    let sql = if tx.is_shared() {
        "SELECT 1 FROM pg_tables WHERE schemaname = 'tidings' AND tablename = 'installation'"
    } else {
        "SELECT 1 FROM sqlite_schema WHERE name = 'installation'"
    };
    Ok(tx.one::<i64>(sql, &[]).await?.is_some())
}
