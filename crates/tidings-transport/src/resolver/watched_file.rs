//! A system file that is parsed again when it changes, as the C library does with its own.

use std::{
    fs,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;

type Parse<T> = Box<dyn Fn(&[u8]) -> Result<T> + Send + Sync>;

pub(super) struct WatchedFile<T> {
    path: PathBuf,
    parse: Parse<T>,
    latest: Mutex<Parsed<T>>,
}

struct Parsed<T> {
    /// `None` if there was no file.
    version: Option<Version>,
    value: Arc<T>,
}

/// Differs after a file has been edited or replaced.
#[derive(PartialEq, Eq)]
struct Version {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl<T> WatchedFile<T> {
    pub fn open(
        path: &Path,
        parse: impl Fn(&[u8]) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let parse: Parse<T> = Box::new(parse);
        let parsed =
            load(path, &parse).with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Self {
            path: path.into(),
            parse,
            latest: Mutex::new(parsed),
        })
    }

    /// What the file says now. While it cannot be read, as for lack of descriptors, this is what it
    /// said last.
    pub fn get(&self) -> Arc<T> {
        let version = version_of(&self.path);
        let mut latest = self.latest.lock();
        if latest.version != version
            && let Ok(parsed) = load(&self.path, &self.parse)
        {
            *latest = parsed;
        }
        latest.value.clone()
    }
}

fn load<T>(path: &Path, parse: &Parse<T>) -> Result<Parsed<T>> {
    // The version is taken first, so that an edit during the read is noticed next time.
    let version = version_of(path);
    let value = parse(&read_or_empty(path)?)?;
    Ok(Parsed {
        version,
        value: value.into(),
    })
}

fn version_of(path: &Path) -> Option<Version> {
    let metadata = fs::metadata(path).ok()?;
    Some(Version {
        inode: metadata.ino(),
        size: metadata.size(),
        changed_seconds: metadata.ctime(),
        changed_nanoseconds: metadata.ctime_nsec(),
    })
}

/// A file that is absent or forbidden counts as empty.
fn read_or_empty(path: &Path) -> io::Result<Vec<u8>> {
    fs::read(path).or_else(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::IsADirectory => {
            Ok(Vec::new())
        }
        _ => Err(error),
    })
}
