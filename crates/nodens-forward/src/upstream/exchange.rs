//! One question, or one probe, on its way to one name server. Neither has a time limit of its own.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nodens_wire::{
    Answer, AnswerKind, BadAnswer, Edns, Name, Owners, Question, Rcode, Reason, Type,
};
use tokio::time::{sleep, timeout};

use super::Query;
use super::name_server::NameServer;
use super::stream::StreamQuery;
use crate::error::{ExchangeError, Failure};
use crate::now;
use crate::sockets::UpstreamSocket;
use nodens_config::Protocol;

/// For one question, to one server over one transport (RFC 9520, 3.1).
pub(super) const MAX_SENDS: usize = 3;
pub(super) const RESEND_AFTER: Duration = Duration::from_secs(1);
/// A server that was only slow answers every copy of a query within this time of each other.
const LOSS_CHECK: Duration = Duration::from_millis(50);

/// One route's settings for its queries. Routes with other settings may share the server.
#[derive(Clone, Copy)]
pub(super) struct QueryOptions {
    pub edns: Edns,
    pub owners: Owners,
    pub timeout: Duration,
    pub max_connection_age: Duration,
}

struct Exchange<'a> {
    server: &'a Arc<NameServer>,
    query: &'a Query,
    options: QueryOptions,
    udp_sends_left: usize,
    has_used_stream: bool,
}

/// Asks, and learns from the outcome. The caller has waited for room under the rate limit.
pub(super) async fn ask(
    server: &Arc<NameServer>,
    query: &Query,
    options: QueryOptions,
) -> Result<Answer, Failure> {
    let sent = now();
    let mut exchange = Exchange {
        server,
        query,
        options,
        udp_sends_left: MAX_SENDS,
        has_used_stream: false,
    };
    match exchange.run().await {
        Ok(answer) => {
            let took = now() - sent;
            server.metrics.replied(answer.rcode, took);
            server.health().time_query(took);
            Failure::check(answer)
        }
        Err(ExchangeError::OverLimit) if server.is_down() => Err(Reason::UpstreamTimeout.into()),
        Err(ExchangeError::OverLimit) => {
            server.pacer.rate.lock().last_wait = Some(now());
            Err(ExchangeError::OverLimit.into())
        }
        Err(error) => {
            server.metrics.failures.inc();
            server.doubt(sent);
            Err(error.into())
        }
    }
}

/// Asks for the root's name servers, without recursion. It takes any reply that would end a query's wait.
pub(super) async fn probe(server: &NameServer) -> Result<(), ExchangeError> {
    let question = Question::new(Name::ROOT, Type::NS);
    if server.target.protocol != Protocol::Udp {
        let probe = StreamQuery {
            packet: &question.encode_without_recursion(0),
            client: None,
            max_connection_age: Duration::MAX,
            is_probe: true,
        };
        return probe.exchange(server).await.map(drop);
    }
    let id = rand::random();
    let socket = server.shared.sockets.connect(server.target.address)?;
    server.pacer.sent(1);
    socket.send(&question.encode_without_recursion(id))?;
    let is_unrelated =
        |reply: &[u8]| Answer::parse(reply, id, &question) == Err(BadAnswer::Unrelated);
    while socket.receive_with(is_unrelated).await? {}
    server.shared.sockets.give_back(socket);
    Ok(())
}

