//! What the dashboard shows. The port has no login, so no field holds a client's SQL, a rule's
//! predicate or the cause of a fault.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::timeline::Timeline;
use crate::Proxy;
use crate::admission::SessionView;
use crate::backend::Health;
use crate::groups::GroupStatus;
use crate::ops::console;
use crate::pool::ServerPool;
use crate::telemetry::{Event, EventKind};
use crate::wlm::{Row, Table};

const GROUPS: usize = 40;
const BLOCKERS: usize = 8;
const RULES: usize = 8;
const EVENTS: usize = 8;

pub(super) async fn take(proxy: &Proxy, timeline: &Timeline) -> Value {
    let caller = console::caller();
    let statements = b"wlm list_pattern limit=8; wlm list_rule_stat";
    let replies = proxy.wlm.execute(&caller, statements).await;
    let mut tables = replies.into_iter().flatten();
    let patterns = tables.next().map(|table| objects(&table));
    let rules = tables.next();
    let groups = proxy.admission.groups();
    let sharing = proxy.pools.primary.sharing();
    let mobility = sharing.map(|_| proxy.admission.mobility());
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "server": proxy.backend.facts().map(|facts| facts.version.clone()),
        "connected": proxy.backend.health() == Health::Connected,
        "alerts": alerts(proxy),
        "sessions": proxy.admission.sessions(),
        "locks": locks(proxy),
        "servers": proxy.pools.all().iter().map(|it| server(proxy, it)).collect::<Value>(),
        "parked": mobility.map(|it| it.parked),
        "pinned": mobility.map(|it| it.pinned),
        "logins_refused": proxy.telemetry.logins_refused_for_connections(),
        "timeline": timeline.points(),
        "group_count": groups.len(),
        "groups": busiest(&groups).into_iter().map(group).collect::<Value>(),
        "patterns": patterns.unwrap_or_default(),
        "rule_count": rules.as_ref().map_or(0, |table| table.rows.len()),
        "rules": rules.map(most_hit).unwrap_or_default(),
        "events": events(proxy),
    })
}

fn alerts(proxy: &Proxy) -> Vec<&'static str> {
    let health = proxy.backend.health();
    let lacks_grants = proxy
        .backend
        .facts()
        .is_some_and(|facts| !facts.grants.missing.is_empty());
    let alerts = [
        (proxy.admission.is_closing(), "The proxy is shutting down."),
        (
            proxy.admission.policy().paused,
            "Paused: every statement is let through at once. `wlm resume` ends that.",
        ),
        (
            matches!(health, Health::Unreachable(_)),
            "The server is unreachable. `wlm status` has the cause.",
        ),
        (
            matches!(health, Health::Refused(_)),
            "The server refuses the control account. `wlm status` has the cause.",
        ),
        (
            lacks_grants,
            "The control account lacks grants. `wlm status` has the statements to run.",
        ),
        (
            proxy.groups_file.error().is_some(),
            "The groups file is not the one in force. `wlm status` has the cause.",
        ),
    ];
    alerts
        .into_iter()
        .filter_map(|(holds, text)| holds.then_some(text))
        .collect()
}

fn server(proxy: &Proxy, pool: &ServerPool) -> Value {
    let (replica, usage) = (pool.replica.as_deref(), pool.usage());
    let is_up = || pool.backend.health() == Health::Connected;
    json!({
        "name": &*pool.name,
        "is_replica": replica.is_some(),
        "in_use": replica.map_or_else(is_up, |it| it.left_out().is_none()),
        "lag_ms": replica.and_then(|it| it.lag(Instant::now())).map(|it| it.as_millis()),
        "connections": usage.used(),
        "max_connections": usage.count.map(|it| it.most),
        "own_connections": usage.open,
        "waiting": usage.waiting,
        "running": proxy.admission.running_on(pool),
    })
}

