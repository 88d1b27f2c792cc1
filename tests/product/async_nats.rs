//! What users of unmodified `async-nats` rely on, on the broker port and on the tenants' port. Each
//! scenario also runs on a real nats-server, which shows that it expects the right thing.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull, push};
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, AckKind, kv, object_store, stream};
use async_nats::service::ServiceExt as _;
use async_nats::{Client, HeaderMap, RequestErrorKind};
use futures_util::{Stream, StreamExt as _, TryStreamExt as _};
use tokio::io::AsyncReadExt as _;

use crate::harness::{NatsServer, Server, TIMEOUT, Value, until, within};

macro_rules! on_every_server {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use super::*;

            #[tokio::test]
            async fn on_buslane() {
                let server = Server::embedded().await;
                within("the scenario", $scenario(connect(&server.bus, "").await)).await;
            }

            #[tokio::test]
            async fn as_a_tenant() {
                let server = Server::builder().with_nats_port().start().await;
                let client = connect(&server.nats_port, &server.tenant().token).await;
                within("the scenario", $scenario(client)).await;
            }

            #[tokio::test]
            #[ignore = "needs nats-server; run by scripts/interop"]
            async fn on_nats_server() {
                let server = NatsServer::start("").await;
                within("the scenario", $scenario(connect(&server.url, "").await)).await;
            }
        }
    )*};
}

on_every_server!(
    core_messages_keep_order_and_headers,
    a_service_answers_until_it_stops,
    streams_are_managed_and_read,
    pulled_messages_return_until_acknowledged,
    ordered_consumers_read_a_large_backlog,
    a_durable_push_consumer_delivers_once_subscribed,
    keys_have_history_and_watchers,
    keys_expire,
    objects_come_back_whole,
);

async fn connect(url: &str, token: &str) -> Client {
    let options =
        async_nats::ConnectOptions::with_token(token.to_owned()).connection_timeout(TIMEOUT);
    let options = options.request_timeout(Some(TIMEOUT));
    options.connect(url).await.unwrap()
}

fn context(client: Client) -> jetstream::Context {
    let mut context = jetstream::new(client);
    context.set_timeout(TIMEOUT);
    context
}

/// A stream on `orders.>` that holds `bodies`.
async fn orders(context: &jetstream::Context, bodies: &[impl ToString]) -> stream::Stream {
    let config = stream::Config {
        name: "ORDERS".into(),
        subjects: vec!["orders.>".into()],
        allow_direct: true,
        ..Default::default()
    };
    let stream = context.create_stream(config).await.unwrap();
    for body in bodies {
        let sent = context.publish("orders.new", body.to_string().into());
        sent.await.unwrap().await.unwrap();
    }
    stream
}

async fn next<T, E: std::fmt::Debug>(items: &mut (impl Stream<Item = Result<T, E>> + Unpin)) -> T {
    items.next().await.unwrap().unwrap()
}

async fn core_messages_keep_order_and_headers(client: Client) {
    let mut subscription = client.subscribe("news.*").await.unwrap();
    let mut headers = HeaderMap::new();
    headers.append("Tag", "a");
    headers.append("Tag", "b");
    for index in 0..100 {
        let body = format!("\0\r\n{index}").into();
        let sent = client.publish_with_headers("news.local", headers.clone(), body);
        sent.await.unwrap();
    }
    for index in 0..100 {
        let message = subscription.next().await.unwrap();
        assert_eq!(message.payload, format!("\0\r\n{index}"));
        assert_eq!(message.headers.as_ref(), Some(&headers));
    }
}

async fn a_service_answers_until_it_stops(client: Client) {
    let builder = client.service_builder();
    let service = builder.start("echo", "1.0.0").await.unwrap();
    let mut endpoint = service.endpoint("echo").await.unwrap();
    let (reply, ()) = tokio::join!(client.request("echo", "hi".into()), async {
        let request = endpoint.next().await.unwrap();
        let body = request.message.payload.clone();
        request.respond(Ok(body)).await.unwrap();
    });
    assert_eq!(reply.unwrap().payload, "hi");

    let stats = client.request("$SRV.STATS.echo", "".into()).await.unwrap();
    let stats: Value = serde_json::from_slice(&stats.payload).unwrap();
    assert_eq!(stats["endpoints"][0]["num_requests"], 1);

    endpoint.stop().await.unwrap();
    let refusal = client.request("echo", "".into()).await.unwrap_err();
    assert_eq!(refusal.kind(), RequestErrorKind::NoResponders);
}

async fn streams_are_managed_and_read(client: Client) {
    let context = context(client);
    let mut stream = orders(&context, &["1", "2", "3"]).await;
    let stale = PublishMessage::build().expected_last_sequence(1);
    let sent = context.send_publish("orders.new", stale).await.unwrap();
    let refusal = sent.await.unwrap_err();
    assert_eq!(refusal.kind(), PublishErrorKind::WrongLastSequence);

    assert_eq!(stream.get_raw_message(1).await.unwrap().payload, "1");
    let last = stream.direct_get_last_for_subject("orders.new").await;
    assert_eq!(last.unwrap().sequence, 3);
    assert!(stream.delete_message(2).await.unwrap());
    assert_eq!(stream.purge().keep(1).await.unwrap().purged, 1);
    assert_eq!(stream.info().await.unwrap().state.first_sequence, 3);

    assert_eq!(context.query_account().await.unwrap().streams, 1);
    assert_eq!(next(&mut context.streams()).await.config.name, "ORDERS");
    assert!(context.delete_stream("ORDERS").await.unwrap().success);
    assert!(context.stream_names().next().await.is_none());
}

