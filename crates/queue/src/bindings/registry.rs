//! The registry of all orgs' bindings, by which instances find them.

use std::time::Duration;

use buslane_bus::Org;
use buslane_bus::coordination::{Entry, Registry};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::history::history_key;
use super::owner::lease_key;
use crate::error::{Error, Result};
use crate::{Queue, TopicName};

pub(crate) const REGISTRY_STREAM: &str = "buslane_queue_bindings";
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// Each holds up to two connections.
const MAX_BINDINGS_PER_ORG: usize = 100;

#[derive(Serialize, Deserialize)]
struct Registered {
    org: String,
    topic: TopicName,
}

fn key(org: &Org, topic: &TopicName) -> String {
    format!("{org}.{}", topic.as_token())
}

fn parse(entry: Entry<Bytes>) -> Option<(Org, TopicName)> {
    let Registered { org, topic } = entry.parse().ok()?.value;
    Some((Org::from_stored(&org).ok()?, topic))
}

impl Queue {
    fn binding_registry(&self) -> Result<Registry> {
        let (stream, root) = (REGISTRY_STREAM, "buslane.queue.binding");
        Ok(Registry::new(&self.0.bus, stream, root)?)
    }

    pub(crate) async fn register_binding(&self, org: &Org, topic: &TopicName) -> Result<()> {
        self.check_binding_count(org, topic).await?;
        let entry = Registered {
            org: org.to_string(),
            topic: topic.clone(),
        };
        let registry = self.binding_registry()?;
        Ok(registry.register(&key(org, topic), &entry).await?)
    }

    async fn check_binding_count(&self, org: &Org, new: &TopicName) -> Result<()> {
        let entries = self.registered_bindings(org.as_str()).await?;
        if entries.len() < MAX_BINDINGS_PER_ORG {
            return Ok(());
        }
        let mut others = 0;
        for (_, name) in entries {
            let topic = self.find(org, &name).await?;
            let is_bound = topic.is_some_and(|topic| topic.record.binding.is_some());
            others += usize::from(is_bound && name != *new);
        }
        if others >= MAX_BINDINGS_PER_ORG {
            return Err(Error::TooManyBindings(MAX_BINDINGS_PER_ORG));
        }
        Ok(())
    }

    /// The entries of one org, or with `*` of all.
    async fn registered_bindings(&self, org: &str) -> Result<Vec<(Org, TopicName)>> {
        let (keys, mut entries) = (format!("{org}.*"), Vec::new());
        let collect = |entry| entries.extend(parse(entry));
        (self.binding_registry()?.read(&keys, &mut 0, collect)).await?;
        Ok(entries)
    }

    /// Gives every registered binding a link on this instance, until shutdown.
    pub(crate) async fn follow_bindings(self) {
        let follow = async {
            while !self.0.bindings.backends.0.is_empty() {
                let entries = self.registered_bindings("*").await.unwrap_or_else(|error| {
                    tracing::debug!(?error, "cannot read the registry of bindings");
                    Vec::new()
                });
                for (org, name) in entries {
                    if let Err(error) = self.start_link(&org, &name).await {
                        tracing::debug!(?error, "cannot start a binding");
                    }
                }
                sleep(POLL_INTERVAL).await;
            }
        };
        self.0.shutdown.run_until_cancelled(follow).await;
    }

    async fn start_link(&self, org: &Org, name: &TopicName) -> Result<()> {
        if let Some(topic) = self.find(org, name).await?
            && let Some(bound) = &topic.record.binding
        {
            return self.link(&topic, bound).map(drop);
        }
        let registry = self.binding_registry()?;
        if registry.unregister_orphan(&key(org, name)).await? {
            for key in [lease_key(name), history_key(name)] {
                self.state(org)?.remove_all(&key, None).await?;
            }
        }
        Ok(())
    }
}
