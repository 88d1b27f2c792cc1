//! Converts between the engine's time and the time of day.
//!
//! Everything that the engine keeps is in engine time, which runs steadily and never goes back, not
//! even across a restart. So setting the clock neither fires nor delays a timer, and a stream's
//! messages stay in order of time. The two are equal until the clock is first set. From then on the
//! timeline holds the offset between them for each period, and times are converted where they enter
//! and leave the engine.

use buslane_wire::Timestamp;

use super::Engine;
use super::context::{SECOND, Time};
use super::journal;
use crate::routing::StreamId;

/// Beyond this many, the two periods whose offsets differ least are merged.
const PERIODS: usize = 1024;
/// How often a commit notes the engine's time, so that a start can tell if the clock went back.
const NOTE_EVERY: Time = SECOND;

#[derive(Clone, Copy)]
struct Period {
    start: Time,
    /// The time of day less the engine's time.
    offset: Time,
}

pub(super) struct Timeline {
    earlier: Vec<Period>,
    current: Period,
    /// The latest time that was noted, or zero.
    latest: Time,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            earlier: Vec::new(),
            current: Period {
                start: Time::MIN,
                offset: 0,
            },
            latest: 0,
        }
    }
}

impl Timeline {
    #[inline]
    pub(super) fn time_of_day(&self, time: Time) -> Time {
        if time >= self.current.start {
            return time.saturating_add(self.current.offset);
        }
        let begun = &self.earlier[..self.earlier.partition_point(|one| one.start <= time)];
        time.saturating_add(begun.last().map_or(0, |period| period.offset))
    }

    pub(super) fn stamp(&self, time: Time) -> Timestamp {
        Timestamp::from_unix_nanoseconds(self.time_of_day(time))
    }

    /// When the clock, as it is set now, shows this time.
    #[inline]
    pub(super) fn deadline(&self, time: Timestamp) -> Time {
        time.unix_nanoseconds().saturating_sub(self.current.offset)
    }

    /// Where a search for this time of day begins. If the clock showed it twice, the period that
    /// agrees best with today's clock counts. If the clock skipped it, the moment of the skip does.
    pub(super) fn search_time(&self, time: Timestamp) -> Time {
        let periods = || self.earlier.iter().chain([&self.current]);
        let ends = periods().skip(1).map(|next| next.start).chain([Time::MAX]);
        let within = |period: &Period| time.unix_nanoseconds().saturating_sub(period.offset);
        let shown = periods()
            .zip(ends)
            .filter(|(period, end)| (period.start..=*end).contains(&within(period)));
        match shown.min_by_key(|(period, _)| period.offset.abs_diff(self.current.offset)) {
            Some((period, _)) => within(period),
            None => {
                let later = periods().find(|period| period.start > within(period));
                later.map_or(Time::MAX, |period| period.start)
            }
        }
    }

    /// The engine's time at a start. The downtime counts, unless the clock went back during it.
    pub(super) fn resume(&mut self, time_of_day: Time, notes: &mut Vec<u8>) -> Time {
        let mut now = (time_of_day - self.current.offset).max(self.latest);
        if let Some(previous) = self.earlier.last() {
            // A clock that was briefly wrong, and is found where it would be had it never been set.
            let step = (self.current.offset - previous.offset).abs();
            let downtime = time_of_day - previous.offset - self.latest;
            if self.latest - self.current.start < step && (0..step / 16).contains(&downtime) {
                now = self.latest + downtime;
            }
        }
        if time_of_day - now != self.current.offset {
            self.step(now, time_of_day - now - self.current.offset, notes);
        }
        now
    }

    /// The clock was set forwards by this much. If that soon undoes the step before, the period
    /// between the two was a mistake, and what was stored in it gets the right time too.
    fn step(&mut self, now: Time, by: Time, notes: &mut Vec<u8>) {
        tracing::warn!(
            seconds = by as f64 / SECOND as f64,
            "the system's clock was set"
        );
        let Period { start, offset } = self.current;
        if let Some(previous) = self.earlier.last().map(|period| period.offset)
            && now - start < by.abs()
            && (offset + by).abs_diff(previous) < offset.abs_diff(previous) / 16
        {
            self.record(start, previous, notes);
        }
        self.record(now, offset + by, notes);
    }

    /// Call it before each commit.
    #[inline]
    pub(super) fn note_time(&mut self, now: Time, notes: &mut Vec<u8>) {
        if now - self.latest >= NOTE_EVERY {
            self.record(now, self.current.offset, notes);
        }
    }

    fn record(&mut self, start: Time, offset: Time, notes: &mut Vec<u8>) {
        journal::encode_clock(start, offset, notes);
        self.replay(start, offset);
    }

    /// From `start` on, the offset is this one.
    pub(super) fn replay(&mut self, start: Time, offset: Time) {
        self.latest = self.latest.max(start);
        if offset == self.current.offset {
            return;
        }
        while self.current.start >= start
            && let Some(previous) = self.earlier.pop()
        {
            self.current = previous;
        }
        if offset != self.current.offset {
            (self.earlier).push(std::mem::replace(
                &mut self.current,
                Period { start, offset },
            ));
        }
        if self.earlier.len() >= PERIODS {
            let step = |at: &usize| {
                self.earlier[*at]
                    .offset
                    .abs_diff(self.earlier[at - 1].offset)
            };
            if let Some(smallest) = (1..self.earlier.len()).min_by_key(step) {
                self.earlier.remove(smallest);
            }
        }
    }

    /// The notes that bring it back.
    pub(super) fn write_notes(&self, out: &mut Vec<u8>) {
        for period in self.earlier.iter().chain([&self.current]).skip(1) {
            journal::encode_clock(period.start, period.offset, out);
        }
        if self.latest != 0 {
            journal::encode_clock(self.latest, self.current.offset, out);
        }
    }
}

/// How the host's clock relates to the engine's time.
pub(super) struct HostClock {
    /// The engine's time less the host's steady time.
    pub(super) base: Time,
    /// How far the host's time of day had been set forwards at the last reading.
    pub(super) stepped: Time,
}

impl Engine {
    /// `steady` runs on from the time that the engine was opened with. The time of day is
    /// `steady + stepped`.
    #[inline]
    pub(super) fn set_clock(&mut self, steady: Time, stepped: Time) {
        self.context.now = steady + self.host_clock.base;
        if stepped != self.host_clock.stepped {
            let by = stepped - std::mem::replace(&mut self.host_clock.stepped, stepped);
            self.follow_step(by);
        }
    }

    #[cold]
    fn follow_step(&mut self, by: Time) {
        let context = &mut self.context;
        (context.output.timeline).step(context.now, by, context.store.notes());
        // A pause is the one timer that ends at a time of day.
        let mut paused: Vec<(StreamId, _)> = Vec::new();
        for stream in self.streams.iter() {
            let consumers = stream
                .consumers
                .iter()
                .filter(|one| one.config.pause_until.is_some());
            let slots = consumers.filter_map(|one| stream.consumers.slot_of(&one.config.name));
            paused.extend(slots.map(|slot| (stream.id, slot)));
        }
        for (id, slot) in paused {
            self.work_on(id, |_, context| {
                context.ready_consumers.push(slot);
                Ok(())
            });
        }
    }
}
