//! Keeping waiting deliveries in their key queues. [`tidings_engine::key_order`] has the terms and the
//! rules.
//!
//! A row of `waiting` names its `key_queue`, and is `parked` unless it is the head. Whatever takes a row
//! out of `waiting` or off its track must release the next, which [`Tx::leave_key_queues`] does. Only
//! whoever may record an endpoint's outcomes may write any of this.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use tidings_engine::{
    EndpointSerial,
    key_order::{self, KeyQueue, OrderBy, OrderMark, Placement},
    scheduler::{Refill, Sort, Track},
};

use crate::{
    Result, Tx,
    sql::{FromRow, Param, ParamSets, Row, params},
};

/// How many deliveries one transaction sorts.
const SLICE_DELIVERIES: usize = 1000;

/// A waiting delivery, with what decides its key queue.
struct SortedRow {
    sequence: i64,
    epoch: i64,
    is_aside: bool,
    is_replayed: bool,
    placement: Placement,
    subject: Option<String>,
    resource_id: Option<String>,
}

impl FromRow for SortedRow {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            sequence: row.take()?,
            epoch: row.take()?,
            is_aside: row.take()?,
            is_replayed: row.take()?,
            placement: Placement {
                queue: row.take()?,
                is_parked: row.take()?,
            },
            subject: row.take()?,
            resource_id: row.take()?,
        })
    }
}

impl SortedRow {
    fn queue(&self, order_by: Option<OrderBy>) -> Option<KeyQueue> {
        let is_resent = self.is_aside && !self.is_replayed;
        let key = order_by?.key(self.subject.as_deref(), self.resource_id.as_deref())?;
        (!is_resent).then(|| key.queue(self.epoch, self.is_replayed))
    }
}

impl Tx {
    async fn order_mark(&self, endpoint: EndpointSerial) -> Result<Option<OrderMark>> {
        let sql = "SELECT order_by, sorted_through FROM order_marks WHERE endpoint = ?1";
        let row = self.query_optional(sql, params![endpoint]).await?;
        Ok(row.map(|(order_by, sorted_through)| OrderMark {
            order_by,
            sorted_through,
        }))
    }

    /// Returns the last sorted sequence, if the refill's track needs a sort for what comes after it.
    pub(super) async fn unsorted_after(&self, refill: &Refill) -> Result<Option<i64>> {
        if refill.track == Track::Resent {
            return Ok(None);
        }
        let mark = self.order_mark(refill.endpoint).await?;
        let Some(sorted_through) = key_order::sorted_through(mark, refill.order_by) else {
            return Ok(None);
        };
        // An endpoint that has no key any more needs a sort in any case, to be rid of its mark.
        if refill.order_by.is_none() {
            return Ok(Some(sorted_through));
        }

        let sql =
            "SELECT sequence FROM waiting WHERE endpoint = ?1 AND sequence > ?2 AND sequence <= ?3
                   ORDER BY sequence LIMIT 1";
        let params = params![refill.endpoint, sorted_through, refill.max_sequence];
        let first_unsorted: Option<i64> = self.query_optional(sql, params).await?;
        Ok(first_unsorted.map(|_| sorted_through))
    }

    /// Sorts the next slice of an endpoint's deliveries by its present `order_by`, and moves its mark.
    pub async fn sort_slice(&self, sort: Sort, order_by: Option<OrderBy>) -> Result<()> {
        let Sort {
            endpoint,
            max_sequence,
            ..
        } = sort;
        let mark = self.order_mark(endpoint).await?;
        let Some(sorted_through) = key_order::sorted_through(mark, order_by) else {
            return Ok(());
        };
        // Taking deliveries out of their queues must go on to the very last that may be in one.
        let last_wanted = if order_by.is_some() {
            max_sequence
        } else {
            i64::MAX
        };

        let rows = self
            .rows_to_sort(endpoint, sorted_through + 1..=last_wanted)
            .await?;
        self.place(endpoint, &rows, order_by, sorted_through)
            .await?;

        let is_finished = rows.len() < SLICE_DELIVERIES;
        if is_finished && order_by.is_none() {
            self.execute(
                "DELETE FROM order_marks WHERE endpoint = ?1",
                params![endpoint],
            )
            .await?;
        } else if let Some(last) = rows.last() {
            let sql =
                "INSERT INTO order_marks (endpoint, order_by, sorted_through) VALUES (?1, ?2, ?3)
                       ON CONFLICT (endpoint) DO UPDATE
                       SET order_by = excluded.order_by, sorted_through = excluded.sorted_through";
            self.execute(sql, params![endpoint, order_by, last.sequence])
                .await?;
        }
        Ok(())
    }

    /// Sorts what a replay has just queued among `sequences`, as far as the endpoint's mark has passed it.
    pub async fn sort_replayed(
        &self,
        endpoint: EndpointSerial,
        sequences: &RangeInclusive<i64>,
    ) -> Result<()> {
        let Some(OrderMark {
            order_by,
            sorted_through,
        }) = self.order_mark(endpoint).await?
        else {
            return Ok(());
        };
        // A replay's slice has fewer events than a sort's, so one read has them all.
        let behind_mark = *sequences.start()..=sorted_through.min(*sequences.end());
        let mut rows = self.rows_to_sort(endpoint, behind_mark).await?;
        rows.retain(|row| row.placement.queue.is_none());
        self.place(endpoint, &rows, order_by, sorted_through).await
    }

