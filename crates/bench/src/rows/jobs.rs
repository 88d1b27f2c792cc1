//! `/v1/queue`: what order by key and a lookup by id cost.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join;
use serde_json::Value;

use super::queue::{BATCH, connect, ensure_settled, payload, publish_entries, work_all};
use super::{Sample, cycle, rate};
use crate::http::Connection;
use crate::server::Server;

const KEYS: u64 = 1000;
const LOOKUPS: usize = 2000;

/// The cycle of the row `queue`, with the messages going round 1,000 keys.
pub(super) async fn keyed_cycle(server: &Server, count: u64, is_ordered: bool) -> Result<Sample> {
    let (mut publishers, workers) = (connect(server).await?, connect(server).await?);
    let settings = format!(r#"{{"ordered":{is_ordered}}}"#);
    (publishers[0].call("PUT", "/v1/queue/topic/bench", &settings)).await?;
    let entry = |index| {
        let (payload, key) = (payload(index), index % KEYS);
        format!(r#"{{"payload":{payload},"partitionKey":"{key}"}}"#)
    };
    let publish = async |connection: &mut Connection, indexes: Range<u64>| {
        let entries = Vec::from_iter(indexes.map(entry));
        publish_entries(connection, &entries).await.map(drop)
    };
    let work = async {
        let publishing = cycle::publish_all(&mut publishers, count, BATCH, publish);
        (try_join(publishing, work_all(workers, count)).await).map(drop)
    };
    let sample = rate(server, count, work).await?;
    ensure_settled(&mut publishers[0]).await?;
    Ok(sample)
}

/// The median time to describe a message by its id. Every other one was delayed, and so has moved.
pub(super) async fn lookup(server: &Server, count: u64) -> Result<Sample> {
    let (connection, mut ids) = (&mut connect(server).await?[0], Vec::new());
    let entry = |index| {
        format!(
            r#"{{"payload":{},"delayMs":{}}}"#,
            payload(index),
            index % 2
        )
    };
    for first in (0..count).step_by(1000) {
        let entries = Vec::from_iter((first..count.min(first + 1000)).map(entry));
        ids.extend(publish_entries(connection, &entries).await?);
    }
    while super::queue::describe(connection).await?["delayed"] != 0 {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    let mut times = Vec::new();
    for step in 0..LOOKUPS.min(ids.len()) {
        let (id, began) = (&ids[step * 7_777_777 % ids.len()], Instant::now());
        let path = format!("/v1/queue/topic/bench/message/{id}");
        let found: Value = serde_json::from_slice(connection.call("GET", &path, "").await?)?;
        times.push(began.elapsed());
        ensure!(found["messageId"] == **id, "asked for {id}, got {found}");
    }
    times.sort_unstable();
    Ok(Sample::Latency(times[times.len() / 2]))
}
