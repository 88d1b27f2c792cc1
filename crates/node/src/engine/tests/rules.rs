//! Rules that the comparison with nats-server cannot show: they differ on purpose, or need a restart.

use buslane_wire::headers::name;
use buslane_wire::jetstream::ErrorCode;
use serde_json::json;

use super::{Rig, deliveries, statuses};

fn with_messages(stream: serde_json::Value, subjects: &[&str]) -> Rig {
    let mut rig = Rig::new();
    rig.stream("CREATE", stream);
    subjects
        .iter()
        .for_each(|subject| drop(rig.publish(subject, &[])));
    rig
}

#[test]
fn what_is_not_supported_is_refused_by_name_and_its_zero_value_is_accepted() {
    let mut rig = with_messages(
        json!({"mirror": null, "sources": [], "placement": {}, "metadata": null}),
        &[],
    );
    for (field, value) in [
        ("mirror", json!({"name": "S"})),
        ("republish", json!({"dest": "x"})),
        ("allow_atomic", json!(true)),
        ("persist_mode", json!("async")),
    ] {
        let refusal = rig
            .try_call("STREAM.CREATE.T", json!({"name": "T", field: value}))
            .unwrap_err();
        assert_eq!(refusal.err_code, ErrorCode::STREAM_CONFIG);
        assert!(refusal.description.contains(field), "{refusal}");
    }
    rig.consumer("c", json!({"priority_policy": "none", "rate_limit_bps": 0}));
    let request = json!({"stream_name": "S", "config": {"sample_freq": "10%"}});
    let refusal = rig.try_call("CONSUMER.CREATE.S.d", request).unwrap_err();
    assert!(refusal.description.contains("sample_freq"), "{refusal}");
    let refusal = rig.try_call("STREAM.SNAPSHOT.S", json!({})).unwrap_err();
    assert!(refusal.description.contains("STREAM.SNAPSHOT"), "{refusal}");
    for header in ["Nats-Incr", "Nats-Batch-Id", "Nats-Schedule-Target"] {
        assert!(rig.try_publish("s.a", &[(header, "1")], "").is_err());
    }
}

#[test]
fn a_purge_that_cannot_be_read_removes_nothing() {
    let mut rig = with_messages(json!({}), &["s.a"]);
    for body in [
        "nonsense",
        r#"{"sequence":1}"#,
        r#"{"seq":18446744073709551615}"#,
    ] {
        assert!(
            super::answer::<serde_json::Value>(&rig.send("$JS.API.STREAM.PURGE.S", body)[0])
                .is_err()
        );
    }
    assert_eq!(rig.live(), [1]);
}

#[test]
fn removing_one_unacknowledged_message_settles_no_other() {
    let mut rig = with_messages(json!({}), &["s.a", "s.b"]);
    rig.consumer("c", json!({"durable_name": "c", "ack_policy": "all"}));
    let first = rig.fetch("c").remove(0);
    rig.call("STREAM.MSG.DELETE.S", json!({"seq": 2}));
    rig.settle(&first, "-NAK");
    // Nor does a purge make the consumer forget the nak.
    rig.call("STREAM.PURGE.S", json!({"filter": "s.other"}));
    assert_eq!(deliveries(&rig.fetch("c")), [(1, 2)]);
}

#[test]
fn the_last_of_each_subject_is_delivered_across_removals_and_a_crash() {
    let mut rig = with_messages(json!({}), &["s.a", "s.b", "s.a", "s.c", "s.d", "s.b"]);
    let config =
        json!({"durable_name": "c", "deliver_policy": "last_per_subject", "filter_subject": "s.*"});
    assert_eq!(rig.consumer("c", config)["num_pending"], 4);
    assert_eq!(
        deliveries(&rig.send("$JS.API.CONSUMER.MSG.NEXT.S.c", "1")),
        [(3, 1)]
    );
    rig.call("STREAM.MSG.DELETE.S", json!({"seq": 4}));
    rig.publish("s.d", &[]);
    assert_eq!(rig.call("CONSUMER.INFO.S.c", json!({}))["num_pending"], 3);
    assert_eq!(
        deliveries(&rig.crash(0).fetch("c")),
        [(5, 1), (6, 1), (7, 1)]
    );
}

