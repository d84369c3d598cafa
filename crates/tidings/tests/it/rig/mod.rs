//! What the tests run against. Every socket is on loopback, and no name goes to the system's DNS.

mod client;
mod dns;
mod events;
mod place;
mod process;
mod receiver;
mod server;
mod tls;

use std::time::Duration;

pub use client::{Answer, Api, text};
pub use dns::{Names, Zone};
pub use events::{Events, column, sequences};
pub use place::{Place, session};
pub use process::{Installation, Process};
pub use receiver::{Received, Receiver, Reply};
pub use server::Rig;
pub use tls::Authority;

pub const OPERATOR_KEY: &str = "an-operator-key-for-tests";
pub const MASTER_KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
/// The signing secret of endpoints made with [`Api::subscribe`].
pub const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

/// Whether tests are to write the files that they otherwise compare with.
pub fn is_updating() -> bool {
    std::env::var_os("TIDINGS_UPDATE_FILES").is_some()
}

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// Asks until there is an answer.
pub async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Option<T>) -> T {
    let asking = async {
        loop {
            if let Some(answer) = ask().await {
                return answer;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, asking)
        .await
        .unwrap_or_else(|_| panic!("waited in vain for {what}"))
}
