//! Random trees and random events, checked after each against a model that shares no code with the
//! scheduler. Time moves in whole milliseconds and rates are whole, so the model is exact.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;

use super::trees::*;
use super::world::{Sent, ms};
use crate::groups::*;

#[derive(Default)]
struct Group {
    declared: String,
    running: u64,
    queued: u64,
    memory: u64,
    cpu: u64,
    /// Thousandths of a token.
    lacking: u64,
}

struct Statement {
    ticket: Ticket,
    route: Route,
    /// The names of its instance and those above.
    path: Vec<String>,
    running: bool,
    memory: u64,
}

struct Model {
    random: Rng,
    now: Instant,
    tree: Arc<Tree>,
    scheduler: Scheduler<u32>,
    limits: HashMap<String, Limits>,
    groups: HashMap<String, Group>,
    statements: BTreeMap<u32, Statement>,
    /// How often each kind of outcome came up, to show that the test reaches them.
    seen: BTreeMap<&'static str, u32>,
}

impl Model {
    fn can_run(&self, path: &[String]) -> bool {
        path.iter().map(|name| &self.groups[name]).all(|group| {
            let limits = self.limits[&group.declared];
            let hard = limits.hard.unwrap_or(u32::MAX.into());
            let slots = match limits.cpu {
                Some((_, most)) if group.cpu >= most || hard == 0 => 0,
                Some((soft, most)) if group.cpu >= soft => (hard * (most - group.cpu)
                    / (most - soft))
                    .min(hard - 1)
                    .max(1),
                _ => hard,
            };
            group.running < slots
                && limits.memory.is_none_or(|limit| group.memory <= limit)
                && limits
                    .rate
                    .is_none_or(|rate| group.lacking + 1000 <= rate * 1000)
        })
    }

    fn has_room(&self, path: &[String]) -> bool {
        let mut groups = path.iter().map(|name| &self.groups[name]);
        groups.all(|group| {
            self.limits[&group.declared]
                .queue
                .is_none_or(|most| group.queued < most)
        })
    }

    fn along(&mut self, path: &[String], change: impl Fn(&mut Group, Limits)) {
        for name in path {
            let group = self.groups.get_mut(name).unwrap();
            let limits = self.limits[&group.declared];
            change(group, limits);
        }
    }

    fn put(&mut self, id: u32, statement: Statement) {
        self.along(&statement.path, |group, _| {
            *(if statement.running {
                &mut group.running
            } else {
                &mut group.queued
            }) += 1;
            group.memory += statement.memory;
        });
        self.statements.insert(id, statement);
    }

    fn take(&mut self, id: u32) -> Statement {
        let statement = self.statements.remove(&id).expect("a statement ends once");
        self.along(&statement.path, |group, _| {
            *(if statement.running {
                &mut group.running
            } else {
                &mut group.queued
            }) -= 1;
            group.memory -= statement.memory;
        });
        statement
    }

    fn start(&mut self, id: u32, statement: Statement) {
        self.along(&statement.path, |group, limits| {
            group.lacking += limits.rate.map_or(0, |_| 1000)
        });
        self.put(
            id,
            Statement {
                running: true,
                memory: 0,
                ..statement
            },
        );
    }

    fn charge(&mut self, path: &[String], cpu: u64) {
        self.along(path, |group, limits| {
            group.cpu += limits.cpu.map_or(0, |_| cpu)
        });
    }

    fn random_route(&mut self) -> (Route, Vec<String>) {
        let sent = Sent::by(["ann", "bob", "cy"][self.random.usize(..3)]);
        let mut routes = std::iter::repeat_with(|| {
            self.tree
                .target(PATHS[self.random.usize(..PATHS.len())], &sent.facts())
        });
        let route = routes.find_map(|route| route).unwrap();
        let [names, declared] =
            [route.name(), route.declared()].map(|path| path.split('.').collect::<Vec<_>>());
        let path = (1..=names.len()).map(|depth| {
            let name = names[..depth].join(".");
            self.groups.entry(name.clone()).or_default().declared = declared[..depth].join(".");
            name
        });
        let path = path.collect();
        (route, path)
    }

