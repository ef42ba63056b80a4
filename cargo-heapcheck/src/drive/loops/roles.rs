//! Measures the processes under one declared name by role, so that workers may come and go: the
//! process itself, its forks, and each other program. A role's figures are its members' sums.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Mishap, server};
use crate::drive::family::Image;
use crate::drive::gauge::{Gauge, Terms};
use crate::model::history::FirstWrites;
use crate::model::sample::Sample;
use crate::model::units::{Amount, Iteration, SiteId};
use crate::observe::contents::Contents;
use crate::observe::resources::{HeldResource, ResourceWatcher};
use crate::observe::sites::CallTree;
use crate::observe::symbols::module_name;

/// A process that is there for this many iterations is not one that serves a single step.
const LASTING: Iteration = 3;

type Amounts = BTreeMap<SiteId, Amount>;

fn add(sums: &mut Amounts, amounts: impl IntoIterator<Item = (SiteId, Amount)>) {
    amounts.into_iter().for_each(|(site, amount)| *sums.entry(site).or_default() += amount);
}

/// The role of a process that runs `program`, under a declared one that runs `main`.
pub fn name(declared: &str, main: &Path, program: &Path, is_main: bool) -> String {
    match program == main {
        _ if is_main => declared.to_owned(),
        true => format!("{declared}/worker"),
        false => format!("{declared}/{}", module_name(program)),
    }
}

pub struct Role<'a> {
    pub name: String,
    /// Its first member's.
    pub pid: u32,
    pub gauge: Gauge<'a>,
    pub samples: Vec<Sample>,
    /// The lasting members that did not exit with status 0: the pid and the status of each.
    pub casualties: Vec<(u32, Option<i32>)>,
    /// How many members ended cleanly while they were still gaining.
    pub retired_gaining: usize,
    is_wrapper: bool,
    /// By their arrival.
    members: BTreeMap<usize, Member>,
    members_at_first: usize,
    /// In this iteration so far.
    changes: Amounts,
    allocated: Amounts,
    held: Vec<HeldResource>,
}

#[derive(Default)]
struct Member {
    held: Amounts,
    iterations: Iteration,
    /// The iterations in which it came to hold more.
    gains: Iteration,
    contents: Option<Contents>,
    holdings: ResourceWatcher,
}

impl Role<'_> {
    /// A shell that only waits says nothing.
    pub fn is_worth_showing(&self) -> bool {
        let mut histories = self.gauge.tallies.histories.values().chain([&self.gauge.history]);
        !self.is_wrapper || histories.any(|history| !history.changed_sites().is_empty())
    }

    /// A casualty that nothing has replaced.
    pub fn loss(&self) -> Option<(u32, Option<i32>)> {
        self.casualties.last().copied().filter(|_| self.members.len() < self.members_at_first)
    }
}

pub struct Roles<'a> {
    name: &'a str,
    /// The declared process's pid.
    pub main: u32,
    program: PathBuf,
    terms: Terms<'a>,
    stacks: CallTree,
    /// The declared process's comes first.
    pub all: Vec<Role<'a>>,
    pub is_sampling: bool,
}

impl<'a> Roles<'a> {
    pub fn new(name: &'a str, main: &Image, terms: Terms<'a>, stacks: CallTree) -> Self {
        let program = main.heap.ledger.program();
        let mut roles = Self {
            name,
            main: main.pid,
            program,
            terms,
            stacks,
            all: Vec::new(),
            is_sampling: false,
        };
        roles.of(main);
        roles
    }

