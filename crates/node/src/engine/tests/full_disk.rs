//! What a full disk still allows. The simulated disk fails any write beyond its capacity, which
//! would stop the engine.

use buslane_wire::headers::name;
use buslane_wire::jetstream::{ApiError, ErrorCode};
use buslane_wire::{Headers, Message};
use serde_json::{Value, json};

use super::{Rig, SECOND, answer, deliveries, statuses};
use crate::flow::Flow;

const TIERS: [&str; 4] = ["", "copy", "settle", "free"];

/// The stream `S` has the consumer `c` and one message. `F` is for filling the disk.
fn small_disk(stream: Value) -> Rig {
    let mut rig = Rig::new();
    rig.stream("CREATE", stream);
    rig.consumer(
        "c",
        json!({"durable_name": "c", "ack_policy": "explicit", "max_ack_pending": -1}),
    );
    rig.publish("s.a", &[]);
    rig.call("STREAM.CREATE.F", json!({"name": "F"}));
    rig.disk.set_capacity(400_000);
    rig.restart()
}

impl Rig {
    /// Publishes until each of the tiers refuses. Returns how many messages the last one took.
    fn fill_disk(&mut self, tiers: &[&str]) -> usize {
        let mut count = 0;
        for tier in tiers {
            count = 0;
            let header = [(name::RESERVE, *tier)];
            let headers = &header[..usize::from(!tier.is_empty())];
            for body in ["-".repeat(500), String::new()] {
                let mut refusals = 0;
                while refusals < 2 {
                    match self.try_publish("F", headers, &body) {
                        Ok(_) => (count, refusals) = (count + 1, 0),
                        Err(refusal) => {
                            assert_eq!(refusal.err_code, ErrorCode::OUT_OF_STORAGE);
                            refusals += 1;
                        }
                    }
                    self.maintain();
                }
            }
        }
        count
    }

    fn call_in(&mut self, tier: &str, operation: &str, body: &Value) -> Result<Value, ApiError> {
        let headers = Headers::from_pairs([(name::RESERVE, tier)]).unwrap();
        self.submit(
            Message::new(format!("$JS.API.{operation}"), body.to_string()).with_headers(headers),
        );
        answer(&self.received()[0])
    }
}

#[test]
fn each_tier_has_space_of_its_own_and_deleting_ends_the_refusals() {
    let mut rig = small_disk(json!({}));
    for tier in TIERS {
        assert!(rig.fill_disk(&[tier]) >= 10, "{tier}");
    }
    let mut rig = rig.crash(0);
    rig.call("STREAM.DELETE.F", json!({}));
    rig.maintain();
    assert_eq!(rig.publish("s.a", &[]).seq, 2);
    assert!(rig.disk.used() < 50_000);
}

#[test]
fn one_flow_cannot_use_up_a_tier() {
    for tiers in 2..=TIERS.len() {
        let mut rig = small_disk(json!({}));
        rig.engine.context.timers.flow = Flow::named("noisy");
        rig.fill_disk(&TIERS[..tiers]);
        let header = [(name::RESERVE, TIERS[tiers - 1])];
        assert!(rig.try_publish("F", &header, "").is_err());
        rig.engine.context.timers.flow = Flow::named("quiet");
        rig.try_publish("s.a", &header, "").unwrap();
    }
}

#[test]
fn a_write_with_the_header_may_exceed_the_memory_limit_by_a_bounded_amount() {
    let mut rig = Rig::new();
    rig.call("STREAM.CREATE.M", json!({"name": "M", "storage": "memory"}));
    let body = "-".repeat(1_000_000);
    let mut fill = |headers: &[(&str, &str)]| {
        let fits = |_: &usize| rig.try_publish("M", headers, &body).is_ok();
        (0..100).take_while(fits).count()
    };
    assert_eq!([fill(&[]), fill(&[(name::RESERVE, "copy")])], [1, 16]);
}

#[test]
fn the_header_is_neither_stored_nor_counted() {
    let mut rig = Rig::new();
    rig.stream("CREATE", json!({"max_msg_size": 18}));
    rig.consumer("c", json!({}));
    let reserve = (name::RESERVE, "settle");
    rig.try_publish("s.a", &[reserve], &"-".repeat(18)).unwrap();
    rig.try_publish("s.a", &[reserve, ("a", "b")], "").unwrap();
    let stored: Vec<Headers> = rig.fetch("c").into_iter().map(|one| one.headers).collect();
    assert_eq!(
        stored,
        [Headers::new(), Headers::from_pairs([("a", "b")]).unwrap()]
    );
    let too_large = rig.try_publish("s.a", &[reserve], &"-".repeat(19));
    assert_eq!(
        too_large.unwrap_err().err_code,
        ErrorCode::MESSAGE_TOO_LARGE
    );
    let unknown = rig.try_publish("s.a", &[(name::RESERVE, "all")], "");
    assert_eq!(unknown.unwrap_err().err_code, ErrorCode::BAD_REQUEST);

    let header = Headers::from_pairs([reserve]).unwrap();
    let message = Message::new("s.a", "body").with_headers(header);
    assert_eq!(
        [3, 4].map(|limit| message.borrowed().fits_with_reserve(limit)),
        [false, true]
    );
}

