//! The data directory: its lock, its database, and the keys that were generated into it.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use secrecy::{ExposeSecret, SecretString};
use tidings_store::Store;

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
        let lock = builder.recursive(true).create(path).and_then(|()| File::create(path.join("lock")));
        let lock = lock.with_context(|| format!("cannot use {} as the data directory", path.display()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!("another server is using the data directory {}", path.display()),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }

    pub fn database(path: &Path) -> PathBuf {
        path.join("tidings.db")
    }

    pub fn open_store(&self) -> Result<Store> {
        let database = Self::database(&self.path);
        Store::open(&database).with_context(|| format!("cannot open {}", database.display()))
    }

    pub fn key_file(&self, name: &str) -> KeyFile {
        KeyFile { directory: self.path.clone(), path: self.path.join(name) }
    }
}

pub struct KeyFile {
    directory: PathBuf,
    pub path: PathBuf,
}

impl KeyFile {
    pub fn read_or_generate(&self, generate: impl FnOnce() -> SecretString) -> Result<SecretString> {
        if !self.path.exists() {
            self.write(&generate()).with_context(|| format!("cannot write {}", self.path.display()))?;
        }
        read_secret(&self.path)
    }

    /// Whole or not at all, readable only by its owner, and on disk before anything is sealed with it.
    fn write(&self, key: &SecretString) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        writeln!(file, "{}", key.expose_secret())?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        #[cfg(unix)]
        File::open(&self.directory)?.sync_all()?;
        Ok(())
    }
}

/// Without the byte-order mark or line break that an editor or `echo` adds.
pub fn read_secret(path: &Path) -> Result<SecretString> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}
