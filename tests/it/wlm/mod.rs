//! The `wlm` statements, sent as clients send them.

mod access;
mod bad_input;
mod export;
mod groups_file;
mod loading;
mod published;
mod replies;
mod traffic;

use crate::support::*;

/// Asserts that a statement is refused with this code, by a message that holds `expected`.
async fn refused(proxy: &Proxy, statement: &str, code: u16, expected: &str) {
    let Err(error) = proxy.try_wlm(statement).await else {
        panic!("{statement:.200}: accepted");
    };
    let is_expected = error.code == code
        && error.message.starts_with("wlm: not run: ")
        && error.message.contains(expected);
    assert!(
        is_expected,
        "{statement:.200}: expected {code} '{expected}', got {error}"
    );
}

/// The value in the row called `name`, of a reply with the columns `name` and `value`.
#[track_caller]
fn value_of<'a>(rows: &'a Rows, name: &str) -> &'a str {
    &rows
        .find("name", name)
        .unwrap_or_else(|| panic!("no '{name}' in {rows:?}"))["value"]
}

async fn status(proxy: &Proxy, name: &str) -> String {
    value_of(&proxy.wlm("wlm status").await, name).into()
}

async fn export(proxy: &Proxy) -> String {
    proxy.wlm("wlm export").await.column("statement").join("\n")
}
