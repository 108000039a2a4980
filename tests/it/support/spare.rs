//! A server to kill, freeze or fill, which tests take in turns so that few need to be started.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::{Db, Flavor, Server};

/// `test` must leave the server as it found it. After one that fails, the next gets a new server.
pub async fn on_spare_server(flavor: Flavor, test: impl AsyncFnOnce(&Db)) {
    static SPARE: [Mutex<Option<Arc<Server>>>; 2] = [const { Mutex::const_new(None) }; 2];
    let mut place = SPARE[flavor as usize].lock().await;
    let server = match place.take() {
        Some(server) => server,
        None => Arc::new(Server::start(flavor, &[]).await),
    };
    test(&Db::on(server.clone()).await).await;
    *place = Some(server);
}
