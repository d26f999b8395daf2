//! Finding out that an upstream leads back to this agent.
//!
//! A query that comes round again joins its own lookup, so a loop looks like a late upstream. Such
//! an upstream is asked for a name that only it has been told. If that name arrives here, it loops.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nodens_wire::{Name, Question, Type};
use parking_lot::Mutex;

const PREFIX: &str = "nodens-loop-";
const INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct LoopCheck {
    /// `None` for one of our own addresses, which needs no asking.
    question: Option<Question>,
    looping: AtomicBool,
    came_back: AtomicBool,
    last: Mutex<Option<Instant>>,
}

impl LoopCheck {
    pub(super) fn new(address: SocketAddr, zone: &Name, own: &[SocketAddr]) -> Self {
        let is_own = own.iter().any(|own| {
            let wildcard = own.ip().is_unspecified() && own.is_ipv4() == address.is_ipv4();
            *own == address
                || wildcard && own.port() == address.port() && address.ip().is_loopback()
        });
        let label = format!("{PREFIX}{:016x}", rand::random::<u64>());
        let question = zone
            .child([label.as_bytes()])
            .filter(|_| !is_own)
            .map(|name| Question::new(name, Type::HINFO));
        Self {
            question,
            looping: is_own.into(),
            came_back: false.into(),
            last: Mutex::default(),
        }
    }

    pub(super) fn is_looping(&self) -> bool {
        self.looping.load(Relaxed)
    }

    /// The question to ask, unless it went out lately.
    pub(super) fn begin(&self, now: Instant) -> Option<Question> {
        let mut last = self.last.lock();
        if last.is_some_and(|last| now < last + INTERVAL) {
            return None;
        }
        *last = Some(now);
        self.came_back.store(false, Relaxed);
        self.question.clone()
    }

    pub(super) fn is_its_question(&self, question: &Question) -> bool {
        let asked = self.question.as_ref();
        asked.is_some_and(|asked| asked.name == question.name)
    }

    /// Returns whether the loop is news.
    pub(super) fn came_back(&self) -> bool {
        self.came_back.store(true, Relaxed);
        !self.looping.swap(true, Relaxed)
    }

    /// Call it when the wait is over. Returns whether a loop has gone.
    pub(super) fn end(&self) -> bool {
        !self.came_back.load(Relaxed) && self.looping.swap(false, Relaxed)
    }
}

pub(crate) fn may_be_check(question: &Question) -> bool {
    question.qtype == Type::HINFO
        && question
            .name
            .labels()
            .next()
            .is_some_and(|label| label.starts_with(PREFIX.as_bytes()))
}
