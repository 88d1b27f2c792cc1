//! A stream: a lane of the store, the rules for what enters and leaves it, and its consumers.
//!
//! A change to a stream can give its consumers work, and their work can change the stream. Neither
//! calls the other back: both queue the work in the [`Context`], and [`Stream::settle`] does it.

pub(super) mod config;
mod consumers;
mod dedup;
mod directives;
mod expiry;
mod load;
mod membership;
mod memory;
mod publish;
mod purge;
mod removal;
mod retry;
mod series;

use std::sync::Arc;

use buslane_store::codec::Malformed;
use buslane_store::{Durability, Entry, Error, Snapshot};
use buslane_wire::jetstream::{
    ErrorCode, RetentionPolicy, StorageType, StreamConfig, StreamInfo, StreamState,
};
use consumers::Consumers;
pub(super) use dedup::Fingerprint;
use dedup::SeenIds;
use expiry::Lifetimes;
pub(super) use removal::Cause;
use retry::Postponed;
use series::SeenSeries;

use super::advisory::Event;
use super::consumer::{Consumer, action};
use super::context::{Context, Failure, StoreResult, Time};
use super::journal::{self, Note};
use super::output::{Output, ReceiptPrefix};
use super::settings;
use super::timers::Alarm;
use crate::limits;
use crate::routing::{Capture, StreamId};

pub(super) struct Stream {
    pub(super) id: StreamId,
    pub(super) name: Arc<str>,
    pub(super) receipt_prefix: ReceiptPrefix,
    created: Time,
    pub(super) config: StreamConfig,
    pub(super) consumers: Consumers,
    seen: Option<Box<SeenIds>>,
    series: Option<Box<SeenSeries>>,
    /// The newest message that had an id, and that id.
    last_id: (u64, Vec<u8>),
    lifetimes: Option<Box<Lifetimes>>,
    /// Every live message before this one outlives `max_age`.
    ageing_from: u64,
    /// A stream that never held a message shows first sequence 1 once it has been purged.
    was_emptied: bool,
    /// On an interest stream: messages from here on may be needed by no consumer.
    unwanted_from: Option<u64>,
    postponed: Option<Box<Postponed>>,
    alarm: Alarm,
    /// Its share of [`Context::memory_used`].
    memory: u64,
    /// The last checkpoint that has saved it, or that it is too new for.
    pub(super) saved_in: u32,
}

impl Stream {
    /// A stream as its note describes it. It does nothing until [`Self::start`].
    pub(super) fn restore(id: StreamId, created: Time, config: StreamConfig) -> Self {
        let name = Arc::<str>::from(config.name.as_str());
        Self {
            id,
            receipt_prefix: ReceiptPrefix::new(Arc::clone(&name)),
            name,
            created,
            config,
            consumers: Consumers::default(),
            seen: None,
            series: None,
            last_id: (0, Vec::new()),
            lifetimes: None,
            ageing_from: 0,
            was_emptied: false,
            unwanted_from: None,
            postponed: None,
            alarm: Alarm::default(),
            memory: 0,
            saved_in: 0,
        }
    }

    pub(super) fn create(config: StreamConfig, context: &mut Context) -> StoreResult<Self> {
        let id = context.store.create_lane(match config.storage {
            StorageType::File => Durability::Logged,
            StorageType::Memory => Durability::Memory,
        });
        (context.store).advance(id, config.first_seq.saturating_sub(1), 0)?;
        let mut stream = Self::restore(id, context.now, config);
        stream.write_config(context.store.notes());
        stream.start(context);
        context.advise(Event::STREAM_CREATED, &stream.name, None, || {
            action("create")
        });
        Ok(stream)
    }

    pub(super) fn start(&mut self, context: &mut Context) {
        (context.router).recapture(&self.capture(), &[], &self.config.subjects);
        self.consumers.iter_mut().for_each(|one| one.start(context));
        self.forget_dead_lifetimes(context);
        self.check_limits_at_start(context);
        let has_old = !self.config.max_age.is_zero() && !context.store.lane(self.id).is_empty();
        // Only in a large stream can a restart have interrupted the removal of unwanted messages.
        let is_large = context.store.lane(self.id).len() > limits::REMOVALS_PER_STEP;
        let is_interest = self.config.retention == RetentionPolicy::Interest;
        self.unwanted_from = (is_large && is_interest && !self.consumers.is_empty()).then_some(0);
        let has_surplus = self.unwanted_from.is_some() || self.oldest_over_limit(context).is_some();
        if has_old || has_surplus || self.seen.is_some() || self.lifetimes.is_some() {
            self.wake_by(context.now, context);
        }
    }

