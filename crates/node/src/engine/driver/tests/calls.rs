//! The calls that stand for several messages.

use buslane_wire::Headers;
use buslane_wire::headers::name::EXPECTED_LAST_SEQUENCE;
use buslane_wire::jetstream::ErrorCode;

use super::*;
use crate::{Absent, Error};

impl Rig {
    fn run<T>(&mut self, call: impl AsyncFnOnce(Handle) -> T) -> T {
        let mut call = pin!(call(self.handle.clone()));
        poll(&mut call).unwrap_or_else(|| {
            self.run_until_idle();
            poll(call).unwrap()
        })
    }

    fn unsettled(&mut self) -> Value {
        self.call("CONSUMER.INFO.flood.c", json!({}))["num_ack_pending"].take()
    }
}

fn expecting(last: u64, subject: &str) -> Message {
    let headers = Headers::from_pairs([(EXPECTED_LAST_SEQUENCE, last.to_string())]);
    Message::new(subject, "").with_headers(headers.unwrap())
}

#[test]
fn a_list_that_spans_commits_has_a_receipt_for_each_message_in_order() {
    let mut rig = Rig::new();
    let mut messages = vec![Message::new("flood", vec![0; KIB]); 1000];
    (messages[400], messages[800]) = (expecting(0, "flood"), Message::new("uncaptured", ""));
    let borrowed = Vec::from_iter(messages.iter().map(Message::borrowed));
    let (handle, before) = (rig.handle.clone(), rig.commits());
    let others = [MessageRef::new("quiet", b""); 3];
    let (mut list, mut other) = (
        pin!(handle.store_all(&borrowed)),
        pin!(handle.store_all(&others)),
    );
    assert!(poll(&mut list).is_none());
    rig.turn();
    assert!(poll(&mut list).is_none() && poll(&mut other).is_none());
    rig.run_until_idle();
    assert!(rig.commits() > before + 2);
    assert_eq!(poll(other).unwrap().unwrap().len(), 3);
    let mut receipts = poll(list).unwrap().unwrap();
    assert_eq!(receipts.remove(800), Ok(None));
    let refusal = receipts.remove(400);
    assert!(
        matches!(refusal, Err(Error::Refused(e)) if e.err_code == ErrorCode::WRONG_LAST_SEQUENCE)
    );
    assert!(
        receipts
            .into_iter()
            .map(|one| one.unwrap().unwrap().seq)
            .eq(1..=998)
    );
}

#[test]
fn a_list_with_an_invalid_subject_stores_nothing() {
    let mut rig = Rig::new();
    for bad in ["a b", "$JS.API.STREAM.DELETE.flood"] {
        let messages = [MessageRef::new("flood", b""), MessageRef::new(bad, b"")];
        let outcome = rig.run(async |handle| handle.store_all(&messages).await);
        assert_eq!((outcome, rig.stored()), (Err(Error::InvalidSubject), 0));
    }
}

#[test]
fn waiting_pulls_are_filled_in_turn_by_the_commit_that_stores_the_messages() {
    let mut rig = Rig::new();
    rig.add_consumer(json!({}));
    let [first, second, mut third] = [2, 5, 5].map(|batch| rig.pull(batch, 10));
    rig.turn();
    let (before, _stored) = (rig.commits(), rig.flood(4, 1));
    rig.turn();
    assert_eq!(rig.commits() - before, 1);
    assert_eq!(deliveries(poll(first)), [(1, 1), (2, 1)]);
    assert_eq!(deliveries(poll(second)), [(3, 1), (4, 1)]);
    assert!(poll(&mut third).is_none());
    rig.driver.host.0 += 10 * SECOND;
    rig.run_until_idle();
    assert_eq!(deliveries(poll(third)), []);
}

