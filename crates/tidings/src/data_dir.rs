//! The data directory: its lock, its database, and the keys that were generated into it.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use secrecy::{ExposeSecret, SecretString};
use tidings_store::Store;

const UNFINISHED: &str = ".tidings-unfinished-";

#[derive(Debug, thiserror::Error)]
#[error("another server is using the data directory {0}")]
pub struct InUse(PathBuf);

/// Holds the lock for as long as it lives.
pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn open(path: &Path) -> Result<Self> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        let lock = builder
            .recursive(true)
            .create(path)
            .and_then(|()| File::create(path.join("lock")));
        let lock =
            lock.with_context(|| format!("cannot use {} as the data directory", path.display()))?;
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

    pub fn database(path: &Path) -> PathBuf {
        path.join("tidings.db")
    }

    /// The file by which `tidings copy` marks a directory. Its text says where the store went.
    pub fn moved_mark(path: &Path) -> PathBuf {
        path.join("tidings.moved")
    }

    pub fn open_store(&self) -> Result<Store> {
        let database = Self::database(&self.path);
        if let (false, Some(draft)) = (database.exists(), self.unfinished()?.first()) {
            bail!(
                "a restore was interrupted; run it again, or delete {} to begin empty",
                draft.display()
            );
        }
        Store::open(&database).with_context(|| format!("cannot open {}", database.display()))
    }

    /// What [`write_whole`] left when it was killed.
    pub fn unfinished(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(&self.path)?.flatten();
        Ok(entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(UNFINISHED))
            .map(|entry| entry.path())
            .collect())
    }

    /// The database and its search index, each with its log, and the mark of a move. A log that is
    /// left beside another database would damage it.
    pub fn store_files(&self) -> impl Iterator<Item = PathBuf> {
        let kinds = ["db", "db-wal", "search", "search-wal", "moved"];
        kinds
            .into_iter()
            .map(|kind| Self::database(&self.path).with_extension(kind))
    }

    pub fn key_file(&self, name: &str) -> KeyFile {
        KeyFile {
            path: self.path.join(name),
        }
    }
}

/// A store that was copied to PostgreSQL would send its waiting deliveries too, and a backup of it
/// would be stale.
pub fn refuse_moved(path: &Path) -> Result<()> {
    let mark = DataDir::moved_mark(path);
    if !mark.exists() {
        return Ok(());
    }
    let target =
        fs::read_to_string(&mark).with_context(|| format!("cannot read {}", mark.display()))?;
    bail!(
        "`tidings copy` moved this store to {}; use that with --database-url. To undo the move, or if the copy did not \
         finish, stop every node there and delete {}",
        target.trim(),
        mark.display()
    )
}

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
        let written = write_whole(&self.path, |draft| {
            Ok(fs::write(draft, format!("{}\n", key.expose_secret()))?)
        });
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Has `write` fill a new file, which then becomes `path`: whole or not at all, readable only by
/// its owner, and on disk.
pub fn write_whole(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    let draft = tempfile::Builder::new()
        .prefix(UNFINISHED)
        .tempfile_in(directory)?;
    write(draft.path())?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    #[cfg(unix)]
    File::open(directory)?.sync_all()?;
    Ok(())
}

/// Without the byte-order mark or line break that an editor or `echo` adds.
pub fn read_secret(path: &Path) -> Result<SecretString> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}
