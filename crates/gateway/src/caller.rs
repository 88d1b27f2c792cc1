//! The caller, and the checks that every operation starts with.
//!
//! Invariant: an operation calls [`Caller::authorize`] before anything else, and
//! [`Caller::check_prefix`] on each name that it is given. `tests/product/gateway/routes.rs` walks
//! every route with narrow tokens.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use buslane_bus::Org;
use bytes::Bytes;

use crate::Refusal;
use crate::identity::{Principal, Scope};
use crate::quota::{Account, BodyPermit, OwnerGuard};
use crate::services::Services;

/// A class of operations, which decides the scope that they need and the limits that apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Describing the caller's token or minting a narrower one, which any valid token may.
    Mint,
    /// Sending messages and setting keys. It needs `publish`.
    Publish,
    /// Listing, describing and reading, which change nothing. It needs `read`.
    Read,
    /// Leasing and pulling. It needs `consume`.
    Consume,
    /// Ending or extending a lease. It needs `consume`, and no rate applies.
    Settle,
    /// Creating and changing things. It needs `admin`.
    Manage,
    /// Deleting and purging. It needs `admin`, and no rate applies.
    Remove,
}

impl Action {
    fn scope(self) -> Option<Scope> {
        match self {
            Self::Mint => None,
            Self::Publish => Some(Scope::Publish),
            Self::Read => Some(Scope::Read),
            Self::Consume | Self::Settle => Some(Scope::Consume),
            Self::Manage | Self::Remove => Some(Scope::Admin),
        }
    }

    fn is_rate_limited(self) -> bool {
        !matches!(self, Self::Settle | Self::Remove)
    }
}

/// A verified caller. Every tenant operation is one of its methods, and acts for its org alone.
///
/// It may be kept for as long as a connection lasts, since each operation checks the token's expiry
/// and revocation again.
pub struct Caller {
    pub(crate) services: Arc<Services>,
    principal: Principal,
    pub(crate) account: Arc<Account>,
    /// Where names are looked up instead of in the org itself.
    scratch: Option<Org>,
    /// Whether [`Self::begin`] has already counted the next operation.
    is_counted: AtomicBool,
    body: Option<BodyPermit>,
    pub(crate) owner: OwnerGuard,
}

impl Caller {
    pub(crate) fn new(
        services: Arc<Services>,
        principal: Principal,
        account: Arc<Account>,
    ) -> Self {
        Self {
            services,
            principal,
            owner: OwnerGuard::new(account.clone()),
            account,
            scratch: None,
            is_counted: AtomicBool::new(false),
            body: None,
        }
    }

    /// Who the caller is.
    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    /// Checks scope and rate ahead of an operation, so that an endpoint can refuse a request before
    /// it reads the input. The next operation is not counted against the rate a second time.
    pub fn begin(&mut self, action: Action) -> Result<(), Refusal> {
        self.check_scope(action)?;
        self.count(action)?;
        *self.is_counted.get_mut() = action.is_rate_limited();
        Ok(())
    }

    /// Refuses a subject, filter, topic, stream or bucket outside the token's prefix. Operations
    /// call it themselves; an endpoint may call it earlier, to refuse a name before other input.
    pub fn check_prefix(&self, name: &str) -> Result<(), Refusal> {
        self.principal.access().check_prefix(name)
    }

    /// Refuses a token with a prefix, for what concerns the whole org.
    pub fn check_no_prefix(&self) -> Result<(), Refusal> {
        match self.prefix() {
            "" => Ok(()),
            _ => Err(Refusal::Forbidden(
                "this needs a token without a prefix".into(),
            )),
        }
    }

    /// Moves the caller to a scratch namespace beneath its org, which shares no name with the org
    /// or with any other, and counts against the org's quotas. `None`
    /// means that `label` breaks the rule for an org's name.
    pub fn into_scratch(mut self, label: &str) -> Result<Option<Self>, Refusal> {
        self.check_scope(Action::Manage)?;
        self.check_no_prefix()?;
        self.account.ledger.include_scratch();
        self.scratch = self.principal.org().scratch(label).ok();
        Ok(self.scratch.is_some().then_some(self))
    }

    /// A permit for a request whose body may be above [`BodyPermit::SMALL_BODY`]. What it reserves
    /// is held until both it and the caller are dropped.
    pub fn body_permit(&mut self, action: Action) -> BodyPermit {
        let permit = BodyPermit::new(self.account.clone(), action == Action::Publish);
        self.body.insert(permit).clone()
    }

    /// Counts an encoded answer against the budget for unread answers until it is dropped. Use it
    /// for every answer that carries messages.
    pub fn hold_answer(&self, answer: Vec<u8>) -> Bytes {
        self.account.unread.hold(answer)
    }

    /// The first step of every operation.
    pub(crate) fn authorize(&self, action: Action) -> Result<(), Refusal> {
        let authenticator = &self.services.authenticator;
        authenticator.check_not_revoked(&self.principal)?;
        self.check_scope(action)?;
        // A request that has begun may finish, though its token expires while its body arrives.
        if self.is_counted.swap(false, Relaxed) {
            return Ok(());
        }
        self.principal.check_not_expired()?;
        self.count(action)
    }

    fn check_scope(&self, action: Action) -> Result<(), Refusal> {
        let access = self.principal.access();
        action
            .scope()
            .map_or(Ok(()), |scope| access.check_scope(scope))
    }

    fn count(&self, action: Action) -> Result<(), Refusal> {
        if action.is_rate_limited() {
            self.account.count_request()?;
        }
        match action {
            Action::Read | Action::Consume => self.account.unread.check(),
            _ => Ok(()),
        }
    }

    /// The owner of the names that the caller gives.
    pub(crate) fn org(&self) -> &Org {
        self.scratch.as_ref().unwrap_or(self.principal.org())
    }

    /// What the caller's names must start with; empty if it has no prefix.
    pub(crate) fn prefix(&self) -> &str {
        let prefix = self.principal.access().prefix.as_ref();
        prefix.map_or("", |prefix| prefix.as_str())
    }

    /// Passes on the result of a read that took no lease, unless the org has too many unread answers.
    pub(crate) fn finish_read<T>(&self, result: T) -> Result<T, Refusal> {
        self.account.unread.check().map(|()| result)
    }

    /// Runs work that may `wait` on others, as one of the org's parked requests if it does.
    pub(crate) async fn park<T, E: Into<Refusal>>(
        &self,
        wait: Duration,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Refusal> {
        if wait.is_zero() {
            return work.await.map_err(Into::into);
        }
        let _parked = self.account.park()?;
        if let Some(body) = &self.body {
            body.end_turn();
        }
        self.unless_revoked(work).await
    }

    /// Drops `work` if the caller's token is revoked meanwhile, or its org suspended.
    pub(crate) async fn unless_revoked<T, E: Into<Refusal>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Refusal> {
        tokio::select! {
            biased;
            why = self.services.authenticator.revoked(&self.principal) => Err(why.into()),
            outcome = work => outcome.map_err(Into::into),
        }
    }
}
