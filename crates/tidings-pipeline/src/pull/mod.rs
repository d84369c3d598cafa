//! Serving the workers of pull endpoints. [`tidings_engine::pull`] has the terms and the rules.
//!
//! A pull endpoint has no lane. Whichever node is asked does all in the store, in a *round*: one
//! transaction that reads the endpoint's leases, settles some, and grants others. While an endpoint's
//! round is being written, the requests for its next one gather.

mod due;
mod grant;
mod reaper;
mod request;
mod round;
mod settle;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tidings_engine::{EndpointSerial, OrganizationSerial, pull::Receipt, scheduler::Track};
use tidings_events::error::{Error, Result};
use tidings_store::{Store, StoreError, Tx};
use tokio::sync::{Notify, oneshot};

pub use reaper::LeaseReaper;
use request::{Answer, Request};
pub use request::{Handout, Leased, Receive, Settle};
use round::{Finished, Round};

use crate::{append::EventWriter, cluster::Cluster, effects::AfterCommit, hold::StoreHold};

/// A round takes requests for about this many deliveries in all.
const ROUND_DELIVERIES: usize = 1000;
/// A round has at most this many requests to receive, since each may read a mebibyte of events.
const ROUND_RECEIVES: usize = 8;

/// Names a pull endpoint.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PullEndpoint {
    pub organization: OrganizationSerial,
    pub serial: EndpointSerial,
}

/// The handle by which deliveries are leased and settled.
pub struct Leasing {
    store: Store,
    writer: EventWriter,
    cluster: Cluster,
    hold: StoreHold,
    after_commit: Arc<AfterCommit>,
    /// The requests that wait for a round. An endpoint has an entry for as long as a task runs its rounds.
    /// The quotas of requests in progress bound them.
    queues: Mutex<HashMap<PullEndpoint, VecDeque<Queued>>>,
    /// Notified when this node may have a new lease to time.
    granted: Notify,
}

struct Queued {
    request: Request,
    reply: oneshot::Sender<Result<Answer>>,
}

impl Leasing {
    pub fn new(
        store: Store,
        writer: EventWriter,
        cluster: Cluster,
        hold: StoreHold,
        after_commit: Arc<AfterCommit>,
    ) -> Self {
        Self {
            store,
            writer,
            cluster,
            hold,
            after_commit,
            queues: Mutex::default(),
            granted: Notify::new(),
        }
    }

    /// Leases what can be handed out now. The leases are on disk when this returns.
    pub async fn receive(
        self: &Arc<Self>,
        endpoint: PullEndpoint,
        receive: Receive,
    ) -> Result<Handout> {
        Ok(self.ask(endpoint, Request::Receive(receive)).await?.handout)
    }

    /// Settles leases, and returns the receipts that were stale.
    pub async fn settle(
        self: &Arc<Self>,
        endpoint: PullEndpoint,
        settle: Settle,
    ) -> Result<Vec<Receipt>> {
        Ok(self.ask(endpoint, Request::Settle(settle)).await?.stale)
    }

    async fn ask(self: &Arc<Self>, endpoint: PullEndpoint, request: Request) -> Result<Answer> {
        if self.hold.is_held() {
            return Err(Error::HeldAfterRestore);
        }
        // The round's transaction then has at most a recent change to add to the snapshot.
        self.writer.directory.load(endpoint.organization).await?;

        let (reply, answer) = oneshot::channel();
        let is_first = {
            let mut queues = self.queues.lock();
            let is_first = !queues.contains_key(&endpoint);
            queues
                .entry(endpoint)
                .or_default()
                .push_back(Queued { request, reply });
            is_first
        };
        if is_first {
            // A caller who hangs up must not come between a commit and its effects.
            tokio::spawn(self.clone().run_rounds(endpoint));
        }
        answer.await.map_err(|_| Error::Stopping)?
    }

    /// Runs rounds until the endpoint has no request left.
    async fn run_rounds(self: Arc<Self>, endpoint: PullEndpoint) {
        while let Some(queued) = self.take_round(endpoint) {
            let (requests, replies): (Vec<_>, Vec<_>) = queued
                .into_iter()
                .map(|queued| (queued.request, queued.reply))
                .unzip();

            // Sending a reply fails only if whoever asked has gone.
            match self.run_round(endpoint, requests).await {
                Ok(answers) => {
                    for (reply, answer) in replies.into_iter().zip(answers) {
                        let _ = reply.send(answer);
                    }
                }
                Err(error) => {
                    for reply in replies {
                        let _ = reply.send(Err(error.clone()));
                    }
                }
            }
        }
    }

    /// Takes the requests of the endpoint's next round. If there are none, it removes the endpoint's queue.
    fn take_round(&self, endpoint: PullEndpoint) -> Option<Vec<Queued>> {
        let mut queues = self.queues.lock();
        let queue = queues.get_mut(&endpoint)?;
        // Nothing is leased to a worker that has hung up.
        queue.retain(|queued| !(queued.request.is_receive() && queued.reply.is_closed()));

        let mut taken: Vec<Queued> = Vec::new();
        let mut deliveries = 0;
        let mut receives = 0;
        while deliveries < ROUND_DELIVERIES
            && receives < ROUND_RECEIVES
            && let Some(next) = queue.pop_front_if(|next| {
                !taken
                    .iter()
                    .any(|earlier| earlier.request.overlaps(&next.request))
            })
        {
            deliveries += next.request.deliveries();
            receives += usize::from(next.request.is_receive());
            taken.push(next);
        }

        if taken.is_empty() {
            queues.remove(&endpoint);
            return None;
        }
        Some(taken)
    }

    async fn run_round(
        &self,
        endpoint: PullEndpoint,
        requests: Vec<Request>,
    ) -> Result<Vec<Result<Answer>>> {
        let writer = self.writer.clone();
        let node = self.cluster.node_id();
        // The tracks take turns by lot, since no node knows which one the last round began with.
        let first_track = rand::random_range(..Track::ALL.len());
        let write = async move |tx: Tx| {
            let Some(round) = Round::begin(&tx, &writer, node, endpoint).await? else {
                tx.drop_leases(endpoint.serial).await?;
                return Ok(None);
            };
            round.run(requests, first_track).await.map(Some)
        };

        let store = self.store.on_behalf_of(endpoint.organization);
        let written: Result<_, StoreError> = store.write(write).await;
        let Finished {
            answers,
            effects,
            has_timed_lease,
        } = written?.ok_or(Error::NotFound("endpoint"))?;

        self.after_commit.apply(effects).await;
        if has_timed_lease {
            self.granted.notify_one();
        }
        Ok(answers)
    }
}
