//! The statements that add, change, remove and list rules.

use std::sync::Arc;

use jiff::Timestamp;

use super::change::{Change, State};
use super::error::{Cause, bad_value};
use super::rule_keys::{self, ADD_KEYS, ID, UPDATE_KEYS, spell_rule, spell_update};
use super::table::{Column, RESULT, Row, integer, row, text};
use super::verb::{Access, Params, Verb, optional};
use super::{Error, Request, Wlm};
use crate::notation::{excerpt, suggestion};
use crate::rules::Rule;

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
        run: |wlm, request| set_enabled(wlm, request, false),
    },
    Verb {
        name: "enable_rule",
        help: "Puts a disabled rule back in force.",
        params: ID_OR_NAME,
        access: Access::Admin,
        columns: RESULT,
        run: |wlm, request| set_enabled(wlm, request, true),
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

fn add(wlm: &Wlm, request: &Request) -> Result<Vec<Row>, Error> {
    let now = Timestamp::now();
    wlm.change(Some(request.user()), |draft| {
        let rule = Rule {
            id: draft.saved.last_rule_id + 1,
            creator: request.user().into(),
            update_user: request.user().into(),
            create_time: now,
            update_time: now,
            ..rule_keys::new_rule(request, now, &draft.settings.time_zone)?
        };
        let limit = draft.settings.limits.rules;
        if draft.saved.rules.len() >= limit {
            let count = draft.saved.rules.len();
            return Err(Cause::Limit.because(format_args!(
                "there are {count} rules already (limits.rules={limit})"
            )));
        }
        let change = Change::new(format!("insert rule '{}' success", rule.name)).rule(&rule.name);
        let undo = format!("wlm delete_rule id={}", rule.id);
        draft.saved.last_rule_id = rule.id;
        put(draft, rule)?;
        Ok(change.undo(undo))
    })
}

fn update(wlm: &Wlm, request: &Request) -> Result<Vec<Row>, Error> {
    let (id, now) = (request.number("id")?, Timestamp::now());
    request.require_a_change(if id.is_some() { &["id"] } else { &["name"] })?;
    wlm.change(Some(request.user()), |draft| {
        let old = find(draft, id, request.get("name").filter(|_| id.is_none()))?;
        let zone = &draft.settings.time_zone;
        let mut rule = touched(&old, request, now);
        rule.version += 1;
        rule_keys::update(&mut rule, request, now, zone)?;
        let change = Change::new(format!("update rule {}", rule.id)).rule(&rule.name);
        let undo = spell_update(&rule, &old, zone);
        put(draft, rule)?;
        Ok(change.undo(undo))
    })
}

fn set_enabled(wlm: &Wlm, request: &Request, enabled: bool) -> Result<Vec<Row>, Error> {
    let (verb, opposite) = if enabled {
        ("enable", "disable")
    } else {
        ("disable", "enable")
    };
    wlm.change(Some(request.user()), |draft| {
        let old = find(draft, request.number("id")?, request.get("name"))?;
        let change = Change::new(format!("{verb} rule {}", old.id)).rule(&old.name);
        if old.enabled == enabled {
            return Ok(change);
        }
        let mut rule = touched(&old, request, Timestamp::now());
        rule.enabled = enabled;
        put(draft, rule)?;
        Ok(change.undo(format!("wlm {opposite}_rule id={}", old.id)))
    })
}

fn delete(wlm: &Wlm, request: &Request) -> Result<Vec<Row>, Error> {
    wlm.change(Some(request.user()), |draft| {
        let rule = find(draft, request.number("id")?, request.get("name"))?;
        draft.saved.rules.remove(&rule.id);
        let change = Change::new(format!("delete rule {}", rule.id)).rule(&rule.name);
        Ok(change.undo(spell_rule(&rule, &draft.settings.time_zone)))
    })
}

fn touched(rule: &Rule, request: &Request, now: Timestamp) -> Rule {
    Rule {
        update_user: request.user().into(),
        update_time: now,
        ..rule.clone()
    }
}

fn put(draft: &mut State, rule: Rule) -> Result<(), Error> {
    let namesake = matching(draft, None, Some(&rule.name)).find(|other| other.id != rule.id);
    if let Some(other) = namesake {
        return Err(Cause::NameInUse.because(format_args!(
            "rule {} already has the name '{}'",
            other.id, rule.name
        )));
    }
    draft.saved.rules.insert(rule.id, Arc::new(rule));
    Ok(())
}

fn matching<'a>(
    state: &'a State,
    id: Option<u64>,
    name: Option<&'a str>,
) -> impl Iterator<Item = &'a Arc<Rule>> {
    let rules = state
        .saved
        .rules
        .range(id.unwrap_or(0)..=id.unwrap_or(u64::MAX));
    rules
        .map(|(_, rule)| rule)
        .filter(move |rule| name.is_none_or(|name| rule.name == name))
}

fn find(state: &State, id: Option<u64>, name: Option<&str>) -> Result<Arc<Rule>, Error> {
    let found = matching(state, id, name).next();
    let missing = match (id, name, found) {
        (None, None, _) => return Err(Cause::Syntax.because("say which rule, with id= or name=")),
        (.., Some(rule)) => return Ok(Arc::clone(rule)),
        (Some(id), None, _) => format!("id {id}"),
        (Some(id), Some(name), _) => format!("both id {id} and the name {}", excerpt(name)),
        (None, Some(name), _) => {
            let names = state.saved.rules.values().map(|rule| rule.name.as_str());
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

fn list(wlm: &Wlm, request: &Request) -> Result<Vec<Row>, Error> {
    let state = wlm.state.load_full();
    let rows = matching(&state, request.number("id")?, request.get("name")).map(|rule| {
        let [begin, end] = rule.validity.texts(&state.settings.time_zone);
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
            state.show_time(rule.create_time),
            state.show_time(rule.update_time),
            rule.predicate.to_json(),
            rule.action.name(),
            rule.action.attrs(),
        ]
    });
    Ok(rows.collect())
}

fn list_stat(wlm: &Wlm, _: &Request) -> Result<Vec<Row>, Error> {
    let (state, now) = (wlm.state.load_full(), Timestamp::now());
    let rows = state.policy.rules.stats().into_iter().map(|stat| {
        let rule = &stat.rule;
        let in_force = rule.enabled && rule.validity.holds(now, &state.settings.time_zone);
        let last_hit = stat.last_hit.map(|time| state.show_time(time));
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
