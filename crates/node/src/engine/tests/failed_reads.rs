//! A file cannot be read or opened: that operation fails alone, and nothing is left half done.

use std::sync::Arc;

use buslane_store::Fault;
use buslane_wire::headers::name;
use buslane_wire::jetstream::ErrorCode;
use buslane_wire::{Message, Timestamp};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{Rig, SECOND, deliveries, statuses};
use crate::intake::{Barrier, Completion, Outcome};
use crate::limits::REMOVALS_PER_STEP;
use crate::routing::Outbox;

const PULL: &str = "$JS.API.CONSUMER.MSG.NEXT.S.c";
const MESSAGES: u64 = 60;

/// `S` has a message on each of `s.1` and following, in several segments, and the consumer `c`.
fn stored(stream: Value) -> Rig {
    let mut rig = Rig::new();
    rig.stream("CREATE", stream);
    rig.consumer("c", json!({"durable_name": "c", "ack_policy": "explicit"}));
    for number in 1..=MESSAGES {
        rig.try_publish(&format!("s.{number}"), &[], &"-".repeat(300))
            .unwrap();
        rig.maintain();
    }
    rig
}

/// Restarts, so that no file is open, and takes the descriptors away.
fn without_descriptors(rig: Rig) -> Rig {
    let rig = rig.restart();
    rig.disk.set_out_of_descriptors(true);
    rig
}

#[test]
fn requests_that_need_a_file_are_refused_and_succeed_when_sent_again() {
    let new_consumer = json!({"stream_name": "S", "config": {
        "durable_name": "n", "deliver_policy": "by_start_time",
        "opt_start_time": "2020-01-01T00:00:00Z",
    }});
    for (operation, body) in [
        ("STREAM.MSG.GET.S", json!({"seq": 1})),
        ("STREAM.MSG.DELETE.S", json!({"seq": 1})),
        ("STREAM.PURGE.S", json!({"seq": 30})),
        ("STREAM.PURGE.S", json!({"filter": "s.1"})),
        ("STREAM.INFO.S", json!({})),
        ("CONSUMER.CREATE.S.n", new_consumer),
    ] {
        let mut rig = without_descriptors(stored(json!({})));
        let refusal = rig.try_call(operation, body.clone()).unwrap_err();
        assert_eq!(
            refusal.err_code,
            ErrorCode::CLUSTER_UNAVAILABLE,
            "{operation}"
        );
        assert!(
            refusal
                .description
                .contains("lack of descriptors; try again")
        );
        assert_eq!(rig.publish("s.new", &[]).seq, MESSAGES + 1);
        rig.disk.set_out_of_descriptors(false);
        rig.call(operation, body);
    }
}

#[test]
fn a_pull_that_may_wait_is_served_later_and_any_other_read_is_told_to_try_again() {
    let mut rig = without_descriptors(stored(json!({"allow_direct": true})));
    assert_eq!(statuses(&rig.send("$JS.API.DIRECT.GET.S.s.1", "")), [503]);
    assert_eq!(
        statuses(&rig.send(PULL, json!({"batch": 1, "no_wait": true}))),
        [503]
    );
    assert_eq!((rig.send(PULL, "2"), rig.wait(SECOND)), (vec![], vec![]));
    assert!(rig.disk.failed_reads() <= 15);
    rig.disk.set_out_of_descriptors(false);
    assert_eq!(deliveries(&rig.wait(SECOND)), [(1, 1), (2, 1)]);
}

#[test]
fn an_ack_whose_message_cannot_be_removed_is_not_confirmed() {
    let mut rig = stored(json!({"retention": "workqueue"}));
    let delivery = rig.send(PULL, "1").remove(0);
    let mut rig = without_descriptors(rig);
    assert_eq!(rig.settle(&delivery, "+ACK"), []);
    rig.disk.set_out_of_descriptors(false);
    assert_eq!(
        rig.call("CONSUMER.INFO.S.c", json!({}))["num_ack_pending"],
        1
    );
    assert_eq!(rig.settle(&delivery, "+ACK").len(), 1);
    assert_eq!(rig.live()[0], 2);
}

#[test]
fn a_publish_stands_when_its_limit_cannot_be_restored_until_later() {
    for limit in [
        json!({"max_msgs": MESSAGES}),
        json!({"max_msgs_per_subject": 1}),
    ] {
        for crashes in [false, true] {
            let mut rig = without_descriptors(stored(limit.clone()));
            let id = [(name::MESSAGE_ID, "one")];
            assert_eq!(rig.publish("s.1", &id).seq, MESSAGES + 1);
            assert!(rig.publish("s.1", &id).duplicate);
            rig.wait(3 * SECOND);
            assert_eq!(rig.live()[0], 1);
            rig.disk.set_out_of_descriptors(false);
            let mut rig = if crashes { rig.crash(0) } else { rig };
            rig.wait(SECOND);
            assert_eq!(rig.live(), Vec::from_iter(2..=MESSAGES + 1));
        }
    }
}

#[test]
fn a_rollup_that_fails_says_so_and_is_completed_by_sending_it_again() {
    let mut rig = without_descriptors(stored(json!({"allow_rollup_hdrs": true})));
    let headers = [(name::MESSAGE_ID, "one"), (name::ROLLUP, "all")];
    assert!(
        rig.try_publish("s.1", &headers, "")
            .unwrap_err()
            .description
            .contains("rollup")
    );
    rig.disk.set_out_of_descriptors(false);
    let receipt = rig.publish("s.1", &headers);
    assert_eq!(rig.live(), [receipt.seq]);
}

