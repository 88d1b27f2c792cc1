//! `/metrics`. The API, the queue and the node keep their own counters, and a scrape encodes a
//! snapshot of them. `docs/monitoring.md` lists the series.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use buslane_api::{Metrics, Quota};
use buslane_bus::Bus;
use buslane_gateway::Gateway;
use buslane_gateway::operator::{OrgReport, Sort};
use buslane_node::{Handle, Statistics};
use buslane_queue::{Backlog, Queue};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{Counter, Gauge, Histogram, Info};
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;
use tokio::time::timeout;

/// A scrape leaves out the figures that the bus has not supplied by then.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(2);
/// A count is reused for this many times as long as it took.
const CACHE_FACTOR: u32 = 20;

pub(super) struct Sources {
    pub(super) bus: Bus,
    pub(super) own_node: Option<Handle>,
    queue: Queue,
    api: Metrics,
    /// Whom to ask for the largest orgs, and for how many.
    largest: (Gateway, usize),
    backlog: Cached<Backlog>,
    orgs: Cached<Vec<OrgReport>>,
}

/// The last count, and when it expires.
type Cached<T> = Arc<Mutex<Option<(T, Instant)>>>;

impl Sources {
    pub(super) fn new(
        (bus, own_node): (Bus, Option<Handle>),
        queue: Queue,
        api: Metrics,
        largest: (Gateway, usize),
    ) -> Self {
        Self {
            bus,
            own_node,
            queue,
            api,
            largest,
            backlog: Arc::default(),
            orgs: Arc::default(),
        }
    }

    /// A task of its own, so that a count which is too slow for one scrape serves the next.
    async fn cached<T: Clone + Send + 'static>(
        &self,
        cache: &Cached<T>,
        count: impl Future<Output = Option<T>> + Send + 'static,
    ) -> Option<T> {
        self.bus.health().ok()?;
        let mut last = cache.clone().lock_owned().await;
        let counting = async move {
            let began = Instant::now();
            if last.as_ref().is_none_or(|(_, until)| *until <= began) {
                *last = Some((count.await?, began + began.elapsed() * CACHE_FACTOR));
            }
            last.as_ref().map(|(counted, _)| counted.clone())
        };
        tokio::spawn(counting).await.ok()?
    }

    async fn backlog(&self) -> Option<Backlog> {
        let queue = self.queue.clone();
        let count = async move { queue.backlog().await.ok() };
        self.cached(&self.backlog, count).await
    }

    async fn orgs(&self) -> Option<Vec<OrgReport>> {
        let (gateway, most) = Some(self.largest.clone()).filter(|(_, most)| *most > 0)?;
        let count = async move {
            Some(
                gateway
                    .operator()
                    .list(Sort::Disk, 0, most)
                    .await
                    .ok()?
                    .orgs,
            )
        };
        self.cached(&self.orgs, count).await
    }

    async fn statistics(&self) -> Option<Statistics> {
        self.own_node.as_ref()?.statistics().await.ok()
    }
}

/// The page in Prometheus's text format. `sources` is `None` until the server has started.
pub(super) async fn render(
    sources: Option<&Sources>,
    is_ready: bool,
) -> Result<String, fmt::Error> {
    let mut snapshot = Snapshot {
        is_ready,
        ..Snapshot::default()
    };
    if let Some(sources) = sources {
        let (orgs, backlog, node) = tokio::join!(
            timeout(SCRAPE_TIMEOUT, sources.orgs()),
            timeout(SCRAPE_TIMEOUT, sources.backlog()),
            timeout(SCRAPE_TIMEOUT, sources.statistics())
        );
        snapshot.api = Some(sources.api.clone());
        snapshot.dead_letters = Some(sources.queue.dead_lettered());
        snapshot.backlog = backlog.ok().flatten();
        snapshot.orgs = orgs.ok().flatten();
        snapshot.node = node.ok().flatten();
    }
    let (mut registry, mut page) = (Registry::with_prefix("buslane"), String::new());
    registry.register_collector(Box::new(snapshot));
    prometheus_text::encode(&mut page, &registry)?;
    Ok(page)
}

#[derive(Debug, Default)]
struct Snapshot {
    is_ready: bool,
    api: Option<Metrics>,
    dead_letters: Option<u64>,
    backlog: Option<Backlog>,
    node: Option<Statistics>,
    orgs: Option<Vec<OrgReport>>,
}

/// The encoder appends `_total` to a counter's name, and `_info` to an info metric's.
impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let page = &mut encoder;
        page.encode_descriptor("build", "The release.", None, Info)?
            .encode_info(&[("version", env!("CARGO_PKG_VERSION"))])?;
        let help = "Whether /readyz answers 200.";
        gauge(page, "ready", help, self.is_ready.into())?;
        if let Some(api) = &self.api {
            encode_api(page, api)?;
        }
        if let Some(count) = self.dead_letters {
            let help = "Messages that this instance dead-lettered.";
            counter(page, "queue_dead_letters", help, count)?;
        }
        if let Some(backlog) = &self.backlog {
            let help = "Messages that groups have yet to deliver.";
            gauge(page, "queue_backlog_messages", help, backlog.waiting)?;
            let help = "Messages delivered and not settled.";
            gauge(page, "queue_unsettled_messages", help, backlog.unsettled)?;
        }
        if let Some(orgs) = &self.orgs {
            encode_orgs(page, orgs)?;
        }
        if let Some(node) = &self.node {
            encode_node(page, node)?;
        }
        Ok(())
    }
}

