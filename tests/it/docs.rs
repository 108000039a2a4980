//! The docs' `wlm` examples run, and the docs name the whole vocabulary.

use std::fs;
use std::path::Path;

use wlm_proxy::groups::{GROUP_KEYS, SELECTOR_KEYS};
use wlm_proxy::rules::{ACTIONS, OPERATORS, PROPERTIES};
use wlm_proxy::sql::{Batch, Dialect, Effect};
use wlm_proxy::wlm::verbs;

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn page(name: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(name)).expect(name)
}

fn page_names() -> Vec<String> {
    let names = ["", "docs/"].into_iter().flat_map(|dir| {
        let files = fs::read_dir(Path::new(ROOT).join(dir)).unwrap();
        files.map(move |file| format!("{dir}{}", file.unwrap().file_name().display()))
    });
    names.filter(|name| name.ends_with(".md")).collect()
}

/// The `wlm` statements in a page's `sql` blocks.
pub fn examples(page: &str) -> Vec<&str> {
    let mut batch = Batch::default();
    let mut examples = Vec::new();
    for block in page
        .split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix("sql\n"))
    {
        batch.scan(block.as_bytes(), Dialect::default());
        let statements = batch
            .statements()
            .iter()
            .filter(|it| it.effect == Effect::Wlm);
        examples.extend(statements.map(|it| &block[it.span.clone()]));
    }
    examples
}

async fn every_example_runs(db: Db) {
    let (mut ran, mut failures) = (0, Vec::new());
    for name in page_names() {
        let text = page(&name);
        let examples = examples(&text);
        if examples.is_empty() {
            continue;
        }
        let mut launch = db.proxy().args(["--backend-memory", "16GB"]);
        if text.contains("--replica r1=") {
            // The examples need only the name. The server is left out as its own replica.
            launch = launch.args([format!("--replica=r1=mysql://{}", db.server.address)]);
        }
        let proxy = launch.start().await;
        for example in examples {
            match proxy.try_wlm(example).await {
                Ok(_) => ran += 1,
                // A page's proxy has seen no traffic.
                Err(error) if error.message.contains("no pattern in the history") => {}
                Err(error) => failures.push(format!("{name}: {}\n  {error}", example.trim())),
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(ran >= 15, "only {ran} examples were found");
}

on_mariadb!(every_example_runs);

/// Whether a name stands in code quotes on the page, in snake_case or camelCase.
fn assert_names<'a>(name: &str, words: impl IntoIterator<Item = &'a str>) {
    let fold = |word: &str| word.replace('_', "").to_lowercase();
    let text = page(name);
    let quoted = text
        .lines()
        .flat_map(|line| line.split('`').skip(1).step_by(2));
    let parts = quoted.flat_map(|code| code.split([' ', '=', '[']).chain([code]));
    let named: Vec<_> = parts.map(fold).collect();
    let missing: Vec<_> = words
        .into_iter()
        .filter(|word| !named.contains(&fold(word)))
        .collect();
    assert!(missing.is_empty(), "{name} does not name {missing:?}");
}

#[test]
fn the_reference_names_every_verb_and_column() {
    assert_names("docs/statements.md", verbs().map(|verb| verb.name));
    assert_names(
        "docs/statements.md",
        verbs().flat_map(|verb| verb.columns).map(|it| it.name),
    );
    let of_rules = verbs().filter(|verb| verb.name.ends_with("_rule"));
    assert_names(
        "docs/statements.md",
        of_rules.flat_map(|verb| verb.keys()).map(|key| key.name),
    );
}

#[test]
fn the_rules_page_names_every_property_operator_and_action() {
    // A measure is named once, as its median, and the other statistics as endings.
    let words = PROPERTIES
        .iter()
        .map(|property| match property.name.rsplit_once('_') {
            Some((_, stat @ ("p90" | "p95" | "p99" | "avg" | "max"))) => stat,
            _ => property.name,
        });
    assert_names("docs/rules.md", words);
    assert_names("docs/rules.md", OPERATORS.map(|(_, symbol, _)| symbol));
    assert_names("docs/rules.md", ACTIONS.map(|action| action.name));
}

#[test]
fn the_groups_page_names_every_key() {
    assert_names("docs/groups.md", GROUP_KEYS.iter().map(|key| key.name));
    assert_names("docs/groups.md", SELECTOR_KEYS.iter().map(|key| key.name));
}
