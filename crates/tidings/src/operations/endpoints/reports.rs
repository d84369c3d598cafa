//! How endpoints have been doing. Nothing here takes longer for a long history or a large backlog.

use std::collections::HashMap;

use tidings_engine::{EndpointId, EndpointSerial, OrganizationSerial, RetryPolicy, Time, vocabulary};
use tidings_store::{Backlog, Counts, Endpoint, Failure, Page, PageRequest, Selection, Slot, Span, Stored, Tx};

use super::{EndpointView, find, views, views_of_all};
use crate::{
    app::App,
    directory::retry_policy,
    error::{Error, Result},
    operations::access::{Operator, OperatorManage, WebhookRead, Within},
};

/// Counting a backlog stops here: for each endpoint of a list, and for one by itself or all together.
const MAX_LISTED_WAITING: u32 = 1000;
const MAX_WAITING: u32 = 10_000;

vocabulary! {
    /// How far back a series goes.
    pub enum Reach {
        Hour = "hour",
        Day = "day",
        Week = "week",
        Month = "month",
    }
}

impl Reach {
    /// The span that is read, how many of those make a step, and how many steps there are.
    fn shape(self) -> (Span, u32, u32) {
        match self {
            Self::Hour => (Span::Minute, 1, 60),
            Self::Day => (Span::Hour, 1, 24),
            Self::Week => (Span::Hour, 4, 42),
            Self::Month => (Span::Hour, 24, 30),
        }
    }
}

/// Attempts over time. The last step holds the present.
pub struct Series {
    pub reach: Reach,
    /// Each with its start.
    pub steps: Vec<(Time, Counts)>,
    pub total: Counts,
}

impl Series {
    async fn read(tx: &Tx, endpoint: EndpointSerial, reach: Reach, now: Time) -> Result<Self> {
        let (span, in_step, steps) = reach.shape();
        let starts: Vec<_> = (0..in_step * steps).rev().map(|back| span.start_of(now) - span.length() * back).collect();
        let mut series = Self { reach, steps: Vec::new(), total: Counts::default() };
        for (index, counts) in tx.activity(endpoint, span, &starts).await?.into_iter().enumerate() {
            series.steps.extend(index.is_multiple_of(in_step as usize).then(|| (starts[index], Counts::default())));
            series.steps[index / in_step as usize].1 += counts;
            series.total += counts;
        }
        Ok(series)
    }
}

pub struct Report {
    pub endpoint: EndpointView,
    /// Its backlog may be longer than `endpoint` says.
    pub has_more_waiting: bool,
    /// Its own, or the server's.
    pub policy: RetryPolicy,
    /// While it is failing, or Tidings has deactivated it.
    pub failure: Option<Failure>,
    pub series: Series,
}

async fn reports(
    app: &App,
    tx: &Tx,
    page: Page<Stored<Endpoint>>,
    (reach, max_waiting): (Reach, u32),
    with_owners: bool,
) -> Result<Page<Report>> {
    let (now, mut items) = (app.clock.now(), Vec::new());
    let serials: Vec<_> = page.items.iter().map(Stored::<Endpoint>::serial).collect();
    let policies: Vec<_> = page.items.iter().map(|endpoint| retry_policy(endpoint, &app.config)).collect();
    let page = if with_owners {
        views_of_all(tx, page, max_waiting, now).await?
    } else {
        views(tx, page, max_waiting, now).await?
    };
    let details = policies.into_iter().zip(tx.last_failures(&serials).await?);
    for ((endpoint, serial), (policy, failure)) in page.items.into_iter().zip(serials).zip(details) {
        items.push(Report {
            has_more_waiting: endpoint.health.waiting == max_waiting as usize,
            policy,
            failure: failure.filter(|_| endpoint.health.failing_since.is_some() || endpoint.disabled_reason.is_some()),
            series: Series::read(tx, serial, reach, now).await?,
            endpoint,
        });
    }
    Ok(Page { items, next: page.next })
}

pub async fn get(app: &App, permit: Within<WebhookRead>, id: EndpointId, reach: Reach) -> Result<Report> {
    let parts = app.clone();
    app.long_read(permit.organization, async move |tx| {
        let page = Page { items: vec![find(&tx, permit.organization, &id).await?], next: None };
        reports(&parts, &tx, page, (reach, MAX_WAITING), false).await?.items.pop().ok_or(Error::NotFound("endpoint"))
    })
    .await
}

pub async fn list(app: &App, permit: Within<WebhookRead>, page: PageRequest) -> Result<Page<Report>> {
    let parts = app.clone();
    app.long_read(permit.organization, async move |tx| {
        let page = tx.endpoints(permit.organization, page).await?;
        reports(&parts, &tx, page, (Reach::Day, MAX_LISTED_WAITING), false).await
    })
    .await
}

/// Of all organizations.
pub async fn list_all(
    app: &App,
    _: Operator<OperatorManage>,
    which: Selection,
    page: PageRequest,
) -> Result<Page<Report>> {
    let parts = app.clone();
    app.long_read(OrganizationSerial::OPERATOR, async move |tx| {
        reports(&parts, &tx, tx.all_endpoints(which, page).await?, (Reach::Day, MAX_LISTED_WAITING), true).await
    })
    .await
}

/// By which people know the organization's endpoints.
pub async fn urls(app: &App, permit: Within<WebhookRead>) -> Result<HashMap<EndpointId, String>> {
    let parts = app.clone();
    let snapshot = app.store.read(async move |tx| parts.directory.current(&tx, permit.organization).await).await?;
    Ok(snapshot.endpoints.values().map(|target| (target.endpoint.id.clone(), target.endpoint.url.clone())).collect())
}

/// All endpoints together.
pub struct Overview {
    pub backlog: Backlog,
    pub has_more_waiting: bool,
    pub series: Series,
}

pub async fn overview(app: &App, _: Operator<OperatorManage>, reach: Reach) -> Result<Overview> {
    let now = app.clock.now();
    app.long_read(OrganizationSerial::OPERATOR, async move |tx| {
        let (backlog, series) =
            (tx.whole_backlog(MAX_WAITING).await?, Series::read(&tx, Slot::ALL_ENDPOINTS, reach, now).await?);
        Ok(Overview { backlog, has_more_waiting: backlog.waiting == MAX_WAITING as usize, series })
    })
    .await
}
