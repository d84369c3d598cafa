//! The scheduler against a model of the store, with reports delayed and reordered as threads would
//! reorder them.

mod cases;
mod histories;
mod referee;
mod store;
mod world;

use std::collections::{BTreeMap, HashSet};

use referee::Referee;
use store::{Job, Model, Store};
use world::World;

use super::*;

const ENDPOINTS_EACH: i64 = 1000;

type Key = (EndpointSerial, i64);

fn endpoint(organization: usize, number: i64) -> EndpointSerial {
    EndpointSerial(organization as i64 * ENDPOINTS_EACH + number)
}

fn owner(endpoint: EndpointSerial) -> OrganizationSerial {
    OrganizationSerial(endpoint.0 / ENDPOINTS_EACH)
}
