//! A checkpoint that is gathered in steps describes the moment at which it began.

use super::{entry, open};
use crate::format::{self, Kind, checkpoint};
use crate::snapshot::AtOnce;
use crate::{Durability, MaintenanceStep, Pace, SimulatedDisk};

#[test]
fn lanes_that_change_appear_or_go_between_the_steps_are_saved_as_they_were() {
    let disk = SimulatedDisk::new(0);
    let mut store = open(&disk, 0).unwrap();
    let lanes = Vec::from_iter((0..10).map(|_| store.create_lane(Durability::Logged)));
    for lane in lanes.iter().cycle().take(20) {
        store.append(*lane, &entry("key", b"old")).unwrap();
    }
    store.commit().unwrap();
    let notes = &mut AtOnce::new(|out: &mut Vec<u8>| out.push(7));
    store.begin_checkpoint(notes);

    store.drop_lane(lanes[9]);
    store.remove_before(lanes[8], u64::MAX).unwrap();
    store.remove(lanes[7], 1).unwrap();
    let (new, mut steps) = (store.create_lane(Durability::Logged), 0);
    let job = loop {
        for lane in [lanes[0], lanes[5], new] {
            store.append(lane, &entry("other", b"new")).unwrap();
        }
        steps += 1;
        if let MaintenanceStep::Chore(job) = store.maintain_in_steps(Pace::Busy, notes).unwrap() {
            break job;
        }
    };
    assert!(steps >= 10, "{steps}");
    store.finish(job.run());

    let file = format::read(&store.directory, &Kind::Checkpoint.name(1)).unwrap();
    let (_, saved, notes) = checkpoint::decode(&file).unwrap();
    let saved = saved
        .logged()
        .map(|lane| (lane.id, lane.len(), lane.key_count()));
    assert_eq!(
        Vec::from_iter(saved),
        Vec::from_iter(lanes.iter().map(|id| (*id, 2, 1)))
    );
    assert_eq!(notes, [7]);
}
