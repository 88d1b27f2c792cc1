//! A group's messages that have failed and are not settled, and ending their backoff.

use std::sync::Arc;
use std::time::Duration;

use buslane_bus::wire::Timestamp;
use buslane_bus::wire::jetstream::AckVerb;
use buslane_bus::{Get, Org};
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use crate::delivery::{Claim, ClaimState, ClaimSummary};
use crate::engine::try_concurrently;
use crate::envelope::Stored;
use crate::error::{Error, Result, check_count};
use crate::lookup::Status;
use crate::read::PAGE_BYTES;
use crate::topics::{IfAbsent, Topic, TopicGroup};
use crate::{GroupName, MAX_BATCH, Message, Offset, Queue, TopicName, clock};

const MAX_RETRY_TIME: Duration = Duration::from_secs(20);
/// A backoff that ends this soon is left to end by itself, since a nak that crossed the redelivery
/// would take the message from its new holder.
const NEARLY_OVER_MS: u64 = 500;
/// The return time of a message whose backoff was ended. It is in the past, like zero.
const RETRIED: u64 = 1;
/// A message that is still there so long after its retry may have lost its nak to a crash.
const REPEAT_AFTER_MS: u64 = 5000;

/// A message that has failed in a group, which has yet to settle it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueFailingMessage)]
#[non_exhaustive]
pub struct FailingMessage {
    /// The message.
    #[serde(flatten)]
    pub message: Message,
    /// The count of its latest delivery.
    pub delivery_count: u64,
    /// The last reason that a nack of it gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    /// From when it may be delivered again. Absent while a worker holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_attempt_at: Option<Timestamp>,
}

/// Some of a group's failing messages, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = QueueFailingPage)]
#[non_exhaustive]
pub struct FailingPage {
    /// The messages.
    pub messages: Vec<FailingMessage>,
    /// The `after` of the following page, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub next: Option<Offset>,
}

/// Whether a retry has anything to do for a claim that was written at this time.
fn is_backing_off(claim: &Claim, written_at: u64, now: u64) -> bool {
    match claim.state {
        ClaimState::Returned(RETRIED) => written_at + REPEAT_AFTER_MS < now,
        ClaimState::Returned(time) => time > now + NEARLY_OVER_MS,
        _ => false,
    }
}

impl Queue {
    /// Up to `limit` of a group's failing messages after an offset.
    pub async fn failing(
        &self,
        org: &Org,
        topic: &TopicName,
        group: &GroupName,
        after: Offset,
        limit: usize,
    ) -> Result<FailingPage> {
        check_count("limit", limit, MAX_BATCH)?;
        self.load(org, topic).await?;
        let _permit = self.read_turn(org).await?;
        let list = |topic: Arc<Topic>| async move {
            let after = topic.sequence(after);
            (self.list_failing(&TopicGroup::new(topic, group)?, after, limit)).await
        };
        self.on_topic(org, topic, IfAbsent::Refuse, list).await
    }

    async fn list_failing(
        &self,
        group: &TopicGroup,
        after: u64,
        limit: usize,
    ) -> Result<FailingPage> {
        let (topic, mut page, mut bytes) = (&group.topic, FailingPage::default(), 0);
        let failing = self.failing_after(group, after, limit + 1);
        for (index, sequence) in failing.await?.0.into_iter().enumerate() {
            if index == limit || bytes >= PAGE_BYTES {
                page.next = Some(topic.offset(sequence - 1));
                break;
            }
            let (stored, found) = tokio::try_join!(
                self.read_claim_at(topic, group.settings.consumer, sequence),
                async {
                    let which = Get::Sequence(sequence);
                    Ok(self.jetstream().get(&topic.stream, which).await?)
                },
            )?;
            let claim = stored.claim.as_ref().filter(|claim| claim.is_failing());
            let Some((claim, found)) = claim.zip(found) else {
                continue;
            };
            bytes += found.hdrs.len() + found.data.len();
            let status = Status::of_claim(claim, stored.written_at);
            page.messages.push(FailingMessage {
                message: Stored::from(found).into_message(topic),
                delivery_count: status.delivery_count.unwrap_or(1),
                last_error: status.last_error,
                next_attempt_at: status.next_attempt_at,
            });
        }
        Ok(page)
    }

