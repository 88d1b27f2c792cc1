//! Finding the matches of a filter in ascending order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;

use super::{BUDGET_GROWTH, FIRST_BUDGET, KeyFilter, widen};
use crate::error::Result;
use crate::lane::LaneId;
use crate::lane::keys::Entries;
use crate::store::Store;

/// How far a search has come. Between calls of [`Store::next_matches`] the lane may lose entries,
/// which the search may then still name, but it must gain none.
pub struct Search {
    lane: LaneId,
    /// How many more matches the caller may take.
    wanted: u64,
    /// What is left to scan.
    range: Range<u64>,
    scanned: u64,
    /// It pauses when this many slots have been scanned.
    pause_at: u64,
    /// The keys are asked when this many slots have been scanned. `None` once they have answered.
    ask_keys_at: Option<u64>,
    /// The matches that the keys listed. All lie outside `range`.
    listed: BinaryHeap<Reverse<u64>>,
    /// The matching keys that have too many entries to list them.
    unlisted: Vec<u32>,
    /// Where the search began, until scanning finds its first match.
    gap_start: Option<u64>,
}

impl Search {
    /// A search for the oldest `wanted` matches within `range`.
    pub fn new(lane: LaneId, range: Range<u64>, wanted: u64) -> Self {
        Self {
            lane,
            wanted,
            gap_start: Some(range.start),
            range,
            scanned: 0,
            pause_at: u64::MAX,
            ask_keys_at: Some(0),
            listed: BinaryHeap::new(),
            unlisted: Vec::new(),
        }
    }

    /// Makes the search end early once it has passed over this many entries. It visits no more
    /// keys than that either.
    #[must_use]
    pub fn pausing_after(mut self, entries: u64) -> Self {
        self.pause_at = entries.max(1);
        self
    }

    /// After its last match: where another search must continue, if this one ended early.
    pub fn paused_at(&self) -> Option<u64> {
        (self.scanned >= self.pause_at && !self.range.is_empty()).then_some(self.range.start)
    }

    /// The next listed match, unless the scan may find one before it.
    fn pop_listed(&mut self) -> Option<u64> {
        let Reverse(next) = *self.listed.peek()?;
        let is_next = self.range.is_empty() || next < self.range.start;
        is_next.then(|| self.listed.pop())?.map(|_| next)
    }
}

impl Store {
    /// Up to `limit` more matches, in order. Fewer means that the search is over. Every call of
    /// one search must give the same filter.
    pub fn next_matches(
        &mut self,
        search: &mut Search,
        filter: KeyFilter<'_>,
        limit: usize,
    ) -> Result<Vec<u64>> {
        let limit = search.wanted.min(limit as u64) as usize;
        let mut found = Vec::new();
        while found.len() < limit {
            if let Some(next) = search.pop_listed() {
                found.push(next);
            } else if search.range.is_empty() || search.scanned >= search.pause_at {
                break;
            } else if search.ask_keys_at.is_some_and(|at| search.scanned >= at) {
                self.ask_keys(search, filter);
            } else {
                self.scan_for_matches(search, filter, limit, &mut found)?;
            }
        }
        search.wanted -= found.len() as u64;
        Ok(found)
    }

    /// Narrows the scan to where the keys with many entries have theirs, and lists the other
    /// matches. It gives up if that takes longer than the scan has taken so far.
    fn ask_keys(&mut self, search: &mut Search, filter: KeyFilter<'_>) {
        if let KeyFilter::All = filter {
            return search.ask_keys_at = None;
        } else if search.scanned == 0 {
            self.prepare_keys(search.lane, filter);
        }
        let (lane, Range { start, end }) = (self.lanes.get(search.lane), search.range.clone());
        let (mut listed, mut unlisted) = (Vec::new(), Vec::new());
        let (mut scan_start, mut scan_end) = (end, start);
        let (budget, wanted) = (search.scanned.max(FIRST_BUDGET), search.wanted as usize);
        let is_complete =
            filter.each_key(
                lane,
                budget,
                &mut self.segments.work,
                |number, key| match &key.entries {
                    Entries::Few(all) => {
                        let later = all[all.partition_point(|one| *one < start)..].iter();
                        listed.extend(
                            later
                                .take_while(|one| **one < end)
                                .take(wanted)
                                .copied()
                                .map(Reverse),
                        );
                    }
                    Entries::Many { first, last, .. } => {
                        let own = lane.keys.skip_gaps(number, start.max(*first))..end.min(last + 1);
                        if !own.is_empty() {
                            (scan_start, scan_end) =
                                (scan_start.min(own.start), scan_end.max(own.end));
                            unlisted.push(number);
                        }
                    }
                },
            );
        if !is_complete {
            return search.ask_keys_at = Some(budget * BUDGET_GROWTH);
        }
        search.range = scan_start..scan_end;
        listed.retain(|Reverse(one)| !search.range.contains(one));
        (search.listed, search.unlisted, search.ask_keys_at) = (listed.into(), unlisted, None);
    }

