//! Order by key.

use futures_util::future::join_all;

use super::*;

on_every_storage!(
    a_retry_holds_up_its_own_key_alone,
    a_freed_key_reaches_a_waiting_consume,
    a_stale_holder_frees_nothing,
    delays_redrives_and_seeks_take_their_places,
    a_failed_entry_fails_the_later_ones_with_its_key,
);

async fn order(jobs: &Topic) {
    assert_eq!(jobs.set(json!({"ordered": true})).await["ordered"], true);
    jobs.set_group(json!({"leaseMs": HOUR_MS})).await;
}

/// Each payload's first letter is its key, and `-` is none.
fn keyed(payload: &str) -> Value {
    let key = Some(&payload[..1]).filter(|key| *key != "-");
    json!({"payload": payload, "partitionKey": key})
}

async fn publish_keyed(jobs: &Topic, payloads: &[&str]) -> Vec<Value> {
    let results = jobs
        .publish_entries(payloads.iter().copied().map(keyed))
        .await;
    let id = |result: &Value| text(&result["messageId"]).into();
    results.iter().map(id).collect()
}

/// Asserts that these come one at a time and for the first time, and acks them.
async fn assert_comes_in_turn(jobs: &Topic, payloads: &[&str]) {
    for payload in payloads {
        let next = jobs.await_one().await;
        assert_has(&next, json!({"payload": payload, "deliveryCount": 1}));
        jobs.assert_nothing_ready().await;
        jobs.ack(&next).await;
    }
}

async fn a_retry_holds_up_its_own_key_alone(_: &Server, jobs: Topic) {
    publish_keyed(&jobs, &["a before", "a order was on"]).await;
    order(&jobs).await;
    let ids = publish_keyed(&jobs, &["a1", "a2", "b1", "a3", "-1", "-2"]).await;
    let held = jobs.await_many(6).await;
    let expected = json!(["a before", "a order was on", "a1", "b1", "-1", "-2"]);
    assert_eq!(payloads(&held), expected);
    jobs.assert_nothing_ready().await;
    jobs.await_counts(2, 6).await;
    assert_eq!(jobs.status(&ids[1]).await, json!({"state": "waiting"}));

    jobs.nack(&held[2]).await;
    let again = jobs.await_one().await;
    assert_has(&again, json!({"payload": "a1", "deliveryCount": 2}));
    jobs.assert_nothing_ready().await;
    jobs.ack(&again).await;
    assert_comes_in_turn(&jobs, &["a2", "a3"]).await;

    // Another group has its own order, and what was published in order stays so.
    jobs.set(json!({"ordered": false})).await;
    assert_eq!(
        payloads(&jobs.in_group("audit").await_many(6).await),
        expected
    );
}

async fn a_freed_key_reaches_a_waiting_consume(server: &Server, jobs: Topic) {
    order(&jobs).await;
    let sibling = server.sibling().await;
    let there = jobs.via(&sibling);
    let ids = publish_keyed(&jobs, &["a1", "a2", "a3", "a4", "a5"]).await;
    let mut held = jobs.await_one().await;
    jobs.assert_nothing_ready().await;
    there
        .tenant
        .delete(&jobs.message_path(&ids[3]))
        .await
        .expect(204);
    jobs.await_counts(3, 1).await;
    for (ending, next) in [("ack", "a2"), ("dead-letter", "a3"), ("delete", "a5")] {
        let poll = jobs.park(server).await;
        match ending {
            "delete" => there
                .tenant
                .delete(&jobs.message_path(&ids[2]))
                .await
                .expect(204),
            _ => there.settle(ending, &held, json!({})).await.expect(200),
        };
        let mut woken = within("the next of the key", poll).await.unwrap();
        assert_eq!(payloads(&woken), json!([next]));
        held = woken.remove(0);
        assert_eq!(held["deliveryCount"], 1);
    }
}

async fn a_stale_holder_frees_nothing(_: &Server, jobs: Topic) {
    order(&jobs).await;
    publish_keyed(&jobs, &["a1", "a2"]).await;
    let stale = jobs.await_one().await;
    // Its token has not expired, but the message has moved on.
    jobs.settle("extend", &stale, json!({"leaseMs": 100}))
        .await
        .expect(200);
    let current = jobs.await_one().await;
    assert_has(&current, json!({"payload": "a1", "deliveryCount": 2}));
    for operation in ["ack", "extend", "dead-letter"] {
        assert_gone(jobs.settle(operation, &stale, json!({})).await);
    }
    jobs.nack(&stale).await;
    jobs.assert_nothing_ready().await;

    jobs.ack(&current).await;
    let next = jobs.await_one().await;
    jobs.ack(&current).await;
    jobs.nack(&current).await;
    jobs.assert_nothing_ready().await;
    jobs.await_counts(0, 1).await;
    jobs.ack(&next).await;
}

async fn delays_redrives_and_seeks_take_their_places(_: &Server, jobs: Topic) {
    order(&jobs).await;
    let delayed = merged(keyed("a delayed"), json!({"delayMs": 300}));
    // Were they stored one by one, the delay could end between them.
    jobs.publish_entries([keyed("a1"), keyed("a2"), delayed])
        .await;
    until("the delay to end", async || {
        jobs.info().await["delayed"] == 0
    })
    .await;
    jobs.dead_letter(&jobs.await_one().await, "later").await;
    assert_eq!(jobs.dlq().redrive().await["moved"], 1);
    assert_comes_in_turn(&jobs, &["a2", "a delayed", "a1"]).await;
    jobs.seek("beginning").await.expect(200);
    assert_comes_in_turn(&jobs, &["a1", "a2", "a delayed"]).await;
    jobs.await_counts(0, 0).await;
}

