//! The rows, in parts that can be run alone.

pub mod aged;
pub mod console;
pub mod controls;
pub mod crash;
pub mod failover;
pub mod fresh;
pub mod latency;
pub mod memory;
pub mod overload;
pub mod postgres;
pub mod queries;
pub mod readers;
pub mod scale;
pub mod soak;
pub mod variants;

use anyhow::Result;

use crate::{ledger::Ledger, load::Load, process::Process, station::Station};

/// What a new relay makes of the same load.
fn relayed<T>(station: &Station, load: Load, read: impl FnOnce(&Ledger) -> T) -> Result<T> {
    station.measure(
        &Process::relay(station, load.fan_out())?,
        Load {
            to_all: true,
            customers: crate::load::Customers::one("relay", load.fan_out()),
            ..load
        },
        read,
    )
}
