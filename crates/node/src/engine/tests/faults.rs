//! A full disk, a failed sync and a damaged log, as clients and operators meet them.

use std::sync::Arc;

use buslane_store::{Fault, SimulatedDisk};
use buslane_wire::jetstream::ErrorCode;
use serde_json::json;

use super::{Rig, deliveries, small, statuses};
use crate::engine::Repair;

fn with_consumer(stream: serde_json::Value) -> Rig {
    let mut rig = Rig::new();
    rig.stream("CREATE", stream);
    rig.consumer("c", json!({"durable_name": "c", "ack_policy": "explicit"}));
    rig
}

#[test]
fn a_full_disk_refuses_writes_keeps_reads_and_acks_working_and_recovers() {
    let rig = with_consumer(json!({"retention": "workqueue"}));
    rig.disk.set_capacity(300_000);
    // The free space is measured again when the store has used what it saw last.
    let mut rig = rig.restart();
    let body = "-".repeat(2000);
    let refusal = loop {
        match rig.try_publish("s.a", &[], &body) {
            Ok(_) => rig.maintain(),
            Err(refusal) => break refusal,
        }
    };
    assert_eq!(refusal.err_code, ErrorCode::OUT_OF_STORAGE);
    let stored = rig.live().len();
    let mut rig = rig.crash(0);
    let all = rig.fetch("c");
    assert!(stored > 50 && all.len() == stored, "{stored}");
    all.iter()
        .for_each(|delivery| drop(rig.settle(delivery, "+ACK")));
    rig.maintain();
    assert_eq!(
        rig.try_publish("s.a", &[], &body).unwrap().seq,
        stored as u64 + 1
    );
}

#[test]
fn after_a_failed_sync_nothing_is_acknowledged_or_served() {
    let mut rig = with_consumer(json!({}));
    rig.publish("s.a", &[]);
    rig.send("$JS.API.CONSUMER.MSG.NEXT.S.c", "5");
    rig.disk.fail_after(1, Fault::Error);
    assert_eq!(statuses(&rig.send("s.a", "")), [409]);
    let refusal = rig.try_publish("s.a", &[], "").unwrap_err();
    assert_eq!(refusal.err_code, ErrorCode::STORE_FAILED);
    assert_eq!(
        rig.try_call("STREAM.INFO.S", json!({})).unwrap_err().code,
        503
    );
    assert_eq!(
        statuses(&rig.send("$JS.API.CONSUMER.MSG.NEXT.S.c", "1")),
        [503]
    );
    assert_eq!(rig.crash(0).live()[0], 1);
}

#[test]
fn a_damaged_message_is_passed_over_and_counted() {
    let mut rig = with_consumer(json!({}));
    for body in ["first", "second", "third"] {
        rig.try_publish("s.a", &[], body).unwrap();
    }
    let (file, offset) = rig.disk.search(b"second").remove(0);
    rig.disk.flip_bit(&file, offset);
    assert_eq!(deliveries(&rig.fetch("c")), [(1, 1), (3, 1)]);
    assert_eq!(rig.engine.statistics().damaged_messages, 1);
}

#[test]
fn a_repair_after_a_lost_note_delivers_again_and_passes_over_nothing() {
    let mut rig = with_consumer(json!({}));
    (0..3).for_each(|_| drop(rig.publish("s.a", &[])));
    let first = rig.send("$JS.API.CONSUMER.MSG.NEXT.S.c", "1").remove(0);
    rig.settle(&first, "+ACK");
    rig.send("$JS.API.CONSUMER.MSG.NEXT.S.c", "1");
    let deadline = rig.now() + 30 * super::SECOND;
    rig.send("$JS.API.CONSUMER.MSG.NEXT.S.c", "1");
    rig.publish("s.a", &[]);
    let (file, offset) = rig.disk.search(&deadline.to_le_bytes()).remove(0);
    rig.disk.flip_bit(&file, offset);
    assert!(Rig::open(rig.disk.fork(), 0, rig.now()).is_err());

    let (repair, target) = (
        Repair::scan(Arc::new(rig.disk.clone())).unwrap(),
        SimulatedDisk::new(0),
    );
    let report = repair.write(Arc::new(target.clone()), small(0)).unwrap();
    assert!(
        report.has_lost_changes && report.lost.is_empty(),
        "{report:?}"
    );
    let mut repaired = Rig::open(target, 0, rig.now()).unwrap();
    assert_eq!(deliveries(&repaired.fetch("c")), [(2, 1), (3, 1), (4, 1)]);
}

#[test]
fn a_repair_keeps_the_messages_of_a_stream_whose_settings_are_lost() {
    let mut rig = with_consumer(json!({"description": "target"}));
    (0..3).for_each(|_| drop(rig.publish("s.a", &[])));
    let (file, offset) = rig.disk.search(b"target").remove(0);
    rig.disk.flip_bit(&file, offset);
    let (repair, target) = (
        Repair::scan(Arc::new(rig.disk.clone())).unwrap(),
        SimulatedDisk::new(0),
    );
    assert_eq!(
        repair
            .write(Arc::new(target.clone()), small(0))
            .unwrap()
            .adopted,
        ["recovered-1"]
    );
    let info = Rig::open(target, 0, rig.now())
        .unwrap()
        .call("STREAM.INFO.recovered-1", json!({}));
    assert_eq!(info["state"]["messages"], 3);
}
