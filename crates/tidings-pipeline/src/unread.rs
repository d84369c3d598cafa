//! Which streams each reader has yet to look at, so that a reader makes no query while nothing
//! happens.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tidings_engine::OrganizationSerial;
use tidings_store::Reader;
use tokio::sync::Notify;

/// Accepting an event is about as much work as this many attempts.
const ATTEMPTS_PER_EVENT: usize = 10;

#[derive(Default)]
pub struct UnreadStreams {
    by_reader: [Marks; Reader::ALL.len()],
    /// The work that this node has committed, counted in attempts. The readers tell by it whether
    /// the node is busy.
    work: AtomicUsize,
}

#[derive(Default)]
struct Marks {
    /// `None` means that any stream may be unread, as at the start.
    streams: Mutex<Option<BTreeSet<OrganizationSerial>>>,
    marked: Notify,
}

impl UnreadStreams {
    /// Tells every reader that a stream has grown.
    pub(crate) fn mark(&self, organization: OrganizationSerial) {
        for &reader in Reader::ALL {
            self.mark_for(reader, organization);
        }
    }

    pub(crate) fn mark_for(&self, reader: Reader, organization: OrganizationSerial) {
        let marks = self.marks(reader);
        let is_new = match &mut *marks.streams.lock() {
            Some(streams) => streams.insert(organization),
            None => false,
        };
        if is_new {
            marks.marked.notify_one();
        }
    }

    /// Tells every reader that this node may have streams which it has not followed.
    pub(crate) fn mark_all(&self) {
        for &reader in Reader::ALL {
            self.mark_all_for(reader);
        }
    }

    pub(crate) fn mark_all_for(&self, reader: Reader) {
        let marks = self.marks(reader);
        *marks.streams.lock() = None;
        marks.marked.notify_one();
    }

    pub(crate) async fn wait_for_any(&self, reader: Reader) {
        while !self.has_any(reader) {
            self.marks(reader).marked.notified().await;
        }
    }

    pub(crate) fn has_any(&self, reader: Reader) -> bool {
        let streams = self.marks(reader).streams.lock();
        streams.as_ref().is_none_or(|streams| !streams.is_empty())
    }

    /// Returns how many streams are known to be unread.
    pub(crate) fn count(&self, reader: Reader) -> usize {
        let streams = self.marks(reader).streams.lock();
        streams.as_ref().map_or(0, BTreeSet::len)
    }

    /// Clears the reader's marks and returns them. `None` means that it must ask the store which
    /// streams it lags on.
    pub(crate) fn take(&self, reader: Reader) -> Option<Vec<OrganizationSerial>> {
        let marked = self.marks(reader).streams.lock().replace(BTreeSet::new());
        marked.map(Vec::from_iter)
    }

    pub(crate) fn count_events(&self, events: usize) {
        self.count_attempts(events * ATTEMPTS_PER_EVENT);
    }

    pub(crate) fn count_attempts(&self, attempts: usize) {
        self.work.fetch_add(attempts, Relaxed);
    }

    pub(crate) fn total_work(&self) -> usize {
        self.work.load(Relaxed)
    }

    fn marks(&self, reader: Reader) -> &Marks {
        &self.by_reader[reader as usize]
    }
}
