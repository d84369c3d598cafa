//! The stream's readers: the search index, the inboxes and the audit log. Each follows the stored
//! stream at its own pace, on the node that holds the organization, so none of them is on the way
//! of a webhook.

mod audit;
mod inbox;
mod search;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use tidings_engine::{OrganizationSerial, Time};
use tidings_events::error::{Error, Result};
use tidings_store::{Reader, ReaderBatch, ReaderPosition, Store, StoreError, Tx};
use tokio::time::sleep;

use crate::{
    cache::Caches, catalog::CurrentCatalog, clock::Clock, cluster::Cluster, long_reads::LongReads,
    quota::Quota, unread::UnreadStreams, vault::Vault,
};

/// Between passes, in which the next batch gathers.
const INTERVAL: Duration = Duration::from_millis(200);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const STREAMS_AT_ONCE: usize = 256;
/// Under which the readers take their turns at long reads.
const NO_ORGANIZATION: OrganizationSerial = OrganizationSerial(-1);

/// While a node's work in a second is more than this, a reader rests so many times as long as it
/// has worked.
const BUSY: f64 = 22_000.0;
const REST: f64 = 8.0;
/// The rest shrinks as the reader falls behind, to nothing at this lag. So a burst goes first, and
/// a lasting load is still read.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Readers {
    pub store: Store,
    pub long_reads: LongReads,
    pub clock: Clock,
    pub vault: Vault,
    pub cluster: Cluster,
    pub caches: Caches,
    pub catalog: CurrentCatalog,
    pub unread: Arc<UnreadStreams>,
    pub catch_ups: CatchUpQueue,
}

/// Lets requests do one batch of a reader's work at a time, so that commits of events come in
/// between.
pub struct CatchUpQueue(Quota);

impl Default for CatchUpQueue {
    fn default() -> Self {
        Self(Quota::new("audit logs behind", 1, 1))
    }
}

impl Readers {
    pub async fn run(self: Arc<Self>, reader: Reader) {
        let (mut pace, mut failed) = (
            Pace {
                since: Instant::now(),
                count: 0,
                is_busy: false,
            },
            HashMap::new(),
        );
        loop {
            self.unread.wait_for_any(reader).await;
            let began = Instant::now();
            match self.pass(reader, &mut pace, &mut failed).await {
                Ok(true) => sleep(INTERVAL.saturating_sub(began.elapsed())).await,
                Ok(false) => {}
                Err(error) => {
                    tracing::error!(%reader, %error, "a reader cannot reach the store, and will try again");
                    self.unread.mark_all_for(reader);
                    sleep(5 * INTERVAL).await;
                }
            }
        }
    }

    /// Gives each stream that has grown one turn, unless it has lately `failed`. Returns whether
    /// that was enough for all.
    async fn pass(
        &self,
        reader: Reader,
        pace: &mut Pace,
        failed: &mut HashMap<OrganizationSerial, Instant>,
    ) -> Result<bool> {
        let (due, held, mut is_done) = (self.unread.take(reader), self.cluster.held(), true);
        let due = match due {
            Some(due) => due,
            None => {
                self.long_reads
                    .read(NO_ORGANIZATION, async move |tx| {
                        Ok(tx.lagging_streams(reader, held).await?)
                    })
                    .await?
            }
        };
        failed.retain(|_, time| time.elapsed() < PAUSE_AFTER_FAILURE);
        let mut queue: VecDeque<_> = due
            .into_iter()
            .filter(|&it| held.contains(it) && !failed.contains_key(&it))
            .collect();
        let mut at_once = STREAMS_AT_ONCE;
        while !queue.is_empty() {
            let (some, began) = (
                Vec::from_iter(queue.drain(..queue.len().min(at_once))),
                Instant::now(),
            );
            let again = match (self.take(reader, some.clone()).await, &some[..]) {
                (
                    Ok(Taken {
                        passed_over,
                        unfinished,
                        oldest,
                    }),
                    _,
                ) => {
                    is_done &= unfinished.is_empty();
                    unfinished
                        .into_iter()
                        .for_each(|organization| self.unread.mark_for(reader, organization));
                    pace.give_way(&self.unread, &self.clock, began.elapsed(), oldest)
                        .await;
                    passed_over
                }
                (Err(error @ Error::Store(StoreError::Unavailable(_))), _) => return Err(error),
                (Err(error), &[organization]) => {
                    tracing::error!(%reader, serial = organization.0, %error, "a reader failed on a stream, and will try again");
                    failed.insert(organization, Instant::now());
                    continue;
                }
                // The fault may lie with one stream, which must not hold up the others.
                (Err(_), _) => {
                    at_once = 1;
                    some
                }
            };
            again
                .into_iter()
                .rev()
                .for_each(|organization| queue.push_front(organization));
        }
        failed
            .keys()
            .for_each(|&organization| self.unread.mark_for(reader, organization));
        Ok(is_done)
    }

