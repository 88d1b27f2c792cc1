//! Sending dead letters back to the groups that gave them up, or discarding them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::Org;
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::waiting::NOT_FOR_DEAD_LETTERS;
use super::{Choice, Original};
use crate::delivery::{Leased, Ticket};
use crate::engine::try_concurrently;
use crate::envelope::Envelope;
use crate::error::{Error, Result, check_count};
use crate::lookup::NewCopy;
use crate::topics::{IfAbsent, Topic};
use crate::{ConsumeOptions, GroupName, MAX_BATCH, Queue, TopicName};

const MAX_MESSAGES: usize = 100_000;
/// How many messages that have nowhere to go one call looks past.
const MAX_SKIPPED: usize = 10_000;
pub(super) const MAX_TIME: Duration = Duration::from_secs(20);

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

/// What a discard did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = QueueDiscarded)]
#[non_exhaustive]
pub struct Discarded {
    /// The dead letters that were settled.
    pub discarded: usize,
    /// The messages that the dead-letter topic's `default` group has yet to settle.
    pub remaining: u64,
}

/// What is done with a dead letter before it is settled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Disposal {
    Redrive,
    Discard,
}

/// What became of a batch of dead letters.
#[derive(Default)]
pub(super) struct Disposed {
    /// These are to be settled.
    pub(super) done: Vec<(Ticket, Original)>,
    /// These stay: they are no dead letters, or could not be copied.
    pub(super) skipped: Vec<Ticket>,
    pub(super) failure: Option<Error>,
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
        (self.redrive_chosen(org, topic, Choice::All, max_messages)).await
    }

    /// Like [`Self::redrive`], for some of the dead letters.
    pub async fn redrive_chosen(
        &self,
        org: &Org,
        topic: &TopicName,
        choice: Choice,
        max_messages: usize,
    ) -> Result<Redriven> {
        check_count("maxMessages", max_messages, MAX_MESSAGES)?;
        let disposed = self.dispose(org, topic, choice, Disposal::Redrive, max_messages);
        let (moved, remaining) = disposed.await?;
        Ok(Redriven { moved, remaining })
    }

    /// Settles dead letters in the topic's `default` group, and never any other message there.
    pub async fn discard(&self, org: &Org, topic: &TopicName, choice: Choice) -> Result<Discarded> {
        let disposed = self.dispose(org, topic, choice, Disposal::Discard, usize::MAX);
        let (discarded, remaining) = disposed.await?;
        Ok(Discarded {
            discarded,
            remaining,
        })
    }

    /// Returns how many were settled, and how many messages are left.
    async fn dispose(
        &self,
        org: &Org,
        topic: &TopicName,
        choice: Choice,
        disposal: Disposal,
        most: usize,
    ) -> Result<(usize, u64)> {
        let found = self.load(org, topic).await?.ok_or(Error::TopicNotFound)?;
        if !found.record.takes_dead_letters {
            return Err(Error::invalid(NOT_FOR_DEAD_LETTERS));
        }
        let (queue, org, topic) = (self.clone(), org.clone(), topic.clone());
        self.detached(async move {
            let mut skipped = Vec::new();
            let count = match &choice {
                Choice::All | Choice::UpTo(_, None) => {
                    (queue.dispose_all(&found, &choice, disposal, most, &mut skipped)).await
                }
                _ => Box::pin(queue.dispose_chosen(&org, &topic, &choice, disposal, most)).await,
            };
            queue.release_all(&org, skipped).await;
            let count = count?;
            let left = queue.group(&org, &topic, &GroupName::default()).await?;
            Ok((count, left.backlog + left.in_flight))
        })
        .await
    }

    /// Adds to `skipped` the deliveries that it still holds.
    async fn dispose_all(
        &self,
        topic: &Topic,
        choice: &Choice,
        disposal: Disposal,
        most: usize,
        skipped: &mut Vec<Ticket>,
    ) -> Result<usize> {
        let (started, default, shutdown) = (Instant::now(), GroupName::default(), &self.0.shutdown);
        let (org, name) = (&topic.org, &topic.name);
        let end = self.end_of(org, name, choice).await?;
        let (mut count, mut has_passed_end) = (0, false);
        while count < most
            && !has_passed_end
            && skipped.len() < MAX_SKIPPED
            && started.elapsed() < MAX_TIME
            && !shutdown.is_cancelled()
        {
            let options = ConsumeOptions::new(MAX_BATCH.min(most - count), Duration::ZERO);
            let mut leases = self.lease(org, name, &default, options, shutdown).await?;
            let later = leases.extract_if(.., |lease| lease.message.offset > end);
            skipped.extend(later.map(|lease| lease.ticket));
            has_passed_end = leases.is_empty();
            let disposed = self.dispose_batch(topic, leases, disposal).await;
            skipped.extend(disposed.skipped);
            let tickets = Vec::from_iter(disposed.done.iter().map(|(ticket, _)| ticket));
            let acks = self.ack_tickets(org, &tickets).await.unwrap_or_default();
            let acked = Vec::from_iter(acks.iter().map(Result::is_ok));
            count += self.remove_settled(topic, &disposed.done, &acked).await?;
            disposed.failure.map_or(Ok(()), Err)?;
        }
        Ok(count)
    }

    /// Makes the copies that a redrive needs.
    pub(super) async fn dispose_batch(
        &self,
        topic: &Topic,
        letters: Vec<Leased>,
        disposal: Disposal,
    ) -> Disposed {
        let mut disposed = Disposed::default();
        let mut by_origin: BTreeMap<_, Vec<Leased>> = BTreeMap::new();
        for lease in letters {
            match (&lease.message.dead_letter, disposal) {
                (None, _) => disposed.skipped.push(lease.ticket),
                (Some(_), Disposal::Discard) => disposed.done.push((lease.ticket, Original::Kept)),
                (Some(letter), Disposal::Redrive) => {
                    let origin = (letter.topic.clone(), letter.consumer_group.clone());
                    by_origin.entry(origin).or_default().push(lease);
                }
            }
        }
        for ((origin, group), leases) in by_origin {
            let copy = |origin| self.copy_back(&topic.name, origin, &group, &leases);
            let copied = (self.on_topic(&topic.org, &origin, IfAbsent::Refuse, copy)).await;
            let tickets = leases.into_iter().map(|lease| lease.ticket);
            match copied {
                Ok(original) => (disposed.done).extend(tickets.map(|ticket| (ticket, original))),
                Err(error) => {
                    disposed.skipped.extend(tickets);
                    if !matches!(error, Error::TopicNotFound | Error::GroupNotFound) {
                        disposed.failure = Some(error);
                    }
                }
            }
        }
        disposed
    }

    async fn copy_back(
        &self,
        source: &TopicName,
        origin: Arc<Topic>,
        group: &GroupName,
        leases: &[Leased],
    ) -> Result<Original> {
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
            copies.push(NewCopy {
                message: envelope.outgoing(&origin, subject.clone(), payload, Some(id))?,
                message_id: message.message_id.clone(),
                is_delayed: false,
            });
        }
        let is_private = source.record.groups.len() == 1;
        (self.store_copies(&source, &origin, copies, is_private)).await
    }

    /// Removes the settled dead letters that must make up for their copies. Returns how many were
    /// settled, removed or not.
    pub(super) async fn remove_settled(
        &self,
        topic: &Topic,
        done: &[(Ticket, Original)],
        is_settled: &[bool],
    ) -> Result<usize> {
        let mut removals = Vec::new();
        for ((ticket, original), is_settled) in done.iter().zip(is_settled) {
            if *is_settled && *original == Original::Removed {
                removals.push(self.remove_message(topic, ticket.sequence));
            }
        }
        try_concurrently(removals).await?;
        Ok(is_settled.iter().filter(|is_settled| **is_settled).count())
    }
}
