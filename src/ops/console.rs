//! The console: a Unix socket that speaks the MySQL protocol and answers `wlm` statements without
//! the server. The socket's file mode is the only login.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io;
use std::net::Ipv4Addr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use opensrv_mysql::{
    AsyncMysqlIntermediary, AsyncMysqlShim, ErrorKind, InitWriter, OkResponse, ParamParser,
    QueryResultWriter, StatementMetaWriter,
};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::BufWriter;
use tokio::net::UnixListener;
use tokio::net::unix::OwnedWriteHalf;

use super::ACCEPT_PAUSE;
use crate::sql::{Batch, Class, Dialect, Shape};
use crate::wire::table::{Table, definitions, values};
use crate::wlm::{self, Caller, Wlm};
use crate::workload::Client;

type Output = BufWriter<OwnedWriteHalf>;

/// Dropping it removes the socket.
pub(super) struct Console(PathBuf);

impl Console {
    pub fn start(path: &Path, wlm: Arc<Wlm>) -> anyhow::Result<Self> {
        let listener = bind(path).with_context(|| {
            format!(
                "cannot open the console at {}; --console names another path",
                path.display()
            )
        })?;
        tokio::spawn(accept(listener, wlm));
        Ok(Self(path.to_owned()))
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// An administrator, under the name that changes are recorded with.
pub(super) fn caller() -> Caller {
    Caller {
        client: Arc::new(Client::new("console", Ipv4Addr::LOCALHOST.into())),
        database: String::new(),
        dialect: Dialect::default(),
        admin: true,
    }
}

fn bind(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let is_dead = || {
        let probe = std::os::unix::net::UnixStream::connect(path);
        probe.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    };
    // A proxy that was killed leaves its socket behind. Anything else there is not ours to remove.
    if is_socket && is_dead() {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    // Nobody can connect before `listen`, so the umask never matters.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    socket.listen(16)?;
    socket.set_nonblocking(true)?;
    UnixListener::from_std(socket.into())
}

async fn accept(listener: UnixListener, wlm: Arc<Wlm>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let session = Session {
            wlm: wlm.clone(),
            caller: caller(),
            prepared: HashMap::new(),
            last_id: 0,
        };
        let (input, output) = stream.into_split();
        tokio::spawn(async move {
            let served = AsyncMysqlIntermediary::run_on(session, input, BufWriter::new(output));
            if let Err(error) = served.await {
                // The library's message can quote the client's bytes.
                tracing::debug!(cause = %error.kind(), "a console session broke off");
            }
        });
    }
}

struct Session {
    wlm: Arc<Wlm>,
    caller: Caller,
    prepared: HashMap<u32, String>,
    last_id: u32,
}

impl Session {
    async fn answer(&self, text: &str, reply: QueryResultWriter<'_, Output>) -> io::Result<()> {
        let mut batch = Batch::default();
        batch.scan(text.as_bytes(), self.caller.dialect);
        // Drivers begin with SET NAMES and the like, which have nothing to act on here.
        if matches!(batch.statements(), [only] if is_session_set(batch.pattern(only))) {
            return reply.completed(OkResponse::default()).await;
        }
        // The library cannot mark a result as one of several.
        if wlm::holds_several(text.as_bytes(), self.caller.dialect) {
            let problem = b"wlm: not run: the console takes one statement at a time";
            return reply.error(ErrorKind::ER_PARSE_ERROR, &problem[..]).await;
        }
        match self.wlm.execute(&self.caller, text.as_bytes()).await.pop() {
            Some(Ok(table)) => send(&table, reply).await,
            Some(Err(error)) => {
                reply
                    .error(error.code(), error.to_string().as_bytes())
                    .await
            }
            None => reply.completed(OkResponse::default()).await,
        }
    }
}

fn is_session_set(pattern: &[u8]) -> bool {
    let is_set = pattern
        .get(..4)
        .is_some_and(|word| word.eq_ignore_ascii_case(b"SET "));
    is_set && Shape::of(pattern).class == Class::Control
}

async fn send(table: &Table, reply: QueryResultWriter<'_, Output>) -> io::Result<()> {
    let columns = definitions(table.columns);
    let mut rows = reply.start(&columns).await?;
    for row in &table.rows {
        values(table.columns, row).try_for_each(|value| rows.write_col(value))?;
        rows.end_row().await?;
    }
    rows.finish().await
}

#[async_trait]
impl AsyncMysqlShim<Output> for Session {
    type Error = io::Error;

    fn version(&self) -> String {
        concat!("8.0.0-wlm-proxy-", env!("CARGO_PKG_VERSION")).into()
    }

    /// MySQL 9's client no longer has the library's default built in.
    fn default_auth_plugin(&self) -> &str {
        "caching_sha2_password"
    }

    /// No password is checked, so whichever plugin the client used will do.
    async fn auth_plugin_for_username(&self, _: &[u8]) -> &str {
        ""
    }

    /// The database is what `wlm explain` resolves table names in.
    async fn on_init<'a>(
        &'a mut self,
        database: &'a str,
        reply: InitWriter<'a, Output>,
    ) -> io::Result<()> {
        self.caller.database = database.into();
        reply.ok().await
    }

    async fn on_query<'a>(
        &'a mut self,
        text: &'a str,
        reply: QueryResultWriter<'a, Output>,
    ) -> io::Result<()> {
        self.answer(text, reply).await
    }

    async fn on_prepare<'a>(
        &'a mut self,
        text: &'a str,
        reply: StatementMetaWriter<'a, Output>,
    ) -> io::Result<()> {
        match wlm::columns(text.as_bytes()) {
            Ok(columns) => {
                self.last_id = self.last_id.wrapping_add(1);
                self.prepared.insert(self.last_id, text.into());
                reply.reply(self.last_id, &[], &definitions(columns)).await
            }
            Err(error) => {
                reply
                    .error(error.code(), error.to_string().as_bytes())
                    .await
            }
        }
    }

    async fn on_execute<'a>(
        &'a mut self,
        id: u32,
        _: ParamParser<'a>,
        reply: QueryResultWriter<'a, Output>,
    ) -> io::Result<()> {
        self.answer(self.prepared.get(&id).map_or("", String::as_str), reply)
            .await
    }

    async fn on_close<'a>(&'a mut self, id: u32) {
        self.prepared.remove(&id);
    }
}
