//! Finding and making topics, and running work on one whose record may change meanwhile.
//!
//! Invariant: a stream or consumer exists before a record names it, and a record drops it before it
//! is deleted. Every change is a compare-and-set, and the loser deletes what it had prepared.

use std::sync::Arc;

use buslane_bus::coordination::ABSENT;
use buslane_bus::wire::jetstream::{ConsumerConfig, ConsumerInfo, ErrorCode};
use buslane_bus::{Org, Reserve};

use super::{Group, Record, Topic};
use crate::error::{Error, Result, if_present};
use crate::retries::Retries;
use crate::{Queue, Storage, TopicName};

/// What to do about a topic that does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfAbsent {
    Refuse,
    Create,
}

impl Queue {
    /// A topic from the cache, or else from the bus. Absence is never cached.
    pub(crate) async fn find(&self, org: &Org, name: &TopicName) -> Result<Option<Arc<Topic>>> {
        match self.0.cache.slot(org, name).fresh() {
            Some(topic) => Ok(Some(topic)),
            // Boxed, like every rare path here, so that a caller's future stays small.
            None => Box::pin(self.load(org, name)).await,
        }
    }

    /// A topic as the bus has it now.
    pub(crate) async fn load(&self, org: &Org, name: &TopicName) -> Result<Option<Arc<Topic>>> {
        let slot = self.0.cache.slot(org, name);
        let (known, generation) = slot.last();
        let mut topic = self.read_record(org, name, known.as_deref()).await?;
        if let Some(deleted) = topic.take_if(|topic| topic.record.deleted) {
            Box::pin(self.finish_deletion(&deleted)).await?;
        }
        Ok(slot.fill(topic, generation))
    }

    pub(crate) async fn open(
        &self,
        org: &Org,
        name: &TopicName,
        if_absent: IfAbsent,
    ) -> Result<Arc<Topic>> {
        match (self.find(org, name).await?, if_absent) {
            (Some(topic), _) => Ok(topic),
            (None, IfAbsent::Refuse) => Err(Error::TopicNotFound),
            (None, IfAbsent::Create) => Box::pin(self.create_with_defaults(org, name)).await,
        }
    }

    async fn create_with_defaults(&self, org: &Org, name: &TopicName) -> Result<Arc<Topic>> {
        let _lock = self.edit_lock(org, name).await;
        let mut retries = Retries::new();
        loop {
            if let Some(topic) = self.find(org, name).await? {
                return Ok(topic);
            }
            let record = Record::new(name, self.now_microseconds())?;
            match self.create_incarnation(org, name, record, ABSENT).await {
                Ok(()) | Err(Error::Contended) => retries.wait_or(Error::Contended).await?,
                Err(error) => return Err(error),
            }
        }
    }

    /// Runs `work` on a topic, and again for as long as it fails because its record was stale.
    pub(crate) async fn on_topic<T, Work: Future<Output = Result<T>>>(
        &self,
        org: &Org,
        name: &TopicName,
        if_absent: IfAbsent,
        work: impl Fn(Arc<Topic>) -> Work,
    ) -> Result<T> {
        let mut retries = Retries::new();
        loop {
            let topic = self.open(org, name, if_absent).await?;
            match work(topic.clone()).await {
                Err(error) => Box::pin(self.recover(&topic, error, &mut retries)).await?,
                done => return done,
            }
        }
    }

    /// Like [`Self::on_topic`], for work that decides on a change: it never sees a cached record.
    pub(crate) async fn edit<T, Work: Future<Output = Result<T>>>(
        &self,
        org: &Org,
        name: &TopicName,
        if_absent: IfAbsent,
        work: impl Fn(Arc<Topic>) -> Work,
    ) -> Result<T> {
        let work = &work;
        self.on_topic(org, name, if_absent, |_| async move {
            let _lock = self.edit_lock(org, name).await;
            work(self.load(org, name).await?.ok_or(Error::Contended)?).await
        })
        .await
    }

    /// Prepares another attempt at what failed with `error`, or gives the error to report.
    pub(crate) async fn recover(
        &self,
        stale: &Topic,
        error: Error,
        retries: &mut Retries,
    ) -> Result<()> {
        if error == Error::Contended {
            self.0.cache.expire(&stale.org, &stale.name);
            return retries.wait_or(error).await;
        }
        if !error.is_missing() {
            return Err(error);
        }
        Box::pin(self.refresh(stale)).await?;
        retries.wait_or(Error::Damaged).await.inspect_err(|_| {
            let (org, topic, stream) = (&stale.org, &stale.name, &stale.stream);
            tracing::error!(%org, %topic, %stream, "the topic's stream or consumer is missing");
        })
    }

