//! An upstream that does as its test says, on UDP and TCP.

use std::io::ErrorKind;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::rdata::SOA;
use hickory_proto::rr::{Name, RData, Record};

use super::{Tcp, eventually, loopback};

#[derive(Clone)]
pub(crate) struct Request {
    pub message: Message,
    pub tcp: bool,
    pub peer: SocketAddr,
}

impl Request {
    pub(crate) fn name(&self) -> String {
        self.message.queries[0].name.to_ascii()
    }

    pub(crate) fn is_probe(&self) -> bool {
        self.name() == "."
    }
}

pub(crate) fn address_record(request: &Request, ttl: u32, address: [u8; 4]) -> Record {
    Record::from_rdata(
        request.message.queries[0].name.clone(),
        ttl,
        RData::A(std::net::Ipv4Addr::from(address).into()),
    )
}

pub(crate) fn answer(request: &Request, records: impl IntoIterator<Item = Record>) -> Message {
    let mut reply = Message::response(request.message.metadata.id, OpCode::Query);
    reply.metadata.recursion_available = true;
    reply
        .add_queries(request.message.queries.clone())
        .add_answers(records);
    reply
}

/// With an SOA of TTL 60 and minimum 20.
pub(crate) fn deny(request: &Request, code: ResponseCode) -> Message {
    let mut reply = answer(request, []);
    reply.metadata.response_code = code;
    reply.add_authority(Record::from_rdata(
        Name::root(),
        60,
        RData::SOA(SOA::new(Name::root(), Name::root(), 1, 1, 1, 1, 20)),
    ));
    reply
}

pub(crate) struct Mock {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
    connections: Arc<Mutex<Vec<TcpStream>>>,
}

impl Mock {
    /// Gives every name the address `192.0.2.<last>`, for a minute.
    pub(crate) fn constant(last: u8) -> Self {
        Self::new(move |request| {
            Some(answer(
                request,
                [address_record(request, 60, [192, 0, 2, last])],
            ))
        })
    }

    pub(crate) fn silent() -> Self {
        Self::new(|_| None)
    }

    pub(crate) fn new(
        respond: impl Fn(&Request) -> Option<Message> + Send + Sync + 'static,
    ) -> Self {
        Self::raw(move |request| {
            respond(request)
                .iter()
                .map(|reply| reply.to_vec().unwrap())
                .collect()
        })
    }

    /// `respond` gives the packets to send. Each request has a thread, so it may wait.
    pub(crate) fn raw(respond: impl Fn(&Request) -> Vec<Vec<u8>> + Send + Sync + 'static) -> Self {
        Self::raw_at(loopback(1054), respond)
    }

    pub(crate) fn raw_at(
        address: SocketAddr,
        respond: impl Fn(&Request) -> Vec<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        // A new IPv6 address cannot be bound until a kernel thread has run, even with DAD off.
        let mut listener = None;
        eventually(&format!("{address} is a local address"), || {
            listener = match TcpListener::bind(address) {
                Err(error) if error.kind() == ErrorKind::AddrNotAvailable => None,
                bound => Some(bound.unwrap()),
            };
            listener.is_some()
        });
        Self::start(address, listener, respond)
    }

    /// Its TCP port is closed.
    pub(crate) fn udp_only(respond: impl Fn(&Request) -> Message + Send + Sync + 'static) -> Self {
        Self::start(loopback(1054), None, move |request| {
            vec![respond(request).to_vec().unwrap()]
        })
    }

    fn start(
        address: SocketAddr,
        listener: Option<TcpListener>,
        respond: impl Fn(&Request) -> Vec<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        let mock = Self {
            address,
            requests: Arc::default(),
            connections: Arc::default(),
        };
        let requests = Arc::clone(&mock.requests);
        let handle = Arc::new(move |packet: &[u8], tcp, peer| {
            let request = Request {
                message: Message::from_vec(packet).unwrap(),
                tcp,
                peer,
            };
            requests.lock().unwrap().push(request.clone());
            respond(&request)
        });

        let socket = Arc::new(UdpSocket::bind(mock.address).unwrap());
        let on_udp = Arc::clone(&handle);
        socket2::SockRef::from(&*socket)
            .set_recv_buffer_size(4 << 20)
            .unwrap();
        spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok((len, peer)) = socket.recv_from(&mut buffer) {
                let socket = Arc::clone(&socket);
                let handle = Arc::clone(&on_udp);
                spawn(move || {
                    handle(&buffer[..len], false, peer)
                        .iter()
                        .try_for_each(|reply| socket.send_to(reply, peer).map(drop))
                });
            }
        });

        let Some(listener) = listener else {
            return mock;
        };
        let connections = Arc::clone(&mock.connections);
        spawn(move || {
            while let Ok((stream, peer)) = listener.accept() {
                stream.set_nodelay(true).unwrap();
                connections
                    .lock()
                    .unwrap()
                    .push(stream.try_clone().unwrap());
                let writer = Arc::new(Mutex::new(Tcp(stream.try_clone().unwrap())));
                let handle = Arc::clone(&handle);
                spawn(move || {
                    let mut reader = Tcp(stream);
                    while let Ok(packet) = reader.receive() {
                        let writer = Arc::clone(&writer);
                        let handle = Arc::clone(&handle);
                        spawn(move || {
                            handle(&packet, true, peer)
                                .iter()
                                .try_for_each(|reply| writer.lock().unwrap().send(reply))
                        });
                    }
                });
            }
        });
        mock
    }

    /// What it was asked, less the agent's probes and its own checks.
    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|request| !request.is_probe())
            .filter(|request| {
                !["nodens-loop-", "nodens-check-"]
                    .iter()
                    .any(|it| request.name().starts_with(it))
            })
            .cloned()
            .collect()
    }

    pub(crate) fn count(&self) -> usize {
        self.requests().len()
    }

    pub(crate) fn close_connections(&self) {
        for connection in self.connections.lock().unwrap().drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}
