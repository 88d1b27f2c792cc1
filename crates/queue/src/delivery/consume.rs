//! Leasing messages. Workers, triggers and redrives all take them through [`Queue::pull_leases`].
//!
//! Invariant: a message that was taken for a caller who is gone is given back, and that delivery
//! does not count. The taking is detached, and hands over a [`ReleaseGuard`].

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::{Org, Pull};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Ticket;
use crate::engine::MAX_ANSWER_BYTES;
use crate::error::{Error, Result, check_count, check_duration, if_present};
use crate::groups::check_lease;
use crate::names::Id;
use crate::retries::Retries;
use crate::topics::{Group, Topic, TopicGroup};
use crate::{Delivery, GroupName, MAX_BATCH, MAX_WAIT, Message, Queue, TopicName, clock};

/// How long past its wait a consume goes on while all that it takes must be withheld, or while its
/// group has yet to hear of a message.
const GRACE: Duration = Duration::from_secs(2);
const LAG_PAUSE: Duration = Duration::from_millis(2);
/// How long one pull goes on taking messages that it must withhold.
const MAX_SEARCH: Duration = Duration::from_secs(1);
/// The most topics in one consume.
pub const MAX_TOPICS: usize = 16;

/// How much a consume takes, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumeOptions {
    /// The most messages: 1 by default.
    pub max_messages: usize,
    /// How long to wait for the first.
    pub wait: Duration,
    /// The lease of these deliveries, in place of their group's.
    pub lease: Option<Duration>,
    /// With this nothing is made, and no other incarnation of the topic is read.
    pub(crate) incarnation: Option<Id>,
}

impl Default for ConsumeOptions {
    fn default() -> Self {
        Self::new(1, Duration::ZERO)
    }
}

impl ConsumeOptions {
    /// Under the group's lease.
    pub fn new(max_messages: usize, wait: Duration) -> Self {
        Self {
            max_messages,
            wait,
            lease: None,
            incarnation: None,
        }
    }

    /// Refuses a consume of these topics if anything about it is out of range.
    pub fn check(&self, topics: &[TopicName]) -> Result<()> {
        check_count("the number of topics", topics.len(), MAX_TOPICS)?;
        if let Some(index) = (1..topics.len()).find(|at| topics[..*at].contains(&topics[*at])) {
            return Err(Error::invalid(format!(
                "topics names {} twice",
                topics[index]
            )));
        }
        check_count("maxMessages", self.max_messages, MAX_BATCH)?;
        check_duration("waitMs", self.wait, Duration::ZERO..=MAX_WAIT)?;
        self.lease.map(check_lease).transpose().map(drop)
    }

    /// The same, taking only what is ready.
    #[must_use]
    pub fn without_wait(self) -> Self {
        Self {
            wait: Duration::ZERO,
            ..self
        }
    }
}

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

impl Pulled {
    const DRAINED: Self = Self {
        leases: Vec::new(),
        is_drained: true,
    };

    fn of(leases: Vec<Leased>) -> Self {
        let is_drained = false;
        Self { leases, is_drained }
    }
}

