//! What requests cost, in entries and keys visited, bytes read and pulls looked at.

use buslane_store::Work;

use super::*;
use crate::extension::{KeysReply, ListReply, PurgeReply, ReadReply};
use crate::limits::{LIST_KEYS, READ_BYTES, REMOVALS_PER_STEP, SEARCHED_MESSAGES};

const STEP: usize = REMOVALS_PER_STEP as usize;
const PULL: &str = "$JS.API.CONSUMER.MSG.NEXT.S.c";

impl Rig {
    /// Publishes empty messages, each on the subject that its number gives.
    pub(super) fn fill(&mut self, count: usize, subject: impl Fn(usize) -> String) {
        (0..count).for_each(|number| self.submit(Message::new(subject(number), "")));
        self.received();
    }

    /// The result of `action`, the entries and keys that it visited, and the bytes that it read.
    fn measure<T>(&mut self, action: impl FnOnce(&mut Self) -> T) -> (T, u64, u64) {
        let visits = |work: Work| work.entries + work.keys;
        let before = self.engine.context.store.work();
        let outcome = action(self);
        let after = self.engine.context.store.work();
        (
            outcome,
            visits(after) - visits(before),
            after.bytes - before.bytes,
        )
    }

    fn read(&mut self, request: Value) -> ReadReply {
        ReadReply::decode(&self.send("$JS.API.BUSLANE.READ.S", request)[0].payload).unwrap()
    }

    /// How many messages each step of the purge removed. `between` runs after each.
    fn purge_in_steps(&mut self, purge: Value, mut between: impl FnMut(&mut Self)) -> Vec<u64> {
        let (mut next, mut steps) = (Some(json!({"purge": purge})), Vec::new());
        while let Some(step) = next {
            let reply: PurgeReply =
                serde_json::from_value(self.call("BUSLANE.PURGE.S", step)).unwrap();
            steps.push(reply.purged);
            next = reply.next.map(|step| json!(step));
            between(self);
        }
        steps
    }

    fn pull_visits(&mut self) -> u64 {
        let consumers = &mut self.engine.streams.named("S").unwrap().consumers;
        consumers.named("c").unwrap().pull_visits()
    }
}

fn with_stream(config: Value) -> Rig {
    let mut rig = Rig::new();
    rig.stream("CREATE", config);
    rig
}

fn durable(name: &str, mut config: Value) -> Value {
    (config["durable_name"], config["ack_policy"]) = (json!(name), json!("explicit"));
    config
}

#[test]
fn nothing_reads_a_payload_that_it_does_not_return() {
    let mut rig = with_stream(json!({
        "max_age": 60 * SECOND, "subject_delete_marker_ttl": 60 * SECOND, "allow_msg_ttl": true,
    }));
    for subject in ["s.a", "s.b", "s.b"] {
        rig.try_publish(subject, &[], &"-".repeat(100_000)).unwrap();
    }
    let ((), _, bytes) = rig.measure(|rig| {
        let get = json!({"next_by_subj": "s.b", "seq": 1});
        let found = rig
            .read(json!({"get": get, "metadata_only": true}))
            .messages;
        assert_eq!((found[0].seq, found[0].data.len()), (2, 0));
        rig.call("STREAM.INFO.S", json!({"subjects_filter": "s.*"}));
        rig.consumer("c", durable("c", json!({})));
        let received = rig.send(PULL, json!({"batch": 1, "max_bytes": 1000}));
        assert_eq!(statuses(&received), [409]);
        rig.call("STREAM.PURGE.S", json!({"filter": "s.a"}));
        rig.wait(61 * SECOND);
        assert_eq!(rig.live(), [4], "the marker");
    });
    assert_eq!(bytes, 0);
}

#[test]
fn a_batched_read_is_bounded_and_says_whether_more_may_follow() {
    let mut rig = with_stream(json!({}));
    let body = "-".repeat(READ_BYTES / 2);
    for subject in ["s.a", "s.b", "s.a", "s.a"] {
        rig.try_publish(subject, &[("k", "v")], &body).unwrap();
    }
    let mut read = |from: u64| {
        let page = rig.read(json!({"get": {"next_by_subj": "s.a", "seq": from, "batch": 100}}));
        for message in &page.messages {
            assert_eq!(
                (&*message.subject, &*message.data),
                ("s.a", body.as_bytes())
            );
            assert_eq!(message.headers().get("k"), Some("v"));
        }
        (
            Vec::from_iter(page.messages.iter().map(|one| one.seq)),
            page.continue_from,
        )
    };
    assert_eq!(read(1), (vec![1, 3], Some(4)));
    assert_eq!(read(4), (vec![4], None));
    assert!(rig.try_call("BUSLANE.READ.S", json!({})).is_err());
    assert!(
        rig.try_call("BUSLANE.READ.T", json!({"get": {"seq": 1}}))
            .is_err()
    );
}