    /// The first failing sequences after `after`, and the group's latest delivery.
    async fn failing_after(
        &self,
        group: &TopicGroup,
        after: u64,
        limit: usize,
    ) -> Result<(Vec<u64>, u64)> {
        let (topic, settings) = (&group.topic, &group.settings);
        let progress = self.progress(topic, settings).await?;
        let floor = progress.ack_floor.stream_seq;
        let first = |claims: &ClaimSummary| {
            Vec::from_iter(claims.failing.above(after.max(floor)).take(limit))
        };
        let sequences = self.summarize_claims(topic, settings, floor, first).await?;
        Ok((sequences, progress.delivered.consumer_seq))
    }

    /// Ends the backoff of the messages with these ids, or of all. Returns how many had one.
    pub async fn retry(
        &self,
        org: &Org,
        topic: &TopicName,
        group: &GroupName,
        message_ids: Option<Vec<String>>,
    ) -> Result<usize> {
        let owned = (self.clone(), org.clone(), topic.clone(), group.clone());
        self.detached(async move {
            let ((queue, org, topic, name), ids) = (&owned, &message_ids);
            queue.load(org, topic).await?;
            let retry = |topic: Arc<Topic>| async move {
                let group = TopicGroup::new(topic, name)?;
                let Some(ids) = ids else {
                    return queue.retry_all(&group).await;
                };
                let sequences = queue.locate_all(&group.topic, ids).await?.concat();
                let progress = queue.progress(&group.topic, &group.settings).await?;
                (queue.end_backoffs(&group, &sequences, progress.delivered.consumer_seq)).await
            };
            queue.on_topic(org, topic, IfAbsent::Refuse, retry).await
        })
        .await
    }

    async fn retry_all(&self, group: &TopicGroup) -> Result<usize> {
        let (began, mut after, mut retried) = (Instant::now(), 0, 0);
        while began.elapsed() < MAX_RETRY_TIME {
            let next = self.failing_after(group, after, MAX_BATCH);
            let (sequences, latest) = next.await?;
            let Some(last) = sequences.last() else { break };
            after = *last;
            retried += self.end_backoffs(group, &sequences, latest).await?;
        }
        Ok(retried)
    }

    async fn end_backoffs(
        &self,
        group: &TopicGroup,
        sequences: &[u64],
        latest: u64,
    ) -> Result<usize> {
        let mut endings = Vec::new();
        for sequence in sequences {
            endings.push(self.end_backoff(group, *sequence, latest));
        }
        let ended = try_concurrently(endings).await?;
        Ok(ended.into_iter().filter(|has_ended| *has_ended).count())
    }

    async fn end_backoff(&self, group: &TopicGroup, sequence: u64, latest: u64) -> Result<bool> {
        let (topic, consumer) = (&group.topic, group.settings.consumer);
        let mut stored = self.read_claim_at(topic, consumer, sequence).await?;
        let (written_at, now) = (clock::of(stored.written_at), self.now());
        let claim = stored.claim.clone();
        let Some(mut claim) = claim.filter(|claim| is_backing_off(claim, written_at, now)) else {
            return Ok(false);
        };
        claim.state = ClaimState::Returned(RETRIED);
        match self.write_claim(topic, &mut stored, claim).await {
            Err(Error::Contended) => return Ok(false),
            written => written?,
        }
        let (address, at_once) = (group.address(sequence, latest), Duration::ZERO.into());
        (self.jetstream().ack(&address, AckVerb::Nak(at_once))).await?;
        Ok(true)
    }
}
