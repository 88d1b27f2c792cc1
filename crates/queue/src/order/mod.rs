//! Order by key: a message is leased only when every earlier one with its key is cleared.
//!
//! JetStream and claims already give a message one holder. So order needs no lock and no owner,
//! only the knowledge of which messages are cleared. Each instance keeps a [`View`] of that, which
//! `keys` holds and `log` shares. A message whose turn has not come is *parked*, by a nak with a
//! long delay, and is *woken* by a nak with none.
//!
//! Invariant: whoever parks or clears first writes the log and then reads it. So at least one of
//! the two sees both facts, and wakes the message. A wake too many is harmless, since a woken
//! message's claim keeps its lease. One that a crash or a purge has lost is repeated by a sweep.

mod keys;
mod log;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use buslane_bus::wire::jetstream::AckVerb;
use parking_lot::Mutex;
use rangemap::RangeSet;
use tokio::time::Instant;

use self::keys::Keys;
pub(crate) use self::keys::{KeyHash, Turn};
use self::log::{Cursor, LogEntry};
use crate::delivery::{ClaimState, Ticket};
use crate::envelope::Stored;
use crate::error::{Error, Result};
use crate::read::PAGE_BYTES;
use crate::topics::{Topic, TopicGroup};
use crate::{GroupName, MAX_BATCH, Queue};

