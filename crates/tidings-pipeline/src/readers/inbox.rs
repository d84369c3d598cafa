//! Making inbox items of events.

use std::sync::Arc;

use tidings_engine::OrganizationSerial;
use tidings_events::{catalog::Catalog, error::Result};
use tidings_store::{Reader, ReaderBatch, ReaderPosition, Store, Tx};

use super::{Output, prepare};

/// A transaction takes no further event once it has this many items, since one event may be for
/// thousands.
const SLICE_ITEMS: usize = 1000;

/// Returns the streams of which it took less than it was given.
pub(super) async fn take(
    store: &Store,
    catalog: Arc<Catalog>,
    stretches: Vec<ReaderBatch>,
) -> Result<Vec<OrganizationSerial>> {
    let is_empty = stretches.iter().all(|stretch| stretch.events.is_empty());
    let make = move || {
        let (mut outputs, mut unfinished, mut items) = (Vec::new(), Vec::new(), 0);
        for stretch in &stretches {
            let mut output = Output::new(stretch, Vec::new());
            for event in &stretch.events {
                // Each stream gets one, so that it is not always the same that goes without.
                if items >= SLICE_ITEMS && (!output.rows.is_empty() || items >= 10 * SLICE_ITEMS) {
                    output.through = event.sequence - 1;
                    unfinished.push(stretch.organization);
                    break;
                }
                let made = catalog.of(&event.event_type).notification(event);
                items += made
                    .iter()
                    .flat_map(|(_, addressed)| addressed)
                    .map(|to| 1 + to.exceptions.len())
                    .sum::<usize>();
                output.rows.extend(made);
            }
            outputs.push(output);
        }
        (outputs, unfinished)
    };
    let (outputs, unfinished) = if is_empty {
        make()
    } else {
        prepare(make).await?
    };

    let write = async move |tx: Tx| {
        let (mut rows, mut positions) = (Vec::new(), Vec::new());
        for (output, position) in Output::claim(&tx, Reader::Inbox, outputs).await? {
            positions.push(ReaderPosition {
                sequence: output.through,
                ..position
            });
            rows.extend(output.rows);
        }
        tx.add_notifications(&rows).await?;
        tx.set_positions(&positions).await
    };
    store.write_secondary(write).await?;
    Ok(unfinished)
}
