//! Identity: from a bearer token to the one org it speaks for.
//!
//! Invariant: a [`Principal`] exists only for a token whose signature was checked against the key
//! that its `kid` names, among the keys of the issuer that its `iss` names, or for an access key id
//! whose MAC was checked. Nothing else in a request has a say in the org.
//! `tests/product/identity/` checks each rule from outside.

mod access;
mod built_in;
mod cache;
mod claims;
mod issuer;
mod jwks;
mod jwt;
mod key_pair;
mod key_source;
mod keyring;
mod operator;
mod revocation;

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use buslane_bus::{Bus, Org};
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::access::MAX_PARENTS;
pub use self::access::{Access, Prefix, Scope};
use self::built_in::BuiltIn;
use self::cache::{Fingerprint, VerifiedTokens};
use self::issuer::Issuer;
#[doc(hidden)]
pub use self::issuer::Issuers;
pub use self::issuer::{IssuerConfig, IssuerError};
use self::jwt::UnverifiedToken;
pub use self::key_pair::KeyPair;
use self::key_pair::UnverifiedId;
pub use self::keyring::{Keyring, KeyringError};
use self::revocation::Revocations;
#[doc(hidden)]
pub use self::revocation::{REVOKED_STREAM, revoked_tokens};
pub use self::revocation::{TokenId, revoke};

pub(crate) const EXPIRED: AuthError = AuthError::Unauthenticated("the token has expired");
const REVOKED: AuthError = AuthError::Unauthenticated("the token has been revoked");
pub(crate) const SUSPENDED: AuthError = AuthError::Forbidden("the org is suspended");

const KEY_IS_GONE: AuthError = AuthError::Unauthenticated("the token's key no longer signs");

/// Signals that some issuer's keys have been replaced.
type KeyChanges = watch::Sender<()>;

/// Why a token opens nothing. The text is safe to show to the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    /// The token is malformed, forged, expired or meant for somebody else (HTTP 401).
    #[error("{0}")]
    Unauthenticated(&'static str),
    /// The token is genuine, but speaks for no org here or does not reach this far (HTTP 403).
    #[error("{0}")]
    Forbidden(&'static str),
}

/// A verified caller. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Principal(Arc<Grant>);

/// What a verified token says about its bearer.
#[derive(Debug)]
struct Grant {
    org: Org,
    subject: String,
    /// The `exp` claim, in seconds since the Unix epoch.
    expires_at: u64,
    access: Access,
    /// The ids of the tokens that it was minted from, and its own.
    lineage: Vec<String>,
    /// The `kid`, if the built-in issuer signed it.
    built_in_key: Option<String>,
}

impl Grant {
    fn new(org: &Org, lifetime: Duration, access: Access) -> Self {
        Self {
            org: org.clone(),
            subject: org.to_string(),
            expires_at: unix_seconds().saturating_add(lifetime.as_secs()),
            access,
            lineage: Vec::new(),
            built_in_key: None,
        }
    }

    /// A grant that is no wider and no longer-lived than this one. It gets this one's key where that
    /// is a built-in one, so that retiring a key voids all that came of its tokens.
    fn child(&self, asked: Access, lifetime: Option<Duration>) -> Result<Self, AuthError> {
        if self.lineage.len() > MAX_PARENTS {
            return Err(AuthError::Forbidden(
                "a token that was minted through eight others mints no more",
            ));
        }
        let lifetime = lifetime.map_or(u64::MAX, |lifetime| lifetime.as_secs());
        Ok(Self {
            org: self.org.clone(),
            subject: self.subject.clone(),
            expires_at: self.expires_at.min(unix_seconds().saturating_add(lifetime)),
            access: self.access.narrowed(asked)?,
            lineage: self.lineage.clone(),
            built_in_key: self.built_in_key.clone(),
        })
    }
}

/// A new token, and what it says.
#[non_exhaustive]
pub struct Minted {
    /// The token itself.
    pub token: String,
    /// What it can be revoked by.
    pub id: TokenId,
    /// In seconds since the Unix epoch.
    pub expires_at: u64,
    /// Its scopes and prefix.
    pub access: Access,
}

impl Principal {
    /// The tenant that the caller acts as.
    pub fn org(&self) -> &Org {
        &self.0.org
    }

    /// How far the caller reaches within that org.
    pub fn access(&self) -> &Access {
        &self.0.access
    }

    /// The caller's name, for logs. It may be cut short, so it must not decide access.
    pub fn subject(&self) -> &str {
        &self.0.subject
    }

    /// The token's own expiry. It is honoured two minutes longer, for clocks that disagree.
    pub fn expires_at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.0.expires_at)
    }

    /// For what lasts as long as the token does, which gets no leeway.
    pub(crate) fn time_left(&self) -> Result<Duration, AuthError> {
        (self.expires_at().duration_since(SystemTime::now())).map_err(|_| EXPIRED)
    }

    pub(crate) fn check_not_expired(&self) -> Result<(), AuthError> {
        match claims::has_expired(self.0.expires_at, unix_seconds()) {
            true => Err(EXPIRED),
            false => Ok(()),
        }
    }
}

