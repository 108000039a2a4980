//! Blockers by MariaDB's `metadata_lock_info` plugin. It shows only granted locks, so what a waiter
//! wants has to follow from its state, its statement and what it already holds.

use std::collections::{BTreeSet, HashMap};

use super::lock_mode::Mode;
use super::questions::{Questions, hex, list};
use super::report::Table;
use super::statement::WaitingStatement;
use crate::backend::error::Error;
use crate::sql::Kind;

pub struct Waiter<'a> {
    pub id: u32,
    pub state: &'a str,
    pub statement: Option<&'a WaitingStatement>,
}

type Blockers = HashMap<u32, BTreeSet<u32>>;

/// Empty without the plugin.
pub async fn read(
    questions: &mut Questions<'_>,
    waiters: &[Waiter<'_>],
) -> Result<Blockers, Error> {
    let in_state = |state| -> Vec<_> { waiters.iter().filter(|it| it.state == state).collect() };
    let for_tables = in_state("Waiting for table metadata lock");
    let for_backup = in_state("Waiting for backup lock");
    let statements = for_tables.iter().filter_map(|waiter| waiter.statement);
    let tables = statements.flat_map(|statement| &statement.tables);
    let names: BTreeSet<_> = tables.map(|(_, name)| hex(name)).collect();
    let mut wanted = Vec::new();
    if !names.is_empty() {
        wanted.push(format!(
            "LOCK_TYPE = 'Table metadata lock' AND CAST(TABLE_NAME AS BINARY) IN ({})",
            list(names)
        ));
    }
    if !for_backup.is_empty() {
        wanted.push("LOCK_TYPE = 'Backup lock'".into());
    }
    if wanted.is_empty() {
        return Ok(Blockers::new());
    }
    const MAX_ROWS: usize = 20_000;
    let sql = format!(
        "SELECT THREAD_ID, LOCK_MODE, TABLE_SCHEMA, TABLE_NAME \
         FROM information_schema.METADATA_LOCK_INFO WHERE {} LIMIT {MAX_ROWS}",
        wanted.join(" OR ")
    );
    let rows = questions.optional(&sql).await?;
    // Much here is reasoned from what is not held, which takes the whole list.
    if rows.is_empty() || rows.len() == MAX_ROWS {
        return Ok(Blockers::new());
    }
    let mut on_tables = HashMap::<_, Vec<_>>::new();
    let mut on_backup = Vec::new();
    for [thread, mode, database, table] in rows.iter().filter_map(|row| row.first_chunk()) {
        let Ok(thread) = thread.parse() else { continue };
        if let Some(mode) = mode.strip_prefix("MDL_BACKUP_") {
            on_backup.push((thread, mode));
        } else if let Some(mode) = Mode::named(mode) {
            let holders = on_tables.entry((database.clone(), table.clone()));
            holders.or_default().push((thread, mode));
        }
    }
    let mut blockers = table_blockers(&for_tables, &on_tables);
    blockers.extend(backup_blockers(&for_backup, &on_backup));
    Ok(blockers)
}

type Holders = HashMap<Table, Vec<(u32, Mode)>>;

struct Request<'a> {
    thread: u32,
    table: &'a Table,
    /// The weakest that it can be.
    mode: Mode,
    is_upgrade: bool,
}

fn table_blockers(waiters: &[&Waiter], holders: &Holders) -> Blockers {
    let requests: Vec<_> = (waiters.iter())
        .filter_map(|waiter| request(waiter.id, waiter.statement?, holders))
        .collect();
    // The pending requests that can hold back a read or a write.
    let strong: Vec<_> = (requests.iter())
        .filter(|it| it.is_upgrade || matches!(it.mode, Mode::NoReadWrite | Mode::Exclusive))
        .collect();
    let blockers_of = |request: &Request| {
        let held = holders.get(request.table).into_iter().flatten();
        let conflicting: BTreeSet<_> = held
            .filter(|&&(thread, mode)| {
                thread != request.thread && request.mode.conflicts_with(mode)
            })
            .map(|&(thread, _)| thread)
            .collect();
        if !conflicting.is_empty() || !matches!(request.mode, Mode::Read | Mode::Write) {
            return conflicting;
        }
        // With no holder in its way it is behind a pending request, and if there is only one, behind that.
        let ahead: Vec<_> = strong
            .iter()
            .filter(|it| it.table == request.table)
            .collect();
        let is_only = ahead.len() == 1 && requests.len() == waiters.len();
        let certain = ahead
            .iter()
            .filter(|it| is_only || request.mode.yields_to(it.mode));
        certain.map(|it| it.thread).collect()
    };
    requests
        .iter()
        .map(|it| (it.thread, blockers_of(it)))
        .collect()
}

