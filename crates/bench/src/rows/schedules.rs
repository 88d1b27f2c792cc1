//! Schedules: what idle ones cost, and how late many simultaneous ticks are beside them.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context as _, Result, ensure};
use buslane_bus::wire::Timestamp;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::footprint::SETTLE_TIME;
use super::{Sample, Scale};
use crate::http::Connection;
use crate::server::{Server, cpu_time};
use crate::socket::TIMEOUT;

const ORGS: u64 = 100;
const IDLE_TIME: Duration = Duration::from_secs(10);
/// The time that each org is given to move its schedules to the common tick.
const LEAD_TIME: Duration = Duration::from_secs(5);
const DAY_SECONDS: u64 = 24 * 60 * 60;
const TOPIC: &str = "/v1/queue/topic/ticks";

async fn put(org: &mut Connection, count: u64, cron: &str) -> Result<()> {
    let body = json!({"cron": cron, "topic": "ticks", "payload": {"job": "report"}}).to_string();
    for index in 0..count {
        (org.call("PUT", &format!("/v1/queue/schedule/s{index}"), &body)).await?;
    }
    Ok(())
}

/// Each org has its quota of schedules. A hundredth of them are then given one tick.
pub(super) async fn idle_and_due(server: &Server, scale: Scale) -> Result<Sample> {
    let (each, due_each) = (scale.of(1000), scale.of(10));
    let mut tokens = Vec::new();
    for index in 0..ORGS {
        tokens.push(server.token_for(&format!("org{index}"))?);
    }
    // Anew for each step, since the server closes a connection that idles.
    let connect = || {
        try_join_all(
            tokens
                .iter()
                .map(|token| Connection::open(&server.api, token)),
        )
    };
    let fill = async |mut org: Connection| {
        org.call("PUT", TOPIC, "{}").await?;
        put(&mut org, each, "@every 300d").await
    };
    try_join_all(connect().await?.into_iter().map(fill)).await?;
    sleep(SETTLE_TIME + scale.of_time(IDLE_TIME)).await;
    let (cpu_before, begun) = (cpu_time(server.process_id())?, Instant::now());
    sleep(scale.of_time(IDLE_TIME)).await;
    let idle_load = (cpu_time(server.process_id())? - cpu_before).div_duration_f64(begun.elapsed());

    let second = (SystemTime::UNIX_EPOCH.elapsed()? + LEAD_TIME).as_secs();
    let tick = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
    let of_day = second % DAY_SECONDS;
    let cron = format!(
        "{} {} {} * * *",
        of_day % 60,
        of_day / 60 % 60,
        of_day / 3600
    );
    let bring_forward = async |mut org: Connection| put(&mut org, due_each, &cron).await;
    try_join_all(connect().await?.into_iter().map(bring_forward)).await?;
    let lead = tick.duration_since(SystemTime::now());
    sleep(lead.context("the tick passed before all schedules had it")? + SETTLE_TIME).await;

    let delays = connect()
        .await?
        .into_iter()
        .map(|org| delays(org, due_each, tick));
    let mut delays = try_join_all(delays).await?.concat();
    delays.sort_unstable();
    let late = delays[(delays.len() * 99).div_ceil(100) - 1];
    Ok(Sample::Schedules { idle_load, late })
}

/// How long after `tick` each of an org's messages was stored, by the server's own stamp.
async fn delays(mut org: Connection, count: u64, tick: SystemTime) -> Result<Vec<Duration>> {
    let (path, begun) = (format!("{TOPIC}/message?limit=1000"), Instant::now());
    let messages = loop {
        let mut page: Value = serde_json::from_slice(org.call("GET", &path, "").await?)?;
        let messages: Vec<Value> = serde_json::from_value(page["messages"].take())?;
        if messages.len() as u64 >= count {
            break messages;
        }
        ensure!(begun.elapsed() < TIMEOUT, "a tick was not published");
        sleep(Duration::from_millis(200)).await;
    };
    ensure!(messages.len() as u64 == count, "a tick was published twice");
    let delay = |message: &Value| {
        let stored: Timestamp = serde_json::from_value(message["publishedAt"].clone())?;
        let late = stored.unix_nanoseconds() - Timestamp::from(tick).unix_nanoseconds();
        Ok(Duration::from_nanos(
            late.try_into().context("a tick came early")?,
        ))
    };
    messages.iter().map(delay).collect()
}
