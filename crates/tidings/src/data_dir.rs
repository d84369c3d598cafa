//! The data directory: its lock, its database, and the keys that were generated into it.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use secrecy::{ExposeSecret, SecretString};
use tidings_store::Store;

use crate::input::file::read_secret;

/// Begins the name of a temporary file of [`write_atomically`].
const UNFINISHED_PREFIX: &str = ".tidings-unfinished-";

/// The error for a data directory whose lock another process holds.
#[derive(Debug, thiserror::Error)]
#[error("another server is using the data directory {0}")]
pub struct InUse(PathBuf);

/// An open data directory. It holds the directory's lock until it is dropped.
pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    /// Locks the directory, and first creates it if need be. Fails with [`InUse`] if it is locked
    /// already.
    pub fn open(path: &Path) -> Result<Self> {
        let lock = create_private_directory(path)
            .and_then(|()| File::create(path.join("lock")))
            .with_context(|| format!("cannot use {} as the data directory", path.display()))?;

        match lock.try_lock() {
            Ok(()) => Ok(Self {
                path: path.into(),
                _lock: lock,
            }),
            Err(TryLockError::WouldBlock) => Err(InUse(path.into()).into()),
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", path.display()))
            }
        }
    }

    /// The path of the database in the data directory at `path`.
    pub fn database_path(path: &Path) -> PathBuf {
        path.join("tidings.db")
    }

    /// The path of the file by which `tidings copy` marks a directory as moved. The file's text
    /// says where the store went.
    pub fn moved_marker_path(path: &Path) -> PathBuf {
        path.join("tidings.moved")
    }

    /// Opens the store, or creates it. It does not create one in place of a restore that was
    /// interrupted.
    pub fn open_store(&self) -> Result<Store> {
        let database = Self::database_path(&self.path);
        let has_database = database.exists();
        let unfinished = self.unfinished_files()?;
        if !has_database && let Some(file) = unfinished.first() {
            bail!(
                "a restore was interrupted; run it again, or delete {} to begin empty",
                file.display()
            );
        }
        Store::open(&database).with_context(|| format!("cannot open {}", database.display()))
    }

    /// Lists the temporary files that [`write_atomically`] left behind when its process was killed.
    pub fn unfinished_files(&self) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path)?.flatten() {
            let name = entry.file_name();
            if name.to_string_lossy().starts_with(UNFINISHED_PREFIX) {
                files.push(entry.path());
            }
        }
        Ok(files)
    }

    /// Lists the paths that belong to the store: the database and its search index, each with its
    /// write-ahead log, and the marker of a move. They must be removed together, since a log that
    /// is left beside another database would damage it.
    pub fn store_files(&self) -> impl Iterator<Item = PathBuf> {
        let extensions = ["db", "db-wal", "search", "search-wal", "moved"];
        extensions
            .into_iter()
            .map(|extension| Self::database_path(&self.path).with_extension(extension))
    }

    pub fn key_file(&self, name: &str) -> KeyFile {
        KeyFile {
            path: self.path.join(name),
        }
    }
}

/// Creates a directory that only its owner can use, unless it exists.
fn create_private_directory(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Fails if `tidings copy` has moved this directory's store to PostgreSQL. Serving the original
/// would send its waiting deliveries a second time, and a backup of it would be stale.
pub fn ensure_not_moved(path: &Path) -> Result<()> {
    let marker = DataDir::moved_marker_path(path);
    if !marker.exists() {
        return Ok(());
    }

    let destination =
        fs::read_to_string(&marker).with_context(|| format!("cannot read {}", marker.display()))?;
    bail!(
        "`tidings copy` moved this store to {}; use that with --database-url. To undo the move, \
         or if the copy did not finish, stop every node there and delete {}",
        destination.trim(),
        marker.display()
    )
}

/// A file in the data directory that holds one key. It need not exist yet.
pub struct KeyFile {
    pub path: PathBuf,
}

impl KeyFile {
    pub fn read_or_generate(
        &self,
        generate: impl FnOnce() -> SecretString,
    ) -> Result<SecretString> {
        if !self.path.exists() {
            self.write(&generate())?;
        }
        read_secret(&self.path)
    }

    pub fn write(&self, key: &SecretString) -> Result<()> {
        let write_key = |temporary: &Path| {
            let line = format!("{}\n", key.expose_secret());
            fs::write(temporary, line)?;
            Ok(())
        };
        write_atomically(&self.path, write_key)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Writes a file atomically. `write` fills a temporary file, which is then renamed to `path`.
///
/// Only its owner can read the file, and it is on disk when this returns.
pub fn write_atomically(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    let temporary = tempfile::Builder::new()
        .prefix(UNFINISHED_PREFIX)
        .tempfile_in(directory)?;

    write(temporary.path())?;
    temporary.as_file().sync_all()?;

    temporary.persist(&path)?;
    // The new name is not on disk until its directory is synced.
    #[cfg(unix)]
    File::open(directory)?.sync_all()?;
    Ok(())
}
