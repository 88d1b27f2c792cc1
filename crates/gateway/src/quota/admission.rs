//! Deciding whether an org may store or create something.
//!
//! Invariant: what passes is charged to the meters before it reaches the bus, and a refusal rests on
//! a measurement that is current, unless none can be had in time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use buslane_queue::Headroom;
use tokio::time::sleep;

use super::estimate::WriteSize;
use super::measurement::Placement;
use super::meter::Charge;
use super::{Account, Quota};
use crate::Refusal;

/// How long a refusal waits for the outcome of the creations that are under way.
const CREATION_TIMEOUT: Duration = Duration::from_secs(2);
const CREATION_PAUSE: Duration = Duration::from_millis(10);
/// Enough for the largest message to be dead-lettered, however small the quota.
const SMALLEST_OVERDRAFT: u64 = 16 << 20;

/// An amount of a quota. Zero always fits.
pub(crate) type Need = (Quota, u64);

/// Admitted work. Drop it once the bus has answered.
#[derive(Default)]
#[must_use]
pub(crate) struct Admitted<'a>([Option<Charge<'a>>; 3]);

impl Admitted<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// Use it in place of dropping, when the write has yet to begin.
    pub(super) fn detach(self) {
        self.0.into_iter().flatten().for_each(Charge::detach);
    }
}

/// Admitted writes whose end is reported for all of them together, by dropping this.
pub(crate) struct Unfinished {
    account: Arc<Account>,
    /// In the order of [`needs`].
    amounts: [u64; 2],
}

impl Unfinished {
    pub(crate) fn new(account: Arc<Account>) -> Self {
        let amounts = [0; 2];
        Self { account, amounts }
    }

    /// Takes over a write, and not a creation, of the same account.
    #[inline]
    pub(crate) fn add(&mut self, write: Admitted<'_>) {
        for (amount, charge) in self.amounts.iter_mut().zip(write.0) {
            *amount += charge.map_or(0, Charge::into_amount);
        }
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        for (quota, amount) in [Quota::DiskBytes, Quota::IndexBytes]
            .into_iter()
            .zip(self.amounts)
        {
            self.account.ledger.meter(quota).finish(amount);
        }
    }
}

#[derive(Clone, Copy)]
enum Ceiling {
    Quota,
    /// The quota and the overdraft on top of it.
    Overdraft,
}

impl Account {
    /// Admits messages. `placement` says where they will be stored, if anywhere, and is asked only
    /// near a limit.
    pub(crate) async fn admit_write<Lookup>(
        &self,
        size: WriteSize,
        placement: impl Fn() -> Lookup,
    ) -> Result<Admitted<'_>, Refusal>
    where
        Lookup: Future<Output = Result<Option<Placement>, Refusal>>,
    {
        if let Some(admitted) = self.try_admit_write(size, || None) {
            return Ok(admitted);
        }
        let ledger = &self.ledger;
        // Boxed, so that the slow path does not enlarge every publish's future.
        Box::pin(async {
            let mut is_fresh = ledger.is_unmeasured();
            if is_fresh {
                ledger.measure_now().await;
            }
            loop {
                let Some(placement) = placement().await? else {
                    return Ok(Admitted::default());
                };
                let is_current = [placement.quota(), Quota::IndexBytes]
                    .iter()
                    .all(|quota| ledger.is_current(*quota));
                match self.charge(&needs(size, placement), Ceiling::Quota) {
                    Ok(admitted) => return Ok(admitted),
                    Err(quota) if is_fresh || is_current => return Err(self.refuse(quota)),
                    Err(_) => ledger.measure_now().await,
                }
                is_fresh = true;
            }
        })
        .await
    }

