//! Finding entries by key and by time, from slots and the key table alone.

use std::ops::ControlFlow::{self, Break, Continue};

use crate::error::Result;
use crate::format::index::Slot;
use crate::lane::keys::{Entries, Key};
use crate::lane::{Lane, LaneId};
use crate::store::Store;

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

    fn keys(self, lane: &'a Lane) -> impl Iterator<Item = (u32, &'a Key)> {
        let (exact, all) = match self {
            Self::Exact(name) => (lane.keys.find(name), None),
            Self::All => (None, Some(lane.keys.candidates(""))),
            Self::Matching(prefix, _) => (None, Some(lane.keys.candidates(prefix))),
        };
        let exact = exact.and_then(|number| Some((number, lane.keys.get(number)?)));
        let matching = all.into_iter().flatten();
        (exact.into_iter()).chain(matching.filter(move |(_, key)| self.accepts(&key.name)))
    }

    /// A test of slots that judges a run of one key only once.
    fn on_slots(self, lane: &Lane) -> impl FnMut(&Slot) -> bool {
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

/// No entry of the key at or after `from` lies before this; `None` if it certainly has none there.
fn lower_bound(key: &Key, from: u64) -> Option<u64> {
    match &key.entries {
        Entries::Few(all) => all.get(all.partition_point(|one| *one < from)).copied(),
        Entries::Many { first, last, .. } => (from <= *last).then_some(from.max(*first)),
    }
}

/// The mirror image of [`lower_bound`].
fn upper_bound(key: &Key, up_to: u64) -> Option<u64> {
    match &key.entries {
        Entries::Few(all) => all[..all.partition_point(|one| *one <= up_to)]
            .last()
            .copied(),
        Entries::Many { first, last, .. } => (up_to >= *first).then_some(up_to.min(*last)),
    }
}

impl Store {
    fn expect_search(&mut self, id: LaneId, filter: KeyFilter<'_>) {
        if let (KeyFilter::Matching(prefix, _), Ok(lane)) = (filter, self.lanes.get_mut(id))
            && !prefix.is_empty()
        {
            lane.keys.expect_prefix_search();
        }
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

    fn find_next_of(&mut self, id: LaneId, from: u64, name: &str) -> Result<Option<u64>> {
        let lane = self.lanes.get(id);
        let Some((number, key)) = KeyFilter::Exact(name).keys(lane).next() else {
            return Ok(None);
        };
        let (start, &Entries::Many { first, last, .. }) = (lower_bound(key, from), &key.entries)
        else {
            return Ok(lower_bound(key, from));
        };
        let Some(start) = start else { return Ok(None) };
        let found = lane.scan(&mut self.segments, start, |slot| match slot.sequence {
            sequence if slot.key == number => Break(Some(sequence)),
            sequence if sequence > last => Break(None),
            _ => Continue(()),
        })?;
        let found = found.flatten();
        if let (Some(found), true) = (found, start == first)
            && let Some((first, _)) = self.lanes.get_mut(id)?.keys.bounds_mut(number)
        {
            *first = found;
        }
        Ok(found)
    }

    /// Scans for as long as a pass over the keys would take, then asks the keys where to go on.
    fn find_next_matching(
        &mut self,
        id: LaneId,
        from: u64,
        filter: KeyFilter<'_>,
    ) -> Result<Option<u64>> {
        let lane = self.lanes.get(id);
        let (mut accepts, mut slots_left) = (filter.on_slots(lane), lane.key_count() + 16);
        let nearby = lane.scan(&mut self.segments, from, |slot| {
            slots_left -= 1;
            match accepts(slot) {
                false if slots_left > 0 => Continue(()),
                is_match => Break((is_match, slot.sequence)),
            }
        })?;
        let Some((false, passed)) = nearby else {
            return Ok(nearby.map(|(_, sequence)| sequence));
        };
        let bounds = (filter.keys(lane)).filter_map(|(_, key)| lower_bound(key, passed));
        let Some(start) = bounds.min() else {
            return Ok(None);
        };
        lane.scan(&mut self.segments, start, |slot| match accepts(slot) {
            true => Break(slot.sequence),
            false => Continue(()),
        })
    }

    /// The newest matching entry at or before `up_to`.
    pub fn find_last(
        &mut self,
        id: LaneId,
        up_to: u64,
        filter: KeyFilter<'_>,
    ) -> Result<Option<u64>> {
        self.expect_search(id, filter);
        let lane = self.lanes.get(id);
        if let KeyFilter::All = filter {
            return Ok(lane.live.previous(up_to));
        }
        let bounds = filter.keys(lane).filter_map(|(number, key)| {
            let is_exact = matches!(key.entries, Entries::Few(_));
            Some((upper_bound(key, up_to)?, is_exact, number))
        });
        let Some((start, false, number)) = bounds.max() else {
            let bounds = filter
                .keys(lane)
                .filter_map(|(_, key)| upper_bound(key, up_to));
            return Ok(bounds.max());
        };
        let mut accepts = filter.on_slots(lane);
        let mut candidate = lane.live.previous(start);
        while let Some(sequence) = candidate {
            match lane.slot(&mut self.segments, sequence)? {
                Some((_, slot)) if accepts(&slot) => break,
                _ => candidate = lane.live.previous(sequence - 1),
            }
        }
        drop(accepts);
        if let (Some(found), KeyFilter::Exact(_)) = (candidate, filter)
            && let Some((_, last)) = self.lanes.get_mut(id)?.keys.bounds_mut(number)
            && *last == start
        {
            *last = found;
        }
        Ok(candidate)
    }

    /// For each matching key, its newest entry at or before `up_to`; in ascending order.
    pub fn find_last_of_each(
        &mut self,
        id: LaneId,
        up_to: u64,
        filter: KeyFilter<'_>,
    ) -> Result<Vec<u64>> {
        self.expect_search(id, filter);
        let lane = self.lanes.get(id);
        let (mut found, mut uncertain) = (Vec::new(), Vec::new());
        for (_, key) in filter.keys(lane) {
            match key.entries {
                Entries::Few(_) => found.extend(upper_bound(key, up_to)),
                Entries::Many { .. } => uncertain.push(key.name.clone()),
            }
        }
        for name in uncertain {
            found.extend(self.find_last(id, up_to, KeyFilter::Exact(&name))?);
        }
        found.sort_unstable();
        Ok(found)
    }

    /// How many matching entries lie at or after `from`.
    pub fn count(&mut self, id: LaneId, from: u64, filter: KeyFilter<'_>) -> Result<u64> {
        self.expect_search(id, filter);
        let lane = self.lanes.get(id);
        let is_whole = lane.next(0).is_none_or(|first| from <= first);
        let by_keys = |(_, key): (u32, &Key)| match &key.entries {
            Entries::Few(all) => Some((all.len() - all.partition_point(|one| *one < from)) as u64),
            Entries::Many { count, first, .. } if is_whole || from <= *first => Some(*count),
            Entries::Many { last, .. } => (from > *last).then_some(0),
        };
        let is_short = lane.last_sequence().saturating_sub(from) < lane.key_count() as u64;
        let known = match filter {
            KeyFilter::All if is_whole => Some(lane.len()),
            KeyFilter::All => {
                let runs = lane.live.runs_from(from);
                Some(runs.map(|(first, last)| last - first + 1).sum())
            }
            KeyFilter::Matching(..) if is_short => None,
            _ => filter.keys(lane).map(by_keys).sum(),
        };
        let mut count = 0;
        if known.is_none() {
            self.visit(id, from, filter, |_| {
                count += 1;
                Continue(())
            })?;
        }
        Ok(known.unwrap_or(count))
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
