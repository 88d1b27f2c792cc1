//! Bindings: topics that exchange messages with an outside broker.
//!
//! | Module | Job |
//! |---|---|
//! | `connector` | What is asked of a broker's client |
//! | `backends` | Who may bind a topic, and its outside names |
//! | `registry` | The list of bindings, by which instances find them |
//! | `link`, `owner` | One binding on one instance, and which instance receives for it |
//! | `outbound`, `loop_detection` | Sending a publish, and knowing it when it comes back |
//! | `inbound`, `intake` | Receiving, and storing what was received |
//! | `health`, `history` | The state that a receiver shows, and the part of it that outlives a restart |
//!
//! Invariant: a broker hears that a message is safe only after the bus has synced it, and a
//! publisher only after the broker has confirmed it. A crash can repeat a message, never lose one.
//! `interop/backends` checks this against real servers.

mod backends;
pub mod connector;
mod health;
mod history;
mod inbound;
mod intake;
mod link;
mod loop_detection;
mod outbound;
mod owner;
mod registry;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::Org;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub use self::backends::{Audience, Backend, BackendInfo};
pub(crate) use self::registry::REGISTRY_STREAM;
use self::{backends::Backends, link::Link};
use crate::error::{Error, Result};
use crate::topics::{BindingStatus as Status, Bound, Topic};
use crate::{Binding, BindingInfo, BindingState, Queue, TopicInfo, TopicName};

/// How long making a binding waits for its first connection.
const FIRST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(12);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub(crate) struct Bindings {
    backends: Backends,
    instance: u64,
    links: Mutex<HashMap<(Org, TopicName), Arc<Link>>>,
}

impl Bindings {
    pub(crate) fn new(backends: BTreeMap<String, Backend>) -> Self {
        Self {
            backends: Backends(backends),
            instance: fastrand::u64(..),
            links: Mutex::default(),
        }
    }

    pub(crate) fn stop_all_of(&self, org: &Org) {
        let mut links = self.links.lock();
        let own = links.extract_if(|(owner, _), _| owner.without_scratch() == *org);
        own.for_each(|(_, link)| link.stop.cancel());
    }

    /// Stops the link of a binding that this record no longer has.
    pub(crate) fn stop_if_unbound(&self, topic: &Topic) {
        let key = (topic.org.clone(), topic.name.clone());
        if let Some(link) = self.links.lock().get(&key)
            && link.revision < topic.revision
            && !link.serves(topic)
        {
            link.stop.cancel();
        }
    }
}

impl Queue {
    /// The kinds of the backends that this instance was started with.
    pub fn backend_kinds(&self) -> BTreeSet<&'static str> {
        self.0.bindings.backends.kinds()
    }

    /// The backends that an org may bind topics to, by name.
    pub fn backends(&self, org: &Org) -> Vec<BackendInfo> {
        self.0.bindings.backends.describe(org)
    }

    /// Whether its receiver is failing, or this instance's sending. It connects to nothing.
    pub(crate) async fn is_binding_failing(&self, topic: &Topic, bound: &Bound) -> Result<bool> {
        let key = (topic.org.clone(), topic.name.clone());
        let sending =
            (self.0.bindings.links.lock().get(&key)).map(|link| link.sending.borrow().state);
        let receiving = self.receiver_status(topic, bound).await?.state;
        Ok([sending, Some(receiving)].contains(&Some(BindingState::Failing)))
    }

    /// Checks and registers a binding that is about to be written to its topic's record.
    pub(crate) async fn admit_binding(
        &self,
        org: &Org,
        topic: &TopicName,
        binding: &Binding,
    ) -> Result<()> {
        self.0.bindings.backends.resolve(org, topic, binding)?;
        self.register_binding(org, topic).await
    }

    /// Describes a topic once its binding has connected or failed to, so that a caller who sees
    /// `active` knows that nothing sent to the broker from now on is missed.
    pub(crate) async fn describe_when_connected(
        &self,
        org: &Org,
        name: &TopicName,
    ) -> Result<TopicInfo> {
        let deadline = Instant::now() + FIRST_CONNECTION_TIMEOUT;
        while Instant::now() < deadline
            && !self.0.shutdown.is_cancelled()
            && let Some(topic) = self.find(org, name).await?
            && let Some(binding) = self.describe_binding(&topic).await?
            && binding.state == BindingState::Connecting
        {
            sleep(POLL_INTERVAL).await;
        }
        self.topic(org, name).await
    }

    pub(crate) async fn describe_binding(&self, topic: &Topic) -> Result<Option<BindingInfo>> {
        let Some(bound) = &topic.record.binding else {
            return Ok(None);
        };
        let status = match self.link(topic, bound) {
            Err(Error::BackendUnavailable(reason)) => Status::failing(reason),
            Err(_) => Status::default(),
            Ok(link) => {
                let sending = link.sending.borrow().clone();
                if sending.state == BindingState::Failing || !bound.binding.direction.receives() {
                    sending
                } else {
                    self.receiver_status(topic, bound).await?
                }
            }
        };
        let resolved = (self.0.bindings.backends).resolve(&topic.org, &topic.name, &bound.binding);
        Ok(Some(BindingInfo {
            outside_name: resolved.ok().map(|(_, route)| route.name),
            ..status.shown_with(&bound.binding)
        }))
    }
}
