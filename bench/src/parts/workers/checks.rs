//! Compares the workers' logs with each other and with the server's history.
//!
//! A worker logs a lease after the server has granted it, and an `ack` or a `nack` before the server
//! hears of it. A slow machine therefore cannot make a correct server fail these checks.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Write,
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    history::Delivery,
    log::{Entry, LeaseId, parse_time},
    worker::{RECEIVE, REJECTION},
};

const LEASE_MS: i64 = RECEIVE.lease_seconds as i64 * 1000;
/// The words by which an attempt's `error` shows a timeout.
const TIMEOUT: &str = "lease ran out";

/// What a worker logged of one lease.
#[derive(Debug)]
struct Lease {
    sequence: i64,
    handed_at: i64,
    ends_at: i64,
    ack_sent_at: Option<i64>,
    nack_sent_at: Option<i64>,
    is_ack_confirmed: bool,
}

/// The leases that the workers saw, by delivery and then by attempt.
#[derive(Default)]
pub struct Leases(HashMap<String, BTreeMap<usize, Lease>>);

/// The numbers of attempts that failed.
#[derive(Default)]
pub struct Repeats {
    pub timeouts: usize,
    pub rejections: usize,
    /// Those of the timeouts whose lease no worker logged, since a kill lost the answer.
    pub unseen: usize,
}

impl Leases {
    /// Fails if one attempt was handed out twice.
    pub fn from_logs(entries: &[Entry]) -> Result<Self> {
        let mut leases = Self::default();
        for entry in entries {
            match entry {
                Entry::Handed {
                    lease: id,
                    sequence,
                    ends_at,
                    at,
                } => {
                    let lease = Lease {
                        sequence: *sequence,
                        handed_at: *at,
                        ends_at: *ends_at,
                        ack_sent_at: None,
                        nack_sent_at: None,
                        is_ack_confirmed: false,
                    };
                    leases.add(id, lease)?;
                }
                Entry::Acking { lease, at } => leases.get_mut(lease)?.ack_sent_at = Some(*at),
                Entry::Nacking { lease, at } => leases.get_mut(lease)?.nack_sent_at = Some(*at),
                Entry::Acked { lease } => leases.get_mut(lease)?.is_ack_confirmed = true,
                Entry::Moved { .. } | Entry::Stalled => {}
            }
        }
        Ok(leases)
    }

    fn add(&mut self, id: &LeaseId, lease: Lease) -> Result<()> {
        let LeaseId { delivery, attempt } = id;
        let of_delivery = self.0.entry(delivery.clone()).or_default();
        if let Some(other) = of_delivery.get(attempt) {
            bail!("attempt {attempt} of {delivery} was handed out twice: {other:?} and {lease:?}");
        }
        of_delivery.insert(*attempt, lease);
        Ok(())
    }

    fn get_mut(&mut self, id: &LeaseId) -> Result<&mut Lease> {
        self.0
            .get_mut(&id.delivery)
            .and_then(|of_delivery| of_delivery.get_mut(&id.attempt))
            .context("a worker settled a lease that it had not logged")
    }

    fn of(&self, delivery: &Delivery) -> Result<&BTreeMap<usize, Lease>> {
        self.0.get(&delivery.id).context("no worker was handed it")
    }

    /// Checks that history has each delivery that a worker was handed.
    pub fn check_all_known<'a>(&self, history: impl Iterator<Item = &'a Delivery>) -> Result<()> {
        let known: HashSet<_> = history.map(|delivery| &delivery.id).collect();
        match self.0.keys().find(|id| !known.contains(id)) {
            Some(id) => bail!("a worker was handed {id}, which history lacks"),
            None => Ok(()),
        }
    }

    /// Checks that the delivery succeeded, that no two of its leases overlapped, and that history
    /// accounts for each of them. Adds its failed attempts to `repeats`.
    pub fn check_delivery(&self, delivery: &Delivery, repeats: &mut Repeats) -> Result<()> {
        let mut check = || {
            ensure!(delivery.status == "success", "it is {}", delivery.status);
            let leases = self.of(delivery)?;
            check_no_overlap(delivery, leases)?;
            check_leases_are_in_history(delivery, leases)?;
            check_attempts_are_explained(delivery, leases, repeats)
        };
        check().with_context(|| self.describe(delivery))
    }

    /// Checks that no delivery was handed out before a worker had sent the `ack` that ended the one
    /// before it with the same key. The events had `keys` keys in turn.
    pub fn check_key_order(&self, deliveries: &[Delivery], keys: usize) -> Result<()> {
        let mut in_order = BTreeMap::new();
        for delivery in deliveries {
            let first_lease = self.of(delivery)?.values().next().context("no lease")?;
            in_order.insert(first_lease.sequence, delivery);
        }

        let mut last_of_key = HashMap::new();
        for later in in_order.into_values() {
            let key = later.event_number()? % keys;
            let Some(earlier) = last_of_key.insert(key, later) else {
                continue;
            };
            let last_lease = self.of(earlier)?.values().next_back();
            let done_at = last_lease.and_then(|lease| lease.ack_sent_at);
            let mut later_leases = self.of(later)?.values();
            ensure!(
                done_at.is_some_and(|at| later_leases.all(|lease| lease.handed_at >= at)),
                "the order of key{key} broke: the second was handed out before the first was done\n{}\n{}",
                self.describe(earlier),
                self.describe(later)
            );
        }
        Ok(())
    }

    fn describe(&self, delivery: &Delivery) -> String {
        let mut text = format!("delivery {}", delivery.id);
        // Writing to a `String` cannot fail.
        for (number, attempt) in (1..).zip(&delivery.attempts) {
            let _ = write!(text, "\n  in history, attempt {number}: {attempt:?}");
        }
        for (number, lease) in self.0.get(&delivery.id).into_iter().flatten() {
            let _ = write!(text, "\n  in the logs, attempt {number}: {lease:?}");
        }
        text
    }
}

