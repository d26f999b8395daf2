//! One exchange with a DNS server, for the commands that must know who answers.

use std::io::{self, Read as _, Write as _};
use std::net::SocketAddr;
use std::time::Duration;

use nodens_control::identity;
use nodens_wire::Transport;
use socket2::{Domain, Socket, Type};

const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct Way {
    pub server: SocketAddr,
    pub transport: Transport,
    /// Of the packets, if not the system's own.
    pub ttl: Option<u32>,
}

impl Way {
    /// Such as `nodens 0.3.0 on worker-7`. `None` if the server is another. This blocks.
    pub(crate) fn nodens(self) -> io::Result<Option<String>> {
        Ok(identity::in_reply(&self.exchange(identity::QUERY)?))
    }

    pub(crate) fn exchange(self, query: &[u8]) -> io::Result<Vec<u8>> {
        let is_udp = self.transport == Transport::Udp;
        let kind = if is_udp { Type::DGRAM } else { Type::STREAM };
        let mut socket = Socket::new(Domain::for_address(self.server), kind, None)?;
        match self.ttl {
            Some(ttl) if self.server.is_ipv4() => socket.set_ttl_v4(ttl)?,
            Some(ttl) => socket.set_unicast_hops_v6(ttl)?,
            None => {}
        }
        socket.connect_timeout(&self.server.into(), TIMEOUT)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        let mut reply = vec![0; u16::MAX.into()];
        let len = if is_udp {
            socket.send(query)?;
            socket.read(&mut reply)?
        } else {
            let mut prefix = u16::try_from(query.len())
                .map_err(io::Error::other)?
                .to_be_bytes();
            socket.write_all(&[&prefix, query].concat())?;
            socket.read_exact(&mut prefix)?;
            let len = u16::from_be_bytes(prefix).into();
            socket.read_exact(&mut reply[..len])?;
            len
        };
        reply.truncate(len);
        Ok(reply)
    }
}
