//! Cursor groups. The prefix covers their ids, since a group spans topics and a stranger could disturb it.

use std::collections::BTreeMap;
use std::time::Duration;

use buslane_queue::Error;
use buslane_queue::cursor_groups::{
    Committed, GroupError, GroupId, GroupOutcome, GroupRequest, ListedGroup, TopicOffsets,
};
use buslane_queue::partitions::Log;
use tokio::time::sleep;

use super::{LogCall, LogClient};
use crate::identity::Scope;
use crate::quota::estimate::WriteSize;
use crate::quota::{Admitted, Placement};
use crate::{Quota, Refusal};

/// How long a join or a sync is held up if it cannot be a parked request. It then goes on all the
/// same, since idle fetches would keep it out for ever, and the org's groups bound their members.
const PARK_PAUSE: Duration = Duration::from_millis(250);

impl LogClient {
    /// Finds a topic to commit in. `highest` is the last partition that the request names.
    pub async fn open_to_commit(&self, name: &str, highest: u32) -> Result<Log, Refusal> {
        self.find_with(Scope::Consume, name, highest).await
    }

    /// Refuses a group that the client may not use with `scope`. Operations call it themselves.
    pub fn check_group(&self, scope: Scope, id: &str) -> Result<(), Refusal> {
        self.check(scope, id)
    }

    /// Asks a group. What keeps a member alive or settles its work does not count against the rate.
    pub async fn ask_group(
        &self,
        id: &str,
        request: GroupRequest,
    ) -> Result<GroupOutcome, Refusal> {
        let (scope, is_counted, topics) = match &request {
            GroupRequest::Join(_) => (Scope::Consume, true, &[][..]),
            GroupRequest::Commit(_, topics) => (Scope::Consume, false, &topics[..]),
            GroupRequest::DeleteOffsets(topics) => (Scope::Admin, false, &topics[..]),
            GroupRequest::Describe => (Scope::Read, true, &[][..]),
            GroupRequest::Delete => (Scope::Admin, false, &[][..]),
            _ => (Scope::Consume, false, &[][..]),
        };
        self.check(scope, id)?;
        (topics.iter()).try_for_each(|it| self.caller.check_prefix(it.topic.as_str()))?;
        let (org, account) = (self.caller.org(), &self.caller.account);
        let id = match GroupId::try_from(id.to_owned()) {
            Ok(id) => id,
            Err(error) => return Ok(Err(error)),
        };
        match is_counted {
            true => _ = self.call().await,
            false => account.wait_to_start().await,
        }
        self.admit_group(&id, &request).await?;
        let _charges = self.admit_state(&request).await?;
        let parked = request.waits().then(|| account.park());
        if matches!(parked, Some(Err(_))) {
            sleep(PARK_PAUSE).await;
        }
        let is_deletion = matches!(request, GroupRequest::Delete);
        let outcome = self.engine().ask_group(org, &id, request).await;
        if is_deletion {
            account.ledger.note_change();
        }
        Ok(outcome)
    }

    /// Makes a group that the request would make, so that it does not count twice while that waits.
    async fn admit_group(&self, id: &GroupId, request: &GroupRequest) -> Result<(), Refusal> {
        let (org, engine) = (self.caller.org(), self.engine());
        let exists = || async { Ok::<_, Refusal>(engine.has_cursor_group(org, id).await?) };
        if !request.creates() || exists().await? {
            return Ok(());
        }
        let _charges =
            Box::pin(self.caller.admit_creation(&[(Quota::Consumers, 1)], exists)).await?;
        Ok(engine.create_cursor_group(org, id).await?)
    }

    /// Commits and assignments let a full org go on working, so they may use its overdraft.
    async fn admit_state(&self, request: &GroupRequest) -> Result<Admitted<'_>, Refusal> {
        let size = WriteSize::of_group_state(self.caller.org(), request);
        let admitted = match size {
            Some(size) => {
                self.caller
                    .account
                    .admit_marker(size, Placement::default())
                    .await
            }
            None => Some(Admitted::default()),
        };
        Ok(admitted.ok_or(Error::OverQuota)?)
    }
}

impl LogCall<'_> {
    /// The groups within the prefix. A producer gets none.
    pub async fn list_groups(&self) -> Result<Vec<ListedGroup>, Refusal> {
        let caller = &self.client.caller;
        match self.client.allows(Scope::Read) {
            true => Ok(self
                .client
                .engine()
                .cursor_groups(caller.org(), caller.prefix())
                .await?),
            false => Ok(Vec::new()),
        }
    }

    /// Checks a group's id, for reading its commits.
    pub fn group_id(&self, id: &str) -> Result<Result<GroupId, GroupError>, Refusal> {
        self.client
            .check(Scope::Read, id)
            .map(|()| id.to_owned().try_into())
    }

    /// A group's commits in one topic, by partition.
    pub async fn committed(
        &self,
        id: &GroupId,
        topic: &str,
    ) -> Result<BTreeMap<u32, Committed>, Refusal> {
        self.client.check(Scope::Read, id.as_str())?;
        let log = self.open_to_read(topic, 0).await?;
        Ok(self.client.engine().committed(id, &log).await?)
    }

    /// A group's commits in the topics that exist and are within the prefix.
    pub async fn all_committed(
        &self,
        id: &GroupId,
    ) -> Result<Vec<TopicOffsets<Committed>>, Refusal> {
        self.client.check(Scope::Read, id.as_str())?;
        let mut current = Vec::new();
        for offsets in self
            .client
            .engine()
            .all_committed(self.client.caller.org(), id)
            .await?
        {
            match self.open_to_read(offsets.topic.as_str(), 0).await {
                Ok(log) => current.extend((log.id() == offsets.topic_id).then_some(offsets)),
                Err(Refusal::Forbidden(_) | Refusal::Queue(Error::TopicNotFound)) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(current)
    }
}
