//! `/v1/queue`: the full cycle of a job, and what waiting jobs cost.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use futures_util::future::{try_join, try_join_all};
use serde::Deserialize;
use serde_json::Value;

use super::footprint::SETTLE_TIME;
use super::{PAYLOAD_SIZE, Sample, rate};
use crate::http::Connection;
use crate::server::Server;
use crate::socket::TIMEOUT;

pub(super) const BATCH: u64 = 100;
/// Of publishers, and of workers.
pub(super) const CONNECTIONS: usize = 4;
const HOUR_MS: u64 = 3_600_000;
/// A payload is a JSON string: its index in this many digits, padding, and two quotes.
const DIGITS: usize = 20;
const PADDING: &str = match str::from_utf8(&[b'.'; PAYLOAD_SIZE - DIGITS - 2]) {
    Ok(dots) => dots,
    Err(_) => unreachable!(),
};
const CONSUME: &str = r#"{"topic":"bench","maxMessages":100,"waitMs":100}"#;

#[derive(Deserialize)]
struct Results<T> {
    results: Vec<T>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Receipt {
    #[serde(rename = "messageId")]
    id: String,
}

#[derive(Deserialize)]
struct Done {
    ok: bool,
}

#[derive(Deserialize)]
struct Deliveries<'a> {
    #[serde(borrow)]
    messages: Vec<Delivery<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Delivery<'a> {
    payload: &'a str,
    #[serde(borrow)]
    delivery_token: Cow<'a, str>,
    delivery_count: u64,
}

/// Opens connections, and makes the topic with its group.
pub(super) async fn connect(server: &Server) -> Result<Vec<Connection>> {
    let open = (0..CONNECTIONS).map(|_| Connection::open(&server.api, &server.token));
    let mut connections = try_join_all(open).await?;
    let group = "/v1/queue/topic/bench/group/default";
    connections[0].call("PUT", group, "{}").await?;
    Ok(connections)
}

pub(super) async fn describe(connection: &mut Connection) -> Result<Value> {
    let topic = connection.call("GET", "/v1/queue/topic/bench", "").await?;
    Ok(serde_json::from_slice(topic)?)
}

