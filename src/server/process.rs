//! What `serve` needs of the process it runs in: logs and file descriptors.

use std::io::{self, IsTerminal as _};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::layer::SubscriberExt as _;
use tracing_subscriber::util::SubscriberInitExt as _;

use super::json_log::JsonLines;
use crate::settings::serve::LogFormat;

pub(super) fn start_logging(filter: &str, format: LogFormat) {
    // The NATS client logs seed URLs and whole messages, so it speaks only when named.
    let filter = EnvFilter::new(format!("async_nats=off,{filter}"));
    if format == LogFormat::Json {
        return tracing_subscriber::registry()
            .with(JsonLines)
            .with(filter)
            .init();
    }
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .log_internal_errors(false)
        .init();
}

/// Raises the soft limit on open files as far as allowed, and returns the limit now in force.
pub(super) fn raise_open_file_limit() -> usize {
    /// The most that macOS grants when it reports no hard limit.
    const MODEST: u64 = 10_240;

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
    let mut candidates = maximum.into_iter().chain([MODEST]);
    let limit = candidates.find(is_granted).unwrap_or(current);
    usize::try_from(limit).unwrap_or(usize::MAX)
}
