//! Reports on how endpoints have been doing, as the console shows them.
//!
//! Nothing here takes longer for a long history or a large backlog: attempts are read from
//! counters, and a backlog is counted only up to a limit.

mod across_organizations;

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use tidings_engine::{EndpointId, OrganizationSerial, RetryPolicy};
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    clock::Clock,
    directory::{Directory, plan_of, retry_policy},
    hold::StoreHold,
    long_reads::LongReads,
    settings::CurrentSettings,
    vault::Vault,
};
use tidings_store::{
    ActivityBucket, Backlog, Endpoint, Failure, Page, PageRequest, ScheduledRetries, Stored, Tx,
};

use super::{
    BacklogCount, EndpointView, find,
    read::{views, views_with_organizations},
    view::Viewer,
};
use crate::access::{Caller, Operator, OperatorRead, WebhookRead, Within};

pub use self::across_organizations::{ReportWithOwner, WorstEndpoints};
pub use super::series::{ActivitySeries, Period, SeriesQuery, SeriesStep};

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
    /// Whether the caller may read its deliveries, which is not so for every endpoint with audit entries.
    pub shows_deliveries: bool,
    pub endpoint: EndpointView,
    /// Whether counting stopped at its limit, so that the backlog may be longer than `endpoint`
    /// says.
    pub has_more_waiting: bool,
    /// The retry policy in effect: the endpoint's own, or else the server's.
    pub policy: RetryPolicy,
    /// The last failure, unless an attempt has succeeded since.
    pub failure: Option<Failure>,
    /// Whether the endpoint has got a new URL since that failure.
    pub is_failure_of_earlier_url: bool,
    /// The URL at which that failure happened, without its query, if it is known.
    pub failed_url: Option<String>,
    /// The retries that are not due yet. A list only finds out whether there are any.
    pub retries: ScheduledRetries,
    /// What keeps all of the organization's endpoints from sending, if anything does.
    pub stoppage: Option<Stoppage>,

    pub series: ActivitySeries,
}

/// A reason why nothing is sent that lies outside an endpoint's own settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stoppage {
    /// The store was restored, and has not been resumed.
    StoreHeld,
    /// The organization's plan has no webhooks.
    NoWebhooks,
    Suspended,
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
    pub long_reads: LongReads,
    pub clock: Clock,
    pub hold: StoreHold,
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
                let endpoint = find(&tx, &permit.caller, permit.organization, &id).await?;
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
                let endpoints = tx
                    .endpoints(permit.organization, permit.caller.resources(), page)
                    .await?;
                reporter
                    .read_reports(&tx, &permit.caller, endpoints, ShownIn::OrganizationList)
                    .await
            })
            .await
    }

    /// Reports on all endpoints together.
    pub async fn installation(
        &self,
        _: Operator<OperatorRead>,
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
        let organization = permit.organization;
        let snapshot = self
            .long_reads
            .read(organization, async move |tx| {
                Ok(directory.current(&tx, organization).await?)
            })
            .await?;

        let mut urls = HashMap::new();
        for target in snapshot.endpoints.values() {
            let endpoint = &target.endpoint;
            if permit.caller.reaches(endpoint.resource_id.as_ref()) {
                urls.insert(endpoint.id.clone(), endpoint.name());
            }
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
        let failures = tx
            .last_failures(&serials, caller.delivery_visibility())
            .await?;

        let max_retry_count = match shown_in {
            ShownIn::EndpointPage(_) => max_count,
            ShownIn::OrganizationList | ShownIn::OperatorList => 1,
        };
        let retries = tx.scheduled_retries(&records, now, max_retry_count).await?;

        let mut stoppages = HashMap::new();
        let mut items = Vec::new();
        let views_and_records = page.items.into_iter().zip(records);
        for (((view, record), failure), retries) in views_and_records.zip(failures).zip(retries) {
            let stoppage = match stoppages.entry(record.organization) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => *new.insert(self.stoppage(tx, record.organization).await?),
            };
            let shows_deliveries = super::shows_deliveries(caller, &record);
            let mut report = EndpointReport {
                has_more_waiting: view.health.waiting == max_count as usize,
                policy: retry_policy(&record, &self.settings.get())?,
                shows_deliveries,
                failure: failure.filter(|_| shows_deliveries),
                is_failure_of_earlier_url: false,
                failed_url: None,
                retries,
                stoppage,

                series: ActivitySeries::read(tx, record.serial(), series_query, now).await?,
                endpoint: view,
            };

            if let Some(failure) = &report.failure {
                // A failure without a generation is older than any change of URL that is kept.
                let generation = failure.generation.unwrap_or(0);
                let urls = tx.url_history(&record).await?;
                report.is_failure_of_earlier_url = urls.has_changed_since(generation);
                report.failed_url = urls.url_in(generation).map(String::from);
            }
            items.push(report);
        }
        Ok(Page {
            items,
            next: page.next,
        })
    }

    /// Reads what stops an organization's sending, from the rows that its lanes go by.
    async fn stoppage(&self, tx: &Tx, serial: OrganizationSerial) -> Result<Option<Stoppage>> {
        if self.hold.is_held() {
            return Ok(Some(Stoppage::StoreHeld));
        }
        let Some(organization) = tx.organization_by_serial(serial).await? else {
            return Ok(None);
        };

        let settings = self.settings.get();
        let plan = plan_of(tx, &organization, settings.default_plan.as_ref()).await?;
        if plan.is_some_and(|plan| !plan.webhooks) {
            return Ok(Some(Stoppage::NoWebhooks));
        }
        Ok(organization.suspended.then_some(Stoppage::Suspended))
    }
}
