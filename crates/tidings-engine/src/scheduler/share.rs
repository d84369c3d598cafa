//! A stock of something scarce, shared out round organizations and then round their lanes.
//!
//! The more an organization holds, the more of the stock must be free before it may take another
//! portion: a further sixteenth for each doubling. Nothing is ever taken back, so this is what
//! keeps room for whoever comes next: the last sixteenth goes only to organizations that hold next
//! to nothing. A doubtful lane needs three sixteenths more, which leaves a margin that dead
//! receivers cannot take, also within their own organization. But so that an organization's busy
//! lanes cannot shut its doubtful ones out for good, one of those at a time goes on their terms.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::{EndpointSerial, OrganizationSerial};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Trusted,
    Doubtful,
}

/// A lane's place in line.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    standing: Standing,
    ticket: u64,
}

pub(super) struct Share {
    total: usize,
    used: usize,
    /// The most that one turn takes.
    portion: usize,
    claimants: HashMap<OrganizationSerial, Claimant>,
    turns: VecDeque<OrganizationSerial>,
    /// Organizations that wait for more to be free, by how much they need and then by ticket. They
    /// cost nothing until then.
    parked: BTreeMap<(usize, u64), OrganizationSerial>,
    tickets: u64,
}

#[derive(Default)]
struct Claimant {
    held: usize,
    /// Its doubtful lanes that hold some of that.
    doubtful_holders: usize,
    limit: Option<usize>,
    /// By standing, then by ticket.
    lines: [BTreeMap<u64, EndpointSerial>; 2],
    state: State,
}

impl Claimant {
    fn terms(&self, standing: Standing) -> Standing {
        if self.held > 0 && self.doubtful_holders == 0 {
            Standing::Trusted
        } else {
            standing
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Idle,
    HasTurn,
    Parked((usize, u64)),
}

/// How much of `total` must be free for one who holds `held` to take `more`.
fn needed(total: usize, held: usize, more: usize, standing: Standing) -> usize {
    let doublings = (held / total.div_ceil(4096))
        .checked_ilog2()
        .map_or(0, |log| log as usize + 1);
    more + total / 16 * (doublings + if standing == Standing::Trusted { 0 } else { 3 })
}

impl Share {
    pub fn new(total: usize, portion: usize) -> Self {
        let (claimants, turns, parked) = Default::default();
        Self {
            total,
            used: 0,
            portion,
            claimants,
            turns,
            parked,
            tickets: 0,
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

    pub fn affords(
        &self,
        organization: OrganizationSerial,
        amount: usize,
        standing: Standing,
    ) -> bool {
        let held = self
            .claimants
            .get(&organization)
            .map_or(0, |claimant| claimant.held);
        needed(self.total, held, amount, standing) <= self.free()
    }

    pub fn take(&mut self, organization: OrganizationSerial, amount: usize) {
        self.used += amount;
        self.claimants.entry(organization).or_default().held += amount;
    }

    pub fn give_back(&mut self, organization: OrganizationSerial, amount: usize) {
        self.used -= amount;
        self.change(organization, |claimant| claimant.held -= amount);
    }

    pub fn set_limit(&mut self, organization: OrganizationSerial, limit: Option<usize>) {
        self.change(organization, |claimant| claimant.limit = limit);
    }

    /// Keeps count of the lanes that are doubtful and hold something. `was` is the lane's memory of
    /// it.
    pub fn note_doubtful(&mut self, organization: OrganizationSerial, was: &mut bool, is: bool) {
        if std::mem::replace(was, is) != is {
            self.change(organization, |it| {
                it.doubtful_holders = if is {
                    it.doubtful_holders + 1
                } else {
                    it.doubtful_holders - 1
                }
            });
        }
    }

    /// Puts a lane in line, moves it to the line of its new standing, or with `None` takes it out.
    pub fn line_up(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        place: &mut Option<Place>,
        standing: Option<Standing>,
    ) {
        if place.map(|place| place.standing) == standing {
            return;
        }
        self.tickets += 1;
        let ticket = place.map_or(self.tickets, |place| place.ticket);
        let old = std::mem::replace(place, standing.map(|standing| Place { standing, ticket }));
        self.change(organization, |claimant| {
            if let Some(old) = old {
                claimant.lines[old.standing as usize].remove(&ticket);
            }
            if let Some(standing) = standing {
                claimant.lines[standing as usize].insert(ticket, endpoint);
            }
        });
    }

    /// Any change may let an organization go on, so it gets a turn to find out.
    fn change(&mut self, organization: OrganizationSerial, change: impl FnOnce(&mut Claimant)) {
        let claimant = self.claimants.entry(organization).or_default();
        change(claimant);
        if let State::Parked(place) = claimant.state {
            self.parked.remove(&place);
            claimant.state = State::Idle;
        }
        if claimant.state == State::Idle && claimant.lines.iter().any(|line| !line.is_empty()) {
            claimant.state = State::HasTurn;
            self.turns.push_back(organization);
        }
    }

    /// The lane whose turn it is. It leaves the line, so the caller must forget its [`Place`].
    pub fn next(&mut self) -> Option<EndpointSerial> {
        let (total, portion, free) = (self.total, self.portion, self.free());
        // Those that were parked go first, or whoever gave a portion back would always take it
        // again.
        while let Some((_, &organization)) = self.parked.range(..(free + 1, 0)).next_back() {
            self.change(organization, |_| ());
            self.turns.rotate_right(1);
        }
        while let Some(organization) = self.turns.pop_front() {
            let claimant = self.claimants.get_mut(&organization)?;
            claimant.state = State::Idle;
            if claimant.limit.is_some_and(|limit| claimant.held >= limit) {
                continue;
            }
            let heads = [Standing::Trusted, Standing::Doubtful]
                .into_iter()
                .filter_map(|standing| {
                    let ticket = *claimant.lines[standing as usize].first_key_value()?.0;
                    Some((
                        ticket,
                        standing as usize,
                        needed(total, claimant.held, portion, claimant.terms(standing)),
                    ))
                });
            if let Some((ticket, line, _)) =
                heads.clone().filter(|&(_, _, need)| need <= free).min()
            {
                claimant.state = State::HasTurn;
                self.turns.push_back(organization);
                return claimant.lines[line].remove(&ticket);
            }
            if let Some(need) = heads.map(|(_, _, need)| need).min() {
                self.tickets += 1;
                claimant.state = State::Parked((need, self.tickets));
                self.parked.insert((need, self.tickets), organization);
            }
        }
        None
    }
}
