//! The proxy's counts in the format that Prometheus scrapes.
//!
//! They are read from their owners at each scrape. Every label is a fixed word or a name that an
//! operator declared, so clients cannot add a series.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::Proxy;
use crate::admission::Mobility;
use crate::backend::{Health, Need};
use crate::groups::GroupTotals;
use crate::pool::ConnectionUse;
use crate::telemetry::Distribution;

pub(super) fn render(proxy: Arc<Proxy>) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("wlm");
    registry.register_collector(Box::new(Scrape(proxy)));
    let mut page = String::new();
    text::encode_registry(&mut page, &registry)?;
    Ok(page)
}

struct Scrape(Arc<Proxy>);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page(encoder);
        state(&self.0, &mut page)?;
        traffic(&self.0, &mut page)?;
        groups(&self.0, &mut page)?;
        locks(&self.0, &mut page)?;
        connections(&self.0, &mut page)?;
        replicas(&self.0, &mut page)?;
        rules(&self.0, &mut page)
    }
}

fn state(proxy: &Proxy, page: &mut Page) -> fmt::Result {
    let flag = |set: bool| f64::from(u8::from(set));
    let connected = proxy.backend.health() == Health::Connected;
    let granted = [("cancel", Need::Cancel), ("sample", Need::Sample)].map(|(name, need)| {
        (
            [("need", name)],
            flag(connected && proxy.backend.require(need).is_ok()),
        )
    });
    let patterns = proxy.admission.patterns();
    page.gauges(
        "build_info",
        "Always 1.",
        [([("version", env!("CARGO_PKG_VERSION"))], 1.0)],
    )?;
    page.gauge(
        "paused",
        "1 while `wlm pause` lets everything through.",
        flag(proxy.admission.policy().paused),
    )?;
    page.gauge(
        "control_up",
        "1 while the control connection is up.",
        flag(connected),
    )?;
    page.gauges(
        "control_granted",
        "1 while the control connection can do this.",
        granted,
    )?;
    let stale = proxy.groups_file.error().is_some();
    page.gauge(
        "groups_file_error",
        "1 while the groups file is not the one in force.",
        flag(stale),
    )?;
    page.gauge(
        "patterns",
        "Patterns in the history.",
        patterns.len() as f64,
    )?;
    page.gauge(
        "pattern_history_bytes",
        "Memory that the history takes.",
        patterns.bytes() as f64,
    )
}

