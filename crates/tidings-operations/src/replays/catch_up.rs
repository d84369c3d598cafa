//! *Catching up* is one replay of all that an endpoint has missed, with nothing to choose: its
//! deliveries that wait or were given up, and the events since it subscribed of which it has none.

use std::time::Duration;

use tidings_engine::{EndpointId, Include, OrganizationSerial, ReplayStatus};
use tidings_events::error::Result;
use tidings_store::{Tx, Visibility};
use tokio::time::{Instant, sleep};

use super::{ReplayCount, ReplayView, Replays, StartReplay, count::CountRequest};
use crate::{
    access::{WebhookManage, WebhookRead, Within},
    endpoints,
};

const MISSED: &[Include] = &[Include::Exhausted, Include::Missing, Include::Waiting];

/// A person is waiting for these counts, so they stop sooner than a dry run's.
const MAX_COUNTING_TIME: Duration = Duration::from_secs(2);

/// How long a catch-up of a paused endpoint waits for its replay to queue, and how often it looks.
const MAX_QUEUEING_WAIT: Duration = Duration::from_secs(3);
const QUEUEING_POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Replays {
    /// Counts what an endpoint has missed, also while it is inactive.
    pub async fn count_missed(
        &self,
        permit: Within<WebhookRead>,
        endpoint_id: EndpointId,
    ) -> Result<ReplayCount> {
        let visibility = permit.caller.visibility();
        let request = self.count_request(permit.organization, visibility, endpoint_id, MISSED);
        self.count(request).await
    }

    /// Starts a replay of all that an endpoint has missed.
    ///
    /// For a paused endpoint it waits a little for the replay to take the backlog over. If the
    /// caller then resumes the endpoint, what arrives is counted among the replay's results.
    pub async fn catch_up(
        &self,
        permit: Within<WebhookManage>,
        endpoint_id: EndpointId,
    ) -> Result<ReplayView> {
        let organization = permit.organization;
        let replay = self.replay_all(permit, endpoint_id.clone(), MISSED).await?;

        let deadline = Instant::now() + MAX_QUEUEING_WAIT;
        while Instant::now() < deadline
            && self
                .is_queueing_while_paused(organization, &endpoint_id, &replay)
                .await?
        {
            sleep(QUEUEING_POLL_INTERVAL).await;
        }
        Ok(replay)
    }

    /// Starts a replay of only the deliveries that are waiting. It does what a request to retry
    /// does, and also has results to show.
    pub async fn retry_waiting(
        &self,
        permit: Within<WebhookManage>,
        endpoint_id: EndpointId,
    ) -> Result<ReplayView> {
        self.replay_all(permit, endpoint_id, &[Include::Waiting])
            .await
    }

    /// Starts a replay of these kinds, over all of the retention. It is counted first, so that it
    /// can begin at the outage and need not work through a long history to get there.
    async fn replay_all(
        &self,
        permit: Within<WebhookManage>,
        endpoint_id: EndpointId,
        includes: &[Include],
    ) -> Result<ReplayView> {
        let visibility = permit.caller.visibility();
        let request = self.count_request(
            permit.organization,
            visibility,
            endpoint_id.clone(),
            includes,
        );
        let command = request.command.clone();
        let count = self.count(request).await?;

        let first_sequence = count.first_sequence.filter(|_| count.count_is_exact);
        self.start_at(permit, endpoint_id, command, first_sequence)
            .await
    }

    fn count_request(
        &self,
        organization: OrganizationSerial,
        visibility: Visibility,
        endpoint_id: EndpointId,
        includes: &[Include],
    ) -> CountRequest {
        let command = StartReplay {
            since: self.clock.last_trusted() - self.settings.get().retention,
            until: None,
            include: Some(includes.to_vec()),
            limit_missing_to_subscription: true,
        };
        CountRequest {
            organization,
            visibility,
            endpoint_id,
            command,
            max_time: MAX_COUNTING_TIME,
        }
    }

    async fn is_queueing_while_paused(
        &self,
        organization: OrganizationSerial,
        endpoint_id: &EndpointId,
        replay: &ReplayView,
    ) -> Result<bool> {
        let endpoint_id = endpoint_id.clone();
        let replay_id = replay.id.clone();
        let read = async move |tx: Tx| {
            let endpoint = endpoints::find(&tx, organization, &endpoint_id).await?;
            let replay = tx.replay(endpoint.serial(), &replay_id).await?;
            let is_running = replay.is_some_and(|replay| replay.status == ReplayStatus::Running);
            Ok(endpoint.paused && is_running)
        };
        self.store.read(read).await
    }
}
