//! A trigger as it is stored among its org's state, and how a change becomes its next revision.
//!
//! The URL and the credentials are stored only encrypted, bound to the org and the trigger.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use buslane_bus::Org;
use serde::{Deserialize, Serialize};

use super::guard::parse_url;
use super::health::Status;
use super::openwop::{self, Version};
use super::settings::{Settle, Target, TargetKind, TriggerName, TriggerSettings};
use super::webhook;
use crate::error::{Error, Result, check_count, check_duration};
use crate::names::Id;
use crate::{GroupName, MessageFilter, StartAt, TopicName};

/// Covers the record, its secrets and the state of manual runs. A later one is refused.
/// Version 2 adds `new_since`, `filter` and a second secret, and a record without them is still version 1.
pub(super) const VERSION: u32 = 2;
const MAX_CONCURRENCY: usize = 1000;
const HOUR: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) version: u32,
    pub(super) config: Config,
    /// The incarnation of the group, if the trigger made it and so deletes it.
    pub(super) made_group: Option<Id>,
    /// What the OpenWOP host was found to speak. It is kept so that a retry takes the same route.
    pub(super) host_version: Option<Version>,
    pub(super) status: Status,
    /// Whoever reads this finishes the deletion.
    pub(super) deleted: bool,
}

/// The part that only the trigger's owner changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Config {
    /// Random, so a name that returns gives its runs other ids.
    pub(super) id: Id,
    pub(super) topic: TopicName,
    pub(super) group: GroupName,
    pub(super) kind: TargetKind,
    pub(super) workflow_id: Option<String>,
    /// The [`Secrets`], encrypted.
    pub(super) sealed: String,
    pub(super) concurrency: usize,
    pub(super) timeout_ms: u64,
    pub(super) backoff_ms: u64,
    pub(super) settle: Settle,
    pub(super) paused: bool,
    /// With `startAt: new`: when the trigger was given its group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) new_since: Option<u64>,
    /// Until when calls are signed with the previous secret too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) overlap_until: Option<u64>,
    /// The group applies it. It is kept here for any group that the trigger gets later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) filter: Option<Box<MessageFilter>>,
}

impl Config {
    /// The lowest version whose readers know all that it uses.
    pub(super) fn version(&self) -> u32 {
        match self.new_since.is_some() || self.overlap_until.is_some() || self.filter.is_some() {
            true => VERSION,
            false => 1,
        }
    }

    pub(super) fn start_at(&self) -> StartAt {
        self.new_since.map_or(StartAt::Beginning, |_| StartAt::New)
    }

    /// Applies `startAt` after the other settings. `old` is what they were applied to, if anything.
    pub(super) fn set_start(
        &mut self,
        old: Option<&Self>,
        wanted: Option<StartAt>,
        now: u64,
    ) -> Result<()> {
        let wanted = wanted.unwrap_or(self.start_at());
        if !old.is_some_and(|old| old.has_group_of(self)) {
            self.new_since = (wanted == StartAt::New).then_some(now);
        } else if wanted != self.start_at() {
            return Err(Error::invalid(
                "startAt is fixed while a trigger keeps its group; seek moves the group",
            ));
        }
        Ok(())
    }

    pub(super) fn has_group_of(&self, other: &Self) -> bool {
        self.reads(&other.topic, &other.group)
    }

    pub(super) fn reads(&self, topic: &TopicName, group: &GroupName) -> bool {
        self.topic == *topic && self.group == *group
    }
}

/// It is not `Debug`, so that it cannot reach a log. For many services the URL is the credential.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Secrets {
    pub(super) url: String,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) api_key: Option<String>,
    pub(super) signing_secret: Option<String>,
    /// The one that the last rotation replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) previous_secret: Option<String>,
}

pub(super) struct Cipher(hmac::Tag);

/// A key for one purpose, since the deployment's secret has several.
pub(super) fn derive(secret: &[u8; 32], purpose: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), purpose.as_ref())
}

impl Cipher {
    pub(super) fn new(secret: &[u8; 32]) -> Self {
        Self(derive(secret, "buslane trigger credentials"))
    }

    pub(super) fn seal(&self, org: &Org, id: Id, secrets: &Secrets) -> Result<String> {
        let mut bytes = serde_json::to_vec(secrets)?;
        let nonce = RandomizedNonceKey::new(&AES_256_GCM, self.0.as_ref())
            .and_then(|key| key.seal_in_place_append_tag(binding(org, id), &mut bytes))
            .map_err(|_| buslane_bus::Error::Unavailable("cannot encrypt".to_owned()))?;
        bytes.extend_from_slice(nonce.as_ref());
        Ok(BASE64_STANDARD.encode(bytes))
    }

