//! Which instance runs which trigger.
//!
//! A registry lists the triggers of all orgs, and an [`Assignment`] divides them among the
//! instances. Nothing of that is stored, so an idle trigger costs no write.
//!
//! Instances may disagree for a moment, and a notice may be lost. The first lets a trigger exceed
//! its concurrency and the second delays it, but the group still gives each message to one holder.

use std::collections::HashMap;
use std::time::Duration;

use buslane_bus::coordination::{Assignment, Entry, Registry};
use buslane_bus::{Bus, Org, Outgoing, Owner, Reserve, Subject, qualify};
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::catalog::Key;
use super::record::derive;
use super::runner::Runner;
use super::settings::TriggerName;
use super::{Triggers, hexadecimal};
use crate::error::Result;
use crate::names::Id;

pub(crate) const REGISTRY_STREAM: &str = "buslane_queue_triggers";
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How often the registry is checked for entries whose notice was lost.
const POLL_INTERVAL: Duration = Duration::from_secs(15);

/// What instances tell each other, on the subject that also carries their heartbeats.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Notice {
    Changed(String, TriggerName),
    /// A manual run has settled the message at this consumer and sequence.
    Settled(Id, u64),
}

#[derive(Serialize, Deserialize)]
struct Registered {
    org: String,
    name: TriggerName,
    id: Id,
}

/// This instance's runners.
pub(super) struct Supervisor {
    /// Deployments that share a bus but not a secret cannot run each other's triggers.
    deployment: String,
    notices: Subject,
    assignment: Assignment,
    has_triggers: watch::Sender<bool>,
    /// Sending on one makes its runner read its trigger again.
    runners: Mutex<HashMap<Key, watch::Sender<()>>>,
    tasks: TaskTracker,
}

impl Supervisor {
    pub(super) fn new(bus: &Bus, secret: &[u8; 32]) -> Self {
        let deployment = hexadecimal(&derive(secret, "buslane trigger deployment").as_ref()[..8]);
        let notices = format!("buslane.queue.trigger_news.{deployment}");
        let notices: Subject = qualify(Owner::Platform, &notices).expect("a fixed stem and digits");
        Self {
            deployment,
            assignment: Assignment::new(bus.clone(), notices.clone()),
            notices,
            has_triggers: watch::Sender::new(false),
            runners: Mutex::default(),
            tasks: TaskTracker::new(),
        }
    }

    /// Whether this instance is the one to run a trigger.
    pub(super) fn owns(&self, key: &Key) -> bool {
        (self.assignment).owns(&[key.org.as_str(), key.name.as_str()])
    }

    /// Forgets a runner that has nothing left to do, unless its trigger has changed meanwhile.
    pub(super) fn remove_runner(&self, key: &Key, changes: &watch::Receiver<()>) -> bool {
        let mut runners = self.runners.lock();
        let is_done = !changes.has_changed().unwrap_or(false);
        if is_done {
            runners.remove(key);
        }
        is_done
    }

    /// Has each of an org's runners read its trigger again.
    pub(super) fn notify_runners_of(&self, org: &Org) {
        let runners = self.runners.lock();
        let own = runners
            .iter()
            .filter(|(key, _)| key.org.without_scratch() == *org);
        own.for_each(|(_, runner)| runner.send_replace(()));
    }

    fn registry_key(&self, key: &Key) -> String {
        format!("{}.{}.{}", self.deployment, key.org, key.name)
    }
}

impl Triggers {
    fn registry(&self) -> Result<Registry> {
        let (stream, root) = (REGISTRY_STREAM, "buslane.queue.trigger");
        Ok(Registry::new(&self.queue().0.bus, stream, root)?)
    }

    /// Lists a trigger, so that instances find it when they start.
    pub(super) async fn register(&self, key: &Key, id: Id, reserve: Option<Reserve>) -> Result<()> {
        let entry = Registered {
            org: key.org.to_string(),
            name: key.name.clone(),
            id,
        };
        let (registry, key) = (self.registry()?, self.0.supervisor.registry_key(key));
        Ok((registry.with_reserve(reserve).register(&key, &entry)).await?)
    }

