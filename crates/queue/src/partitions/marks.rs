//! What is known of one producer's sequences in one topic. These are plain functions.
//!
//! A partition that a mark does not name expects sequence 0, or has yet to be told where to begin.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::AppendError;

/// Sequences wrap at this.
const SEQUENCES: u32 = 1 << 31;
/// A client has at most five batches under way.
const KEPT_RUNS: usize = 5;

/// A batch's place in its producer's sequence for one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequenced {
    /// The producer's id.
    pub producer: u64,
    /// A higher one starts the sequence again.
    pub epoch: u16,
    /// The sequence of the batch's first record, below 2^31.
    pub first: u32,
}

impl Sequenced {
    /// Whether it comes after another of its epoch.
    pub fn follows(self, other: Self) -> bool {
        (1..SEQUENCES / 2).contains(&distance(other.first, self.first))
    }

    /// The same place, so many records later.
    pub(super) fn after(self, count: u32) -> Self {
        let first = (self.first + count) % SEQUENCES;
        Self { first, ..self }
    }

    /// Reads one of [`RecordIds`], with its partition.
    pub(super) fn of_record_id(id: &str) -> Option<(Self, u32)> {
        let mut parts = id.split('.');
        let (producer, epoch) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let (partition, first) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        (first < SEQUENCES).then_some((
            Self {
                producer,
                epoch,
                first,
            },
            partition,
        ))
    }
}

/// The ids by which the stream drops repeats of a batch's records. Their dots keep them apart from
/// any `dedupId`.
pub(super) struct RecordIds {
    batch: Sequenced,
    text: String,
    series_length: usize,
}

impl RecordIds {
    pub(super) fn new(batch: Sequenced, partition: u32) -> Self {
        let text = format!("{}.{}.{partition}.", batch.producer, batch.epoch);
        Self {
            batch,
            series_length: text.len(),
            text,
        }
    }

    /// What all its ids have before their last dot.
    pub(super) fn series(&self) -> String {
        self.text[..self.series_length - 1].to_owned()
    }

    /// A record's number in the series, and its whole id.
    pub(super) fn at(&mut self, index: u32) -> (u32, &str) {
        let number = self.batch.after(index).first;
        self.text.truncate(self.series_length);
        self.text.push_str(itoa::Buffer::new().format(number));
        (number, &self.text)
    }
}

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    /// It covers the producer's records up to this stream sequence.
    pub(super) sequence: u64,
    /// Its last holder has stopped writing, so it covers them all.
    pub(super) is_closed: bool,
    partitions: BTreeMap<u32, Progress>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Progress {
    epoch: u16,
    next: u32,
    /// How many sequences before `next` are known to be stored.
    stored: u32,
    runs: VecDeque<Run>,
}

/// Records with neighbouring sequences and neighbouring offsets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Run {
    first: u32,
    count: u32,
    offset: u64,
}

/// What is to be done with a batch that is in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Verdict {
    /// So many of its first records are stored already.
    pub(super) repeated: u32,
    /// The offset of the first of those, if it is still known.
    pub(super) offset: Option<u64>,
}

fn distance(from: u32, to: u32) -> u32 {
    to.wrapping_sub(from) % SEQUENCES
}

impl Mark {
    /// Lets a producer begin at any sequence. The mark must then be written before the batch is,
    /// since a replay could not otherwise tell whether its first record is missing.
    pub(super) fn begin(&mut self, partition: u32, batch: Sequenced) {
        let (epoch, next) = (batch.epoch, batch.first);
        (self.partitions.entry(partition)).or_insert(Progress {
            epoch,
            next,
            ..Progress::default()
        });
    }

    pub(super) fn judge(
        &self,
        partition: u32,
        batch: Sequenced,
        count: u32,
    ) -> Result<Verdict, AppendError> {
        let progress = match self.partitions.get(&partition) {
            Some(progress) if batch.epoch < progress.epoch => return Err(AppendError::StaleEpoch),
            Some(progress) if batch.epoch == progress.epoch => progress,
            _ if batch.first == 0 => return Ok(Verdict::default()),
            _ => return Err(AppendError::OutOfOrder),
        };
        let behind = distance(batch.first, progress.next);
        if behind > progress.stored {
            return Err(AppendError::OutOfOrder);
        }
        let place = |run: &Run| {
            let index = distance(run.first, batch.first);
            (index < run.count).then(|| run.offset + u64::from(index))
        };
        match progress.runs.iter().find_map(place) {
            None if behind >= count => Err(AppendError::Duplicate),
            offset => Ok(Verdict {
                repeated: behind.min(count),
                offset,
            }),
        }
    }

