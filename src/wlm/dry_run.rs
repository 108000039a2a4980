//! `explain` and `test_rule`: trying a statement on the rules, or a predicate on past traffic.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::Handle;

use super::error::{Cause, Error, bad_value};
use super::request::{Caller, Request};
use super::services::Services;
use super::table::{Row, integer, row, text};
use super::verb::{Access, Params, Verb, optional, required};
use crate::admission::{Explanation, IdleSession, LiveQuery, MAX_NAME, Refusal};
use crate::notation::excerpt;
use crate::pool::{Detour, PRIMARY, names_base_tables};
use crate::rules::{Backtest, Outcome, Predicate, Stage};
use crate::sql::Class;
use crate::workload::{Client, Facts};

/// Anyone may ask, and each statement gets a verdict of every rule.
const MAX_EXPLAINED: usize = 16;

pub(super) const VERBS: &[Verb] = &[
    Verb {
        name: "explain",
        help: "Shows what would happen to a statement, and why each rule does or does not match.",
        params: Params::KeysThenSql(&[
            optional(
                "user",
                "As if this user sent it. Only an admin may name another.",
            ),
            optional("database", "As if this were the current database."),
            optional("source", "As if this program sent it."),
            optional(
                "source_ip",
                "As if it came from this address. Only an admin may name another.",
            ),
        ]),
        access: Access::Anyone,
        columns: &[text("name"), text("value")],
        run: explain,
    },
    Verb {
        name: "test_rule",
        help: "Shows what a predicate would have matched in recent traffic, by pattern and user.",
        params: Params::Keys(&[
            required("predicate", "As for add_rule."),
            optional("limit", "How many matches to show. The default is 100."),
        ]),
        access: Access::Admin,
        columns: &[
            integer("pattern_hash"),
            text("database"),
            text("pattern"),
            text("user"),
            integer("statements"),
            text("note"),
        ],
        run: test_rule,
    },
];

fn explain(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let caller = request.caller;
    let client = Arc::new(supposed_client(services, request)?);
    let database = request.get("database").unwrap_or(&caller.database);
    if database.len() > MAX_NAME {
        return Err(bad_value(format_args!(
            "database={} is too long for a name",
            excerpt(database)
        )));
    }
    let (dialect, sql) = (caller.dialect, &request.tail);
    let explanations =
        services
            .admission
            .explain(&client, database, dialect, sql, MAX_EXPLAINED + 1);
    if explanations.len() > MAX_EXPLAINED {
        return Err(Cause::Limit.because(format_args!(
            "explain takes at most {MAX_EXPLAINED} statements"
        )));
    }
    if explanations.is_empty() {
        return Err(Cause::Syntax.because("explain needs an SQL statement"));
    }
    let paused = services.policy.current().saved.paused;
    let rows = explanations
        .iter()
        .flat_map(|it| explanation_rows(it, caller, paused, server(services, it)));
    Ok(rows.collect())
}

fn supposed_client(services: &Services, request: &Request) -> Result<Client, Error> {
    let own = &*request.caller.client;
    let mut client = own.clone();
    if let Some(user) = request.get("user").filter(|user| *user != own.user) {
        // The admin's own program and tags say nothing of that user's.
        client = Client::new(user, own.address);
        client.user_groups = services.policy.current().settings.groups_of(user).to_vec();
    }
    if let Some(address) = request.get("source_ip") {
        let problem = |_| {
            bad_value(format_args!(
                "source_ip={} is not an IP address",
                excerpt(address)
            ))
        };
        client.address = address.parse::<IpAddr>().map_err(problem)?.to_canonical();
    }
    if (&client.user, client.address) != (&own.user, own.address) {
        request.require_admin("explain for another user or address")?;
    }
    if let Some(source) = request.get("source") {
        client.source = source.into();
    }
    Ok(client)
}

