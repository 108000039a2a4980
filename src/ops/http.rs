//! The HTTP port: probes, metrics and the dashboard. Nothing here changes anything.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::{ACCEPT_PAUSE, dashboard, metrics};
use crate::Proxy;
use crate::backend::Health;

/// With these two, idle or slow HTTP clients cannot use up the descriptors that sessions need.
const CONNECTIONS: usize = 128;
const CONNECTION_TIME: Duration = Duration::from_secs(10);

pub(super) async fn serve(listener: TcpListener, proxy: Arc<Proxy>) {
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .with_state(proxy.clone())
        .merge(dashboard::routes(proxy));
    let mut connections = Vec::<Connection>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        connections.retain(|connection| !connection.task.is_finished());
        // A probe must not wait for a place, so the oldest idle connection gives way, or else the oldest.
        if connections.len() >= CONNECTIONS {
            let idle = connections.iter().position(Connection::is_idle);
            connections.remove(idle.unwrap_or(0)).close().await;
        }
        connections.push(Connection::serve(stream, routes.clone()));
    }
}

/// One client, and its one request.
struct Connection {
    task: JoinHandle<()>,
    has_request: Arc<AtomicBool>,
}

impl Connection {
    fn serve(stream: TcpStream, routes: Router) -> Self {
        let has_request = Arc::new(AtomicBool::new(false));
        let (routes, seen) = (TowerToHyperService::new(routes), has_request.clone());
        let service = service_fn(move |request| {
            seen.store(true, Relaxed);
            routes.call(request)
        });
        let exchange = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        let task = tokio::spawn(async move {
            let _ = tokio::time::timeout(CONNECTION_TIME, exchange).await;
        });
        Self { task, has_request }
    }

    /// Whether it has yet to send the whole head of a request.
    fn is_idle(&self) -> bool {
        !self.has_request.load(Relaxed)
    }

    /// Returns once the descriptor is free.
    async fn close(self) {
        self.task.abort();
        let _ = self.task.await;
    }
}

/// A server that turns the control account away may still serve clients, so that counts as ready.
async fn ready(State(proxy): State<Arc<Proxy>>) -> (StatusCode, &'static str) {
    if proxy.admission.is_closing() {
        (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n")
    } else if matches!(proxy.backend.health(), Health::Unreachable(_)) {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "the server is unreachable\n",
        )
    } else {
        (StatusCode::OK, "ready\n")
    }
}

async fn scrape(State(proxy): State<Arc<Proxy>>) -> Result<impl IntoResponse, StatusCode> {
    const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";
    // With thousands of rules this takes long enough to make the watchdog late.
    match tokio::task::spawn_blocking(|| metrics::render(proxy)).await {
        Ok(Ok(text)) => Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], text)),
        _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
    }
}
