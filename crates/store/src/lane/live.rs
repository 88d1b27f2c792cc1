//! The sequences that a lane still holds, as runs: memory follows the gaps, not the entries.

use std::collections::BTreeMap;

use crate::codec::{Decoder, Encode, Malformed};

/// A first and a last sequence, both live.
pub(crate) type Run = (u64, u64);

#[derive(Default)]
pub(crate) struct LiveSet {
    /// Every run but the newest: its first under its last, so that removing the oldest entry, the
    /// common case, changes a value in place.
    earlier: BTreeMap<u64, u64>,
    /// Absent only when the set is empty.
    newest: Option<Run>,
    count: u64,
}

impl LiveSet {
    pub(crate) fn len(&self) -> u64 {
        self.count
    }

    /// How many runs there are besides the newest.
    pub(crate) fn earlier_runs(&self) -> usize {
        self.earlier.len()
    }

    /// How many live sequences are no less than `from`.
    pub(crate) fn count_from(&self, from: u64) -> u64 {
        match self.run_from(0) {
            Some((first, _)) if from <= first => self.count,
            _ => (self.runs_from(from).map(|(first, last)| last - first + 1)).sum(),
        }
    }

    /// Adds a run that lies above every other.
    #[inline]
    pub(crate) fn push(&mut self, (first, last): Run) {
        self.count += last - first + 1;
        match &mut self.newest {
            Some((_, end)) if *end + 1 == first => *end = last,
            newest => {
                if let Some((start, end)) = newest.replace((first, last)) {
                    self.earlier.insert(end, start);
                }
            }
        }
    }

    /// Removes a sequence that is in the set.
    #[inline]
    pub(crate) fn remove(&mut self, sequence: u64) {
        self.count -= 1;
        let start = match &mut self.newest {
            Some((first, last)) if sequence >= *first => {
                let start = std::mem::replace(first, sequence + 1);
                if sequence == *last {
                    self.newest = match start < sequence {
                        true => Some((start, sequence - 1)),
                        false => self.earlier.pop_last().map(|(last, first)| (first, last)),
                    };
                    return;
                }
                start
            }
            _ => {
                let Some((&last, first)) = self.earlier.range_mut(sequence..).next() else {
                    return;
                };
                let start = std::mem::replace(first, sequence + 1);
                if sequence == last {
                    self.earlier.remove(&last);
                }
                start
            }
        };
        if start < sequence {
            self.earlier.insert(sequence - 1, start);
        }
    }

    /// The first live run at or after `from`, cut to begin no earlier.
    #[inline]
    pub(crate) fn run_from(&self, from: u64) -> Option<Run> {
        match self.newest? {
            (first, last) if from >= first => (from <= last).then_some((from, last)),
            _ => self.runs_from(from).next(),
        }
    }

    pub(crate) fn runs_from(&self, from: u64) -> impl Iterator<Item = Run> {
        let earlier = self.earlier.range(from..);
        let newest = self.newest.filter(|(_, last)| *last >= from);
        (earlier.map(|(last, first)| (*first, *last)).chain(newest))
            .map(move |(first, last)| (first.max(from), last))
    }

    #[inline]
    pub(crate) fn contains(&self, sequence: u64) -> bool {
        (self.run_from(sequence)).is_some_and(|(first, _)| first == sequence)
    }

    /// The newest live sequence that is no greater than `up_to`.
    pub(crate) fn previous(&self, up_to: u64) -> Option<u64> {
        match self.newest? {
            (first, last) if up_to >= first => Some(last.min(up_to)),
            _ if self.contains(up_to) => Some(up_to),
            _ => (self.earlier.range(..up_to).next_back()).map(|(last, _)| *last),
        }
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.number(self.earlier.len() as u64 + u64::from(self.newest.is_some()));
        let mut previous = 0;
        for (first, last) in self.runs_from(0) {
            out.number(first - previous).number(last - first);
            previous = last;
        }
    }

    pub(crate) fn decode(input: &mut Decoder<'_>) -> Result<Self, Malformed> {
        let (mut set, mut previous) = (Self::default(), 0);
        for _ in 0..input.number::<u64>()? {
            let first = previous + input.number::<u64>()?;
            previous = first + input.number::<u64>()?;
            set.push((first, previous));
        }
        Ok(set)
    }
}
