//! Keeping the search index in step with the events.

use tidings_store::{Indexed, StoreError, Untaken};

use super::prepare;
use crate::{app::App, error::Result};

pub(super) async fn take(app: &App, stretches: Vec<Untaken>) -> Result<()> {
    let store = app.store.clone();
    let indexed = move |Untaken {
                            organization,
                            after,
                            through,
                            events,
                            ..
                        }| {
        let documents = events
            .iter()
            .map(|event| store.search_document(event))
            .collect();
        Indexed {
            organization,
            after,
            through,
            documents,
        }
    };
    Ok(app
        .store
        .index(prepare(|| stretches.into_iter().map(indexed).collect()).await?)
        .await?)
}

/// Takes out the events that retention and erasures have removed, `slice` at a time.
pub async fn trim(app: &App, slice: usize) -> Result<(), StoreError> {
    let held = app.cluster.held();
    let mut trims = app
        .store
        .read(async move |tx| tx.index_trims(held).await)
        .await?;
    while !trims.is_empty() {
        trims = app.store.trim_index(trims, slice).await?;
    }
    Ok(())
}
