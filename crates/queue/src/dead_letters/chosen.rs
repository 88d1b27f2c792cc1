//! Redriving or discarding some dead letters, without leasing all that lie before them.
//!
//! JetStream settles only what it has delivered. So a chosen letter gets a claim which says that it
//! is acked, and its group passes over it when it comes to it.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::{Get, Org, Reserve};
use tokio::time::Instant;

use super::Original;
use super::redrive::{Disposal, MAX_TIME};
use super::waiting::WaitingLetters;
use crate::delivery::{Claim, ClaimState, Leased, StoredClaim, Ticket};
use crate::engine::try_concurrently;
use crate::envelope::Stored;
use crate::error::{Error, Result, check_count};
use crate::partitions::is_shared;
use crate::read::PAGE_BYTES;
use crate::topics::{Feature, IfAbsent, Topic, TopicGroup};
use crate::{ConsumeOptions, GroupName, MAX_BATCH, Offset, Queue, TopicName, clock};

/// Which of a topic's waiting dead letters a call is for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Choice {
    /// All.
    All,
    /// Those with these ids, 1 to 1,000. If the topic lacks one, nothing is done.
    Ids(Vec<String>),
    /// Those with exactly this reason.
    Reason(String),
    /// Those at these offsets, 1 to 1,000. One that no longer waits is passed over.
    Offsets(Vec<Offset>),
    /// Those up to and with this offset, and with exactly this reason if one is given.
    UpTo(Offset, Option<String>),
}

/// Dead letters that are dealt with together.
#[derive(Default)]
struct Batch {
    letters: Vec<Stored>,
    bytes: usize,
}

impl Batch {
    /// Returns whether another may follow.
    fn push(&mut self, letter: Stored, most: usize) -> bool {
        self.bytes += letter.headers.len() + letter.payload.len();
        self.letters.push(letter);
        self.letters.len() < most.min(MAX_BATCH) && self.bytes < PAGE_BYTES
    }
}

/// Whether no worker holds a message, given its claim and whether JetStream has delivered it.
fn is_free(claim: Option<&Claim>, is_delivered: bool) -> bool {
    claim.map_or(!is_delivered, |claim| {
        matches!(claim.state, ClaimState::Returned(_) | ClaimState::Parked)
    })
}

impl Queue {
    pub(super) async fn dispose_chosen(
        &self,
        org: &Org,
        name: &TopicName,
        choice: &Choice,
        disposal: Disposal,
        most: usize,
    ) -> Result<usize> {
        let deadline = Instant::now() + MAX_TIME;
        let locate = |topic: Arc<Topic>| async move {
            match choice {
                Choice::Ids(ids) => Ok(self.locate_all(&topic, ids).await?.concat()),
                Choice::Offsets(offsets) => {
                    check_count("the number of offsets", offsets.len(), MAX_BATCH)?;
                    Ok(offsets.iter().map(|one| topic.sequence(*one)).collect())
                }
                _ => Ok(Vec::new()),
            }
        };
        let located = self.on_topic(org, name, IfAbsent::Refuse, locate).await?;
        let mut located = BTreeSet::from_iter(located);
        let group = self.prepare_to_choose(org, name).await?;
        let (topic, waiting) = (&group.topic, self.waiting_letters(&group.topic).await?);
        located.retain(|sequence| waiting.contains(*sequence));
        let end = topic.sequence(self.end_of(org, name, choice).await?);
        let (mut count, mut from) = (0, waiting.first);
        while count < most && Instant::now() < deadline && !self.0.shutdown.is_cancelled() {
            let batch = match choice {
                Choice::Reason(reason) | Choice::UpTo(_, Some(reason)) if from <= end => {
                    let sought = (&waiting, reason.as_str(), end);
                    (self.with_reason(topic, sought, &mut from, most - count)).await?
                }
                _ if located.is_empty() => break,
                _ => self.with_ids(topic, &mut located, most - count).await?,
            };
            count += self.settle_ahead(&group, batch, disposal).await?;
        }
        // Until the group has passed over the settled letters at its front, retention keeps them.
        self.lease_and_release(&group, 1).await?;
        Ok(count)
    }

    /// The last offset that a choice covers. What fails again at once is left for the next call.
    pub(super) async fn end_of(
        &self,
        org: &Org,
        name: &TopicName,
        choice: &Choice,
    ) -> Result<Offset> {
        let end = self.end(org, name).await?;
        Ok(match choice {
            Choice::UpTo(last, _) => end.min(*last),
            _ => end,
        })
    }

    async fn prepare_to_choose(&self, org: &Org, name: &TopicName) -> Result<TopicGroup> {
        let default = &GroupName::default();
        self.ensure_group(org, name, default).await?;
        let prepare = |mut topic: Arc<Topic>| async move {
            let mut record = topic.record.clone();
            if record.requires.insert(Feature::SettledAhead) {
                topic = Arc::new(self.write_record(&topic, record, Reserve::Settle).await?);
            }
            TopicGroup::new(topic, default)
        };
        let group = self.edit(org, name, IfAbsent::Refuse, prepare).await?;
        // Only a consume notices that a lease has run out.
        let info = self.group(org, name, default).await?;
        if info.in_flight > 0 {
            self.lease_and_release(&group, MAX_BATCH).await?;
        }
        Ok(group)
    }

