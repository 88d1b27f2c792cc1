//! Making, describing, listing and deleting triggers, and the groups that they make.
//!
//! Invariant: a trigger's group and its entry in the registry exist before its record does, and its
//! record says that it is deleted before they go. Every write is a compare-and-set.

use std::sync::Arc;

use buslane_bus::coordination::{ABSENT, Entry};
use buslane_bus::{Org, Reserve};

use super::Triggers;
use super::attempts::Calls;
use super::guard::{FORBIDDEN, parse_url};
use super::record::{Config, Record, VERSION};
use super::settings::{
    TargetInfo, TriggerInfo, TriggerList, TriggerName, TriggerSettings, TriggerState,
};
use crate::engine::concurrently;
use crate::error::{Error, Result, check_count};
use crate::names::Id;
use crate::retries::Retries;
use crate::topics::{Feature, IfAbsent, Topic};
use crate::{GroupSettings, MAX_BATCH, Position, clock};

const MAX_TRIGGERS: usize = 1000;
/// With the default backoff, about 18 hours of retries.
const MAX_DELIVERIES: u32 = 30;
pub(super) const ALL_TRIGGERS: &str = "trigger.*";
pub(super) const UNREADABLE: &str =
    "the target was stored under another signing key; give it again";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) org: Org,
    pub(super) name: TriggerName,
}

impl Key {
    pub(super) fn new(org: &Org, name: &TriggerName) -> Self {
        Self {
            org: org.clone(),
            name: name.clone(),
        }
    }

    fn in_state(&self) -> String {
        format!("trigger.{}", self.name)
    }
}

impl Triggers {
    /// Makes a trigger, with its topic and group if need be, or changes its settings. The change
    /// holds for every message that is leased after this returns, on any instance.
    pub async fn put(
        &self,
        org: &Org,
        name: &TriggerName,
        settings: TriggerSettings,
    ) -> Result<TriggerInfo> {
        if let Some(target) = &settings.target
            && (self.0.dialer.guard).plainly_forbids(org, &parse_url(&target.url)?)
        {
            return Err(Error::invalid(format!("target.url: {FORBIDDEN}")));
        }
        let (triggers, key) = (self.clone(), Key::new(org, name));
        let work = async move {
            let limiter = triggers.0.limiter.of(&key.org);
            let _lock = limiter.edit_lock.lock().await;
            let (mut retries, mut made_group) = (Retries::new(), None);
            loop {
                match triggers.try_put(&key, &settings, &mut made_group).await {
                    Err(Error::Contended) => retries.wait_or(Error::Contended).await?,
                    outcome => return outcome,
                }
            }
        };
        self.queue().detached(work).await
    }

    /// `made_group` carries over from an attempt that made the group and then lost the record.
    async fn try_put(
        &self,
        key: &Key,
        settings: &TriggerSettings,
        made_group: &mut Option<Id>,
    ) -> Result<TriggerInfo> {
        let (org, old) = (&key.org, self.load(key).await?);
        let (mut record, revision) = match &old {
            Some(old) => (old.value.clone(), old.revision),
            None => (Record::new(&key.name, settings)?, ABSENT),
        };
        let secret = record.change(org, settings, &self.0.cipher)?;
        let (old_config, now) = (
            old.as_ref().map(|old| &old.value.config),
            self.queue().now(),
        );
        (record.config).set_start(old_config, settings.start_at, now)?;
        if let Some(filter) = &settings.filter {
            filter.iter().try_for_each(|filter| filter.check())?;
            let narrows = filter.clone().filter(|filter| !filter.headers.is_empty());
            record.config.filter = narrows.map(Box::new);
        }
        let keeps_group = old_config.is_some_and(|old| old.has_group_of(&record.config));
        let sets_filter =
            settings.filter.is_some() || (!keeps_group && record.config.filter.is_some());
        if sets_filter {
            let own = old_config.filter(|_| keeps_group);
            self.check_filter_is_own(org, &record.config, own).await?;
        }
        let calls = match old_config {
            Some(old) => self.read_calls(org, old.id).await?,
            None => Calls::default(),
        };
        if old.is_none() && self.names(org).await?.len() >= MAX_TRIGGERS {
            return Err(Error::TooManyTriggers(MAX_TRIGGERS));
        }
        // A full disk refuses a new trigger, but not a change such as a pause.
        let reserve = old.is_some().then_some(Reserve::Free);
        let left = old.filter(|_| !keeps_group);
        if left.is_some() {
            (record.made_group, record.status) = Default::default();
        }
        let made = self.make_group(org, &record.config, IfAbsent::Create, keeps_group);
        *made_group = made.await?.or(*made_group);
        record.made_group = made_group.or(record.made_group);
        let config = &record.config;
        if sets_filter {
            let change = GroupSettings {
                filter: Some(config.filter.as_deref().cloned()),
                ..GroupSettings::default()
            };
            (self
                .queue()
                .put_group(org, &config.topic, &config.group, change))
            .await?;
        }
        self.register(key, record.config.id, reserve).await?;
        self.write(key, &record, revision, reserve).await?;
        self.announce_change(key).await;
        // The answer may hold a secret that is shown only once, so nothing may fail it now.
        if let Some(left) = left
            && let Err(error) = self.leave_group(org, &left.value).await
        {
            tracing::warn!(%org, trigger = %key.name, ?error, "cannot delete a trigger's old group");
        }
        Ok(TriggerInfo {
            secret,
            ..self.describe(key, record, &calls)
        })
    }

