//! What one org pays for the streams of all the others.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Figures, memory_at_rest};
use crate::http;
use crate::nats::{Connection, Message, Outbox};
use crate::rows::latency::percentile;
use crate::rows::streams::{PRELOAD_WINDOW, Target, store};
use crate::rows::{PAYLOAD_SIZE, Sample, Scale};
use crate::server::{Server, cpu_time};

const STREAMS_PATH: &str = "/v1/mq/stream";
/// Of the org that is measured.
const OWN_STREAMS: u64 = 10;
const IDLE_TIME: Duration = Duration::from_secs(5);

/// Gives each org the streams with these numbers, under their physical names, with a message each.
pub(super) async fn populate(server: &Server, orgs: u64, numbers: Range<u64>) -> Result<()> {
    let of_every_org = |number| {
        (0..orgs).map(move |org| Target {
            subject: format!("pub.org{org}.s{number}"),
            stream: format!("t-org{org}-S{number}"),
        })
    };
    let targets: Vec<_> = numbers.flat_map(of_every_org).collect();
    let create = |index, mut outbox: Outbox<'_>| {
        let Target { subject, stream } = &targets[index as usize];
        let config = json!({"name": stream, "subjects": [subject]}).to_string();
        let operation = format!("$JS.API.STREAM.CREATE.{stream}");
        outbox.request(operation.as_bytes(), index, config.as_bytes());
    };
    let check = |index, reply: &Message<'_>| {
        let info: Value = serde_json::from_slice(reply.payload).unwrap_or_default();
        info["config"]["name"] == targets[index as usize].stream
    };
    let count = targets.len() as u64;
    let mut connection = Connection::requester(&server.bus).await?;
    connection.pipeline(count, 256, create, check).await?;
    store(&mut connection, &targets, count, PRELOAD_WINDOW).await
}

/// The measured org's caller, with one request in flight.
struct Caller {
    connection: http::Connection,
    published: u64,
}

impl Caller {
    async fn call(&mut self, method: &str, path: &str, body: &str) -> Result<(Value, Duration)> {
        let begun = Instant::now();
        let answer = self.connection.call(method, path, body).await?;
        let elapsed = begun.elapsed();
        Ok((serde_json::from_slice(answer)?, elapsed))
    }

    async fn create(&mut self, name: &str) -> Result<Duration> {
        let body = json!({"name": name}).to_string();
        let (stream, elapsed) = self.call("POST", STREAMS_PATH, &body).await?;
        ensure!(stream["config"]["name"] == name, "not created: {stream}");
        Ok(elapsed)
    }

    async fn create_and_delete(&mut self) -> Result<Duration> {
        let elapsed = self.create("brief").await?;
        let path = format!("{STREAMS_PATH}/brief");
        self.connection.call("DELETE", &path, "").await?;
        Ok(elapsed)
    }

    async fn publish(&mut self) -> Result<Duration> {
        let body = json!({"subject": "own0", "data": ".".repeat(PAYLOAD_SIZE)}).to_string();
        let (receipt, elapsed) = self.call("POST", "/v1/pubsub/publish", &body).await?;
        self.published += 1;
        ensure!(receipt["seq"] == self.published, "not stored: {receipt}");
        Ok(elapsed)
    }

    async fn list(&mut self) -> Result<Duration> {
        let (list, elapsed) = self.call("GET", STREAMS_PATH, "").await?;
        ensure!(list["total"] == OWN_STREAMS, "the wrong streams: {list}");
        Ok(elapsed)
    }
}

async fn median(count: u64, mut call: impl AsyncFnMut() -> Result<Duration>) -> Result<Sample> {
    let mut times = Vec::new();
    for _ in 0..count {
        times.push(call().await?);
    }
    Ok(percentile(&mut times, 500))
}

async fn idle_load(server: &Server, time: Duration) -> Result<Sample> {
    // The store does its maintenance once after the last write.
    tokio::time::sleep(time).await;
    let (cpu_before, begun) = (cpu_time(server.process_id())?, Instant::now());
    tokio::time::sleep(time).await;
    let used = cpu_time(server.process_id())? - cpu_before;
    Ok(Sample::Load(used.div_duration_f64(begun.elapsed())))
}

pub(super) async fn streams(server: &Server, scale: Scale) -> Result<Figures> {
    let open = || http::Connection::open(&server.api, &server.token);
    let mut caller = Caller {
        connection: open().await?,
        published: 0,
    };
    for number in 0..OWN_STREAMS {
        caller.create(&format!("own{number}")).await?;
    }
    let mut figures = Figures::new();
    for (size, numbers) in [("10,000", 0..1), ("100,000", 1..10)] {
        populate(server, scale.of(10_000), numbers).await?;
        let memory = memory_at_rest(server, scale).await?;
        let idle = idle_load(server, scale.of_time(IDLE_TIME)).await?;
        // The server may have closed the old connection as idle.
        caller.connection = open().await?;
        let calls = scale.of(300);
        let publish = median(calls, async || caller.publish().await).await?;
        let create = median(calls, async || caller.create_and_delete().await).await?;
        let list = median(calls, async || caller.list().await).await?;
        figures.extend([
            (format!("{size} streams in 10,000 orgs: memory"), memory),
            (format!("{size} streams: CPU when idle"), idle),
            (format!("{size} streams: a publish"), publish),
            (format!("{size} streams: a create"), create),
            (format!("{size} streams: one org's listing"), list),
        ]);
    }
    Ok(figures)
}