#[test]
fn api_writes_are_bounded_and_go_further_with_the_header() {
    let consumer = |name: &str, wait: i64| {
        let config = json!({"durable_name": name, "ack_policy": "explicit", "ack_wait": wait});
        json!({"stream_name": "S", "config": config})
    };
    // Each with the number of tiers that must be used up before it is refused.
    for (tiers, operation, body) in [
        (
            1,
            "STREAM.CREATE.N",
            json!({"name": "N", "description": "-".repeat(100)}),
        ),
        (2, "CONSUMER.CREATE.S.n", consumer("n", SECOND)),
        (
            2,
            "STREAM.UPDATE.F",
            json!({"name": "F", "description": "-".repeat(500)}),
        ),
        (
            3,
            "STREAM.UPDATE.F",
            json!({"name": "F", "max_consumers": -1, "max_msgs": 1_000_000}),
        ),
        (3, "CONSUMER.CREATE.S.c", consumer("c", SECOND)),
        (
            3,
            "CONSUMER.PAUSE.S.c",
            json!({"pause_until": "2100-01-01T00:00:00Z"}),
        ),
    ] {
        let mut rig = small_disk(json!({}));
        rig.fill_disk(&TIERS[..tiers - 1]);
        assert!(rig.try_call(operation, body.clone()).is_ok(), "{operation}");
        let mut rig = small_disk(json!({}));
        rig.fill_disk(&TIERS[..tiers]);
        let refusal = rig.try_call(operation, body.clone()).unwrap_err();
        assert_eq!(refusal.err_code, ErrorCode::OUT_OF_STORAGE, "{operation}");
        assert!(
            rig.call_in(TIERS[tiers], operation, &body).is_ok(),
            "{operation}"
        );
    }
}

#[test]
fn redeliveries_go_on_for_ever_on_a_full_disk() {
    let mut rig = small_disk(json!({}));
    rig.fill_disk(&TIERS[..3]);
    // Their notes come to more than the whole disk.
    for attempt in 1..3000 {
        let delivered = rig.fetch("c");
        assert_eq!(deliveries(&delivered), [(1, attempt)]);
        assert_eq!(rig.settle(&delivered[0], "+WPI").len(), 1);
        assert_eq!(rig.settle(&delivered[0], "-NAK").len(), 1);
        rig.maintain();
    }
}

#[test]
fn deliveries_that_nobody_settles_stop_before_they_fill_the_disk() {
    let mut rig = small_disk(json!({"retention": "workqueue"}));
    while rig.try_publish("s.a", &[], "").is_ok() {
        rig.maintain();
    }
    let (stored, mut held) = (rig.live().len(), Vec::new());
    loop {
        let received = rig.send(
            "$JS.API.CONSUMER.MSG.NEXT.S.c",
            json!({"batch": 20, "no_wait": true}),
        );
        held.extend(received.iter().filter(|one| one.reply.is_some()).cloned());
        rig.maintain();
        if !statuses(&received).is_empty() {
            assert_eq!(statuses(&received), [503]);
            break;
        }
    }
    assert!(
        (100..stored).contains(&held.len()),
        "{} of {stored}",
        held.len()
    );
    rig.try_publish("F", &[(name::RESERVE, "free")], "")
        .unwrap();
    for delivery in &held {
        rig.settle(delivery, "+ACK");
        rig.maintain();
    }
    assert_eq!(rig.live().len(), stored - held.len());
    assert!(!rig.fetch("c").is_empty());
}

#[test]
fn expiry_leaves_its_marker_and_a_publish_that_stores_only_an_id_is_refused() {
    let mut rig =
        small_disk(json!({"max_age": 600 * SECOND, "subject_delete_marker_ttl": 60 * SECOND}));
    rig.call(
        "STREAM.CREATE.I",
        json!({"name": "I", "retention": "interest"}),
    );
    rig.fill_disk(&TIERS[..2]);
    let refusal = rig
        .try_publish("I", &[(name::MESSAGE_ID, "one")], "")
        .unwrap_err();
    assert_eq!(refusal.err_code, ErrorCode::OUT_OF_STORAGE);
    rig.wait(601 * SECOND);
    assert_eq!(rig.live(), [2]);
}
