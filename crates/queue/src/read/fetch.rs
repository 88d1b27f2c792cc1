//! Getting a page from the cache or the bus, within the org's share of memory and of the runtime.
//!
//! A reader names a tick, and gets only what the bus was found to hold after it. So the cache
//! never hides a publish, and never shows a message that was gone before the reader came.

use std::sync::Arc;
use std::time::Duration;

use buslane_bus::{Get, Org};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use super::cache::{self, PageCache};
use super::in_use::{Handle, InUse};
use super::page::{Check, Position, SharedPage, Slice, Tick, Ticks};
use super::watch::Watch;
use crate::envelope::Stored;
use crate::error::{Error, Result};
use crate::partitions::is_shared;
use crate::topics::Topic;
use crate::{MAX_WAIT, Message, Queue, TopicName};

/// A page stops short at about this size, which is what a reader that has stalled costs.
pub(crate) const PAGE_BYTES: usize = 2 << 20;
/// What one org's reads under way may hold. Each counts as the largest page that it could return.
pub(super) const ORG_READ_BYTES: usize = 64 << 20;
/// About how much an org's readers are given to write before other tasks get a turn.
pub(super) const TURN_BYTES: usize = 128 << 10;
/// A reader that has been following for long still gets no page that is older than this unchecked.
const CHECK_LIFETIME: Duration = Duration::from_secs(1);
/// What a page and each of its messages take besides payloads and headers.
const OVERHEAD_BYTES: usize = 2 * size_of::<Message>();

/// What the readers of one instance share.
#[derive(Default)]
pub(crate) struct Readers {
    pub(super) ticks: Ticks,
    pub(super) cache: Mutex<PageCache>,
    /// By stream.
    pub(super) watches: InUse<Arc<str>, Watch>,
    /// Readers at one position go one at a time, so that the first reads for all.
    positions: InUse<Position, tokio::sync::Mutex<()>>,
    /// Likewise for looking up a topic's record.
    pub(super) lookups: InUse<(Org, TopicName), tokio::sync::Mutex<()>>,
    pub(super) orgs: InUse<Org, OrgShare>,
}

pub(super) struct OrgShare {
    pub(super) reads: Arc<Semaphore>,
    turn: tokio::sync::Mutex<()>,
}

/// One of an org's reads under way. It is held until the page has been handed on.
pub(crate) struct ReadPermit {
    _permit: OwnedSemaphorePermit,
    share: Handle<Org, OrgShare>,
}

impl ReadPermit {
    /// Lets every other task that is ready run first. The org's readers pass here one at a time,
    /// so however many have a page to write, few are ever ahead of another org's request.
    pub(crate) async fn yield_turn(&self) {
        let _turn = self.share.turn.lock().await;
        tokio::task::yield_now().await;
    }
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) from: u64,
    pub(super) limit: usize,
    /// The answer is what the bus held at some moment after this.
    pub(super) since: Tick,
    /// Whether fewer messages will do than a read of the bus would give.
    pub(super) accepts_fewer: bool,
}

impl Request {
    /// The page's answer to this request, if it has a good one.
    fn answer(self, page: &Arc<SharedPage>) -> Option<Slice> {
        let is_current = self.accepts(*page.check.lock());
        let slice = page.slice(self.from, self.limit);
        let is_enough = slice.at_end.is_some()
            || slice.range.len() == self.limit
            || (page.is_full && slice.range.start == 0)
            || (self.accepts_fewer && !slice.range.is_empty());
        (is_current && is_enough).then_some(slice)
    }

    fn accepts(self, check: Check) -> bool {
        check.tick > self.since && check.time.elapsed() < CHECK_LIFETIME
    }
}

fn too_many_reads() -> Error {
    buslane_bus::Error::Unavailable("the org has too many reads under way".to_owned()).into()
}

pub(super) fn position(topic: &Topic, sequence: u64) -> Position {
    (topic.stream.as_str().into(), sequence)
}

impl Queue {
    pub(super) async fn fetch(
        &self,
        topic: &Topic,
        request: Request,
    ) -> Result<(Slice, ReadPermit)> {
        let (readers, start) = (&self.0.readers, position(topic, request.from));
        let queue = (readers.positions).get_or_insert(start.clone(), Default::default);
        let admission = async { (queue.lock().await, self.read_permit(&topic.org).await) };
        let Ok((_first_in_queue, Some(permit))) = timeout(MAX_WAIT, admission).await else {
            return Err(too_many_reads());
        };
        let cached = readers.cache.lock().find(&start);
        if let Some(page) = cached {
            let check = *page.check.lock();
            // On nats-server a check costs more than reading the page again.
            let is_worth_checking = page.end() > request.from && self.0.bus.is_embedded();
            let is_usable = request.accepts(check)
                || (is_worth_checking && self.check_again(topic, &page).await?);
            if let Some(slice) = request.answer(&page).filter(|_| is_usable) {
                return Ok((slice, permit));
            }
        }
        let deletions = readers.cache.lock().deletions;
        let page = Arc::new(self.scan(topic, start, request.limit).await?);
        self.cache_page(page.clone(), deletions);
        Ok((page.slice(request.from, request.limit), permit))
    }

