//! How many sessions the limit on open files has room for.

use std::io;

/// For the store, the console, HTTP and the control connections. An operator needs them most when
/// clients have taken all that they can.
const RESERVED: u64 = 224;
const PER_THREAD: u64 = 8;
const PER_SESSION: u64 = 2;

#[derive(Clone, Copy)]
pub struct FileLimit {
    pub files: u64,
    pub sessions: usize,
}

impl FileLimit {
    /// Raises the soft limit, which is usually 1,024, to the hard one.
    pub fn raise(threads: usize) -> io::Result<Self> {
        let files = rlimit::increase_nofile_limit(u64::MAX)?;
        let reserved = (RESERVED + PER_THREAD * threads as u64).min(files / 4 * 3);
        let sessions = usize::try_from((files - reserved) / PER_SESSION).unwrap_or(usize::MAX);
        Ok(Self { files, sessions })
    }
}
