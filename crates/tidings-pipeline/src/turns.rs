//! Sharing a few workers, such as processor cores or the store's readers, among organizations.
//!
//! - A *turn* is the use of one worker for one job. It cannot be interrupted, and its length is not
//!   known until it ends.
//! - An organization's *usage* is how long its turns have lasted. It fades, so only the last few
//!   seconds count.
//! - An organization is *slow* while its recent turns were long.
//!
//! A free worker goes to the waiting organization with the least usage, so a light one passes the
//! others' queues. Slow organizations together get only some of the workers, so a light one seldom
//! has to wait for a long turn to end.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use tokio::sync::oneshot;

/// Usage fades to half in this time.
const HALF_LIFE: Duration = Duration::from_secs(1);
/// Usage below this counts as none, so that organizations which have as little are served in order.
const MIN_USAGE: Duration = Duration::from_millis(1);
/// A turn counts as long from this length.
const LONG_TURN: Duration = Duration::from_millis(50);
/// An organization is slow while its long turns make up this much usage. It is more than one
/// [`LONG_TURN`], because a short job may look long once, when the system has kept it waiting.
const SLOW_USAGE: Duration = Duration::from_millis(100);

/// How many turns may run at once.
#[derive(Clone, Copy)]
pub(crate) struct TurnLimits {
    pub total: usize,
    pub per_organization: usize,
    /// The limit for all slow organizations together.
    pub slow: usize,
}

/// Hands out turns. Its clones share their workers.
#[derive(Clone)]
pub(crate) struct Turns(Arc<Mutex<State>>);

/// The use of one worker, until this is dropped.
pub(crate) struct Turn {
    turns: Turns,
    organization: OrganizationSerial,
    is_slow: bool,
    started_at: Instant,
}

struct State {
    limits: TurnLimits,
    running: usize,
    running_slow: usize,
    accounts: HashMap<OrganizationSerial, Account>,
    /// The waiters of each organization, oldest first.
    queues: HashMap<OrganizationSerial, VecDeque<Waiter>>,
    last_ticket: u64,
    pruned_at: Instant,
}

struct Waiter {
    /// Ascends in the order in which the waiters came.
    ticket: u64,
    turn_tx: oneshot::Sender<Turn>,
}

/// What is known of an organization that is waiting or running, or has lately run.
struct Account {
    running: usize,
    /// The usage as of `updated_at`.
    usage: Duration,
    /// The part of `usage` that came from long turns.
    long_usage: Duration,
    updated_at: Instant,
}

