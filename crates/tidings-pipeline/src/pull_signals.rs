//! Waking the workers that wait for a pull endpoint's deliveries.
//!
//! Commits wake them, so they cost no query while they wait. An endpoint's workers on one node stand in
//! a *queue*, and only the first of it is woken. So one new delivery costs one look at the store, however
//! many workers wait.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tidings_engine::{EndpointSerial, OrganizationSerial};
use tokio::sync::{OwnedMutexGuard, watch};

/// The queues of all endpoints for which a worker waits on this node.
#[derive(Default)]
pub struct PullSignals(Mutex<HashMap<EndpointSerial, WaitQueue>>);

struct WaitQueue {
    organization: OrganizationSerial,
    news: watch::Sender<()>,
    /// Held by the first in the queue. The lock is fair.
    front: Arc<tokio::sync::Mutex<()>>,
    watchers: usize,
}

/// One worker's subscription to an endpoint's news.
pub struct Watcher<'a> {
    signals: &'a PullSignals,
    endpoint: EndpointSerial,
    news: watch::Receiver<()>,
    front: Arc<tokio::sync::Mutex<()>>,
    /// Set once this worker is the first in the queue.
    front_guard: Option<OwnedMutexGuard<()>>,
}

impl PullSignals {
    /// Returns a watcher that hears of everything that is committed after this call.
    pub fn watch(&self, organization: OrganizationSerial, endpoint: EndpointSerial) -> Watcher<'_> {
        let mut queues = self.0.lock();
        let queue = queues.entry(endpoint).or_insert_with(|| WaitQueue {
            organization,
            news: watch::Sender::new(()),
            front: Arc::default(),
            watchers: 0,
        });
        queue.watchers += 1;
        Watcher {
            signals: self,
            endpoint,
            news: queue.news.subscribe(),
            front: queue.front.clone(),
            front_guard: None,
        }
    }

    pub(crate) fn wake(&self, endpoints: &[EndpointSerial]) {
        if endpoints.is_empty() {
            return;
        }
        let queues = self.0.lock();
        for queue in endpoints.iter().filter_map(|endpoint| queues.get(endpoint)) {
            queue.news.send_replace(());
        }
    }

    pub(crate) fn wake_in(&self, organizations: &[OrganizationSerial]) {
        if !organizations.is_empty() {
            self.wake_if(|queue| organizations.contains(&queue.organization));
        }
    }

    pub(crate) fn wake_all(&self) {
        self.wake_if(|_| true);
    }

    fn wake_if(&self, is_concerned: impl Fn(&WaitQueue) -> bool) {
        for queue in self.0.lock().values().filter(|queue| is_concerned(queue)) {
            queue.news.send_replace(());
        }
    }
}

impl Watcher<'_> {
    /// Waits to be the first in the queue, and then for news since the last wait or for `timer`. The
    /// worker stays the first until it is dropped.
    pub async fn wait(&mut self, timer: impl Future<Output = ()>) {
        if self.front_guard.is_none() {
            self.front_guard = Some(self.front.clone().lock_owned().await);
        }
        tokio::select! {
            _ = self.news.changed() => {}
            () = timer => {}
        }
    }
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        let mut queues = self.signals.0.lock();
        if let Some(queue) = queues.get_mut(&self.endpoint) {
            queue.watchers -= 1;
            if queue.watchers == 0 {
                queues.remove(&self.endpoint);
            }
        }
    }
}
