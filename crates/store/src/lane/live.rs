//! The sequences that a lane still holds, as runs: memory follows the gaps, not the entries.

use super::runs::{Run, Runs};
use crate::Snapshot;
use crate::codec::{Decoder, Encode, Malformed};

#[derive(Clone, Default)]
pub(crate) struct LiveSet {
    /// Every run but the newest.
    earlier: Runs,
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
                if let Some(run) = newest.replace((first, last)) {
                    self.earlier.push(run);
                }
            }
        }
    }

    /// Removes a sequence that is in the set.
    #[inline]
    pub(crate) fn remove(&mut self, sequence: u64) {
        self.count -= 1;
        let Some((first, last)) = self.newest.filter(|(first, _)| sequence >= *first) else {
            return self.earlier.remove(sequence);
        };
        let before = (first < sequence).then(|| (first, sequence - 1));
        if sequence == last {
            self.newest = before.or_else(|| self.earlier.pop());
            return;
        }
        self.newest = Some((sequence + 1, last));
        if let Some(run) = before {
            self.earlier.push(run);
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
        let newest = self.newest.filter(|(_, last)| *last >= from);
        (self.earlier.reaching(from).chain(newest))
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
            _ => self.earlier.end_before(up_to),
        }
    }

    pub(crate) fn encode(&self, snapshot: &mut Snapshot) {
        let Some((_, last)) = self.newest.filter(|_| self.earlier.is_large()) else {
            return self.encode_runs(snapshot.bytes());
        };
        // Two numbers for each run, and the count. None is above `last`, and a byte holds 7 bits.
        let max_bytes = (2 * self.earlier.len() as u64 + 3) * u64::from(last.ilog2() / 7 + 1);
        let set = self.clone();
        snapshot.defer(max_bytes, move |out| set.encode_runs(out));
    }

    fn encode_runs(&self, out: &mut Vec<u8>) {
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