fn encode_api(page: &mut DescriptorEncoder, metrics: &Metrics) -> fmt::Result {
    let routes = metrics.routes();
    let help = "Requests that the API answered.";
    let mut family = page.encode_descriptor("http_requests", help, None, Counter)?;
    for route in &routes {
        for (status, count) in &route.statuses {
            let status = status.to_string();
            let labels = [
                ("route", &*route.route),
                ("method", route.method),
                ("status", &status),
            ];
            encode_count(family.encode_family(&labels)?, *count)?;
        }
    }

    let help = "From a request's head to its answer's.";
    let mut family =
        page.encode_descriptor("http_request_duration_seconds", help, None, Histogram)?;
    for route in routes {
        let labels = [("route", &*route.route), ("method", route.method)];
        encode_durations(
            family.encode_family(&labels)?,
            route.durations,
            route.total_duration,
        )?;
    }

    let help = "Requests that a quota refused.";
    let mut family = page.encode_descriptor("quota_refusals", help, None, Counter)?;
    for quota in Quota::ALL {
        let labels = [("quota", quota.name())];
        encode_count(family.encode_family(&labels)?, metrics.refusals(*quota))?;
    }

    let help = "Times that an org's use was measured.";
    counter(
        page,
        "quota_measurements",
        help,
        metrics.quota_measurements(),
    )?;

    let help = "Tenants' NATS clients that are logged in.";
    gauge(page, "nats_connections", help, metrics.nats_connections())?;
    let help = "Requests that are waiting.";
    gauge(
        page,
        "http_parked_requests",
        help,
        metrics.parked_requests(),
    )
}

fn encode_orgs(page: &mut DescriptorEncoder, orgs: &[OrgReport]) -> fmt::Result {
    let mut encode = |name, help, value: &dyn Fn(&OrgReport) -> u64| {
        let mut family = page.encode_descriptor(name, help, None, Gauge)?;
        orgs.iter().try_for_each(|report| {
            let labels = [("org", report.org.as_str())];
            family.encode_family(&labels)?.encode_gauge(&value(report))
        })
    };
    let used = |quota: Quota| move |report: &OrgReport| report.usage[quota.name()];
    encode(
        "org_disk_bytes",
        "What an org holds on disk.",
        &used(Quota::DiskBytes),
    )?;
    encode(
        "org_memory_bytes",
        "What its memory streams take.",
        &used(Quota::MemoryBytes),
    )?;
    encode(
        "org_backlog_messages",
        "Messages that wait in its topics.",
        &|org| org.backlog,
    )?;
    encode("org_dead_letters", "Its dead letters that wait.", &|org| {
        org.dead_letters
    })?;
    encode(
        "org_failing",
        "Its failing triggers, bindings and schedules.",
        &|org| org.failing,
    )
}

fn encode_node(page: &mut DescriptorEncoder, node: &Statistics) -> fmt::Result {
    for (name, help, value) in [
        ("stored_messages", "Messages stored.", node.messages_stored),
        (
            "stored_bytes",
            "Their headers and payloads.",
            node.bytes_stored,
        ),
        (
            "deliveries",
            "Deliveries, repeats included.",
            node.deliveries,
        ),
        (
            "damaged_messages",
            "Messages lost to damage.",
            node.damaged_messages,
        ),
    ] {
        counter(page, name, help, value)?;
    }
    for (name, help, value) in [
        (
            "broker_connections",
            "Clients on the broker port.",
            node.connections,
        ),
        ("streams", "Streams, buckets and topics.", node.streams),
        ("consumers", "Consumers and groups.", node.consumers),
        ("messages", "Messages that streams hold.", node.messages),
        (
            "disk_used_bytes",
            "The size of the store's log.",
            node.disk_used,
        ),
        (
            "disk_free_bytes",
            "Free space on the store's disk.",
            node.disk_free,
        ),
        (
            "memory_stream_bytes",
            "What memory streams take.",
            node.memory_used,
        ),
    ] {
        gauge(page, name, help, value)?;
    }
    let help = "The write and sync of each commit.";
    let metric = page.encode_descriptor("sync_duration_seconds", help, None, Histogram)?;
    encode_durations(metric, node.commits.buckets(), node.commits.sum())
}

fn counter(page: &mut DescriptorEncoder, name: &str, help: &str, value: u64) -> fmt::Result {
    encode_count(page.encode_descriptor(name, help, None, Counter)?, value)
}

fn gauge(page: &mut DescriptorEncoder, name: &str, help: &str, value: u64) -> fmt::Result {
    page.encode_descriptor(name, help, None, Gauge)?
        .encode_gauge(&value)
}

fn encode_count(mut metric: MetricEncoder, count: u64) -> fmt::Result {
    metric.encode_counter::<NoLabelSet, u64, u64>(&count, None)
}

/// Each bucket is an upper bound, which the last one lacks, and a count that is not cumulative.
fn encode_durations(
    mut metric: MetricEncoder,
    buckets: impl IntoIterator<Item = (Option<Duration>, u64)>,
    sum: Duration,
) -> fmt::Result {
    let seconds =
        |bound: Option<Duration>| bound.map_or(f64::INFINITY, |bound| bound.as_secs_f64());
    let buckets = buckets
        .into_iter()
        .map(|(bound, count)| (seconds(bound), count));
    let buckets: Vec<_> = buckets.collect();
    let count = buckets.iter().map(|(_, count)| count).sum();
    metric.encode_histogram::<NoLabelSet>(sum.as_secs_f64(), count, &buckets, None)
}
