//! A quiet org beside each way in which another org can load the server.
//!
//! To add a case, write a function that loads the server through a [`Run`], and list it in
//! [`cases::CASES`].

mod cases;
mod client;
mod floods;
mod groups;
mod nats_port;
mod operator;
mod quiet;
mod quotas;
mod run;
mod timers;
mod waiting;

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use tokio::time::{sleep, timeout};

use self::cases::{CASES, Case};
use self::quiet::{Observed, Phase, QuietOrg};
use self::run::Run;
use super::{Sample, Scale};
use crate::Options;
use crate::server::{Server, ServerKind};

/// The name that selects every case.
pub(crate) const GROUP: &str = "neighbours";

const SETTLING_TIME: Duration = Duration::from_secs(2);
const IDLE_TIME: Duration = Duration::from_secs(2);
/// A case is cut off after this long, so that a stalled server cannot hold up the table.
const CASE_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_SLOWDOWN: u32 = 5;
/// A p99 up to this is within the bound, however fast the idle server was.
const MIN_LATENCY_BOUND: Duration = Duration::from_millis(10);
const MAX_MEMORY: u64 = 300 << 20;

const HEADING: &str = "\
| Beside the quiet org | Idle p99 | p99 | Slowest | Errors | Peak memory | Bound | Notes |
|---|---|---|---|---|---|---|---|";

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    [GROUP]
        .into_iter()
        .chain(CASES.iter().map(|case| case.name))
}

/// Prints a line for each case that `options` names. An error of the quiet org, or a case that
/// does not finish, fails the command once the table is complete. Latency and memory never do.
pub(crate) async fn measure(options: &Options) -> Result<()> {
    println!("\n{HEADING}");
    let mut failed = Vec::new();
    for case in CASES {
        if options.names(GROUP) || options.names(case.name) {
            let outcome = measure_case(case, options).await.context(case.name)?;
            println!("{}", outcome.line(case.title));
            if outcome.quiet.errors > 0 || !outcome.is_finished {
                failed.push(case.name);
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

async fn measure_case(case: &Case, options: &Options) -> Result<Outcome> {
    let server = Server::start_with(ServerKind::Buslane, options, Some(case.config)).await?;
    // What the last case left for the disk to do would slow the idle server, and so widen the bound.
    rustix::fs::syncfs(std::fs::File::open(&options.data_dir)?)?;
    sleep(SETTLING_TIME.div_f64(options.shrink.get() as f64)).await;
    let quiet = QuietOrg::start(&server, case.quiet_topic).await?;
    let run = Run::new(&server, &quiet, Scale(options.shrink))?;
    sleep(run.duration(IDLE_TIME)).await;

    quiet.set_phase(Phase::Loaded);
    let loaded = timeout(CASE_TIMEOUT, (case.load)(&run)).await;
    let loaded = loaded.with_context(|| format!("cut off after {CASE_TIMEOUT:?}"));
    let loaded = loaded.and_then(|finished| finished);
    if let Err(error) = &loaded {
        run.note(format!("{error:#}"));
    }
    let (mut notes, missed_targets) = run.finish();
    let quiet = quiet.stop()?;
    notes.extend(quiet.first_error.clone());
    Ok(Outcome {
        quiet,
        peak_memory: server.peak_resident_bytes()?,
        is_finished: loaded.is_ok(),
        missed_targets,
        notes,
    })
}

struct Outcome {
    quiet: Observed,
    peak_memory: u64,
    is_finished: bool,
    /// The case's own targets, beyond the bound that all share.
    missed_targets: Vec<&'static str>,
    notes: Vec<String>,
}

impl Outcome {
    fn verdict(&self) -> String {
        let latency_bound = MIN_LATENCY_BOUND.max(self.quiet.idle_p99 * MAX_SLOWDOWN);
        let checks = [
            ("errors", self.quiet.errors == 0),
            ("p99", self.quiet.loaded_p99 <= latency_bound),
            ("memory", self.peak_memory < MAX_MEMORY),
            ("unfinished", self.is_finished),
        ];
        let broken = checks.iter().filter(|(_, holds)| !holds);
        let mut broken: Vec<_> = broken.map(|(name, _)| *name).collect();
        broken.extend(&self.missed_targets);
        match broken.is_empty() {
            true => "holds".into(),
            false => format!("**broken:** {}", broken.join(", ")),
        }
    }

    fn line(&self, title: &str) -> String {
        let milliseconds = |time: Duration| format!("{:.1} ms", time.as_secs_f64() * 1e3);
        let cells = [
            title.into(),
            milliseconds(self.quiet.idle_p99),
            milliseconds(self.quiet.loaded_p99),
            milliseconds(self.quiet.slowest),
            self.quiet.errors.to_string(),
            Sample::Memory(self.peak_memory).to_string(),
            self.verdict(),
            self.notes.join("; "),
        ];
        format!("| {} |", cells.join(" | "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(idle_ms: u64, loaded_ms: u64, errors: u64, mebibytes: u64) -> String {
        let outcome = Outcome {
            quiet: Observed {
                idle_p99: Duration::from_millis(idle_ms),
                loaded_p99: Duration::from_millis(loaded_ms),
                errors,
                ..Observed::default()
            },
            peak_memory: mebibytes << 20,
            is_finished: true,
            missed_targets: Vec::new(),
            notes: Vec::new(),
        };
        outcome.verdict()
    }

    #[test]
    fn the_latency_bound_is_five_times_idle_but_at_least_ten_milliseconds() {
        assert_eq!(verdict(1, 10, 0, 299), "holds");
        assert_eq!(verdict(1, 11, 0, 299), "**broken:** p99");
        assert_eq!(verdict(4, 20, 0, 299), "holds");
        assert_eq!(verdict(4, 21, 1, 300), "**broken:** errors, p99, memory");
    }
}
