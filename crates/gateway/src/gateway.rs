//! The handle that endpoints share.

use std::collections::BTreeSet;
use std::sync::Arc;

use buslane_bus::Bus;
use buslane_bus::link::Seal;
use buslane_queue::{Queue, Settler, Triggers};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::identity::Authenticator;
use crate::operator::Operator;
use crate::quota::{Accounts, QueueAdmission};
use crate::services::Services;
use crate::{Caller, QuotaMetrics, Quotas, Refusal, Signer};

const DECODINGS: usize = 12;

/// How a gateway is run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Cancelled when the server begins to stop, which ends the operations that are waiting.
    pub shutdown: CancellationToken,
    /// What serves the trigger operations. Without it they are refused.
    pub triggers: Option<Triggers>,
    /// What each org may hold and do.
    pub quotas: Quotas,
    /// Where refusals and parked requests are counted.
    pub metrics: QuotaMetrics,
}

/// The way in for tenants. A server has one, so quotas and budgets span all its endpoints.
/// Clones share it.
#[derive(Clone)]
pub struct Gateway(Arc<Inner>);

struct Inner {
    services: Arc<Services>,
    accounts: Arc<Accounts>,
    listing: Arc<tokio::sync::Mutex<()>>,
}

impl Gateway {
    /// Also applies the quotas to what `queue` stores by itself, for as long as the gateway lives.
    pub fn new(bus: Bus, queue: Queue, authenticator: Authenticator, options: Options) -> Self {
        let accounts = Arc::new(Accounts::new(
            options.quotas,
            bus.clone(),
            queue.clone(),
            options.triggers.clone(),
            options.metrics,
        ));
        queue.set_admission(Arc::new(QueueAdmission::new(&accounts)));
        let services = Arc::new(Services {
            jetstream: bus.jetstream(),
            bus,
            settler: Settler::new(queue.clone(), options.triggers.clone()),
            triggers: options.triggers,
            queue,
            seal: Seal::new(&authenticator.secret()),
            authenticator,
            value_limits: Default::default(),
            decodings: Arc::new(Semaphore::new(DECODINGS)),
            shutdown: options.shutdown,
        });
        let inner = Arc::new(Inner {
            services,
            accounts,
            listing: Arc::default(),
        });
        let weak = Arc::downgrade(&inner);
        inner.services.queue.orgs().listen(move |org, settings| {
            if let Some(Inner {
                services, accounts, ..
            }) = weak.upgrade().as_deref()
            {
                accounts.refresh(org);
                services
                    .authenticator
                    .set_suspended(org, settings.is_closed());
            }
        });
        Self(inner)
    }

    /// Replaces [`Options::quotas`], also for the callers that are connected.
    pub fn set_quotas(&self, quotas: Quotas) {
        self.0.accounts.set_quotas(quotas);
    }

    /// Verifies the operator's token. It is an endpoint's only way to an [`Operator`].
    #[doc(hidden)]
    pub async fn authenticate_operator(&self, token: &str) -> Result<Operator, Refusal> {
        (self.0.services.authenticator.authenticate_operator(token)).await?;
        Ok(self.operator())
    }

    /// For the server's own use.
    #[doc(hidden)]
    pub fn operator(&self) -> Operator {
        let Inner {
            services,
            accounts,
            listing,
        } = &*self.0;
        Operator {
            bus: services.bus.clone(),
            queue: services.queue.clone(),
            quotas: accounts.quotas(),
            accounts: Some(accounts.clone()),
            listing: listing.clone(),
        }
    }

    /// Verifies a token. This and [`Signer::verify`] are the only sources of a [`Caller`].
    pub async fn authenticate(&self, token: &str) -> Result<Caller, Refusal> {
        let principal = self.0.services.authenticator.authenticate(token).await?;
        let account = self.0.accounts.of(principal.org());
        let caller = Caller::new(self.0.services.clone(), principal, account);
        caller.account.wait_to_start().await;
        Ok(caller)
    }

    /// Checks an access key id.
    pub async fn find_signer(&self, access_key_id: &str) -> Result<Signer, Refusal> {
        let services = &self.0.services;
        let (principal, secret) = services.authenticator.open_key_pair(access_key_id).await?;
        let account = self.0.accounts.of(principal.org());
        let caller = Caller::new(services.clone(), principal, account);
        Ok(Signer::new(caller, secret))
    }

    /// The NATS version that the bus speaks, or `None` while the bus is unusable. It makes no call.
    pub fn bus_version(&self) -> Option<String> {
        let bus = &self.0.services.bus;
        bus.health().is_ok().then(|| bus.info().version)
    }

    /// The most bytes of headers plus payload in one message on the bus.
    pub fn max_payload(&self) -> usize {
        self.0.services.bus.max_payload()
    }

    /// The kinds of outside broker that the operator has configured.
    pub fn backend_kinds(&self) -> BTreeSet<&'static str> {
        self.0.services.queue.backend_kinds()
    }

    /// The counters that it was given.
    pub fn metrics(&self) -> &QuotaMetrics {
        self.0.accounts.metrics()
    }
}
