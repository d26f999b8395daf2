//! Asking whichever server answers at an address: an older agent, or the cluster's DNS.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use nodens_control::identity;
use tokio::net::UdpSocket;

/// `None` if no reply comes in time.
pub(crate) async fn ask(server: SocketAddr, query: &[u8], limit: Duration) -> Option<Vec<u8>> {
    let socket = match server {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)).await,
    };
    let socket = socket.ok()?;
    socket.connect(server).await.ok()?;
    socket.send(query).await.ok()?;
    let mut reply = Vec::with_capacity(nodens_wire::MAX_UDP.into());
    let received = tokio::time::timeout(limit, socket.recv_buf(&mut reply)).await;
    received.ok()?.ok().map(|_| reply)
}

/// `None` if nothing answers.
pub(crate) async fn is_nodens(server: SocketAddr) -> Option<bool> {
    let reply = ask(server, identity::QUERY, Duration::from_millis(500)).await?;
    Some(identity::in_reply(&reply).is_some())
}
