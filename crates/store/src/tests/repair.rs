//! Backups of a store that is being written to, and what a repair saves from a damaged one.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{entry, open, settle, small};
use crate::{Disk, DiskFile, Durability, LaneId, Pace, RepairScan, SimulatedDisk, Store, back_up};

fn body(sequence: u64) -> Vec<u8> {
    format!("<<{sequence:06}>>{}", "-".repeat(60)).into_bytes()
}

/// One commit: adds the next entry and removes the 20th before it, except every seventh.
fn step(store: &mut Store, lane: LaneId) {
    let next = store.lane(lane).last_sequence() + 1;
    store.append(lane, &entry("key", &body(next))).unwrap();
    if next > 20 && !(next - 20).is_multiple_of(7) {
        store.remove(lane, next - 20).unwrap();
    }
    settle(store, Pace::Busy).unwrap();
}

fn expected(last: u64) -> BTreeMap<u64, Vec<u8>> {
    let is_live = |sequence: &u64| sequence + 20 > last || sequence.is_multiple_of(7);
    (1..=last)
        .filter(is_live)
        .map(|one| (one, body(one)))
        .collect()
}

fn contents(store: &mut Store, lane: LaneId) -> BTreeMap<u64, Vec<u8>> {
    let live: Vec<u64> = (store
        .lane(lane)
        .runs()
        .flat_map(|(first, last)| first..=last))
    .collect();
    let read = |one| (one, store.read(lane, one).unwrap().unwrap().body.to_vec());
    live.into_iter().map(read).collect()
}

fn filled(seed: u64, steps: u64) -> (SimulatedDisk, Store, LaneId) {
    let disk = SimulatedDisk::new(seed);
    let mut store = open(&disk, seed).unwrap();
    let lane = store.create_lane(Durability::Logged);
    (0..steps).for_each(|_| step(&mut store, lane));
    (disk, store, lane)
}

/// A view of a disk whose store makes some commits before every look at it.
struct Busy(SimulatedDisk, Mutex<(Store, fastrand::Rng)>, LaneId);

impl Busy {
    fn work(&self) -> &SimulatedDisk {
        let (store, random) = &mut *self.1.lock();
        let steps = if random.u8(..12) == 0 {
            150
        } else {
            random.u8(..3)
        };
        (0..steps).for_each(|_| step(store, self.2));
        &self.0
    }
}

impl Disk for Busy {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.work().list()
    }
    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn DiskFile>> {
        assert!(!create);
        let file = self.0.open(name, false);
        self.work();
        file
    }
    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        panic!("a backup only reads its source")
    }
    fn remove(&self, _: &str) -> io::Result<()> {
        panic!("a backup only reads its source")
    }
    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
    fn available(&self) -> io::Result<u64> {
        Ok(0)
    }
    fn locate(&self, name: &str) -> String {
        self.0.locate(name)
    }
}

#[test]
fn a_backup_of_a_busy_store_is_its_state_at_one_later_commit() {
    for seed in 0..40 {
        let before = 5 + seed * 10;
        let (disk, store, lane) = filled(seed, before);
        let busy = Busy(
            disk,
            Mutex::new((store, fastrand::Rng::with_seed(seed))),
            lane,
        );
        let copy = SimulatedDisk::new(seed);
        back_up(Arc::new(busy), Arc::new(copy.clone())).unwrap();
        copy.lose_power();
        let mut restored = open(&copy, seed).unwrap();
        let last = restored.lane(lane).last_sequence();
        assert!(last >= before, "seed {seed}");
        assert_eq!(contents(&mut restored, lane), expected(last), "seed {seed}");
    }
}

/// Returns what was found, and the contents of the repaired store.
fn repair(disk: &SimulatedDisk, lane: LaneId) -> (RepairScan, BTreeMap<u64, Vec<u8>>) {
    let scan = RepairScan::scan(Arc::new(disk.clone()), |_| {}).unwrap();
    let target = SimulatedDisk::new(0);
    scan.write(Arc::new(target.clone()), small(0), b"").unwrap();
    target.lose_power();
    (scan, contents(&mut open(&target, 0).unwrap(), lane))
}

#[test]
fn a_sound_store_shows_no_damage_and_is_saved_whole() {
    for steps in [0, 1, 30, 200, 500] {
        let (disk, mut store, lane) = filled(steps, steps);
        store.commit().unwrap();
        let (scan, saved) = repair(&disk, lane);
        assert_eq!((scan.damage(), &scan.lost(lane)[..]), (&[][..], &[][..]));
        assert_eq!(saved, expected(steps));
    }
}

