//! Log lines on stderr, as text or JSON. Neither a flood of them nor a stalled reader of stderr
//! can slow a statement.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::callsite::Identifier;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, fmt};

use crate::config::LogFormat;

/// Each place in the code may log this many lines in each period.
const LINES: u64 = 100;
const PERIOD: Duration = Duration::from_secs(5);
/// Lines that may wait for stderr; later ones are dropped.
const BACKLOG: usize = 4096;

enum Message {
    Line(Vec<u8>),
    Flush(oneshot::Sender<()>),
}

pub(super) struct Logs {
    queue: SyncSender<Message>,
    limit: RateLimit,
}

pub(super) fn start(format: LogFormat, level: Level) -> anyhow::Result<Logs> {
    let (queue, messages) = sync_channel(BACKLOG);
    thread::Builder::new().name("log".into()).spawn(move || {
        for message in messages {
            match message {
                Message::Line(line) => drop(io::stderr().write_all(&line)),
                Message::Flush(done) => drop(done.send(())),
            }
        }
    })?;

    let sink = Sink(queue.clone());
    let lines = fmt::layer()
        .with_target(false)
        .with_writer(move || sink.clone());
    let lines = match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Libraries are not heard at any level: their lines can quote a client's SQL.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let limit = RateLimit::default();
    let subscriber = tracing_subscriber::registry()
        .with(lines)
        .with(limit.clone())
        .with(ours);
    tracing::subscriber::set_global_default(subscriber)?;

    let renewed = limit.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(PERIOD).await;
            renewed.renew();
        }
    });
    Ok(Logs { queue, limit })
}

impl Logs {
    /// Waits, but not for long, until every line so far has been written.
    pub async fn flush(self) {
        self.limit.renew();
        let (done, flushed) = oneshot::channel();
        if self.queue.try_send(Message::Flush(done)).is_ok() {
            let _ = tokio::time::timeout(Duration::from_secs(2), flushed).await;
        }
    }
}

/// Is handed one whole line at a time.
#[derive(Clone)]
struct Sink(SyncSender<Message>);

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A name chosen by a client must not be able to begin a line of its own.
        let unbroken = |byte: &u8| {
            if matches!(byte, b'\n' | b'\r') {
                b' '
            } else {
                *byte
            }
        };
        let text = line.trim_ascii_end().iter().map(unbroken).chain(*b"\n");
        let _ = self.0.try_send(Message::Line(text.collect()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The lines of each call site in this period.
#[derive(Clone, Default)]
struct RateLimit(Arc<Mutex<HashMap<Identifier, (&'static Metadata<'static>, u64)>>>);

impl RateLimit {
    /// Begins a new period, and owns up to what was left out of the last.
    fn renew(&self) {
        let counts = std::mem::take(&mut *self.0.lock());
        for (site, count) in counts.into_values().filter(|(_, count)| *count > LINES) {
            let source = site.module_path();
            tracing::warn!(lines = count - LINES, source, "left out similar log lines");
        }
    }
}

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event, _: Context<S>) -> bool {
        let site = event.metadata();
        let mut counts = self.0.lock();
        let (_, count) = counts.entry(site.callsite()).or_insert((site, 0));
        *count += 1;
        *count <= LINES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_stays_one_line_and_a_full_backlog_does_not_block() {
        let (queue, messages) = sync_channel(1);
        let mut sink = Sink(queue);
        sink.write_all(b"user=a\r\nINFO forged\n").unwrap();
        sink.write_all(b"dropped\n").unwrap();
        assert!(
            matches!(messages.try_recv(), Ok(Message::Line(line)) if line == b"user=a  INFO forged\n")
        );
        assert!(messages.try_recv().is_err());
    }
}
