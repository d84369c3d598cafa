//! Shares out something scarce, slots or memory, round-robin among organizations and then among
//! each one's lanes.
//!
//! A lane makes a *request*, and waits until it is *granted* a turn. It then acquires what it
//! needs, and releases that later.
//!
//! Nothing is ever taken back, so room for whoever comes next is kept by a *reserve*: the more an
//! organization holds, the more of the total must be free before it is granted another turn. The
//! reserve grows by a sixteenth of the total each time that the holding doubles, so the last
//! sixteenth goes only to organizations that hold next to nothing.
//!
//! A lane is *doubtful* if its receiver is not known to answer. Its reserve is three sixteenths
//! larger, which leaves a margin that dead receivers cannot take, even within their own
//! organization. But an organization's busy lanes must not shut its doubtful ones out for good, so
//! one doubtful lane at a time is treated as trusted.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::eviction::release_spare_capacity;
use crate::{EndpointSerial, OrganizationSerial};

/// The reserve grows in steps of the total divided by this.
const RESERVE_STEPS: usize = 16;
/// How many more steps a doubtful lane must leave free.
const DOUBTFUL_STEPS: usize = 3;
/// An organization that holds less than the total divided by this holds next to nothing.
const NEGLIGIBLE_DIVISOR: usize = 4096;

/// Whether a lane can be expected to give back soon what it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trust {
    Trusted,
    Doubtful,
}

impl Trust {
    const ALL: [Self; 2] = [Self::Trusted, Self::Doubtful];
}

/// What a [`FairShare`] has on record about one lane. The lane keeps it, and passes it in with
/// every change.
#[derive(Default)]
pub(super) struct Claim {
    request: Option<Request>,
    /// Whether the lane is counted in its organization's `doubtful_holders`.
    is_doubtful_holder: bool,
}

impl Claim {
    /// Forgets the request that [`FairShare::grant_next`] has just granted.
    pub fn on_granted(&mut self) {
        self.request = None;
    }
}

#[derive(Clone, Copy, Debug)]
struct Request {
    trust: Trust,
    /// Orders the requests: a lower number has waited longer.
    arrival: u64,
}

pub(super) struct FairShare {
    total: usize,
    used: usize,
    /// The largest amount that a lane acquires in one turn.
    max_per_turn: usize,
    accounts: HashMap<OrganizationSerial, Account>,
    /// The organizations that have requests, in the order of their turns.
    run_queue: VecDeque<OrganizationSerial>,
    /// The organizations that wait for more to be free. They cost no work until then.
    parked: BTreeMap<ParkingKey, OrganizationSerial>,
    /// The last arrival number that was given to a request or to a parked organization.
    last_arrival: u64,
}

/// Orders the parked organizations by how much must be free for them, and then by arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ParkingKey {
    required_free: usize,
    arrival: u64,
}

/// What one organization holds, and what its lanes ask for.
#[derive(Default)]
struct Account {
    held: usize,
    /// How many of the organization's doubtful lanes hold something.
    doubtful_holders: usize,
    /// The organization is granted nothing while it holds this much or more.
    limit: Option<usize>,
    /// The lanes that wait for a turn, by trust and then by arrival.
    requests: [BTreeMap<u64, EndpointSerial>; Trust::ALL.len()],
    state: AccountState,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum AccountState {
    /// The organization has no request, or is at its limit.
    #[default]
    Idle,
    InRunQueue,
    Parked(ParkingKey),
}

impl Account {
    fn has_requests(&self) -> bool {
        self.requests.iter().any(|requests| !requests.is_empty())
    }

    fn is_unused(&self) -> bool {
        self.held == 0
            && self.doubtful_holders == 0
            && !self.has_requests()
            && self.state == AccountState::Idle
    }

    /// Returns the oldest request of each level of trust.
    fn oldest_requests(&self) -> impl Iterator<Item = Request> {
        Trust::ALL.into_iter().filter_map(|trust| {
            let (&arrival, _) = self.requests[trust as usize].first_key_value()?;
            Some(Request { trust, arrival })
        })
    }

