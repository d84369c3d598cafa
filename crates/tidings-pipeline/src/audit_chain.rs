//! The audit log's hash chain. All of this is part of the stored format.
//!
//! Anyone can compute a hash, so what proves the log is its two ends, which are sealed with the
//! master key. New entries go on from the sealed head and never from a row, and pruning checks what
//! it removes. So neither hides a fault.

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use tidings_engine::OrganizationSerial;
use tidings_store::{AuditEntry, Encrypted, EncryptedColumn, Reader, ReaderPosition, Result, Tx};

use crate::vault::Vault;

/// Of a hash's 64 digits, so many are SHA-256. The others are the entry's sequence, so that a hash
/// which was saved long ago still says whether its entry should be there.
const DIGEST_DIGITS: usize = 52;

fn hash(previous: Option<&str>, it: &AuditEntry) -> String {
    let fields = json!([
        previous,
        it.organization,
        it.sequence,
        it.accepted_at.0,
        it.time.0,
        it.event_id,
        it.event_type,
        it.resource_id,
        it.subject,
        it.actor_id,
        it.actor,
        it.target,
        it.outcome,
        it.changes,
    ]);
    format!(
        "{}{:012x}",
        &hex::encode(Sha256::digest(fields.to_string()))[..DIGEST_DIGITS],
        it.sequence
    )
}

/// `None` if it is no hash.
pub fn sequence_of(hash: &str) -> Option<i64> {
    hex::decode(hash).ok().filter(|bytes| bytes.len() == 32)?;
    i64::from_str_radix(&hash[DIGEST_DIGITS..], 16).ok()
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ends {
    /// The hashes of the last entry that was pruned, and of the last that was added.
    checkpoint: Option<String>,
    pub head: Option<String>,
    /// The reader's position, so that it cannot be moved past events.
    pub through: i64,
    /// A fault that the entries no longer show.
    broken_at: Option<i64>,
}

impl Ends {
    pub fn open(vault: &Vault, position: &ReaderPosition) -> Self {
        let open = |seal| {
            serde_json::from_str(
                vault
                    .decrypt(
                        seal,
                        EncryptedColumn::AuditEnds.bind(position.organization.0),
                    )?
                    .expose_secret(),
            )
            .ok()
        };
        let found = position
            .seal
            .as_ref()
            .and_then(open)
            .filter(|ends: &Self| ends.through >= position.sequence);
        found.unwrap_or(Self {
            broken_at: Some(position.sequence),
            through: position.sequence,
            ..Self::default()
        })
    }

    /// Seals the empty log of a new organization. From then on, a missing seal is a fault.
    pub async fn begin(vault: &Vault, tx: &Tx, organization: OrganizationSerial) -> Result<()> {
        let seal = Some(Self::default().seal(vault, organization));
        tx.set_positions(&[ReaderPosition {
            organization,
            reader: Reader::Audit,
            sequence: 0,
            seal,
        }])
        .await
    }

    pub fn seal(&self, vault: &Vault, organization: OrganizationSerial) -> Encrypted {
        vault.encrypt(
            &json!(self).to_string().into(),
            EncryptedColumn::AuditEnds.bind(organization.0),
        )
    }

    pub fn append(&mut self, entry: &mut AuditEntry) {
        entry.hash = hash(self.head.as_deref(), entry);
        self.head = Some(entry.hash.clone());
    }

    /// `entry` is the oldest.
    pub fn prune(&mut self, entry: &AuditEntry) {
        if entry.hash != hash(self.checkpoint.as_deref(), entry) {
            self.broken_at.get_or_insert(entry.sequence);
        }
        self.checkpoint = Some(entry.hash.clone());
    }

    /// The sequence of the last entry that was pruned, or 0.
    pub fn pruned_through(&self) -> i64 {
        self.checkpoint
            .as_deref()
            .and_then(sequence_of)
            .unwrap_or(0)
    }
}

/// A walk along the chain, in steps between which the log may grow and be pruned.
#[derive(Default)]
pub struct Check {
    /// A head that was saved earlier, until it has been met.
    saved: Option<String>,
    /// The sequence and hash of the last entry that was seen.
    last: Option<(i64, String)>,
    /// Whether that was met. One that retention has removed cannot be, and is no fault.
    pub has_met_saved: bool,
    pub entries: usize,
    pub first_invalid: Option<i64>,
}

impl Check {
    pub fn against(saved: Option<String>) -> Self {
        Self {
            saved,
            ..Self::default()
        }
    }

    /// Begins a step. Returns the sequence from which to read.
    pub fn resume(&mut self, ends: &Ends) -> i64 {
        let pruned = ends.pruned_through();
        self.has_met_saved |= self
            .saved
            .take_if(|saved| Some(&*saved) == ends.checkpoint.as_ref())
            .is_some();
        self.saved.take_if(|saved| {
            sequence_of(saved).is_some_and(|sequence| (1..pruned).contains(&sequence))
        });
        self.first_invalid = self.first_invalid.or(ends.broken_at);
        self.last.take_if(|(sequence, _)| *sequence <= pruned);
        self.last
            .as_ref()
            .map_or(i64::MIN, |(sequence, _)| sequence + 1)
    }

    fn previous<'a>(&'a self, ends: &'a Ends) -> Option<&'a str> {
        self.last
            .as_ref()
            .map(|(_, hash)| hash)
            .or(ends.checkpoint.as_ref())
            .map(String::as_str)
    }

    pub fn follow(&mut self, ends: &Ends, entry: AuditEntry) {
        let is_past_head = Some(entry.sequence) > ends.head.as_deref().and_then(sequence_of);
        if is_past_head || entry.hash != hash(self.previous(ends), &entry) {
            self.first_invalid.get_or_insert(entry.sequence);
        }
        self.has_met_saved |= self.saved.take_if(|saved| *saved == entry.hash).is_some();
        (self.entries, self.last) = (self.entries + 1, Some((entry.sequence, entry.hash)));
    }

    /// After the last entry.
    pub fn finish(&mut self, ends: &Ends) {
        let missed_head = (self.previous(ends) != ends.head.as_deref())
            .then(|| ends.head.clone().unwrap_or_default());
        let missed = missed_head
            .or(self.saved.take())
            .map(|hash| sequence_of(&hash).unwrap_or(0));
        self.first_invalid = self.first_invalid.or(missed);
    }
}
