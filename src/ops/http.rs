//! The HTTP port: probes, metrics and the dashboard. Nothing here changes anything.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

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
    let places = Arc::new(Semaphore::new(CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let exchange = http1::Builder::new().keep_alive(false).serve_connection(
            TokioIo::new(stream),
            TowerToHyperService::new(routes.clone()),
        );
        tokio::spawn(async move {
            let _ = tokio::time::timeout(CONNECTION_TIME, exchange).await;
            drop(place);
        });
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
