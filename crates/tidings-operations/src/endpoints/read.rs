//! Endpoints as they are now, with their health.

use tidings_engine::{EndpointId, OrganizationSerial};
use tidings_events::error::Result;
use tidings_store::{Endpoint, EndpointCondition, Page, PageRequest, Selection, Stored, Tx};

use super::{EndpointView, Endpoints, find, view::Viewer};
use crate::access::{Operator, OperatorManage, WebhookRead, Within};

/// How far an answer counts a backlog, which takes as long as that is.
pub const COUNTED: u32 = u32::MAX;
pub const UNCOUNTED: u32 = 0;

impl Endpoints {
    pub(super) async fn with_condition(
        &self,
        organization: OrganizationSerial,
        id: EndpointId,
        max_waiting: u32,
    ) -> Result<(Stored<Endpoint>, EndpointCondition)> {
        self.long_reads
            .read(organization, async move |tx| {
                let endpoint = find(&tx, organization, &id).await?;
                let condition = tx
                    .endpoint_conditions(std::slice::from_ref(&endpoint), max_waiting)
                    .await?
                    .pop()
                    .unwrap_or_default();
                Ok((endpoint, condition))
            })
            .await
    }

    pub async fn get(&self, permit: Within<WebhookRead>, id: EndpointId) -> Result<EndpointView> {
        let (endpoint, condition) = self
            .with_condition(permit.organization, id, COUNTED)
            .await?;
        Ok(Viewer::new(&self.vault, &self.clock, &permit.caller).view(endpoint, condition))
    }

    pub async fn list(
        &self,
        permit: Within<WebhookRead>,
        page: PageRequest,
    ) -> Result<Page<EndpointView>> {
        let organization = permit.organization;
        let viewer = Viewer::new(&self.vault, &self.clock, &permit.caller);
        self.long_reads
            .read(organization, async move |tx| {
                views(
                    &tx,
                    tx.endpoints(organization, page).await?,
                    COUNTED,
                    &viewer,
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
    ) -> Result<Page<EndpointView>> {
        let viewer = Viewer::new(&self.vault, &self.clock, &permit.caller);
        self.long_reads
            .read(OrganizationSerial::OPERATOR, async move |tx| {
                views_of_all(&tx, tx.all_endpoints(which, page).await?, COUNTED, &viewer).await
            })
            .await
    }
}

/// Backlogs are counted up to `max_waiting`.
pub(super) async fn views(
    tx: &Tx,
    page: Page<Stored<Endpoint>>,
    max_waiting: u32,
    viewer: &Viewer,
) -> Result<Page<EndpointView>> {
    let mut conditions = tx
        .endpoint_conditions(&page.items, max_waiting)
        .await?
        .into_iter();
    Ok(page.map(|endpoint| viewer.view(endpoint, conditions.next().unwrap_or_default())))
}

/// As [`views`], each with its organization.
pub(super) async fn views_of_all(
    tx: &Tx,
    page: Page<Stored<Endpoint>>,
    max_waiting: u32,
    viewer: &Viewer,
) -> Result<Page<EndpointView>> {
    let owners: Vec<_> = page
        .items
        .iter()
        .map(|endpoint| endpoint.organization)
        .collect();
    let mut views = views(tx, page, max_waiting, viewer).await?;
    for (view, owner) in views.items.iter_mut().zip(owners) {
        view.organization_id = tx
            .organization_by_serial(owner)
            .await?
            .map(|owner| owner.id.to_string());
    }
    Ok(views)
}
