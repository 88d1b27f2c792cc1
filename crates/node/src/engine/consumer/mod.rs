//! A consumer: a named reader's place in one stream.
//!
//! `progress` is what it has delivered, `backlog` what it has not, and `pulls` and `push` are who
//! reads. `deliver` brings the three together, and `ack` takes the readers' answers.

mod ack;
mod backlog;
pub(super) mod config;
mod deliver;
mod outstanding;
mod progress;
mod pull;
mod pulls;
mod push;
mod transfer;
mod waiting;

use std::sync::Arc;

use backlog::Backlog;
use buslane_store::Store;
use buslane_wire::Nanoseconds;
use buslane_wire::headers::name;
use buslane_wire::jetstream::{ConsumerConfig, ConsumerInfo, SequencePair};
pub(super) use deliver::Scratch;
use deliver::Serving;
use progress::Progress;
pub(super) use progress::{Change, Pair, Position, Unsettled};
use pulls::{Ending, Pulls};
use push::Push;

use super::advisory::Event;
use super::context::{Address, Context, NEVER, StoreResult, Time, after};
use super::journal::{self, Note};
use super::output::{Output, Requester};
use super::settings;
use super::timers::Alarm;
use crate::footprint;

#[allow(
    clippy::large_enum_variant,
    reason = "nearly every consumer is the larger"
)]
enum Readers {
    Pull(Pulls),
    Push(Push),
}

/// The stream that a consumer belongs to.
pub(super) struct Placement {
    pub(super) address: Address,
    pub(super) stream: Arc<str>,
    pub(super) is_logged: bool,
}

pub(super) struct Consumer {
    address: Address,
    stream: Arc<str>,
    is_logged: bool,
    created: Time,
    pub(super) config: ConsumerConfig,
    progress: Progress,
    backlog: Backlog,
    readers: Readers,
    serving: Serving,
    alarm: Alarm,
    /// Deadlines up to here have been checked against `max_deliver`.
    checked_until: Time,
    /// When it last had a reader.
    last_active: Time,
    last_delivery: Option<Time>,
    last_ack: Option<Time>,
    /// For `replay_policy: original`: when the last message was stored, and when it was sent.
    replayed: Option<(Time, Time)>,
}

/// A consumer's position, as it is sent to an idle reader.
#[derive(Clone, Copy)]
struct Heartbeat(Position);

impl Heartbeat {
    fn send(self, to: &str, stalled_on: Option<&str>, output: &mut Output) {
        let last_stream = self.0.cursor.saturating_sub(1);
        let mut headers: Vec<(&str, &dyn std::fmt::Display)> = vec![
            (name::LAST_CONSUMER, &self.0.delivered.consumer),
            (name::LAST_STREAM, &last_stream),
        ];
        if let Some(request) = &stalled_on {
            headers.push((name::CONSUMER_STALLED, request));
        }
        output.status(&mut Requester::Inbox(to), "100 Idle Heartbeat", &headers);
    }
}

impl Consumer {
    /// A consumer as its note describes it. It does nothing until [`Self::start`].
    pub(super) fn restore(
        placement: Placement,
        created: Time,
        selection_end: u64,
        config: ConsumerConfig,
    ) -> Self {
        Self {
            address: placement.address,
            stream: placement.stream,
            is_logged: placement.is_logged && !config.mem_storage,
            created,
            progress: Progress::default(),
            backlog: Backlog::new(&config, selection_end),
            readers: match config.deliver_subject.is_empty() {
                true => Readers::Pull(Pulls::default()),
                false => Readers::Push(Push::default()),
            },
            config,
            serving: Serving::default(),
            alarm: Alarm::default(),
            checked_until: 0,
            last_active: 0,
            last_delivery: None,
            last_ack: None,
            replayed: None,
        }
    }

    pub(super) fn create(
        placement: Placement,
        config: ConsumerConfig,
        keeps_one_per_subject: bool,
        context: &mut Context,
    ) -> StoreResult<Self> {
        let lane = placement.address.stream;
        let mut consumer = Self::restore(placement, context.now, 0, config);
        let config = &consumer.config;
        let cursor = (consumer.backlog).find_start(config, keeps_one_per_subject, lane, context)?;
        let before = Pair {
            consumer: 0,
            stream: cursor - 1,
        };
        consumer.progress.position = Position {
            cursor,
            delivered: before,
            floor: before,
        };
        consumer.write_notes(context.store.notes());
        consumer.start(context);
        consumer.advise(Event::CONSUMER_CREATED, context, || action("create"));
        Ok(consumer)
    }

    pub(super) fn start(&mut self, context: &mut Context) {
        context.consumer_count += 1;
        self.last_active = context.now;
        self.watch_readers(context);
        self.arm(NEVER, context);
    }

    pub(super) fn replay(&mut self, change: Change) {
        self.progress.apply(change);
    }

