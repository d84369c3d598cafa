//! Putting rows back in the queue once the organization or resource that they wait for exists.
//!
//! A *pass* reads the rows that have an `error`, a page between two rounds of the drain, and writes
//! only those whose wait is over. It keeps nothing that a restart or another node would miss. The
//! table has no index for it, so a pass begins only when something has been created, and passes
//! take a small share of the time however many rows wait.

use std::time::Duration;

use tidings_events::error::Result;
use tidings_store::{CreationMark, Outbox, RejectedOutboxRow, Store};
use tokio::time::Instant;

use super::{
    deleted::{self, Owner},
    waiting::{self, Wait},
};

const PAGE_ROWS: usize = 5000;
/// Rows that are put back are older than the queue's others, so this leaves half of each round to
/// those.
const MAX_CHANGED_ROWS: usize = 500;

/// After a pass, the next waits this many times as long as it took to read its rows, within these
/// bounds.
const REST_FACTOR: u32 = 10;
const MIN_REST: Duration = Duration::from_millis(200);
const MAX_REST: Duration = Duration::from_secs(60);

/// Nodes can commit resources out of the order of their serials, which the creation mark does not
/// show. So a pass that followed a creation is repeated soon, and there is one now and then in any
/// case.
const REPEAT_AFTER: Duration = Duration::from_secs(5);
const MAX_INTERVAL: Duration = Duration::from_secs(300);

pub(super) struct Revisit {
    /// As it was when the last pass began.
    mark: Option<CreationMark>,
    pass: Option<Pass>,
    earliest_start: Instant,
    latest_start: Instant,
}

#[derive(Default)]
struct Pass {
    last_position: i64,
    reading_time: Duration,
}

impl Revisit {
    pub fn new() -> Self {
        Self {
            mark: None,
            pass: None,
            earliest_start: Instant::now(),
            latest_start: Instant::now(),
        }
    }

    /// Takes one page, if a pass is due or under way. Returns whether the pass goes on.
    pub async fn step(&mut self, store: &Store, outbox: &Outbox) -> Result<bool> {
        if self.pass.is_none() {
            self.begin_if_due(store, outbox).await?;
        }
        let Some(pass) = &mut self.pass else {
            return Ok(false);
        };
        if pass.take_page(store, outbox).await? {
            return Ok(true);
        }
        self.earliest_start =
            Instant::now() + (pass.reading_time * REST_FACTOR).clamp(MIN_REST, MAX_REST);
        self.pass = None;
        Ok(false)
    }

    async fn begin_if_due(&mut self, store: &Store, outbox: &Outbox) -> Result<()> {
        let now = Instant::now();
        if now < self.earliest_start {
            return Ok(());
        }
        let mark = Some(store.read(async |tx| tx.creation_mark().await).await?);
        let has_changed = mark != self.mark;
        if has_changed || now >= self.latest_start {
            deleted::clear_reused_ids(store, outbox).await?;
            self.mark = mark;
            self.pass = Some(Pass::default());
            self.latest_start = now
                + if has_changed {
                    REPEAT_AFTER
                } else {
                    MAX_INTERVAL
                };
        }
        self.earliest_start = now + MIN_REST;
        Ok(())
    }
}

impl Pass {
    /// Returns whether there may be more rows.
    async fn take_page(&mut self, store: &Store, outbox: &Outbox) -> Result<bool> {
        let began = Instant::now();
        let rows = outbox.rejected_rows(self.last_position, PAGE_ROWS).await?;
        let Some(mut last_position) = rows.last().map(|row| row.position) else {
            self.reading_time += began.elapsed();
            return Ok(false);
        };
        let mut has_more = rows.len() == PAGE_ROWS;
        let mut changes = new_errors(store, rows).await?;
        if changes.len() > MAX_CHANGED_ROWS {
            changes.truncate(MAX_CHANGED_ROWS);
            last_position = changes[MAX_CHANGED_ROWS - 1].0.position;
            has_more = true;
        }
        // Time that puts rows back is no reason to rest.
        if changes.is_empty() {
            self.reading_time += began.elapsed();
        } else {
            outbox.replace_errors(changes).await?;
        }
        self.last_position = last_position;
        Ok(has_more)
    }
}

/// The rows whose wait is over, each with its new error: none if it is to be published.
async fn new_errors(
    store: &Store,
    rows: Vec<RejectedOutboxRow>,
) -> Result<Vec<(RejectedOutboxRow, Option<String>)>> {
    let waits: Vec<_> = rows
        .into_iter()
        .filter_map(|row| Some((Wait::read(&row.error)?, row)))
        .collect();
    let owners = deleted::owners(
        store,
        waits
            .iter()
            .map(|(_, row)| row.organization.as_str())
            .collect(),
    )
    .await?;
    let named = waits
        .iter()
        .filter_map(|(wait, row)| match owners.get(&row.organization)? {
            Owner::First(organization) | Owner::Successor(organization, _) => {
                Some((*organization, wait.resource.clone()?))
            }
            Owner::NotYet | Owner::Deleted(_) => None,
        });
    let existing = waiting::existing_resources(store, named.collect()).await?;

    let mut changes = Vec::new();
    for (wait, row) in waits {
        // A successor exists before its first row, so a row that waits for the organization is its
        // predecessor's.
        let may_be_successors = wait.resource.is_some() && !wait.is_from_first_release;
        let organization = match owners.get(&row.organization) {
            None | Some(Owner::NotYet) => continue,
            Some(Owner::First(organization)) => *organization,
            Some(Owner::Successor(organization, _)) if may_be_successors => *organization,
            Some(Owner::Deleted(_) | Owner::Successor(..)) => {
                changes.push((row, Some(deleted::ERROR.into())));
                continue;
            }
        };
        if wait
            .resource
            .is_none_or(|id| existing.contains(&(organization, id)))
        {
            changes.push((row, None));
        }
    }
    Ok(changes)
}
