//! The statements that add, change, remove and list rules.

use std::sync::Arc;

use jiff::Timestamp;

use super::error::{Cause, Error, bad_value};
use super::request::Request;
use super::rule_keys::{self, ADD_KEYS, ID, UPDATE_KEYS, format_add_rule, format_update_rule};
use super::services::Services;
use super::table::{Column, RESULT, Row, integer, row, text};
use super::verb::{Access, Params, Verb, optional};
use crate::notation::{excerpt, suggestion};
use crate::policy::{Change, Snapshot};
use crate::rules::{Rule, RuleSet};

const ID_OR_NAME: Params = Params::Keys(&[ID, optional("name", "The rule's name.")]);

pub(super) const VERBS: &[Verb] = &[
    Verb {
        name: "add_rule",
        help: "Adds a rule. It applies at once.",
        params: Params::Keys(ADD_KEYS),
        access: Access::Admin,
        columns: RESULT,
        run: add,
    },
    Verb {
        name: "update_rule",
        help: "Changes the keys given of the rule with that id or name. With both, name renames it.",
        params: Params::Keys(UPDATE_KEYS),
        access: Access::Admin,
        columns: RESULT,
        run: update,
    },
    Verb {
        name: "disable_rule",
        help: "Keeps a rule but stops trying it.",
        params: ID_OR_NAME,
        access: Access::Admin,
        columns: RESULT,
        run: |services, request| set_enabled(services, request, false),
    },
    Verb {
        name: "enable_rule",
        help: "Puts a disabled rule back in force.",
        params: ID_OR_NAME,
        access: Access::Admin,
        columns: RESULT,
        run: |services, request| set_enabled(services, request, true),
    },
    Verb {
        name: "delete_rule",
        help: "Removes a rule.",
        params: ID_OR_NAME,
        access: Access::Admin,
        columns: RESULT,
        run: delete,
    },
    Verb {
        name: "list_rule",
        help: "Shows all rules, or the one with that id and name.",
        params: ID_OR_NAME,
        access: Access::Admin,
        columns: COLUMNS,
        run: list,
    },
    Verb {
        name: "list_rule_stat",
        help: "Shows how often each rule has fired since the proxy started, and when it last did.",
        params: Params::Keys(&[]),
        access: Access::Admin,
        columns: &[
            integer("id"),
            text("name"),
            text("action"),
            integer("in_force"),
            integer("hits"),
            text("last_hit"),
        ],
        run: list_stat,
    },
];

fn add(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let now = Timestamp::now();
    services.change(request, |draft| {
        let rule = Rule {
            creator: request.user().into(),
            update_user: request.user().into(),
            create_time: now,
            update_time: now,
            ..rule_keys::new_rule(request, now, &draft.base().settings.time_zone)?
        };
        let change = Change::new(format!("insert rule '{}' success", rule.name)).rule(&rule.name);
        let id = draft.add_rule(rule)?;
        Ok(change.undo(format!("wlm delete_rule id={id}")))
    })
}

fn update(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let (id, now) = (request.number("id")?, Timestamp::now());
    request.require_a_change(if id.is_some() { &["id"] } else { &["name"] })?;
    services.change(request, |draft| {
        let old = find(
            draft.base(),
            id,
            request.get("name").filter(|_| id.is_none()),
        )?;
        let zone = &draft.base().settings.time_zone;
        let mut rule = touched(&old, request, now);
        rule.version += 1;
        rule_keys::update(&mut rule, request, now, zone)?;
        let change = Change::new(format!("update rule {}", rule.id)).rule(&rule.name);
        let undo = format_update_rule(&rule, &old, zone);
        draft.put_rule(rule)?;
        Ok(change.undo(undo))
    })
}

fn set_enabled(services: &Services, request: &Request, enabled: bool) -> Result<Vec<Row>, Error> {
    let (verb, opposite) = if enabled {
        ("enable", "disable")
    } else {
        ("disable", "enable")
    };
    services.change(request, |draft| {
        let old = find(draft.base(), request.number("id")?, request.get("name"))?;
        let change = Change::new(format!("{verb} rule {}", old.id)).rule(&old.name);
        if old.enabled == enabled {
            return Ok(change);
        }
        let mut rule = touched(&old, request, Timestamp::now());
        rule.enabled = enabled;
        draft.put_rule(rule)?;
        Ok(change.undo(format!("wlm {opposite}_rule id={}", old.id)))
    })
}

