//! Flipped bits and missing files: what each costs, and that none is served or passed over.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::{entry, open, settle, small};
use crate::format::{self, Kind};
use crate::{
    Disk, Durability, Error, Fault, KeyFilter, LaneId, Pace, RepairScan, SimulatedDisk, Store,
    SystemDisk,
};

fn body(sequence: u64) -> Vec<u8> {
    format!("<body {sequence:04}>").repeat(4).into_bytes()
}

/// One lane with a commit for each entry.
fn filled(entries: u64) -> (SimulatedDisk, Store, LaneId) {
    let disk = SimulatedDisk::new(0);
    let mut store = open(&disk, 0).unwrap();
    let lane = store.create_lane(Durability::Logged);
    for sequence in 1..=entries {
        store.append(lane, &entry("key", &body(sequence))).unwrap();
        settle(&mut store, Pace::Busy).unwrap();
    }
    (disk, store, lane)
}

/// Flips a bit this far before the entry's body.
fn flip(disk: &SimulatedDisk, sequence: u64, before: usize) -> String {
    let (name, offset) = disk.search(&body(sequence)).remove(0);
    disk.flip_bit(&name, offset - before);
    name
}

fn files(disk: &SimulatedDisk, kind: Kind) -> Vec<String> {
    let names = disk.list().unwrap().into_iter().map(|(name, _)| name);
    names
        .filter(|name| kind.number_in(name).is_some())
        .collect()
}

fn remove_indexes(disk: &SimulatedDisk) {
    for name in files(disk, Kind::Index) {
        disk.remove(&name).unwrap();
    }
}

fn assert_holds(store: &mut Store, lane: LaneId, sequences: impl IntoIterator<Item = u64>) {
    let mut count = 0;
    for sequence in sequences {
        assert_eq!(
            store.read(lane, sequence).unwrap().unwrap().body,
            body(sequence)
        );
        count += 1;
    }
    assert_eq!(store.lane(lane).len(), count);
}

#[test]
fn a_damaged_payload_in_the_tail_costs_that_entry() {
    let (disk, _, lane) = filled(3);
    flip(&disk, 2, 0);
    let mut store = open(&disk, 1).unwrap();
    assert_holds(&mut store, lane, [1, 3]);
    store.commit().unwrap();
    let (name, offset) = disk.search(&body(2)[1..]).remove(0);
    disk.flip_bit(&name, offset - 1);
    assert_holds(&mut open(&disk, 2).unwrap(), lane, [1, 3]);
}

#[test]
fn a_damaged_payload_in_an_old_segment_is_never_served() {
    let (disk, store, lane) = filled(300);
    store.close(|_| {}).unwrap();
    flip(&disk, 7, 0);
    let mut store = open(&disk, 1).unwrap();
    let read = store.read(lane, 7);
    assert!(matches!(read, Err(Error::DamagedEntry { sequence: 7, .. })));
    assert!(store.remove(lane, 7).unwrap());
    assert_holds(&mut store, lane, (1..=300).filter(|one| *one != 7));
}

#[test]
fn a_damaged_frame_before_an_intact_commit_stops_the_open_and_changes_nothing() {
    // From the record's fields back through the commit's header, whichever segment they are in.
    for (entries, before) in (4..50).flat_map(|before| [(3, before), (20, before)]) {
        let (disk, _, _) = filled(entries);
        let name = flip(&disk, 2, before);
        let listing = disk.list().unwrap();
        let message = open(&disk, 1).err().unwrap().to_string();
        assert!(
            message.contains(&name) && message.contains("backup"),
            "{message}"
        );
        assert_eq!(disk.list().unwrap(), listing);
    }
}

#[test]
fn a_cut_commit_is_kept_aside() {
    for before in [0, 40] {
        let (disk, _, lane) = filled(3);
        flip(&disk, 3, before);
        assert_holds(&mut open(&disk, 1).unwrap(), lane, [1, 2]);
        let holders = disk.search(&body(3)[1..]);
        assert_eq!(holders.len(), 1);
        assert_eq!(files(&disk, Kind::Torn), [holders[0].0.clone()]);
    }
}

#[test]
fn damaged_and_missing_indexes_are_rebuilt() {
    let (disk, store, lane) = filled(300);
    store.close(|_| {}).unwrap();
    let indexes = files(&disk, Kind::Index);
    disk.remove(&indexes[0]).unwrap();
    for (name, offset) in indexes[1..].iter().zip([0, 14, 60]) {
        disk.flip_bit(name, offset);
    }
    assert_holds(&mut open(&disk, 1).unwrap(), lane, 1..=300);
}

