//! Storing batches of records, each only once.
//!
//! Each record carries an id, by which the stream drops a repeat for a while. For longer than that,
//! each topic and producer has a [`Mark`] on the bus.
//!
//! Invariant: a connection writes only under a mark that it has set within [`MARK_LEASE`]. So what a
//! mark does not cover was stored within [`REPLAY_WINDOW_MS`] of it, and the next connection finds it
//! there by its ids.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::coordination::{ABSENT, State};
use buslane_bus::wire::HeaderBlock;
use buslane_bus::wire::headers::name::{MESSAGE_ID, SERIES_ID};
use buslane_bus::{Bus, Org, Reserve, Run};
use tokio::time::Instant;

use super::marks::{Mark, RecordIds, Sequenced, Verdict};
use super::{Log, LogRecord};
use crate::engine::{concurrently, stopped};
use crate::envelope::check_size;
use crate::error::{Error, Result};
use crate::names::Id;
use crate::read::PAGE_BYTES;
use crate::retries::Retries;
use crate::topics::Topic;
use crate::{Queue, Source, Write, clock};

const MARK_LEASE: Duration = Duration::from_secs(2);
/// That, and the longest that the bus takes over a write.
const REPLAY_WINDOW_MS: u64 = 12_000;
const REPLAY_PAGE: usize = 10_000;
const MARK_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAX_MARKS_OF_ORG: u32 = 100_000;
/// One beyond these is read from the bus again.
const MAX_MARKS_OF_CONNECTION: usize = 4096;
/// What a record's id and time take as headers, beyond its size in an answer.
const STORED_FRAMING: usize = 72;

/// Checked records for one partition, in their stored form.
pub struct Batch {
    topic: Arc<Topic>,
    partition: u32,
    sequenced: Option<Sequenced>,
    messages: Run,
}

/// Why a batch was not stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AppendError {
    /// It was stored before, at an offset that is forgotten.
    Duplicate,
    /// Its producer has left a gap before it.
    OutOfOrder,
    /// Its producer has since used a higher epoch.
    StaleEpoch,
    /// Part of it may have been stored, which a retry completes.
    Failed(Error),
}

/// The marks that one connection holds. Give it to [`Queue::close_producers`] at its end.
#[derive(Default)]
pub struct Producers(HashMap<(Id, u64), Holder>);

/// One connection's hold on a mark.
struct Holder {
    topic: Arc<Topic>,
    producer: u64,
    /// With all that the connection has stored since it last wrote this.
    mark: Mark,
    revision: u64,
    /// When it began its last write of the mark. `None` while the mark may lack something.
    renewed_at: Option<Instant>,
}

impl Holder {
    fn key(&self) -> String {
        format!("{}.{}", self.topic.record.incarnation, self.producer)
    }

    fn was_renewed_within(&self, time: Duration) -> bool {
        self.renewed_at.is_some_and(|then| then.elapsed() < time)
    }
}

type Outcome = std::result::Result<u64, AppendError>;

impl Log {
    /// Checks every record against the bus's ceiling. `is_header` says which names and values a
    /// message's `headers` can hold.
    pub fn prepare(
        &self,
        (partition, sequenced): (u32, Option<Sequenced>),
        records: Vec<LogRecord>,
        bus: &Bus,
        is_header: fn(&str, &str) -> bool,
    ) -> Result<Batch> {
        let (topic, subject) = (&self.0, self.0.partition_subject(partition)?);
        if (topic.record.binding.as_ref()).is_some_and(|bound| bound.binding.direction.sends()) {
            return Err(Error::invalid(
                "the topic sends to an outside broker, which only HTTP and SQS feed",
            ));
        }
        let id_header = if bus.is_node() { SERIES_ID } else { MESSAGE_ID };
        let mut ids = sequenced.map(|batch| RecordIds::new(batch, partition));
        let bytes = records.iter().map(|it| it.size() + STORED_FRAMING).sum();
        let mut messages = Run::new(&subject, ids.as_ref().map(RecordIds::series), bytes);
        let (mut block, ceiling) = (Vec::new(), bus.max_payload());
        for (index, record) in (0..).zip(records) {
            let (envelope, payload) = record.into_stored(is_header);
            let (number, id) = ids.as_mut().map(|ids| ids.at(index)).unzip();
            block.clear();
            envelope.write_headers(topic, id.map(|id| (id_header, id)), &mut block)?;
            let headers = HeaderBlock::from_raw(&block);
            check_size(headers, &payload, ceiling)?;
            messages.push(number.unwrap_or_default(), headers, &payload);
        }
        Ok(Batch {
            topic: topic.clone(),
            partition,
            sequenced,
            messages,
        })
    }
}

impl Batch {
    /// What storing it takes.
    pub fn size(&self) -> Write {
        Write {
            source: Source::Backend,
            storage: self.topic.record.storage,
            messages: self.messages.count(),
            bytes: self.messages.size(),
        }
    }

    fn count(&self) -> u32 {
        self.messages.count() as u32
    }