    fn of(&mut self, image: &Image) -> &mut Role<'a> {
        let index = self.all.iter().position(|role| role.members.contains_key(&image.arrival));
        let index = index.unwrap_or_else(|| self.admit(image));
        &mut self.all[index]
    }

    fn admit(&mut self, image: &Image) -> usize {
        let (program, is_main) = (image.heap.ledger.program(), image.pid == self.main);
        let name = name(self.name, &self.program, &program, is_main);
        let index = self.all.iter().position(|role| role.name == name).unwrap_or_else(|| {
            let mut gauge = Gauge::new(self.terms, self.stacks.clone());
            gauge.role = Some(name.clone());
            gauge.history.iterations =
                self.all.first().map_or(0, |first| first.gauge.history.iterations);
            self.all.push(Role {
                name,
                pid: image.pid,
                gauge,
                samples: vec![
                    Sample::default();
                    self.all.first().map_or(0, |first| first.samples.len())
                ],
                casualties: Vec::new(),
                retired_gaining: 0,
                is_wrapper: !is_main && server::is_wrapper(&program),
                members: BTreeMap::new(),
                members_at_first: 0,
                changes: Amounts::new(),
                allocated: Amounts::new(),
                held: Vec::new(),
            });
            self.all.len() - 1
        });
        self.all[index].members.insert(image.arrival, Member::default());
        index
    }

    pub fn follow(&mut self, image: &mut Image) -> Result<bool, Mishap> {
        Ok(self.of(image).gauge.follow(&mut image.heap, false)?)
    }

    pub fn note_end(&mut self, image: &mut Image) -> Result<(), Mishap> {
        let is_sampling = self.is_sampling;
        if !is_sampling && !self.all.iter().any(|role| role.members.contains_key(&image.arrival)) {
            return Ok(());
        }
        let (role, exit) = (self.of(image), image.heap.ledger.exit());
        if is_sampling {
            role.gauge.follow(&mut image.heap, true)?;
            role.gauge.release(&image.heap.live()?);
            add(&mut role.allocated, image.heap.new_allocations()?);
        }
        let member = role.members.remove(&image.arrival).unwrap_or_default();
        add(
            &mut role.changes,
            member.held.into_iter().map(|(site, held)| (site, Amount::default() - held)),
        );
        if member.iterations >= LASTING && exit != Some(0) && !image.was_replaced {
            role.casualties.push((image.pid, exit));
        } else if member.gains >= LASTING {
            role.retired_gaining += 1;
        }
        Ok(())
    }

    /// Takes the figures of each iteration from now on, in place of any before.
    pub fn begin_sampling(&mut self, running: Vec<&mut Image>) -> Result<(), Mishap> {
        for image in running {
            image.heap.skip_events();
            image.heap.new_allocations()?;
        }
        self.all.iter_mut().for_each(|role| role.samples.clear());
        self.is_sampling = true;
        Ok(())
    }

    /// Ends an iteration.
    pub fn record(&mut self, running: Vec<&mut Image>) -> Result<(), Mishap> {
        let is_sampling = self.is_sampling;
        for image in running {
            let (role, changes) = (self.of(image), image.heap.changes()?);
            let member = role.members.entry(image.arrival).or_default();
            member.iterations += 1;
            member.gains += Iteration::from(changes.values().copied().sum::<Amount>().weight() > 0);
            role.held.extend(member.holdings.look(
                image.pid,
                &mut image.heap,
                &role.gauge.terms.rules.resources,
            )?);
            add(&mut member.held, changes.clone());
            add(&mut role.changes, changes);
            if is_sampling {
                role.gauge.follow(&mut image.heap, false)?;
                add(&mut role.allocated, image.heap.new_allocations()?);
            }
        }
        for role in &mut self.all {
            role.gauge.record(std::mem::take(&mut role.changes));
            role.gauge.record_resources(std::mem::take(&mut role.held));
            if role.gauge.history.iterations == 1 {
                role.members_at_first = role.members.len();
            }
            if is_sampling {
                role.samples.push(role.gauge.sample(&std::mem::take(&mut role.allocated)));
            }
        }
        Ok(())
    }

    /// Looks into the blocks of sites that have gained, to see a container go on between its doublings.
    /// A server's other blocks are full of buffers and statistics that fill in harmless ways.
    pub fn watch_contents(&mut self, mut running: Vec<&mut Image>) -> Result<(), Mishap> {
        for Role { gauge, members, .. } in &mut self.all {
            let history = &gauge.history;
            let has_gained = |site| {
                history.sites.get(&site).is_some_and(|it| it.last().weight() > it.at(1).weight())
            };
            let mut writes = FirstWrites::new();
            let is_gaining = history.changed_sites().into_iter().any(has_gained);
            for image in running.iter_mut().filter(|_| is_gaining) {
                let Some(member) = members.get_mut(&image.arrival) else { continue };
                // Without them such growth is inconclusive, never a pass.
                member.contents = member.contents.take().or_else(|| Contents::open(image.pid).ok());
                let own = member
                    .contents
                    .as_mut()
                    .map(|it| it.first_writes(&mut image.heap, has_gained))
                    .transpose()?;
                let apart = |((site, block), bytes): ((SiteId, u64), u64)| {
                    ((site, block ^ (image.arrival as u64) << 40), bytes)
                };
                writes.extend(own.into_iter().flatten().map(apart));
            }
            gauge.history.record_first_writes(writes);
        }
        Ok(())
    }

    /// Takes from the processes what a report of their resources may need.
    pub fn explain(&mut self, running: Vec<&mut Image>) -> Result<(), Mishap> {
        for image in running {
            let Role { gauge, members, .. } = self.of(image);
            let holdings = &mut members.entry(image.arrival).or_default().holdings;
            gauge.find_declared(image.pid, &image.heap);
            gauge.tallies.explain(
                image.pid,
                &mut image.heap,
                holdings,
                &gauge.terms.rules.resources,
            )?;
        }
        Ok(())
    }

    /// Scans the members of each role that has gained.
    pub fn scan(&mut self, mut running: Vec<&mut Image>) -> Result<(), Mishap> {
        for Role { gauge, members, .. } in &mut self.all {
            let history = &gauge.history;
            if history.sites.values().any(|it| it.last().weight() > it.at(1).weight())
                || !history.filling().is_empty()
            {
                let own = running.iter_mut().filter(|image| members.contains_key(&image.arrival));
                gauge.scan_all(own.map(|image| (image.pid, &mut image.heap)))?;
            }
        }
        Ok(())
    }

    /// Looks into the processes as far as the rules need that.
    pub fn inform_rules(&mut self, mut running: Vec<&mut Image>) -> Result<(), Mishap> {
        if self.terms.rules.mention_types() {
            for image in &mut running {
                self.of(image).gauge.learn_classes(image.pid, &mut image.heap)?;
            }
        }
        if self.terms.rules.mention_reach() { self.scan(running) } else { Ok(()) }
    }

    pub fn try_unused_types(&mut self, running: Vec<&mut Image>) -> Result<(), Mishap> {
        running
            .into_iter()
            .try_for_each(|image| Ok(self.of(image).gauge.try_unused_types(&mut image.heap)?))
    }
}
