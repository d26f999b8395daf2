//! Asking a DNS server who it is (RFC 4892).

use std::io::{self, Read as _, Write as _};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use nodens_wire::Transport;

const TIMEOUT: Duration = Duration::from_secs(2);
/// `id.server CH TXT`, with the id 1.
const QUERY: &[u8] = b"\0\x01\0\0\0\x01\0\0\0\0\0\0\x02id\x06server\0\0\x10\0\x03";
/// From the end of the question to the text: a pointer, the record's fields, and the text's length.
const TO_TEXT: usize = 2 + 10 + 1;

/// Such as `nodens 0.3.0 on worker-7`. `None` if the server is another. This blocks.
pub(crate) fn of_nodens(server: SocketAddr, transport: Transport) -> io::Result<Option<String>> {
    let reply = exchange(server, transport, QUERY)?;
    let text = reply.get(QUERY.len() + TO_TEXT..).unwrap_or_default();
    Ok(text
        .starts_with(b"nodens ")
        .then(|| text.escape_ascii().to_string()))
}

pub(crate) fn exchange(
    server: SocketAddr,
    transport: Transport,
    query: &[u8],
) -> io::Result<Vec<u8>> {
    let mut reply = vec![0; u16::MAX.into()];
    let len = if transport == Transport::Udp {
        let socket = match server {
            SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
            SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
        }?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.connect(server)?;
        socket.send(query)?;
        socket.recv(&mut reply)?
    } else {
        let mut stream = TcpStream::connect_timeout(&server, TIMEOUT)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        let mut prefix = u16::try_from(query.len())
            .map_err(io::Error::other)?
            .to_be_bytes();
        stream.write_all(&[&prefix, query].concat())?;
        stream.read_exact(&mut prefix)?;
        let len = u16::from_be_bytes(prefix).into();
        stream.read_exact(&mut reply[..len])?;
        len
    };
    reply.truncate(len);
    Ok(reply)
}
