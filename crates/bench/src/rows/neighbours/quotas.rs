//! An org that holds a great many things, or that presses against a quota.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::run::{
    CONSUME, MAX_BATCH, PUBLISH, PUBLISH_BATCH, Run, STREAM_PUBLISH, STREAMS, TOPIC, Until,
    batch_body,
};
use crate::http::Connection;
use crate::rows::Sample;

/// The median time of the first publish of orgs that the server has not seen.
async fn first_publish(run: &Run<'_>, org_prefix: &str) -> Result<Duration> {
    let mut times = Vec::new();
    for index in 0..run.count(100) {
        let token = run.server.token_for(&format!("{org_prefix}{index}"))?;
        let mut connection = Connection::open(&run.server.api, &token).await?;
        let begun = Instant::now();
        let body = r#"{"topic": "first", "payload": 1}"#;
        connection.call("POST", PUBLISH, body).await?;
        times.push(begun.elapsed());
    }
    times.sort_unstable();
    Ok(times[times.len() / 2])
}

pub(super) async fn buckets(run: &Run<'_>) -> Result<()> {
    let before = first_publish(run, "early").await?;
    let create = |index| run.request("POST", &format!("/v1/kv/b{index}"), "{}");
    run.send_all(16, run.count(10_000), create).await?;
    let after = first_publish(run, "late").await?;
    run.note(format!(
        "a new org's first publish takes {after:.1?}, against {before:.1?} before"
    ));
    Ok(())
}

/// The org's rate limit allows one request a second, and deletes are exempt from it.
pub(super) async fn absent_keys(run: &Run<'_>) -> Result<()> {
    run.call("POST", "/v1/kv/noisy", "{}").await?;
    let padding = "k".repeat(990);
    let delete = |index| run.request("DELETE", &format!("/v1/kv/noisy/{padding}{index:010}"), "");
    let until = Until::Sent(run.count(100_000));
    let totals = run.flood(16, until, delete).await?;
    let disk = Sample::Memory(run.server.disk_bytes()?);
    run.note(format!("{totals}, {disk} on disk"));
    run.check_target("deletes were refused", totals.refused == 0);
    Ok(())
}

/// Notes what the org is charged for the memory that its file data takes.
async fn note_index_bytes(run: &Run<'_>) -> Result<()> {
    let usage = run.call("GET", "/v1/usage", "").await?;
    match usage["usage"]["index_bytes"].as_u64() {
        Some(bytes) => run.note(format!("`index_bytes` is {}", Sample::Memory(bytes))),
        None => run.note("no `index_bytes`"),
    }
    Ok(())
}

pub(super) async fn dedup_ids(run: &Run<'_>) -> Result<()> {
    let count = run.count(1_000_000);
    let publish = |batch: u64| {
        let indexes = batch * MAX_BATCH..count.min((batch + 1) * MAX_BATCH);
        let message = |index| format!(r#"{{"payload":0,"dedupId":"id-{index}"}}"#);
        run.request("POST", PUBLISH_BATCH, &batch_body(indexes.map(message)))
    };
    run.send_all(4, count.div_ceil(MAX_BATCH), publish).await?;
    note_index_bytes(run).await
}

pub(super) async fn subjects(run: &Run<'_>) -> Result<()> {
    let stream = r#"{"name": "noisy", "subjects": ["noisy.*"]}"#;
    run.call("POST", STREAMS, stream).await?;
    let publish = |index| {
        let body = format!(r#"{{"subject":"noisy.{index}","data":""}}"#);
        run.request("POST", STREAM_PUBLISH, &body)
    };
    run.send_all(64, run.count(1_000_000), publish).await?;
    note_index_bytes(run).await
}

pub(super) async fn empty_messages(run: &Run<'_>) -> Result<()> {
    let stream = r#"{"name": "noisy", "storage": "memory"}"#;
    run.call("POST", STREAMS, stream).await?;
    let body = r#"{"subject": "noisy", "data": ""}"#;
    let publish = run.request("POST", STREAM_PUBLISH, body);
    // About 28,000 of them take 4 MiB.
    let until = Until::Sent(run.count(100_000));
    run.note(run.flood(16, until, |_| &publish).await?);
    Ok(())
}

/// Fills the quota until a publish is refused. Everything after that must succeed.
pub(super) async fn full_disk_quota(run: &Run<'_>) -> Result<()> {
    let message = format!(r#"{{"payload":"{}"}}"#, ".".repeat(4096));
    let batch = batch_body(std::iter::repeat_n(message, 50));
    let publish = run.request("POST", PUBLISH_BATCH, &batch);
    let (begun, mut rounds) = (Instant::now(), 0);
    while begun.elapsed() < run.flood_time() {
        let group = format!("{TOPIC}/group/default");
        run.call("PUT", &group, "{}").await?;
        run.call("PUT", &format!("{TOPIC}.dlq"), "{}").await?;
        while run.flood(4, Until::Sent(16), |_| &publish).await?.refused == 0 {}
        settle_in_every_way(run).await?;
        for path in [&group, TOPIC, &format!("{TOPIC}.dlq")] {
            run.call("DELETE", path, "").await?;
        }
        rounds += 1;
    }
    run.note(format!("filled and freed {rounds} times"));
    Ok(())
}

async fn settle_in_every_way(run: &Run<'_>) -> Result<()> {
    let consume = r#"{"topic": "noisy", "maxMessages": 60}"#;
    let consumed = run.call("POST", CONSUME, consume).await?;
    let deliveries: &Vec<Value> = consumed["messages"].as_array().context("no messages")?;
    let mut connection = run.connect().await?;
    let operations = ["ack", "nack", "dead-letter"].into_iter().cycle();
    for (delivery, operation) in deliveries.iter().zip(operations) {
        let body = json!({"deliveryToken": delivery["deliveryToken"]}).to_string();
        let path = format!("/v1/queue/{operation}");
        connection.call("POST", &path, &body).await?;
    }
    Ok(())
}
