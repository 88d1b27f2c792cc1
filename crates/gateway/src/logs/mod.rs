//! Topics as partitioned logs, and their cursor groups, for a client that stays connected: the Kafka
//! port's boundary. It is for buslane's own endpoints.
//!
//! One request names many topics or groups, and each is refused alone. So a [`LogCall`] counts the
//! request once, and its operations each check a scope and the prefix. Over its rate a client is
//! delayed, and never refused.

mod groups;
mod records;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use buslane_queue::partitions::Producers;
use buslane_queue::{Queue, TopicName};
use bytes::Bytes;
use sha2::{Digest as _, Sha256};
use tokio::time::{Instant, sleep};

pub use self::records::{Decoding, Target};
use crate::identity::Scope;
use crate::{BodyPermit, Caller, Gateway, Refusal};

/// A client that is logged in.
pub struct LogClient {
    caller: Caller,
    token: Arc<str>,
}

/// One request of a client, which has been counted.
pub struct LogCall<'a> {
    client: &'a LogClient,
    /// How long the org's rate has held it up.
    pub throttled: Duration,
}

/// What one connection knows of its idempotent producers. It outlives a new login.
pub struct OpenProducers {
    queue: Queue,
    producers: Producers,
}

impl Drop for OpenProducers {
    fn drop(&mut self) {
        self.queue
            .close_producers(std::mem::take(&mut self.producers));
    }
}

impl Gateway {
    /// Verifies a token. It gets no leeway, since a client is told when it ends.
    pub async fn log_in(&self, token: &str) -> Result<LogClient, Refusal> {
        let caller = self.authenticate(token).await?;
        caller.principal().time_left()?;
        let token = token.into();
        Ok(LogClient { caller, token })
    }
}

impl LogClient {
    /// Makes the connection its org's again, after an earlier login of it has been dropped.
    pub fn resume(&self) {
        self.caller.owner.set(self.caller.account.clone());
    }

    /// Until its token expires.
    pub fn time_left(&self) -> Duration {
        self.caller.principal().time_left().unwrap_or_default()
    }

    /// Ends once its token has expired, is revoked or has lost its key. Close its connection then.
    pub fn ended(&self) -> impl Future<Output = ()> + Send + use<> {
        let authenticator = self.caller.services.authenticator.clone();
        let (principal, token) = (self.caller.principal().clone(), self.token.clone());
        async move { authenticator.ended(&principal, &token).await }
    }

    /// The same for every client of its org, and for no other org's. It does not show the org's name.
    pub fn org_hash(&self) -> [u8; 32] {
        let secret = self.caller.services.authenticator.secret();
        let hash = Sha256::new()
            .chain_update(b"buslane cluster id")
            .chain_update(secret);
        hash.chain_update(self.caller.org().as_str())
            .finalize()
            .into()
    }

    /// For a request that is larger than [`BodyPermit::SMALL_BODY`].
    pub fn body_permit(&self) -> BodyPermit {
        BodyPermit::new(self.caller.account.clone(), true)
    }

    /// See [`Caller::hold_answer`].
    pub fn hold_answer(&self, answer: Vec<u8>) -> Bytes {
        self.caller.hold_answer(answer)
    }

    /// For a new connection.
    pub fn open_producers(&self) -> OpenProducers {
        OpenProducers {
            queue: self.engine().clone(),
            producers: Producers::default(),
        }
    }

    /// Waits for the org's turn, and until its rate allows one more request.
    pub async fn call(&self) -> LogCall<'_> {
        let (account, mut began) = (&self.caller.account, None);
        account.wait_to_start().await;
        while let Err(delay) = account.try_count_request() {
            began.get_or_insert_with(Instant::now);
            sleep(delay).await;
        }
        LogCall {
            client: self,
            throttled: began.map(|began| began.elapsed()).unwrap_or_default(),
        }
    }

    /// Whether its token has a scope.
    pub fn allows(&self, scope: Scope) -> bool {
        self.caller.principal().access().allows(scope)
    }

    fn engine(&self) -> &Queue {
        &self.caller.services.queue
    }

    /// The first step of every operation. `name` is a topic's or a group's.
    fn check(&self, scope: Scope, name: &str) -> Result<(), Refusal> {
        let principal = self.caller.principal();
        self.caller
            .services
            .authenticator
            .check_not_revoked(principal)?;
        principal.access().check_scope(scope)?;
        self.caller.check_prefix(name)
    }

    /// A name outside the prefix is refused before one that is malformed.
    fn topic_name(&self, scope: Scope, name: &str) -> Result<TopicName, Refusal> {
        self.check(scope, name)?;
        Ok(TopicName::new(name)?)
    }
}
