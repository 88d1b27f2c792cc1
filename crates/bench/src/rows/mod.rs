//! The workloads. To add one, write a function from a running server to a [`Sample`], and list it
//! in [`ROWS`].

pub(crate) mod backend;
mod cycle;
mod footprint;
pub(crate) mod growth;
mod interference;
mod jobs;
pub(crate) mod latency;
mod messaging;
mod nats_port;
pub(crate) mod neighbours;
mod queue;
mod schedules;
pub(crate) mod soak;
mod sqs;
mod streams;
mod tenant;

use std::fmt;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use crate::server::ServerKind::{
    self, BareHttp, ElasticMq, NatsServer, QueueApi, Redis, SyncingNatsServer,
};
use crate::server::{Server, cpu_time};

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    /// `None` for a workload that only buslane serves.
    pub(crate) baseline: Option<ServerKind>,
    pub(crate) run: fn(&mut Server, Scale) -> LocalBoxFuture<'_, Result<Sample>>,
}

pub(crate) const ROWS: &[Row] = &[
    Row {
        name: "queue",
        title: "`/v1/queue` publish, consume and ack, by 100, 4 workers",
        baseline: Some(Redis),
        run: |server, scale| Box::pin(cycle::run(server, scale.of(1_000_000), cycle::BATCHED)),
    },
    Row {
        name: "queue-single",
        title: "The same, one message at a time, 64 workers",
        baseline: Some(Redis),
        run: |server, scale| Box::pin(cycle::run(server, scale.of(100_000), cycle::SINGLY)),
    },
    Row {
        name: "sqs",
        title: "SQS send, receive and delete, by 10, 16 workers",
        baseline: Some(ElasticMq),
        run: |server, scale| Box::pin(sqs::run(server, scale.of(200_000), cycle::BY_TEN)),
    },
    Row {
        name: "sqs-api",
        title: "The same, beside `/v1/queue`",
        baseline: Some(QueueApi),
        run: |server, scale| Box::pin(sqs::run(server, scale.of(200_000), cycle::BY_TEN)),
    },
    Row {
        name: "sqs-single",
        title: "SQS, one message at a time, 64 workers",
        baseline: Some(ElasticMq),
        run: |server, scale| Box::pin(sqs::run(server, scale.of(30_000), cycle::SINGLY)),
    },
    Row {
        name: "sqs-single-api",
        title: "The same, beside `/v1/queue`",
        baseline: Some(QueueApi),
        run: |server, scale| Box::pin(sqs::run(server, scale.of(30_000), cycle::SINGLY)),
    },
    Row {
        name: "core",
        title: "Core, 1 publisher to 1 subscriber",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(messaging::fan_out(server, scale.of(10_000_000), 1)),
    },
    Row {
        name: "fan-out",
        title: "Core, fan-out to 8 (deliveries)",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(messaging::fan_out(server, scale.of(2_000_000), 8)),
    },
    Row {
        name: "request",
        title: "Request/reply, serial",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(messaging::request(server, scale.of(50_000))),
    },
    Row {
        name: "publish",
        title: "Acknowledged publish, 1,024 in flight",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(streams::publish(server, scale.of(1_500_000), 1024, 1)),
    },
    Row {
        name: "publish-streams",
        title: "The same over 100 streams",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(streams::publish(server, scale.of(1_500_000), 1024, 100)),
    },
    Row {
        name: "publish-64",
        title: "Acknowledged publish, 64 in flight",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(streams::publish(server, scale.of(500_000), 64, 1)),
    },
    Row {
        name: "publish-1",
        title: "Acknowledged publish, 1 in flight",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(streams::publish(server, scale.of(20_000), 1, 1)),
    },
    Row {
        name: "publish-1-synced",
        title: "The same, with both servers syncing",
        baseline: Some(SyncingNatsServer),
        run: |server, scale| Box::pin(streams::publish(server, scale.of(20_000), 1, 1)),
    },
    Row {
        name: "pull",
        title: "Pull by 256 and ack each",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(streams::pull(server, scale.of(1_000_000), 256)),
    },
    Row {
        name: "kv-get",
        title: "KV get, 64 in flight",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(streams::get_keys(server, scale.of(500_000), 64)),
    },
    Row {
        name: "kv-put",
        title: "KV put, 64 in flight",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(streams::put_keys(server, scale.of(300_000), 64)),
    },
    Row {
        name: "memory",
        title: "Memory, 10,000 streams with a consumer each",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(footprint::memory(server, scale.of(10_000))),
    },
    Row {
        name: "restart",
        title: "Restart after `kill -9` with those",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(footprint::restart(server, scale.of(10_000))),
    },
    Row {
        name: "tenant-core",
        title: "Tenant: core, 1 publisher to 1 subscriber",
        baseline: Some(NatsServer),
        run: |server, scale| {
            Box::pin(nats_port::as_tenant(server, async move |server| {
                messaging::fan_out(server, scale.of(10_000_000), 1).await
            }))
        },
    },
    Row {
        name: "tenant-request",
        title: "Tenant: request/reply, serial",
        baseline: Some(NatsServer),
        run: |server, scale| {
            Box::pin(nats_port::as_tenant(server, async move |server| {
                messaging::request(server, scale.of(50_000)).await
            }))
        },
    },
    Row {
        name: "tenant-publish",
        title: "Tenant: acknowledged publish, 1,024 in flight",
        baseline: Some(NatsServer),
        run: |server, scale| {
            Box::pin(nats_port::as_tenant(server, async move |server| {
                streams::publish(server, scale.of(1_500_000), 1024, 1).await
            }))
        },
    },
    Row {
        name: "tenant-pull",
        title: "Tenant: pull by 256 and ack each",
        baseline: Some(NatsServer),
        run: |server, scale| {
            Box::pin(nats_port::as_tenant(server, async move |server| {
                streams::pull(server, scale.of(1_000_000), 256).await
            }))
        },
    },
    Row {
        name: "tenant-connections",
        title: "Tenant: memory, 10,000 orgs with a client each",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(nats_port::connected(server, scale.of(10_000))),
    },
    Row {
        name: "http-publish",
        title: "Durable `/v1/pubsub/publish` with a JWT, 64 connections",
        baseline: Some(BareHttp),
        run: |server, scale| Box::pin(tenant::publish(server, scale.of(200_000), 64)),
    },
    Row {
        name: "queue-keyed",
        title: "The `/v1/queue` cycle by 100 with 1,000 keys, not ordered",
        baseline: None,
        run: |server, scale| Box::pin(jobs::keyed_cycle(server, scale.of(500_000), false)),
    },
    Row {
        name: "queue-ordered",
        title: "The same with 1,000 keys, ordered",
        baseline: None,
        run: |server, scale| Box::pin(jobs::keyed_cycle(server, scale.of(500_000), true)),
    },
    Row {
        name: "lookup-small",
        title: "A lookup by id among 10,000 messages, median",
        baseline: None,
        run: |server, scale| Box::pin(jobs::lookup(server, scale.of(10_000))),
    },
    Row {
        name: "lookup-large",
        title: "The same among 1,000,000",
        baseline: None,
        run: |server, scale| Box::pin(jobs::lookup(server, scale.of(1_000_000))),
    },
    Row {
        name: "queue-backlog",
        title: "Memory, a backlog of 1,000,000 messages",
        baseline: None,
        run: |server, scale| Box::pin(queue::backlog(server, scale.of(1_000_000))),
    },
    Row {
        name: "queue-delayed",
        title: "Memory, 100,000 delayed messages",
        baseline: None,
        run: |server, scale| Box::pin(queue::delayed(server, scale.of(100_000))),
    },
    Row {
        name: "schedules",
        title: "100,000 idle schedules, and p99 of 1,000 ticks at once",
        baseline: None,
        run: |server, scale| Box::pin(schedules::idle_and_due(server, scale)),
    },
    Row {
        name: "interference",
        title: "p99 of a quiet org's publishes, beside an org that floods and parks",
        baseline: None,
        run: |server, scale| Box::pin(interference::quiet_beside_flood(server, scale)),
    },
];

