//! Sending queries and probes to one name server. The simulation has a `Client` without sockets.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use nodens_metrics::Counter;
use nodens_wire::{Answer, BadAnswer, Edns, Name, Question, Rcode, Type};
use tokio::time::{Instant, timeout_at};

use super::stream::{ConnectionPool, Open};
use super::udp::SocketPool;
use crate::error::ExchangeError;
use nodens_config::{Protocol, Target};

/// For one question, to one server over one transport (RFC 9520, 3.1).
const MAX_SENDS: u8 = 3;
const RESEND_AFTER: Duration = Duration::from_secs(1);
const PROBE_CONNECTION_AGE: Duration = Duration::from_secs(30);

/// One route's settings for its queries. Routes with other settings may share the server.
#[derive(Clone, Copy)]
pub(crate) struct QueryOptions {
    pub edns: Edns,
    pub max_connection_age: Duration,
}

/// Neither method has a time limit of its own.
pub(crate) trait Client: Send + Sync {
    fn ask<'a>(
        &'a self,
        question: &'a Question,
        options: QueryOptions,
    ) -> BoxFuture<'a, Result<Answer, ExchangeError>>;

    /// Asks for the root's name servers, without recursion. Any reply will do.
    fn probe(&self) -> BoxFuture<'_, Result<(), ExchangeError>>;
}

/// What the clients of all servers share.
#[derive(Clone, Default)]
pub(crate) struct Network {
    sockets: Arc<SocketPool>,
    connections: Open,
}

impl Network {
    pub(crate) fn client(&self, target: &Target, bad_replies: Counter) -> Box<dyn Client> {
        let pool = || ConnectionPool::new(target.clone(), self.connections.clone());
        Box::new(SocketClient {
            target: target.clone(),
            sockets: Arc::clone(&self.sockets),
            connections: pool(),
            probe_connections: pool(),
            bad_replies,
        })
    }
}

struct SocketClient {
    target: Target,
    sockets: Arc<SocketPool>,
    connections: ConnectionPool,
    /// Separate from `connections`, so that no probe waits behind a slow name.
    probe_connections: ConnectionPool,
    bad_replies: Counter,
}

/// One question on its way to one server.
struct Exchange<'a> {
    client: &'a SocketClient,
    question: &'a Question,
    max_connection_age: Duration,
    edns: Edns,
    udp_sends_left: u8,
    stream_sends_left: u8,
}

impl Client for SocketClient {
    fn ask<'a>(
        &'a self,
        question: &'a Question,
        options: QueryOptions,
    ) -> BoxFuture<'a, Result<Answer, ExchangeError>> {
        let exchange = Exchange {
            client: self,
            question,
            max_connection_age: options.max_connection_age,
            edns: options.edns,
            udp_sends_left: MAX_SENDS,
            stream_sends_left: MAX_SENDS,
        };
        Box::pin(exchange.run())
    }

    fn probe(&self) -> BoxFuture<'_, Result<(), ExchangeError>> {
        Box::pin(async {
            let question = Question::new(Name::ROOT, Type::NS);
            if self.target.protocol != Protocol::Udp {
                let packet = question.encode_without_recursion(0);
                let pool = &self.probe_connections;
                let mut sends_left = MAX_SENDS;
                let reply = pool.exchange(&packet, PROBE_CONNECTION_AGE, &mut sends_left);
                return reply.await.map(drop);
            }
            let id = rand::random();
            let socket = self.sockets.connect(self.target.address)?;
            socket.send(&question.encode_without_recursion(id))?;
            while !socket.receive_with(|reply| responds_to(id, reply)).await? {}
            self.sockets.give_back(socket);
            Ok(())
        })
    }
}

/// Only the id and the QR bit are checked, because some servers refuse a probe with a bare header.
fn responds_to(id: u16, packet: &[u8]) -> bool {
    const QR: u8 = 0x80;
    matches!(*packet, [high, low, flags, ..] if [high, low] == id.to_be_bytes() && flags & QR != 0)
}

impl Exchange<'_> {
    async fn run(mut self) -> Result<Answer, ExchangeError> {
        let is_udp = self.client.target.protocol == Protocol::Udp;
        let mut was_refused = false;
        loop {
            let outcome = if is_udp {
                self.over_udp().await
            } else {
                self.over_stream().await
            };
            let is_worth_another = match &outcome {
                // That is how a server from before EDNS says so (RFC 6891, 7).
                Ok(answer) if matches!(answer.rcode, Rcode::FORMERR | Rcode::NOTIMP) => {
                    std::mem::replace(&mut self.edns, Edns::Off) == Edns::On
                }
                // Behind a Service, another source port may well reach another pod.
                Err(ExchangeError::Unreachable(_)) if self.stream_sends_left == MAX_SENDS => {
                    is_udp && !std::mem::replace(&mut was_refused, true)
                }
                _ => false,
            };
            if !is_worth_another || self.udp_sends_left == 0 || self.stream_sends_left == 0 {
                return outcome;
            }
        }
    }

    async fn over_udp(&mut self) -> Result<Answer, ExchangeError> {
        let sockets = &self.client.sockets;
        let socket = sockets.connect(self.client.target.address)?;
        let id = rand::random();
        let packet = self.question.encode(id, self.edns);
        let mut has_tried_tcp = false;
        loop {
            if self.udp_sends_left > 0 {
                self.udp_sends_left -= 1;
                socket.send(&packet)?;
            }
            let resend = Instant::now() + RESEND_AFTER;
            while let Ok(received) = timeout_at(resend, socket.receive(id, self.question)).await {
                let bad = match received? {
                    Ok(answer) => {
                        sockets.give_back(socket);
                        return Ok(answer);
                    }
                    Err(BadAnswer::Truncated) => {
                        sockets.give_back(socket);
                        return self.over_stream().await;
                    }
                    Err(bad) => bad,
                };
                self.client.bad_replies.inc();
                // It may have been cut short without TC. If TCP fails, a good reply may yet come.
                if bad == BadAnswer::Malformed
                    && !std::mem::replace(&mut has_tried_tcp, true)
                    && let Ok(Ok(answer)) = timeout_at(resend, self.over_stream()).await
                {
                    return Ok(answer);
                }
            }
        }
    }

    /// Boxed, so that the usual exchange, over UDP, does not carry its state.
    fn over_stream(&mut self) -> BoxFuture<'_, Result<Answer, ExchangeError>> {
        Box::pin(async {
            let packet = self.question.encode(0, self.edns);
            let pool = &self.client.connections;
            let reply = pool.exchange(
                &packet,
                self.max_connection_age,
                &mut self.stream_sends_left,
            );
            Ok(Answer::parse(&reply.await?, 0, self.question)?)
        })
    }
}
