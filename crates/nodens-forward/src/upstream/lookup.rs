//! One question, put to a route's upstreams as `hedge` decides.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use nodens_wire::{Answer, AnswerKind, Reason};
use rand::seq::SliceRandom as _;
use tokio::time::{timeout, timeout_at};

use super::health::Liveness;
use super::hedge::{self, Attempt, Next};
use super::{Query, Upstream, exchange};
use crate::error::Failure;
use crate::metrics::Metrics;
use crate::now;
use nodens_config::Order;

/// An upstream that has not replied after this long is checked for a forwarding loop.
const LOOP_CHECK_AFTER: Duration = Duration::from_secs(1);
/// How long an exchange goes on with nobody waiting for it.
const DETACHED_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a query may wait for room under an upstream's rate limit.
const MAX_QUEUE_TIME: Duration = Duration::from_secs(1);

pub(crate) enum Fetched {
    Answer(Answer),
    /// A later upstream's answer, with why the first gave none.
    Fallback(Answer, Reason),
    Failure(Failure),
}

struct Candidate {
    upstream: Arc<Upstream>,
    state: State,
    /// The upstream is down, but this query tries it anyway, to see whether it is back.
    is_trial: bool,
}

enum State {
    Unasked,
    Skipped,
    /// It waits for room under the upstream's rate limit.
    Queued,
    Sent(Instant),
    Ended(Result<Answer, Failure>),
}

pub(crate) async fn ask(
    upstreams: &[Arc<Upstream>],
    order: Order,
    query: &Arc<Query>,
    deadline: Instant,
    metrics: &Metrics,
) -> Fetched {
    let mut candidates = candidates(upstreams, order);
    if candidates.is_empty() && !upstreams.is_empty() {
        return Fetched::Failure(Reason::ForwardingLoop.into());
    }
    let has_choice = candidates.len() > 1;
    let mut exchanges = FuturesUnordered::new();
    let mut attempts = Vec::with_capacity(candidates.len());
    let taken = loop {
        let now = now();
        let mut wake_at = deadline;
        attempts.clear();
        for candidate in &mut candidates {
            attempts.push(candidate.review(has_choice, now, &mut wake_at));
        }
        match hedge::next(order, &attempts, deadline <= now) {
            Next::Ask(at) => {
                if !exchanges.is_empty() {
                    metrics.hedged.inc();
                }
                let has_room = candidates[at].upstream.server.pacer.has_room();
                exchanges.push(candidates[at].begin(at, has_room, query));
            }
            Next::Wait => match timeout_at(wake_at.into(), exchanges.next()).await {
                Ok(Some((at, Some(outcome)))) => candidates[at].state = State::Ended(outcome),
                Ok(Some((at, None))) => exchanges.push(candidates[at].begin(at, true, query)),
                Ok(None) | Err(_) => {}
            },
            Next::Take(at) => break Some(at),
            Next::Fail => break None,
        }
    };

    // Now and then the unanswered exchanges are left running, to learn whether their upstreams
    // are slow or dead.
    let mut is_worth_finishing = false;
    for candidate in &candidates {
        if let State::Sent(_) = candidate.state {
            let server = &candidate.upstream.server;
            is_worth_finishing |= candidate.is_trial || server.health().begin_trial(now());
            if deadline <= now() {
                server.metrics.failures.inc();
            }
        }
    }
    if is_worth_finishing {
        tokio::spawn(timeout(DETACHED_TIMEOUT, exchanges.count()));
    }
    conclude(candidates, order, taken)
}

/// In the order of preference, without those that loop.
fn candidates(upstreams: &[Arc<Upstream>], order: Order) -> Vec<Candidate> {
    let mut candidates = Vec::with_capacity(upstreams.len());
    for upstream in upstreams {
        if upstream.is_looping() {
            upstream.check_for_loop();
            continue;
        }
        let server = &upstream.server;
        let is_down = server.is_down();
        let is_trial = is_down && server.health().begin_trial(now());
        if is_trial {
            tokio::spawn(Arc::clone(server).probe());
        }
        candidates.push(Candidate {
            upstream: Arc::clone(upstream),
            state: if is_down && !server.health().is_on_trial(now()) {
                State::Skipped
            } else {
                State::Unasked
            },
            is_trial,
        });
    }
    match order {
        Order::Sequential => {}
        Order::Fastest => {
            candidates
                .sort_by_cached_key(|candidate| candidate.upstream.server.health().round_trip());
        }
        Order::Random => candidates.shuffle(&mut rand::rng()),
    }
    candidates
}

