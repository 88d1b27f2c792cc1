//! A schedule as it is stored among its org's state, and how a change or a tick becomes its next
//! revision. Nothing here reads a clock or the bus.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use buslane_bus::wire::Timestamp;
use serde::{Deserialize, Serialize};

use super::settings::{ScheduleInfo, ScheduleName, ScheduleSettings};
use super::timetable::{Timetable, zone};
use super::{NAME_HEADER, TICK_HEADER};
use crate::envelope::at_most;
use crate::error::{Error, Result};
use crate::names::Id;
use crate::publish::{MAX_KEY_BYTES, check_partition_key};
use crate::{Encoding, NewMessage, TopicName, clock};

/// Covers the record, its timer and its pin. A later one is refused.
pub(super) const VERSION: u32 = 1;
const MAX_PAYLOAD_BYTES: usize = 64 * 1024;
/// As JSON.
const MAX_HEADER_BYTES: usize = 8 * 1024;
const UTC: &str = "UTC";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) version: u32,
    /// Random, so a name that returns gets another timer and other dedup ids.
    pub(super) id: Id,
    cron: String,
    timezone: String,
    pub(super) topic: TopicName,
    /// In base64.
    payload: String,
    encoding: Option<Encoding>,
    headers: BTreeMap<String, String>,
    partition_key: Option<String>,
    paused: bool,
    /// The first tick that has not ended. `None` while it is paused.
    pub(super) next_tick: Option<u64>,
    /// The last tick that was claimed or ended. No change of settings brings it back.
    last_tick: u64,
    pub(super) claim: Option<Claim>,
    pub(super) last_run_at: Option<u64>,
    pub(super) last_error: Option<String>,
}

/// An instance's intent to publish a tick, and where the message lies if it has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub(super) tick: u64,
    pub(super) claimed_at: u64,
    pub(super) topic: TopicName,
    pub(super) incarnation: Id,
    /// The message has a higher sequence than this.
    pub(super) after: u64,
}

/// What became of a tick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Published,
    Refused(String),
    /// It may or may not have been published, and is not tried again.
    Abandoned,
}

impl Record {
    /// A new schedule.
    pub(super) fn new(id: Id, settings: &ScheduleSettings, now: u64) -> Result<Self> {
        let missing = |field| Error::invalid(format!("{field} is required for a new schedule"));
        let mut record = Self {
            version: VERSION,
            id,
            cron: settings.cron.clone().ok_or_else(|| missing("cron"))?,
            timezone: UTC.to_owned(),
            topic: settings.topic.clone().ok_or_else(|| missing("topic"))?,
            payload: String::new(),
            encoding: None,
            headers: BTreeMap::new(),
            partition_key: None,
            paused: false,
            next_tick: None,
            last_tick: 0,
            claim: None,
            last_run_at: None,
            last_error: None,
        };
        (settings.payload.as_ref()).ok_or_else(|| missing("payload"))?;
        record.change(settings, now).map(|()| record)
    }

    /// Giving the same line and zone again leaves the next tick where it is.
    pub(super) fn change(&mut self, settings: &ScheduleSettings, now: u64) -> Result<()> {
        let timing = (self.cron.clone(), self.timezone.clone());
        if let Some(name) = &settings.timezone {
            self.timezone = zone(name)?.iana_name().unwrap_or(UTC).to_owned();
        }
        if let Some(line) = &settings.cron {
            self.cron.clone_from(line);
        }
        let timetable = self.timetable()?;
        timetable.check_fires()?;
        self.change_message(settings)?;
        self.paused = settings.paused.unwrap_or(self.paused);
        if self.paused {
            self.next_tick = None;
        } else if self.next_tick.is_none() || self.cron != timing.0 || self.timezone != timing.1 {
            // A tick in the far future dates from a wrong clock, and this is the way to undo it.
            if clock::is_future(self.last_tick, now) {
                self.last_tick = 0;
            }
            self.next_tick = timetable.next_after(now.max(self.last_tick));
        }
        Ok(())
    }

