//! Child processes and scratch directories that cannot outlive this program.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempDir};

use super::eventually_some;

/// Statics are never dropped and a killed program runs no code, so cleaning up is left to a shell
/// that waits for the end of a pipe which only this program holds open.
struct Janitor {
    root: PathBuf,
    /// Leads the process group that every child joins.
    leader: Child,
    _shell: Child,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    let detach = |command: &mut Command| {
        let command = command.stdin(Stdio::piped()).process_group(0);
        let command = command.stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().unwrap()
    };
    let root = TempDir::with_prefix("wlm-").unwrap().keep();
    let leader = detach(&mut Command::new("cat"));
    let script = r#"read _; kill -s KILL -- "-$1"; sleep 1; rm -rf "$2""#;
    let group = leader.id().to_string();
    let _shell = detach(
        Command::new("sh")
            .args(["-c", script, "sh", &group])
            .arg(&root),
    );
    Janitor {
        root,
        leader,
        _shell,
    }
});

/// An empty directory, with a path short enough to hold a Unix socket.
pub fn scratch() -> TempDir {
    TempDir::new_in(&JANITOR.root).unwrap()
}

/// A loopback port that nothing listens on. It lies below the ephemeral range, so that no outgoing
/// connection takes it while its server starts or restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(10_000..30_000).into());
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .unwrap()
}

/// A running program, killed when dropped.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_reading(command, Stdio::null())
    }

    fn spawn_reading(command: &mut Command, stdin: Stdio) -> Self {
        let name = command.get_program().display().to_string();
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new_in(&JANITOR.root).unwrap());
        let child = command
            .stdin(stdin)
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .process_group(JANITOR.leader.id().try_into().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {name}: {error}"));
        Self {
            name,
            child: Mutex::new(child),
            stdout,
            stderr,
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// Bytes by a field of `/proc/PID/status`, such as `VmRSS` or its peak, `VmHWM`.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let mut words = status.split_once(field).unwrap().1.split_whitespace();
        words.nth(1).unwrap().parse::<u64>().unwrap() * 1024
    }

    /// What the program has written to stdout so far.
    pub fn output(&self) -> String {
        read_lossily(self.stdout.path())
    }

    /// What the program has written to stderr so far.
    pub fn log(&self) -> String {
        read_lossily(self.stderr.path())
    }

    /// Waits for a whole line on stderr that holds `text`, and returns what follows `text` in it.
    /// Gives `None` if the program ends without one.
    pub async fn try_logged(&self, text: &str) -> Option<String> {
        eventually_some(&format!("{} to log '{text}'", self.name), async || {
            let ended = self.status().is_some();
            let log = self.log();
            match log
                .split_once(text)
                .and_then(|(_, rest)| rest.split_once('\n'))
            {
                Some((rest, _)) => Some(Some(rest.to_owned())),
                None => ended.then_some(None),
            }
        })
        .await
    }

    /// Sends a signal by its name, such as `TERM`.
    pub fn signal(&self, name: &str) {
        assert!(self.status().is_none(), "{} has ended", self.name);
        let kill = format!("kill -s {name} {}", self.pid());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
        // A signal takes a moment to reach every thread, and meanwhile the others go on answering.
        while name == "STOP" && !self.is_stopped() {
            std::thread::yield_now();
        }
    }

    fn is_stopped(&self) -> bool {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        threads.all(|thread| {
            let status = std::fs::read_to_string(thread.unwrap().path().join("status"));
            status.map_or(true, |status| {
                ["T", "Z"]
                    .iter()
                    .any(|state| status.contains(&format!("State:\t{state}")))
            })
        })
    }

    /// `None` while the program runs.
    pub fn status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().unwrap()
    }

    pub async fn exited(&self) -> Output {
        let status =
            eventually_some(&format!("{} to end", self.name), async || self.status()).await;
        Output {
            status,
            stdout: self.output(),
            stderr: self.log(),
        }
    }

    pub fn kill(&self) {
        let mut child = self.child.lock();
        child.kill().unwrap();
        child.wait().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn read_lossily(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The stdout of a program that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(
            self.status.success(),
            "{}: {}{}",
            self.status,
            self.stdout,
            self.stderr
        );
        self.stdout
    }

    /// The stderr of a program that must have failed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(!self.status.success(), "succeeded with: {}", self.stdout);
        self.stderr
    }
}

/// Runs a program to its end.
pub async fn run(command: &mut Command) -> Output {
    Process::spawn(command).exited().await
}

pub async fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let mut file: File = tempfile::tempfile_in(&JANITOR.root).unwrap();
    file.write_all(input.as_ref()).unwrap();
    file.rewind().unwrap();
    Process::spawn_reading(command, file.into()).exited().await
}