    pub(super) fn highest_delivered(&self) -> u64 {
        let position = self.progress.position;
        if position.delivered.consumer == 0 {
            0
        } else {
            position.delivered.stream
        }
    }

    /// Forgets what is unsettled, and will deliver everything after the ack floor again.
    pub(super) fn rewind_to_floor(&mut self) {
        let mut position = std::mem::take(&mut self.progress).position;
        position.cursor = position.floor.stream + 1;
        position.floor.consumer = position.delivered.consumer;
        position.delivered = position.floor;
        self.progress.position = position;
    }

    /// Takes a config from a note or, through [`Self::update`], from a request.
    pub(super) fn reconfigure(&mut self, config: ConsumerConfig, selection_end: u64) {
        self.backlog = Backlog::new(&config, selection_end);
        self.config = config;
    }

    pub(super) fn update(&mut self, config: ConsumerConfig, context: &mut Context) {
        let extension = config.ack_wait.0 - self.config.ack_wait.0;
        if extension != 0 {
            let running = self.progress.unsettled();
            let running = running.filter(|(_, held)| held.deadline > context.now);
            for (sequence, mut held) in running.collect::<Vec<_>>() {
                held.deadline = held.deadline.saturating_add(extension).max(context.now + 1);
                self.change(Change::Hold(sequence, held), context);
            }
        }
        self.unwatch_readers(context);
        if config::patterns(&config) == config::patterns(&self.config) {
            self.config = config;
        } else {
            self.reconfigure(config, self.backlog.selection_end());
        }
        self.watch_readers(context);
        self.last_active = context.now;
        self.write_config(context.store.notes());
        self.change(Change::Move(self.progress.position), context);
        context.ready_consumers.push(self.address.slot);
    }

    pub(super) fn delete(mut self, context: &mut Context) {
        if self.is_logged {
            let note = Note::ConsumerGone(self.address.slot);
            note.encode(self.address.stream, context.store.notes());
        }
        if let Readers::Pull(pulls) = &mut self.readers {
            pulls.end_all(Ending::Deleted, &mut context.output);
        }
        self.unwatch_readers(context);
        let owner = (self.address.stream, Some(self.address.slot));
        context.timers.cancel(&mut self.alarm, owner);
        context.consumer_count -= 1;
        self.advise(Event::CONSUMER_DELETED, context, || action("delete"));
    }

    pub(super) fn shut_down(&mut self, output: &mut Output) {
        if let Readers::Pull(pulls) = &mut self.readers {
            pulls.end_all(Ending::Shutdown, output);
        }
    }

    /// The notes that bring this consumer back.
    pub(super) fn write_notes(&self, out: &mut Vec<u8>) {
        self.write_config(out);
        for change in self.progress.history().filter(|_| self.is_logged) {
            Note::Progress(self.address.slot, change).encode(self.address.stream, out);
        }
    }

    fn write_config(&self, out: &mut Vec<u8>) {
        if self.is_logged {
            let note = Note::Consumer {
                slot: self.address.slot,
                created: self.created,
                selection_end: self.backlog.selection_end(),
                config: &journal::to_json(&self.config),
            };
            note.encode(self.address.stream, out);
        }
    }

    #[inline]
    fn change(&mut self, change: Change, context: &mut Context) {
        self.progress.apply(change);
        if self.is_logged {
            let note = Note::Progress(self.address.slot, change);
            note.encode(self.address.stream, context.store.notes());
        }
    }

    pub(super) fn advise(
        &self,
        event: Event,
        context: &mut Context,
        details: impl FnOnce() -> serde_json::Value,
    ) {
        context.advise(event, &self.stream, Some(&self.config.name), details);
    }

    fn watch_readers(&self, context: &mut Context) {
        let subject = self.config.deliver_subject.as_str();
        if !subject.is_empty() {
            context.router.watch(subject);
            let push_consumers = context.push_consumers.entry(subject.into()).or_default();
            push_consumers.push(self.address);
        }
    }

    fn unwatch_readers(&self, context: &mut Context) {
        let subject = self.config.deliver_subject.as_str();
        if let Some(push_consumers) = context.push_consumers.get_mut(subject) {
            context.router.unwatch(subject);
            push_consumers.retain(|address| *address != self.address);
            if push_consumers.is_empty() {
                context.push_consumers.remove(subject);
            }
        }
    }

    #[inline]
    pub(super) fn has_reader(&self) -> bool {
        match &self.readers {
            Readers::Pull(pulls) => pulls.len() > 0,
            Readers::Push(push) => push.is_bound(),
        }
    }

    /// Forgets readers whose subscription has ended.
    fn check_readers(&mut self, context: &mut Context) {
        if self.has_reader() {
            self.last_active = context.now;
        }
        match &mut self.readers {
            Readers::Pull(pulls) => pulls.drop_abandoned(context.now, &mut context.output),
            Readers::Push(push) => {
                push.look_for_reader(&self.config, context.now, &mut context.output);
                context.ready_consumers.push(self.address.slot);
            }
        }
    }

