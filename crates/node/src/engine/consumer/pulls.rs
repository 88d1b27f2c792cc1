//! The rules for the pulls that wait on a consumer. They take turns, a message each.
//!
//! A pull is abandoned when its inbox has no subscriber any more. Nothing announces that, so it is
//! found out at the pull's turn or heartbeat, or by a sweep when the number of pulls matters.

use super::Heartbeat;
use super::pull::Pull;
use super::waiting::Waiting;
use crate::engine::context::{MILLISECOND, Time};
use crate::engine::output::{Output, Readiness};

pub(super) const NO_MESSAGES: &str = "404 No Messages";
/// Up to this many pulls, the default `max_waiting`, are swept whenever their number matters.
const ALWAYS_SWEPT: usize = 512;
/// More are swept again only after this long for each of them, which bounds the sweeps' share of
/// the engine's time.
const SWEEP_PAUSE_PER_PULL: Time = MILLISECOND / 50;

#[derive(Default)]
pub(super) struct Pulls {
    waiting: Waiting,
    /// Whether the first pull has been found ready since the turn last passed.
    is_first_ready: bool,
    last_sweep: Time,
}

#[derive(Clone, Copy)]
pub(super) enum Ending {
    Deleted,
    Shutdown,
}

impl Pulls {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    #[inline]
    pub(super) fn next_alarm(&self) -> Time {
        self.waiting.next_alarm()
    }

    /// Returns whether the pull now waits. For a `no_wait` pull, `available` counts what could be
    /// delivered now, up to a bound.
    pub(super) fn add(
        &mut self,
        pull: Pull,
        max_waiting: i64,
        available: Option<impl FnOnce(u64) -> u64>,
        now: Time,
        output: &mut Output,
    ) -> bool {
        let available = available.map(|count| count(self.waiting.messages_wanted().max(1)));
        let mut refusal = available.and_then(|count| match count {
            0 => pull.ends_when_empty().then_some(NO_MESSAGES),
            _ => (self.want_more_than(count, now, output)).then_some("408 Requests Pending"),
        });
        if refusal.is_none() && self.len() as i64 >= max_waiting {
            self.drop_abandoned(now, output);
            if self.len() as i64 >= max_waiting {
                // A client that expects heartbeats would pull again at once, so it gets no reply.
                if pull.has_heartbeats() {
                    return false;
                }
                refusal = Some("409 Exceeded MaxWaiting");
            }
        }
        if let Some(status) = refusal {
            pull.send_status(status, output);
            return false;
        }
        self.waiting.push(pull);
        true
    }

    /// Whether the pulls that are not abandoned want more messages than this.
    fn want_more_than(&mut self, count: u64, now: Time, output: &mut Output) -> bool {
        if self.waiting.messages_wanted() > count {
            self.drop_abandoned(now, output);
        }
        self.waiting.messages_wanted() > count
    }

    pub(super) fn begin_round(&mut self) {
        self.is_first_ready = false;
    }

    /// Brings a pull that can take a message to the front, if there is one.
    #[inline]
    pub(super) fn readiness(&mut self, now: Time, output: &mut Output) -> Readiness {
        let mut congested = 0;
        while !self.is_first_ready
            && congested < self.len()
            && let Some(pull) = self.waiting.first()
        {
            if pull.has_expired(now) {
                pull.end("408 Request Timeout", output);
                self.waiting.remove_first();
                continue;
            }
            match pull.readiness(output) {
                Readiness::Ready => self.is_first_ready = true,
                Readiness::Absent => drop(self.waiting.remove_first()),
                Readiness::Congested => {
                    self.waiting.pass_turn();
                    congested += 1;
                }
            }
        }
        match (self.is_first_ready, congested) {
            (true, _) => Readiness::Ready,
            (false, 0) => Readiness::Absent,
            (false, _) => Readiness::Congested,
        }
    }

