//! Storing messages. A batch is sent without waiting, so all of it shares one sync.
//!
//! On an ordered topic a message must not be stored unless the one before it with its key was. So
//! there a batch is sent in runs, in each of which no key comes twice.

mod draft;
mod limit;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use buslane_bus::wire::jetstream::{ErrorCode, PubAck};
use buslane_bus::{Org, Outgoing, Reserve, Run};
use bytes::Bytes;

pub(crate) use self::draft::{Draft, MAX_KEY_BYTES, check_partition_key};
use crate::engine::stopped;
use crate::error::{Error, Result, check_count};
use crate::maintenance::Change;
use crate::retries::Retries;
use crate::topics::{IfAbsent, Topic};
use crate::{MAX_BATCH, NewMessage, Published, Queue, TopicName};

/// A topic, and what to do if it does not exist.
type Target<'a> = (&'a Org, &'a TopicName, IfAbsent);

impl Queue {
    /// Stores a message, and makes its topic if need be. It is durable when this returns.
    pub async fn publish(
        &self,
        org: &Org,
        topic: &TopicName,
        message: NewMessage,
    ) -> Result<Published> {
        let mut outcomes = self.publish_batch(org, topic, vec![message]).await?;
        outcomes.pop().unwrap_or_else(|| Err(stopped()))
    }

    /// Stores messages in order. Each succeeds or fails alone; the outer error is the whole call's.
    /// On an ordered topic, a failure also fails the later messages with the same key.
    pub async fn publish_batch(
        &self,
        org: &Org,
        topic: &TopicName,
        messages: Vec<NewMessage>,
    ) -> Result<Vec<Result<Published>>> {
        check_count("the number of messages", messages.len(), MAX_BATCH)?;
        let (queue, org, topic) = (self.clone(), org.clone(), topic.clone());
        self.detached(async move {
            queue
                .store_all(&org, &topic, messages, IfAbsent::Create)
                .await
        })
        .await
    }

    pub(crate) async fn store_all(
        &self,
        org: &Org,
        name: &TopicName,
        messages: Vec<NewMessage>,
        if_absent: IfAbsent,
    ) -> Result<Vec<Result<Published>>> {
        let mut keyed = messages.iter().filter(|one| one.partition_key.is_some());
        match keyed.nth(1).is_some() && self.is_ordered(org, name).await? {
            true => Box::pin(self.store_in_runs((org, name, if_absent), messages)).await,
            false => {
                self.store_at_once((org, name, if_absent), messages, self.now())
                    .await
            }
        }
    }

    async fn store_in_runs(
        &self,
        target: Target<'_>,
        messages: Vec<NewMessage>,
    ) -> Result<Vec<Result<Published>>> {
        let mut outcomes = vec![Err(Error::EarlierEntryFailed); messages.len()];
        let (mut left, mut failed) = (messages.into_iter().enumerate().peekable(), HashSet::new());
        // One time for all runs, or a `deliver_at` that passes meanwhile would split the batch.
        let now = self.now();
        while left.peek().is_some() {
            let (mut keys, mut places, mut run) = (HashSet::new(), Vec::new(), Vec::new());
            while let Some((index, message)) =
                left.next_if(|(_, next)| !keys.contains(&next.partition_key))
            {
                if !failed.contains(&message.partition_key) {
                    keys.extend(message.partition_key.clone().map(Some));
                    places.push((index, message.partition_key.clone()));
                    run.push(message);
                }
            }
            let stored = match self.store_at_once(target, run, now).await {
                Err(error) if !outcomes.iter().any(Result::is_ok) => return Err(error),
                Err(error) => vec![Err(error); places.len()],
                Ok(stored) => stored,
            };
            for ((index, key), outcome) in places.into_iter().zip(stored) {
                failed.extend(key.filter(|_| outcome.is_err()).map(Some));
                outcomes[index] = outcome;
            }
        }
        Ok(outcomes)
    }

