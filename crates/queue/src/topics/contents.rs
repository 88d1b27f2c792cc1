//! What a topic's stream holds, and where in it a time falls. Nothing here reads a payload.

use std::collections::HashSet;
use std::ops::Range;

use buslane_bus::wire::Timestamp;
use buslane_bus::wire::jetstream::StreamState;
use buslane_bus::{Filter, Get, Metadata, Subject};

use super::{Topic, slot_time};
use crate::error::Result;
use crate::{Queue, clock};

pub(crate) struct Contents {
    pub(crate) state: StreamState,
    /// The time of each slot of delayed messages and how many it holds, earliest first.
    pub(crate) slots: Vec<(u64, u64)>,
    /// The subjects of the log that hold a message.
    log_subjects: HashSet<String>,
}

impl Contents {
    pub(crate) fn has_message_on(&self, subject: &Subject) -> bool {
        self.log_subjects.contains(subject.as_str())
    }
}

impl Queue {
    pub(crate) async fn contents(&self, topic: &Topic) -> Result<Contents> {
        let all = topic.space.filter(">")?;
        let info = (self.jetstream()).stream_info_with_subjects(&topic.stream, &all);
        let mut state = info.await?.state;
        let (mut slots, mut log_subjects) = (Vec::new(), HashSet::new());
        for (subject, count) in std::mem::take(&mut state.subjects) {
            match slot_time(&subject) {
                Some(time) => slots.push((time, count)),
                None => drop(log_subjects.insert(subject)),
            }
        }
        slots.sort_unstable();
        Ok(Contents {
            state,
            slots,
            log_subjects,
        })
    }

    /// The first match at or after a sequence.
    pub(crate) async fn peek_next(
        &self,
        topic: &Topic,
        filter: &Filter,
        from: u64,
    ) -> Result<Option<Metadata>> {
        let next = Get::Next(filter, from);
        Ok(self.jetstream().peek(&topic.stream, next).await?)
    }

    /// The sequence in `range` before which every message of the log is older than `time`.
    pub(crate) async fn first_since(
        &self,
        topic: &Topic,
        mut range: Range<u64>,
        time: Timestamp,
    ) -> Result<u64> {
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            match self.next_stored_by(topic, middle).await? {
                Some((sequence, stored_by)) if sequence < range.end && stored_by < time => {
                    range.start = sequence + 1;
                }
                _ => range.end = middle,
            }
        }
        Ok(range.start)
    }

    /// The log's first message at or after `from`, and a time by which it had been stored. One that
    /// a wrong clock stamped in the future goes by the stamp of a later message.
    async fn next_stored_by(
        &self,
        topic: &Topic,
        mut from: u64,
    ) -> Result<Option<(u64, Timestamp)>> {
        let (log, mut first) = (topic.log()?, None);
        while let Some(found) = self.peek_next(topic, &log, from).await? {
            let first = *first.get_or_insert(found.sequence);
            if !clock::is_future(clock::of(found.time), self.now()) {
                return Ok(Some((first, found.time)));
            }
            // The steps grow, so a long run of such messages takes few of them.
            from = found.sequence + 1 + (found.sequence - first) / 2;
        }
        Ok(None)
    }
}