/// Where it would run now, if it came from a session that can move, with autocommit on.
fn server(services: &Services, explanation: &Explanation) -> String {
    let Some(policy) = &explanation.replicas else {
        return PRIMARY.into();
    };
    let pattern = &explanation.pattern;
    let is_plain = || Handle::current().block_on(names_base_tables(pattern, &services.backend));
    let needed = Instant::now().checked_sub(policy.max_lag);
    let replicas = Arc::clone(&services.replicas.all());
    let fresh = replicas.iter().filter(|it| {
        policy.allows(&it.name) && it.fresh_as_of().is_some_and(|at| Some(at) >= needed)
    });
    let fresh = Vec::from_iter(fresh.map(|it| &*it.name)).join(" or ");
    let detour = match Detour::of(pattern) {
        _ if policy.is_only && !pattern.shape().read_only => {
            return "none: its group is replica_only, and it is no read".into();
        }
        _ if policy.is_only && fresh.is_empty() => {
            return "a replica, once one is fresh enough".into();
        }
        _ if policy.is_only => return fresh,
        Some(detour) => detour,
        None if pattern.shape().class != Class::Work => {
            return "whichever its session is on".into();
        }
        None if !is_plain() => Detour::View,
        None if fresh.is_empty() => Detour::Stale,
        None => return fresh,
    };
    format!("{PRIMARY}, since {detour}")
}

fn explanation_rows(
    explanation: &Explanation,
    caller: &Caller,
    paused: bool,
    server: String,
) -> Vec<Row> {
    let Explanation { pattern, route, .. } = explanation;
    let (class, fate) = match pattern.shape().class {
        Class::Control => ("control", "runs at once, past the rules"),
        Class::Trivial => ("trivial", "runs at once"),
        Class::Work => ("work", "runs when its group has a slot"),
    };
    let verdict = match (&explanation.refusal, paused) {
        (None, false) => fate.to_owned(),
        (None, true) => "runs at once, since wlm is paused".to_owned(),
        (Some(Refusal::Rule(refusal)), false) if refusal.is_block() => {
            format!("sometimes refused: {refusal}")
        }
        (Some(refusal), false) => format!("refused: {refusal}"),
        (Some(refusal), true) => {
            format!("runs at once, since wlm is paused; else refused: {refusal}")
        }
    };
    let tables = pattern.shape().tables.iter().map(ToString::to_string);
    let tables: Vec<_> = tables.collect();
    let mut rows = vec![
        row!["pattern", &*pattern.text_with_names()],
        row!["pattern_hash", pattern.hash().0],
        row!["class", class],
        row!["kind", pattern.shape().kind.name()],
        row!["tables", tables.join(", ")],
        row![
            "resource_group",
            route.as_ref().map(|route| &**route.name())
        ],
        row!["priority", explanation.priority.to_string()],
        row!["server", server],
        row!["verdict", verdict],
    ];
    // The conditions of rules that are meant for others are not a user's to read.
    let is_shown =
        |outcome: &Outcome| caller.admin || matches!(outcome, Outcome::Fires | Outcome::Watches(_));
    let rules = explanation
        .rules
        .iter()
        .filter(|(_, outcome)| is_shown(outcome));
    rows.extend(
        rules.map(|(rule, outcome)| row![format!("rule '{}'", rule.name), outcome.to_string()]),
    );
    rows
}

fn test_rule(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let limit = request.number("limit")?.unwrap_or(100);
    let predicate = Predicate::parse(request.required("predicate"))?;
    let graph = predicate
        .needs_lock_waits()
        .then(|| services.wait_graph())
        .flatten();
    let live = services.admission.live(graph.clone());
    let mut idle = Vec::new();
    if predicate.stage() == Stage::Session {
        idle = services.admission.idle_sessions(graph);
        idle.retain(|it| predicate.suits_idle_session(it.has_run()));
    }
    let idle = idle.iter().map(IdleSession::facts);
    let live: Vec<_> = live.iter().filter_map(facts_of).chain(idle).collect();
    let backtest = Backtest::run(&predicate, services.admission.patterns(), &live);
    let matches = backtest.matches.iter().take(limit).map(|found| {
        let pattern = &found.pattern;
        let database = Some(pattern.database()).filter(|name| !name.is_empty());
        row![
            pattern.hash().0,
            database,
            &*pattern.text(),
            &found.user,
            found.statements,
            None::<String>
        ]
    });
    let total = backtest.matches.len();
    let cut = (total > limit)
        .then(|| format!("{limit} of {total} matches are shown; raise limit= for more"));
    let notes = backtest.caveats.iter().cloned().chain(cut);
    let notes = notes.map(|note| vec![None, None, None, None, None, Some(note)]);
    Ok(matches.chain(notes).collect())
}

fn facts_of(live: &LiveQuery) -> Option<Facts<'_>> {
    Some(Facts {
        client: &live.client,
        pattern: live.pattern.as_deref()?,
        sql: &live.sql,
        dialect: live.dialect,
        priority: live.priority,
        progress: live.progress,
    })
}
