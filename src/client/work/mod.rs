//! `buslane work`: a worker whose handler is a program.
//!
//! It leases only what it can start at once, and never abandons a poll, whose answer may be on
//! its way. So an orderly stop has nothing to hand back, and costs no message a delivery.

mod job;
mod lease;
mod program;
mod protocol;
mod stderr;
mod supervisor;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context as _, bail};
use clap::value_parser;
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::program::Program;
pub(crate) use self::supervisor::supervise;
use super::Session;
use super::arguments::milliseconds;
use super::message::Source;
use super::retry::Retry;
use crate::output;
use crate::settings::units;
use crate::signals::StopSignals;

/// An idle worker takes this long to stop.
const POLL_WAIT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "\
The command gets the payload on stdin, and the variables BUSLANE_TOPIC, BUSLANE_MESSAGE_ID, \
BUSLANE_DELIVERY_COUNT, BUSLANE_HEADERS (JSON) and, if there is one, BUSLANE_PARTITION_KEY.\nThe \
lease is extended while it runs. Exit status 0 acks the message. Any other retries it, \
until the group dead-letters it. The status and the end of stderr are kept as its last error.")]
pub(crate) struct Options {
    #[command(flatten)]
    source: Source,
    /// How many commands run at once
    #[arg(short, long, value_name = "COUNT", default_value_t = 1, value_parser = value_parser!(u16).range(1..=256))]
    concurrency: u16,
    /// Stop after this many messages, whatever became of them
    #[arg(short = 'n', long)]
    count: Option<NonZeroUsize>,
    /// Stop when no message is ready and no command is running
    #[arg(long)]
    drain: bool,
    /// The wait before a failed message is retried. It doubles each time, up to an hour
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = milliseconds)]
    backoff: u64,
    /// Kill a command that runs longer than this, and count it as failed
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// Give the command a JSON string's text, without quotes or escapes
    #[arg(long)]
    text: bool,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(super) async fn run(session: &Session, options: Options) -> anyhow::Result<()> {
    program::check(&options.command)?;
    let mut signals = StopSignals::catch().context("cannot catch signals")?;
    let suspension = SignalKind::from_raw(Signal::TSTP.as_raw());
    let mut suspensions = signal(suspension).context("cannot catch signals")?;
    let (program, reports) = (Program::start(&options.command).await)
        .context("cannot start the process that supervises the commands")?;
    let worker = Worker {
        session,
        program,
        options: &options,
        stop: CancellationToken::new(),
        abort: CancellationToken::new(),
    };
    let listening = async {
        signals.next().await;
        output::note("Stopping when the running commands end. A second signal kills them.");
        worker.stop.cancel();
        signals.next().await;
        worker.abort.cancel();
        std::future::pending().await
    };
    let supervising = async {
        worker.program.listen(reports, &worker.stop).await;
        worker.stop.cancel();
        std::future::pending().await
    };
    // A suspended worker extends no lease, so Ctrl-Z suspends the commands with it.
    let suspending = async {
        while suspensions.recv().await.is_some() {
            worker.program.signal_all(Signal::STOP);
            kill_process(getpid(), Signal::STOP).ok();
            worker.program.signal_all(Signal::CONT);
        }
        std::future::pending().await
    };
    tokio::select! {
        outcome = worker.serve() => outcome?,
        () = listening => {}
        () = supervising => {}
        () = suspending => {}
    }
    if worker.program.has_lost_supervisor() {
        return Err(program::lost_supervisor().into());
    }
    if worker.abort.is_cancelled() {
        bail!("interrupted");
    }
    Ok(())
}

struct Worker<'a> {
    session: &'a Session,
    options: &'a Options,
    program: Program,
    /// Take no more messages.
    stop: CancellationToken,
    /// Kill the running commands.
    abort: CancellationToken,
}

impl Worker<'_> {
    async fn serve(&self) -> anyhow::Result<()> {
        let (api, options) = (&self.session.api, self.options);
        let mut left = options.count.map_or(usize::MAX, NonZeroUsize::get);
        let mut running = FuturesUnordered::new();
        let mut retry = Retry::new(api);
        let mut outcome = Ok(());
        let mut has_started = false;
        while left > 0 && outcome.is_ok() && !self.stop.is_cancelled() {
            let free_slots = usize::from(options.concurrency) - running.len();
            if free_slots == 0 {
                outcome = running.next().await.unwrap_or(Ok(()));
                continue;
            }
            let may_end = options.drain && running.is_empty();
            let wait = if may_end || !has_started {
                Duration::ZERO
            } else {
                POLL_WAIT
            };
            let polled = {
                let mut poll = std::pin::pin!(async {
                    let leased = options.source.lease(api, free_slots.min(left), wait);
                    let leased = self.abort.run_until_cancelled(leased).await;
                    let leased = leased.unwrap_or(Ok(Vec::new()));
                    tokio::select! {
                        biased;
                        polled = retry.check(leased) => polled,
                        () = self.stop.cancelled() => Ok(None),
                    }
                });
                // The jobs make progress only while they are awaited.
                loop {
                    tokio::select! {
                        polled = &mut poll => break polled,
                        Some(ended) = running.next() => outcome = outcome.and(ended),
                    }
                }
            };
            match polled {
                Ok(Some(messages)) if messages.is_empty() && may_end => break,
                Ok(Some(messages)) => {
                    if !std::mem::replace(&mut has_started, true) {
                        let Source { topic, group, .. } = &options.source;
                        output::note(format_args!(
                            "Working on {topic} as the group {group}. Ctrl-C stops."
                        ));
                    }
                    left = left.saturating_sub(messages.len());
                    running.extend(messages.into_iter().map(|raw| job::run(self, raw)));
                }
                Ok(None) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        while let Some(ended) = running.next().await {
            outcome = outcome.and(ended);
        }
        outcome
    }
}