async fn a_failed_entry_fails_the_later_ones_with_its_key(_: &Server, jobs: Topic) {
    let with = |payload, fields| merged(keyed(payload), fields);
    let entries = [
        keyed("a1"),
        with("a2", json!({"misspelt": 1})),
        with("b1", json!({"headers": {"Nats-Msg-Id": "1"}})),
        with("c1", json!({"delayMs": u64::MAX})),
        with("d1", json!({"payload": "x".repeat(9000)})),
        with("-1", json!({"encoding": "base64"})),
        keyed("a3"),
        keyed("b2"),
        keyed("c2"),
        keyed("d2"),
        keyed("-2"),
        keyed("e1"),
    ];
    let statuses = async || {
        let results = jobs.publish_entries(entries.clone()).await;
        Value::from_iter(
            results
                .iter()
                .map(|one| one["error"]["status"].as_u64().unwrap_or(200)),
        )
    };
    jobs.set(json!({"ordered": true, "maxBytes": 8000})).await;
    let expected = json!([200, 400, 400, 400, 429, 400, 409, 409, 409, 409, 200, 200]);
    assert_eq!(statuses().await, expected);
    assert_eq!(payloads(&jobs.history().await), json!(["a1", "-2", "e1"]));
    jobs.set(json!({"ordered": false})).await;
    let expected = json!([200, 400, 400, 400, 429, 400, 200, 200, 200, 200, 200, 200]);
    assert_eq!(statuses().await, expected);
}

#[tokio::test]
async fn a_crash_keeps_the_holder_and_the_order() {
    let (mut server, jobs) = start().await;
    order(&jobs).await;
    publish_keyed(&jobs, &["z1", "a1", "a2", "a3", "a4"]).await;
    // The first stays out, so the ack floor tells nothing of the others.
    let held = jobs.await_many(2).await;
    jobs.ack(&held[1]).await;
    let second = jobs.await_one().await;
    jobs.assert_nothing_ready().await;
    server.kill().await;
    server.start_again().await;
    jobs.assert_nothing_ready().await;
    jobs.ack(&second).await;
    assert_comes_in_turn(&jobs, &["a3", "a4"]).await;
}

#[tokio::test]
async fn workers_on_two_instances_keep_every_key_in_order() {
    const KEYS: usize = 5;
    const EACH: usize = 60;
    let (server, jobs) = start().await;
    order(&jobs).await;
    let sibling = server.sibling().await;
    let entry =
        |index: usize| json!({"payload": index, "partitionKey": (index % KEYS).to_string()});
    jobs.publish_entries((0..KEYS * EACH).map(entry)).await;
    // For each key: how many are done, and whether a worker has one.
    let keys = std::cell::RefCell::new([(0, false); KEYS]);
    let work = async |jobs: Topic| {
        while keys.borrow().iter().any(|(done, _)| *done < EACH) {
            for job in jobs.consume(2, 200).await {
                let index = job["payload"].as_u64().unwrap() as usize;
                let (key, turn) = (index % KEYS, index / KEYS);
                let before = std::mem::replace(&mut keys.borrow_mut()[key], (turn, true));
                assert_eq!(before, (turn, false), "{job}");
                jobs.settle("extend", &job, json!({})).await.expect(200);
                let fails = index.is_multiple_of(7) && job["deliveryCount"] == 1;
                keys.borrow_mut()[key] = (turn + usize::from(!fails), false);
                let ending = if fails { "nack" } else { "ack" };
                jobs.settle(ending, &job, json!({})).await.expect(200);
            }
        }
    };
    let both = [jobs.clone(), jobs.via(&sibling)];
    within(
        "the workers",
        join_all(both.iter().chain(&both).cloned().map(work)),
    )
    .await;
    jobs.await_counts(0, 0).await;
}

#[tokio::test]
async fn a_purge_between_an_ack_and_a_consume_elsewhere_strands_no_key() {
    let (server, jobs) = start().await;
    order(&jobs).await;
    jobs.set(json!({"retentionMs": 0})).await;
    let sibling = server.sibling().await;
    let there = jobs.via(&sibling);
    publish_keyed(&jobs, &["a0", "a1", "a2", "a3", "a4", "a5"]).await;
    for number in 0..6 {
        let held = jobs.consume(100, 30_000).await;
        assert_eq!(payloads(&held), json!([format!("a{number}")]));
        there.ack(&held[0]).await;
        jobs.await_stored(5 - number).await;
    }
}

#[tokio::test]
async fn a_time_that_passes_while_a_batch_is_stored_does_not_split_it() {
    let (_server, jobs) = start().await;
    order(&jobs).await;
    let soon = Timestamp::from(SystemTime::now() + Duration::from_millis(100));
    let entry = |number: u64| json!({"payload": number, "partitionKey": "a", "deliverAt": soon});
    jobs.publish_entries((0..300).map(entry)).await;
    until("the delay to end", async || {
        jobs.info().await["delayed"] == 0
    })
    .await;
    assert_eq!(payloads(&jobs.history().await), Value::from_iter(0..300));
}
