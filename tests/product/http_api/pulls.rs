//! Pulling: what is returned is acknowledged, and nothing else is taken.

use super::*;

async fn start_with_consumer(words: &str, settings: Value) -> (Server, Tenant) {
    let (server, acme) = start_with_orders().await;
    if !words.is_empty() {
        acme.publish_words(words).await;
    }
    acme.consumer("c", settings).await;
    (server, acme)
}

/// Starts a long pull, and returns once it is waiting.
async fn park(acme: &Tenant) -> tokio::task::JoinHandle<Reply> {
    let caller = acme.clone();
    let long = json!({"batch": 10, "expires": "60s"});
    let pull = tokio::spawn(async move { caller.pull("c", long).await });
    acme.await_consumer("c", "num_waiting", 1).await;
    pull
}

#[tokio::test]
async fn a_pull_is_acknowledged_by_the_time_it_answers() {
    for policy in ["explicit", "all", "none"] {
        let (_server, acme) = start_with_consumer("a1 a2 a3", json!({"ack_policy": policy})).await;
        let messages = &acme.pull("c", json!({"batch": 2})).await.expect(200)["messages"];
        assert_eq!(column(messages, "num_pending"), json!([2, 1]));
        let position = json!({"consumer_seq": 2, "stream_seq": 2});
        let consumer = acme.get(&format!("{CONSUMERS}/c")).await.expect(200);
        assert_has(
            &consumer,
            json!({"delivered": position, "ack_floor": position}),
        );
        assert_has(&consumer, json!({"num_pending": 1, "num_ack_pending": 0}));
        assert_eq!(acme.drain("c").await, "a3");
    }
}

#[tokio::test]
async fn a_batch_out_of_range_means_one() {
    let (_server, acme) = start_with_consumer("a1 a2 a3 a4 a5 a6", json!({})).await;
    assert_eq!(
        words(
            acme.send(Method::POST, &format!("{CONSUMERS}/c/next"), "")
                .await
        ),
        "a1"
    );
    for (batch, expected) in [(0, "a2"), (-1, "a3"), (1001, "a4"), (1000, "a5 a6")] {
        assert_eq!(
            words(acme.pull("c", json!({"batch": batch})).await),
            expected
        );
    }
}

#[tokio::test]
async fn with_nothing_ready_it_is_empty_or_408() {
    let (_server, acme) = start_with_consumer("", json!({})).await;
    let at_once = acme
        .pull("c", json!({"no_wait": true, "expires": "60s"}))
        .await;
    assert_eq!(at_once.expect(200), json!({"messages": []}));
    for expires in ["1ns", "200ms"] {
        acme.pull("c", json!({"expires": expires}))
            .await
            .expect(408);
    }
    for (field, value) in [
        ("expires", json!("soon")),
        ("batch", json!("2")),
        ("no_wait", json!(1)),
    ] {
        assert_refused(acme.pull("c", json!({field: value})).await, 400, field);
    }
}

#[tokio::test]
async fn a_waiting_pull_answers_with_its_first_message() {
    let (_server, acme) = start_with_consumer("", json!({})).await;
    let pull = park(&acme).await;
    assert_eq!(acme.drain("c").await, "");
    acme.publish_words("a1").await;
    assert_eq!(words(within("the pull", pull).await.unwrap()), "a1");
}

#[tokio::test]
async fn a_disconnected_caller_takes_no_message() {
    let (_server, acme) = start_with_consumer("", json!({})).await;
    park(&acme).await.abort();
    acme.await_consumer("c", "num_waiting", 0).await;
    acme.publish_words("a1").await;
    let pulled = acme.pull("c", json!({"expires": "10s"})).await.expect(200);
    assert_has(
        &pulled["messages"][0],
        json!({"data": "a1", "num_delivered": 1}),
    );
}

#[tokio::test]
async fn deleting_its_consumer_or_stream_ends_a_waiting_pull() {
    for path in [&format!("{CONSUMERS}/c"), STREAM] {
        let (_server, acme) = start_with_consumer("", json!({})).await;
        let pull = park(&acme).await;
        acme.delete(path).await.expect(204);
        within("the pull", pull).await.unwrap().expect(404);
    }
}

#[tokio::test]
async fn a_stopping_server_ends_a_waiting_pull() {
    let (mut server, acme) = start_with_consumer("", json!({})).await;
    let pull = park(&acme).await;
    server.terminate().await;
    assert_refused(pull.await.unwrap(), 503, "shutting down");
}

#[tokio::test]
async fn max_ack_pending_shortens_a_pull_and_does_not_stall_it() {
    let (_server, acme) = start_with_consumer("a1 a2 a3", json!({"max_ack_pending": 2})).await;
    assert_eq!(acme.drain("c").await, "a1 a2");
    let last = acme.pull("c", json!({"batch": 5})).await.expect(200);
    assert_has(
        &last["messages"][0],
        json!({"data": "a3", "num_delivered": 1}),
    );
}

#[tokio::test]
async fn an_unacknowledged_delivery_comes_back_counted() {
    let (server, acme) = start_with_consumer("a1", json!({"ack_wait": "200ms"})).await;
    let next = format!(
        "$JS.API.CONSUMER.MSG.NEXT.{}.c",
        acme.physical_stream("ORDERS")
    );
    let nats = server.nats().await;
    let reply = nats.new_inbox();
    let mut deliveries = nats.subscribe(reply.clone()).await.unwrap();
    nats.publish_with_reply(next, reply, "1".into())
        .await
        .unwrap();
    assert_eq!(
        within("a delivery", deliveries.next())
            .await
            .unwrap()
            .payload,
        "a1"
    );
    let pulled = acme.pull("c", json!({})).await.expect(200);
    assert_has(
        &pulled["messages"][0],
        json!({"data": "a1", "num_delivered": 2}),
    );
}

#[tokio::test]
async fn concurrent_pulls_share_the_messages_without_loss_or_repeat() {
    const COUNT: u64 = 300;
    let (_server, acme) = start_with_consumer("", json!({"ack_wait": "10m"})).await;
    let taken = std::sync::Mutex::new(Vec::new());
    let worker = async |batch: u64| {
        while taken.lock().unwrap().len() < COUNT as usize {
            let reply = acme
                .pull("c", json!({"batch": batch, "expires": "300ms"}))
                .await;
            if reply.status != 408 {
                let sequences = column(&reply.expect(200)["messages"], "sequence");
                let sequences: Vec<u64> = serde_json::from_value(sequences).unwrap();
                assert!((1..=batch).contains(&(sequences.len() as u64)));
                taken.lock().unwrap().extend(sequences);
            }
        }
    };
    let publisher = async || {
        for _ in 0..COUNT / 3 {
            acme.publish("orders.a", "").await;
        }
    };
    let everyone = async {
        tokio::join!(
            worker(1),
            worker(3),
            worker(50),
            publisher(),
            publisher(),
            publisher()
        )
    };
    within("every message", everyone).await;
    let mut taken = taken.into_inner().unwrap();
    taken.sort();
    assert_eq!(taken, Vec::from_iter(1..=COUNT));
}
