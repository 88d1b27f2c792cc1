//! The table of accounts.

use std::collections::HashMap;
use std::sync::Arc;

use buslane_bus::{Bus, Org};
use buslane_queue::{Queue, Triggers};
use parking_lot::RwLock;

use super::shared::Shared;
use super::{Account, QuotaMetrics, Quotas};

/// Beyond this many accounts, the idle ones are forgotten. They hold nothing that cannot be measured.
const KEPT_ACCOUNTS: usize = 65_536;

/// Every active org's account.
pub(crate) struct Accounts {
    shared: Arc<Shared>,
    open: RwLock<Open>,
}

#[derive(Default)]
struct Open {
    /// Under the same lock, so that no account is opened with limits that have been replaced.
    quotas: Arc<Quotas>,
    accounts: HashMap<Org, Arc<Account>>,
    opened: u64,
    /// How many were in use at the last sweep.
    busy: usize,
}

impl Accounts {
    pub(crate) fn new(
        quotas: Quotas,
        bus: Bus,
        queue: Queue,
        triggers: Option<Triggers>,
        metrics: QuotaMetrics,
    ) -> Self {
        Self {
            shared: Arc::new(Shared::new(bus, queue, triggers, metrics)),
            open: RwLock::new(Open {
                quotas: Arc::new(quotas),
                ..Open::default()
            }),
        }
    }

    pub(crate) fn metrics(&self) -> &QuotaMetrics {
        &self.shared.metrics
    }

    pub(crate) fn quotas(&self) -> Arc<Quotas> {
        self.open.read().quotas.clone()
    }

    pub(crate) fn set_quotas(&self, quotas: Quotas) {
        let mut open = self.open.write();
        open.quotas = Arc::new(quotas);
        open.accounts
            .keys()
            .for_each(|org| self.update_limits(&open, org));
    }

    /// Call it after the operator has changed an org's settings, or imported into it.
    pub(crate) fn refresh(&self, org: &Org) {
        let open = self.open.write();
        self.update_limits(&open, org);
        if let Some(account) = open.accounts.get(org) {
            account.ledger.invalidate();
        }
    }

    fn update_limits(&self, open: &Open, org: &Org) {
        if let Some(account) = open.accounts.get(org) {
            let stored = self.shared.queue.orgs().get(org);
            account.limits.replace(&open.quotas.limits(org, &stored));
        }
    }

    /// An org's account, if it is active.
    pub(crate) fn find(&self, org: &Org) -> Option<Arc<Account>> {
        self.open.read().accounts.get(org).cloned()
    }

    pub(crate) fn of(&self, org: &Org) -> Arc<Account> {
        if let Some(account) = self.find(org) {
            return account;
        }
        let mut open = self.open.write();
        if open.accounts.len() >= KEPT_ACCOUNTS + open.busy {
            open.accounts
                .retain(|_, account| Arc::strong_count(account) > 1);
            open.busy = open.accounts.len();
        }
        open.opened += 1;
        let (number, shared) = (open.opened, self.shared.clone());
        let limits = open.quotas.limits(org, &shared.queue.orgs().get(org));
        let new = || Arc::new(Account::new(number, org.clone(), limits, shared));
        open.accounts.entry(org.clone()).or_insert_with(new).clone()
    }
}
