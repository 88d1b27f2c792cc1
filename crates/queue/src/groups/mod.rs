//! Groups: making and deleting them. `seek` moves them, `progress` measures them, `filter` says
//! which messages they get, and `failing` lists and retries those that have failed.

mod failing;
mod filter;
mod progress;
mod seek;

use std::sync::Arc;
use std::time::Duration;

use buslane_bus::{Org, Reserve};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::failing::{FailingMessage, FailingPage};
pub use self::filter::MessageFilter;
pub use self::progress::GroupInfo;
pub use self::seek::Position;
use crate::error::{Error, Result, check_duration, if_present};
use crate::names::Id;
use crate::topics::{Feature, Group, IfAbsent, Record, Topic};
use crate::{GroupName, Queue, TopicName, clock};

const MAX_GROUPS: usize = 1000;
pub(crate) const MIN_LEASE: Duration = Duration::from_millis(100);
pub(crate) const MAX_LEASE: Duration = Duration::from_secs(12 * 60 * 60);

/// Where a new group begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = QueueStartAt)]
#[non_exhaustive]
pub enum StartAt {
    /// At the oldest message that the topic holds.
    #[default]
    Beginning,
    /// After the newest.
    New,
}

/// A change to a group. What is `None` stays as it is, or takes its default on a new group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupSettings {
    /// How long a worker holds a message: 30 s, from 100 ms to 12 h. Shortening it also shortens
    /// the leases that are running.
    pub lease: Option<Duration>,
    /// The delivery whose failure dead-letters a message: 10. Zero is no cap, and is the default
    /// on a dead-letter topic.
    pub max_deliveries: Option<u32>,
    /// Where dead letters go: `<topic>.dlq`.
    pub dead_letter_topic: Option<TopicName>,
    /// Fixed when the group is made.
    pub start_at: Option<StartAt>,
    /// The messages that it gets; it passes over the others. `Some(None)` lets all through again.
    pub filter: Option<Option<MessageFilter>>,
}

/// Checks a lease, and gives it in milliseconds.
pub(crate) fn check_lease(lease: Duration) -> Result<u64> {
    check_duration("leaseMs", lease, MIN_LEASE..=MAX_LEASE)
}

impl GroupSettings {
    fn check(&self, topic: &TopicName) -> Result<()> {
        self.lease.map(check_lease).transpose()?;
        if let Some(Some(filter)) = &self.filter {
            filter.check()?;
        }
        if self.dead_letter_topic.as_ref() == Some(topic) {
            return Err(Error::invalid("deadLetterTopic must be another topic"));
        }
        Ok(())
    }

    fn applied_to(&self, group: Group) -> Group {
        Group {
            lease_ms: self.lease.map_or(group.lease_ms, clock::milliseconds),
            max_deliveries: self.max_deliveries.unwrap_or(group.max_deliveries),
            dead_letter_topic: self
                .dead_letter_topic
                .clone()
                .unwrap_or(group.dead_letter_topic),
            start_at: self.start_at.unwrap_or(group.start_at),
            filter: (self.filter.clone().unwrap_or(group.filter))
                .filter(|filter| !filter.headers.is_empty()),
            ..group
        }
    }
}

impl Queue {
    /// Makes a group, and its topic if need be, or changes its settings.
    pub async fn put_group(
        &self,
        org: &Org,
        topic: &TopicName,
        group: &GroupName,
        settings: GroupSettings,
    ) -> Result<GroupInfo> {
        settings.check(topic)?;
        let owned = (self.clone(), org.clone(), topic.clone(), group.clone());
        self.detached(async move {
            let (queue, org, topic, group) = &owned;
            let configure = |topic| queue.configure_group(topic, group, &settings);
            queue.edit(org, topic, IfAbsent::Create, configure).await?;
            // A topic that is known to take dead letters gives its groups no cap.
            match &settings.dead_letter_topic {
                Some(name) if !name.has_dead_letter_suffix() => {
                    queue.prepare_for_dead_letters(org, name).await
                }
                _ => Ok(()),
            }
        })
        .await?;
        self.group(org, topic, group).await
    }

    async fn configure_group(
        &self,
        topic: Arc<Topic>,
        name: &GroupName,
        settings: &GroupSettings,
    ) -> Result<()> {
        let mut record = topic.record.clone();
        if matches!(settings.filter, Some(Some(_))) {
            record.requires.insert(Feature::Filters);
        }
        let Some(old) = topic.record.groups.get(name) else {
            let mut group = settings.applied_to(record.new_group(&topic.name)?);
            if group.start_at == StartAt::New {
                group.start = self.replayed(&topic, Position::End).await?.start;
            }
            return self.set_group(&topic, record, name, group).await;
        };
        let group = settings.applied_to(old.clone());
        if group.start_at != old.start_at {
            return Err(Error::invalid(
                "startAt is fixed when a group is made; seek moves it",
            ));
        }
        // The consumer goes first: if another change wins the record, both are done again.
        if settings.lease.is_some() {
            self.update_consumer(&topic, &record, &group).await?;
        }
        record.groups.insert(name.clone(), group)?;
        let changed = self.write_record(&topic, record, Reserve::Settle).await?;
        // A narrower filter frees messages.
        if settings.filter.is_some() {
            self.schedule_maintenance(Arc::new(changed));
        }
        Ok(())
    }

