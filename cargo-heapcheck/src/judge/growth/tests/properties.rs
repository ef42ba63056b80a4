//! Generated caches never fail, and generated leaks never pass.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;

use super::{Case, Iteration, case, noise, vector};
use crate::fuzz::{pick, rounds};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Eviction {
    Oldest,
    LeastUsed,
    Random,
    /// There are no more keys than it has room for.
    Never,
}

#[derive(Clone, Copy, Debug)]
enum Container {
    Linked,
    Vector,
    HashTable,
}

impl Container {
    fn bytes(self, length: i64, element: i64) -> i64 {
        match self {
            _ if length == 0 => 0,
            Self::Linked => length * element,
            Self::Vector => vector(length, 4) / 8 * element,
            Self::HashTable => vector(length * 8 / 7 + 1, 4) / 8 * (element + 1) + 16,
        }
    }

    /// Returns the bytes of its capacity that have been used.
    fn written(self, length: i64, element: i64) -> i64 {
        if matches!(self, Self::Linked) { 0 } else { length * element }
    }
}

const CONTAINERS: [Container; 3] = [Container::Linked, Container::Vector, Container::HashTable];

/// How often something is added: `burst` things in each `period`.
#[derive(Clone, Copy, Debug)]
struct Pace {
    period: i64,
    phase: i64,
    burst: i64,
}

impl Pace {
    fn generate(rng: &mut Rng, longest: i64) -> Self {
        let period = if rng.bool() { 1 } else { rng.i64(1..=longest) };
        Self { period, phase: rng.i64(0..period), burst: pick(rng, &[1, 1, 1, 2, 5]) }
    }

    fn added(self, at: i64) -> i64 {
        (at + self.phase) / self.period * self.burst
    }
}

#[derive(Clone, Copy, Debug)]
struct Cache {
    entries: usize,
    eviction: Eviction,
    /// Keys are drawn from this many.
    keys: i64,
    pace: Pace,
    container: Container,
    /// An entry has 16 bytes, and up to this many more.
    spread: i64,
    seed: i64,
}

impl Cache {
    fn generate(rng: &mut Rng) -> Self {
        let entries = if rng.bool() { rng.usize(1..=1000) } else { pick(rng, &[8, 64, 512, 1000]) };
        let eviction =
            pick(rng, &[Eviction::Oldest, Eviction::LeastUsed, Eviction::Random, Eviction::Never]);
        let surplus = if eviction == Eviction::Never { 1 } else { pick(rng, &[2, 10, 1_000_000]) };
        Self {
            entries,
            eviction,
            keys: entries as i64 * surplus,
            pace: Pace::generate(rng, 4),
            container: pick(rng, &CONTAINERS),
            spread: pick(rng, &[1, 16, 200, 5000]),
            seed: rng.i64(0..1 << 30),
        }
    }

    /// Returns the bytes of its entries and their number, after each iteration.
    fn simulate(self) -> impl Iterator<Item = (i64, i64)> {
        let size = move |key| 16 + noise(self.seed + 1, key, self.spread);
        // The key with the lowest rank is the next to go.
        let (mut held, mut ranks, mut bytes) = (BTreeMap::new(), BTreeSet::new(), 0);
        let luck = if self.eviction == Eviction::Random { 4 * self.entries as i64 } else { 1 };
        (1..).map(move |at| {
            for request in self.pace.added(at - 1)..self.pace.added(at) {
                let key = noise(self.seed, request, self.keys);
                match held.get(&key) {
                    Some(&rank) if self.eviction == Eviction::LeastUsed => {
                        _ = ranks.remove(&(rank, key))
                    }
                    Some(_) => continue,
                    None => bytes += size(key),
                }
                let rank = request + noise(self.seed + 2, request, luck);
                held.insert(key, rank);
                ranks.insert((rank, key));
                if held.len() > self.entries {
                    let (_, victim) = ranks.pop_first().unwrap();
                    held.remove(&victim);
                    bytes -= size(victim);
                }
            }
            (bytes, held.len() as i64)
        })
    }

    fn case(self) -> Case {
        let simulation = RefCell::new((self.simulate(), Vec::new()));
        let state = Rc::new(move |at: i64| {
            let (future, past) = &mut *simulation.borrow_mut();
            past.extend(future.take((at as usize).saturating_sub(past.len())));
            past[at as usize - 1]
        });
        let (for_writes, for_entries) = (Rc::clone(&state), Rc::clone(&state));
        case(move |at| self.container.bytes(state(at).1, 24))
            .writing(move |at| self.container.written(for_writes(at).1, 24))
            .and(move |at| for_entries(at).0)
    }
}