#[test]
fn a_pull_takes_all_that_is_ready_across_commits_and_always_its_first_message() {
    let mut rig = Rig::new();
    rig.add_consumer(json!({"max_batch": 2}));
    let _stored = rig.flood(20, 100 * KIB);
    rig.run_until_idle();
    for (max_bytes, count) in [(1, 1), (250 * KIB, 2), (usize::MAX, 17)] {
        let pull = Pull::new(100, max_bytes, Duration::ZERO);
        let mut pull = poll(rig.handle.pull("flood", "c", pull)).unwrap().unwrap();
        let pulled = (0..20).find_map(|_| {
            rig.driver.host.0 += 1000;
            rig.turn();
            poll(&mut pull)
        });
        assert_eq!(deliveries(pulled).len(), count);
    }
}

#[test]
fn what_a_cancelled_pull_took_is_delivered_again_and_does_not_count() {
    let mut rig = Rig::new();
    rig.add_consumer(json!({}));
    let (pull, _stored) = (rig.pull(5, 10), rig.flood(2, 1));
    let commit = rig.driver.turn(None).unwrap();
    assert!(pull.cancel().unwrap().messages.is_empty());
    rig.driver.finish_commit(commit.run());
    let again = rig.pull(5, 0);
    rig.turn();
    assert_eq!(deliveries(poll(again)), [(1, 1), (2, 1)]);
}

#[test]
fn a_held_back_consumer_answers_at_once_and_max_waiting_bounds_only_the_wait() {
    let mut rig = Rig::new();
    rig.add_consumer(json!({"max_ack_pending": 1, "max_waiting": 1}));
    let _stored = rig.flood(2, 1);
    let [first, mut waiting, empty, refused] = [0, 10, 0, 10].map(|wait| rig.pull(5, wait));
    rig.turn();
    let status = |pull| {
        poll::<Result<Pulled, _>>(pull)
            .unwrap()
            .unwrap()
            .status
            .unwrap()
    };
    assert_eq!(deliveries(poll(first)), [(1, 1)]);
    assert_eq!(status(empty).headers.status(), Some((404, "No Messages")));
    assert_eq!(
        status(refused).headers.status(),
        Some((409, "Exceeded MaxWaiting"))
    );
    assert!(poll(&mut waiting).is_none());
}

#[test]
fn acks_are_made_only_while_their_condition_holds() {
    let mut rig = Rig::new();
    rig.add_consumer(json!({}));
    let (_stored, _claim, _pull) = (rig.flood(3, 1), rig.store("quiet.a.1", 1), rig.pull(3, 0));
    rig.turn();
    for (consumer, stream, pattern, is_acked, unsettled) in [
        ("c", "quiet", "quiet.a.*", false, 3),
        ("missing", "quiet", "quiet.b.*", false, 3),
        ("c", "quiet", "quiet.b.*", true, 1),
        ("c", "missing", "quiet.a.*", true, 1),
    ] {
        let absent = Absent::new(stream.into(), vec!["quiet.c".into(), pattern.into()]);
        let ack = async |handle: Handle| {
            handle
                .ack_all(("flood", consumer), vec![1, 3], absent)
                .await
        };
        assert_eq!(rig.run(ack), Ok(is_acked));
        assert_eq!(rig.unsettled(), unsettled);
    }
}

#[test]
fn an_ack_shares_the_commit_of_the_message_that_it_depends_on() {
    let mut rig = Rig::new();
    rig.add_consumer(json!({}));
    let (_stored, _pull) = (rig.flood(1, 1), rig.pull(1, 0));
    rig.turn();
    for (last, unsettled) in [(7, 1), (0, 0)] {
        let (ack, before) = (
            Message::new("$JS.ACK.flood.c.1.1.1.0.0", "+ACK"),
            rig.commits(),
        );
        let both =
            async |handle: Handle| handle.store_then_ack(expecting(last, "quiet"), ack).await;
        assert_eq!(
            rig.run(both).is_ok_and(|(_, is_acked)| is_acked),
            unsettled == 0
        );
        assert_eq!(rig.commits() - before, 1 - unsettled);
        assert_eq!(rig.unsettled(), unsettled);
    }
}
