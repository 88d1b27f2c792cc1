//! How cost grows. These workloads are slow to set up, so each run gives several figures.

mod checkpoints;
mod clients;
mod orgs;
mod stored;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use super::footprint::SETTLE_TIME;
use super::{Sample, Scale, latency};
use crate::server::Server;
use crate::server::ServerKind::{self, NatsServer};

/// The name that stands for all of them.
pub(crate) const GROUP: &str = "growth";

/// Titles and samples, the same titles in the same order on every run.
pub(crate) type Figures = Vec<(String, Sample)>;

pub(crate) struct GrowthRow {
    pub(crate) name: &'static str,
    /// `None` where buslane is compared with itself at another size.
    pub(crate) baseline: Option<ServerKind>,
    pub(crate) run: fn(&mut Server, Scale) -> LocalBoxFuture<'_, Result<Figures>>,
}

pub(crate) const GROWTH_ROWS: &[GrowthRow] = &[
    GrowthRow {
        name: "growth-messages",
        baseline: None,
        run: |server, scale| Box::pin(stored::messages(server, scale)),
    },
    GrowthRow {
        name: "growth-replay",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(stored::cold_replay(server, scale)),
    },
    GrowthRow {
        name: "growth-streams",
        baseline: None,
        run: |server, scale| Box::pin(orgs::streams(server, scale)),
    },
    GrowthRow {
        name: "growth-keys",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(stored::keys(server, scale)),
    },
    GrowthRow {
        name: "growth-checkpoint-streams",
        baseline: None,
        run: |server, scale| Box::pin(checkpoints::with_streams(server, scale)),
    },
    GrowthRow {
        name: "growth-checkpoint-keys",
        baseline: None,
        run: |server, scale| Box::pin(checkpoints::with_keys(server, scale)),
    },
    GrowthRow {
        name: "growth-subscriptions",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(clients::subscriptions(server, scale)),
    },
    GrowthRow {
        name: "growth-connections",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(clients::connections(server, scale)),
    },
    GrowthRow {
        name: "growth-publishers",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(clients::publishers(server, scale)),
    },
    GrowthRow {
        name: "growth-payloads",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(stored::payloads(server, scale)),
    },
    GrowthRow {
        name: "growth-latency",
        baseline: Some(NatsServer),
        run: |server, scale| Box::pin(latency::at_half_rate(server, scale, None)),
    },
];

async fn memory_at_rest(server: &Server, scale: Scale) -> Result<Sample> {
    tokio::time::sleep(scale.of_time(SETTLE_TIME)).await;
    Ok(Sample::Memory(server.resident_bytes()?))
}
