//! A stock that requests wait for, of which no organization can take all.
//!
//! An organization's requests queue for its own part first, so however many it sends, few are ahead of another's.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use tidings_engine::OrganizationSerial;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, Result};

pub struct Quota {
    each: usize,
    total: Arc<Semaphore>,
    parts: Mutex<HashMap<OrganizationSerial, Arc<Semaphore>>>,
}

/// Given back when it is dropped.
pub struct Portion {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Quota {
    pub fn new(each: usize, total: usize) -> Self {
        Self { each, total: Semaphore::new(total).into(), parts: Mutex::default() }
    }

    fn part(&self, organization: OrganizationSerial) -> Arc<Semaphore> {
        let mut parts = self.parts.lock().unwrap_or_else(PoisonError::into_inner);
        parts.entry(organization).or_insert_with(|| Semaphore::new(self.each).into()).clone()
    }

    /// One, if it need not be waited for.
    pub fn try_take(&self, organization: OrganizationSerial) -> Option<Portion> {
        Some(Portion {
            _permits: [self.part(organization).try_acquire_owned().ok()?, self.total.clone().try_acquire_owned().ok()?],
        })
    }

    /// An amount larger than an organization's part takes that whole part.
    pub async fn take(&self, organization: OrganizationSerial, amount: usize) -> Result<Portion> {
        let part = self.part(organization);
        let take = async |stock: Arc<Semaphore>| {
            stock.acquire_many_owned(amount.min(self.each) as u32).await.map_err(|_| Error::Stopping)
        };
        Ok(Portion { _permits: [take(part).await?, take(self.total.clone()).await?] })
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
        let (quota, mut context) = (Quota::new(2, 3), Context::from_waker(Waker::noop()));
        let all = quota.take(OrganizationSerial(1), 100).await.unwrap();
        let mut more = pin!(quota.take(OrganizationSerial(1), 1));
        assert!(more.as_mut().poll(&mut context).is_pending());

        let _other = quota.take(OrganizationSerial(2), 1).await.unwrap();
        assert!(pin!(quota.take(OrganizationSerial(3), 1)).poll(&mut context).is_pending());
        drop(all);
        assert!(more.poll(&mut context).is_ready());
    }
}
