//! The log by which instances tell each other what a group has cleared and parked.
//!
//! Its entries lie in the org's state under `order.<topic>.<consumer>.<random>`. They only ever add
//! facts, so writing one needs no compare-and-set, and a whole batch of messages takes one.
//!
//! Invariant: entries are removed only after later ones that hold all their facts are stored.

use std::fmt::Display;

use buslane_bus::Reserve;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{KeyHash, View};
use crate::Queue;
use crate::error::Result;
use crate::names::Id;
use crate::topics::{Topic, TopicGroup};

/// How many entries make a log worth rewriting, at least.
const MIN_ENTRIES: usize = 128;
/// A rewrite waits for one entry for this many facts, so its cost is spread over them.
const FACTS_PER_ENTRY: usize = 16;
/// Keeps each part of a rewrite well within any bus's ceiling.
const FACTS_PER_PART: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LogEntry {
    /// Each from a first sequence to the one after its last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) cleared: Vec<(u64, u64)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) parked: Vec<(u64, KeyHash)>,
    /// A consumer sequence under which each of the parked messages can be woken.
    pub(super) latest: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_rewrite: bool,
}

/// How far a view has read.
#[derive(Default)]
pub(super) struct Cursor {
    revision: u64,
    entries_since_rewrite: usize,
    /// The sequence after the group's ack floor, once that has been read.
    pub(super) oldest: Option<u64>,
}

impl Topic {
    pub(crate) fn order_keys(&self, consumer: impl Display) -> String {
        format!("order.{}.{consumer}.*", self.record.incarnation)
    }
}

impl Queue {
    /// Returns the entry's revision.
    pub(super) async fn write_log(&self, group: &TopicGroup, entry: &LogEntry) -> Result<u64> {
        let keys = group.topic.order_keys(group.settings.consumer);
        let key = keys.replace('*', &Id::random()?.to_string());
        let state = self.state(&group.topic.org)?.with_reserve(Reserve::Settle);
        Ok(state.put(&key, entry).await?)
    }

    /// Reads the entries up to the revision `until`, or else all that there are now.
    pub(super) async fn read_log(
        &self,
        group: &TopicGroup,
        view: &View,
        cursor: &mut Cursor,
        until: Option<u64>,
    ) -> Result<()> {
        let state = self.state(&group.topic.org)?;
        let keys = group.topic.order_keys(group.settings.consumer);
        let until = match until {
            Some(revision) => revision,
            None => (state.newest::<IgnoredAny>(&keys).await?).map_or(0, |entry| entry.revision),
        };
        while cursor.revision < until {
            let page = state.page(&keys, cursor.revision).await?;
            let last = page.last().map_or(until, |entry| entry.revision);
            for entry in page {
                let entry: LogEntry = entry.parse()?.value;
                cursor.entries_since_rewrite = match entry.is_rewrite {
                    true => 0,
                    false => cursor.entries_since_rewrite + 1,
                };
                view.apply(&entry);
            }
            cursor.revision = last;
        }
        (self.0.views).resize(
            &group.topic.org,
            group.settings.consumer,
            view.keys.lock().size(),
        );
        Ok(())
    }

    /// Replaces the entries that were read by what they add up to, if they have become many.
    pub(super) async fn shorten_log(&self, group: &TopicGroup, view: &View) -> Result<()> {
        let (revision, parts) = {
            let (mut cursor, keys) = (view.cursor.lock().await, view.keys.lock());
            if cursor.entries_since_rewrite < MIN_ENTRIES.max(keys.size() / FACTS_PER_ENTRY) {
                return Ok(());
            }
            cursor.entries_since_rewrite = 0;
            let (cleared, parked) = (
                Vec::from_iter(keys.cleared()),
                Vec::from_iter(keys.parked()),
            );
            let mut cleared = cleared.chunks(FACTS_PER_PART);
            let mut parked = parked.chunks(FACTS_PER_PART);
            let parts = (0..cleared.len().max(parked.len())).map(|_| LogEntry {
                cleared: cleared.next().unwrap_or_default().to_vec(),
                parked: parked.next().unwrap_or_default().to_vec(),
                latest: view.latest(),
                is_rewrite: true,
            });
            (cursor.revision, Vec::from_iter(parts))
        };
        for part in &parts {
            self.write_log(group, part).await?;
        }
        let keys = group.topic.order_keys(group.settings.consumer);
        let state = self.state(&group.topic.org)?;
        Ok(state.remove_all(&keys, Some(revision)).await?)
    }
}
