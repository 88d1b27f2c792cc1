//! The quotas, applied to what the queue engine stores on an org's behalf.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use buslane_bus::Org;
use buslane_queue::{Admission, Headroom, Source, Write};

use super::estimate::WriteSize;
use super::{Accounts, Admitted, Placement};

/// Weak, because the accounts hold the triggers, which hold the queue.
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
}
