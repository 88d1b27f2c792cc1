//! JetStream on file storage: publishing, pulling, and the KV convention.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Sample, payload, rate};
use crate::nats::{Connection, Message, Outbox};
use crate::server::Server;
use crate::socket::TIMEOUT;

const KEYS: u64 = 10_000;
pub(super) const PRELOAD_WINDOW: u64 = 1024;

/// A subject, and the stream that must store what is published on it.
pub(super) struct Target {
    pub(super) subject: String,
    pub(super) stream: String,
}

/// Creates the streams `S0`, `S1` and so on.
pub(super) async fn create_streams(connection: &mut Connection, count: u64) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for index in 0..count {
        let (stream, subject) = (format!("S{index}"), format!("bench.{index}"));
        let config = json!({"name": stream, "subjects": [subject], "storage": "file"});
        connection
            .api(&format!("STREAM.CREATE.{stream}"), &config)
            .await?;
        targets.push(Target { subject, stream });
    }
    Ok(targets)
}

/// Creates the consumer `worker`.
pub(super) async fn create_consumer(connection: &mut Connection, target: &Target) -> Result<()> {
    let Target { stream, .. } = target;
    let config = json!({"durable_name": "worker", "ack_policy": "explicit"});
    let request = json!({"stream_name": stream, "config": config});
    connection
        .api(&format!("CONSUMER.CREATE.{stream}.worker"), &request)
        .await?;
    Ok(())
}

/// Publishes to the targets in turn, and checks the stream and sequence of each acknowledgement.
pub(super) async fn store(
    connection: &mut Connection,
    targets: &[Target],
    count: u64,
    window: u64,
) -> Result<()> {
    store_range(connection, targets, 0..count, window).await
}

/// The same, on targets that have been given every message before `indexes`.
pub(super) async fn store_range(
    connection: &mut Connection,
    targets: &[Target],
    indexes: Range<u64>,
    window: u64,
) -> Result<()> {
    let (first, count) = (indexes.start, indexes.end - indexes.start);
    let target = |index: u64| &targets[index as usize % targets.len()];
    let one_stream = targets
        .iter()
        .all(|target| target.stream == targets[0].stream);
    let streams = if one_stream { 1 } else { targets.len() as u64 };
    let ask = |number, mut outbox: Outbox<'_>| {
        let index = first + number;
        outbox.request(target(index).subject.as_bytes(), number, &payload(index));
    };
    let check = |number, reply: &Message<'_>| {
        let index = first + number;
        is_receipt(reply, &target(index).stream, index / streams + 1)
    };
    connection.pipeline(count, window, ask, check).await
}

/// Whether `reply` acknowledges this sequence of this stream.
pub(super) fn is_receipt(reply: &Message<'_>, stream: &str, sequence: u64) -> bool {
    let mut digits = itoa::Buffer::new();
    let parts = [
        r#"{"stream":""#,
        stream,
        r#"","seq":"#,
        digits.format(sequence),
        "}",
    ];
    let rest = (parts.iter()).try_fold(reply.payload, |rest, part| {
        rest.strip_prefix(part.as_bytes())
    });
    rest.is_some_and(<[u8]>::is_empty)
}

/// Reads a stream's first `count` messages through a new consumer that needs no acks. `check` gets
/// each one's position and payload.
pub(super) async fn replay(
    connection: &mut Connection,
    stream: &str,
    count: u64,
    batch: u64,
    mut check: impl FnMut(u64, &[u8]) -> bool,
) -> Result<()> {
    let config = json!({"durable_name": "reader", "ack_policy": "none"});
    let request = json!({"stream_name": stream, "config": config});
    let create = format!("CONSUMER.CREATE.{stream}.reader");
    connection.api(&create, &request).await?;
    let next = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.reader");
    let (mut asked, mut received) = (0, 0);
    while received < count {
        if asked == received {
            asked = count.min(received + batch);
            let request = json!({"batch": asked - received}).to_string();
            connection
                .outbox()
                .request(next.as_bytes(), 0, request.as_bytes());
        }
        let handle = |message: Message<'_>, _: Outbox<'_>| {
            ensure!(check(received, message.payload), message.unexpected());
            received += 1;
            Ok(())
        };
        connection.receive(handle).await?;
    }
    Ok(())
}

