//! Receiving from a work queue, with a handle that stays the same while its deadline moves.
//!
//! A handle is a delivery token that also says when the message was taken. Its own expiry is only
//! the first deadline: any later one is in the message's claim.

use std::time::Duration;

use super::decide::{Action, NOT_HELD};
use super::{ConsumeOptions, EXPIRED, Leased, Ticket};
use crate::engine::concurrently;
use crate::error::{Error, Result, check_count, check_duration};
use crate::groups::MAX_LEASE;
use crate::topics::TopicGroup;
use crate::{GroupName, MAX_BATCH, Message, Offset, Queue, WorkQueue, clock};

/// How long after the longest lease a handle still works.
const GRACE_MS: u64 = 60_000;

/// A message that one worker has received from a work queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received {
    /// The message.
    pub message: Message,
    /// What deletes or hides it, on any instance, for 12 hours.
    pub handle: String,
    /// How often it has been received from this queue, this time included.
    pub count: u64,
    /// The offset that its publish to this queue gave, which a delay does not change.
    pub first_offset: Offset,
}

/// A verified handle.
#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) ticket: Ticket,
    pub(crate) taken_at: u64,
}

impl Queue {
    /// Like [`Self::consume_from`]. The lease may be zero. It takes nothing from a queue that has
    /// no group, or that is made anew during the wait.
    pub async fn receive(
        &self,
        queue: &WorkQueue,
        mut options: ConsumeOptions,
    ) -> Result<Vec<Received>> {
        let (topic, lease) = (&queue.0, options.lease.unwrap_or(queue.lease()));
        options.lease = Some(lease).filter(|lease| !lease.is_zero() && *lease != queue.lease());
        options.incarnation = Some(topic.record.incarnation);
        let (names, group) = (std::slice::from_ref(&topic.name), GroupName::default());
        let mut guard = self.take(&topic.org, names, &group, options).await?;
        if lease.is_zero() {
            let mut changes = Vec::new();
            for Leased { ticket, .. } in &guard.leases {
                changes.push(self.hide(queue, ticket, Duration::ZERO));
            }
            // One that fails shows again after the group's lease.
            Box::pin(concurrently(changes)).await;
        }
        let taken_at = self.now();
        let sign = |Leased { message, ticket }| Received {
            first_offset: (topic.sequence_in(&message.message_id))
                .map_or(message.offset, |sequence| topic.offset(sequence)),
            message,
            count: ticket.count(),
            handle: (self.0.signer).sign_handle(&topic.org, &Handle { ticket, taken_at }),
        };
        Ok(guard.leases.drain(..).map(sign).collect())
    }

    /// Ends messages for the queue, for good. Each succeeds or fails alone.
    ///
    /// A handle that is late, or whose message another worker has received since, still deletes,
    /// unless the message is an ordered one. A repeat succeeds, and so does one after a purge.
    pub async fn delete_received(&self, queue: &WorkQueue, handles: &[&str]) -> Vec<Result<()>> {
        let handles = Vec::from_iter(handles.iter().map(|handle| self.handle(queue, handle)));
        let mut tickets =
            Vec::from_iter(handles.iter().enumerate().filter_map(|(index, handle)| {
                handle.as_ref().ok().map(|handle| (index, &handle.ticket))
            }));
        tickets.sort_by_key(|(_, ticket)| ticket.consumer.0);
        let outcomes = handles.iter().map(|it| it.as_ref().map_err(Error::clone));
        let mut outcomes = Vec::from_iter(outcomes.map(|handle| handle.map(drop)));
        for run in tickets.chunk_by(|(_, one), (_, next)| one.consumer == next.consumer) {
            let tickets = Vec::from_iter(run.iter().map(|(_, ticket)| *ticket));
            let delete = |group| self.try_delete_received(group, &tickets);
            let each = match self.on_group(&queue.0.org, tickets[0], delete).await {
                Ok(each) => each,
                // The queue was purged.
                Err(Error::LeaseOver(_)) => continue,
                Err(error) => vec![Err(error); run.len()],
            };
            for ((index, _), outcome) in run.iter().zip(each) {
                outcomes[*index] = outcome;
            }
        }
        outcomes
    }

    async fn try_delete_received(
        &self,
        group: TopicGroup,
        tickets: &[&Ticket],
    ) -> Result<Vec<Result<()>>> {
        if self.ack_unclaimed(&group, tickets).await? {
            self.note_acked(&group, tickets.iter().copied());
            return Ok(vec![Ok(()); tickets.len()]);
        }
        Box::pin(self.delete_by_claims(group, tickets)).await
    }

