//! A modelled server and its clients, behind the real triage, pools, order and controller. All that
//! runs shares the cores equally.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::groups::protection::*;
use crate::groups::tests::world::Sent;
use crate::sql::Dialect;
use crate::workload::Run;

const STEP: Duration = Duration::from_millis(10);
const LONG: Duration = Duration::from_millis(100);
const POOL_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs `test` on servers of 2, 16 and 64 cores, with a few seeds, after five quiet seconds in
/// which short statements keep `busy` of the cores busy.
pub fn on_each_size(busy: f64, test: impl Fn(&mut Server)) {
    let seeds = std::env::var("WLM_TEST_SEEDS").map_or(1, |count| count.parse().unwrap());
    for cores in [2.0, 16.0, 64.0] {
        for seed in 0..seeds {
            println!("{cores} cores, seed {seed}");
            let mut server = Server::new(cores, busy, seed);
            server.run(5);
            test(&mut server);
        }
    }
}

/// One statement. Times are in seconds.
#[derive(Clone, Copy)]
pub struct Job {
    /// What its outcome is counted under.
    pub kind: &'static str,
    pub pattern: i64,
    pub literal: u64,
    pub cpu: f64,
    /// Time for which it needs nothing of the server, though the server shows it as busy.
    pub idle: f64,
    /// Time for which the server shows it waiting, before all else.
    pub wait: f64,
}

impl Job {
    pub const CHEAP: Self = Self {
        kind: "cheap",
        pattern: 10,
        literal: 0,
        cpu: 0.001,
        idle: 0.0,
        wait: 0.0,
    };

    pub fn report(cpu: f64) -> Self {
        Self {
            kind: "report",
            pattern: 11,
            cpu,
            ..Self::CHEAP
        }
    }
}

type Script = Box<dyn Fn(&mut fastrand::Rng) -> Job>;

/// The sessions of one user, address and source.
pub struct Client {
    /// Requests a second, which wait for a free session. Without a rate each session sends one
    /// statement after another.
    pub rate: Option<f64>,
    /// How many of its sessions it uses.
    pub size: usize,
    /// Whether each session sends a cheap statement before each of the script's.
    pub looks_up_first: bool,
    looked_up: HashSet<usize>,
    script: Script,
    due: f64,
    requests: VecDeque<(Instant, Job)>,
    free: VecDeque<usize>,
    busy: usize,
    sessions: Vec<usize>,
    pool: Pool,
    is_pool_full: bool,
}

struct Query {
    client: usize,
    session: usize,
    job: Job,
    sql: String,
    case: Case,
    arrived: Instant,
    started: Option<Instant>,
    worked: f64,
    /// The part of that which samples have put down as busy, and as either.
    busy: f64,
    sampled: f64,
    is_seen: bool,
    is_in_lane: bool,
    is_promoted: bool,
}

pub struct Server {
    pub cores: f64,
    /// The cores that a steady load of short statements, apart from the clients, would keep busy.
    pub short_load: f64,
    /// Scales what those cost, whatever the load.
    pub short_cost: f64,
    /// By up to this factor that cost also wanders, up and down, and holds for a second or so.
    pub wander: f64,
    drift: f64,
    /// The share of them that is of the dearer of two patterns.
    pub dear_share: f64,
    /// Whether long statements wait for a lock.
    pub is_locked: bool,
    pub is_frozen: bool,
    pub hard_limit: u32,
    pub limit: u32,
    pub clients: Vec<Client>,
    /// In order of arrival.
    queries: Vec<Query>,
    conducts: Vec<Mutex<Conduct>>,
    patterns: HashMap<i64, Sent>,
    runs: Vec<LaneRun>,
    triage: Triage,
    order: ShortFirst,
    controller: Controller,
    outcome: Outcome,
    random: fastrand::Rng,
    now: Instant,
}

/// Over a stretch of time.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The mean speed of short statements, against that with no long ones beside them.
    pub short_speed: f64,
    /// The cores that clients got, as a share of the whole ones that the short load left idle.
    pub spare_used: f64,
    /// The most that ran at once, of those that had run long.
    pub most_running: usize,
    tallies: HashMap<&'static str, Tally>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub done: u32,
    /// For want of a free session.
    pub failed: u32,
    pub refused: u32,
    pub longest_wait: Duration,
}