pub(super) async fn publish(
    server: &Server,
    count: u64,
    window: u64,
    streams: u64,
) -> Result<Sample> {
    let mut connection = Connection::requester(&server.bus).await?;
    let targets = create_streams(&mut connection, streams).await?;
    rate(
        server,
        count,
        store(&mut connection, &targets, count, window),
    )
    .await
}

/// The clock stops only when the consumer reports every message as acknowledged.
pub(super) async fn pull(server: &Server, count: u64, batch: u64) -> Result<Sample> {
    let mut connection = Connection::requester(&server.bus).await?;
    let targets = create_streams(&mut connection, 1).await?;
    store(&mut connection, &targets, count, PRELOAD_WINDOW).await?;
    create_consumer(&mut connection, &targets[0]).await?;
    let work = async {
        let (mut asked, mut received) = (0, 0);
        while received < count {
            if asked == received {
                asked = count.min(received + batch);
                let request = json!({"batch": asked - received}).to_string();
                let subject = b"$JS.API.CONSUMER.MSG.NEXT.S0.worker";
                connection.outbox().request(subject, 0, request.as_bytes());
            }
            let acknowledge = |message: Message<'_>, mut outbox: Outbox<'_>| {
                ensure!(message.payload == payload(received), message.unexpected());
                outbox.publish(message.reply, b"+ACK");
                received += 1;
                Ok(())
            };
            connection.receive(acknowledge).await?;
        }
        let begun = Instant::now();
        loop {
            let info = connection
                .api("CONSUMER.INFO.S0.worker", &Value::Null)
                .await?;
            if info["ack_floor"]["stream_seq"] == count {
                return Ok(());
            }
            ensure!(begun.elapsed() < TIMEOUT, "acks went missing: {info}");
        }
    };
    rate(server, count, work).await
}

/// Creates a bucket as the clients do, with a history of one, and returns its keys.
pub(super) async fn create_bucket(connection: &mut Connection, keys: u64) -> Result<Vec<Target>> {
    let config = json!({
        "name": "KV_bench", "subjects": ["$KV.bench.>"], "storage": "file", "discard": "new",
        "max_msgs_per_subject": 1, "allow_direct": true, "allow_rollup_hdrs": true,
        "deny_delete": true,
    });
    connection.api("STREAM.CREATE.KV_bench", &config).await?;
    let key = |index| Target {
        subject: format!("$KV.bench.key{index}"),
        stream: "KV_bench".into(),
    };
    Ok((0..keys).map(key).collect())
}

pub(super) async fn put_keys(server: &Server, count: u64, window: u64) -> Result<Sample> {
    let mut connection = Connection::requester(&server.bus).await?;
    let keys = create_bucket(&mut connection, KEYS).await?;
    rate(server, count, store(&mut connection, &keys, count, window)).await
}

pub(super) async fn get_keys(server: &Server, count: u64, window: u64) -> Result<Sample> {
    let mut connection = Connection::requester(&server.bus).await?;
    let keys = create_bucket(&mut connection, KEYS).await?;
    store(&mut connection, &keys, KEYS, PRELOAD_WINDOW).await?;
    look_up(server, &mut connection, &keys, count, window).await
}

/// Times `count` gets of keys that have each been put once.
pub(super) async fn look_up(
    server: &Server,
    connection: &mut Connection,
    keys: &[Target],
    count: u64,
    window: u64,
) -> Result<Sample> {
    let lookup = |key: &Target| format!("$JS.API.DIRECT.GET.KV_bench.{}", key.subject);
    let lookups: Vec<_> = keys.iter().map(lookup).collect();
    // A prime stride visits every key, but not in the order they were stored.
    let key = |index: u64| index * 7919 % keys.len() as u64;
    let work = connection.pipeline(
        count,
        window,
        |index, mut outbox| outbox.request(lookups[key(index) as usize].as_bytes(), index, b""),
        |index, reply| reply.payload == payload(key(index)),
    );
    rate(server, count, work).await
}