/// What every count is divided by.
#[derive(Clone, Copy)]
pub(crate) struct Scale(pub(crate) NonZeroU64);

impl Scale {
    fn of(self, count: u64) -> u64 {
        count.div_ceil(self.0.get())
    }

    fn of_time(self, time: Duration) -> Duration {
        time.div_f64(self.0.get() as f64)
    }
}

/// The result of one run.
#[derive(Clone, Copy)]
pub(crate) enum Sample {
    Rate {
        per_second: f64,
        cpu_micros: f64,
    },
    Memory(u64),
    Time(Duration),
    Latency(Duration),
    /// The part of one core that the server used.
    Load(f64),
    /// The part of one core that idle schedules use, and how late ticks are beside them.
    Schedules {
        idle_load: f64,
        late: Duration,
    },
    /// A latency on an idle server, and the same under another org's load.
    Interference {
        idle: Duration,
        loaded: Duration,
        flood_mebibytes_per_second: f64,
    },
}

impl Sample {
    /// A figure of which more is better.
    pub(crate) fn score(self) -> f64 {
        match self {
            Self::Rate { per_second, .. } => per_second,
            Self::Memory(bytes) => 1.0 / bytes as f64,
            Self::Time(time) | Self::Latency(time) => 1.0 / time.as_secs_f64(),
            Self::Schedules { late, .. } => 1.0 / late.as_secs_f64(),
            Self::Load(share) => 1.0 / share,
            Self::Interference { idle, loaded, .. } => idle.div_duration_f64(loaded),
        }
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Rate {
                per_second,
                cpu_micros,
            } => {
                match per_second {
                    1e6.. => write!(formatter, "{:.2}M/s", per_second / 1e6)?,
                    1e3.. => write!(formatter, "{:.1}k/s", per_second / 1e3)?,
                    _ => write!(formatter, "{per_second:.0}/s")?,
                }
                write!(formatter, ", {cpu_micros:.2} µs CPU")
            }
            Self::Memory(bytes) => write!(formatter, "{:.1} MiB", bytes as f64 / 1_048_576.0),
            Self::Time(time) => write!(formatter, "{:.3} s", time.as_secs_f64()),
            Self::Latency(time) => write!(formatter, "{:.3} ms", time.as_secs_f64() * 1e3),
            Self::Load(share) => write!(formatter, "{:.1}% of a core", share * 100.0),
            Self::Schedules { idle_load, late } => {
                let (idle, late) = (Self::Load(idle_load), Self::Time(late));
                write!(formatter, "{idle}; {late} late")
            }
            Self::Interference {
                idle,
                loaded,
                flood_mebibytes_per_second,
            } => write!(
                formatter,
                "{loaded:.2?} against {idle:.2?} idle ({:.1}×), flood {flood_mebibytes_per_second:.0} MiB/s",
                loaded.div_duration_f64(idle)
            ),
        }
    }
}

/// Times `work`, which moves `count` messages, by the clock and by the server's CPU.
async fn rate(
    server: &Server,
    count: u64,
    work: impl Future<Output = Result<()>>,
) -> Result<Sample> {
    rate_of(server.process_id(), count, work).await
}

async fn rate_of(
    process: u32,
    count: u64,
    work: impl Future<Output = Result<()>>,
) -> Result<Sample> {
    let (cpu_before, begun) = (cpu_time(process)?, Instant::now());
    work.await?;
    Ok(Sample::Rate {
        per_second: count as f64 / begun.elapsed().as_secs_f64(),
        cpu_micros: (cpu_time(process)? - cpu_before).as_secs_f64() * 1e6 / count as f64,
    })
}

const PAYLOAD_SIZE: usize = 128;

/// A payload that names its message at both ends, so that no other message can pass for it.
fn payload(index: u64) -> [u8; PAYLOAD_SIZE] {
    let mut payload = [b'.'; PAYLOAD_SIZE];
    payload[..8].copy_from_slice(&index.to_le_bytes());
    payload[PAYLOAD_SIZE - 8..].copy_from_slice(&index.to_be_bytes());
    payload
}
