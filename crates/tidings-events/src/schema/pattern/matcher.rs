//! Matching a pattern that has look-arounds, without backtracking.
//!
//! The pattern becomes an automaton whose states are all followed at once, as in Thompson's
//! construction. Each look-around has an automaton of its own, and one *scan* of the text finds
//! every position at which it holds: forward for a look-behind, and backward for a look-ahead. The
//! scan for the pattern around it then only looks that up. So the work is at most the length of the
//! text times the number of states, and each visit to a state is paid for from the budget.

use std::{collections::HashMap, mem, ptr, sync::Arc};

use regex_syntax::hir::{Capture, Class, ClassUnicode, Hir, HirKind, Look, Repetition};

use super::{
    MAX_PATTERN_BYTES, UNSUPPORTED, respell,
    syntax::{LookAround, Respelt},
    width,
};
use crate::schema::SchemaBudget;

/// Setting up a scan costs one step for this many states.
const STATES_PER_STEP: u64 = 16;
/// The state in which every automaton ends.
const MATCHED: StateId = 0;

type StateId = usize;

enum State {
    Matched,
    Literal(char, StateId),
    Class(Arc<ClassUnicode>, StateId),
    Either(StateId, StateId),
    If(Condition, StateId),
}

/// What must hold at a position in the text.
#[derive(Clone, Copy)]
enum Condition {
    TextStart,
    TextEnd,
    WordEdge { is_negated: bool },
    LookAround { index: usize, is_negated: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Forward,
    Backward,
}

#[derive(Clone, Copy)]
struct Automaton {
    start: StateId,
    direction: Direction,
}

/// A compiled pattern.
pub struct Matcher {
    states: Vec<State>,
    /// Each comes after those that are nested in it.
    look_arounds: Vec<Automaton>,
    whole: Automaton,
    /// Roughly how much memory it takes.
    pub bytes: usize,
}

impl Matcher {
    pub fn compile(pattern: &str) -> Result<Self, String> {
        let invalid = || format!("{pattern:?} is not a regex; {UNSUPPORTED}");

        let respelt = respell(pattern);
        let translated = jsonschema_regex::to_rust_regex(&respelt.text).map_err(|()| invalid())?;
        width(&translated).map_err(|_| invalid())?;
        let hir = regex_syntax::parse(&translated).map_err(|_| invalid())?;

        let mut compiler = Compiler {
            respelt: &respelt,
            states: vec![State::Matched],
            look_arounds: Vec::new(),
            index_by_group: HashMap::new(),
            classes: HashMap::new(),
            bytes: 0,
        };
        let whole = compiler
            .automaton(&hir, Direction::Forward)
            .ok_or_else(invalid)?;
        Ok(Self {
            states: compiler.states,
            look_arounds: compiler.look_arounds,
            whole,
            bytes: compiler.bytes,
        })
    }

    /// Whether the pattern matches anywhere in `text`. If the budget runs out, the answer means
    /// nothing.
    pub fn is_match(&self, text: &str, budget: &SchemaBudget) -> bool {
        budget.spend(text.len() as u64);
        if budget.is_spent() {
            return false;
        }

        let mut search = Search {
            states: &self.states,
            text: text.chars().collect(),
            look_arounds: Vec::new(),
            budget,
        };
        for &look_around in &self.look_arounds {
            let Some(positions) = search.scan(look_around) else {
                return false;
            };
            search.look_arounds.push(positions);
        }
        search
            .scan(self.whole)
            .is_some_and(|positions| positions.contains(&true))
    }
}

/// Builds automata from their ends, so that each part is given the state that follows it. Its
/// methods return `None` for a pattern that is too large or that has an unsupported part.
struct Compiler<'a> {
    respelt: &'a Respelt,
    states: Vec<State>,
    look_arounds: Vec<Automaton>,
    /// The copies of a repeated look-around share one automaton, and those of a class one set.
    index_by_group: HashMap<u32, usize>,
    classes: HashMap<*const ClassUnicode, Arc<ClassUnicode>>,
    bytes: usize,
}

