//! Leases, acks, nacks and long polls.

use futures_util::future::join_all;

use super::*;

on_every_storage!(
    every_group_gets_every_message_in_order,
    workers_of_one_group_share_its_messages,
    the_message_of_a_worker_that_died_returns_and_its_late_ack_is_refused,
    a_repeated_nack_leaves_the_next_holder_alone,
    an_acked_message_stays_acked,
    a_nacked_message_waits_out_its_delay_and_holds_nothing_up,
    a_job_that_extends_outlasts_several_leases_and_runs_once,
    an_old_token_cannot_touch_a_recreated_topic_or_group,
    a_long_poll_answers_as_soon_as_there_is_a_message,
    a_disconnected_consume_does_not_count_as_a_delivery,
    a_bad_token_of_a_batch_fails_alone,
);

async fn every_group_gets_every_message_in_order(_: &Server, jobs: Topic) {
    jobs.publish_all(0..1000).await;
    for group in [jobs.clone(), jobs.in_group("audit")] {
        let deliveries = group.await_many(1000).await;
        assert_eq!(payloads(&deliveries), Value::from_iter(0..1000));
        group.assert_nothing_ready().await;
        group.ack_all(&deliveries).await;
        group.await_counts(0, 0).await;
    }
}

async fn workers_of_one_group_share_its_messages(_: &Server, jobs: Topic) {
    jobs.publish_all(0..200).await;
    // All of them race to make the group.
    let work = async |_| {
        let mut done = Vec::new();
        while let deliveries @ [_, ..] = &jobs.consume(7, 0).await[..] {
            jobs.ack_all(deliveries).await;
            done.extend(deliveries.iter().map(|job| job["payload"].as_u64()));
        }
        done
    };
    let mut done = join_all((0..8).map(work)).await.concat();
    done.sort_unstable();
    assert_eq!(done, Vec::from_iter((0..200).map(Some)));
}

async fn the_message_of_a_worker_that_died_returns_and_its_late_ack_is_refused(
    _: &Server,
    jobs: Topic,
) {
    jobs.set_group(json!({"leaseMs": 200})).await;
    let id = jobs.publish("job").await;
    let mut held = jobs.take().await;
    for count in 2..=3 {
        let next = jobs.await_one().await;
        assert!(SystemTime::now() >= time(&held["leaseExpiresAt"]));
        assert_has(&next, json!({"messageId": id, "deliveryCount": count}));
        // If any of these took effect, the next round would show it.
        jobs.assert_token_expired(&held).await;
        held = next;
    }
    await_expiry(&held).await;
    jobs.assert_token_expired(&held).await;
    assert_eq!(jobs.await_one().await["deliveryCount"], 4);
}

async fn a_repeated_nack_leaves_the_next_holder_alone(_: &Server, jobs: Topic) {
    jobs.publish("job").await;
    let first = jobs.take().await;
    join_all((0..4).map(|_| jobs.nack(&first))).await;
    jobs.await_counts(1, 0).await;
    let second = jobs.take().await;
    assert_eq!(second["deliveryCount"], 2);

    jobs.nack(&first).await;
    for operation in ["ack", "extend", "dead-letter"] {
        assert_gone(jobs.settle(operation, &first, json!({})).await);
    }
    jobs.assert_nothing_ready().await;
    jobs.await_counts(0, 1).await;
    jobs.ack(&second).await;
    jobs.await_counts(0, 0).await;
}

async fn an_acked_message_stays_acked(_: &Server, jobs: Topic) {
    jobs.set_group(json!({"maxDeliveries": 1})).await;
    jobs.publish_all(["held", "acked"]).await;
    // The first stays leased, so the group's floor does not show that the second is settled.
    let acked = &jobs.await_many(2).await[1];
    jobs.ack(acked).await;
    jobs.ack(acked).await;
    jobs.nack(acked).await;
    for operation in ["extend", "dead-letter"] {
        assert_gone(jobs.settle(operation, acked, json!({})).await);
    }
    jobs.assert_nothing_ready().await;
    jobs.await_counts(0, 1).await;
    assert_no_topic(jobs.dlq().read("").await);
}

async fn a_nacked_message_waits_out_its_delay_and_holds_nothing_up(_: &Server, jobs: Topic) {
    jobs.publish_all(["distant", "soon"]).await;
    let nack = async |delay_ms| {
        let (delivery, delay) = (jobs.take().await, json!({"delayMs": delay_ms}));
        let began = SystemTime::now();
        jobs.settle("nack", &delivery, delay).await.expect(200);
        began
    };
    nack(HOUR_MS).await;
    let began = nack(300).await;
    let returned = jobs.await_one().await;
    assert!(began.elapsed().unwrap() >= Duration::from_millis(300));
    assert_has(&returned, json!({"payload": "soon", "deliveryCount": 2}));
    jobs.assert_nothing_ready().await;
    jobs.await_counts(1, 1).await;
}

