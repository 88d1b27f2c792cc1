//! What searches cost, in entries and keys visited. The model tests check what they find.

use std::sync::Arc;

use crate::{Durability, Entry, KeyFilter, LaneId, Options, Search, SimulatedDisk, Store};

fn store_with_lane() -> (Store, LaneId) {
    let disk = Arc::new(SimulatedDisk::new(0));
    let mut store = Store::open(disk, Options::new(0), |_| Ok(())).unwrap();
    let id = store.create_lane(Durability::Logged);
    (store, id)
}

fn append(store: &mut Store, id: LaneId, key: &str, count: usize) {
    let entry = Entry {
        key,
        ..Entry::default()
    };
    for _ in 0..count {
        store.append(id, &entry).unwrap();
    }
}

/// The result of `search`, and how many entries and keys it visited.
fn measure<T>(store: &mut Store, search: impl FnOnce(&mut Store) -> T) -> (T, u64) {
    let before = store.work();
    let found = search(store);
    let after = store.work();
    (
        found,
        after.entries + after.keys - before.entries - before.keys,
    )
}

#[test]
fn a_search_by_prefix_costs_what_matches() {
    let (mut store, id) = store_with_lane();
    let filter = KeyFilter::Matching("topic.", &|key| key.starts_with("topic."));
    for number in 0..20_000 {
        append(&mut store, id, &format!("claim.{number}"), 1);
        if number % 8000 == 3000 {
            append(&mut store, id, &format!("topic.{number}"), 1);
        }
    }
    // Each search sorts a part of the keys.
    let sorts_all = |_| measure(&mut store, |store| store.count(id, 0, filter)).1 == 3;
    assert!((0..5000).any(sorts_all));

    let (found, work) = measure(&mut store, |store| {
        let mut search = Search::new(id, 0..u64::MAX, u64::MAX);
        (
            store.find_next(id, 0, filter).unwrap(),
            store.find_last(id, u64::MAX, filter).unwrap(),
            store.key_counts(id, filter).len(),
            store.next_matches(&mut search, filter, 100).unwrap(),
        )
    });
    assert_eq!(
        found,
        (Some(3002), Some(19_004), 3, vec![3002, 11_003, 19_004])
    );
    assert!(work < 60, "{work}");

    let claims = KeyFilter::Matching("claim.", &|key| key.starts_with("claim."));
    let (found, work) = measure(&mut store, |store| {
        let next = store.find_next(id, 500, claims).unwrap();
        (next, store.find_last(id, u64::MAX, claims).unwrap())
    });
    assert_eq!(found, (Some(500), Some(20_003)));
    assert!(work < 10, "{work}");
}

#[test]
fn a_long_run_of_other_keys_is_scanned_once() {
    let begins = |key: &str| key.starts_with("ma");
    for filter in [KeyFilter::Exact("main"), KeyFilter::Matching("ma", &begins)] {
        let (mut store, id) = store_with_lane();
        append(&mut store, id, "main", 100);
        append(&mut store, id, "wait", 10_000);
        append(&mut store, id, "main", 100);
        let next = |store: &mut Store| store.find_next(id, 101, filter).unwrap();
        assert_eq!(next(&mut store), Some(10_101));
        let (found, work) = measure(&mut store, next);
        assert_eq!(found, Some(10_101));
        assert!(work < 10, "{work}");
    }
}

#[test]
fn counting_from_the_middle_of_one_busy_key_scans_nothing() {
    let (mut store, id) = store_with_lane();
    append(&mut store, id, "main", 10_000);
    append(&mut store, id, "other", 3);
    append(&mut store, id, "main", 10_000);
    let count = |store: &mut Store| store.count(id, 9001, KeyFilter::Exact("main")).unwrap();
    let (count, work) = measure(&mut store, count);
    assert_eq!(count, 11_000);
    assert!(work < 10, "{work}");
}

#[test]
fn draining_one_of_several_busy_keys_in_batches_is_linear() {
    let (mut store, id) = store_with_lane();
    for _ in 0..10_000 {
        append(&mut store, id, "a", 1);
        append(&mut store, id, "b", 1);
    }
    let filter = KeyFilter::Exact("a");
    let ((), work) = measure(&mut store, |store| {
        for left in (1..=100).rev() {
            let batch = store.next_matches(&mut Search::new(id, 1..u64::MAX, 100), filter, 100);
            let batch = batch.unwrap();
            assert_eq!(
                store.count(id, batch[0] + 1, filter).unwrap(),
                left * 100 - 1
            );
            for sequence in batch {
                assert!(store.remove(id, sequence).unwrap());
            }
        }
    });
    assert!(work < 5 * 10_000, "{work}");
}
