//! Expiry of messages past `max_age` or their own TTL, and old message ids.

use std::collections::{BTreeMap, BTreeSet};

use buslane_store::Tier;
use buslane_wire::headers::name;
use buslane_wire::{HeaderBlock, MessageRef, Nanoseconds};

use super::{Cause, Stream};
use crate::engine::context::{Context, MILLISECOND, NEVER, SECOND, StoreResult, Time, after};
use crate::engine::timers::Alarm;
use crate::limits;

/// A marker has no payload, so a message that weighs this much beyond its subject is not one.
const LARGEST_MARKER: usize = 4096;
/// The least time between turns, so that a steady flow expires in batches that share a commit.
const TURN_INTERVAL: Time = 10 * MILLISECOND;

/// When the messages with a `Nats-TTL` end. One that never does has the end [`NEVER`].
#[derive(Default)]
pub(super) struct Lifetimes {
    ends: BTreeMap<u64, Time>,
    by_end: BTreeSet<(Time, u64)>,
}

impl Lifetimes {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn add(&mut self, sequence: u64, end: Time) {
        self.ends.insert(sequence, end);
        self.by_end.insert((end, sequence));
    }

    pub(super) fn remove(&mut self, sequence: u64) {
        if let Some(end) = self.ends.remove(&sequence) {
            self.by_end.remove(&(end, sequence));
        }
    }

    pub(super) fn remove_before(&mut self, first_kept: u64) {
        let kept = self.ends.split_off(&first_kept);
        if kept.is_empty() {
            *self = Self::default();
        }
        for (sequence, end) in std::mem::replace(&mut self.ends, kept) {
            self.by_end.remove(&(end, sequence));
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, Time)> {
        self.ends.iter().map(|(sequence, end)| (*sequence, *end))
    }
}

impl Stream {
    #[inline]
    pub(super) fn wake_by(&mut self, time: Time, context: &mut Context) {
        (context.timers).wake_by(time, &mut self.alarm, (self.id, None));
    }

    /// A removal leaves no note of its own, so after a restart some lifetimes are of dead messages.
    pub(super) fn forget_dead_lifetimes(&mut self, context: &Context) {
        if let Some(lifetimes) = &mut self.lifetimes {
            let lane = context.store.lane(self.id);
            (lifetimes.ends).retain(|sequence, _| lane.contains(*sequence));
            (lifetimes.by_end).retain(|(_, sequence)| lane.contains(*sequence));
        }
    }

    pub(in crate::engine) fn wake(&mut self, context: &mut Context) -> StoreResult<()> {
        self.alarm = Alarm::default();
        self.retry_postponed(context);
        let outcome = self.trim(context).and(self.remove_more_unwanted(context));
        self.retry_if_failed(outcome, context);
        self.expire_or_retry(context);
        Ok(())
    }

    /// Removes what is due, and sets the alarm for what is next.
    pub(super) fn expire(&mut self, context: &mut Context) -> StoreResult<()> {
        let (now, window) = (context.now, self.config.duplicate_window);
        let oldest_id = self.seen.as_mut().and_then(|seen| {
            seen.forget_until(now - window.0);
            seen.oldest()
        });
        let oldest_run = self.series.as_mut().and_then(|series| {
            series.forget_until(now - window.0);
            series.oldest()
        });
        self.seen.take_if(|_| oldest_id.is_none());
        self.series.take_if(|_| oldest_run.is_none());
        match oldest_id.into_iter().chain(oldest_run).min() {
            Some(oldest) if after(oldest, window) <= now => self.wake_by(now + 1, context),
            Some(oldest) => self.wake_by(after(oldest, window).max(now + SECOND), context),
            None => {}
        }
        self.lifetimes.take_if(|all| all.ends.is_empty());
        for _ in 0..limits::REMOVALS_PER_STEP {
            match self.next_to_expire(context)? {
                Some((end, sequence)) if end <= now => self.remove_expired(sequence, context)?,
                next => {
                    let end = next.map_or(NEVER, |(end, _)| end);
                    self.wake_by(end.max(now + TURN_INTERVAL), context);
                    return Ok(());
                }
            }
        }
        self.wake_by(now + 1, context);
        Ok(())
    }

    fn next_to_expire(&mut self, context: &mut Context) -> StoreResult<Option<(Time, u64)>> {
        let lifetimes = self.lifetimes.as_deref();
        let by_lifetime = lifetimes.and_then(|all| all.by_end.first().copied());
        if self.config.max_age.is_zero() {
            return Ok(by_lifetime);
        }
        let is_endless = |one: &u64| lifetimes.is_some_and(|all| all.ends.get(one) == Some(&NEVER));
        let lane = context.store.lane(self.id);
        while let Some(endless) = lane.next(self.ageing_from).filter(is_endless) {
            self.ageing_from = endless + 1;
        }
        let oldest = lane.next(self.ageing_from).unwrap_or(0);
        let oldest = context.store.summary(self.id, oldest)?;
        let by_age = oldest.map(|one| (after(one.time, self.config.max_age), one.sequence));
        Ok(by_age.into_iter().chain(by_lifetime).min())
    }

    /// The message's subject, if it is the last there and no marker. Only a small message is read.
    fn subject_to_mark(
        &mut self,
        sequence: u64,
        context: &mut Context,
    ) -> StoreResult<Option<String>> {
        let Some(summary) = context.store.summary(self.id, sequence)? else {
            return Ok(None);
        };
        let (subject, weight) = (summary.key.to_owned(), summary.weight as usize);
        if context.store.lane(self.id).count_of(&subject) > 1 {
            return Ok(None);
        } else if weight > subject.len() + LARGEST_MARKER {
            return Ok(Some(subject));
        }
        let is_marker = self.read(sequence, context, |entry, _| {
            let headers = HeaderBlock::from_raw(entry.head);
            headers.get(name::MARKER_REASON).is_some()
                || headers.get(name::KV_OPERATION) == Some("PURGE")
        })?;
        Ok((is_marker == Some(false)).then_some(subject))
    }

    /// The last message of a subject leaves a marker, unless it is one.
    fn remove_expired(&mut self, sequence: u64, context: &mut Context) -> StoreResult<()> {
        let marker_lifetime = self.config.subject_delete_marker_ttl;
        let marked = match marker_lifetime.is_zero() {
            true => None,
            false => self.subject_to_mark(sequence, context)?,
        };
        self.remove(sequence, Cause::Evicted, context)?;
        if let Some(lifetimes) = &mut self.lifetimes {
            lifetimes.remove(sequence);
        }
        let Some(subject) = marked else {
            return Ok(());
        };
        let lifetime = Nanoseconds::from_seconds(marker_lifetime.0 / SECOND);
        let headers = format!(
            "NATS/1.0\r\n{}: MaxAge\r\n{}: {lifetime}\r\n{}: sub\r\n\r\n",
            name::MARKER_REASON,
            name::TTL,
            name::ROLLUP,
        );
        let marker = MessageRef {
            headers: HeaderBlock::from_raw(headers.as_bytes()),
            ..MessageRef::new(&subject, &[])
        };
        if let Err(failure) =
            context.in_tier(Tier::Settle, |context| self.publish(&marker, context))
        {
            let refusal = context.refusal_for(failure);
            tracing::warn!(stream = &*self.name, %refusal, "an expired subject gets no marker");
        }
        Ok(())
    }
}
