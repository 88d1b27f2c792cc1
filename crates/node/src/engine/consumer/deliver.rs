//! Hands messages to readers: those that are due again first, then new ones.

use buslane_store::{Error, Tier};
use buslane_wire::headers::name;
use buslane_wire::jetstream::{AckPolicy, AckSubject, ReplayPolicy};
use buslane_wire::{HeaderBlock, MessageRef, Nanoseconds};
use tokio::sync::oneshot;

use super::pull::Pull;
use super::{Change, Consumer, Readers, Unsettled};
use crate::engine::attempt::MAX_PREFETCHES;
use crate::engine::context::{Context, MILLISECOND, NEVER, StoreResult, Time, after};
use crate::engine::failure::TRY_AGAIN;
use crate::engine::output::{Readiness, Requester};
use crate::engine::reserve::RECORD_BYTES;
use crate::intake::Outcome;

const PUSH_BASED: &str = "409 Consumer is push based";

/// How soon a reader that is behind is looked at again.
const CONGESTION_PAUSE: Time = 2 * MILLISECOND;
/// A pull with fewer bytes left than this may not take the next message, so that is found out
/// before the message is read.
const CHECK_SIZE_BELOW: usize = 8 << 20;
/// The most that a message's weight counts beyond its subject, headers and payload.
const LARGEST_FRAMING: usize = 34;

/// How soon a delivery that the store could not serve is tried again.
const RETRY_PAUSE: Time = 100 * MILLISECOND;

/// A cold read brings in this many times what the readers want, within these bounds.
const READ_AHEAD_FACTOR: u64 = 4;
const READ_AHEAD: (u64, u64) = (32, 1024);

/// Why delivering stopped.
enum Halt {
    /// There is nothing to deliver, for now or until this time.
    Empty(Time),
    /// Something is in the way until an event or this time.
    Blocked(Time),
    /// There is more, once the commit has been made or the disk has been read.
    Busy(Time),
}

/// Where a consumer stands with its cold reads and its callers.
#[derive(Default)]
pub(super) struct Serving {
    /// How many prefetches it has needed since its last delivery.
    prefetches: u8,
    is_prefetching: bool,
    is_busy: bool,
    /// Whether it is among [`Context::serving_callers`].
    is_listed: bool,
}

/// Buffers for building a delivery.
#[derive(Default)]
pub(in crate::engine) struct Scratch {
    ack_subject: String,
    headers: Vec<u8>,
}

impl Consumer {
    /// Takes a pull request. Deliveries follow when the consumer is next served.
    pub(in crate::engine) fn pull(
        &mut self,
        inbox: &str,
        body: &[u8],
        context: &mut Context,
    ) -> StoreResult<()> {
        let backlog = self.num_pending(&mut context.store)?;
        let (now, output) = (context.now, &mut context.output);
        let Readers::Pull(pulls) = &mut self.readers else {
            output.status(&mut Requester::Inbox(inbox), PUSH_BASED, &[]);
            return Ok(());
        };
        match Pull::parse(inbox, body, &self.config, now) {
            Err(status) => output.status(&mut Requester::Inbox(inbox), status, &[]),
            Ok(pull) => {
                let available = |most: u64| {
                    let due = self.progress.due_between(0, now);
                    backlog + due.take(most.saturating_sub(backlog) as usize).count() as u64
                };
                let available = pull.is_no_wait().then_some(available);
                if pulls.add(pull, self.config.max_waiting, available, now, output) {
                    context.ready_consumers.push(self.address.slot);
                }
                self.last_active = now;
            }
        }
        Ok(())
    }

    /// Like [`Self::pull`], for a caller in this process. The config's limits on one request are for
    /// clients, and do not apply.
    pub(in crate::engine) fn pull_for_caller(
        &mut self,
        caller: oneshot::Sender<Outcome>,
        pull: crate::Pull,
        context: &mut Context,
    ) {
        let Readers::Pull(pulls) = &mut self.readers else {
            return (context.output).status(&mut Requester::Caller(caller), PUSH_BASED, &[]);
        };
        pulls.add_caller(Pull::of_caller(caller, self.address, pull, context.now));
        context.ready_consumers.push(self.address.slot);
    }

