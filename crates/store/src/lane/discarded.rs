//! The memory of lanes that were dropped or emptied, freed a part at a time.
//!
//! Each key, and each entry of a memory lane, is an allocation. Freeing a million of them at once
//! would keep every other lane waiting.

use std::collections::btree_map;

use super::key_table::KeyTable;
use super::{Held, Lane};

/// The allocations that one step frees at least.
const STEP: usize = 8192;

#[derive(Default)]
pub(super) struct Discarded {
    keys: Vec<KeyTable>,
    entries: Vec<btree_map::IntoIter<u64, Held>>,
    /// How many keys and entries are left.
    count: usize,
}

impl Discarded {
    /// Takes the keys and entries of a lane that is about to lose them all, if they are many.
    pub(super) fn take_from(&mut self, lane: &mut Lane) {
        if lane.keys.len() > STEP {
            let keys = std::mem::take(&mut lane.keys).into_table();
            self.count += keys.len();
            self.keys.push(keys);
        }
        if let Some(held) = lane.held.as_mut().filter(|held| held.len() > STEP) {
            self.count += held.len();
            self.entries.push(std::mem::take(held).into_iter());
        }
    }

    /// Frees a part, and returns whether more is left. The part grows with what is left, so
    /// freeing keeps up however fast lanes are discarded.
    pub(super) fn free_some(&mut self) -> bool {
        let step = STEP.max(self.count / 64);
        if let Some(keys) = self.keys.last_mut() {
            self.count -= keys.drop_last(step);
            self.keys.pop_if(|keys| keys.len() == 0);
        }
        if let Some(entries) = self.entries.last_mut() {
            self.count -= entries.take(step).count();
            self.entries.pop_if(|entries| entries.len() == 0);
        }
        self.count > 0
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::STEP;
    use crate::{Durability, Entry, MaintenanceStep, Options, Pace, SimulatedDisk, Store};

    #[test]
    fn a_large_lane_is_gone_at_once_and_freed_in_steps() {
        let disk = Arc::new(SimulatedDisk::new(0));
        let mut store = Store::open(disk, Options::new(0), |_| Ok(())).unwrap();
        for is_dropped in [false, true] {
            let id = store.create_lane(Durability::Memory);
            for number in 0..4 * STEP {
                let key = &number.to_string();
                let entry = Entry {
                    key,
                    ..Entry::default()
                };
                store.append(id, &entry).unwrap();
            }
            match is_dropped {
                true => store.drop_lane(id),
                false => assert_eq!(store.remove_before(id, u64::MAX).unwrap(), 4 * STEP as u64),
            }
            assert_eq!((store.lane(id).len(), store.lane(id).key_count()), (0, 0));
            store.commit().unwrap();
            for left in [6, 4, 2, 0] {
                let step = store.maintain(Pace::Busy, |_| {}).unwrap();
                assert_eq!(store.lanes.discarded.count, left * STEP);
                assert_eq!(matches!(step, MaintenanceStep::More), left > 0);
            }
        }
    }
}
