//! Putting rows back in the queue once the organization or resource that they wait for exists.
//!
//! A *scan* reads the rows that have an `error`, a page at a time, and
//! writes only those whose wait is over. It keeps nothing that a restart or another node would
//! miss. The table has no index for it, so a scan begins only when something has been created or a
//! row has begun to wait, and scans take a small share of the time however many rows wait.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tidings_events::error::Result;
use tidings_store::{CreationMark, Outbox, OutboxSpan, RejectedOutboxRow, Store};
use tokio::time::Instant;

use super::{
    deleted::{self, Clearer, IdOwner},
    waiting::{self, Wait},
};

/// The number of rows that a scan reads at a time.
const PAGE_ROWS: usize = 5000;
/// Limits the rows that one page puts back. The removal of published rows waits while they are
/// written.
const MAX_CHANGED_ROWS: usize = 500;

/// After a scan, the next one waits this many times as long as the scan took to read its rows, but
/// from [`MIN_REST`] to [`MAX_REST`].
const REST_FACTOR: u32 = 10;
const MIN_REST: Duration = Duration::from_millis(200);
const MAX_REST: Duration = Duration::from_secs(60);

/// A scan that followed a creation is repeated after this time, because nodes can commit resources
/// out of the order of their serials, which the creation mark does not show.
const REPEAT_AFTER: Duration = Duration::from_secs(5);
/// A scan begins after this time even if nothing seems to have been created, in case the creation
/// mark has missed something.
const MAX_INTERVAL: Duration = Duration::from_secs(300);

/// Asks for another scan, although nothing may have been created. Clones share the request.
#[derive(Clone, Default)]
pub(super) struct ScanRequest(Arc<AtomicBool>);

impl ScanRequest {
    pub fn set(&self) {
        self.0.store(true, Ordering::Release);
    }

    fn take(&self) -> bool {
        self.0.swap(false, Ordering::Acquire)
    }
}

/// Decides when a scan is due, and runs it a page at a time.
pub(super) struct Requeuer {
    clearer: Clearer,
    request: ScanRequest,
    /// The store's creation mark when the last scan began. It changes when an organization or a
    /// resource is created. It is `None` if a scan is due whatever the mark.
    mark: Option<CreationMark>,
    /// The scan that is under way.
    scan: Option<Scan>,
    /// No scan begins before this time.
    earliest_start: Instant,
    /// From this time on, a scan is due even if the mark has not changed.
    latest_start: Instant,
}

#[derive(Default)]
struct Scan {
    /// The scan has dealt with the rows up to this position.
    last_position: i64,
    /// The time spent on pages that changed no row, which decides the rest after the scan.
    reading_time: Duration,
}

/// What came of one page of a scan.
#[derive(Default)]
pub(super) struct RequeuedPage {
    /// The rows that are pending again.
    pub rows: Vec<OutboxSpan>,
    /// Whether the scan goes on.
    pub has_more: bool,
}

impl Requeuer {
    pub fn new(clearer: Clearer, request: ScanRequest) -> Self {
        Self {
            clearer,
            request,
            mark: None,
            scan: None,
            earliest_start: Instant::now(),
            latest_start: Instant::now(),
        }
    }

    /// Takes one page, if a scan is due or under way.
    pub async fn step(&mut self, store: &Store, outbox: &Outbox) -> Result<RequeuedPage> {
        if self.scan.is_none() {
            self.begin_if_due(store, outbox).await?;
        }
        let Some(scan) = &mut self.scan else {
            return Ok(RequeuedPage::default());
        };
        let page = scan.take_page(store, outbox, &self.request).await?;
        if page.has_more {
            return Ok(page);
        }

        let rest = (scan.reading_time * REST_FACTOR).clamp(MIN_REST, MAX_REST);
        self.earliest_start = Instant::now() + rest;
        self.scan = None;
        Ok(page)
    }