    /// Call it before a commit. A consumer that has more for its callers goes on filling their pulls.
    pub(in crate::engine) fn end_served_pulls(&mut self, context: &mut Context) {
        self.serving.is_listed = false;
        if let (Readers::Pull(pulls), false) = (&mut self.readers, self.serving.is_busy) {
            pulls.end_served(&mut context.output);
        }
    }

    /// What it missed is in memory now.
    pub(in crate::engine) fn prefetched(&mut self, context: &mut Context) {
        self.serving.is_prefetching = false;
        self.arm(context.now, context);
    }

    /// The reader has answered a flow control request on this subject.
    pub(in crate::engine) fn confirm_flow(&mut self, subject: &str, context: &mut Context) {
        if let Readers::Push(push) = &mut self.readers {
            push.confirm(subject);
            context.ready_consumers.push(self.address.slot);
        }
    }

    /// Delivers what can be delivered now, and sets the alarm for the rest.
    #[inline]
    pub(in crate::engine) fn serve(&mut self, context: &mut Context) -> StoreResult<()> {
        if self.has_reader() {
            self.last_active = context.now;
        }
        let before = self.progress.position.delivered;
        let halt = match self.serving.is_prefetching {
            true => Ok(Halt::Busy(NEVER)),
            false => self.deliver_or_prefetch(context),
        };
        if self.progress.position.delivered != before {
            self.last_delivery = Some(context.now);
            self.change(Change::Move(self.progress.position), context);
        }
        self.serving.is_busy = matches!(halt, Ok(Halt::Busy(_)));
        if let Readers::Pull(pulls) = &mut self.readers {
            if let Ok(Halt::Empty(_) | Halt::Blocked(_)) = halt {
                let is_held = matches!(halt, Ok(Halt::Blocked(_)));
                pulls.run_dry(
                    is_held,
                    self.config.max_waiting,
                    context.now,
                    &mut context.output,
                );
            }
            if pulls.has_served_callers() && !std::mem::replace(&mut self.serving.is_listed, true) {
                context.serving_callers.push(self.address);
            }
        }
        let (Halt::Empty(retry) | Halt::Blocked(retry) | Halt::Busy(retry)) = halt?;
        self.arm(retry, context);
        Ok(())
    }

    #[inline]
    fn deliver_or_prefetch(&mut self, context: &mut Context) -> StoreResult<Halt> {
        let before = self.progress.position.delivered;
        (context.store).set_may_wait(self.serving.prefetches >= MAX_PREFETCHES);
        let mut halt = self.deliver_all(context);
        if self.progress.position.delivered != before || halt.is_ok() {
            self.serving.prefetches = 0;
        }
        if let Err(Error::NotCached) = halt {
            self.prefetch(context);
            halt = Ok(Halt::Busy(NEVER));
        }
        context.store.set_may_wait(true);
        halt
    }

    #[cold]
    fn prefetch(&mut self, context: &mut Context) {
        let wanted = match &self.readers {
            Readers::Pull(pulls) => pulls.messages_wanted().saturating_mul(READ_AHEAD_FACTOR),
            Readers::Push(_) => u64::MAX,
        };
        if context.prefetches.may_read_ahead() {
            let from = match self.progress.first_due(context.now) {
                Some((sequence, _)) => sequence,
                None => self.progress.position.cursor,
            };
            let (lane, count) = (
                self.address.stream,
                wanted.clamp(READ_AHEAD.0, READ_AHEAD.1),
            );
            (self.backlog.filter).search(|keys| context.store.read_ahead(lane, from, keys, count));
        }
        context.prefetch(Some(self.address));
        self.serving.prefetches += 1;
        self.serving.is_prefetching = true;
    }

    /// Call it when [`Self::serve`] has failed. Readers that are willing to wait go on waiting.
    pub(in crate::engine) fn serve_later(&mut self, context: &mut Context) {
        if let Readers::Pull(pulls) = &mut self.readers {
            pulls.end_no_wait_pulls(TRY_AGAIN, &mut context.output);
        }
        self.arm(context.now + RETRY_PAUSE, context);
    }