impl Outcome {
    pub fn of(&self, kind: &str) -> Tally {
        self.tallies.get(kind).copied().unwrap_or_default()
    }

    fn count(&mut self, job: Job) -> &mut Tally {
        self.tallies.entry(job.kind).or_default()
    }
}

fn sender<'a>(conducts: &'a [Mutex<Conduct>], session: usize, sql: &'a str) -> Sender<'a> {
    Sender {
        session: session as u32,
        conduct: &conducts[session],
        sql: sql.as_bytes(),
        dialect: Dialect::default(),
    }
}

fn sent(patterns: &mut HashMap<i64, Sent>, hash: i64) -> &Sent {
    let new = || Sent::by("app").pattern("shop", hash, "SELECT a FROM t");
    patterns.entry(hash).or_insert_with(new)
}

fn remember(sent: &Sent, now: Instant, executed: Duration) {
    let run = Run {
        executed,
        ..Run::default()
    };
    sent.pattern.record(now, &sent.client, run);
}

impl Query {
    fn timing(&self) -> Option<Timing> {
        Some(Timing {
            started: self.started?,
            worked: Duration::from_secs_f64(self.worked),
        })
    }

    fn start(&mut self, now: Instant, outcome: &mut Outcome) {
        self.started = Some(now);
        let tally = outcome.count(self.job);
        tally.longest_wait = tally.longest_wait.max(now - self.arrived);
    }

    fn has_slot(&self) -> bool {
        self.is_in_lane && self.started.is_some()
    }

    fn sample(&mut self, now: Instant) {
        if self.started.is_some_and(|it| now >= it + TICK) {
            self.is_seen = true;
            let is_sleeping = self.job.wait > 0.0;
            let span = self.worked - std::mem::replace(&mut self.sampled, self.worked);
            self.busy += if is_sleeping { 0.0 } else { span };
            let busy = Duration::from_secs_f64(self.busy);
            self.case.see(Sighting { is_sleeping, busy });
        }
    }
}

impl Server {
    fn new(cores: f64, busy: f64, seed: u64) -> Self {
        let now = Instant::now();
        Self {
            cores,
            short_load: cores * busy,
            short_cost: 1.0,
            wander: 1.0,
            drift: 1.0,
            dear_share: 0.2,
            is_locked: false,
            is_frozen: false,
            hard_limit: u32::MAX,
            limit: 1,
            clients: Vec::new(),
            queries: Vec::new(),
            conducts: vec![Mutex::default()],
            patterns: HashMap::new(),
            runs: Vec::new(),
            triage: Triage::new(now),
            order: ShortFirst::default(),
            controller: Controller::new(now),
            outcome: Outcome::default(),
            random: fastrand::Rng::with_seed(seed),
            now,
        }
    }

    /// Returns its index in `clients`.
    pub fn connect(
        &mut self,
        size: usize,
        rate: Option<f64>,
        script: impl Fn(&mut fastrand::Rng) -> Job + 'static,
    ) -> usize {
        let sessions = self.conducts.len()..self.conducts.len() + size;
        self.conducts.resize_with(sessions.end, Mutex::default);
        self.clients.push(Client {
            rate,
            size,
            script: Box::new(script),
            looks_up_first: false,
            looked_up: HashSet::new(),
            due: 0.0,
            requests: VecDeque::new(),
            free: sessions.clone().collect(),
            busy: 0,
            sessions: sessions.collect(),
            pool: Pool::default(),
            is_pool_full: false,
        });
        self.clients.len() - 1
    }

    pub fn rewrite(&mut self, client: usize, script: impl Fn(&mut fastrand::Rng) -> Job + 'static) {
        self.clients[client].script = Box::new(script);
    }

    /// One request, apart from the client's script.
    pub fn send(&mut self, client: usize, job: Job) {
        self.clients[client].requests.push_back((self.now, job));
    }

    /// Many clients that send one report after another, of half a second to one and a half.
    pub fn flood(&mut self) -> usize {
        let size = 32.max(4 * self.cores as usize);
        self.connect(size, None, |random| Job::report(0.5 + random.f64()))
    }

