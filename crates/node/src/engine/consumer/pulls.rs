//! The rules for the pulls that wait on a consumer. They take turns, a message each. The pull of a
//! caller in this process is filled at its turn, since it is answered only once.
//!
//! A pull is abandoned when its inbox has no subscriber any more. Nothing announces that, so it is
//! found out at the pull's turn or heartbeat, or by a sweep when the number of pulls matters.

use buslane_wire::MessageRef;
use buslane_wire::jetstream::AckSubject;

use super::Heartbeat;
use super::pull::Pull;
use super::waiting::{PullSlot, Waiting};
use crate::engine::context::{MILLISECOND, Time};
use crate::engine::output::{Output, Readiness};
use crate::footprint;

pub(super) const NO_MESSAGES: &str = "404 No Messages";
const TOO_MANY: &str = "409 Exceeded MaxWaiting";
const TIMED_OUT: &str = "408 Request Timeout";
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
    /// Where callers' pulls were given their first message. A slot may have changed hands since.
    served: Vec<PullSlot>,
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

    /// The memory of clients' pulls. Callers in this process account for their own.
    pub(super) fn resident_bytes(&self) -> u64 {
        footprint::WAITING_PULL * self.waiting.inboxes as u64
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
        if refusal.is_none() && !self.has_room(max_waiting, now, output) {
            // A client that expects heartbeats would pull again at once, so it gets no reply.
            if pull.has_heartbeats() {
                return false;
            }
            refusal = Some(TOO_MANY);
        }
        if let Some(status) = refusal {
            pull.send_status(status, output);
            return false;
        }
        self.waiting.push(pull);
        true
    }

    /// `max_waiting` applies only once it has found nothing, and would wait.
    pub(super) fn add_caller(&mut self, pull: Pull) {
        self.waiting.push(pull);
    }

    pub(super) fn messages_wanted(&self) -> u64 {
        self.waiting.messages_wanted()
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
                self.end_first(|pull| pull.end(TIMED_OUT, output));
                continue;
            }
            match pull.readiness(output) {
                Readiness::Ready => self.is_first_ready = true,
                Readiness::Absent => self.end_first(|pull| pull.close(output)),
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

    #[inline]
    pub(super) fn is_first_a_callers(&self) -> bool {
        (self.waiting.first()).is_some_and(|pull| pull.taken().is_some())
    }

    fn end_first(&mut self, end: impl FnOnce(Pull)) {
        self.is_first_ready = false;
        self.waiting.remove_first().map(end);
    }

    /// Whether the first pull takes a message of this size. If not, that ends it.
    #[inline]
    pub(super) fn offer(&mut self, size: usize, output: &mut Output) -> bool {
        let is_too_large = self.first_takes_less_than(size);
        if is_too_large {
            self.end_first(|pull| pull.end("409 Message Size Exceeds MaxBytes", output));
        }
        !is_too_large
    }

    /// Gives the first pull a message that it takes.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        (message, ack): (&MessageRef<'_>, &AckSubject<'_>),
        size: usize,
        now: Time,
        output: &mut Output,
    ) {
        let Some((slot, pull)) = self.waiting.deliver_to_first(size, now) else {
            return;
        };
        pull.deliver(message, ack, now, output);
        if pull.messages_left() == 0 || pull.is_out_of_bytes() {
            return self.end_first(|pull| match pull.has_bytes_left() {
                true => pull.end("409 Batch Completed", output),
                false => pull.close(output),
            });
        }
        let taken = pull.taken();
        self.served.extend((taken == Some(1)).then_some(slot));
        if taken.is_none() && self.len() > 1 {
            self.waiting.pass_turn();
            self.is_first_ready = false;
        }
    }

    #[inline]
    pub(super) fn has_served_callers(&self) -> bool {
        !self.served.is_empty()
    }

    /// Answers the callers that have been given messages.
    pub(super) fn end_served(&mut self, output: &mut Output) {
        for slot in std::mem::take(&mut self.served) {
            if (self.waiting.get(slot)).is_some_and(|pull| pull.taken() > Some(0)) {
                self.end(slot, |pull| pull.close(output));
            }
        }
    }

    fn end(&mut self, slot: PullSlot, end: impl FnOnce(Pull)) {
        self.waiting.remove(slot).map(end);
    }

    /// The consumer has nothing more for now. If it is only held back, clients' pulls stay.
    #[inline]
    pub(super) fn run_dry(
        &mut self,
        is_held: bool,
        max_waiting: i64,
        now: Time,
        output: &mut Output,
    ) {
        for slot in self.waiting.ending_when_empty() {
            if is_held && (self.waiting.get(slot)).is_some_and(|pull| pull.taken().is_none()) {
                continue;
            }
            let Some(mut pull) = self.waiting.remove(slot) else {
                continue;
            };
            match pull.begin_waiting(now) {
                true if self.has_room(max_waiting, now, output) => self.waiting.push(pull),
                true => pull.send_status(TOO_MANY, output),
                false => pull.send_status(NO_MESSAGES, output),
            }
        }
    }

    /// Callers that have messages do not wait, though their pulls are open until the commit.
    fn has_room(&mut self, max_waiting: i64, now: Time, output: &mut Output) -> bool {
        let has_room =
            |pulls: &Self| (pulls.len().saturating_sub(pulls.served.len()) as i64) < max_waiting;
        if !has_room(self) {
            self.drop_abandoned(now, output);
        }
        has_room(self)
    }

    pub(super) fn end_no_wait_pulls(&mut self, status: &str, output: &mut Output) {
        for slot in self.waiting.ending_when_empty() {
            self.end(slot, |pull| pull.send_status(status, output));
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
            if pull.has_expired(now) {
                self.end(slot, |pull| pull.end(TIMED_OUT, output));
            } else if is_full && is_due && pull.ends_when_empty() {
                self.end(slot, |pull| pull.send_status(NO_MESSAGES, output));
            } else if pull.tick(now, heartbeat, output) {
                self.waiting.reset_alarm(slot);
            } else {
                self.end(slot, |pull| pull.close(output));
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
            self.end(slot, |pull| pull.close(output));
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
