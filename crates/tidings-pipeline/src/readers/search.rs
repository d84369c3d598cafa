//! The reader that adds events to the search index.

use tidings_events::error::Result;
use tidings_store::{IndexBatch, ReaderBatch, Store};

use crate::blocking::run_blocking;

pub(super) async fn index_events(store: &Store, batches: Vec<ReaderBatch>) -> Result<()> {
    let index_all = move || batches.into_iter().map(index_batch).collect();
    let index_batches = run_blocking(index_all).await?;

    Ok(store.add_to_index(index_batches).await?)
}

fn index_batch(batch: ReaderBatch) -> IndexBatch {
    IndexBatch::new(
        batch.organization,
        batch.after,
        batch.through,
        &batch.events,
    )
}