    /// Makes a group with the default settings, and its topic, unless it exists.
    pub async fn ensure_group(&self, org: &Org, topic: &TopicName, name: &GroupName) -> Result<()> {
        let (queue, org, topic, name) = (self.clone(), org.clone(), topic.clone(), name.clone());
        let add = async move { queue.add_group(&org, &topic, &name, IfAbsent::Create).await };
        self.detached(add).await
    }

    pub(crate) async fn add_group(
        &self,
        org: &Org,
        topic: &TopicName,
        name: &GroupName,
        if_absent: IfAbsent,
    ) -> Result<()> {
        self.edit(org, topic, if_absent, |topic| async move {
            if topic.record.groups.contains(name) {
                return Ok(());
            }
            let group = topic.record.new_group(&topic.name)?;
            self.set_group(&topic, topic.record.clone(), name, group)
                .await
        })
        .await
    }

    /// Gives `group` its consumer, and writes `record` with the group in it.
    pub(crate) async fn set_group(
        &self,
        topic: &Arc<Topic>,
        mut record: Record,
        name: &GroupName,
        group: Group,
    ) -> Result<()> {
        let replaced = record.groups.insert(name.clone(), group.clone())?;
        if record.groups.len() > MAX_GROUPS {
            return Err(Error::TooManyGroups(MAX_GROUPS));
        }
        self.delete_retired(topic, &mut record).await?;
        record.retired.extend(replaced.map(|old| old.consumer));
        let write = async {
            self.create_consumer(topic, &group).await?;
            self.write_record(topic, record, Reserve::Settle).await
        };
        match write.await {
            Ok(changed) => self.finish_group_change(topic, changed).await,
            Err(error) => {
                // The record may name the consumer after all, unless it was plainly refused.
                let is_deleted = error.changed_nothing()
                    && self.delete_consumer(topic, group.consumer).await.is_ok();
                if !is_deleted {
                    self.schedule_maintenance(topic.clone());
                }
                Err(error)
            }
        }
    }

    /// Follows a change of groups up. Only a topic's first group, or a retired one, frees messages.
    async fn finish_group_change(&self, before: &Topic, topic: Topic) -> Result<()> {
        let topic = Arc::new(topic);
        if before.record.groups.is_empty() || !topic.record.retired.is_empty() {
            self.schedule_maintenance(topic.clone());
        }
        // Maintenance does this too, but tokens should be void by the time of the answer.
        self.delete_retired(&topic, &mut topic.record.clone()).await
    }

    /// Deletes the consumers that a stored record has retired, and takes them off its list.
    pub(crate) async fn delete_retired(&self, topic: &Topic, record: &mut Record) -> Result<()> {
        for consumer in std::mem::take(&mut record.retired) {
            self.delete_consumer(topic, consumer).await?;
        }
        Ok(())
    }

    async fn delete_consumer(&self, topic: &Topic, consumer: Id) -> Result<()> {
        let name = consumer.consumer_name()?;
        if_present(self.jetstream().delete_consumer(&topic.stream, &name).await)?;
        let (state, claims) = (self.state(&topic.org)?, topic.consumer_claim_keys(consumer));
        if topic.record.has_order() {
            state.remove_all(&topic.order_keys(consumer), None).await?;
        }
        Ok(state.remove_all(&claims, None).await?)
    }

    /// Deletes a group and voids its tokens. Messages that only it held back may then go.
    pub async fn delete_group(
        &self,
        org: &Org,
        topic: &TopicName,
        group: &GroupName,
    ) -> Result<()> {
        let owned = (self.clone(), org.clone(), topic.clone(), group.clone());
        self.detached(async move {
            let (queue, org, topic, name) = &owned;
            let delete = |topic: Arc<Topic>| async move {
                let mut record = topic.record.clone();
                let group = record.groups.remove(name)?.ok_or(Error::GroupNotFound)?;
                queue.delete_retired(&topic, &mut record).await?;
                record.retired.push(group.consumer);
                let changed = queue.write_record(&topic, record, Reserve::Free).await?;
                queue.finish_group_change(&topic, changed).await
            };
            queue.edit(org, topic, IfAbsent::Refuse, delete).await
        })
        .await
    }
}
