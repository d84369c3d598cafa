//! Searching a stream for words and phrases.

use std::time::Duration;

use tidings_engine::search;
use tidings_events::{
    error::{Error, Result},
    view::EventView,
};
use tidings_store::{Event, MAX_PAGE_BYTES, Order, Page, PageRequest, SearchCoverage, Tx};

use super::{Listing, Streams, page};
use crate::{
    access::{EventRead, Within},
    query::EventQuery,
};

/// Limits the words and phrases in a search, since each may have to be looked for in the whole text
/// of an event.
const MAX_PHRASES: usize = 1000;
/// A search may miss events that are younger than this. It is more than the index lags behind on a
/// busy node.
const MAX_INDEX_LAG: Duration = Duration::from_mins(2);

impl Streams {
    /// Returns the events that have every word, `"phrase"` and `prefix*` of `text`, newest first. A
    /// text with no word in it finds nothing.
    pub async fn search(
        &self,
        permit: Within<EventRead>,
        query: EventQuery,
        text: &str,
        request: PageRequest,
    ) -> Result<Page<EventView>> {
        let mut filter = query.into_filter(&permit.caller)?;
        filter.phrases = search::parse(text);
        if filter.phrases.is_empty() {
            return Ok(Page {
                items: Vec::new(),
                next: None,
            });
        }
        if filter.phrases.len() > MAX_PHRASES {
            let problem = format!("must have at most {MAX_PHRASES} different words and phrases");
            return Err(Error::invalid("q", problem));
        }

        let organization = permit.organization;
        let catalog = self.catalog.get().await?;
        let must_cover_until = self.clock.now() - MAX_INDEX_LAG;

        let read = async move |tx: Tx| -> Result<_> {
            // While the index is being rebuilt, a result from the index alone would look complete
            // and not be.
            let coverage = tx.search_coverage(organization, must_cover_until).await?;
            filter.reads_unindexed = match coverage {
                SearchCoverage::Current => false,
                SearchCoverage::Behind => true,
                SearchCoverage::FarBehind => {
                    return Err(Error::Overloaded("events that search has yet to index"));
                }
            };

            page::read(&tx, organization, &filter, None, request, MAX_PAGE_BYTES).await
        };
        let render =
            move |listing: Listing<Event>| listing.into_views(&catalog, Order::NewestFirst).page;
        self.long_reads
            .read_and_render(organization, read, render)
            .await
    }
}
