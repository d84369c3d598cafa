//! The reader that makes inbox items of events.

use std::sync::Arc;

use tidings_engine::OrganizationSerial;
use tidings_events::{catalog::Catalog, error::Result};
use tidings_store::{Addressee, Notification, Reader, ReaderBatch, ReaderPosition, Store, Tx};

use super::output::{BatchOutput, lock_positions};
use crate::blocking::run_blocking;

/// Once a transaction has this many items, it takes no further event of a stream that already has
/// an item in it. The limit is on items, since one event may be for thousands of users.
const SOFT_MAX_ITEMS: usize = 1000;
/// Once a transaction has this many items, it takes no further event of any stream.
const HARD_MAX_ITEMS: usize = 10 * SOFT_MAX_ITEMS;

/// What one transaction is to store.
#[derive(Default)]
struct Slice {
    outputs: Vec<BatchOutput<(Notification, Vec<Addressee>)>>,
    /// The streams whose batches did not fit in whole.
    cut_short: Vec<OrganizationSerial>,
}

/// Stores the inbox items that the batches' events make. Returns the streams whose batches it could
/// not take in whole.
pub(super) async fn add_items(
    store: &Store,
    catalog: Arc<Catalog>,
    batches: Vec<ReaderBatch>,
) -> Result<Vec<OrganizationSerial>> {
    let has_events = batches.iter().any(|batch| !batch.events.is_empty());
    let Slice { outputs, cut_short } = if has_events {
        run_blocking(move || make_slice(&catalog, &batches)).await?
    } else {
        // Only the positions move, which is not worth another thread.
        make_slice(&catalog, &batches)
    };

    let write = async move |tx: Tx| {
        let mut notifications = Vec::new();
        let mut positions = Vec::new();
        for (output, position) in lock_positions(&tx, Reader::Inbox, outputs).await? {
            positions.push(ReaderPosition {
                sequence: output.through,
                ..position
            });
            notifications.extend(output.rows);
        }

        tx.add_notifications(&notifications).await?;
        tx.set_positions(&positions).await
    };
    store.write_secondary(write).await?;
    Ok(cut_short)
}

fn make_slice(catalog: &Catalog, batches: &[ReaderBatch]) -> Slice {
    let mut slice = Slice::default();
    let mut item_count = 0;
    for batch in batches {
        let mut output = BatchOutput::new(batch, Vec::new());
        for event in &batch.events {
            // Each stream may go past the soft limit for one event, so that it is not always the
            // same stream that goes without.
            let max_items = if output.rows.is_empty() {
                HARD_MAX_ITEMS
            } else {
                SOFT_MAX_ITEMS
            };
            if item_count >= max_items {
                output.through = event.sequence - 1;
                slice.cut_short.push(batch.organization);
                break;
            }

            let rules = catalog.rules_of(&event.event_type);
            if let Some((notification, addressees)) = rules.notification(event) {
                for addressee in &addressees {
                    item_count += 1 + addressee.exceptions.len();
                }
                output.rows.push((notification, addressees));
            }
        }
        slice.outputs.push(output);
    }
    slice
}
