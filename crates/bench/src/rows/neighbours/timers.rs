//! Work that the server does later by itself: delays and triggers.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::{sleep, sleep_until};

use super::client;
use super::run::{CONSUME, MAX_BATCH, POLL_INTERVAL, PUBLISH_BATCH, Run, TOPIC, batch_body};
use crate::rows::Sample;

const MAX_IDLE_CPU_SHARE: f64 = 0.02;
const MAX_IDLE_MEMORY: u64 = 150 << 20;
/// The time that publishing is given before the delayed messages fall due.
const PUBLISH_TIME_PER_MESSAGE: Duration = Duration::from_micros(12);

/// Publishes `count` messages in batches, with the text that `message` gives for each batch.
async fn publish(run: &Run<'_>, count: u64, message: impl Fn() -> String) -> Result<()> {
    let batch = |index: u64| {
        let size = MAX_BATCH.min(count - index * MAX_BATCH) as usize;
        let body = batch_body(std::iter::repeat_n(message(), size));
        run.request("POST", PUBLISH_BATCH, &body)
    };
    run.send_all(4, count.div_ceil(MAX_BATCH), batch).await
}

pub(super) async fn delayed_nacks(run: &Run<'_>) -> Result<()> {
    let count = run.count(12_000);
    publish(run, count, || r#"{"payload":0}"#.into()).await?;
    let mut left = count;
    while left > 0 {
        let consume = r#"{"topic": "noisy", "maxMessages": 1000, "waitMs": 5000}"#;
        let consumed = run.call("POST", CONSUME, consume).await?;
        let deliveries = consumed["messages"].as_array().context("no messages")?;
        ensure!(!deliveries.is_empty(), "{left} messages did not come");
        let nack = |index: u64| {
            let token = &deliveries[index as usize]["deliveryToken"];
            let body = json!({"deliveryToken": token, "delayMs": 3_600_000});
            run.request("POST", "/v1/queue/nack", &body.to_string())
        };
        run.send_all(16, deliveries.len() as u64, nack).await?;
        left = left.saturating_sub(deliveries.len() as u64);
    }
    let path = format!("{TOPIC}/group/default");
    run.repeat(4, &run.request("GET", &path, "")).await?;
    let group = run.call("GET", &path, "").await?;
    let (backlog, in_flight) = (&group["backlog"], &group["inFlight"]);
    run.note(format!("`backlog` {backlog}, `inFlight` {in_flight}"));
    run.check_target("`inFlight`", *backlog == count && *in_flight == 0);
    Ok(())
}

pub(super) async fn idle_triggers(run: &Run<'_>) -> Result<()> {
    // No message is published, so nothing calls it.
    let target = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", target.local_addr()?);
    let body = json!({"topic": "jobs", "target": {"kind": "webhook", "url": url}}).to_string();
    let token = |index| run.server.token_for(&format!("org{index}"));
    let tokens = async { (0..run.count(10_000)).map(token).collect() };
    let tokens: Result<Vec<_>> = run.unmeasured(tokens).await;
    let tokens = tokens?;
    let create = |index: u64| {
        let token = &tokens[index as usize];
        client::request(token, "PUT", "/v1/queue/trigger/idle", &body)
    };
    // The load is that the triggers exist. Thousands of orgs that act at once are no one's abuse.
    run.unmeasured(run.send_all(32, tokens.len() as u64, create))
        .await?;
    sleep(2 * run.flood_time()).await;

    // The store tidies up once, two seconds after the last write.
    run.unmeasured(sleep(run.flood_time())).await;
    let share = run.unmeasured(run.cpu_share(2 * run.flood_time())).await?;
    let memory = run.server.resident_bytes()?;
    run.note(format!(
        "idle: {}, {}",
        Sample::Load(share),
        Sample::Memory(memory)
    ));
    run.check_target("idle CPU", share < MAX_IDLE_CPU_SHARE);
    run.check_target("idle memory", memory < MAX_IDLE_MEMORY);
    Ok(())
}

/// The clock runs from the moment that all fall due until the topic shows none as delayed.
pub(super) async fn due_together(run: &Run<'_>, full_count: u64) -> Result<()> {
    let count = run.count(full_count);
    let group = format!("{TOPIC}/group/default");
    run.call("PUT", &group, "{}").await?;
    let lead = run.duration(Duration::from_secs(1)) + PUBLISH_TIME_PER_MESSAGE * count as u32;
    let due = Instant::now() + lead;
    let message = || {
        let delay = due.saturating_duration_since(Instant::now());
        format!(r#"{{"payload":0,"delayMs":{}}}"#, delay.as_millis().max(1))
    };
    publish(run, count, message).await?;
    if Instant::now() > due {
        run.note("some fell due before the last was published");
    }
    run.unmeasured(sleep_until(due.into())).await;

    let (cpu_before, begun) = (run.cpu_time()?, Instant::now());
    while run.call("GET", TOPIC, "").await?["delayed"] != 0 {
        sleep(4 * POLL_INTERVAL).await;
    }
    let (cpu, elapsed) = (run.cpu_time()? - cpu_before, begun.elapsed());
    let cpu = cpu.as_secs_f64();
    run.note(format!("moved in {elapsed:.1?} and {cpu:.1} CPU-seconds"));
    let group = run.call("GET", &group, "").await?;
    ensure!(group["backlog"] == count, "not all arrived once: {group}");
    Ok(())
}
