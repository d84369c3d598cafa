//! The queue through which all of a node's writes go, so that no organization's work holds up
//! another's.
//!
//! A *writer* runs one transaction at a time. SQLite has one, and a node on PostgreSQL has four.
//! A transaction waits for a *turn* on its writer, and its *payer* is then charged the time for
//! which it has kept that turn. The payer with the least recent use of all the writers goes next,
//! but every fourth turn is for whoever has waited longest, so that a busy payer is never starved.
//!
//! A *group* is a transaction that holds events and outcomes of many organizations. It goes before
//! anything else that waits, and whoever gathers it divides its cost among its members. Groups come
//! one after another, so another transaction gets a turn between any two of them.

mod usage;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tidings_engine::OrganizationSerial;
use tokio::sync::oneshot;

use self::usage::Usage;

/// One in so many turns, apart from those of groups, goes to whoever has waited longest.
const TURNS_PER_OLDEST: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Payer {
    Organization(OrganizationSerial),
    /// Pays for work that is no one organization's, such as the sweeps.
    Installation,
    Group,
}

#[derive(Clone, Copy)]
pub(crate) enum Writer {
    Main,
    Appends,
    LargeAppends,
    Secondary,
}

#[derive(Default)]
pub(crate) struct WriteQueue(Mutex<State>);

#[derive(Default)]
struct State {
    usage: Usage<Payer>,
    /// One for each [`Writer`].
    lines: [Line; 4],
}

/// Those who wait for one writer, in the order of their arrival.
#[derive(Default)]
struct Line {
    is_writer_busy: bool,
    waiters: Vec<Waiter>,
    /// How many turns have gone to waiters other than groups.
    turns_given: usize,
}

struct Waiter {
    payer: Payer,
    turn_tx: oneshot::Sender<Turn>,
}

/// The use of a writer, which passes to the next in line when this is dropped.
pub(crate) struct Turn {
    queue: Arc<WriteQueue>,
    writer: Writer,
    payer: Payer,
    began: Instant,
}

impl WriteQueue {
    pub async fn turn(self: &Arc<Self>, writer: Writer, payer: Payer) -> Turn {
        let turn_rx = {
            let mut state = self.0.lock();
            let line = &mut state.lines[writer as usize];
            if !line.is_writer_busy {
                line.is_writer_busy = true;
                return self.begin_turn(writer, payer);
            }

            let (turn_tx, turn_rx) = oneshot::channel();
            line.waiters.push(Waiter { payer, turn_tx });
            turn_rx
        };
        turn_rx
            .await
            .expect("a waiter is dropped only after it has gone")
    }

    pub fn charge(&self, charges: impl IntoIterator<Item = (Payer, Duration)>) {
        let now = Instant::now();
        let mut state = self.0.lock();
        for (payer, cost) in charges {
            state.usage.charge(payer, cost, now);
        }
    }

    pub fn recent_use(&self, payer: Payer) -> Duration {
        self.0.lock().usage.recent(payer, Instant::now())
    }

    fn begin_turn(self: &Arc<Self>, writer: Writer, payer: Payer) -> Turn {
        Turn {
            queue: self.clone(),
            writer,
            payer,
            began: Instant::now(),
        }
    }
}

impl State {
    /// Takes the waiter who goes next out of the writer's line. If there is none, the writer is
    /// free.
    fn take_next(&mut self, writer: Writer, now: Instant) -> Option<Waiter> {
        let line = &mut self.lines[writer as usize];
        line.waiters.retain(|waiter| !waiter.turn_tx.is_closed());
        line.is_writer_busy = !line.waiters.is_empty();

        let is_group = |waiter: &Waiter| waiter.payer == Payer::Group;
        if let Some(group) = line.waiters.iter().position(is_group) {
            return Some(line.waiters.remove(group));
        }

        let recent_use = |&index: &usize| self.usage.recent(line.waiters[index].payer, now);
        let lightest = (0..line.waiters.len()).min_by_key(recent_use)?;
        line.turns_given += 1;
        let is_for_oldest = line.turns_given.is_multiple_of(TURNS_PER_OLDEST);
        let next = if is_for_oldest { 0 } else { lightest };
        Some(line.waiters.remove(next))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let now = Instant::now();
        let next = {
            let mut state = self.queue.0.lock();
            if self.payer != Payer::Group {
                state.usage.charge(self.payer, now - self.began, now);
            }
            state.take_next(self.writer, now)
        };

        if let Some(Waiter { payer, turn_tx }) = next {
            // If the waiter has just gone, the turn comes back here, and dropping it passes it on.
            let _ = turn_tx.send(self.queue.begin_turn(self.writer, payer));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const HEAVY: Payer = Payer::Organization(OrganizationSerial(1));
    const LIGHT: Payer = Payer::Organization(OrganizationSerial(2));

    /// Lines the payers up behind a busy writer, and returns the order in which they get it.
    fn order_of_turns(queue: &Arc<WriteQueue>, payers: &[Payer]) -> Vec<Payer> {
        let first = queue.turn(Writer::Main, Payer::Installation).now_or_never();
        let mut waiting = Vec::new();
        for &payer in payers {
            let mut turn = Box::pin(queue.turn(Writer::Main, payer));
            assert!(turn.as_mut().now_or_never().is_none());
            waiting.push(turn);
        }
        drop(first);

        let mut order = Vec::new();
        for _ in payers {
            waiting.retain_mut(|turn| match turn.as_mut().now_or_never() {
                Some(turn) => {
                    order.push(turn.payer);
                    false
                }
                None => true,
            });
        }
        order
    }

    #[test]
    fn a_group_goes_first_and_then_whoever_has_written_least() {
        let queue = Arc::<WriteQueue>::default();
        queue.charge([(HEAVY, Duration::from_secs(3600))]);

        let order = order_of_turns(&queue, &[HEAVY, HEAVY, LIGHT, Payer::Group]);

        assert_eq!(order, [Payer::Group, LIGHT, HEAVY, HEAVY]);
    }

    #[test]
    fn a_busy_payer_is_not_starved_by_lighter_ones() {
        let queue = Arc::<WriteQueue>::default();
        queue.charge([(HEAVY, Duration::from_secs(3600))]);

        let order = order_of_turns(&queue, &[HEAVY, LIGHT, LIGHT, LIGHT, LIGHT]);

        assert_eq!(order, [LIGHT, LIGHT, LIGHT, HEAVY, LIGHT]);
    }

    #[test]
    fn a_waiter_who_gives_up_does_not_keep_the_writer() {
        let queue = Arc::<WriteQueue>::default();
        let first = queue.turn(Writer::Main, HEAVY).now_or_never();
        assert!(queue.turn(Writer::Main, LIGHT).now_or_never().is_none());
        let mut granted_but_unused = Box::pin(queue.turn(Writer::Main, LIGHT));
        assert!(granted_but_unused.as_mut().now_or_never().is_none());

        drop(first);
        drop(granted_but_unused);

        assert!(queue.turn(Writer::Main, HEAVY).now_or_never().is_some());
    }
}
