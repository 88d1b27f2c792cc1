//! What a store should hold, kept the obvious way.

use std::collections::BTreeMap;

use crate::{Durability, Entry, Error, KeyFilter, LaneId, Search, Store};

const KEYS: [&str; 7] = ["hot", "hot", "hot", "hot", "a", "b", "rare"];

#[derive(Clone, Debug, PartialEq)]
struct Kept {
    time: i64,
    key: String,
    head: Vec<u8>,
    body: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct ModelLane {
    last: u64,
    is_memory: bool,
    entries: BTreeMap<u64, Kept>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Model {
    lanes: BTreeMap<LaneId, ModelLane>,
    /// The owner's state: every note so far.
    pub(super) notes: Vec<u8>,
    clock: i64,
}

impl Model {
    /// What is left of this state after a restart.
    pub(super) fn durable(&self) -> Self {
        let mut model = self.clone();
        model.lanes.retain(|_, lane| !lane.is_memory);
        model
    }

    /// Makes one random change to both.
    pub(super) fn change(
        &mut self,
        store: &mut Store,
        rng: &mut fastrand::Rng,
    ) -> Result<(), Error> {
        self.clock += rng.i64(0..3);
        // Every commit changes the notes, which tells a test what state it has recovered.
        let note = rng.u8(..);
        store.notes().push(note);
        self.notes.push(note);
        if self.lanes.is_empty() || (self.lanes.len() < 4 && rng.u8(..20) == 0) {
            let is_memory = rng.u8(..5) == 0;
            let durability = [Durability::Logged, Durability::Memory][usize::from(is_memory)];
            let lane = ModelLane {
                is_memory,
                ..ModelLane::default()
            };
            assert!(
                self.lanes
                    .insert(store.create_lane(durability), lane)
                    .is_none()
            );
        }
        let pick = rng.usize(..self.lanes.len());
        let (&id, lane) = self.lanes.iter_mut().nth(pick).unwrap();
        match rng.u16(..400) {
            0 => {
                store.drop_lane(id);
                self.lanes.remove(&id);
            }
            1..4 => {
                let (end, before) = (rng.u64(..=lane.last + 1), lane.entries.len());
                lane.entries.retain(|sequence, _| *sequence >= end);
                assert_eq!(
                    store.remove_before(id, end)? as usize,
                    before - lane.entries.len()
                );
            }
            4..10 => {
                lane.last += rng.u64(1..4);
                store.advance(id, lane.last, self.clock)?;
            }
            10..190 => {
                let newest = lane.entries.keys().next_back().copied().unwrap_or(0);
                let oldest = lane.entries.keys().next().copied().unwrap_or(0);
                let anywhere = rng.u64(oldest..=newest + 1);
                let near = (lane.entries.range(anywhere..).next()).map_or(0, |(found, _)| *found);
                let sequence = [anywhere, near, near, near, oldest, newest][rng.usize(..6)];
                assert_eq!(
                    store.remove(id, sequence)?,
                    lane.entries.remove(&sequence).is_some()
                );
            }
            roll => {
                for _ in 0..if roll == 399 { 110 } else { 1 } {
                    lane.append(store, id, self.clock, rng)?;
                }
            }
        }
        Ok(())
    }

    /// Checks every count, every entry and a sample of searches.
    pub(super) fn check(&self, store: &mut Store, rng: &mut fastrand::Rng) {
        let ids: Vec<_> = self
            .lanes
            .iter()
            .filter(|(_, lane)| !lane.is_memory)
            .collect();
        assert_eq!(store.lanes.logged().count(), ids.len());
        let extents = store.lanes.logged().flat_map(|lane| lane.extents());
        let in_segments = store.segments.table.values().map(|one| one.live_bytes);
        assert_eq!(
            extents.map(|one| one.live_bytes).sum::<u64>(),
            in_segments.sum()
        );
        for (&id, lane) in &self.lanes {
            let found = store.lane(id);
            assert_eq!(found.last_sequence(), lane.last);
            let live: Vec<u64> = found
                .runs()
                .flat_map(|(first, last)| first..=last)
                .collect();
            assert_eq!(live, lane.entries.keys().copied().collect::<Vec<_>>());
            assert_eq!(found.len(), live.len() as u64);
            let weights = lane.entries.values().map(|kept| kept.body.len() as u64);
            assert_eq!(found.weight(), weights.sum::<u64>());
            let mut keys = BTreeMap::new();
            for kept in lane.entries.values() {
                *keys.entry(kept.key.as_str()).or_default() += 1;
            }
            assert_eq!(found.key_bytes() == 0, keys.is_empty());
            assert_eq!(found.keys().collect::<BTreeMap<_, _>>(), keys);
            for (sequence, kept) in &lane.entries {
                assert_eq!(store.read(id, *sequence).unwrap(), Some(kept.entry()));
            }
            (0..6).for_each(|_| lane.check_searches(store, id, rng, self.clock));
        }
    }
}

impl Kept {
    fn entry(&self) -> Entry<'_> {
        Entry {
            time: self.time,
            weight: self.body.len() as u32,
            key: &self.key,
            head: &self.head,
            body: &self.body,
        }
    }
}

impl ModelLane {
    fn append(
        &mut self,
        store: &mut Store,
        id: LaneId,
        time: i64,
        rng: &mut fastrand::Rng,
    ) -> Result<(), Error> {
        let length = if rng.u8(..) == 0 {
            5000
        } else {
            rng.usize(..90)
        };
        let kept = Kept {
            time,
            key: match rng.u8(..10) {
                0 => format!("once-{}", self.last),
                _ => KEYS[rng.usize(..KEYS.len())].to_owned(),
            },
            head: vec![7; rng.usize(..3)],
            body: (0..length).map(|_| rng.u8(..)).collect(),
        };
        self.last += 1;
        assert_eq!(store.append(id, &kept.entry())?, self.last);
        self.entries.insert(self.last, kept);
        Ok(())
    }

