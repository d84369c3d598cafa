//! The program from outside: real sockets, a real database, and where the process matters, the built binary.
#![allow(clippy::unwrap_used)]

mod answers;
mod broodnet;
mod catalog;
mod cloud_events;
mod configuration;
mod controls;
mod crashes;
mod credentials;
mod destinations;
mod endpoints;
mod formats;
mod health;
mod history;
mod plans;
mod plans_of_queries;
mod postgres;
mod proxy;
mod publishing;
mod replays;
mod resends;
mod resources;
mod retention;
mod retries;
mod rig;
mod rotation;
mod routes;
mod schemas;
mod skribly;
mod sources;
mod starting;
mod test_sends;