    /// A place among the org's reads under way, for work that holds a page at a time.
    pub(crate) async fn read_turn(&self, org: &Org) -> Result<ReadPermit> {
        let permit = timeout(MAX_WAIT, self.read_permit(org)).await;
        permit.ok().flatten().ok_or_else(too_many_reads)
    }

    /// Call it once a message is deleted.
    pub(crate) fn forget_pages(&self, topic: &Topic) {
        let mut cache = self.0.readers.cache.lock();
        cache.remove_topic(&position(topic, 0).0);
    }

    pub(crate) fn forget_all_pages(&self) {
        self.0.readers.cache.lock().clear();
    }

    async fn read_permit(&self, org: &Org) -> Option<ReadPermit> {
        let share = self.0.readers.orgs.get_or_insert(org.clone(), || {
            let largest_page = PAGE_BYTES + self.0.bus.max_payload();
            OrgShare {
                reads: Arc::new(Semaphore::new((ORG_READ_BYTES / largest_page).max(1))),
                turn: tokio::sync::Mutex::default(),
            }
        });
        let _permit = share.reads.clone().acquire_owned().await.ok()?;
        Some(ReadPermit { _permit, share })
    }

    async fn scan(&self, topic: &Topic, start: Position, limit: usize) -> Result<SharedPage> {
        // The record may be older than the topic's partitions, so this reads as if it had some.
        let (tick, log, mut from) = (self.0.readers.ticks.next(), topic.log()?, start.1);
        let (stored, bytes, is_at_end) = loop {
            let scan = (self.jetstream()).scan(&topic.stream, &log, from, limit, PAGE_BYTES);
            let mut stored = scan.await?;
            let bytes: usize = stored
                .iter()
                .map(|one| one.hdrs.len() + one.data.len())
                .sum();
            // A scan stops only at one of its two limits or at the end.
            let is_at_end = bytes < PAGE_BYTES && stored.len() < limit;
            stored.retain(|message| is_shared(&message.subject));
            if is_at_end || !stored.is_empty() {
                break (stored, bytes, is_at_end);
            }
            match Box::pin(self.next_shared(topic, from)).await? {
                Some(sequence) => from = sequence,
                None => break (stored, 0, true),
            }
        };
        let is_full = bytes >= PAGE_BYTES;
        let check = Check {
            tick,
            time: Instant::now(),
            is_at_end,
        };
        let into_message = |message| Stored::from(message).into_message(topic);
        Ok(SharedPage {
            start,
            bytes: bytes + (stored.len() + 1) * OVERHEAD_BYTES,
            sequences: stored.iter().map(|message| message.seq).collect(),
            messages: stored.into_iter().map(into_message).collect(),
            is_full,
            check: Mutex::new(check),
            encodings: Mutex::default(),
        })
    }

    /// Passes over a run of redriven messages without reading it.
    async fn next_shared(&self, topic: &Topic, from: u64) -> Result<Option<u64>> {
        let mut sequences = Vec::new();
        for filter in [topic.main.clone().into(), topic.later_partitions()?] {
            sequences.extend(
                self.peek_next(topic, &filter, from)
                    .await?
                    .map(|it| it.sequence),
            );
        }
        Ok(sequences.into_iter().min())
    }

    /// Whether the bus still holds a page's messages, found without reading them. Retention
    /// removes the oldest first, so they are all there if the first is. Deleting one message
    /// empties its topic's part of the cache.
    async fn check_again(&self, topic: &Topic, page: &SharedPage) -> Result<bool> {
        let (tick, log) = (self.0.readers.ticks.next(), topic.log()?);
        let next = |from| (self.jetstream()).peek(&topic.stream, Get::Next(&log, from));
        let first = next(page.start.1).await?.map(|first| first.sequence);
        if first != page.sequences.first().copied() {
            self.0.readers.cache.lock().remove(&page.start);
            return Ok(false);
        }
        let was_at_end = page.check.lock().is_at_end;
        let is_at_end = was_at_end && next(page.end()).await?.is_none();
        let mut check = page.check.lock();
        // A check that began later may have finished first.
        if check.tick < tick {
            *check = Check {
                tick,
                time: Instant::now(),
                is_at_end,
            };
        }
        Ok(true)
    }

    /// `deletions` is the cache's count from before the page was read.
    fn cache_page(&self, page: Arc<SharedPage>, deletions: u64) {
        let mut cache = self.0.readers.cache.lock();
        if cache.deletions != deletions {
            return;
        }
        cache.insert(page, Instant::now());
        if !std::mem::replace(&mut cache.has_sweeper, true) {
            self.0.tasks.spawn(self.clone().sweep_page_cache());
        }
    }

    /// Runs until the cache is empty.
    async fn sweep_page_cache(self) {
        let pause = || sleep(cache::LIFETIME);
        while (self.0.shutdown.run_until_cancelled(pause()).await).is_some() {
            let mut cache = self.0.readers.cache.lock();
            cache.expire(Instant::now());
            if cache.bytes == 0 {
                cache.has_sweeper = false;
                return;
            }
        }
    }
}
