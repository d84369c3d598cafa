//! Whether the store is *held*, as one that came back from a backup is until an operator resumes
//! it.
//!
//! Meanwhile nothing is sent, drained from the outbox, deactivated or deleted by retention, and
//! only the server's own operator key is let in.

use tokio::sync::watch;

/// What an operator should know and do, for the log, the start-up message and the commands.
pub const HELD_ADVICE: &str = "Nothing is sent or deleted, and only the server's own operator key \
    is accepted. Stop the original if it still runs, revoke and erase again what was revoked or \
    erased since the backup, and then run `tidings restore --resume` or POST /api/operator/resume";

#[derive(Clone, Default)]
pub struct StoreHold(watch::Sender<bool>);

impl StoreHold {
    pub fn is_held(&self) -> bool {
        *self.0.borrow()
    }

    /// The receiver is woken by every [`set`](Self::set), even one that changes nothing.
    pub(crate) fn subscribe(&self) -> watch::Receiver<bool> {
        self.0.subscribe()
    }

    /// Returns whether the store was held before.
    pub(crate) fn set(&self, is_held: bool) -> bool {
        self.0.send_replace(is_held)
    }
}