    fn judge(&self, holder: Option<&Holder>) -> std::result::Result<Verdict, AppendError> {
        match self.sequenced.zip(holder) {
            Some((batch, holder)) => holder.mark.judge(self.partition, batch, self.count()),
            None => Ok(Verdict::default()),
        }
    }
}

impl Queue {
    /// Stores batches, no two of them for one partition, and gives the offset of each one's first
    /// record. They share a sync, and each succeeds or fails alone.
    pub async fn append_batches(
        &self,
        producers: &mut Producers,
        batches: Vec<Batch>,
    ) -> Vec<Outcome> {
        let mut outcomes = vec![Err(AppendError::Failed(stopped())); batches.len()];
        let mut by_producer: HashMap<_, (Vec<usize>, Vec<Batch>)> = HashMap::new();
        for (place, batch) in batches.into_iter().enumerate() {
            let key = (
                batch.topic.record.incarnation,
                batch.sequenced.map(|it| it.producer),
            );
            let (places, batches) = by_producer.entry(key).or_default();
            places.push(place);
            batches.push(batch);
        }
        let mut appends = Vec::new();
        for ((incarnation, producer), (places, batches)) in by_producer {
            let topic = batches[0].topic.clone();
            let mut holder = producer.map(|producer| {
                producers
                    .0
                    .remove(&(incarnation, producer))
                    .unwrap_or_else(|| Holder {
                        topic: topic.clone(),
                        producer,
                        mark: Mark::default(),
                        revision: ABSENT,
                        renewed_at: None,
                    })
            });
            appends.push(async move {
                let each = match self.append_for(&topic, holder.as_mut(), batches).await {
                    Ok(each) => each,
                    Err(error) => vec![Err(AppendError::Failed(error)); places.len()],
                };
                if let Some(Err(AppendError::Failed(error))) = each.iter().find(|it| it.is_err()) {
                    self.after_failure(&topic, error.clone()).await;
                }
                (places, each, holder)
            });
        }
        for (places, each, holder) in concurrently(appends).await {
            (places.into_iter().zip(each)).for_each(|(place, outcome)| outcomes[place] = outcome);
            if let Some(holder) = holder.filter(|_| producers.0.len() < MAX_MARKS_OF_CONNECTION) {
                (producers.0).insert((holder.topic.record.incarnation, holder.producer), holder);
            }
        }
        outcomes
    }

    /// Stores one producer's batches for one topic.
    async fn append_for(
        &self,
        topic: &Arc<Topic>,
        mut holder: Option<&mut Holder>,
        batches: Vec<Batch>,
    ) -> Result<Vec<Outcome>> {
        if let Some(holder) = holder.as_deref_mut() {
            self.hold_mark(holder, &batches).await?;
        }
        let (mut judged, mut checked) = (Vec::new(), Vec::new());
        for mut batch in batches {
            let verdict = batch.judge(holder.as_deref());
            let skipped = verdict.as_ref().map_or(batch.count(), |it| it.repeated);
            batch.messages.skip(skipped as usize);
            judged.push((batch.partition, batch.sequenced, verdict));
            checked.push(Ok(batch.messages));
        }
        let _reservation = self.refuse_overflow(topic, &mut checked).await?;
        let mut runs = Vec::new();
        for ((.., verdict), run) in judged.iter_mut().zip(checked) {
            match run {
                _ if verdict.is_err() => {}
                Ok(run) => runs.push(run),
                Err(error) => *verdict = Err(AppendError::Failed(error)),
            }
        }

        // The renewal shares the batches' sync, so a steady producer never waits for a second one.
        let renew = async {
            let holder = holder.as_deref_mut();
            if let Some(holder) = holder.filter(|it| !it.was_renewed_within(MARK_LEASE / 2)) {
                drop(self.write_mark(holder).await);
            }
        };
        let (stored, ()) = tokio::join!(self.append_runs(topic, runs), renew);
        // After a failure the mark stays where it was, so that a replay finds the part that is stored.
        if let Some(holder) = (holder.as_deref_mut()).filter(|_| stored.iter().all(Result::is_ok)) {
            let sequences = stored.iter().flatten().flatten().copied();
            holder.mark.sequence = sequences.fold(holder.mark.sequence, u64::max);
        }
        let (mut stored, mut outcomes) = (stored.into_iter(), Vec::new());
        for (partition, sequenced, verdict) in judged {
            outcomes.push(verdict.and_then(|verdict| {
                let sequences = stored.next().unwrap_or_else(|| Err(stopped()));
                let producer = holder.as_deref_mut().zip(sequenced);
                note_stored(producer, partition, verdict, sequences)
            }));
        }
        Ok(outcomes)
    }