fn request<'a>(
    thread: u32,
    statement: &'a WaitingStatement,
    holders: &Holders,
) -> Option<Request<'a>> {
    let held = |table| holders.get(table).into_iter().flatten();
    let holds = |table, mode| held(table).any(|&(id, held)| id == thread && held == mode);
    let is_alone = statement.tables.len() == 1;
    let request = |table, mode, is_upgrade| Request {
        thread,
        table,
        mode,
        is_upgrade,
    };
    if let ([table], Kind::Ddl) = (&statement.tables[..], statement.shape.kind) {
        let upgradable = [Mode::Upgradable, Mode::NoWrite, Mode::NoReadWrite];
        if upgradable.into_iter().any(|mode| holds(table, mode)) {
            // An ALTER that copies first stops only the writers. With none, it wants more than that.
            let has_writers = held(table).any(|&(id, mode)| id != thread && mode == Mode::Write);
            let mode = if has_writers {
                Mode::NoWrite
            } else {
                Mode::Exclusive
            };
            return Some(request(table, mode, true));
        }
    }
    let mut missing =
        (statement.tables.iter()).filter(|table| !held(table).any(|it| it.0 == thread));
    let table = match (missing.next(), missing.next(), &statement.tables[..]) {
        (Some(table), None, _) => table,
        // A transaction that has read a table needs a second lock to write it.
        (None, _, [table]) if is_write(statement) && !holds(table, Mode::Write) => table,
        _ => return None,
    };
    let mode = match statement.verb() {
        "DROP" | "TRUNCATE" | "RENAME" => Mode::Exclusive,
        "ALTER" if is_alone => Mode::Upgradable,
        "LOCK" if is_alone && statement.ends_with("WRITE") => Mode::NoReadWrite,
        "FLUSH" if !statement.ends_with("READ LOCK") && !statement.ends_with("FOR EXPORT") => {
            Mode::Exclusive
        }
        _ if is_alone && is_write(statement) => Mode::Write,
        _ if is_write(statement) || statement.shape.kind == Kind::Select => Mode::Read,
        "LOCK" => Mode::Read,
        _ => return None,
    };
    Some(request(table, mode, false))
}

fn is_write(statement: &WaitingStatement) -> bool {
    let kind = statement.shape.kind;
    matches!(
        kind,
        Kind::Insert | Kind::Update | Kind::Delete | Kind::Load
    ) || statement.ends_with("FOR UPDATE")
}

/// The backup lock is taken by writers, whose modes do not conflict with each other, and by those
/// who stop them: `FLUSH TABLES WITH READ LOCK` and `BACKUP STAGE`.
fn backup_blockers(waiters: &[&Waiter], holders: &[(u32, &str)]) -> Blockers {
    const WRITES: &[&str] = &["DML", "TRANS_DML", "SYS_DML", "DDL", "ALTER_COPY"];
    const STAGES: &[&str] = &["START", "FLUSH", "WAIT_FLUSH", "WAIT_DDL", "WAIT_COMMIT"];
    let holding = |modes: &[&str]| -> BTreeSet<_> {
        let matching = holders.iter().filter(|(_, mode)| modes.contains(mode));
        matching.map(|&(thread, _)| thread).collect()
    };
    let is_writer = |statement: &WaitingStatement| !matches!(statement.verb(), "FLUSH" | "BACKUP");
    let starts_backup = |it: &WaitingStatement| it.verb() == "BACKUP" && it.ends_with("START");
    let may_stop_writers = |waiter: &&&Waiter| {
        (waiter.statement).is_none_or(|it| !is_writer(it) && !starts_backup(it))
    };
    let mut stoppers = holding(&STAGES[1..]);
    stoppers.extend(holding(&["FTWRL1", "BLOCK_DDL"]));
    stoppers.extend(waiters.iter().filter(may_stop_writers).map(|it| it.id));
    let read_locks = holding(&["FTWRL2"]);

    let blockers_of = |statement: &WaitingStatement| match statement.verb() {
        "FLUSH" if statement.ends_with("WITH READ LOCK") && statement.tables.is_empty() => {
            holding(WRITES)
        }
        _ if starts_backup(statement) => holding(STAGES),
        _ if !is_writer(statement) => BTreeSet::new(),
        _ if read_locks.is_empty() && stoppers.len() == 1 => stoppers.clone(),
        _ => read_locks.clone(),
    };
    (waiters.iter())
        .filter_map(|waiter| Some((waiter.id, blockers_of(waiter.statement?))))
        .collect()
}