    pub(super) async fn unregister(&self, key: &Key, id: Id) -> Result<()> {
        let (registry, key) = (self.registry()?, self.0.supervisor.registry_key(key));
        let is_same = |entry: &Registered| entry.id == id;
        Ok(registry.unregister_if(&key, is_same).await?)
    }

    /// For a trigger without a record: returns whether its entry is gone too.
    pub(super) async fn unregister_orphan(&self, key: &Key) -> Result<bool> {
        let (registry, key) = (self.registry()?, self.0.supervisor.registry_key(key));
        Ok(registry.unregister_orphan(&key).await?)
    }

    pub(super) async fn announce_change(&self, key: &Key) {
        let notice = Notice::Changed(key.org.to_string(), key.name.clone());
        self.announce(&notice).await;
    }

    /// Tells every instance, this one included. Whoever misses it finds out later.
    pub(super) async fn announce(&self, notice: &Notice) {
        if let Ok(json) = serde_json::to_vec(notice) {
            let message = Outgoing::new(self.0.supervisor.notices.clone(), json);
            drop(self.queue().0.bus.publish(message).await);
        }
    }

    /// Runs this instance's triggers until shutdown, and then hands them to the others.
    pub(super) async fn supervise(self) {
        let supervisor = &self.0.supervisor;
        let has_work = async {
            let mut has_triggers = supervisor.has_triggers.subscribe();
            drop(has_triggers.wait_for(|has| *has).await);
        };
        let assignment = supervisor.assignment.run(has_work);
        let work =
            async { tokio::join!(self.follow_notices(), assignment, self.follow_registry()) };
        self.queue().0.shutdown.run_until_cancelled(work).await;
        supervisor.tasks.close();
        supervisor.tasks.wait().await;
        if *supervisor.has_triggers.borrow() {
            supervisor.assignment.leave().await;
        }
    }

    /// Has a trigger read again by its runner, which is started if it should be here.
    fn notify_runner(&self, org: &str, name: TriggerName) {
        let (supervisor, Ok(org)) = (&self.0.supervisor, Org::from_stored(org)) else {
            return;
        };
        (supervisor.has_triggers).send_if_modified(|has| !std::mem::replace(has, true));
        let (key, mut runners) = (Key { org, name }, supervisor.runners.lock());
        if let Some(runner) = runners.get(&key) {
            runner.send_replace(());
        } else if supervisor.owns(&key) {
            let (sender, changes) = watch::channel(());
            runners.insert(key.clone(), sender);
            (supervisor.tasks).spawn(Runner::new(self.clone(), key, changes).run());
        }
    }

    async fn follow_notices(&self) {
        loop {
            if let Err(error) = self.receive_notices().await {
                tracing::debug!(?error, "cannot follow changes to triggers");
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn receive_notices(&self) -> Result<()> {
        let filter = self.0.supervisor.notices.clone().into();
        let mut notices = self.queue().0.bus.subscribe(&filter, None).await?;
        while let Some(message) = notices.recv().await {
            match serde_json::from_slice(&message.payload) {
                Ok(Notice::Changed(org, name)) => self.notify_runner(&org, name),
                Ok(Notice::Settled(consumer, sequence)) => {
                    self.0.waiting_runs.notify(consumer, sequence);
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    async fn follow_registry(&self) {
        let mut cursor = 0;
        loop {
            let pause = match self.read_registry(&mut cursor).await {
                Ok(()) => POLL_INTERVAL,
                Err(error) => {
                    tracing::debug!(?error, "cannot read the registry of triggers");
                    RETRY_INTERVAL
                }
            };
            let reassigned = self.0.supervisor.assignment.changed();
            if timeout(pause, reassigned).await.is_ok() {
                cursor = 0;
            }
        }
    }

    /// Notifies the runner of every trigger that was registered after `cursor`.
    async fn read_registry(&self, cursor: &mut u64) -> Result<()> {
        let keys = format!("{}.*.*", self.0.supervisor.deployment);
        let notify = |entry: Entry<Bytes>| {
            if let Ok(Registered { org, name, .. }) = entry.parse().map(|entry| entry.value) {
                self.notify_runner(&org, name);
            }
        };
        Ok(self.registry()?.read(&keys, cursor, notify).await?)
    }
}