fn delete(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    services.change(request, |draft| {
        let rule = find(draft.base(), request.number("id")?, request.get("name"))?;
        draft.delete_rule(rule.id);
        let change = Change::new(format!("delete rule {}", rule.id)).rule(&rule.name);
        Ok(change.undo(format_add_rule(&rule, &draft.base().settings.time_zone)))
    })
}

fn touched(rule: &Rule, request: &Request, now: Timestamp) -> Rule {
    Rule {
        update_user: request.user().into(),
        update_time: now,
        ..rule.clone()
    }
}

/// The rule with this id, name, or both.
fn look_up<'a>(rules: &'a RuleSet, id: Option<u64>, name: Option<&str>) -> Option<&'a Arc<Rule>> {
    let Some(id) = id else {
        return rules.named(name?);
    };
    let rule = rules.get(id);
    rule.filter(|rule| name.is_none_or(|name| rule.name == name))
}

fn find(snapshot: &Snapshot, id: Option<u64>, name: Option<&str>) -> Result<Arc<Rule>, Error> {
    let found = look_up(&snapshot.saved.rules, id, name);
    let missing = match (id, name, found) {
        (None, None, _) => return Err(Cause::Syntax.because("say which rule, with id= or name=")),
        (.., Some(rule)) => return Ok(Arc::clone(rule)),
        (Some(id), None, _) => format!("id {id}"),
        (Some(id), Some(name), _) => format!("both id {id} and the name {}", excerpt(name)),
        (None, Some(name), _) => {
            let names = snapshot.saved.rules.iter().map(|rule| rule.name.as_str());
            format!("the name {}{}", excerpt(name), suggestion(name, names))
        }
    };
    Err(bad_value(format_args!("no rule has {missing}")))
}

const COLUMNS: &[Column] = &[
    integer("id"),
    text("name"),
    text("description"),
    text("type"),
    text("resource_group"),
    integer("enabled"),
    integer("priority"),
    integer("version"),
    text("life_cycle"),
    text("compatible_group"),
    text("valid_begin"),
    text("valid_end"),
    text("creator"),
    text("update_user"),
    text("create_time"),
    text("update_time"),
    text("predicate"),
    text("action"),
    text("attrs"),
];

fn list(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let snapshot = services.policy.current();
    let rules = &snapshot.saved.rules;
    let rules = match (request.number("id")?, request.get("name")) {
        (None, None) => Vec::from_iter(rules.iter()),
        (id, name) => Vec::from_iter(look_up(rules, id, name)),
    };
    let rows = rules.into_iter().map(|rule| {
        let [begin, end] = rule.validity.texts(&snapshot.settings.time_zone);
        row![
            rule.id,
            &rule.name,
            rule.description.as_ref(),
            "QUERY",
            &rule.resource_group,
            rule.enabled,
            rule.priority,
            rule.version,
            rule.stage().name(),
            rule.compatible_group.as_deref().unwrap_or(""),
            begin.as_deref().unwrap_or("null"),
            end.as_deref().unwrap_or("null"),
            &rule.creator,
            &rule.update_user,
            snapshot.show_time(rule.create_time),
            snapshot.show_time(rule.update_time),
            rule.predicate.to_json(),
            rule.action.name(),
            rule.action.attrs(),
        ]
    });
    Ok(rows.collect())
}

fn list_stat(services: &Services, _: &Request) -> Result<Vec<Row>, Error> {
    let (snapshot, now) = (services.policy.current(), Timestamp::now());
    let rows = snapshot.policy.rules.stats().into_iter().map(|stat| {
        let rule = &stat.rule;
        let in_force = rule.enabled && rule.validity.holds(now, &snapshot.settings.time_zone);
        let last_hit = stat.last_hit.map(|time| snapshot.show_time(time));
        row![
            rule.id,
            &rule.name,
            rule.action.name(),
            in_force,
            stat.hits,
            last_hit
        ]
    });
    Ok(rows.collect())
}