    /// Returns the trust by which a request is judged. While only trusted lanes hold anything, a
    /// doubtful one is judged as they are, so that they cannot shut it out.
    fn effective_trust(&self, trust: Trust) -> Trust {
        if self.held > 0 && self.doubtful_holders == 0 {
            Trust::Trusted
        } else {
            trust
        }
    }
}

/// Returns how much of `total` must stay free after an organization that has `held` acquires more.
fn reserve(total: usize, held: usize, trust: Trust) -> usize {
    let negligible = total.div_ceil(NEGLIGIBLE_DIVISOR);
    let doublings = match (held / negligible).checked_ilog2() {
        Some(log) => log as usize + 1,
        None => 0,
    };
    let steps = match trust {
        Trust::Trusted => doublings,
        Trust::Doubtful => doublings + DOUBTFUL_STEPS,
    };
    total / RESERVE_STEPS * steps
}

impl FairShare {
    pub fn new(total: usize, max_per_turn: usize) -> Self {
        Self {
            total,
            used: 0,
            max_per_turn,
            accounts: HashMap::new(),
            run_queue: VecDeque::new(),
            parked: BTreeMap::new(),
            last_arrival: 0,
        }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn total(&self) -> usize {
        self.total
    }

    fn free(&self) -> usize {
        self.total.saturating_sub(self.used)
    }

    /// Whether acquiring `amount` would take from the last sixteenth.
    pub fn is_scarce(&self, amount: usize) -> bool {
        amount + self.total / RESERVE_STEPS > self.free()
    }

    /// Whether the organization could acquire `amount` and still leave its reserve free.
    pub fn can_acquire(
        &self,
        organization: OrganizationSerial,
        amount: usize,
        trust: Trust,
    ) -> bool {
        let held = self
            .accounts
            .get(&organization)
            .map_or(0, |account| account.held);
        amount + reserve(self.total, held, trust) <= self.free()
    }

    /// Counts `amount` as held by the organization. It checks nothing: the caller has been granted
    /// a turn, or has asked [`FairShare::can_acquire`].
    pub fn acquire(&mut self, organization: OrganizationSerial, amount: usize) {
        self.used += amount;
        self.accounts.entry(organization).or_default().held += amount;
    }

    pub fn release(&mut self, organization: OrganizationSerial, amount: usize) {
        self.used -= amount;
        self.update_account(organization, |account| account.held -= amount);
    }

    pub fn set_limit(&mut self, organization: OrganizationSerial, limit: Option<usize>) {
        self.update_account(organization, |account| account.limit = limit);
    }

    /// Removes the accounts that hold nothing and ask for nothing, with their limits, unless their
    /// organizations are active.
    pub fn remove_unused_accounts(&mut self, is_active: impl Fn(OrganizationSerial) -> bool) {
        self.accounts
            .retain(|&organization, account| is_active(organization) || !account.is_unused());
        release_spare_capacity(&mut self.accounts);
    }

    #[cfg(test)]
    pub fn account_count(&self) -> usize {
        self.accounts.len()
    }

    /// Records whether a lane is doubtful and holds something.
    pub fn set_doubtful_holder(
        &mut self,
        organization: OrganizationSerial,
        claim: &mut Claim,
        is_doubtful_holder: bool,
    ) {
        if claim.is_doubtful_holder == is_doubtful_holder {
            return;
        }
        claim.is_doubtful_holder = is_doubtful_holder;

        self.update_account(organization, |account| {
            if is_doubtful_holder {
                account.doubtful_holders += 1;
            } else {
                account.doubtful_holders -= 1;
            }
        });
    }

    /// Makes a lane's request, changes its trust, or with `None` withdraws it. A request whose
    /// trust changes keeps its age.
    pub fn set_request(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        claim: &mut Claim,
        trust: Option<Trust>,
    ) {
        let old_request = claim.request;
        if old_request.map(|request| request.trust) == trust {
            return;
        }
        self.last_arrival += 1;
        let arrival = old_request.map_or(self.last_arrival, |request| request.arrival);
        claim.request = trust.map(|trust| Request { trust, arrival });

        self.update_account(organization, |account| {
            if let Some(old_request) = old_request {
                account.requests[old_request.trust as usize].remove(&arrival);
            }
            if let Some(trust) = trust {
                account.requests[trust as usize].insert(arrival, endpoint);
            }
        });
    }

    /// Applies `update` to the organization's account. Any change may let the organization go on,
    /// so if it has requests, it is put in the run queue to find out.
    fn update_account(
        &mut self,
        organization: OrganizationSerial,
        update: impl FnOnce(&mut Account),
    ) {
        let account = self.accounts.entry(organization).or_default();
        update(account);

        if let AccountState::Parked(key) = account.state {
            self.parked.remove(&key);
            account.state = AccountState::Idle;
        }
        if account.state == AccountState::Idle && account.has_requests() {
            account.state = AccountState::InRunQueue;
            self.run_queue.push_back(organization);
        }
    }

    /// Moves the parked organizations for which enough is now free to the front of the run queue.
    /// At the back, they would always lose what was released to the organization that released it.
    fn unpark(&mut self) {
        let first_unaffordable = ParkingKey {
            required_free: self.free() + 1,
            arrival: 0,
        };
        while let Some((_, &organization)) = self.parked.range(..first_unaffordable).next_back() {
            // An empty update puts the organization at the back, and the rotation at the front.
            self.update_account(organization, |_| ());
            self.run_queue.rotate_right(1);
        }
    }

    /// Returns the lane whose turn it is, and removes its request. The lane must then call
    /// [`Claim::on_granted`].
    pub fn grant_next(&mut self) -> Option<EndpointSerial> {
        self.unpark();

        let free = self.free();
        while let Some(organization) = self.run_queue.pop_front() {
            let account = self.accounts.get_mut(&organization)?;
            account.state = AccountState::Idle;
            if account.limit.is_some_and(|limit| account.held >= limit) {
                continue;
            }

            let required_free = |request: Request| {
                let trust = account.effective_trust(request.trust);
                self.max_per_turn + reserve(self.total, account.held, trust)
            };
            let oldest_affordable = account
                .oldest_requests()
                .filter(|&request| required_free(request) <= free)
                .min_by_key(|request| request.arrival);
            if let Some(request) = oldest_affordable {
                account.state = AccountState::InRunQueue;
                self.run_queue.push_back(organization);
                return account.requests[request.trust as usize].remove(&request.arrival);
            }

            // No request can be granted yet, so the organization is parked until one can.
            let min_required_free = account.oldest_requests().map(required_free).min();
            if let Some(required_free) = min_required_free {
                self.last_arrival += 1;
                let key = ParkingKey {
                    required_free,
                    arrival: self.last_arrival,
                };
                account.state = AccountState::Parked(key);
                self.parked.insert(key, organization);
            }
        }
        None
    }
}
