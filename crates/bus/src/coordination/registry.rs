//! A platform-wide list. Entries are read in the order in which they were registered, so an
//! instance that remembers the last revision it saw reads each entry once.
//!
//! An object is registered before it is stored, so none is ever missing from its registry. An entry
//! can therefore outlive its object, or never get one.

use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Entry, State, age};
use crate::{Bus, Error, Filter, Reserve};

/// No instance takes this long between registering an object and storing it.
const MAX_CREATION_TIME: Duration = Duration::from_secs(120);

/// A list in a platform stream, with keys and patterns as in a [`State`].
#[derive(Clone)]
pub struct Registry(State);

impl Registry {
    /// The list in `stream`, on the subjects beneath `root`. The first entry makes the stream.
    pub fn new(bus: &Bus, stream: &str, root: &'static str) -> Result<Self, Error> {
        State::of_platform(bus, stream, root).map(Self)
    }

    /// The same registry, whose writes may use the disk's reserve.
    #[must_use]
    pub fn with_reserve(self, reserve: impl Into<Option<Reserve>>) -> Self {
        Self(self.0.with_reserve(reserve))
    }

    /// Makes the stream unless it exists. A registry that has subscribers needs this before
    /// [`Self::register`], since on a cluster a subscriber hides that no stream took a write.
    pub async fn create(&self) -> Result<(), Error> {
        self.0.create_stream().await
    }

    /// Adds an entry, or replaces the one with this key. It is durable when this returns.
    pub async fn register(&self, key: &str, value: &impl Serialize) -> Result<(), Error> {
        self.0.put(key, value).await.map(drop)
    }

    /// Removes the entry with this key if its value meets `condition`.
    pub async fn unregister_if<T: DeserializeOwned>(
        &self,
        key: &str,
        condition: impl FnOnce(&T) -> bool,
    ) -> Result<(), Error> {
        match self.0.newest::<T>(key).await? {
            Some(entry) if condition(&entry.value) => self.0.remove(entry.revision).await,
            _ => Ok(()),
        }
    }

    /// Removes an entry whose object does not exist, and returns whether the key now has none. A
    /// young entry stays, since its object may be on its way.
    pub async fn unregister_orphan(&self, key: &str) -> Result<bool, Error> {
        let Some(entry) = self.0.newest::<IgnoredAny>(key).await? else {
            return Ok(true);
        };
        let age = age(entry.written_at, self.0.now());
        if age.is_none_or(|age| age <= MAX_CREATION_TIME) {
            return Ok(false);
        }
        self.0.remove(entry.revision).await.map(|()| true)
    }

    /// Shows `visit` each matching entry that was registered after the revision `cursor`, and
    /// moves that on. Start with zero.
    pub async fn read(
        &self,
        keys: &str,
        cursor: &mut u64,
        mut visit: impl FnMut(Entry<Bytes>),
    ) -> Result<(), Error> {
        loop {
            let page = self.0.page(keys, *cursor).await?;
            let Some(last) = page.last() else {
                return Ok(());
            };
            *cursor = last.revision;
            page.into_iter().for_each(&mut visit);
        }
    }

    /// What to subscribe to, to hear of matching entries as they are registered.
    pub fn filter(&self, keys: &str) -> Result<Filter, Error> {
        self.0.filter(keys)
    }
}