/// The most messages that a group of an ordered topic has parked, leased and nacked together.
pub(crate) const MAX_UNSETTLED: i64 = 100_000;
/// Of all views together: about 64 MiB.
pub(crate) const MAX_VIEW_ENTRIES: usize = 600_000;
const PARKING_TIME: Duration = Duration::from_secs(6 * 60 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const WAKES_PER_SWEEP: usize = 256;

/// What this instance knows of one group's order.
#[derive(Default)]
pub(crate) struct View {
    keys: Mutex<Keys>,
    /// Held while the bus is read, so that one read serves all who need it.
    cursor: tokio::sync::Mutex<Cursor>,
    latest: AtomicU64,
    swept_at: Mutex<Option<Instant>>,
}

impl View {
    fn apply(&self, entry: &LogEntry) {
        self.latest.fetch_max(entry.latest, Ordering::Relaxed);
        let mut keys = self.keys.lock();
        (entry.cleared.iter()).for_each(|(start, end)| keys.clear(*start..*end));
        (entry.parked.iter()).for_each(|(sequence, key)| keys.park(*sequence, *key));
    }

    fn latest(&self) -> u64 {
        self.latest.load(Ordering::Relaxed)
    }
}

impl Queue {
    /// The turn of each message that a pull has taken. That of an unordered one has always come.
    pub(crate) async fn turns(&self, group: &TopicGroup, tickets: &[&Ticket]) -> Result<Vec<Turn>> {
        let view = self.0.views.get(&group.topic.org, group.settings.consumer);
        let end = tickets.iter().map(|one| one.sequence).max().unwrap_or(0);
        let decide = |keys: &Keys| {
            let turn = |one: &&Ticket| one.key.map_or(Turn::Next, |_| keys.turn(one.sequence));
            Vec::from_iter(tickets.iter().map(turn))
        };
        {
            let mut keys = view.keys.lock();
            (tickets.iter()).for_each(|ticket| keys.learn(ticket.sequence, ticket.key));
            self.0
                .views
                .resize(&group.topic.org, group.settings.consumer, keys.size());
            // Only the log knows whether a message that comes again has been cleared meanwhile.
            let turns = decide(&keys);
            if tickets.iter().all(|ticket| ticket.key.is_none()) {
                return Ok(turns);
            }
            if tickets.iter().all(|ticket| ticket.deliveries == 1)
                && keys.gap_before(end, 1).is_none()
                && !turns.contains(&Turn::Blocked)
            {
                return Ok(turns);
            }
        }
        self.catch_up(group, &view, None, end).await?;
        let mut keys = view.keys.lock();
        let turns = decide(&keys);
        for (ticket, _) in (tickets.iter().zip(&turns)).filter(|(_, turn)| **turn == Turn::Next) {
            keys.unpark(ticket.sequence);
        }
        Ok(turns)
    }

    /// Parks messages whose claims say so already.
    pub(crate) async fn park(&self, group: &TopicGroup, tickets: &[Ticket]) -> Result<()> {
        let mut entry = LogEntry::default();
        for ticket in tickets {
            (entry.parked).extend(ticket.key.map(|key| (ticket.sequence, key)));
            entry.latest = entry.latest.max(ticket.consumer_sequence);
        }
        self.write_log(group, &entry).await?;
        let addresses = Vec::from_iter(tickets.iter().map(|ticket| ticket.address(group)));
        let nak = AckVerb::Nak(PARKING_TIME.into());
        // A message whose nak fails returns after a lease, and is parked again.
        self.jetstream().ack_batch(&addresses, nak).await;

        // A wake may have come before the nak, which has then undone it.
        let view = self.0.views.get(&group.topic.org, group.settings.consumer);
        let end = tickets.iter().map(|one| one.sequence).max().unwrap_or(0);
        self.catch_up(group, &view, None, end).await?;
        let mut woken = Vec::from_iter(tickets.iter().map(|ticket| ticket.sequence));
        woken.retain(|sequence| view.keys.lock().turn(*sequence) != Turn::Blocked);
        self.wake(group, &view, &woken).await
    }

    /// Clears messages. Once that is durable, `settle` runs, and the next of each key is woken.
    pub(crate) async fn clear<T>(
        &self,
        group: &TopicGroup,
        messages: &[(u64, KeyHash)],
        settle: impl Future<Output = T>,
    ) -> Result<T> {
        let ranges = RangeSet::from_iter(messages.iter().map(|(one, _)| *one..one + 1));
        let entry = LogEntry {
            cleared: Vec::from_iter(ranges.into_iter().map(|range| (range.start, range.end))),
            ..LogEntry::default()
        };
        let revision = match self.write_log(group, &entry).await {
            // Settling must work on a full disk. The key is then freed by the ack floor.
            Err(error) if error.is_out_of_space() => return Ok(settle.await),
            written => written?,
        };
        let wake = async {
            let view = self.0.views.get(&group.topic.org, group.settings.consumer);
            self.catch_up(group, &view, Some(revision), 0).await?;
            let next = |(_, key): &(u64, KeyHash)| view.keys.lock().ready_of(*key);
            let woken = Vec::from_iter(messages.iter().filter_map(next));
            self.wake(group, &view, &woken).await?;
            self.shorten_log(group, &view).await
        };
        let (settled, woken) = tokio::join!(settle, wake);
        if let Err(error) = woken {
            tracing::debug!(org = %group.topic.org, ?error, "a freed key waits for a sweep");
        }
        Ok(settled)
    }

    /// Now and then, wakes the parked messages whose turn has come. Returns how much of `wait` a
    /// pull may use: while any of them is yet to be seen again, only until the next sweep.
    pub(crate) async fn sweep(
        &self,
        topic: &Arc<Topic>,
        group: &GroupName,
        wait: Duration,
    ) -> Result<Duration> {
        let group = &TopicGroup::new(topic.clone(), group)?;
        let (view, now) = (
            self.0.views.get(&group.topic.org, group.settings.consumer),
            Instant::now(),
        );
        let is_due = {
            let mut swept_at = view.swept_at.lock();
            swept_at.take_if(|then| now >= *then + SWEEP_INTERVAL);
            swept_at.is_none().then(|| *swept_at = Some(now)).is_some()
        };
        if is_due {
            view.cursor.lock().await.oldest = None;
        }
        // On nats-server a purge forgets the wakes that no pull has taken yet, also those of other
        // instances. A pull that is about to wait would sleep through them.
        if is_due || !(wait.is_zero() || self.0.bus.is_embedded()) {
            self.catch_up(group, &view, None, 0).await?;
            let mut ready = Vec::from_iter(view.keys.lock().ready().take(WAKES_PER_SWEEP));
            // A deletion that was cut short leaves a message cleared, but still parked.
            let oldest = view.cursor.lock().await.oldest;
            ready.extend(oldest.filter(|oldest| is_due && ready.first() != Some(oldest)));
            let claims = self.read_claims(&group.topic, group.settings.consumer, &ready);
            let mut woken = Vec::new();
            for (stored, sequence) in claims.await?.into_iter().zip(&ready) {
                match stored.claim.map(|claim| claim.state) {
                    Some(ClaimState::Parked) => woken.push(*sequence),
                    _ => view.keys.lock().unpark(*sequence),
                }
            }
            self.wake(group, &view, &woken).await?;
        }
        let has_ready = view.keys.lock().ready().next().is_some();
        Ok(if has_ready {
            wait.min(SWEEP_INTERVAL)
        } else {
            wait
        })
    }

    async fn wake(&self, group: &TopicGroup, view: &View, sequences: &[u64]) -> Result<()> {
        let address = |sequence: &u64| group.address(*sequence, view.latest());
        let addresses = Vec::from_iter(sequences.iter().map(address));
        let nak = AckVerb::Nak(Duration::ZERO.into());
        let answers = self.jetstream().ack_batch(&addresses, nak).await;
        Ok(answers
            .into_iter()
            .collect::<std::result::Result<(), _>>()?)
    }

    /// Reads the log up to a revision, or to its end. Then leaves no gap before the sequence `end`,
    /// nor before any message that seems ready.
    async fn catch_up(
        &self,
        group: &TopicGroup,
        view: &View,
        revision: Option<u64>,
        end: u64,
    ) -> Result<()> {
        let mut cursor = view.cursor.lock().await;
        if cursor.oldest.is_none() {
            let floor = self
                .progress(&group.topic, &group.settings)
                .await?
                .ack_floor;
            let first = group.settings.start.max(floor.stream_seq + 1);
            view.keys.lock().clear(0..first);
            cursor.oldest = Some(first);
        }
        self.read_log(group, view, &mut cursor, revision).await?;
        let end = end.max(view.keys.lock().ready().next_back().unwrap_or(0));
        loop {
            let Some(gap) = view.keys.lock().gap_before(end, MAX_BATCH as u64) else {
                return Ok(());
            };
            self.read_gap(group, view, gap, end).await?;
        }
    }

    /// Learns from the topic itself about messages that went to another instance, or to an earlier
    /// process. The group has been given the message at `end`, so none can appear before it later.
    async fn read_gap(
        &self,
        group: &TopicGroup,
        view: &View,
        gap: std::ops::Range<u64>,
        end: u64,
    ) -> Result<()> {
        let (topic, log) = (&group.topic, group.topic.log()?);
        let count = (gap.end - gap.start) as usize;
        let scan = (self.jetstream()).scan(&topic.stream, &log, gap.start, count, PAGE_BYTES);
        let page = scan.await?;
        if page.is_empty() {
            // Taking a message for absent would lose it, so a leader that lags is not believed.
            let state = self.jetstream().stream_info(&topic.stream).await?.state;
            if state.last_seq < end || self.peek_next(topic, &log, gap.start).await?.is_some() {
                return Err(Error::Contended);
            }
            view.keys.lock().clear(gap.start..end);
        }
        let is_read = topic.is_read_by(&group.settings)?;
        let (mut keys, mut next) = (view.keys.lock(), gap.start);
        for message in page {
            keys.clear(next..message.seq.min(end));
            next = message.seq + 1;
            let is_ours = is_read(&message.subject);
            if message.seq < end {
                keys.learn(
                    message.seq,
                    Stored::from(message).order_key().filter(|_| is_ours),
                );
            }
        }
        Ok(())
    }
}
