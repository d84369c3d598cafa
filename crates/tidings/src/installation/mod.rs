//! What holds for the whole installation, and how this node keeps in step with it: the settings
//! that it stores, and whether it is held.
//!
//! A store that came back from a backup is *held* until an operator resumes it. Meanwhile nothing
//! is sent, drained from the outbox, deactivated or deleted by retention, and only the
//! environment's operator key is let in.

mod adoption;
mod retention;
mod start;
mod tables;

use std::time::Duration;

pub use retention::{describe_graces, warn_of_graces};
pub use start::{Start, check_before_opening, configure};
use tidings_engine::Time;
use tidings_store::{Result, Tx};
use tokio::sync::{Mutex, watch};

use crate::app::App;

/// For the log, the start-up message and the commands.
pub const HELD_ADVICE: &str = "Nothing is sent or deleted, and only the environment's operator key is accepted. \
    Stop the original if it still runs, revoke and erase again what was revoked or erased since the backup, and then \
    run `tidings restore --resume` or POST /api/operator/resume";

/// While a SQLite store is held, it is read this often, since `restore --resume` has no other way
/// to tell the server.
const HOLD_POLL_INTERVAL: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Installation {
    is_held: watch::Sender<bool>,
    /// One refresh at a time, so that an older read never replaces a newer one.
    refreshing: Mutex<()>,
}

impl Installation {
    pub fn is_held(&self) -> bool {
        *self.is_held.borrow()
    }

    /// Sees a change after each [`refresh`].
    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.is_held.subscribe()
    }
}

/// Reads the stored settings and the hold, and puts them in force on this node.
pub async fn refresh(app: &App) -> Result<()> {
    let _turn = app.installation.refreshing.lock().await;
    let read = async |tx: Tx| Ok((tx.stored_settings().await?, tx.is_held().await?));
    let (stored, is_held) = app.store.poll(read).await?;
    if let Some(stored) = stored {
        let is_new = stored.version != app.config().stored.version;
        app.settings.follow(stored, app.clock.last_trusted())?;
        if is_new {
            app.catalog.clear();
            app.wakers.deactivation.notify_one();
            tracing::info!(
                "another node's start has changed the stored settings, and this node follows"
            );
        }
    }
    let was_held = app.installation.is_held.send_replace(is_held);
    if is_held != was_held {
        // The streams have leapt.
        app.arrears.look_everywhere();
        if is_held {
            tracing::warn!("the store was restored from a backup, and is held. {HELD_ADVICE}");
        } else {
            tracing::info!("the store is resumed");
        }
    }
    Ok(())
}

/// Refreshes when no notice would say so: at the end of a shortened retention's grace, and while
/// SQLite is held.
pub async fn run(app: App) {
    let mut refreshed = app.installation.subscribe();
    let mut looked_at = Time::EPOCH;
    loop {
        let config = app.config();
        let grace_end = config
            .stored
            .graces
            .values()
            .map(|grace| grace.end())
            .filter(|&end| end > looked_at)
            .min();
        // A clock that has leapt ahead must not end a grace.
        let grace_left = grace_end.map(|end| end.since(app.clock.last_trusted()));
        let must_poll = app.installation.is_held() && !app.store.is_shared();
        tokio::select! {
            _ = refreshed.changed() => continue,
            () = app.clock.sleep(grace_left.unwrap_or_default()), if grace_left.is_some() => {}
            () = tokio::time::sleep(HOLD_POLL_INTERVAL), if must_poll => {}
        }
        let now = app.clock.last_trusted();
        match refresh(&app).await {
            Ok(()) => looked_at = now,
            Err(error) => {
                tracing::error!(%error, "the stored settings could not be read, and will be tried again");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
