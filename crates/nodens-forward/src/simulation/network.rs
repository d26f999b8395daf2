//! Name servers that follow a script, packet by packet. Times are in milliseconds from the start.

use std::cell::RefCell;
use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use nodens_wire::{Answer, Name, Query};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _, DuplexStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

/// As many connections as a stock unbound serves. Further ones wait in its backlog.
const PIPELINED_CONNECTIONS: usize = 10;
/// The packets that a rate limit lets through at once.
const BUCKET: u64 = 50;

thread_local! {
    /// By their port.
    pub(super) static SERVERS: RefCell<Vec<Arc<Server>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Says {
    Address,
    Negative,
    Servfail,
    /// REFUSED, in a header with nothing after it.
    BareRefusal,
    Referral,
    Nothing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Speaks {
    #[default]
    Udp,
    /// It takes any number of connections, and answers each in order, as CoreDNS does.
    TcpInOrder,
    /// It takes few, and answers out of order, as unbound does.
    TcpPipelined,
}

#[derive(Clone, Debug)]
pub(super) struct Outage {
    pub during: Range<u64>,
    /// Whether its port is closed. Otherwise datagrams vanish, and connections stand still.
    pub refuses: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Script {
    pub speaks: Speaks,
    /// The round trip of a probe.
    pub distance: u64,
    /// For the name `N.example` and those beneath it: what it says, after how much more time, and
    /// with what TTL. It never answers any other name.
    pub names: Vec<(Says, u64, u32)>,
    pub outages: Vec<Outage>,
    /// When every open connection dies without a word.
    pub connections_die_at: Option<u64>,
    /// It drops the datagrams above so many a second.
    pub rate_limit: Option<u64>,
    /// One datagram in so many is lost.
    pub loses_one_in: Option<u64>,
}

impl Script {
    pub(super) fn answers(&self, name: usize) -> bool {
        matches!(self.names[name].0, Says::Address | Says::Negative)
    }

    pub(super) fn fails(&self, name: usize) -> bool {
        !self.answers(name) && self.names[name].0 != Says::Nothing
    }

    pub(super) fn is_up_throughout(&self, time: Range<u64>) -> bool {
        let is_apart = |during: &Range<u64>| during.end <= time.start || time.end < during.start;
        self.outages.iter().all(|outage| is_apart(&outage.during))
    }

    pub(super) fn is_steady_throughout(&self, time: &Range<u64>) -> bool {
        let edges = self.outages.iter();
        let edges = edges.flat_map(|outage| [outage.during.start, outage.during.end]);
        (edges.chain(self.connections_die_at)).all(|edge| !time.contains(&edge))
    }
}

#[derive(Clone, Default)]
pub(super) struct Log {
    /// When each query came, and the `N` of its name. Probes and unknown names have none.
    pub queries: Vec<(u64, Option<usize>)>,
    pub most_connections: usize,
    connections: usize,
    /// In thousandths of a packet, as of the last query.
    bucket_used: u64,
}

pub(crate) struct Server {
    number: u8,
    script: Script,
    start: Instant,
    slots: Semaphore,
    pub(super) log: Mutex<Log>,
}

impl Server {
    pub(super) fn new(number: u8, script: Script) -> Arc<Self> {
        let slots = match script.speaks {
            Speaks::TcpPipelined => PIPELINED_CONNECTIONS,
            _ => Semaphore::MAX_PERMITS,
        };
        Arc::new(Self {
            number,
            script,
            start: Instant::now(),
            slots: Semaphore::new(slots),
            log: Mutex::default(),
        })
    }

    pub(crate) fn at(address: SocketAddr) -> Arc<Self> {
        SERVERS.with_borrow(|servers| Arc::clone(&servers[usize::from(address.port())]))
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_millis().try_into().unwrap()
    }

    fn outage(&self) -> Option<&Outage> {
        let mut outages = self.script.outages.iter();
        outages.find(|outage| outage.during.contains(&self.now()))
    }

    fn check_port(&self) -> io::Result<()> {
        match self.outage() {
            Some(Outage { refuses: true, .. }) => Err(io::ErrorKind::ConnectionRefused.into()),
            _ => Ok(()),
        }
    }

    /// Logs the query, and returns its reply with the time that it takes.
    fn reply(&self, packet: &[u8]) -> Option<(Vec<u8>, Duration)> {
        let name = Query::parse(packet).unwrap().question.name;
        let labels: Vec<_> = name.labels().map(String::from_utf8_lossy).collect();
        let number = labels.iter().rev().nth(1).and_then(|n| n.parse().ok());
        self.log.lock().queries.push((self.now(), number));
        let (says, delay, ttl) = match number {
            _ if name == Name::ROOT => (Says::BareRefusal, 0, 0),
            Some(number) => self.script.names[number],
            None => return None,
        };
        // The author is in the last byte of the address, or of the SOA's minimum.
        let soa = [&[0; 20][..], &[1, self.number]].concat();
        let (rcode, counts, rtype, data): (u8, [u8; 3], u8, &[u8]) = match says {
            Says::Address => (0, [1, 1, 0], 1, &[192, 0, 2, self.number]),
            Says::Negative => (3, [1, 0, 1], 6, &soa),
            Says::Referral => (0, [1, 0, 1], 2, &[0]),
            Says::Servfail => (2, [1, 0, 0], 0, &[]),
            Says::BareRefusal => (5, [0, 0, 0], 0, &[]),
            Says::Nothing => return None,
        };
        let mut reply = vec![packet[0], packet[1], 0x80, rcode];
        reply.extend(counts.into_iter().chain([0]).flat_map(|count| [0, count]));
        if counts[0] > 0 {
            reply.extend(&packet[12..][..name.as_bytes().len() + 4]);
        }
        if !data.is_empty() {
            reply.extend([0xc0, 12, 0, rtype, 0, 1]);
            reply.extend(ttl.to_be_bytes());
            reply.extend([0, u8::try_from(data.len()).unwrap()]);
            reply.extend(data);
        }
        Some((reply, Duration::from_millis(delay)))
    }

    /// Whether the datagram that comes now gets past the rate limit and the random loss.
    fn lets_through(&self) -> bool {
        let mut log = self.log.lock();
        let scatter = scatter(log.queries.len() as u64);
        let is_lost = (self.script.loses_one_in).is_some_and(|n| scatter.is_multiple_of(n));
        let Some(limit) = self.script.rate_limit else {
            return !is_lost;
        };
        let since_last = self.now() - log.queries.last().map_or(0, |(at, _)| *at);
        log.bucket_used = log.bucket_used.saturating_sub(since_last * limit);
        let has_room = log.bucket_used + 1000 <= BUCKET * 1000;
        log.bucket_used += if has_room { 1000 } else { 0 };
        has_room && !is_lost
    }

    pub(crate) fn receive_datagram(
        self: &Arc<Self>,
        packet: &[u8],
        port: mpsc::UnboundedSender<io::Result<Vec<u8>>>,
    ) {
        let gets_through = self.lets_through() && self.outage().is_none();
        let reply = self.reply(packet).filter(|_| gets_through);
        if let Err(refused) = self.check_port() {
            let _ = port.send(Err(refused));
        } else if let Some((reply, delay)) = reply {
            let server = Arc::clone(self);
            tokio::spawn(async move {
                sleep(Duration::from_millis(server.script.distance) + delay).await;
                if server.outage().is_none() {
                    let _ = port.send(Ok(reply));
                }
            });
        }
    }

    pub(crate) async fn accept(self: Arc<Self>) -> io::Result<DuplexStream> {
        self.check_port()?;
        sleep(Duration::from_millis(self.script.distance)).await;
        let (theirs, ours) = tokio::io::duplex(1 << 20);
        tokio::spawn(async move {
            {
                let mut log = self.log.lock();
                log.connections += 1;
                log.most_connections = log.most_connections.max(log.connections);
            }
            let _ = Arc::clone(&self).serve(ours).await;
            self.log.lock().connections -= 1;
        });
        Ok(theirs)
    }

    /// Ends as soon as the client closes the connection.
    async fn serve(self: Arc<Self>, stream: DuplexStream) -> io::Result<()> {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let (queue, mut queued) = mpsc::unbounded_channel();
        let (done, mut replies) = mpsc::unbounded_channel::<Vec<u8>>();
        let distance = Duration::from_millis(self.script.distance);
        let read = async {
            loop {
                let mut packet = vec![0; reader.read_u16().await?.into()];
                reader.read_exact(&mut packet).await?;
                let _ = queue.send(packet);
            }
        };
        let answer = async {
            let _slot = self.slots.acquire().await;
            while let Some(packet) = queued.recv().await {
                self.outlast_outage().await?;
                match (self.reply(&packet), self.script.speaks) {
                    (Some((reply, mut delay)), speaks) => {
                        if speaks == Speaks::TcpInOrder && !delay.is_zero() {
                            sleep(std::mem::take(&mut delay)).await;
                        }
                        let (done, due) = (done.clone(), Instant::now() + delay + distance);
                        tokio::spawn(async move {
                            sleep_until(due).await;
                            done.send(reply)
                        });
                    }
                    (None, Speaks::TcpInOrder) => std::future::pending().await,
                    (None, _) => {}
                }
            }
            Ok(())
        };
        let write = async {
            while let Some(reply) = replies.recv().await {
                self.outlast_outage().await?;
                writer.write_u16(reply.len().try_into().unwrap()).await?;
                writer.write_all(&reply).await?;
            }
            Ok(())
        };
        let dies_at = self.script.connections_die_at.filter(|&at| self.now() < at);
        let dies_at = self.start + Duration::from_millis(dies_at.unwrap_or(1 << 30));
        let until_death = async {
            let work = async { tokio::try_join!(answer, write).map(drop) };
            match tokio::time::timeout_at(dies_at, work).await {
                Ok(ended) => ended,
                Err(_) => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            ended = read => ended,
            ended = until_death => ended,
        }
    }

    async fn outlast_outage(&self) -> io::Result<()> {
        while let Some(outage) = self.outage() {
            self.check_port()?;
            sleep_until(self.start + Duration::from_millis(outage.during.end)).await;
        }
        Ok(())
    }
}

/// A number that looks random, and is always the same for `n`.
pub(super) fn scatter(n: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(n)
}

pub(super) fn author(answer: &Answer) -> Option<u8> {
    let (_, record) = answer.records(&Name::ROOT).next()?;
    record.rdata.last().copied()
}
