//! Tests the scheduler in a simulation of the server, with reports delayed and reordered as threads
//! would reorder them.
//!
//! `simulation.rs` drives the scheduler against the model of the store in `store.rs`, while
//! `checker.rs` checks the scheduler's guarantees. The tests themselves are in `scenarios.rs`,
//! `batches.rs` and `histories.rs`. `pull.rs` runs the rules of leases against the same model.

mod batches;
mod checker;
mod histories;
mod key_queues;
mod pull;
mod scenarios;
mod simulation;
mod store;

use crate::{EndpointSerial, OrganizationSerial};

/// Each organization has a block of this many endpoint serials, so an endpoint's serial tells its
/// organization.
const SERIALS_PER_ORGANIZATION: i64 = 1000;

/// Identifies a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct DeliveryKey {
    endpoint: EndpointSerial,
    sequence: i64,
}

impl DeliveryKey {
    fn new(endpoint: EndpointSerial, sequence: i64) -> Self {
        Self { endpoint, sequence }
    }

    fn organization(self) -> OrganizationSerial {
        organization_of(self.endpoint)
    }
}

/// Returns the organization's endpoint with this number. Both are counted from zero.
fn endpoint_of(organization: usize, number: i64) -> EndpointSerial {
    EndpointSerial(organization as i64 * SERIALS_PER_ORGANIZATION + number)
}

fn organization_of(endpoint: EndpointSerial) -> OrganizationSerial {
    OrganizationSerial(endpoint.0 / SERIALS_PER_ORGANIZATION)
}
