//! The quotas, applied to what the queue engine stores on an org's behalf.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use buslane_bus::Org;
use buslane_queue::{Admission, Error, Headroom, NewMessage, Source, TopicName, Write};
use futures_util::future::BoxFuture;

use super::estimate::WriteSize;
use super::{Accounts, Admitted, Placement};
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
        let admitting = account.admit_messages(org, topic, std::slice::from_ref(message));
        let _charges = admitting.await.map_err(|refusal| match refusal {
            Refusal::Queue(error) => error,
            over_quota => Error::QuotaExceeded(over_quota.to_string()),
        })?;
        publish.await;
        Ok(())
    }
}
