//! Lines on their way to the log. Only this queue's own thread ever waits for the reader.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use nodens_metrics::Counter;
use parking_lot::Mutex;

/// Past it, a line is dropped.
const MAX_BYTES: usize = 1 << 20;
/// How long an exit waits for a log that nobody reads.
const EXIT_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Queue {
    lines: Sender<Vec<u8>>,
    /// Not yet written.
    bytes: Arc<AtomicUsize>,
    pub dropped: Counter,
    /// The thread's work, until it starts.
    writer: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Queue {
    pub(super) fn new(mut out: impl Write + Send + 'static) -> Self {
        let (lines, waiting) = channel();
        let queue = Self {
            lines,
            bytes: Arc::default(),
            dropped: Counter::default(),
            writer: Mutex::default(),
        };
        let bytes = Arc::clone(&queue.bytes);
        let dropped = queue.dropped.clone();
        let write = move || {
            for line in waiting {
                // A full disk, or a reader that has gone.
                if out.write_all(&line).is_err() {
                    dropped.inc();
                }
                bytes.fetch_sub(line.len(), Relaxed);
            }
        };
        *queue.writer.lock() = Some(Box::new(write));
        queue
    }

    /// Starts the thread, unless it runs already. The sandbox must be entered before that.
    pub(crate) fn start(&self) -> io::Result<()> {
        if let Some(write) = self.writer.lock().take() {
            std::thread::Builder::new()
                .name("log".to_owned())
                .spawn(write)?;
        }
        Ok(())
    }

    /// The other half is kept for lines that matter more than a query's.
    pub(crate) fn is_half_full(&self) -> bool {
        self.bytes.load(Relaxed) > MAX_BYTES / 2
    }

    pub(super) fn await_written(&self) {
        let deadline = Instant::now() + EXIT_WAIT;
        while self.bytes.load(Relaxed) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Each write is one line, which is kept or dropped whole.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let has_room = self.bytes.fetch_add(line.len(), Relaxed) < MAX_BYTES;
        if !has_room || self.lines.send(line.to_vec()).is_err() {
            self.bytes.fetch_sub(line.len(), Relaxed);
            self.dropped.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read as _;

    use super::*;

    #[test]
    fn every_line_is_written_whole_or_counted() {
        let (mut reader, writer) = io::pipe().unwrap();
        let queue = Queue::new(writer);
        queue.start().unwrap();
        for _ in 0..5000 {
            (&queue).write_all(&[b'x'; 1000]).unwrap();
        }
        let dropped = usize::try_from(queue.dropped.get()).unwrap();
        drop(queue);
        let written = reader.read_to_end(&mut Vec::new()).unwrap();
        assert!((MAX_BYTES..3 * MAX_BYTES).contains(&written));
        assert_eq!(written, (5000 - dropped) * 1000);
    }
}