    fn change_message(&mut self, settings: &ScheduleSettings) -> Result<()> {
        if let Some(topic) = &settings.topic {
            self.topic = topic.clone();
        }
        if let Some(payload) = &settings.payload {
            let bytes = payload.as_bytes();
            at_most("the payload is", bytes.len(), MAX_PAYLOAD_BYTES)?;
            self.payload = BASE64_STANDARD.encode(bytes);
            self.encoding = payload.encoding();
        }
        if let Some(headers) = &settings.headers {
            let size = serde_json::to_vec(headers)?.len();
            at_most("the headers are", size, MAX_HEADER_BYTES)?;
            for own in [NAME_HEADER, TICK_HEADER] {
                if headers.keys().any(|name| name.eq_ignore_ascii_case(own)) {
                    let rule = format!("headers: the name is reserved: {own:?}");
                    return Err(Error::invalid(rule));
                }
            }
            self.headers.clone_from(headers);
        }
        if let Some(key) = &settings.partition_key {
            check_partition_key(key)?;
            self.partition_key = (!key.is_empty()).then(|| key.clone());
        }
        Ok(())
    }

    pub(super) fn timetable(&self) -> Result<Timetable> {
        Timetable::parse(&self.cron, zone(&self.timezone)?)
    }

    /// The tick to publish at `now`: the latest of those that are due.
    pub(super) fn due_tick(&self, now: u64) -> Result<Option<u64>> {
        match self.next_tick.filter(|tick| *tick <= now) {
            Some(first) => Ok(Some(self.timetable()?.latest(first, now))),
            None => Ok(None),
        }
    }

    /// The earlier ticks that were missed are given up with this.
    pub(super) fn begin(&mut self, mut claim: Claim) {
        // What an earlier attempt at this tick sent could lie anywhere after its own claim.
        if let Some(earlier) = &self.claim
            && (earlier.tick, earlier.incarnation) == (claim.tick, claim.incarnation)
        {
            claim.after = claim.after.min(earlier.after);
        }
        (self.next_tick, self.last_tick) = (Some(claim.tick), claim.tick);
        self.claim = Some(claim);
    }

    pub(super) fn end(&mut self, tick: u64, ending: Ending) -> Result<()> {
        (self.claim, self.last_tick) = (None, tick);
        if self.next_tick.is_some_and(|next| next <= tick) {
            self.next_tick = self.timetable()?.next_after(tick);
        }
        match ending {
            Ending::Published => {
                (self.last_run_at, self.last_error) = (self.last_run_at.max(Some(tick)), None);
            }
            Ending::Refused(why) => self.last_error = Some(why),
            Ending::Abandoned => {}
        }
        Ok(())
    }

    fn template(&self) -> Result<NewMessage> {
        let payload = BASE64_STANDARD.decode(&self.payload);
        let mut message = NewMessage::new(payload.map_err(|_| Error::Damaged)?);
        message.payload.encoding = self.encoding;
        message.headers.clone_from(&self.headers);
        message.partition_key.clone_from(&self.partition_key);
        Ok(message)
    }

    pub(super) fn message(&self, name: &ScheduleName, time: Timestamp) -> Result<NewMessage> {
        let mut message = self.template()?;
        message.headers.extend([
            (NAME_HEADER.to_owned(), name.to_string()),
            (TICK_HEADER.to_owned(), time.to_string()),
        ]);
        Ok(message)
    }

    /// About what it adds to an answer.
    pub(super) fn size(&self) -> usize {
        let headers = self.headers.iter();
        let headers = headers.map(|(name, value)| name.len() + value.len());
        self.payload.len() + headers.sum::<usize>() + MAX_KEY_BYTES
    }

    pub(super) fn describe(self, name: &ScheduleName) -> Result<ScheduleInfo> {
        Ok(ScheduleInfo {
            name: name.clone(),
            payload: self.template()?.payload,
            cron: self.cron,
            timezone: self.timezone,
            topic: self.topic,
            headers: self.headers,
            partition_key: self.partition_key,
            paused: self.paused,
            next_run_at: self.next_tick.map(clock::timestamp),
            last_run_at: self.last_run_at.map(clock::timestamp),
            last_error: self.last_error,
        })
    }
}