/// Checks that each accepted event has a delivery, and that no event has two. An event whose publish
/// request was cut off may have one too.
pub fn check_one_delivery_each(accepted: &[usize], deliveries: &[Delivery]) -> Result<()> {
    let mut delivered = HashSet::new();
    for delivery in deliveries {
        let number = delivery.event_number()?;
        ensure!(
            delivered.insert(number),
            "event {number} has two deliveries"
        );
    }
    match accepted.iter().find(|number| !delivered.contains(number)) {
        Some(number) => bail!("event {number} was accepted, and has no delivery"),
        None => Ok(()),
    }
}

fn check_no_overlap(delivery: &Delivery, leases: &BTreeMap<usize, Lease>) -> Result<()> {
    for (earlier, (number, later)) in leases.values().zip(leases.iter().skip(1)) {
        let released_at = earlier
            .ends_at
            .min(earlier.nack_sent_at.unwrap_or(i64::MAX));
        ensure!(
            later.handed_at >= released_at,
            "attempt {number} was handed out while a worker held an earlier one"
        );
    }

    // History also has the leases that no worker saw.
    for (number, pair) in (2..).zip(delivery.attempts.windows(2)) {
        let ended_at = parse_time(&pair[0].started_at)? + pair[0].duration_ms;
        ensure!(
            parse_time(&pair[1].started_at)? >= ended_at,
            "in history, attempt {number} began before the one before it had ended"
        );
    }
    Ok(())
}

fn check_leases_are_in_history(delivery: &Delivery, leases: &BTreeMap<usize, Lease>) -> Result<()> {
    let count = delivery.attempt_count;
    ensure!(
        delivery.attempts.len() == count,
        "its `attemptCount` is {count}"
    );
    for (&number, lease) in leases {
        let attempt = number
            .checked_sub(1)
            .and_then(|index| delivery.attempts.get(index))
            .with_context(|| format!("history lacks attempt {number}"))?;
        ensure!(
            parse_time(&attempt.started_at)? + LEASE_MS == lease.ends_at,
            "attempt {number} in history is not the lease that a worker saw"
        );
        ensure!(
            number == count || !lease.is_ack_confirmed,
            "it was handed out again after the `ack` of attempt {number} was confirmed"
        );
    }
    Ok(())
}

fn check_attempts_are_explained(
    delivery: &Delivery,
    leases: &BTreeMap<usize, Lease>,
    repeats: &mut Repeats,
) -> Result<()> {
    let (last, earlier) = delivery.attempts.split_last().context("no attempt")?;
    let last_lease = leases.get(&delivery.attempts.len());
    ensure!(
        last.error.is_none() && last_lease.is_some_and(|lease| lease.ack_sent_at.is_some()),
        "its last attempt is not a success that a worker acknowledged"
    );

    for (number, attempt) in (1..).zip(earlier) {
        let lease = leases.get(&number);
        let was_nacked = lease.is_some_and(|lease| lease.nack_sent_at.is_some());
        match attempt.error.as_deref() {
            Some(REJECTION) if was_nacked => repeats.rejections += 1,
            Some(error) if error.contains(TIMEOUT) && attempt.duration_ms >= LEASE_MS => {
                repeats.timeouts += 1;
                repeats.unseen += usize::from(lease.is_none());
            }
            _ => bail!("attempt {number} was repeated, but had not timed out or been rejected"),
        }
    }
    Ok(())
}
