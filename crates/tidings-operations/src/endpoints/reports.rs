//! How endpoints have been doing. Nothing here takes longer for a long history or a large backlog.

use std::{collections::HashMap, sync::Arc};

use tidings_engine::{
    EndpointId, EndpointSerial, OrganizationSerial, RetryPolicy, Time, vocabulary,
};
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    clock::Clock,
    directory::{Directory, retry_policy},
    long_reads::LongReads,
    settings::CurrentSettings,
    vault::{Vault, keyring},
};
use tidings_store::{
    ActivityBucket, ActivityCounts, Backlog, BucketWidth, Endpoint, Failure, Page, PageRequest,
    Selection, Store, Stored, Tx,
};

use super::{
    EndpointView, find,
    read::{views, views_of_all},
    view::Viewer,
};
use crate::access::{Caller, Operator, OperatorManage, WebhookRead, Within};

/// Counting a backlog stops here: for each endpoint of a list, and for one by itself or all
/// together.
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
    fn shape(self) -> (BucketWidth, u32, u32) {
        match self {
            Self::Hour => (BucketWidth::Minute, 1, 60),
            Self::Day => (BucketWidth::Hour, 1, 24),
            Self::Week => (BucketWidth::Hour, 4, 42),
            Self::Month => (BucketWidth::Hour, 24, 30),
        }
    }
}

/// The steps of a series divide the viewer's days, of which `hour` is the present hour.
#[derive(Clone, Copy)]
pub struct Window {
    pub reach: Reach,
    pub hour: u32,
}

/// Attempts over time. The last step holds the present.
pub struct Series {
    pub reach: Reach,
    /// Each with its start.
    pub steps: Vec<(Time, ActivityCounts)>,
    pub total: ActivityCounts,
}

impl Series {
    async fn read(
        tx: &Tx,
        endpoint: EndpointSerial,
        Window { reach, hour }: Window,
        now: Time,
    ) -> Result<Self> {
        let (span, in_step, steps) = reach.shape();
        let spans = in_step * (steps - 1) + hour % in_step + 1;
        let starts: Vec<_> = (0..spans)
            .rev()
            .map(|back| span.start_of(now) - span.length() * back)
            .collect();
        let mut series = Self {
            reach,
            steps: Vec::new(),
            total: ActivityCounts::default(),
        };
        for (index, counts) in tx
            .activity(endpoint, span, &starts)
            .await?
            .into_iter()
            .enumerate()
        {
            series.steps.extend(
                index
                    .is_multiple_of(in_step as usize)
                    .then(|| (starts[index], ActivityCounts::default())),
            );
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
    /// Until then, it also signs with the secret before its present one.
    pub grace_until: Option<Time>,
    pub series: Series,
}

/// What a report is for.
#[derive(Clone, Copy)]
enum Use {
    Alone(Window),
    InOwnList,
    InOperatorsList,
}

#[derive(Clone)]
pub struct EndpointReports {
    pub store: Store,
    pub long_reads: LongReads,
    pub clock: Clock,
    pub settings: CurrentSettings,
    pub vault: Vault,
    pub directory: Arc<Directory>,
}

impl EndpointReports {
    async fn reports(
        &self,
        tx: &Tx,
        caller: &Caller,
        page: Page<Stored<Endpoint>>,
        purpose: Use,
    ) -> Result<Page<Report>> {
        let (now, stored, mut items) = (self.clock.now(), page.items.clone(), Vec::new());
        let (window, max_waiting) = match purpose {
            Use::Alone(window) => (window, MAX_WAITING),
            Use::InOwnList | Use::InOperatorsList => (
                Window {
                    reach: Reach::Day,
                    hour: 0,
                },
                MAX_LISTED_WAITING,
            ),
        };
        let viewer = Viewer::new(&self.vault, &self.clock, caller);
        let page = match purpose {
            Use::InOperatorsList => views_of_all(tx, page, max_waiting, &viewer).await?,
            Use::Alone(_) | Use::InOwnList => views(tx, page, max_waiting, &viewer).await?,
        };
        let failures = tx
            .last_failures(
                &Vec::from_iter(stored.iter().map(Stored::<Endpoint>::serial)),
                caller.visibility(),
            )
            .await?;
        for ((endpoint, stored), failure) in page.items.into_iter().zip(stored).zip(failures) {
            let is_failing =
                endpoint.health.failing_since.is_some() || endpoint.disabled_reason.is_some();
            items.push(Report {
                has_more_waiting: endpoint.health.waiting == max_waiting as usize,
                policy: retry_policy(&stored, &self.settings.get())?,
                failure: failure.filter(|_| is_failing),
                grace_until: keyring::grace_end(&stored, &self.vault).filter(|&end| end > now),
                series: Series::read(tx, stored.serial(), window, now).await?,
                endpoint,
            });
        }
        Ok(Page {
            items,
            next: page.next,
        })
    }

    pub async fn get(
        &self,
        permit: Within<WebhookRead>,
        id: EndpointId,
        window: Window,
    ) -> Result<Report> {
        let this = self.clone();
        self.long_reads
            .read(permit.organization, async move |tx| {
                let page = Page {
                    items: vec![find(&tx, permit.organization, &id).await?],
                    next: None,
                };
                this.reports(&tx, &permit.caller, page, Use::Alone(window))
                    .await?
                    .items
                    .pop()
                    .ok_or(Error::NotFound("endpoint"))
            })
            .await
    }

    pub async fn list(
        &self,
        permit: Within<WebhookRead>,
        page: PageRequest,
    ) -> Result<Page<Report>> {
        let this = self.clone();
        self.long_reads
            .read(permit.organization, async move |tx| {
                this.reports(
                    &tx,
                    &permit.caller,
                    tx.endpoints(permit.organization, page).await?,
                    Use::InOwnList,
                )
                .await
            })
            .await
    }

    /// Of all organizations.
    pub async fn list_all(
        &self,
        permit: Operator<OperatorManage>,
        which: Selection,
        page: PageRequest,
    ) -> Result<Page<Report>> {
        let this = self.clone();
        self.long_reads
            .read(OrganizationSerial::OPERATOR, async move |tx| {
                this.reports(
                    &tx,
                    &permit.caller,
                    tx.all_endpoints(which, page).await?,
                    Use::InOperatorsList,
                )
                .await
            })
            .await
    }

    /// The masked URLs by which the pages of events and of the audit log name the organization's
    /// endpoints.
    pub async fn urls(&self, permit: Within<WebhookRead>) -> Result<HashMap<EndpointId, String>> {
        let this = self.clone();
        let snapshot = self
            .store
            .read(async move |tx| this.directory.current(&tx, permit.organization).await)
            .await?;
        Ok(snapshot
            .endpoints
            .values()
            .map(|target| {
                (
                    target.endpoint.id.clone(),
                    target.endpoint.masked_url.clone(),
                )
            })
            .collect())
    }

    pub async fn overview(&self, _: Operator<OperatorManage>, window: Window) -> Result<Overview> {
        let now = self.clock.now();
        self.long_reads
            .read(OrganizationSerial::OPERATOR, async move |tx| {
                let (backlog, series) = (
                    tx.total_backlog(MAX_WAITING).await?,
                    Series::read(&tx, ActivityBucket::ALL_ENDPOINTS, window, now).await?,
                );
                Ok(Overview {
                    backlog,
                    has_more_waiting: backlog.waiting == MAX_WAITING as usize,
                    series,
                })
            })
            .await
    }
}

/// All endpoints together.
pub struct Overview {
    pub backlog: Backlog,
    pub has_more_waiting: bool,
    pub series: Series,
}