#[test]
fn a_pull_costs_the_same_however_many_wait() {
    let cost_beside = |parked: usize| {
        let mut rig = with_stream(json!({}));
        rig.consumer("c", durable("c", json!({"max_waiting": 10_000})));
        for _ in 0..parked {
            rig.submit(Message::new(
                PULL,
                json!({"batch": 1, "expires": 60 * SECOND}).to_string(),
            ));
        }
        let before = rig.pull_visits();
        assert_eq!(
            statuses(&rig.send(PULL, json!({"batch": 9, "no_wait": true}))),
            [404]
        );
        rig.send(PULL, json!({"batch": 1, "expires": SECOND}));
        assert_eq!(statuses(&rig.wait(2 * SECOND)), [408]);
        rig.publish("s.a", &[]);
        assert_eq!(deliveries(&rig.received()), [(1, 1)]);
        rig.pull_visits() - before
    };
    assert_eq!(cost_beside(4000), cost_beside(2));
}

#[test]
fn refusals_at_max_waiting_share_one_sweep_and_abandoned_pulls_still_make_room() {
    let mut rig = with_stream(json!({}));
    rig.consumer("c", durable("c", json!({"max_waiting": 2000})));
    (0..2000).for_each(|_| rig.submit(Message::new(PULL, "1")));
    let before = rig.pull_visits();
    for _ in 0..100 {
        assert_eq!(statuses(&rig.send(PULL, 1)), [409]);
    }
    assert_eq!(rig.pull_visits() - before, 2000);
    rig.router.unsubscribe(&rig.inbox);
    rig.wait(SECOND);
    rig.send(PULL, 1);
    rig.listen("inbox");
    assert_eq!(rig.call("CONSUMER.INFO.S.c", json!({}))["num_waiting"], 0);
}

/// The requests with which the queue moves delayed messages that have fallen due.
#[test]
fn moving_messages_from_one_subject_to_another_is_linear() {
    let visits_per_message = |count: usize| {
        let mut rig = with_stream(json!({"allow_direct": true}));
        let config = json!({"filter_subjects": ["s.main", "s.again"], "max_ack_pending": -1});
        rig.consumer("c", durable("c", config));
        rig.fill(count, |number| format!("s.wait.{}", number % 2));
        let ((), visits, _) = rig.measure(|rig| {
            for slot in (0..count / 100).map(|batch| format!("s.wait.{}", batch * 200 / count)) {
                rig.call("STREAM.INFO.S", json!({"subjects_filter": "s.wait.*"}));
                let get = json!({"next_by_subj": slot, "seq": 1, "batch": 100});
                let batch = rig.read(json!({"get": get})).messages;
                let direct = json!({"next_by_subj": slot, "seq": batch[1].seq, "batch": 1});
                rig.send("$JS.API.DIRECT.GET.S", direct);
                rig.fill(100, |_| "s.main".to_owned());
                let purge = json!({"filter": slot, "seq": batch[99].seq + 1});
                assert_eq!(rig.purge_in_steps(purge, |_| {}), [100]);
                assert_eq!(rig.fetch("c").len(), 100);
                rig.call("CONSUMER.INFO.S.c", json!({}));
            }
        });
        visits / count as u64
    };
    let (few, many) = (visits_per_message(1000), visits_per_message(8000));
    assert!(many <= few + 1 && many < 20, "{few} and {many}");
}

