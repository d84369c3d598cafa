//! Keeping the search index in step with the events.

use tidings_engine::search::Words;
use tidings_store::{Event, Facets, Indexed, StoreError, Untaken};

use super::prepare;
use crate::{app::App, error::Result};

fn words(event: &Event) -> Words {
    let mut words = Words::default();
    let actor = event.context.actor.iter().flat_map(|it| [&it.kind, &it.id, &it.name, &it.email, &it.address]);
    words.add(event.event_type.as_str());
    event.subject.iter().chain(actor.flatten()).for_each(|text| words.add(text));
    event.data.iter().for_each(|data| words.add_json(data.as_str()));
    words.bounded()
}

pub(super) async fn take(app: &App, stretches: Vec<Untaken>) -> Result<()> {
    let store = app.store.clone();
    let indexed = move |Untaken { organization, after, through, events, .. }| {
        let document =
            |it: Event| (it.sequence, store.document(organization, it.sequence, &Facets::of(&it), &words(&it)));
        Indexed { organization, after, through, documents: events.into_iter().map(document).collect() }
    };
    Ok(app.store.index(prepare(|| stretches.into_iter().map(indexed).collect()).await?).await?)
}

/// Takes out the events that retention and erasures have removed, `slice` at a time.
pub async fn trim(app: &App, slice: usize) -> Result<(), StoreError> {
    let held = app.cluster.held();
    let mut trims = app.store.read(async move |tx| tx.index_trims(held).await).await?;
    while !trims.is_empty() {
        trims = app.store.trim_index(trims, slice).await?;
    }
    Ok(())
}
