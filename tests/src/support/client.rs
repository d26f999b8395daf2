//! Asking questions over real sockets, with hickory-proto as the independent codec.

use std::io::{self, Read as _, Write as _};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, RecordType};
use socket2::{Domain, Socket, Type};

use super::eventually;

const PATIENCE: Duration = Duration::from_secs(20);

/// `NAME TYPE`, with RD and no EDNS. A name without a final dot is under `cluster.local`.
pub(crate) fn query(question: &str) -> Message {
    let (name, qtype) = question.split_once(' ').unwrap();
    let name = if name.ends_with('.') {
        name.to_owned()
    } else {
        format!("{name}.cluster.local.")
    };
    let mut message = Message::query();
    message.metadata.recursion_desired = true;
    message.add_query(Query::query(
        Name::from_ascii(name).unwrap(),
        qtype.parse().unwrap(),
    ));
    message
}

/// The code unless it is NOERROR, and the answer section in sorted order; or `NODATA`.
pub(crate) fn summary(reply: &Message) -> String {
    let mut parts: Vec<_> = (reply.answers.iter())
        .map(|record| match &record.data {
            RData::SRV(srv) => format!("SRV {} {}", srv.port, srv.target),
            RData::TXT(text) => format!("TXT \"{text}\""),
            data => format!("{} {data}", record.record_type()),
        })
        .map(|text| text.replace(".cluster.local.", ""))
        .collect();
    parts.sort();
    let has_soa = reply
        .authorities
        .iter()
        .any(|record| record.record_type() == RecordType::SOA);
    let code = match reply.metadata.response_code {
        ResponseCode::NoError if !parts.is_empty() => return parts.join(", "),
        ResponseCode::NoError | ResponseCode::NXDomain if !has_soa => {
            "a denial without SOA".to_owned()
        }
        ResponseCode::NoError => "NODATA".to_owned(),
        other => format!("{other:?}").to_uppercase(),
    };
    [vec![code], parts].concat().join(", ")
}

#[derive(Clone, Copy)]
pub(crate) struct Client {
    pub address: SocketAddr,
    source: IpAddr,
}

impl Client {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self {
            address,
            source: if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            },
        }
    }

    /// From whichever address the route has.
    pub(crate) fn routed(address: &str) -> Self {
        let address: SocketAddr = address.parse().unwrap();
        Self {
            address,
            source: if address.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            },
        }
    }

    /// The same server, asked from another address.
    pub(crate) fn from(self, source: IpAddr) -> Self {
        Self { source, ..self }
    }

    pub(crate) fn socket(&self) -> UdpSocket {
        let socket = UdpSocket::bind((self.source, 0)).unwrap();
        socket.connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    pub(crate) fn raw(&self, packet: &[u8]) -> io::Result<Vec<u8>> {
        let socket = self.socket();
        let mut buffer = vec![0; 65536];
        socket.send(packet)?;
        let len = socket.recv(&mut buffer)?;
        Ok(buffer[..len].to_vec())
    }

    #[track_caller]
    pub(crate) fn udp(&self, query: &Message) -> Message {
        let packet = self.raw(&query.to_vec().unwrap()).unwrap();
        assert!(
            packet.len() <= query.max_payload().min(8192).into(),
            "{} bytes are too many",
            packet.len()
        );
        checked(query, Message::from_vec(&packet).unwrap())
    }

    #[track_caller]
    pub(crate) fn tcp(&self, query: &Message) -> Message {
        let mut connection = self.connect().unwrap();
        connection.send(&query.to_vec().unwrap()).unwrap();
        checked(
            query,
            Message::from_vec(&connection.receive().unwrap()).unwrap(),
        )
    }

    pub(crate) fn connect(&self) -> io::Result<Tcp> {
        let socket = Socket::new(Domain::for_address(self.address), Type::STREAM, None)?;
        socket.bind(&SocketAddr::new(self.source, 0).into())?;
        socket.connect_timeout(&self.address.into(), PATIENCE)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_tcp_nodelay(true)?;
        Ok(Tcp(socket.into()))
    }

    /// The [`summary`] of the reply over UDP.
    #[track_caller]
    pub(crate) fn ask(&self, question: &str) -> String {
        summary(&self.udp(&query(question)))
    }

    #[track_caller]
    pub(crate) fn expect(&self, cases: &[(&str, &str)]) {
        for (question, want) in cases {
            assert_eq!(self.ask(question), *want, "{question}");
        }
    }

    #[track_caller]
    pub(crate) fn await_answer(&self, question: &str, want: &str) {
        eventually(&format!("{question} gives {want}"), || {
            self.ask(question) == want
        });
    }
}

#[track_caller]
fn checked(query: &Message, reply: Message) -> Message {
    let spelling = |message: &Message| {
        message
            .queries
            .iter()
            .map(|asked| asked.name.to_ascii())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (reply.metadata.id, &reply.queries, spelling(&reply)),
        (query.metadata.id, &query.queries, spelling(query))
    );
    assert_eq!(reply.edns.is_some(), query.edns.is_some());
    reply
}

pub(crate) struct Tcp(pub TcpStream);

impl Tcp {
    pub(crate) fn send(&mut self, packet: &[u8]) -> io::Result<()> {
        self.0
            .write_all(&[&u16::try_from(packet.len()).unwrap().to_be_bytes(), packet].concat())
    }

    pub(crate) fn receive(&mut self) -> io::Result<Vec<u8>> {
        let mut prefix = [0; 2];
        self.0.read_exact(&mut prefix)?;
        let mut packet = vec![0; u16::from_be_bytes(prefix).into()];
        self.0.read_exact(&mut packet).map(|()| packet)
    }
}
