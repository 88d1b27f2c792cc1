//! After an erasure no file holds what was removed, and all else is still there.

use super::{entry, open, settle};
use crate::{Disk as _, Durability, Pace, SimulatedDisk};

fn any_file_holds(disk: &SimulatedDisk, text: &[u8]) -> bool {
    disk.list().unwrap().into_iter().any(|(name, size)| {
        let (file, mut bytes) = (disk.open(&name, false).unwrap(), vec![0; size as usize]);
        file.read_at(&mut bytes, 0).unwrap();
        memchr::memmem::find(&bytes, text).is_some()
    })
}

#[test]
fn an_erasure_leaves_nothing_of_a_deleted_lane_while_writes_go_on() {
    for seed in 0..40 {
        let (disk, mut random) = (SimulatedDisk::new(seed), fastrand::Rng::with_seed(seed));
        let mut store = open(&disk, seed).unwrap();
        let [doomed, kept] = [(); 2].map(|()| store.create_lane(Durability::Logged));
        for _ in 0..random.usize(1..600) {
            store
                .append(doomed, &entry("SECRET-key", b"SECRET-body"))
                .unwrap();
            if random.u8(..4) == 0 {
                store.append(kept, &entry("k", b"ordinary")).unwrap();
            }
            if random.u8(..50) == 0 {
                // Whole segments die, and are recycled with their bytes.
                let last = store.lane(doomed).last_sequence();
                store.remove_before(doomed, last).unwrap();
            }
            settle(&mut store, Pace::Busy).unwrap();
        }
        store.drop_lane(doomed);
        store.commit().unwrap();
        assert!(any_file_holds(&disk, b"SECRET"), "seed {seed}");

        store.begin_erasure();
        while store.erasure_left().is_some() {
            store.append(kept, &entry("k", b"ordinary")).unwrap();
            settle(&mut store, Pace::Busy).unwrap();
        }
        assert!(!any_file_holds(&disk, b"SECRET"), "seed {seed}");
        let count = store.lane(kept).len();
        drop(store);
        assert_eq!(open(&disk, seed + 100).unwrap().lane(kept).len(), count);
    }
}