    async fn store_at_once(
        &self,
        target: Target<'_>,
        messages: Vec<NewMessage>,
        now: u64,
    ) -> Result<Vec<Result<Published>>> {
        let mut outcomes = Vec::with_capacity(messages.len());
        let mut drafts = Vec::with_capacity(messages.len());
        let ceiling = self.0.bus.max_payload();
        for (index, message) in messages.into_iter().enumerate() {
            let failure = Draft::new(message, ceiling, now)
                .map(|draft| drafts.push((index, draft)))
                .err();
            outcomes.push(Err(failure.unwrap_or(Error::Contended)));
        }
        let mut retries = Retries::new();
        let mut is_first = true;
        while !drafts.is_empty() {
            if let Err(error) = self
                .attempt(target, &mut drafts, &mut outcomes, &mut retries)
                .await
            {
                if is_first && !outcomes.iter().any(Result::is_ok) {
                    return Err(error);
                }
                for (index, _) in drafts.drain(..) {
                    outcomes[index] = Err(error.clone());
                }
            }
            is_first = false;
        }
        Ok(outcomes)
    }

    /// Stores what it can, and leaves in `drafts` what the bus turned away untouched.
    async fn attempt(
        &self,
        target: Target<'_>,
        drafts: &mut Vec<(usize, Draft)>,
        outcomes: &mut [Result<Published>],
        retries: &mut Retries,
    ) -> Result<()> {
        let (org, name, if_absent) = target;
        let topic = self.open(org, name, if_absent).await?;
        if topic.record.binding.is_some()
            && let Err(error) = Box::pin(self.send_out(&topic, drafts, outcomes)).await
        {
            return Box::pin(self.recover(&topic, error, retries)).await;
        }
        if drafts.is_empty() {
            return Ok(());
        }
        let receipts = match self.store(&topic, drafts).await {
            Ok(receipts) => receipts,
            Err(error) => return Box::pin(self.recover(&topic, error, retries)).await,
        };
        let mut obstacle = None;
        let mut receipts = receipts.into_iter();
        drafts.retain(
            |(index, draft)| match receipts.next().unwrap_or_else(|| Err(stopped())) {
                Err(error) if error.is_missing() || error == Error::Contended => {
                    obstacle = Some(error);
                    true
                }
                receipt => {
                    outcomes[*index] = receipt.map(|receipt| Published {
                        message_id: match &draft.envelope.original {
                            Some((sent_as, _)) => sent_as.clone(),
                            None => topic.message_id(receipt.seq),
                        },
                        duplicate: receipt.duplicate,
                        offset: Some(topic.offset(receipt.seq)),
                    });
                    false
                }
            },
        );
        match obstacle {
            Some(error) => Box::pin(self.recover(&topic, error, retries)).await,
            None => Ok(()),
        }
    }

    async fn store(
        &self,
        topic: &Arc<Topic>,
        drafts: &[(usize, Draft)],
    ) -> Result<Vec<Result<PubAck>>> {
        let mut messages: Vec<_> = drafts
            .iter()
            .map(|(_, draft)| draft.outgoing(topic))
            .collect();
        let _reservation = self.refuse_overflow(topic, &mut messages).await?;

        // A cluster refuses an id whose first copy is still on its way, so each is sent once.
        let mut first_with_id = HashMap::new();
        let mut outgoing = Vec::with_capacity(drafts.len());
        let mut places = Vec::with_capacity(drafts.len());
        for ((_, draft), message) in drafts.iter().zip(messages) {
            places.push(message.map(|message| {
                let next = outgoing.len();
                let place = draft
                    .dedup_id(topic)
                    .map_or(next, |id| *first_with_id.entry(id).or_insert(next));
                if place == next {
                    outgoing.push(message);
                }
                (place, place != next)
            }));
        }
        let stored = self.append(topic, outgoing, None).await;
        let receipt = |(place, is_repeat): (usize, bool)| {
            let receipt = stored[place].as_ref().map_err(Error::clone)?;
            Ok(PubAck {
                stream: String::new(),
                seq: receipt.seq,
                duplicate: receipt.duplicate || is_repeat,
            })
        };
        let mut receipts: Vec<_> = places
            .into_iter()
            .map(|place| place.and_then(receipt))
            .collect();
        self.schedule_delayed(topic, drafts, &mut receipts).await;
        Ok(receipts)
    }