    /// Admits messages that fit without a new measurement. `placement` is asked only near a limit.
    #[inline]
    pub(crate) fn try_admit_write(
        &self,
        size: WriteSize,
        placement: impl FnOnce() -> Option<Placement>,
    ) -> Option<Admitted<'_>> {
        let now = self.shared.now();
        self.note_writer(now);
        if self.ledger.is_unmeasured() {
            return None;
        }
        self.ledger.measure_if_due(now);
        (self.charge_for_any_placement(size))
            .or_else(|| self.charge(&needs(size, placement()?), Ceiling::Quota).ok())
    }

    /// Admits a stream, topic, bucket, consumer or trigger, with up to three `needs`. At a limit,
    /// one that `exists` still passes, since creating it again adds nothing.
    pub(crate) async fn admit_creation<Exists>(
        &self,
        needs: &[Need],
        exists: impl Fn() -> Exists,
    ) -> Result<Admitted<'_>, Refusal>
    where
        Exists: Future<Output = Result<bool, Refusal>>,
    {
        let ledger = &self.ledger;
        if ledger.is_due(self.shared.now()) {
            ledger.measure_now().await;
        }
        let (deadline, mut is_fresh) = (Instant::now() + CREATION_TIMEOUT, false);
        loop {
            let quota = match self.charge(needs, Ceiling::Quota) {
                Ok(admitted) => return Ok(admitted),
                Err(quota) => quota,
            };
            if exists().await? {
                return Ok(Admitted::default());
            }
            // A creation that is under way may fail, or may be this very one.
            let is_settled = quota.is_size() || ledger.meter(quota).is_exact();
            if ledger.is_current(quota) || is_fresh && (is_settled || Instant::now() >= deadline) {
                match self.charge(needs, Ceiling::Quota) {
                    // A measurement has ended since the first try.
                    Ok(admitted) => return Ok(admitted),
                    Err(quota) => return Err(self.refuse(quota)),
                }
            }
            if is_fresh {
                sleep(CREATION_PAUSE).await;
            }
            ledger.measure_now().await;
            is_fresh = true;
        }
    }

    /// Admits a copy that settling makes, which may use the overdraft.
    pub(super) async fn admit_copy(&self, size: WriteSize, placement: Placement) -> Headroom {
        let (ledger, needs) = (&self.ledger, needs(size, placement));
        let is_within_quota =
            || (self.charge(&needs, Ceiling::Quota).map(Admitted::detach)).is_ok();
        self.start_measuring().await;
        if is_within_quota() {
            return Headroom::WithinQuota;
        }
        if ledger.has_changed() || !ledger.is_recent() {
            ledger.measure_now().await;
            if is_within_quota() {
                return Headroom::WithinQuota;
            }
        }
        match (self.charge_overdraft(&needs).await).map(Admitted::detach) {
            Some(()) => Headroom::Overdraft,
            None => Headroom::Exhausted,
        }
    }

    /// Admits a key's delete marker, unless the overdraft is used up.
    pub(crate) async fn admit_marker(
        &self,
        size: WriteSize,
        placement: Placement,
    ) -> Option<Admitted<'_>> {
        self.start_measuring().await;
        self.charge_overdraft(&needs(size, placement)).await
    }

    /// Admits a delete marker that may be left out, if it is within the quotas as last measured.
    pub(crate) async fn admit_optional_marker(
        &self,
        size: WriteSize,
        placement: Placement,
    ) -> Option<Admitted<'_>> {
        self.start_measuring().await;
        self.charge(&needs(size, placement), Ceiling::Quota).ok()
    }

    /// Refuses new leases while the org is beyond the overdraft of `index_bytes`, in which
    /// unsettled deliveries count. Below that a full org can still work off its backlog.
    pub(crate) async fn admit_leases(&self) -> Result<(), Refusal> {
        let quota = Quota::IndexBytes;
        let is_exhausted = || self.ledger.used(quota) > self.ceiling(quota, Ceiling::Overdraft);
        if is_exhausted() && !self.ledger.is_current(quota) {
            Box::pin(self.ledger.measure_now()).await;
        }
        match is_exhausted() {
            true => Err(self.refuse(quota)),
            false => Ok(()),
        }
    }

    /// Leases are not metered, so an org that takes some is measured as one that writes.
    pub(crate) fn note_leases(&self) {
        self.ledger.measure_if_due(self.shared.now());
    }

    async fn start_measuring(&self) {
        match self.ledger.is_unmeasured() {
            true => self.ledger.measure_now().await,
            false => self.ledger.measure_if_due(self.shared.now()),
        }
    }

    async fn charge_overdraft(&self, needs: &[Need]) -> Option<Admitted<'_>> {
        let ledger = &self.ledger;
        match self.charge(needs, Ceiling::Overdraft) {
            Ok(admitted) => Some(admitted),
            Err(quota) if ledger.meter(quota).is_exact() && ledger.is_recent() => None,
            Err(_) => {
                ledger.measure_now().await;
                self.charge(needs, Ceiling::Overdraft).ok()
            }
        }
    }

    /// The fast path: the write fits whichever kind of stream takes it.
    fn charge_for_any_placement(&self, size: WriteSize) -> Option<Admitted<'_>> {
        let available = |quota| self.available(quota, Ceiling::Quota);
        let meter = self.ledger.meter(Quota::DiskBytes);
        let bytes = match self.ledger.may_use_memory() {
            true => meter.charge(size.memory(), || {
                available(Quota::DiskBytes).min(available(Quota::MemoryBytes))
            }),
            false => meter.charge(size.disk(), || available(Quota::DiskBytes)),
        }?;
        let meter = self.ledger.meter(Quota::IndexBytes);
        let Some(index) = meter.charge(size.index(), || available(Quota::IndexBytes)) else {
            bytes.cancel();
            return None;
        };
        Some(Admitted([Some(bytes), Some(index), None]))
    }

    /// Charges all of `needs`, or none. The error is the first quota that does not fit.
    fn charge(&self, needs: &[Need], ceiling: Ceiling) -> Result<Admitted<'_>, Quota> {
        let mut admitted = Admitted::default();
        for (index, &(quota, amount)) in needs.iter().enumerate() {
            if amount == 0 {
                continue;
            }
            let meter = self.ledger.meter(quota);
            admitted.0[index] = meter.charge(amount, || self.available(quota, ceiling));
            if admitted.0[index].is_none() {
                admitted.0.into_iter().flatten().for_each(Charge::cancel);
                return Err(quota);
            }
        }
        Ok(admitted)
    }

    fn available(&self, quota: Quota, ceiling: Ceiling) -> u64 {
        (self.ceiling(quota, ceiling)).saturating_sub(self.ledger.used(quota))
    }

    fn ceiling(&self, quota: Quota, ceiling: Ceiling) -> u64 {
        let limit = self.limits.max(quota);
        limit.saturating_add(match (ceiling, quota) {
            (Ceiling::Quota, _) => 0,
            // The node's memory limit may be small, so one org must not get far beyond its share.
            (Ceiling::Overdraft, Quota::MemoryBytes) => limit,
            (Ceiling::Overdraft, _) => limit.max(SMALLEST_OVERDRAFT),
        })
    }
}

/// A stream with a reservation was charged for its bytes when it was created.
fn needs(size: WriteSize, placement: Placement) -> [Need; 2] {
    let (bytes, index) = match (placement.is_in_memory, placement.reserved_bytes > 0) {
        (true, false) => (size.memory(), 0),
        (true, true) => (size.memory_overhead(), 0),
        (false, false) => (size.disk(), size.index()),
        (false, true) => (0, size.index()),
    };
    [(placement.quota(), bytes), (Quota::IndexBytes, index)]
}
