//! Finding entries by key and by time, from slots and the key table alone.
//!
//! There are two ways to find a filter's entries: ask each key that may match, or scan the slots.
//! Which is cheaper is not known beforehand, so a search gives each a growing budget in turn, and
//! costs a small multiple of the cheaper one. `tests.rs` counts that work.

mod count;
mod forward;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow::{self, Break, Continue};

pub use forward::Search;

use crate::error::Result;
use crate::format::index::Slot;
use crate::lane::keys::{Entries, Key};
use crate::lane::{Lane, LaneId};
use crate::store::Store;

/// The keys or slots that a search visits before it first tries the other way.
const FIRST_BUDGET: u64 = if cfg!(test) { 2 } else { 32 };
/// By how much the budget grows with each turn.
const BUDGET_GROWTH: u64 = 4;

/// What a store's reads, searches and removals have cost since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Work {
    /// Entries that were looked up or passed over.
    pub entries: u64,
    /// Keys that were compared with a filter.
    pub keys: u64,
    /// Bytes of logged entries that were read and checked.
    pub bytes: u64,
}

/// Which keys a search is about.
#[derive(Clone, Copy)]
pub enum KeyFilter<'a> {
    /// Every key.
    All,
    /// One key, which is the cheapest to find.
    Exact(&'a str),
    /// The keys that the function accepts, all of which begin with the text.
    Matching(&'a str, &'a dyn Fn(&str) -> bool),
}

/// An entry without its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary<'a> {
    /// Its sequence.
    pub sequence: u64,
    /// Its time.
    pub time: i64,
    /// Its weight.
    pub weight: u32,
    /// Its key.
    pub key: &'a str,
}

impl<'a> KeyFilter<'a> {
    fn accepts(self, key: &str) -> bool {
        match self {
            Self::All => true,
            Self::Exact(wanted) => wanted == key,
            Self::Matching(_, accepts) => accepts(key),
        }
    }

    /// Visits the matching keys. Returns false, having left some out, if finding them all takes
    /// more than `budget` comparisons.
    #[inline]
    fn each_key<'lane>(
        self,
        lane: &'lane Lane,
        budget: u64,
        work: &mut Work,
        mut visit: impl FnMut(u32, &'lane Key),
    ) -> bool {
        let prefix = match self {
            Self::All => "",
            Self::Matching(prefix, _) => prefix,
            Self::Exact(name) => {
                let number = lane.keys.find(name);
                if let Some((number, key)) = number.and_then(|one| Some((one, lane.keys.get(one)?)))
                {
                    visit(number, key);
                }
                return true;
            }
        };
        for (compared, number) in (0..).zip(lane.keys.candidates(prefix)) {
            if compared == budget {
                return false;
            }
            work.keys += 1;
            let key = lane.keys.get(number);
            if let Some(key) =
                key.filter(|key| key.name.starts_with(prefix) && self.accepts(&key.name))
            {
                visit(number, key);
            }
        }
        true
    }

    /// A test of slots that judges a run of one key only once.
    pub(crate) fn on_slots(self, lane: &Lane) -> impl FnMut(&Slot) -> bool {
        let mut last = None;
        move |slot| match last {
            Some((key, is_match)) if key == slot.key => is_match,
            _ => {
                let is_match = self.accepts(lane.keys.name(slot.key));
                last = Some((slot.key, is_match));
                is_match
            }
        }
    }
}

fn summarize<'a>(lane: &'a Lane, slot: &Slot) -> Summary<'a> {
    Summary {
        sequence: slot.sequence,
        time: slot.time,
        weight: slot.weight,
        key: lane.keys.name(slot.key),
    }
}

/// No entry of the key at or before `up_to` lies after this; `None` if it certainly has none there.
fn upper_bound(key: &Key, up_to: u64) -> Option<u64> {
    match &key.entries {
        Entries::Few(all) => all[..all.partition_point(|one| *one <= up_to)]
            .last()
            .copied(),
        Entries::Many { first, last, .. } => (up_to >= *first).then_some(up_to.min(*last)),
    }
}

/// Zero if no live entry lies before `from`, so that it compares as before every key's bounds.
#[inline]
fn widen(lane: &Lane, from: u64) -> u64 {
    match lane.next(0) {
        Some(first) if first < from => from,
        _ => 0,
    }
}

impl Store {
    /// The work done so far.
    pub fn work(&self) -> Work {
        self.segments.work
    }

    /// Call it once for each search that asks the keys.
    #[inline]
    fn prepare_keys(&mut self, id: LaneId, filter: KeyFilter<'_>) {
        if let KeyFilter::Matching(prefix, _) = filter
            && !prefix.is_empty()
            && let Ok(lane) = self.lanes.get_mut(id)
        {
            lane.keys.sort_some();
        }
    }

    /// Each matching key with the number of its live entries, in no order.
    pub fn key_counts(&mut self, id: LaneId, filter: KeyFilter<'_>) -> Vec<(&str, u64)> {
        self.prepare_keys(id, filter);
        let (lane, mut found) = (self.lanes.get(id), Vec::new());
        filter.each_key(lane, u64::MAX, &mut self.segments.work, |_, key| {
            found.push((&*key.name, key.entries.count()));
        });
        found
    }

