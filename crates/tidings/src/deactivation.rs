//! Deactivating endpoints that are gone, or have long been failing. The verdict is in their stored
//! health, so a crash only delays it.

use std::time::Duration;

use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial, Time};

use crate::{
    app::App,
    change::Change,
    error::{Error, Result},
    operations::endpoints,
    system::Report,
};

const INTERVAL: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 100;

pub async fn run(app: App) {
    loop {
        let interval = app.clock.sleep(INTERVAL);
        match round(&app).await {
            Ok(AT_ONCE) => continue,
            Ok(_) => {}
            Err(error) => {
                tracing::error!(%error, "failing endpoints could not be deactivated; it will be tried again")
            }
        }
        tokio::select! {
            () = app.wakers.deactivation.notified() => {}
            () = interval => {}
        }
    }
}

/// The time to judge endpoints by. While the clock is not trusted, it is so early that only those
/// which are gone are due.
fn judging_time(app: &App) -> Time {
    app.clock.trusted_now().unwrap_or(Time::EPOCH)
}

/// Returns how many it found.
async fn round(app: &App) -> Result<usize> {
    if app.installation.is_held() || !app.config().health.auto_disable {
        return Ok(0);
    }
    let held = app.cluster.held();
    let now = judging_time(app);
    let condemned = app
        .store
        .read(async move |tx| tx.condemned(held, now, AT_ONCE).await)
        .await?;
    for &(organization, endpoint) in &condemned {
        match Change::run(app, organization, async move |change| {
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
        .filter(|&(due, _)| due <= judging_time(&change.app));
    let Some((_, reason)) = verdict.filter(|_| endpoint.active && !endpoint.paused) else {
        return Ok(());
    };

    let before = endpoints::facts(&endpoint);
    (endpoint.active, endpoint.disabled_reason) = (false, Some(reason));
    (endpoint.revision, endpoint.updated_at) = (revision, change.now);
    change.update(&endpoint).await?;
    let owner = change
        .app
        .directory
        .current(change, organization)
        .await?
        .organization
        .clone();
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