    pub fn run(&mut self, seconds: u32) -> Outcome {
        self.run_with(seconds, |_, _| {})
    }

    /// `change` is told how far along the stretch is, from 0 to 1.
    pub fn run_with(&mut self, seconds: u32, change: impl Fn(&mut Self, f64)) -> Outcome {
        let ticks = seconds * 10;
        let steps = TICK.div_duration_f64(STEP).round() as u32;
        for tick in 1..=ticks {
            change(self, f64::from(tick) / f64::from(ticks));
            if self.wander > 1.0 && self.random.u8(..10) == 0 {
                self.drift = self.wander.powf(2.0 * self.random.f64() - 1.0);
            }
            let weather = self.drift * (0.95 + 0.1 * self.random.f64());
            (0..steps).for_each(|_| self.step(weather));
            self.tick();
        }
        self.outcome.short_speed /= f64::from(ticks * steps);
        self.outcome.spare_used /= f64::from(ticks * steps);
        std::mem::take(&mut self.outcome)
    }

    fn step(&mut self, weather: f64) {
        (0..self.clients.len()).for_each(|client| self.arrive(client));
        self.dispatch();
        self.now += STEP;
        let step = STEP.as_secs_f64();
        let is_working = |it: &&Query| it.started.is_some() && !self.is_locked;
        let working: f64 = self
            .queries
            .iter()
            .filter(is_working)
            .filter(|it| it.job.wait <= 0.0)
            .map(|it| it.job.cpu.min(step) / step)
            .sum();
        let slowdown = ((self.short_load + working) / self.cores).max(1.0);
        self.outcome.short_speed += (self.short_load / self.cores).max(1.0) / slowdown;
        self.outcome.spare_used +=
            working / slowdown / (self.cores - self.short_load).floor().max(1.0);
        self.run_short_load(slowdown, weather);

        let mut ended = Vec::new();
        for (index, query) in self
            .queries
            .iter_mut()
            .enumerate()
            .filter(|(_, it)| it.started.is_some())
        {
            let needed = query.job.cpu * slowdown + query.job.idle;
            if self.is_frozen {
                query.worked += step;
            } else if query.job.wait > 0.0 {
                query.worked += step;
                query.job.wait -= step;
            } else if !self.is_locked {
                query.worked += needed.min(step);
                let left = 1.0 - step / needed;
                (query.job.cpu, query.job.idle) = (query.job.cpu * left, query.job.idle * left);
                ended.extend((needed <= step).then_some(index));
            }
        }
        let mut frees_waiter = false;
        for index in ended.into_iter().rev() {
            frees_waiter |= self.finish(index);
        }
        if frees_waiter {
            self.reconsider();
        }
        self.dispatch();
    }

    fn run_short_load(&mut self, slowdown: f64, weather: f64) {
        let cheap = self.cores / 2000.0;
        let mean = cheap * (1.0 + 4.0 * self.dear_share) * self.short_cost * slowdown;
        for _ in 0..(self.short_load * STEP.as_secs_f64() / mean + self.random.f64()) as u32 {
            let (hash, cost) = if self.random.f64() < self.dear_share {
                (2, 5.0 * cheap)
            } else {
                (1, cheap)
            };
            let luck = weather * (0.6 + 0.8 * self.random.f64());
            let worked = Duration::from_secs_f64(cost * self.short_cost * slowdown * luck);
            let (sent, sender) = (
                sent(&mut self.patterns, hash),
                sender(&self.conducts, 0, ""),
            );
            let mut case = self
                .triage
                .open([&sent.pattern].into_iter(), Duration::from_secs(60))
                .unwrap();
            self.triage.observe(self.now, &mut case, sender);
            let timing = Timing {
                started: self.now,
                worked,
            };
            self.triage
                .finish(self.now, &mut case, timing, false, true, sender);
        }
    }