    /// Notes that a record is stored. One that is not the next changes nothing: it lies behind a
    /// hole, which the client's retry fills.
    pub(super) fn note(
        &mut self,
        partition: u32,
        record: Sequenced,
        offset: u64,
        starts_batch: bool,
    ) {
        let known = self.partitions.get(&partition);
        if record.first == 0 && known.is_none_or(|progress| progress.epoch < record.epoch) {
            let epoch = record.epoch;
            self.partitions.insert(
                partition,
                Progress {
                    epoch,
                    ..Progress::default()
                },
            );
        }
        let is_next = |it: &&mut Progress| (it.epoch, it.next) == (record.epoch, record.first);
        let Some(progress) = self.partitions.get_mut(&partition).filter(is_next) else {
            return;
        };
        progress.next = (progress.next + 1) % SEQUENCES;
        progress.stored = (progress.stored + 1).min(SEQUENCES / 2);
        match progress.runs.back_mut() {
            Some(run)
                if run.offset + u64::from(run.count) == offset && run.count < SEQUENCES / 4 =>
            {
                run.count += 1
            }
            // Only a batch's first offset is reported, so a break within it needs no run of its own.
            Some(run) if !starts_batch => run.count += 1,
            _ => progress.runs.push_back(Run {
                first: record.first,
                count: 1,
                offset,
            }),
        }
        if progress.runs.len() > KEPT_RUNS {
            progress.runs.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(epoch: u16, first: u32) -> Sequenced {
        Sequenced {
            producer: 7,
            epoch,
            first,
        }
    }

    fn store(mark: &mut Mark, batch: Sequenced, count: u32, offset: u64) {
        assert_eq!(mark.judge(0, batch, count), Ok(Verdict::default()));
        (0..count).for_each(|index| {
            mark.note(0, batch.after(index), offset + u64::from(index), index == 0)
        });
    }

    fn repeat(repeated: u32, offset: u64) -> Result<Verdict, AppendError> {
        Ok(Verdict {
            repeated,
            offset: Some(offset),
        })
    }

    #[test]
    fn a_repeat_gets_its_offset_until_that_is_forgotten_and_only_a_gap_is_out_of_order() {
        let mut mark = Mark::default();
        (0..6).for_each(|batch| store(&mut mark, at(1, 2 * batch), 2, 10 * u64::from(batch)));
        assert_eq!(mark.judge(0, at(1, 2), 2), repeat(2, 10));
        assert_eq!(mark.judge(0, at(1, 10), 5), repeat(2, 50));
        assert_eq!(mark.judge(0, at(1, 0), 2), Err(AppendError::Duplicate));
        assert_eq!(mark.judge(0, at(1, 13), 1), Err(AppendError::OutOfOrder));
        assert_eq!(mark.judge(0, at(0, 12), 1), Err(AppendError::StaleEpoch));
        assert_eq!(mark.judge(0, at(2, 12), 1), Err(AppendError::OutOfOrder));
        store(&mut mark, at(2, 0), 1, 60);
    }

    #[test]
    fn a_producer_may_begin_anywhere_and_wrap_but_what_came_before_is_no_repeat() {
        let (mut mark, last) = (Mark::default(), SEQUENCES - 1);
        mark.begin(0, at(0, last - 1));
        mark.begin(0, at(0, 9));
        store(&mut mark, at(0, last - 1), 3, 5);
        store(&mut mark, at(0, 1), 1, 9);
        assert_eq!(mark.judge(0, at(0, last - 1), 3), repeat(3, 5));
        assert_eq!(
            mark.judge(0, at(0, last - 3), 2),
            Err(AppendError::OutOfOrder)
        );
        assert_eq!(
            Sequenced::of_record_id(RecordIds::new(at(3, last), 9).at(2).1),
            Some((at(3, 1), 9))
        );
    }

    #[test]
    fn a_replay_stops_at_a_hole() {
        let mut mark = Mark::default();
        mark.note(0, at(0, 1), 4, true);
        assert_eq!(mark, Mark::default());
        for first in [0, 2] {
            mark.note(0, at(0, first), 5 + u64::from(first), true);
        }
        assert_eq!(mark.judge(0, at(0, 0), 3), repeat(1, 5));
    }
}
