//! The *roster* lists the configuration files that nodes have been started with, and says which of
//! them are *in force*, which a file is for as long as some node runs with it.
//!
//! A file is known by the digest of its tables and of what its node's start asks of the stored
//! settings. The roster remembers a file after its last node has gone, so that an old node which
//! comes back during a rolling deployment does not pass for a new one.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tidings_operations::tables::Tables;
use tidings_store::NodeId;

use crate::config::GivenSettings;

/// How many of the files that are no longer in force are remembered.
const MAX_RETIRED_FILES: usize = 32;

/// The roster is stored as JSON, so these field names are part of the stored format.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Roster {
    /// The files, in the order in which they were first seen.
    files: Vec<RosterEntry>,
    /// The digest of the file whose settings were stored last.
    settings_from: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct RosterEntry {
    pub digest: String,
    is_in_force: bool,
    /// Whether a node has started with the file, and has yet to enter its lease.
    has_starting_node: bool,
    /// The leases of the nodes that run with the file. A node that stops removes its lease from
    /// here, but one that crashes cannot.
    leases: Vec<i64>,
}

pub(super) fn digest_of(tables: &Tables, given: &GivenSettings) -> serde_json::Result<String> {
    let json = serde_json::to_vec(&(tables, given.requested_changes()))?;
    Ok(hex::encode(Sha256::digest(json)))
}

impl RosterEntry {
    pub fn has_lease(&self, lease: NodeId) -> bool {
        self.leases.contains(&lease.0)
    }

    /// Whether every node that ran with the file is known to have stopped.
    fn is_abandoned(&self) -> bool {
        self.leases.is_empty() && !self.has_starting_node
    }

    fn keep_only_leases(&mut self, kept: &[NodeId]) {
        self.leases.retain(|&lease| kept.contains(&NodeId(lease)));
    }
}

impl Roster {
    /// The files that are in force, from the oldest to the newest.
    pub fn in_force(&self) -> impl Iterator<Item = &RosterEntry> {
        self.files.iter().filter(|file| file.is_in_force)
    }

    /// Whether a file that is newer than this one is in force.
    pub fn is_superseded(&self, digest: &str) -> bool {
        let from_file = self.files.iter().skip_while(|file| file.digest != digest);
        from_file.skip(1).any(|file| file.is_in_force)
    }

    /// Whether no newer file is in force, but the stored settings are still another file's.
    pub fn are_settings_due(&self, digest: &str) -> bool {
        !self.is_superseded(digest) && self.settings_from.as_deref() != Some(digest)
    }

    /// If the file's settings are due, records that the caller stores them, and returns true.
    pub fn claim_settings(&mut self, digest: &str) -> bool {
        let are_due = self.are_settings_due(digest);
        if are_due {
            self.settings_from = Some(digest.into());
        }
        are_due
    }

    /// Puts a starting node's file in force, and retires the older files whose nodes have all
    /// stopped. A newer file is left to the keeper, since its nodes may only be restarting.
    ///
    /// `takes_lease` is false on SQLite. There is never more than one node there, so every other
    /// file is retired.
    pub fn start(&mut self, digest: &str, takes_lease: bool) {
        let mut is_older = true;
        for file in &mut self.files {
            is_older &= file.digest != digest;
            if !takes_lease || (is_older && file.is_abandoned()) {
                file.is_in_force = false;
            }
        }
        self.put_in_force(digest).has_starting_node = takes_lease;
        self.claim_settings(digest);
        self.forget_oldest_retired();
    }

    /// Records that the node with this lease runs with the file. `live` has the leases that have
    /// not run out.
    pub fn enter(&mut self, digest: &str, lease: NodeId, live: &[NodeId]) {
        let file = self.put_in_force(digest);
        file.has_starting_node = false;
        file.keep_only_leases(live);
        if !file.has_lease(lease) {
            file.leases.push(lease.0);
        }
    }

    /// Records that a node with the file is stopping. `others` has the other nodes' live leases.
    pub fn leave(&mut self, digest: &str, others: &[NodeId]) {
        if let Some(file) = self.files.iter_mut().find(|file| file.digest == digest) {
            file.has_starting_node = false;
            file.keep_only_leases(others);
        }
    }

    /// Takes a file out of force, unless its entry has changed since it was `seen`.
    pub fn retire(&mut self, seen: &RosterEntry) {
        if let Some(file) = self.files.iter_mut().find(|file| *file == seen) {
            *file = RosterEntry {
                digest: seen.digest.clone(),
                ..RosterEntry::default()
            };
        }
    }

    /// A file that the roster does not know is added as the newest.
    fn put_in_force(&mut self, digest: &str) -> &mut RosterEntry {
        let known = self.files.iter().position(|file| file.digest == digest);
        let index = known.unwrap_or(self.files.len());
        if known.is_none() {
            self.files.push(RosterEntry {
                digest: digest.into(),
                ..RosterEntry::default()
            });
        }

        let file = &mut self.files[index];
        file.is_in_force = true;
        file
    }

    fn forget_oldest_retired(&mut self) {
        let retired = self.files.len() - self.in_force().count();
        let mut surplus = retired.saturating_sub(MAX_RETIRED_FILES);
        self.files.retain(|file| {
            let is_forgotten = !file.is_in_force && surplus > 0;
            surplus -= usize::from(is_forgotten);
            !is_forgotten
        });
    }
}
