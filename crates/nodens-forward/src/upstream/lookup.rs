//! One question, put to a route's upstreams as `hedge` decides.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use nodens_wire::{Answer, AnswerKind, Question, Reason};
use rand::seq::SliceRandom as _;
use tokio::time::timeout_at;

use super::Upstream;
use super::health::{Event, Liveness};
use super::hedge::{self, Attempt, Next};
use crate::error::Failure;
use crate::metrics::Metrics;
use crate::now;
use nodens_config::Order;

/// An upstream that has not replied after this long is checked for a forwarding loop.
const LOOP_CHECK_AFTER: Duration = Duration::from_secs(1);
/// How long an exchange goes on with nobody waiting for it.
const DETACHED_TIMEOUT: Duration = Duration::from_secs(2);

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
    Sent(Instant),
    Ended(Result<Answer, Failure>),
}

pub(crate) async fn ask(
    upstreams: &[Arc<Upstream>],
    order: Order,
    question: &Arc<Question>,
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
                candidates[at].state = State::Sent(now);
                let upstream = Arc::clone(&candidates[at].upstream);
                exchanges.push(exchange(at, upstream, Arc::clone(question)));
            }
            Next::Wait => {
                if let Ok(Some((at, outcome))) = timeout_at(wake_at.into(), exchanges.next()).await
                {
                    candidates[at].state = State::Ended(outcome);
                }
            }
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
            is_worth_finishing |= candidate.is_trial || server.health().take_trial(now());
            if deadline <= now() {
                server.metrics.failures.inc();
            }
        }
    }
    if is_worth_finishing {
        tokio::spawn(tokio::time::timeout(DETACHED_TIMEOUT, exchanges.count()));
    }
    conclude(candidates, order, taken)
}

async fn exchange(
    at: usize,
    upstream: Arc<Upstream>,
    question: Arc<Question>,
) -> (usize, Result<Answer, Failure>) {
    let server = &upstream.server;
    (at, server.ask(&question, upstream.options).await)
}

/// In the order of preference, without those that loop.
fn candidates(upstreams: &[Arc<Upstream>], order: Order) -> Vec<Candidate> {
    let mut candidates = Vec::with_capacity(upstreams.len());
    for upstream in upstreams {
        if upstream.is_looping() {
            upstream.check_for_loop();
            continue;
        }
        let is_down = upstream.server.health().is_down();
        if is_down {
            upstream.server.tell(Event::Needed);
        }
        let is_trial = is_down && upstream.server.health().take_trial(now());
        candidates.push(Candidate {
            upstream: Arc::clone(upstream),
            state: if is_down && !is_trial {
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
    /// Starts the checks that a late reply calls for, and brings `wake_at` forward to when the
    /// attempt may next look different.
    fn review(&mut self, has_choice: bool, now: Instant, wake_at: &mut Instant) -> Attempt {
        let sent = match &self.state {
            State::Unasked => return Attempt::Unasked,
            State::Skipped => return Attempt::Skipped,
            State::Ended(Err(_)) => return Attempt::Failed,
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
        let outlook = self.upstream.server.health().outlook(sent, now);
        if outlook.liveness != Liveness::OnTime {
            self.upstream.server.tell(Event::Unanswered { sent });
        }
        if has_choice && outlook.is_overdue || sent + LOOP_CHECK_AFTER <= now {
            self.upstream.check_for_loop();
        }
        *wake_at = outlook.until.min(*wake_at);
        Attempt::Waiting {
            liveness: outlook.liveness,
            is_overdue: outlook.is_overdue,
        }
    }
}

fn conclude(mut candidates: Vec<Candidate>, order: Order, taken: Option<usize>) -> Fetched {
    let failure = |candidate: &Candidate| match &candidate.state {
        State::Ended(Err(failure)) => failure.clone(),
        _ => Reason::UpstreamTimeout.into(),
    };
    let Some(at) = taken else {
        // An upstream's own failing reply says more than a timeout, so the first such one is used.
        let mut failures = candidates.iter().map(failure);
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
    if order == Order::Sequential && at > 0 {
        Fetched::Fallback(answer, failure(&candidates[0]).reason)
    } else {
        Fetched::Answer(answer)
    }
}
