//! The resident memory that a stream is charged for.

use super::*;
use crate::footprint::{MEMORY_MESSAGE, MESSAGE_ID, SUBJECT, UNSETTLED_DELIVERY};
use crate::limits::REMOVALS_PER_STEP;

impl Rig {
    /// The memory and index bytes of `S`, which must be the only stream.
    fn charged(&mut self) -> (u64, u64) {
        let listed = &self.call("BUSLANE.LIST.S", json!({}))["streams"][0];
        let [memory, index] =
            ["memory_bytes", "index_bytes"].map(|name| listed[name].as_u64().unwrap());
        assert_eq!(memory, self.engine.context.memory_used);
        (memory, index)
    }
}

#[test]
fn a_memory_stream_is_charged_what_the_nodes_limit_counts() {
    let mut rig = Rig::new();
    rig.stream(
        "CREATE",
        json!({"storage": "memory", "duplicate_window": SECOND}),
    );
    let (_, index) = rig.charged();
    assert_eq!(rig.charged(), (0, index));
    rig.fill(1000, |_| "s.a".to_owned());
    let filled = 1000 * (MEMORY_MESSAGE + 3) + SUBJECT + 3;
    assert_eq!(rig.charged(), (filled, index));

    rig.try_publish("s.b", &[("Nats-Msg-Id", "1")], "").unwrap();
    let (with_id, index) = rig.charged();
    assert!(with_id > filled + MEMORY_MESSAGE + SUBJECT + MESSAGE_ID);
    rig.wait(3 * SECOND);
    assert_eq!(rig.charged(), (with_id - MESSAGE_ID, index));

    rig.call("STREAM.PURGE.S", json!({}));
    assert_eq!(rig.charged(), (0, index));
    rig.consumer("m", json!({"durable_name": "m", "mem_storage": true}));
    assert!(rig.charged().0 > 0);
    rig.call("STREAM.DELETE.S", json!({}));
    assert_eq!(rig.engine.context.memory_used, 0);
}

#[test]
fn a_file_streams_index_rises_and_falls_with_what_stays_resident() {
    let mut rig = Rig::new();
    rig.stream("CREATE", json!({"duplicate_window": SECOND}));
    rig.publish("s.a", &[("Nats-Msg-Id", "00000")]);
    rig.call("STREAM.PURGE.S", json!({}));
    rig.wait(3 * SECOND);
    let (_, empty) = rig.charged();

    let count = 2 * REMOVALS_PER_STEP;
    for number in 0..count {
        rig.publish(
            &format!("s.{number:05}"),
            &[("Nats-Msg-Id", &format!("{number:05}"))],
        );
    }
    let (memory, full) = rig.charged();
    let expected = empty + count * (SUBJECT + 7 + MESSAGE_ID);
    assert!(
        memory == 0 && (expected..expected + 100).contains(&full),
        "{full}"
    );
    let mut rig = rig.restart();
    assert_eq!(rig.charged(), (0, full));
    rig.wait(3 * SECOND);
    let idle = full - count * MESSAGE_ID;
    assert_eq!(rig.charged(), (0, idle));

    rig.consumer("c", json!({"durable_name": "c", "ack_policy": "explicit"}));
    let (_, with_consumer) = rig.charged();
    assert!(with_consumer > idle);
    let taken = rig.fetch("c").len() as u64;
    assert_eq!(
        rig.charged(),
        (0, with_consumer + taken * UNSETTLED_DELIVERY)
    );
    rig.call("CONSUMER.DELETE.S.c", json!({}));
    assert_eq!(rig.charged(), (0, idle));
    rig.call("STREAM.PURGE.S", json!({}));
    assert_eq!(rig.charged(), (0, empty));
}

#[test]
fn a_run_of_series_ids_drops_repeats_and_is_charged_once_until_its_window_ends() {
    let mut rig = Rig::new();
    rig.stream("CREATE", json!({"duplicate_window": 5 * SECOND}));
    rig.publish("s.a", &[]);
    let (_, before) = rig.charged();
    for is_repeat in [false, true] {
        for number in 0..100 {
            let receipt = rig.publish("s.a", &[("Nats-Series-Id", &format!("a.b.{number}"))]);
            assert_eq!((receipt.seq, receipt.duplicate), (number + 2, is_repeat));
        }
    }
    assert_eq!(rig.charged().1, before + 2 * MESSAGE_ID);
    rig.wait(7 * SECOND);
    assert_eq!(rig.charged().1, before);
    assert!(!rig.publish("s.a", &[("Nats-Series-Id", "a.b.0")]).duplicate);
}
