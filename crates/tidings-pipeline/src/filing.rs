//! The task that moves a busy SQLite store's recent successes into the endpoints' histories. The
//! store's `unfiled` module says why they are kept apart at first.

use std::time::Duration;

use tidings_store::{Result, Store};

use crate::clock::Clock;

/// The longer successes gather, the more of them share each page that filing writes, and the more
/// runs each read of a history has to look into.
const INTERVAL: Duration = Duration::from_secs(10);

pub struct Filer {
    pub store: Store,
    pub clock: Clock,
}

impl Filer {
    pub async fn run(self) {
        loop {
            let interval = self.clock.sleep(INTERVAL);
            if let Err(error) = self.file_pass().await {
                tracing::error!(%error, "recent successes could not be filed, and will be tried again");
            }
            interval.await;
        }
    }

    async fn file_pass(&self) -> Result<()> {
        let mut has_more = self
            .store
            .read(async |tx| tx.has_successes_to_file().await)
            .await?;
        while has_more {
            has_more = self
                .store
                .write(async |tx| tx.file_successes().await)
                .await?;
        }
        Ok(())
    }
}
