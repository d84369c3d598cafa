//! Making a refill bring each [stored batch](tidings_engine::batch) whole, so that it is retried with the
//! members that it had.

use std::collections::{BTreeMap, HashSet};

use tidings_engine::{
    Time,
    batch::{BatchKey, MAX_BATCH_EVENTS},
    scheduler::Refill,
};

use super::{refills::SELECT_DELIVERY, waiting::track_condition};
use crate::{Result, Tx, WaitingDelivery, sql::params};

impl Tx {
    /// Returns the first of the deliveries that a refill has `loaded`, with each one's stored batch in
    /// its place. It stops after the delivery or batch that reaches the refill's `max_bytes`.
    pub(super) async fn complete_batches(
        &self,
        refill: &Refill,
        epoch: i64,
        last_sendable: i64,
        loaded: Vec<WaitingDelivery>,
    ) -> Result<Vec<WaitingDelivery>> {
        let in_order: Vec<_> = loaded
            .iter()
            .map(|waiting| (waiting.delivery.sequence, waiting.batch))
            .collect();
        let mut unplaced: BTreeMap<_, _> = loaded
            .into_iter()
            .map(|waiting| (waiting.delivery.sequence, waiting))
            .collect();
        let mut placed = HashSet::new();

        let mut completed = Vec::new();
        let mut bytes = 0;
        for (sequence, batch) in in_order {
            if bytes >= refill.max_bytes {
                break;
            }
            if placed.contains(&sequence) {
                continue;
            }
            let mut members = match batch {
                Some(batch) if refill.is_in_order => {
                    self.members_from(refill, epoch, batch, sequence).await?
                }
                Some(batch) => self.members(refill, epoch, batch).await?,
                None => vec![sequence],
            };
            members.retain(|member| *member <= last_sendable && !refill.skip.contains(member));

            let missing = members
                .iter()
                .filter(|member| !unplaced.contains_key(member))
                .map(|member| params![refill.endpoint, *member, refill.organization].to_vec())
                .collect();
            let found: Vec<Option<WaitingDelivery>> =
                self.query_optional_each(&SELECT_DELIVERY, missing).await?;
            unplaced.extend(
                found
                    .into_iter()
                    .flatten()
                    .map(|waiting| (waiting.delivery.sequence, waiting)),
            );

            for waiting in members.iter().filter_map(|member| unplaced.remove(member)) {
                bytes += waiting.event.estimated_bytes();
                completed.push(waiting);
            }
            placed.extend(members);
        }
        Ok(completed)
    }

    /// Returns the sequences of a batch's members on the refill's track.
    async fn members(&self, refill: &Refill, epoch: i64, batch: BatchKey) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT sequence FROM waiting WHERE endpoint + 0 = ?1 AND batch = ?2 AND epoch + 0 = ?3 AND {}
             ORDER BY sequence",
            track_condition(refill.track)
        );
        self.query_all(&sql, params![refill.endpoint, batch, epoch])
            .await
    }

    /// As [`members`](Self::members), but only from `first` up to where another delivery lies between.
    /// `first` is alone if it was read because it has expired, and the batch is not due.
    async fn members_from(
        &self,
        refill: &Refill,
        epoch: i64,
        batch: BatchKey,
        first: i64,
    ) -> Result<Vec<i64>> {
        let members = self.members(refill, epoch, batch).await?;
        let last = members.last().copied().unwrap_or(first);

        let sql = format!(
            "SELECT sequence, due_at FROM waiting WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3
             AND epoch + 0 = ?4 AND {} ORDER BY sequence LIMIT ?5",
            track_condition(refill.track)
        );
        let params = params![refill.endpoint, first, last, epoch, MAX_BATCH_EVENTS];
        let on_track: Vec<(i64, Time)> = self.query_all(&sql, params).await?;
        if on_track
            .first()
            .is_none_or(|&(_, due_at)| due_at > refill.now)
        {
            return Ok(vec![first]);
        }

        let is_readable_member = |sequence: &i64| {
            members.binary_search(sequence).is_ok() && !refill.skip.contains(sequence)
        };
        Ok(on_track
            .into_iter()
            .map(|(sequence, _)| sequence)
            .take_while(is_readable_member)
            .collect())
    }
}