    /// Whether the first pull's `max_bytes` leaves it fewer bytes than this.
    #[inline]
    pub(super) fn first_takes_less_than(&self, size: usize) -> bool {
        (self.waiting.first()).is_some_and(|pull| !pull.takes(size))
    }

    /// The inbox of the first pull, unless a message of this size ends that pull instead.
    #[inline]
    pub(super) fn offer(&mut self, size: usize, output: &mut Output) -> Option<&str> {
        if self.first_takes_less_than(size) {
            self.is_first_ready = false;
            let pull = self.waiting.remove_first()?;
            pull.end("409 Message Size Exceeds MaxBytes", output);
            return None;
        }
        self.waiting.first().map(Pull::inbox)
    }

    /// The first pull was given a message of this size.
    #[inline]
    pub(super) fn delivered(&mut self, size: usize, now: Time, output: &mut Output) {
        let Some(pull) = self.waiting.deliver_to_first(size, now) else {
            return;
        };
        if pull.messages_left() == 0 || pull.is_out_of_bytes() {
            if pull.has_bytes_left() {
                pull.end("409 Batch Completed", output);
            }
            self.waiting.remove_first();
            self.is_first_ready = false;
        } else if self.len() > 1 {
            self.waiting.pass_turn();
            self.is_first_ready = false;
        }
    }

    /// The consumer has nothing more for now.
    #[inline]
    pub(super) fn end_no_wait_pulls(&mut self, status: &str, output: &mut Output) {
        for slot in self.waiting.ending_when_empty() {
            if let Some(pull) = self.waiting.remove(slot) {
                pull.send_status(status, output);
            }
        }
    }

    /// Ends the pulls that have expired, and sends the heartbeats that are due.
    ///
    /// `is_full` says that `max_ack_pending` is reached, which keeps `no_wait` pulls open. On
    /// nats-server that lasts only until any pull's expiry or heartbeat.
    pub(super) fn tick(
        &mut self,
        now: Time,
        heartbeat: Heartbeat,
        is_full: bool,
        output: &mut Output,
    ) {
        let mut has_fired = false;
        while let Some((slot, pull)) = self.waiting.first_due(now) {
            let is_due = pull.next_alarm() <= now;
            has_fired |= is_due;
            if is_full && is_due && pull.ends_when_empty() && !pull.has_expired(now) {
                pull.send_status(NO_MESSAGES, output);
                self.waiting.remove(slot);
            } else if pull.tick(now, heartbeat, output) {
                self.waiting.reset_alarm(slot);
            } else {
                self.waiting.remove(slot);
            }
        }
        if is_full && has_fired {
            self.end_no_wait_pulls(NO_MESSAGES, output);
        }
    }

    /// With very many pulls, this does nothing for a moment after each sweep.
    pub(super) fn drop_abandoned(&mut self, now: Time, output: &mut Output) {
        let pause = SWEEP_PAUSE_PER_PULL * self.len() as Time;
        if self.len() > ALWAYS_SWEPT {
            if (0..pause).contains(&(now - self.last_sweep)) {
                return;
            }
            self.last_sweep = now;
        }
        let pulls = self.waiting.iter();
        let abandoned = pulls.filter(|(_, pull)| pull.readiness(output) == Readiness::Absent);
        for slot in Vec::from_iter(abandoned.map(|(slot, _)| slot)) {
            self.waiting.remove(slot);
        }
    }

    pub(super) fn end_all(&mut self, why: Ending, output: &mut Output) {
        while let Some(pull) = self.waiting.remove_first() {
            match why {
                Ending::Deleted => pull.send_status("409 Consumer Deleted", output),
                Ending::Shutdown => pull.end("409 Server Shutdown", output),
            }
        }
    }
}

#[cfg(test)]
impl super::Consumer {
    /// How often one of its waiting pulls was looked at.
    pub(in crate::engine) fn pull_visits(&self) -> u64 {
        match &self.readers {
            super::Readers::Pull(pulls) => pulls.waiting.visits.get(),
            super::Readers::Push(_) => 0,
        }
    }
}
