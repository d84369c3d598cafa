//! What a reader has made of a batch, and the check that lets only one copy of it be stored.

use std::mem;

use tidings_engine::OrganizationSerial;
use tidings_store::{Reader, ReaderBatch, ReaderPosition, Result, Tx};

/// The rows that a reader has made of one stream's batch.
pub(super) struct BatchOutput<T> {
    pub organization: OrganizationSerial,
    /// The reader's position before these rows.
    after: i64,
    /// The reader's position once these rows are stored.
    pub through: i64,
    pub rows: Vec<T>,
}

impl<T> BatchOutput<T> {
    pub fn new(batch: &ReaderBatch, rows: Vec<T>) -> Self {
        Self {
            organization: batch.organization,
            after: batch.after,
            through: batch.through,
            rows,
        }
    }

    /// Takes the rows so far into an output of their own, which leaves the position just before
    /// `sequence`. This output then goes on from there.
    pub fn split_before(&mut self, sequence: i64) -> Self {
        let earlier = Self {
            organization: self.organization,
            after: self.after,
            through: sequence - 1,
            rows: mem::take(&mut self.rows),
        };
        self.after = earlier.through;
        earlier
    }
}

/// Locks the reader's position in each output's stream, and returns the outputs that may be stored,
/// with those positions. An output is left out if its position has been moved or deleted since the
/// batch was read.
pub(super) async fn lock_positions<T>(
    tx: &Tx,
    reader: Reader,
    outputs: Vec<BatchOutput<T>>,
) -> Result<Vec<(BatchOutput<T>, ReaderPosition)>> {
    let organizations: Vec<_> = outputs.iter().map(|output| output.organization).collect();
    let positions = tx.lock_positions(reader, &organizations).await?;

    let mut storable = Vec::new();
    for (output, position) in outputs.into_iter().zip(positions) {
        if let Some(position) = position
            && position.sequence == output.after
        {
            storable.push((output, position));
        }
    }
    Ok(storable)
}