async fn pulled_messages_return_until_acknowledged(client: Client) {
    let stream = orders(&context(client), &["good", "bad"]).await;
    let config = pull::Config {
        durable_name: Some("worker".into()),
        ..Default::default()
    };
    let consumer = stream.get_or_create_consumer("worker", config).await;
    let mut consumer = consumer.unwrap();
    let batch = consumer.fetch().max_messages(5).messages().await.unwrap();
    let batch: Vec<_> = batch.try_collect().await.unwrap();
    assert_eq!(batch.len(), 2);
    batch[0].double_ack().await.unwrap();
    batch[1].ack_with(AckKind::Nak(None)).await.unwrap();

    let again = next(&mut consumer.messages().await.unwrap()).await;
    assert_eq!(again.payload, "bad");
    assert_eq!(again.info().unwrap().delivered, 2);
    again.double_ack().await.unwrap();
    assert_eq!(consumer.info().await.unwrap().ack_floor.stream_sequence, 2);
}

/// The backlog is several flow control windows long.
async fn ordered_consumers_read_a_large_backlog(client: Client) {
    let bodies: Vec<_> = (0..150).map(|n| format!("{n:10}").repeat(10_000)).collect();
    let stream = orders(&context(client.clone()), &bodies).await;
    let config = push::OrderedConfig {
        deliver_subject: client.new_inbox(),
        ..Default::default()
    };
    let pushed = stream.create_consumer(config).await.unwrap();
    let mut pushed = pushed.messages().await.unwrap();
    let pulled = stream.create_consumer(pull::OrderedConfig::default()).await;
    let mut pulled = pulled.unwrap().messages().await.unwrap();
    for body in bodies {
        assert!(next(&mut pushed).await.payload == body);
        assert!(next(&mut pulled).await.payload == body);
    }
}

async fn a_durable_push_consumer_delivers_once_subscribed(client: Client) {
    let stream = orders(&context(client.clone()), &["1", "2"]).await;
    let config = push::Config {
        durable_name: Some("audit".into()),
        deliver_subject: "audit".into(),
        ack_policy: AckPolicy::All,
        idle_heartbeat: Duration::from_millis(200),
        ..Default::default()
    };
    let mut consumer = stream.create_consumer(config).await.unwrap();
    assert_eq!(consumer.cached_info().num_pending, 2);
    let mut deliveries = client.subscribe("audit").await.unwrap();
    while deliveries.next().await.unwrap().payload != "2" {}
    let heartbeat = deliveries.next().await.unwrap();
    assert_eq!(heartbeat.description.as_deref(), Some("Idle Heartbeat"));
    let info = consumer.info().await.unwrap();
    assert_eq!((info.push_bound, info.num_ack_pending), (true, 2));
}

async fn keys_have_history_and_watchers(client: Client) {
    let config = kv::Config {
        bucket: "settings".into(),
        history: 3,
        ..Default::default()
    };
    let bucket = context(client).create_key_value(config).await.unwrap();
    let mut watcher = bucket.watch_all().await.unwrap();
    let first = bucket.create("colour", "red".into()).await.unwrap();
    let update = async |value: &'static str| bucket.update("colour", value.into(), first).await;
    update("green").await.unwrap();
    let refusal = update("stale").await.unwrap_err();
    assert_eq!(refusal.kind(), kv::UpdateErrorKind::WrongLastRevision);
    assert_eq!(bucket.get("colour").await.unwrap().unwrap(), "green");
    bucket.delete("colour").await.unwrap();
    bucket.put("size", "large".into()).await.unwrap();

    let mut history = bucket.history("colour").await.unwrap();
    for value in ["red", "green", ""] {
        assert_eq!(next(&mut watcher).await.value, value);
        assert_eq!(next(&mut history).await.value, value);
    }
    assert!(history.next().await.is_none());
    let keys: Vec<_> = bucket.keys().await.unwrap().try_collect().await.unwrap();
    assert_eq!(keys, ["size"]);
}

async fn keys_expire(client: Client) {
    let config = kv::Config {
        bucket: "leases".into(),
        limit_markers: Some(Duration::from_secs(600)),
        ..Default::default()
    };
    let bucket = context(client).create_key_value(config).await.unwrap();
    let lease = bucket.create_with_ttl("lease", "mine".into(), Duration::from_secs(1));
    lease.await.unwrap();
    until("the lease gives way to a marker", async || {
        let entry = bucket.entry("lease").await.unwrap();
        entry.is_some_and(|entry| entry.operation == kv::Operation::Purge)
    })
    .await;
}

async fn objects_come_back_whole(client: Client) {
    let config = object_store::Config {
        bucket: "files".into(),
        ..Default::default()
    };
    let store = context(client).create_object_store(config).await.unwrap();
    let content: Vec<u8> = (0..750_000_u32).flat_map(u32::to_le_bytes).collect();
    let info = store.put("blob", &mut content.as_slice()).await.unwrap();
    assert_eq!(info.size, content.len());

    let (mut object, mut read) = (store.get("blob").await.unwrap(), Vec::new());
    object.read_to_end(&mut read).await.unwrap();
    assert!(read == content);
    assert_eq!(next(&mut store.list().await.unwrap()).await.name, "blob");
    store.delete("blob").await.unwrap();
    assert!(store.get("blob").await.is_err());
}
