//! Delays between retries. Every node retries after the same outage, so the delays are mostly random.

use std::time::Duration;

const FIRST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// `chance` is between 0 and 1.
    pub(crate) fn next(&mut self, retry_after: Duration, chance: f64) -> Duration {
        let ceiling = FIRST
            .saturating_mul(1 << self.failures.min(16))
            .min(LONGEST);
        self.failures += 1;
        retry_after + ceiling.mul_f64(0.1 + 0.9 * chance)
    }

    pub(crate) fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_a_cap_and_never_undercut_retry_after() {
        let mut backoff = Backoff::default();
        let longest = [(); 7].map(|()| backoff.next(Duration::ZERO, 1.0).as_secs());
        assert_eq!(longest, [1, 2, 4, 8, 16, 20, 20]);
        backoff.reset();
        assert_eq!(
            backoff.next(Duration::from_secs(7), 0.0),
            Duration::from_millis(7100)
        );
    }
}
