//! `/metrics`, in Prometheus's text format. Every label value is one of the program's own constants,
//! so none needs escaping. `docs/monitoring.md` lists the series.

use std::fmt::{Display, Write as _};
use std::sync::Arc;
use std::time::{Duration, Instant};

use buslane_api::{Metrics, Quota};
use buslane_bus::Bus;
use buslane_node::{Handle, Statistics};
use buslane_queue::{Backlog, Queue};
use tokio::sync::Mutex;
use tokio::time::timeout;

/// A scrape leaves out what the bus has not told it by then.
const PATIENCE: Duration = Duration::from_secs(2);
/// The backlog is counted again only after this many times as long as counting it took.
const BACKLOG_REST: u32 = 20;

pub(super) struct Sources {
    pub(super) bus: Bus,
    pub(super) own_node: Option<Handle>,
    queue: Queue,
    api: Metrics,
    /// The last count, and until when it stands.
    backlog: Arc<Mutex<Option<(Backlog, Instant)>>>,
}

impl Sources {
    pub(super) fn new(bus: Bus, own_node: Option<Handle>, queue: Queue, api: Metrics) -> Self {
        Self {
            bus,
            own_node,
            queue,
            api,
            backlog: Arc::default(),
        }
    }

    /// A task of its own, so that a count which is too slow for one scrape serves the next.
    async fn backlog(&self) -> Option<Backlog> {
        self.bus.health().ok()?;
        let (mut last, queue) = (self.backlog.clone().lock_owned().await, self.queue.clone());
        let count = async move {
            let began = Instant::now();
            if last.is_none_or(|(_, until)| until <= began) {
                let backlog = queue.backlog().await.ok()?;
                *last = Some((backlog, began + began.elapsed() * BACKLOG_REST));
            }
            last.map(|(backlog, _)| backlog)
        };
        tokio::spawn(count).await.ok()?
    }

    async fn statistics(&self) -> Option<Statistics> {
        self.own_node.as_ref()?.statistics().await.ok()
    }
}

/// `sources` is `None` until the server has started.
pub(super) async fn render(sources: Option<&Sources>, is_ready: bool) -> String {
    let mut page = Page::default();
    page.family("build_info", "gauge", "The release.");
    page.sample(
        "build_info",
        concat!("version=\"", env!("CARGO_PKG_VERSION"), "\""),
        1,
    );
    page.gauge("ready", "Whether /readyz answers 200.", is_ready.into());
    let Some(sources) = sources else {
        return page.0;
    };
    let (backlog, statistics) = tokio::join!(
        timeout(PATIENCE, sources.backlog()),
        timeout(PATIENCE, sources.statistics())
    );
    api(&mut page, &sources.api);
    page.counter(
        "queue_dead_letters_total",
        "Messages that this instance dead-lettered.",
        sources.queue.dead_lettered(),
    );
    if let Ok(Some(backlog)) = backlog {
        page.gauge(
            "queue_backlog_messages",
            "Messages that groups have yet to deliver.",
            backlog.waiting,
        );
        page.gauge(
            "queue_unsettled_messages",
            "Messages delivered and not settled.",
            backlog.unsettled,
        );
    }
    if let Ok(Some(statistics)) = statistics {
        node(&mut page, &statistics);
    }
    page.0
}

fn api(page: &mut Page, metrics: &Metrics) {
    let routes = metrics.routes();
    let labels = |route: &str, method: &str| format!(r#"route="{route}",method="{method}""#);
    let name = "http_requests_total";
    page.family(name, "counter", "Requests that the API answered.");
    for route in &routes {
        for (status, count) in &route.statuses {
            let labels = labels(&route.route, route.method);
            page.sample(name, &format!(r#"{labels},status="{status}""#), count);
        }
    }
    let name = "http_request_duration_seconds";
    page.family(name, "histogram", "From a request's head to its answer's.");
    for route in routes {
        let labels = labels(&route.route, route.method);
        page.histogram(name, &labels, route.durations, route.total_duration);
    }
    let name = "quota_refusals_total";
    page.family(name, "counter", "Requests that a quota refused.");
    for quota in Quota::ALL {
        page.sample(
            name,
            &format!(r#"quota="{}""#, quota.name()),
            metrics.refusals(*quota),
        );
    }
    page.gauge(
        "http_parked_requests",
        "Requests that are waiting.",
        metrics.parked_requests(),
    );
}

fn node(page: &mut Page, node: &Statistics) {
    for (name, help, value) in [
        (
            "stored_messages_total",
            "Messages stored.",
            node.messages_stored,
        ),
        (
            "stored_bytes_total",
            "Their headers and payloads.",
            node.bytes_stored,
        ),
        (
            "deliveries_total",
            "Deliveries, repeats included.",
            node.deliveries,
        ),
        (
            "damaged_messages_total",
            "Messages lost to damage.",
            node.damaged_messages,
        ),
    ] {
        page.counter(name, help, value);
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
        page.gauge(name, help, value);
    }
    let name = "sync_duration_seconds";
    page.family(name, "histogram", "The write and sync of each commit.");
    page.histogram(name, "", node.commits.buckets(), node.commits.sum());
}

/// It puts `buslane_` in front of every name.
#[derive(Default)]
struct Page(String);

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        writeln!(
            self.0,
            "# HELP buslane_{name} {help}\n# TYPE buslane_{name} {kind}"
        )
        .ok();
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        match labels {
            "" => writeln!(self.0, "buslane_{name} {value}").ok(),
            _ => writeln!(self.0, "buslane_{name}{{{labels}}} {value}").ok(),
        };
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, "counter", help);
        self.sample(name, "", value);
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, "gauge", help);
        self.sample(name, "", value);
    }

    fn histogram(
        &mut self,
        name: &str,
        labels: &str,
        buckets: impl IntoIterator<Item = (Option<Duration>, u64)>,
        sum: Duration,
    ) {
        let (separator, mut total) = (if labels.is_empty() { "" } else { "," }, 0);
        for (bound, count) in buckets {
            total += count;
            let bound = bound.map_or("+Inf".to_owned(), |bound| bound.as_secs_f64().to_string());
            self.sample(
                &format!("{name}_bucket"),
                &format!(r#"{labels}{separator}le="{bound}""#),
                total,
            );
        }
        self.sample(&format!("{name}_sum"), labels, sum.as_secs_f64());
        self.sample(&format!("{name}_count"), labels, total);
    }
}