    fn deliver_all(&mut self, context: &mut Context) -> StoreResult<Halt> {
        let (now, output) = (context.now, &mut context.output);
        let pushed_to = match &mut self.readers {
            Readers::Pull(pulls) if pulls.len() == 0 => return Ok(Halt::Blocked(NEVER)),
            Readers::Pull(pulls) => {
                pulls.begin_round();
                Readiness::Absent
            }
            Readers::Push(push) => push.look_for_reader(&self.config, now, output),
        };
        if now < self.pause_end(context) {
            return Ok(Halt::Empty(self.pause_end(context)));
        }
        loop {
            let output = &mut context.output;
            let readiness = match &mut self.readers {
                Readers::Pull(pulls) => pulls.readiness(now, output),
                Readers::Push(push) => {
                    push.ask_if_due(&self.stream, &self.config, output);
                    match push.is_stalled() {
                        true => Readiness::Absent,
                        false => pushed_to,
                    }
                }
            };
            match readiness {
                Readiness::Absent => return Ok(Halt::Blocked(NEVER)),
                Readiness::Congested => return Ok(Halt::Blocked(now + CONGESTION_PAUSE)),
                Readiness::Ready if output.is_full() => return Ok(Halt::Busy(now + 1)),
                Readiness::Ready => {}
            }
            let halt = match self.progress.first_due(now) {
                Some((sequence, held)) if self.is_used_up(held) => {
                    self.exhaust(sequence, held, context);
                    None
                }
                Some((sequence, held)) => self.deliver(sequence, Some(held), context)?,
                None => self.deliver_new(context)?,
            };
            if let Some(halt) = halt {
                return Ok(halt);
            }
        }
    }

    #[inline]
    fn deliver_new(&mut self, context: &mut Context) -> StoreResult<Option<Halt>> {
        let (lane, store) = (self.address.stream, &mut context.store);
        if self.is_full() {
            return Ok(Some(Halt::Blocked(NEVER)));
        }
        // Passing over what does not match is not worth a note: a restart only searches again.
        let cursor = &mut self.progress.position.cursor;
        let Some(sequence) = self.backlog.next(*cursor, lane, store)? else {
            *cursor = (*cursor).max(store.lane(lane).last_sequence() + 1);
            return Ok(Some(Halt::Empty(NEVER)));
        };
        *cursor = sequence;
        self.deliver(sequence, None, context)
    }

    /// What [`Self::deliver`] returns if the message's time or size alone keeps it from the reader.
    #[inline]
    fn decline_unread(
        &mut self,
        sequence: u64,
        earlier: Option<Unsettled>,
        context: &mut Context,
    ) -> StoreResult<Option<Option<Halt>>> {
        let replayed = self.replayed.filter(|_| earlier.is_none());
        let may_not_fit = !self.config.headers_only
            && matches!(&self.readers, Readers::Pull(pulls) if pulls.first_takes_less_than(CHECK_SIZE_BELOW));
        if replayed.is_none() && !may_not_fit {
            return Ok(None);
        }
        let Some(summary) = context.store.summary(self.address.stream, sequence)? else {
            return Ok(None);
        };
        if let Some((stored, sent)) = replayed {
            let due = sent + (summary.time - stored);
            if summary.time < self.created && due > context.now + MILLISECOND {
                return Ok(Some(Some(Halt::Blocked(due))));
            }
        }
        let least_size = (summary.weight as usize).saturating_sub(LARGEST_FRAMING);
        if may_not_fit
            && let Readers::Pull(pulls) = &mut self.readers
            && !pulls.offer(least_size, &mut context.output)
        {
            return Ok(Some(self.pass_over(sequence, earlier, context)));
        }
        Ok(None)
    }

