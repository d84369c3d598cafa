//! The jobs that are waiting in the store, and what one slice of a job can come to.

use tidings_engine::{EndpointSerial, OrganizationSerial, Partitions};
use tidings_store::{Result, Tx};

/// Names the lane of one endpoint.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LaneKey {
    pub organization: OrganizationSerial,
    pub endpoint: EndpointSerial,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum RecoveryJob {
    /// All the resends that have been asked of one endpoint.
    Resends {
        lane: LaneKey,
    },
    /// The request to retry one endpoint's failed deliveries now.
    Retry {
        lane: LaneKey,
    },
    Replay {
        lane: LaneKey,
        id: String,
    },
}

/// Where a job stands after a try at its next slice.
pub(super) enum JobProgress {
    /// The job has got further, and can go on at once.
    Advanced,
    /// The job can do nothing at present, and is to try again after a pause.
    Blocked,
    Finished,
}

impl RecoveryJob {
    /// Reads all the jobs that are waiting in these partitions.
    pub async fn read_all(tx: &Tx, partitions: Partitions) -> Result<Vec<Self>> {
        let mut jobs = Vec::new();
        for (organization, endpoint) in tx.endpoints_with_resends(partitions).await? {
            let lane = LaneKey {
                organization,
                endpoint,
            };
            jobs.push(Self::Resends { lane });
        }
        for (organization, endpoint) in tx.endpoints_with_retries(partitions).await? {
            let lane = LaneKey {
                organization,
                endpoint,
            };
            jobs.push(Self::Retry { lane });
        }
        for (organization, endpoint, id) in tx.running_replays(partitions).await? {
            let lane = LaneKey {
                organization,
                endpoint,
            };
            jobs.push(Self::Replay { lane, id });
        }
        Ok(jobs)
    }

    pub fn lane(&self) -> LaneKey {
        match self {
            Self::Resends { lane } | Self::Retry { lane } | Self::Replay { lane, .. } => *lane,
        }
    }
}