    /// Takes a config that has been admitted. Lower limits apply at once.
    pub(super) fn update(
        &mut self,
        new: StreamConfig,
        context: &mut Context,
    ) -> Result<(), Failure> {
        let bounds = new.consumer_limits;
        let is_beyond = |consumer: &&Consumer| {
            let own = &consumer.config;
            let (pending, threshold) = (own.max_ack_pending.max(0), own.inactive_threshold.0);
            settings::exceeds(pending as u64, bounds.max_ack_pending)
                || settings::exceeds(threshold as u64, bounds.inactive_threshold.0)
        };
        let beyond = self.consumers.iter().filter(is_beyond);
        let names: Vec<&str> = beyond.map(|one| one.config.name.as_str()).collect();
        if bounds != self.config.consumer_limits && !names.is_empty() {
            let text = format!("change to limits violates consumers: {}", names.join(", "));
            return Err(ErrorCode::STREAM_UPDATE.because(text).into());
        }
        let old = std::mem::replace(&mut self.config, new);
        if (&old.subjects, old.no_ack) != (&self.config.subjects, self.config.no_ack) {
            (context.router).recapture(&self.capture(), &old.subjects, &self.config.subjects);
        }
        self.write_config(context.store.notes());
        if old.max_msgs_per_subject != self.config.max_msgs_per_subject {
            let outcome = self.trim_every_subject(context);
            self.retry_limits_if_failed(outcome, context);
        }
        let outcome = self.trim(context);
        self.retry_limits_if_failed(outcome, context);
        if old.retention != self.config.retention {
            self.remove_unwanted_or_retry(context);
        }
        self.expire_or_retry(context);
        context.advise(Event::STREAM_UPDATED, &self.name, None, || action("modify"));
        Ok(())
    }

    pub(super) fn delete(mut self, context: &mut Context) {
        (context.router).recapture(&self.capture(), &self.config.subjects, &[]);
        let consumers = std::mem::take(&mut self.consumers).into_all();
        consumers.for_each(|consumer| consumer.delete(context));
        self.note(Note::StreamGone, context.store.notes());
        context.store.drop_lane(self.id);
        context.timers.cancel(&mut self.alarm, (self.id, None));
        context.memory_used -= self.memory;
        context.advise(Event::STREAM_DELETED, &self.name, None, || action("delete"));
    }

    /// Does the work that the last change queued. Call it before handling another stream.
    #[inline]
    pub(super) fn settle(&mut self, context: &mut Context) -> StoreResult<()> {
        loop {
            if !self.removes_acknowledged() {
                context.released.clear();
            }
            self.remove_released(context);
            let Some(slot) = context.ready_consumers.pop() else {
                break;
            };
            let served = self.consumers.get_mut(slot).map(|one| one.serve(context));
            if let Some(Err(error)) = served {
                match self.handle_store_error(error, context) {
                    Ok(()) => context.ready_consumers.push(slot),
                    Err(error) => {
                        context.log_store_error(&error);
                        if let Some(consumer) = self.consumers.get_mut(slot) {
                            consumer.serve_later(context);
                        }
                    }
                }
            }
        }
        self.count_memory(context);
        Ok(())
    }

    /// A damaged message costs only itself. Any other error is passed on.
    pub(super) fn handle_store_error(
        &mut self,
        error: Error,
        context: &mut Context,
    ) -> StoreResult<()> {
        let Error::DamagedEntry { sequence, file, .. } = &error else {
            return Err(error);
        };
        tracing::error!(
            stream = &*self.name,
            sequence,
            file,
            "a damaged message is lost"
        );
        match self.remove(*sequence, Cause::Evicted, context)? {
            true => context.statistics.damaged_messages += 1,
            false => return Err(error),
        }
        Ok(())
    }

