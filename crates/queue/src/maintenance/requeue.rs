//! Working around nats-server, where any purge of a stream empties its consumers' queues of
//! redeliveries. A message that was nacked would then wait out a whole lease.
//!
//! So such messages are nacked again. A nak of a message that has just been delivered would take
//! it from its holder. Its claim is therefore first changed to a short delay, by compare-and-set:
//! either that fails because the message has a holder, or nobody is given it until the nak is done.
//!
//! A marker on the bus says that this is owed, from before the purge until it is done.

use std::sync::Arc;
use std::time::Duration;

use buslane_bus::coordination::{ABSENT, Entry};
use buslane_bus::wire::jetstream::AckVerb;
use buslane_bus::{AckAddress, Filter, Purge, Reserve};
use tokio::time::sleep;

use crate::delivery::{Claim, ClaimState, is_run_key};
use crate::engine::{concurrently, try_concurrently};
use crate::error::{Error, Result};
use crate::topics::{Group, Topic};
use crate::{Queue, clock};

/// Long enough for every replica to have purged.
const SETTLING_TIME: Duration = Duration::from_millis(400);
/// Long enough to write a claim and then nak its message.
const REQUEUE_DELAY: Duration = Duration::from_millis(500);
/// A marker of this age was left by an instance that died.
const TAKEOVER_MS: u64 = 5000;

fn key(topic: &Topic) -> String {
    format!("purge.{}", topic.record.incarnation)
}

impl Queue {
    /// Purges a topic's log, and requeues the messages that this strands.
    pub(super) async fn purge_log(
        &self,
        topic: &Arc<Topic>,
        filter: Option<&Filter>,
        horizon: u64,
    ) -> Result<()> {
        let marker = match self.0.bus.is_embedded() {
            true => None,
            false => Some(self.mark_purge(topic).await?),
        };
        let (jetstream, which) = (self.jetstream(), Purge::Before(horizon));
        let purged = jetstream.purge(&topic.stream, filter, which).await;
        // Even a purge that fails may have happened.
        if let Some(marker) = marker {
            self.spawn_requeue(topic, marker);
        }
        Ok(purged.map(drop)?)
    }

    /// Takes over from a purge whose instance died, and returns when to look for one again.
    pub(super) async fn finish_purge(&self, topic: &Arc<Topic>) -> Result<Option<u64>> {
        if self.0.bus.is_embedded() {
            return Ok(None);
        }
        let Some(marker) = self.state(&topic.org)?.newest::<()>(&key(topic)).await? else {
            return Ok(None);
        };
        let (written_at, now) = (clock::of(marker.written_at), self.now());
        if now < written_at + TAKEOVER_MS && !clock::is_future(written_at, now) {
            return Ok(Some(written_at + TAKEOVER_MS));
        }
        self.spawn_requeue(topic, self.mark_purge(topic).await?);
        Ok(Some(self.now() + TAKEOVER_MS))
    }

    /// A marker replaces the one before it, since a later requeue does the earlier one's work too.
    async fn mark_purge(&self, topic: &Topic) -> Result<u64> {
        let state = self.state(&topic.org)?.with_reserve(Reserve::Free);
        let earlier = state.newest::<()>(&key(topic)).await?;
        let revision = earlier.map_or(ABSENT, |marker| marker.revision);
        let written = state.put_if(&key(topic), &(), revision).await?;
        written.ok_or(Error::Contended)
    }

    fn spawn_requeue(&self, topic: &Arc<Topic>, marker: u64) {
        let (queue, topic) = (self.clone(), topic.clone());
        let purged_by = clock::after(self.now(), SETTLING_TIME);
        self.0.tasks.spawn(async move {
            if let Err(error) = queue.requeue_all(&topic, marker, purged_by).await {
                tracing::debug!(org = %topic.org, topic = %topic.name, ?error, "cannot requeue");
            }
        });
    }

    async fn requeue_all(&self, topic: &Topic, marker: u64, purged_by: u64) -> Result<()> {
        let state = self.state(&topic.org)?;
        if let Some(newest) = state.newest::<Claim>(&topic.claim_keys()).await? {
            sleep(SETTLING_TIME).await;
            let mut requeues = Vec::new();
            for group in topic.record.groups.values() {
                requeues.push(self.requeue(topic, group, newest.revision, purged_by));
            }
            let failures = concurrently(requeues).await.into_iter();
            let mut failures = failures.filter_map(Result::err);
            (failures.find(|error| !error.is_missing())).map_or(Ok(()), Err)?;
        }
        Ok(state.remove(marker).await?)
    }

    /// Nacks the messages that were due at the purge, by claims no later than `last_revision`.
    async fn requeue(
        &self,
        topic: &Topic,
        group: &Group,
        last_revision: u64,
        purged_by: u64,
    ) -> Result<()> {
        let state = self.state(&topic.org)?;
        let (keys, mut after) = (topic.consumer_claim_keys(group.consumer), 0);
        while after < last_revision {
            let progress = self.progress(topic, group).await?;
            let (latest, mut stranded) = (progress.delivered.consumer_seq, Vec::new());
            let page = match progress.num_ack_pending {
                0 => Vec::new(),
                _ => state.page(&keys, after).await?,
            };
            after = page.last().map_or(last_revision, |entry| entry.revision);
            for entry in page.into_iter().filter(|entry| !is_run_key(entry.name())) {
                let entry: Entry<Claim> = entry.parse()?;
                if entry.revision <= last_revision
                    && matches!(entry.value.state, ClaimState::Returned(time) if time <= purged_by)
                {
                    stranded.push(self.requeue_one(topic, group, entry, latest));
                }
            }
            try_concurrently(stranded).await?;
        }
        Ok(())
    }

    /// JetStream takes a nak under the number of any delivery above the ack floor, such as `latest`.
    async fn requeue_one(
        &self,
        topic: &Topic,
        group: &Group,
        entry: Entry<Claim>,
        latest: u64,
    ) -> Result<()> {
        let (mut claim, time) = (entry.value, clock::after(self.now(), REQUEUE_DELAY));
        claim.state = ClaimState::Returned(time);
        let state = self.state(&topic.org)?.with_reserve(Reserve::Settle);
        let key = topic.claim_key(group.consumer, claim.sequence);
        if state.put_if(&key, &claim, entry.revision).await?.is_none() {
            return Ok(());
        }
        let (stream, consumer) = (&topic.stream, group.consumer.consumer_name()?);
        let address = AckAddress::new(stream, &consumer, claim.deliveries, claim.sequence, latest);
        let nak = AckVerb::Nak(clock::until(self.now(), time).into());
        Ok(self.jetstream().ack(&address, nak).await?)
    }
}
