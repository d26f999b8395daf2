//! One question, put to a route's upstreams in turn until one answers.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use nodens_wire::{Answer, AnswerKind, Question, Rcode, Reason};

use crate::Order;
use crate::metrics::Metrics;
use crate::route::Route;
use crate::upstream::Upstream;

/// With nobody left to ask, this much silence is a reason to look for a loop.
const SUSPICIOUS: Duration = Duration::from_secs(1);

struct Attempt {
    upstream: Arc<Upstream>,
    outcome: Pin<Box<dyn Future<Output = Result<Answer, Reason>> + Send>>,
}

impl Attempt {
    fn new(upstream: &Arc<Upstream>, question: &Arc<Question>, deadline: Instant) -> Self {
        let asked = Arc::clone(upstream);
        let question = Arc::clone(question);
        Self {
            upstream: Arc::clone(upstream),
            outcome: Box::pin(async move { asked.ask(&question, deadline).await }),
        }
    }

    /// Lets it run with nobody waiting, now and then, to learn whether the upstream is slow or dead.
    fn detach(self) {
        if self.upstream.health().may_probe(Instant::now()) {
            tokio::spawn(self.outcome);
        }
    }
}

/// The first answer that says something about the name, or else a failure.
pub(crate) async fn ask(
    route: &Route,
    question: &Arc<Question>,
    metrics: &Metrics,
) -> Result<Answer, Reason> {
    let deadline = Instant::now() + route.spec.timeout;
    let candidates = route.candidates();
    for upstream in &route.upstreams {
        if upstream.loops.is_looping() {
            upstream.check_for_loop();
        }
    }
    if candidates
        .first()
        .is_some_and(|first| first.health().is_down())
    {
        metrics.all_down.inc();
    }

    let mut failure = match (&route.upstreams[..], &candidates[..]) {
        ([], _) => Reason::NoUpstream,
        (_, []) => Reason::ForwardingLoop,
        _ => Reason::UpstreamTimeout,
    };
    let mut waiting = candidates.into_iter().peekable();
    let mut attempts: Vec<Attempt> = Vec::new();
    loop {
        let mut hedge_delay = SUSPICIOUS;
        if let Some(next) = waiting.next().filter(|_| Instant::now() < deadline) {
            attempts.push(Attempt::new(next, question, deadline));
            if waiting.peek().is_some() {
                hedge_delay = next.health().hedge_delay();
            }
        } else if attempts.is_empty() {
            return Err(failure);
        }
        match tokio::time::timeout(hedge_delay, first_of(&mut attempts)).await {
            Ok(Ok(mut answer)) if !answer.rcode.is_failure() => {
                // A preferred upstream that is merely slow may know the name, so this denial is not kept.
                let overtook = attempts.first().is_some_and(|late| {
                    Arc::ptr_eq(&late.upstream, &route.upstreams[0])
                        && !late.upstream.health().is_down()
                });
                if overtook
                    && route.spec.order == Order::Sequential
                    && answer.completeness == AnswerKind::Denial
                {
                    answer.completeness = AnswerKind::Incomplete;
                }
                let unasked = waiting.filter(|upstream| upstream.health().is_down());
                let probes = unasked.map(|upstream| Attempt::new(upstream, question, deadline));
                attempts.into_iter().chain(probes).for_each(Attempt::detach);
                return Ok(answer);
            }
            // A client can act on these two. Any other code would blame its query for ours.
            Ok(Ok(answer)) if answer.rcode == Rcode::REFUSED => failure = Reason::UpstreamRefused,
            Ok(Ok(answer)) if answer.rcode == Rcode::NOTIMP => {
                failure = Reason::UpstreamNotImplemented;
            }
            Ok(Ok(_)) => failure = Reason::UpstreamFailed,
            Ok(Err(reason)) => failure = reason,
            Err(_late) => {
                for attempt in &attempts {
                    attempt.upstream.check_for_loop();
                }
                if waiting.peek().is_some() {
                    metrics.hedged.inc();
                }
            }
        }
    }
}

/// Takes the first attempt to end out of `attempts`.
async fn first_of(attempts: &mut Vec<Attempt>) -> Result<Answer, Reason> {
    poll_fn(|context| {
        for at in 0..attempts.len() {
            if let Poll::Ready(outcome) = attempts[at].outcome.as_mut().poll(context) {
                attempts.remove(at);
                return Poll::Ready(outcome);
            }
        }
        Poll::Pending
    })
    .await
}
