//! Leasing messages. Workers, triggers and redrives all take them through [`Queue::pull_leases`].
//!
//! Invariant: a message that was taken for a caller who is gone is given back, and that delivery
//! does not count. The taking runs in a task of its own, and hands over a [`ReleaseGuard`].

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::{Org, Pull};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Ticket;
use super::decide::Action;
use crate::engine::{MAX_ANSWER_BYTES, concurrently, stopped};
use crate::envelope::Stored;
use crate::error::{Error, Result, check_count, check_duration};
use crate::retries::Retries;
use crate::topics::{Group, Topic, TopicGroup};
use crate::{Delivery, GroupName, MAX_BATCH, MAX_WAIT, Message, Queue, TopicName, clock};

/// How long past its wait a consume goes on while all that it takes must be withheld, or while its
/// group has yet to hear of a message.
const GRACE: Duration = Duration::from_secs(2);
const LAG_PAUSE: Duration = Duration::from_millis(2);

/// A message, and the delivery under which it is held.
pub(crate) struct Leased {
    pub(crate) message: Message,
    pub(crate) ticket: Ticket,
}

/// What one pull gave.
pub(crate) struct Pulled {
    pub(crate) leases: Vec<Leased>,
    /// Whether JetStream had nothing. It may have had only messages that were withheld.
    pub(crate) is_drained: bool,
}

/// Releases the messages that are still in it when it is dropped.
struct ReleaseGuard {
    queue: Queue,
    org: Org,
    leases: Vec<Leased>,
}

impl Drop for ReleaseGuard {
    fn drop(&mut self) {
        if !self.leases.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (queue, org) = (self.queue.clone(), self.org.clone());
            let tickets = self.leases.drain(..).map(|lease| lease.ticket).collect();
            let release = async move { queue.release_all(&org, tickets).await };
            self.queue.0.tasks.spawn_on(release, &runtime);
        }
    }
}

impl Queue {
    /// Leases up to `max_messages` of a group's messages, and makes the topic and the group if
    /// need be. It answers as soon as it has one, and with none after `wait` or at shutdown.
    ///
    /// Dropping the call costs no message a delivery.
    pub async fn consume(
        &self,
        org: &Org,
        topic: &TopicName,
        group: &GroupName,
        max_messages: usize,
        wait: Duration,
    ) -> Result<Vec<Delivery>> {
        check_count("maxMessages", max_messages, MAX_BATCH)?;
        check_duration("waitMs", wait, Duration::ZERO..=MAX_WAIT)?;
        let stop = self.0.shutdown.child_token();
        let _stop_if_dropped = stop.clone().drop_guard();
        let (sender, receiver) = oneshot::channel();
        let owned = (self.clone(), org.clone(), topic.clone(), group.clone());
        self.0.tasks.spawn(async move {
            let (queue, org, topic, group) = owned;
            let leases = queue.lease(&org, &topic, &group, max_messages, wait, &stop);
            let guard = (leases.await).map(|leases| ReleaseGuard { queue, org, leases });
            drop(sender.send(guard));
        });
        let mut guard = receiver.await.map_err(|_| stopped())??;
        let sign = |Leased { message, ticket }| Delivery {
            message,
            delivery_token: self.0.signer.sign(org, &ticket),
            delivery_count: ticket.count(),
            lease_expires_at: clock::timestamp(ticket.expires_at),
        };
        Ok(mem::take(&mut guard.leases).into_iter().map(sign).collect())
    }

    /// Pulls until it has a lease, `wait` is over or `stop` is cancelled.
    pub(crate) async fn lease(
        &self,
        org: &Org,
        name: &TopicName,
        group: &GroupName,
        batch: usize,
        wait: Duration,
        stop: &CancellationToken,
    ) -> Result<Vec<Leased>> {
        let deadline = Instant::now() + wait;
        let mut retries = Retries::new();
        // Until the group is known to exist, nothing waits. Afterwards nothing is made, or a
        // parked call would bring back a topic that was deleted under it.
        let mut group_existed = false;
        loop {
            let found = self.find(org, name).await?;
            let Some(topic) = found.filter(|topic| topic.record.groups.contains(group)) else {
                if group_existed {
                    return Ok(Vec::new());
                }
                retries.wait_or(Error::Contended).await?;
                Box::pin(self.ensure_group(org, name, group)).await?;
                continue;
            };
            let wait = match group_existed {
                true => deadline.saturating_duration_since(Instant::now()),
                false => Duration::ZERO,
            };
            let pulling = self.pull_leases(&topic, group, batch, wait, stop.cancelled());
            let pulled = match pulling.await {
                Ok(pulled) if !pulled.leases.is_empty() => return Ok(pulled.leases),
                Ok(pulled) => pulled,
                Err(error) => {
                    self.recover(&topic, error, &mut retries).await?;
                    continue;
                }
            };
            (group_existed, retries) = (true, Retries::new());
            let now = Instant::now();
            if stop.is_cancelled() || now >= deadline + GRACE {
                return Ok(Vec::new());
            }
            if pulled.is_drained && now >= deadline {
                if !Box::pin(self.is_lagging(&topic, topic.group(group)?)).await {
                    return Ok(Vec::new());
                }
                sleep(LAG_PAUSE).await;
            }
        }
    }