#[test]
fn switching_to_interest_retention_and_removing_a_filter_take_effect_at_once() {
    let mut rig = with_messages(json!({}), &["s.a", "s.b"]);
    rig.consumer("c", json!({"durable_name": "c", "filter_subject": "s.b"}));
    rig.stream("UPDATE", json!({"retention": "interest"}));
    assert_eq!(rig.live(), [2]);
    rig.consumer("c", json!({"durable_name": "c"}));
    rig.publish("s.a", &[]);
    assert_eq!(deliveries(&rig.fetch("c")), [(2, 1), (3, 1)]);
    assert_eq!(rig.live(), [0; 0]);
}

#[test]
fn among_many_consumers_a_message_reaches_exactly_those_that_match() {
    let mut rig = with_messages(json!({"retention": "interest"}), &[]);
    for index in 0..20 {
        let filters = [format!("s.{index}.*"), format!("s.*.{index}")];
        let name = format!("c{index}");
        rig.consumer(
            &name,
            json!({"durable_name": name, "filter_subjects": filters}),
        );
    }
    rig.call("CONSUMER.DELETE.S.c3", json!({}));
    let mut rig = rig.crash(0);
    for subject in ["s.5.5", "s.3.3", "s.5.17"] {
        rig.publish(subject, &[]);
    }
    assert_eq!(deliveries(&rig.fetch("c5")), [(1, 1), (3, 1)]);
    assert_eq!(rig.live(), [3]);
    assert_eq!(deliveries(&rig.fetch("c17")), [(3, 1)]);
}

#[test]
fn memory_streams_and_memory_consumers_end_with_the_process_and_have_a_bound() {
    let mut rig = with_messages(json!({}), &["s.a"]);
    rig.consumer("m", json!({"durable_name": "m", "mem_storage": true}));
    rig.call("STREAM.CREATE.M", json!({"name": "M", "storage": "memory"}));
    let body = "-".repeat(400_000);
    let outcomes = [(); 3].map(|()| {
        rig.try_publish("M", &[], &body)
            .map_err(|error| error.err_code)
    });
    assert_eq!(outcomes[2], Err(ErrorCode::OUT_OF_MEMORY));
    rig.call("STREAM.PURGE.M", json!({}));
    assert_eq!(rig.try_publish("M", &[], &body).unwrap().seq, 3);
    let mut rig = rig.restart();
    assert_eq!(rig.call("STREAM.NAMES", json!({}))["streams"], json!(["S"]));
    assert_eq!(
        rig.call("CONSUMER.NAMES.S", json!({}))["consumers"],
        json!([])
    );
}

#[test]
fn a_push_stalls_without_flow_control_answers_and_says_so() {
    let mut rig = with_messages(json!({}), &[]);
    let body = "-".repeat(300_000);
    (0..12).for_each(|_| drop(rig.try_publish("s.a", &[], &body).unwrap()));
    let config =
        json!({"deliver_subject": "push", "flow_control": true, "idle_heartbeat": super::SECOND});
    rig.consumer("p", config);
    rig.listen("push");
    rig.engine.interest_changed("push");
    assert_eq!(deliveries(&rig.received()).len(), 7);
    let heartbeat = rig.wait(super::SECOND);
    assert_eq!(statuses(&heartbeat), [100]);
    let request = heartbeat[0].headers.get(name::CONSUMER_STALLED).unwrap();
    assert_eq!(deliveries(&rig.send(request, "")).len(), 5);
}

#[test]
fn a_stream_can_capture_advisories_about_itself() {
    let mut rig = Rig::new();
    rig.call(
        "STREAM.CREATE.S",
        json!({"name": "S", "subjects": ["$JS.EVENT.>"], "max_msgs": 1}),
    );
    rig.consumer(
        "c",
        json!({"ack_policy": "explicit", "deliver_policy": "new"}),
    );
    let delivery = rig.send("$JS.API.CONSUMER.MSG.NEXT.S.c", "1000").remove(0);
    assert_eq!(delivery.subject, "$JS.EVENT.ADVISORY.CONSUMER.CREATED.S.c");
    // The nak's advisory evicts the delivered message, whose own advisory ends the chain.
    rig.settle(&delivery, "-NAK 1h");
    assert_eq!(rig.live(), [3]);
}
