//! The stream's readers: the search index, the inboxes and the audit log. Each follows the stored
//! stream at its own pace, on the node that holds the organization, so none of them is on the way
//! of a webhook.

mod arrears;
mod audit;
mod inbox;
mod search;

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

pub use arrears::Arrears;
pub use audit::prune as prune_audits;
pub use search::trim as trim_index;
use tidings_engine::{OrganizationSerial, Time};
use tidings_store::{Position, Reader, StoreError, Tx, Untaken};
use tokio::time::sleep;

use crate::{
    app::App,
    error::{Error, Result},
};

/// Between passes, in which the next batch gathers.
const INTERVAL: Duration = Duration::from_millis(200);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const STREAMS_AT_ONCE: usize = 256;
/// Under which the readers take their turns at long reads.
const NO_ORGANIZATION: OrganizationSerial = OrganizationSerial(-1);

/// Accepting an event counts as so many attempts.
pub const EVENT_WORK: usize = 10;
/// While a node's work in a second is more than this, a reader rests so many times as long as it
/// has worked.
const BUSY: f64 = 22_000.0;
const REST: f64 = 8.0;
/// The rest shrinks as the reader falls behind, to nothing at this lag. So a burst goes first, and
/// a lasting load is still read.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn run(app: App, reader: Reader) {
    let (mut pace, mut failed) = (
        Pace {
            since: Instant::now(),
            count: 0,
            is_busy: false,
        },
        HashMap::new(),
    );
    loop {
        app.arrears.any(reader).await;
        let began = Instant::now();
        match pass(&app, reader, &mut pace, &mut failed).await {
            Ok(true) => sleep(INTERVAL.saturating_sub(began.elapsed())).await,
            Ok(false) => {}
            Err(error) => {
                tracing::error!(%reader, %error, "a reader cannot reach the store, and will try again");
                app.arrears.look_everywhere_for(reader);
                sleep(5 * INTERVAL).await;
            }
        }
    }
}

/// Gives each stream that has grown one turn, unless it has lately `failed`. Returns whether that
/// was enough for all.
async fn pass(
    app: &App,
    reader: Reader,
    pace: &mut Pace,
    failed: &mut HashMap<OrganizationSerial, Instant>,
) -> Result<bool> {
    let (due, held, mut is_done) = (app.arrears.take(reader), app.cluster.held(), true);
    let due = match due {
        Some(due) => due,
        None => {
            app.long_read(NO_ORGANIZATION, async move |tx| {
                Ok(tx.behind(reader, held).await?)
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
        let again = match (take(app, reader, some.clone()).await, &some[..]) {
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
                    .for_each(|organization| app.arrears.note_for(reader, organization));
                pace.give_way(app, began.elapsed(), oldest).await;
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
        .for_each(|&organization| app.arrears.note_for(reader, organization));
    Ok(is_done)
}

/// Makes the audit entries of every event that the organization has accepted so far. Returns the
/// stream's last sequence.
///
/// It does the reader's work itself, since the reader may be resting, or on a node that has just
/// died. That is safe on any node: a position moves only from where it was read, so each event is
/// still taken once.
pub async fn catch_up_audit(app: &App, organization: OrganizationSerial) -> Result<i64> {
    let stream = app
        .store
        .read(async move |tx| tx.stream(organization).await)
        .await?;
    let head = stream.ok_or(Error::NotFound("organization"))?.sequence;
    loop {
        let position = app
            .store
            .read(async move |tx| tx.position(Reader::Audit, organization).await)
            .await?;
        // With no position the organization is deleted or its log is damaged, which the caller
        // finds for itself.
        if position.is_none_or(|position| position.sequence >= head) {
            return Ok(head);
        }
        let _permit = app.arrears.catch_ups.take(organization, 1).await?;
        take(app, Reader::Audit, vec![organization]).await?;
    }
}

struct Taken {
    /// Streams for which there was no room at all, and those for which there was not enough.
    passed_over: Vec<OrganizationSerial>,
    unfinished: Vec<OrganizationSerial>,
    /// When the oldest event was accepted.
    oldest: Option<Time>,
}

async fn take(app: &App, reader: Reader, organizations: Vec<OrganizationSerial>) -> Result<Taken> {
    let read = async move |tx: Tx| Ok(tx.untaken(reader, &organizations).await?);
    let (mut stretches, empty): (Vec<_>, Vec<_>) = app
        .long_read(NO_ORGANIZATION, read)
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
        app.forget_if_stale();
        match reader {
            Reader::Search => search::take(app, stretches).await?,
            Reader::Audit => audit::take(app, stretches).await?,
            Reader::Inbox => unfinished.extend(inbox::take(app, stretches).await?),
        }
    }
    Ok(Taken {
        passed_over: empty.iter().map(|it| it.organization).collect(),
        unfinished,
        oldest,
    })
}

/// A reader's output for one stream, and the way by which it moves the position.
struct Output<T> {
    organization: OrganizationSerial,
    after: i64,
    through: i64,
    rows: Vec<T>,
}

impl<T> Output<T> {
    fn new(stretch: &Untaken, rows: Vec<T>) -> Self {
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
    ) -> Result<Vec<(Self, Position)>, StoreError> {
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
    async fn give_way(&mut self, app: &App, worked: Duration, oldest: Option<Time>) {
        if self.since.elapsed() >= INTERVAL {
            let (since, count) = (Instant::now(), app.arrears.counted());
            *self = Self {
                is_busy: (count - self.count) as f64 > BUSY * self.since.elapsed().as_secs_f64(),
                since,
                count,
            };
        }
        let patience = PATIENCE
            .saturating_sub(oldest.map_or(Duration::ZERO, |oldest| app.clock.now().since(oldest)));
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
