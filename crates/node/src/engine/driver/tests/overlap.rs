//! What happens while a commit is in flight.

use buslane_store::Fault;

use super::*;

#[test]
fn a_read_waits_only_for_the_commit_that_last_changed_its_stream() {
    let mut rig = Rig::new();
    let _stored = rig.store("quiet", 1);
    rig.turn();
    let mut first = rig.store("flood", 2);
    let commit = rig.driver.turn(None).unwrap();

    let (mut durable, mut in_flight) = (rig.get("quiet", 1), rig.get("flood", 1));
    let (mut second, mut pending) = (rig.store("flood", 3), rig.get("flood", 2));
    assert!(rig.driver.work_ahead(|| true));
    assert_eq!(poll(&mut durable).unwrap().unwrap().payload.len(), 1);
    assert!(poll(&mut first).is_none() && poll(&mut in_flight).is_none());

    rig.driver.finish_commit(commit.run());
    assert_eq!(poll(first).unwrap().unwrap().unwrap().seq, 1);
    assert_eq!(poll(in_flight).unwrap().unwrap().payload.len(), 2);
    assert!(poll(&mut second).is_none() && poll(&mut pending).is_none());

    assert_eq!(rig.driver.idle_time(), Some(Duration::ZERO));
    rig.turn();
    assert_eq!(poll(second).unwrap().unwrap().unwrap().seq, 2);
    assert_eq!(poll(pending).unwrap().unwrap().payload.len(), 3);
}

#[test]
fn a_failed_sync_refuses_its_own_callers_and_those_of_the_next_commit() {
    let mut rig = Rig::new();
    rig.add_consumer(json!({}));
    let (first, first_pull) = (rig.store("flood", 1), rig.pull(1, 0));
    let commit = rig.driver.turn(None).unwrap();
    let (read, second, open_pull) = (rig.get("flood", 1), rig.store("flood", 1), rig.pull(9, 9));
    rig.driver.work_ahead(|| true);
    assert_eq!(rig.stored(), 2);

    rig.disk.fail_after(1, Fault::Error);
    rig.driver.finish_commit(commit.run());
    let errors = [
        poll(first).unwrap().err(),
        poll(first_pull).unwrap().err(),
        poll(read).unwrap().err(),
        poll(second).unwrap().err(),
        poll(open_pull).unwrap().err(),
    ];
    let is_refused = |error: &Option<_>| matches!(error, Some(crate::Error::Refused(_)));
    assert!(errors.iter().all(is_refused), "{errors:?}");
    assert!(rig.driver.turn(None).is_none());
}

#[test]
fn a_flood_that_is_served_ahead_leaves_a_quiet_flow_a_place_in_the_next_commit() {
    let mut rig = Rig::new();
    let _flood = rig.flood(5000, KIB);
    let commit = rig.driver.turn(None).unwrap();
    assert!(!rig.driver.work_ahead(|| true));
    let quiet = rig.store("quiet", 10);
    rig.driver.finish_commit(commit.run());
    rig.turn();
    assert!(poll(quiet).is_some());
}

#[test]
fn segments_roll_although_every_commit_is_overlapped() {
    let mut rig = Rig::new();
    let mut receipts = rig.flood(1, 64 * KIB);
    for _ in 0..100 {
        let commit = rig.driver.turn(None).unwrap();
        receipts.extend(rig.flood(1, 64 * KIB));
        if rig.driver.may_work_ahead() {
            rig.driver.work_ahead(|| true);
        }
        rig.driver.finish_commit(commit.run());
    }
    let files = buslane_store::Disk::list(&rig.disk).unwrap();
    let segments = files.iter().filter(|(name, _)| name.ends_with(".log"));
    assert_eq!(segments.count(), 4, "{files:?}");
}
