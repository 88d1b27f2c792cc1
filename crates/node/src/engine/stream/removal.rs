//! How messages leave a stream, and how its consumers learn of it.

use buslane_store::KeyFilter;
use buslane_wire::jetstream::{DiscardPolicy, RetentionPolicy};

use super::Stream;
use crate::engine::context::{Context, StoreResult};
use crate::engine::settings::exceeds;
use crate::limits::REMOVALS_PER_STEP;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum Cause {
    /// A consumer has finished with it. It is removed only if no other needs it.
    Acknowledged,
    /// A limit, its age or a request takes it. An open delivery of it is announced.
    Evicted,
}

impl Stream {
    /// Returns whether the message was removed.
    #[inline]
    pub(in crate::engine) fn remove(
        &mut self,
        sequence: u64,
        cause: Cause,
        context: &mut Context,
    ) -> StoreResult<bool> {
        if !self.consumers.is_empty() {
            let Some(summary) = context.store.summary(self.id, sequence)? else {
                return Ok(false);
            };
            // A consumer whose filter has changed finds out when it would deliver the message again.
            let matching = self.consumers.matching(summary.key);
            let mut readers = matching.iter().filter_map(|slot| self.consumers.get(*slot));
            if cause == Cause::Acknowledged && readers.any(|one| one.needs(sequence)) {
                return Ok(false);
            }
            // First, so that a failure leaves the consumers as they are.
            context.store.remove(self.id, sequence)?;
            for slot in matching {
                if let Some(consumer) = self.consumers.get_mut(slot) {
                    consumer.message_gone(sequence, cause == Cause::Evicted, context);
                }
            }
        } else if !context.store.remove(self.id, sequence)? {
            return Ok(false);
        }
        if let Some(lifetimes) = &mut self.lifetimes {
            lifetimes.remove(sequence);
        }
        Ok(true)
    }

    pub(super) fn remove_before(&mut self, end: u64, context: &mut Context) -> StoreResult<u64> {
        let outcome = context.store.remove_before(self.id, end);
        self.was_emptied |= end == u64::MAX;
        // After a failure, the messages before the oldest that is left are gone all the same.
        let end = (context.store.lane(self.id).next(0)).map_or(end, |oldest| oldest.min(end));
        if !matches!(outcome, Ok(0)) {
            for consumer in self.consumers.iter_mut() {
                consumer.messages_gone_before(end, context);
            }
            if let Some(lifetimes) = &mut self.lifetimes {
                lifetimes.remove_before(end);
            }
        }
        outcome
    }

    /// Restores `max_msgs` and `max_bytes`. Under `discard: new` they only ever refuse. After a
    /// limit was lowered by very much, the stream's alarm continues the work.
    #[inline]
    pub(super) fn trim(&mut self, context: &mut Context) -> StoreResult<()> {
        for _ in 0..REMOVALS_PER_STEP {
            let Some(oldest) = self.oldest_over_limit(context) else {
                return Ok(());
            };
            self.remove(oldest, Cause::Evicted, context)?;
        }
        self.wake_by(context.now + 1, context);
        Ok(())
    }

    /// The message that `max_msgs` or `max_bytes` takes next.
    #[inline]
    pub(super) fn oldest_over_limit(&self, context: &Context) -> Option<u64> {
        let has_limit = self.config.max_msgs > 0 || self.config.max_bytes > 0;
        if !has_limit || self.config.discard == DiscardPolicy::New {
            return None;
        }
        let lane = context.store.lane(self.id);
        let is_over = exceeds(lane.len(), self.config.max_msgs)
            || exceeds(lane.weight(), self.config.max_bytes);
        is_over.then(|| lane.next(0))?
    }

    /// Restores `max_msgs_per_subject` for one subject.
    #[inline]
    pub(super) fn trim_subject(&mut self, subject: &str, context: &mut Context) -> StoreResult<()> {
        let limit = self.config.max_msgs_per_subject;
        while limit > 0 && exceeds(context.store.lane(self.id).count_of(subject), limit) {
            match (context.store).find_next(self.id, 0, KeyFilter::Exact(subject))? {
                Some(oldest) => self.remove(oldest, Cause::Evicted, context)?,
                None => break,
            };
        }
        Ok(())
    }

    pub(super) fn trim_every_subject(&mut self, context: &mut Context) -> StoreResult<()> {
        let subjects = context.store.lane(self.id).keys();
        let over = subjects.filter(|(_, count)| exceeds(*count, self.config.max_msgs_per_subject));
        let over: Vec<String> = over.map(|(subject, _)| subject.to_owned()).collect();
        (over.iter()).try_for_each(|subject| self.trim_subject(subject, context))
    }

    /// On an interest stream, removes whatever no consumer needs any more. In a large stream, the
    /// alarm continues the work.
    pub(super) fn remove_unwanted(&mut self, context: &mut Context) -> StoreResult<()> {
        self.unwanted_from = Some(0);
        self.remove_more_unwanted(context)
    }

    pub(super) fn remove_more_unwanted(&mut self, context: &mut Context) -> StoreResult<()> {
        let is_interest = self.config.retention == RetentionPolicy::Interest;
        let Some(mut from) = self.unwanted_from.take().filter(|_| is_interest) else {
            return Ok(());
        };
        if self.consumers.is_empty() {
            let outcome = self.remove_before(u64::MAX, context);
            return outcome
                .map(drop)
                .inspect_err(|_| self.unwanted_from = Some(from));
        }
        for _ in 0..REMOVALS_PER_STEP {
            let Some(sequence) = context.store.lane(self.id).next(from) else {
                return Ok(());
            };
            let outcome = self.remove(sequence, Cause::Acknowledged, context);
            outcome.inspect_err(|_| self.unwanted_from = Some(from))?;
            from = sequence + 1;
        }
        self.unwanted_from = Some(from);
        self.wake_by(context.now + 1, context);
        Ok(())
    }
}
