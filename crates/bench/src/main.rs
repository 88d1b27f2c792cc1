//! Measures buslane beside a baseline server. Run it with `scripts/benchmark`.
//!
//! Each run gets a new server and an empty directory, the two servers take turns, and both get
//! the same load from one thread that checks every message. `docs/benchmarks.md` has the method.

mod http;
mod nats;
mod redis;
mod report;
mod rows;
mod server;
mod socket;
mod sqs;

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::rows::growth::{self, Figures, GROWTH_ROWS, GrowthRow};
use crate::rows::{ROWS, Row, Sample, Scale, latency, neighbours, soak};
use crate::server::{Server, ServerKind};

#[derive(Parser)]
#[command(name = "scripts/benchmark", about)]
struct Options {
    /// The rows to measure; without any, all but the growth rows, the neighbours and the soak
    #[arg(value_parser = PossibleValuesParser::new(row_names()))]
    rows: Vec<String>,
    /// Runs for each row and server; the median is shown
    #[arg(long, default_value = "3")]
    runs: NonZeroU64,
    /// Divide every message and stream count by this, for a quick check
    #[arg(long, default_value = "1")]
    shrink: NonZeroU64,
    /// How long the soak lasts, before --shrink
    #[arg(long, default_value = "1200")]
    soak_seconds: u32,
    /// Where the servers keep their data; it must be on the disk to be measured
    #[arg(long, default_value = ".")]
    data_dir: PathBuf,
    /// Measure only a bound topic, on the broker that these TOML keys of a backend reach
    #[arg(long, value_name = "KEYS", conflicts_with = "rows")]
    backend: Option<String>,
    /// Compare every row with this other buslane program, in place of its usual baseline
    #[arg(long, value_name = "PROGRAM", conflicts_with = "backend")]
    against: Option<PathBuf>,
    /// The buslane program
    #[arg(long, env = "BUSLANE")]
    buslane: PathBuf,
    /// The nats-server program
    #[arg(long, env = "NATS_SERVER")]
    nats_server: PathBuf,
    /// The redis-server program
    #[arg(long, env = "REDIS_SERVER", default_value = "redis-server")]
    redis_server: PathBuf,
    /// The directory of ElasticMQ's jars
    #[arg(long, env = "ELASTICMQ", default_value = ".peers/elasticmq")]
    elasticmq: PathBuf,
}

impl Options {
    fn names(&self, name: &str) -> bool {
        self.rows.iter().any(|named| named == name)
    }

    fn buslane_program(&self, kind: ServerKind) -> &Path {
        match &self.against {
            Some(other) if kind == ServerKind::OtherBuslane => other,
            _ => &self.buslane,
        }
    }
}

fn row_names() -> impl Iterator<Item = &'static str> {
    let rows = ROWS.iter().map(|row| row.name);
    let growth_rows = GROWTH_ROWS.iter().map(|row| row.name);
    rows.chain([growth::GROUP])
        .chain(growth_rows)
        .chain([latency::EQUAL_RATES])
        .chain(neighbours::names())
        .chain([soak::NAME])
}

fn main() -> Result<()> {
    if std::env::var_os(http::BARE_SERVER_VARIABLE).is_some() {
        return http::serve_bare();
    }
    let options = Options::parse();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(measure(&options))
}

async fn measure(options: &Options) -> Result<()> {
    let is_neighbours = |name: &String| name.starts_with(neighbours::GROUP);
    let has_own_table = |name: &String| name == soak::NAME || is_neighbours(name);
    if options.rows.is_empty() || !options.rows.iter().all(has_own_table) {
        println!("{}", report::HEADING);
    }
    if let Some(table) = &options.backend {
        return rows::backend::measure(table, options).await;
    }
    for row in ROWS {
        if options.rows.is_empty() || options.names(row.name) {
            measure_row(row, options).await?;
        }
    }
    for row in GROWTH_ROWS {
        if options.names(growth::GROUP) || options.names(row.name) {
            measure_growth_row(row, options).await?;
        }
    }
    if options.names(growth::GROUP) || options.names(latency::EQUAL_RATES) {
        measure_equal_rates(options).await?;
    }
    if options.rows.iter().any(is_neighbours) {
        neighbours::measure(options).await?;
    }
    if options.names(soak::NAME) {
        let server = Server::start(ServerKind::Buslane, options).await?;
        let length = Duration::from_secs(options.soak_seconds.into());
        let soaked = soak::run(&server, length, Scale(options.shrink)).await;
        soaked.context(soak::NAME)?;
    }
    Ok(())
}

async fn measure_row(row: &Row, options: &Options) -> Result<()> {
    let run = async |server: &mut Server, scale| {
        Ok(vec![(row.title.into(), (row.run)(server, scale).await?)])
    };
    compare(row.name, row.baseline, options, run).await
}

async fn measure_growth_row(row: &GrowthRow, options: &Options) -> Result<()> {
    let run = async |server: &mut Server, scale| (row.run)(server, scale).await;
    compare(row.name, row.baseline, options, run).await
}

async fn measure_equal_rates(options: &Options) -> Result<()> {
    let baseline = ServerKind::NatsServer;
    let server = Server::start(baseline, options).await?;
    let maximum = Some(latency::maximum(&server, Scale(options.shrink)).await?);
    drop(server);
    let run =
        async |server: &mut Server, scale| latency::at_half_rate(server, scale, maximum).await;
    compare(latency::EQUAL_RATES, Some(baseline), options, run).await
}

/// Runs a workload on each server in turn, and prints a line for each of its figures.
async fn compare(
    name: &str,
    baseline: Option<ServerKind>,
    options: &Options,
    workload: impl AsyncFn(&mut Server, Scale) -> Result<Figures>,
) -> Result<()> {
    let other = options.against.as_ref().map(|_| ServerKind::OtherBuslane);
    let baseline = other.or(baseline);
    let run = async |kind| {
        let figures = async {
            let mut server = Server::start(kind, options).await?;
            workload(&mut server, Scale(options.shrink)).await
        };
        let figures = figures.await.with_context(|| format!("{name} on {kind}"))?;
        let samples: Vec<_> = figures
            .iter()
            .map(|(_, sample)| sample.to_string())
            .collect();
        eprintln!("{name} on {kind}: {}", samples.join("; "));
        anyhow::Ok(figures)
    };
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..options.runs.get() {
        ours.push(run(ServerKind::Buslane).await?);
        if let Some(baseline) = baseline {
            theirs.push(run(baseline).await?);
        }
    }
    for (index, (title, _)) in ours[0].iter().enumerate() {
        let column =
            |runs: &[Figures]| -> Vec<Sample> { runs.iter().map(|run| run[index].1).collect() };
        println!(
            "{}",
            report::line(title, baseline, &column(&ours), &column(&theirs))
        );
    }
    Ok(())
}
