//! The calls of `/v1/queue`, and what waiting jobs cost.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context as _, Result, ensure};
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::Value;

use super::cycle::{self, Seen};
use super::footprint::SETTLE_TIME;
use super::{PAYLOAD_SIZE, Sample};
use crate::http::Connection;
use crate::server::Server;

pub(super) const BATCH: u64 = 100;
/// Of publishers, and of workers.
pub(super) const CONNECTIONS: usize = 4;
const HOUR_MS: u64 = 3_600_000;
/// A payload is a JSON string: its index in this many digits, padding, and two quotes.
const DIGITS: usize = ZEROS.len();
const ZEROS: &str = "00000000000000000000";
const PADDING: &str = match str::from_utf8(&[b'.'; PAYLOAD_SIZE - DIGITS - 2]) {
    Ok(dots) => dots,
    Err(_) => unreachable!(),
};
const CONSUME_ONE: &str = r#"{"topic":"bench","waitMs":100}"#;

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

pub(super) async fn connect(server: &Server) -> Result<Vec<Connection>> {
    connect_many(server, CONNECTIONS).await
}

/// Opens connections, and makes the topic with its group.
pub(super) async fn connect_many(server: &Server, count: usize) -> Result<Vec<Connection>> {
    let open = (0..count).map(|_| Connection::open(&server.api, &server.token));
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
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(index);
    ["\"", &ZEROS[digits.len()..], digits, PADDING, "\""].concat()
}

/// The index in the text of a payload.
pub(super) fn index_of(text: &str) -> Result<usize> {
    let digits = text.strip_suffix(PADDING);
    let digits = digits.filter(|digits| digits.len() == DIGITS);
    Ok(digits.context("a payload was changed")?.parse()?)
}

pub(super) async fn publish_one(connection: &mut Connection, index: u64) -> Result<()> {
    let body = format!(r#"{{"topic":"bench","payload":{}}}"#, payload(index));
    let answer = connection.call("POST", "/v1/queue/publish", &body).await?;
    serde_json::from_slice::<Receipt>(answer).context("not stored")?;
    Ok(())
}

pub(super) async fn publish_batch(
    connection: &mut Connection,
    indexes: Range<u64>,
    delay_ms: fn(u64) -> Option<u64>,
) -> Result<()> {
    let entry = |index| {
        let delay = delay_ms(index).map_or(String::new(), |ms| format!(r#","delayMs":{ms}"#));
        [r#"{"payload":"#, &payload(index), &delay, "}"].concat()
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
    let publish = async |connection: &mut Connection, indexes| {
        publish_batch(connection, indexes, delay_ms).await
    };
    cycle::publish_all(connections, count, BATCH, publish).await
}

/// Returns the tokens of what it took. Each message must be new to `seen`.
async fn consume<'a>(
    connection: &'a mut Connection,
    request: &str,
    seen: &Seen,
) -> Result<Vec<Cow<'a, str>>> {
    let answer = (connection.call("POST", "/v1/queue/consume", request)).await?;
    let check = |delivery: Delivery<'a>| {
        seen.add(index_of(delivery.payload)?)?;
        ensure!(delivery.delivery_count == 1, "a message was redelivered");
        Ok(delivery.delivery_token)
    };
    let deliveries = serde_json::from_slice::<Deliveries>(answer)?.messages;
    deliveries.into_iter().map(check).collect()
}

/// Consumes and acks at most one message, and says how many.
pub(super) async fn work_one(connection: &mut Connection, seen: &Seen) -> Result<usize> {
    let Some(token) = consume(connection, CONSUME_ONE, seen).await?.pop() else {
        return Ok(0);
    };
    let body = format!(r#"{{"deliveryToken":"{token}"}}"#);
    let answer = connection.call("POST", "/v1/queue/ack", &body).await?;
    ensure!(serde_json::from_slice::<Done>(answer)?.ok, "not acked");
    Ok(1)
}

/// Consumes and acks one batch, and says how large it was.
pub(super) async fn work_batch(connection: &mut Connection, seen: &Seen) -> Result<usize> {
    work_up_to(BATCH, connection, seen).await
}

pub(super) async fn work_up_to(
    batch: u64,
    connection: &mut Connection,
    seen: &Seen,
) -> Result<usize> {
    let request = format!(r#"{{"topic":"bench","maxMessages":{batch},"waitMs":100}}"#);
    let tokens = consume(connection, &request, seen).await?;
    let count = tokens.len();
    if count > 0 {
        // A token has no character that JSON escapes.
        let body = format!(r#"{{"deliveryTokens":["{}"]}}"#, tokens.join(r#"",""#));
        let answer = connection
            .call("POST", "/v1/queue/ack-batch", &body)
            .await?;
        let acks = serde_json::from_slice::<Results<Done>>(answer).map(|acks| acks.results);
        let is_acked = acks.is_ok_and(|acks| acks.iter().filter(|ack| ack.ok).count() == count);
        ensure!(is_acked, "not acked: {}", answer.escape_ascii());
    }
    Ok(count)
}

pub(super) async fn work_all(connections: Vec<Connection>, count: u64) -> Result<()> {
    cycle::work_all(connections, count, work_batch).await
}

pub(super) async fn ensure_settled(connection: &mut Connection) -> Result<()> {
    let group = &describe(connection).await?["groups"][0];
    let is_settled = group["backlog"] == 0 && group["inFlight"] == 0;
    ensure!(is_settled, "not everything is settled: {group}");
    Ok(())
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
