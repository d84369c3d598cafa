//! Adding events to the search index.

use tidings_events::error::Result;
use tidings_store::{IndexBatch, ReaderBatch, Store};

use super::prepare;

pub(super) async fn take(store: &Store, stretches: Vec<ReaderBatch>) -> Result<()> {
    let indexer = store.clone();
    let to_documents = move |ReaderBatch {
                                 organization,
                                 after,
                                 through,
                                 events,
                                 ..
                             }| {
        let documents = events
            .iter()
            .map(|event| indexer.search_document(event))
            .collect();
        IndexBatch {
            organization,
            after,
            through,
            documents,
        }
    };
    let batches = prepare(|| stretches.into_iter().map(to_documents).collect()).await?;
    Ok(store.add_to_index(batches).await?)
}
