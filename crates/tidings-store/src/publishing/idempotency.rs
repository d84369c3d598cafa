//! Requests that were accepted with an `Idempotency-Key`.
//!
//! A key is read and written while its organization's stream is locked, so two requests with the
//! same key cannot race.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use tidings_engine::{OrganizationSerial, Partitions, Time};

use crate::{
    Json, Record, Result, Statements, Tx,
    sql::{IN_PARTITIONS, params, record},
};

record! {
    pub struct IdempotencyKey in "idempotency_keys" {
        pub organization: OrganizationSerial,
        /// The header's value.
        pub name: String,
        /// A digest of the request.
        pub request: Vec<u8>,
        pub answer: Json<KeyedAnswer>,
        pub accepted_at: Time,
    }
}

/// The answer that the first request with a key was given, and that each repeat is given too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyedAnswer {
    pub is_batch: bool,
    pub events: Vec<KeyedEvent>,
}

/// What a [`KeyedAnswer`] says of one event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyedEvent {
    pub id: String,
    pub sequence: i64,
    pub deliveries: u32,
}

impl<'a> Statements<'a> {
    pub fn insert_idempotency_keys(&mut self, keys: &'a [IdempotencyKey]) {
        static INSERT_KEY: LazyLock<String> =
            LazyLock::new(|| IdempotencyKey::insert_into(IdempotencyKey::TABLE, &[]));

        self.add(&INSERT_KEY, keys.iter().map(Record::values).collect());
    }
}

impl Tx {
    /// Returns those of the keys that are stored. Each is given as its organization and its name.
    pub async fn idempotency_keys(
        &self,
        keys: &[(OrganizationSerial, &str)],
    ) -> Result<Vec<IdempotencyKey>> {
        let sets = keys
            .iter()
            .map(|(organization, name)| params![*organization, *name].to_vec())
            .collect();
        let found = self
            .find_each::<IdempotencyKey>("organization = ?1 AND name = ?2", sets)
            .await?;

        let stored_keys = found.into_iter().flatten();
        Ok(stored_keys.map(|stored| stored.record).collect())
    }

    /// Removes up to `limit` keys that were accepted at or before `horizon`. Returns whether there
    /// were any.
    pub async fn sweep_idempotency_keys(
        &self,
        partitions: Partitions,
        horizon: Time,
        limit: usize,
    ) -> Result<bool> {
        let sql = format!(
            "DELETE FROM idempotency_keys WHERE serial IN
             (SELECT serial FROM idempotency_keys WHERE accepted_at <= ?2 AND {IN_PARTITIONS}
              ORDER BY accepted_at LIMIT ?3)"
        );
        let removed = self
            .execute(&sql, params![partitions, horizon, limit])
            .await?;
        Ok(removed > 0)
    }
}
