//! Creating, locking and checking the SQLite file. A file that fails a check is never written to.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use super::error::Problem;
use super::migration::{FORMAT_VERSION, migrate};

pub const FILE_NAME: &str = "wlm.db";
const DRAFT_NAME: &str = "wlm.db.new";
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"WLMP");

pub struct Lock(File);

impl Drop for Lock {
    /// Closing would not do while a child that is being spawned still shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Creates the directory if need be. The lock ends with the process, however that ends.
pub fn lock(dir: &Path) -> Result<Lock, Problem> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let lock = create_private(&dir.join("wlm.lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(Lock(lock)),
        Err(TryLockError::WouldBlock) => Err(Problem::Locked),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

pub fn open(dir: &Path) -> Result<Connection, Problem> {
    let path = dir.join(FILE_NAME);
    // Not `exists`: a link to a volume that is not mounted is a store that is missing, not a first start.
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => create(dir)?,
        found => _ = found?,
    }
    // SQLite would fall back to reading only, and the first change would be the one to fail.
    OpenOptions::new().read(true).write(true).open(&path)?;
    let mut db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let format = format_of(&db)?;
    check_integrity(&db)?;
    // A rollback journal keeps all committed state in the one file, which makes a copy of it a backup.
    db.execute_batch("PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL;")?;
    if format < FORMAT_VERSION {
        let copy = dir.join(format!("{FILE_NAME}.format-{format}"));
        save_copy(dir, &copy).map_err(|error| {
            Problem::Unusable(format!(
                "it cannot be copied to {} before its migration: {error}",
                copy.display()
            ))
        })?;
        migrate(&mut db, format)?;
        tracing::info!(from = format, to = FORMAT_VERSION, copy = %copy.display(), "migrated the store");
    }
    Ok(db)
}

/// `None` if there is no store yet. Its pages are not checked, as that would hold up a writer.
pub fn open_to_read(dir: &Path) -> Result<Option<Connection>, Problem> {
    let path = dir.join(FILE_NAME);
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        // SQLite would not say why it cannot open the file.
        _ => File::open(&path)?,
    };
    let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    format_of(&db)?;
    Ok(Some(db))
}

/// Like the store, the copy gets its name only once it is complete.
fn save_copy(dir: &Path, copy: &Path) -> io::Result<()> {
    let draft = dir.join(DRAFT_NAME);
    let mut file = create_private(&draft)?;
    let written = io::copy(&mut File::open(dir.join(FILE_NAME))?, &mut file);
    written
        .and_then(|_| file.sync_all())
        .inspect_err(|_| _ = fs::remove_file(&draft))?;
    fs::rename(draft, copy)?;
    File::open(dir)?.sync_all()
}

/// The file gets its name only once it is complete, so an empty one can only be a damaged one.
fn create(dir: &Path) -> Result<(), Problem> {
    let draft = dir.join(DRAFT_NAME);
    let file = create_private(&draft)?;
    let mut db = Connection::open(&draft)?;
    db.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")?;
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    db.execute_batch(include_str!("format-1.sql"))?;
    migrate(&mut db, 1)?;
    db.close().map_err(|(_, error)| error)?;
    file.sync_all()?;
    // The journal of a store that was moved away must not be rolled back into the new one.
    create_private(&dir.join("wlm.db-journal"))?.sync_all()?;
    fs::rename(draft, dir.join(FILE_NAME))?;
    Ok(File::open(dir)?.sync_all()?)
}

fn create_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    options.open(path)
}

fn format_of(db: &Connection) -> Result<i32, Problem> {
    let number = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    if number("application_id")? != APPLICATION_ID {
        return Err(Problem::damaged("it is empty or not a wlm-proxy store"));
    }
    let known = FORMAT_VERSION;
    match number("user_version")? {
        format @ 1..=FORMAT_VERSION => Ok(format),
        found if found > known => Err(Problem::Newer { found, known }),
        other => Err(Problem::damaged(format!("its format version is {other}"))),
    }
}

fn check_integrity(db: &Connection) -> Result<(), Problem> {
    let verdict: String = db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(Problem::damaged(verdict.replace('\n', " ")));
    }
    Ok(())
}