#[test]
fn jobs_make_the_indexes_that_an_open_finds_missing() {
    let (disk, store, lane) = filled(300);
    store.close(|_| {}).unwrap();
    let indexes = files(&disk, Kind::Index);
    remove_indexes(&disk);
    let mut store = open(&disk, 1).unwrap();
    settle(&mut store, Pace::Busy).unwrap();
    assert_eq!(files(&disk, Kind::Index), indexes);
    assert_holds(&mut store, lane, 1..=300);
    assert!(store.segments.table.values().all(|one| one.index.is_none()));
}

/// A backup has no indexes, so a restored store depends on this.
#[test]
fn a_rebuilt_index_reaches_past_damage_to_a_dead_record_or_its_commit() {
    for (dead, before) in (1..=20).flat_map(|dead| [(dead, 10), (dead, 40)]) {
        let (disk, mut store, lane) = filled(20);
        store.remove(lane, dead).unwrap();
        store.close(|_| {}).unwrap();
        flip(&disk, dead, before);
        remove_indexes(&disk);
        let live = (1..=20).filter(|one| *one != dead);
        assert_holds(&mut open(&disk, 1).unwrap(), lane, live);
    }
}

#[test]
fn a_scan_does_not_pass_over_an_entry_that_a_rebuilt_index_lacks() {
    let (disk, store, lane) = filled(3);
    store.close(|_| {}).unwrap();
    flip(&disk, 2, 10);
    remove_indexes(&disk);
    let mut seen = Vec::new();
    let scanned = open(&disk, 1)
        .unwrap()
        .visit(lane, 1, KeyFilter::All, |entry| {
            seen.push(entry.sequence);
            ControlFlow::Continue(())
        });
    assert!(matches!(scanned, Err(Error::Damaged { .. })));
    assert_eq!(seen, [1]);
}

#[test]
fn a_torn_last_commit_does_not_hide_damage_to_the_one_before() {
    let (disk, _, _) = filled(3);
    flip(&disk, 2, 40);
    flip(&disk, 3, 0);
    assert!(matches!(open(&disk, 1), Err(Error::Damaged { .. })));
    let scan = RepairScan::scan(Arc::new(disk), |_| {}).unwrap();
    assert_eq!(scan.damage().len(), 1);
}

#[test]
fn the_older_checkpoint_stands_in_for_a_damaged_one() {
    let (disk, mut store, lane) = filled(600);
    store.remove_before(lane, 400).unwrap();
    settle(&mut store, Pace::Idle).unwrap();
    store.append(lane, &entry("key", &body(601))).unwrap();
    store.close(|_| {}).unwrap();
    let checkpoints = files(&disk, Kind::Checkpoint);
    assert_eq!(checkpoints.len(), 2);
    disk.flip_bit(&checkpoints[1], 20);
    assert_holds(&mut open(&disk, 1).unwrap(), lane, 400..=601);
    disk.flip_bit(&checkpoints[0], 20);
    assert!(matches!(open(&disk, 2), Err(Error::Damaged { .. })));
}

#[test]
fn any_missing_segment_but_the_last_stops_the_open() {
    let count = files(&filled(200).0, Kind::Segment).len();
    for index in 0..count - 1 {
        let (disk, _, _) = filled(200);
        let name = files(&disk, Kind::Segment).remove(index);
        disk.remove(&name).unwrap();
        assert!(open(&disk, 1).err().unwrap().to_string().contains(&name));
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let (disk, _, _) = filled(3);
    let file = disk.open(&Kind::Segment.name(1), false).unwrap();
    file.write_at(&format::prelude(format::VERSION + 1), 0)
        .unwrap();
    disk.fail_after(0, Fault::Crash);
    assert!(matches!(open(&disk, 1), Err(Error::NewerFormat { .. })));
}

#[test]
fn a_failed_sync_is_never_tried_again() {
    let (disk, mut store, lane) = filled(1);
    store.append(lane, &entry("key", b"")).unwrap();
    disk.fail_after(1, Fault::Error);
    assert!(matches!(
        store.commit(),
        Err(Error::Io { action: "sync", .. })
    ));
    assert!(matches!(store.commit(), Err(Error::Poisoned)));
    assert!(matches!(store.close(|_| {}), Err(Error::Poisoned)));
}

#[test]
fn a_real_directory_is_locked_and_reopens() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("nested/store");
    let open = || Store::open(Arc::new(SystemDisk::open(&path)?), small(1), |_| Ok(()));
    let mut store = open().unwrap();
    let lane = store.create_lane(Durability::Logged);
    for sequence in 1..=100 {
        store.append(lane, &entry("key", &body(sequence))).unwrap();
        settle(&mut store, Pace::Busy).unwrap();
    }
    assert!(matches!(open(), Err(Error::Locked(_))));
    drop(store);
    assert_holds(&mut open().unwrap(), lane, 1..=100);
}