    /// Makes the audit entries of every event that the organization has accepted so far. Returns
    /// the stream's last sequence.
    ///
    /// It does the reader's work itself, since the reader may be resting, or on a node that has
    /// just died. That is safe on any node: a position moves only from where it was read, so each
    /// event is still taken once.
    pub async fn catch_up_audit(&self, organization: OrganizationSerial) -> Result<i64> {
        let stream = self
            .store
            .read(async move |tx| tx.stream(organization).await)
            .await?;
        let head = stream.ok_or(Error::NotFound("organization"))?.sequence;
        loop {
            let position = self
                .store
                .read(async move |tx| tx.reader_position(Reader::Audit, organization).await)
                .await?;
            // With no position the organization is deleted or its log is damaged, which the caller
            // finds for itself.
            if position.is_none_or(|position| position.sequence >= head) {
                return Ok(head);
            }
            let _permit = self.catch_ups.0.acquire(organization, 1).await?;
            self.take(Reader::Audit, vec![organization]).await?;
        }
    }

    async fn take(&self, reader: Reader, organizations: Vec<OrganizationSerial>) -> Result<Taken> {
        let read = async move |tx: Tx| Ok(tx.next_reader_batches(reader, &organizations).await?);
        let (mut stretches, empty): (Vec<_>, Vec<_>) = self
            .long_reads
            .read(NO_ORGANIZATION, read)
            .await?
            .into_iter()
            .partition(|it| it.through > it.after);
        // The order in which their rows are locked.
        stretches.sort_unstable_by_key(|stretch| stretch.organization);
        let oldest = stretches
            .iter()
            .filter_map(|stretch| Some(stretch.events.first()?.accepted_at))
            .min();
        let mut unfinished: Vec<_> = stretches
            .iter()
            .filter(|it| it.through < it.head)
            .map(|it| it.organization)
            .collect();
        if !stretches.is_empty() {
            self.caches.invalidate_if_stale();
            match reader {
                Reader::Search => search::take(&self.store, stretches).await?,
                Reader::Audit => audit::take(&self.store, &self.vault, stretches).await?,
                Reader::Inbox => unfinished
                    .extend(inbox::take(&self.store, self.catalog.get().await?, stretches).await?),
            }
        }
        Ok(Taken {
            passed_over: empty.iter().map(|it| it.organization).collect(),
            unfinished,
            oldest,
        })
    }
}

struct Taken {
    /// Streams for which there was no room at all, and those for which there was not enough.
    passed_over: Vec<OrganizationSerial>,
    unfinished: Vec<OrganizationSerial>,
    /// When the oldest event was accepted.
    oldest: Option<Time>,
}

/// A reader's output for one stream, and the way by which it moves the position.
struct Output<T> {
    organization: OrganizationSerial,
    after: i64,
    through: i64,
    rows: Vec<T>,
}

impl<T> Output<T> {
    fn new(stretch: &ReaderBatch, rows: Vec<T>) -> Self {
        Self {
            organization: stretch.organization,
            after: stretch.after,
            through: stretch.through,
            rows,
        }
    }

    /// Locks their positions, and leaves out those that have been moved or deleted since they were
    /// read.
    async fn claim(
        tx: &Tx,
        reader: Reader,
        all: Vec<Self>,
    ) -> Result<Vec<(Self, ReaderPosition)>, StoreError> {
        let positions = tx
            .lock_positions(
                reader,
                &Vec::from_iter(all.iter().map(|it| it.organization)),
            )
            .await?;
        let claimed = all
            .into_iter()
            .zip(positions)
            .filter_map(|(output, position)| Some((output, position?)));
        Ok(claimed
            .filter(|(output, position)| position.sequence == output.after)
            .collect())
    }
}

/// Off the threads that serve requests.
async fn prepare<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| Error::Stopping)
}

struct Pace {
    /// The node's work was at `count` then.
    since: Instant,
    count: usize,
    is_busy: bool,
}

impl Pace {
    async fn give_way(
        &mut self,
        unread: &UnreadStreams,
        clock: &Clock,
        worked: Duration,
        oldest: Option<Time>,
    ) {
        if self.since.elapsed() >= INTERVAL {
            let (since, count) = (Instant::now(), unread.total_work());
            *self = Self {
                is_busy: (count - self.count) as f64 > BUSY * self.since.elapsed().as_secs_f64(),
                since,
                count,
            };
        }
        let patience = PATIENCE
            .saturating_sub(oldest.map_or(Duration::ZERO, |oldest| clock.now().since(oldest)));
        if self.is_busy && !patience.is_zero() {
            sleep(
                worked
                    .mul_f64(REST * patience.div_duration_f64(PATIENCE))
                    .min(5 * INTERVAL),
            )
            .await;
        }
    }
}