    /// Scans until `found` is full, the range ends, or it is the keys' turn.
    fn scan_for_matches(
        &mut self,
        search: &mut Search,
        filter: KeyFilter<'_>,
        limit: usize,
        found: &mut Vec<u64>,
    ) -> Result<()> {
        let (lane, end, before) = (self.lanes.get(search.lane), search.range.end, found.len());
        let mut accepts = filter.on_slots(lane);
        let stop_at = search.ask_keys_at.unwrap_or(u64::MAX).min(search.pause_at);
        let reached = lane.scan(&mut self.segments, search.range.start, |slot| {
            if slot.sequence >= end {
                return Break(end);
            }
            search.scanned += 1;
            found.extend(accepts(slot).then_some(slot.sequence));
            match found.len() == limit || search.scanned == stop_at {
                true => Break(slot.sequence + 1),
                false => Continue(()),
            }
        })?;
        drop(accepts);
        search.range.start = reached.unwrap_or(end);
        let is_over = search.range.is_empty() || search.scanned == search.pause_at;
        let gap_end = (found.get(before).copied()).or(is_over.then_some(search.range.start));
        if let Some(gap_end) = gap_end
            && let Some(gap_start) = search.gap_start.take()
            && !search.unlisted.is_empty()
        {
            let gap = widen(lane, gap_start)..gap_end;
            let keys = &mut self.lanes.get_mut(search.lane)?.keys;
            for number in search.unlisted.drain(..) {
                keys.record_gap(number, gap.clone());
            }
        }
        Ok(())
    }

    /// A consumer calls this for each delivery, so it allocates nothing.
    pub(super) fn find_next_of(
        &mut self,
        id: LaneId,
        from: u64,
        name: &str,
    ) -> Result<Option<u64>> {
        let lane = self.lanes.get(id);
        let number = lane.keys.find(name);
        let Some((number, key)) = number.and_then(|one| Some((one, lane.keys.get(one)?))) else {
            return Ok(None);
        };
        let (start, last) = match key.entries {
            Entries::Few(ref all) => {
                return Ok(all.get(all.partition_point(|one| *one < from)).copied());
            }
            Entries::Many { first, last, .. } => {
                (lane.keys.skip_gaps(number, from.max(first)), last)
            }
        };
        if start > last {
            return Ok(None);
        }
        let found = lane.scan(&mut self.segments, start, |slot| match slot.sequence {
            sequence if slot.key == number => Break(Some(sequence)),
            sequence if sequence > last => Break(None),
            _ => Continue(()),
        })?;
        let found = found.flatten();
        if found != Some(start) {
            let gap = widen(lane, from)..found.unwrap_or(last + 1);
            self.lanes.get_mut(id)?.keys.record_gap(number, gap);
        }
        Ok(found)
    }

    /// The match is usually close, and is then found without a [`Search`].
    pub(super) fn find_next_matching(
        &mut self,
        id: LaneId,
        from: u64,
        filter: KeyFilter<'_>,
    ) -> Result<Option<u64>> {
        let lane = self.lanes.get(id);
        let (mut accepts, mut budget) = (filter.on_slots(lane), FIRST_BUDGET);
        let nearby = lane.scan(&mut self.segments, from, |slot| {
            budget -= 1;
            match accepts(slot) {
                false if budget > 0 => Continue(()),
                is_match => Break((is_match, slot.sequence)),
            }
        })?;
        drop(accepts);
        let Some((false, passed)) = nearby else {
            return Ok(nearby.map(|(_, sequence)| sequence));
        };
        let mut search = Search::new(id, passed + 1..u64::MAX, 1);
        search.gap_start = Some(from);
        Ok(self.next_matches(&mut search, filter, 1)?.pop())
    }
}
