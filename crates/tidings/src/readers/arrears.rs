//! Which streams each reader should look at, so that a reader makes no query while nothing happens.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use parking_lot::{Mutex, MutexGuard};
use tidings_engine::OrganizationSerial;
use tidings_store::Reader;
use tokio::sync::Notify;

use crate::quota::Quota;

pub struct Arrears {
    each: [Due; Reader::ALL.len()],
    work: AtomicUsize,
    /// Limits the batches that requests take on a reader's behalf, so that commits of events come
    /// in between.
    pub(super) catch_ups: Quota,
}

impl Default for Arrears {
    fn default() -> Self {
        Self {
            each: Default::default(),
            work: AtomicUsize::new(0),
            catch_ups: Quota::new("audit logs behind", 1, 1),
        }
    }
}

#[derive(Default)]
struct Due {
    /// `None` if it is not known which, as at the start.
    streams: Mutex<Option<BTreeSet<OrganizationSerial>>>,
    wake: Notify,
}

impl Arrears {
    fn streams(&self, reader: Reader) -> MutexGuard<'_, Option<BTreeSet<OrganizationSerial>>> {
        self.each[reader as usize].streams.lock()
    }

    /// After the commit.
    pub fn note(&self, organization: OrganizationSerial) {
        Reader::ALL
            .iter()
            .for_each(|&reader| self.note_for(reader, organization));
    }

    pub(super) fn note_for(&self, reader: Reader, organization: OrganizationSerial) {
        if self
            .streams(reader)
            .as_mut()
            .is_some_and(|streams| streams.insert(organization))
        {
            self.each[reader as usize].wake.notify_one();
        }
    }

    /// This node may have streams that it has not followed.
    pub fn look_everywhere(&self) {
        Reader::ALL
            .iter()
            .for_each(|&reader| self.look_everywhere_for(reader));
    }

    pub(super) fn look_everywhere_for(&self, reader: Reader) {
        *self.streams(reader) = None;
        self.each[reader as usize].wake.notify_one();
    }

    pub(super) async fn any(&self, reader: Reader) {
        while self
            .streams(reader)
            .as_ref()
            .is_some_and(BTreeSet::is_empty)
        {
            self.each[reader as usize].wake.notified().await;
        }
    }

    pub(super) fn take(&self, reader: Reader) -> Option<Vec<OrganizationSerial>> {
        self.streams(reader)
            .replace(BTreeSet::new())
            .map(Vec::from_iter)
    }

    /// What this node has committed, counted in attempts, by which readers know that it is busy.
    pub fn count(&self, work: usize) {
        self.work.fetch_add(work, Relaxed);
    }

    pub(super) fn counted(&self) -> usize {
        self.work.load(Relaxed)
    }
}