impl Turns {
    pub fn new(limits: TurnLimits) -> Self {
        let state = State {
            limits,
            running: 0,
            running_slow: 0,
            accounts: HashMap::new(),
            queues: HashMap::new(),
            last_ticket: 0,
            pruned_at: Instant::now(),
        };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Waits however long it takes, so something else must bound how many wait.
    pub async fn take(&self, organization: OrganizationSerial) -> Result<Turn> {
        let turn_rx = self.enqueue(organization);
        let mut turn = turn_rx.await.map_err(|_| Error::Stopping)?;
        turn.started_at = Instant::now();
        Ok(turn)
    }

    fn enqueue(&self, organization: OrganizationSerial) -> oneshot::Receiver<Turn> {
        let (turn_tx, turn_rx) = oneshot::channel();
        let mut state = self.0.lock();
        state.add_waiter(organization, turn_tx);
        self.start_turns(state);
        turn_rx
    }

    /// Gives the free workers to those who are next.
    fn start_turns(&self, mut state: MutexGuard<'_, State>) {
        let now = Instant::now();
        let mut started = Vec::new();
        while let Some(organization) = state.next_organization(now) {
            let Some(waiter) = state.pop_waiter(organization) else {
                continue;
            };
            let turn = Turn {
                turns: self.clone(),
                organization,
                is_slow: state.start_turn(organization, now),
                started_at: now,
            };
            started.push((waiter, turn));
        }

        // A turn whose waiter has just gone is dropped by `send`, which takes the lock again.
        drop(state);
        for (waiter, turn) in started {
            let _ = waiter.turn_tx.send(turn);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.turns.0.lock();
        state.end_turn(self);
        self.turns.start_turns(state);
    }
}

impl State {
    fn account(&mut self, organization: OrganizationSerial, now: Instant) -> &mut Account {
        self.accounts.entry(organization).or_insert(Account {
            running: 0,
            usage: Duration::ZERO,
            long_usage: Duration::ZERO,
            updated_at: now,
        })
    }

    fn add_waiter(&mut self, organization: OrganizationSerial, turn_tx: oneshot::Sender<Turn>) {
        // An account is not updated while it waits, so that waiting does not end its slowness.
        if !self.queues.contains_key(&organization) {
            let now = Instant::now();
            self.account(organization, now).update(now);
        }

        self.last_ticket += 1;
        let ticket = self.last_ticket;
        let queue = self.queues.entry(organization).or_default();
        if queue.len() == queue.capacity() {
            // Callers who give up would otherwise pile up behind a turn that does not end.
            queue.retain(|waiter| !waiter.turn_tx.is_closed());
        }
        queue.push_back(Waiter { ticket, turn_tx });
    }

    /// Returns the organization that is to get a worker now, if one is free for any that waits.
    fn next_organization(&self, now: Instant) -> Option<OrganizationSerial> {
        if self.running >= self.limits.total {
            return None;
        }
        let has_room_for_slow = self.running_slow < self.limits.slow;

        let candidates = self.queues.iter().filter_map(|(&organization, queue)| {
            let account = self.accounts.get(&organization)?;
            let may_start = account.running < self.limits.per_organization
                && (has_room_for_slow || !account.is_slow());
            let ticket = queue.front()?.ticket;
            may_start.then(|| (account.usage_at(now), ticket, organization))
        });
        let (_, _, organization) = candidates.min()?;
        Some(organization)
    }

    /// Removes the organization's first waiter, and returns it unless it has given up.
    fn pop_waiter(&mut self, organization: OrganizationSerial) -> Option<Waiter> {
        let queue = self.queues.get_mut(&organization)?;
        let waiter = queue.pop_front();
        if queue.is_empty() {
            self.queues.remove(&organization);
        }
        waiter.filter(|waiter| !waiter.turn_tx.is_closed())
    }

    /// Counts a turn as running. Returns whether it counts among the slow ones.
    fn start_turn(&mut self, organization: OrganizationSerial, now: Instant) -> bool {
        let account = self.account(organization, now);
        account.running += 1;
        let is_slow = account.is_slow();

        self.running += 1;
        self.running_slow += usize::from(is_slow);
        is_slow
    }

    fn end_turn(&mut self, turn: &Turn) {
        self.running -= 1;
        self.running_slow -= usize::from(turn.is_slow);

        let now = Instant::now();
        let length = now - turn.started_at;
        let account = self.account(turn.organization, now);
        account.running -= 1;
        account.update(now);
        account.usage += length;
        if length >= LONG_TURN {
            account.long_usage += length;
        }

        if now - self.pruned_at > HALF_LIFE {
            self.prune_accounts(now);
        }
    }

    /// Forgets the organizations that are idle, and whose usage has faded.
    fn prune_accounts(&mut self, now: Instant) {
        self.pruned_at = now;
        self.accounts.retain(|organization, account| {
            let is_active = account.running > 0 || self.queues.contains_key(organization);
            is_active || !account.usage_at(now).is_zero()
        });
    }
}

impl Account {
    fn is_slow(&self) -> bool {
        self.long_usage >= SLOW_USAGE
    }

    fn usage_at(&self, now: Instant) -> Duration {
        let usage = self.fade(self.usage, now);
        if usage < MIN_USAGE {
            Duration::ZERO
        } else {
            usage
        }
    }

    fn update(&mut self, now: Instant) {
        self.usage = self.fade(self.usage, now);
        self.long_usage = self.fade(self.long_usage, now);
        self.updated_at = now;
    }

    /// Returns what is left at `now` of usage that was counted at `updated_at`.
    fn fade(&self, usage: Duration, now: Instant) -> Duration {
        let half_lives = (now - self.updated_at).div_duration_f64(HALF_LIFE);
        usage.mul_f64((-half_lives).exp2())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: OrganizationSerial = OrganizationSerial(1);
    const SECOND: OrganizationSerial = OrganizationSerial(2);
    const THIRD: OrganizationSerial = OrganizationSerial(3);

    fn turns(total: usize, slow: usize) -> Turns {
        Turns::new(TurnLimits {
            total,
            per_organization: 1,
            slow,
        })
    }

    /// Ends a turn as if it had lasted ten seconds.
    fn end_as_long(mut turn: Turn) {
        turn.started_at -= Duration::from_secs(10);
    }

    #[test]
    fn a_light_organization_passes_the_queue_of_a_heavy_one() {
        let turns = turns(1, 1);
        let running = turns.enqueue(FIRST).try_recv().unwrap();
        let mut heavy = turns.enqueue(FIRST);
        let mut light = turns.enqueue(SECOND);

        end_as_long(running);

        let turn = light.try_recv().unwrap();
        assert!(heavy.try_recv().is_err());
        drop(turn);
        assert!(heavy.try_recv().is_ok());
    }

    #[test]
    fn an_organization_waits_for_its_own_turn_though_a_worker_is_free() {
        let turns = turns(2, 1);
        let _running = turns.enqueue(FIRST).try_recv().unwrap();

        assert!(turns.enqueue(FIRST).try_recv().is_err());
        assert!(turns.enqueue(SECOND).try_recv().is_ok());
    }

    #[test]
    fn slow_organizations_leave_a_worker_for_the_others() {
        let turns = turns(2, 1);
        for organization in [FIRST, SECOND] {
            end_as_long(turns.enqueue(organization).try_recv().unwrap());
        }

        let running = turns.enqueue(FIRST).try_recv().unwrap();
        let mut slow = turns.enqueue(SECOND);

        assert!(slow.try_recv().is_err());
        assert!(turns.enqueue(THIRD).try_recv().is_ok());
        drop(running);
        assert!(slow.try_recv().is_ok());
    }

    #[test]
    fn callers_who_give_up_and_idle_organizations_leave_nothing_behind() {
        let turns = turns(1, 1);
        let running = turns.enqueue(FIRST).try_recv().unwrap();
        for _ in 0..1000 {
            drop(turns.enqueue(SECOND));
        }
        assert!(turns.0.lock().queues[&SECOND].len() < 10);

        drop(running);

        let mut state = turns.0.lock();
        state.prune_accounts(Instant::now() + 60 * HALF_LIFE);
        assert_eq!(state.running, 0);
        assert!(state.queues.is_empty() && state.accounts.is_empty());
    }
}