/// Checks tokens from the built-in issuer and the configured ones. Clones share their caches.
#[derive(Clone)]
pub struct Authenticator {
    own_issuer: Arc<Issuer>,
    issuers: Arc<RwLock<Issuers>>,
    built_in: Arc<BuiltIn>,
    verified: Arc<VerifiedTokens>,
    revocations: Revocations,
    key_changes: KeyChanges,
}

impl Authenticator {
    /// Trusts the built-in issuer's `keyring` and each of `configured`.
    ///
    /// Key files are read now. Key URLs are fetched in the background, so that an issuer that is
    /// down does not keep everybody else out.
    ///
    /// # Errors
    /// An issuer is incomplete, contradicts itself, repeats another or has an unusable key file.
    pub async fn new(
        keyring: &Keyring,
        configured: Vec<IssuerConfig>,
    ) -> Result<Self, IssuerError> {
        let key_changes = KeyChanges::default();
        let built_in = BuiltIn::follow(keyring, key_changes.clone());
        let issuers = Issuers::default()
            .changed_to(configured, &key_changes)
            .await?;
        Ok(Self {
            own_issuer: Issuer::built_in(built_in.clone()).into(),
            issuers: Arc::new(issuers.into()),
            built_in,
            verified: Arc::new(VerifiedTokens::new()),
            revocations: Revocations::default(),
            key_changes,
        })
    }

    /// Reads other issuers, for [`Self::trust`]. One that is unchanged keeps the keys that it has.
    #[doc(hidden)]
    pub async fn read_issuers(
        &self,
        configured: Vec<IssuerConfig>,
    ) -> Result<Issuers, IssuerError> {
        let current = self.issuers.read().clone();
        current.changed_to(configured, &self.key_changes).await
    }

    /// Trusts these in place of the configured ones. Connections whose tokens no longer pass end.
    #[doc(hidden)]
    pub fn trust(&self, issuers: Issuers) {
        *self.issuers.write() = issuers;
        self.verified.clear();
        self.key_changes.send_replace(());
    }

    pub(crate) fn set_suspended(&self, org: &Org, is_suspended: bool) {
        self.revocations.set_suspended(org, is_suspended);
    }

    /// Refuses, from now until `shutdown`, the tokens that were or will be [revoked](revoke) on
    /// `bus`. Call it before serving.
    pub async fn follow_revocations(
        &self,
        bus: Bus,
        shutdown: CancellationToken,
    ) -> Result<(), buslane_bus::Error> {
        self.revocations.follow(bus, shutdown).await
    }

    /// Verifies `bearer`, the text after `Bearer ` in an `Authorization` header.
    ///
    /// A token that was seen before costs one hash and two lookups.
    pub async fn authenticate(&self, bearer: &str) -> Result<Principal, AuthError> {
        let bearer = bearer.trim_ascii();
        let fingerprint = Fingerprint::of(bearer);
        let principal = match self.verified.get(&fingerprint, unix_seconds()) {
            Some(principal) => principal,
            // Boxed, so that the slow path does not enlarge every request's future.
            None => Box::pin(self.verify(bearer, fingerprint)).await?,
        };
        self.check_not_revoked(&principal)?;
        Ok(principal)
    }

