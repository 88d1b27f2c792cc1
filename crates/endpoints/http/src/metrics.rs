//! What the API counts for the operator. Recording a request takes one shared lock and no allocation.
//!
//! Every label comes from a fixed set: a route's pattern, five methods, a status, a quota's name.
//! None is an org or anything else that a tenant chooses.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::http::{Method, StatusCode};
use buslane_gateway::{Quota, QuotaMetrics};
use parking_lot::RwLock;

const METHODS: [&str; 5] = ["GET", "POST", "PUT", "DELETE", "other"];
const STATUSES: usize = 600;
const BOUNDS_IN_MICROSECONDS: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 5_000_000, 30_000_000, 60_000_000,
];

/// The API's counters, from zero at start. Clones share them.
#[derive(Clone, Default)]
pub struct Metrics(Arc<Counters>);

#[derive(Default)]
struct Counters {
    /// For each method, by route.
    series: RwLock<[BTreeMap<String, Series>; METHODS.len()]>,
    quotas: QuotaMetrics,
}

struct Series {
    statuses: Box<[AtomicU64; STATUSES]>,
    durations: [AtomicU64; BOUNDS_IN_MICROSECONDS.len() + 1],
    microseconds: AtomicU64,
}

/// The requests that one route has answered for one method.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RouteStatistics {
    /// The route's pattern, or `unknown`.
    pub route: String,
    /// `GET`, `POST`, `PUT`, `DELETE` or `other`.
    pub method: &'static str,
    /// Each status that was given, and how often.
    pub statuses: Vec<(u16, u64)>,
    /// Each bucket's upper bound and its own count, in order. The last has no bound.
    pub durations: Vec<(Option<Duration>, u64)>,
    /// The time that they took together.
    pub total_duration: Duration,
}

impl Metrics {
    /// Every route and method that has answered.
    pub fn routes(&self) -> Vec<RouteStatistics> {
        let series = self.0.series.read();
        let mut all = Vec::new();
        for (method, routes) in METHODS.into_iter().zip(&*series) {
            all.extend(
                routes
                    .iter()
                    .map(|(route, series)| series.read(route, method)),
            );
        }
        all
    }

    /// How many requests a quota has refused, over all orgs.
    pub fn refusals(&self, quota: Quota) -> u64 {
        self.0.quotas.refusals(quota)
    }

    /// How many clients are logged in on the NATS port now, over all orgs.
    pub fn nats_connections(&self) -> u64 {
        self.0.quotas.nats_connections()
    }

    /// How many requests are parked now, over all orgs.
    pub fn parked_requests(&self) -> u64 {
        self.0.quotas.parked_requests()
    }

    /// How often an org's use has been measured for its quotas.
    pub fn quota_measurements(&self) -> u64 {
        self.0.quotas.measurements()
    }

    pub(crate) fn with_quotas(quotas: QuotaMetrics) -> Self {
        let series = RwLock::default();
        Self(Arc::new(Counters { series, quotas }))
    }

    pub(crate) fn quotas(&self) -> &QuotaMetrics {
        &self.0.quotas
    }

    /// Counts a request. `route` must come from a fixed set.
    pub fn record(&self, method: &Method, route: &str, status: StatusCode, took: Duration) {
        let method = METHODS.iter().position(|known| *known == method.as_str());
        let method = method.unwrap_or(METHODS.len() - 1);
        if let Some(series) = self.0.series.read()[method].get(route) {
            return series.record(status, took);
        }
        let mut series = self.0.series.write();
        let new = series[method].entry(route.to_owned());
        new.or_insert_with(Series::new).record(status, took);
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Metrics").finish_non_exhaustive()
    }
}

impl Series {
    fn new() -> Self {
        Self {
            statuses: Box::new([const { AtomicU64::new(0) }; STATUSES]),
            durations: Default::default(),
            microseconds: AtomicU64::new(0),
        }
    }

    fn record(&self, status: StatusCode, took: Duration) {
        let microseconds = took.as_micros() as u64;
        let bucket = BOUNDS_IN_MICROSECONDS.partition_point(|bound| *bound < microseconds);
        self.durations[bucket].fetch_add(1, Relaxed);
        self.microseconds.fetch_add(microseconds, Relaxed);
        self.statuses[usize::from(status.as_u16()).min(STATUSES - 1)].fetch_add(1, Relaxed);
    }

    fn read(&self, route: &str, method: &'static str) -> RouteStatistics {
        let load = |count: &AtomicU64| count.load(Relaxed);
        let statuses = (0..).zip(self.statuses.iter().map(load));
        let bounds = BOUNDS_IN_MICROSECONDS.map(|bound| Some(Duration::from_micros(bound)));
        let durations = self.durations.iter().map(load);
        RouteStatistics {
            route: route.to_owned(),
            method,
            statuses: statuses.filter(|(_, count)| *count > 0).collect(),
            durations: bounds.into_iter().chain([None]).zip(durations).collect(),
            total_duration: Duration::from_micros(load(&self.microseconds)),
        }
    }
}
