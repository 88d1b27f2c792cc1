//! Reading partitions from given offsets, and waiting for them. Nothing is kept between two reads.

use std::collections::HashSet;
use std::time::Duration;

use buslane_bus::wire::HeaderBlock;
use buslane_bus::{Org, Subscription};
use futures_util::FutureExt as _;
use futures_util::future::select_all;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Log, LogRecord};
use crate::engine::concurrently;
use crate::error::Result;
use crate::read::PAGE_BYTES;
use crate::{MAX_WAIT, Queue};

/// In one fetch. With their envelopes, this many take about as much memory as its bytes may.
const MAX_RECORDS: usize = 50_000;
/// Room is made in advance for records of this size.
const SMALL_RECORD_BYTES: usize = 192;
/// A signal can be lost.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// After a signal that was for other partitions, so that a busy topic cannot keep a reader looking.
const PAUSE: Duration = Duration::from_millis(5);
/// How long a reader that may not wait is held up, so that it does not ask again at once.
const REFUSED_WAIT: Duration = Duration::from_millis(250);
/// Further topics of one fetch are only polled.
const MAX_SUBSCRIPTIONS: usize = 256;
const MAX_MERGED_SIGNALS: usize = 4096;

/// A reader's place in one partition.
pub struct Cursor {
    /// The topic.
    pub log: Log,
    /// One that it has.
    pub partition: u32,
    /// The first record to read is the one here, or else the next.
    pub offset: i64,
    /// About the most to read of this partition.
    pub max_bytes: usize,
}

/// How much one fetch reads, and how long it waits.
#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    /// It waits until it has this much.
    pub min_bytes: usize,
    /// It stops at about this much, but never before its first record.
    pub max_bytes: usize,
    /// The longest that it waits.
    pub wait: Duration,
}

/// What a fetch found in one partition.
#[derive(Debug, Default)]
pub struct Slice {
    /// The partition's first offset.
    pub start: u64,
    /// The offset after its newest record.
    pub end: u64,
    /// Whether the cursor lies in what was purged, or beyond all that the topic ever held.
    pub is_out_of_range: bool,
    /// The records with their offsets.
    pub records: Vec<(u64, LogRecord)>,
}

impl Queue {
    /// Reads each cursor's partition, in turn until the limit is reached. `park` is asked before it
    /// waits, and what that returns is held meanwhile. Shutdown ends the wait.
    pub async fn fetch_partitions<Parked>(
        &self,
        org: &Org,
        cursors: &[Cursor],
        limits: FetchLimits,
        park: impl FnOnce() -> Option<Parked>,
    ) -> Result<Vec<Result<Slice>>> {
        let (began, wait) = (Instant::now(), limits.wait.min(MAX_WAIT));
        let (mut slices, is_enough) = self.read_all(org, cursors, limits).await?;
        if is_enough || wait.is_zero() {
            return Ok(slices);
        }
        let Some(_parked) = park() else {
            sleep_until(began + wait.min(REFUSED_WAIT)).await;
            return Ok(slices);
        };
        let waiting = async {
            let mut signals = self.subscribe_to(cursors).await?;
            let mut pause = Duration::ZERO;
            loop {
                let (found, is_enough) = self.read_all(org, cursors, limits).await?;
                let has_some = found
                    .iter()
                    .flatten()
                    .any(|slice| !slice.records.is_empty());
                slices = found;
                if is_enough || Instant::now() >= began + wait {
                    return Ok(());
                }
                pause = if has_some { wait / 4 } else { pause };
                sleep_until((Instant::now() + pause).min(began + wait)).await;
                let poll = (Instant::now() + POLL_INTERVAL).min(began + wait);
                let is_signalled = timeout_at(poll, next_signal(&mut signals)).await.is_ok();
                if !is_signalled && poll == began + wait {
                    return Ok(());
                }
                pause = PAUSE;
            }
        };
        let waited: Option<Result<()>> = self.0.shutdown.run_until_cancelled(waiting).await;
        waited.unwrap_or(Ok(())).map(|()| slices)
    }

    async fn subscribe_to(&self, cursors: &[Cursor]) -> Result<Vec<Subscription>> {
        let (mut seen, mut signals) = (HashSet::new(), Vec::new());
        let distinct = cursors.iter().filter(|cursor| seen.insert(cursor.log.id()));
        for cursor in Vec::from_iter(distinct.take(MAX_SUBSCRIPTIONS)) {
            let subject = cursor.log.0.publish_signal.clone().into();
            signals.push(self.0.bus.subscribe(&subject, None).await?);
        }
        Ok(signals)
    }

