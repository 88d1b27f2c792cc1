//! One NATS client's private view of the bus: its org's subjects, streams and buckets, as far as its
//! token reaches.
//!
//! Everything is parsed and rebuilt from allow-lists in both directions, and what does not map back
//! is dropped. The mapping has no socket and no clock:
//!
//! | Module | Maps |
//! |---|---|
//! | `names` | A client's subjects and filters, with scope and prefix |
//! | `headers` | Header blocks, both ways |
//! | `incoming` | Messages from the bus: deliveries, answers, receipts and reply subjects |
//! | `errors` | Refusals, the broker's among them |
//! | `api::configs` | The configs and infos of streams and consumers |
//!
//! [`Sender`] and [`Receiver`] apply it to a [`buslane_bus::link::Link`], and [`Call`] to the typed
//! client. Invariant: a tenant never chooses a reply subject on the bus, and never sees one.

mod api;
mod byte_limit;
mod errors;
mod headers;
mod incoming;
mod names;
mod publish;
mod receiver;
mod sender;
mod services;
mod subscriptions;

use std::sync::Arc;

pub use buslane_bus::link::LinkOptions;
use buslane_bus::link::Queue;
use buslane_bus::wire::MessageRef;
use parking_lot::Mutex;

pub use self::api::{Call, CallError, PendingCall};
use self::names::Tenant;
pub use self::receiver::{Event, Receiver};
pub use self::sender::Sender;
use self::subscriptions::{LINE, Subscriptions};
use crate::quota::Connected;
use crate::{Caller, Gateway, Refusal};

/// The JetStream API level that clients are offered, whatever the bus's own.
pub const API_LEVEL: u32 = 1;

/// How much longer mapping can make a message, unless it repeats headers or omits their spaces.
const HEADER_GROWTH: usize = 256;

/// What the parts of one client's link share.
struct Shared {
    caller: Caller,
    tenant: Tenant,
    subscriptions: Mutex<Subscriptions>,
    queue: Arc<Queue>,
    _connected: Connected,
}

/// A client that is logged in. Dropping it ends its subscriptions.
pub struct Session {
    shared: Arc<Shared>,
    token: Box<str>,
}

impl Gateway {
    /// The most bytes of headers plus payload that a link's client is allowed.
    pub fn max_link_payload(&self) -> usize {
        self.max_payload().saturating_sub(HEADER_GROWTH)
    }

    /// Verifies a token, and opens a link for its bearer.
    pub async fn open_link(
        &self,
        token: &str,
        options: LinkOptions,
    ) -> Result<(Session, Sender, Receiver), Refusal> {
        let caller = self.authenticate(token).await?;
        caller.principal().time_left()?;
        let (connected, queue) = (caller.account.connect()?, caller.account.add_reader());
        let bus = &caller.services.bus;
        let link = bus.link(caller.org(), options, queue.clone()).await?;
        let shared = Arc::new(Shared {
            tenant: Tenant::new(caller.org().clone(), caller.principal().access().clone()),
            caller,
            subscriptions: Mutex::default(),
            queue,
            _connected: connected,
        });
        let receiver = Receiver::new(shared.clone(), link.receipts());
        let sender = Sender::new(shared.clone(), link, options);
        let token = token.into();
        Ok((Session { shared, token }, sender, receiver))
    }
}

impl Session {
    /// Returns when the connection must be dropped without another byte: the token has expired, is
    /// revoked or has lost its key, or the client is too far behind.
    pub async fn ended(&self) {
        let caller = &self.shared.caller;
        let ending = caller
            .services
            .authenticator
            .ended(caller.principal(), &self.token);
        tokio::select! {
            () = ending => {}
            () = self.shared.queue.wait_for_cut_off() => {
                tracing::info!(org = %caller.org(), "cutting off a NATS client that does not read");
            }
        }
    }

    /// Queues bytes of the endpoint's own, behind all that the client has yet to receive.
    pub fn say(&self, line: &[u8]) {
        self.shared.queue.push(LINE, &MessageRef::new("", line));
    }

    /// Ends the [`Receiver`] once it has given out what is queued.
    pub fn close(&self) {
        self.shared.queue.close();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.queue.cut_off();
        *self.shared.subscriptions.lock() = Subscriptions::default();
    }
}