    async fn lease_and_release(&self, group: &TopicGroup, count: usize) -> Result<()> {
        let (topic, options) = (&group.topic, ConsumeOptions::new(count, Duration::ZERO));
        let leases = self.lease(
            &topic.org,
            &topic.name,
            &group.name,
            options,
            &self.0.shutdown,
        );
        let tickets = leases
            .await?
            .into_iter()
            .map(|lease| lease.ticket)
            .collect();
        self.release_all(&topic.org, tickets).await;
        Ok(())
    }

    /// Takes the next letters out of `sequences`.
    async fn with_ids(
        &self,
        topic: &Topic,
        sequences: &mut BTreeSet<u64>,
        most: usize,
    ) -> Result<Batch> {
        let (_permit, mut batch) = (self.read_turn(&topic.org).await?, Batch::default());
        while let Some(sequence) = sequences.pop_first() {
            let found = self.jetstream().get(&topic.stream, Get::Sequence(sequence));
            let found = found.await?.filter(|found| is_shared(&found.subject));
            if found.is_some_and(|found| !batch.push(found.into(), most)) {
                break;
            }
        }
        Ok(batch)
    }

    /// The next waiting letters with a reason, up to the sequence `end`. It moves `from` on.
    async fn with_reason(
        &self,
        topic: &Topic,
        (waiting, reason, end): (&WaitingLetters, &str, u64),
        from: &mut u64,
        most: usize,
    ) -> Result<Batch> {
        let mut batch = Batch::default();
        let visit = |stored: Stored| {
            let is_chosen = waiting.contains(stored.sequence)
                && (stored.envelope().dead).is_some_and(|letter| letter.reason == reason);
            match stored.sequence > end || (is_chosen && !batch.push(stored, most)) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        };
        let main = topic.shared_filter()?;
        let (next, is_done) = self.walk(topic, &main, *from, MAX_TIME / 20, visit).await?;
        *from = if is_done { u64::MAX } else { next };
        Ok(batch)
    }

    /// Copies and settles the letters that no worker holds, and returns how many that were.
    async fn settle_ahead(
        &self,
        group: &TopicGroup,
        batch: Batch,
        disposal: Disposal,
    ) -> Result<usize> {
        let (topic, consumer) = (&group.topic, group.settings.consumer);
        let sequences = Vec::from_iter(batch.letters.iter().map(|letter| letter.sequence));
        let claims = self.read_claims(topic, consumer, &sequences).await?;
        let progress = self.progress(topic, &group.settings).await?;
        let (delivered, mut letters) = (progress.delivered, Vec::new());
        for (letter, stored) in batch.letters.into_iter().zip(&claims) {
            let claim = stored.claim.as_ref();
            if letter.sequence > progress.ack_floor.stream_seq
                && is_free(claim, letter.sequence <= delivered.stream_seq)
            {
                // It stands for the delivery that the letter would have had next.
                let deliveries = claim.map_or(0, |claim| claim.deliveries) + 1;
                let ticket = Ticket {
                    topic: topic.name.clone(),
                    consumer,
                    sequence: letter.sequence,
                    consumer_sequence: delivered.consumer_seq,
                    deliveries,
                    credits: deliveries,
                    stored_at: clock::of(letter.time),
                    expires_at: 0,
                    lease_ms: None,
                    key: letter.order_key(),
                };
                let message = letter.into_message(topic);
                letters.push(Leased { message, ticket });
            }
        }
        let disposed = self.dispose_batch(topic, letters, disposal).await;
        let mut writes = Vec::new();
        for (ticket, original) in &disposed.done {
            let stored = claims[sequences.partition_point(|one| *one < ticket.sequence)].clone();
            writes.push(self.claim_as_acked(group, ticket, stored, *original));
        }
        let is_settled = try_concurrently(writes).await?;
        let settled = disposed.done.iter().zip(&is_settled);
        let settled = settled.filter_map(|((ticket, _), is_settled)| is_settled.then_some(ticket));
        let mut settled = Vec::from_iter(settled);
        let ahead = settled.extract_if(.., |ticket| ticket.sequence > delivered.stream_seq);
        let ahead = Vec::from_iter(ahead.filter_map(|ticket| Some((ticket.sequence, ticket.key?))));
        if !ahead.is_empty() {
            self.clear(group, &ahead, async {}).await?;
        }
        self.finish(group, &settled).await?;
        let count = (self.remove_settled(topic, &disposed.done, &is_settled)).await?;
        disposed.failure.map_or(Ok(count), Err)
    }

    /// False means that a worker or another call has come first.
    async fn claim_as_acked(
        &self,
        group: &TopicGroup,
        ticket: &Ticket,
        mut stored: StoredClaim,
        original: Original,
    ) -> Result<bool> {
        // A letter that is about to be removed leaves JetStream's count, so it must not leave twice.
        let mut claim = Claim::acked(ticket);
        claim.is_acked = original == Original::Kept;
        match self.write_claim(&group.topic, &mut stored, claim).await {
            Err(Error::Contended) => Ok(false),
            written => written.map(|()| true),
        }
    }
}
