//! Usage: what each organization has published and been sent on each day, which an operator may bill for.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use tidings_engine::{Day, OrganizationId, OrganizationSerial};
use tidings_events::error::{Error, Result};
use tidings_pipeline::{clock::Clock, long_reads::LongReads, quota::QuotaPermit};
use tidings_store::{DayUsage, Page, PageRequest, Tx, UsageCounts, UsageFilter};
use utoipa::ToSchema;

use crate::{
    access::{Access, Caller, Operator, OperatorRead, UsageRead, Within},
    export_quota::ExportQuota,
    spreadsheet::{cell, encode_csv},
};

const COLUMNS: [&str; 6] = [
    "day",
    "organizationId",
    "events",
    "bytes",
    "deliveries",
    "attempts",
];
/// How many rows one step of an export reads.
const STEP_ROWS: usize = 1000;
/// A list can skip no more rows than this, since it reads them all.
const MAX_OFFSET: i64 = 10_000;
/// No date that can be written is later.
const END_OF_TIME: Day = Day(3_000_000);

/// Whose usage is read. Only a permit makes one.
pub struct UsageOf {
    /// `None` for all organizations.
    organization: Option<OrganizationSerial>,
    caller: Caller,
}

impl From<&Within<UsageRead>> for UsageOf {
    fn from(permit: &Within<UsageRead>) -> Self {
        Self {
            organization: Some(permit.organization),
            caller: permit.caller.clone(),
        }
    }
}

impl From<&Operator<OperatorRead>> for UsageOf {
    fn from(permit: &Operator<OperatorRead>) -> Self {
        Self {
            organization: None,
            caller: permit.caller.clone(),
        }
    }
}

impl UsageOf {
    /// The organization whose turn the reads take.
    fn reader(&self) -> OrganizationSerial {
        self.organization.unwrap_or(OrganizationSerial::OPERATOR)
    }
}

/// Which days to read. The default is all that are kept.
#[derive(Default)]
pub struct UsageQuery {
    pub since: Option<Day>,
    /// This day itself is left out.
    pub until: Option<Day>,
}

impl UsageQuery {
    fn into_filter(self, of: &UsageOf) -> Result<UsageFilter> {
        if self
            .since
            .zip(self.until)
            .is_some_and(|(since, until)| until <= since)
        {
            return Err(Error::invalid("until", "must be later than since"));
        }
        Ok(UsageFilter {
            organization: of.organization,
            days: self.since.unwrap_or_default()..self.until.unwrap_or(END_OF_TIME),
        })
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Usage)]
pub struct UsageView {
    /// In UTC.
    #[schema(value_type = String, format = Date)]
    day: Day,
    #[schema(value_type = String)]
    organization_id: OrganizationId,
    events: i64,
    /// The size of the events' `data`, as it was published.
    bytes: i64,
    deliveries: i64,
    attempts: i64,
}

impl From<DayUsage> for UsageView {
    fn from(
        DayUsage {
            day,
            organization_id,
            counts,
        }: DayUsage,
    ) -> Self {
        Self {
            day,
            organization_id,
            events: counts.events,
            bytes: counts.bytes,
            deliveries: counts.deliveries,
            attempts: counts.attempts,
        }
    }
}

/// The operations that read usage.
pub struct Usage {
    pub long_reads: LongReads,
    pub clock: Clock,
    pub access: Arc<Access>,
    pub exports: ExportQuota,
}

impl Usage {
    pub async fn list(
        &self,
        of: UsageOf,
        query: UsageQuery,
        page: PageRequest,
    ) -> Result<Page<UsageView>> {
        if page.offset > MAX_OFFSET {
            return Err(Error::invalid(
                "offset",
                "must be at most 10,000 here; use cursor",
            ));
        }
        read_page(&self.long_reads, &of, query.into_filter(&of)?, page).await
    }

    /// Returns the whole list as CSV, in chunks. They end in an error if the caller's credential is revoked meanwhile.
    pub fn export(
        &self,
        of: UsageOf,
        query: UsageQuery,
    ) -> Result<impl Stream<Item = Result<Bytes>> + Send + use<>> {
        let export = Arc::new(RunningExport {
            filter: query.into_filter(&of)?,
            _quota_permit: self.exports.try_acquire(of.reader())?,
            of,
            long_reads: self.long_reads.clone(),
            access: self.access.clone(),
        });
        let rows = stream::try_unfold(Some(i64::MAX), move |next| {
            let export = export.clone();
            async move {
                let Some(before) = next else {
                    return Ok(None);
                };
                let request = PageRequest {
                    before,
                    ..PageRequest::first(STEP_ROWS)
                };
                export.of.caller.revalidate(&export.access).await?;
                let page = read_page(
                    &export.long_reads,
                    &export.of,
                    export.filter.clone(),
                    request,
                )
                .await?;
                Ok(Some((
                    encode_csv(page.items.iter().map(csv_row)),
                    page.next,
                )))
            }
        });
        let header = encode_csv([COLUMNS.map(String::from).to_vec()]);
        Ok(stream::iter([Ok(header)]).chain(rows))
    }

    /// Returns the totals of the last `count` days, oldest first and with today.
    pub async fn recent_totals(&self, of: UsageOf, count: i64) -> Result<Vec<(Day, UsageCounts)>> {
        let today = Day::of(self.clock.now());
        let mut totals = Vec::new();
        for day in (today.0 + 1 - count..=today.0).map(Day) {
            let organization = of.organization;
            let read = async move |tx: Tx| Ok(tx.usage_total(organization, day).await?);
            totals.push((day, self.long_reads.read(of.reader(), read).await?));
        }
        Ok(totals)
    }
}

struct RunningExport {
    of: UsageOf,
    filter: UsageFilter,
    long_reads: LongReads,
    access: Arc<Access>,
    _quota_permit: QuotaPermit,
}

async fn read_page(
    long_reads: &LongReads,
    of: &UsageOf,
    filter: UsageFilter,
    page: PageRequest,
) -> Result<Page<UsageView>> {
    let read = async move |tx: Tx| Ok(tx.usage(&filter, page).await?.map(UsageView::from));
    long_reads.read(of.reader(), read).await
}

fn csv_row(view: &UsageView) -> Vec<String> {
    let fields = serde_json::json!(view);
    COLUMNS.iter().map(|&name| cell(fields.get(name))).collect()
}
