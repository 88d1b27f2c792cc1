//! Making, describing, listing, running and deleting schedules.
//!
//! Invariant: a timer is set both before a change is written and after it. So a crash between the
//! two cannot leave a schedule whose timer is missing or late.

use buslane_bus::coordination::{ABSENT, Entry};
use buslane_bus::wire::Timestamp;
use buslane_bus::{Org, Reserve};
use serde::Deserialize;

use super::record::{Record, VERSION};
use super::settings::{ScheduleInfo, ScheduleList, ScheduleName, ScheduleSettings};
use super::timer::Phase;
use crate::engine::{MAX_ANSWER_BYTES, try_concurrently};
use crate::error::{Error, Result, check_count};
use crate::names::Id;
use crate::retries::Retries;
use crate::{MAX_BATCH, Published, Queue, clock};

/// How many records a listing reads at once.
const AT_ONCE: usize = 64;

#[derive(Clone)]
pub(super) struct Key {
    pub(super) org: Org,
    pub(super) name: ScheduleName,
}

impl Key {
    pub(super) fn new(org: &Org, name: &ScheduleName) -> Self {
        Self {
            org: org.clone(),
            name: name.clone(),
        }
    }

    fn in_state(&self) -> String {
        format!("schedule.{}", self.name.0.as_token())
    }
}

impl Queue {
    /// Makes a schedule or changes its settings. Its topic is made by its first message.
    pub async fn put_schedule(
        &self,
        org: &Org,
        name: &ScheduleName,
        settings: ScheduleSettings,
    ) -> Result<ScheduleInfo> {
        let (queue, key) = (self.clone(), Key::new(org, name));
        self.detached(async move {
            let mut retries = Retries::new();
            loop {
                match queue.try_put_schedule(&key, &settings).await {
                    Err(Error::Contended) => retries.wait_or(Error::Contended).await?,
                    outcome => return outcome?.describe(&key.name),
                }
            }
        })
        .await
    }

    async fn try_put_schedule(&self, key: &Key, settings: &ScheduleSettings) -> Result<Record> {
        let (record, revision) = match self.load_schedule(key).await? {
            Some(mut old) => {
                old.value.change(settings, self.now())?;
                (old.value, old.revision)
            }
            None => (Record::new(Id::random()?, settings, self.now())?, ABSENT),
        };
        // A full disk refuses any change but a pause.
        let reserve = (revision != ABSENT && record.next_tick.is_none()).then_some(Reserve::Free);
        let set_timer = |phase| self.set_schedule_timer(key, record.id, phase, reserve);
        set_timer(Phase::BeforeChange).await?;
        self.write_schedule(key, &record, revision, reserve).await?;
        set_timer(Phase::AfterChange).await?;
        if revision == ABSENT {
            self.announce_schedule().await?;
        }
        Ok(record)
    }

    /// Describes a schedule.
    pub async fn schedule(&self, org: &Org, name: &ScheduleName) -> Result<ScheduleInfo> {
        let entry = self.load_schedule(&Key::new(org, name)).await?;
        entry.ok_or(Error::ScheduleNotFound)?.value.describe(name)
    }