/// Releases the messages that are still in it when it is dropped.
pub(super) struct ReleaseGuard {
    queue: Queue,
    org: Org,
    pub(super) leases: Vec<Leased>,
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
        let options = ConsumeOptions::new(max_messages, wait);
        (self.consume_from(org, std::slice::from_ref(topic), group, options)).await
    }

    /// Like [`Self::consume`], on the group of this name in each of `topics`, most urgent first. It
    /// takes from the first that has anything, and waits on all.
    pub async fn consume_from(
        &self,
        org: &Org,
        topics: &[TopicName],
        group: &GroupName,
        options: ConsumeOptions,
    ) -> Result<Vec<Delivery>> {
        let mut guard = self.take(org, topics, group, options).await?;
        let sign = |Leased { message, ticket }| Delivery {
            message,
            delivery_token: self.0.signer.sign(org, &ticket),
            delivery_count: ticket.count(),
            lease_expires_at: clock::timestamp(ticket.expires_at),
        };
        Ok(mem::take(&mut guard.leases).into_iter().map(sign).collect())
    }

    pub(super) async fn take(
        &self,
        org: &Org,
        topics: &[TopicName],
        group: &GroupName,
        options: ConsumeOptions,
    ) -> Result<ReleaseGuard> {
        options.check(topics)?;
        let stop = self.0.shutdown.child_token();
        let _stop_if_dropped = stop.clone().drop_guard();
        let owned = (self.clone(), org.clone(), topics.to_vec(), group.clone());
        self.detached(async move {
            let (queue, org, topics, group) = owned;
            let leases = match &topics[..] {
                [topic] => queue.lease(&org, topic, &group, options, &stop).await,
                _ => Box::pin(queue.lease_most_urgent(&org, &topics, &group, options, &stop)).await,
            };
            leases.map(|leases| ReleaseGuard { queue, org, leases })
        })
        .await
    }

    async fn lease_most_urgent(
        &self,
        org: &Org,
        topics: &[TopicName],
        group: &GroupName,
        options: ConsumeOptions,
        stop: &CancellationToken,
    ) -> Result<Vec<Leased>> {
        let deadline = Instant::now() + options.wait;
        for topic in topics {
            let leases = (self.lease(org, topic, group, options.without_wait(), stop)).await?;
            if !leases.is_empty() {
                return Ok(leases);
            }
        }
        let wait = deadline.saturating_duration_since(Instant::now());
        if wait.is_zero() {
            return Ok(Vec::new());
        }
        let (options, stop) = (ConsumeOptions { wait, ..options }, &stop.child_token());
        let mut waits = Vec::new();
        for topic in topics {
            waits.push(async move {
                let _end_the_others = stop.drop_guard_ref();
                self.lease(org, topic, group, options, stop).await
            });
        }
        let (mut chosen, mut others, mut failure) = (Vec::new(), Vec::new(), None);
        for outcome in join_all(waits).await {
            match outcome {
                Ok(leases) if chosen.is_empty() => chosen = leases,
                Ok(leases) => others.extend(leases.into_iter().map(|lease| lease.ticket)),
                Err(error) => failure = Some(error),
            }
        }
        self.release_all(org, others).await;
        (failure.filter(|_| chosen.is_empty())).map_or(Ok(chosen), Err)
    }

    /// Pulls until it has a lease, `wait` is over or `stop` is cancelled.
    pub(crate) async fn lease(
        &self,
        org: &Org,
        name: &TopicName,
        group: &GroupName,
        options: ConsumeOptions,
        stop: &CancellationToken,
    ) -> Result<Vec<Leased>> {
        let deadline = Instant::now() + options.wait;
        let mut retries = Retries::new();
        // Once the group is known to exist nothing is made, or a parked call would bring back a
        // topic that was deleted under it.
        let mut group_existed = options.incarnation.is_some();
        let is_wanted = |topic: &Arc<Topic>| {
            let is_same = |incarnation| incarnation == topic.record.incarnation;
            topic.record.groups.contains(group) && options.incarnation.is_none_or(is_same)
        };
        loop {
            let found = self.find(org, name).await?;
            let Some(topic) = found.filter(is_wanted) else {
                if group_existed {
                    return Ok(Vec::new());
                }
                retries.wait_or(Error::Contended).await?;
                Box::pin(self.ensure_group(org, name, group)).await?;
                continue;
            };
            let wait = deadline.saturating_duration_since(Instant::now());
            let options = ConsumeOptions { wait, ..options };
            let pulling = self.pull_leases(&topic, group, options, stop.cancelled());
            let pulled = match pulling.await {
                Ok(pulled) if !pulled.leases.is_empty() => return Ok(pulled.leases),
                Ok(pulled) => pulled,
                Err(error) => {
                    Box::pin(self.recover(&topic, error, &mut retries)).await?;
                    continue;
                }
            };
            (group_existed, retries) = (true, Retries::new());
            let now = Instant::now();
            if stop.is_cancelled() || now >= deadline + GRACE {
                return Ok(Vec::new());
            }
            if pulled.is_drained && now >= deadline {
                if self.0.bus.is_embedded()
                    || !Box::pin(self.is_lagging(&topic, topic.group(group)?)).await
                {
                    return Ok(Vec::new());
                }
                sleep(LAG_PAUSE).await;
            }
        }
    }

    /// Whether the topic holds a message that the group has never been given. On nats-server a
    /// stream's receipt does not wait until its consumers know of the message, and a caller who has
    /// just published must not be told that there is nothing.
    async fn is_lagging(&self, topic: &Topic, group: &Group) -> bool {
        let Ok(progress) = self.progress(topic, group).await else {
            return false;
        };
        let most = u64::try_from(progress.config.max_ack_pending).unwrap_or(0);
        if (1..=progress.num_ack_pending).contains(&most) {
            return false;
        }
        let position = [(group, progress.delivered.stream_seq)];
        let first = self.first_after(topic, &position, None).await;
        matches!(first.as_deref(), Ok([Some(_)]))
    }

    /// Waits at most once for a group's messages, and leases those that may be delivered.
    pub(crate) async fn pull_leases(
        &self,
        topic: &Arc<Topic>,
        group: &GroupName,
        options: ConsumeOptions,
        stop: impl Future<Output = ()>,
    ) -> Result<Pulled> {
        let consumer = topic.group(group)?.consumer;
        let mut pull = Pull {
            batch: options.max_messages,
            max_bytes: MAX_ANSWER_BYTES,
            wait: options.wait,
        };
        if topic.record.has_order() {
            pull.wait = Box::pin(self.sweep(topic, group, pull.wait)).await?;
        }
        let (stream, name) = (&topic.stream, consumer.consumer_name()?);
        let taken = (self
            .jetstream()
            .pull_while_present(stream, &name, pull, stop))
        .await?;
        if taken.is_empty() {
            return Ok(Pulled::DRAINED);
        }
        // Boxed, so that a call which waits stays small.
        Box::pin(self.lease_from(topic, consumer, taken, options)).await
    }

    /// Leases what was taken. While all of it must be withheld, it takes twice as many. So the one
    /// message behind thousands that a filter or a key keeps back is reached in a few steps.
    async fn lease_from(
        &self,
        topic: &Arc<Topic>,
        consumer: Id,
        mut taken: Vec<buslane_bus::Delivery>,
        options: ConsumeOptions,
    ) -> Result<Pulled> {
        let (began, lease_ms) = (Instant::now(), options.lease.map(clock::milliseconds));
        while !taken.is_empty() {
            // Settings may have changed during the wait.
            let current = self.find(&topic.org, &topic.name).await;
            let current = current.unwrap_or_else(|_| Some(topic.clone()));
            let Some(group) = current.and_then(|now| TopicGroup::of_consumer(now, consumer)) else {
                return Ok(Pulled::of(Vec::new()));
            };
            let more = Pull {
                batch: MAX_BATCH.min(options.max_messages.max(2 * taken.len())),
                max_bytes: MAX_ANSWER_BYTES,
                wait: Duration::ZERO,
            };
            let mut leases = self.accept(&group, taken, lease_ms).await?;
            if leases.len() > options.max_messages {
                let surplus = leases.drain(options.max_messages..);
                let surplus = surplus.map(|lease| lease.ticket).collect();
                Box::pin(self.release_all(&topic.org, surplus)).await;
            }
            if !leases.is_empty() || began.elapsed() > MAX_SEARCH {
                return Ok(Pulled::of(leases));
            }
            let pulled = Box::pin(self.jetstream().pull(&topic.stream, &group.consumer, more));
            taken = if_present(pulled.await)?.unwrap_or_default();
        }
        Ok(Pulled::DRAINED)
    }
}
