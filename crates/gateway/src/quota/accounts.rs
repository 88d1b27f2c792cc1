//! The table of accounts.

use std::collections::HashMap;
use std::sync::Arc;

use buslane_bus::{Bus, Org};
use buslane_queue::{Queue, Triggers};
use parking_lot::RwLock;

use super::shared::Shared;
use super::{Account, Limits, QuotaMetrics, Quotas};

/// Beyond this many accounts, the idle ones are forgotten. They hold nothing that cannot be measured.
const KEPT_ACCOUNTS: usize = 65_536;

/// Every active org's account.
pub(crate) struct Accounts {
    quotas: Quotas,
    /// Shared by the orgs that have no limits of their own.
    default_limits: Arc<Limits>,
    shared: Arc<Shared>,
    open: RwLock<Open>,
}

#[derive(Default)]
struct Open {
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
            default_limits: Arc::new(quotas.limits(None)),
            quotas,
            shared: Arc::new(Shared::new(bus, queue, triggers, metrics)),
            open: RwLock::default(),
        }
    }

    pub(crate) fn metrics(&self) -> &QuotaMetrics {
        &self.shared.metrics
    }

    pub(crate) fn of(&self, org: &Org) -> Arc<Account> {
        if let Some(account) = self.open.read().accounts.get(org) {
            return account.clone();
        }
        let mut open = self.open.write();
        if open.accounts.len() >= KEPT_ACCOUNTS + open.busy {
            open.accounts
                .retain(|_, account| Arc::strong_count(account) > 1);
            open.busy = open.accounts.len();
        }
        open.opened += 1;
        let (number, shared) = (open.opened, self.shared.clone());
        let limits = match self.quotas.orgs.get(org) {
            None => self.default_limits.clone(),
            own => Arc::new(self.quotas.limits(own)),
        };
        let new = || Arc::new(Account::new(number, org.clone(), limits, shared));
        open.accounts.entry(org.clone()).or_insert_with(new).clone()
    }
}