impl Candidate {
    /// The exchange if there is room for it, and else the wait for room, which ends with `None`.
    fn begin(
        &mut self,
        at: usize,
        has_room: bool,
        query: &Arc<Query>,
    ) -> impl Future<Output = (usize, Option<Result<Answer, Failure>>)> + use<> {
        self.state = if has_room {
            State::Sent(now())
        } else {
            State::Queued
        };
        let (upstream, query) = (Arc::clone(&self.upstream), Arc::clone(query));
        async move {
            let server = &upstream.server;
            if has_room {
                return (
                    at,
                    Some(exchange::ask(server, &query, upstream.options).await),
                );
            }
            let patience = MAX_QUEUE_TIME.min(upstream.options.timeout / 2);
            let has_room = Box::pin(server.pacer.room(query.client(), patience)).await;
            (
                at,
                (!has_room).then(|| Err(Reason::UpstreamRateLimit.into())),
            )
        }
    }

    /// Starts the checks that a late reply calls for, and brings `wake_at` forward to when the
    /// attempt may next look different.
    fn review(&mut self, has_choice: bool, now: Instant, wake_at: &mut Instant) -> Attempt {
        let sent = match &self.state {
            State::Unasked => return Attempt::Unasked,
            State::Skipped => return Attempt::Skipped,
            State::Queued => {
                return Attempt::Waiting {
                    liveness: Liveness::OnTime,
                    is_overdue: true,
                };
            }
            State::Ended(Err(Failure {
                reason: Reason::UpstreamRateLimit | Reason::ClientLimit,
                ..
            })) => return Attempt::OverLimit,
            State::Ended(Err(_)) => return Attempt::Failed,
            State::Ended(Ok(answer)) if answer.truncated => return Attempt::Partial,
            State::Ended(Ok(answer)) if answer.kind == AnswerKind::Positive => {
                return Attempt::Positive;
            }
            State::Ended(Ok(_)) => return Attempt::Negative,
            State::Sent(sent) => *sent,
        };
        if self.upstream.is_looping() {
            self.state = State::Ended(Err(Reason::ForwardingLoop.into()));
            return Attempt::Failed;
        }
        let server = &self.upstream.server;
        if sent + server.health().late_after() <= now {
            server.doubt(sent);
        }
        let (liveness, until) = server.health().liveness(sent, now);
        let overdue_at = sent + server.health().overdue_after();
        let is_overdue = overdue_at <= now;
        if has_choice && is_overdue || sent + LOOP_CHECK_AFTER <= now {
            self.upstream.check_for_loop();
        }
        *wake_at = until.min(*wake_at);
        if !is_overdue {
            *wake_at = overdue_at.min(*wake_at);
        }
        Attempt::Waiting {
            liveness,
            is_overdue,
        }
    }
}

fn conclude(mut candidates: Vec<Candidate>, order: Order, taken: Option<usize>) -> Fetched {
    let failure = |candidate: &Candidate| match &candidate.state {
        State::Ended(Err(failure)) => failure.clone(),
        State::Ended(Ok(_)) => Reason::UpstreamBadReply.into(),
        _ => Reason::UpstreamTimeout.into(),
    };
    let Some(at) = taken else {
        // An upstream's own failing reply says more than a timeout, so the first such one is used.
        let is_failure = |candidate: &&Candidate| !matches!(candidate.state, State::Ended(Ok(_)));
        let mut failures = candidates.iter().filter(is_failure).map(failure);
        let first = failures.clone().next();
        let told = failures.find(|failure| {
            !matches!(
                failure.reason,
                Reason::UpstreamTimeout | Reason::UpstreamUnreachable
            )
        });
        return Fetched::Failure(told.or(first).unwrap_or_else(|| Reason::NoUpstream.into()));
    };
    let State::Ended(Ok(answer)) = candidates.swap_remove(at).state else {
        unreachable!("only an answer is taken")
    };
    // With its records missing, it would pass for a negative answer.
    if answer.truncated && answer.kind != AnswerKind::Positive {
        Fetched::Failure(Reason::UpstreamBadReply.into())
    } else if order == Order::Sequential && at > 0 {
        Fetched::Fallback(answer, failure(&candidates[0]).reason)
    } else {
        Fetched::Answer(answer)
    }
}
