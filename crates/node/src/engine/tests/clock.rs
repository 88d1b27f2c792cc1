//! The system's clock is set, forwards and back, while the engine runs and while it is stopped.

use buslane_store::codec::Decoder;
use buslane_wire::Timestamp;
use buslane_wire::headers::name;
use buslane_wire::jetstream::StreamConfig;
use serde_json::{Value, json};

use super::{Rig, SECOND, START, Time, deliveries, metadata, statuses};
use crate::engine::journal::{self, Note};
use crate::engine::timeline::Timeline;

const DAY: Time = 86_400 * SECOND;
const PULL: &str = "$JS.API.CONSUMER.MSG.NEXT.S.c";
const RESTARTS: [fn(Rig) -> Rig; 3] = [|rig| rig, Rig::restart, |rig| rig.crash(0)];

impl Rig {
    fn set_clock_by(&mut self, step: Time) {
        let host = &self.engine.host_clock;
        (self.engine).set_clock(self.now() + 1000 - host.base, host.stepped + step);
        self.engine.commit();
    }

    fn stamp_of(&mut self, sequence: u64) -> Time {
        let found = self.call("STREAM.MSG.GET.S", json!({ "seq": sequence }));
        let time: Timestamp = found["message"]["time"].as_str().unwrap().parse().unwrap();
        time.unix_nanoseconds()
    }

    fn first_since(&mut self, time: Time) -> Option<u64> {
        let request = json!({"start_time": Timestamp::from_unix_nanoseconds(time)});
        self.try_call("STREAM.MSG.GET.S", request).ok()?["message"]["seq"].as_u64()
    }
}

fn with_consumer(stream: Value) -> Rig {
    let mut rig = Rig::new();
    rig.stream("CREATE", stream);
    rig.consumer(
        "c",
        json!({"durable_name": "c", "ack_policy": "explicit", "ack_wait": 10 * SECOND}),
    );
    rig
}

/// Rounded to seconds since the start.
fn seconds(time: Time) -> Time {
    (time - START + SECOND / 2).div_euclid(SECOND)
}

#[test]
fn a_clock_that_is_wrong_for_one_request_leaves_right_stamps_searches_and_ages() {
    for (step, restart) in [DAY, -DAY]
        .into_iter()
        .flat_map(|step| RESTARTS.map(|one| (step, one)))
    {
        let mut rig = with_consumer(json!({"max_age": 100 * SECOND}));
        rig.publish("s.a", &[]);
        rig.wait(10 * SECOND);
        rig.set_clock_by(step);
        rig.publish("s.a", &[]);
        assert_eq!(seconds(rig.stamp_of(2) - step), 10);
        rig.wait(10 * SECOND);
        rig.set_clock_by(-step);
        let mut rig = restart(rig);
        rig.publish("s.a", &[]);

        assert_eq!([1, 2, 3].map(|one| seconds(rig.stamp_of(one))), [0, 10, 20]);
        let delivered = rig.fetch("c");
        assert_eq!(seconds(metadata(&delivered[2]).time as Time), 20);
        let found = [-5, 5, 15, 25].map(|at| rig.first_since(START + at * SECOND));
        assert_eq!(found, [Some(1), Some(2), Some(3), None]);
        rig.wait(79 * SECOND);
        for left in [&[1, 2, 3][..], &[2, 3], &[3], &[]] {
            assert_eq!(rig.live(), left);
            rig.wait(10 * SECOND);
        }
    }
}

