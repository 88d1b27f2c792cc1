//! The reserve, and how space comes back. The simulated disk fails any write beyond its capacity.

use std::sync::Arc;

use super::{entry, settle};
use crate::{
    Durability, Error, LaneId, MaintenanceStep, Options, Pace, SimulatedDisk, Store, Tier,
};

const SIZE: u64 = 1 << 20;
const TIERS: [Tier; 5] = [
    Tier::Ordinary,
    Tier::Copy,
    Tier::Settle,
    Tier::Progress,
    Tier::Free,
];

/// Has the default proportions of reserve and segments, and no size limit of its own.
fn open(disk: &SimulatedDisk, seed: u64) -> Store {
    let mut options = Options::new(seed).with_max_size(SIZE);
    options.max_size = None;
    Store::open(Arc::new(disk.clone()), options, |_| Ok(())).unwrap()
}

fn new_store<const LANES: usize>() -> (SimulatedDisk, Store, [LaneId; LANES]) {
    let disk = SimulatedDisk::new(0);
    disk.set_capacity(SIZE);
    let mut store = open(&disk, 0);
    let lanes = [Durability::Logged; LANES].map(|kind| store.create_lane(kind));
    (disk, store, lanes)
}

/// Appends to the lanes in turn until the tier refuses, and returns how many entries it took.
fn fill(
    store: &mut Store,
    lanes: &[LaneId],
    tier: Tier,
    key: impl Fn(usize) -> String,
    body: usize,
) -> usize {
    let (body, mut count) = (vec![0; body], 0);
    loop {
        let key = key(count);
        if !store.claim(key.len() + body.len() + 64, tier) {
            settle(store, Pace::Busy).unwrap();
            if !store.claim(key.len() + body.len() + 64, tier) {
                return count;
            }
        }
        store
            .append(lanes[count % lanes.len()], &entry(&key, &body))
            .unwrap();
        count += 1;
        if count % 8 == 0 {
            settle(store, Pace::Busy).unwrap();
        }
    }
}

fn one_key(_: usize) -> String {
    "key".to_owned()
}

#[test]
fn each_tier_has_space_when_those_before_it_have_none() {
    let (disk, mut store, lanes) = new_store::<1>();
    for (index, tier) in TIERS.into_iter().enumerate() {
        assert!(
            fill(&mut store, &lanes, tier, one_key, 500) >= 15,
            "{tier:?}"
        );
        assert!(TIERS[..=index].iter().all(|tier| !store.claim(600, *tier)));
    }
    assert!(SIZE - disk.used() >= SIZE / 8);
}

#[test]
fn dropping_one_lane_of_five_gives_its_space_back_also_after_a_restart() {
    for restarts in [false, true] {
        let (disk, mut store, lanes) = new_store::<5>();
        let stored: usize = TIERS
            .map(|tier| fill(&mut store, &lanes, tier, one_key, 500))
            .iter()
            .sum();
        if restarts {
            store = open(&disk, 1);
        }
        let (before, kept) = (disk.used(), store.lane(lanes[1]).len());
        store.drop_lane(lanes[0]);
        settle(&mut store, Pace::Busy).unwrap();
        assert!(before - disk.used() > stored as u64 * 500 / 6);
        assert!(store.has_room(500));
        assert_eq!(open(&disk, 2).lane(lanes[1]).len(), kept);
    }
}

#[test]
fn checkpoints_and_indexes_fit_when_they_are_larger_than_the_reserve() {
    let long_key = |number| format!("{number:0300}");
    for (key, body) in [(&long_key as &dyn Fn(usize) -> String, 0), (&one_key, 1)] {
        let (disk, mut store, [large, small]) = new_store();
        (0..20).for_each(|_| drop(store.append(small, &entry("key", &[0; 8000]))));
        TIERS
            .iter()
            .for_each(|tier| _ = fill(&mut store, &[large], *tier, key, body));
        assert!(!store.is_maintenance_paused());
        let before = disk.used();
        store.drop_lane(small);
        settle(&mut store, Pace::Busy).unwrap();
        assert!(!store.is_maintenance_paused() && disk.used() < before - 100_000);
    }
}

#[test]
fn progress_notes_can_go_on_for_ever_on_a_full_disk() {
    let (disk, mut store, lanes) = new_store::<1>();
    TIERS[..3]
        .iter()
        .for_each(|tier| _ = fill(&mut store, &lanes, *tier, one_key, 500));
    for _ in 0..4 * SIZE / 400 {
        assert!(store.claim(400, Tier::Progress));
        store.notes().extend_from_slice(&[0; 400]);
        settle(&mut store, Pace::Busy).unwrap();
    }
    assert!(SIZE - disk.used() >= SIZE / 8);
}

#[test]
fn removals_that_would_overfill_one_commit_wait_for_the_next() {
    let (disk, mut store, [lane]) = new_store();
    let stored = fill(&mut store, &[lane], Tier::Ordinary, one_key, 0) as u64;
    disk.set_capacity(disk.used() + 40_000);
    let mut store = open(&disk, 1);
    let mut refusals = 0;
    for sequence in 1..=stored {
        if let Err(error) = store.remove(lane, sequence) {
            assert!(matches!(error, Error::NoSpace));
            refusals += 1;
            settle(&mut store, Pace::Busy).unwrap();
            assert!(store.remove(lane, sequence).unwrap());
        }
    }
    store.commit().unwrap();
    assert!(refusals > 0 && open(&disk, 2).lane(lane).is_empty());
}

#[test]
fn a_size_limit_counts_as_the_size_of_the_disk() {
    let disk = SimulatedDisk::new(0);
    let open = |seed, limit| {
        let options = Options::new(seed).with_max_size(limit);
        Store::open(Arc::new(disk.clone()), options, |_| Ok(())).unwrap()
    };
    let mut store = open(0, SIZE);
    for round in 1..=3 {
        let lane = store.create_lane(Durability::Logged);
        TIERS
            .iter()
            .for_each(|tier| _ = fill(&mut store, &[lane], *tier, one_key, 500));
        assert!((SIZE * 3 / 4..SIZE).contains(&disk.used()));
        assert_eq!(store.free_space(), SIZE - disk.used());
        // A store that is over its limit opens, and can shrink.
        store = open(round, SIZE / 2);
        assert!(!store.claim(1, Tier::Free));
        store.drop_lane(lane);
        settle(&mut store, Pace::Busy).unwrap();
        assert!(store.has_room(10_000));
        store = open(!round, SIZE);
    }
}

#[test]
fn maintenance_comes_to_an_end_however_much_is_free() {
    for capacity in (SIZE / 4..SIZE / 2).step_by(1024) {
        let disk = SimulatedDisk::new(0);
        disk.set_capacity(capacity);
        // As by default, the first spare is far smaller than the reserve.
        let mut options = Options::new(0).with_max_size(SIZE);
        options.smallest_segment = 1024;
        let mut store = Store::open(Arc::new(disk), options, |_| Ok(())).unwrap();
        let lane = store.create_lane(Durability::Logged);
        // More than half of the first segment, so that a spare is wanted.
        store.append(lane, &entry("key", &[0; 600])).unwrap();
        store.commit().unwrap();
        let is_done = |_| match store.maintain(Pace::Idle, |_| {}).unwrap() {
            MaintenanceStep::Chore(job) => {
                store.finish(job.run());
                false
            }
            step => matches!(step, MaintenanceStep::Done),
        };
        assert!((0..10).any(is_done), "{capacity}");
    }
}