    fn arrive(&mut self, index: usize) {
        let client = &mut self.clients[index];
        client.due = match client.rate {
            Some(rate) => client.due + rate * STEP.as_secs_f64(),
            None => client.size.saturating_sub(client.busy) as f64,
        };
        while client.due >= 1.0 {
            client.due -= 1.0;
            client
                .requests
                .push_back((self.now, (client.script)(&mut self.random)));
        }
        while let Some((_, job)) = client
            .requests
            .pop_front_if(|(since, _)| self.now >= *since + POOL_TIMEOUT)
        {
            self.outcome.count(job).failed += 1;
        }
        while !client.free.is_empty()
            && let Some((_, job)) = client.requests.pop_front()
        {
            let session = client.free.pop_front().unwrap();
            let is_lookup = client.looks_up_first && !client.looked_up.remove(&session);
            client.looked_up.extend(is_lookup.then_some(session));
            let job = if is_lookup { Job::CHEAP } else { job };
            let pattern = Arc::clone(&sent(&mut self.patterns, job.pattern).pattern);
            let mut case = self.triage.open([&pattern].into_iter(), LONG).unwrap();
            let sql = format!("SELECT a FROM t WHERE b = {} LIMIT 10", job.literal);
            let is_in_lane = self.triage.place(
                self.now,
                &mut case,
                false,
                sender(&self.conducts, session, &sql),
            );
            let counts = |it: &&Query| it.is_in_lane && !it.case.is_asleep();
            let is_backlog = self.queries.iter().filter(counts).count() >= self.limit as usize;
            let may_be_shed = !case.is_deferred() && !case.is_known_to_sleep();
            if is_in_lane && is_backlog && client.is_pool_full && may_be_shed {
                self.conducts[session].lock().note_refusal();
                self.outcome.count(job).refused += 1;
                client.free.push_back(session);
                continue;
            }
            client.busy += 1;
            self.queries.push(Query {
                client: index,
                session,
                job,
                sql,
                case,
                arrived: self.now,
                started: None,
                worked: 0.0,
                busy: 0.0,
                sampled: 0.0,
                is_seen: false,
                is_in_lane,
                is_promoted: false,
            });
        }
    }

    fn lane_running(&self) -> u32 {
        self.queries.iter().filter(|it| it.has_slot()).count() as u32
    }

    fn lane_awake(&self) -> u32 {
        let is_awake = |it: &&Query| it.has_slot() && !it.case.is_asleep();
        self.queries.iter().filter(is_awake).count() as u32
    }

    fn slots(&self) -> u32 {
        (self.limit + self.lane_running() - self.lane_awake()).min(self.hard_limit)
    }

    fn start_sleepers(&mut self) {
        let mut room = self.hard_limit.saturating_sub(self.lane_running());
        let mut sleepers = Sleepers::default();
        for query in self.queries.iter().filter(|it| it.has_slot()) {
            query.case.count_in(&mut sleepers);
        }
        for query in self.queries.iter_mut().filter(|it| it.started.is_none()) {
            query.case.start_asleep(&mut sleepers, || room > 0);
            if query.case.is_asleep() {
                room -= 1;
                query.start(self.now, &mut self.outcome);
            }
        }
    }

    fn dispatch(&mut self) {
        let mut room = self.slots().saturating_sub(self.lane_running());
        for is_promoted in [true, false] {
            for query in self
                .queries
                .iter_mut()
                .filter(|it| it.started.is_none() && it.is_promoted == is_promoted)
            {
                if !query.is_in_lane || room > 0 {
                    room -= u32::from(query.is_in_lane);
                    query.start(self.now, &mut self.outcome);
                }
            }
        }
    }

    fn leave(&mut self, index: usize) -> Query {
        let query = self.queries.remove(index);
        self.clients[query.client].free.push_back(query.session);
        self.clients[query.client].busy -= 1;
        query
    }

    fn finish(&mut self, index: usize) -> bool {
        let mut query = self.leave(index);
        let (timing, sender) = (
            query.timing().unwrap(),
            sender(&self.conducts, query.session, &query.sql),
        );
        let frees_waiter = self.triage.finish(
            self.now,
            &mut query.case,
            timing,
            false,
            !query.is_in_lane,
            sender,
        );
        remember(
            sent(&mut self.patterns, query.job.pattern),
            self.now,
            timing.worked,
        );
        if query.is_in_lane && query.case.is_long() {
            self.runs
                .extend(query.case.lane_run(self.now, timing.worked));
        }
        self.outcome.count(query.job).done += 1;
        frees_waiter
    }