    fn event(&mut self, new_id: u32) {
        let (now, mut out) = (self.now, Vec::new());
        let (route, path) = self.random_route();
        let chosen = self
            .statements
            .iter()
            .nth(self.random.usize(..=self.statements.len()));
        let chosen = chosen.map(|(id, statement)| (*id, statement.ticket, statement.running));
        let (priority, cpu) = (
            self.random.u32(1..5).to_string().parse().unwrap(),
            self.random.u64(..400),
        );
        match (self.random.u8(..100), chosen) {
            (0..22, Some((id, ticket, running))) => {
                if cpu % 2 == 0 {
                    let abandoned = Abandoned {
                        ticket,
                        route: self.statements[&id].route.clone(),
                        waited: ms(cpu * 5),
                        ran: ms(if running { 100 } else { 0 }),
                    };
                    self.scheduler.note_abandoned(now, &abandoned);
                }
                self.scheduler.leave(now, ticket, ms(cpu), &mut out);
                let statement = self.take(id);
                self.charge(&statement.path, if running { cpu } else { 0 });
            }
            (22..32, Some((id, ticket, true))) => {
                let memory = self.random.u64(..15);
                self.scheduler.report(
                    now,
                    ticket,
                    Usage {
                        cpu: ms(cpu),
                        memory,
                    },
                    &mut out,
                );
                let statement = self.take(id);
                self.charge(&statement.path, cpu);
                self.put(
                    id,
                    Statement {
                        memory,
                        ..statement
                    },
                );
            }
            (22..26, Some((_, ticket, false))) => self.scheduler.reprioritize(ticket, priority),
            (32..38, Some((id, ticket, _))) => {
                self.scheduler.resubmit(now, ticket, &route, &mut out);
                let statement = self.take(id);
                let fits = statement.running
                    || statement.path == path
                    || self.can_run(&path)
                    || self.has_room(&path);
                assert_eq!(
                    fits,
                    !out.iter()
                        .any(|(_, it)| matches!(it, Err(QueueRefusal::QueueFull { .. })))
                );
                self.put(
                    id,
                    Statement {
                        route,
                        path,
                        ..statement
                    },
                );
            }
            (38..41, Some((id, ticket, true))) => {
                let ask = SlotRequest {
                    route: &route,
                    priority,
                    queue_timeout: None,
                    claim: Claim::Awaited,
                };
                let Arrival::Run(ticket) =
                    self.scheduler
                        .arrive_after(now, ticket, ask, || id, &mut out)
                else {
                    panic!("an awaited statement did not start");
                };
                let statement = self.take(id);
                self.start(
                    id,
                    Statement {
                        ticket,
                        route,
                        path,
                        ..statement
                    },
                );
            }
            (41..43, _) => {
                let before = self.limits.clone();
                self.tree = random_tree(&mut self.random, &mut self.limits);
                self.scheduler.reconfigure(now, self.tree.clone(), &mut out);
                for group in self.groups.values_mut() {
                    let limits = self.limits[&group.declared];
                    group.cpu = limits.cpu.map_or(0, |_| group.cpu);
                    let millis = before[&group.declared]
                        .rate
                        .map_or(0, |rate| group.lacking / rate);
                    group.lacking = group
                        .lacking
                        .min(limits.rate.unwrap_or(0) * millis.max(1000));
                }
            }
            (43..58, _) => {
                let longest = if self.random.u8(..30) == 0 {
                    200_000
                } else {
                    500
                };
                let millis = self.random.u64(..longest);
                return self.pass(millis);
            }
            (kind, _) => {
                let claim = if kind == 99 {
                    Claim::Awaited
                } else {
                    Claim::None
                };
                let ask = SlotRequest {
                    route: &route,
                    priority,
                    queue_timeout: self.random.bool().then(|| ms(cpu * 9 + 1)),
                    claim,
                };
                let (can_run, has_room) = (
                    claim == Claim::Awaited || self.can_run(&path),
                    self.has_room(&path),
                );
                match self.scheduler.arrive(now, ask, || new_id, &mut out) {
                    Arrival::Run(ticket) if can_run => self.start(
                        new_id,
                        Statement {
                            ticket,
                            route,
                            path,
                            running: true,
                            memory: 0,
                        },
                    ),
                    Arrival::Wait(ticket) if !can_run && has_room => {
                        self.put(
                            new_id,
                            Statement {
                                ticket,
                                route,
                                path,
                                running: false,
                                memory: 0,
                            },
                        );
                    }
                    Arrival::Refuse(_) if !can_run && !has_room => {
                        *self.seen.entry("refused").or_default() += 1
                    }
                    arrival => {
                        panic!("{arrival:?}, though can_run={can_run} and has_room={has_room}")
                    }
                }
            }
        }
        self.check(out);
    }

