//! A count on standard error, for work that takes long enough to want one.

use std::io::{IsTerminal as _, stderr};
use std::time::{Duration, Instant};

use crate::output;

pub(crate) struct Progress {
    what: &'static str,
    done: usize,
    total: usize,
    started: Instant,
    shown: Option<Instant>,
}

impl Progress {
    pub(crate) fn new(what: &'static str, total: usize) -> Self {
        Self {
            what,
            done: 0,
            total,
            started: Instant::now(),
            shown: None,
        }
    }

    pub(crate) fn advance(&mut self) {
        let (every, end) = if stderr().is_terminal() {
            (Duration::from_millis(200), "\x1b[K\r")
        } else {
            (Duration::from_secs(5), "\n")
        };
        self.done += 1;
        let count = format!("asked {} of {} {}", self.done, self.total, self.what);
        if self.done == self.total {
            if self.shown.is_some() {
                output::note(&format!("{count}{}", end.trim_end()));
            }
        } else if self.shown.unwrap_or(self.started).elapsed() >= every {
            self.shown = Some(Instant::now());
            let each = self.started.elapsed().as_micros() / self.done as u128;
            let left = each * (self.total - self.done) as u128 / 1_000_000;
            output::write_stderr(&format!("{count}, about {left} s to go{end}"));
        }
    }
}
