//! Purging a stream, at once or a step at a time.

use buslane_store::Search;
use buslane_wire::jetstream::PurgeRequest;
use buslane_wire::subject;

use super::Stream;
use crate::engine::consumer::config::patterns;
use crate::engine::context::{Context, StoreResult};
use crate::engine::filter::search_by;
use crate::extension::PurgeProgress;
use crate::limits;

/// How many sequences a filtered purge looks up at a time.
const STRIDE: usize = 4096;

fn matches_all(pattern: &str) -> bool {
    matches!(pattern, "" | ">")
}

impl Stream {
    /// Returns how many messages were removed.
    pub(in crate::engine) fn purge(
        &mut self,
        request: &PurgeRequest,
        context: &mut Context,
    ) -> StoreResult<u64> {
        let (id, pattern) = (self.id, request.filter.as_str());
        let (end, most) = self.purge_bounds(request, context)?;
        let purged = if most == 0 {
            0
        } else if matches_all(pattern) {
            let lane = context.store.lane(id);
            let (first_kept, time) = (self.nth(most, context), lane.last_time());
            // A purge up to a sequence that has not been reached makes it the next one.
            (context.store).advance(id, request.seq.saturating_sub(1), time)?;
            self.remove_before(first_kept.unwrap_or(end), context)?
        } else {
            self.purge_matching(pattern, &mut Search::new(id, 0..end, most), context)?
                .0
        };
        self.move_consumers_past_purge(pattern, context)?;
        Ok(purged)
    }

    /// Removes at most [`limits::REMOVALS_PER_STEP`] messages of a purge, or all of the stream's,
    /// which is cheap. Returns how many were removed, and what is left to do.
    pub(in crate::engine) fn purge_step(
        &mut self,
        request: &PurgeRequest,
        progress: Option<PurgeProgress>,
        context: &mut Context,
    ) -> StoreResult<(u64, Option<PurgeProgress>)> {
        let (pattern, step) = (request.filter.as_str(), limits::REMOVALS_PER_STEP);
        let mut left = match progress {
            Some(progress) if progress.created == self.created => progress,
            Some(_) => return Ok((0, None)),
            None if context.store.lane(self.id).len() <= step => {
                return Ok((self.purge(request, context)?, None));
            }
            None => {
                let (mut end, mut most) = self.purge_bounds(request, context)?;
                if matches_all(pattern) {
                    (end, most) = (self.nth(most, context).unwrap_or(end), u64::MAX);
                    if context.store.lane(self.id).next(end).is_none() {
                        return Ok((self.purge(request, context)?, None));
                    }
                }
                PurgeProgress {
                    created: self.created,
                    from: 0,
                    // What is published between the steps stays.
                    end: end.min(context.store.lane(self.id).last_sequence() + 1),
                    most,
                }
            }
        };
        let purged;
        if matches_all(pattern) {
            left.from = self
                .nth(step, context)
                .map_or(left.end, |kept| kept.min(left.end));
            purged = self.remove_before(left.from, context)?;
        } else {
            let most = left.most.min(step);
            let mut search = Search::new(self.id, left.from..left.end, most)
                .pausing_after(limits::SEARCHED_MESSAGES);
            let before = context.store.lane(self.id).len();
            let outcome = self.purge_matching(pattern, &mut search, context);
            purged = before - context.store.lane(self.id).len();
            left.from = match outcome {
                Ok((_, last)) if purged == most => last + 1,
                Ok(_) => search.paused_at().unwrap_or(left.end),
                // A step that is refused is sent again as it was, and would then remove too many.
                Err(_) if purged > 0 => left.from,
                Err(error) => return Err(error),
            };
        }
        left.most = left.most.saturating_sub(purged);
        // Moving consumers on can be a search of its own, which most empty steps would repeat.
        if purged > 0
            && let Err(error) = self.move_consumers_past_purge(pattern, context)
        {
            context.log_store_error(&error);
        }
        Ok((
            purged,
            (left.from < left.end && left.most > 0).then_some(left),
        ))
    }

