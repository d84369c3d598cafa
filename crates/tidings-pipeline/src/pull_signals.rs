//! Waking the workers that wait for a pull endpoint's deliveries.
//!
//! Commits wake them, so they cost no query while they wait. An endpoint's workers on one node stand in
//! a *line*, and only the first of it is woken. So one new delivery costs one look at the store, however
//! many workers wait.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tidings_engine::{EndpointSerial, OrganizationSerial};
use tokio::sync::{OwnedMutexGuard, watch};

/// The lines of all endpoints for which a worker waits on this node.
#[derive(Default)]
pub struct PullSignals(Mutex<HashMap<EndpointSerial, Line>>);

struct Line {
    organization: OrganizationSerial,
    news: watch::Sender<()>,
    /// Held by the first in the line. The lock is fair.
    front: Arc<tokio::sync::Mutex<()>>,
    watchers: usize,
}

/// One worker's subscription to an endpoint's news.
pub struct Watcher<'a> {
    signals: &'a PullSignals,
    endpoint: EndpointSerial,
    news: watch::Receiver<()>,
    front: Arc<tokio::sync::Mutex<()>>,
    /// Set once this worker is the first in the line.
    place: Option<OwnedMutexGuard<()>>,
}

impl PullSignals {
    /// Returns a watcher that hears of everything that is committed after this call.
    pub fn watch(&self, organization: OrganizationSerial, endpoint: EndpointSerial) -> Watcher<'_> {
        let mut lines = self.0.lock();
        let line = lines.entry(endpoint).or_insert_with(|| Line {
            organization,
            news: watch::Sender::new(()),
            front: Arc::default(),
            watchers: 0,
        });
        line.watchers += 1;
        Watcher {
            signals: self,
            endpoint,
            news: line.news.subscribe(),
            front: line.front.clone(),
            place: None,
        }
    }

    pub(crate) fn wake(&self, endpoints: &[EndpointSerial]) {
        if endpoints.is_empty() {
            return;
        }
        let lines = self.0.lock();
        for line in endpoints.iter().filter_map(|endpoint| lines.get(endpoint)) {
            line.news.send_replace(());
        }
    }

    pub(crate) fn wake_in(&self, organizations: &[OrganizationSerial]) {
        if !organizations.is_empty() {
            self.wake_if(|line| organizations.contains(&line.organization));
        }
    }

    pub(crate) fn wake_all(&self) {
        self.wake_if(|_| true);
    }

    fn wake_if(&self, is_concerned: impl Fn(&Line) -> bool) {
        for line in self.0.lock().values().filter(|line| is_concerned(line)) {
            line.news.send_replace(());
        }
    }
}

impl Watcher<'_> {
    /// Waits to be the first in the line, and then for news since the last wait or for `timer`. The
    /// worker stays the first until it is dropped.
    pub async fn wait(&mut self, timer: impl Future<Output = ()>) {
        if self.place.is_none() {
            self.place = Some(self.front.clone().lock_owned().await);
        }
        tokio::select! {
            _ = self.news.changed() => {}
            () = timer => {}
        }
    }
}

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        let mut lines = self.signals.0.lock();
        if let Some(line) = lines.get_mut(&self.endpoint) {
            line.watchers -= 1;
            if line.watchers == 0 {
                lines.remove(&self.endpoint);
            }
        }
    }
}
