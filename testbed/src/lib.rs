//! Throwaway servers on loopback, for the tests and the benchmark. They run unprivileged, and go
//! when they are dropped.

mod database;
mod pgbouncer;
mod postgres;
mod sandbox;
mod tinyproxy;
mod varnish;

pub use database::{Database, VARIABLE};
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use tinyproxy::Tinyproxy;
pub use varnish::Varnish;
