//! The quotas, applied to what the queue engine stores on an org's behalf.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use buslane_bus::Org;
use buslane_queue::{Admission, Headroom, Source, Storage, Write};

use super::{Accounts, Quota};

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
        let Some(accounts) = self.0.upgrade().filter(|_| write.source != Source::Copy) else {
            return Headroom::WithinQuota;
        };
        let quota = match write.storage {
            Storage::Memory => Quota::MemoryBytes,
            _ => Quota::DiskBytes,
        };
        let (account, target) = (accounts.of(org), || std::future::ready(Ok(Some(quota))));
        let is_admitted = (account.store(write.messages, write.bytes, target).await).is_ok();
        match is_admitted {
            true => Headroom::WithinQuota,
            false => Headroom::Exhausted,
        }
    }
}
