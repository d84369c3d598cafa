//! Publishing one organization's rows of the outbox, in their order.

use std::collections::HashSet;

use tidings_engine::OrganizationSerial;
use tidings_events::{
    catalog::Catalog,
    error::{Error, Result},
    publication::{self, ContentMode, ParsedPublication},
    schema::SchemaBudget,
};
use tidings_pipeline::blocking::run_blocking;
use tidings_store::OutboxRow;

use super::{
    OutboxDrain, deleted,
    waiting::{self, ResourceKey},
};

/// A batch takes no further row once it has this many events.
const EVENTS_PER_BATCH: usize = 250;

/// A row's position, and the `error` that it gets unless it was published.
pub(super) type RowResult = (i64, Result<(), String>);

struct ParsedRow {
    position: i64,
    /// The row's events, or the `error` that it gets.
    events: Result<ParsedPublication, String>,
}

impl ParsedRow {
    fn valid_events(&self) -> Option<&ParsedPublication> {
        self.events.as_ref().ok()
    }
}

impl OutboxDrain {
    /// Publishes an organization's rows, and says what became of each. It fails only for a reason
    /// that is no row's fault.
    pub(super) async fn publish_rows(
        self,
        organization: OrganizationSerial,
        rows: Vec<OutboxRow>,
    ) -> Result<Vec<RowResult>> {
        let catalog = self.catalog.get().await?;
        let parse_all = move || {
            let parse = |row: &OutboxRow| ParsedRow {
                position: row.position,
                events: parse_events(row, &catalog).map_err(row_error),
            };
            rows.iter().map(parse).collect()
        };
        let mut rows: Vec<ParsedRow> = run_blocking(parse_all).await?;
        self.defer_early_rows(organization, &mut rows).await?;

        let mut results = Vec::new();
        let mut remaining = rows.into_iter();
        while let Some(batch) = next_batch(&mut remaining) {
            let batch_results = self.commit_batch(organization, batch).await?;
            results.extend(batch_results);
        }
        Ok(results)
    }

    /// Makes the rows wait that name a resource which does not exist yet. One read finds them all,
    /// where the committer would reject them one commit at a time.
    async fn defer_early_rows(
        &self,
        organization: OrganizationSerial,
        rows: &mut [ParsedRow],
    ) -> Result<()> {
        let named: HashSet<ResourceKey> = rows
            .iter()
            .filter_map(ParsedRow::valid_events)
            .flat_map(|publication| &publication.drafts)
            .filter_map(|draft| draft.resource.as_ref())
            .map(|resource| (organization, resource.id.clone()))
            .collect();
        let existing = waiting::existing_resources(&self.store, named).await?;

        for row in rows {
            if let Some(publication) = row.valid_events()
                && let Some(error) = missing_resource_error(organization, publication, &existing)
            {
                row.events = Err(error);
            }
        }
        Ok(())
    }

    /// Commits the rows together, since each commit waits for a flush. If that is rejected, it
    /// commits them one by one, to find those that are at fault.
    async fn commit_batch(
        &self,
        organization: OrganizationSerial,
        rows: Vec<ParsedRow>,
    ) -> Result<Vec<RowResult>> {
        let mut drafts = Vec::new();
        let mut bytes = 0;
        for publication in rows.iter().filter_map(ParsedRow::valid_events) {
            drafts.extend_from_slice(&publication.drafts);
            bytes += publication.body_bytes;
        }
        let is_batch_stored = if drafts.is_empty() {
            true
        } else {
            let batch = ParsedPublication::batch(drafts, bytes);
            self.commit(organization, batch).await?.is_ok()
        };

        let mut results = Vec::new();
        for row in rows {
            let result = match row.events {
                Ok(_) if is_batch_stored => Ok(()),
                Ok(publication) => self.commit(organization, publication).await?,
                Err(error) => Err(error),
            };
            results.push((row.position, result));
        }
        Ok(results)
    }

    /// Commits events. The outer error is one that may go away by itself. The inner one says what
    /// is wrong with the events.
    async fn commit(
        &self,
        organization: OrganizationSerial,
        publication: ParsedPublication,
    ) -> Result<Result<(), String>> {
        match self.publishing.commit(organization, publication).await {
            Ok(_) => Ok(Ok(())),
            Err(error) if error.is_transient() => Err(error),
            Err(Error::NotFound("organization")) => Ok(Err(deleted::ERROR.into())),
            Err(error) => Ok(Err(row_error(error))),
        }
    }
}

/// Takes the rows of the next batch, or returns `None` if there are no more.
fn next_batch(rows: &mut impl Iterator<Item = ParsedRow>) -> Option<Vec<ParsedRow>> {
    let mut batch = Vec::new();
    let mut event_count = 0;
    while event_count < EVENTS_PER_BATCH
        && let Some(row) = rows.next()
    {
        event_count += row
            .valid_events()
            .map_or(0, |publication| publication.drafts.len());
        batch.push(row);
    }
    if batch.is_empty() { None } else { Some(batch) }
}

/// Returns the `error` with which a row waits for the first of its resources that does not exist.
fn missing_resource_error(
    organization: OrganizationSerial,
    publication: &ParsedPublication,
    existing: &HashSet<ResourceKey>,
) -> Option<String> {
    for (index, draft) in publication.drafts.iter().enumerate() {
        if let Some(resource) = &draft.resource
            && !existing.contains(&(organization, resource.id.clone()))
        {
            let batch_index = publication.is_batch.then_some(index);
            return Some(waiting::for_resource(resource, batch_index));
        }
    }
    None
}

/// Parses and checks a row's events. Those that have no id get one that is made from the row's, so
/// that they are duplicates if the row is read again.
fn parse_events(row: &OutboxRow, catalog: &Catalog) -> Result<ParsedPublication> {
    let Some(body) = &row.event else {
        return Err(Error::TooLarge(
            "A row's event may be at most 16 MiB".into(),
        ));
    };
    let budget = SchemaBudget::for_request();
    let mut publication =
        publication::parse(body.as_bytes(), &ContentMode::Json, catalog, &budget)?;

    for (index, draft) in publication.drafts.iter_mut().enumerate() {
        if draft.id.is_none() {
            let id = if publication.is_batch {
                format!("{}-{index}", row.id)
            } else {
                row.id.clone()
            };
            draft.id = Some(id);
        }
    }
    Ok(publication)
}

/// Returns the text for a row's `error` column.
fn row_error(error: Error) -> String {
    // Whoever may use the table may publish, which gives no right to read other events.
    let error = error.hide_earlier_event_unless(|_| false);
    // PostgreSQL cannot store U+0000 as text.
    error.to_string().replace('\0', "")
}
