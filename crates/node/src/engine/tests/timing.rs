//! What time does: redelivery, expiry, heartbeats and inactivity, also across restarts.

use buslane_wire::headers::name;
use serde_json::{Value, json};

use super::{Rig, SECOND, deliveries, statuses};

const PULL: &str = "$JS.API.CONSUMER.MSG.NEXT.S.c";

fn with_one_message(stream: Value, mut consumer: Value) -> Rig {
    let mut rig = Rig::new();
    rig.stream("CREATE", stream);
    (consumer["durable_name"], consumer["ack_policy"]) = (json!("c"), json!("explicit"));
    rig.consumer("c", consumer);
    rig.publish("s.a", &[]);
    rig
}

#[test]
fn redelivery_follows_the_backoff_and_ends_with_one_advisory() {
    let consumer = json!({"backoff": [SECOND, 5 * SECOND], "max_deliver": 3});
    let mut rig = with_one_message(json!({"retention": "workqueue"}), consumer);
    rig.listen("$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.S.c");
    assert_eq!(deliveries(&rig.send(PULL, "100")), [(1, 1)]);
    assert_eq!(deliveries(&rig.wait(SECOND)), [(1, 2)]);
    assert_eq!(rig.wait(5 * SECOND - 1), []);
    assert_eq!(deliveries(&rig.wait(1)), [(1, 3)]);
    let received = rig.wait(3600 * SECOND);
    let advisory: Value = serde_json::from_slice(&received[0].payload).unwrap();
    assert_eq!((received.len(), &advisory["deliveries"]), (1, &json!(3)));
    let mut rig = rig.crash(SECOND);
    assert_eq!((rig.fetch("c"), rig.live()), (vec![], vec![1]));
}

#[test]
fn a_deadline_survives_a_crash_and_progress_extends_it() {
    let mut rig = with_one_message(json!({}), json!({"ack_wait": 10 * SECOND}));
    let delivery = rig.fetch("c").remove(0);
    rig.wait(8 * SECOND);
    rig.settle(&delivery, "+WPI");
    let mut rig = rig.crash(9 * SECOND);
    assert_eq!(rig.fetch("c"), []);
    rig.wait(SECOND);
    assert_eq!(deliveries(&rig.fetch("c")), [(1, 2)]);
}

#[test]
fn a_delayed_nak_wakes_a_waiting_pull() {
    let mut rig = with_one_message(json!({}), json!({}));
    let delivery = rig.send(PULL, "2").remove(0);
    rig.settle(&delivery, "-NAK 2s");
    assert_eq!(rig.wait(2 * SECOND - 1), []);
    assert_eq!(deliveries(&rig.wait(1)), [(1, 2)]);
}

#[test]
fn a_pull_gets_heartbeats_and_then_what_is_left_of_it() {
    let mut rig = with_one_message(json!({}), json!({}));
    rig.send(
        PULL,
        json!({"batch": 3, "expires": 5 * SECOND, "idle_heartbeat": 2 * SECOND}),
    );
    let received = rig.wait(5 * SECOND);
    assert_eq!(statuses(&received), [100, 100, 408]);
    assert_eq!(received[2].headers.get(name::PENDING_MESSAGES), Some("2"));
}

#[test]
fn a_pull_whose_reader_has_left_costs_no_delivery() {
    let mut rig = with_one_message(json!({}), json!({}));
    rig.send(PULL, "5");
    rig.router.unsubscribe(&rig.inbox);
    rig.submit(buslane_wire::Message::new("s.a", ""));
    rig.received();
    rig.listen("inbox");
    assert_eq!(deliveries(&rig.fetch("c")), [(2, 1)]);
}

#[test]
fn a_delivery_whose_reader_leaves_during_the_commit_is_taken_back() {
    let mut rig = with_one_message(json!({}), json!({"max_deliver": 1}));
    rig.submit(buslane_wire::Message::new(PULL, "1"));
    rig.router.unsubscribe(&rig.inbox);
    assert_eq!((rig.received(), rig.wait(0)), (vec![], vec![]));
    rig.listen("inbox");
    assert_eq!(deliveries(&rig.fetch("c")), [(1, 1)]);
}

#[test]
fn a_paused_consumer_resumes_by_itself() {
    let mut rig = with_one_message(json!({}), json!({}));
    let until = rig.engine.context.stamp(rig.now() + 60 * SECOND);
    rig.call("CONSUMER.PAUSE.S.c", json!({ "pause_until": until }));
    let mut rig = rig.crash(SECOND);
    assert_eq!(
        (rig.send(PULL, "1"), rig.wait(58 * SECOND)),
        (vec![], vec![])
    );
    assert_eq!(deliveries(&rig.wait(SECOND)), [(1, 1)]);
}