#[test]
fn one_flipped_bit_anywhere_costs_at_most_one_entry_and_is_reported() {
    const STEPS: u64 = 260;
    let (disk, mut store, lane) = filled(1, STEPS);
    // The last commit cannot be told from a torn one, so it holds nothing of the lane.
    store.create_lane(Durability::Logged);
    store.commit().unwrap();
    let (whole, mut losses, mut refusals) = (expected(STEPS), 0, 0);
    for (name, size) in disk.list().unwrap() {
        for offset in (0..size as usize).step_by(23) {
            disk.flip_bit(&name, offset);
            let (scan, saved) = repair(&disk, lane);
            let lost = scan.lost(lane);
            let missing: Vec<_> = whole
                .keys()
                .filter(|one| !saved.contains_key(one))
                .collect();
            let place = format!(
                "{name} at {offset}: {missing:?}, {lost:?}, {:?}",
                scan.damage()
            );
            assert!(missing.len() <= 1, "{place}");
            let is_reported = |one: &&u64| lost.iter().any(|run| run.contains(one));
            assert!(
                missing.iter().all(is_reported) || scan.has_lost_changes(),
                "{place}"
            );
            assert!(
                saved.iter().all(|(one, found)| *found == body(*one)),
                "{place}"
            );
            let has_revived = saved.keys().any(|one| !whole.contains_key(one));
            assert!(!has_revived || scan.has_lost_changes(), "{place}");
            losses += missing.len();
            // Whatever keeps the store from opening must show in a check.
            let copy = disk.fork();
            if open(&copy, 0).is_err() {
                assert!(!scan.damage().is_empty(), "{place}");
                refusals += 1;
            }
            disk.flip_bit(&name, offset);
        }
    }
    assert!(losses > 50 && refusals > 10, "{losses} {refusals}");
}

#[test]
fn a_check_reports_damage_to_a_removed_entry_that_opening_needs() {
    let (disk, mut store, lane) = filled(1, 260);
    // Every seventh entry has stayed, so these lie in segments before the checkpoint.
    store.remove_before(lane, 200).unwrap();
    store.commit().unwrap();
    store.create_lane(Durability::Logged);
    store.commit().unwrap();
    let files = disk.list().unwrap();
    let (indexes, others): (Vec<_>, Vec<_>) =
        files.iter().partition(|(name, _)| name.ends_with(".index"));
    for (name, _) in indexes {
        disk.remove(name).unwrap();
    }
    let mut for_removed_entries = 0;
    for (name, size) in others {
        for offset in (0..*size as usize).step_by(23) {
            let copy = disk.fork();
            copy.flip_bit(name, offset);
            if let Err(error) = open(&copy, 0) {
                let scan = RepairScan::scan(Arc::new(copy), |_| {}).unwrap();
                assert!(!scan.damage().is_empty(), "{name} at {offset}: {error}");
                for_removed_entries += usize::from(!scan.has_lost_changes());
            }
        }
    }
    assert!(for_removed_entries > 5, "{for_removed_entries}");
}

#[test]
fn another_segment_under_the_newest_name_revives_nothing_unannounced() {
    let (disk, mut store, lane) = filled(1, 0);
    let segments = || {
        let names = disk.list().unwrap().into_iter();
        let names = names.filter(|(name, _)| name.ends_with(".log"));
        names.collect::<BTreeMap<_, _>>()
    };
    // One commit, so long that the checkpoint's place in a later segment falls inside it.
    for sequence in 1..=100 {
        store.append(lane, &entry("key", &body(sequence))).unwrap();
    }
    store.commit().unwrap();
    let (oldest, size) = segments().pop_first().unwrap();
    let mut bytes = vec![0; size as usize];
    let source = disk.open(&oldest, false).unwrap();
    source.read_at(&mut bytes, 0).unwrap();
    settle(&mut store, Pace::Busy).unwrap();
    store.remove_before(lane, 101).unwrap();
    store.close(|_| {}).unwrap();

    let (newest, _) = segments().pop_last().unwrap();
    assert_ne!(newest, oldest);
    let target = disk.open(&newest, true).unwrap();
    target.write_at(&bytes, 0).unwrap();
    let (scan, saved) = repair(&disk, lane);
    assert!(saved.is_empty() || scan.has_lost_changes());
}
