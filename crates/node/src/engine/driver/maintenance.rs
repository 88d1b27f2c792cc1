//! When the store's maintenance runs. Once it has tidied up after the last write, it sets no timer.

use buslane_store::{MaintenanceStep, Pace};

use super::Host;
use crate::engine::Engine;
use crate::engine::context::{NEVER, SECOND, Time};

/// After this long without a write, the store tidies up more thoroughly.
const IDLE_AFTER: Time = 2 * SECOND;
/// How long maintenance pauses after a failure.
const RETRY_AFTER: Time = SECOND;

/// Its times are the host's elapsed time.
pub(super) struct Maintenance {
    pub(super) next: Time,
    /// When to begin tidying up, or [`NEVER`] if that is done.
    idle_at: Time,
    /// Whether the last step left copies of its own to be committed.
    has_copied: bool,
    is_job_running: bool,
    /// When to try again what has failed.
    retry_at: Option<Time>,
}

impl Maintenance {
    pub(super) fn new(now: Time) -> Self {
        Self {
            next: now,
            idle_at: now + IDLE_AFTER,
            has_copied: false,
            is_job_running: false,
            retry_at: None,
        }
    }

    /// Maintenance's own copies do not make the store busy.
    pub(super) fn note_write(&mut self, now: Time) {
        if !self.has_copied {
            self.idle_at = now + IDLE_AFTER;
        }
    }

    /// Call it after a commit.
    pub(super) fn step(&mut self, now: Time, engine: &mut Engine, host: &mut impl Host) {
        if self.retry_at.take_if(|time| *time <= now).is_some() {
            engine.context.store.resume_maintenance();
        }
        // An idle store would try again at once.
        let is_idle = now >= self.idle_at && !engine.context.store.is_maintenance_paused();
        let before = engine.context.store.pending_bytes();
        let step = engine.maintain(if is_idle { Pace::Idle } else { Pace::Busy });
        self.has_copied = engine.context.store.pending_bytes() > before;
        self.next = match step {
            MaintenanceStep::More => now,
            MaintenanceStep::Chore(job) => {
                self.is_job_running = host.start_job(job);
                NEVER
            }
            MaintenanceStep::Done if self.is_job_running => NEVER,
            MaintenanceStep::Done if engine.context.store.is_maintenance_paused() => {
                *self.retry_at.get_or_insert(now + RETRY_AFTER)
            }
            MaintenanceStep::Done => {
                self.idle_at = if is_idle { NEVER } else { self.idle_at };
                self.idle_at
            }
        };
    }

    /// Waits for the running job, if there is one.
    pub(super) fn collect(&mut self, engine: &mut Engine, host: &mut impl Host) {
        if std::mem::take(&mut self.is_job_running)
            && let Some(finished) = host.finish_job()
        {
            engine.finish(finished);
        }
    }
}
