//! Triggers: a worker inside the server that starts one run for each of a group's messages.
//!
//! | Module | Job |
//! |---|---|
//! | `settings`, `record`, `catalog` | What a trigger is, how it is stored, and the calls that change it |
//! | `rotation` | Replacing a webhook's secret |
//! | `attempts` | The latest calls, and the counts of all |
//! | `assignment` | Which instance runs which trigger |
//! | `runner`, `call_limiter` | Leasing only as many messages as can be run now |
//! | `dispatcher`, `run`, `health` | One message from its lease to its settling, and what is reported of it |
//! | `webhook`, `openwop`, `outcome` | What is sent to a target, and what its answer means |
//! | `guard`, `client` | Which addresses may be called, and calling them |
//! | `orgs` | An org's triggers as the operator sees, suspends and imports them |
//! | `manual` | Runs that settle their own message |
//!
//! Invariant: only the group's leases decide who holds a message, and a run's id depends on the
//! message alone. So a crash or a second instance can repeat a call, but never under another id.
//! `tests/product/triggers` checks this under faults.

mod assignment;
mod attempts;
mod call_limiter;
mod catalog;
mod client;
mod dispatcher;
mod guard;
mod health;
mod manual;
mod openwop;
mod orgs;
mod outcome;
mod record;
mod rotation;
mod run;
mod runner;
mod settings;
mod webhook;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

pub(crate) use self::assignment::REGISTRY_STREAM;
pub use self::attempts::Attempt;
pub use self::guard::{Allowance, Network};
pub use self::manual::Settler;
pub use self::settings::{
    Settle, Target, TargetInfo, TargetKind, TriggerInfo, TriggerList, TriggerName, TriggerSettings,
    TriggerState,
};
use self::{
    assignment::Supervisor, call_limiter::CallLimiter, client::Dialer, guard::Guard, record::Cipher,
};
use crate::Queue;

/// What the operator decides about triggers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TriggerOptions {
    /// The addresses that may be called although they are not public.
    pub allowed: Vec<Allowance>,
    /// Where this deployment listens. No allowance covers these.
    pub own_addresses: Vec<SocketAddr>,
    /// How many calls all orgs together may have in flight on this instance: 4096. One org gets a
    /// quarter of them at most, and eight however busy the others are.
    pub max_calls: usize,
}

impl Default for TriggerOptions {
    fn default() -> Self {
        Self {
            allowed: Vec::new(),
            own_addresses: Vec::new(),
            max_calls: 4096,
        }
    }
}

/// The triggers of every org. Clones are cheap and share one set of workers.
#[derive(Clone)]
pub struct Triggers(Arc<Shared>);

struct Shared {
    queue: Queue,
    cipher: Cipher,
    dialer: Arc<Dialer>,
    limiter: Arc<CallLimiter>,
    supervisor: Supervisor,
    waiting_runs: manual::WaitingRuns,
}

impl Triggers {
    /// Starts this instance's share of the stored triggers on the current Tokio runtime. They stop
    /// with `queue`, and [`Queue::finished`] waits for them.
    ///
    /// `secret` encrypts the targets' credentials, so the instances of one deployment must share it.
    pub fn start(queue: Queue, secret: &[u8; 32], options: TriggerOptions) -> Self {
        let guard = Guard::new(options.allowed, options.own_addresses);
        let triggers = Self(Arc::new(Shared {
            cipher: Cipher::new(secret),
            dialer: Arc::new(Dialer::new(guard, options.max_calls / 4)),
            limiter: Arc::new(CallLimiter::new(options.max_calls)),
            supervisor: Supervisor::new(&queue.0.bus, secret),
            waiting_runs: Default::default(),
            queue,
        }));
        triggers.follow_orgs();
        triggers.queue().0.tasks.spawn(triggers.clone().supervise());
        triggers
    }

    /// Replaces [`TriggerOptions::allowed`], for the calls that begin from now on.
    pub fn allow(&self, allowed: Vec<Allowance>) {
        *self.0.dialer.guard.allowed.write() = allowed;
    }

    fn queue(&self) -> &Queue {
        &self.0.queue
    }
}

impl fmt::Debug for Triggers {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Triggers").finish_non_exhaustive()
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
