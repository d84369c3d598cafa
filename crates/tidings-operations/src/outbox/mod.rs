//! Publishing the rows of the application's `tidings_outbox` table.
//!
//! A row is removed only after its events are on disk, and they have its id. So one that is read
//! again, after a crash or by two nodes around a takeover, is a duplicate, and nothing needs a
//! lock.
//!
//! A row that cannot be published gets an `error`, which takes it out of the queue. If it only came
//! before its organization or its resource, it [waits](waiting), and is [put back](revisit) once
//! that exists.

mod deleted;
mod revisit;
mod waiting;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tidings_engine::OrganizationSerial;
use tidings_events::{
    catalog::Catalog,
    error::{Error, Result},
    publication::{self, Form, MAX_BODY_BYTES, Posted},
    schema::Budget,
};
use tidings_pipeline::{
    cache::Caches, catalog::CurrentCatalog, cluster::Cluster, hold::StoreHold, metrics::Metrics,
};
use tidings_store::{Outbox, OutboxRow, Store};
use tokio::task::JoinSet;

use self::{deleted::Owner, revisit::Revisit};
use crate::events::Publishing;

pub use self::deleted::{OutboxGuard, note_outbox};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A batch takes no further row once it has this many.
const BATCH_EVENTS: usize = 250;

/// By the row's position: what has become of it so far, or the `error` that it gets.
type Rows<T> = Vec<(i64, Result<T, String>)>;

#[derive(Clone)]
pub struct OutboxDrain {
    pub store: Store,
    pub cluster: Cluster,
    pub hold: StoreHold,
    pub caches: Caches,
    pub catalog: CurrentCatalog,
    pub metrics: Arc<Metrics>,
    pub publishing: Arc<Publishing>,
}

