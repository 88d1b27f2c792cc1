//! Measuring what an org holds on the bus.

use buslane_bus::wire::jetstream::{StorageType, StreamConfig};
use buslane_bus::{Bus, Holding, HoldingKind, Org};
use buslane_queue::{Error, Queue};

use super::Quota;
use super::holders::Largest;
use super::pacer::FIXED_WORK;
use super::shared::Shared;

/// The work of finding an org's scratch namespaces, in streams.
const SCRATCH_LISTING_WORK: u64 = 250;
/// Counting a trigger or a schedule reads only its name.
const NAMES_PER_STREAM_OF_WORK: u64 = 10;

/// Which quota a stream's messages count against. The default is a plain file stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Placement {
    pub(super) is_in_memory: bool,
    /// What a cluster sets aside for the stream's `max_bytes`, which no other org can then use.
    /// The embedded node sets nothing aside.
    pub(crate) reserved_bytes: u64,
}

impl Placement {
    pub(crate) fn of_stream(bus: &Bus, config: &StreamConfig) -> Self {
        Self {
            is_in_memory: config.storage == StorageType::Memory,
            reserved_bytes: match bus.is_embedded() {
                true => 0,
                false => config.max_bytes.max(0).unsigned_abs(),
            },
        }
    }

    pub(crate) fn of_topic(storage: buslane_queue::Storage) -> Self {
        Self {
            is_in_memory: storage == buslane_queue::Storage::Memory,
            reserved_bytes: 0,
        }
    }

    pub(crate) fn quota(self) -> Quota {
        match self.is_in_memory {
            true => Quota::MemoryBytes,
            false => Quota::DiskBytes,
        }
    }
}

#[derive(Default)]
pub(crate) struct Measurement {
    /// By quota.
    pub(crate) used: [u64; Quota::ALL.len()],
    /// The streams and buckets whose placement is not the default, by physical name.
    pub(super) placements: Vec<(String, Placement)>,
    pub(super) has_memory_stream: bool,
    pub(super) largest: Largest,
    /// What it took, in streams.
    pub(super) work: u64,
}

impl Measurement {
    pub(crate) fn add(&mut self, quota: Quota, amount: u64) {
        let used = &mut self.used[quota as usize];
        *used = used.saturating_add(amount);
    }

    pub(crate) fn count(&mut self, bus: &Bus, holding: &Holding) {
        let (state, placement) = (
            &holding.info.state,
            Placement::of_stream(bus, &holding.info.config),
        );
        let bytes = match placement.is_in_memory {
            true => holding.memory_bytes(),
            false => state.bytes,
        };
        for (quota, bytes) in [
            (placement.quota(), bytes.max(placement.reserved_bytes)),
            (Quota::IndexBytes, holding.index_bytes()),
        ] {
            self.add(quota, bytes);
            self.largest.add(quota, bytes, holding);
        }
        self.add(Quota::Consumers, state.consumer_count);
        match holding.kind {
            HoldingKind::Stream => self.add(Quota::Streams, 1),
            HoldingKind::Bucket | HoldingKind::ObjectStore => self.add(Quota::Buckets, 1),
            _ => self.add(Quota::Topics, Queue::is_topic(holding).into()),
        }
        if holding.kind != HoldingKind::QueueSpace && placement != Placement::default() {
            self.placements
                .push((holding.stream.to_string(), placement));
        }
        self.has_memory_stream |= placement.is_in_memory;
        self.work += 1;
    }
}

/// `last_used` gives the counts that stand while the org's records are on a server that is down.
pub(super) async fn measure_usage(
    shared: &Shared,
    org: &Org,
    with_scratch: bool,
    last_used: impl Fn(Quota) -> u64,
) -> Result<Measurement, Error> {
    let (jetstream, mut measurement) = (shared.bus.jetstream(), Measurement::default());
    let mut namespaces = Vec::new();
    if with_scratch {
        namespaces = jetstream.scratch_namespaces(org).await?;
        measurement.work += SCRATCH_LISTING_WORK + FIXED_WORK * namespaces.len() as u64;
    }
    namespaces.push(org.clone());
    let (mut has_records, mut has_state) = (true, false);
    for namespace in &namespaces {
        for holding in jetstream.holdings(namespace).await? {
            measurement.count(&shared.bus, &holding);
            let is_records = holding.kind == HoldingKind::QueueSpace && !Queue::is_topic(&holding);
            has_records &= holding.is_reachable() || !is_records;
            has_state |= is_records;
            if is_records && holding.is_reachable() {
                let groups = shared
                    .queue
                    .count_cursor_groups(namespace, &holding.stream)
                    .await? as u64;
                measurement.add(Quota::Consumers, groups);
                measurement.work += groups / NAMES_PER_STREAM_OF_WORK;
            }
        }
    }
    if let Some(triggers) = &shared.triggers {
        let count = match has_records {
            true => triggers.list(org, 0, 1).await?.total as u64,
            false => last_used(Quota::Triggers),
        };
        measurement.add(Quota::Triggers, count);
        measurement.work += count / NAMES_PER_STREAM_OF_WORK;
    }
    if has_state {
        let count = match has_records {
            true => shared.queue.schedule_names(org).await?.len() as u64,
            false => last_used(Quota::Schedules),
        };
        measurement.add(Quota::Schedules, count);
        measurement.work += count / NAMES_PER_STREAM_OF_WORK;
    }
    Ok(measurement)
}
