//! The four calls, used as a rider uses them.

#[path = "../../../examples/rider.rs"]
#[allow(dead_code, reason = "the example's main")]
mod in_process;
#[path = "../../../examples/rider_standalone.rs"]
#[allow(dead_code, reason = "the example's main")]
mod standalone;

use std::time::Duration;

use buslane_bus::wire::jetstream::{AckVerb, ErrorCode};
use buslane_bus::wire::{Headers, Nanoseconds};
use buslane_bus::{
    AckAddress, Bus, Cluster, ConsumerName, Error, Get, Org, Outgoing, Pull, StreamName, dial,
    qualify,
};

use super::*;

async fn dial_bus(url: &str, tenant: &Tenant) -> (Bus, Org) {
    let bus = dial(Cluster::new(url)).await.unwrap();
    (bus, buslane_bus::org(&tenant.0.org).unwrap())
}

fn order(org: &Org, data: &str) -> Outgoing {
    Outgoing::new(qualify(org, "orders.a").unwrap(), data.to_owned())
}

#[tokio::test]
async fn the_in_process_example_keeps_its_events_from_tenants() {
    assert_eq!(in_process::run().await.unwrap(), ["event.signup acme"]);
}

#[tokio::test]
async fn copies_of_the_standalone_example_give_out_each_number_once() {
    let (server, acme) = start().await;
    for _ in 0..2 {
        let (bus, org) = dial_bus(&server.bus, &acme).await;
        tokio::spawn(standalone::serve(bus, org));
    }
    let body = json!({"subject": "tickets.next", "timeoutMs": 30_000});
    let ask = || acme.post("/v1/pubsub/request", body.clone());
    until("the first ticket", async || ask().await.status == 200).await;
    let replies = futures_util::future::join_all((0..19).map(|_| ask())).await;
    let number = |reply: Reply| reply.expect(200)["data"].as_str().unwrap().parse().unwrap();
    let mut numbers: Vec<u64> = replies.into_iter().map(number).collect();
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(2..=20));
    assert_eq!(
        acme.get("/v1/kv/counters/tickets").await.expect(200)["value"],
        "20"
    );
}

#[tokio::test]
async fn a_batch_keeps_its_order_and_a_bad_entry_fails_alone() {
    let (server, acme) = start_with_orders().await;
    let (bus, org) = dial_bus(&server.bus, &acme).await;
    let stream: StreamName = qualify(&org, "ORDERS").unwrap();
    let mut batch: Vec<_> = (0..500)
        .map(|number| order(&org, &number.to_string()))
        .collect();
    let unmet = Headers::from_pairs([("Nats-Expected-Stream", "OTHER")]).unwrap();
    batch.insert(100, order(&org, "unmet").with_headers(unmet));
    batch.insert(101, order(&org, &"x".repeat(MAX_PAYLOAD + 1)));

    let mut outcomes = bus.jetstream().publish_batch(&stream, batch).await;
    assert_eq!(
        outcomes.remove(100).unwrap_err().code(),
        Some(ErrorCode::WRONG_STREAM)
    );
    assert!(matches!(outcomes.remove(100), Err(Error::TooLarge { .. })));
    let sequences = outcomes.into_iter().map(|outcome| outcome.unwrap().seq);
    assert!(sequences.eq(1..=500));
    let numbers: Vec<_> = (0..500).map(|number| number.to_string()).collect();
    assert_eq!(acme.stored().await, numbers.join(" "));

    acme.delete(STREAM).await.expect(204);
    let gone = bus.jetstream().publish(&stream, order(&org, "")).await;
    assert_eq!(gone.unwrap_err().code(), Some(ErrorCode::STREAM_NOT_FOUND));
}

#[tokio::test]
async fn a_delivery_is_settled_through_a_rebuilt_address() {
    let (server, acme) = start_with_orders().await;
    acme.publish_words("a1 a2").await;
    acme.consumer("c", json!({"ack_wait": "10m"})).await;
    let (bus, org) = dial_bus(&server.bus, &acme).await;
    let (stream, consumer) = (
        qualify(&org, "ORDERS").unwrap(),
        ConsumerName::new("c").unwrap(),
    );
    let jetstream = bus.jetstream();
    // No message fits in one byte, yet a pull never stops before its first.
    let pull = Pull {
        batch: 10,
        max_bytes: 1,
        wait: TIMEOUT,
    };
    for (deliveries, verb) in [(1, AckVerb::Nak(Nanoseconds::ZERO)), (2, AckVerb::Ack)] {
        let taken = jetstream.pull(&stream, &consumer, pull).await.unwrap();
        let [delivery] = &taken[..] else {
            panic!("{taken:?}")
        };
        assert_eq!(
            (&*delivery.payload, delivery.deliveries),
            (&b"a1"[..], deliveries)
        );
        let address = AckAddress::new(
            &stream,
            &consumer,
            deliveries,
            1,
            delivery.consumer_sequence,
        );
        jetstream.ack(&address, verb).await.unwrap();
    }
    assert_eq!(acme.drain("c").await, "a2");
    assert_eq!(
        jetstream
            .pull_until(&stream, &consumer, pull, async {})
            .await,
        Ok(vec![])
    );
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn what_failed_during_an_outage_is_never_sent_and_subscriptions_return() {
    let mut nats = NatsServer::start("").await;
    let server = Server::builder().on_bus(&nats.url, 1).start().await;
    let acme = Tenant(server.tenant());
    acme.orders(json!({})).await;
    let (bus, org) = dial_bus(&nats.url, &acme).await;
    let mut heard = bus
        .subscribe(&qualify(&org, "ping").unwrap(), None)
        .await
        .unwrap();
    bus.store(order(&org, "before")).await.unwrap();

    // A frozen server reads nothing, so these fill the socket and pile up in the client.
    nats.process.signal(Signal::STOP);
    let large = "x".repeat(1 << 20);
    let stuck = (0..32).map(|_| bus.store(order(&org, &large)));
    for outcome in futures_util::future::join_all(stuck).await {
        assert!(matches!(outcome, Err(Error::Unavailable(_))), "{outcome:?}");
    }
    nats.process.kill().await;
    until("the loss", async || bus.health().is_err()).await;
    bus.publish(order(&org, "refused")).await.unwrap_err();
    acme.publish_with("orders.a", "refused", Value::Null)
        .await
        .expect(503);

    nats.start_again().await;
    until("recovery", async || {
        let ping = Outgoing::new(qualify(&org, "ping").unwrap(), "");
        let listen = tokio::time::timeout(Duration::from_millis(100), heard.recv());
        bus.publish(ping).await.is_ok() && listen.await.is_ok_and(|ping| ping.is_some())
    })
    .await;
    assert_eq!(
        bus.store(order(&org, "after")).await.unwrap().unwrap().seq,
        2
    );
    until("the server", async || acme.get(STREAM).await.status == 200).await;
    assert_eq!(acme.publish("orders.a", "last").await["seq"], 3);
    let stream = qualify(&org, "ORDERS").unwrap();
    assert_eq!(
        bus.jetstream().get(&stream, Get::Sequence(4)).await,
        Ok(None)
    );
}