    /// Reads the record again, and gives a memory topic that a restart emptied a new stream.
    /// A file topic is never replaced: its stream may be only unreachable.
    pub(crate) async fn refresh(&self, stale: &Topic) -> Result<()> {
        let (org, name) = (&stale.org, &stale.name);
        let _lock = self.edit_lock(org, name).await;
        if let Some(topic) = self.load(org, name).await?
            && topic.record.storage == Storage::Memory
            && if_present(self.jetstream().stream_info(&topic.stream).await)?.is_none()
        {
            let record = topic.record.new_incarnation(self.now_microseconds())?;
            let created = self.create_incarnation(org, name, record, topic.revision);
            match created.await {
                Ok(()) => self.remove_state_of(&topic).await?,
                Err(Error::Contended) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Makes the stream and consumers of a new incarnation, then its record in place of `revision`.
    pub(crate) async fn create_incarnation(
        &self,
        org: &Org,
        name: &TopicName,
        record: Record,
        revision: u64,
    ) -> Result<()> {
        // A full disk refuses a new topic, but not one that settling or an existing topic needs.
        let reserve = match revision {
            ABSENT => record.takes_dead_letters.then_some(Reserve::Copy),
            _ => Some(Reserve::Settle),
        };
        let topic = Topic::new(org, name, record, revision)?;
        // If this instance gets no further than the stream, maintenance deletes it.
        self.set_timer(&topic, reserve).await?;
        let (subjects, config) = ([topic.space.filter(">")?], topic.record.stream_config());
        (self.jetstream().with_reserve(reserve))
            .create_stream(&topic.stream, &subjects, config)
            .await?;
        let finish = async {
            if topic.record.storage == Storage::Memory {
                self.use_up_first_sequence(&topic).await?;
            }
            for group in topic.record.groups.values() {
                self.create_consumer(&topic, group).await?;
            }
            let record = topic.record.clone();
            self.write_record(&topic, record, reserve).await.map(drop)
        };
        let outcome = finish.await;
        if outcome.as_ref().is_err_and(Error::changed_nothing) {
            if_present(self.jetstream().delete_stream(&topic.stream).await)?;
        }
        outcome
    }

    /// It works on a full disk, since a topic is drained through a group.
    pub(crate) async fn create_consumer(&self, topic: &Topic, group: &Group) -> Result<()> {
        let (name, filters) = (group.consumer.consumer_name()?, topic.filters(group)?);
        let jetstream = self.jetstream().with_reserve(Reserve::Settle);
        let create = |config| jetstream.create_consumer(&topic.stream, &name, &filters, config);
        within_server_limit(group.consumer_config(&topic.record), create).await
    }

    /// Gives a group's consumer the config that `record` calls for.
    pub(crate) async fn update_consumer(
        &self,
        topic: &Topic,
        record: &Record,
        group: &Group,
    ) -> Result<()> {
        let (name, filters) = (group.consumer.consumer_name()?, topic.filters(group)?);
        let jetstream = self.jetstream().with_reserve(Reserve::Settle);
        let update = |config| jetstream.update_consumer(&topic.stream, &name, &filters, config);
        within_server_limit(group.consumer_config(record), update).await
    }

    pub(super) async fn finish_deletion(&self, topic: &Topic) -> Result<()> {
        if_present(self.jetstream().delete_stream(&topic.stream).await)?;
        self.remove_state_of(topic).await?;
        Ok(self.state(&topic.org)?.remove(topic.revision).await?)
    }

    /// Removes what an incarnation that is over has left in its org's state.
    async fn remove_state_of(&self, topic: &Topic) -> Result<()> {
        let state = self.state(&topic.org)?;
        state.remove_all(&topic.claim_keys(), None).await?;
        if topic.record.has_order() {
            state.remove_all(&topic.order_keys("*"), None).await?;
        }
        if topic.record.takes_dead_letters {
            state.remove_all(&topic.move_tasks_key(), None).await?;
        }
        state.remove_all(&topic.index_keys(), None).await?;
        self.remove_commits(topic).await?;
        self.remove_all_pages(topic).await
    }
}

/// A nats-server may allow a consumer fewer unsettled messages than order asks for. It then gets
/// that server's default.
async fn within_server_limit<Put>(
    config: ConsumerConfig,
    put: impl Fn(ConsumerConfig) -> Put,
) -> Result<()>
where
    Put: Future<Output = std::result::Result<ConsumerInfo, buslane_bus::Error>>,
{
    const ABOVE_LIMIT: ErrorCode = ErrorCode(10121);
    match put(config.clone()).await {
        Err(error) if error.code() == Some(ABOVE_LIMIT) => {}
        outcome => return Ok(outcome.map(drop)?),
    }
    let mut lowered = config;
    lowered.max_ack_pending = 0;
    Ok(put(lowered).await.map(drop)?)
}
