//! The errors of the store, which are the same for both databases.

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// No work of any kind can succeed for now, for example because the disk is full or the
    /// database cannot be reached.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The database rejected a statement of this transaction. Other transactions may still succeed.
    #[error("the database refused a statement: {0}")]
    Statement(String),
    /// PostgreSQL skipped this statement because an earlier one failed. That earlier error is the
    /// one to report.
    #[error("another statement of the transaction failed")]
    Aborted,
    #[error("the database holds a value that cannot be read as {0}")]
    Unreadable(&'static str),
    #[error(
        "the database has format version {found}, written by a newer Tidings; \
         this one reads up to version {known}. Nothing was changed. \
         Run the newer Tidings, or restore a backup from before the upgrade"
    )]
    TooNew { found: usize, known: usize },
    #[error("the file is another program's database. Nothing was changed")]
    ForeignDatabase,
    #[error("the master key does not fit this database, whose secrets are encrypted with another")]
    WrongMasterKey,
    /// A URL, a database or a backup cannot be used as it is. The text is the whole message for the
    /// operator.
    #[error("{0}")]
    Unusable(String),
}

impl StoreError {
    /// The error for work that the store can no longer run, because it has been closed.
    pub(crate) fn closed() -> Self {
        Self::Unavailable("it is closed".into())
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
