//! Turns an async function into one test per server.

use std::time::Duration;

use super::{Db, Flavor};

/// A test that hangs fails under its own name instead of stalling the suite.
fn deadline() -> Duration {
    Duration::from_secs(std::env::var("WLM_TEST_DEADLINE").map_or(240, |it| it.parse().unwrap()))
}

/// What a test function can ask for.
pub trait Fixture {
    async fn on(flavor: Flavor) -> Self;
}

impl Fixture for Flavor {
    async fn on(flavor: Flavor) -> Self {
        flavor
    }
}

impl Fixture for Db {
    async fn on(flavor: Flavor) -> Self {
        Db::shared(flavor).await
    }
}

/// On a server that no other test uses.
pub struct Private(pub Db);

impl Fixture for Private {
    async fn on(flavor: Flavor) -> Self {
        Self(Db::private(flavor, &[]).await)
    }
}

/// For a test in which a session with locks must stay queued. MariaDB does not name the blockers of
/// other tests' lock waits, so the proxy would start that session on suspicion.
pub struct Undisturbed(pub Db);

impl Fixture for Undisturbed {
    async fn on(flavor: Flavor) -> Self {
        Self(match flavor {
            Flavor::MariaDb => Db::private(flavor, &[]).await,
            _ => Db::shared(flavor).await,
        })
    }
}

pub fn run_test<F: Fixture>(flavor: Flavor, test: impl AsyncFnOnce(F)) {
    if !flavor.is_installed_or_skip() {
        return;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let test = async { test(F::on(flavor).await).await };
        tokio::time::timeout(deadline(), test)
            .await
            .expect("the test hung");
    });
}

macro_rules! test_on {
    ($test:ident: $($name:ident = $flavor:ident),+) => {
        mod $test {
            $(#[test]
            fn $name() {
                $crate::support::run_test($crate::support::Flavor::$flavor, super::$test);
            })+
        }
    };
}

macro_rules! on_each_server {
    ($($test:ident),+ $(,)?) => { $(test_on!($test: mariadb = MariaDb, mysql = MySql);)+ };
}

macro_rules! on_mariadb {
    ($($test:ident),+ $(,)?) => { $(test_on!($test: mariadb = MariaDb);)+ };
}

macro_rules! on_mysql {
    ($($test:ident),+ $(,)?) => { $(test_on!($test: mysql = MySql);)+ };
}
