//! What the operator has set for single orgs: a registry, of which every instance keeps a copy.
//!
//! An instance reads it before it serves, and again whenever it hears of a change. An entry is never
//! removed, so one who reads on from the last revision misses nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{ABSENT, Entry, State};
use crate::{Backoff, Bus, Error, Org, Reserve};

/// The platform stream that holds the registry.
pub const ORGS_STREAM: &str = "buslane_orgs";
/// A later one is refused.
const VERSION: u32 = 1;
/// A change is heard before it is stored, so reads follow it at growing intervals. On a cluster it
/// can be missed.
const POLL_ON_CLUSTER: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(1));
const POLL_ON_NODE: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_secs(3600));

/// One org's entry. The default is what an org without one has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct OrgSettings {
    /// Limits by their quotas' names, above the configuration's. `None` is unlimited.
    pub quotas: BTreeMap<String, Option<u64>>,
    /// Whether the operator has suspended it.
    pub suspended: bool,
    /// Names the command whose import into it has begun and not ended, which suspends it too.
    pub importer: Option<String>,
}

impl OrgSettings {
    /// Whether it is suspended for either reason.
    pub fn is_closed(&self) -> bool {
        self.suspended || self.importer.is_some()
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    settings: OrgSettings,
}

fn parse(entry: Entry<Bytes>) -> Result<OrgSettings, Error> {
    let Stored { version, settings } = entry.parse()?.value;
    (version <= VERSION)
        .then_some(settings)
        .ok_or(Error::Unreadable)
}

type Listener = Box<dyn Fn(&Org, &OrgSettings) + Send + Sync>;

/// This instance's copy, which clones share. It is empty until it is refreshed.
#[derive(Clone)]
pub struct Orgs(Arc<Inner>);

struct Inner {
    bus: Bus,
    settings: RwLock<HashMap<Org, OrgSettings>>,
    /// The revision of the last entry that was read.
    cursor: tokio::sync::Mutex<u64>,
    listeners: Mutex<Vec<Listener>>,
}

impl Orgs {
    /// This sends nothing.
    pub fn new(bus: &Bus) -> Self {
        Self(Arc::new(Inner {
            bus: bus.clone(),
            settings: RwLock::default(),
            cursor: tokio::sync::Mutex::default(),
            listeners: Mutex::default(),
        }))
    }

    fn state(&self) -> Result<State, Error> {
        // Suspending or limiting an org is one way to deal with a full disk.
        let state = State::of_platform(&self.0.bus, ORGS_STREAM, "buslane.org")?;
        Ok(state.with_reserve(Reserve::Free))
    }

    /// An org's entry.
    pub fn get(&self, org: &Org) -> OrgSettings {
        self.0.settings.read().get(org).cloned().unwrap_or_default()
    }

    /// Whether an org, or the org of a scratch namespace, is suspended.
    pub fn is_closed(&self, org: &Org) -> bool {
        let settings = self.0.settings.read();
        (settings.get(&org.without_scratch())).is_some_and(OrgSettings::is_closed)
    }

    /// The orgs for which anything is set.
    pub fn names(&self) -> Vec<Org> {
        self.0.settings.read().keys().cloned().collect()
    }

    /// Calls `listener` with each entry that there is, and then after each change. It must not wait.
    pub fn listen(&self, listener: impl Fn(&Org, &OrgSettings) + Send + Sync + 'static) {
        let mut listeners = self.0.listeners.lock();
        self.names()
            .iter()
            .for_each(|org| listener(org, &self.get(org)));
        listeners.push(Box::new(listener));
    }

    /// Changes an org's entry, and returns it. Every instance's listeners hear of it, even if it
    /// stays the same, and this one's have when this returns.
    pub async fn update(
        &self,
        org: &Org,
        change: impl Fn(&mut OrgSettings),
    ) -> Result<OrgSettings, Error> {
        let state = self.state()?;
        // On a cluster a subscriber hides that no stream took a write.
        state.create_stream().await?;
        loop {
            let entry = state.newest_bytes(org.as_str()).await?;
            let revision = entry.as_ref().map_or(ABSENT, |entry| entry.revision);
            let mut settings = entry.map(parse).transpose()?.unwrap_or_default();
            change(&mut settings);
            let (version, key) = (VERSION, org.as_str());
            let stored = Stored { version, settings };
            if state.put_if(key, &stored, revision).await?.is_some() {
                return self.refresh().await.map(|()| stored.settings);
            }
        }
    }

    /// Reads what has changed.
    pub async fn refresh(&self) -> Result<(), Error> {
        let (state, mut cursor) = (self.state()?, self.0.cursor.lock().await);
        loop {
            let page = state.page("*", *cursor).await?;
            if page.is_empty() {
                return Ok(());
            }
            for entry in page {
                *cursor = entry.revision;
                let Ok(org) = crate::org(entry.name()) else {
                    continue;
                };
                let settings = parse(entry).unwrap_or_else(|_| {
                    tracing::error!(%org, "the org's settings are unreadable, so it is suspended");
                    let suspended = true;
                    OrgSettings {
                        suspended,
                        ..OrgSettings::default()
                    }
                });
                self.apply(org, settings);
            }
        }
    }

    fn apply(&self, org: Org, settings: OrgSettings) {
        let listeners = self.0.listeners.lock();
        match settings == OrgSettings::default() {
            true => self.0.settings.write().remove(&org),
            false => (self.0.settings.write()).insert(org.clone(), settings.clone()),
        };
        listeners
            .iter()
            .for_each(|listener| listener(&org, &settings));
    }

    /// Returns once the copy is complete, and keeps it so until `shutdown`.
    pub async fn follow(&self, shutdown: CancellationToken) -> Result<(), Error> {
        let (orgs, bus, filter) = (self.clone(), self.0.bus.clone(), self.state()?.filter("*")?);
        let mut changes = bus.subscribe(&filter, None).await?;
        self.refresh().await?;
        let mut poll = if bus.is_embedded() {
            POLL_ON_NODE
        } else {
            POLL_ON_CLUSTER
        };
        tokio::spawn(shutdown.run_until_cancelled_owned(async move {
            loop {
                let pause = poll.next_delay();
                match timeout(pause, changes.recv()).await {
                    Ok(Some(_)) => poll.reset(),
                    Ok(None) => {
                        sleep(pause.min(Duration::from_secs(1))).await;
                        changes = bus.subscribe(&filter, None).await.unwrap_or(changes);
                    }
                    Err(_) => {}
                }
                if let Err(error) = orgs.refresh().await {
                    tracing::debug!(%error, "cannot read the settings of orgs");
                }
            }
        }));
        Ok(())
    }
}