#[test]
fn expiry_goes_on_when_the_files_can_be_read_again() {
    let mut rig = without_descriptors(stored(json!({"max_age": 10 * SECOND})));
    rig.wait(20 * SECOND);
    assert!(!rig.live().is_empty() && rig.disk.failed_reads() <= 12);
    rig.disk.set_out_of_descriptors(false);
    rig.wait(2 * SECOND);
    assert_eq!(rig.live(), [0; 0]);
}

#[test]
fn what_a_deleted_consumer_held_goes_later_and_from_its_own_stream() {
    let mut rig = stored(json!({"retention": "interest"}));
    rig.consumer(
        "new",
        json!({"durable_name": "new", "deliver_policy": "new"}),
    );
    rig.call(
        "STREAM.CREATE.Other",
        json!({"name": "Other", "retention": "workqueue"}),
    );
    let mut rig = without_descriptors(rig);
    rig.call("CONSUMER.DELETE.S.c", json!({}));
    (0..3).for_each(|_| drop(rig.publish("Other", &[])));
    rig.disk.set_out_of_descriptors(false);
    rig.wait(SECOND);
    assert_eq!(rig.live(), [0; 0]);
    assert_eq!(
        rig.call("STREAM.INFO.Other", json!({}))["state"]["messages"],
        3
    );
}

#[test]
fn a_purge_that_fails_part_way_leaves_consumers_and_the_disk_in_agreement() {
    let mut partial = 0;
    for after in 0..16 {
        let mut rig = stored(json!({}));
        rig.send(PULL, "20");
        let mut rig = rig.restart();
        rig.call("CONSUMER.INFO.S.c", json!({}));
        rig.disk.fail_reads(after, u64::MAX);
        let has_failed = rig
            .try_call("STREAM.PURGE.S", json!({"seq": MESSAGES}))
            .is_err();
        rig.disk.restart();
        let live = rig.live();
        partial += u64::from(has_failed && live[0] > 1);
        let held = live.iter().filter(|one| **one <= 20).count();
        let info = rig.call("CONSUMER.INFO.S.c", json!({}));
        assert_eq!(
            (&info["num_ack_pending"], &info["num_pending"]),
            (&json!(held), &json!(live.len() - held))
        );
        assert_eq!(rig.crash(0).live(), live);
    }
    assert!(partial >= 4, "{partial}");
}

#[test]
fn a_purge_in_steps_keeps_what_it_should_although_steps_fail_and_are_sent_again() {
    let mut rig = stored(json!({}));
    for number in 0..2 * REMOVALS_PER_STEP {
        rig.submit(Message::new("s.many", ""));
        if number % 100 == 0 {
            rig.received();
            rig.maintain();
        }
    }
    rig.received();
    let created = rig.call("STREAM.INFO.S", json!({}))["created"].take();
    let created: Timestamp = serde_json::from_value(created).unwrap();
    let (last, disk) = (*rig.live().last().unwrap(), rig.disk.clone());
    rig.engine.close();
    let mut failures = 0;
    for after in (0..120).step_by(3) {
        let mut rig = Rig::open(disk.fork(), after, super::START + SECOND).unwrap();
        let kept = REMOVALS_PER_STEP + 10;
        let mut step = json!({"purge": {"filter": "s.many", "keep": kept}});
        // After the first step, each request says how many are left to remove.
        step["progress"] = json!({
            "created": created.unix_nanoseconds(),
            "from": 0, "end": last + 1, "most": REMOVALS_PER_STEP - 10,
        });
        rig.disk.fail_reads(after, 2);
        while !step.is_null() {
            if let Ok(mut reply) = rig.try_call("BUSLANE.PURGE.S", step.clone()) {
                step = reply["next"].take();
            }
        }
        failures += rig.disk.failed_reads();
        assert_eq!(
            rig.live().len() as u64,
            MESSAGES + kept,
            "after {after} reads"
        );
    }
    assert!(failures >= 20, "{failures}");
}

#[test]
fn after_a_failed_sync_no_flush_is_confirmed() {
    let mut rig = stored(json!({}));
    rig.submit(Message::new("s.a", ""));
    rig.disk.fail_after(1, Fault::Error);
    // The commit that fails, and a later one.
    for _ in 0..2 {
        let ((caller, mut flushed), outbox) =
            (oneshot::channel(), Arc::new(Outbox::new(Arc::default())));
        for barrier in [Barrier::Caller(caller), Barrier::Pong(Arc::clone(&outbox))] {
            rig.engine.context.output.complete(Completion {
                barrier: Some(barrier),
                ..Completion::default()
            });
        }
        rig.engine.commit();
        assert!(matches!(flushed.try_recv(), Ok(Outcome::Receipt(Err(_)))));
        let mut sent = Vec::new();
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        assert!(
            std::pin::pin!(outbox.take(&mut sent))
                .poll(&mut context)
                .is_ready()
        );
        assert_eq!(sent, b"-ERR 'Store Failed'\r\n");
        assert!(rig.engine.shared_failure.get().is_some());
    }
}