    /// Offers one message to the reader whose turn it is. Nothing changes if it cannot be read.
    #[inline]
    fn deliver(
        &mut self,
        sequence: u64,
        earlier: Option<Unsettled>,
        context: &mut Context,
    ) -> StoreResult<Option<Halt>> {
        if self.is_logged && !context.store.claim(RECORD_BYTES, Tier::Progress) {
            return Err(Error::NoSpace);
        }
        if let Some(outcome) = self.decline_unread(sequence, earlier, context)? {
            return Ok(outcome);
        }
        let backlog = self.num_pending(&mut context.store)?;
        let (now, output, scratch) = (context.now, &mut context.output, &mut context.scratch);
        let Some(entry) = context.store.read_once(self.address.stream, sequence)? else {
            self.message_gone(sequence, true, context);
            return Ok(None);
        };
        let time = entry.time;
        let ack_subject = AckSubject {
            stream: &self.stream,
            consumer: &self.config.name,
            deliveries: earlier.map_or(1, |held| held.deliveries + 1),
            stream_sequence: sequence,
            consumer_sequence: self.progress.position.delivered.consumer + 1,
            time: output.timeline.time_of_day(time) as u64,
            pending: backlog.saturating_sub(earlier.is_none().into()),
        };
        scratch.ack_subject.clear();
        if !matches!(&self.readers, Readers::Pull(pulls) if pulls.is_first_a_callers()) {
            ack_subject.write(&mut scratch.ack_subject);
        }
        let mut message = MessageRef {
            subject: entry.key,
            reply: Some(&scratch.ack_subject),
            headers: HeaderBlock::from_raw(entry.head),
            payload: entry.body,
        };
        if self.config.headers_only {
            output.add_work(entry.body.len());
            let mut digits = itoa::Buffer::new();
            let size = [(name::MESSAGE_SIZE, digits.format(entry.body.len()))];
            scratch.headers.clear();
            let _ = message.headers.extend_into(&mut scratch.headers, size);
            (message.headers, message.payload) = (HeaderBlock::from_raw(&scratch.headers), &[]);
        }
        let size = entry.key.len() + scratch.ack_subject.len() + message.size();
        match &mut self.readers {
            Readers::Pull(pulls) => {
                if !pulls.offer(size, output) {
                    return Ok(self.pass_over(sequence, earlier, context));
                }
                pulls.deliver((&message, &ack_subject), size, now, output);
            }
            Readers::Push(push) => {
                output.deliver(&self.config.deliver_subject, &message);
                push.delivered(size, &self.config, now);
            }
        }
        if self.config.replay_policy == ReplayPolicy::Original && earlier.is_none() {
            self.replayed = Some((time, now));
        }
        self.record_delivery(sequence, earlier, context);
        Ok(None)
    }

    /// A redelivery that fits no pull is moved behind the others, so that it does not block them.
    fn pass_over(
        &mut self,
        sequence: u64,
        earlier: Option<Unsettled>,
        context: &mut Context,
    ) -> Option<Halt> {
        if let Some(held) = earlier.filter(|_| !self.has_reader()) {
            self.make_due(sequence, held, context);
        }
        (!self.has_reader()).then_some(Halt::Blocked(NEVER))
    }

    #[inline]
    fn record_delivery(
        &mut self,
        sequence: u64,
        earlier: Option<Unsettled>,
        context: &mut Context,
    ) {
        let position = &mut self.progress.position;
        position.delivered.consumer += 1;
        context.statistics.deliveries += 1;
        if earlier.is_none() {
            (position.cursor, position.delivered.stream) = (sequence + 1, sequence);
            self.backlog.shrink(1);
        }
        if self.config.ack_policy == AckPolicy::None {
            position.floor = position.delivered;
            return context.released.push(sequence);
        }
        let deliveries = earlier.map_or(1, |held| held.deliveries + 1);
        let held = Unsettled {
            first_delivery: earlier.map_or(position.delivered.consumer, |held| held.first_delivery),
            deliveries,
            deadline: self.deadline(deliveries, context.now),
        };
        self.change(Change::Hold(sequence, held), context);
    }

    /// Always in the future, so that no setting makes a message repeat without end.
    #[inline]
    pub(super) fn deadline(&self, deliveries: u64, now: Time) -> Time {
        let steps = &self.config.backoff;
        let step = steps
            .get(deliveries.saturating_sub(1) as usize)
            .or(steps.last());
        let wait = step.copied().unwrap_or(self.config.ack_wait);
        after(now, wait.max(Nanoseconds(MILLISECOND)))
    }
}
