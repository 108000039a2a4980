//! `wlm` text: what is accepted reads back the same, from `export`, from an undo and from the
//! store, and what is refused changes nothing.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use wlm_proxy::admission::Admission;
use wlm_proxy::backend::{Backend, Dialer, ReplicaDialers, Replicas};
use wlm_proxy::config::Settings;
use wlm_proxy::policy::{GroupsFileWatcher, PolicyManager, Reloader};
use wlm_proxy::pool::Pools;
use wlm_proxy::rules::{ACTIONS, Action, Predicate, Validity};
use wlm_proxy::sql::Dialect;
use wlm_proxy::store::{HistorySaver, Store};
use wlm_proxy::telemetry::Telemetry;
use wlm_proxy::wlm::{self, Caller, ColumnKind, Error, Services, Table, Wlm};
use wlm_proxy::workload::Client;

const UNKNOWN_ERROR: u16 = 1105;
/// Something for each verb to work on.
const BASELINE: &str = "wlm add_group name=g max_queued=5; wlm add_group name=h; \
    wlm add_selector group=g user=ann; wlm add_rule name=r action=kill predicate='user=bob'";

thread_local! {
    /// At the baseline. Opening a store is slow, so it is replaced only once an input changes it.
    static UNCHANGED: RefCell<Option<Manager>> = const { RefCell::new(None) };
}

/// The input is tried as a packet, and as each of the values that have a language of their own.
pub fn check(input: &[u8]) {
    if let Ok(text) = str::from_utf8(input) {
        values(text);
    }
    if wlm::columns(input).is_ok() {
        packet(input);
    }
}

fn values(text: &str) {
    if let Ok(predicate) = Predicate::parse(text) {
        let again = Predicate::parse(&predicate.to_string()).unwrap();
        assert_eq!(again.to_json(), predicate.to_json());
    }
    for info in ACTIONS.iter().filter(|_| text.starts_with('{')) {
        if let Ok(action) = Action::parse(info.name, Some(text)) {
            let again = Action::parse(action.name(), action.attrs().as_deref());
            assert_eq!(again, Ok(action));
        }
    }
    let (now, zone) = (Timestamp::UNIX_EPOCH, &TimeZone::UTC);
    if let Some((begin, end)) = text.split_once('~')
        && let Ok(validity) = Validity::parse(Some(begin), Some(end), now, zone)
    {
        let [begin, end] = validity.texts(zone);
        let again = Validity::parse(begin.as_deref(), end.as_deref(), now, zone);
        assert_eq!(again, Ok(validity));
    }
}

fn packet(text: &[u8]) {
    let manager = UNCHANGED.take().unwrap_or_else(|| Manager::with(BASELINE));
    let (before, events) = (manager.export(), manager.telemetry.event_count());
    manager.execute(text, false);
    assert_eq!(manager.telemetry.event_count(), events, "a guest did this");

    let replies = manager.execute(text, true);
    if let Ok(first) = &replies[0] {
        assert_eq!(first.columns, wlm::columns(text).unwrap());
    }
    let after = manager.export();
    if replies[0].is_err() || manager.telemetry.event_count() == events {
        assert_eq!(after, before);
        return UNCHANGED.set(Some(manager));
    }

    assert_eq!(Manager::with(&after.join("\n")).export(), after);
    let undo = manager.telemetry.events(1).remove(0).undo;
    let manager = manager.restarted();
    assert_eq!(manager.export(), after);
    if let ([_], Some(undo)) = (&replies[..], undo) {
        manager.run(&undo);
        let mut exports = [manager.export(), before];
        exports.iter_mut().for_each(|lines| lines.sort());
        assert_eq!(exports[0], exports[1], "after {undo}");
    }
}

/// All of the proxy that `wlm` needs, with a server that is never there.
struct Manager {
    wlm: Arc<Wlm>,
    telemetry: Arc<Telemetry>,
    runtime: Runtime,
    dir: TempDir,
}

impl Manager {
    fn with(statements: &str) -> Self {
        let manager = Self::open(TempDir::new().unwrap());
        manager.run(&format!("wlm list_selector; {statements}"));
        manager
    }

    fn open(dir: TempDir) -> Self {
        let path = dir.path().display();
        let settings = Settings::from_toml(&format!(
            "backend = 'mysql://wlm@localhost?socket={path}/none'\n\
             data_dir = '{path}'\ntime_zone = 'UTC'\nthreads = 1"
        ));
        let settings = Arc::new(settings.unwrap());
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let _entered = runtime.enter();
        let dialer = Dialer::new(&settings.backend).unwrap();
        let backend = Backend::start(dialer, Duration::from_secs(1));
        let telemetry = Arc::new(Telemetry::default());
        let replicas = Replicas::start(ReplicaDialers::new(&settings).unwrap(), telemetry.clone());
        let pools = Pools::new(backend.clone(), replicas.clone());
        let admission = Admission::new(&settings.limits, pools.clone(), telemetry.clone());
        let store = Arc::new(Store::open(dir.path()).unwrap());
        let history = HistorySaver::restore(store.clone(), telemetry.clone(), admission.patterns());
        let installer = admission.clone();
        let policy = PolicyManager::open(
            settings,
            store.clone(),
            backend.clone(),
            telemetry.clone(),
            vec![Box::new(move |policy| installer.install(policy))],
        );
        let policy = policy.unwrap();
        let groups_file =
            GroupsFileWatcher::new(policy.clone(), backend.clone(), telemetry.clone());
        let read = Box::new(|| Err("there is no file".into()));
        let wlm = Wlm::new(Services {
            reloader: Reloader::new(read, policy.clone(), groups_file.clone(), telemetry.clone()),
            policy,
            groups_file,
            store,
            history: history.unwrap(),
            admission,
            backend,
            replicas,
            pools,
            telemetry: telemetry.clone(),
            started: Instant::now(),
        });
        Self {
            wlm,
            telemetry,
            runtime,
            dir,
        }
    }

    fn restarted(self) -> Self {
        drop((self.wlm, self.runtime));
        Self::open(self.dir)
    }

    fn execute(&self, text: &[u8], admin: bool) -> Vec<Result<Table, Error>> {
        let caller = Caller {
            client: Arc::new(Client::new("ann", Ipv4Addr::LOCALHOST.into())),
            database: "shop".into(),
            dialect: Dialect::default(),
            admin,
        };
        let replies = self.runtime.block_on(self.wlm.execute(&caller, text));
        for reply in &replies {
            match reply {
                Ok(table) => assert_well_formed(table),
                // The statement runs on another thread, whose panic comes back as an error.
                Err(error) => assert_ne!(error.code() as u16, UNKNOWN_ERROR, "{error}"),
            }
        }
        replies
    }

    /// The last reply to statements that must succeed.
    fn run(&self, text: &str) -> Table {
        let last = self.execute(text.as_bytes(), true).pop().unwrap();
        last.unwrap_or_else(|error| panic!("{text}: {error}"))
    }

    fn export(&self) -> Vec<String> {
        let rows = self.run("wlm export").rows;
        rows.into_iter().flatten().flatten().collect()
    }
}

fn assert_well_formed(table: &Table) {
    for row in &table.rows {
        assert_eq!(row.len(), table.columns.len());
        for (column, cell) in table.columns.iter().zip(row) {
            if let (ColumnKind::Integer, Some(cell)) = (column.kind, cell) {
                assert!(cell.parse::<i64>().is_ok(), "{} is {cell}", column.name);
            }
        }
    }
}
