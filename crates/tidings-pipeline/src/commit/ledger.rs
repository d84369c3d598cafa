//! The `Idempotency-Key`s of one commit.

use std::collections::HashMap;

use tidings_engine::{OrganizationSerial, Time};
use tidings_events::{accepted::Accepted, error::Result, idempotency::RequestKey};
use tidings_store::{IdempotencyKey, Json, KeyedAnswer, KeyedEvent, StoreError, Tx};

/// The keys that one commit's requests carry. It makes no query if there are none.
#[derive(Default)]
pub(super) struct KeyLedger {
    /// The keys that are stored, and those that earlier requests of this commit have used.
    used: HashMap<(OrganizationSerial, String), IdempotencyKey>,
    unwritten: Vec<IdempotencyKey>,
}

impl KeyLedger {
    /// The organizations' streams must be locked.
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

    /// `None` if the key has not been used.
    pub fn earlier_answer(
        &self,
        organization: OrganizationSerial,
        key: &RequestKey,
    ) -> Option<Result<Vec<Accepted>>> {
        self.used
            .get(&(organization, key.name.clone()))
            .map(|first| key.answer_after(first))
    }

    pub fn record(
        &mut self,
        organization: OrganizationSerial,
        key: &RequestKey,
        accepted: &[Accepted],
        is_batch: bool,
        now: Time,
    ) {
        let keyed = |event: &Accepted| KeyedEvent {
            id: event.id.clone(),
            sequence: event.sequence,
            deliveries: event.deliveries,
        };
        let record = IdempotencyKey {
            organization,
            name: key.name.clone(),
            request: key.digest.clone(),
            answer: Json(KeyedAnswer {
                is_batch,
                events: accepted.iter().map(keyed).collect(),
            }),
            accepted_at: now,
        };
        self.used
            .insert((organization, key.name.clone()), record.clone());
        self.unwritten.push(record);
    }

    pub async fn write(self, tx: &Tx) -> Result<(), StoreError> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        tx.insert_idempotency_keys(&self.unwritten).await
    }
}
