//! Delayed messages wait on the bus, in the slots of a timing wheel.
//!
//! A slot is a subject named after a time. A distant message goes in a wide slot, and at that
//! slot's time moves to a narrower one. So it is copied at most three times, a topic has at most
//! 1,800 slots, and no memory is spent on a message that waits.
//!
//! Invariant: a copy is durable before its slot is purged, and nothing reaches the log early.

use std::sync::Arc;
use std::time::Duration;

use buslane_bus::Purge;
use buslane_bus::coordination::Lease;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::envelope::Stored;
use crate::error::Result;
use crate::lookup::NewCopy;
use crate::topics::{Contents, Topic};
use crate::{MAX_BATCH, Queue, clock};

const NARROWEST_MS: u64 = 32;
/// A message waits in the widest slot that is narrower than its wait.
const WIDER_MS: [u64; 2] = [NARROWEST_MS << 16, NARROWEST_MS << 8];
const BATCH_BYTES: usize = 4 * 1024 * 1024;
/// After this long a run makes way for other topics.
const MAX_RUN_TIME: Duration = Duration::from_millis(500);
const LEASE: Duration = Duration::from_secs(5);
const BUSY_PAUSE_MS: u64 = 50;

/// The slot for a message that is due at `due`, unless it is due already.
pub(crate) fn slot(due: u64, now: u64) -> Option<u64> {
    let wait = due.checked_sub(now).filter(|wait| *wait > 0)?;
    Some(match WIDER_MS.into_iter().find(|width| wait > *width) {
        // Strictly before it is due, so that it never shares a slot with an earlier message's copy.
        Some(width) => (due - 1) - (due - 1) % width,
        None => due.next_multiple_of(NARROWEST_MS),
    })
}

impl Queue {
    /// Empties the slots whose time has come, and returns the time of the next.
    pub(super) async fn move_delayed(
        &self,
        topic: &Arc<Topic>,
        contents: &Contents,
    ) -> Result<Option<u64>> {
        let next = contents.slots.first().map(|(time, _)| *time);
        if next.is_none_or(|time| time > self.now()) {
            return Ok(next);
        }
        let work = |end| async move { self.move_due_slots(topic, &end).await };
        let moved = self.as_mover(topic, work).await?;
        Ok(moved.unwrap_or_else(|| Some(self.now() + BUSY_PAUSE_MS)))
    }

    /// Runs `work` as the topic's one mover, unless there is another. Two would rely on the topic's
    /// deduplication window, which may be very short. The token says that the lease is lost.
    pub(crate) async fn as_mover<T, Work: Future<Output = Result<T>>>(
        &self,
        topic: &Topic,
        work: impl FnOnce(CancellationToken) -> Work,
    ) -> Result<Option<T>> {
        let key = format!("mover.{}", topic.record.incarnation);
        let mut lease = Lease::new(self.state(&topic.org)?, key, LEASE);
        let expiry = |&(): &()| clock::after(self.now(), LEASE);
        if !lease.acquire(&expiry(&()), |_| false).await? {
            return Ok(None);
        }
        let end = CancellationToken::new();
        let work = async {
            let _end = end.drop_guard_ref();
            work(end.clone()).await.map(Some)
        };
        tokio::join!(work, lease.hold(&end, watch::channel(()).1, expiry)).0
    }

    pub(crate) async fn move_due_slots(
        &self,
        topic: &Arc<Topic>,
        end: &CancellationToken,
    ) -> Result<Option<u64>> {
        let mut deadline = None;
        loop {
            let slots = self.contents(topic).await?.slots;
            // The time counts from here, so every run moves something however slow the bus is.
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + MAX_RUN_TIME);
            let may_move =
                |slot| slot <= self.now() && Instant::now() < deadline && !end.is_cancelled();
            let next = slots.first().map(|(time, _)| *time);
            if !next.is_some_and(may_move) {
                return Ok(next);
            }
            for (time, count) in slots {
                // A slot is finished before the next is begun, which keeps messages in order.
                if !may_move(time) {
                    break;
                }
                let (moved, has_filled_slots) = self.move_batch(topic, time).await?;
                if moved < count || has_filled_slots && topic.record.ordered {
                    break;
                }
            }
        }
    }

    /// Returns how many it moved, and whether some of them went to other slots.
    async fn move_batch(&self, topic: &Arc<Topic>, time: u64) -> Result<(u64, bool)> {
        let filter = topic.slot_subject(time)?.into();
        let batch = self
            .jetstream()
            .scan(&topic.stream, &filter, 1, MAX_BATCH, BATCH_BYTES)
            .await?;
        let sequences: Vec<u64> = batch.iter().map(|message| message.seq).collect();
        // On an ordered topic a late message skips no slot, or it could pass one that waits there.
        let now = if topic.record.ordered {
            time
        } else {
            self.now().max(time)
        };
        let mut copies = Vec::with_capacity(batch.len());
        for message in batch.into_iter().map(Stored::from) {
            let mut envelope = message.envelope();
            let next = envelope.due.and_then(|due| slot(due, now));
            let subject = next.map_or_else(
                || envelope.subject_in(topic),
                |next| topic.slot_subject(next),
            )?;
            let first = || (topic.message_id(message.sequence), message.time);
            let message_id = envelope.original.get_or_insert_with(first).0.clone();
            let id = format!("due.{}", message.sequence);
            copies.push(NewCopy {
                message: envelope.outgoing(topic, subject, message.payload, Some(id))?,
                message_id,
                is_delayed: next.is_some(),
            });
        }
        let has_filled_slots = copies.iter().any(|copy| copy.is_delayed);
        let receipts = self.append_copies(topic, copies).await?;
        let copied = receipts
            .iter()
            .take_while(|receipt| receipt.is_ok())
            .count();
        if let Some(last) = sequences[..copied].last() {
            self.jetstream()
                .purge(&topic.stream, Some(&filter), Purge::Before(last + 1))
                .await?;
        }
        receipts
            .into_iter()
            .find_map(Result::err)
            .map_or(Ok((copied as u64, has_filled_slots)), Err)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::MAX_DELAY;

    const NOW: u64 = 1_800_000_000_123;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(17),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_message_arrives_on_time_after_few_moves(bits in 1..32u32, noise: u64, late in 0..20u64) {
            let due = NOW + 1 + noise % (1 << bits);
            let (mut now, mut moves) = (NOW, 0);
            while let Some(next) = slot(due, now) {
                prop_assert!(next > now);
                (now, moves) = (next + late, moves + 1);
            }
            prop_assert!(moves <= 3);
            prop_assert!((due..due + NARROWEST_MS + late).contains(&now));
        }
    }

    #[test]
    fn a_topic_has_few_slots_however_many_messages_wait() {
        let longest = clock::milliseconds(MAX_DELAY);
        let waits = (1..20_000).chain((20_000..longest).step_by(4001));
        let slots: BTreeSet<_> = waits.filter_map(|wait| slot(NOW + wait, NOW)).collect();
        assert!(slots.len() < 1800, "{}", slots.len());
    }
}