    /// Passes a message to `reader`, if it exists and is undamaged.
    #[inline]
    pub(super) fn read<T>(
        &mut self,
        sequence: u64,
        context: &mut Context,
        reader: impl FnOnce(Entry<'_>, &mut Output) -> T,
    ) -> StoreResult<Option<T>> {
        match context.store.read(self.id, sequence) {
            Ok(entry) => Ok(entry.map(|entry| reader(entry, &mut context.output))),
            Err(error) => self.handle_store_error(error, context).map(|()| None),
        }
    }

    pub(super) fn info(&self, context: &mut Context) -> StoreResult<StreamInfo> {
        let lane = context.store.lane(self.id);
        let (oldest, last_seq) = (lane.next(0), lane.last_sequence());
        let is_new = last_seq == 0 && !self.was_emptied;
        let first_seq = oldest.unwrap_or(if is_new { 0 } else { last_seq + 1 });
        let mut state = StreamState {
            messages: lane.len(),
            bytes: lane.weight(),
            first_seq,
            last_seq,
            last_ts: context.stamp(lane.last_time()),
            num_subjects: lane.key_count() as u64,
            num_deleted: oldest.map_or(0, |oldest| last_seq - oldest + 1 - lane.len()),
            consumer_count: self.consumers.len() as u64,
            ..StreamState::default()
        };
        let oldest = context.store.summary(self.id, first_seq)?;
        let first_time = oldest.map_or(0, |oldest| oldest.time);
        state.first_ts = context.stamp(first_time);
        let mut config = self.config.clone();
        settings::add_server_metadata(&mut config.metadata, config.allow_msg_ttl);
        Ok(StreamInfo {
            config,
            created: context.stamp(self.created),
            state,
            ts: context.stamp(context.now),
        })
    }

    fn capture(&self) -> Capture {
        Capture {
            id: self.id,
            name: Arc::clone(&self.name),
            sends_receipts: !self.config.no_ack,
        }
    }

    #[inline]
    pub(super) fn is_logged(&self) -> bool {
        self.config.storage == StorageType::File
    }

    #[inline]
    pub(super) fn removes_acknowledged(&self) -> bool {
        self.config.retention != RetentionPolicy::Limits
    }

    fn note(&self, note: Note<'_>, out: &mut Vec<u8>) {
        if self.is_logged() {
            note.encode(self.id, out);
        }
    }

    fn write_config(&self, out: &mut Vec<u8>) {
        let (created, config) = (self.created, &journal::to_json(&self.config));
        self.note(Note::Stream { created, config }, out);
    }

    #[cold]
    pub(super) fn save_once(&mut self, round: u32, snapshot: &mut Snapshot) {
        if std::mem::replace(&mut self.saved_in, round) != round {
            self.write_notes(snapshot);
        }
    }

    /// The notes that bring this stream back.
    pub(super) fn write_notes(&self, snapshot: &mut Snapshot) {
        if !self.is_logged() {
            return;
        }
        self.write_config(snapshot.bytes());
        let stream = self.id;
        match self.seen.as_ref().map(|seen| &seen.arrivals) {
            Some(ids) if ids.is_large() => {
                let (max_bytes, ids) = (ids.len() as u64 * journal::MAX_SEEN_BYTES, ids.clone());
                snapshot.defer(max_bytes, move |out| ids.write_notes(stream, out));
            }
            Some(ids) => ids.write_notes(stream, snapshot.bytes()),
            None => {}
        }
        let out = snapshot.bytes();
        if let (sequence @ 1.., id) = (self.last_id.0, &self.last_id.1) {
            self.note(Note::LastId { sequence, id }, out);
        }
        for (sequence, end) in self.lifetimes.iter().flat_map(|all| all.iter()) {
            self.note(Note::Lifetime { sequence, end }, out);
        }
        self.consumers.iter().for_each(|one| one.write_notes(out));
    }

    /// Makes a change to the stream's own state, and notes it.
    fn record(&mut self, note: Note<'_>, context: &mut Context) {
        self.note(note, context.store.notes());
        // Only a note that was read from the disk can be malformed.
        let _ = self.replay(note);
    }

    pub(super) fn replay(&mut self, note: Note<'_>) -> Result<(), Malformed> {
        match note {
            Note::Stream { config, .. } => self.config = journal::from_json(config)?,
            Note::StreamGone => {}
            Note::Seen {
                sequence,
                time,
                fingerprint,
            } => (self.seen.get_or_insert_default()).add(fingerprint, sequence, time),
            Note::LastId { sequence, id } => {
                self.last_id.0 = sequence;
                id.clone_into(&mut self.last_id.1);
            }
            Note::Lifetime { sequence, end } => {
                self.lifetimes.get_or_insert_default().add(sequence, end);
            }
            Note::Consumer {
                slot,
                created,
                selection_end,
                config,
            } => self.restore_consumer(slot, created, selection_end, journal::from_json(config)?),
            Note::ConsumerGone(slot) => drop(self.consumers.take(slot).ok_or(Malformed)?),
            Note::Progress(slot, change) => {
                (self.consumers.get_mut(slot).ok_or(Malformed)?).replay(change);
            }
        }
        Ok(())
    }
}
