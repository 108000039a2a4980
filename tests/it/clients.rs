//! Runs the real clients of `tests/clients`, directly and through the proxy. `make compat` installs
//! them first.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::support::*;

/// What tells a client where it is installed, and where to connect.
pub fn environment(at: &Endpoint, user: &User) -> [(&'static str, String); 6] {
    let installed = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("clients");
    [
        ("CLIENTS", installed.display().to_string()),
        ("DB_HOST", at.address.ip().to_string()),
        ("DB_PORT", at.address.port().to_string()),
        ("DB_USER", user.name.clone()),
        ("DB_PASSWORD", user.password.clone()),
        ("DB_NAME", at.database.clone().unwrap()),
    ]
}

struct Client {
    folder: &'static str,
    /// A variable that tells the folder's script which client to be.
    variant: Option<(&'static str, PathBuf)>,
}

impl Client {
    fn new(folder: &'static str) -> Self {
        Self {
            folder,
            variant: None,
        }
    }

    fn with(mut self, name: &'static str, value: impl Into<PathBuf>) -> Self {
        self.variant = Some((name, value.into()));
        self
    }

    async fn run(&self, task: &str, at: &Endpoint, user: &User) -> String {
        let folders = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients");
        let mut command = Command::new(folders.join(self.folder).join("run"));
        command
            .arg(task)
            .envs(environment(at, user))
            .envs(self.variant.clone());
        run(&mut command).await.success()
    }

    /// Loads the tables, and returns a proxy that gives the user `bi` one slot and no queue.
    async fn sees_the_same_through_the_proxy(&self, db: &Db, user: &User) -> Proxy {
        db.run(include_str!("../clients/schema.sql")).await;
        let groups = json!({
            "rootGroups": [
                {"name": "bi", "hardConcurrencyLimit": 1, "maxQueued": 0},
                {"name": "others", "hardConcurrencyLimit": 2, "maxQueued": 100},
            ],
            "selectors": [{"user": db.bi.name, "group": "bi"}, {"group": "others"}],
        });
        let proxy = db.proxy().groups(groups).start().await;
        // The proxy goes first, so that it relays MySQL's full login and not the cached one.
        let proxied = self.run("tour", &proxy, user).await;
        assert!(
            proxied.contains("12.5"),
            "the tour did not read the items:\n{proxied}"
        );
        assert_eq!(proxied, self.run("tour", &db.direct(), user).await);
        print!("{} ", self.run("version", &proxy, user).await.trim());
        proxy
    }

    async fn works(&self, db: Db) {
        let proxy = self.sees_the_same_through_the_proxy(&db, &db.app).await;

        let mut gate = db.gate().await;
        let holder = proxy.connect(&db.bi).await.start(&gate.sql());
        gate.reached_by(1).await;
        assert_eq!(
            self.run("refusal", &proxy, &db.bi).await,
            "error 1226\nsame connection\n"
        );
        // A driver may swallow the refusal of a statement that it sends while connecting.
        let groups = proxy.wlm("wlm list_group").await;
        let refused = groups.find("name", "bi").unwrap().number("refused");
        // mycli fills its completions in the background, which is real work.
        assert!(refused == 1 || self.folder == "mycli", "{refused} refusals");
        gate.open().await;
        holder.rows().await;

        proxy
            .wlm("wlm add_rule name=no_items action=kill predicate='table=items'")
            .await;
        assert_eq!(
            self.run("refusal", &proxy, &db.app).await,
            "error 1317\nsame connection\n"
        );
    }
}

macro_rules! clients {
    ($($name:ident: $test:expr;)+) => {$(
        mod $name {
            use super::*;

            #[test]
            #[ignore = "run by `make compat`"]
            fn on_mariadb() {
                run_test::<Db>(Flavor::MariaDb, $test);
            }

            #[test]
            #[ignore = "run by `make compat`"]
            fn on_mysql() {
                run_test::<Db>(Flavor::MySql, $test);
            }
        }
    )+};
}

async fn cli(flavor: Flavor, db: Db) {
    if flavor.is_installed_or_skip() {
        Client::new("cli")
            .with("PROGRAM", flavor.tool(""))
            .works(db)
            .await;
    }
}

/// Each server's own tool, since neither can dump the other's routines.
async fn dump(db: Db) {
    let client = Client::new("dump").with("PROGRAM", db.flavor.tool("dump"));
    client
        .sees_the_same_through_the_proxy(&db, &db.server.dba())
        .await;
}

clients! {
    mariadb_cli: async |db| cli(Flavor::MariaDb, db).await;
    mysql_cli: async |db| cli(Flavor::MySql, db).await;
    mysqldump: dump;
    mycli: async |db| Client::new("mycli").works(db).await;
    pymysql: async |db| Client::new("python").with("DRIVER", "pymysql").works(db).await;
    mysqlclient: async |db| Client::new("python").with("DRIVER", "mysqldb").works(db).await;
    jdbc: async |db| Client::new("jdbc").works(db).await;
    odbc: async |db| Client::new("odbc").works(db).await;
    node_mysql2: async |db| Client::new("node").works(db).await;
    go: async |db| Client::new("go").works(db).await;
    php_pdo: async |db| Client::new("php").works(db).await;
}
