//! One TCP connection's replies, from when they are made until the client has acknowledged them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::net::mmsg;
use crate::net::unsent::{Account, UNCOUNTED};

/// About what the kernel adds to the bytes of one write.
const WRITE_OVERHEAD: usize = 1 << 10;
/// No event tells that the kernel's buffer has emptied, so it is asked, ever more rarely.
const FIRST_LOOK: Duration = Duration::from_millis(2);
const LAST_LOOK: Duration = Duration::from_secs(1);

pub(crate) struct Outbox {
    pub account: Arc<Account>,
    /// What the kernel has not taken yet.
    pending: Vec<u8>,
    /// What the kernel held when it was last asked, and what has been written since.
    in_kernel: usize,
    /// What `account` has been told of these two.
    counted: usize,
    /// When there last was a new reply, or the client took some bytes.
    pub moved: Instant,
}

impl Outbox {
    pub(crate) fn new(account: Arc<Account>) -> Self {
        Self {
            account,
            pending: Vec::new(),
            in_kernel: 0,
            counted: 0,
            moved: Instant::now(),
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
        self.moved = Instant::now();
    }

    /// Gives the kernel what it will take without waiting.
    pub(crate) fn flush(&mut self, stream: &TcpStream) -> io::Result<()> {
        match stream.try_write(&self.pending) {
            Ok(written) => {
                self.pending.drain(..written);
                self.in_kernel += written + WRITE_OVERHEAD;
                self.moved = Instant::now();
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        if self.pending.capacity() > UNCOUNTED / 2 {
            self.pending.shrink_to_fit();
        }
        if self.pending.capacity() + self.in_kernel > UNCOUNTED {
            return self.look(stream);
        }
        self.count();
        Ok(())
    }

    /// Asks the kernel how much it still holds.
    pub(crate) fn look(&mut self, stream: &TcpStream) -> io::Result<()> {
        let held = mmsg::buffers(stream)?.unacknowledged as usize;
        if held < self.in_kernel {
            self.moved = Instant::now();
        }
        self.in_kernel = held;
        self.count();
        Ok(())
    }

    /// When to [`look`](Self::look) again, if anything waits on it.
    pub(crate) fn next_look(&self, closing: bool) -> Option<Instant> {
        (self.counted > UNCOUNTED || closing && !self.is_empty())
            .then(|| Instant::now() + self.moved.elapsed().clamp(FIRST_LOOK, LAST_LOOK))
    }

    /// Makes closing free the kernel's buffer, which would otherwise outlive the connection.
    pub(crate) fn discard(stream: &TcpStream) -> io::Result<()> {
        SockRef::from(stream).set_linger(Some(Duration::ZERO))
    }

    fn count(&mut self) {
        let held = self.pending.capacity() + self.in_kernel;
        let before = std::mem::replace(&mut self.counted, held);
        self.account.resize(before, held);
    }
}
