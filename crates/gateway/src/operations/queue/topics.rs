//! Topics and their groups.

use buslane_queue::{
    BackendInfo, GroupInfo, GroupName, GroupSettings, Position, TopicInfo, TopicList, TopicName,
    TopicSettings,
};

use crate::quota::Placement;
use crate::{Action, Caller, Paging, Quota, Refusal};

impl Caller {
    /// Lists the topics within the caller's prefix.
    pub async fn list_topics(&self, paging: Paging) -> Result<TopicList, Refusal> {
        self.authorize(Action::Read)?;
        let (org, queue) = (self.org(), &self.services.queue);
        let listing = queue.topics_with_prefix(org, self.prefix(), paging.offset, paging.limit);
        Ok(listing.await?)
    }

    /// The outside brokers that the org may bind topics to.
    pub fn backends(&self) -> Result<Vec<BackendInfo>, Refusal> {
        self.authorize(Action::Read)?;
        Ok(self.services.queue.backends(self.org()))
    }

    /// Describes a topic and its groups.
    pub async fn get_topic(&self, topic: &TopicName) -> Result<TopicInfo, Refusal> {
        self.authorize_on(Action::Read, topic)?;
        let (org, queue) = (self.org(), &self.services.queue);
        let mut info = queue.topic(org, topic).await?;
        info.kafka_groups =
            (queue.cursor_groups_of(&queue.log(org, topic).await?, self.prefix())).await?;
        Ok(info)
    }

    /// Creates a topic, or changes the settings that are given.
    pub async fn put_topic(
        &self,
        topic: &TopicName,
        settings: TopicSettings,
    ) -> Result<TopicInfo, Refusal> {
        self.authorize_on(Action::Manage, topic)?;
        let binding = settings.binding.as_ref().and_then(Option::as_ref);
        if let Some(outside_name) = binding.and_then(|binding| binding.name.as_ref()) {
            self.check_prefix(outside_name)?;
        }
        let _charges = self.admit_topic(topic, None).await?;
        let (ledger, queue) = (&self.account.ledger, &self.services.queue);
        ledger.expect(
            settings
                .storage
                .map(Placement::of_topic)
                .unwrap_or_default(),
        );
        let info = queue.put_topic(self.org(), topic, settings).await?;
        ledger.expect(Placement::of_topic(info.storage));
        ledger.note_change();
        Ok(info)
    }

    /// Deletes a topic with its messages and groups.
    pub async fn delete_topic(&self, topic: &TopicName) -> Result<(), Refusal> {
        self.authorize_on(Action::Remove, topic)?;
        let deletion = self.services.queue.delete_topic(self.org(), topic);
        Ok(self.account.ledger.delete(Quota::Topics, deletion).await?)
    }

    /// Describes a group.
    pub async fn get_group(
        &self,
        topic: &TopicName,
        group: &GroupName,
    ) -> Result<GroupInfo, Refusal> {
        self.authorize_on(Action::Read, topic)?;
        Ok(self.services.queue.group(self.org(), topic, group).await?)
    }

    /// Creates a group, and its topic if need be, or changes the settings that are given.
    pub async fn put_group(
        &self,
        topic: &TopicName,
        group: &GroupName,
        settings: GroupSettings,
    ) -> Result<GroupInfo, Refusal> {
        self.authorize(Action::Manage)?;
        let _charges = self.admit_topic(topic, Some(group)).await?;
        let _dead_letter_charges = match &settings.dead_letter_topic {
            Some(target) if target != topic => Some(self.admit_topic(target, None).await?),
            _ => None,
        };
        let queue = &self.services.queue;
        Ok(queue.put_group(self.org(), topic, group, settings).await?)
    }

    /// Deletes a group.
    pub async fn delete_group(&self, topic: &TopicName, group: &GroupName) -> Result<(), Refusal> {
        self.authorize_on(Action::Remove, topic)?;
        let deletion = self.services.queue.delete_group(self.org(), topic, group);
        Ok((self.account.ledger.delete(Quota::Consumers, deletion)).await?)
    }

    /// Moves a group, to replay or skip a backlog.
    pub async fn seek_group(
        &self,
        topic: &TopicName,
        group: &GroupName,
        to: Position,
    ) -> Result<GroupInfo, Refusal> {
        self.authorize_on(Action::Manage, topic)?;
        let seek = self.services.queue.seek(self.org(), topic, group, to);
        let info = seek.await?;
        self.account.ledger.note_change();
        Ok(info)
    }
}
