//! Refuses to serve a SQLite store from a network file system.
//!
//! SQLite's write-ahead log does not work there. Its index is shared memory, which other machines
//! do not see, and SQLite cannot rely on the locks and flushes of such a file system. The commands
//! that move a store elsewhere do not make this check.

use std::path::Path;

use anyhow::{Result, bail};

use crate::data_dir::DataDir;

/// The types of file system that keep their files on another machine, by Linux's names for them.
const NETWORK_TYPES: &[&str] = &[
    "afs",
    "beegfs",
    "ceph",
    "cifs",
    "coda",
    "fuse.ceph-fuse",
    "fuse.gcsfuse",
    "fuse.glusterfs",
    "fuse.juicefs",
    "fuse.rclone",
    "fuse.s3fs",
    "fuse.sshfs",
    "gpfs",
    "lustre",
    "nfs",
    "nfs4",
    "smb3",
];

/// Fails if the database in `data_dir`, which need not exist yet, is on a network file system. Only
/// Linux says so in a way that this can read.
pub(super) fn require_local_disk(data_dir: &Path) -> Result<()> {
    let Some(device) = device_of(&DataDir::database_path(data_dir)) else {
        return Ok(());
    };
    let mounts = std::fs::read("/proc/self/mountinfo").unwrap_or_default();

    if let Some(file_system) = network_type(&String::from_utf8_lossy(&mounts), &device) {
        bail!(
            "the data directory {} is on a network file system ({file_system}), where SQLite can \
             lose or damage data. Move it to a local disk or a block volume, or use PostgreSQL, \
             to which `tidings copy` moves a store",
            data_dir.display()
        );
    }
    Ok(())
}

/// Returns the device that holds `path`, or that will hold it, as `major:minor`.
#[cfg(target_os = "linux")]
fn device_of(path: &Path) -> Option<String> {
    use std::os::unix::fs::MetadataExt;

    let path = std::path::absolute(path).ok()?;
    let metadata = path.ancestors().find_map(|path| path.metadata().ok())?;
    let major = libc::major(metadata.dev());
    let minor = libc::minor(metadata.dev());
    Some(format!("{major}:{minor}"))
}

#[cfg(not(target_os = "linux"))]
fn device_of(_path: &Path) -> Option<String> {
    None
}

/// Returns the type of the file system on `device`, if that is a network file system. In each line
/// of `mounts`, the third field is the device, and the type follows a lone hyphen.
fn network_type<'a>(mounts: &'a str, device: &str) -> Option<&'a str> {
    let mount = mounts
        .lines()
        .find(|line| line.split(' ').nth(2) == Some(device))?;
    let (_, after_hyphen) = mount.split_once(" - ")?;
    let file_system = after_hyphen.split(' ').next()?;
    NETWORK_TYPES.contains(&file_system).then_some(file_system)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_device_of_a_network_file_system_is_refused() {
        let mounts = "\
            22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n\
            40 22 0:51 / /mnt/a\\040-\\040b rw shared:7 master:2 - nfs4 files:/export rw,vers=4.1\n\
            41 40 0:5 / /mnt/nfs rw - tmpfs nfs rw\n\
            42 22 0:52 /data /srv rw - fuse.sshfs files: rw\n\
            43 22 0:53 / /host rw - virtiofs share rw";

        assert_eq!(network_type(mounts, "0:51"), Some("nfs4"));
        assert_eq!(network_type(mounts, "0:52"), Some("fuse.sshfs"));
        for local in ["8:1", "0:5", "0:53", "0:99"] {
            assert_eq!(network_type(mounts, local), None, "{local}");
        }
    }
}