#[derive(Clone, Copy, Debug)]
struct Leak {
    pace: Pace,
    container: Container,
    element: i64,
    /// What the container holds at the start.
    length: i64,
}

impl Leak {
    fn generate(rng: &mut Rng, window: Iteration) -> Self {
        let container = pick(rng, &CONTAINERS);
        // In a slower test, use of spare capacity must show in both of the window's last quarters.
        let is_free = matches!(container, Container::Linked) || window == 16;
        let longest = if is_free { window - 1 } else { window / 4 };
        Self {
            pace: Pace::generate(rng, longest.max(1).into()),
            container,
            element: pick(rng, &[1, 8, 112, 4096]),
            length: pick(rng, &[0, 0, 3, 100]),
        }
    }

    fn case(self) -> Case {
        let length = move |at| self.length + self.pace.added(at);
        case(move |at| self.container.bytes(length(at), self.element))
            .writing(move |at| self.container.written(length(at), self.element))
    }
}

/// Another site, which does not grow.
#[derive(Clone, Copy, Debug)]
enum Neighbour {
    Constant,
    Noise { seed: i64, below: i64 },
    Spikes { seed: i64 },
    Sawtooth { period: i64 },
    Shrinking { by: i64, entries: i64 },
}

impl Neighbour {
    fn generate(rng: &mut Rng) -> Vec<Self> {
        let count = rng.usize(..4);
        let one = |_| {
            let (seed, size) = (rng.i64(0..1 << 30), pick(rng, &[2, 100, 50_000]));
            let kinds = [
                Self::Constant,
                Self::Noise { seed, below: size },
                Self::Spikes { seed },
                Self::Sawtooth { period: rng.i64(2..200) },
                Self::Shrinking { by: size, entries: rng.i64(1..=1000) },
            ];
            pick(rng, &kinds)
        };
        (0..count).map(one).collect()
    }

    fn bytes(self, at: i64) -> i64 {
        match self {
            Self::Constant => 4096,
            Self::Noise { seed, below } => noise(seed, at, below),
            Self::Spikes { seed } => 100_000 * i64::from(noise(seed, at, 7) == 0),
            Self::Sawtooth { period } => 32 * (at % period),
            Self::Shrinking { by, entries } => by * (entries - at).max(0),
        }
    }
}

fn beside(case: Case, neighbours: &[Neighbour]) -> Case {
    neighbours.iter().fold(case, |case, &neighbour| case.and(move |at| neighbour.bytes(at)))
}

#[test]
fn a_cache_of_up_to_a_thousand_entries_never_fails() {
    rounds(40, |rng| {
        let (cache, neighbours) = (Cache::generate(rng), Neighbour::generate(rng));
        let affordable = pick(rng, &[0, 4, 16, 16]);
        let (verdict, at) = Case { affordable, ..beside(cache.case(), &neighbours) }.run();
        assert!(!verdict.starts_with("leak"), "{verdict} at {at}: {cache:?} {neighbours:?}");
    });
}

#[test]
fn a_full_cache_whose_entries_vary_in_size_does_not_fail_by_chance() {
    let pace = Pace { period: 1, phase: 0, burst: 1 };
    let (eviction, container) = (Eviction::Random, Container::Vector);
    let cache = Cache {
        entries: 1000,
        eviction,
        keys: 1_000_000_000,
        pace,
        container,
        spread: 16,
        seed: 263_951_684,
    };
    beside(cache.case(), &[Neighbour::Sawtooth { period: 25 }]).check("clean", 65_536);
}

#[test]
fn a_leak_that_gains_in_every_window_never_passes() {
    rounds(20, |rng| {
        let window = pick(rng, &[2, 4, 16, 16]);
        let (leak, neighbours) = (Leak::generate(rng, window), Neighbour::generate(rng));
        let most = if rng.bool() { 65_536 } else { rng.u32(8 * window..3000) };
        let (verdict, at) =
            Case { affordable: window, most, ..beside(leak.case(), &neighbours) }.run();
        assert!(
            !verdict.starts_with("clean"),
            "{verdict} at {at}, window {window}: {leak:?} {neighbours:?}"
        );
    });
}
