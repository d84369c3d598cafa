//! Events and their deliveries.
//!
//! Each organization has a *stream*: its events, numbered by a *sequence* that only grows. The
//! stream's *head* is the last sequence that it has given out.
//!
//! A delivery is a row of `waiting` until it ends, and a row of `ended` after that. Both tables
//! have the same key: the delivery's endpoint and its event's sequence. A delivery that ends
//! without a success is *exhausted*. No row is ever marked as in flight, so there is nothing to
//! repair after a crash. Only a pull endpoint's attempts are stored as they begin, as [leases]. The deliveries of a [large fan-out](fan_outs) get their rows only after
//! their events have been accepted, and a success may be [unfiled] for some seconds on its way
//! into `ended`.
//!
//! Organizations are divided into *partitions*, and each partition is held by one node. Any node
//! adds deliveries, but only the holder of their partition records, requeues or sweeps them. The
//! holder's writes run one at a time, so those statements never race with each other. Any node
//! records the outcomes of leases, and takes turns with the holder through [`Tx::lock_deliveries`](crate::Tx::lock_deliveries).
//!
//! To *sweep* is to remove or move old rows, a few in each transaction. A *horizon* is the time up
//! to which rows count as old.

mod activity;
mod append;
mod backlogs;
mod clock;
mod compression;
mod cutoffs;
mod deletions;
mod earlier_urls;
mod erased_deliveries;
mod events;
mod expired_deliveries;
mod failures;
mod fan_outs;
mod gaps;
mod health;
mod history;
mod kept;
mod key_order;
mod leases;
mod lifetimes;
mod lookup;
mod outcomes;
mod paces;
mod receipts;
mod refills;
mod replay_counts;
mod replay_results;
mod replays;
mod requeue;
mod resource_start;
mod retention;
mod retries;
mod stale_blocks;
mod stored_batches;
mod tallies;
mod test_sends;
mod time_corrections;
mod time_lookup;
mod unexpanded;
mod unfiled;
mod usage;
mod wait_corrections;
mod waiting;

pub use activity::{ActivityBucket, ActivityCounts, BucketWidth};
pub use append::{AppendedEvent, Receipt, Stream};
pub use backlogs::{Ranking, Trouble};
pub use clock::ClockMark;
pub use compression::CompressedData;
pub(crate) use compression::decompress;
pub use cutoffs::MAX_CUTOFF_COUNT;
pub use earlier_urls::UrlHistory;
pub use erased_deliveries::DeliveryKey;
pub use events::{CloudAttributes, Event, EventContext};
pub(crate) use events::{EVENT_BYTES, STORED_EVENT_BYTES, removal_rows};
pub use expired_deliveries::DeliveryRange;
pub use failures::Failure;
pub use fan_outs::{
    EventBits, Expansion, RecipientSpan, TILE_ENDPOINTS, TILE_EVENTS, Tile, TileShare,
};
pub use gaps::MissedEvents;
pub use health::{Backlog, EndpointCondition};
pub use history::{DeliveryFilter, DeliveryRecord};
pub use kept::{KeptEvent, RetentionMarks};
pub use leases::StoredLeases;
pub use lifetimes::{EventRetention, Horizon, retention_of_days};
pub use lookup::DeliveryLookup;
pub use outcomes::{Attempt, BatchMembership, Outcome, RecordedOutcomes};
pub use paces::{PaceOwner, SpentRate};
pub use receipts::ReceiptedDelivery;
pub use refills::{DueDeliveries, WaitingDelivery};
pub use replay_counts::{Counted, ReplayScope};
pub use replay_results::ReplayResults;
pub use replays::{Replay, RoutingFields};
pub use requeue::Requeue;
pub use retention::{ExpiredBatch, ExpiredEvent};
pub use retries::{RetryRequest, RetrySlice, ScheduledRetries};
pub(crate) use stale_blocks::sequences_of_block;
pub use stale_blocks::{StaleCause, block_of};
pub use tallies::Tally;
pub use time_corrections::TimeCorrections;
pub use usage::{DayUsage, UsageCounts, UsageFilter};
pub use wait_corrections::{DueQueue, ScheduledAhead};
pub use waiting::{Delivery, NewDelivery, REJECTED_MESSAGE, RequeueState};
