//! Which instance receives for a binding: the one that holds its lease.
//!
//! The lease also carries the receiver's status, so that every instance can show it. Two instances
//! may receive at once for a moment, which can repeat a message and cannot lose one.

use std::time::Duration;

use buslane_bus::Org;
use buslane_bus::coordination::Lease;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::inbound::Importer;
use super::link::Link;
use crate::error::Result;
use crate::names::Id;
use crate::topics::{BindingStatus as Status, Bound, Topic};
use crate::{Queue, TopicName};

const LEASE: Duration = Duration::from_secs(6);
const ACQUIRE_INTERVAL: Duration = Duration::from_secs(1);

/// The value of a binding's lease.
#[derive(Serialize, Deserialize)]
struct Owner {
    binding: Id,
    #[serde(rename = "owner")]
    instance: u64,
    status: Status,
}

pub(super) fn lease_key(topic: &TopicName) -> String {
    format!("binding.{}", topic.as_token())
}

impl Queue {
    pub(super) async fn receiver_status(&self, topic: &Topic, bound: &Bound) -> Result<Status> {
        let owner = self
            .binding_lease(&topic.org, &topic.name)?
            .owner::<Owner>()
            .await?;
        let owner = owner.filter(|owner| owner.binding == bound.id);
        Ok(owner.map(|owner| owner.status).unwrap_or_default())
    }

    fn binding_lease(&self, org: &Org, topic: &TopicName) -> Result<Lease> {
        Ok(Lease::new(self.state(org)?, lease_key(topic), LEASE))
    }
}

impl Link {
    /// Receives whenever this instance can have the lease, until the link stops.
    pub(super) async fn receive_while_owner(&self, queue: &Queue) {
        while self.bound.binding.direction.receives() && !self.stop.is_cancelled() {
            if let Err(error) = self.try_to_receive(queue).await {
                tracing::debug!(?error, "cannot acquire a binding's lease");
            }
            self.stop.run_until_cancelled(sleep(ACQUIRE_INTERVAL)).await;
        }
    }

    async fn try_to_receive(&self, queue: &Queue) -> Result<()> {
        let (binding, instance) = (self.bound.id, queue.0.bindings.instance);
        let owner = |status: &Status| Owner {
            binding,
            instance,
            status: status.clone(),
        };
        let may_replace = |other: &Owner| other.binding != binding || other.instance == instance;
        let mut lease = queue.binding_lease(&self.org, &self.topic)?;
        if (lease.acquire(&owner(&Status::default()), may_replace)).await? {
            let (end, (status, changes)) =
                (self.stop.child_token(), watch::channel(Status::default()));
            let importer = Importer::new(queue, self, &status, &end);
            // The lease is kept until the batch that is under way has been confirmed.
            let released = CancellationToken::new();
            let import = async {
                let _released = released.drop_guard_ref();
                importer.run().await;
            };
            let hold = async {
                let _end = end.drop_guard_ref();
                lease.hold(&released, changes, owner).await;
            };
            tokio::join!(import, hold);
        }
        Ok(())
    }
}
