//! The server that `buslane serve` runs: its signals, and its shutdown.
//!
//! The API and the triggers finish their work, then the node commits and closes the store, and the
//! ops port goes last.

mod broker_address;
mod connections;
mod drain_body;
mod embedded;
mod hints;
mod http;
mod kafka;
mod metrics;
mod nats;
mod ops;
mod outside;
mod plan;
mod process;
mod reload;
mod socket;
mod sqs;
mod start;
mod tls;
mod write_timeout;

use std::io::{self, Write as _};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use buslane_gateway::identity::Issuers;
use buslane_node::Node;
use buslane_queue::Queue;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub(crate) use self::broker_address::BrokerAddress;
pub(crate) use self::outside::OutsideBus;
use self::plan::Plan;
use self::process::Logging;
use self::reload::Reloader;
pub(crate) use self::reload::Reread;
use self::start::start;
use crate::settings::Sections;
use crate::settings::serve::Options;
use crate::signals::StopSignals;

/// How long requests in flight get to finish: well inside the ten seconds that Docker allows.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// For the last spans to reach their collector.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn run(options: &Options, sections: Sections, reread: Reread) -> anyhow::Result<()> {
    let logging = Logging::start(&options.log_level, options.log_format);
    let traces = process::start_tracing()?;
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let outcome = runtime.block_on(async {
        let catch = || {
            let stop = StopSignals::catch_with(&[SignalKind::user_defined2(), SignalKind::quit()])?;
            io::Result::Ok((stop, signal(SignalKind::hangup())?, signal(SignalKind::user_defined1())?))
        };
        let (mut stop, mut hangup, mut reopen) = catch().context("cannot catch signals")?;
        let running = tokio::select! {
            started = start(options, sections, (reread, logging)) => started?,
            () = stop.next() => return Ok(()),
        };
        loop {
            tokio::select! {
                () = stop.next() => break,
                _ = hangup.recv() => {
                    let reloader = running.reloader.clone();
                    tokio::spawn(async move { reloader.reload().await });
                }
                _ = reopen.recv() => tracing::info!("SIGUSR1 is ignored: there is no log file to reopen"),
            }
        }
        running.stop(&mut stop).await;
        Ok(())
    });
    // A recovery or a name lookup may still be blocking a thread. Both are safe to abandon.
    runtime.shutdown_background();
    if let Some(Err(error)) = traces.map(|traces| traces.shutdown_with_timeout(EXPORT_TIMEOUT)) {
        tracing::warn!(%error, "the last spans were not exported");
    }
    outcome
}

/// `serve --check`: reads all that a start would, but takes no port, writes nothing and dials no bus.
pub(crate) fn check(options: &Options, mut sections: Sections) -> anyhow::Result<()> {
    Logging::start(&options.log_level, options.log_format);
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    runtime.block_on(async {
        Plan::check(options, &mut sections).await?;
        anyhow::Ok(Issuers::check(sections.issuers).await?)
    })?;
    writeln!(io::stdout(), "the settings are valid").context("cannot print the result")
}

struct Running {
    shutdown: CancellationToken,
    /// Those that tenants use.
    ports: JoinSet<()>,
    queue: Queue,
    node: Option<Node>,
    reloader: Arc<Reloader>,
}

impl Running {
    /// A second signal skips the wait for requests, but never the closing of the store.
    async fn stop(mut self, signals: &mut StopSignals) {
        tracing::info!("stopping");
        self.node.iter().for_each(Node::announce_shutdown);
        self.shutdown.cancel();
        let work = async {
            while self.ports.join_next().await.is_some() {}
            self.queue.finished().await;
        };
        let drained = tokio::select! {
            drained = tokio::time::timeout(DRAIN_TIMEOUT, work) => drained.is_ok(),
            () = signals.next() => false,
        };
        if !drained {
            tracing::warn!("closing the connections that are still busy");
            self.ports.abort_all();
        }
        if let Some(node) = self.node {
            node.shutdown().await;
        }
        tracing::info!("stopped");
    }
}