#[test]
fn a_wildcard_request_costs_what_matches() {
    let mut rig = with_stream(json!({}));
    rig.fill(10_000, |number| match number {
        3000 | 7000 => format!("s.topic.{number}"),
        _ => format!("s.claim.{number}"),
    });
    let subjects =
        |rig: &mut Rig| rig.call("STREAM.INFO.S", json!({"subjects_filter": "s.topic.*"}));
    // The first two sort the subjects.
    (0..2).for_each(|_| drop(subjects(&mut rig)));
    let ((), visits, _) = rig.measure(|rig| {
        assert_eq!(subjects(rig)["total"], 2);
        for (get, sequence) in [
            (json!({"last_by_subj": "s.topic.*"}), 7001),
            (json!({"next_by_subj": "s.topic.*"}), 3001),
            (json!({"last_by_subj": "s.claim.*"}), 10_000),
        ] {
            assert_eq!(
                rig.call("STREAM.MSG.GET.S", get)["message"]["seq"],
                sequence
            );
        }
        assert_eq!(
            rig.purge_in_steps(json!({"filter": "s.topic.*"}), |_| {}),
            [2]
        );
    });
    assert!(visits < 100, "{visits}");
}

#[test]
fn a_search_that_no_prefix_narrows_is_done_in_bounded_steps() {
    let (mut rig, count) = (with_stream(json!({})), 3 * SEARCHED_MESSAGES);
    rig.fill(count as usize, |number| format!("s.{number}.a"));
    rig.publish("s.last.b", &[]);
    let (mut from, mut found) = (Some(1), Vec::new());
    while let Some(seq) = from {
        let get = json!({"next_by_subj": "s.*.b", "seq": seq, "batch": 10});
        let (page, visits, _) = rig.measure(|rig| rig.read(json!({"get": get})));
        assert!(visits < 2 * SEARCHED_MESSAGES, "{visits}");
        found.extend(page.messages.iter().map(|one| one.seq));
        from = page.continue_from;
    }
    assert_eq!(found, [count + 1]);
    assert_eq!(
        rig.purge_in_steps(json!({"filter": "s.*.b"}), |_| {}),
        [0, 0, 0, 1]
    );
}

#[test]
fn a_consumer_costs_nothing_for_its_backlog_or_for_the_other_consumers() {
    let mut rig = with_stream(json!({}));
    rig.fill(5000, |_| "s.main".to_owned());
    let visits = Vec::from_iter((0..100).map(|number| {
        let (name, own) = (format!("c{number}"), format!("s.again.{number}"));
        let config = json!({
            "filter_subjects": ["s.main", own],
            "deliver_policy": "by_start_sequence", "opt_start_seq": 2001,
        });
        let (info, visits, _) = rig.measure(|rig| rig.consumer(&name, durable(&name, config)));
        assert_eq!(info["num_pending"], 3000);
        visits
    }));
    assert!(visits.iter().all(|visits| *visits < 5), "{visits:?}");
}

#[test]
fn a_purge_in_steps_removes_what_one_purge_would_have() {
    let (count, last) = (2 * STEP + 400, 2 * STEP as u64 + 400);
    for purge in [
        json!({"seq": last - 10}),
        json!({"keep": 7}),
        json!({"filter": "s.a"}),
        json!({"filter": "s.a", "keep": 7}),
        json!({"filter": "s.*", "seq": last - 10}),
    ] {
        let [mut whole, mut stepped] = [(); 2].map(|()| {
            let mut rig = with_stream(json!({}));
            rig.fill(count, |number| {
                ["s.a", "s.b"][usize::from(number % 50 == 0)].to_owned()
            });
            rig.consumer("c", durable("c", json!({})));
            assert_eq!(rig.fetch("c").len(), 1000);
            rig
        });
        let steps = stepped.purge_in_steps(purge.clone(), |rig| rig.fill(1, |_| "s.a".to_owned()));
        assert!(
            steps.len() == 3 && steps.iter().all(|one| *one <= REMOVALS_PER_STEP),
            "{steps:?}"
        );
        assert_eq!(
            whole.call("STREAM.PURGE.S", purge.clone())["purged"],
            steps.iter().sum::<u64>()
        );
        whole.fill(steps.len(), |_| "s.a".to_owned());
        let live = whole.live();
        assert_eq!(stepped.live(), live, "{purge}");
        let info = stepped.call("CONSUMER.INFO.S.c", json!({}));
        let delivered = live.iter().filter(|sequence| **sequence <= 1000).count();
        assert_eq!(info["num_ack_pending"], delivered, "{purge}");
        assert_eq!(info["num_pending"], live.len() - delivered, "{purge}");
    }
}