    /// Also refuses a caller whose org is suspended.
    pub(crate) fn check_not_revoked(&self, caller: &Principal) -> Result<(), AuthError> {
        self.revocations.refusal(&caller.0).map_or(Ok(()), Err)
    }

    /// Returns once the caller's token is revoked, or its org suspended.
    pub(crate) async fn revoked(&self, caller: &Principal) -> AuthError {
        self.revocations.wait_for_refusal(&caller.0).await
    }

    /// Returns once `bearer`, the caller's token, has expired, is revoked or has lost its key.
    pub(crate) async fn ended(&self, caller: &Principal, bearer: &str) {
        let lost_key = async {
            let mut changes = self.key_changes.subscribe();
            while Box::pin(self.authenticate(bearer)).await.is_ok()
                && changes.changed().await.is_ok()
            {}
        };
        tokio::select! {
            () = tokio::time::sleep(caller.time_left().unwrap_or_default()) => {}
            _ = self.revoked(caller) => {}
            () = lost_key => {}
        }
    }

    /// The key file's secret.
    pub(crate) fn secret(&self) -> [u8; 32] {
        *self.built_in.keyring().secret()
    }

    /// Signs a token that is no wider and no longer-lived than the caller's.
    pub(crate) fn mint(
        &self,
        caller: &Principal,
        asked: Access,
        lifetime: Option<Duration>,
    ) -> Result<Minted, AuthError> {
        let child = caller.0.child(asked, lifetime)?;
        self.built_in.keyring().sign(child).ok_or(KEY_IS_GONE)
    }

    /// The same, as a key pair.
    pub(crate) fn mint_key_pair(
        &self,
        caller: &Principal,
        asked: Access,
        lifetime: Option<Duration>,
    ) -> Result<KeyPair, AuthError> {
        let child = caller.0.child(asked, lifetime)?;
        self.built_in.keyring().key_pair(child).ok_or(KEY_IS_GONE)
    }

    /// Whom an access key id stands for, and the secret that its bearer must prove to have. It
    /// gets no leeway, since this deployment made it.
    pub(crate) async fn open_key_pair(&self, id: &str) -> Result<(Principal, String), AuthError> {
        const UNKNOWN: AuthError = AuthError::Unauthenticated(
            "the access key id is unknown, or its signing key has been retired",
        );
        let id = UnverifiedId::parse(id).ok_or(UNKNOWN)?;
        let (grant, secret) = self.built_in.open_key_pair(&id).await.ok_or(UNKNOWN)?;
        let principal = Principal(Arc::new(grant));
        principal.time_left()?;
        self.check_not_revoked(&principal)?;
        Ok((principal, secret))
    }

    async fn verify(&self, bearer: &str, fingerprint: Fingerprint) -> Result<Principal, AuthError> {
        let token = UnverifiedToken::parse(bearer)?;
        let is_built_in = token.claimed_issuer() == Some(keyring::ISSUER);
        let issuer = match is_built_in {
            true => Some(self.own_issuer.clone()),
            false => token
                .claimed_issuer()
                .and_then(|name| self.issuers.read().get(name)),
        };
        let issuer = issuer.ok_or(AuthError::Unauthenticated(
            "the token's issuer is not trusted",
        ))?;
        let key = issuer.keys.find(token.key_id()).await?;
        let (id, built_in_key) = (token.id(), is_built_in.then(|| token.key_id().to_owned()));
        let grant = issuer
            .rules
            .admit(&token.verify(&key)?, id, unix_seconds())?;
        let principal = Principal(Arc::new(Grant {
            built_in_key,
            ..grant
        }));
        self.verified.insert(fingerprint, principal.clone(), &key);
        Ok(principal)
    }
}

fn unix_seconds() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.map_or(0, |elapsed| elapsed.as_secs())
}

/// Windows editors put a byte-order mark in front of JSON, which parsers refuse.
fn without_byte_order_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)
}