    async fn rows_to_sort(
        &self,
        endpoint: EndpointSerial,
        sequences: RangeInclusive<i64>,
    ) -> Result<Vec<SortedRow>> {
        let sql = "SELECT slice.sequence, epoch, aside, replayed, key_queue, parked, subject, resource_id
                   FROM (SELECT organization, sequence, epoch, aside, replayed, key_queue, parked FROM waiting
                         WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 ORDER BY sequence LIMIT ?4) AS slice
                   LEFT JOIN events ON events.organization = slice.organization AND events.sequence = slice.sequence";
        let params = params![
            endpoint,
            *sequences.start(),
            *sequences.end(),
            SLICE_DELIVERIES
        ];
        let mut rows: Vec<SortedRow> = self.query_all(sql, params).await?;
        rows.sort_unstable_by_key(|row| row.sequence);
        Ok(rows)
    }

    /// Puts rows into their key queues. What other rows say of their queues counts only up to
    /// `sorted_through`, since the later ones may have been sorted by another key.
    async fn place(
        &self,
        endpoint: EndpointSerial,
        rows: &[SortedRow],
        order_by: Option<OrderBy>,
        sorted_through: i64,
    ) -> Result<()> {
        let deliveries: Vec<_> = rows
            .iter()
            .map(|row| (row.sequence, row.queue(order_by)))
            .collect();
        let queues: BTreeSet<_> = deliveries
            .iter()
            .filter_map(|&(_, queue)| Some((endpoint, queue?)))
            .collect();

        let mut heads = BTreeMap::new();
        for (&(_, queue), head) in queues.iter().zip(self.first_in_each(&queues).await?) {
            heads.extend(
                head.filter(|&head| head <= sorted_through)
                    .map(|head| (queue, head)),
            );
        }
        let mut placements = key_order::sort(&deliveries, &heads);
        for row in rows {
            if placements.get(&row.sequence) == Some(&row.placement) {
                placements.remove(&row.sequence);
            }
        }

        let sql =
            "UPDATE waiting SET key_queue = ?3, parked = ?4 WHERE endpoint = ?1 AND sequence = ?2";
        let sets = placements
            .iter()
            .map(|(sequence, place)| {
                params![endpoint, *sequence, place.queue, place.is_parked].to_vec()
            })
            .collect();
        self.execute_each(sql, sets).await?;
        Ok(())
    }

    /// Returns the sequence of the first delivery in each queue.
    async fn first_in_each(
        &self,
        queues: &BTreeSet<(EndpointSerial, KeyQueue)>,
    ) -> Result<Vec<Option<i64>>> {
        let sql = "SELECT sequence FROM waiting WHERE endpoint + 0 = ?1 AND key_queue = ?2 ORDER BY sequence LIMIT 1";
        let sets = queues
            .iter()
            .map(|(endpoint, queue)| params![*endpoint, *queue].to_vec())
            .collect();
        self.query_optional_each(sql, sets).await
    }

    /// Releases the first delivery of each queue, after others have left it.
    pub(super) async fn release_heads(
        &self,
        queues: &BTreeSet<(EndpointSerial, KeyQueue)>,
    ) -> Result<()> {
        let heads = self.first_in_each(queues).await?;
        let sql =
            "UPDATE waiting SET parked = FALSE WHERE endpoint = ?1 AND sequence = ?2 AND parked";
        let mut sets = Vec::new();
        for ((endpoint, _), head) in queues.iter().zip(&heads) {
            sets.extend(head.as_ref().map(|head| params![*endpoint, *head].to_vec()));
        }
        self.execute_each(sql, sets).await?;
        Ok(())
    }

    /// Takes the deliveries in each range out of their key queues, and releases those that waited for them.
    /// A range is an endpoint, a first sequence and a last sequence.
    pub(super) async fn leave_key_queues(&self, ranges: ParamSets<'_>) -> Result<()> {
        const IS_QUEUED: &str =
            "endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 AND key_queue IS NOT NULL";

        let sql = format!("SELECT endpoint, key_queue FROM waiting WHERE {IS_QUEUED}");
        let by_range = self.query_all_each(&sql, ranges.clone()).await?;
        let queues: BTreeSet<_> = by_range.into_iter().flatten().collect();
        if queues.is_empty() {
            return Ok(());
        }

        let sql = format!("UPDATE waiting SET key_queue = NULL, parked = FALSE WHERE {IS_QUEUED}");
        self.execute_each(&sql, ranges).await?;
        self.release_heads(&queues).await
    }
}

/// Makes the range of one delivery, for [`Tx::leave_key_queues`].
pub(super) fn range_of(endpoint: EndpointSerial, sequence: i64) -> Vec<Param<'static>> {
    [endpoint.0, sequence, sequence]
        .map(Param::Integer)
        .to_vec()
}
