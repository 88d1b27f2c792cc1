//! Retention: purging the start of a topic's log.
//!
//! Invariant: nothing is purged that some group has not settled. The new horizon is written to the
//! record before the purge, by compare-and-set, so a group that is made or moved meanwhile either
//! defeats that write or starts above the horizon.

use std::sync::Arc;

use buslane_bus::Reserve;

use super::{WATCH_MS, watch_empty_ms};
use crate::envelope::Stored;
use crate::error::Result;
use crate::read::PAGE_BYTES;
use crate::topics::{Contents, Group, Topic};
use crate::{MAX_BATCH, Queue, clock};

const SHORTEST_PAUSE_MS: u64 = 500;
const LONGEST_PAUSE_MS: u64 = 60_000;
const GROUPS_PER_STEP: usize = 32;
/// One run reads at most this many pages to see what filters let go.
const FILTERED_PAGES: usize = 12;

/// What one purge came to.
struct Purged {
    has_removed: bool,
    /// Whether it stopped short, so that another could remove more.
    has_more: bool,
}

impl Queue {
    /// Purges what may go, and returns the time at which more might.
    pub(crate) async fn apply_retention(
        &self,
        topic: &Arc<Topic>,
        set_at: u64,
    ) -> Result<Option<u64>> {
        let retention_ms = topic.record.retention_ms;
        if retention_ms == 0 && topic.record.groups.is_empty() {
            return Ok(None);
        }
        let (now, log) = (self.now(), topic.log()?);
        let mut oldest = self.peek_next(topic, &log, 1).await?;
        if let Some(first) = oldest
            && may_have_expired(clock::of(first.time), retention_ms, now)
        {
            let cutoff = now.saturating_sub(retention_ms);
            let purged = self.purge_settled(topic, first.sequence, cutoff).await?;
            if purged.has_removed && purged.has_more {
                return Ok(Some(now));
            }
            if purged.has_removed {
                oldest = self.peek_next(topic, &log, 1).await?;
            }
        }
        let oldest = oldest.map(|first| clock::of(first.time));
        Ok(next_run(oldest, retention_ms, set_at, now))
    }

    /// Purges the settled messages that were stored up to the millisecond `cutoff`. `oldest`
    /// is the log's first sequence.
    async fn purge_settled(&self, topic: &Arc<Topic>, oldest: u64, cutoff: u64) -> Result<Purged> {
        // Read first: whatever is stored after this lies above every bound below.
        let contents = self.contents(topic).await?;
        let (mut horizon, filtered) = self.first_unsettled(topic, &contents, oldest).await?;
        if topic.record.retention_ms > 0 && horizon > oldest {
            let settled = topic.record.horizon.min(horizon)..horizon;
            let expired_before = clock::timestamp(cutoff + 1);
            horizon = self.first_since(topic, settled, expired_before).await?;
        }
        let (mut horizon, has_more) = self.first_wanted(topic, filtered, horizon).await?;
        if horizon > topic.record.horizon.max(oldest) {
            horizon = self.spare_pinned(topic, horizon).await?;
        }
        if horizon > topic.record.horizon.max(oldest) {
            let mut record = topic.record.clone();
            (record.horizon, record.floors) = (horizon, self.floors_below(topic, horizon).await?);
            self.write_record(topic, record, Reserve::Free).await?;
        }
        let horizon = horizon.max(topic.record.horizon);
        // A delayed message can keep the stream's start below a log that has nothing to lose.
        if oldest < horizon {
            // A purge of everything is far cheaper, but delayed messages must be spared. A filter
            // has to cover all that a group reads, or JetStream would skip the rest for it.
            let filter = (!contents.slots.is_empty()).then_some(topic.log()?);
            self.purge_log(topic, filter.as_ref(), horizon).await?;
            self.remove_old_index(topic, horizon).await?;
        }
        Ok(Purged {
            has_removed: oldest < horizon,
            has_more,
        })
    }