fn traffic(proxy: &Proxy, page: &mut Page) -> fmt::Result {
    let counts = proxy.telemetry.counts();
    let by = |label, counts: &[(&'static str, u64)]| -> Vec<_> {
        counts
            .iter()
            .map(|(value, count)| ([(label, *value)], *count as f64))
            .collect()
    };
    page.gauge(
        "sessions",
        "Sessions that have logged in.",
        proxy.admission.sessions() as f64,
    )?;
    page.counters(
        "sessions_opened",
        "Sessions opened.",
        [([], counts.sessions_opened as f64)],
    )?;
    page.counters(
        "sessions_closed",
        "Sessions closed, by whose fault it was.",
        by("fault", &counts.sessions_closed),
    )?;
    page.counters(
        "logins_refused",
        "Logins that the server turned away, or had no room for.",
        by("reason", &counts.logins_refused),
    )?;
    page.counters(
        "statements",
        "Statements received.",
        by("class", &counts.statements),
    )?;
    page.histograms(
        "execution_seconds",
        "Time that statements took on the server.",
        [([], &counts.executed)],
    )?;

    let groups = || {
        counts
            .groups
            .iter()
            .map(|(name, counts)| (("group", name.as_str()), counts))
    };
    let waits = groups().filter(|(_, counts)| counts.waited.count() > 0);
    let waits = waits.map(|(group, counts)| ([group], &counts.waited));
    page.histograms(
        "queue_wait_seconds",
        "Waits of the statements that had to queue.",
        waits,
    )?;
    let refusals = groups().flat_map(|(group, counts)| {
        counts
            .refused
            .iter()
            .map(move |(reason, count)| ([group, ("reason", *reason)], *count as f64))
    });
    page.counters(
        "refusals",
        "Statements refused, dequeued or cancelled, and idle sessions closed.",
        refusals,
    )
}

fn groups(proxy: &Proxy, page: &mut Page) -> fmt::Result {
    let totals = proxy.admission.totals();
    let each = |figure: fn(&GroupTotals) -> Option<f64>| {
        totals
            .iter()
            .filter_map(move |group| Some(([("group", &*group.declared)], figure(group)?)))
    };
    page.gauges(
        "group_running",
        "Slots in use, in the group and below.",
        each(|it| Some(it.running.into())),
    )?;
    page.gauges(
        "group_queued",
        "Statements waiting, in the group and below.",
        each(|it| Some(it.queued.into())),
    )?;
    page.gauges(
        "group_memory_bytes",
        "Sampled memory of running statements.",
        each(|it| Some(it.memory as f64)),
    )?;
    page.gauges(
        "group_instances",
        "Live instances of the group.",
        each(|it| Some(it.instances as f64)),
    )?;
    page.gauges(
        "group_adaptive_limit",
        "Slots that an adaptive group allows now.",
        each(|it| it.adaptive_limit.map(f64::from)),
    )?;
    page.counters(
        "group_started",
        "Statements given a slot.",
        each(|it| Some(it.counters.started as f64)),
    )?;
    page.counters(
        "group_cpu_seconds",
        "Server time charged to the group.",
        each(|it| Some(it.counters.cpu.as_secs_f64())),
    )?;
    let overdrafts = each(|it| Some(it.counters.overdrafts.iter().sum::<u64>() as f64));
    page.counters(
        "group_overdrafts",
        "Starts past the group's limit.",
        overdrafts,
    )
}

/// These have no value while the server's lock waits are not being read.
fn locks(proxy: &Proxy, page: &mut Page) -> fmt::Result {
    let Some(graph) = proxy.admission.wait_graph() else {
        return Ok(());
    };
    let waits = &graph.waits.waits;
    page.gauge(
        "lock_waiters",
        "Sessions that wait for a lock on the server, also those outside the proxy.",
        waits.len() as f64,
    )?;
    let longest = waits.iter().map(|it| graph.waits.read_at - it.since).max();
    page.gauge(
        "longest_lock_wait_seconds",
        "How long the longest of those waits has lasted.",
        longest.unwrap_or_default().as_secs_f64(),
    )?;
    let roots = proxy.admission.root_blockers(graph);
    let idle = roots.iter().filter(|it| it.idle.is_some()).count();
    page.gauges(
        "root_blockers",
        "Sessions that others wait for, and that wait for no lock themselves.",
        [
            ([("state", "idle")], idle as f64),
            ([("state", "active")], (roots.len() - idle) as f64),
        ],
    )
}

fn connections(proxy: &Proxy, page: &mut Page) -> fmt::Result {
    let pools = proxy.pools.all();
    let usage = Vec::from_iter(pools.iter().map(|it| (&*it.name, it.usage())));
    let each = |figure: fn(&ConnectionUse) -> Option<usize>| {
        let servers = usage.iter();
        servers.filter_map(move |(name, it)| Some(([("server", *name)], figure(it)? as f64)))
    };
    page.gauges(
        "server_connections",
        "Connections to the server, also those outside the proxy.",
        each(ConnectionUse::used),
    )?;
    page.gauges(
        "server_max_connections",
        "The server's max_connections.",
        each(|it| Some(it.count?.most)),
    )?;
    page.gauges(
        "server_own_connections",
        "Connections that this proxy has open for sessions.",
        each(|it| Some(it.open)),
    )?;
    if proxy.pools.primary.sharing().is_none() {
        return Ok(());
    }
    page.gauges(
        "server_connection_waiters",
        "Sessions that wait for a connection to the server.",
        each(|it| Some(it.waiting)),
    )?;
    page.counters(
        "server_parks",
        "Times that a session has given a connection to the server back.",
        each(|it| Some(it.parks as usize)),
    )?;
    let Mobility { parked, pinned } = proxy.admission.mobility();
    page.gauge(
        "sessions_parked",
        "Sessions without a server connection.",
        parked as f64,
    )?;
    page.gauge(
        "sessions_pinned",
        "Sessions that were last found unable to give theirs back.",
        pinned as f64,
    )
}

fn replicas(proxy: &Proxy, page: &mut Page) -> fmt::Result {
    let (all, now) = (proxy.replicas.all(), Instant::now());
    if all.is_empty() {
        return Ok(());
    }
    let labelled = || all.iter().map(|it| ([("replica", &*it.name)], it));
    page.gauges(
        "replica_in_use",
        "1 unless the replica is left out.",
        labelled().map(|(labels, it)| (labels, f64::from(it.left_out().is_none()))),
    )?;
    let pools = proxy.pools.of_replicas();
    let started = pools
        .iter()
        .map(|it| ([("replica", &*it.name)], it.started.load(Relaxed) as f64));
    page.counters("replica_queries", "Queries sent to the replica.", started)?;
    page.gauges(
        "replica_lag_seconds",
        "Time since the latest sample of the primary that the replica contains.",
        labelled().filter_map(|(labels, it)| Some((labels, it.lag(now)?.as_secs_f64()))),
    )
}

fn rules(proxy: &Proxy, page: &mut Page) -> fmt::Result {
    let stats = proxy.admission.policy().rules.stats();
    let hits = stats.iter().map(|stat| {
        (
            [
                ("rule", stat.rule.name.as_str()),
                ("action", stat.rule.action.name()),
            ],
            stat.hits as f64,
        )
    });
    page.counters("rule_hits", "Times that a rule has fired.", hits)
}

/// Values, each with its `N` labels.
trait Series<'a, const N: usize, T>: IntoIterator<Item = ([(&'a str, &'a str); N], T)> {}

impl<'a, const N: usize, T, I> Series<'a, N, T> for I where
    I: IntoIterator<Item = ([(&'a str, &'a str); N], T)>
{
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn gauge(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        self.gauges(name, help, [([], value)])
    }

    fn gauges<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl Series<'a, N, f64>,
    ) -> fmt::Result {
        self.numbers(MetricType::Gauge, name, help, series)
    }

    fn counters<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl Series<'a, N, f64>,
    ) -> fmt::Result {
        self.numbers(MetricType::Counter, &format!("{name}_total"), help, series)
    }

    /// `encode_gauge` writes a sample under its family's very name, as the classic text format
    /// wants of counters too. Every scraper reads that format, and promtool reads no other.
    fn numbers<'a, const N: usize>(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl Series<'a, N, f64>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series
            .into_iter()
            .try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }

    fn histograms<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl Series<'a, N, &'a Distribution>,
    ) -> fmt::Result {
        let mut family = self
            .0
            .encode_descriptor(name, help, None, MetricType::Histogram)?;
        series.into_iter().try_for_each(|(labels, times)| {
            let (sum, buckets) = (times.sum().as_secs_f64(), times.buckets());
            family
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(sum, times.count(), &buckets, None)
        })
    }
}