async fn a_job_that_extends_outlasts_several_leases_and_runs_once(_: &Server, jobs: Topic) {
    jobs.publish("job").await;
    // A machine that stalls for a whole lease proves nothing, so it gets a longer one.
    for lease_ms in [400, 1600, 6400] {
        let group = jobs.in_group(&format!("lease{lease_ms}"));
        group.set_group(json!({"leaseMs": lease_ms})).await;
        if extend_for_three_leases(&group, lease_ms).await.is_some() {
            return group.await_counts(0, 0).await;
        }
    }
    panic!("the lease ran out every time");
}

async fn extend_for_three_leases(jobs: &Topic, lease_ms: u64) -> Option<()> {
    let mut lease = jobs.take().await;
    for _ in 0..12 {
        let rivals = jobs.consume(1, lease_ms / 4).await;
        let asked = SystemTime::now();
        let reply = jobs.settle("extend", &lease, json!({})).await;
        (SystemTime::now() < time(&lease["leaseExpiresAt"])).then_some(())?;
        assert!(rivals.is_empty(), "{rivals:?}");
        lease = reply.expect(200);
        assert_fields(&lease, "deliveryToken leaseExpiresAt");
        assert!(time(&lease["leaseExpiresAt"]) > asked + Duration::from_millis(lease_ms - 1));
    }
    let reply = jobs.settle("ack", &lease, json!({})).await;
    (SystemTime::now() < time(&lease["leaseExpiresAt"])).then(|| drop(reply.expect(200)))
}

async fn an_old_token_cannot_touch_a_recreated_topic_or_group(_: &Server, jobs: Topic) {
    let storage = json!({"storage": jobs.info().await["storage"]});
    jobs.publish("old").await;
    let old = jobs.take().await;
    jobs.remove().await;
    jobs.assert_token_expired(&old).await;

    jobs.set(storage).await;
    jobs.publish("new").await;
    let new = jobs.take().await;
    assert_ne!(new["messageId"], old["messageId"]);
    jobs.assert_token_expired(&old).await;

    jobs.tenant.delete(&jobs.group_path()).await.expect(204);
    let newer = jobs.take().await;
    assert_has(&newer, json!({"payload": "new", "deliveryCount": 1}));
    jobs.assert_token_expired(&new).await;
    jobs.await_counts(0, 1).await;
    jobs.ack(&newer).await;
}

async fn a_long_poll_answers_as_soon_as_there_is_a_message(server: &Server, jobs: Topic) {
    let began = SystemTime::now();
    assert!(jobs.consume(10, 150).await.is_empty());
    assert!(began.elapsed().unwrap() >= Duration::from_millis(150));

    let poll = jobs.park(server).await;
    jobs.publish("job").await;
    assert_eq!(payloads(&poll.await.unwrap()), json!(["job"]));
    assert!(began.elapsed().unwrap() < Duration::from_secs(30));

    // It does not bring back a topic that is deleted under it.
    let poll = jobs.park(server).await;
    jobs.remove().await;
    assert!(poll.await.unwrap().is_empty());
    assert_no_topic(jobs.read("").await);
}

async fn a_disconnected_consume_does_not_count_as_a_delivery(server: &Server, jobs: Topic) {
    jobs.set_group(json!({"leaseMs": HOUR_MS})).await;
    jobs.park(server).await.abort();
    jobs.await_waiting(server, 0).await;
    jobs.publish("job").await;
    let delivery = jobs.await_one().await;
    assert_has(&delivery, json!({"payload": "job", "deliveryCount": 1}));
}

async fn a_bad_token_of_a_batch_fails_alone(_: &Server, jobs: Topic) {
    let other = jobs.named("other");
    jobs.publish_all(["acked", "nacked"]).await;
    other.publish("acked").await;
    let (held, elsewhere) = (jobs.await_many(2).await, other.take().await);
    jobs.nack(&held[1]).await;

    let [acked, nacked, elsewhere] = [&held[0], &held[1], &elsewhere].map(|d| &d["deliveryToken"]);
    let tokens = json!({"deliveryTokens": ["forged", acked, 7, nacked, elsewhere, acked]});
    let results = jobs.call("ack-batch", tokens).await.expect(200)["results"].take();
    assert_eq!(
        column(&results, "ok"),
        json!([null, true, null, null, true, true])
    );
    let statuses = column(&column(&results, "error"), "status");
    assert_eq!(statuses, json!([404, null, 400, 410, null, null]));
    jobs.await_counts(1, 0).await;
    other.await_counts(0, 0).await;
}
