//! The topic records that this instance has read lately.
//!
//! A change is announced to all instances, and one that misses the announcement is behind for at
//! most [`FRESH_FOR`]. Being behind means old settings, never a lost message.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use buslane_bus::{Org, Outgoing, Owner, qualify};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::{Instant, sleep};

use super::Topic;
use crate::error::Result;
use crate::{Queue, TopicName};

const CACHED_TOPICS: NonZeroUsize = NonZeroUsize::new(16 * 1024).expect("not zero");
const FRESH_FOR: Duration = Duration::from_secs(5);
const CHANGES: &str = "buslane.queue.changed";

pub(crate) struct Cache(Mutex<LruCache<(Org, TopicName), Arc<Slot>>>);

/// The place of one topic's name in the cache.
#[derive(Default)]
pub(super) struct Slot {
    edit_lock: Arc<tokio::sync::Mutex<()>>,
    cached: Mutex<Cached>,
    changed: Notify,
}

#[derive(Default)]
struct Cached {
    topic: Option<Arc<Topic>>,
    fresh_until: Option<Instant>,
    /// Rises with each change, so that a read which one overtook is not taken for fresh.
    generation: u64,
}

impl Cache {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(CACHED_TOPICS)))
    }

    pub(super) fn slot(&self, org: &Org, name: &TopicName) -> Arc<Slot> {
        let key = (org.clone(), name.clone());
        self.0.lock().get_or_insert(key, Arc::default).clone()
    }

    pub(super) fn expire(&self, org: &Org, name: &TopicName) {
        if let Some(slot) = self.0.lock().peek(&(org.clone(), name.clone())) {
            let mut cached = slot.cached.lock();
            cached.fresh_until = None;
            cached.generation += 1;
            slot.changed.notify_waiters();
        }
    }

    /// Drops an org's topics, with what the instance knew of them.
    pub(crate) fn forget(&self, org: &Org) {
        let slots = self.0.lock();
        for (_, slot) in slots
            .iter()
            .filter(|((owner, _), _)| owner.without_scratch() == *org)
        {
            let mut cached = slot.cached.lock();
            (cached.topic, cached.fresh_until) = (None, None);
            cached.generation += 1;
            slot.changed.notify_waiters();
        }
    }
}

impl Slot {
    pub(super) fn fresh(&self) -> Option<Arc<Topic>> {
        let cached = self.cached.lock();
        let is_fresh = cached.fresh_until > Some(Instant::now());
        cached.topic.as_ref().filter(|_| is_fresh).cloned()
    }

    /// The topic as it was last read, and the generation to give to [`Self::fill`].
    pub(super) fn last(&self) -> (Option<Arc<Topic>>, u64) {
        let cached = self.cached.lock();
        (cached.topic.clone(), cached.generation)
    }

    /// Takes what a read found, unless the topic has changed since `generation`.
    pub(super) fn fill(&self, mut topic: Option<Topic>, generation: u64) -> Option<Arc<Topic>> {
        let mut cached = self.cached.lock();
        if let (Some(new), Some(old)) = (&mut topic, &cached.topic)
            && new.record.incarnation == old.record.incarnation
        {
            new.activity = old.activity.clone();
        }
        let topic = topic.map(Arc::new);
        if cached.generation == generation {
            cached.topic = topic.clone();
            cached.fresh_until = Some(Instant::now() + FRESH_FOR);
        }
        topic
    }
}

impl Queue {
    /// Keeps this instance from racing itself over a topic. Nothing depends on it for safety.
    pub(crate) async fn edit_lock(&self, org: &Org, name: &TopicName) -> OwnedMutexGuard<()> {
        let lock = self.0.cache.slot(org, name).edit_lock.clone();
        lock.lock_owned().await
    }

    /// Ends when a topic is made, changed or deleted after this call. It can miss a change.
    pub(crate) fn next_change(
        &self,
        org: &Org,
        name: &TopicName,
    ) -> impl Future<Output = ()> + use<> {
        let slot = self.0.cache.slot(org, name);
        let (_, generation) = slot.last();
        async move {
            let changed = slot.changed.notified();
            if slot.last().1 == generation {
                changed.await;
            }
        }
    }

    /// The change stands whether or not the others hear of it.
    pub(super) async fn announce_change(&self, org: &Org, name: &TopicName) -> Result<()> {
        let change = Outgoing::new(qualify(Owner::Platform, CHANGES)?, format!("{org} {name}"));
        drop(self.0.bus.publish(change).await);
        Ok(())
    }

    /// Hears of the changes that other instances make, until shutdown.
    pub(crate) async fn follow_changes(self) {
        let follow = async {
            loop {
                if let Err(error) = self.receive_changes().await {
                    tracing::debug!(?error, "cannot follow changes to topics");
                }
                sleep(Duration::from_secs(1)).await;
            }
        };
        self.0.shutdown.run_until_cancelled(follow).await;
    }

    async fn receive_changes(&self) -> Result<()> {
        let filter = qualify(Owner::Platform, CHANGES)?;
        let mut changes = self.0.bus.subscribe(&filter, None).await?;
        while let Some(change) = changes.recv().await {
            let text = String::from_utf8_lossy(&change.payload);
            if let Some((org, name)) = text.split_once(' ')
                && let (Ok(org), Ok(name)) = (Org::from_stored(org), TopicName::new(name))
            {
                self.0.cache.expire(&org, &name);
                self.0.timers.notify();
            }
        }
        Ok(())
    }
}
