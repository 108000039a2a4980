//! The groups file: a mistake has a place in the text, and a file that loads can be stored, laid
//! out anew and scheduled on.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use wlm_proxy::groups::{
    Arrival, Context, Error, RouteMemo, Scheduler, SlotRequest, Spec, Tree, Usage,
};
use wlm_proxy::sql::{Dialect, PatternHash, Priority};
use wlm_proxy::workload::{Client, Facts, Patterns, Progress};

pub fn check(text: &[u8]) {
    let context = Context {
        backend_memory: Some(1 << 30),
        max_instances: 4,
        ..Context::default()
    };
    let spec = match Spec::from_json(text, &context) {
        Ok(spec) => spec,
        Err(Error::InFile { line, column, .. }) => {
            let mut lines = text.split(|&byte| byte == b'\n');
            let line = lines.nth(line - 1).expect("the error is past the end");
            return assert!(column <= line.len() + 1, "the error is past its line");
        }
        Err(error) => panic!("an error without a place: {error}"),
    };

    let stored = serde_json::to_vec(&spec).unwrap();
    assert_eq!(serde_json::from_slice::<Spec>(&stored).unwrap(), spec);
    if let Ok(json) = serde_json::from_slice::<serde_json::Value>(text) {
        let as_on_windows = format!("\u{feff}{json:#}\n").replace('\n', "\r\n");
        let again = Spec::from_json(as_on_windows.as_bytes(), &context).unwrap();
        assert_eq!(again.groups().len(), spec.groups().len());
        assert_eq!(again.selectors().len(), spec.selectors().len());
    }
    schedule(Arc::new(Tree::build(&spec, &context).unwrap()));
}

/// Whatever the limits are, they hold, and every statement is accounted for.
fn schedule(tree: Arc<Tree>) {
    let mut now = Instant::now();
    let mut scheduler = Scheduler::new(tree.clone(), now, 0);
    let (mut tickets, mut woken) = (Vec::new(), Vec::new());
    let (patterns, sql) = (Patterns::new(1 << 20), b"SELECT a FROM t");
    let pattern = patterns.get("shop", PatternHash::of(sql), sql);
    for user in ["ann", "bob", "a.b", "", "etl_7"] {
        let client = Arc::new(Client::new(user, Ipv4Addr::LOCALHOST.into()));
        let facts = Facts {
            client: &client,
            pattern: &pattern,
            sql,
            dialect: Dialect::default(),
            priority: Priority::default(),
            progress: Progress::default(),
        };
        let Some(route) = tree.select(&facts, &mut RouteMemo::default()) else {
            continue;
        };
        assert!(tree.contains(route.declared()));
        let ask = SlotRequest {
            route: &route,
            priority: facts.priority,
            queue_timeout: None,
            claim: Default::default(),
        };
        for _ in 0..3 {
            match scheduler.arrive(now, ask, || (), &mut woken) {
                Arrival::Run(ticket) | Arrival::Wait(ticket) => tickets.push(ticket),
                Arrival::Refuse(why) => assert!(!why.to_string().is_empty()),
            }
        }
    }
    for ticket in tickets {
        for group in scheduler.groups(now) {
            let limits = &group.settings;
            assert!(group.running <= limits.hard_concurrency_limit.unwrap());
            assert!(group.queued <= limits.max_queued.unwrap());
        }
        now += Duration::from_millis(700);
        let (cpu, memory) = (Duration::from_millis(300), 1 << 29);
        scheduler.report(now, ticket, Usage { cpu, memory }, &mut woken);
        scheduler.leave(now, ticket, cpu, &mut woken);
        assert!(scheduler.next_deadline().is_none_or(|next| next > now));
    }
    for group in scheduler.totals() {
        assert_eq!((group.running, group.queued, group.memory), (0, 0, 0));
    }
}
