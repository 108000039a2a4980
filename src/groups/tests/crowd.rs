//! Clients that arrive at their own pace, whatever becomes of the others, and give up after a time.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::world::World;
use crate::groups::*;

/// The part of a run that counts, in seconds. Clients keep arriving beyond it.
pub const MEASURED: Range<f64> = 10.0..70.0;
const END: f64 = 100.0;

/// One kind of client. Times are in seconds, and each statement's is drawn from the range.
#[derive(Clone, Debug)]
pub struct Clients {
    /// A declared leaf, and the users who fill its template.
    pub group: &'static str,
    pub users: Range<u32>,
    pub priority: u32,
    pub per_second: f64,
    /// Evenly spaced, or else a Poisson process.
    pub is_regular: bool,
    pub work: Range<f64>,
    pub patience: Range<f64>,
}

impl Clients {
    /// With statements of 100 ms, and a second's patience.
    pub fn of(group: &'static str, per_second: f64) -> Self {
        Self {
            group,
            users: 0..1,
            priority: 25,
            per_second,
            is_regular: false,
            work: 0.1..0.1,
            patience: 1.0..1.0,
        }
    }

    pub fn waiting(self, seconds: f64) -> Self {
        Self {
            patience: seconds..seconds,
            ..self
        }
    }

    pub fn working(self, seconds: f64) -> Self {
        Self {
            work: seconds..seconds,
            ..self
        }
    }

    pub fn users(self, users: Range<u32>) -> Self {
        Self { users, ..self }
    }
}

/// What became of one kind's statements that arrived in the measured time.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub sent: u32,
    pub answered: u32,
    /// Of those that were answered.
    pub work: f64,
    pub longest_wait: f64,
}

impl Outcome {
    /// How many slots its answers kept busy.
    pub fn slots(&self) -> f64 {
        self.work / (MEASURED.end - MEASURED.start)
    }

    pub fn share_answered(&self) -> f64 {
        f64::from(self.answered) / f64::from(self.sent)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrive { kind: usize },
    Finish { id: usize },
    GiveUp { id: usize },
}

struct Statement {
    kind: usize,
    route: Route,
    /// `None` once it has ended.
    ticket: Option<Ticket>,
    arrived: Instant,
    started: Option<Instant>,
    work: f64,
}

pub struct Crowd {
    world: World,
    scheduler: Scheduler<usize>,
    random: Rng,
    events: BTreeSet<(Instant, Event)>,
    statements: Vec<Statement>,
    routes: HashMap<(usize, u32), Route>,
    /// Whether the scheduler hears that clients give up.
    pub tells: bool,
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

impl Crowd {
    pub fn new(groups: &str, seed: u64) -> Self {
        let world = World::new(groups);
        Self {
            scheduler: Scheduler::new(world.tree.clone(), world.now, seed),
            world,
            random: Rng::with_seed(seed),
            events: BTreeSet::new(),
            statements: Vec::new(),
            routes: HashMap::new(),
            tells: true,
        }
    }

    /// A statement whose client leaves is cancelled at once.
    pub fn run<const N: usize>(mut self, kinds: [Clients; N]) -> [Outcome; N] {
        let began = self.world.now;
        let is_measured = |it: &Statement| MEASURED.contains(&(it.arrived - began).as_secs_f64());
        let mut outcomes = [(); N].map(|()| Outcome::default());
        self.events
            .extend((0..N).map(|kind| (began, Event::Arrive { kind })));
        while let Some((now, event)) = self
            .events
            .pop_first()
            .filter(|it| it.0 < began + seconds(END))
        {
            let mut woken = Vec::new();
            while let Some(deadline) = self.scheduler.next_deadline().filter(|at| *at <= now) {
                self.scheduler.advance(deadline, &mut woken);
                self.wake(deadline, &mut woken);
            }
            match event {
                Event::Arrive { kind } => self.arrive(now, kind, &kinds[kind], &mut woken),
                Event::GiveUp { id } => self.give_up(now, id, &mut woken),
                Event::Finish { id } => {
                    let statement = &mut self.statements[id];
                    let Some(ticket) = statement.ticket.take() else {
                        continue;
                    };
                    self.scheduler
                        .leave(now, ticket, Duration::ZERO, &mut woken);
                    if is_measured(statement) {
                        let outcome = &mut outcomes[statement.kind];
                        let waited = statement.started.unwrap() - statement.arrived;
                        outcome.answered += 1;
                        outcome.work += statement.work;
                        outcome.longest_wait = outcome.longest_wait.max(waited.as_secs_f64());
                    }
                }
            }
            self.wake(now, &mut woken);
        }
        for statement in self.statements.iter().filter(|it| is_measured(it)) {
            outcomes[statement.kind].sent += 1;
        }
        outcomes
    }

    fn arrive(&mut self, now: Instant, kind: usize, clients: &Clients, woken: &mut Woken<usize>) {
        let mut draw =
            |range: &Range<f64>| range.start + self.random.f64() * (range.end - range.start);
        let (work, patience) = (draw(&clients.work), draw(&clients.patience));
        let gap = if clients.is_regular {
            1.0
        } else {
            -(1.0 - draw(&(0.0..1.0))).ln()
        };
        let (id, user) = (
            self.statements.len(),
            self.random.u32(clients.users.clone()),
        );
        self.events.insert((
            now + seconds(gap / clients.per_second),
            Event::Arrive { kind },
        ));
        self.events
            .insert((now + seconds(patience), Event::GiveUp { id }));
        let find = || self.world.route(&format!("{}@u{user}", clients.group));
        let route = self.routes.entry((kind, user)).or_insert_with(find).clone();
        let ask = SlotRequest {
            route: &route,
            priority: clients.priority.to_string().parse().unwrap(),
            queue_timeout: None,
            claim: Claim::None,
        };
        let ticket = match self.scheduler.arrive(now, ask, || id, woken) {
            Arrival::Run(ticket) => {
                woken.push((id, Ok(ticket)));
                Some(ticket)
            }
            Arrival::Wait(ticket) => Some(ticket),
            Arrival::Refuse(_) => None,
        };
        self.statements.push(Statement {
            kind,
            route,
            ticket,
            arrived: now,
            started: None,
            work,
        });
    }

    fn give_up(&mut self, now: Instant, id: usize, woken: &mut Woken<usize>) {
        let statement = &mut self.statements[id];
        let Some(ticket) = statement.ticket.take() else {
            return;
        };
        let started = statement.started.unwrap_or(now);
        let abandoned = Abandoned {
            ticket,
            route: statement.route.clone(),
            waited: started - statement.arrived,
            ran: now - started,
        };
        if self.tells {
            self.scheduler.note_abandoned(now, &abandoned);
        }
        self.scheduler.leave(now, ticket, Duration::ZERO, woken);
    }

    fn wake(&mut self, now: Instant, woken: &mut Woken<usize>) {
        for (id, outcome) in woken.drain(..) {
            let statement = &mut self.statements[id];
            statement.ticket = outcome.ok();
            statement.started = Some(now);
            self.events
                .insert((now + seconds(statement.work), Event::Finish { id }));
        }
    }
}
