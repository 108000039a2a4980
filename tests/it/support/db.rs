//! One test's own database and users.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use mysql_async::Conn;
use tokio::sync::Mutex;

use super::{Endpoint, Flavor, Launch, Rows, Server, Sql, User, eventually};

/// Names end in a number that no other test has. Each user may do anything in the database, and
/// nothing outside it.
pub struct Db {
    pub server: Arc<Server>,
    pub flavor: Flavor,
    pub name: String,
    pub app: User,
    pub bi: User,
    /// Named by `--admin` in [`Db::proxy`].
    pub admin: User,
    serial: u32,
    /// Kept open, so that a test can still look into a server that is full.
    root: Mutex<Conn>,
}

impl Db {
    pub async fn shared(flavor: Flavor) -> Self {
        Self::on(Server::shared(flavor).await).await
    }

    /// On a server that no other test uses, started with `flags`.
    pub async fn private(flavor: Flavor, flags: &[&str]) -> Self {
        Self::on(Arc::new(Server::start(flavor, flags).await)).await
    }

    pub async fn on(server: Arc<Server>) -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(1000);
        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let name = format!("db{serial}");
        let [app, bi, admin] = ["app", "bi", "admin"].map(|stem| numbered(stem, serial));
        let mut root = server.root().await;
        root.run(&format!("CREATE DATABASE {name}; USE {name}"))
            .await;
        let flavor = server.flavor;
        let db = Self {
            server,
            flavor,
            name,
            app,
            bi,
            admin,
            serial,
            root: root.into(),
        };
        for user in [&db.app, &db.bi, &db.admin] {
            db.create_user(user).await;
        }
        db
    }

    /// `stem`, made unlike the name of anything in another test.
    pub fn unique(&self, stem: &str) -> String {
        format!("{stem}{}", self.serial)
    }

    /// One more user like `app`.
    pub async fn user(&self, stem: &str) -> User {
        let user = numbered(stem, self.serial);
        self.create_user(&user).await;
        user
    }

    /// One more user, made with `identified`, in which `{}` stands for the password:
    /// `"WITH sha256_password BY '{}' REQUIRE SSL"`.
    pub async fn user_as(&self, stem: &str, identified: &str) -> User {
        let user = numbered(stem, self.serial);
        self.grant(&user, &identified.replace("{}", &user.password))
            .await;
        user
    }

    /// Gives the database to a user of exactly this name, whom other tests may have too.
    pub async fn create_user(&self, user: &User) {
        self.grant(user, &format!("BY '{}'", user.password)).await;
    }

    async fn grant(&self, user: &User, identified: &str) {
        let create = format!("CREATE USER IF NOT EXISTS '{user}' IDENTIFIED {identified}");
        self.run(&format!(
            "{create}; GRANT ALL ON {}.* TO '{user}'",
            self.name
        ))
        .await;
    }

    /// The server without a proxy.
    pub fn direct(&self) -> Endpoint {
        Endpoint {
            address: self.server.address,
            database: Some(self.name.clone()),
        }
    }

    /// A proxy for this server, whose clients start in this database.
    pub fn proxy(&self) -> Launch {
        Launch::new(&self.server.url(&self.server.control()))
            .admin(&self.admin)
            .database(&self.name)
    }

    /// A new direct connection as root, in this database.
    pub async fn root(&self) -> Conn {
        let mut root = self.server.root().await;
        root.run(&format!("USE {}", self.name)).await;
        root
    }

    /// Runs one or more statements directly, as root.
    pub async fn run(&self, sql: &str) {
        self.rows(sql).await;
    }

    pub async fn rows(&self, sql: &str) -> Rows {
        let mut root = self.root.lock().await;
        // The server may have been restarted.
        if root.is_disconnected() || super::Queryable::ping(&mut *root).await.is_err() {
            *root = self.root().await;
        }
        root.rows(sql).await
    }

    pub async fn value(&self, sql: &str) -> String {
        self.rows(sql).await.value()
    }

    /// The statement that the server is running for a connection, if any.
    pub async fn running(&self, id: u32) -> Option<String> {
        let sql = format!(
            "SELECT info FROM {} WHERE id = {id}",
            self.flavor.processlist()
        );
        Some(self.rows(&sql).await.first()?.get("info")?.to_owned())
    }

    /// Whether the server still has a connection with this id.
    pub async fn is_connected(&self, id: u32) -> bool {
        let sql = format!(
            "SELECT id FROM {} WHERE id = {id}",
            self.flavor.processlist()
        );
        !self.rows(&sql).await.is_empty()
    }

    pub async fn gate(&self) -> Gate {
        let mut keeper = self.server.root().await;
        let lock = format!("gate{}.{}", self.serial, keeper.id());
        keeper.run(&format!("DO GET_LOCK('{lock}', 0)")).await;
        Gate {
            lock,
            keeper,
            flavor: self.flavor,
        }
    }
}

fn numbered(stem: &str, serial: u32) -> User {
    User::new(&format!("{stem}{serial}"), &format!("secret-of-{stem}"))
}

/// Keeps statements running on the server, at no cost in CPU, until it is opened or dropped. It is
/// a user lock, so the server shows them as waiting for a lock.
pub struct Gate {
    lock: String,
    keeper: Conn,
    flavor: Flavor,
}

impl Gate {
    /// An expression that waits at the gate and then gives 1.
    pub fn expression(&self) -> String {
        format!("GET_LOCK('{0}', 600) * RELEASE_LOCK('{0}')", self.lock)
    }

    pub fn sql(&self) -> String {
        format!("SELECT {}", self.expression())
    }

    /// How many statements wait at the gate now.
    pub async fn waiting(&mut self) -> usize {
        let sql = format!(
            "SELECT 1 FROM {} WHERE state = 'User lock' AND info LIKE '%''{}''%'",
            self.flavor.processlist(),
            self.lock
        );
        self.keeper.rows(&sql).await.len()
    }

    /// Waits until exactly `count` statements wait at the gate.
    pub async fn reached_by(&mut self, count: usize) {
        let what = format!("{count} statements at the gate");
        eventually(&what, async || self.waiting().await == count).await;
    }

    pub async fn open(mut self) {
        self.keeper.run("DO RELEASE_ALL_LOCKS()").await;
    }
}
