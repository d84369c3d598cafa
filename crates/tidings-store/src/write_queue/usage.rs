//! How much of the writers' time each payer has used lately.
//!
//! Use fades with time. So a payer that has been idle has no credit to spend in a burst, one that
//! has been busy is soon forgiven, and there is nothing to remember of either for long.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

const HALF_LIFE: Duration = Duration::from_millis(500);
/// After this long, next to nothing is left of any charge.
const FORGET_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Usage<Payer> {
    accounts: HashMap<Payer, Account>,
    /// When the accounts that had faded were last removed.
    pruned_at: Instant,
}

struct Account {
    /// The recent use as it was at `charged_at`.
    used: Duration,
    charged_at: Instant,
}

impl Account {
    fn used_at(&self, now: Instant) -> Duration {
        let half_lives = (now - self.charged_at).div_duration_f64(HALF_LIFE);
        self.used.mul_f64((-half_lives).exp2())
    }
}

impl<Payer> Default for Usage<Payer> {
    fn default() -> Self {
        Self {
            accounts: HashMap::new(),
            pruned_at: Instant::now(),
        }
    }
}

impl<Payer: Copy + Eq + Hash> Usage<Payer> {
    pub fn recent(&self, payer: Payer, now: Instant) -> Duration {
        let account = self.accounts.get(&payer);
        account.map_or(Duration::ZERO, |account| account.used_at(now))
    }

    pub fn charge(&mut self, payer: Payer, cost: Duration, now: Instant) {
        let account = Account {
            used: self.recent(payer, now) + cost,
            charged_at: now,
        };
        self.accounts.insert(payer, account);

        if now - self.pruned_at >= FORGET_AFTER {
            self.accounts
                .retain(|_, account| now - account.charged_at < FORGET_AFTER);
            self.accounts.shrink_to_fit();
            self.pruned_at = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_adds_up_fades_and_is_forgotten() {
        let mut usage = Usage::default();
        let start = Instant::now();
        let second = Duration::from_secs(1);

        usage.charge("busy", 4 * second, start);
        usage.charge("busy", second, start + HALF_LIFE);
        assert_eq!(usage.recent("busy", start + HALF_LIFE), 3 * second);
        assert_eq!(usage.recent("idle", start + HALF_LIFE), Duration::ZERO);

        usage.charge("later", second, start + 2 * FORGET_AFTER);
        assert_eq!(Vec::from_iter(usage.accounts.into_keys()), ["later"]);
    }
}
