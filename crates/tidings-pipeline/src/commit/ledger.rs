//! The `Idempotency-Key`s of one commit.
//!
//! A key is stored with the events of the request that first used it, in the same transaction. A
//! request that repeats the key gets that request's result, and appends nothing.

use std::collections::HashMap;

use tidings_engine::{OrganizationSerial, Time};
use tidings_events::{accepted::Accepted, error::Result, idempotency::RequestKey};
use tidings_store::{IdempotencyKey, Json, KeyedAnswer, KeyedEvent, StoreError, Tx};

/// The keys that one commit's requests carry. If they carry none, the ledger makes no query.
#[derive(Default)]
pub(super) struct KeyLedger {
    /// The keys that are stored, and those that earlier requests of this commit have used.
    used: HashMap<(OrganizationSerial, String), IdempotencyKey>,
    /// The keys that this commit has used for the first time.
    unwritten: Vec<IdempotencyKey>,
}

impl KeyLedger {
    /// Reads those of the `keys` that are stored. The organizations' streams must be locked.
    pub async fn load(tx: &Tx, keys: &[(OrganizationSerial, &str)]) -> Result<Self, StoreError> {
        if keys.is_empty() {
            return Ok(Self::default());
        }

        let stored = tx.idempotency_keys(keys).await?;
        let used = stored
            .into_iter()
            .map(|key| ((key.organization, key.name.clone()), key))
            .collect();
        Ok(Self {
            used,
            unwritten: Vec::new(),
        })
    }

    /// Returns the result for a request whose key has been used before, or `None` if the key is
    /// new.
    pub fn earlier_result(
        &self,
        organization: OrganizationSerial,
        key: &RequestKey,
    ) -> Option<Result<Vec<Accepted>>> {
        let first_use = self.used.get(&(organization, key.name.clone()))?;
        Some(key.repeat_response(first_use))
    }

    /// Notes the first use of a key, with the events that its request had accepted.
    pub fn record(
        &mut self,
        organization: OrganizationSerial,
        key: &RequestKey,
        accepted: &[Accepted],
        is_batch: bool,
        now: Time,
    ) {
        let events = accepted
            .iter()
            .map(|event| KeyedEvent {
                id: event.id.clone(),
                sequence: event.sequence,
                deliveries: event.deliveries,
            })
            .collect();
        let record = IdempotencyKey {
            organization,
            name: key.name.clone(),
            request: key.digest.clone(),
            answer: Json(KeyedAnswer { is_batch, events }),
            accepted_at: now,
        };

        self.used
            .insert((organization, key.name.clone()), record.clone());
        self.unwritten.push(record);
    }

    /// Returns the keys that were recorded, which are to be stored.
    pub fn unwritten(&self) -> &[IdempotencyKey] {
        &self.unwritten
    }
}
