//! The quiet org: a paced cycle of small requests, from a thread and a connection of its own.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::http::Connection;
use crate::rows::PAYLOAD_SIZE;
use crate::server::Server;

/// From the start of one request to the start of the next.
const INTERVAL: Duration = Duration::from_millis(2);
/// Longer than the server waits for its bus, so that its own 503 is what gets counted.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const KEY: &str = "/v1/kv/quiet/key";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Idle,
    Loaded,
    /// No cycle begins, so that a wait between two loads does not dilute the figures.
    Paused,
    Stopped,
}

#[derive(Clone)]
struct SharedPhase(Arc<Mutex<Phase>>);

impl SharedPhase {
    fn get(&self) -> Phase {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, phase: Phase) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = phase;
    }
}

#[derive(Default)]
pub(super) struct Observed {
    pub(super) idle_p99: Duration,
    pub(super) loaded_p99: Duration,
    pub(super) slowest: Duration,
    pub(super) errors: u64,
    pub(super) first_error: Option<String>,
}

pub(super) struct QuietOrg {
    phase: SharedPhase,
    thread: JoinHandle<Result<Observed>>,
}

impl QuietOrg {
    /// Makes the org's topic, group and bucket, and begins the idle phase.
    pub(super) async fn start(server: &Server, topic_settings: &str) -> Result<Self> {
        let mut setup = Connection::open(&server.api, &server.token).await?;
        let topic = "/v1/queue/topic/quiet";
        setup.call("PUT", topic, topic_settings).await?;
        let group = format!("{topic}/group/default");
        setup.call("PUT", &group, "{}").await?;
        setup.call("POST", "/v1/kv/quiet", "{}").await?;

        let phase = SharedPhase(Arc::new(Mutex::new(Phase::Idle)));
        let client = Client {
            address: server.api.clone(),
            token: server.token.clone(),
            connection: None,
            phase: phase.clone(),
            idle: Latencies::default(),
            loaded: Latencies::default(),
        };
        let thread = std::thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            Ok(runtime.enable_all().build()?.block_on(client.run()))
        });
        Ok(Self { phase, thread })
    }

    pub(super) fn set_phase(&self, phase: Phase) {
        self.phase.set(phase);
    }

    /// Waits for the cycle that is under way.
    pub(super) fn stop(self) -> Result<Observed> {
        self.phase.set(Phase::Stopped);
        let observed = self.thread.join();
        observed.map_err(|_| anyhow!("the quiet org's thread panicked"))?
    }
}

struct Client {
    address: String,
    token: String,
    /// Dropped after a failure, since a late answer would be taken for the next request's.
    connection: Option<Connection>,
    phase: SharedPhase,
    idle: Latencies,
    loaded: Latencies,
}

impl Client {
    async fn run(mut self) -> Observed {
        let (mut errors, mut first_error) = (0, None);
        for number in 0.. {
            match self.phase.get() {
                Phase::Stopped => break,
                Phase::Paused => {
                    // The server would close it as idle.
                    self.connection = None;
                    std::thread::sleep(INTERVAL);
                }
                Phase::Idle | Phase::Loaded => {
                    if let Err(error) = self.cycle(number).await {
                        errors += 1;
                        first_error.get_or_insert(format!("the quiet org: {error:#}"));
                    }
                }
            }
        }
        Observed {
            idle_p99: self.idle.percentile(99),
            loaded_p99: self.loaded.percentile(99),
            slowest: self.loaded.percentile(100),
            errors,
            first_error,
        }
    }

    async fn cycle(&mut self, number: u64) -> Result<()> {
        let text = format!("{number:.<PAYLOAD_SIZE$}");
        let publish = json!({"topic": "quiet", "payload": text});
        self.call("POST", "/v1/queue/publish", publish).await?;
        let consume = json!({"topic": "quiet", "waitMs": 5000});
        let consumed = self.call("POST", "/v1/queue/consume", consume).await?;
        let token = consumed["messages"][0]["deliveryToken"].as_str();
        let ack = json!({"deliveryToken": token.context("a published message did not come")?});
        self.call("POST", "/v1/queue/ack", ack).await?;
        self.call("PUT", KEY, json!({"value": text})).await?;
        let entry = self.call("GET", KEY, Value::Null).await?;
        ensure!(entry["value"] == text, "a key has an old value");
        Ok(())
    }

    async fn call(&mut self, method: &str, path: &str, body: Value) -> Result<Value> {
        let body = body.as_object().map(|_| body.to_string());
        let (phase, begun) = (self.phase.get(), Instant::now());
        let exchange = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => Connection::open(&self.address, &self.token).await?,
            };
            let body = body.as_deref().unwrap_or_default();
            let answer = serde_json::from_slice(connection.call(method, path, body).await?)?;
            self.connection = Some(connection);
            anyhow::Ok(answer)
        };
        let answer = timeout(REQUEST_TIMEOUT, exchange).await;
        let latency = begun.elapsed();
        match (phase, self.phase.get()) {
            (Phase::Idle, Phase::Idle) => self.idle.record(latency),
            (Phase::Loaded, _) | (_, Phase::Loaded) => self.loaded.record(latency),
            _ => {}
        }
        // The runtime's timers count whole milliseconds, and this thread has nothing else to do.
        std::thread::sleep(INTERVAL.saturating_sub(latency));
        answer.with_context(|| format!("{method} {path}: no answer"))?
    }
}

#[derive(Default)]
struct Latencies(Vec<Duration>);

impl Latencies {
    /// A slow request also stands for those that were due while it waited. Otherwise a stall of
    /// any length would be a single sample, which no percentile shows.
    fn record(&mut self, mut latency: Duration) {
        self.0.push(latency);
        while latency >= 2 * INTERVAL {
            latency -= INTERVAL;
            self.0.push(latency);
        }
    }

    fn percentile(&mut self, percent: usize) -> Duration {
        match (self.0.len() * percent).div_ceil(100) {
            0 => Duration::ZERO,
            rank => *self.0.select_nth_unstable(rank - 1).1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_stall_shows_in_the_p99() {
        let mut latencies = Latencies::default();
        for _ in 0..900 {
            latencies.record(INTERVAL / 2);
        }
        assert_eq!(latencies.percentile(99), INTERVAL / 2);
        latencies.record(100 * INTERVAL);
        assert_eq!(latencies.percentile(99), 90 * INTERVAL);
        assert_eq!(latencies.percentile(100), 100 * INTERVAL);
    }
}
