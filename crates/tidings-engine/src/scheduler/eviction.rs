//! Forgetting the organizations that have nothing waiting, so that memory follows how many are
//! active and not how many have ever been.
//!
//! Of an evicted organization, only its stream's position and the version of its settings are kept.
//! Its next commit or refill brings the settings again.

use std::{collections::HashMap, hash::Hash};

use super::{Deliverable, OrganizationState, Scheduler, Settings};
use crate::Time;

impl<S: Settings, T: Deliverable> Scheduler<S, T> {
    /// Frees what is kept for organizations that have no lane. This changes nothing about what is
    /// sent, so it may be called at any time.
    pub fn evict_idle(&mut self, now: Time) {
        let idle = self.organizations.extract_if(|_, state| state.is_idle(now));
        for (organization, state) in idle {
            if let Some(settings) = state.settings {
                self.evicted_versions
                    .insert(organization, settings.version());
            }
        }

        let is_active = |organization| self.organizations.contains_key(&organization);
        self.slots.remove_unused_accounts(is_active);
        self.memory.remove_unused_accounts(is_active);

        release_spare_capacity(&mut self.organizations);
        release_spare_capacity(&mut self.lanes);
    }
}

impl<S> OrganizationState<S> {
    /// Whether a new state would behave the same, once it was given the settings.
    fn is_idle(&self, now: Time) -> bool {
        let has_earned_its_rate = self.rate_limiter.idle_at().is_none_or(|time| time <= now);
        self.lanes.is_empty() && has_earned_its_rate
    }
}

/// Shrinks a map that a burst has left far larger than it needs to be.
pub(super) fn release_spare_capacity<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    const MIN_CAPACITY: usize = 64;
    map.shrink_to(MIN_CAPACITY.max(2 * map.len()));
}