    async fn delete_by_claims(
        &self,
        group: TopicGroup,
        tickets: &[&Ticket],
    ) -> Result<Vec<Result<()>>> {
        let (topic, consumer) = (&group.topic, group.settings.consumer);
        let sequences = Vec::from_iter(tickets.iter().map(|ticket| ticket.sequence));
        let claims = self.read_claims(topic, consumer, &sequences).await?;
        let mut outcomes = vec![Ok(()); tickets.len()];
        let (mut held, mut places, mut claimed) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (ticket, stored)) in tickets.iter().copied().zip(claims).enumerate() {
            let situation = self.situation(&group, ticket, &stored);
            let is_acked = (stored.claim.as_ref()).is_some_and(|claim| claim.is_acked);
            let deadline = match situation.deadline() {
                _ if ticket.key.is_none() || is_acked => ticket.expires_at,
                Some(deadline) => deadline,
                None => {
                    if !self.is_known_settled(&group, ticket).await? {
                        outcomes[index] = Err(EXPIRED);
                    }
                    continue;
                }
            };
            let ticket = Ticket {
                expires_at: deadline,
                ..ticket.clone()
            };
            let has_live_claim = (stored.claim.as_ref()).is_some_and(|it| !it.is_dead_letter());
            claimed.push(has_live_claim && !is_acked || group.keeps_dead_letters());
            places.push(index);
            held.push((ticket, stored));
        }
        self.claim_acks(&group, &mut held).await?;
        let held = Vec::from_iter(held.iter().map(|(ticket, _)| ticket));
        let (mut acked, mut listed) = (Vec::new(), Vec::new());
        for (place, answer) in self.finish(&group, &held).await?.into_iter().enumerate() {
            match answer {
                Err(error) if error.is_missing() => return Err(error),
                Err(error) => outcomes[places[place]] = Err(error),
                Ok(()) => {
                    acked.push(held[place]);
                    listed.extend(claimed[place].then_some(held[place]));
                }
            }
        }
        self.note_acked(&group, acked.into_iter());
        // The acks stand. Without this, their claims count until the floor passes them.
        drop(self.record_acks(&group, &listed).await);
        Ok(outcomes)
    }

    async fn is_known_settled(&self, group: &TopicGroup, ticket: &Ticket) -> Result<bool> {
        if self.0.acked.contains(&group.topic.org, ticket) {
            return Ok(true);
        }
        let progress = self.progress(&group.topic, &group.settings).await?;
        Ok(progress.ack_floor.stream_seq >= ticket.sequence)
    }

    /// Hides each message for so long from now; zero shows it at once. Each succeeds or fails alone.
    ///
    /// It never dead-letters, since the holder may yet delete the message.
    pub async fn change_visibility(
        &self,
        queue: &WorkQueue,
        changes: &[(&str, Duration)],
    ) -> Result<Vec<Result<()>>> {
        check_count("the number of changes", changes.len(), MAX_BATCH)?;
        let check = |(handle, time): &(&str, Duration)| {
            let Handle { ticket, taken_at } = self.handle(queue, handle)?;
            let time_ms = check_duration("the time", *time, Duration::ZERO..=MAX_LEASE)?;
            let held_seconds = self.now().saturating_sub(taken_at) / 1000;
            if held_seconds * 1000 + time_ms > clock::milliseconds(MAX_LEASE) {
                let rule = "a message is hidden for at most 12 hours after its receive";
                return Err(Error::invalid(rule));
            }
            Ok((ticket, *time))
        };
        let checked = Vec::from_iter(changes.iter().map(check));
        let (engine, queue) = (self.clone(), queue.clone());
        self.detached(async move {
            let (engine, queue, mut changes) = (&engine, &queue, Vec::new());
            for change in checked {
                changes.push(async move {
                    let (ticket, time) = change?;
                    engine.hide(queue, &ticket, time).await
                });
            }
            Ok(concurrently(changes).await)
        })
        .await
    }

    async fn hide(&self, queue: &WorkQueue, ticket: &Ticket, time: Duration) -> Result<()> {
        let hide = |group: TopicGroup| async move {
            let stored = self.read_claim(&group.topic, ticket).await?;
            let situation = self.situation(&group, ticket, &stored);
            let action: Action =
                situation.on_hiding(time, self.0.acked.contains(&group.topic.org, ticket))?;
            self.perform(action, &group, ticket, stored).await
        };
        match self.on_group(&queue.0.org, ticket, hide).await {
            Err(Error::LeaseOver(_)) => Err(NOT_HELD),
            outcome => outcome.map(drop),
        }
    }

    fn handle(&self, queue: &WorkQueue, handle: &str) -> Result<Handle> {
        let handle = self.0.signer.verify_handle(&queue.0.org, handle)?;
        if handle.ticket.topic != queue.0.name {
            return Err(Error::UnknownToken);
        }
        match self.now() < handle.taken_at + clock::milliseconds(MAX_LEASE) + GRACE_MS {
            true => Ok(handle),
            false => Err(Error::invalid("the handle is over 12 hours old")),
        }
    }
}
