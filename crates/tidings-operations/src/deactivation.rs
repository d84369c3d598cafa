//! The background task that deactivates endpoints which are gone, or have long been failing.
//!
//! Whether an endpoint is due for deactivation follows from its stored health, so a crash only
//! delays it. Each node looks after the endpoints in the partitions that it holds.

use std::{sync::Arc, time::Duration};

use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial, Time};
use tidings_events::{
    error::{Error, Result},
    report::SystemEvent,
};
use tidings_pipeline::{
    change::{Change, Changes},
    clock::Clock,
    cluster::Cluster,
    hold::StoreHold,
    settings::CurrentSettings,
};
use tidings_store::Store;
use tokio::sync::Notify;

use crate::endpoints;

/// How often the task looks for endpoints that are due, unless it is woken sooner.
const INTERVAL: Duration = Duration::from_secs(60);
/// How many endpoints one query looks for.
const BATCH_SIZE: usize = 100;

/// The task that deactivates endpoints.
#[derive(Clone)]
pub struct Deactivator {
    pub store: Store,
    pub changes: Arc<Changes>,
    pub clock: Clock,
    pub settings: CurrentSettings,
    pub cluster: Cluster,
    pub hold: StoreHold,
    /// Makes the task look now, and not at the end of its interval.
    pub wake: Arc<Notify>,
}

impl Deactivator {
    /// Runs until it is dropped.
    pub async fn run(self) {
        loop {
            let interval = self.clock.sleep(INTERVAL);
            match self.deactivate_batch().await {
                // After a full batch, more endpoints may be due.
                Ok(BATCH_SIZE) => continue,
                Ok(_) => {}
                Err(error) => tracing::error!(
                    %error,
                    "failing endpoints could not be deactivated; it will be tried again"
                ),
            }

            tokio::select! {
                () = self.wake.notified() => {}
                () = interval => {}
            }
        }
    }

    /// Deactivates a batch of the endpoints that are due, and returns how many it found.
    async fn deactivate_batch(&self) -> Result<usize> {
        if self.hold.is_held() || !self.settings.get().health.auto_disable {
            return Ok(0);
        }

        let partitions = self.cluster.held_partitions();
        let cutoff = due_cutoff(&self.clock);
        let due = self
            .store
            .read(async move |tx| {
                tx.endpoints_to_deactivate(partitions, cutoff, BATCH_SIZE)
                    .await
            })
            .await?;

        for &(organization, endpoint) in &due {
            let work = async move |change| deactivate_if_due(&change, organization, endpoint).await;
            match self.changes.run(organization, work).await {
                // The endpoint or its organization may have been deleted meanwhile.
                Ok(()) | Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(due.len())
    }
}

/// Returns the time by which an endpoint must be due in order to be deactivated now. While the
/// clock is not trusted, that time is so early that only endpoints which are gone are due.
fn due_cutoff(clock: &Clock) -> Time {
    clock.trusted_now().unwrap_or(Time::EPOCH)
}

async fn deactivate_if_due(
    change: &Change,
    organization: OrganizationSerial,
    serial: EndpointSerial,
) -> Result<()> {
    let revision = change.revise(organization).await?;
    let mut endpoint = change
        .endpoint_by_serial(serial)
        .await?
        .ok_or(Error::NotFound("endpoint"))?;

    // The endpoint may have been changed, or an attempt may have succeeded, since it was found.
    let health = change.health(&endpoint).await?;
    let Some((due_at, reason)) = health.deactivation() else {
        return Ok(());
    };
    if due_at > due_cutoff(change.clock()) || !endpoints::is_sending(&endpoint) {
        return Ok(());
    }

    let before = endpoints::object_state(&endpoint);
    endpoint.active = false;
    endpoint.disabled_reason = Some(reason);
    endpoint.revision = revision;
    endpoint.updated_at = change.now;
    change.update(&endpoint).await?;

    let owner = change.snapshot(organization).await?.organization.clone();
    let report = SystemEvent::changed(
        "disabled",
        Some(&before),
        &endpoints::object_state(&endpoint),
    );
    change.publish(report.into_drafts_with_operator_copy(organization, &owner));

    change
        .give_up(
            organization,
            Some(serial),
            ErrorCode::EndpointInactive,
            revision,
        )
        .await?;
    tracing::info!(
        organization = owner.id,
        endpoint = %endpoint.id,
        %reason,
        "deactivating an endpoint"
    );
    Ok(())
}
