//! The test harness: everything that the integration tests run against.
//!
//! - [`TestServer`] runs the server in the test's process, on a clock that the test moves.
//! - [`Installation`] runs the built binary, for tests in which the process matters.
//! - [`TestStore`] is the database under either of them.
//! - [`ApiClient`] calls the API, and [`Receiver`] stands in for a customer's server.
//! - [`Worker`] stands in for an agent that pulls.
//!
//! Every socket is on loopback, and no name is sent to the system's DNS.

mod client;
mod dns;
mod events;
mod process;
mod receiver;
mod response;
mod server;
mod shortcuts;
mod store;
mod tls;
mod worker;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

pub use client::ApiClient;
pub use dns::{DnsBehaviour, DnsServer, HostTable};
pub use events::EventStream;
pub use process::{Installation, ServerProcess};
pub use receiver::{ReceivedRequest, Receiver, Reply};
pub use response::{ApiResponse, as_str, field_values, sequences};
pub use server::TestServer;
pub use store::{TestStore, connect_postgres};
pub use tls::CertificateAuthority;
pub use worker::Worker;

pub const OPERATOR_KEY: &str = "an-operator-key-for-tests";
pub const MASTER_KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
/// The signing secret of endpoints made with [`ApiClient::create_endpoint`].
pub const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";

/// The longest that the harness waits for anything. Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Whether tests should write the files that they otherwise compare with.
pub fn should_update_files() -> bool {
    std::env::var_os("TIDINGS_UPDATE_FILES").is_some()
}

/// Calls `poll` until it returns a value. Panics with `description` if that takes too long.
pub async fn eventually<T>(description: &str, mut poll: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            if let Some(value) = poll().await {
                return value;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };

    tokio::time::timeout(TIMEOUT, polling)
        .await
        .unwrap_or_else(|_| panic!("waited in vain for {description}"))
}

/// Returns one long word of random letters and digits, which compression shrinks by only a quarter.
pub fn random_word(bytes: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric)
        .take(bytes)
        .collect()
}

/// Lists the files in a directory, at any depth.
pub fn files_below(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_below(&path));
        } else {
            files.push(path);
        }
    }
    files
}
