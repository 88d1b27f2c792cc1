//! Triggers. A trigger is within the caller's prefix if its topic is.

use std::time::Duration;

use buslane_queue::{
    Attempt, Error, GroupName, MAX_BATCH, TriggerInfo, TriggerList, TriggerName, TriggerSettings,
    Triggers,
};

use crate::quota::Admitted;
use crate::{Action, Caller, Paging, Quota, Refusal};

impl Caller {
    /// Lists the triggers within the caller's prefix.
    pub async fn list_triggers(&self, paging: Paging) -> Result<TriggerList, Refusal> {
        self.authorize(Action::Manage)?;
        let (org, triggers) = (self.org(), self.triggers()?);
        if self.prefix().is_empty() {
            return Ok(triggers.list(org, paging.offset, paging.limit).await?);
        }
        // An org has no more triggers than one page holds.
        let mut list = triggers.list(org, 0, MAX_BATCH).await?;
        (list.triggers).retain(|trigger| trigger.topic.as_str().starts_with(self.prefix()));
        list.total = list.triggers.len();
        list.triggers = paging.of(list.triggers);
        Ok(list)
    }

    /// Describes a trigger, without its credentials.
    pub async fn get_trigger(&self, name: &TriggerName) -> Result<TriggerInfo, Refusal> {
        self.authorize(Action::Manage)?;
        let found = self.find_trigger(name).await?;
        Ok(found.ok_or(Error::TriggerNotFound)?)
    }

    /// Creates a trigger, with its topic and group if need be, or changes the settings that are given.
    pub async fn put_trigger(
        &self,
        name: &TriggerName,
        settings: TriggerSettings,
    ) -> Result<TriggerInfo, Refusal> {
        self.authorize(Action::Manage)?;
        let old = self.find_trigger(name).await?;
        let exists = || async { Ok(self.find_trigger(name).await?.is_some()) };
        let needs = [(Quota::Triggers, 1)];
        let _admitted = match old {
            None => self.admit_creation(&needs, exists).await?,
            Some(_) => Admitted::default(),
        };
        let (old_topic, old_group) = old.map(|old| (old.topic, old.consumer_group)).unzip();
        let group = settings.consumer_group.clone().or(old_group);
        let group = group.map_or_else(|| GroupName::new(name.as_str()), Ok)?;
        let _topic_charges = match settings.topic.as_ref().or(old_topic.as_ref()) {
            Some(topic) => Some(self.admit_topic(topic, Some(&group)).await?),
            None => None,
        };
        let info = self.triggers()?.put(self.org(), name, settings).await?;
        // Moving a trigger deletes the group that it had created.
        self.account.ledger.note_change();
        Ok(info)
    }

    /// Deletes a trigger, and its group if the trigger created that.
    pub async fn delete_trigger(&self, name: &TriggerName) -> Result<(), Refusal> {
        self.authorize(Action::Remove)?;
        self.check_trigger_prefix(name).await?;
        let deletion = self.triggers()?.delete(self.org(), name);
        Ok(self
            .account
            .ledger
            .delete(Quota::Triggers, deletion)
            .await?)
    }

    /// A trigger's latest calls, newest first.
    pub async fn trigger_attempts(&self, name: &TriggerName) -> Result<Vec<Attempt>, Refusal> {
        self.authorize(Action::Manage)?;
        self.check_trigger_prefix(name).await?;
        Ok(self.triggers()?.attempts(self.org(), name).await?)
    }

    /// Gives a webhook a new signing secret. Calls carry the old signature too for `overlap`.
    pub async fn rotate_trigger_secret(
        &self,
        name: &TriggerName,
        overlap: Duration,
    ) -> Result<String, Refusal> {
        self.authorize(Action::Manage)?;
        self.check_trigger_prefix(name).await?;
        let rotation = self.triggers()?.rotate_secret(self.org(), name, overlap);
        Ok(rotation.await?)
    }

    async fn check_trigger_prefix(&self, name: &TriggerName) -> Result<(), Refusal> {
        if !self.prefix().is_empty() {
            (self.find_trigger(name).await?).ok_or(Error::TriggerNotFound)?;
        }
        Ok(())
    }

    fn triggers(&self) -> Result<&Triggers, Refusal> {
        let triggers = self.services.triggers.as_ref();
        triggers.ok_or(Refusal::NotFound("this server runs no triggers"))
    }

    async fn find_trigger(&self, name: &TriggerName) -> Result<Option<TriggerInfo>, Refusal> {
        let trigger = match self.triggers()?.get(self.org(), name).await {
            Err(Error::TriggerNotFound) => return Ok(None),
            found => found?,
        };
        self.check_prefix(trigger.topic.as_str())?;
        Ok(Some(trigger))
    }
}