    /// The lowest sequence that some group without a filter has not settled, and the same for each
    /// group with one. The search ends early at `oldest`.
    async fn first_unsettled<'a>(
        &self,
        topic: &'a Topic,
        contents: &Contents,
        oldest: u64,
    ) -> Result<(u64, Vec<(&'a Group, u64)>)> {
        let (mut lowest, mut filtered) = (contents.state.last_seq + 1, Vec::new());
        for groups in topic.record.groups.values().chunks(GROUPS_PER_STEP) {
            let progress = self.progress_of_each(topic, groups).await?;
            let mut positions = Vec::new();
            for (group, progress) in groups.iter().zip(progress) {
                positions.push((*group, progress.ack_floor.stream_seq));
            }
            positions.retain(|(group, floor)| group.start.max(floor + 1) < lowest);
            let firsts = self.first_after(topic, &positions, Some(contents)).await?;
            for ((group, _), first) in positions.into_iter().zip(firsts) {
                match first.map(|first| first.sequence) {
                    Some(first) if group.filter.is_some() => filtered.push((group, first)),
                    Some(first) => lowest = lowest.min(first),
                    None => {}
                }
            }
            if lowest <= oldest {
                break;
            }
        }
        Ok((lowest, filtered))
    }

    /// The first sequence below `end` that one of these groups wants, each from its own place on,
    /// and whether the search stopped before it found out.
    async fn first_wanted(
        &self,
        topic: &Topic,
        groups: Vec<(&Group, u64)>,
        end: u64,
    ) -> Result<(u64, bool)> {
        let (log, jetstream) = (topic.log()?, self.jetstream());
        let mut from = groups.iter().map(|(_, first)| *first).fold(end, u64::min);
        // Usually the very first is wanted, so the pages start small.
        for pages in 0..FILTERED_PAGES {
            if from >= end {
                break;
            }
            let limit = MAX_BATCH.min(1 << (2 * pages));
            let page = jetstream.scan(&topic.stream, &log, from, limit, PAGE_BYTES);
            let page = page.await?;
            from = page.last().map_or(end, |last| last.seq + 1);
            for message in page.into_iter().map(Stored::from) {
                let (sequence, headers) = (message.sequence, message.envelope().headers);
                let wants =
                    |(group, first): &(&Group, u64)| *first <= sequence && group.wants(&headers);
                if groups.iter().any(wants) {
                    return Ok((sequence.min(end), false));
                }
            }
        }
        Ok((from.min(end), from < end))
    }
}

/// A stamp from the future says nothing. The messages after it then decide.
fn may_have_expired(stored_at: u64, retention_ms: u64, now: u64) -> bool {
    stored_at + retention_ms <= now || clock::is_future(stored_at, now)
}

/// When to apply retention next, given the stamp of the oldest message that was left at `now`.
fn next_run(oldest: Option<u64>, retention_ms: u64, set_at: u64, now: u64) -> Option<u64> {
    // Running a little late lets each run on a busy topic take many messages.
    let soonest = now + (retention_ms / 100).clamp(SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS);
    let believed = |stamp| {
        if clock::is_future(stamp, now) {
            now
        } else {
            stamp
        }
    };
    match oldest.map(|stamp| believed(stamp) + retention_ms) {
        Some(expiry) if expiry > now => Some(expiry.max(soonest)),
        // A group holds it back. Its ack sets the timer.
        Some(_) => (now < set_at + WATCH_MS).then_some(now + SHORTEST_PAUSE_MS),
        None => {
            (now < set_at + watch_empty_ms(retention_ms)).then(|| soonest.max(now + retention_ms))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEEK_MS: u64 = 7 * 24 * 3600 * 1000;

    #[test]
    fn a_topic_with_young_messages_is_left_alone_until_they_are_old() {
        assert_eq!(next_run(Some(5), WEEK_MS, 0, 10), Some(WEEK_MS + 5));
    }

    #[test]
    fn an_idle_topic_is_not_polled_whether_it_is_empty_or_held_back() {
        assert_eq!(next_run(None, 0, 0, WATCH_MS), None);
        assert_eq!(next_run(None, WEEK_MS, 0, WEEK_MS), None);
        assert_eq!(next_run(Some(1), 1000, 0, WATCH_MS), None);
    }

    #[test]
    fn the_job_outlasts_the_changes_that_one_timer_stands_in_for() {
        assert!(next_run(Some(1), 0, 0, WATCH_MS / 2).is_some());
        assert!(next_run(None, 0, 0, WATCH_MS / 2).is_some());
        assert!(next_run(None, WEEK_MS, 0, WEEK_MS / 2).is_some());
    }

    #[test]
    fn a_stamp_from_a_clock_that_was_ahead_does_not_put_retention_off() {
        assert!(may_have_expired(WEEK_MS, 1000, 10) && !may_have_expired(5, 1000, 10));
        assert_eq!(next_run(Some(WEEK_MS), 1000, 0, 10), Some(1010));
    }
}