    #[inline]
    fn pause_end(&self, context: &Context) -> Time {
        (self.config.pause_until).map_or(0, |time| context.output.timeline.deadline(time))
    }

    pub(super) fn pause_remaining(&self, context: &Context) -> Nanoseconds {
        Nanoseconds(self.pause_end(context).saturating_sub(context.now).max(0))
    }

    /// When it is removed unless a reader comes. A delivery that may still be acknowledged counts
    /// as activity.
    fn inactive_at(&self) -> Time {
        if self.config.inactive_threshold.is_zero() {
            return NEVER;
        }
        let last_deadline = match self.readers {
            Readers::Pull(_) => self.progress.last_deadline().unwrap_or(0),
            Readers::Push(_) => 0,
        };
        let last = self.last_active.max(last_deadline);
        after(last, self.config.inactive_threshold)
    }

    /// Sets the alarm for the next expiry, heartbeat or deadline, or for `retry`.
    #[inline]
    fn arm(&mut self, retry: Time, context: &mut Context) {
        let mut time = retry.min(self.inactive_at()).min(match &self.readers {
            Readers::Pull(pulls) => pulls.next_alarm(),
            Readers::Push(push) => push.next_alarm(),
        });
        if self.has_reader() || self.config.max_deliver > 0 {
            time = time.min(self.progress.deadline_after(self.checked_until));
        }
        let owner = (self.address.stream, Some(self.address.slot));
        context.timers.wake_by(time, &mut self.alarm, owner);
    }

    /// Handles the alarm. Returns false if the consumer has been inactive for too long.
    pub(super) fn wake(&mut self, context: &mut Context) -> bool {
        self.alarm = Alarm::default();
        let (now, heartbeat) = (context.now, Heartbeat(self.progress.position));
        if self.inactive_at() <= now || matches!(self.readers, Readers::Push(_)) {
            self.check_readers(context);
        } else if self.has_reader() {
            self.last_active = now;
        }
        self.check_deadlines(context);
        let is_full = self.is_full();
        match &mut self.readers {
            Readers::Pull(pulls) => pulls.tick(now, heartbeat, is_full, &mut context.output),
            Readers::Push(push) => push.tick(&self.config, now, heartbeat, &mut context.output),
        }
        context.ready_consumers.push(self.address.slot);
        self.has_reader() || now < self.inactive_at()
    }

    /// The memory of what it has delivered and not settled, of what it has selected to deliver, and
    /// of the pulls that wait on it.
    pub(super) fn delivery_bytes(&self) -> u64 {
        let pulls = match &self.readers {
            Readers::Pull(pulls) => pulls.resident_bytes(),
            Readers::Push(_) => 0,
        };
        footprint::UNSETTLED_DELIVERY * self.progress.open_count()
            + self.backlog.resident_bytes()
            + pulls
    }

    fn num_pending(&mut self, store: &mut Store) -> StoreResult<u64> {
        let cursor = self.progress.position.cursor;
        self.backlog.count(cursor, self.address.stream, store)
    }

    pub(super) fn info(&mut self, context: &mut Context) -> StoreResult<ConsumerInfo> {
        self.check_readers(context);
        let pair = |pair: Pair, last_active: Option<Time>| SequencePair {
            consumer_seq: pair.consumer,
            stream_seq: pair.stream,
            last_active: last_active.map(|time| context.output.timeline.stamp(time)),
        };
        let mut config = self.config.clone();
        let is_pausable = config.pause_until.is_some();
        settings::add_server_metadata(&mut config.metadata, is_pausable);
        let mut position = self.progress.position;
        // Until it has delivered, nats-server shows how far a memory consumer has searched.
        if !self.is_logged && position.delivered == Pair::default() {
            position.delivered.stream = position.cursor - 1;
        }
        let pause_remaining = self.pause_remaining(context);
        Ok(ConsumerInfo {
            stream_name: self.stream.to_string(),
            name: config.name.clone(),
            created: context.output.timeline.stamp(self.created),
            delivered: pair(position.delivered, self.last_delivery),
            ack_floor: pair(position.floor, self.last_ack),
            num_ack_pending: self.progress.unsettled_count(),
            num_redelivered: match config.max_deliver {
                1 => 0,
                _ => self.progress.redelivered_count(),
            },
            num_waiting: match &self.readers {
                Readers::Pull(pulls) => pulls.len() as u64,
                Readers::Push(_) => 0,
            },
            num_pending: self.num_pending(&mut context.store)?,
            push_bound: matches!(&self.readers, Readers::Push(push) if push.is_bound()),
            paused: !pause_remaining.is_zero(),
            pause_remaining,
            ts: context.output.timeline.stamp(context.now),
            config,
        })
    }
}

pub(super) fn action(verb: &str) -> serde_json::Value {
    serde_json::json!({ "action": verb })
}
