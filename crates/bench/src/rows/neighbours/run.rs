//! What a case has to work with: the server, the noisy org, and ways to send its load.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};
use std::{fmt, io};

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use serde_json::Value;

use super::client::{self, Client};
use super::quiet::{Phase, QuietOrg};
use crate::http::Connection;
use crate::rows::Scale;
use crate::server::{Server, cpu_time};

const FLOOD_TIME: Duration = Duration::from_secs(5);
/// However far a run is shrunk, the quiet org gets a few cycles in.
const MIN_DURATION: Duration = Duration::from_millis(100);
/// How often a case checks a condition that it waits for.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Run<'a> {
    pub(super) server: &'a Server,
    quiet: &'a QuietOrg,
    scale: Scale,
    /// Of the org `noisy`.
    token: String,
    notes: RefCell<Vec<String>>,
    missed_targets: RefCell<Vec<&'static str>>,
}

/// When a flood ends.
#[derive(Clone, Copy)]
pub(super) enum Until {
    Sent(u64),
    Elapsed(Duration),
}

/// What became of a flood's requests.
pub(super) struct Totals {
    pub(super) accepted: u64,
    /// Answered 429 or 503, or not answered because the connection was closed.
    pub(super) refused: u64,
    /// The server's, which includes what it spent on the quiet org.
    cpu: Duration,
}

impl Totals {
    pub(super) fn cpu_per_request(&self) -> Duration {
        self.cpu
            .div_f64((self.accepted + self.refused).max(1) as f64)
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} accepted", self.accepted)?;
        match self.refused {
            0 => Ok(()),
            refused => write!(formatter, ", {refused} refused"),
        }
    }
}

impl<'a> Run<'a> {
    pub(super) fn new(server: &'a Server, quiet: &'a QuietOrg, scale: Scale) -> Result<Self> {
        Ok(Self {
            token: server.token_for("noisy")?,
            server,
            quiet,
            scale,
            notes: RefCell::default(),
            missed_targets: RefCell::default(),
        })
    }

    /// The notes, and the targets that were missed.
    pub(super) fn finish(self) -> (Vec<String>, Vec<&'static str>) {
        (self.notes.into_inner(), self.missed_targets.into_inner())
    }

    pub(super) fn note(&self, note: impl fmt::Display) {
        self.notes.borrow_mut().push(note.to_string());
    }

    pub(super) fn check_target(&self, name: &'static str, is_met: bool) {
        if !is_met {
            self.missed_targets.borrow_mut().push(name);
        }
    }

    pub(super) fn count(&self, full_size: u64) -> u64 {
        self.scale.of(full_size)
    }

    pub(super) fn duration(&self, full_size: Duration) -> Duration {
        self.scale.of_time(full_size).max(MIN_DURATION)
    }

    pub(super) fn flood_time(&self) -> Duration {
        self.duration(FLOOD_TIME)
    }

    pub(super) fn cpu_time(&self) -> Result<Duration> {
        cpu_time(self.server.process_id())
    }

    /// The part of one core that the server uses over the next `time`.
    pub(super) async fn cpu_share(&self, time: Duration) -> Result<f64> {
        let (before, begun) = (self.cpu_time()?, Instant::now());
        tokio::time::sleep(time).await;
        Ok((self.cpu_time()? - before).div_duration_f64(begun.elapsed()))
    }

    /// Runs what is no part of the load, while the quiet org sends nothing.
    pub(super) async fn unmeasured<T>(&self, work: impl Future<Output = T>) -> T {
        self.quiet.set_phase(Phase::Paused);
        let output = work.await;
        self.quiet.set_phase(Phase::Loaded);
        output
    }

    pub(super) fn request(&self, method: &str, path: &str, body: &str) -> String {
        client::request(&self.token, method, path, body)
    }

    pub(super) async fn connect(&self) -> Result<Connection> {
        Connection::open(&self.server.api, &self.token).await
    }

    /// One request of the noisy org, which must succeed.
    pub(super) async fn call(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        match self.connect().await?.call(method, path, body).await? {
            [] => Ok(Value::Null),
            answer => Ok(serde_json::from_slice(answer)?),
        }
    }

    /// Connects one at a time, so that the listener's backlog does not overflow.
    pub(super) async fn clients(&self, count: u64) -> Result<Vec<Client>> {
        let mut clients = Vec::new();
        for _ in 0..count {
            clients.push(Client::connect(&self.server.api).await?);
        }
        Ok(clients)
    }

    /// Sends the requests with the indexes 0, 1 and so on, each connection one at a time. A status
    /// that is neither a success nor a refusal for load means that the case itself is wrong.
    pub(super) async fn flood<Request: AsRef<str>>(
        &self,
        connections: u64,
        until: Until,
        request: impl Fn(u64) -> Request,
    ) -> Result<Totals> {
        let clients = self.clients(connections).await?;
        let (sent, accepted) = (Cell::new(0), Cell::new(0));
        let (cpu_before, begun) = (self.cpu_time()?, Instant::now());
        let is_over = || match until {
            Until::Sent(count) => sent.get() >= count,
            Until::Elapsed(time) => begun.elapsed() >= time,
        };
        let send = async |mut client: Client| {
            while !is_over() {
                let request = request(sent.replace(sent.get() + 1));
                match client.send(request.as_ref()).await {
                    Ok(200..300) => accepted.set(accepted.get() + 1),
                    Ok(429 | 503) => {}
                    Ok(status) => {
                        let line = request.as_ref().lines().next().unwrap_or_default();
                        bail!("{line:.80} was answered {status}");
                    }
                    Err(error) if error.is::<io::Error>() => {
                        client = Client::connect(&self.server.api).await?;
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        };
        try_join_all(clients.into_iter().map(send)).await?;
        Ok(Totals {
            accepted: accepted.get(),
            refused: sent.get() - accepted.get(),
            cpu: self.cpu_time()? - cpu_before,
        })
    }

    /// Sends one request over and over for the time of a flood.
    pub(super) async fn repeat(&self, connections: u64, request: &str) -> Result<Totals> {
        let until = Until::Elapsed(self.flood_time());
        self.flood(connections, until, |_| request).await
    }

    /// Sends `count` requests, which must all succeed.
    pub(super) async fn send_all<Request: AsRef<str>>(
        &self,
        connections: u64,
        count: u64,
        request: impl Fn(u64) -> Request,
    ) -> Result<()> {
        let totals = self.flood(connections, Until::Sent(count), request).await?;
        ensure!(totals.refused == 0, "the set-up had {totals}");
        Ok(())
    }
}

/// The body of a publish to the topic `noisy`, with a payload of about `size` bytes.
pub(super) fn publish_body(size: usize) -> String {
    format!(r#"{{"topic":"noisy","payload":"{}"}}"#, ".".repeat(size))
}

/// The body of a batch publish to the topic `noisy`.
pub(super) fn batch_body(messages: impl Iterator<Item = String>) -> String {
    let messages = messages.collect::<Vec<_>>().join(",");
    format!(r#"{{"topic":"noisy","messages":[{messages}]}}"#)
}

pub(super) const TOPIC: &str = "/v1/queue/topic/noisy";
pub(super) const PUBLISH: &str = "/v1/queue/publish";
pub(super) const PUBLISH_BATCH: &str = "/v1/queue/publish-batch";
pub(super) const CONSUME: &str = "/v1/queue/consume";
pub(super) const STREAMS: &str = "/v1/mq/stream";
pub(super) const STREAM_PUBLISH: &str = "/v1/pubsub/publish";
/// The most messages that one request may carry.
pub(super) const MAX_BATCH: u64 = 1000;
