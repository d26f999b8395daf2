//! One TCP connection's replies, from when they are made until the client has acknowledged them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nodens_account::{UNCOUNTED, Unsent};
use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::mmsg;

/// About what the kernel adds to the bytes of one write.
const WRITE_OVERHEAD: usize = 1 << 10;
/// No event tells that the kernel's buffer has emptied, so it is polled, at a growing interval.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(2);
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct ReplyQueue {
    pub unsent: Arc<Unsent>,
    /// What the kernel has not taken yet.
    pending: Vec<u8>,
    /// What the kernel held when it was last asked, and what has been written since.
    in_kernel: usize,
    /// The size of those two as it was last reported to `unsent`.
    counted: usize,
    /// When there last was a new reply, or the client took some bytes.
    pub last_activity: Instant,
}

impl ReplyQueue {
    pub(crate) fn new(unsent: Arc<Unsent>) -> Self {
        Self {
            unsent,
            pending: Vec::new(),
            in_kernel: 0,
            counted: 0,
            last_activity: Instant::now(),
        }
    }

    pub(crate) fn pending(&self) -> usize {
        self.pending.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pending.is_empty() && self.in_kernel == 0
    }

    pub(crate) fn push(&mut self, reply: &[u8]) {
        let len = u16::try_from(reply.len()).expect("a reply fits its transport");
        self.pending.reserve(2 + reply.len());
        self.pending.extend(len.to_be_bytes());
        self.pending.extend(reply);
        self.last_activity = Instant::now();
    }

    /// Gives the kernel what it will take without waiting.
    pub(crate) fn flush(&mut self, stream: &TcpStream) -> io::Result<()> {
        match stream.try_write(&self.pending) {
            Ok(written) => {
                self.pending.drain(..written);
                self.in_kernel += written + WRITE_OVERHEAD;
                self.last_activity = Instant::now();
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        if self.pending.capacity() > UNCOUNTED / 2 {
            self.pending.shrink_to_fit();
        }
        if self.pending.capacity() + self.in_kernel > UNCOUNTED {
            return self.check_kernel(stream);
        }
        self.update_account();
        Ok(())
    }

    /// Asks the kernel how much it still holds.
    pub(crate) fn check_kernel(&mut self, stream: &TcpStream) -> io::Result<()> {
        let held = mmsg::buffers(stream)?.unacknowledged as usize;
        if held < self.in_kernel {
            self.last_activity = Instant::now();
        }
        self.in_kernel = held;
        self.update_account();
        Ok(())
    }

    /// Whether the replies are large enough to count against the client's limit.
    pub(crate) fn is_counted(&self) -> bool {
        self.counted > UNCOUNTED
    }

    /// When to call [`Self::check_kernel`] again, while something waits for the client to read.
    pub(crate) fn next_check(&self) -> Instant {
        let idle = self.last_activity.elapsed();
        Instant::now() + idle.clamp(MIN_CHECK_INTERVAL, MAX_CHECK_INTERVAL)
    }

    /// Makes closing free the kernel's buffer, which would otherwise outlive the connection.
    pub(crate) fn discard(stream: &TcpStream) -> io::Result<()> {
        SockRef::from(stream).set_linger(Some(Duration::ZERO))
    }

    fn update_account(&mut self) {
        let held = self.pending.capacity() + self.in_kernel;
        let before = std::mem::replace(&mut self.counted, held);
        self.unsent.resize(before, held);
    }
}
