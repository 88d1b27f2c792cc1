//! Sending dead letters back to the groups that gave them up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::Org;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::Original;
use crate::delivery::{Leased, Ticket};
use crate::engine::concurrently;
use crate::envelope::Envelope;
use crate::error::{Error, Result, check_count};
use crate::topics::{IfAbsent, Topic};
use crate::{GroupName, MAX_BATCH, Queue, TopicName};

const MAX_REDRIVEN: usize = 100_000;
/// How many messages that have nowhere to go one redrive looks past.
const MAX_SKIPPED: usize = 10_000;
const MAX_TIME: Duration = Duration::from_secs(20);

/// What a redrive did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = QueueRedriven)]
#[non_exhaustive]
pub struct Redriven {
    /// The messages that went back.
    pub moved: usize,
    /// The messages that the dead-letter topic's `default` group has yet to settle.
    pub remaining: u64,
}

impl Queue {
    /// Sends dead letters back, each to the one group that it came from, with a fresh count.
    ///
    /// It takes them through the topic's `default` group. A message whose group no longer exists,
    /// or that is no dead letter, stays.
    pub async fn redrive(
        &self,
        org: &Org,
        topic: &TopicName,
        max_messages: usize,
    ) -> Result<Redriven> {
        check_count("maxMessages", max_messages, MAX_REDRIVEN)?;
        let found = self.load(org, topic).await?.ok_or(Error::TopicNotFound)?;
        if !found.record.takes_dead_letters {
            return Err(Error::invalid(
                "topic must be a dead-letter topic, such as jobs.dlq",
            ));
        }
        let (queue, org, topic) = (self.clone(), org.clone(), topic.clone());
        self.detached(async move {
            let mut skipped = Vec::new();
            let moved = (queue.move_back(&org, &topic, max_messages, &mut skipped)).await;
            queue.release_all(&org, skipped).await;
            let moved = moved?;
            let left = queue.group(&org, &topic, &GroupName::default()).await?;
            Ok(Redriven {
                moved,
                remaining: left.backlog + left.in_flight,
            })
        })
        .await
    }

    /// Adds to `skipped` the deliveries that it still holds.
    async fn move_back(
        &self,
        org: &Org,
        topic: &TopicName,
        max_messages: usize,
        skipped: &mut Vec<Ticket>,
    ) -> Result<usize> {
        let (started, default, shutdown) = (Instant::now(), GroupName::default(), &self.0.shutdown);
        // What fails again at once is left for the next redrive.
        let end = self.end(org, topic).await?;
        let (mut moved, mut has_passed_end) = (0, false);
        while moved < max_messages
            && !has_passed_end
            && skipped.len() < MAX_SKIPPED
            && started.elapsed() < MAX_TIME
            && !shutdown.is_cancelled()
        {
            let batch = MAX_BATCH.min(max_messages - moved);
            let leases =
                (self.lease(org, topic, &default, batch, Duration::ZERO, shutdown)).await?;
            has_passed_end = leases.iter().all(|lease| lease.message.offset > end);
            let mut by_origin: BTreeMap<_, Vec<Leased>> = BTreeMap::new();
            for lease in leases {
                match &lease.message.dead_letter {
                    Some(letter) if lease.message.offset <= end => {
                        let origin = (letter.topic.clone(), letter.consumer_group.clone());
                        by_origin.entry(origin).or_default().push(lease);
                    }
                    _ => skipped.push(lease.ticket),
                }
            }
            let mut failure = None;
            for ((origin, group), leases) in by_origin {
                let copy = |origin| self.copy_back(topic, origin, &group, &leases);
                match self.on_topic(org, &origin, IfAbsent::Refuse, copy).await {
                    Ok((source, original)) => {
                        moved += self.settle_copied(&source, &leases, original).await?;
                    }
                    Err(error) => {
                        skipped.extend(leases.into_iter().map(|lease| lease.ticket));
                        if !matches!(error, Error::TopicNotFound | Error::GroupNotFound) {
                            failure = Some(error);
                        }
                    }
                }
            }
            failure.map_or(Ok(()), Err)?;
        }
        Ok(moved)
    }

    /// Also returns the dead-letter topic as it is now.
    async fn copy_back(
        &self,
        source: &TopicName,
        origin: Arc<Topic>,
        group: &GroupName,
        leases: &[Leased],
    ) -> Result<(Arc<Topic>, Original)> {
        // A copy for a group that is gone would be lost, so the cache is not good enough.
        let org = &origin.org;
        let (source, origin) =
            tokio::try_join!(self.load(org, source), self.load(org, &origin.name))?;
        let (source, origin) = source.zip(origin).ok_or(Error::TopicNotFound)?;
        let subject = origin.redrive_subject(origin.group(group)?)?;
        let mut copies = Vec::with_capacity(leases.len());
        for Leased { message, ticket } in leases {
            let id = format!("back.{}.{}", ticket.consumer, ticket.sequence);
            let (envelope, payload) = Envelope::copy_of(message.clone());
            copies.push(envelope.outgoing(subject.clone(), payload, Some(id))?);
        }
        let is_private = source.record.groups.len() == 1;
        let original = (self.store_copies(&source, &origin, copies, is_private)).await?;
        Ok((source, original))
    }

    /// Acks dead letters whose copies are durable, and returns how many that were.
    async fn settle_copied(
        &self,
        source: &Topic,
        leases: &[Leased],
        original: Original,
    ) -> Result<usize> {
        let tickets = Vec::from_iter(leases.iter().map(|lease| &lease.ticket));
        let acks = self.ack_tickets(&source.org, &tickets).await;
        let (mut acked, mut removals) = (0, Vec::new());
        for (ticket, ack) in tickets.iter().zip(acks.unwrap_or_default()) {
            acked += usize::from(ack.is_ok());
            if ack.is_ok() && original == Original::Removed {
                removals.push(self.remove_message(source, ticket.sequence));
            }
        }
        let failure = concurrently(removals)
            .await
            .into_iter()
            .find_map(Result::err);
        failure.map_or(Ok(acked), Err)
    }
}
