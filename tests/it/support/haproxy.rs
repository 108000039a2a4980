//! HAProxy in TCP mode: a relay that understands nothing, to compare the proxy with.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use tokio::net::TcpStream;

use super::{Process, eventually, free_port, scratch};

pub struct HaProxy {
    pub address: SocketAddr,
    #[allow(dead_code)] // Only the benchmarks look at it.
    pub process: Process,
}

impl HaProxy {
    /// With one thread.
    pub async fn start(backend: SocketAddr) -> Self {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        let dir = scratch();
        let config = dir.path().join("haproxy.cfg");
        let text = format!(
            "global\n nbthread 1\n maxconn 6000\n\
             listen mysql\n mode tcp\n timeout connect 1m\n timeout client 1h\n timeout server 1h\n \
             bind {address}\n server only {backend}\n"
        );
        fs::write(&config, text).unwrap();
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let process = Process::spawn(
            Command::new("haproxy")
                .env("PATH", path)
                .arg("-f")
                .arg(config),
        );
        eventually("HAProxy to listen", async || {
            assert!(process.status().is_none(), "{}", process.log());
            TcpStream::connect(address).await.is_ok()
        })
        .await;
        Self { address, process }
    }
}
