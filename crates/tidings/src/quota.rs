//! A stock that requests wait for, of which no organization can take all.
//!
//! An organization's requests queue for its own part first, so however many it sends, few are ahead
//! of another's.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tidings_engine::OrganizationSerial;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use crate::error::{Error, Result};

/// How long a request waits for room. It is well within what clients and proxies wait for an
/// answer.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub struct Quota {
    /// Follows "too many", in a refusal.
    what: &'static str,
    each: usize,
    total: Arc<Semaphore>,
    parts: Mutex<HashMap<OrganizationSerial, Arc<Semaphore>>>,
}

/// Given back when it is dropped.
pub struct Portion {
    _permits: [OwnedSemaphorePermit; 2],
}

/// The same bytes, which keep `held` until the last copy of them has been written or dropped.
pub fn charge(bytes: Bytes, held: impl Send + 'static) -> Bytes {
    struct Charged<T>(Bytes, T);

    impl<T> AsRef<[u8]> for Charged<T> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Charged(bytes, held))
}

/// An amount larger than an organization's part takes that whole part. A refusal is 429 if that
/// part is used up, and 503 if the whole stock is.
impl Quota {
    pub fn new(what: &'static str, each: usize, total: usize) -> Self {
        Self {
            what,
            each: each.max(1),
            total: Semaphore::new(total.max(1)).into(),
            parts: Mutex::default(),
        }
    }

    /// The stocks in the order in which they are drawn from, each with its refusal.
    fn stocks(&self, organization: OrganizationSerial) -> [(Arc<Semaphore>, Error); 2] {
        let part = self
            .parts
            .lock()
            .entry(organization)
            .or_insert_with(|| Semaphore::new(self.each).into())
            .clone();
        [
            (part, Error::OverShare(self.what)),
            (self.total.clone(), Error::Overloaded(self.what)),
        ]
    }

    fn count(&self, amount: usize) -> u32 {
        amount.min(self.each) as u32
    }

    /// Without waiting.
    pub fn try_take(&self, organization: OrganizationSerial, amount: usize) -> Result<Portion> {
        let take = |(stock, refusal): (Arc<Semaphore>, _)| {
            stock
                .try_acquire_many_owned(self.count(amount))
                .or(Err(refusal))
        };
        let [part, total] = self.stocks(organization);
        Ok(Portion {
            _permits: [take(part)?, take(total)?],
        })
    }

    pub async fn take_within(
        &self,
        patience: Duration,
        organization: OrganizationSerial,
        amount: usize,
    ) -> Result<Portion> {
        let deadline = Instant::now() + patience;
        let take = async |(stock, refusal): (Arc<Semaphore>, _)| {
            timeout_at(deadline, stock.acquire_many_owned(self.count(amount)))
                .await
                .ok()
                .and_then(Result::ok)
                .ok_or(refusal)
        };
        let [part, total] = self.stocks(organization);
        Ok(Portion {
            _permits: [take(part).await?, take(total).await?],
        })
    }

    /// However long it takes. Something else must bound how many wait.
    pub async fn take(&self, organization: OrganizationSerial, amount: usize) -> Result<Portion> {
        let take = async |(stock, _): (Arc<Semaphore>, _)| {
            stock
                .acquire_many_owned(self.count(amount))
                .await
                .or(Err(Error::Stopping))
        };
        let [part, total] = self.stocks(organization);
        Ok(Portion {
            _permits: [take(part).await?, take(total).await?],
        })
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
    async fn one_who_has_their_part_waits_and_another_goes_ahead() {
        let (quota, mut context) = (
            Quota::new("things", 2, 3),
            Context::from_waker(Waker::noop()),
        );
        let all = quota.take(OrganizationSerial(1), 100).await.unwrap();
        let mut more = pin!(quota.take(OrganizationSerial(1), 1));
        assert!(more.as_mut().poll(&mut context).is_pending());

        let _other = quota.take(OrganizationSerial(2), 1).await.unwrap();
        assert!(
            pin!(quota.take(OrganizationSerial(3), 1))
                .poll(&mut context)
                .is_pending()
        );
        drop(all);
        assert!(more.poll(&mut context).is_ready());
    }

    #[tokio::test]
    async fn a_refusal_says_whose_room_ran_out_and_keeps_nothing() {
        let (quota, [one, other]) = (Quota::new("things", 2, 3), [1, 2].map(OrganizationSerial));
        let _all = quota.try_take(one, 2).unwrap();
        assert!(matches!(
            quota.take_within(Duration::ZERO, one, 1).await,
            Err(Error::OverShare(_))
        ));
        assert!(matches!(
            quota.take_within(Duration::ZERO, other, 2).await,
            Err(Error::Overloaded(_))
        ));
        assert!(matches!(
            quota.try_take(other, 2),
            Err(Error::Overloaded(_))
        ));
        assert!(quota.try_take(other, 1).is_ok());
    }
}