    /// The first `count` keys that begin with `prefix` and come after `after`, in order.
    ///
    /// `None` means that the lane's keys are not all sorted yet. Each call sorts a bounded number of
    /// them, and they stay sorted while the store is open.
    pub fn keys_in_order(
        &mut self,
        id: LaneId,
        prefix: &str,
        after: &str,
        count: usize,
    ) -> Result<Option<Vec<String>>> {
        let keys = &mut self.lanes.get_mut(id)?.keys;
        if !keys.sort_step() {
            return Ok(None);
        }
        let found: Vec<_> = (keys.sorted_from(prefix.max(after)))
            .skip_while(|name| *name == after)
            .take_while(|name| name.starts_with(prefix))
            .take(count)
            .map(str::to_owned)
            .collect();
        self.segments.work.keys += found.len() as u64;
        Ok(Some(found))
    }

    /// A live entry's key, time and weight.
    #[inline]
    pub fn summary(&mut self, id: LaneId, sequence: u64) -> Result<Option<Summary<'_>>> {
        let lane = self.lanes.get(id);
        let found = lane.slot(&mut self.segments, sequence)?;
        Ok(found.map(|(_, slot)| summarize(lane, &slot)))
    }

    /// Visits the matching entries from `from` on, in order, until the visitor breaks.
    pub fn visit(
        &mut self,
        id: LaneId,
        from: u64,
        filter: KeyFilter<'_>,
        mut visit: impl FnMut(Summary<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let lane = self.lanes.get(id);
        let mut accepts = filter.on_slots(lane);
        let visit = |slot: &Slot| match accepts(slot) {
            true => visit(summarize(lane, slot)),
            false => Continue(()),
        };
        lane.scan(&mut self.segments, from, visit).map(drop)
    }

    /// The oldest matching entry at or after `from`.
    #[inline]
    pub fn find_next(
        &mut self,
        id: LaneId,
        from: u64,
        filter: KeyFilter<'_>,
    ) -> Result<Option<u64>> {
        match filter {
            KeyFilter::All => Ok(self.lanes.get(id).next(from)),
            KeyFilter::Exact(name) => self.find_next_of(id, from, name),
            KeyFilter::Matching(..) => self.find_next_matching(id, from, filter),
        }
    }

    /// The newest matching entry at or before `up_to`.
    pub fn find_last(
        &mut self,
        id: LaneId,
        mut up_to: u64,
        filter: KeyFilter<'_>,
    ) -> Result<Option<u64>> {
        if let KeyFilter::All = filter {
            return Ok(self.lanes.get(id).live.previous(up_to));
        }
        self.prepare_keys(id, filter);
        let mut budget = FIRST_BUDGET;
        let newest = loop {
            let (lane, mut newest) = (self.lanes.get(id), None);
            let is_complete =
                filter.each_key(lane, budget, &mut self.segments.work, |number, key| {
                    let is_exact = matches!(key.entries, Entries::Few(_));
                    newest =
                        newest.max(upper_bound(key, up_to).map(|bound| (bound, is_exact, number)));
                });
            if is_complete {
                break newest;
            }
            match self.scan_back(id, up_to, filter, budget)? {
                Break(found) => return Ok(found),
                Continue(reached) => (up_to, budget) = (reached, budget * BUDGET_GROWTH),
            }
        };
        let Some((start, false, number)) = newest else {
            return Ok(newest.map(|(sequence, ..)| sequence));
        };
        let found = self.scan_back(id, start, filter, u64::MAX)?;
        let found = found.break_value().flatten();
        let gap = found.map_or(0, |found| found + 1)..start + 1;
        if !gap.is_empty() {
            self.lanes.get_mut(id)?.keys.record_gap(number, gap);
        }
        Ok(found)
    }

    /// Looks for the newest match at or before `up_to`. After `budget` entries it gives up, and
    /// says where to continue.
    fn scan_back(
        &mut self,
        id: LaneId,
        mut up_to: u64,
        filter: KeyFilter<'_>,
        budget: u64,
    ) -> Result<ControlFlow<Option<u64>, u64>> {
        let lane = self.lanes.get(id);
        let mut accepts = filter.on_slots(lane);
        for _ in 0..budget {
            let Some(sequence) = lane.live.previous(up_to) else {
                return Ok(Break(None));
            };
            match lane.slot(&mut self.segments, sequence)? {
                Some((_, slot)) if accepts(&slot) => return Ok(Break(Some(sequence))),
                _ => up_to = sequence - 1,
            }
        }
        Ok(Continue(up_to))
    }

    /// For each matching key, its newest entry at or before `up_to`; in ascending order.
    pub fn find_last_of_each(
        &mut self,
        id: LaneId,
        up_to: u64,
        filter: KeyFilter<'_>,
    ) -> Result<Vec<u64>> {
        self.prepare_keys(id, filter);
        let lane = self.lanes.get(id);
        let (mut found, mut uncertain) = (Vec::new(), Vec::new());
        filter.each_key(
            lane,
            u64::MAX,
            &mut self.segments.work,
            |_, key| match key.entries {
                Entries::Few(_) => found.extend(upper_bound(key, up_to)),
                Entries::Many { .. } => uncertain.push(key.name.clone()),
            },
        );
        for name in uncertain {
            found.extend(self.find_last(id, up_to, KeyFilter::Exact(&name))?);
        }
        found.sort_unstable();
        Ok(found)
    }

    /// The oldest entry whose time is no less than this.
    pub fn find_time(&mut self, id: LaneId, time: i64) -> Result<Option<u64>> {
        let lane = self.lanes.get(id);
        let (mut low, mut high) = (0, lane.last_sequence() + 1);
        while low < high {
            let middle = low + (high - low) / 2;
            match lane.scan(&mut self.segments, middle, |slot| Break(*slot))? {
                Some(slot) if slot.time < time => low = slot.sequence + 1,
                _ => high = middle,
            }
        }
        Ok(lane.next(low))
    }
}
