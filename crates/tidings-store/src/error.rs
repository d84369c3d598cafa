//! How the store fails.

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// Nothing can be stored for now, whatever it is: the disk is full, say, or the database is
    /// away.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// This work failed, and other work may not.
    #[error("the database refused a statement: {0}")]
    Statement(String),
    #[error("another statement of the transaction failed")]
    Aborted,
    #[error("the database holds a value that cannot be read as {0}")]
    Unreadable(&'static str),
    #[error(
        "the database has format version {found}, written by a newer Tidings; this one reads up to version {known}. \
         Nothing was changed. Run the newer Tidings, or restore a backup from before the upgrade"
    )]
    TooNew { found: usize, known: usize },
    #[error("the file is another program's database. Nothing was changed")]
    Foreign,
    #[error("the master key does not fit this database, whose secrets are encrypted with another")]
    OtherKey,
    /// A URL or a database that cannot be used as it is.
    #[error("{0}")]
    Unfit(String),
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}