    fn reconsider(&mut self) {
        for query in self
            .queries
            .iter_mut()
            .rev()
            .filter(|it| it.started.is_none())
        {
            let sender = sender(&self.conducts, query.session, &query.sql);
            query.is_in_lane = self.triage.place(self.now, &mut query.case, false, sender);
        }
    }

    fn tick(&mut self) {
        for query in &mut self.queries {
            if let Some(timing) = query.timing() {
                let sender = sender(&self.conducts, query.session, &query.sql);
                query.is_in_lane |=
                    self.triage
                        .follow(self.now, &mut query.case, timing, !self.is_locked, sender);
            }
        }
        self.reconsider();
        self.dispatch();
        self.start_sleepers();
        self.put_short_first();

        let running = self.lane_awake();
        let all = self
            .queries
            .iter()
            .filter(|it| it.started.is_some())
            .count() as u32;
        let reading = self
            .triage
            .read_gauge(self.now, running == 0, all + self.short_load as u32);
        let lane = Lane {
            running,
            blocked: if self.is_locked { running } else { 0 },
            unseen: self
                .queries
                .iter()
                .filter(|it| it.has_slot() && !it.is_seen && !it.case.is_asleep())
                .count() as u32,
            asleep: self.lane_running() - running,
            wants_more: self.queries.iter().any(|it| it.started.is_none())
                && self.slots() < self.hard_limit,
        };
        let runs = std::mem::take(&mut self.runs);
        self.limit = self
            .controller
            .observe(self.now, lane, reading, &runs)
            .min(self.hard_limit);
        self.dispatch();

        let excess = self.lane_running().saturating_sub(self.slots()) as usize;
        let past_hard_limit = self.lane_running().saturating_sub(self.hard_limit) as usize;
        let mut kept = 0;
        for query in self.queries.iter_mut().filter(|it| it.case.has_escaped()) {
            if kept
                < if query.case.is_asleep() {
                    past_hard_limit
                } else {
                    excess
                }
            {
                kept += 1;
            } else {
                query.case.release(self.now);
            }
        }
        (0..self.clients.len()).for_each(|client| self.guard_pool(client));
        self.outcome.most_running = self.outcome.most_running.max(self.lane_running() as usize);
        // The server's answer comes after the lane keeper's round.
        self.queries.iter_mut().for_each(|it| it.sample(self.now));
    }

    fn put_short_first(&mut self) {
        let ahead = self
            .queries
            .iter()
            .filter(|it| it.has_slot() && it.is_promoted)
            .count() as u32;
        let in_order = self.lane_running() - ahead;
        let mut waiting: Vec<_> = self
            .queries
            .iter_mut()
            .filter(|it| it.started.is_none())
            .collect();
        let waiter = |it: &&mut Query| Waiter {
            expected: it.case.expected(),
            is_promoted: it.is_promoted,
        };
        for index in self
            .order
            .review(&Vec::from_iter(waiting.iter().map(waiter)), in_order, ahead)
        {
            waiting[index].is_promoted = true;
        }
    }

    fn guard_pool(&mut self, index: usize) {
        let stake = |it: &Query| Stake {
            arrived: it.arrived,
            may_be_shed: it.started.is_none() && !it.case.is_deferred(),
        };
        let in_lane = self.queries.iter().filter(|it| it.is_in_lane);
        let stakes: HashMap<_, _> = in_lane.map(|it| (it.session, stake(it))).collect();
        let client = &mut self.clients[index];
        let member = |session: &usize| Member {
            conduct: *self.conducts[*session].lock(),
            stake: stakes.get(session).copied(),
        };
        let members: Vec<_> = client.sessions.iter().map(member).collect();
        let verdict = client.pool.review(
            self.now,
            self.triage.beat(),
            self.controller.is_growing(self.now),
            &members,
        );
        client.is_pool_full = verdict.is_some();
        for member in verdict.into_iter().flat_map(|(_, refused)| refused) {
            let session = self.clients[index].sessions[member];
            self.conducts[session].lock().note_refusal();
            let query = self.leave(
                self.queries
                    .iter()
                    .position(|it| it.session == session)
                    .unwrap(),
            );
            self.outcome.count(query.job).refused += 1;
        }
    }
}
