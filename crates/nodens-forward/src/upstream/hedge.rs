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
    /// Any other answer, such as NXDOMAIN or NODATA.
    Negative,
    Failed,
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
    let is_answer = |attempt: &Attempt| matches!(attempt, Attempt::Positive | Attempt::Negative);
    if let Some(best) = attempts.iter().position(is_answer) {
        if order != Order::Sequential || is_time_up {
            return Next::Take(best);
        }
        let earlier = &attempts[..best];
        // An upstream that ignores probes is marked down and may still answer. So it is asked
        // before a later upstream's negative answer is used.
        if attempts[best] == Attempt::Negative
            && let Some(skipped) = earlier
                .iter()
                .position(|&attempt| attempt == Attempt::Skipped)
        {
            return Next::Ask(skipped);
        }
        let is_final = earlier
            .iter()
            .all(|attempt| attempt.gives_way_to(attempts[best]));
        return if is_final {
            Next::Take(best)
        } else {
            Next::Wait
        };
    }
    if is_time_up {
        return Next::Fail;
    }
    let first = |wanted| attempts.iter().position(|&attempt| attempt == wanted);
    let is_waiting = |attempt: &Attempt| matches!(attempt, Attempt::Waiting { .. });
    match first(Attempt::Unasked).or(first(Attempt::Skipped)) {
        Some(at) if !attempts.iter().any(|attempt| attempt.is_promising()) => Next::Ask(at),
        _ if attempts.iter().any(is_waiting) => Next::Wait,
        _ => Next::Fail,
    }
}

impl Attempt {
    /// People list a private resolver before a public one, which says NXDOMAIN for private names.
    /// So a later upstream's records are used once this one is silent, but its negative answer only
    /// once this one is down.
    fn gives_way_to(self, later: Self) -> bool {
        match self {
            Self::Waiting { liveness, .. } => match liveness {
                Liveness::OnTime | Liveness::Unknown | Liveness::Alive => false,
                Liveness::Silent => later == Self::Positive,
                Liveness::Down => true,
            },
            _ => true,
        }
    }

    /// Whether it is likely to be answered before a further upstream would.
    fn is_promising(self) -> bool {
        matches!(
            self,
            Self::Waiting {
                liveness: Liveness::OnTime | Liveness::Unknown | Liveness::Alive,
                is_overdue: false,
            }
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Attempt::{Failed, Negative, Positive, Skipped, Unasked};
    use super::Liveness::{Alive, Down, OnTime, Silent, Unknown};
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
            (overdue(Unknown), Wait, Wait),
            (overdue(Alive), Wait, Wait),
            (overdue(Silent), Take(1), Wait),
            (overdue(Down), Take(1), Take(1)),
            (Skipped, Take(1), Ask(0)),
            (Failed, Take(1), Take(1)),
            (Negative, Take(0), Take(0)),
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
        let attempts = [overdue(Down), overdue(Alive), Positive];
        assert_eq!(next(Order::Sequential, &attempts, false), Wait);
    }

    #[test]
    fn any_answer_will_do_among_equals_or_when_time_is_up() {
        let attempts = [overdue(Alive), Negative];
        assert_eq!(next(Order::Fastest, &attempts, false), Take(1));
        assert_eq!(next(Order::Random, &attempts, false), Take(1));
        assert_eq!(next(Order::Sequential, &attempts, true), Take(1));
        assert_eq!(
            next(Order::Sequential, &[overdue(Alive), Unasked], true),
            Fail
        );
    }

    #[test]
    fn a_further_upstream_is_asked_once_no_other_is_promising() {
        let cases: [(&[Attempt], Next); 10] = [
            (&[Unasked, Unasked], Ask(0)),
            (&[Skipped, Unasked], Ask(1)),
            (&[Skipped, Failed], Ask(0)),
            (&[waiting(Alive), Unasked], Wait),
            (&[overdue(Alive), Unasked], Ask(1)),
            (&[waiting(Silent), Unasked], Ask(1)),
            (&[overdue(Silent), waiting(OnTime), Unasked], Wait),
            (&[Failed, overdue(Down)], Wait),
            (&[Failed, Failed], Fail),
            (&[], Fail),
        ];
        for (attempts, expected) in cases {
            assert_eq!(
                next(Order::Sequential, attempts, false),
                expected,
                "{attempts:?}"
            );
        }
    }
}