pub(super) fn payload(index: u64) -> String {
    format!(r#""{index:0DIGITS$}{PADDING}""#)
}

pub(super) async fn publish_batch(
    connection: &mut Connection,
    indexes: Range<u64>,
    delay_ms: fn(u64) -> Option<u64>,
) -> Result<()> {
    let entry = |index| {
        let delay = delay_ms(index).map_or(String::new(), |ms| format!(r#","delayMs":{ms}"#));
        format!(r#"{{"payload":{}{delay}}}"#, payload(index))
    };
    publish_entries(connection, &Vec::from_iter(indexes.map(entry)))
        .await
        .map(drop)
}

/// Returns the messages' ids.
pub(super) async fn publish_entries(
    connection: &mut Connection,
    entries: &[String],
) -> Result<Vec<String>> {
    let body = format!(r#"{{"topic":"bench","messages":[{}]}}"#, entries.join(","));
    let answer = connection
        .call("POST", "/v1/queue/publish-batch", &body)
        .await?;
    let receipts = serde_json::from_slice::<Results<Receipt>>(answer);
    let receipts = receipts
        .map(|receipts| receipts.results)
        .unwrap_or_default();
    let is_stored = receipts.len() == entries.len();
    ensure!(is_stored, "not stored: {}", answer.escape_ascii());
    Ok(receipts.into_iter().map(|receipt| receipt.id).collect())
}

pub(super) async fn publish_all(
    connections: &mut [Connection],
    count: u64,
    delay_ms: fn(u64) -> Option<u64>,
) -> Result<()> {
    let next = Cell::new(0);
    let publish = async |connection: &mut Connection| {
        while let first = next.replace(next.get() + BATCH)
            && first < count
        {
            publish_batch(connection, first..count.min(first + BATCH), delay_ms).await?;
        }
        Ok(())
    };
    try_join_all(connections.iter_mut().map(publish))
        .await
        .map(drop)
}

/// Consumes and acks one batch, and says how large it was. Each message must be new to `seen`.
pub(super) async fn work_batch(
    connection: &mut Connection,
    seen: &RefCell<Vec<bool>>,
) -> Result<usize> {
    let answer = connection
        .call("POST", "/v1/queue/consume", CONSUME)
        .await?;
    let deliveries = serde_json::from_slice::<Deliveries>(answer)?.messages;
    let mut tokens = Vec::with_capacity(deliveries.len());
    for delivery in &deliveries {
        let digits = delivery.payload.strip_suffix(PADDING);
        let digits = digits.filter(|digits| digits.len() == DIGITS);
        let index: usize = digits.context("a payload was changed")?.parse()?;
        let mut seen = seen.borrow_mut();
        let was_seen = seen
            .get_mut(index)
            .context("a message was never published")?;
        let is_first = !std::mem::replace(was_seen, true) && delivery.delivery_count == 1;
        ensure!(is_first, "message {index} came twice");
        tokens.push(&*delivery.delivery_token);
    }
    let count = tokens.len();
    if count > 0 {
        let body = format!(
            r#"{{"deliveryTokens":{}}}"#,
            serde_json::to_string(&tokens)?
        );
        let answer = connection
            .call("POST", "/v1/queue/ack-batch", &body)
            .await?;
        let acks = serde_json::from_slice::<Results<Done>>(answer).map(|acks| acks.results);
        let is_acked = acks.is_ok_and(|acks| acks.iter().filter(|ack| ack.ok).count() == count);
        ensure!(is_acked, "not acked: {}", answer.escape_ascii());
    }
    Ok(count)
}

/// Returns at the last ack, which leaves the other workers' connections in a long poll.
pub(super) async fn work_all(connections: Vec<Connection>, count: u64) -> Result<()> {
    let seen = RefCell::new(vec![false; usize::try_from(count)?]);
    let (left, last_progress) = (Cell::new(count), Cell::new(Instant::now()));
    let work = async |mut connection: Connection| loop {
        let acked = work_batch(&mut connection, &seen).await?;
        left.set(left.get() - acked as u64);
        if acked > 0 {
            last_progress.set(Instant::now());
            if left.get() == 0 {
                return Ok(());
            }
        }
        let is_moving = last_progress.get().elapsed() < TIMEOUT;
        ensure!(is_moving, "{} messages never came", left.get());
    };
    let workers = connections
        .into_iter()
        .map(|connection| Box::pin(work(connection)));
    futures_util::future::select_all(workers).await.0
}

pub(super) async fn ensure_settled(connection: &mut Connection) -> Result<()> {
    let group = &describe(connection).await?["groups"][0];
    let is_settled = group["backlog"] == 0 && group["inFlight"] == 0;
    ensure!(is_settled, "not everything is settled: {group}");
    Ok(())
}

/// Publishers and workers run at once, and the clock stops at the last ack.
pub(super) async fn cycle(server: &Server, count: u64) -> Result<Sample> {
    let (mut publishers, workers) = (connect(server).await?, connect(server).await?);
    let publishing = publish_all(&mut publishers, count, |_| None);
    let work = async {
        try_join(publishing, work_all(workers, count))
            .await
            .map(drop)
    };
    let sample = rate(server, count, work).await?;
    ensure_settled(&mut publishers[0]).await?;
    Ok(sample)
}

/// The backlog is worked off afterwards, which shows that all of it was there.
pub(super) async fn backlog(server: &Server, count: u64) -> Result<Sample> {
    publish_all(&mut connect(server).await?, count, |_| None).await?;
    tokio::time::sleep(SETTLE_TIME).await;
    let sample = Sample::Memory(server.resident_bytes()?);
    work_all(connect(server).await?, count).await?;
    ensure_settled(&mut connect(server).await?[0]).await?;
    Ok(sample)
}

/// The delays are scattered from one hour to 29 days.
pub(super) async fn delayed(server: &Server, count: u64) -> Result<Sample> {
    let delay_ms = |index: u64| Some(HOUR_MS + index * 7_777_777 % (29 * 24 * HOUR_MS - HOUR_MS));
    let mut connections = connect(server).await?;
    publish_all(&mut connections, count, delay_ms).await?;
    tokio::time::sleep(SETTLE_TIME).await;
    let sample = Sample::Memory(server.resident_bytes()?);
    let topic = describe(&mut connections[0]).await?;
    ensure!(topic["delayed"] == count, "not all are waiting: {topic}");
    ensure_settled(&mut connections[0]).await?;
    Ok(sample)
}