    /// Also says whether the reader should have its answer now.
    async fn read_all(
        &self,
        org: &Org,
        cursors: &[Cursor],
        limits: FetchLimits,
    ) -> Result<(Vec<Result<Slice>>, bool)> {
        let mut slices =
            concurrently(cursors.iter().map(|it| self.find_bounds(it)).collect()).await;
        let (mut bytes, mut count, mut has_more, mut permit) = (0, 0, false, None);
        for (cursor, outcome) in cursors.iter().zip(&mut slices) {
            let is_behind = |it: &&mut Slice| !it.is_out_of_range && it.end > cursor.offset as u64;
            let Some(slice) = outcome.as_mut().ok().filter(is_behind) else {
                continue;
            };
            let room = cursor.max_bytes.min(limits.max_bytes.saturating_sub(bytes));
            if count > 0 && room == 0 || count >= MAX_RECORDS {
                has_more = true;
                continue;
            }
            if permit.is_none() {
                permit = Some(self.read_turn(org).await?);
            }
            match self
                .read_records(cursor, slice, (room, MAX_RECORDS - count), count == 0)
                .await
            {
                Ok(size) => {
                    (bytes, count) = (bytes + size, count + slice.records.len());
                    has_more |= slice
                        .records
                        .last()
                        .is_none_or(|(last, _)| last + 1 < slice.end);
                }
                Err(error) => *outcome = Err(self.after_failure(&cursor.log.0, error).await),
            }
        }
        let has_failed =
            |slice: &Result<Slice>| slice.as_ref().map_or(true, |it| it.is_out_of_range);
        let is_enough = count > 0 && (has_more || bytes >= limits.min_bytes.min(PAGE_BYTES));
        let is_over = is_enough || cursors.is_empty() || slices.iter().any(has_failed);
        Ok((slices, is_over))
    }

    /// Finds a partition's bounds, and whether the cursor is within them.
    async fn find_bounds(&self, cursor: &Cursor) -> Result<Slice> {
        let Cursor {
            log,
            partition,
            offset,
            ..
        } = cursor;
        let located = async {
            let (start, last) = (
                log.start(*partition),
                self.last_sequence(&log.0, *partition).await?,
            );
            let mut slice = Slice {
                start,
                end: start.max(last.unwrap_or(0)),
                ..Slice::default()
            };
            if !u64::try_from(*offset).is_ok_and(|it| (slice.start..=slice.end).contains(&it)) {
                Box::pin(self.check_range(cursor, &mut slice)).await?;
            }
            Ok(slice)
        };
        match located.await {
            Err(error) => Err(self.after_failure(&log.0, error).await),
            located => located,
        }
    }

    /// A reader that is told so skips or repeats records, so nothing here comes from memory. Deleting
    /// a partition's newest message lowers its end, and must not put those who have read it outside.
    async fn check_range(&self, cursor: &Cursor, slice: &mut Slice) -> Result<()> {
        let topic = &cursor.log.0;
        let last = self
            .jetstream()
            .stream_info(&topic.stream)
            .await?
            .state
            .last_seq;
        slice.start = self
            .load_log(&topic.org, &topic.name)
            .await?
            .start(cursor.partition);
        match u64::try_from(cursor.offset) {
            Ok(offset) if (slice.start..=last).contains(&offset) => {
                slice.end = slice.end.max(offset)
            }
            _ => (slice.is_out_of_range, slice.end) = (true, slice.end.max(slice.start)),
        }
        Ok(())
    }

    /// Returns the size of what it has added to the slice.
    async fn read_records(
        &self,
        cursor: &Cursor,
        slice: &mut Slice,
        (room, most): (usize, usize),
        must_take_one: bool,
    ) -> Result<usize> {
        let (topic, from) = (&cursor.log.0, cursor.offset as u64 + 1);
        let subject = topic.partition_subject(cursor.partition)?.into();
        let most = most.min((slice.end + 1 - from).try_into().unwrap_or(most));
        let (mut bytes, mut is_full) = (0, false);
        slice.records.reserve(most.min(room / SMALL_RECORD_BYTES));
        let add = |sequence: u64, time, headers: HeaderBlock<'_>, payload| {
            let record = LogRecord::of_stored(time, headers, payload);
            let size = record.size();
            is_full |= bytes + size > room && !(must_take_one && bytes == 0);
            if !is_full {
                (bytes, slice.end) = (bytes + size, slice.end.max(sequence));
                slice.records.push((sequence - 1, record));
            }
        };
        let jetstream = self.jetstream();
        (jetstream.scan_each((&topic.stream, &subject), from, (most, room.max(1)), add)).await?;
        Ok(bytes)
    }
}

/// Waits for a signal, and takes all that have arrived with it. A subscription that ends is left out.
async fn next_signal(signals: &mut Vec<Subscription>) {
    if signals.is_empty() {
        return std::future::pending().await;
    }
    let (signal, index, _) = select_all(signals.iter_mut().map(|it| Box::pin(it.recv()))).await;
    if signal.is_none() {
        signals.swap_remove(index);
    }
    for subscription in signals {
        let mut arrived = || {
            tokio::task::unconstrained(subscription.recv())
                .now_or_never()
                .flatten()
        };
        std::iter::from_fn(&mut arrived)
            .take(MAX_MERGED_SIGNALS)
            .for_each(drop);
    }
}