    fn check_searches(&self, store: &mut Store, id: LaneId, rng: &mut fastrand::Rng, clock: i64) {
        let (key, kind) = (KEYS[rng.usize(2..KEYS.len())], rng.usize(..4));
        let prefix = key.get(..1).unwrap_or_default();
        let begins = |found: &str| found.starts_with(prefix);
        let either = |found: &str| found == key || found == "rare";
        let filter = [
            KeyFilter::All,
            KeyFilter::Exact(key),
            KeyFilter::Matching("", &either),
            KeyFilter::Matching(prefix, &begins),
        ][kind];
        let accepts = |found: &str| [true, found == key, either(found), begins(found)][kind];
        let at = [0, self.last, rng.u64(..=self.last + 1)][rng.usize(..3)];
        let matching = || self.entries.iter().filter(|(_, kept)| accepts(&kept.key));
        let later: Vec<u64> = matching()
            .map(|(one, _)| *one)
            .filter(|one| *one >= at)
            .collect();
        let earlier = || matching().filter(|(one, _)| **one <= at);
        assert_eq!(
            store.find_next(id, at, filter).unwrap(),
            later.first().copied()
        );
        assert_eq!(store.count(id, at, filter).unwrap(), later.len() as u64);
        let (end, wanted) = (rng.u64(at..=self.last + 2), rng.usize(1..200));
        let (mut from, mut found, pause) = (Some(at), Vec::new(), 1 << rng.u8(..12));
        while let Some(start) = from.filter(|_| found.len() < wanted) {
            let left = (wanted - found.len()) as u64;
            let mut search = Search::new(id, start..end, left).pausing_after(pause);
            while let batch = (store.next_matches(&mut search, filter, rng.usize(1..9))).unwrap()
                && !batch.is_empty()
            {
                found.extend(batch);
            }
            from = search.paused_at();
        }
        let expected = later.iter().copied().filter(|one| *one < end);
        assert_eq!(found, expected.take(wanted).collect::<Vec<_>>());
        let last = earlier().next_back().map(|(one, _)| *one);
        assert_eq!(store.find_last(id, at, filter).unwrap(), last);
        let of_each: BTreeMap<_, _> = earlier().map(|(one, kept)| (&kept.key, *one)).collect();
        let mut of_each: Vec<u64> = of_each.into_values().collect();
        of_each.sort_unstable();
        assert_eq!(store.find_last_of_each(id, at, filter).unwrap(), of_each);
        let time = rng.i64(0..=clock + 1);
        let first = self.entries.iter().find(|(_, kept)| kept.time >= time);
        assert_eq!(
            store.find_time(id, time).unwrap(),
            first.map(|(one, _)| *one)
        );
    }
}
