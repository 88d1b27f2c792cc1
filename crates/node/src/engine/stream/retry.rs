//! Removals that follow from a change, and that the store could not make at once.
//!
//! The change itself stands and is confirmed. The stream's alarm tries the removals again.

use buslane_store::Error;

use super::{Cause, Stream};
use crate::engine::context::{Context, SECOND, StoreResult, Time};
use crate::engine::settings::exceeds;

const RETRY_PAUSE: Time = SECOND;

#[derive(Default)]
pub(super) struct Postponed {
    /// Messages that a consumer has finished with.
    released: Vec<u64>,
    /// Whether a subject may be over `max_msgs_per_subject`.
    subjects: bool,
}

impl Stream {
    #[cold]
    pub(super) fn postpone(&mut self, error: &Error, context: &mut Context) -> &mut Postponed {
        context.log_store_error(error);
        self.wake_by(context.now + RETRY_PAUSE, context);
        self.postponed.get_or_insert_default()
    }

    /// Takes the outcome of restoring the stream's limits.
    #[inline]
    pub(super) fn retry_limits_if_failed(
        &mut self,
        outcome: StoreResult<()>,
        context: &mut Context,
    ) {
        if let Err(error) = outcome {
            self.postpone(&error, context).subjects = true;
        }
    }

    /// Takes the outcome of work that the alarm continues anyway.
    pub(super) fn retry_if_failed(&mut self, outcome: StoreResult<()>, context: &mut Context) {
        if let Err(error) = outcome {
            self.postpone(&error, context);
        }
    }

    pub(super) fn remove_unwanted_or_retry(&mut self, context: &mut Context) {
        let outcome = self.remove_unwanted(context);
        self.retry_if_failed(outcome, context);
    }

    pub(super) fn expire_or_retry(&mut self, context: &mut Context) {
        let outcome = self.expire(context);
        self.retry_if_failed(outcome, context);
    }

    /// Removes the messages that consumers have finished with.
    #[inline]
    pub(super) fn remove_released(&mut self, context: &mut Context) {
        while let Some(sequence) = context.released.pop() {
            if let Err(error) = self.remove(sequence, Cause::Acknowledged, context) {
                let rest = std::mem::take(&mut context.released);
                (self.postpone(&error, context).released)
                    .extend(rest.into_iter().chain([sequence]));
            }
        }
    }

    /// Call it when the alarm goes off, and settle the stream afterwards.
    pub(super) fn retry_postponed(&mut self, context: &mut Context) {
        let Some(postponed) = self.postponed.take() else {
            return;
        };
        context.released.extend(postponed.released);
        if postponed.subjects {
            let outcome = self.trim_every_subject(context);
            self.retry_limits_if_failed(outcome, context);
        }
    }

    /// What was postponed is not stored, so a start looks for subjects that are over their limit.
    pub(super) fn check_limits_at_start(&mut self, context: &mut Context) {
        let (lane, config) = (context.store.lane(self.id), &self.config);
        let per_subject = config.max_msgs_per_subject;
        let has_repeats = per_subject > 0 && lane.len() > lane.key_count() as u64;
        if has_repeats && lane.keys().any(|(_, count)| exceeds(count, per_subject)) {
            self.postponed.get_or_insert_default().subjects = true;
            self.wake_by(context.now, context);
        }
    }
}
