//! Waiting for a server that is busy or away.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Client, Failure};
use crate::cli::exit::Exit;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// The waits between tries, which grow.
pub struct Pauses {
    next: Duration,
    cause: String,
}

impl Pauses {
    pub fn new() -> Self {
        Self {
            next: FIRST_PAUSE,
            cause: String::new(),
        }
    }

    /// `tell` hears a cause once, however often it repeats.
    pub async fn wait(&mut self, cause: String, at_least: Option<Duration>, tell: impl Fn(&str)) {
        if cause != self.cause {
            tell(&cause);
        }
        sleep(self.next.max(at_least.unwrap_or_default())).await;
        (self.next, self.cause) = ((self.next * 2).min(LONGEST_PAUSE), cause);
    }
}

impl Client {
    /// Repeats a call, which must be safe to repeat, for up to `patience` while the server is
    /// unavailable. A server that has never answered is more likely a wrong URL, and is not waited
    /// for.
    pub async fn insist<T>(
        &self,
        patience: Duration,
        tell: impl Fn(String),
        mut call: impl AsyncFnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (began, mut pauses) = (Instant::now(), Pauses::new());
        loop {
            let failure = match call().await {
                Err(failure) if failure.exit() == Exit::Unavailable && self.has_answered.get() => {
                    failure
                }
                // While the server restarts, a proxy may have no route to it, or show a page of its
                // own.
                Err(failure) if failure.is_from_elsewhere() && self.is_known.get() => failure,
                result => return result,
            };
            let asked = if let Failure::Refused { retry_after, .. } = failure {
                retry_after
            } else {
                None
            };
            if began.elapsed() + asked.unwrap_or_default() > patience {
                return Err(failure);
            }
            pauses
                .wait(failure.to_string(), asked, |cause| {
                    tell(format!("Waiting to try again: {cause}"))
                })
                .await;
        }
    }
}
