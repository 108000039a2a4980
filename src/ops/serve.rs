//! The life of the process: start, reload on SIGHUP, drain on SIGTERM.

use std::sync::Arc;

use anyhow::{Context, bail};
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::console::Console;
use super::{http, logs};
use crate::config::{Flags, Settings};
use crate::{Proxy, SettingsSource};

/// Runs the proxy until it is told to stop.
pub async fn serve(flags: Flags) -> anyhow::Result<()> {
    let settings = flags.load()?;
    let logs = logs::start(settings.log_format, settings.log_level)?;
    let outcome = run(flags, settings).await;
    logs.flush().await;
    outcome
}

async fn run(flags: Flags, settings: Settings) -> anyhow::Result<()> {
    // Caught from the first moment, since by default each of these ends the process.
    let mut hangup = signal(SignalKind::hangup())?;
    let mut stop = StopSignals([
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    ]);

    let mut web = None;
    if let Some(address) = settings.http {
        let bound = TcpListener::bind(address).await;
        web = Some(bound.with_context(|| format!("cannot serve HTTP on {address}"))?);
    }
    let source = reread(flags, settings.clone());
    let proxy = Arc::new(Proxy::start(settings, source).await?);
    let console = Console::start(&proxy.settings.console, proxy.wlm.clone())?;

    if let Some(listener) = web {
        tracing::info!("http on {}", listener.local_addr()?);
        tokio::spawn(http::serve(listener, proxy.clone()));
    }
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        server = %proxy.settings.backend.endpoint,
        console = %proxy.settings.console.display(),
        "listening on {}",
        proxy.address
    );

    let reloaded = proxy.clone();
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            reloaded.reload().await;
        }
    });

    stop.next().await;
    let grace = humantime::format_duration(proxy.settings.shutdown_grace);
    tracing::info!(sessions = proxy.admission.sessions(), %grace, "shutting down");
    tokio::select! {
        () = proxy.drain() => {}
        () = stop.next() => bail!("stopped by a second signal, before the sessions had finished"),
    }
    drop(console);
    tracing::info!("stopped");
    Ok(())
}

/// SIGTERM and SIGINT, which mean the same.
struct StopSignals([Signal; 2]);

impl StopSignals {
    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

fn reread(flags: Flags, running: Settings) -> SettingsSource {
    Box::new(move || {
        let mut settings = flags.load().map_err(|error| error.to_string())?;
        for setting in settings.keep_fixed(&running) {
            tracing::warn!(setting, "this setting has changed, and takes a restart");
        }
        Ok(settings)
    })
}
