//! Writes on a thread of its own, so that no disk can hold up the engine.

use std::fs::OpenOptions;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct WriterThread<T> {
    queue: SyncSender<T>,
    /// Disconnects when the thread ends. Unlike a join, it can be waited for with a timeout.
    finished: Receiver<()>,
}

impl<T: Send + 'static> WriterThread<T> {
    /// All `limit` slots of the queue are allocated at once.
    pub fn start(name: &str, limit: usize, write: impl FnMut(T) + Send + 'static) -> io::Result<Self> {
        let (queue, items) = mpsc::sync_channel(limit);
        let (running, finished) = mpsc::channel();
        std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            items.into_iter().for_each(write);
            drop(running);
        })?;
        Ok(Self { queue, finished })
    }

    /// Never blocks. False if the queue is full.
    pub fn offer(&self, item: T) -> bool {
        self.queue.try_send(item).is_ok()
    }

    /// Waits for the queue to be written, five seconds at most, and says whether it was.
    pub fn close(self) -> bool {
        drop(self.queue);
        self.finished.recv_timeout(CLOSE_TIMEOUT) != Err(RecvTimeoutError::Timeout)
    }
}

/// For writing a file that only its owner can read.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}
