//! A quiet org's publishes, on an idle server and beside an org that parks consumes and floods.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{PAYLOAD_SIZE, Sample, Scale};
use crate::http::Connection;
use crate::server::Server;
use crate::socket::TIMEOUT;

const PUBLISH: &str = "/v1/pubsub/publish";
const PAUSE: Duration = Duration::from_millis(1);
const FLOODERS: usize = 16;
const FLOOD_MESSAGE: usize = 1 << 20;
/// The flooded stream drops its oldest messages beyond this, so the run needs little disk.
const FLOOD_KEPT: usize = 256 << 20;

#[derive(Default)]
struct Flood {
    stored: AtomicU64,
    is_running: AtomicBool,
    is_over: AtomicBool,
}

pub(super) async fn quiet_beside_flood(server: &Server, scale: Scale) -> Result<Sample> {
    let count = scale.of(5000);
    let mut quiet = Connection::open(&server.api, &server.token).await?;
    quiet
        .call("POST", "/v1/mq/stream", r#"{"name": "quiet"}"#)
        .await?;
    let idle = p99(&mut quiet, count).await?;

    // The flood has a thread of its own, or copying its bodies would count as the quiet org's wait.
    let (api, token, flood) = (
        server.api.clone(),
        server.token_for("noisy")?,
        Arc::<Flood>::default(),
    );
    let noisy = std::thread::spawn({
        let flood = flood.clone();
        move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime
                .enable_all()
                .build()?
                .block_on(park_and_flood(&api, &token, scale, &flood))
        }
    });
    while !flood.is_running.load(Relaxed) && !noisy.is_finished() {
        sleep(PAUSE).await;
    }
    let (begun, stored_before) = (Instant::now(), flood.stored.load(Relaxed));
    let loaded = p99(&mut quiet, count).await;
    let stored = flood.stored.load(Relaxed) - stored_before;
    let flood_mebibytes_per_second = stored as f64 / begun.elapsed().as_secs_f64();
    flood.is_over.store(true, Relaxed);
    noisy.join().map_err(|_| anyhow!("the flood panicked"))??;
    Ok(Sample::Interference {
        idle,
        loaded: loaded?,
        flood_mebibytes_per_second,
    })
}

/// Any answer but a receipt from the stream ends the run.
async fn p99(connection: &mut Connection, count: u64) -> Result<Duration> {
    let body = json!({"subject": "quiet", "data": ".".repeat(PAYLOAD_SIZE)}).to_string();
    let mut latencies = Vec::new();
    for _ in 0..count {
        sleep(PAUSE).await;
        let begun = Instant::now();
        let receipt = connection.call("POST", PUBLISH, &body).await?;
        latencies.push(begun.elapsed());
        let receipt: Value = serde_json::from_slice(receipt)?;
        ensure!(receipt["stream"] == "quiet", "not stored: {receipt}");
    }
    latencies.sort_unstable();
    Ok(latencies[(latencies.len() * 99).div_ceil(100) - 1])
}

async fn park_and_flood(api: &str, token: &str, scale: Scale, flood: &Flood) -> Result<()> {
    let mut control = Connection::open(api, token).await?;
    let stream = json!({"name": "flood", "max_bytes": FLOOD_KEPT}).to_string();
    control.call("POST", "/v1/mq/stream", &stream).await?;
    control
        .call("POST", "/v1/queue/consume", r#"{"topic": "empty"}"#)
        .await?;
    let mut parked_requests = async |side: &str| {
        let usage: Value = serde_json::from_slice(control.call("GET", "/v1/usage", "").await?)?;
        usage[side]["parked_requests"]
            .as_u64()
            .context("no figure for parked requests")
    };
    let parked = scale.of(parked_requests("limits").await?);
    let mut waiters = Vec::new();
    for _ in 0..parked {
        waiters.push(Connection::open(api, token).await?);
    }

    let wait = async |mut connection: Connection| -> Result<()> {
        loop {
            let body = r#"{"topic": "empty", "waitMs": 30000}"#;
            connection.call("POST", "/v1/queue/consume", body).await?;
        }
    };
    let body = json!({"subject": "flood", "data": ".".repeat(FLOOD_MESSAGE)}).to_string();
    let send = async || -> Result<()> {
        let mut connection = Connection::open(api, token).await?;
        while !flood.is_over.load(Relaxed) {
            connection.call("POST", PUBLISH, &body).await?;
            if flood.stored.fetch_add(1, Relaxed) >= FLOODERS as u64 {
                flood.is_running.store(true, Relaxed);
            }
        }
        Ok(())
    };
    let send_once_parked = async {
        let begun = Instant::now();
        while parked_requests("usage").await? < parked {
            ensure!(begun.elapsed() < TIMEOUT, "the requests did not all park");
            sleep(100 * PAUSE).await;
        }
        try_join_all((0..FLOODERS).map(|_| send())).await
    };
    tokio::select! {
        failure = try_join_all(waiters.into_iter().map(wait)) => failure.map(drop),
        outcome = send_once_parked => outcome.map(drop),
    }
}
