//! Which upstream to ask next, and whose answer to use. No I/O.

use super::health::Liveness;
use nodens_config::Order;

/// Where one question stands with one upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attempt {
    Unasked,
    /// It is down, and so is asked last.
    Skipped,
    Waiting {
        liveness: Liveness,
        is_overdue: bool,
    },
    /// Records of the type asked.
    Positive,
    /// A truncated reply, from an upstream that would not give the rest over TCP.
    Partial,
    /// Any other answer, such as NXDOMAIN or NODATA.
    Negative,
    Failed,
    /// The client was over one of the agent's own limits. That says nothing about the upstream.
    OverLimit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Ask(usize),
    Wait,
    Take(usize),
    Fail,
}

/// `attempts` are in the order of preference.
pub(super) fn next(order: Order, attempts: &[Attempt], is_time_up: bool) -> Next {
    let first = |wanted| attempts.iter().position(|&attempt| attempt == wanted);
    let is_sequential = order == Order::Sequential;
    if is_sequential && first(Attempt::OverLimit).is_some() {
        return Next::Fail;
    }
    let partial = first(Attempt::Partial);
    // It shows that the upstream has something to say, whatever a later upstream says.
    let negative = first(Attempt::Negative).map(|at| partial.map_or(at, |part| part.min(at)));
    if let Some(best) = first(Attempt::Positive).into_iter().chain(negative).min() {
        let earlier = if is_sequential {
            &attempts[..best]
        } else {
            &[]
        };
        let is_negative = attempts[best] == Attempt::Negative;
        // An upstream that ignores probes is marked down and may still answer. So it is asked
        // before a later upstream's negative answer is used.
        let skipped = first(Attempt::Skipped).filter(|&at| is_negative && at < earlier.len());
        return match skipped {
            Some(at) if !is_time_up => Next::Ask(at),
            _ if earlier.iter().all(|attempt| attempt.gives_way(is_negative)) => Next::Take(best),
            _ if is_time_up => Next::Fail,
            _ => Next::Wait,
        };
    }
    let is_awaited = |attempt: &Attempt| attempt.is_awaited_alone(order);
    let is_waiting = |attempt: &Attempt| matches!(attempt, Attempt::Waiting { .. });
    match first(Attempt::Unasked).or(first(Attempt::Skipped)) {
        Some(at) if !is_time_up && !attempts.iter().any(is_awaited) => Next::Ask(at),
        _ if !is_time_up && attempts.iter().any(is_waiting) => Next::Wait,
        _ => partial.map_or(Next::Fail, Next::Take),
    }
}

impl Attempt {
    /// People list a private resolver before a public one, which says NXDOMAIN for private names.
    /// So a later upstream's records are used once this one is silent, but its negative answer only
    /// once this one is down.
    fn gives_way(self, to_negative: bool) -> bool {
        match self {
            Self::Waiting { liveness, .. } => match liveness {
                Liveness::OnTime | Liveness::Slow => false,
                Liveness::Silent => !to_negative,
                Liveness::Down => true,
            },
            _ => true,
        }
    }

    /// Whether no further upstream is asked meanwhile. In sequential order, a further one's answer
    /// would have to wait anyway, and the question would tell it a private name.
    fn is_awaited_alone(self, order: Order) -> bool {
        matches!(self, Self::Waiting { liveness: Liveness::OnTime | Liveness::Slow, is_overdue }
            if order == Order::Sequential || !is_overdue)
    }
}

#[cfg(test)]
mod tests {
    use super::Attempt::{Failed, Negative, OverLimit, Partial, Positive, Skipped, Unasked};
    use super::Liveness::{Down, OnTime, Silent, Slow};
    use super::Next::{Ask, Fail, Take, Wait};
    use super::*;

    fn waiting(liveness: Liveness) -> Attempt {
        Attempt::Waiting {
            liveness,
            is_overdue: false,
        }
    }

    fn overdue(liveness: Liveness) -> Attempt {
        Attempt::Waiting {
            liveness,
            is_overdue: true,
        }
    }

    #[test]
    fn in_sequential_order_the_firsts_word_counts_while_it_lives() {
        for (first, address, negative) in [
            (waiting(OnTime), Wait, Wait),
            (overdue(Slow), Wait, Wait),
            (overdue(Silent), Take(1), Wait),
            (overdue(Down), Take(1), Take(1)),
            (Skipped, Take(1), Ask(0)),
            (Failed, Take(1), Take(1)),
            (Negative, Take(0), Take(0)),
            (Partial, Take(1), Take(0)),
            (OverLimit, Fail, Fail),
        ] {
            let decide = |second| next(Order::Sequential, &[first, second], false);
            assert_eq!(
                (decide(Positive), decide(Negative)),
                (address, negative),
                "{first:?}"
            );
        }
    }

    #[test]
    fn the_third_waits_for_the_second_as_that_does_for_the_first() {
        let attempts = [overdue(Down), overdue(Slow), Positive];
        assert_eq!(next(Order::Sequential, &attempts, false), Wait);
    }

    #[test]
    fn any_answer_will_do_among_equals() {
        let attempts = [overdue(Slow), Negative];
        assert_eq!(next(Order::Fastest, &attempts, false), Take(1));
        assert_eq!(next(Order::Random, &attempts, false), Take(1));
    }

    #[test]
    fn the_timeout_makes_no_answer_better() {
        for (attempts, expected) in [
            ([overdue(Slow), Negative], Fail),
            ([overdue(Slow), Positive], Fail),
            ([overdue(Silent), Negative], Fail),
            ([overdue(Slow), Unasked], Fail),
            ([Partial, overdue(Slow)], Take(0)),
        ] {
            let decided = next(Order::Sequential, &attempts, true);
            assert_eq!(decided, expected, "{attempts:?}");
        }
    }

    #[test]
    fn a_further_upstream_is_asked_about_a_slow_name_only_among_equals() {
        let cases: [(&[Attempt], Next, Next); 13] = [
            (&[Unasked, Unasked], Ask(0), Ask(0)),
            (&[Skipped, Unasked], Ask(1), Ask(1)),
            (&[Skipped, Failed], Ask(0), Ask(0)),
            (&[waiting(Slow), Unasked], Wait, Wait),
            (&[overdue(Slow), Unasked], Wait, Ask(1)),
            (&[OverLimit, Unasked], Fail, Ask(1)),
            (&[waiting(Silent), Unasked], Ask(1), Ask(1)),
            (&[overdue(Silent), waiting(OnTime), Unasked], Wait, Wait),
            (&[Failed, overdue(Down)], Wait, Wait),
            (&[Partial, Unasked], Ask(1), Ask(1)),
            (&[Partial, Failed], Take(0), Take(0)),
            (&[Failed, Failed], Fail, Fail),
            (&[], Fail, Fail),
        ];
        for (attempts, sequential, random) in cases {
            let decided = [Order::Sequential, Order::Random].map(|to| next(to, attempts, false));
            assert_eq!(decided, [sequential, random], "{attempts:?}");
        }
    }
}
