//! The signals that a long-running command obeys.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// From their creation on, the signals no longer end the process by themselves.
pub(crate) struct StopSignals(Vec<Signal>);

impl StopSignals {
    /// SIGTERM and SIGINT.
    pub(crate) fn catch() -> io::Result<Self> {
        Self::catch_with(&[])
    }

    pub(crate) fn catch_with(more: &[SignalKind]) -> io::Result<Self> {
        let usual = [SignalKind::terminate(), SignalKind::interrupt()];
        let kinds = usual.iter().chain(more).copied();
        kinds.map(signal).collect::<io::Result<_>>().map(Self)
    }

    pub(crate) async fn next(&mut self) {
        poll_fn(|context| {
            let mut signals = self.0.iter_mut();
            match signals.any(|signal| signal.poll_recv(context).is_ready()) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }
}