impl OutboxDrain {
    pub async fn run(self, outbox: Outbox) {
        let mut last_failure = None;
        let mut revisit = Revisit::new();
        loop {
            let may_drain = self.cluster.held().has_first_partition()
                && self.cluster.is_fresh()
                && !self.hold.is_held();
            let result = if may_drain {
                self.step(&outbox, &mut revisit).await
            } else {
                Ok(false)
            };
            let failure = result.as_ref().err().map(ToString::to_string);
            match &failure {
                _ if failure == last_failure => {}
                Some(error) => tracing::error!(
                    error,
                    "the outbox cannot be drained, and will be tried again; `tidings outbox schema` prints its table"
                ),
                None => tracing::info!("the outbox is being drained again"),
            }
            last_failure = failure;
            match result {
                Ok(true) => {}
                Ok(false) => tokio::time::sleep(POLL_INTERVAL).await,
                Err(_) => {
                    self.metrics.outbox_failures.inc();
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    /// Returns whether there is more to do at once.
    async fn step(&self, outbox: &Outbox, revisit: &mut Revisit) -> Result<bool> {
        let is_revisiting = revisit.step(&self.store, outbox).await?;
        let had_rows = self.round(outbox).await?;
        Ok(is_revisiting || had_rows)
    }

    /// Returns whether there were any rows.
    async fn round(&self, outbox: &Outbox) -> Result<bool> {
        let mut by_organization = HashMap::<_, Vec<_>>::new();
        for row in outbox.pending_rows(MAX_BODY_BYTES).await? {
            by_organization
                .entry(row.organization.clone())
                .or_default()
                .push(row);
        }
        if by_organization.is_empty() {
            return Ok(false);
        }
        self.caches.invalidate_if_stale();
        let owners = deleted::owners(
            &self.store,
            by_organization.keys().map(String::as_str).collect(),
        )
        .await?;
        let mut settled = Vec::new();
        let mut each = JoinSet::new();
        for (id, mut rows) in by_organization {
            let error = match owners.get(&id) {
                Some(Owner::First(organization)) => {
                    each.spawn(self.clone().publish(*organization, rows));
                    continue;
                }
                Some(Owner::Successor(organization, deletion)) => {
                    deleted::keep_successors_rows(&self.store, outbox, deletion, &mut rows).await?;
                    each.spawn(self.clone().publish(*organization, rows));
                    continue;
                }
                Some(Owner::NotYet) => waiting::for_organization(),
                Some(Owner::Deleted(_)) => deleted::ERROR.into(),
                None => "There is no such organization, and none can have that id".into(),
            };
            settled.extend(rows.iter().map(|row| (row.position, Err(error.clone()))));
        }
        for results in each.join_all().await {
            settled.extend(results?);
        }
        if let rows @ 1.. = settled.iter().filter(|(_, result)| result.is_err()).count() {
            tracing::warn!(
                rows,
                "rows of the outbox were refused or must wait; the `error` of each says why"
            );
        }
        outbox.record_results(settled).await?;
        Ok(true)
    }

    /// One organization's rows, in their order. It fails only for a reason that is not a row's.
    async fn publish(
        self,
        organization: OrganizationSerial,
        rows: Vec<OutboxRow>,
    ) -> Result<Rows<()>> {
        let catalog = self.catalog.get().await?;
        let read_all = move || {
            rows.iter()
                .map(|row| (row.position, read_row(row, &catalog).map_err(describe)))
                .collect()
        };
        let mut rows: Rows<Posted> = tokio::task::spawn_blocking(read_all)
            .await
            .map_err(|_| Error::Stopping)?;
        self.hold_back_early_rows(organization, &mut rows).await?;

        let (mut results, mut rows) = (Vec::new(), rows.into_iter().peekable());
        while rows.peek().is_some() {
            let (mut some, mut count) = (Vec::new(), 0);
            while let Some(row) = rows.next_if(|_| count < BATCH_EVENTS) {
                count += row.1.as_ref().map_or(0, |posted| posted.drafts.len());
                some.push(row);
            }
            results.extend(self.commit_rows(organization, some).await?);
        }
        Ok(results)
    }

    /// Has the rows wait that name a resource which does not exist yet. One read finds them all,
    /// where the committer would refuse them one commit at a time.
    async fn hold_back_early_rows(
        &self,
        organization: OrganizationSerial,
        rows: &mut Rows<Posted>,
    ) -> Result<()> {
        let drafts = rows
            .iter()
            .filter_map(|(_, posted)| posted.as_ref().ok())
            .flat_map(|posted| &posted.drafts);
        let named: HashSet<_> = drafts
            .filter_map(|draft| Some((organization, draft.resource.as_ref()?.id.clone())))
            .collect();
        let existing = waiting::existing_resources(&self.store, named).await?;
        for (_, row) in rows {
            let Ok(posted) = row else { continue };
            let unknown = posted.drafts.iter().enumerate().find_map(|(index, draft)| {
                let named = draft
                    .resource
                    .as_ref()
                    .filter(|named| !existing.contains(&(organization, named.id.clone())))?;
                Some(waiting::for_resource(
                    named,
                    posted.is_batch.then_some(index),
                ))
            });
            if let Some(error) = unknown {
                *row = Err(error);
            }
        }
        Ok(())
    }

    /// As one batch if it can be, since a row alone waits for a flush.
    async fn commit_rows(
        &self,
        organization: OrganizationSerial,
        rows: Rows<Posted>,
    ) -> Result<Rows<()>> {
        let valid = || rows.iter().filter_map(|(_, posted)| posted.as_ref().ok());
        let drafts = valid().flat_map(|posted| posted.drafts.clone()).collect();
        let all = Posted::batch(drafts, valid().map(|posted| posted.bytes).sum());
        let all_are_in = all.drafts.is_empty() || self.commit(organization, all).await?.is_ok();
        let mut results = Vec::new();
        for (position, posted) in rows {
            let result = match posted {
                Ok(posted) if !all_are_in => self.commit(organization, posted).await?,
                other => other.map(drop),
            };
            results.push((position, result));
        }
        Ok(results)
    }

    /// The outer error may go away by itself. The inner one is what is wrong with the row.
    async fn commit(
        &self,
        organization: OrganizationSerial,
        posted: Posted,
    ) -> Result<Result<(), String>> {
        match self.publishing.commit(organization, posted).await {
            Ok(_) => Ok(Ok(())),
            Err(error) if error.may_pass() => Err(error),
            Err(Error::NotFound("organization")) => Ok(Err(deleted::ERROR.into())),
            Err(error) => Ok(Err(describe(error))),
        }
    }
}

fn read_row(row: &OutboxRow, catalog: &Catalog) -> Result<Posted> {
    let body = row
        .event
        .as_ref()
        .ok_or_else(|| Error::TooLarge("A row's event may be at most 16 MiB".into()))?;
    let mut posted = publication::events(
        body.as_bytes(),
        &Form::Json,
        catalog,
        &Budget::for_request(),
    )?;
    for (index, draft) in posted.drafts.iter_mut().enumerate() {
        draft.id.get_or_insert_with(|| {
            if posted.is_batch {
                format!("{}-{index}", row.id)
            } else {
                row.id.clone()
            }
        });
    }
    Ok(posted)
}

/// A row's `error`. Whoever may read the table may publish, which is no right to read other events.
fn describe(error: Error) -> String {
    error.hiding_unless(|_| false).to_string().replace('\0', "")
}
