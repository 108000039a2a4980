//! The read-only dashboard: three static files, and the JSON that they poll.

mod snapshot;
mod timeline;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use tokio::sync::Mutex;

use crate::Proxy;
use timeline::Timeline;

/// However many people watch, the proxy's state is read this often at most.
const FRESH: Duration = Duration::from_millis(500);

const HEADERS: [(HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

struct Dashboard {
    proxy: Arc<Proxy>,
    timeline: Arc<Timeline>,
    latest: Mutex<Option<(Instant, Bytes)>>,
}

pub(super) fn routes(proxy: Arc<Proxy>) -> Router {
    let dashboard = Arc::new(Dashboard {
        timeline: Timeline::start(proxy.clone()),
        proxy,
        latest: Mutex::default(),
    });
    let file = |kind: &'static str, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route(
            "/",
            file("text/html; charset=utf-8", include_str!("index.html")),
        )
        .route(
            "/style.css",
            file("text/css; charset=utf-8", include_str!("style.css")),
        )
        .route(
            "/app.js",
            file("text/javascript; charset=utf-8", include_str!("app.js")),
        )
        .route("/state.json", get(state))
        .route_layer(middleware::from_fn_with_state(dashboard.clone(), guard))
        .with_state(dashboard)
}

async fn state(State(dashboard): State<Arc<Dashboard>>) -> impl IntoResponse {
    let mut latest = dashboard.latest.lock().await;
    let json = match &*latest {
        Some((taken, json)) if taken.elapsed() < FRESH => json.clone(),
        _ => {
            let json = snapshot::take(&dashboard.proxy, &dashboard.timeline).await;
            latest
                .insert((Instant::now(), json.to_string().into()))
                .1
                .clone()
        }
    };
    ([(header::CONTENT_TYPE, "application/json")], json)
}

/// A web page can point a name of its own at this port and then read it as its own origin. The
/// Host header is what gives that away.
async fn guard(State(dashboard): State<Arc<Dashboard>>, request: Request, next: Next) -> Response {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| host.to_str().ok());
    if !host.is_some_and(|host| is_ours(host, &dashboard.proxy.settings.http_hosts)) {
        let why = "The dashboard does not answer to this host name. Add it to http_hosts.\n";
        return (StatusCode::FORBIDDEN, HEADERS, why).into_response();
    }
    (HEADERS, next.run(request).await).into_response()
}

fn is_ours(host: &str, names: &[String]) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let host = authority.host().trim_end_matches('.');
    let mut names = names.iter().map(String::as_str).chain(["localhost"]);
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || names.any(|name| name.eq_ignore_ascii_case(host))
}
