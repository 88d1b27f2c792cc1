//! What `serve` needs of the process it runs in: logs, traces and file descriptors.

use std::io::{self, IsTerminal as _};

use anyhow::Context as _;
use opentelemetry::global::BoxedTracer;
use opentelemetry::trace::TracerProvider as _;
use opentelemetry_sdk::Resource as Service;
use opentelemetry_sdk::trace::SdkTracerProvider;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing_subscriber::layer::SubscriberExt as _;
use tracing_subscriber::util::SubscriberInitExt as _;
use tracing_subscriber::{EnvFilter, Registry, reload};

use crate::settings::serve::LogFormat;
use crate::settings::variable;

pub(super) struct Logging(reload::Handle<EnvFilter, Registry>);

impl Logging {
    pub(super) fn start(filter: &str, format: LogFormat) -> Self {
        let (filter, handle) = reload::Layer::new(log_filter(filter));
        let registry = tracing_subscriber::registry().with(filter);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .log_internal_errors(false);
        let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        match format {
            LogFormat::Text => registry.with(lines.with_ansi(has_colour)).init(),
            LogFormat::Json => {
                let lines = lines.json().flatten_event(true).with_span_list(false);
                registry.with(lines).init();
            }
        }
        Self(handle)
    }

    pub(super) fn set_filter(&self, filter: &str) -> anyhow::Result<()> {
        self.0.reload(log_filter(filter)).context("--log-level")
    }
}

/// The NATS client logs seed URLs and whole messages, so it is off unless the filter names it.
fn log_filter(filter: &str) -> EnvFilter {
    EnvFilter::new(format!("async_nats=off,{filter}"))
}

/// Exports spans if OpenTelemetry's variables name a collector. Call it outside the runtime.
pub(super) fn start_tracing() -> anyhow::Result<Option<SdkTracerProvider>> {
    let names = [
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
        "OTEL_EXPORTER_OTLP_ENDPOINT",
    ];
    let Some(name) = names.into_iter().find(|name| variable(name).is_some()) else {
        return Ok(None);
    };
    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .build();
    let service = match variable("OTEL_SERVICE_NAME") {
        Some(_) => Service::builder(),
        None => Service::builder().with_service_name("buslane"),
    };
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter.with_context(|| format!("the variable {name}"))?)
        .with_resource(service.build())
        .build();
    buslane_queue::trace::export_with(BoxedTracer::new(Box::new(provider.tracer("buslane"))));
    Ok(Some(provider))
}

/// Raises the soft limit on open files as far as allowed, and returns the limit now in force.
pub(super) fn raise_open_file_limit() -> usize {
    /// The most that macOS grants when it reports no hard limit.
    const MACOS_LIMIT: u64 = 10_240;

    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let Some(current) = current else {
        return usize::MAX;
    };
    let is_granted = |&wanted: &u64| {
        let limit = Rlimit {
            current: Some(wanted),
            maximum,
        };
        wanted > current && setrlimit(Resource::Nofile, limit).is_ok()
    };
    let mut candidates = maximum.into_iter().chain([MACOS_LIMIT]);
    let limit = candidates.find(is_granted).unwrap_or(current);
    usize::try_from(limit).unwrap_or(usize::MAX)
}
