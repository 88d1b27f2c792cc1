//! Ordinary requests, sent as fast as the server answers them.

use anyhow::Result;
use serde_json::json;

use super::run::{PUBLISH, Run, STREAM_PUBLISH, STREAMS, Until, publish_body};
use crate::nats::{Connection, Message, Outbox};
use crate::rows::PAYLOAD_SIZE;

/// The subjects that a preloaded stream's messages take in turn.
const SUBJECTS: u64 = 10_000;
/// A cold read warms the page cache, so the server's files are dropped from it this many times.
const EVICTIONS: u32 = 5;

pub(super) async fn small_publishes(run: &Run<'_>) -> Result<()> {
    let publish = run.request("POST", PUBLISH, &publish_body(PAYLOAD_SIZE));
    run.note(run.repeat(256, &publish).await?);
    Ok(())
}

pub(super) async fn large_publishes(run: &Run<'_>) -> Result<()> {
    let stream = json!({"name": "noisy", "max_bytes": 256 << 20}).to_string();
    run.call("POST", STREAMS, &stream).await?;
    let body = json!({"subject": "noisy", "data": ".".repeat(1 << 20)}).to_string();
    let publish = run.request("POST", STREAM_PUBLISH, &body);
    run.note(run.repeat(16, &publish).await?);
    Ok(())
}

/// Fills the stream `noisy` through the broker port, which is the quickest way.
async fn preload(run: &Run<'_>, count: u64, payload_size: usize) -> Result<()> {
    let stream = r#"{"name": "noisy", "subjects": ["noisy.*"]}"#;
    run.call("POST", STREAMS, stream).await?;
    let payload = vec![b'.'; payload_size];
    let publish = |index, mut outbox: Outbox<'_>| {
        let subject = format!("pub.noisy.noisy.{}", index % SUBJECTS);
        outbox.request(subject.as_bytes(), index, &payload);
    };
    let is_stored = |_, reply: &Message<'_>| reply.payload.starts_with(br#"{"stream""#);
    let mut connection = Connection::requester(&run.server.bus).await?;
    connection.pipeline(count, 512, publish, is_stored).await
}

/// Each purge takes one subject's messages from all over the stream, and the last takes the rest.
pub(super) async fn purges(run: &Run<'_>) -> Result<()> {
    run.unmeasured(preload(run, run.count(1_000_000), PAYLOAD_SIZE))
        .await?;
    let path = format!("{STREAMS}/noisy/purge");
    let purge = |index| {
        let body = format!(r#"{{"filter":"noisy.{}","keep":1}}"#, index % SUBJECTS);
        run.request("POST", &path, &body)
    };
    let until = Until::Elapsed(run.flood_time());
    run.note(run.flood(16, until, purge).await?);
    run.call("POST", &path, "{}").await.map(drop)
}

fn create_topic(run: &Run<'_>, index: u64) -> String {
    run.request("PUT", &format!("/v1/queue/topic/t{index}"), "{}")
}

/// Each listing is a full page of topics or of streams.
pub(super) async fn listings(run: &Run<'_>) -> Result<()> {
    let create = |index| match index % 2 {
        0 => create_topic(run, index),
        _ => run.request("POST", STREAMS, &format!(r#"{{"name":"s{index}"}}"#)),
    };
    run.unmeasured(run.send_all(16, 2 * run.count(1000), create))
        .await?;
    let lists = ["/v1/queue/topic", STREAMS];
    let lists = lists.map(|path| run.request("GET", &format!("{path}?limit=1000"), ""));
    let list = |index: u64| &lists[index as usize % lists.len()];
    let until = Until::Elapsed(run.flood_time());
    run.note(run.flood(16, until, list).await?);
    Ok(())
}

/// Each read takes one subject's messages, which lie far apart on the disk.
pub(super) async fn cold_reads(run: &Run<'_>) -> Result<()> {
    run.unmeasured(preload(run, run.count(100_000), 4096))
        .await?;
    let subjects = SUBJECTS.min(run.count(100_000));
    let read = |_| {
        let subject = fastrand::u64(..subjects);
        let query = format!("next_by_subject=noisy.{subject}&seq=1&limit=100");
        run.request("GET", &format!("{STREAMS}/noisy/message?{query}"), "")
    };
    let mut accepted = 0;
    for _ in 0..EVICTIONS {
        run.unmeasured(async { run.server.evict_files() }).await?;
        let until = Until::Elapsed(run.flood_time() / EVICTIONS);
        accepted += run.flood(16, until, read).await?.accepted;
    }
    run.note(format!("{accepted} accepted"));
    Ok(())
}

pub(super) async fn topics(run: &Run<'_>) -> Result<()> {
    let until = Until::Elapsed(run.flood_time());
    let create = |index| create_topic(run, index);
    run.note(run.flood(16, until, create).await?);
    Ok(())
}
