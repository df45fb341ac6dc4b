//! Waits for a descriptor without being woken for each message on a busy node.
//!
//! epoll wakes the thread for every message to a registered descriptor, even if no task reads it. So while data
//! keeps coming on a busy node the descriptor is taken out of epoll, and read at each tick of [`batching`].

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::time::Sleep;

use crate::system::batching;

pub struct Readable<T> {
    /// It comes before `file`, so that the descriptor leaves epoll before it is closed.
    waiting: Option<Waiting>,
    file: T,
    /// Data has come since the last wait. A tick that brings none goes back to epoll, so silence costs nothing.
    active: bool,
    /// Always [`batching::interval`], except in tests.
    interval: fn() -> Duration,
}

enum Waiting {
    Epoll(AsyncFd<RawFd>),
    Tick(Pin<Box<Sleep>>),
}

/// A Unix socket that is read in batches. Writes are not delayed.
pub struct BatchedSocket {
    readable: Readable<UnixStream>,
    /// Set only while the socket is full, since epoll would report each read by the peer.
    writable: Option<AsyncFd<UnixStream>>,
}

#[expect(deprecated, reason = "its successor is unsafe, and the hazard is absent: every caller owns its descriptor")]
pub fn register<T: AsRawFd>(file: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    AsyncFd::with_interest(file, interest)
}

impl<T: AsRawFd> Readable<T> {
    pub fn new(file: T) -> Self {
        Self { waiting: None, file, active: false, interval: batching::interval }
    }

    pub fn file(&mut self) -> &mut T {
        &mut self.file
    }

    pub fn note_data(&mut self) {
        self.active = true;
    }

    /// Resolves when there may be more to read. Call it only after a read has found nothing.
    pub async fn wait(&mut self) -> io::Result<()> {
        std::future::poll_fn(|context| self.poll(context)).await
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.active) && !(self.interval)().is_zero() {
            self.waiting = Some(Waiting::Tick(Box::pin(batching::sleep(Duration::ZERO))));
        }
        let waiting = match &mut self.waiting {
            Some(waiting) => waiting,
            unset => unset.insert(Waiting::Epoll(register(self.file.as_raw_fd(), Interest::READABLE)?)),
        };
        match waiting {
            Waiting::Epoll(registration) => {
                ready!(registration.poll_read_ready(context))?.clear_ready();
                self.active = true;
            }
            Waiting::Tick(tick) => {
                ready!(tick.as_mut().poll(context));
                self.waiting = None;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl BatchedSocket {
    pub async fn connect(path: &Path) -> io::Result<Self> {
        Self::new(tokio::net::UnixStream::connect(path).await?)
    }

    fn new(socket: tokio::net::UnixStream) -> io::Result<Self> {
        Ok(Self { readable: Readable::new(socket.into_std()?), writable: None })
    }
}

impl AsyncRead for BatchedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            match self.readable.file.read(buffer.initialize_unfilled()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => ready!(self.readable.poll(context))?,
                read => {
                    buffer.advance(read?);
                    self.readable.note_data();
                    return Poll::Ready(Ok(()));
                }
            }
        }
    }
}

impl AsyncWrite for BatchedSocket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { readable: Readable { file: socket, .. }, writable } = self.get_mut();
        loop {
            match (socket.write(bytes), &*writable) {
                (Err(error), None) if error.kind() == ErrorKind::WouldBlock => {
                    *writable = Some(register(socket.try_clone()?, Interest::WRITABLE)?);
                }
                (Err(error), Some(registration)) if error.kind() == ErrorKind::WouldBlock => {
                    ready!(registration.poll_write_ready(context))?.clear_ready();
                }
                (written, _) => {
                    *writable = None;
                    return Poll::Ready(written);
                }
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.readable.file.shutdown(std::net::Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::timeout;

    use super::*;

    fn pair(interval: fn() -> Duration) -> (BatchedSocket, tokio::net::UnixStream) {
        let (ours, theirs) = tokio::net::UnixStream::pair().unwrap();
        let mut ours = BatchedSocket::new(ours).unwrap();
        ours.readable.interval = interval;
        (ours, theirs)
    }

    #[tokio::test]
    async fn more_than_the_socket_holds_goes_both_ways_whether_busy_or_not() {
        for interval in [|| Duration::ZERO, || Duration::from_millis(25)] {
            let (mut ours, mut theirs) = pair(interval);
            let sent: Vec<u8> = (0..1 << 20).map(|index| (index % 251) as u8).collect();
            let echo = async move {
                let mut received = Vec::new();
                theirs.read_to_end(&mut received).await.unwrap();
                theirs.write_all(&received).await.unwrap();
            };
            let exchange = async {
                let mut received = Vec::new();
                ours.write_all(&sent).await.unwrap();
                ours.shutdown().await.unwrap();
                ours.read_to_end(&mut received).await.unwrap();
                received
            };
            assert!(tokio::join!(exchange, echo).0 == sent);
        }
    }

    #[tokio::test]
    async fn on_a_busy_node_data_leaves_epoll_and_silence_returns_to_it() {
        let (mut ours, mut theirs) = pair(|| Duration::from_millis(25));
        theirs.write_u8(1).await.unwrap();
        ours.read_u8().await.unwrap();
        let _ = futures::poll!(std::pin::pin!(ours.readable.wait()));
        assert!(!matches!(ours.readable.waiting, Some(Waiting::Epoll(_))));
        timeout(Duration::from_millis(100), ours.read_u8()).await.unwrap_err();
        assert!(matches!(ours.readable.waiting, Some(Waiting::Epoll(_))));
    }
}
