//! Publishing the rows of the application's `tidings_outbox` table.
//!
//! A row is removed only after its events are on disk, and they have its id. So one that is read again, after a crash
//! or by two nodes around a takeover, is a duplicate, and nothing needs a lock.

use std::{collections::HashMap, time::Duration};

use tidings_engine::OrganizationSerial;
use tidings_store::{Outbox, OutboxRow};
use tokio::task::JoinSet;

use crate::{
    app::App,
    catalog::Catalog,
    error::{Error, Result},
    operations::{access::find_organization, events},
    publish::read::{self, Form, MAX_BODY_BYTES, Posted},
    schema::Budget,
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A batch takes no further row once it has this many.
const BATCH_EVENTS: usize = 250;

/// By the row's position.
type Rows<T> = Vec<(i64, Result<T>)>;

pub async fn run(app: App, outbox: Outbox) {
    let mut last_failure = None;
    loop {
        let may_drain = app.cluster.held().has_first() && app.cluster.is_fresh() && !app.installation.is_held();
        let result = if may_drain { round(&app, &outbox).await } else { Ok(false) };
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

/// Returns whether there were any rows.
async fn round(app: &App, outbox: &Outbox) -> Result<bool> {
    let mut by_organization = HashMap::<_, Vec<_>>::new();
    for row in outbox.rows(MAX_BODY_BYTES).await? {
        by_organization.entry(row.organization.clone()).or_default().push(row);
    }
    if by_organization.is_empty() {
        return Ok(false);
    }
    app.forget_if_stale();
    let each: JoinSet<_> = by_organization.into_iter().map(|(id, rows)| publish(app.clone(), id, rows)).collect();
    let mut settled = Vec::new();
    for results in each.join_all().await {
        for (position, result) in results? {
            settled.push((position, result.map_err(|error| error.to_string().replace('\0', ""))));
        }
    }
    if let rows @ 1.. = settled.iter().filter(|(_, result)| result.is_err()).count() {
        tracing::warn!(rows, "rows of the outbox were refused; the `error` of each says why");
    }
    outbox.settle(settled).await?;
    Ok(true)
}

/// One organization's rows, in their order. It fails only for a reason that is not a row's.
async fn publish(app: App, id: String, rows: Vec<OutboxRow>) -> Result<Rows<()>> {
    let organization = match refusal(find_organization(&app, &id).await)? {
        Ok(organization) => organization,
        Err(error) => return Ok(rows.iter().map(|row| (row.position, Err(error.clone()))).collect()),
    };
    let catalog = app.catalog().await?;
    let read_all = move || rows.iter().map(|row| (row.position, read_row(row, &catalog))).collect();
    let rows: Rows<Posted> = tokio::task::spawn_blocking(read_all).await.map_err(|_| Error::Stopping)?;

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

/// As one batch if it can be, since a row alone waits for a flush.
async fn commit_rows(app: &App, organization: OrganizationSerial, rows: Rows<Posted>) -> Result<Rows<()>> {
    let valid = || rows.iter().filter_map(|(_, posted)| posted.as_ref().ok());
    let drafts = valid().flat_map(|posted| posted.drafts.clone()).collect();
    let all = Posted { drafts, is_batch: true, bytes: valid().map(|posted| posted.bytes).sum() };
    let all_are_in = commit(app, organization, all).await?.is_ok();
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
    let body = row.event.as_ref().ok_or_else(|| Error::TooLarge("A row's event may be at most 16 MiB".into()))?;
    let mut posted = read::events(body.as_bytes(), &Form::Json, catalog, &Budget::for_request())?;
    for (index, draft) in posted.drafts.iter_mut().enumerate() {
        draft.id.get_or_insert_with(|| if posted.is_batch { format!("{}-{index}", row.id) } else { row.id.clone() });
    }
    Ok(posted)
}

async fn commit(app: &App, organization: OrganizationSerial, posted: Posted) -> Result<Result<()>> {
    refusal(events::commit(app, organization, posted).await.map(drop))
}

/// Parts what may go away by itself from what is wrong with a row.
fn refusal<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.may_pass() => Err(error),
        other => Ok(other),
    }
}
