//! What `serve` needs of the process it runs in: logs and file descriptors.

use std::io::{self, IsTerminal as _};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing_subscriber::EnvFilter;

use crate::settings::serve::LogFormat;

pub(super) fn start_logging(filter: &str, format: LogFormat) {
    // The NATS client logs seed URLs and whole messages, so it is off unless the filter names it.
    let filter = EnvFilter::new(format!("async_nats=off,{filter}"));
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        .log_internal_errors(false);
    let has_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    match format {
        LogFormat::Text => logger.with_ansi(has_colour).init(),
        LogFormat::Json => logger
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .init(),
    }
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
