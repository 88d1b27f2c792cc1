//! Measuring what an org holds on the bus.

use std::collections::HashSet;

use buslane_bus::wire::jetstream::StorageType;
use buslane_bus::{HoldingKind, Org};
use buslane_queue::{Error, Queue};

use super::{Common, Quota};

/// The quotas that a survey measures: all before [`Quota::ParkedRequests`].
pub(super) const MEASURED: usize = Quota::ParkedRequests as usize;

#[derive(Default)]
pub(super) struct Survey {
    pub(super) used: [u64; MEASURED],
    /// The physical names of the org's memory streams.
    pub(super) in_memory: HashSet<String>,
}

pub(super) async fn survey(common: &Common, org: &Org) -> Result<Survey, Error> {
    let mut survey = Survey::default();
    let mut add = |quota: Quota, amount| survey.used[quota as usize] += amount;
    for holding in common.bus.jetstream().holdings(org).await? {
        let state = &holding.info.state;
        if holding.info.config.storage == StorageType::Memory {
            add(Quota::MemoryBytes, state.bytes);
            survey.in_memory.insert(holding.stream.to_string());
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
    if let Some(triggers) = &common.triggers {
        add(
            Quota::Triggers,
            triggers.list(org, 0, 1).await?.total as u64,
        );
    }
    Ok(survey)
}
