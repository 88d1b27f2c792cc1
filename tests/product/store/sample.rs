//! A little of every kind of state, none of which expires. The committed fixtures hold it too, so
//! [`verify`] may only ask for what [`create`] has always made.

use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{self, Message, stream};
use futures_util::TryStreamExt as _;

use super::*;
use crate::http_api::{assert_has, column};

pub(super) const ORG: &str = "acme";
const ORDERS: &str = "t-acme-orders";
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
const TOPIC: &str = "/v1/queue/topic/jobs";
const GROUP: &str = "/v1/queue/topic/jobs/group/workers";

async fn order(tenant: &Client, number: u64) -> Value {
    let headers = json!({"Nats-Msg-Id": format!("id-{number}")});
    let body = json!({"subject": "orders", "data": format!("order {number}"), "headers": headers});
    tenant.post("/v1/pubsub/publish", body).await.expect(200)
}

async fn fetch(consumer: &PullConsumer, count: usize) -> Vec<Message> {
    let batch = consumer.batch().max_messages(count).expires(TIMEOUT);
    batch.messages().await.unwrap().try_collect().await.unwrap()
}

fn sequences(messages: &[Message]) -> Vec<u64> {
    let sequence = |message: &Message| message.info().unwrap().stream_sequence;
    messages.iter().map(sequence).collect()
}

fn billing(ack_wait: Duration) -> pull::Config {
    pull::Config {
        durable_name: Some("billing".to_owned()),
        ack_wait,
        ..Default::default()
    }
}

async fn queue(tenant: &Client, operation: &str, body: Value) -> Value {
    let path = format!("/v1/queue/{operation}");
    tenant.post(&path, body).await.expect(200)
}

async fn consume(tenant: &Client, most: u64) -> Value {
    let body =
        json!({"topic": "jobs", "consumerGroup": "workers", "maxMessages": most, "waitMs": 30_000});
    queue(tenant, "consume", body).await["messages"].take()
}

async fn put(tenant: &Client, key: &str, value: &str) -> Value {
    let path = format!("/v1/kv/settings/{key}");
    tenant.put(&path, json!({"value": value})).await.expect(200)
}

/// A clean restart in the middle puts half of the state in a checkpoint, and half in the log.
pub(super) async fn create(server: &mut Server) {
    let tenant = server.tenant_named(ORG);
    begin(server, &tenant).await;
    server.restart().await;

    order(&tenant, 7).await;
    order(&tenant, 8).await;
    tenant
        .delete("/v1/mq/stream/orders/message/7")
        .await
        .expect(204);
    let context = jetstream::new(server.nats().await);
    let consumer = context
        .get_consumer_from_stream("billing", ORDERS)
        .await
        .unwrap();
    fetch(&consumer, 2).await[0].double_ack().await.unwrap();
    put(&tenant, "theme", "dark").await;
    tenant.delete("/v1/kv/settings/gone").await.expect(204);
    let token = &consume(&tenant, 1).await[0]["deliveryToken"];
    queue(
        &tenant,
        "dead-letter",
        json!({"deliveryToken": token, "reason": "poison"}),
    )
    .await;
    queue(
        &tenant,
        "publish",
        json!({"topic": "jobs", "payload": "last"}),
    )
    .await;
}

async fn begin(server: &Server, tenant: &Client) {
    let context = jetstream::new(server.nats().await);
    let config = stream::Config {
        name: ORDERS.to_owned(),
        subjects: vec!["pub.acme.orders".to_owned()],
        duplicate_window: CENTURY,
        ..Default::default()
    };
    let orders = context.create_stream(config).await.unwrap();
    for number in 1..=6 {
        order(tenant, number).await;
    }
    let consumer = orders.create_consumer(billing(CENTURY)).await.unwrap();
    let taken = fetch(&consumer, 3).await;
    taken[0].double_ack().await.unwrap();
    taken[2].double_ack().await.unwrap();

    let config = stream::Config {
        name: "t-acme-brief".to_owned(),
        subjects: vec!["pub.acme.brief".to_owned()],
        max_age: Duration::from_millis(200),
        allow_message_ttl: true,
        ..Default::default()
    };
    context.create_stream(config).await.unwrap();
    let mut headers = async_nats::HeaderMap::new();
    headers.insert("Nats-TTL", "never");
    let sent = context.publish_with_headers("pub.acme.brief", headers, "lasting".into());
    sent.await.unwrap().await.unwrap();

    tenant
        .post("/v1/kv/settings", json!({"history": 5}))
        .await
        .expect(201);
    put(tenant, "theme", "light").await;
    put(tenant, "gone", "soon").await;

    tenant
        .put(TOPIC, json!({"retentionMs": 0}))
        .await
        .expect(200);
    let settings = json!({"leaseMs": 600_000, "maxDeliveries": 4});
    tenant.put(GROUP, settings).await.expect(200);
    for payload in ["done", "dead", "waiting"] {
        queue(
            tenant,
            "publish",
            json!({"topic": "jobs", "payload": payload}),
        )
        .await;
    }
    let token = &consume(tenant, 1).await[0]["deliveryToken"];
    queue(tenant, "ack", json!({"deliveryToken": token})).await;
}

