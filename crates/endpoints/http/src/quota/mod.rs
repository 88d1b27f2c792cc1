//! Quotas: what each org may hold and do, and `/v1/usage`.
//!
//! The bus is the truth about what an org holds, and no counter is stored. Each instance measures
//! now and then, and adds what it admits in between (`meter`). Well below a limit, a write costs a
//! few atomic operations. At a limit it waits for a new measurement, so a delete makes room at once.
//! `tests/product/gateway/quotas.rs` checks each quota from outside.

mod account;
mod limits;
mod meter;
mod rate;
mod survey;
mod unsent;
mod usage;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use buslane_bus::{Bus, Org};
use buslane_queue::Triggers;
use parking_lot::RwLock;
use tokio::sync::Semaphore;

pub(crate) use self::account::{Account, Parked};
pub use self::limits::{Quota, Quotas};
pub(crate) use self::meter::Charge;
pub(crate) use self::usage::routes;
use crate::Metrics;

/// Beyond this many accounts, the idle ones are forgotten. They hold nothing that cannot be measured.
const KEPT_ACCOUNTS: usize = 65_536;
/// Bytes of large request bodies that all orgs together may have in memory.
const BODY_BYTES: usize = 512 << 20;
/// How many orgs are measured at once when no request waits for it.
const ROUTINE_SURVEYS: usize = 2;

/// What all accounts share.
struct Common {
    bus: Bus,
    triggers: Option<Triggers>,
    metrics: Metrics,
    epoch: Instant,
    body_room: Arc<Semaphore>,
    unsent: Arc<AtomicUsize>,
    routine_surveys: Semaphore,
    /// The number of the account that wrote last, and the millisecond when that last changed.
    last_writer: AtomicU64,
    writer_changed_at: AtomicU64,
}

/// Every active org's account.
pub(crate) struct Accounts {
    quotas: Quotas,
    common: Arc<Common>,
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
        triggers: Option<Triggers>,
        metrics: Metrics,
    ) -> Self {
        let common = Common {
            bus,
            triggers,
            metrics,
            epoch: Instant::now(),
            body_room: Arc::new(Semaphore::new(BODY_BYTES)),
            unsent: Arc::default(),
            routine_surveys: Semaphore::new(ROUTINE_SURVEYS),
            last_writer: AtomicU64::new(0),
            writer_changed_at: AtomicU64::new(0),
        };
        Self {
            quotas,
            common: Arc::new(common),
            open: RwLock::default(),
        }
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
        let (number, common) = (open.opened, self.common.clone());
        let new = || {
            Arc::new(Account::new(
                number,
                org.clone(),
                self.quotas.of(org),
                common,
            ))
        };
        open.accounts.entry(org.clone()).or_insert_with(new).clone()
    }
}
