//! A limited supply that requests wait for, of which no organization can take all.
//!
//! An organization's requests queue for its own share first, and only then for the total. So
//! however many it sends, few of them are ahead of another organization's.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

/// How long a request waits for a quota. It is well within what clients and proxies wait for a
/// response.
pub const MAX_WAIT: Duration = Duration::from_secs(10);

/// Unused shares are removed only when a quota has at least this many.
const MIN_SHARES_KEPT: usize = 128;

/// An amount larger than an organization's share takes that whole share. A request is rejected with
/// 429 if its organization's share is used up, and with 503 if the total is.
pub struct Quota {
    /// What is limited, in the words that follow "too many" in an error.
    subject: &'static str,
    share_size: usize,
    shares: Mutex<Shares>,
    total: Supply,
}

/// An organization's share, or the total.
#[derive(Clone)]
struct Supply {
    semaphore: Arc<Semaphore>,
    /// How many requests are waiting for some of it.
    waiters: Arc<AtomicUsize>,
}

impl Supply {
    fn new(size: usize) -> Self {
        Self {
            semaphore: Arc::new(Semaphore::new(size)),
            waiters: Arc::default(),
        }
    }

    fn try_take(&self, amount: u32) -> Option<OwnedSemaphorePermit> {
        self.semaphore.clone().try_acquire_many_owned(amount).ok()
    }

    async fn take(&self, amount: u32) -> Result<OwnedSemaphorePermit> {
        // This passes no waiter, because a semaphore gives all that is free to its first one.
        if let Some(permit) = self.try_take(amount) {
            return Ok(permit);
        }
        let _waiter = Waiter::new(&self.waiters);
        let permit = self.semaphore.clone().acquire_many_owned(amount).await;
        permit.map_err(|_| Error::Stopping)
    }

    fn has_waiters(&self) -> bool {
        self.waiters.load(Relaxed) > 0
    }
}

/// Counts a request among the waiters until this is dropped, as it is if the caller hangs up.
struct Waiter<'a>(&'a AtomicUsize);