    async fn begin_if_due(&mut self, store: &Store, outbox: &Outbox) -> Result<()> {
        let now = Instant::now();
        if now < self.earliest_start {
            return Ok(());
        }

        if self.request.take() {
            self.mark = None;
        }
        let mark = Some(store.read(async |tx| tx.creation_mark().await).await?);
        let has_changed = mark != self.mark;
        if has_changed || now >= self.latest_start {
            self.clearer.clear_reused_ids(store, outbox).await?;
            self.mark = mark;
            self.scan = Some(Scan::default());

            let interval = if has_changed {
                REPEAT_AFTER
            } else {
                MAX_INTERVAL
            };
            self.latest_start = now + interval;
        }
        self.earliest_start = now + MIN_REST;
        Ok(())
    }
}

impl Scan {
    /// Reads the next page of rejected rows, and changes those whose wait is over. If one of them
    /// is locked, it sets `request`.
    async fn take_page(
        &mut self,
        store: &Store,
        outbox: &Outbox,
        request: &ScanRequest,
    ) -> Result<RequeuedPage> {
        let began = Instant::now();
        let rows = outbox.rejected_rows(self.last_position, PAGE_ROWS).await?;
        let Some(mut last_position) = rows.last().map(|row| row.position) else {
            self.reading_time += began.elapsed();
            return Ok(RequeuedPage::default());
        };
        let mut has_more = rows.len() == PAGE_ROWS;

        let mut changes = new_errors(store, rows).await?;
        if changes.len() > MAX_CHANGED_ROWS {
            changes.truncate(MAX_CHANGED_ROWS);
            let (last_changed, _) = &changes[MAX_CHANGED_ROWS - 1];
            last_position = last_changed.position;
            has_more = true;
        }

        let mut requeued = Vec::new();
        for (row, new_error) in &changes {
            if new_error.is_none() {
                requeued.push(OutboxSpan {
                    organization: row.organization.clone(),
                    positions: row.position..=row.position,
                });
            }
        }

        // Time that is spent putting rows back is useful, and so does not lengthen the rest.
        if changes.is_empty() {
            self.reading_time += began.elapsed();
        } else {
            let skipped = outbox.replace_errors(changes).await?;
            if !skipped.is_empty() {
                request.set();
            }
        }
        self.last_position = last_position;
        Ok(RequeuedPage {
            rows: requeued,
            has_more,
        })
    }
}

/// Returns the rows whose wait is over, each with its new error. That is `None` for a row which is
/// to be published.
async fn new_errors(
    store: &Store,
    rows: Vec<RejectedOutboxRow>,
) -> Result<Vec<(RejectedOutboxRow, Option<String>)>> {
    let waits: Vec<_> = rows
        .into_iter()
        .filter_map(|row| Some((Wait::parse(&row.error)?, row)))
        .collect();
    let ids = waits
        .iter()
        .map(|(_, row)| row.organization.as_str())
        .collect();
    let owners = deleted::owners(store, ids).await?;

    let awaited_resources =
        waits
            .iter()
            .filter_map(|(wait, row)| match owners.get(&row.organization)? {
                IdOwner::First(organization) | IdOwner::Successor(organization, _) => {
                    Some((*organization, wait.resource.clone()?))
                }
                IdOwner::NotYet | IdOwner::Deleted(_) => None,
            });
    let existing = waiting::existing_resources(store, awaited_resources.collect()).await?;

    let mut changes = Vec::new();
    for (wait, row) in waits {
        // A successor exists before its first row, so a row that waits for the organization is its
        // predecessor's.
        let may_belong_to_successor = wait.resource.is_some() && !wait.is_from_first_release;
        let organization = match owners.get(&row.organization) {
            None | Some(IdOwner::NotYet) => continue,
            Some(IdOwner::First(organization)) => *organization,
            Some(IdOwner::Successor(organization, _)) if may_belong_to_successor => *organization,
            Some(IdOwner::Deleted(_) | IdOwner::Successor(..)) => {
                changes.push((row, Some(deleted::ERROR.into())));
                continue;
            }
        };

        let is_wait_over = wait
            .resource
            .is_none_or(|id| existing.contains(&(organization, id)));
        if is_wait_over {
            changes.push((row, None));
        }
    }
    Ok(changes)
}