    /// Whether the topic holds a message that the group has never been given. A stream's receipt
    /// does not wait until its consumers know of the message, least of all on a cluster, and a
    /// caller who has just published must not be told that there is nothing.
    async fn is_lagging(&self, topic: &Topic, group: &Group) -> bool {
        let Ok(progress) = self.progress(topic, group).await else {
            return false;
        };
        let position = [(group, progress.delivered.stream_seq)];
        let first = self.first_after(topic, &position, None).await;
        matches!(first.as_deref(), Ok([Some(_)]))
    }

    /// Pulls once from a group, and leases all but the messages that must not be delivered.
    pub(crate) async fn pull_leases(
        &self,
        topic: &Arc<Topic>,
        group: &GroupName,
        batch: usize,
        wait: Duration,
        stop: impl Future<Output = ()>,
    ) -> Result<Pulled> {
        let consumer = topic.group(group)?.consumer;
        let pull = Pull {
            batch,
            max_bytes: MAX_ANSWER_BYTES,
            wait,
        };
        let (stream, name) = (&topic.stream, consumer.consumer_name()?);
        let taken = (self.jetstream().pull_until(stream, &name, pull, stop)).await?;
        let (is_drained, mut leases) = (taken.is_empty(), Vec::new());
        if !is_drained {
            // Settings may have changed during the wait.
            let current = self.find(&topic.org, &topic.name).await;
            let current = current.unwrap_or_else(|_| Some(topic.clone()));
            if let Some(group) = current.and_then(|now| TopicGroup::of_consumer(now, consumer)) {
                leases = self.claim_all(&group, taken).await?;
            }
        }
        Ok(Pulled { leases, is_drained })
    }

    async fn claim_all(
        &self,
        group: &TopicGroup,
        taken: Vec<buslane_bus::Delivery>,
    ) -> Result<Vec<Leased>> {
        let mut claims = Vec::new();
        for delivery in taken.iter().filter(|delivery| delivery.deliveries > 1) {
            claims.push(self.claim_redelivery(group, Ticket::new(group, delivery)));
        }
        let mut claimed = concurrently(claims).await.into_iter();
        let (mut leases, mut failure) = (Vec::with_capacity(taken.len()), None);
        for delivery in taken {
            let claim = (delivery.deliveries > 1).then(|| claimed.next()).flatten();
            match claim.unwrap_or_else(|| Ok(Some(Ticket::new(group, &delivery)))) {
                Ok(Some(ticket)) => leases.push(Leased {
                    message: Stored::from(delivery).into_message(&group.topic),
                    ticket,
                }),
                Ok(None) => {}
                // The message returns when JetStream's timer runs out.
                Err(error) if error.is_missing() => {}
                Err(error) => failure = Some(error),
            }
        }
        let failure = failure.filter(|_| leases.is_empty());
        failure.map_or(Ok(leases), Err)
    }

    /// Claims a redelivery, which shuts out every earlier holder. `None` withholds the message.
    async fn claim_redelivery(&self, group: &TopicGroup, ticket: Ticket) -> Result<Option<Ticket>> {
        let mut retries = Retries::new();
        loop {
            let stored = self.read_claim(&group.topic, &ticket).await?;
            let action = self.situation(group, &ticket, &stored).on_redelivery();
            let credits = match &action {
                Action::Deliver(claim) => Some(claim.credits),
                _ => None,
            };
            match self.perform(action, group, &ticket, stored).await {
                Err(Error::Contended) => retries.wait_or(Error::Contended).await?,
                Err(error) => return Err(error),
                Ok(_) => return Ok(credits.map(|credits| Ticket { credits, ..ticket })),
            }
        }
    }
}
