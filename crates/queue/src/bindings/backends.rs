//! The operator's backends, who may use each, and the outside names of a binding.
//!
//! Invariant: two pairs of org and topic never derive the same name, and no name that a tenant
//! gives begins as a derived one does. That is all that keeps orgs apart on a shared broker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use buslane_bus::Org;
use serde::Serialize;
use utoipa::ToSchema;

use super::connector::{Connector, Route};
use crate::error::{Error, Result};
use crate::{Binding, TopicName};

const DEFAULT_PREFIX: &str = "buslane";
const MAX_PREFIX_LENGTH: usize = 16;
const DEFAULT_MAX_BACKLOG: u64 = 10_000;

/// Who may bind topics to a backend.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Audience {
    /// One org, which may choose outside names.
    Dedicated(Org),
    /// These orgs, under derived names.
    Shared(Vec<Org>),
    /// Every org, under derived names.
    Everyone,
}

/// An outside broker that topics can be bound to.
#[derive(Clone)]
pub struct Backend {
    pub(super) connector: Arc<dyn Connector>,
    audience: Audience,
    prefix: String,
    pub(super) max_backlog: u64,
}

impl Backend {
    /// A backend with the default prefix and bound.
    pub fn new(connector: Arc<dyn Connector>, audience: Audience) -> Self {
        Self {
            connector,
            audience,
            prefix: DEFAULT_PREFIX.to_owned(),
            max_backlog: DEFAULT_MAX_BACKLOG,
        }
    }

    /// Derived names begin with this instead of `buslane`.
    pub fn with_prefix(mut self, prefix: &str) -> Result<Self> {
        if prefix.len() > MAX_PREFIX_LENGTH
            || !prefix.starts_with(|first: char| first.is_ascii_alphabetic())
            || !prefix.bytes().all(|byte| byte.is_ascii_alphanumeric())
        {
            return Err(Error::invalid(format!(
                "prefix is 1 to {MAX_PREFIX_LENGTH} letters and digits, the first a letter"
            )));
        }
        prefix.clone_into(&mut self.prefix);
        Ok(self)
    }

    /// A topic receives nothing while its backlog is this many messages: 10000. Zero is no bound.
    pub fn with_max_backlog(mut self, messages: u64) -> Self {
        self.max_backlog = messages;
        self
    }

    fn admits(&self, org: &Org) -> bool {
        match &self.audience {
            Audience::Dedicated(owner) => owner == org,
            Audience::Shared(orgs) => orgs.contains(org),
            Audience::Everyone => true,
        }
    }
}

/// A backend, as an org that may use it sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = QueueBackend)]
#[non_exhaustive]
pub struct BackendInfo {
    /// What a binding calls it.
    pub name: String,
    /// The kind of broker, such as `kafka`.
    pub kind: &'static str,
    /// Whether it is this org's alone, so that a binding may choose its outside name.
    pub dedicated: bool,
}

#[derive(Default)]
pub(super) struct Backends(pub(super) BTreeMap<String, Backend>);

impl Backends {
    pub(super) fn kinds(&self) -> BTreeSet<&'static str> {
        let backends = self.0.values();
        backends.map(|backend| backend.connector.kind()).collect()
    }

    pub(super) fn describe(&self, org: &Org) -> Vec<BackendInfo> {
        let admitting = self.0.iter().filter(|(_, backend)| backend.admits(org));
        Vec::from_iter(admitting.map(|(name, backend)| BackendInfo {
            name: name.clone(),
            kind: backend.connector.kind(),
            dedicated: matches!(backend.audience, Audience::Dedicated(_)),
        }))
    }

    /// Checks a binding. It is checked at every start too, since the configuration may change.
    pub(super) fn resolve(
        &self,
        org: &Org,
        topic: &TopicName,
        binding: &Binding,
    ) -> Result<(&Backend, Route)> {
        let backend = (self.0.get(&binding.backend))
            .filter(|backend| backend.admits(org))
            .ok_or_else(|| Error::invalid("binding.backend: this org has no such backend"))?;
        let derived = derive(&backend.prefix, org.as_str(), topic.as_str());
        let Some(name) = &binding.name else {
            backend.connector.check_name(&derived).map_err(|rule| {
                let length = derived.len();
                Error::invalid(format!(
                    "binding: the name derived from the org and the topic has {length} characters and does not fit; {rule}"
                ))
            })?;
            return Ok((backend, Route::new(&derived, &derived)));
        };
        let refuse = |rule: &str| Error::invalid(format!("binding.name: {rule}"));
        if !matches!(backend.audience, Audience::Dedicated(_)) {
            return Err(refuse("only a backend dedicated to one org takes a name"));
        }
        if self.looks_derived(name) {
            return Err(refuse("names that begin like derived ones are reserved"));
        }
        backend.connector.check_name(name).map_err(refuse)?;
        // A reader is tied to what it reads, so another outside name needs another reader. No org
        // is empty, so no derived name has this shape.
        let hash = digest(&SHA256, format!("{derived} {name}").as_bytes());
        let hash = hash.as_ref()[..16].iter().map(|byte| format!("{byte:02x}"));
        let reader = format!("{}--{}", backend.prefix, hash.collect::<String>());
        Ok((backend, Route::new(name, reader)))
    }

    /// Every backend's prefix counts, since two backends may be one broker.
    fn looks_derived(&self, name: &str) -> bool {
        let prefixes = self.0.values().map(|backend| backend.prefix.as_str());
        name.split_once('-').is_some_and(|(first, _)| {
            let mut prefixes = prefixes.chain([DEFAULT_PREFIX]);
            prefixes.any(|prefix| prefix.eq_ignore_ascii_case(first))
        })
    }
}

/// `prefix-org-topic`, in the alphabet that every broker takes. Neither the prefix nor the escaped
/// org holds a dash, and `_` begins every escape, so the name can be read back in one way only.
fn derive(prefix: &str, org: &str, topic: &str) -> String {
    let escape = |name: &str| name.replace('_', "__").replace('.', "_d");
    let org = escape(org).replace('-', "_h").replace('+', "_p");
    format!("{prefix}-{org}-{}", escape(topic))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn no_two_pairs_derive_one_name() {
        let mut words = vec![String::new()];
        for _ in 0..3 {
            let longer = |word: &String| {
                "dhpD_-.+"
                    .chars()
                    .map(|last| format!("{word}{last}"))
                    .collect::<Vec<_>>()
            };
            words = words
                .iter()
                .flat_map(longer)
                .chain([String::new()])
                .collect();
        }
        let mut seen = HashMap::new();
        for org in words.iter().filter(|org| Org::from_stored(org).is_ok()) {
            for topic in words.iter().filter(|topic| TopicName::new(topic).is_ok()) {
                let name = derive("b", org, topic);
                assert!(!name.contains(['.', '+']), "{name}");
                assert_eq!(seen.insert(name, (org, topic)), None, "{org} {topic}");
            }
        }
        assert!(seen.len() > 50_000);
    }

    #[test]
    fn derived_names_stay_as_released() {
        assert_eq!(derive("buslane", "acme", "jobs"), "buslane-acme-jobs");
        assert_eq!(derive("p", "a-b_c", "x-y_z.dlq"), "p-a_hb__c-x-y__z_ddlq");
    }
}