impl<'a> Waiter<'a> {
    fn new(waiters: &'a AtomicUsize) -> Self {
        waiters.fetch_add(1, Relaxed);
        Self(waiters)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// The shares of the organizations that have used a quota lately.
#[derive(Default)]
struct Shares {
    by_organization: HashMap<OrganizationSerial, Supply>,
    /// How many shares were left by the last removal of the unused ones.
    last_in_use: usize,
}

impl Shares {
    /// Removes the unused shares once the map has doubled, so that the cost for each new share is
    /// constant.
    fn make_room(&mut self) {
        let max_len = MIN_SHARES_KEPT.max(2 * self.last_in_use);
        if self.by_organization.len() < max_len {
            return;
        }

        // Each permit and each waiting request holds a reference to its share.
        self.by_organization
            .retain(|_, share| Arc::strong_count(&share.semaphore) > 1);
        self.by_organization.shrink_to(max_len);
        self.last_in_use = self.by_organization.len();
    }
}

/// An amount of a [`Quota`], which is given back when this is dropped.
pub struct QuotaPermit {
    of_share: OwnedSemaphorePermit,
    of_total: OwnedSemaphorePermit,
}

impl QuotaPermit {
    /// Gives back whatever this holds beyond `amount`.
    pub fn shrink_to(&mut self, amount: usize) {
        let excess = self.of_share.num_permits().saturating_sub(amount);
        drop(self.of_share.split(excess));
        drop(self.of_total.split(excess));
    }
}

impl Quota {
    pub fn new(subject: &'static str, per_organization: usize, total: usize) -> Self {
        Self {
            subject,
            share_size: per_organization.max(1),
            shares: Mutex::default(),
            total: Supply::new(total.max(1)),
        }
    }

    /// Fails at once if there is not enough.
    pub fn try_acquire(
        &self,
        organization: OrganizationSerial,
        amount: usize,
    ) -> Result<QuotaPermit> {
        let amount = self.capped(amount);
        let Some(of_share) = self.share(organization).try_take(amount) else {
            return Err(Error::OrganizationOverQuota(self.subject));
        };
        let Some(of_total) = self.total.try_take(amount) else {
            return Err(Error::Overloaded(self.subject));
        };
        Ok(QuotaPermit { of_share, of_total })
    }

    pub async fn acquire_within(
        &self,
        max_wait: Duration,
        organization: OrganizationSerial,
        amount: usize,
    ) -> Result<QuotaPermit> {
        let deadline = Instant::now() + max_wait;
        let amount = self.capped(amount);

        let share = self.share(organization);
        let Ok(Ok(of_share)) = timeout_at(deadline, share.take(amount)).await else {
            return Err(Error::OrganizationOverQuota(self.subject));
        };
        let Ok(Ok(of_total)) = timeout_at(deadline, self.total.take(amount)).await else {
            return Err(Error::Overloaded(self.subject));
        };
        Ok(QuotaPermit { of_share, of_total })
    }

    /// Waits however long it takes, so something else must bound how many wait.
    pub async fn acquire(
        &self,
        organization: OrganizationSerial,
        amount: usize,
    ) -> Result<QuotaPermit> {
        let amount = self.capped(amount);

        let of_share = self.share(organization).take(amount).await?;
        let of_total = self.total.take(amount).await?;
        Ok(QuotaPermit { of_share, of_total })
    }

    /// Whether a request of this organization is waiting for room in its share.
    pub fn is_share_awaited(&self, organization: OrganizationSerial) -> bool {
        self.share(organization).has_waiters()
    }

    /// Whether a request that has room in its share is waiting for room in the total.
    pub fn is_total_awaited(&self) -> bool {
        self.total.has_waiters()
    }

    fn share(&self, organization: OrganizationSerial) -> Supply {
        let mut shares = self.shares.lock();
        if let Some(share) = shares.by_organization.get(&organization) {
            return share.clone();
        }

        shares.make_room();
        let share = Supply::new(self.share_size);
        shares.by_organization.insert(organization, share.clone());
        share
    }

    fn capped(&self, amount: usize) -> u32 {
        amount.min(self.share_size) as u32
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        task::{Context, Waker},
    };

    use super::*;

    #[tokio::test]
    async fn an_organization_that_has_its_share_waits_and_another_goes_ahead() {
        let quota = Quota::new("things", 2, 3);
        let mut context = Context::from_waker(Waker::noop());
        let all = quota.acquire(OrganizationSerial(1), 100).await.unwrap();
        let mut more = pin!(quota.acquire(OrganizationSerial(1), 1));
        assert!(more.as_mut().poll(&mut context).is_pending());

        let _other = quota.acquire(OrganizationSerial(2), 1).await.unwrap();
        assert!(
            pin!(quota.acquire(OrganizationSerial(3), 1))
                .poll(&mut context)
                .is_pending()
        );
        drop(all);
        assert!(more.poll(&mut context).is_ready());
    }

    #[test]
    fn a_permit_that_shrinks_gives_back_the_rest_and_never_grows() {
        let quota = Quota::new("things", 10, 10);
        let organization = OrganizationSerial(1);
        let mut permit = quota.try_acquire(organization, 10).unwrap();

        permit.shrink_to(3);
        permit.shrink_to(5);

        assert!(quota.try_acquire(organization, 8).is_err());
        assert!(quota.try_acquire(organization, 7).is_ok());
    }

    #[test]
    fn unused_shares_are_freed_and_one_in_use_still_counts() {
        let quota = Quota::new("things", 1, 10);
        let busy = OrganizationSerial(0);
        let _held = quota.try_acquire(busy, 1).unwrap();

        for serial in 1..10_000 {
            quota.try_acquire(OrganizationSerial(serial), 1).unwrap();
        }

        assert!(quota.shares.lock().by_organization.len() <= MIN_SHARES_KEPT);
        assert!(quota.try_acquire(busy, 1).is_err());
    }

    #[tokio::test]
    async fn a_rejection_says_which_limit_was_reached_and_keeps_nothing() {
        let quota = Quota::new("things", 2, 3);
        let first = OrganizationSerial(1);
        let second = OrganizationSerial(2);
        let _all = quota.try_acquire(first, 2).unwrap();
        assert!(matches!(
            quota.acquire_within(Duration::ZERO, first, 1).await,
            Err(Error::OrganizationOverQuota(_))
        ));
        assert!(matches!(
            quota.acquire_within(Duration::ZERO, second, 2).await,
            Err(Error::Overloaded(_))
        ));
        assert!(matches!(
            quota.try_acquire(second, 2),
            Err(Error::Overloaded(_))
        ));
        assert!(quota.try_acquire(second, 1).is_ok());
    }
}
