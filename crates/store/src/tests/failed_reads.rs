//! A file that cannot be read or opened fails one call, and leaves memory and disk in agreement.

use super::{entry, open, settle};
use crate::{Durability, LaneId, Pace, SimulatedDisk, Store};

const ENTRIES: u64 = 200;

/// A store with many segments, none of which is open or cached.
fn reopened() -> (SimulatedDisk, Store, LaneId) {
    let disk = SimulatedDisk::new(0);
    let mut store = open(&disk, 0).unwrap();
    let lane = store.create_lane(Durability::Logged);
    for sequence in 1..=ENTRIES {
        store
            .append(lane, &entry("key", &[sequence as u8; 100]))
            .unwrap();
        settle(&mut store, Pace::Busy).unwrap();
    }
    store.close(|_| {}).unwrap();
    let store = open(&disk, 1).unwrap();
    (disk, store, lane)
}

fn contents(store: &mut Store, lane: LaneId) -> Vec<u8> {
    let read = |sequence| Some(store.read(lane, sequence).unwrap()?.body[0]);
    (1..=ENTRIES).filter_map(read).collect()
}

#[test]
fn a_removal_that_fails_part_way_logs_the_part_that_was_done() {
    let mut partial = 0;
    for after in 0..30 {
        let (disk, mut store, lane) = reopened();
        disk.fail_reads(after, u64::MAX);
        let has_failed = store.remove_before(lane, ENTRIES).is_err();
        partial += u64::from(has_failed && store.lane(lane).len() < ENTRIES);
        store.commit().unwrap();
        disk.restart();
        let in_memory = contents(&mut store, lane);
        assert_eq!(contents(&mut open(&disk, 2).unwrap(), lane), in_memory);
    }
    assert!(partial >= 10, "{partial}");
}

#[test]
fn maintenance_that_fails_at_any_read_is_finished_later() {
    let kept: Vec<u8> = (1..=ENTRIES as u8).filter(|one| one % 10 == 0).collect();
    let mut failures = 0;
    for after in 0..40 {
        let (disk, mut store, lane) = reopened();
        let before = disk.used();
        for sequence in (1..=ENTRIES).filter(|one| one % 10 != 0) {
            store.remove(lane, sequence).unwrap();
        }
        disk.fail_reads(after, 1);
        if settle(&mut store, Pace::Idle).is_err() {
            assert!(!store.is_poisoned());
            settle(&mut store, Pace::Idle).unwrap();
        }
        failures += disk.failed_reads();
        disk.restart();
        assert!(disk.used() < before / 2, "after {after} reads");
        assert_eq!(contents(&mut open(&disk, 2).unwrap(), lane), kept);
    }
    assert!(failures >= 10, "{failures}");
}

#[test]
fn without_descriptors_writing_goes_on_in_the_open_segment() {
    let (disk, mut store, lane) = reopened();
    disk.set_out_of_descriptors(true);
    assert!(store.read(lane, 1).is_err());
    for _ in 0..100 {
        store.append(lane, &entry("key", &[0; 100])).unwrap();
        if settle(&mut store, Pace::Busy).is_err() {
            assert!(store.is_maintenance_paused() && !store.is_poisoned());
        }
    }
    let segment = store.writer.header.id;
    disk.set_out_of_descriptors(false);
    settle(&mut store, Pace::Busy).unwrap();
    assert_eq!(store.writer.header.id, segment + 1);
    assert_eq!(contents(&mut store, lane).len() as u64, ENTRIES);
    disk.lose_power();
    assert_eq!(open(&disk, 2).unwrap().lane(lane).len(), ENTRIES + 100);
}
