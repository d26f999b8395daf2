//! Finding out that an upstream leads back to this agent.
//!
//! A query that comes round again joins its own flight, so a loop looks like a late upstream. Such
//! an upstream is asked for a name that only it has been told. If that name arrives here, it loops.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nodens_wire::{Name, Question, Type};
use parking_lot::Mutex;

use crate::upstream::Upstream;

const PREFIX: &str = "nodens-loop-";
const INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct LoopCheck {
    /// `None` for one of our own addresses, which needs no asking.
    probe: Option<Question>,
    looping: AtomicBool,
    came_back: AtomicBool,
    last: Mutex<Option<Instant>>,
}

impl LoopCheck {
    pub(crate) fn new(address: SocketAddr, zone: &Name, own: &[SocketAddr]) -> Self {
        let is_own = own.iter().any(|own| {
            let wildcard = own.ip().is_unspecified() && own.is_ipv4() == address.is_ipv4();
            *own == address
                || wildcard && own.port() == address.port() && address.ip().is_loopback()
        });
        let label = format!("{PREFIX}{:016x}", rand::random::<u64>());
        let probe = zone
            .child([label.as_bytes()])
            .filter(|_| !is_own)
            .map(|name| Question::new(name, Type::HINFO));
        Self {
            probe,
            looping: is_own.into(),
            came_back: false.into(),
            last: Mutex::default(),
        }
    }

    pub(crate) fn is_looping(&self) -> bool {
        self.looping.load(Relaxed)
    }
}

pub(crate) fn may_be_probe(question: &Question) -> bool {
    question.qtype == Type::HINFO
        && question
            .name
            .labels()
            .next()
            .is_some_and(|label| label.starts_with(PREFIX.as_bytes()))
}

impl Upstream {
    /// Sends the probe, unless one went out lately.
    pub(crate) fn check_for_loop(self: &Arc<Self>) {
        let now = Instant::now();
        let mut last = self.loops.last.lock();
        let Some(probe) = self
            .loops
            .probe
            .clone()
            .filter(|_| last.is_none_or(|last| now - last >= INTERVAL))
        else {
            return;
        };
        *last = Some(now);
        self.loops.came_back.store(false, Relaxed);
        let upstream = Arc::clone(self);
        tokio::spawn(async move {
            // Only whether the probe came back matters.
            let _ = tokio::time::timeout(INTERVAL / 2, upstream.exchange(&probe)).await;
            if !upstream.loops.came_back.load(Relaxed)
                && upstream.loops.looping.swap(false, Relaxed)
            {
                tracing::info!(upstream = %upstream.target, "the forwarding loop is gone");
            }
        });
    }

    /// Whether `question` is this upstream's probe, come back.
    pub(crate) fn recognises(&self, question: &Question) -> bool {
        let ours = self
            .loops
            .probe
            .as_ref()
            .is_some_and(|probe| probe.name == question.name);
        if ours {
            self.loops.came_back.store(true, Relaxed);
            if !self.loops.looping.swap(true, Relaxed) {
                self.report_loop();
            }
        }
        ours
    }

    pub(crate) fn report_loop(&self) {
        tracing::error!(
            upstream = %self.target,
            zone = %self.zone,
            "forwarding loop: this upstream leads back to nodens and is not used; name a real resolver with \
             --upstream or --resolv-conf"
        );
    }
}
