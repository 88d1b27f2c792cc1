//! The org's quotas as a caller meets them: a refusal for size names what holds the space.

use crate::identity::Scope;
use crate::quota::estimate::WriteSize;
use crate::quota::{Admitted, Need, Placement};
use crate::{Caller, Refusal};

impl Caller {
    pub(crate) async fn admit_write<Lookup>(
        &self,
        size: WriteSize,
        placement: impl Fn() -> Lookup,
    ) -> Result<Admitted<'_>, Refusal>
    where
        Lookup: Future<Output = Result<Option<Placement>, Refusal>>,
    {
        let admitted = self.account.admit_write(size, placement).await;
        self.name_holders(admitted).await
    }

    pub(crate) async fn admit_creation<Exists>(
        &self,
        needs: &[Need],
        exists: impl Fn() -> Exists,
    ) -> Result<Admitted<'_>, Refusal>
    where
        Exists: Future<Output = Result<bool, Refusal>>,
    {
        let admitted = self.account.admit_creation(needs, exists).await;
        self.name_holders(admitted).await
    }

    pub(crate) async fn admit_leases(&self) -> Result<(), Refusal> {
        self.name_holders(self.account.admit_leases().await).await
    }

    /// Names only what the caller could list.
    pub(super) async fn name_holders<T>(
        &self,
        mut outcome: Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let access = self.principal().access();
        if let Err(Refusal::OverQuota { quota, holders, .. }) = &mut outcome
            && quota.is_size()
            && access.allows(Scope::Read)
        {
            *holders = Box::pin(self.account.ledger.holders(&self.services.queue, *quota)).await;
            holders.retain(|holder| access.reaches(&holder.name));
        }
        outcome
    }
}