impl Compiler<'_> {
    fn automaton(&mut self, hir: &Hir, direction: Direction) -> Option<Automaton> {
        let start = self.part(hir, direction, MATCHED)?;
        Some(Automaton { start, direction })
    }

    /// Returns the first state of `hir`, from whose end the automaton goes on to `next`.
    fn part(&mut self, hir: &Hir, direction: Direction, mut next: StateId) -> Option<StateId> {
        match hir.kind() {
            // An empty part gets a state too, so that repeating it counts against the limit.
            HirKind::Empty => self.add(State::Either(next, next)),
            HirKind::Literal(literal) => {
                let text = str::from_utf8(&literal.0).ok()?;
                for character in last_to_first(text.chars(), direction) {
                    next = self.add(State::Literal(character, next))?;
                }
                Some(next)
            }
            HirKind::Class(class) => {
                let class = self.class(class)?;
                self.add(State::Class(class, next))
            }
            HirKind::Look(look) => self.add(State::If(to_condition(*look)?, next)),
            HirKind::Capture(group) => {
                let name = group.name.as_deref().unwrap_or_default();
                match self.respelt.look_around(name) {
                    Some(look_around) => self.look_around(group, look_around, next),
                    None => self.part(&group.sub, direction, next),
                }
            }
            HirKind::Repetition(repetition) => self.repetition(repetition, direction, next),
            HirKind::Concat(parts) => {
                for part in last_to_first(parts.iter(), direction) {
                    next = self.part(part, direction, next)?;
                }
                Some(next)
            }
            HirKind::Alternation(branches) => {
                let (first, others) = branches.split_first()?;
                let mut start = self.part(first, direction, next)?;
                for branch in others {
                    let branch = self.part(branch, direction, next)?;
                    start = self.add(State::Either(start, branch))?;
                }
                Some(start)
            }
        }
    }

    fn repetition(
        &mut self,
        repetition: &Repetition,
        direction: Direction,
        next: StateId,
    ) -> Option<StateId> {
        let mut start = next;
        if let Some(max) = repetition.max {
            for _ in repetition.min..max {
                let copy = self.part(&repetition.sub, direction, start)?;
                start = self.add(State::Either(copy, next))?;
            }
        } else {
            // The loop's state is completed once the part that leads back to it exists.
            start = self.add(State::Either(next, next))?;
            let copy = self.part(&repetition.sub, direction, start)?;
            self.states[start] = State::Either(copy, next);
        }

        for _ in 0..repetition.min {
            start = self.part(&repetition.sub, direction, start)?;
        }
        Some(start)
    }

    fn look_around(&mut self, group: &Capture, kind: LookAround, next: StateId) -> Option<StateId> {
        if !self.index_by_group.contains_key(&group.index) {
            // A scan finds where matches end, and a look-ahead asks where they begin.
            let direction = if kind.is_ahead {
                Direction::Backward
            } else {
                Direction::Forward
            };
            let automaton = self.automaton(&group.sub, direction)?;
            self.index_by_group
                .insert(group.index, self.look_arounds.len());
            self.look_arounds.push(automaton);
        }

        let condition = Condition::LookAround {
            index: self.index_by_group[&group.index],
            is_negated: kind.is_negated,
        };
        self.add(State::If(condition, next))
    }

    fn class(&mut self, class: &Class) -> Option<Arc<ClassUnicode>> {
        let class = match class {
            Class::Unicode(class) => class,
            // This is how the parser gives a class that matches nothing.
            Class::Bytes(class) if class.ranges().is_empty() => {
                return Some(ClassUnicode::empty().into());
            }
            Class::Bytes(_) => return None,
        };

        let shared = self.classes.entry(ptr::from_ref(class)).or_insert_with(|| {
            self.bytes += size_of_val(class.ranges());
            class.clone().into()
        });
        Some(shared.clone())
    }

    fn add(&mut self, state: State) -> Option<StateId> {
        self.bytes += size_of::<State>();
        self.states.push(state);
        (self.bytes <= MAX_PATTERN_BYTES).then_some(self.states.len() - 1)
    }
}

