//! A steady load that leaves almost nothing behind, so memory and disk use must stay level.
//!
//! The stream that is never read gets a message into every segment of the log. A store that could
//! only drop whole segments would keep all of them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::cycle::Seen;
use super::queue::{connect, ensure_settled, publish_batch, work_batch};
use super::streams::{Target, create_bucket, create_streams, replay, store_range};
use super::{Sample, Scale, payload};
use crate::http;
use crate::nats::Connection;
use crate::server::Server;
use crate::socket::TIMEOUT;

pub(crate) const NAME: &str = "soak";

const TICK: Duration = Duration::from_millis(100);
/// Of jobs, and of puts. The stream gets one message.
const PER_TICK: u64 = 100;
/// The lines of the table.
const PERIODS: u64 = 10;

const HEADING: &str = "
| Until | Jobs done, and puts | Peak memory | Least disk use | Peak disk use |
|---|---|---|---|---|";

struct Load {
    api: http::Connection,
    bus: Connection,
    hot_key: Vec<Target>,
    unread: Vec<Target>,
    seen: Seen,
}

impl Load {
    async fn prepare(server: &Server, ticks: u64) -> Result<Self> {
        let mut api = connect(server).await?.remove(0);
        api.call("PUT", "/v1/queue/topic/bench", r#"{"retentionMs":0}"#)
            .await?;
        let mut bus = Connection::requester(&server.bus).await?;
        Ok(Self {
            hot_key: create_bucket(&mut bus, 1).await?,
            unread: create_streams(&mut bus, 1).await?,
            seen: Seen::none_of(ticks * PER_TICK),
            api,
            bus,
        })
    }

    async fn step(&mut self, tick: u64) -> Result<()> {
        let indexes = tick * PER_TICK..(tick + 1) * PER_TICK;
        publish_batch(&mut self.api, indexes.clone(), |_| None).await?;
        let (mut done, begun) = (0, Instant::now());
        while done < PER_TICK {
            done += work_batch(&mut self.api, &self.seen).await? as u64;
            ensure!(begun.elapsed() < TIMEOUT, "some jobs never came");
        }
        store_range(&mut self.bus, &self.hot_key, indexes, PER_TICK).await?;
        store_range(&mut self.bus, &self.unread, tick..tick + 1, 1).await
    }

    /// What was meant to stay is all there, however often it was moved.
    async fn audit(mut self, ticks: u64) -> Result<()> {
        ensure_settled(&mut self.api).await?;
        let is_last_put = |_, data: &[u8]| data == payload(ticks * PER_TICK - 1);
        replay(&mut self.bus, &self.hot_key[0].stream, 1, 1, is_last_put).await?;
        let is_in_order = |index, data: &[u8]| data == payload(index);
        replay(
            &mut self.bus,
            &self.unread[0].stream,
            ticks,
            256,
            is_in_order,
        )
        .await
    }
}

/// Prints a line for each tenth of `length`, from a sample after every tick.
pub(crate) async fn run(server: &Server, length: Duration, scale: Scale) -> Result<()> {
    let period = scale.of_time(length).div_duration_f64(TICK) as u64 / PERIODS;
    let period = period.max(1);
    let mut load = Load::prepare(server, period * PERIODS).await?;
    let (mut clock, begun) = (tokio::time::interval(TICK), Instant::now());
    println!("{HEADING}");
    for end in (1..=PERIODS).map(|number| number * period) {
        let (mut memory, mut least_disk, mut most_disk) = (0, u64::MAX, 0);
        for tick in end - period..end {
            clock.tick().await;
            load.step(tick).await?;
            let disk = server.disk_bytes()?;
            (least_disk, most_disk) = (least_disk.min(disk), most_disk.max(disk));
            memory = memory.max(server.resident_bytes()?);
        }
        let [memory, least_disk, most_disk] = [memory, least_disk, most_disk].map(Sample::Memory);
        let (seconds, done) = (begun.elapsed().as_secs_f64(), end * PER_TICK);
        println!("| {seconds:.0} s | {done} | {memory} | {least_disk} | {most_disk} |");
    }
    load.audit(period * PERIODS).await
}
