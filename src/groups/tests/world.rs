//! A scheduler with a fake clock, driven by the names of statements.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::groups::*;
use crate::sql::{Dialect, PatternHash, Priority};
use crate::workload::{Client, Facts, Pattern, Patterns, Progress};

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// `"a=1 b=2"` as pairs, with short names for the commonest keys.
pub fn pairs(text: &str) -> Vec<(&str, &str)> {
    let long = |key| match key {
        "hard" => "hard_concurrency_limit",
        "soft" => "soft_concurrency_limit",
        "queue" => "max_queued",
        "policy" => "scheduling_policy",
        "weight" => "scheduling_weight",
        key => key,
    };
    text.split_whitespace()
        .map(|pair| pair.split_once('=').unwrap())
        .map(|(key, value)| (long(key), value))
        .collect()
}

fn head(line: &str) -> (&str, Vec<(&str, &str)>) {
    let (name, rest) = line.split_once(' ').unwrap_or((line, ""));
    (name, pairs(rest))
}

/// `groups` reads `"r hard=1; r.a; r.b weight=2"`.
pub fn spec(groups: &str) -> Spec {
    let mut spec = Spec::default();
    for (path, pairs) in groups.split("; ").map(head) {
        spec.add_group(path, &pairs).unwrap();
    }
    spec
}

/// All that is known of a statement, owned.
pub struct Sent {
    pub client: Arc<Client>,
    pub pattern: Arc<Pattern>,
    pub sql: Vec<u8>,
}

impl Sent {
    pub fn by(user: &str) -> Self {
        let client = Arc::new(Client::new(user, Ipv4Addr::LOCALHOST.into()));
        Self {
            client,
            pattern: pattern("", 1, "SELECT a FROM t"),
            sql: b"SELECT a FROM t".into(),
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Client)) -> Self {
        let mut client = Client::clone(&self.client);
        change(&mut client);
        self.client = Arc::new(client);
        self
    }

    pub fn source(self, source: &str) -> Self {
        self.with(|client| client.source = source.into())
    }

    pub fn pattern(self, database: &str, hash: i64, text: &str) -> Self {
        Self {
            pattern: pattern(database, hash, text),
            ..self
        }
    }

    pub fn sql(self, sql: impl AsRef<[u8]>) -> Self {
        Self {
            sql: sql.as_ref().into(),
            ..self
        }
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            client: &self.client,
            pattern: &self.pattern,
            sql: &self.sql,
            dialect: Dialect::default(),
            priority: Priority::default(),
            progress: Progress::default(),
        }
    }
}

fn pattern(database: &str, hash: i64, text: &str) -> Arc<Pattern> {
    Patterns::new(1 << 20).get(database, PatternHash(hash), text.as_bytes())
}

/// Each event returns what came of it: `a` for a start, `(a)` for a wait and `!a` for a failure.
pub struct World {
    pub spec: Spec,
    pub context: Context,
    pub tree: Arc<Tree>,
    pub scheduler: Scheduler<String>,
    pub now: Instant,
    pub tickets: HashMap<String, Ticket>,
    pub failures: HashMap<String, QueueRefusal>,
    running: Vec<String>,
}

impl World {
    pub fn new(groups: &str) -> Self {
        Self::with(groups, Context::default())
    }

    pub fn with(groups: &str, context: Context) -> Self {
        let (spec, now) = (spec(groups), Instant::now());
        let tree = Arc::new(Tree::build(&spec, &context).unwrap());
        let scheduler = Scheduler::new(tree.clone(), now, 7);
        let (tickets, failures, running) = Default::default();
        Self {
            spec,
            context,
            tree,
            scheduler,
            now,
            tickets,
            failures,
            running,
        }
    }

    /// `group` is a declared leaf, then for a template `@` and the user.
    pub fn route(&self, group: &str) -> Route {
        let (path, user) = group.split_once('@').unwrap_or((group, "ann"));
        self.tree.target(path, &Sent::by(user).facts()).unwrap()
    }

    /// `names` reads `"a b:5"`, where 5 is a priority.
    pub fn send(&mut self, group: &str, names: &str) -> String {
        self.send_as(&self.route(group), names, Claim::None)
    }