    /// The names of the org's schedules, sorted. It reads none of their records.
    pub async fn schedule_names(&self, org: &Org) -> Result<Vec<ScheduleName>> {
        let tokens = self.state(org)?.names("schedule.*").await?;
        let name = |token: &String| ScheduleName::new(&token.replace('~', "."));
        let mut names: Vec<_> = tokens.iter().flat_map(name).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// Describes up to `limit` of the org's schedules, after skipping `offset` of them.
    pub async fn schedules(&self, org: &Org, offset: usize, limit: usize) -> Result<ScheduleList> {
        self.schedules_with_prefix(org, "", offset, limit).await
    }

    /// The same among the schedules whose names and topics both start with `prefix`.
    pub async fn schedules_with_prefix(
        &self,
        org: &Org,
        prefix: &str,
        offset: usize,
        limit: usize,
    ) -> Result<ScheduleList> {
        check_count("limit", limit, MAX_BATCH)?;
        let mut names = self.schedule_names(org).await?;
        names.retain(|name| name.as_str().starts_with(prefix));
        let mut list = ScheduleList {
            schedules: Vec::new(),
            total: names.len(),
        };
        // Under a prefix, only its record says whether a schedule counts.
        let (mut to_skip, mut bytes) = (offset, 0);
        if prefix.is_empty() {
            names = names.into_iter().skip(offset).take(limit).collect();
            to_skip = 0;
        }
        for names in names.chunks(AT_ONCE) {
            let keys: Vec<_> = names.iter().map(|name| Key::new(org, name)).collect();
            let reads = keys.iter().map(|key| self.load_schedule(key)).collect();
            for (name, entry) in names.iter().zip(try_concurrently(reads).await?) {
                match entry.filter(|entry| entry.value.topic.as_str().starts_with(prefix)) {
                    None => list.total -= 1,
                    Some(_) if to_skip > 0 => to_skip -= 1,
                    Some(_) if list.schedules.len() == limit || bytes >= MAX_ANSWER_BYTES => {}
                    Some(entry) => {
                        bytes += entry.value.size();
                        list.schedules.push(entry.value.describe(name)?);
                    }
                }
            }
        }
        Ok(list)
    }

    /// Publishes a schedule's message now, even if it is paused. Its ticks stay as they are.
    pub async fn run_schedule(&self, org: &Org, name: &ScheduleName) -> Result<Published> {
        let (queue, key) = (self.clone(), Key::new(org, name));
        self.detached(async move {
            let entry = queue.load_schedule(&key).await?;
            let record = entry.ok_or(Error::ScheduleNotFound)?.value;
            let (org, now) = (&key.org, Timestamp::from(queue.0.bus.now()));
            let message = record.message(&key.name, now)?;
            let publish = queue.publish(org, &record.topic, message.clone());
            let published = (queue.with_admission(org, &record.topic, &message, publish)).await?;
            // The message is stored, so nothing may fail the call now.
            if let Err(error) = queue.note_run(&key, record.id, clock::of(now)).await {
                tracing::debug!(%org, schedule = %key.name, ?error, "cannot store a run's time");
            }
            Ok(published)
        })
        .await
    }

    async fn note_run(&self, key: &Key, id: Id, time: u64) -> Result<()> {
        let mut retries = Retries::new();
        while let Some(mut entry) = self.load_schedule(key).await?
            && entry.value.id == id
        {
            entry.value.last_run_at = entry.value.last_run_at.max(Some(time));
            match (self.write_schedule(key, &entry.value, entry.revision, None)).await {
                Err(Error::Contended) => retries.wait_or(Error::Contended).await?,
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }

    /// Deletes a schedule. A tick that is being published may still arrive.
    pub async fn delete_schedule(&self, org: &Org, name: &ScheduleName) -> Result<()> {
        /// All that is read, so that a later release's schedule can be deleted too.
        #[derive(Deserialize)]
        struct Identity {
            id: Id,
        }

        let (queue, key) = (self.clone(), Key::new(org, name));
        self.detached(async move {
            let (state, in_state) = (queue.state(&key.org)?, key.in_state());
            let found = state.newest::<Identity>(&in_state).await?;
            let id = found.ok_or(Error::ScheduleNotFound)?.value.id;
            state.remove_all(&in_state, None).await?;
            // The timer removes itself when it runs, so this only makes that sooner.
            let reserve = Some(Reserve::Free);
            drop((queue.set_schedule_timer(&key, id, Phase::AfterChange, reserve)).await);
            Ok(())
        })
        .await
    }

    pub(super) async fn load_schedule(&self, key: &Key) -> Result<Option<Entry<Record>>> {
        let state = self.state(&key.org)?;
        match state.newest::<Record>(&key.in_state()).await? {
            Some(entry) if entry.value.version > VERSION => Err(Error::Damaged),
            found => Ok(found),
        }
    }

    /// Replaces `revision`, and returns the new one. [`Error::Contended`] means it was not the last.
    pub(super) async fn write_schedule(
        &self,
        key: &Key,
        record: &Record,
        revision: u64,
        reserve: Option<Reserve>,
    ) -> Result<u64> {
        let state = self.state(&key.org)?.with_reserve(reserve);
        let written = state.put_if(&key.in_state(), record, revision).await?;
        written.ok_or(Error::Contended)
    }
}
