//! Revoked tokens: a registry on the bus, of which every instance keeps a copy in memory. Suspended
//! orgs stand beside them, so that whatever ends with its token also ends with a suspension.
//!
//! An instance reads the whole list before it serves, and then receives each entry as it is published.
//! A connection to a cluster can miss one, so there it also polls for new entries.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use buslane_bus::coordination::{Entry, Registry};
use buslane_bus::{Bus, Error, Org, Reserve, Subscription};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::jwt::UnverifiedToken;
use super::key_pair::UnverifiedId;
use super::{AuthError, Grant, REVOKED, SUSPENDED};

/// The platform stream that holds the registry.
#[doc(hidden)]
pub const REVOKED_STREAM: &str = "buslane_revoked";
const POLL_INTERVAL: Duration = Duration::from_secs(2);
pub(super) const ID_BYTES: usize = 12;

/// What a token is revoked by: the `jti` of a built-in one, and a hash of any other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenId(pub(super) String);

impl TokenId {
    /// The signature is left out, since anybody can turn an ECDSA signature into another valid one.
    pub(super) fn of_signed_text(text: &str) -> Self {
        let hash = digest(&SHA256, text.as_bytes());
        Self(URL_SAFE_NO_PAD.encode(&hash.as_ref()[..ID_BYTES]))
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        (bytes.len() == ID_BYTES).then(|| Self(text.to_owned()))
    }
}

/// Reads a whole token, an access key id, or the id of either.
impl FromStr for TokenId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_ascii();
        let of_token = || Some(UnverifiedToken::parse(text).ok()?.id());
        let of_key_pair = || UnverifiedId::parse(text)?.token_id();
        (Self::parse(text).or_else(of_token).or_else(of_key_pair))
            .ok_or("this is neither a token nor the 16 characters of a token's id")
    }
}

impl fmt::Display for TokenId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Revokes a token, and all that were minted from it, on every instance that uses `bus`. The
/// revocation is durable when this returns, and a full disk does not prevent it.
pub async fn revoke(bus: &Bus, token: &TokenId) -> Result<(), Error> {
    let registry = registry(bus)?.with_reserve(Reserve::Free);
    registry.create().await?;
    let entry = serde_json::json!({"version": 1});
    registry.register(&token.0, &entry).await
}

/// Every token that has been revoked on `bus`.
#[doc(hidden)]
pub async fn revoked_tokens(bus: &Bus) -> Result<Vec<TokenId>, Error> {
    let mut ids = Vec::new();
    let add = |entry: Entry<_>| ids.extend(TokenId::parse(entry.name()));
    registry(bus)?.read("*", &mut 0, add).await?;
    Ok(ids)
}

/// A key is a token's id. Its value gives only the format's version.
fn registry(bus: &Bus) -> Result<Registry, Error> {
    Registry::new(bus, REVOKED_STREAM, "buslane.revoked")
}

/// This instance's copy of the list.
#[derive(Clone, Default)]
pub(super) struct Revocations(Arc<watch::Sender<List>>);

#[derive(Default)]
struct List {
    tokens: HashSet<String>,
    suspended: HashSet<Org>,
}

impl List {
    fn refusal(&self, grant: &Grant) -> Option<AuthError> {
        match grant.lineage.iter().any(|id| self.tokens.contains(id)) {
            true => Some(REVOKED),
            false => self.suspended.contains(&grant.org).then_some(SUSPENDED),
        }
    }
}

impl Revocations {
    pub(super) fn contains(&self, id: &TokenId) -> bool {
        self.0.borrow().tokens.contains(&id.0)
    }

    pub(super) fn refusal(&self, grant: &Grant) -> Option<AuthError> {
        self.0.borrow().refusal(grant)
    }

    pub(super) async fn wait_for_refusal(&self, grant: &Grant) -> AuthError {
        let mut list = self.0.subscribe();
        let refusing = list.wait_for(|list| list.refusal(grant).is_some()).await;
        refusing
            .ok()
            .and_then(|list| list.refusal(grant))
            .unwrap_or(REVOKED)
    }

    pub(super) fn set_suspended(&self, org: &Org, is_suspended: bool) {
        self.0.send_if_modified(|list| match is_suspended {
            true => list.suspended.insert(org.clone()),
            false => list.suspended.remove(org),
        });
    }

    /// Returns once the copy is complete, and keeps it so until `shutdown`.
    pub(super) async fn follow(&self, bus: Bus, shutdown: CancellationToken) -> Result<(), Error> {
        let mut follower = Follower {
            list: self.clone(),
            registry: registry(&bus)?,
            bus,
            cursor: 0,
        };
        let mut updates = Some(follower.join().await?);
        tokio::spawn(shutdown.run_until_cancelled_owned(async move {
            loop {
                if let Some(updates) = updates {
                    follower.listen(updates).await;
                }
                sleep(POLL_INTERVAL).await;
                updates = follower.join().await.ok();
            }
        }));
        Ok(())
    }

    fn add(&self, id: &str) {
        self.0
            .send_if_modified(|list| list.tokens.insert(id.to_owned()));
    }
}

struct Follower {
    list: Revocations,
    bus: Bus,
    registry: Registry,
    /// The revision of the last entry that was read.
    cursor: u64,
}

impl Follower {
    async fn join(&mut self) -> Result<Subscription, Error> {
        let updates = self
            .bus
            .subscribe(&self.registry.filter("*")?, None)
            .await?;
        self.catch_up().await?;
        Ok(updates)
    }

    async fn listen(&mut self, mut updates: Subscription) {
        let list = self.list.clone();
        let receive = async {
            while let Some(entry) = updates.recv().await {
                list.add(entry.subject.rsplit('.').next().unwrap_or_default());
            }
        };
        let is_lossy = !self.bus.is_embedded();
        let poll = async {
            loop {
                sleep(POLL_INTERVAL).await;
                if let Err(error) = self.catch_up().await {
                    tracing::debug!(%error, "cannot read the revoked tokens");
                }
            }
        };
        tokio::select! {
            () = receive => {}
            _ = poll, if is_lossy => {}
        }
    }

    async fn catch_up(&mut self) -> Result<(), Error> {
        let add = |entry: Entry<_>| self.list.add(entry.name());
        self.registry.read("*", &mut self.cursor, add).await
    }
}