    /// A group has one filter, so a trigger must not replace one that it did not set.
    async fn check_filter_is_own(
        &self,
        org: &Org,
        new: &Config,
        old: Option<&Config>,
    ) -> Result<()> {
        let topic = self.queue().load(org, &new.topic).await?;
        let group = (topic.as_ref()).and_then(|topic| topic.record.groups.get(&new.group));
        let current = group.and_then(|group| group.filter.as_ref());
        let is_own = |config: &Config| config.filter.as_deref() == current;
        if current.is_none() || is_own(new) || old.is_some_and(is_own) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "filter: the group {} has another; change it there, or use another consumerGroup",
            new.group
        )))
    }

    /// Describes a trigger.
    pub async fn get(&self, org: &Org, name: &TriggerName) -> Result<TriggerInfo> {
        let key = Key::new(org, name);
        let entry = self.load(&key).await?.ok_or(Error::TriggerNotFound)?;
        let calls = self.read_calls(org, entry.value.config.id).await?;
        Ok(self.describe(&key, entry.value, &calls))
    }

    /// Describes up to `limit` of the org's triggers, after skipping `offset` of them.
    pub async fn list(&self, org: &Org, offset: usize, limit: usize) -> Result<TriggerList> {
        check_count("limit", limit, MAX_BATCH)?;
        let names = self.names(org).await?;
        let mut list = TriggerList {
            triggers: Vec::new(),
            total: names.len(),
        };
        let page = names.iter().skip(offset).take(limit);
        let described = page.map(|name| self.get(org, name)).collect();
        for outcome in concurrently(described).await {
            match outcome {
                Err(Error::TriggerNotFound) => list.total -= 1,
                outcome => list.triggers.push(outcome?),
            }
        }
        Ok(list)
    }

    /// Deletes a trigger, and its group if it made that. Calls in flight run to their end.
    pub async fn delete(&self, org: &Org, name: &TriggerName) -> Result<()> {
        let (triggers, key) = (self.clone(), Key::new(org, name));
        let work = async move {
            let limiter = triggers.0.limiter.of(&key.org);
            let _lock = limiter.edit_lock.lock().await;
            if !triggers.edit(&key, |record| record.deleted = true).await? {
                return Err(Error::TriggerNotFound);
            }
            let finished = triggers.load(&key).await;
            triggers.announce_change(&key).await;
            finished.map(drop)
        };
        self.queue().detached(work).await
    }

    pub(super) async fn names(&self, org: &Org) -> Result<Vec<TriggerName>> {
        let keys = self.queue().state(org)?.names(ALL_TRIGGERS).await?;
        let mut names: Vec<_> = keys.iter().flat_map(|key| TriggerName::new(key)).collect();
        names.sort_unstable();
        Ok(names)
    }

    fn describe(&self, key: &Key, record: Record, calls: &Calls) -> TriggerInfo {
        let Record { config, status, .. } = record;
        let (last_error, last_error_at) = status.last_error.unzip();
        let secrets = self.0.cipher.open(&key.org, &config);
        let (state, last_error, last_error_at) = match secrets {
            Some(_) => (status.state, last_error, last_error_at),
            None => (TriggerState::Blocked, Some(UNREADABLE.to_owned()), None),
        };
        let secrets = secrets.unwrap_or_default();
        TriggerInfo {
            name: key.name.clone(),
            start_at: config.start_at(),
            filter: config.filter.map(|filter| *filter),
            topic: config.topic,
            consumer_group: config.group,
            target: TargetInfo {
                kind: config.kind,
                url: secrets.url,
                header_names: secrets.headers.into_keys().collect(),
                workflow_id: config.workflow_id,
            },
            concurrency: config.concurrency,
            timeout_ms: config.timeout_ms,
            backoff_ms: config.backoff_ms,
            settle: config.settle,
            paused: config.paused,
            state: if config.paused {
                TriggerState::Paused
            } else {
                state
            },
            successes: calls.successes,
            failures: calls.failures,
            last_error,
            last_error_at: last_error_at.map(clock::timestamp),
            secret: None,
        }
    }

    /// A trigger as the bus has it now.
    pub(super) async fn load(&self, key: &Key) -> Result<Option<Entry<Record>>> {
        match self.read(key).await? {
            Some(entry) if entry.value.deleted => {
                Box::pin(self.finish_deletion(key, &entry)).await?;
                Ok(None)
            }
            found => Ok(found),
        }
    }

    async fn read(&self, key: &Key) -> Result<Option<Entry<Record>>> {
        let state = self.queue().state(&key.org)?;
        match state.newest::<Record>(&key.in_state()).await? {
            Some(entry) if entry.value.version > VERSION => Err(Error::Damaged),
            found => Ok(found),
        }
    }

    async fn write(
        &self,
        key: &Key,
        record: &Record,
        revision: u64,
        reserve: Option<Reserve>,
    ) -> Result<()> {
        let state = self.queue().state(&key.org)?.with_reserve(reserve);
        let stored = Record {
            version: record.config.version(),
            ..record.clone()
        };
        let written = state.put_if(&key.in_state(), &stored, revision).await?;
        written.map(drop).ok_or(Error::Contended)
    }

    /// Changes a record in place, and returns whether there was one.
    pub(super) async fn edit(
        &self,
        key: &Key,
        mut change: impl FnMut(&mut Record),
    ) -> Result<bool> {
        let mut retries = Retries::new();
        loop {
            let Some(old) = self.read(key).await?.filter(|old| !old.value.deleted) else {
                return Ok(false);
            };
            let mut record = old.value.clone();
            change(&mut record);
            if record == old.value {
                return Ok(true);
            }
            match self
                .write(key, &record, old.revision, Some(Reserve::Free))
                .await
            {
                Err(Error::Contended) => retries.wait_or(Error::Contended).await?,
                outcome => return outcome.map(|()| true),
            }
        }
    }

    /// Stores what was learnt under `config`, unless the trigger has had its target or group
    /// changed since. Returns whether it still applied.
    pub(super) async fn annotate(
        &self,
        key: &Key,
        config: &Config,
        change: impl Fn(&mut Record),
    ) -> Result<bool> {
        let mut applies = false;
        let editing = self.edit(key, |record| {
            applies = record.config.sealed == config.sealed && record.config.has_group_of(config);
            if applies {
                change(record);
            }
        });
        Ok(editing.await? && applies)
    }

    async fn finish_deletion(&self, key: &Key, entry: &Entry<Record>) -> Result<()> {
        self.leave_group(&key.org, &entry.value).await?;
        self.remove_calls(&key.org, entry.value.config.id).await?;
        self.unregister(key, entry.value.config.id).await?;
        Ok(self.queue().state(&key.org)?.remove(entry.revision).await?)
    }

    /// Makes a trigger's group unless it exists, and returns the incarnation that it made.
    /// `is_again` says that the trigger has had this group before.
    pub(super) async fn make_group(
        &self,
        org: &Org,
        config: &Config,
        if_absent: IfAbsent,
        is_again: bool,
    ) -> Result<Option<Id>> {
        let queue = self.queue();
        let make = |topic: Arc<Topic>| async move {
            if topic.record.groups.contains(&config.group) {
                return Ok(None);
            }
            let mut group = topic.record.new_group(&topic.name)?;
            group.max_deliveries = MAX_DELIVERIES;
            if let Some(since) = config.new_since {
                // The end would skip what came while it was gone, such as a new topic's first message.
                let start = match is_again {
                    true => Position::Time(clock::timestamp(since)),
                    false => Position::End,
                };
                group.start_at = config.start_at();
                group.start = queue.replayed(&topic, start).await?.start;
            }
            let (made, mut record) = (group.incarnation, topic.record.clone());
            group.filter = config.filter.as_deref().cloned();
            (record.requires).extend(group.filter.as_ref().map(|_| Feature::Filters));
            queue
                .set_group(&topic, record, &config.group, group)
                .await?;
            Ok(Some(made))
        };
        queue.edit(org, &config.topic, if_absent, make).await
    }

    /// Deletes the group that a record made, or leaves that to another trigger that uses it.
    pub(super) async fn leave_group(&self, org: &Org, record: &Record) -> Result<()> {
        let (queue, config) = (self.queue(), &record.config);
        let Some(made) = record.made_group else {
            return Ok(());
        };
        let topic = queue.load(org, &config.topic).await?;
        let group = (topic.as_ref()).and_then(|topic| topic.record.groups.get(&config.group));
        if group.is_none_or(|group| group.incarnation != made) {
            return Ok(());
        }
        let names = self.names(org).await?;
        let keys: Vec<_> = names.iter().map(|name| Key::new(org, name)).collect();
        let others = concurrently(keys.iter().map(|key| self.read(key)).collect()).await;
        for (key, other) in keys.iter().zip(others) {
            let hand_over = |other: &mut Record| other.made_group = Some(made);
            if let Some(other) = other?
                && other.value.config.has_group_of(config)
                && self.annotate(key, &other.value.config, hand_over).await?
            {
                return Ok(());
            }
        }
        match queue.delete_group(org, &config.topic, &config.group).await {
            Err(Error::TopicNotFound | Error::GroupNotFound) => Ok(()),
            outcome => outcome,
        }
    }
}
