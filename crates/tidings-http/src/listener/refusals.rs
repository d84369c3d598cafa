//! Limits how fast requests are refused.
//!
//! A caller who is refused at once may try again at once, and thousands of those would keep the
//! processor busy with nothing. So each organization's refusals have a pace, and so have those of
//! all unknown callers together. A refusal beyond the pace is *withheld*: its connection keeps
//! nothing but the response's few bytes, sends them when the pace allows, and closes.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use axum::{body::HttpBody, response::Response};
use parking_lot::Mutex;
use tidings_engine::OrganizationSerial;

/// A bucket gains a token this often, and each refusal takes one.
const TOKEN_INTERVAL: Duration = Duration::from_micros(800);
/// An empty bucket fills in this time.
const FILL_TIME: Duration = Duration::from_secs(1);

/// A refusal is sent after this long, even if it has got no token.
const MAX_DELAY: Duration = Duration::from_secs(8);

/// A larger response is never withheld, since that would take too much memory.
const MAX_BODY_BYTES: u64 = 8 << 10;

/// The organization that a refusal counts against, or `None` for all unknown callers.
type Payer = Option<OrganizationSerial>;

/// A token bucket for each payer.
#[derive(Default)]
struct Buckets {
    /// When each bucket will be full again. One that is missing is full.
    full_at: HashMap<Payer, Instant>,
    pruned_at: Option<Instant>,
}

impl Buckets {
    /// Takes the payer's next token if that comes within `max_delay`, and returns how soon it does.
    fn take(&mut self, payer: Payer, now: Instant, max_delay: Duration) -> Option<Duration> {
        if self.pruned_at.is_none_or(|then| now > then + FILL_TIME) {
            self.full_at.retain(|_, full_at| *full_at > now);
            self.full_at.shrink_to_fit();
            self.pruned_at = Some(now);
        }

        let full_at = self.full_at.entry(payer).or_insert(now);
        let full_after_taking = now.max(*full_at) + TOKEN_INTERVAL;
        let delay = full_after_taking.saturating_duration_since(now + FILL_TIME);
        if delay > max_delay {
            return None;
        }
        *full_at = full_after_taking;
        Some(delay)
    }
}

#[derive(Default)]
pub(super) struct RefusalPace(Mutex<Buckets>);

impl RefusalPace {
    /// Counts the response if it is a refusal. Returns whether it may be sent now.
    pub fn allows(&self, response: &Response, organization: Option<OrganizationSerial>) -> bool {
        // A server error that is for no organization may be the answer to a probe of readiness.
        let status = response.status();
        let is_refusal =
            status.is_client_error() || (status.is_server_error() && organization.is_some());
        let size = response.body().size_hint().exact();
        if !is_refusal || size.is_none_or(|size| size > MAX_BODY_BYTES) {
            return true;
        }

        let mut buckets = self.0.lock();
        let token = buckets.take(organization, Instant::now(), Duration::ZERO);
        token.is_some()
    }

    /// Waits until a withheld refusal may be sent.
    pub async fn wait(&self, organization: Option<OrganizationSerial>) {
        let delay = self.0.lock().take(organization, Instant::now(), MAX_DELAY);
        tokio::time::sleep(delay.unwrap_or(MAX_DELAY)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(buckets: &mut Buckets, payer: Payer, now: Instant) -> usize {
        std::iter::from_fn(|| buckets.take(payer, now, Duration::ZERO)).count()
    }

    #[test]
    fn each_payer_has_a_burst_of_one_second_and_then_its_pace() {
        let mut buckets = Buckets::default();
        let now = Instant::now();

        for serial in 0..10 {
            let payer = Some(OrganizationSerial(serial));
            assert_eq!(take_all(&mut buckets, payer, now), 1250);
        }
        assert_eq!(take_all(&mut buckets, None, now), 1250);

        assert_eq!(buckets.take(None, now, MAX_DELAY), Some(TOKEN_INTERVAL));
        assert_eq!(take_all(&mut buckets, None, now + 11 * TOKEN_INTERVAL), 10);
        assert_eq!(take_all(&mut buckets, None, now + MAX_DELAY), 1250);
        assert_eq!(buckets.full_at.len(), 1);
    }
}
