//! Retries calls, with exponential backoff, while a server is busy or down.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Client, ClientError};
use crate::cli::exit::Exit;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(3);

/// The delays between the tries of one operation. Each is twice the last, up to [`MAX_DELAY`].
pub struct Backoff {
    next_delay: Duration,
    last_cause: String,
}

impl Backoff {
    pub fn new() -> Self {
        Self {
            next_delay: FIRST_DELAY,
            last_cause: String::new(),
        }
    }

    /// Sleeps for the next delay, or for `min_delay` if that is longer. It first passes `cause` to
    /// `notify`, unless the last wait had the same cause.
    pub async fn wait(
        &mut self,
        cause: String,
        min_delay: Option<Duration>,
        notify: impl Fn(&str),
    ) {
        if cause != self.last_cause {
            notify(&cause);
        }

        let delay = self.next_delay.max(min_delay.unwrap_or_default());
        sleep(delay).await;

        self.next_delay = (self.next_delay * 2).min(MAX_DELAY);
        self.last_cause = cause;
    }
}

impl Client {
    /// Repeats `call`, which must be safe to repeat, for up to `max_wait` while the server is
    /// unavailable. `notify` gets a line for the user whenever the reason for waiting changes.
    pub async fn retry<T>(
        &self,
        max_wait: Duration,
        notify: impl Fn(String),
        mut call: impl AsyncFnMut() -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let started = Instant::now();
        let mut backoff = Backoff::new();
        loop {
            let error = match call().await {
                Err(error) if self.is_transient(&error) => error,
                result => return result,
            };

            let retry_after = error.retry_after();
            if started.elapsed() + retry_after.unwrap_or_default() > max_wait {
                return Err(error);
            }
            let announce = |cause: &str| notify(format!("Waiting to try again: {cause}"));
            backoff.wait(error.to_string(), retry_after, announce).await;
        }
    }

    /// Whether `error` is likely to pass, given how the server has responded so far.
    fn is_transient(&self, error: &ClientError) -> bool {
        // If the server has never responded, the URL is more likely wrong than the server down.
        let is_outage = error.exit() == Exit::Unavailable && self.has_responded.get();
        // While the server restarts, a proxy may have no route to it, or show a page of its own.
        let is_restart = error.is_from_another_server() && self.has_responded_as_tidings.get();
        is_outage || is_restart
    }
}