/// `None` unless something waits.
fn locks(proxy: &Proxy) -> Option<Value> {
    let graph = proxy.admission.wait_graph()?;
    let waiters = Some(graph.waits.waits.len()).filter(|count| *count > 0)?;
    let millis = |time: Option<Duration>| time.map(|it| it.as_millis());
    let blocker = |it: &SessionView| {
        json!({
            "id": it.id,
            "user": it.user,
            "proxied": it.is_proxied,
            "state": it.activity.name(),
            "idle_ms": millis(it.idle),
            "transaction_ms": millis(it.transaction),
            "pattern": it.pattern.as_ref().map(|pattern| pattern.text()),
            "blocked": it.blocked,
            "blocking_ms": millis(it.blocking),
        })
    };
    let roots = proxy.admission.root_blockers(graph);
    Some(json!({
        "waiters": waiters,
        "blockers": roots.iter().take(BLOCKERS).map(blocker).collect::<Value>(),
    }))
}

/// In the tree's order. A parent is as busy as all its children, so none is shown without it.
fn busiest(groups: &[GroupStatus]) -> Vec<&GroupStatus> {
    let mut chosen: Vec<_> = groups.iter().enumerate().collect();
    chosen.sort_by_key(|(_, group)| (Reverse(group.running + group.queued), depth(group)));
    chosen.truncate(GROUPS);
    chosen.sort_by_key(|(place, _)| *place);
    chosen.into_iter().map(|(_, group)| group).collect()
}

/// An instance's own name can hold dots; the declared one has them only between levels.
fn depth(group: &GroupStatus) -> usize {
    group.declared.matches('.').count()
}

fn group(group: &GroupStatus) -> Value {
    let counters = &group.counters;
    json!({
        "name": &*group.name,
        "depth": depth(group),
        "running": group.running,
        "slots": group.slots,
        "queued": group.queued,
        "max_queued": group.settings.max_queued,
        "limit_reached": group.limit_reached.as_ref().map(ToString::to_string),
        "memory": group.memory,
        "started": counters.started,
        "refused": counters.refused + counters.timed_out,
        "mean_wait_ms": counters.wait_time.as_millis().checked_div(counters.waits.into()),
    })
}

/// Numbers stay text, because JavaScript cannot hold a 64-bit hash.
fn objects(table: &Table) -> Vec<Map<String, Value>> {
    let names = || table.columns.iter().map(|column| column.name.to_owned());
    let object = |row: &Row| names().zip(row.iter().map(|cell| json!(cell))).collect();
    table.rows.iter().map(object).collect()
}

fn most_hit(mut table: Table) -> Vec<Map<String, Value>> {
    let column = table
        .columns
        .iter()
        .position(|column| column.name == "hits");
    let hits = |row: &Row| row.get(column?)?.as_ref()?.parse::<u64>().ok();
    table.rows.sort_by_cached_key(|row| Reverse(hits(row)));
    table.rows.truncate(RULES);
    objects(&table)
}

/// Repeats are folded into their latest, so that one storm does not fill the list.
fn events(proxy: &Proxy) -> Vec<Value> {
    let events = proxy.telemetry.events(usize::MAX);
    let mut folded: Vec<(&Event, usize)> = Vec::new();
    for event in &events {
        let repeats = |shown: &Event| {
            let about_traffic = !matches!(event.kind, EventKind::Changed | EventKind::Warning);
            about_traffic
                && (shown.kind, &shown.user, &shown.rule) == (event.kind, &event.user, &event.rule)
                && (event.rule.is_some() || shown.group == event.group)
        };
        match folded.iter().position(|(shown, _)| repeats(shown)) {
            Some(index) => folded[index].1 += 1,
            None if folded.len() < EVENTS => folded.push((event, 1)),
            None => {}
        }
    }
    let show = |(event, times): (&Event, usize)| {
        json!({
            "time": event.time.as_millisecond(),
            "kind": event.kind.name(),
            "user": event.user,
            "rule": event.rule,
            // A warning can quote paths, grants and selectors.
        "detail": match event.kind { EventKind::Warning => "see wlm list_event", _ => &event.detail },
            "times": times,
        })
    };
    folded.into_iter().map(show).collect()
}