    /// The scheduler is called only if it asked to be, so a missing alarm leaves a waiter stranded.
    fn pass(&mut self, millis: u64) {
        self.now += ms(millis);
        for group in self.groups.values_mut() {
            let limits = self.limits[&group.declared];
            group.cpu = group
                .cpu
                .saturating_sub(limits.cpu.map_or(0, |(_, hard)| hard / 1000 * millis));
            group.lacking = group
                .lacking
                .saturating_sub(limits.rate.unwrap_or(0) * millis);
        }
        let mut out = Vec::new();
        if self
            .scheduler
            .next_deadline()
            .is_some_and(|deadline| deadline <= self.now)
        {
            self.scheduler.advance(self.now, &mut out);
        }
        *self.seen.entry("started by time").or_default() +=
            out.iter().filter(|(_, it)| it.is_ok()).count() as u32;
        self.check(out);
    }

    fn check(&mut self, out: Woken<u32>) {
        for (id, outcome) in out {
            let statement = self.take(id);
            assert!(!statement.running, "only a waiter is woken");
            *self
                .seen
                .entry(if outcome.is_ok() {
                    "dispatched"
                } else {
                    "failed"
                })
                .or_default() += 1;
            if let Ok(ticket) = outcome {
                assert_eq!(ticket, statement.ticket);
                assert!(
                    self.can_run(&statement.path),
                    "a start past a limit in {:?}",
                    statement.path
                );
                self.start(id, statement);
            }
        }
        for waiter in self
            .statements
            .values()
            .filter(|statement| !statement.running)
        {
            assert!(
                !self.can_run(&waiter.path),
                "a waiter could run in {:?}",
                waiter.path
            );
        }
        assert!(
            self.scheduler
                .next_deadline()
                .is_none_or(|deadline| deadline > self.now)
        );
        let live = self.scheduler.groups(self.now);
        *self.seen.entry("overtaking").or_default() +=
            u32::from(live.iter().any(|it| it.is_overtaking && it.queued > 1));
        for (name, group) in &self.groups {
            let shown = live
                .iter()
                .find(|live| *live.name == **name)
                .map_or([0; 4], |live| {
                    [
                        live.running.into(),
                        live.queued.into(),
                        live.memory,
                        live.cpu.unwrap_or_default().as_millis() as u64,
                    ]
                });
            assert_eq!(
                shown,
                [group.running, group.queued, group.memory, group.cpu],
                "{name}"
            );
        }
    }
}

#[test]
fn no_start_exceeds_a_limit_nothing_waits_that_could_run_and_all_counts_return_to_zero() {
    let mut seen = BTreeMap::new();
    let seeds = std::env::var("WLM_TEST_SEEDS").map_or(60, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (mut random, mut limits, now) = (Rng::with_seed(seed), HashMap::new(), Instant::now());
        let tree = random_tree(&mut random, &mut limits);
        let scheduler = Scheduler::new(tree.clone(), now, seed);
        let (groups, statements) = Default::default();
        let mut model = Model {
            random,
            now,
            tree,
            scheduler,
            limits,
            groups,
            statements,
            seen,
        };
        (0..400).for_each(|id| model.event(id));
        while let Some(&id) = model.statements.keys().next() {
            let (ticket, mut out) = (model.take(id).ticket, Vec::new());
            model.scheduler.leave(model.now, ticket, ms(0), &mut out);
            model.check(out);
        }
        (0..10).for_each(|_| model.pass(61_000));
        assert_eq!(model.scheduler.next_deadline(), None);
        let left = model.scheduler.groups(model.now);
        assert!(
            left.iter()
                .all(|group| group.name == group.declared && group.running + group.queued == 0)
        );
        seen = model.seen;
    }
    assert!(
        seen.len() == 5 && seen.values().all(|count| *count >= 100),
        "{seen:?}"
    );
}