#[test]
fn an_ephemeral_consumer_lasts_while_it_is_used() {
    let mut rig = with_one_message(json!({}), json!({}));
    rig.consumer("e", json!({"deliver_policy": "new"}));
    rig.send(
        "$JS.API.CONSUMER.MSG.NEXT.S.e",
        json!({"batch": 1, "expires": 62 * SECOND}),
    );
    rig.wait(66 * SECOND);
    assert!(rig.try_call("CONSUMER.INFO.S.e", json!({})).is_ok());
    rig.wait(2 * SECOND);
    assert!(rig.try_call("CONSUMER.INFO.S.e", json!({})).is_err());
}

#[test]
fn messages_expire_by_age_and_by_their_own_lifetime_across_restarts() {
    for restart in [Rig::restart, |rig: Rig| rig.crash(0)] {
        let mut rig = Rig::new();
        rig.stream(
            "CREATE",
            json!({"max_age": 100 * SECOND, "allow_msg_ttl": true}),
        );
        for lifetime in ["never", "10s", "", "1h"] {
            rig.publish("s.a", &[(name::TTL, lifetime)]);
        }
        let mut rig = restart(rig);
        rig.wait(9 * SECOND);
        assert_eq!(rig.live(), [1, 2, 3, 4]);
        rig.wait(2 * SECOND);
        assert_eq!(rig.live(), [1, 3, 4]);
        rig.wait(90 * SECOND);
        assert_eq!(rig.live(), [1]);
        assert_eq!(
            rig.engine.next_alarm(),
            i64::MAX,
            "an idle stream has no alarm"
        );
    }
}

#[test]
fn the_last_message_of_a_subject_leaves_a_marker_and_the_marker_none() {
    let mut rig = Rig::new();
    let config = json!({"max_age": 10 * SECOND, "subject_delete_marker_ttl": 2 * SECOND});
    rig.stream("CREATE", config);
    (0..2).for_each(|_| drop(rig.publish("s.a", &[])));
    rig.wait(11 * SECOND);
    assert_eq!(rig.live(), [3]);
    rig.consumer("c", json!({}));
    assert_eq!(
        rig.fetch("c")[0].headers.get(name::MARKER_REASON),
        Some("MaxAge")
    );
    rig.wait(60 * SECOND);
    assert_eq!(rig.live(), [0; 0]);
}

#[test]
fn a_message_id_is_remembered_for_its_window_even_without_its_message() {
    for restart in [Rig::restart, |rig: Rig| rig.crash(0)] {
        let mut rig = Rig::new();
        rig.stream("CREATE", json!({"duplicate_window": 10 * SECOND}));
        let id = [(name::MESSAGE_ID, "one")];
        rig.publish("s.a", &id);
        rig.call("STREAM.PURGE.S", json!({}));
        let mut rig = restart(rig);
        rig.wait(9 * SECOND);
        assert!(rig.publish("s.a", &id).duplicate);
        assert_eq!(
            rig.publish("s.a", &[(name::EXPECTED_LAST_MESSAGE_ID, "one")])
                .seq,
            2
        );
        rig.wait(SECOND);
        assert_eq!(rig.publish("s.a", &id).seq, 3);
    }
}

#[test]
fn the_original_pace_is_replayed() {
    let mut rig = with_one_message(json!({}), json!({}));
    rig.wait(3 * SECOND);
    rig.publish("s.a", &[]);
    rig.consumer("r", json!({"replay_policy": "original"}));
    assert_eq!(
        deliveries(&rig.send("$JS.API.CONSUMER.MSG.NEXT.S.r", "2")),
        [(1, 1)]
    );
    assert_eq!(rig.wait(2 * SECOND), []);
    assert_eq!(deliveries(&rig.wait(2 * SECOND)), [(2, 1)]);
}

#[test]
fn max_ack_pending_holds_a_no_wait_pull_only_until_a_heartbeat_or_an_expiry() {
    let mut rig = with_one_message(json!({}), json!({"max_ack_pending": 1}));
    rig.publish("s.a", &[]);
    let pull =
        json!({"batch": 2, "no_wait": true, "expires": 10 * SECOND, "idle_heartbeat": 3 * SECOND});
    let received = rig.send(PULL, &pull);
    assert_eq!((deliveries(&received), received.len()), (vec![(1, 1)], 1));
    assert_eq!(rig.wait(3 * SECOND - 1), []);
    assert_eq!(statuses(&rig.wait(1)), [404]);

    // One that has had no message waits out its time.
    assert_eq!(rig.send(PULL, &pull), []);
    assert_eq!(statuses(&rig.wait(10 * SECOND)), [100, 100, 100, 408]);

    assert_eq!(rig.send(PULL, json!({"batch": 1, "no_wait": true})), []);
    assert_eq!(rig.send(PULL, json!({"batch": 1, "expires": SECOND})), []);
    assert_eq!(statuses(&rig.wait(SECOND)), [408, 404]);
}