/// Lists a sequence's items from the last that a scan in this direction meets to the first.
fn last_to_first<T>(items: impl Iterator<Item = T>, direction: Direction) -> Vec<T> {
    let mut items: Vec<_> = items.collect();
    if direction == Direction::Forward {
        items.reverse();
    }
    items
}

fn to_condition(look: Look) -> Option<Condition> {
    match look {
        Look::Start => Some(Condition::TextStart),
        Look::End => Some(Condition::TextEnd),
        Look::WordUnicode => Some(Condition::WordEdge { is_negated: false }),
        Look::WordUnicodeNegate => Some(Condition::WordEdge { is_negated: true }),
        _ => None,
    }
}

/// The scans of one text. A position is the number of characters before it.
struct Search<'a> {
    states: &'a [State],
    text: Vec<char>,
    /// For each look-around that has been scanned for, whether it matches at each position.
    look_arounds: Vec<Vec<bool>>,
    budget: &'a SchemaBudget,
}

impl Search<'_> {
    /// Says for each position whether a match, begun anywhere, ends there. Returns `None` if the
    /// budget runs out.
    fn scan(&self, automaton: Automaton) -> Option<Vec<bool>> {
        self.budget
            .spend(self.states.len() as u64 / STATES_PER_STEP);
        let length = self.text.len();
        let mut match_ends = vec![false; length + 1];
        let mut last_visited_at = vec![usize::MAX; self.states.len()];
        let mut here = Vec::new();
        let mut after_character = Vec::new();

        for distance in 0..=length {
            let (position, character) = match automaton.direction {
                Direction::Forward => (distance, self.text.get(distance).copied()),
                Direction::Backward => {
                    (length - distance, self.character_before(length - distance))
                }
            };

            here.push(automaton.start);
            while let Some(id) = here.pop() {
                self.budget.spend(1);
                if mem::replace(&mut last_visited_at[id], position) == position {
                    continue;
                }
                match &self.states[id] {
                    State::Matched => match_ends[position] = true,
                    State::Literal(literal, next) if character == Some(*literal) => {
                        after_character.push(*next);
                    }
                    State::Class(class, next) if character.is_some_and(|c| contains(class, c)) => {
                        after_character.push(*next);
                    }
                    State::Either(first, second) => here.extend([*first, *second]),
                    State::If(condition, next) if self.holds(*condition, position) => {
                        here.push(*next);
                    }
                    State::Literal(..) | State::Class(..) | State::If(..) => {}
                }
            }

            if self.budget.is_spent() {
                return None;
            }
            mem::swap(&mut here, &mut after_character);
        }
        Some(match_ends)
    }

    fn holds(&self, condition: Condition, position: usize) -> bool {
        match condition {
            Condition::TextStart => position == 0,
            Condition::TextEnd => position == self.text.len(),
            Condition::WordEdge { is_negated } => {
                let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
                let follows_word = self.character_before(position).is_some_and(is_word);
                let precedes_word = self.text.get(position).copied().is_some_and(is_word);
                (follows_word != precedes_word) != is_negated
            }
            Condition::LookAround { index, is_negated } => {
                self.look_arounds[index][position] != is_negated
            }
        }
    }

    fn character_before(&self, position: usize) -> Option<char> {
        self.text[..position].last().copied()
    }
}

fn contains(class: &ClassUnicode, character: char) -> bool {
    let ranges = class.ranges();
    let index = ranges.partition_point(|range| range.end() < character);
    ranges
        .get(index)
        .is_some_and(|range| range.start() <= character)
}
