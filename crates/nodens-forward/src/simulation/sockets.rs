//! Stands in for the crate's `sockets`, and leads to the simulated servers.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use nodens_config::Target;
use tokio::io::DuplexStream;
use tokio::sync::{Mutex, mpsc};

use crate::simulation::network::Server;

pub(crate) async fn connect(target: &Target) -> io::Result<DuplexStream> {
    Server::at(target.address).accept().await
}

#[derive(Default)]
pub(crate) struct SocketPool;

pub(crate) struct UpstreamSocket {
    server: Arc<Server>,
    port: mpsc::UnboundedSender<io::Result<Vec<u8>>>,
    received: Mutex<mpsc::UnboundedReceiver<io::Result<Vec<u8>>>>,
}

#[expect(
    clippy::unused_self,
    clippy::unnecessary_wraps,
    reason = "the signatures are those of real sockets"
)]
impl SocketPool {
    pub(crate) fn connect(&self, address: SocketAddr) -> io::Result<UpstreamSocket> {
        let (port, received) = mpsc::unbounded_channel();
        Ok(UpstreamSocket {
            server: Server::at(address),
            port,
            received: Mutex::new(received),
        })
    }

    pub(crate) fn give_back(&self, _: UpstreamSocket) {}
}

impl UpstreamSocket {
    #[expect(clippy::unnecessary_wraps, reason = "a real socket can fail")]
    pub(crate) fn send(&self, packet: &[u8]) -> io::Result<()> {
        self.server.receive_datagram(packet, self.port.clone());
        Ok(())
    }

    pub(crate) async fn receive_with<T>(&self, parse: impl Fn(&[u8]) -> T) -> io::Result<T> {
        let packet = self
            .received
            .lock()
            .await
            .recv()
            .await
            .expect("the socket is open")?;
        Ok(parse(&packet))
    }
}
