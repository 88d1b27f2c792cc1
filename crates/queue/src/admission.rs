//! Asking the quotas about what the engine stores on an org's behalf.
//!
//! A tenant's own publishes are admitted before they reach the engine. What comes in from a
//! backend, the copies that settling makes, and the messages of schedules are admitted here.

use std::sync::Arc;

use async_trait::async_trait;
use buslane_bus::Org;
use futures_util::future::BoxFuture;

use crate::error::{Error, Result};
use crate::{NewMessage, Queue, Storage, TopicName};

/// Decides whether an org has space for a write.
#[async_trait]
pub trait Admission: Send + Sync {
    /// How the org would stand after the write.
    async fn admit(&self, org: &Org, write: Write) -> Headroom;

    /// Runs `publish` if the org may store `message`, and may make `topic` should that not exist.
    /// By default it may.
    async fn admit_publish(
        &self,
        _org: &Org,
        _topic: &TopicName,
        _message: &NewMessage,
        publish: BoxFuture<'_, ()>,
    ) -> std::result::Result<(), Error> {
        publish.await;
        Ok(())
    }
}

/// Messages that the engine is about to store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Write {
    /// Where they come from.
    pub source: Source,
    /// Where they will live.
    pub storage: Storage,
    /// How many there are.
    pub messages: usize,
    /// Their headers and bodies together.
    pub bytes: usize,
}

/// Where the messages of a [`Write`] come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// An outside broker. They are stored only within the quota.
    Backend,
    /// The org's own topics, as dead letters or redrives. They may use the overdraft.
    Copy,
}

/// How an org stands against its quotas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Headroom {
    /// The write fits.
    WithinQuota,
    /// It is over a quota, but within the overdraft that settling may use.
    Overdraft,
    /// It is over the overdraft too.
    Exhausted,
}

/// The [`Admission`] behind [`Queue::gate_inbound`].
struct InboundOnly<Check>(Check);

#[async_trait]
impl<Check, Answer> Admission for InboundOnly<Check>
where
    Check: Fn(Org, Storage, usize, usize) -> Answer + Send + Sync,
    Answer: Future<Output = bool> + Send,
{
    async fn admit(&self, org: &Org, write: Write) -> Headroom {
        let has_room = || self.0(org.clone(), write.storage, write.messages, write.bytes);
        match write.source == Source::Copy || has_room().await {
            true => Headroom::WithinQuota,
            false => Headroom::Exhausted,
        }
    }
}

impl Queue {
    /// Has the engine ask `admission` before it stores for an org. Only the first call of this or
    /// of [`Self::gate_inbound`] counts.
    pub fn set_admission(&self, admission: Arc<dyn Admission>) {
        drop(self.0.admission.set(admission));
        self.0.scheduler.has_admission.notify_one();
    }

    /// Has every batch from a backend wait until `has_room` says that the org may store so many
    /// messages and bytes. Only the first call counts.
    pub fn gate_inbound<Answer: Future<Output = bool> + Send + 'static>(
        &self,
        has_room: impl Fn(Org, Storage, usize, usize) -> Answer + Send + Sync + 'static,
    ) {
        self.set_admission(Arc::new(InboundOnly(has_room)));
    }

    /// Runs work that publishes `message`, unless a quota would refuse that to the org itself.
    pub(crate) async fn with_admission<T: Send>(
        &self,
        org: &Org,
        topic: &TopicName,
        message: &NewMessage,
        work: impl Future<Output = Result<T>> + Send,
    ) -> Result<T> {
        let Some(admission) = self.0.admission.get() else {
            return work.await;
        };
        let mut outcome = Err(Error::OverQuota);
        let publish = Box::pin(async { outcome = work.await });
        (admission.admit_publish(org, topic, message, publish)).await?;
        outcome
    }

    pub(crate) async fn headroom(&self, org: &Org, write: Write) -> Headroom {
        match self.0.admission.get() {
            Some(admission) => admission.admit(org, write).await,
            None => Headroom::WithinQuota,
        }
    }
}
