//! Measuring what an org holds on the bus.

use std::collections::HashSet;

use buslane_bus::wire::jetstream::StorageType;
use buslane_bus::{HoldingKind, Org};
use buslane_queue::{Error, Queue};

use super::Quota;
use super::shared::Shared;

/// The quotas that are measured: all before [`Quota::ParkedRequests`].
pub(super) const MEASURED: usize = Quota::ParkedRequests as usize;

#[derive(Default)]
pub(super) struct Measurement {
    pub(super) used: [u64; MEASURED],
    /// The physical names of the org's memory streams.
    pub(super) in_memory: HashSet<String>,
}

pub(super) async fn measure_usage(shared: &Shared, org: &Org) -> Result<Measurement, Error> {
    let mut measurement = Measurement::default();
    let mut add = |quota: Quota, amount| measurement.used[quota as usize] += amount;
    for holding in shared.bus.jetstream().holdings(org).await? {
        let state = &holding.info.state;
        if holding.info.config.storage == StorageType::Memory {
            add(Quota::MemoryBytes, state.bytes);
            measurement.in_memory.insert(holding.stream.to_string());
        } else {
            add(Quota::DiskBytes, state.bytes);
        }
        add(Quota::Consumers, state.consumer_count);
        match holding.kind {
            HoldingKind::Stream => add(Quota::Streams, 1),
            HoldingKind::Bucket => add(Quota::Buckets, 1),
            _ => add(Quota::Topics, Queue::is_topic(&holding).into()),
        }
    }
    if let Some(triggers) = &shared.triggers {
        add(
            Quota::Triggers,
            triggers.list(org, 0, 1).await?.total as u64,
        );
    }
    Ok(measurement)
}
