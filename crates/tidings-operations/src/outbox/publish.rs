//! Publishing one organization's rows of the outbox, in their order.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use tidings_engine::OrganizationSerial;
use tidings_events::{
    catalog::Catalog,
    error::{Error, Result},
    publication::{self, ContentMode, ParsedPublication},
    schema::SchemaBudget,
};
use tidings_pipeline::{blocking::run_blocking_for, catalog::CurrentCatalog};
use tidings_store::{OutboxRow, Store};

use super::{
    deleted,
    waiting::{self, ResourceKey},
};
use crate::events::Publishing;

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

/// Publishes rows for one organization.
pub(super) struct RowPublisher {
    pub store: Store,
    pub catalog: CurrentCatalog,
    pub publishing: Arc<Publishing>,
    pub organization: OrganizationSerial,
}

impl RowPublisher {
    /// Publishes rows in their order, and adds what became of each to `results`. It stops at a
    /// failure that may go away by itself, and the rows from there on get no result.
    pub async fn publish_rows(
        &self,
        rows: Vec<OutboxRow>,
        results: &mut Vec<RowResult>,
    ) -> Result<()> {
        let mut unparsed = VecDeque::from(rows);
        while !unparsed.is_empty() {
            // Events take far more memory once they are parsed, so that is done a batch at a time.
            let catalog = self.catalog.get().await?;
            let parse = move || {
                let batch = parse_batch(&mut unparsed, &catalog);
                (batch, unparsed)
            };
            let (mut batch, rest) = run_blocking_for(self.organization, parse).await?;
            unparsed = rest;

            self.defer_early_rows(&mut batch).await?;
            self.commit_batch(batch, results).await?;
        }
        Ok(())
    }

    /// Makes the rows wait that name a resource which does not exist yet. One read finds them all,
    /// where the committer would reject them one commit at a time.
    async fn defer_early_rows(&self, rows: &mut [ParsedRow]) -> Result<()> {
        let organization = self.organization;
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
    async fn commit_batch(&self, rows: Vec<ParsedRow>, results: &mut Vec<RowResult>) -> Result<()> {
        let valid: Vec<_> = rows.iter().filter_map(ParsedRow::valid_events).collect();
        let is_batch_stored = valid.len() > 1 && self.commit_together(&valid).await?;

        for row in rows {
            let result = match row.events {
                Ok(_) if is_batch_stored => Ok(()),
                Ok(publication) => self.commit_row(publication).await?,
                Err(error) => Err(error),
            };
            results.push((row.position, result));
        }
        Ok(())
    }

    /// Commits the events of several rows as one batch, and returns whether it was stored.
    async fn commit_together(&self, publications: &[&ParsedPublication]) -> Result<bool> {
        let mut drafts = Vec::new();
        let mut bytes = 0;
        for publication in publications {
            drafts.extend_from_slice(&publication.drafts);
            bytes += publication.body_bytes;
        }

        let batch = ParsedPublication::batch(drafts, bytes);
        match self.publishing.commit(self.organization, batch).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_transient() => Err(error),
            Err(_) => Ok(false),
        }
    }

    /// Commits one row's events. The outer error is one that may go away by itself. The inner one
    /// says what is wrong with the events.
    async fn commit_row(&self, publication: ParsedPublication) -> Result<Result<(), String>> {
        match self.publishing.commit(self.organization, publication).await {
            Ok(_) => Ok(Ok(())),
            Err(error) if error.is_transient() => Err(error),
            Err(Error::NotFound("organization")) => Ok(Err(deleted::ERROR.into())),
            Err(error) => Ok(Err(row_error(error))),
        }
    }
}

/// Takes the rows of the next batch, and parses them.
fn parse_batch(rows: &mut VecDeque<OutboxRow>, catalog: &Catalog) -> Vec<ParsedRow> {
    let mut batch = Vec::new();
    let mut event_count = 0;
    while event_count < EVENTS_PER_BATCH
        && let Some(row) = rows.pop_front()
    {
        let events = parse_events(&row, catalog).map_err(row_error);
        event_count += events
            .as_ref()
            .map_or(0, |publication| publication.drafts.len());
        batch.push(ParsedRow {
            position: row.position,
            events,
        });
    }
    batch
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
