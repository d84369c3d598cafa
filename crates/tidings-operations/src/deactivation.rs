//! Deactivating endpoints that are gone, or have long been failing. The verdict is in their stored
//! health, so a crash only delays it.

use std::{sync::Arc, time::Duration};

use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial, Time};
use tidings_events::{
    error::{Error, Result},
    report::Report,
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

const INTERVAL: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 100;

#[derive(Clone)]
pub struct Deactivator {
    pub store: Store,
    pub changes: Arc<Changes>,
    pub clock: Clock,
    pub settings: CurrentSettings,
    pub cluster: Cluster,
    pub hold: StoreHold,
    pub wake: Arc<Notify>,
}

impl Deactivator {
    pub async fn run(self) {
        loop {
            let interval = self.clock.sleep(INTERVAL);
            match self.round().await {
                Ok(AT_ONCE) => continue,
                Ok(_) => {}
                Err(error) => {
                    tracing::error!(%error, "failing endpoints could not be deactivated; it will be tried again")
                }
            }
            tokio::select! {
                () = self.wake.notified() => {}
                () = interval => {}
            }
        }
    }

    /// Returns how many it found.
    async fn round(&self) -> Result<usize> {
        if self.hold.is_held() || !self.settings.get().health.auto_disable {
            return Ok(0);
        }
        let held = self.cluster.held();
        let now = judging_time(&self.clock);
        let condemned = self
            .store
            .read(async move |tx| tx.endpoints_to_deactivate(held, now, AT_ONCE).await)
            .await?;
        for &(organization, endpoint) in &condemned {
            match self
                .changes
                .run(organization, async move |change| {
                    deactivate(&change, organization, endpoint).await
                })
                .await
            {
                Ok(()) | Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(condemned.len())
    }
}

/// The time to judge endpoints by. While the clock is not trusted, it is so early that only those
/// which are gone are due.
fn judging_time(clock: &Clock) -> Time {
    clock.trusted_now().unwrap_or(Time::EPOCH)
}

async fn deactivate(
    change: &Change,
    organization: OrganizationSerial,
    serial: EndpointSerial,
) -> Result<()> {
    let revision = change.revise(organization).await?;
    let mut endpoint = change
        .endpoint_by_serial(serial)
        .await?
        .ok_or(Error::NotFound("endpoint"))?;
    // It may have been changed, or have succeeded, since it was found.
    let verdict = change
        .health(&endpoint)
        .await?
        .deactivation()
        .filter(|&(due, _)| due <= judging_time(change.clock()));
    let Some((_, reason)) = verdict.filter(|_| endpoint.active && !endpoint.paused) else {
        return Ok(());
    };

    let before = endpoints::facts(&endpoint);
    (endpoint.active, endpoint.disabled_reason) = (false, Some(reason));
    (endpoint.revision, endpoint.updated_at) = (revision, change.now);
    change.update(&endpoint).await?;
    let owner = change.snapshot(organization).await?.organization.clone();
    change.publish(
        Report::changed("disabled", Some(&before), &endpoints::facts(&endpoint))
            .with_copy(organization, &owner),
    );
    change
        .give_up(
            organization,
            Some(serial),
            ErrorCode::EndpointInactive,
            revision,
        )
        .await?;
    tracing::info!(organization = owner.id, endpoint = %endpoint.id, %reason, "deactivating an endpoint");
    Ok(())
}