/// Checks all of it, and that each part goes on from where it was. That changes the state.
pub(super) async fn verify(server: &Server, tenant: &Client) {
    verify_streams(tenant).await;
    verify_consumer(server).await;
    verify_bucket(tenant).await;
    verify_queue(tenant).await;
}

async fn verify_streams(tenant: &Client) {
    let kept = [1, 2, 3, 4, 5, 6, 8].map(|number| format!("order {number}"));
    assert_eq!(contents(tenant, "orders").await, json!(kept));
    for number in [2, 8] {
        assert_has(
            &order(tenant, number).await,
            json!({"seq": number, "duplicate": true}),
        );
    }
    assert_eq!(order(tenant, 9).await["seq"], 9);

    assert_eq!(publish(tenant, "brief", "passing").await["seq"], 2);
    until("a younger message to expire", async || {
        tenant.get("/v1/mq/stream/brief/message?seq=2").await.status == 404
    })
    .await;
    assert_eq!(contents(tenant, "brief").await, json!(["lasting"]));
}

/// 1, 3 and 4 are acked, and 2 and 5 are out.
async fn verify_consumer(server: &Server) {
    let context = jetstream::new(server.nats().await);
    let orders = context.get_stream(ORDERS).await.unwrap();
    let consumer: PullConsumer = orders.get_consumer("billing").await.unwrap();
    let info = consumer.cached_info();
    let place = (
        info.ack_floor.stream_sequence,
        info.delivered.stream_sequence,
    );
    assert_eq!(
        (place, info.num_ack_pending, info.num_pending),
        ((1, 5), 2, 3)
    );
    let fresh = fetch(&consumer, 3).await;
    assert_eq!(sequences(&fresh), [6, 8, 9]);
    for message in fresh {
        message.double_ack().await.unwrap();
    }

    let short_wait = billing(Duration::from_millis(100));
    let consumer = orders.update_consumer(short_wait).await.unwrap();
    let mut returned = sequences(&fetch(&consumer, 2).await);
    returned.sort_unstable();
    assert_eq!(returned, [2, 5]);
}

async fn verify_bucket(tenant: &Client) {
    let history = tenant
        .get("/v1/kv/settings/theme/history")
        .await
        .expect(200);
    assert_eq!(column(&history["data"], "value"), json!(["light", "dark"]));
    assert_eq!(column(&history["data"], "revision"), json!([1, 3]));
    tenant.get("/v1/kv/settings/gone").await.expect(404);
    assert_eq!(put(tenant, "theme", "sepia").await["revision"], 5);
}

async fn verify_queue(tenant: &Client) {
    assert_eq!(tenant.get(TOPIC).await.expect(200)["retentionMs"], 0);
    let group = json!({"leaseMs": 600_000, "maxDeliveries": 4, "backlog": 2, "inFlight": 0});
    assert_has(&tenant.get(GROUP).await.expect(200), group);
    for payload in ["waiting", "last"] {
        let delivery = &consume(tenant, 1).await[0];
        assert_has(delivery, json!({"payload": payload, "deliveryCount": 1}));
        queue(
            tenant,
            "ack",
            json!({"deliveryToken": delivery["deliveryToken"]}),
        )
        .await;
    }

    let letters = tenant
        .get(&format!("{TOPIC}.dlq/message"))
        .await
        .expect(200);
    assert_eq!(column(&letters["messages"], "payload"), json!(["dead"]));
    let origin = json!({"reason": "poison", "topic": "jobs", "consumerGroup": "workers"});
    assert_has(&letters["messages"][0]["deadLetter"], origin);
    let redriven = queue(tenant, "redrive", json!({"topic": "jobs.dlq"})).await;
    assert_eq!(redriven, json!({"moved": 1, "remaining": 0}));
    assert_eq!(consume(tenant, 1).await[0]["payload"], "dead");
}
