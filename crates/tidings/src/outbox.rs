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
    time::Duration,
};

use tidings_engine::OrganizationSerial;
use tidings_store::{Outbox, OutboxRow};
use tokio::task::JoinSet;

pub use self::deleted::{note_outbox, refuse_predecessors_rows};
use self::{deleted::Owner, revisit::Revisit};
use crate::{
    app::App,
    catalog::Catalog,
    error::{Error, Result},
    operations::events,
    publish::read::{self, Form, MAX_BODY_BYTES, Posted},
    schema::Budget,
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A batch takes no further row once it has this many.
const BATCH_EVENTS: usize = 250;

/// By the row's position: what has become of it so far, or the `error` that it gets.
type Rows<T> = Vec<(i64, Result<T, String>)>;

pub async fn run(app: App, outbox: Outbox) {
    let mut last_failure = None;
    let mut revisit = Revisit::new();
    loop {
        let may_drain =
            app.cluster.held().has_first() && app.cluster.is_fresh() && !app.installation.is_held();
        let result = if may_drain {
            step(&app, &outbox, &mut revisit).await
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
                app.metrics.outbox_failures.inc();
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

/// Returns whether there is more to do at once.
async fn step(app: &App, outbox: &Outbox, revisit: &mut Revisit) -> Result<bool> {
    let is_revisiting = revisit.step(app, outbox).await?;
    let had_rows = round(app, outbox).await?;
    Ok(is_revisiting || had_rows)
}

/// Returns whether there were any rows.
async fn round(app: &App, outbox: &Outbox) -> Result<bool> {
    let mut by_organization = HashMap::<_, Vec<_>>::new();
    for row in outbox.rows(MAX_BODY_BYTES).await? {
        by_organization
            .entry(row.organization.clone())
            .or_default()
            .push(row);
    }
    if by_organization.is_empty() {
        return Ok(false);
    }
    app.forget_if_stale();
    let owners = deleted::owners(app, by_organization.keys().map(String::as_str).collect()).await?;
    let mut settled = Vec::new();
    let mut each = JoinSet::new();
    for (id, mut rows) in by_organization {
        let error = match owners.get(&id) {
            Some(Owner::First(organization)) => {
                each.spawn(publish(app.clone(), *organization, rows));
                continue;
            }
            Some(Owner::Successor(organization, deletion)) => {
                deleted::keep_successors_rows(app, outbox, deletion, &mut rows).await?;
                each.spawn(publish(app.clone(), *organization, rows));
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
    outbox.settle(settled).await?;
    Ok(true)
}

/// One organization's rows, in their order. It fails only for a reason that is not a row's.
async fn publish(
    app: App,
    organization: OrganizationSerial,
    rows: Vec<OutboxRow>,
) -> Result<Rows<()>> {
    let catalog = app.catalog().await?;
    let read_all = move || {
        rows.iter()
            .map(|row| (row.position, read_row(row, &catalog).map_err(describe)))
            .collect()
    };
    let mut rows: Rows<Posted> = tokio::task::spawn_blocking(read_all)
        .await
        .map_err(|_| Error::Stopping)?;
    hold_back_early_rows(&app, organization, &mut rows).await?;

    let (mut results, mut rows) = (Vec::new(), rows.into_iter().peekable());
    while rows.peek().is_some() {
        let (mut some, mut count) = (Vec::new(), 0);
        while let Some(row) = rows.next_if(|_| count < BATCH_EVENTS) {
            count += row.1.as_ref().map_or(0, |posted| posted.drafts.len());
            some.push(row);
        }
        results.extend(commit_rows(&app, organization, some).await?);
    }
    Ok(results)
}

/// Has the rows wait that name a resource which does not exist yet. One read finds them all, where
/// the committer would refuse them one commit at a time.
async fn hold_back_early_rows(
    app: &App,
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
    let existing = waiting::existing_resources(app, named).await?;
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
    app: &App,
    organization: OrganizationSerial,
    rows: Rows<Posted>,
) -> Result<Rows<()>> {
    let valid = || rows.iter().filter_map(|(_, posted)| posted.as_ref().ok());
    let drafts = valid().flat_map(|posted| posted.drafts.clone()).collect();
    let all = Posted::batch(drafts, valid().map(|posted| posted.bytes).sum());
    let all_are_in = all.drafts.is_empty() || commit(app, organization, all).await?.is_ok();
    let mut results = Vec::new();
    for (position, posted) in rows {
        let result = match posted {
            Ok(posted) if !all_are_in => commit(app, organization, posted).await?,
            other => other.map(drop),
        };
        results.push((position, result));
    }
    Ok(results)
}

fn read_row(row: &OutboxRow, catalog: &Catalog) -> Result<Posted> {
    let body = row
        .event
        .as_ref()
        .ok_or_else(|| Error::TooLarge("A row's event may be at most 16 MiB".into()))?;
    let mut posted = read::events(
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

/// The outer error may go away by itself. The inner one is what is wrong with the row.
async fn commit(
    app: &App,
    organization: OrganizationSerial,
    posted: Posted,
) -> Result<Result<(), String>> {
    match events::commit(app, organization, posted).await {
        Ok(_) => Ok(Ok(())),
        Err(error) if error.may_pass() => Err(error),
        Err(Error::NotFound("organization")) => Ok(Err(deleted::ERROR.into())),
        Err(error) => Ok(Err(describe(error))),
    }
}

/// A row's `error`. Whoever may read the table may publish, which is no right to read other events.
fn describe(error: Error) -> String {
    error.hiding_unless(|_| false).to_string().replace('\0', "")
}
