//! Doing without a server or a tool that this machine lacks.

use std::path::Path;
use std::{env, fs, thread};

/// Has `tests/sandbox/runner.sh` report the calling test as ignored, unless it goes on to fail. With
/// `CI=true`, or without that script, it fails the test: a check that did not run never passes.
pub fn skip_without(what: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "CI needs {what}");
    let Some(directory) = env::var_os("WLM_TEST_SKIPPED") else {
        panic!("this test needs {what}; `cargo test` would skip it");
    };
    // The harness names each test's thread after it.
    let thread = thread::current();
    let test = thread.name().filter(|name| name.contains("::"));
    let test = test.expect("only a test's own thread can skip it");
    fs::write(Path::new(&directory).join(test), what).unwrap();
}
