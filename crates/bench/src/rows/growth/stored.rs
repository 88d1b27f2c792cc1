//! More messages, more keys and larger payloads.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Figures, memory_at_rest};
use crate::nats::{Connection, Message, Outbox};
use crate::rows::footprint::SETTLE_TIME;
use crate::rows::streams::{
    PRELOAD_WINDOW, create_bucket, create_streams, is_receipt, look_up, replay, store, store_range,
};
use crate::rows::{PAYLOAD_SIZE, Sample, Scale, payload, rate};
use crate::server::Server;

const INTERLEAVED_STREAMS: u64 = 1000;

async fn ensure_holds(connection: &mut Connection, stream: &str, count: u64) -> Result<()> {
    let operation = format!("STREAM.INFO.{stream}");
    let info = connection.api(&operation, &Value::Null).await?;
    ensure!(
        info["state"]["messages"] == count,
        "not {count} messages: {info}"
    );
    Ok(())
}

/// Kills the server, and times its return until `stream` shows its `count` messages.
async fn restart(server: &mut Server, stream: &str, count: u64) -> Result<(Connection, Sample)> {
    server.kill()?;
    let begun = Instant::now();
    server.start_again().await?;
    let mut connection = Connection::requester(&server.bus).await?;
    ensure_holds(&mut connection, stream, count).await?;
    Ok((connection, Sample::Time(begun.elapsed())))
}

pub(super) async fn messages(server: &mut Server, scale: Scale) -> Result<Figures> {
    let streams = scale.of(INTERLEAVED_STREAMS);
    let mut connection = Connection::requester(&server.bus).await?;
    let targets = create_streams(&mut connection, streams).await?;
    let (mut figures, mut stored) = (Figures::new(), 0);
    for (size, each) in [("1M", 1000), ("10M", 10_000)] {
        let indexes = stored..each * streams;
        let count = indexes.end - stored;
        stored = indexes.end;
        let load = store_range(&mut connection, &targets, indexes, PRELOAD_WINDOW);
        let loaded = rate(server, count, load).await?;
        let memory = memory_at_rest(server, scale).await?;
        let restarted;
        (connection, restarted) = restart(server, &targets[0].stream, each).await?;
        for target in &targets {
            ensure_holds(&mut connection, &target.stream, each).await?;
        }
        figures.extend([
            (format!("{size} messages in 1,000 streams: publish"), loaded),
            (format!("{size} messages: memory"), memory),
            (
                format!("{size} messages: restart after `kill -9`"),
                restarted,
            ),
        ]);
    }
    Ok(figures)
}

/// Neither the server's caches nor the kernel's hold the stream when the clock starts.
pub(super) async fn cold_replay(server: &mut Server, scale: Scale) -> Result<Figures> {
    const EACH: u64 = 1000;

    let streams = scale.of(INTERLEAVED_STREAMS);
    let mut connection = Connection::requester(&server.bus).await?;
    let targets = create_streams(&mut connection, streams).await?;
    store(&mut connection, &targets, streams * EACH, PRELOAD_WINDOW).await?;
    tokio::time::sleep(scale.of_time(SETTLE_TIME)).await;
    let (mut connection, _) = restart(server, &targets[0].stream, EACH).await?;
    server.evict_files()?;

    let chosen = streams / 2;
    let check = |position, data: &[u8]| data == payload(position * streams + chosen);
    let begun = Instant::now();
    replay(
        &mut connection,
        &targets[chosen as usize].stream,
        EACH,
        256,
        check,
    )
    .await?;
    let title = "Cold replay of 1,000 messages, one stream among 1,000 interleaved";
    Ok(vec![(title.into(), Sample::Latency(begun.elapsed()))])
}

pub(super) async fn keys(server: &mut Server, scale: Scale) -> Result<Figures> {
    let count = scale.of(1_000_000);
    let mut connection = Connection::requester(&server.bus).await?;
    let keys = create_bucket(&mut connection, count).await?;
    let put = rate(
        server,
        count,
        store(&mut connection, &keys, count, PRELOAD_WINDOW),
    )
    .await?;
    let memory = memory_at_rest(server, scale).await?;
    let got = look_up(server, &mut connection, &keys, scale.of(50_000), 64).await?;
    let (_, restarted) = restart(server, &keys[0].stream, count).await?;
    Ok(vec![
        ("1M KV keys: put, 1,024 in flight".into(), put),
        ("1M KV keys: get, 64 in flight".into(), got),
        ("1M KV keys: memory".into(), memory),
        ("1M KV keys: restart after `kill -9`".into(), restarted),
    ])
}

/// Makes `body` the payload of this index: the usual payload at both ends, and filler between.
fn stamp(body: &mut [u8], index: u64) {
    let tail = body.len() - PAYLOAD_SIZE;
    body[..PAYLOAD_SIZE].copy_from_slice(&payload(index));
    body[tail..].copy_from_slice(&payload(index));
}

pub(super) async fn payloads(server: &Server, scale: Scale) -> Result<Figures> {
    let sizes = [("4 KiB", 4 << 10, 50_000, 256), ("1 MiB", 1 << 20, 300, 8)];
    let mut connection = Connection::requester(&server.bus).await?;
    let targets = create_streams(&mut connection, sizes.len() as u64).await?;
    let mut figures = Figures::new();
    for ((name, size, count, window), target) in sizes.into_iter().zip(&targets) {
        let count = scale.of(count);
        let mut body: Vec<_> = (0..size).map(|offset: u32| (offset % 251) as u8).collect();
        let ask = |index, mut outbox: Outbox<'_>| {
            stamp(&mut body, index);
            outbox.request(target.subject.as_bytes(), index, &body);
        };
        let check = |index, reply: &Message<'_>| is_receipt(reply, &target.stream, index + 1);
        let published = rate(
            server,
            count,
            connection.pipeline(count, window, ask, check),
        )
        .await?;

        let check = |index, data: &[u8]| {
            stamp(&mut body, index);
            data == body
        };
        let read = replay(&mut connection, &target.stream, count, window, check);
        let read = rate(server, count, read).await?;
        figures.extend([
            (
                format!("{name} payloads: publish, {window} in flight"),
                published,
            ),
            (format!("{name} payloads: pull by {window}"), read),
        ]);
    }
    Ok(figures)
}
