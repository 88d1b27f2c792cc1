//! What the operator allows an org, and how the configuration file says so.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use buslane_bus::Org;
use buslane_bus::coordination::OrgSettings;

/// The most triggers that the queue engine keeps for an org.
const MAX_TRIGGERS: u64 = 1000;
/// The most names that the bus lists at once.
const MAX_SCHEDULES: u64 = 100_000;

/// Something that an org has only so much of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Quota {
    /// Bytes in file streams, buckets and topics.
    DiskBytes,
    /// Bytes in memory streams and topics.
    MemoryBytes,
    /// Streams of `/v1/mq`.
    Streams,
    /// Topics, dead-letter topics included.
    Topics,
    /// Key-value buckets and object stores.
    Buckets,
    /// Consumers of streams, and groups of topics.
    Consumers,
    /// Triggers.
    Triggers,
    /// Requests that wait for a message or a reply, and event streams, on one instance.
    ParkedRequests,
    /// Requests a second on one instance, settling and deleting aside.
    RequestsPerSecond,
    /// Bytes that stay in the server's memory for an org's streams: their subjects and keys, dedup
    /// ids and unsettled deliveries, and the streams and consumers themselves.
    IndexBytes,
    /// Schedules.
    Schedules,
    /// Connections to the NATS port of one instance, over TCP and WebSocket.
    NatsConnections,
}

impl Quota {
    /// Every quota, in the order of their discriminants.
    pub const ALL: &[Self] = &[
        Self::DiskBytes,
        Self::MemoryBytes,
        Self::Streams,
        Self::Topics,
        Self::Buckets,
        Self::Consumers,
        Self::Triggers,
        Self::ParkedRequests,
        Self::RequestsPerSecond,
        Self::IndexBytes,
        Self::Schedules,
        Self::NatsConnections,
    ];

    /// Its key in the configuration file and at `/v1/usage`.
    pub fn name(self) -> &'static str {
        match self {
            Self::DiskBytes => "disk_bytes",
            Self::MemoryBytes => "memory_bytes",
            Self::Streams => "streams",
            Self::Topics => "topics",
            Self::Buckets => "buckets",
            Self::Consumers => "consumers",
            Self::Triggers => "triggers",
            Self::ParkedRequests => "parked_requests",
            Self::RequestsPerSecond => "requests_per_second",
            Self::IndexBytes => "index_bytes",
            Self::Schedules => "schedules",
            Self::NatsConnections => "nats_connections",
        }
    }

    /// The one with this [`Self::name`].
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|quota| quota.name() == name)
    }

    /// Whether it is a number of bytes.
    #[doc(hidden)]
    pub fn is_size(self) -> bool {
        matches!(self, Self::DiskBytes | Self::MemoryBytes | Self::IndexBytes)
    }

    /// The limit of an org for which the operator sets none. `None` is unlimited.
    pub fn built_in_limit(self) -> Option<u64> {
        match self {
            Self::DiskBytes => Some(64 << 30),
            Self::MemoryBytes | Self::IndexBytes => Some(1 << 30),
            Self::Streams | Self::Topics | Self::Buckets => Some(25_000),
            Self::Consumers => Some(100_000),
            Self::Triggers => Some(MAX_TRIGGERS),
            Self::Schedules | Self::NatsConnections => Some(1000),
            Self::ParkedRequests => Some(10_000),
            Self::RequestsPerSecond => None,
        }
    }

    /// Whether a value can be its limit.
    ///
    /// # Errors
    /// The rule that the value breaks.
    pub fn check(self, limit: Option<u64>) -> Result<(), &'static str> {
        match (self, limit) {
            (Self::Triggers, _) if limit.is_none_or(|most| most > MAX_TRIGGERS) => {
                Err("at most 1000")
            }
            (Self::Schedules, _) if limit.is_none_or(|most| most > MAX_SCHEDULES) => {
                Err("at most 100000")
            }
            (Self::RequestsPerSecond, Some(0)) => Err("at least 1"),
            _ => Ok(()),
        }
    }
}

/// The limits that the operator has set. `None` is unlimited.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Quotas {
    /// For every org, in place of the built-in limits.
    pub defaults: BTreeMap<Quota, Option<u64>>,
    /// For one org, in place of the defaults.
    pub orgs: HashMap<Org, BTreeMap<Quota, Option<u64>>>,
}

impl Quotas {
    /// What the operator has stored for an org comes first, then the org's table, then the defaults.
    pub(crate) fn limits(&self, org: &Org, stored: &OrgSettings) -> Limits {
        let own = self.orgs.get(org);
        Limits(std::array::from_fn(|index| {
            let quota = Quota::ALL[index];
            let set = (stored.quotas.get(quota.name()))
                .or(own.and_then(|own| own.get(&quota)))
                .or(self.defaults.get(&quota));
            let limit = set.copied().unwrap_or(quota.built_in_limit());
            AtomicU64::new(limit.unwrap_or(u64::MAX))
        }))
    }
}

/// One org's limits, which may be replaced while they are in use.
#[derive(Debug)]
pub(crate) struct Limits([AtomicU64; Quota::ALL.len()]);

impl Limits {
    /// `None` is unlimited.
    #[inline]
    pub(crate) fn get(&self, quota: Quota) -> Option<u64> {
        Some(self.max(quota)).filter(|most| *most < u64::MAX)
    }

    #[inline]
    pub(crate) fn max(&self, quota: Quota) -> u64 {
        self.0[quota as usize].load(Relaxed)
    }

    pub(super) fn replace(&self, new: &Self) {
        for (limit, quota) in self.0.iter().zip(Quota::ALL) {
            limit.store(new.max(*quota), Relaxed);
        }
    }
}
