//! Reports on how endpoints have been doing, as the console shows them.
//!
//! Nothing here takes longer for a long history or a large backlog: attempts are read from
//! counters, and a backlog is counted only up to a limit.

use std::{collections::HashMap, sync::Arc};

use tidings_engine::{EndpointId, OrganizationSerial, RetryPolicy, Time};
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    clock::Clock,
    directory::{Directory, retry_policy},
    long_reads::LongReads,
    settings::CurrentSettings,
    vault::{Vault, keyring},
};
use tidings_store::{
    ActivityBucket, Backlog, Endpoint, Failure, Page, PageRequest, Selection, Store, Stored, Tx,
};

pub use super::series::{ActivitySeries, Period, SeriesQuery, SeriesStep};
use super::{
    BacklogCount, EndpointView, find,
    read::{views, views_with_organizations},
    view::Viewer,
};
use crate::access::{Caller, Operator, OperatorManage, WebhookRead, Within};

/// How far the backlog of a single endpoint, or of all endpoints together, is counted.
const MAX_BACKLOG_COUNT: u32 = 10_000;
/// How far the backlog of each endpoint in a list is counted.
const MAX_BACKLOG_COUNT_IN_LIST: u32 = 1000;

/// The series of each endpoint in a list. Its steps are single hours, which need no aligning.
const SERIES_IN_LIST: SeriesQuery = SeriesQuery {
    period: Period::Day,
    local_hour: 0,
};

/// An endpoint, and how it has been doing.
pub struct EndpointReport {
    pub endpoint: EndpointView,
    /// Whether counting stopped at its limit, so that the backlog may be longer than `endpoint`
    /// says.
    pub has_more_waiting: bool,
    /// The retry policy in effect: the endpoint's own, or else the server's.
    pub policy: RetryPolicy,
    /// The last failure, if the endpoint is failing or Tidings has deactivated it.
    pub failure: Option<Failure>,
    /// Until this time, attempts are also signed with the previous secret.
    pub grace_until: Option<Time>,
    pub series: ActivitySeries,
}

/// How the endpoints of all organizations have been doing, taken together.
pub struct InstallationReport {
    pub backlog: Backlog,
    /// Whether counting stopped at its limit, so that more may be waiting than `backlog` says.
    pub has_more_waiting: bool,
    pub series: ActivitySeries,
}

/// Where a report is shown, which decides how much is read for it.
#[derive(Clone, Copy)]
enum ShownIn {
    EndpointPage(SeriesQuery),
    OrganizationList,
    OperatorList,
}

/// The operations that report on endpoints.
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
    pub async fn get(
        &self,
        permit: Within<WebhookRead>,
        id: EndpointId,
        query: SeriesQuery,
    ) -> Result<EndpointReport> {
        let reporter = self.clone();
        self.long_reads
            .read(permit.organization, async move |tx| {
                let endpoint = find(&tx, permit.organization, &id).await?;
                let endpoints = Page {
                    items: vec![endpoint],
                    next: None,
                };
                let shown_in = ShownIn::EndpointPage(query);
                let mut reports = reporter
                    .read_reports(&tx, &permit.caller, endpoints, shown_in)
                    .await?;
                reports.items.pop().ok_or(Error::NotFound("endpoint"))
            })
            .await
    }

    /// Reports on the organization's endpoints, each with a series of the last 24 hours.
    pub async fn list(
        &self,
        permit: Within<WebhookRead>,
        page: PageRequest,
    ) -> Result<Page<EndpointReport>> {
        let reporter = self.clone();
        self.long_reads
            .read(permit.organization, async move |tx| {
                let endpoints = tx.endpoints(permit.organization, page).await?;
                reporter
                    .read_reports(&tx, &permit.caller, endpoints, ShownIn::OrganizationList)
                    .await
            })
            .await
    }

    /// Like [`list`](Self::list), for the endpoints of all organizations.
    pub async fn list_all(
        &self,
        permit: Operator<OperatorManage>,
        selection: Selection,
        page: PageRequest,
    ) -> Result<Page<EndpointReport>> {
        let reporter = self.clone();
        self.long_reads
            .read(OrganizationSerial::OPERATOR, async move |tx| {
                let endpoints = tx.all_endpoints(selection, page).await?;
                reporter
                    .read_reports(&tx, &permit.caller, endpoints, ShownIn::OperatorList)
                    .await
            })
            .await
    }

    /// Reports on all endpoints together.
    pub async fn installation(
        &self,
        _: Operator<OperatorManage>,
        query: SeriesQuery,
    ) -> Result<InstallationReport> {
        let now = self.clock.now();
        self.long_reads
            .read(OrganizationSerial::OPERATOR, async move |tx| {
                let backlog = tx.total_backlog(MAX_BACKLOG_COUNT).await?;
                let series =
                    ActivitySeries::read(&tx, ActivityBucket::ALL_ENDPOINTS, query, now).await?;
                Ok(InstallationReport {
                    backlog,
                    has_more_waiting: backlog.waiting == MAX_BACKLOG_COUNT as usize,
                    series,
                })
            })
            .await
    }

    /// Returns the masked URL of each of the organization's endpoints. The pages of events and of
    /// the audit log name endpoints by these.
    pub async fn masked_urls(
        &self,
        permit: Within<WebhookRead>,
    ) -> Result<HashMap<EndpointId, String>> {
        let directory = self.directory.clone();
        let snapshot = self
            .store
            .read(async move |tx| directory.current(&tx, permit.organization).await)
            .await?;

        let mut urls = HashMap::new();
        for target in snapshot.endpoints.values() {
            let endpoint = &target.endpoint;
            urls.insert(endpoint.id.clone(), endpoint.masked_url.clone());
        }
        Ok(urls)
    }

    async fn read_reports(
        &self,
        tx: &Tx,
        caller: &Caller,
        endpoints: Page<Stored<Endpoint>>,
        shown_in: ShownIn,
    ) -> Result<Page<EndpointReport>> {
        let now = self.clock.now();
        let (series_query, max_count) = match shown_in {
            ShownIn::EndpointPage(query) => (query, MAX_BACKLOG_COUNT),
            ShownIn::OrganizationList | ShownIn::OperatorList => {
                (SERIES_IN_LIST, MAX_BACKLOG_COUNT_IN_LIST)
            }
        };

        let records = endpoints.items.clone();
        let backlog_count = BacklogCount::UpTo(max_count);
        let viewer = Viewer::new(&self.vault, &self.clock, caller);
        let page = match shown_in {
            ShownIn::OperatorList => {
                views_with_organizations(tx, endpoints, backlog_count, &viewer).await?
            }
            ShownIn::EndpointPage(_) | ShownIn::OrganizationList => {
                views(tx, endpoints, backlog_count, &viewer).await?
            }
        };

        let serials: Vec<_> = records.iter().map(Stored::<Endpoint>::serial).collect();
        let failures = tx.last_failures(&serials, caller.visibility()).await?;

        let mut items = Vec::new();
        for ((view, record), last_failure) in page.items.into_iter().zip(records).zip(failures) {
            let is_failing = view.health.failing_since.is_some() || view.disabled_reason.is_some();
            items.push(EndpointReport {
                has_more_waiting: view.health.waiting == max_count as usize,
                policy: retry_policy(&record, &self.settings.get())?,
                failure: if is_failing { last_failure } else { None },
                grace_until: keyring::grace_end(&record, &self.vault).filter(|&end| end > now),
                series: ActivitySeries::read(tx, record.serial(), series_query, now).await?,
                endpoint: view,
            });
        }
        Ok(Page {
            items,
            next: page.next,
        })
    }
}