    pub fn send_as(&mut self, route: &Route, names: &str, claim: Claim) -> String {
        let outcomes = names.split(' ').map(|name| {
            let (name, priority) = name.split_once(':').unwrap_or((name, "25"));
            let ask = SlotRequest {
                route,
                priority: priority.parse().unwrap(),
                queue_timeout: None,
                claim,
            };
            let mut out = Vec::new();
            match self
                .scheduler
                .arrive(self.now, ask, || name.into(), &mut out)
            {
                Arrival::Run(ticket) => out.push((name.into(), Ok(ticket))),
                Arrival::Refuse(why) => out.push((name.into(), Err(why))),
                Arrival::Wait(ticket) => {
                    self.tickets.insert(name.into(), ticket);
                    return format!("{} ({name})", self.note(out)).trim().into();
                }
            }
            self.note(out)
        });
        outcomes.collect::<Vec<_>>().join(" ")
    }

    pub fn step(
        &mut self,
        event: impl FnOnce(&mut Scheduler<String>, Instant, &mut Woken<String>),
    ) -> String {
        let mut out = Vec::new();
        event(&mut self.scheduler, self.now, &mut out);
        self.note(out)
    }

    pub fn end(&mut self, name: &str) -> String {
        self.end_after(name, 0)
    }

    pub fn end_after(&mut self, name: &str, cpu_ms: u64) -> String {
        let ticket = self.tickets[name];
        self.running.retain(|running| running != name);
        self.step(|scheduler, now, out| scheduler.leave(now, ticket, ms(cpu_ms), out))
    }

    pub fn report(&mut self, name: &str, cpu_ms: u64, memory: u64) -> String {
        let ticket = self.tickets[name];
        self.step(|scheduler, now, out| {
            scheduler.report(
                now,
                ticket,
                Usage {
                    cpu: ms(cpu_ms),
                    memory,
                },
                out,
            )
        })
    }

    pub fn resubmit(&mut self, name: &str, group: &str) -> String {
        let (ticket, route) = (self.tickets[name], self.route(group));
        self.step(|scheduler, now, out| scheduler.resubmit(now, ticket, &route, out))
    }

    /// Lets time pass as a driver does: the scheduler is called at its own deadlines only.
    pub fn pass(&mut self, millis: u64) -> String {
        let (end, mut out) = (self.now + ms(millis), Vec::new());
        while let Some(deadline) = self
            .scheduler
            .next_deadline()
            .filter(|deadline| *deadline <= end)
        {
            self.scheduler.advance(deadline, &mut out);
        }
        self.now = end;
        self.note(out)
    }

    pub fn set(&mut self, group: &str) -> String {
        let (path, pairs) = head(group);
        self.edit(|spec| spec.update_group(path, &pairs).unwrap())
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut Spec)) -> String {
        edit(&mut self.spec);
        self.tree = Arc::new(Tree::build(&self.spec, &self.context).unwrap());
        let tree = self.tree.clone();
        self.step(|scheduler, now, out| scheduler.reconfigure(now, tree, out))
    }

    /// Ends the oldest running statement again and again, and returns those that start.
    pub fn drain(&mut self) -> String {
        let mut started = Vec::new();
        while let Some(oldest) = self.running.first().cloned() {
            started.push(self.end(&oldest));
        }
        started.retain(|names| !names.is_empty());
        started.join(" ")
    }

    pub fn group(&self, name: &str) -> GroupStatus {
        self.scheduler
            .groups(self.now)
            .into_iter()
            .find(|group| &*group.name == name)
            .unwrap()
    }

    pub fn names(&self) -> String {
        let mut groups = self.scheduler.groups(self.now);
        GroupStatus::sort(&mut groups);
        groups
            .iter()
            .map(|group| &*group.name)
            .filter(|name| *name != "default")
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn cpu_ms(&self, name: &str) -> u128 {
        self.group(name).cpu.unwrap().as_millis()
    }

    pub fn why(&self, name: &str) -> String {
        self.failures[name].to_string()
    }

    pub fn waits_for(&self, name: &str) -> String {
        self.scheduler
            .waits_for(self.tickets[name])
            .unwrap()
            .to_string()
    }

    fn note(&mut self, out: Woken<String>) -> String {
        let outcomes = out.into_iter().map(|(name, outcome)| match outcome {
            Ok(ticket) => {
                self.tickets.insert(name.clone(), ticket);
                self.running.push(name.clone());
                name
            }
            Err(why) => {
                self.failures.insert(name.clone(), why);
                format!("!{name}")
            }
        });
        outcomes.collect::<Vec<_>>().join(" ")
    }
}