    /// The sequence before which a purge removes, and how many messages it removes at most.
    fn purge_bounds(
        &self,
        request: &PurgeRequest,
        context: &mut Context,
    ) -> StoreResult<(u64, u64)> {
        let end = match request.seq {
            0 => u64::MAX,
            sequence => sequence,
        };
        if request.keep == 0 {
            return Ok((end, u64::MAX));
        }
        let count = search_by(&request.filter, |keys| {
            context.store.count(self.id, 0, keys)
        })?;
        Ok((end, count.saturating_sub(request.keep)))
    }

    /// The live sequence that has `index` others before it.
    fn nth(&self, mut index: u64, context: &Context) -> Option<u64> {
        let lane = context.store.lane(self.id);
        if index >= lane.len() {
            return None;
        }
        for (first, last) in lane.runs() {
            if index <= last - first {
                return Some(first + index);
            }
            index -= last - first + 1;
        }
        None
    }

    /// Removes what the search finds. Returns how many were removed, and the last sequence.
    fn purge_matching(
        &mut self,
        pattern: &str,
        search: &mut Search,
        context: &mut Context,
    ) -> StoreResult<(u64, u64)> {
        let (mut purged, mut last) = (0, 0);
        loop {
            let found = search_by(pattern, |keys| {
                context.store.next_matches(search, keys, STRIDE)
            })?;
            let Some(newest) = found.last() else {
                return Ok((purged, last));
            };
            (purged, last) = (purged + found.len() as u64, *newest);
            self.purge_sequences(&found, context)?;
        }
    }

    /// Removes live messages. Consumers are notified once for each run of one subject, so the work
    /// is the sum of the messages and the consumers, and not their product.
    fn purge_sequences(&mut self, mut sequences: &[u64], context: &mut Context) -> StoreResult<()> {
        let mut subject = String::new();
        while !sequences.is_empty() {
            let mut removed = 0;
            let outcome = self.remove_run(sequences, &mut subject, &mut removed, context);
            let run;
            (run, sequences) = sequences.split_at(removed);
            for slot in self.consumers.matching(&subject) {
                if let Some(consumer) = self.consumers.get_mut(slot) {
                    consumer.messages_purged(run, context);
                }
            }
            outcome?;
        }
        Ok(())
    }

    /// Removes the first of `sequences` and those after it that share its subject. It sets
    /// `subject` and `removed` as it goes, so they are right even if the store fails.
    fn remove_run(
        &mut self,
        sequences: &[u64],
        subject: &mut String,
        removed: &mut usize,
        context: &mut Context,
    ) -> StoreResult<()> {
        for &sequence in sequences {
            if !self.consumers.is_empty() {
                let summary = context.store.summary(self.id, sequence)?;
                let own = summary.map_or("", |summary| summary.key);
                if *removed == 0 {
                    own.clone_into(subject);
                } else if own != subject {
                    break;
                }
            }
            context.store.remove(self.id, sequence)?;
            *removed += 1;
            if let Some(lifetimes) = &mut self.lifetimes {
                lifetimes.remove(sequence);
            }
        }
        Ok(())
    }

    /// A consumer that reads only what was purged moves to the first such message that is left;
    /// one that reads more as well moves to the stream's first.
    fn move_consumers_past_purge(
        &mut self,
        pattern: &str,
        context: &mut Context,
    ) -> StoreResult<()> {
        if self.consumers.is_empty() {
            return Ok(());
        }
        let lane = context.store.lane(self.id);
        let next = lane.last_sequence() + 1;
        let first = lane.next(0).unwrap_or(next);
        let mut first_match = None;
        for consumer in self.consumers.iter_mut() {
            let own = patterns(&consumer.config);
            let within = own
                .iter()
                .filter(|one| subject::covers(pattern, one))
                .count();
            if within > 0 && within == own.len() {
                if first_match.is_none() {
                    let found =
                        search_by(pattern, |keys| context.store.find_next(self.id, 0, keys))?;
                    first_match = Some(found.unwrap_or(next));
                }
                consumer.skip_to(first_match.unwrap_or(next), context);
            } else if pattern.is_empty() || within > 0 || consumer.matches(pattern) {
                consumer.skip_to(first, context);
            }
        }
        Ok(())
    }
}
