//! How a server ended, and when to give up on replacing it.

use std::collections::VecDeque;
use std::fmt;
use std::os::unix::process::ExitStatusExt as _;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nodens_server::HUNG_EXIT_STATUS;

const MOST_DEATHS: usize = 3;
const PERIOD: Duration = Duration::from_mins(1);

pub(super) enum Death {
    Crashed(ExitStatus),
    Frozen,
    BadRequest,
}

impl Death {
    /// The values of the metric's label.
    pub(super) const CAUSES: [&str; 2] = ["crashed", "frozen"];

    pub(super) fn of(status: ExitStatus) -> Self {
        match status.code() {
            Some(HUNG_EXIT_STATUS) => Self::Frozen,
            _ => Self::Crashed(status),
        }
    }

    pub(super) fn cause(&self) -> &'static str {
        Self::CAUSES[usize::from(matches!(self, Self::Frozen))]
    }
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Frozen => f.write_str("was frozen"),
            Self::BadRequest => f.write_str("was killed for a malformed request"),
            Self::Crashed(status) => match status.signal().map(Signal::try_from) {
                Some(Ok(signal)) => write!(f, "was killed by {signal}"),
                _ => write!(f, "ended with {status}"),
            },
        }
    }
}

/// Those of the last minute.
#[derive(Default)]
pub(super) struct Deaths(VecDeque<Instant>);

impl Deaths {
    pub(super) fn is_one_too_many(&mut self, now: Instant) -> bool {
        self.0.retain(|&earlier| now < earlier + PERIOD);
        self.0.push_back(now);
        self.0.len() >= MOST_DEATHS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_three_deaths_within_a_minute_are_too_many() {
        let start = Instant::now();
        let mut deaths = Deaths::default();
        let verdicts = [0, 30, 60, 91, 119]
            .map(|second| deaths.is_one_too_many(start + Duration::from_secs(second)));
        assert_eq!(verdicts, [false, false, false, false, true]);
    }
}
