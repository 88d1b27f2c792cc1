//! Bounds the bytes that a client library reads from its socket before anyone takes them.
//!
//! AMQP, MQTT and Redis limit what is in flight only by count, and their clients read all of it
//! into memory. So the socket stops at an allowance, and TCP holds the broker back.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use buslane_queue::connector::Failure;
use futures_util::stream::BoxStream;
use futures_util::task::AtomicWaker;
use futures_util::{FutureExt as _, Stream, StreamExt as _};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop::unconstrained;

use crate::batches::MAX_BATCH_BYTES;
use crate::network::Socket;

/// It allows any amount until it is first given a limit.
#[derive(Clone)]
pub(crate) struct ReadAhead(Arc<Shared>);

struct Shared {
    allowance: AtomicUsize,
    socket: AtomicWaker,
    receiver: AtomicWaker,
}

struct Limited {
    socket: Box<dyn Socket>,
    shared: Arc<Shared>,
}

impl ReadAhead {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Shared {
            allowance: AtomicUsize::new(usize::MAX),
            socket: AtomicWaker::new(),
            receiver: AtomicWaker::new(),
        }))
    }

    pub(crate) fn limit(&self, socket: Box<dyn Socket>) -> Box<dyn Socket> {
        let shared = Arc::clone(&self.0);
        Box::new(Limited { socket, shared })
    }

    /// Lets the socket read this much from now on.
    pub(crate) fn allow(&self, bytes: usize) {
        self.0.allowance.store(bytes, Ordering::SeqCst);
        self.0.socket.wake();
    }

    /// Ends when the socket has read all that it may.
    pub(crate) async fn exhausted(&self) {
        let poll = |context: &mut Context<'_>| {
            self.0.receiver.register(context.waker());
            match self.0.allowance.load(Ordering::SeqCst) {
                0 => Poll::Ready(()),
                _ => Poll::Pending,
            }
        };
        poll_fn(poll).await;
    }
}

/// The messages that a broker pushes through a [`ReadAhead`].
///
/// One batch more is allowed whenever they have run dry. So the client holds at most that and one
/// message, and a message of any size gets through.
pub(crate) struct Paced<T> {
    deliveries: BoxStream<'static, Result<T, Failure>>,
    read_ahead: ReadAhead,
    is_discarding: bool,
}

impl<T> Paced<T> {
    pub(crate) fn new(
        deliveries: impl Stream<Item = Result<T, Failure>> + Send + 'static,
        read_ahead: ReadAhead,
    ) -> Self {
        Self {
            deliveries: deliveries.fuse().boxed(),
            read_ahead,
            is_discarding: false,
        }
    }

    /// A socket that stays unread misses its heartbeats. So if the allowance is used up, this
    /// reads on and discards, and the stream then fails, for the broker to deliver it all again.
    pub(crate) async fn keep_alive(&mut self) {
        if !self.is_discarding {
            self.read_ahead.exhausted().await;
            self.is_discarding = true;
        }
        while poll_fn(|context| self.poll_delivery(context))
            .await
            .is_some()
        {}
    }

    fn poll_delivery(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<T, Failure>>> {
        self.read_ahead.0.receiver.register(context.waker());
        // Tokio's budget would otherwise pass for a stream that has run dry.
        let next = unconstrained(self.deliveries.next()).poll_unpin(context);
        if next.is_pending() {
            self.read_ahead.allow(MAX_BATCH_BYTES);
        }
        next
    }
}

impl<T> Stream for Paced<T> {
    type Item = Result<T, Failure>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.is_discarding {
            let failure = Failure::unreachable("what was read ahead during a pause is given back");
            return Poll::Ready(Some(Err(failure)));
        }
        self.poll_delivery(context)
    }
}

impl AsyncRead for Limited {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, shared } = &mut *self;
        shared.socket.register(context.waker());
        if shared.allowance.load(Ordering::SeqCst) == 0 {
            shared.receiver.wake();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        ready!(Pin::new(socket).poll_read(context, buffer))?;
        let spend = |left: usize| Some(left.saturating_sub(buffer.filled().len() - before));
        _ = (shared.allowance).fetch_update(Ordering::SeqCst, Ordering::SeqCst, spend);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Limited {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
