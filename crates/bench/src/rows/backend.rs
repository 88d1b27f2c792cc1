//! A bound topic beside a bare client of its broker.
//!
//! The bare client is the connector with no bus behind it: the same library, settings and batches,
//! in this process, with nothing stored and no HTTP.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use buslane_connectors::Settings;
use buslane_queue::connector::{Connector, Outbound, Route, Sender};
use futures_util::future::try_join_all;

use super::queue::{self, BATCH, CONNECTIONS};
use super::{Sample, Scale, rate, rate_of};
use crate::server::{Server, ServerKind};
use crate::socket::TIMEOUT;
use crate::{Options, report};

/// The topic or queue on the broker that one run uses.
struct Destination {
    config: String,
    route: Route,
}

impl Destination {
    fn new(table: &str) -> Self {
        let prefix = format!("b{:08x}", fastrand::u32(..));
        let name = format!("{prefix}-bench-bench");
        Self {
            config: format!(
                "[backends.outside]\n{table}\norg = 'bench'\nprefix = '{prefix}'\nmax_backlog = 0"
            ),
            route: Route::new(&name, &name),
        }
    }

    /// Leaves messages waiting for the destination's reader.
    async fn preload(self, connector: &dyn Connector, count: u64) -> Result<Self> {
        drop(connector.receiver(&self.route).await?);
        send_all(&*connector.sender(&self.route).await?, count).await?;
        Ok(self)
    }

    async fn start(&self, options: &Options) -> Result<Server> {
        Server::start_with(ServerKind::Buslane, options, Some(&self.config)).await
    }
}

/// Prints the inbound and the outbound row of the broker that `table` reaches.
pub(crate) async fn measure(table: &str, options: &Options) -> Result<()> {
    let connector = toml::from_str::<Settings>(table)?.connector()?;
    let (connector, kind) = (&*connector, connector.kind());
    let count = Scale(options.shrink).of(match kind {
        "sqs" | "sns" => 1000,
        "mqtt" | "pubsub" => 20_000,
        _ => 200_000,
    });
    let (mut inbound, mut outbound) = ((Vec::new(), Vec::new()), (Vec::new(), Vec::new()));
    for _ in 0..options.runs.get() {
        let destination = Destination::new(table).preload(connector, count).await?;
        inbound
            .0
            .push(inbound_rate(&destination.start(options).await?, count).await?);
        let destination = Destination::new(table).preload(connector, count).await?;
        let receiving = receive_all(connector, &destination.route, count);
        inbound
            .1
            .push(rate_of(std::process::id(), count, receiving).await?);

        outbound
            .0
            .push(publish(&Destination::new(table).start(options).await?, count).await?);
        let sender = connector.sender(&Destination::new(table).route).await?;
        outbound
            .1
            .push(rate_of(std::process::id(), count, send_all(&*sender, count)).await?);
    }
    for (way, (ours, theirs)) in [("inbound", inbound), ("outbound", outbound)] {
        let title = format!("`{kind}`, {way}");
        println!(
            "{}",
            report::line(&title, Some("a bare client"), &ours, &theirs)
        );
    }
    Ok(())
}

async fn bind(connection: &mut crate::http::Connection, direction: &str) -> Result<()> {
    let body = format!(r#"{{"binding":{{"backend":"outside","direction":"{direction}"}}}}"#);
    connection
        .call("PUT", "/v1/queue/topic/bench", &body)
        .await
        .map(drop)
}

/// The clock runs from binding the topic until it holds everything, which is then checked.
async fn inbound_rate(server: &Server, count: u64) -> Result<Sample> {
    let mut connections = queue::connect(server).await?;
    let work = async {
        let (connection, begun) = (&mut connections[0], Instant::now());
        bind(connection, "in").await?;
        loop {
            let topic = queue::describe(connection).await?;
            if topic["messages"].as_u64() >= Some(count) {
                return Ok(());
            }
            ensure!(begun.elapsed() < TIMEOUT, "not everything came: {topic}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let sample = rate(server, count, work).await?;
    queue::work_all(connections, count).await?;
    Ok(sample)
}

async fn publish(server: &Server, count: u64) -> Result<Sample> {
    let mut connections = queue::connect(server).await?;
    bind(&mut connections[0], "out").await?;
    rate(
        server,
        count,
        queue::publish_all(&mut connections, count, |_| None),
    )
    .await
}

async fn send_all(sender: &dyn Sender, count: u64) -> Result<()> {
    let next = Cell::new(0);
    let message = |index| {
        let mut message = Outbound::default();
        message.body = queue::payload(index).into();
        message
    };
    let send = async |_| {
        while let first = next.replace(next.get() + BATCH)
            && first < count
        {
            let batch: Vec<_> = (first..count.min(first + BATCH)).map(message).collect();
            let outcomes = tokio::time::timeout(TIMEOUT, sender.send(&batch)).await?;
            outcomes.into_iter().collect::<Result<(), _>>()?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..CONNECTIONS).map(send)).await.map(drop)
}

async fn receive_all(connector: &dyn Connector, route: &Route, count: u64) -> Result<()> {
    let work = async {
        let (mut receiver, mut left) = (connector.receiver(route).await?, count);
        while left > 0 {
            let received = receiver.receive().await?.len();
            left = left
                .checked_sub(received as u64)
                .context("a message came twice")?;
            if received > 0 {
                receiver.confirm(received).await?;
            }
        }
        Ok(())
    };
    tokio::time::timeout(TIMEOUT, work).await?
}