    /// A delayed message counts as published only once a timer is sure to move it.
    async fn schedule_delayed(
        &self,
        topic: &Topic,
        drafts: &[(usize, Draft)],
        receipts: &mut [Result<PubAck>],
    ) {
        // The first copy of a duplicate may wait anywhere, left by a publish that failed here.
        let needs = |(_, draft): &(usize, Draft), receipt: &Result<PubAck>| {
            let (slot, receipt) = (draft.slot?, receipt.as_ref().ok()?);
            Some(if receipt.duplicate { 0 } else { slot })
        };
        let pairs = drafts.iter().zip(receipts.iter());
        let earliest = pairs
            .filter_map(|(draft, receipt)| needs(draft, receipt))
            .min();
        if let Some(slot) = earliest
            && Box::pin(self.schedule_move(topic, slot)).await.is_err()
        {
            for (draft, receipt) in drafts.iter().zip(receipts) {
                if needs(draft, receipt).is_some() {
                    *receipt = Err(buslane_bus::Error::Unavailable("no timer".to_owned()).into());
                }
            }
        }
    }

    /// Stores messages whatever the topic's limit, and tells those who wait for them.
    pub(crate) async fn append(
        &self,
        topic: &Arc<Topic>,
        messages: Vec<Outgoing>,
        reserve: Option<Reserve>,
    ) -> Vec<Result<PubAck>> {
        let _shared = match self.0.bus.is_embedded() {
            true => None,
            false => Some(topic.activity.appending.read().await),
        };
        if messages.is_empty() {
            return Vec::new();
        }
        self.note_change(topic, Change::Stored);
        let receipts = (self.jetstream().with_reserve(reserve))
            .publish_batch(&topic.stream, messages)
            .await;
        let lowest = receipts.iter().flatten().map(|it| it.seq).min();
        self.finish_append(topic, receipts, lowest).await
    }

    /// The same, with no other write of this instance among them. The embedded node sees to that
    /// itself. Gives each run's sequences.
    pub(crate) async fn append_runs(
        &self,
        topic: &Arc<Topic>,
        runs: Vec<Run>,
    ) -> Vec<Result<Vec<u64>>> {
        let (mut _shared, mut _alone) = (None, None);
        match runs.iter().map(Run::count).sum() {
            0 => return vec![Ok(Vec::new()); runs.len()],
            _ if self.0.bus.is_embedded() => {}
            1_usize => _shared = Some(topic.activity.appending.read().await),
            _ => _alone = Some(topic.activity.appending.write().await),
        }
        self.note_change(topic, Change::Stored);
        let stored = self.jetstream().publish_runs(&topic.stream, runs).await;
        let lowest = stored.iter().flatten().flatten().copied().min();
        self.finish_append(topic, stored, lowest).await
    }

    async fn finish_append<T>(
        &self,
        topic: &Topic,
        receipts: Vec<std::result::Result<T, buslane_bus::Error>>,
        lowest: Option<u64>,
    ) -> Vec<Result<T>> {
        if let Err(error) = self.check_continuity(topic, lowest).await {
            return receipts.iter().map(|_| Err(error.clone())).collect();
        }
        // A reader that misses the signal looks again by itself.
        let signal = Outgoing::new(topic.publish_signal.clone(), Bytes::new());
        drop(self.0.bus.publish(signal).await);
        let translate = |error: buslane_bus::Error| match error.code() {
            Some(ErrorCode::DUPLICATE_IN_PROCESS) => Error::Contended,
            _ => error.into(),
        };
        receipts
            .into_iter()
            .map(|receipt| receipt.map_err(translate))
            .collect()
    }
}
