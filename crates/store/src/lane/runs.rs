//! Runs of sequences in order, in chunks that a checkpoint can share.
//!
//! A clone copies only the list of chunks. A shared chunk is copied when it is next changed.

use std::sync::Arc;

/// A first and a last sequence, both live.
pub(crate) type Run = (u64, u64);

/// A chunk is split when it grows beyond this.
const CHUNK: usize = if cfg!(test) { 4 } else { 128 };

#[derive(Clone)]
struct Chunk {
    /// The end of its last run.
    last: u64,
    /// Never empty.
    runs: Arc<Vec<Run>>,
}

#[derive(Clone, Default)]
pub(super) struct Runs {
    chunks: Vec<Chunk>,
    len: usize,
}

impl Runs {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_large(&self) -> bool {
        self.chunks.len() > 8
    }

    /// The chunk and the index of the first run that does not end before `sequence`.
    #[inline]
    fn locate(&self, sequence: u64) -> (usize, usize) {
        let chunk = self.chunks.partition_point(|chunk| chunk.last < sequence);
        let runs = self.chunks.get(chunk).map_or(&[][..], |chunk| &chunk.runs);
        (chunk, runs.partition_point(|(_, last)| *last < sequence))
    }

    /// The runs that do not end before `sequence`.
    #[inline]
    pub(super) fn reaching(&self, sequence: u64) -> impl Iterator<Item = Run> {
        let (chunk, mut index) = self.locate(sequence);
        let chunks = self.chunks[chunk..].iter();
        (chunks.flat_map(move |chunk| &chunk.runs[std::mem::take(&mut index)..])).copied()
    }

    /// The end of the last run that ends before `sequence`.
    pub(super) fn end_before(&self, sequence: u64) -> Option<u64> {
        match self.locate(sequence) {
            (chunk, 0) => Some(self.chunks[chunk.checked_sub(1)?].last),
            (chunk, index) => Some(self.chunks[chunk].runs[index - 1].1),
        }
    }

    /// Adds a run that lies above every other.
    pub(super) fn push(&mut self, run: Run) {
        self.len += 1;
        match self.chunks.last_mut() {
            Some(chunk) if chunk.runs.len() < CHUNK => {
                Arc::make_mut(&mut chunk.runs).push(run);
                chunk.last = run.1;
            }
            _ => self.chunks.push(Chunk {
                last: run.1,
                runs: Arc::new(vec![run]),
            }),
        }
    }

    pub(super) fn pop(&mut self) -> Option<Run> {
        let run = Arc::make_mut(&mut self.chunks.last_mut()?.runs).pop();
        self.len -= 1;
        self.rebalance(self.chunks.len() - 1);
        run
    }

    /// Removes a sequence that lies in a run.
    #[inline]
    pub(super) fn remove(&mut self, sequence: u64) {
        let (place, index) = self.locate(sequence);
        let Some(chunk) = self.chunks.get_mut(place) else {
            return;
        };
        let runs = Arc::make_mut(&mut chunk.runs);
        let (first, last) = runs[index];
        match (first < sequence, sequence < last) {
            (false, true) => return runs[index].0 = sequence + 1,
            (true, false) => runs[index].1 = sequence - 1,
            (true, true) => {
                runs[index].0 = sequence + 1;
                runs.insert(index, (first, sequence - 1));
                self.len += 1;
            }
            (false, false) => {
                runs.remove(index);
                self.len -= 1;
            }
        }
        self.rebalance(place);
    }

    /// After a change to a chunk: drops it, splits it, or joins it to a neighbour.
    fn rebalance(&mut self, place: usize) {
        let chunk = &mut self.chunks[place];
        let runs = Arc::make_mut(&mut chunk.runs);
        let Some(&(_, last)) = runs.last() else {
            return drop(self.chunks.remove(place));
        };
        chunk.last = last;
        if runs.len() > CHUNK {
            let upper = Arc::new(runs.split_off(CHUNK / 2));
            runs.shrink_to(CHUNK);
            chunk.last = runs[CHUNK / 2 - 1].1;
            self.chunks.insert(place + 1, Chunk { last, runs: upper });
        } else if runs.len() <= CHUNK / 4 {
            runs.shrink_to(4 * runs.len());
            let sizes = |at: &usize| {
                Some(
                    self.chunks
                        .get(*at..at + 2)?
                        .iter()
                        .map(|one| one.runs.len()),
                )
            };
            let fits =
                |at: &usize| sizes(at).is_some_and(|sizes| sizes.sum::<usize>() <= CHUNK / 2);
            if let Some(at) = [place, place.saturating_sub(1)].into_iter().find(fits) {
                let upper = self.chunks.remove(at + 1);
                Arc::make_mut(&mut self.chunks[at].runs).extend_from_slice(&upper.runs);
                self.chunks[at].last = upper.last;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn sequences(runs: &Runs, from: u64) -> Vec<u64> {
        let runs = runs.reaching(from);
        runs.flat_map(|(first, last)| first.max(from)..=last)
            .collect()
    }

    #[test]
    fn it_agrees_with_a_set_and_a_clone_misses_later_changes() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut runs, mut model, mut end) = (Runs::default(), BTreeSet::new(), 0);
            for _ in 0..300 {
                let (clone, before) = (runs.clone(), sequences(&runs, 0));
                match (random.u8(..10), random.choice(&before)) {
                    (0, _) => {
                        let popped = runs.pop();
                        model.retain(|one| popped.is_none_or(|(first, _)| *one < first));
                    }
                    (1..8, Some(sequence)) => {
                        runs.remove(*sequence);
                        model.remove(sequence);
                    }
                    _ => {
                        let run = (end + 2, end + random.u64(2..14));
                        runs.push(run);
                        model.extend(run.0..=run.1);
                        end = run.1;
                    }
                }
                let any = random.u64(..end + 2);
                assert!(
                    sequences(&runs, any).iter().eq(model.range(any..)),
                    "{seed}"
                );
                assert_eq!(runs.len(), runs.reaching(0).count());
                if !model.contains(&any) {
                    assert_eq!(runs.end_before(any), model.range(..any).last().copied());
                }
                assert_eq!(sequences(&clone, 0), before);
            }
        }
    }
}