    /// Makes sure that the connection may write, and that its mark is the newest if a batch seems
    /// to leave a gap.
    async fn hold_mark(&self, holder: &mut Holder, batches: &[Batch]) -> Result<()> {
        let has_gap = |batch: &Batch| batch.judge(Some(holder)) == Err(AppendError::OutOfOrder);
        if holder.was_renewed_within(MARK_LEASE) && !batches.iter().any(has_gap) {
            return Ok(());
        }
        let mut retries = Retries::new();
        loop {
            Box::pin(self.catch_up_mark(holder)).await?;
            for batch in batches {
                if let Some(sequenced) = batch.sequenced {
                    holder.mark.begin(batch.partition, sequenced);
                }
            }
            match self.write_mark(holder).await {
                // A retry on a new connection has met its original.
                Err(Error::Contended) => retries.wait_or(Error::Contended).await?,
                outcome => return outcome,
            }
        }
    }

    /// Brings a mark up to the end of its topic.
    async fn catch_up_mark(&self, holder: &mut Holder) -> Result<()> {
        let (topic, was_whole) = (holder.topic.clone(), holder.renewed_at.take().is_some());
        let stored = self
            .marks(&topic.org)?
            .newest::<Mark>(&holder.key())
            .await?;
        let end = self
            .jetstream()
            .stream_info(&topic.stream)
            .await?
            .state
            .last_seq;
        let revision = stored.as_ref().map_or(ABSENT, |entry| entry.revision);
        if let Some(stored) = stored {
            let is_own = revision == holder.revision;
            if !is_own {
                (holder.mark, holder.revision) = (stored.value, revision);
            }
            if !(is_own && was_whole || holder.mark.is_closed) {
                let until = clock::of(stored.written_at) + REPLAY_WINDOW_MS;
                self.replay(holder, end, until).await?;
            }
        }
        (holder.mark.sequence, holder.mark.is_closed, holder.revision) = (end, false, revision);
        Ok(())
    }

    /// Notes the producer's records after its mark, up to the sequence `end` or the time `until`.
    async fn replay(&self, holder: &mut Holder, end: u64, until: u64) -> Result<()> {
        let (topic, log) = (holder.topic.clone(), holder.topic.log()?);
        let mut from = holder.mark.sequence + 1;
        while from <= end {
            let _permit = self.read_turn(&topic.org).await?;
            let scan = (self.jetstream()).scan(&topic.stream, &log, from, REPLAY_PAGE, PAGE_BYTES);
            let page = scan.await?;
            for message in &page {
                let headers = message.headers();
                let id = headers.get(SERIES_ID).or_else(|| headers.get(MESSAGE_ID));
                let id = id.and_then(Sequenced::of_record_id);
                if let Some((record, partition)) =
                    id.filter(|(it, _)| it.producer == holder.producer)
                {
                    holder.mark.note(partition, record, message.seq - 1, true);
                }
            }
            match page.last() {
                Some(last) if clock::of(last.time) <= until => from = last.seq + 1,
                _ => break,
            }
        }
        Ok(())
    }

    async fn write_mark(&self, holder: &mut Holder) -> Result<()> {
        let (began, marks) = (Instant::now(), self.marks(&holder.topic.org)?);
        holder.renewed_at = None;
        let written = marks
            .put_if(&holder.key(), &holder.mark, holder.revision)
            .await?;
        holder.revision = written.ok_or(Error::Contended)?;
        holder.renewed_at = Some(began);
        Ok(())
    }

    /// Writes a connection's marks for the last time, which spares the next one a replay. It does not wait.
    pub fn close_producers(&self, producers: Producers) {
        if producers.0.is_empty() {
            return;
        }
        let queue = self.clone();
        self.0.tasks.spawn(async move {
            let (queue, mut writes) = (&queue, Vec::new());
            for mut holder in producers
                .0
                .into_values()
                .filter(|it| it.renewed_at.is_some())
            {
                holder.mark.is_closed = true;
                writes.push(async move { drop(queue.write_mark(&mut holder).await) });
            }
            concurrently(writes).await;
        });
    }

    fn marks(&self, org: &Org) -> Result<State> {
        let marks = State::expiring(
            &self.0.bus,
            org,
            "producers",
            MARK_LIFETIME,
            MAX_MARKS_OF_ORG,
        );
        Ok(marks?.with_reserve(Reserve::Settle))
    }
}

/// Gives the offset of a batch's first record.
fn note_stored(
    producer: Option<(&mut Holder, Sequenced)>,
    partition: u32,
    verdict: Verdict,
    sequences: Result<Vec<u64>>,
) -> Outcome {
    if let Some((holder, first)) = producer {
        match &sequences {
            Err(_) => holder.renewed_at = None,
            Ok(sequences) => {
                for (index, sequence) in (verdict.repeated..).zip(sequences) {
                    (holder.mark).note(partition, first.after(index), sequence - 1, index == 0);
                }
            }
        }
    }
    let stored = sequences.map_err(AppendError::Failed)?;
    let counted_back = stored
        .first()
        .map(|first| first.saturating_sub(1 + u64::from(verdict.repeated)));
    verdict
        .offset
        .or(counted_back)
        .ok_or(AppendError::Duplicate)
}