    /// `None` if they were sealed under another secret, or for another trigger.
    pub(super) fn open(&self, org: &Org, config: &Config) -> Option<Secrets> {
        let mut bytes = BASE64_STANDARD.decode(&config.sealed).ok()?;
        let (sealed, nonce) = bytes.split_last_chunk_mut::<NONCE_LEN>()?;
        let key = RandomizedNonceKey::new(&AES_256_GCM, self.0.as_ref()).ok()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let text = key.open_in_place(nonce, binding(org, config.id), sealed);
        serde_json::from_slice(text.ok()?).ok()
    }
}

fn binding(org: &Org, id: Id) -> Aad<String> {
    Aad::from(format!("{org} {id}"))
}

impl Record {
    /// A new trigger's defaults. It is whole once [`Self::change`] has given it its target.
    pub(super) fn new(name: &TriggerName, settings: &TriggerSettings) -> Result<Self> {
        let missing = |field| Error::invalid(format!("{field} is required for a new trigger"));
        let config = Config {
            id: Id::random()?,
            topic: settings.topic.clone().ok_or_else(|| missing("topic"))?,
            group: name.0.clone(),
            kind: (settings.target.as_ref().ok_or_else(|| missing("target"))?).kind,
            workflow_id: None,
            sealed: String::new(),
            concurrency: 8,
            timeout_ms: 30_000,
            backoff_ms: 1000,
            settle: Settle::Auto,
            paused: false,
            new_since: None,
            overlap_until: None,
            filter: None,
        };
        Ok(Self {
            version: config.version(),
            config,
            made_group: None,
            host_version: None,
            status: Status::default(),
            deleted: false,
        })
    }

    /// Applies a change, and returns the signing secret if that made one.
    pub(super) fn change(
        &mut self,
        org: &Org,
        settings: &TriggerSettings,
        cipher: &Cipher,
    ) -> Result<Option<String>> {
        let config = &mut self.config;
        if let Some(concurrency) = settings.concurrency {
            check_count("concurrency", concurrency, MAX_CONCURRENCY)?;
            config.concurrency = concurrency;
        }
        if let Some(timeout) = settings.timeout {
            let range = Duration::from_millis(1)..=HOUR;
            config.timeout_ms = check_duration("timeoutMs", timeout, range)?;
        }
        if let Some(backoff) = settings.backoff {
            config.backoff_ms = check_duration("backoffMs", backoff, Duration::ZERO..=HOUR)?;
        }
        if let Some(topic) = &settings.topic {
            config.topic = topic.clone();
        }
        if let Some(group) = &settings.consumer_group {
            config.group = group.clone();
        }
        config.settle = settings.settle.unwrap_or(config.settle);
        config.paused = settings.paused.unwrap_or(config.paused);
        match &settings.target {
            Some(target) => self.set_target(org, target, cipher),
            None => Ok(None),
        }
    }

    fn set_target(
        &mut self,
        org: &Org,
        target: &Target,
        cipher: &Cipher,
    ) -> Result<Option<String>> {
        let config = &mut self.config;
        let origin = parse_url(&target.url)?.origin();
        let old = cipher.open(org, config);
        let old = old
            .filter(|_| config.kind == target.kind)
            .unwrap_or_default();
        // Or whoever may change a trigger could read its credentials, by having them sent elsewhere.
        let kept = match parse_url(&old.url).is_ok_and(|url| url.origin() == origin) {
            true => old.clone(),
            false => Secrets::default(),
        };
        let mut new = Secrets {
            url: target.url.clone(),
            headers: target.headers.clone().unwrap_or(kept.headers),
            api_key: target.api_key.clone().or(kept.api_key),
            signing_secret: old.signing_secret.clone(),
            previous_secret: old.previous_secret.clone(),
        };
        if new.previous_secret.is_none() {
            config.overlap_until = None;
        }
        let foreign = |field, kind| {
            let rule = format!("target.{field} is not a field of {kind} target");
            Err(Error::invalid(rule))
        };
        let mut made_secret = None;
        match target.kind {
            TargetKind::Webhook if target.api_key.is_some() => {
                return foreign("apiKey", "a webhook");
            }
            TargetKind::Webhook if target.workflow_id.is_some() => {
                return foreign("workflowId", "a webhook");
            }
            TargetKind::OpenWop if target.headers.is_some() => {
                return foreign("headers", "an openwop");
            }
            TargetKind::Webhook => {
                webhook::parse_headers(&new.headers)?;
                if new.signing_secret.is_none() {
                    made_secret = Some(webhook::new_secret()?);
                    new.signing_secret.clone_from(&made_secret);
                }
                config.workflow_id = None;
            }
            TargetKind::OpenWop => {
                config.workflow_id = target.workflow_id.clone().or(config.workflow_id.take());
                openwop::check_workflow_id(config.workflow_id.as_deref())?;
                openwop::authorization(new.api_key.as_deref())?;
            }
        }
        config.kind = target.kind;
        if new.url != old.url {
            self.host_version = None;
        }
        if new != old {
            config.sealed = cipher.seal(org, config.id, &new)?;
            self.status = Status::default();
        }
        Ok(made_secret)
    }
}

#[cfg(test)]
mod tests;
