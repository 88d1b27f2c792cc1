//! The quotas, applied to what the queue engine stores on an org's behalf.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use buslane_bus::Org;
use buslane_queue::{Admission, Error, Headroom, NewMessage, Source, TopicName, Write};
use futures_util::future::BoxFuture;

use super::estimate::{TOPIC_INDEX, WriteSize};
use super::{Accounts, Admitted, Placement, Quota};
use crate::Refusal;

/// Weak, because the accounts hold the queue.
pub(crate) struct QueueAdmission(Weak<Accounts>);

impl QueueAdmission {
    pub(crate) fn new(accounts: &Arc<Accounts>) -> Self {
        Self(Arc::downgrade(accounts))
    }
}

#[async_trait]
impl Admission for QueueAdmission {
    async fn admit(&self, org: &Org, write: Write) -> Headroom {
        let Some(accounts) = self.0.upgrade() else {
            return Headroom::WithinQuota;
        };
        let owner = org.without_scratch();
        let account = accounts.of(&owner);
        if owner != *org {
            account.ledger.include_scratch();
        }
        let size = WriteSize::of_queue_write(org, write);
        let placement = Placement::of_topic(write.storage);
        if write.source == Source::Copy {
            return account.admit_copy(size, placement).await;
        }
        account.ledger.expect(placement);
        let lookup = || std::future::ready(Ok(Some(placement)));
        match (account.admit_write(size, lookup).await).map(Admitted::detach) {
            Ok(()) => Headroom::WithinQuota,
            Err(_) => Headroom::Exhausted,
        }
    }

    async fn admit_publish(
        &self,
        org: &Org,
        topic: &TopicName,
        message: &NewMessage,
        publish: BoxFuture<'_, ()>,
    ) -> Result<(), Error> {
        let Some(accounts) = self.0.upgrade() else {
            publish.await;
            return Ok(());
        };
        let account = accounts.of(&org.without_scratch());
        let queue = &account.shared.queue;
        let exists = || async { Ok::<_, Refusal>(queue.exists(org, topic, None).await?) };
        let placement = || async {
            let storage = queue.storage(org, topic).await?;
            Ok(Some(storage.map(Placement::of_topic).unwrap_or_default()))
        };
        let admitted = async {
            let needs = [(Quota::Topics, 1), (Quota::IndexBytes, TOPIC_INDEX)];
            let _new_topic = match exists().await? {
                true => Admitted::default(),
                false => account.admit_creation(&needs, exists).await?,
            };
            let size = WriteSize::of_queue_messages(org, std::slice::from_ref(message));
            let _write = account.admit_write(size, placement).await?;
            publish.await;
            Ok::<_, Refusal>(())
        };
        admitted.await.map_err(|refusal| match refusal {
            Refusal::Queue(error) => error,
            over_quota => Error::QuotaExceeded(over_quota.to_string()),
        })
    }
}
