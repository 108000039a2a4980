//! `add_selector`, `delete_selector` and `list_selector`.

use super::cursor::{format_statement, pairs};
use super::error::Error;
use super::request::Request;
use super::services::Services;
use super::table::{RESULT, Row, integer, row, text};
use super::verb::{Access, Key, Params, Verb, optional, required};
use crate::groups::{SELECTOR_KEYS, SelectorSpec};
use crate::policy::Change;

pub(super) const VERBS: &[Verb] = &[
    Verb {
        name: "add_selector",
        help: "Sends the statements that meet all of its conditions to a group.",
        params: Params::KeysAnd(
            &[
                required("group", "The leaf that takes the statements."),
                optional(
                    "position",
                    "Its place in the list, from 1. By default it goes last, but before the built-in catch-all.",
                ),
            ],
            || SELECTOR_KEYS.iter().map(Key::from).collect(),
        ),
        access: Access::Admin,
        columns: RESULT,
        run: add,
    },
    Verb {
        name: "delete_selector",
        help: "Removes a selector.",
        params: Params::Keys(&[required("id", "As wlm list_selector shows it.")]),
        access: Access::Admin,
        columns: RESULT,
        run: delete,
    },
    Verb {
        name: "list_selector",
        help: "Shows the selectors in the order in which they are tried.",
        params: Params::Keys(&[]),
        access: Access::Admin,
        columns: &[
            integer("id"),
            integer("position"),
            text("group"),
            text("conditions"),
            text("origin"),
        ],
        run: list,
    },
];

fn add(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let (group, position) = (request.required("group"), request.number("position")?);
    let conditions = request.params_but(&["group", "position"]);
    services.change(request, |draft| {
        let id = draft
            .selectors()?
            .add_selector(group, &conditions, position)?;
        let change = Change::new(format!("insert selector {id} success")).group(group);
        Ok(change.undo(format!("wlm delete_selector id={id}")))
    })
}

fn delete(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let id = request.number("id")?.unwrap_or_default();
    services.change(request, |draft| {
        let (selector, position) = draft.selectors()?.delete_selector(id)?;
        let change = Change::new(format!("delete selector {id}")).group(&selector.group);
        Ok(change.undo(format!(
            "{} position={position}",
            format_add_selector(&selector)
        )))
    })
}

fn list(services: &Services, _: &Request) -> Result<Vec<Row>, Error> {
    let snapshot = services.policy.current();
    let rows = (1_usize..)
        .zip(snapshot.groups.selectors())
        .map(|(position, selector)| {
            let origin = match &snapshot.file {
                Some(_) => "file",
                None if selector.is_built_in() => "built in",
                None => "wlm",
            };
            row![
                selector.id,
                position,
                &selector.group,
                pairs(&selector.conditions),
                origin
            ]
        });
    Ok(rows.collect())
}

pub(super) fn format_add_selector(selector: &SelectorSpec) -> String {
    let conditions = selector
        .conditions
        .iter()
        .map(|(key, value)| (key.as_str(), value));
    format_statement(
        "add_selector",
        [("group", &selector.group)].into_iter().chain(conditions),
    )
}