impl Exchange<'_> {
    async fn run(&mut self) -> Result<Answer, ExchangeError> {
        let is_udp = self.server.target.protocol == Protocol::Udp;
        let mut was_refused = false;
        loop {
            let outcome = if is_udp {
                self.over_udp().await
            } else {
                Box::pin(self.over_stream()).await
            };
            let is_worth_another = match &outcome {
                // That is how a server from before EDNS says so (RFC 6891, 7).
                Ok(answer) if matches!(answer.rcode, Rcode::FORMERR | Rcode::NOTIMP) => {
                    std::mem::replace(&mut self.options.edns, Edns::Off) == Edns::On
                }
                // Behind a Service, another source port may well reach another pod.
                Err(ExchangeError::Unreachable(_)) if !self.has_used_stream => {
                    !std::mem::replace(&mut was_refused, true)
                }
                _ => false,
            };
            if !is_worth_another || self.udp_sends_left == 0 {
                return outcome;
            }
            self.room().await;
        }
    }

    /// Waits until another packet may go. Boxed, so that the usual exchange does not carry its state.
    async fn room(&self) {
        Box::pin(self.server.pacer.room(self.query.client(), Duration::MAX)).await;
    }

    async fn over_udp(&mut self) -> Result<Answer, ExchangeError> {
        let reply = self.datagrams().await?;
        // What came is given if TCP brings nothing better in this time.
        let patience = match &reply {
            Ok(answer) if !answer.truncated => return Ok(reply?),
            Ok(answer) if answer.kind == AnswerKind::Positive => self.options.timeout / 2,
            Ok(_) => Duration::MAX,
            // It may have been cut short without TC.
            Err(_) => {
                self.server.metrics.bad_replies.inc();
                RESEND_AFTER
            }
        };
        self.room().await;
        match Box::pin(timeout(patience, self.over_stream())).await {
            Ok(Ok(whole)) if !whole.rcode.is_failure() => Ok(whole),
            Ok(Err(ExchangeError::OverLimit)) => Err(ExchangeError::OverLimit),
            _ => Ok(reply?),
        }
    }

    /// The first reply that is not unrelated. Each send has an id of its own, which tells a lost
    /// packet from a slow name.
    async fn datagrams(&mut self) -> Result<Result<Answer, BadAnswer>, ExchangeError> {
        let (server, query, owners) = (self.server, self.query, self.options.owners);
        let socket = server.shared.sockets.connect(server.target.address)?;
        let mut sends = Vec::with_capacity(1);
        loop {
            let id: u16 = rand::random();
            sends.push((id, now()));
            self.udp_sends_left -= 1;
            server.pacer.sent(1);
            socket.send(&query.question.encode(id, self.options.edns))?;
            let parse = |packet: &[u8]| {
                let at =
                    (sends.iter()).position(|(id, _)| packet.starts_with(&id.to_be_bytes()))?;
                let reply = Answer::parse_with(packet, sends[at].0, &query.question, owners);
                (reply != Err(BadAnswer::Unrelated)).then_some((at, reply))
            };
            let mut resend = pin!(async {
                sleep(RESEND_AFTER).await;
                self.room().await;
            });
            loop {
                let received = tokio::select! {
                    biased;
                    received = socket.receive_with(parse) => received?,
                    () = &mut resend, if self.udp_sends_left > 0 => break,
                };
                let Some((at, reply)) = received else {
                    server.metrics.bad_replies.inc();
                    continue;
                };
                server.hear(sends[at].1);
                server.pacer.rate.lock().replied();
                match at.checked_sub(1) {
                    None => server.shared.sockets.give_back(socket),
                    Some(before) => {
                        tokio::spawn(check_for_loss(Arc::clone(server), socket, sends[before].1));
                    }
                }
                return Ok(reply);
            }
        }
    }

    async fn over_stream(&mut self) -> Result<Answer, ExchangeError> {
        self.has_used_stream = true;
        let sent = now();
        let query = StreamQuery {
            packet: &self.query.question.encode(0, self.options.edns),
            client: self.query.client(),
            max_connection_age: self.options.max_connection_age,
            is_probe: false,
        };
        let reply = query.exchange(self.server).await?;
        self.server.hear(sent);
        // A reply of 64 KB takes as long to read as a hundred ordinary misses.
        if let Some(account) = &self.query.account {
            let _waiting = (account.admit_answer(reply.len())).or(Err(ExchangeError::OverLimit))?;
            account.turn().await;
        }
        let question = &self.query.question;
        Ok(Answer::parse_with(
            &reply,
            0,
            question,
            self.options.owners,
        )?)
    }
}

/// A resend has been answered. The packet that went at `sent` was lost, unless its reply follows.
async fn check_for_loss(server: Arc<NameServer>, socket: UpstreamSocket, sent: Instant) {
    if (timeout(LOSS_CHECK, socket.receive_with(|_| ())).await).is_err() {
        server.pacer.rate.lock().lost(sent, now());
    }
}
