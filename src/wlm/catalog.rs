//! The table of verbs, which the parser and the test of the docs read, and `help`, which shows it
//! beside those of properties, operators and actions.

use super::error::{Error, bad_value};
use super::request::Request;
use super::services::Services;
use super::table::{Row, row, text};
use super::verb::{Access, Params, Verb};
use super::{
    dry_run, export, group, operate, pattern, protection, rule, selector, server, session, traffic,
};
use crate::notation::{excerpt, same_name, suggestion};
use crate::rules::{ACTIONS, OPERATORS, PROPERTIES};

/// To add a family of statements, give its file a `VERBS` list and name it here.
const FAMILIES: &[&[Verb]] = &[
    rule::VERBS,
    group::VERBS,
    selector::VERBS,
    protection::VERBS,
    traffic::VERBS,
    session::VERBS,
    pattern::VERBS,
    dry_run::VERBS,
    export::VERBS,
    server::VERBS,
    operate::VERBS,
    HELP,
];

pub fn verbs() -> impl Iterator<Item = &'static Verb> {
    FAMILIES.iter().copied().flatten()
}

const HELP: &[Verb] = &[Verb {
    name: "help",
    help: "Lists the verbs, or tells of one verb, or of properties, operators or actions.",
    params: Params::Topic,
    access: Access::Anyone,
    columns: &[text("name"), text("description")],
    run: help,
}];

type Topic = (&'static str, fn() -> Vec<Row>);

const TOPICS: [Topic; 3] = [
    ("properties", properties),
    ("operators", operators),
    ("actions", actions),
];

fn help(_: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let topic = String::from_utf8_lossy(&request.tail);
    if topic.is_empty() {
        return Ok(verbs().map(|verb| row![verb.name, verb.help]).collect());
    }
    if let Some(verb) = verbs().find(|verb| same_name(verb.name, &topic)) {
        let keys = verb.keys().into_iter().map(|key| row![key.name, key.help]);
        let head = [row![verb.name, verb.help], row!["syntax", verb.syntax()]];
        return Ok(head.into_iter().chain(keys).collect());
    }
    if let Some((_, rows)) = TOPICS.iter().find(|(name, _)| same_name(name, &topic)) {
        return Ok(rows());
    }
    let names = verbs()
        .map(|verb| verb.name)
        .chain(TOPICS.map(|(name, _)| name));
    let nearest = suggestion(&topic, names);
    Err(bad_value(format_args!(
        "there is no help on {}{nearest}",
        excerpt(&topic)
    )))
}

fn properties() -> Vec<Row> {
    let rows = PROPERTIES
        .iter()
        .map(|it| row![it.name, format!("{}: {}", it.stage().name(), it.help)]);
    rows.collect()
}

fn operators() -> Vec<Row> {
    OPERATORS
        .iter()
        .map(|(_, symbol, name)| row![*symbol, name.replace('_', " ")])
        .collect()
}

fn actions() -> Vec<Row> {
    let rows = ACTIONS.iter().map(|action| match action.attrs {
        "" => row![action.name, action.help],
        attrs => row![action.name, format!("{} attrs='{attrs}'", action.help)],
    });
    rows.collect()
}
