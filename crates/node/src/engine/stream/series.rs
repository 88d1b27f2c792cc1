//! The series ids that a stream has seen lately.
//!
//! Such an id is a name, a dot and a number. Consecutive numbers that were stored at consecutive
//! sequences are one run, so a batch of thousands costs about as much as one message id. Runs are
//! not logged: they settle races between live writers, who look in the stream after a restart.

use std::collections::{BTreeMap, VecDeque};

use super::dedup::{Fingerprint, fingerprint};
use crate::engine::context::{SECOND, Time};
use crate::limits;

/// A run grows for no longer, since it is forgotten whole.
const LONGEST_RUN: Time = SECOND / 100;

#[derive(Clone, Copy)]
pub(super) struct SeriesId<'a> {
    name: &'a [u8],
    number: u32,
}

impl<'a> SeriesId<'a> {
    #[inline]
    pub(super) fn parse(text: &'a [u8]) -> Option<Self> {
        let dot = text.iter().rposition(|byte| *byte == b'.')?;
        let number = str::from_utf8(&text[dot + 1..]).ok()?.parse().ok()?;
        Self::new(&text[..dot], number)
    }

    #[inline]
    pub(super) fn new(name: &'a [u8], number: u32) -> Option<Self> {
        (name.len() <= limits::SERIES_NAME_BYTES).then_some(Self { name, number })
    }
}

/// A series, and the first number of a run.
type Start = (Fingerprint, u32);

#[derive(Clone, Copy)]
struct Run {
    count: u32,
    /// Of its first message.
    sequence: u64,
    time: Time,
}

/// The newest run, which the next message most likely continues.
struct Open {
    name: Vec<u8>,
    start: Start,
    run: Run,
    /// Where the series' next run begins.
    limit: u32,
}

impl Open {
    #[inline]
    fn is_followed_by(&self, id: SeriesId<'_>) -> bool {
        id.number < self.limit && id.number == self.start.1 + self.run.count && id.name == self.name
    }
}

/// Invariant: no two runs share a number, and none holds `u32::MAX`.
#[derive(Default)]
pub(super) struct SeenSeries {
    /// The open one's entry has an old count.
    runs: BTreeMap<Start, Run>,
    oldest_first: VecDeque<Start>,
    open: Option<Open>,
}

impl SeenSeries {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.oldest_first.len()
    }

    /// The message that had this id.
    #[inline]
    pub(super) fn find(&mut self, id: SeriesId<'_>) -> Option<u64> {
        if (self.open.as_ref()).is_some_and(|open| open.is_followed_by(id)) {
            return None;
        }
        self.close();
        let series = fingerprint(id.name);
        let ((_, first), run) = (self.runs.range((series, 0)..=(series, id.number))).next_back()?;
        let index = id.number - first;
        (index < run.count).then(|| run.sequence + u64::from(index))
    }

    /// Takes an id that [`Self::find`] has not found.
    #[inline]
    pub(super) fn add(&mut self, id: SeriesId<'_>, sequence: u64, time: Time) {
        if let Some(open) = &mut self.open
            && open.is_followed_by(id)
            && sequence == open.run.sequence + u64::from(open.run.count)
            && time < open.run.time + LONGEST_RUN
        {
            open.run.count += 1;
        } else if id.number < u32::MAX {
            self.begin_run(id, sequence, time);
        }
    }

    fn begin_run(&mut self, id: SeriesId<'_>, sequence: u64, time: Time) {
        self.close();
        if self.len() >= limits::MESSAGE_IDS_PER_STREAM {
            self.forget_oldest();
        }
        let start = (fingerprint(id.name), id.number);
        let next = self.runs.range(start..(start.0, u32::MAX)).next();
        let limit = next.map_or(u32::MAX, |((_, first), _)| *first);
        let run = Run {
            count: 1,
            sequence,
            time,
        };
        self.runs.insert(start, run);
        self.oldest_first.push_back(start);
        self.open = Some(Open {
            name: id.name.to_vec(),
            start,
            run,
            limit,
        });
    }

    fn close(&mut self) {
        if let Some(Open { start, run, .. }) = self.open.take() {
            self.runs.insert(start, run);
        }
    }

    /// No message of the oldest run came later than this.
    pub(super) fn oldest(&self) -> Option<Time> {
        let run = self.runs.get(self.oldest_first.front()?)?;
        Some(run.time + LONGEST_RUN)
    }

    /// Forgets a bounded number of the runs that ended no later than `time`.
    pub(super) fn forget_until(&mut self, time: Time) {
        self.close();
        for _ in 0..limits::REMOVALS_PER_STEP {
            if self.oldest().is_none_or(|oldest| oldest > time) {
                break;
            }
            self.forget_oldest();
        }
        if self.len() < self.oldest_first.capacity() / 4 {
            self.oldest_first.shrink_to_fit();
        }
    }

    fn forget_oldest(&mut self) {
        if let Some(start) = self.oldest_first.pop_front() {
            self.runs.remove(&start);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn it_finds_what_a_map_of_every_id_would() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut seen, mut model) = (SeenSeries::default(), HashMap::new());
            let (mut sequence, mut time) = (0, 0);
            for _ in 0..100 {
                let (name, first) = ([b"a", b"b"][random.usize(..2)], random.u32(..300));
                for number in first..first + random.u32(..20) {
                    let id = SeriesId { name, number };
                    let expected = model.get(&(name, number)).copied();
                    assert_eq!(seen.find(id), expected, "seed {seed}");
                    // Another publisher's message gets in, or this one is refused.
                    sequence += 1 + u64::from(random.u8(..10) == 0);
                    time += random.i64(0..LONGEST_RUN / 4);
                    if expected.is_none() && random.u8(..10) > 0 {
                        seen.add(id, sequence, time);
                        model.insert((name, number), sequence);
                    }
                }
            }
            seen.forget_until(time + LONGEST_RUN);
            assert!(seen.runs.is_empty() && seen.len() == 0, "seed {seed}");
        }
    }
}
