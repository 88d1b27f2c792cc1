//! Finding, making, changing and deleting topics.

use buslane_queue::partitions::Log;
use buslane_queue::{Error, TopicName, TopicSettings};

use super::LogCall;
use crate::identity::Scope;
use crate::{Quota, Refusal};

impl LogCall<'_> {
    /// Finds a topic, usually in memory. A producer may too.
    pub async fn find(&self, name: &str) -> Result<Log, Refusal> {
        let (client, is_reader) = (self.client, self.client.allows(Scope::Read));
        let name = client.topic_name(
            if is_reader {
                Scope::Read
            } else {
                Scope::Publish
            },
            name,
        )?;
        Ok(client.engine().log(client.caller.org(), &name).await?)
    }

    /// Finds a topic as it is now, for a client with `scope`.
    pub async fn load(&self, scope: Scope, name: &str) -> Result<Log, Refusal> {
        let name = self.client.topic_name(scope, name)?;
        Ok(self
            .client
            .engine()
            .load_log(self.client.caller.org(), &name)
            .await?)
    }

    /// The topics within the prefix. A producer gets none.
    pub async fn list(&self) -> Result<Vec<Log>, Refusal> {
        let caller = &self.client.caller;
        match self.client.allows(Scope::Read) {
            true => Ok(self
                .client
                .engine()
                .logs(caller.org(), caller.prefix())
                .await?),
            false => Ok(Vec::new()),
        }
    }

    /// Makes a topic that a client is about to use, as a publish or a consume would on HTTP.
    pub async fn create_on_demand(&self, name: &str, partitions: u32) -> Result<Log, Refusal> {
        let scope = [Scope::Publish, Scope::Consume]
            .into_iter()
            .find(|it| self.client.allows(*it));
        let name = self
            .client
            .topic_name(scope.ok_or(Error::TopicNotFound)?, name)?;
        let mut settings = TopicSettings::default();
        settings.partitions = Some(partitions);
        Ok(self.create_checked(&name, settings).await?.0)
    }

    /// Makes a topic, and says whether it is new. One that exists stays as it is.
    pub async fn create(
        &self,
        name: &str,
        settings: TopicSettings,
    ) -> Result<(Log, bool), Refusal> {
        let name = self.client.topic_name(Scope::Admin, name)?;
        self.create_checked(&name, without_binding(settings)).await
    }

    async fn create_checked(
        &self,
        name: &TopicName,
        settings: TopicSettings,
    ) -> Result<(Log, bool), Refusal> {
        let (caller, engine) = (&self.client.caller, self.client.engine());
        let _charges = caller.admit_topic(name, None).await?;
        let is_new = engine.create_log(caller.org(), name, settings).await?;
        Ok((engine.log(caller.org(), name).await?, is_new))
    }

    /// Changes the settings that are given.
    pub async fn change(&self, log: &Log, settings: TopicSettings) -> Result<(), Refusal> {
        self.client.check(Scope::Admin, log.name().as_str())?;
        (self
            .client
            .engine()
            .change_log(log, without_binding(settings)))
        .await?;
        self.client.caller.account.ledger.note_change();
        Ok(())
    }

    /// Deletes a topic, with its queue groups and its commits.
    pub async fn delete(&self, name: &str) -> Result<(), Refusal> {
        let (name, caller) = (
            self.client.topic_name(Scope::Admin, name)?,
            &self.client.caller,
        );
        let deletion = self.client.engine().delete_topic(caller.org(), &name);
        Ok(caller
            .account
            .ledger
            .delete(Quota::Topics, deletion)
            .await?)
    }
}

/// A binding and a topic in memory need checks that only [`crate::Caller::put_topic`] makes.
fn without_binding(mut settings: TopicSettings) -> TopicSettings {
    (settings.binding, settings.storage) = (None, None);
    settings
}
