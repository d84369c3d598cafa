//! Keeping this node in step with what holds for the whole installation: the stored settings, and
//! whether the store is held.

use std::{sync::Arc, time::Duration};

use tidings_engine::Time;
use tidings_store::{Result, Store, Tx};
use tokio::sync::Mutex;

use crate::{
    clock::Clock,
    effects::AfterCommit,
    hold::{HELD_ADVICE, StoreHold},
    settings::CurrentSettings,
};

/// While a SQLite store is held, it is read this often, since `restore --resume` has no other way
/// to tell the server.
const HOLD_POLL_INTERVAL: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct InstallationFollower {
    store: Store,
    clock: Clock,
    settings: CurrentSettings,
    hold: StoreHold,
    after_commit: Arc<AfterCommit>,
    /// Allows one refresh at a time, so that an older read never replaces a newer one.
    refreshing: Mutex<()>,
}

impl InstallationFollower {
    pub fn new(
        store: Store,
        clock: Clock,
        settings: CurrentSettings,
        hold: StoreHold,
        after_commit: Arc<AfterCommit>,
    ) -> Self {
        Self {
            store,
            clock,
            settings,
            hold,
            after_commit,
            refreshing: Mutex::default(),
        }
    }

    /// Reads the stored settings and the hold, and puts them in force on this node.
    pub async fn refresh(&self) -> Result<()> {
        let _refreshing = self.refreshing.lock().await;
        let read = async |tx: Tx| Ok((tx.stored_settings().await?, tx.is_held().await?));
        let (stored, is_held) = self.store.poll(read).await?;

        if let Some(stored) = stored {
            let is_new = stored.version != self.settings.get().stored.version;
            self.settings.follow(stored, self.clock.last_trusted())?;
            if is_new {
                self.after_commit.settings_changed();
                tracing::info!("the stored settings have changed, and this node follows");
            }
        }

        let was_held = self.hold.set(is_held);
        if is_held != was_held {
            self.after_commit.hold_changed();
            if is_held {
                tracing::warn!("the store was restored from a backup, and is held. {HELD_ADVICE}");
            } else {
                tracing::info!("the store is resumed");
            }
        }
        Ok(())
    }

    /// Refreshes at the times when no notice would ask for it: at the end of a shortened
    /// retention's grace period, and while a SQLite store is held.
    pub async fn run(self: Arc<Self>) {
        let mut refreshed = self.hold.subscribe();
        let mut last_refresh = Time::EPOCH;
        loop {
            let grace_left = self.grace_left(last_refresh);
            let must_poll = self.hold.is_held() && !self.store.is_shared();
            tokio::select! {
                _ = refreshed.changed() => continue,
                () = self.clock.sleep(grace_left.unwrap_or_default()), if grace_left.is_some() => {}
                () = tokio::time::sleep(HOLD_POLL_INTERVAL), if must_poll => {}
            }

            let now = self.clock.last_trusted();
            match self.refresh().await {
                Ok(()) => last_refresh = now,
                Err(error) => {
                    tracing::error!(
                        %error,
                        "the stored settings could not be read, and will be tried again"
                    );
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    /// How long it is until the first grace period that ends after `last_refresh` does so.
    fn grace_left(&self, last_refresh: Time) -> Option<Duration> {
        let settings = self.settings.get();
        let ends = settings.stored.graces.values().map(|grace| grace.end());
        let next_end = ends.filter(|&end| end > last_refresh).min()?;
        // A clock that has jumped ahead must not end a grace period.
        Some(next_end.since(self.clock.last_trusted()))
    }
}
