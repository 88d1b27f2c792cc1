//! Waiting at the end of a topic. One task for each topic subscribes to its publish signal, reads
//! what is new, and hands that page to the readers that wait for it.
//!
//! Invariant: for each waiting reader, either a read that began after the last signal found nothing
//! at its position, or the task is about to read again. A signal can be lost, so the passing of
//! time counts as one too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::Subscription;
use futures_util::FutureExt as _;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::fetch::{Request, TURN_BYTES, position};
use super::in_use::Handle;
use super::page::{SharedPage, Tick};
use crate::error::{Error, Result};
use crate::topics::Topic;
use crate::{MAX_BATCH, Queue};

/// A new subscription takes a moment to reach the other servers of a cluster.
const FIRST_POLL: Duration = Duration::from_millis(200);
/// A signal is lost when a publisher dies or a connection drops.
const POLL_INTERVAL: Duration = Duration::from_secs(3);
/// Waking a reader costs about as much as writing this many bytes.
const WAKE_BYTES: usize = 8 << 10;
/// One read answers all the signals that have arrived, up to this many.
const MAX_MERGED_SIGNALS: usize = 1 << 16;

/// The sequence that a reader waits for, and when it began to.
type WaiterKey = (u64, Tick);

#[derive(Default)]
pub(super) struct Watch {
    pub(super) state: Mutex<State>,
    read_again: Notify,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) waiters: BTreeMap<WaiterKey, oneshot::Sender<Result<Arc<SharedPage>>>>,
    has_task: bool,
    last_signal: Tick,
    /// The task's last read found no message at or after this sequence, as of this tick.
    end: Option<(u64, Tick)>,
}

/// Removes a waiter that gives up or is dropped.
struct WaiterGuard<'a>(&'a Watch, WaiterKey);

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiters.remove(&self.1);
    }
}

impl Queue {
    /// Waits for a page with a message at or after `from`, where there was none at `empty_at`.
    /// `None` means that the deadline or shutdown came first.
    pub(super) async fn wait_for_page(
        &self,
        topic: &Arc<Topic>,
        from: u64,
        empty_at: Tick,
        deadline: Instant,
    ) -> Result<Option<Arc<SharedPage>>> {
        if Instant::now() >= deadline || self.0.shutdown.is_cancelled() {
            return Ok(None);
        }
        let watch = self.watch_of(topic);
        let guard = WaiterGuard(&watch, (from, self.0.readers.ticks.next()));
        let (sender, page) = oneshot::channel();
        {
            let mut state = watch.state.lock();
            state.waiters.insert(guard.1, sender);
            let covering = state.end.filter(|(end, _)| *end <= from);
            let empty_at = covering.map_or(empty_at, |(_, tick)| tick.max(empty_at));
            if !std::mem::replace(&mut state.has_task, true) {
                let task = self.clone().run_watch(topic.clone(), self.watch_of(topic));
                self.0.tasks.spawn(task);
            } else if empty_at < state.last_signal {
                watch.read_again.notify_one();
            }
        }
        let page = timeout_at(deadline, page);
        match self.0.shutdown.run_until_cancelled(page).await {
            Some(Ok(Ok(page))) => page.map(Some),
            _ => Ok(None),
        }
    }

    fn watch_of(&self, topic: &Topic) -> Handle<Arc<str>, Watch> {
        let (stream, _) = position(topic, 0);
        (self.0.readers.watches).get_or_insert(stream, Watch::default)
    }

    /// A failure goes to every waiter, each of which deals with it as if its own read had failed.
    async fn run_watch(self, topic: Arc<Topic>, watch: Handle<Arc<str>, Watch>) {
        let serving = self.serve_waiters(&topic, &watch);
        if let Some(Err(error)) = self.0.shutdown.run_until_cancelled(serving).await {
            let mut state = watch.state.lock();
            state.has_task = false;
            for waiter in std::mem::take(&mut state.waiters).into_values() {
                drop(waiter.send(Err(error.clone())));
            }
        }
    }

    /// Returns when a poll finds nobody waiting.
    async fn serve_waiters(&self, topic: &Topic, watch: &Watch) -> Result<()> {
        let subject = topic.publish_signal.clone().into();
        let mut signals = self.0.bus.subscribe(&subject, None).await?;
        let mut next_poll = Instant::now() + FIRST_POLL;
        // Whatever was published before the subscription began sent its signal to nobody.
        let mut is_signalled = true;
        loop {
            if is_signalled {
                watch.state.lock().last_signal = self.0.readers.ticks.next();
            }
            self.read_for_waiters(topic, watch).await?;
            is_signalled = tokio::select! {
                received = next_signals(&mut signals) => received.map(|()| true)?,
                () = watch.read_again.notified() => false,
                () = sleep_until(next_poll) => {
                    let mut state = watch.state.lock();
                    if state.waiters.is_empty() {
                        state.has_task = false;
                        return Ok(());
                    }
                    next_poll = Instant::now() + POLL_INTERVAL;
                    true
                }
            };
        }
    }

    /// Reads from the position of the waiter that is furthest behind, until it finds the end.
    async fn read_for_waiters(&self, topic: &Topic, watch: &Watch) -> Result<()> {
        while let Some(request) = watch.next_request() {
            let (slice, permit) = self.fetch(topic, request).await?;
            let page = &slice.page;
            let per_turn = (TURN_BYTES / (page.bytes + WAKE_BYTES)).max(1);
            while watch.wake(page, per_turn) == per_turn {
                permit.yield_turn().await;
            }
            if let Some(tick) = slice.at_end {
                watch.state.lock().end = Some((page.end(), tick));
                break;
            }
        }
        Ok(())
    }
}

impl Watch {
    fn next_request(&self) -> Option<Request> {
        let state = self.state.lock();
        let (&(from, _), _) = state.waiters.first_key_value()?;
        Some(Request {
            from,
            limit: MAX_BATCH,
            since: state.last_signal,
            accepts_fewer: true,
        })
    }

    /// Hands the page to at most `limit` of the waiters that it has a message for, and counts them.
    fn wake(&self, page: &Arc<SharedPage>, limit: usize) -> usize {
        let range = (page.start.1, Tick::default())..(page.end(), Tick::default());
        let mut state = self.state.lock();
        for woken in 0..limit {
            let next = state.waiters.range(range.clone()).next();
            let key = next.map(|(key, _)| *key);
            match key.and_then(|key| state.waiters.remove(&key)) {
                Some(waiter) => drop(waiter.send(Ok(page.clone()))),
                None => return woken,
            }
        }
        limit
    }
}

/// Waits for a signal, and takes all that have arrived with it. Cancel-safe.
async fn next_signals(signals: &mut Subscription) -> Result<()> {
    if signals.recv().await.is_none() {
        let cause = "the subscription to the topic ended".to_owned();
        return Err(Error::from(buslane_bus::Error::Unavailable(cause)));
    }
    for _ in 0..MAX_MERGED_SIGNALS {
        let arrived = unconstrained(signals.recv()).now_or_never();
        if arrived.flatten().is_none() {
            break;
        }
    }
    Ok(())
}