#[test]
fn a_later_step_of_a_purge_spares_a_new_stream_of_the_same_name() {
    let mut rig = with_stream(json!({}));
    rig.fill(STEP + 10, |_| "s.a".to_owned());
    let first = rig.call("BUSLANE.PURGE.S", json!({"purge": {"filter": "s.a"}}));
    rig.call("STREAM.DELETE.S", json!({}));
    rig.stream("CREATE", json!({}));
    rig.fill(STEP + 10, |_| "s.a".to_owned());
    assert_eq!(
        rig.call("BUSLANE.PURGE.S", first["next"].clone())["purged"],
        0
    );
}

#[test]
fn a_lower_limit_or_a_deleted_consumer_removes_in_steps_that_outlast_a_crash() {
    let mut rig = with_stream(json!({}));
    rig.fill(3 * STEP, |_| "s.a".to_owned());
    rig.stream("UPDATE", json!({"max_msgs": 5}));
    assert_eq!(rig.live().len(), 2 * STEP);
    let mut rig = rig.crash(0);
    rig.wait(SECOND);
    assert_eq!(rig.live().len(), 5);

    let mut rig = with_stream(json!({"retention": "interest"}));
    rig.consumer("all", durable("all", json!({})));
    rig.consumer("b", durable("b", json!({"filter_subject": "s.b"})));
    rig.fill(3 * STEP, |number| {
        ["s.a", "s.b"][usize::from(number == 2 * STEP)].to_owned()
    });
    rig.call("CONSUMER.DELETE.S.all", json!({}));
    assert_eq!(rig.live().len(), 2 * STEP);
    let mut rig = rig.crash(0);
    rig.wait(SECOND);
    assert_eq!(rig.live(), [2 * REMOVALS_PER_STEP + 1]);
}

#[test]
fn a_listing_visits_only_the_streams_with_its_prefix() {
    let mut rig = Rig::new();
    let others = (0..300).flat_map(|number| [format!("t-a-b-{number}"), format!("t-b-{number}")]);
    for name in others.chain(["t-a-a", "t-a-c", "t-a+x-1"].map(str::to_owned)) {
        rig.call(&format!("STREAM.CREATE.{name}"), json!({"name": name}));
    }
    let mut list = |prefix: &str| {
        let (mut names, mut pages, mut next) = (Vec::new(), 0, Some(String::new()));
        while let Some(after) = next {
            let request = json!({"after": after, "skip_dashed": true});
            let page = rig.call(&format!("BUSLANE.LIST.{prefix}"), request);
            let page: ListReply = serde_json::from_value(page).unwrap();
            names.extend(page.streams.into_iter().map(|one| one.info.config.name));
            (pages, next) = (pages + 1, page.next);
        }
        (names, pages)
    };
    // A page ends after 128 names, listed or skipped, so one page shows that few were visited.
    assert_eq!(
        list("t-a-"),
        (vec!["t-a-a".to_owned(), "t-a-c".to_owned()], 1)
    );
    let (names, pages) = list("t-a-b-");
    assert_eq!((names.len(), pages), (300, 3));
}

#[test]
fn a_page_of_keys_costs_what_it_holds_and_reads_no_large_value() {
    let mut rig = with_stream(json!({"max_msgs_per_subject": 1}));
    rig.fill(20_000, |number| format!("s.{:05}", number * 7 % 20_000));
    rig.publish("s.10002", &[("KV-Operation", "DEL")]);
    (rig.try_publish("s.10003", &[], &"-".repeat(100_000))).unwrap();
    let list = |rig: &mut Rig, limit: usize| -> KeysReply {
        let request = json!({"prefix": "s.1", "after": "s.10000", "limit": limit});
        serde_json::from_value(rig.call("BUSLANE.KEYS.S", request)).unwrap()
    };
    let sorting_steps = (0..).take_while(|_| list(&mut rig, 1).is_sorting).count();
    assert_eq!(sorting_steps, 2);

    let (page, visits, bytes) = rig.measure(|rig| list(rig, 4));
    assert_eq!(page.subjects, ["s.10001", "s.10003", "s.10004"]);
    assert_eq!(page.next.as_deref(), Some("s.10004"));
    assert!(visits < 30 && bytes < 1000, "{visits} {bytes}");
    assert_eq!(list(&mut rig, 1 << 30).subjects.len(), LIST_KEYS - 1);
}