#[test]
fn a_lasting_step_changes_later_stamps_and_no_duration() {
    for (step, restart) in [DAY, -DAY]
        .into_iter()
        .flat_map(|step| RESTARTS.map(|one| (step, one)))
    {
        let limits =
            json!({"max_age": 40 * SECOND, "duplicate_window": 35 * SECOND, "allow_msg_ttl": true});
        let mut rig = with_consumer(limits);
        let id = [(name::MESSAGE_ID, "one")];
        rig.publish("s.a", &id);
        rig.publish("s.a", &[(name::TTL, "30s")]);
        let delivered = rig.fetch("c");
        rig.settle(&delivered[1], "-NAK 20s");
        rig.consumer("idle", json!({"inactive_threshold": 15 * SECOND}));
        rig.set_clock_by(step);
        let mut rig = restart(rig);

        rig.wait(9 * SECOND);
        assert_eq!(rig.fetch("c"), []);
        assert!(rig.try_call("CONSUMER.INFO.S.idle", json!({})).is_ok());
        rig.wait(2 * SECOND);
        let again = rig.fetch("c");
        assert_eq!(deliveries(&again), [(1, 2)]);
        rig.settle(&again[0], "+ACK");
        rig.wait(10 * SECOND);
        assert_eq!(deliveries(&rig.fetch("c")), [(2, 2)]);
        assert!(rig.try_call("CONSUMER.INFO.S.idle", json!({})).is_err());
        assert_eq!(rig.live(), [1, 2]);
        rig.wait(10 * SECOND);
        assert_eq!(rig.live(), [1]);
        assert!(rig.publish("s.a", &id).duplicate);
        rig.wait(5 * SECOND);
        assert_eq!(rig.publish("s.a", &id).seq, 3);
        assert_eq!(
            [rig.stamp_of(1), rig.stamp_of(3) - step].map(seconds),
            [0, 36]
        );
        assert_eq!(rig.first_since(START + step + 30 * SECOND), Some(3));
        rig.wait(5 * SECOND);
        assert_eq!(rig.live(), [3]);
    }
}

#[test]
fn a_pull_expires_after_its_duration_and_a_pause_at_its_time_of_day() {
    let mut rig = with_consumer(json!({}));
    rig.publish("s.a", &[]);
    let until = Timestamp::from_unix_nanoseconds(START + 3 * DAY / 2);
    rig.call("CONSUMER.PAUSE.S.c", json!({ "pause_until": until }));
    rig.send(PULL, json!({"batch": 1, "expires": 5 * SECOND}));
    rig.send(PULL, "1");
    rig.set_clock_by(DAY);
    assert_eq!(rig.wait(4 * SECOND), []);
    assert_eq!(statuses(&rig.wait(2 * SECOND)), [408]);
    assert_eq!(rig.wait(DAY / 2 - 7 * SECOND), []);
    assert_eq!(deliveries(&rig.wait(2 * SECOND)), [(1, 1)]);
}

#[test]
fn a_clock_that_is_corrected_while_the_engine_is_stopped_is_followed() {
    // It is wrong from before the start, or is set wrong while the engine runs.
    for (at_start, step) in [(DAY, 0), (0, DAY), (0, -DAY)] {
        let mut rig = with_consumer(json!({"max_age": 100 * SECOND})).crash(at_start);
        rig.set_clock_by(step);
        rig.publish("s.a", &[]);
        rig.fetch("c");
        let mut rig = rig.crash(SECOND - at_start - step);
        rig.wait(5 * SECOND);
        rig.publish("s.a", &[]);
        assert_eq!(seconds(rig.stamp_of(2)), 6);
        assert_eq!(rig.first_since(START + 3 * SECOND), Some(2));
        assert_eq!(deliveries(&rig.fetch("c")), [(2, 1)]);
        rig.wait(6 * SECOND);
        assert_eq!(deliveries(&rig.fetch("c")), [(1, 2)]);
        rig.wait(90 * SECOND);
        assert_eq!(rig.live(), [2]);
    }
}

#[test]
fn a_clock_that_is_set_without_end_takes_bounded_space() {
    let mut timeline = Timeline::default();
    (1..5000).for_each(|step| timeline.replay(START + step * SECOND, step * SECOND));
    let mut notes = Vec::new();
    timeline.write_notes(&mut notes);
    assert!(notes.len() < 64 << 10, "{}", notes.len());
    assert_eq!(
        timeline.time_of_day(START + DAY),
        START + DAY + 4999 * SECOND
    );
}

#[test]
fn the_first_release_reads_a_clock_note_as_a_stream_that_comes_and_goes() {
    let mut notes = Vec::new();
    journal::encode_clock(START, -DAY, &mut notes);
    let mut input = Decoder::new(&notes);
    let Ok((0, Note::Stream { config, .. })) = Note::decode(&mut input) else {
        panic!("{notes:?}");
    };
    assert!(journal::from_json::<StreamConfig>(config).is_ok_and(|config| config.name.is_empty()));
    assert!(matches!(Note::decode(&mut input), Ok((0, Note::StreamGone))) && input.is_empty());
}
