//! Finding a group's owner, and reaching it from another instance over a platform subject.

use std::time::Duration;

use buslane_bus::wire::Message;
use buslane_bus::{Org, Outgoing, Owner, Physical, Subscription, qualify};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::protocol::*;
use super::storage::{Keys, LEASE};
use crate::Queue;
use crate::error::{Error, Result};
use crate::names::Id;

/// Instances that race for a lease lose it only to a winner, whom the next attempt finds.
const ATTEMPTS: usize = 3;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// For a join or a sync. One that is held longer is asked again by its client.
const LONG_ANSWER_TIMEOUT: Duration = Duration::from_secs(10 * 60);

#[derive(Serialize, Deserialize)]
struct Relayed {
    org: String,
    group: GroupId,
    request: GroupRequest,
}

fn subject_of<Name: Physical>(instance: Id) -> Result<Name> {
    Ok(qualify(
        Owner::Platform,
        &format!("buslane.queue.cursors.{instance}"),
    )?)
}

impl From<Error> for GroupError {
    fn from(error: Error) -> Self {
        match error {
            Error::Bus(buslane_bus::Error::TooLarge { .. }) => Self::TooLarge,
            _ => Self::Unavailable,
        }
    }
}

impl Queue {
    /// Asks a group, on whichever instance runs it. Only a request that [creates](GroupRequest::creates)
    /// it makes one.
    pub async fn ask_group(&self, org: &Org, id: &GroupId, request: GroupRequest) -> GroupOutcome {
        for _ in 0..ATTEMPTS {
            let outcome = match self.0.owned.runs(org, id) {
                true => self.0.owned.ask(org, id, request.clone()).await,
                false => Box::pin(self.ask_elsewhere(org, id, &request)).await,
            };
            if outcome != Err(GroupError::Moved) {
                return outcome;
            }
        }
        Err(GroupError::Moved)
    }

    async fn ask_elsewhere(&self, org: &Org, id: &GroupId, request: &GroupRequest) -> GroupOutcome {
        if self.0.shutdown.is_cancelled() {
            return Err(GroupError::Moved);
        }
        let (keys, instance) = (self.group_keys(org, id)?, self.listen().await?);
        let other = self
            .owner_of(&keys)
            .await?
            .filter(|owner| *owner != instance);
        if let Some(owner) = other {
            match self.relay(owner, &keys, (org, id), request).await {
                // Here the node knows all its subscribers, so the owner is a process that has died.
                Err(Error::Bus(buslane_bus::Error::NoResponders)) if self.0.bus.is_embedded() => {}
                Err(Error::Bus(
                    buslane_bus::Error::NoResponders | buslane_bus::Error::TimedOut,
                )) => {
                    return Err(GroupError::Moved);
                }
                outcome => return outcome?,
            }
        }
        if !request.creates() && !keys.exists().await? {
            return Err(GroupError::NotFound);
        }
        self.take_over((org, id), instance, other)?;
        self.0.owned.ask(org, id, request.clone()).await
    }

    pub(super) async fn owner_of(&self, keys: &Keys) -> Result<Option<Id>> {
        Ok(keys.lease().owner().await?)
    }

    async fn relay(
        &self,
        owner: Id,
        keys: &Keys,
        (org, id): (&Org, &GroupId),
        request: &GroupRequest,
    ) -> Result<GroupOutcome> {
        let timeout = if request.waits() {
            LONG_ANSWER_TIMEOUT
        } else {
            ANSWER_TIMEOUT
        };
        let relayed = Relayed {
            org: org.to_string(),
            group: id.clone(),
            request: request.clone(),
        };
        let message = Outgoing::new(subject_of(owner)?, serde_json::to_vec(&relayed)?);
        let owner_is_lost = async {
            sleep(LEASE / 3).await;
            while self.owner_of(keys).await? == Some(owner) {
                sleep(LEASE / 3).await;
            }
            Ok(Err(GroupError::Moved))
        };
        tokio::select! {
            answer = self.0.bus.request(message, timeout) => Ok(serde_json::from_slice(&answer?.payload)?),
            lost = owner_is_lost => lost,
            () = self.0.shutdown.cancelled() => Ok(Err(GroupError::Moved)),
        }
    }

    /// Makes sure that this instance takes relayed requests, and gives its name.
    async fn listen(&self) -> Result<Id> {
        let begin = || async {
            let instance = Id::random()?;
            let requests = self.0.bus.subscribe(&subject_of(instance)?, None).await?;
            let (serving, stop) = (
                self.clone().serve_relayed(instance, requests),
                &self.0.shutdown,
            );
            self.0
                .tasks
                .spawn(stop.clone().run_until_cancelled_owned(serving));
            Ok(instance)
        };
        self.0.owned.instance.get_or_try_init(begin).await.copied()
    }

    async fn serve_relayed(self, instance: Id, mut requests: Subscription) -> Result<()> {
        loop {
            while let Some(request) = requests.recv().await {
                self.0.tasks.spawn(self.clone().answer_relayed(request));
            }
            sleep(LEASE / 3).await;
            if let Ok(again) = self.0.bus.subscribe(&subject_of(instance)?, None).await {
                requests = again;
            }
        }
    }

    async fn answer_relayed(self, message: Message) -> Result<()> {
        let Relayed {
            org,
            group,
            request,
        } = serde_json::from_slice(&message.payload)?;
        let org = Org::from_stored(&org).map_err(|_| Error::Damaged)?;
        let outcome = self.0.owned.ask(&org, &group, request).await;
        Ok(self
            .0
            .bus
            .respond(&message, serde_json::to_vec(&outcome)?)
            .await?)
    }
}
